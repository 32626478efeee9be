#include "export/pytorch/declarations.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <zlib.h>

#include "export/python/source.h"
#include "export/pytorch/attributes.h"
#include "gpu/activation.h"
#include "graph/tally.h"
#include "spmd/lines.h"

static const char *const dtype_names[SW_DTYPE_COUNT] = {
    [SW_F16] = "float16", [SW_BF16] = "bfloat16", [SW_F32] = "float32", [SW_F64] = "float64",
    [SW_I8] = "int8",     [SW_I16] = "int16",     [SW_I32] = "int32",   [SW_I64] = "int64",
    [SW_U8] = "uint8",    [SW_U16] = "uint16",    [SW_U32] = "uint32",  [SW_U64] = "uint64",
    [SW_BOOL] = "bool",
};

static const char *const move_names[SW_RESHARD_STEP_KINDS] = {
    [SW_SLICE] = "slice",           [SW_KEEP_ONCE] = "keep_once",
    [SW_ALL_GATHER] = "all_gather", [SW_ALL_TO_ALL] = "all_to_all",
    [SW_PERMUTE] = "permute",       [SW_REDUCE_SCATTER] = "reduce_scatter",
    [SW_ALL_REDUCE] = "all_reduce", [SW_HALO_EXCHANGE] = "halo_exchange",
    [SW_HALO_SUM] = "halo_sum",     [SW_DISPATCH] = "dispatch",
    [SW_COMBINE] = "combine",
};

static const sw_graph *whole_graph(const sw_program *program)
{
    const sw_graph *graph = program->sharding->sgraph->graph;
    return graph->whole ? graph->whole : graph;
}

sw_declarations sw_declarations_make(sw_arena *arena, const sw_program *program, sw_error *err)
{
    return (sw_declarations){arena,
                             program,
                             .file = {{.arena = arena}, "", {.arena = arena}},
                             .is_precise = sw_find_precise(arena, program),
                             .is_counted = SW_NEW(arena, bool, whole_graph(program)->nodes.count),
                             .err = err,
                             .uneven_kernels.arena = arena};
}

void sw_declarations_begin_stage(sw_declarations *d)
{
    d->stage = (sw_scope){{.arena = d->arena}, "    ", {.arena = d->arena}};
}

const char *sw_dtype_expression(sw_arena *arena, sw_dtype dtype)
{
    return sw_format(arena, "torch.%s", dtype_names[dtype]);
}

const char *sw_running_dtype(const sw_declarations *d, const sw_node *node)
{
    return sw_dtype_expression(d->arena, sw_line_dtype(d->is_precise, node));
}

const char *sw_declare(sw_scope *scope, const char *stem, const char *definition)
{
    sw_arena *arena = scope->text.arena;
    bool is_new;
    const int number = sw_map_add_name(&scope->definitions, definition, &is_new);
    if (is_new) {
        char *name = sw_format(arena, "%s_%d", stem, number);
        for (char *at = name; *at; at++)
            *at = isalnum((unsigned char)*at) ? (char)toupper((unsigned char)*at) : '_';
        SW_PUSH(arena, scope->names, name);
        sw_text_add(&scope->text, "%s%s = %s\n", scope->indent, name, definition);
    }
    return scope->names.at[number];
}

static const char *axis_text(sw_declarations *d, sw_axis axis)
{
    const sw_mesh *mesh = &d->program->sharding->mesh;
    const char *stem = "axis";
    for (int i = 0; i < mesh->count; i++) {
        const sw_axis named = sw_mesh_axis(mesh, i);
        if (named.step == axis.step && named.size == axis.size)
            stem = sw_format(d->arena, "axis_%s", mesh->name[i]);
    }
    return sw_declare(&d->file, stem,
                      sw_format(d->arena, "Axis(step=%d, size=%d)", axis.step, axis.size));
}

const char *sw_declare_axes(sw_declarations *d, const sw_group *group)
{
    sw_strings axes = {0};
    for (int i = 0; i < group->count; i++)
        SW_PUSH(d->arena, axes, axis_text(d, group->axis[i]));
    return sw_python_tuple(d->arena, &axes);
}

static const char *cut_text(sw_arena *arena, const sw_cut *cut, const char *axis)
{
    return sw_format(arena, "Cut(%d, %s, %" PRId64 ", %" PRId64 "%s)", cut->dim, axis,
                     cut->digit.stride, cut->digit.extent,
                     sw_cut_has_halo(cut) ? sw_format(arena, ", before=%" PRId64 ", after=%" PRId64,
                                                      sw_halo_width(cut, cut->before),
                                                      sw_halo_width(cut, cut->after))
                                          : "");
}

