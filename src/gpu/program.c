#include "gpu/program.h"

#include <string.h>

#include "base/map.h"
#include "spmd/lines.h"

typedef struct {
    sw_arena *arena;
    const sw_program *source;
    sw_gpu_program *out;
    const sw_instruction **alias; /* by value: what makes it, if fusion has dropped that */
    bool *is_made, *is_read;      /* by instruction; and by value */
    sw_map inner;                 /* of tensors, numbering the values that are added */
} rewriter;

bool sw_is_generated(const sw_fusion_group *group)
{
    const sw_primitive *p = group->member->primitive;
    const sw_instruction *at = p->frame->instruction;
    if (p->frame->is_library || group->member_count > 1)
        return !p->frame->is_library;
    if (at->opcode != SW_COMPUTE)
        return at->opcode == SW_ADD;
    return at->use_count > 2 || p->statement->ref_count != 2 || p->statement->combiner ||
           !(at->node->op->is_view || at->node->op->arity) || p->statement->formula[1];
}

static void add_as_it_is(rewriter *r, const sw_instruction *at);

static void note_read(rewriter *r, int value)
{
    if (value >= r->source->values.count)
        return;
    r->is_read[value] = true;
    if (r->alias[value])
        add_as_it_is(r, r->alias[value]);
}

static void add_as_it_is(rewriter *r, const sw_instruction *at)
{
    if (r->is_made[at - r->source->code.at])
        return;
    r->is_made[at - r->source->code.at] = true;
    for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++)
        if (use->mode != SW_WRITE)
            note_read(r, use->value);
    SW_PUSH(r->arena, r->out->program.code, *at);
}

static int value_for(rewriter *r, const sw_fusion_tensor *tensor, const sw_instruction *at)
{
    const sw_value *own = tensor->value == SW_NONE ? NULL : r->source->values.at[tensor->value];
    bool is_new;
    if (own && own->part != SW_SUMMARY && own->part != SW_GRADIENT_SUMMARY)
        return tensor->value;
    const uintptr_t key = (uintptr_t)tensor;
    const int number = sw_map_add(&r->inner, &key, sizeof key, &is_new);
    if (is_new) {
        const sw_value added = {own ? own->node
                                    : sw_use_value(r->source, at, at->use_count - 1)->node,
                                SW_SUMMARY, .chunk = at->chunk, .over = SW_NONE};
        SW_PUSH(r->arena, r->out->program.values, sw_copy(r->arena, &added, 1, sizeof added));
    }
    return r->source->values.count + number;
}

static void add_kernel(rewriter *r, const sw_fusion_group *group)
{
    sw_arena *scratch = sw_arena_child(r->arena);
    const sw_triton_kernel kernel = sw_triton_kernel_of(scratch, group, r->out->numbers, 0);
    const sw_instruction *first = group->instruction;
    const int reads = kernel.reads.count, count = reads + kernel.results.count;
    sw_value_use *uses = SW_NEW(r->arena, sw_value_use, count);
    for (int i = 0; i < count; i++) {
        const sw_fusion_tensor *own =
            i < reads ? kernel.reads.at[i] : kernel.results.at[i - reads].tensor;
        uses[i] = (sw_value_use){value_for(r, own, first), i < reads ? SW_READ : SW_WRITE};
        if (i < reads)
            note_read(r, uses[i].value);
    }
    if (count > reads)
        SW_PUSH(r->arena, r->out->program.code,
                (sw_instruction){SW_KERNEL, first->pass, first->site, first->chunk, count, uses,
                                 .kernel = group});
    sw_arena_free(scratch);
}

static void survey(rewriter *r, const sw_fused *fused)
{
    const sw_program *source = r->source;
    bool *is_kept = SW_NEW(r->arena, bool, source->code.count);
    for (const sw_task *task = fused->tasks.at; task < fused->tasks.at + fused->tasks.count; task++)
        for (int m = 0; task->kernel && m < task->kernel->member_count; m++)
            is_kept[task->kernel->member[m].primitive->frame->instruction - source->code.at] = true;
    for (const sw_instruction *at = source->code.at; at < source->code.at + source->code.count;
         at++) {
        const int result = at->use[at->use_count - 1].value;
        const sw_value *own = source->values.at[result];
        if (at->opcode == SW_ALIAS && !is_kept[at - source->code.at])
            r->alias[result] = at;
        if (sw_is_literal(own) || (at->opcode == SW_LOAD && sw_is_number(own->node)))
            r->out->numbers[result] = sw_node_whole(own->node);
    }
}

/* Constants that became arguments need no memory. */
static void drop_unread_numbers(rewriter *r)
{
    sw_program *out = &r->out->program;
    int kept = 0;
    for (const sw_instruction *at = out->code.at; at < out->code.at + out->code.count; at++)
        if (at->opcode != SW_LOAD || !r->out->numbers[at->use->value] ||
            r->is_read[at->use->value] || sw_use_value(out, at, 0)->is_output)
            out->code.at[kept++] = *at;
    out->code.count = kept;
}

sw_gpu_program sw_gpu_program_make(sw_arena *arena, const sw_fused *fused)
{
    const sw_program *source = fused->program;
    const int values = source->values.count;
    sw_gpu_program out = {*source, SW_NEW(arena, const sw_node *, values)};
    rewriter r = {arena,
                  source,
                  &out,
                  SW_NEW(arena, const sw_instruction *, values),
                  SW_NEW(arena, bool, source->code.count),
                  SW_NEW(arena, bool, values),
                  {.arena = arena}};
    memset(&out.program.code, 0, sizeof out.program.code);
    memset(&out.program.values, 0, sizeof out.program.values);
    for (int i = 0; i < values; i++)
        SW_PUSH(arena, out.program.values, source->values.at[i]);
    survey(&r, fused);
    for (const sw_task *task = fused->tasks.at; task < fused->tasks.at + fused->tasks.count; task++)
        if (task->kernel && sw_is_generated(task->kernel))
            add_kernel(&r, task->kernel);
        else
            add_as_it_is(&r, task->kernel ? task->kernel->member->primitive->frame->instruction
                                          : task->instruction);
    for (const sw_instruction *at = source->code.at; at < source->code.at + source->code.count;
         at++)
        if (at->opcode == SW_LOAD)
            add_as_it_is(&r, at);
    drop_unread_numbers(&r);
    return out;
}
