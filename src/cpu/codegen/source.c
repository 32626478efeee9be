/* Writes each kernel's C functions and matmul epilogues, and deduplicates equal kernels. */

#include "cpu/codegen/nests.h"

static bool sums_in_float(const sw_fusion_tensor *tensor)
{
    return sw_dtype_is_float(tensor->dtype) && tensor->dtype != SW_F64;
}

static void write_epilogue(sw_writer_state *w)
{
    const sw_fusion_group *group = w->loops.group;
    const sw_member *product = group->member;
    while (!product->primitive->statement->combiner)
        product++;
    w->code->routine = "sw_contract";
    w->code->routine_args = sw_describe_product(&w->loops, product);
    const int run = w->code->routine_args.run_loop;
    sw_c_type type =
        sums_in_float(product->primitive->tensor[1]) && sums_in_float(product->primitive->tensor[2])
            ? SW_C_FLOAT
            : SW_C_DOUBLE;
    uint64_t roots = 0;
    for (int m = 0; m < group->member_count; m++)
        roots |= (uint64_t)sw_fusion_group_stores(group, &group->member[m]) << m;
    sw_write_line(w, "const %s *restrict sum = sums;", sw_c_type_names[type]);
    for (int loop = 0; loop < w->loops.count; loop++)
        if (!(w->loops.reduced >> loop & 1) && loop != run)
            sw_write_line(w, "const int64_t i%d = index[%d];", loop, loop);
    sw_write_line(w, "const int64_t first = index[%d];", run);
    w->accumulator[product - group->member] =
        (sw_expression){sw_format(w->arena, "sum[i%d - first]", run), type};
    sw_hoist(w, roots, ~(1U << run));
    if (sw_can_vectorise(w, run))
        sw_write_line(w, "#pragma omp simd");
    sw_open_scope(w, sw_format(w->arena, "for (int64_t i%d = first; i%d < first + count; i%d++)",
                               run, run, run));
    for (int m = 0; m < group->member_count; m++)
        if (roots >> m & 1)
            sw_write_store(w, &group->member[m]);
    sw_close_scope(w);
}

static sw_status write_source(sw_source_code *out, sw_arena *arena, const sw_fusion_group *group,
                              int device, sw_error *err)
{
    const sw_primitive *first = group->member->primitive;
    sw_writer_state w = {arena,
                         sw_loops_make(group, device),
                         out,
                         {.arena = arena},
                         {.arena = arena},
                         .arguments.arena = arena};
    *out = (sw_source_code){0};
    if (!first->statement->formula)
        return sw_fail(err, SW_EINPUT,
                       "node '%s': operator %s has no rule, so it cannot be compiled",
                       first->frame->node->name, first->frame->node->unknown_type);
    if (group->class == SW_CLASS_ROUTINE) {
        out->routine = first->statement->formula;
        out->routine_args = sw_describe_routine(&w.loops);
    } else if (group->class == SW_CLASS_GROUPED) {
        out->routine = sw_stack_ref(first) ? "sw_grouped" : "sw_grouped_gradient";
        out->routine_args = sw_describe_grouped(&w.loops);
    } else if (group->class == SW_CLASS_CONTRACT) {
        write_epilogue(&w);
    } else if (group->class == SW_CLASS_SCATTER) {
        sw_write_scatter(&w);
    } else {
        sw_write_map_reduce(&w);
    }
    out->body = sw_format(arena, "%s%s", sw_text_string(&w.head), sw_text_string(&w.body));
    return SW_OK;
}

void sw_write_kernel(sw_text *out, const sw_source_code *code, int number)
{
    bool is_product = code->routine && *code->body;
    if (is_product)
        sw_text_add(
            out,
            "static void finish_%d(const sw_kernel_call *call, const int64_t *index, const void "
            "*sums, int64_t count)\n{\n%s}\n\n",
            number, code->body);
    sw_text_add(out, "void kernel_%d(const sw_kernel_call *call)\n{\n", number);
    if (is_product)
        sw_text_add(out, "    %s(call, finish_%d);\n}\n", code->routine, number);
    else if (code->routine)
        sw_text_add(out, "    %s(call);\n}\n", code->routine);
    else
        sw_text_add(out, "%s}\n", code->body);
    if (code->routine)
        sw_text_add(out,
                    "\nsize_t kernel_%d_workspace(const sw_nest *nest, int threads)\n{\n    return "
                    "%s_workspace(nest, threads);\n}\n",
                    number, code->routine);
}

sw_status sw_fused_sources(sw_sources *out, sw_arena *arena, const sw_fused *fused, int device,
                           sw_error *err)
{
    sw_map seen = {.arena = arena};
    *out = (sw_sources){SW_NEW(arena, sw_source_code, fused->tasks.count),
                        SW_NEW(arena, int, fused->tasks.count)};
    for (int task = 0; task < fused->tasks.count; task++) {
        const sw_source_code *code = &out->code[task];
        bool is_new = false;
        out->function[task] = SW_NONE;
        if (!fused->tasks.at[task].kernel)
            continue;
        SW_TRY(write_source(&out->code[task], arena, fused->tasks.at[task].kernel, device, err));
        const char *key = sw_format(arena, "%s %s", code->routine ? code->routine : "", code->body);
        out->function[task] = sw_map_add_name(&seen, key, &is_new);
        if (is_new)
            SW_PUSH(arena, out->first_task, task);
    }
    return SW_OK;
}