const char *sw_declare_layout(sw_declarations *d, const sw_layout *layout, const sw_shape *shape)
{
    const sw_group partial = sw_layout_partial_group(layout);
    sw_text text = {.arena = d->arena};
    sw_strings cuts = {0};
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner)
            SW_PUSH(d->arena, cuts, cut_text(d->arena, cut, axis_text(d, cut->axis)));
    sw_text_add(&text, "Layout(%s", sw_python_shape(d->arena, shape));
    if (cuts.count)
        sw_text_add(&text, ", %s", sw_python_tuple(d->arena, &cuts));
    if (partial.count)
        sw_text_add(&text, ", partial=%s, combiner=\"%s\"", sw_declare_axes(d, &partial),
                    sw_combiners[sw_layout_combiner(layout)].name);
    sw_text_add(&text, ")");
    return sw_declare(&d->file, "layout", sw_text_string(&text));
}

const char *sw_declare_storage(sw_declarations *d, const sw_node *node)
{
    const sw_storage *storage = &node->storage;
    return sw_declare(&d->file, storage->type->name,
                      sw_format(d->arena, "Storage(\"%s\", block=%" PRId64 ", dim=%d)",
                                storage->type->name, storage->block, storage->depth_dim));
}

const char *sw_declare_value_layout(sw_declarations *d, const sw_value *value)
{
    const char *own = sw_declare_layout(d, &value->layout, &value->node->shape);
    if (!value->node->storage.type)
        return own;
    return sw_declare(
        &d->file, "packed",
        sw_format(d->arena, "%s.packed(%s)", sw_declare_storage(d, value->node), own));
}

const char *sw_declare_microbatches(sw_declarations *d, const sw_node *node)
{
    if (!node->batch.axis.size)
        return "None";
    const char *axis = sw_format(d->arena, "Axis(step=1, size=%d)", node->batch.axis.size);
    return sw_declare(&d->file, "microbatches",
                      sw_format(d->arena, "Layout(%s, (%s,))",
                                sw_python_shape(d->arena, &node->whole->shape),
                                cut_text(d->arena, &node->batch, axis)));
}

static const char *activation_of(sw_declarations *d, const sw_node *experts)
{
    const sw_activation *own = &experts->attributes.activation;
    const char *source = own->step_count ? sw_triton_activation(d->arena, own) : NULL;
    return source ? sw_declare(&d->file, "triton_activation",
                               sw_format(d->arena, "'''\n%s'''", source))
                  : NULL;
}

static const char *declare_operator(sw_declarations *d, const sw_node *node, const sw_layout *split)
{
    const sw_shape factors = sw_rule_shape(&node->rule);
    sw_shape loops = {node->rule.count};
    const char *row = sw_format(d->arena, "%s%s", split->is_ring ? "ring_" : "", node->op->name);
    sw_text text = {.arena = d->arena};
    sw_strings dtypes = {0};
    sw_text_add(&text, "operator(rank, \"%s\", \"", row);
    for (int i = 0; i <= node->input_count; i++) {
        const bool is_input = i < node->input_count;
        sw_write_access(&text, &node->rule.operand[is_input ? i : SW_OUTPUT],
                        !is_input ? "->"
                        : i       ? ","
                                  : "");
        SW_PUSH(d->arena, dtypes, sw_running_dtype(d, is_input ? node->input[i] : node));
    }
    for (int f = 0; f < loops.rank; f++)
        loops.dim[f] = node->rule.factor[f].loop;
    sw_text_add(&text, "\", %s, %s, %s", sw_python_shape(d->arena, &loops),
                sw_declare_layout(d, split, &factors), sw_python_tuple(d->arena, &dtypes));
    if (!d->status)
        d->status = sw_add_attribute_arguments(&text, node, split, d->err);
    const char *activation =
        d->gpu && node->op->kind == SW_OP_EXPERTS ? activation_of(d, node) : NULL;
    if (activation)
        sw_text_add(&text, ", triton_activation=%s", activation);
    sw_text_add(&text, ")");
    return sw_declare(&d->stage, row, sw_text_string(&text));
}

/* A kernel that reads stored weights is wrapped in one that widens them. */
const char *sw_declare_kernel(sw_declarations *d, const sw_node *node, const sw_layout *split)
{
    const char *kernel = declare_operator(d, node, split);
    sw_strings stored = {0};
    for (int i = 0; i < node->input_count; i++) {
        if (!node->input[i]->storage.type)
            continue;
        const sw_layout layout = sw_split_value(node, i, split);
        const char *storage = sw_declare_storage(d, node->input[i]);
        SW_PUSH(d->arena, stored,
                sw_format(d->arena, "%d: (%s, %s)", i, storage,
                          sw_declare_layout(d, &layout, &node->input[i]->shape)));
    }
    return stored.count ? sw_declare(&d->stage, "widening",
                                     sw_format(d->arena, "Widening(%s, {%s})", kernel,
                                               sw_join(d->arena, &stored, ", ")))
                        : kernel;
}

const char *sw_declare_move(sw_declarations *d, const sw_instruction *move, bool in_place)
{
    const sw_reshard_step *step = move->step;
    if (sw_is_host_copy(move))
        return step->kind == SW_OFFLOAD ? "rank.host.offload" : "rank.host.reload";
    const char *name = move_names[step->kind], *class = step->sparsity.row ? "Exchange" : "Move",
               *more = in_place && step->kind == SW_ALL_REDUCE ? ", in_place=True" : "";
    if (step->sparsity.row)
        more = sw_format(d->arena, ", %s, %" PRId64, declare_operator(d, move->node, move->split),
                         step->sparsity.row);
    const char *source = sw_declare_value_layout(d, sw_use_value(d->program, move, 0)),
               *target =
                   sw_declare_value_layout(d, sw_use_value(d->program, move, move->use_count - 1));
    return sw_declare(&d->stage, name,
                      sw_format(d->arena, "%s(rank, \"%s\", %s, %s, %s%s)", class, name, source,
                                target, sw_declare_axes(d, &step->group), more));
}

const char *sw_constant_number(const sw_declarations *d, const sw_node *node)
{
    uint64_t bits;
    node = sw_node_whole(node);
    if (!sw_is_number(node))
        return NULL;
    if (node->dtype == SW_BOOL)
        return sw_constant_at(node, 0) != 0 ? "True" : "False";
    return sw_constant_bits(&bits, node, 0) ? sw_format(d->arena, "%" PRId64, (int64_t)bits)
                                            : sw_python_float(d->arena, sw_constant_at(node, 0));
}

/* A constant's values as float64 or int64, deflated, in hexadecimal. */
static sw_status packed_values(const char **out, sw_arena *arena, const sw_node *node,
                               sw_error *err)
{
    const size_t count = (size_t)sw_shape_elements(&node->shape);
    sw_arena *scratch = sw_arena_child(arena);
    double *values;
    SW_TRY(sw_node_values(&values, scratch, node, err));
    uint64_t *words = sw_copy(scratch, values, count, sizeof *values);
    for (size_t i = 0; i < count && !sw_dtype_is_float(node->dtype); i++)
        if (!sw_constant_bits(&words[i], node, (int64_t)i))
            words[i] = (uint64_t)sw_to_integer(values[i]);
    uLongf size = compressBound(count * sizeof *words);
    Bytef *packed = SW_NEW(scratch, Bytef, size);
    if (compress(packed, &size, (const Bytef *)words, count * sizeof *words) != Z_OK)
        return sw_fail(err, SW_EMACHINE, "there is no memory to pack '%s'", node->name);
    sw_text text = {.arena = arena};
    for (size_t i = 0; i < size; i++)
        sw_text_add(&text, "%02x", packed[i]);
    *out = sw_format(arena, "\"%s\"", sw_text_string(&text));
    sw_arena_free(scratch);
    return SW_OK;
}

static const char *constant_expression(sw_declarations *d, const sw_node *node)
{
    const char *values = "None";
    if (sw_node_has_values(node) && !d->status)
        d->status = packed_values(&values, d->arena, node, d->err);
    const char *name = sw_declare(
        &d->file, "constant",
        sw_format(d->arena, "Constant(%s, %s, %s, %s)", sw_python_string(d->arena, node->tensor),
                  sw_python_shape(d->arena, &node->shape), sw_running_dtype(d, node), values));
    return sw_format(d->arena, "s.constant(%s)", name);
}

const char *sw_whole_expression(sw_declarations *d, const sw_node *leaf)
{
    const sw_node *node = sw_node_whole(leaf);
    const char *number = sw_constant_number(d, node);
    sw_strings inputs = {0};
    if (number)
        return sw_format(d->arena, "rank.uniform(%s, %s, %s)",
                         sw_declare_layout(d, &(sw_layout){0}, &node->shape), number,
                         sw_running_dtype(d, node));
    if (node->kind == SW_INPUT)
        return sw_format(d->arena, "s.inputs[%s]", sw_python_string(d->arena, node->tensor));
    if (node->data.is_tally) {
        d->is_counted[whole_graph(d->program)->loss->input[1]->id] = true;
        return "s.label_weight()";
    }
    if (node->kind != SW_OPERATOR)
        return node->data.counts_steps ? "s.seed" : constant_expression(d, node);
    for (int i = 0; i < node->input_count; i++) {
        const sw_node *input = node->input[i];
        d->is_counted[input->id] = true;
        SW_PUSH(d->arena, inputs,
                input->kind == SW_INPUT ? sw_format(d->arena, "s.whole_input(%s)",
                                                    sw_python_string(d->arena, input->tensor))
                                        : sw_whole_expression(d, input));
    }
    return sw_format(d->arena, "%s(%s)%s", sw_declare_kernel(d, node, &(sw_layout){0}),
                     sw_join(d->arena, &inputs, ", "), node->op->statistics ? "[0]" : "");
}
