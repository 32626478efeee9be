#include "export/pytorch/attributes.h"

#include <inttypes.h>
#include <string.h>

#include "export/python/source.h"
#include "graph/routing.h"
#include "ops/family.h"

typedef enum { REAL, INTEGER, COUNT, UNUSED, OWN_FORM } field_form;

#define FIELD(name, form)                                                                          \
    {                                                                                              \
#name, offsetof(sw_attributes, name), sizeof(((sw_attributes *)0)->name), form             \
    }

/* The kernels' side is the class Attributes. */
static const struct {
    const char *name;
    size_t offset, size;
    field_form form;
} fields[] = {
    FIELD(scale, REAL),
    FIELD(offset, REAL),
    FIELD(epsilon, REAL),
    FIELD(start, INTEGER),
    FIELD(step, INTEGER),
    FIELD(causal, INTEGER),
    FIELD(counts_padding, INTEGER),
    FIELD(descending, INTEGER),
    FIELD(sliding_window, INTEGER),
    FIELD(chunk, INTEGER),
    FIELD(soft_cap, REAL),
    FIELD(dropout, REAL),
    FIELD(skips_negatives, INTEGER),
    FIELD(padding, INTEGER),
    FIELD(projections, COUNT),
    FIELD(matrices, COUNT),
    FIELD(axes, UNUSED),
    FIELD(triangular, UNUSED),
    FIELD(in_fp8, UNUSED),
    FIELD(in_burst, UNUSED),
    FIELD(imbalance, UNUSED),
    FIELD(rank, OWN_FORM),
    FIELD(bound, OWN_FORM),
    FIELD(window, OWN_FORM),
    FIELD(activation, OWN_FORM),
};

static void add_tuple(sw_text *out, const char *name, const sw_strings *items)
{
    if (items->count)
        sw_text_add(out, ", %s=%s", name, sw_python_tuple(out->arena, items));
}

static void add_axes(sw_text *out, const sw_attributes *attributes)
{
    sw_strings bounds = {0}, windows = {0};
    for (int i = 0; i < attributes->rank && attributes->bound[i]; i++)
        SW_PUSH(out->arena, bounds, sw_format(out->arena, "%" PRId64, attributes->bound[i]));
    for (const sw_window_axis *w = attributes->window;
         w < attributes->window + SW_MAX_SPATIAL && w->kernel; w++) {
        const sw_shape sizes = {
            7, {w->input, w->output, w->kernel, w->stride, w->dilation, w->before, w->after}};
        SW_PUSH(out->arena, windows, sw_python_shape(out->arena, &sizes));
    }
    add_tuple(out, "bound", &bounds);
    add_tuple(out, "window", &windows);
}

/* A step is a function and its inputs: each the number of an earlier value, or else a float. */
static void add_activation(sw_text *out, const sw_activation *a)
{
    sw_arena *arena = out->arena;
    sw_strings steps = {0};
    for (int s = 0; s < a->step_count; s++) {
        const sw_op *function = &sw_map_rows[a->step[s].function];
        sw_strings items = {0};
        SW_PUSH(arena, items, sw_python_string(arena, function->name));
        for (const uint8_t *i = a->step[s].input; i < a->step[s].input + function->arity; i++)
            SW_PUSH(arena, items,
                    *i < SW_ACTIVATION_VALUES
                        ? sw_format(arena, "%d", *i)
                        : sw_python_float(arena, a->constant[*i - SW_ACTIVATION_VALUES]));
        SW_PUSH(arena, steps, sw_python_tuple(arena, &items));
    }
    add_tuple(out, "activation", &steps);
}

static void add_shares(sw_text *out, const sw_node *node, const sw_layout *split)
{
    const sw_shape factors = sw_rule_shape(&node->rule),
                   extents = sw_shard_shape(split, &factors, 0);
    const sw_sparsity rows = sw_operand_sparsity(node, SW_OUTPUT, split);
    sw_text_add(out, ", shares=(%.6g, %.6g)", rows.row ? rows.most : 1,
                sw_routed_share(node, &extents));
}

sw_status sw_add_attribute_arguments(sw_text *out, const sw_node *node, const sw_layout *split,
                                     sw_error *err)
{
    unsigned char left[sizeof(sw_attributes)], none[sizeof left] = {0};
    memcpy(left, &node->attributes, sizeof left);
    for (int i = 0; i < SW_COUNT(fields); i++) {
        union {
            double real;
            int64_t integer;
            int32_t count;
        } value;
        unsigned char *own = left + fields[i].offset;
        if (fields[i].form <= COUNT && memcmp(own, none, fields[i].size) != 0) {
            memcpy(&value, own, fields[i].size);
            sw_text_add(out, ", %s=%s", fields[i].name,
                        fields[i].form == REAL
                            ? sw_python_float(out->arena, value.real)
                            : sw_format(out->arena, "%" PRId64,
                                        fields[i].form == COUNT ? value.count : value.integer));
        }
        memset(own, 0, fields[i].size);
    }
    if (memcmp(left, none, sizeof left) != 0)
        return sw_fail(err, SW_EUNMET, "node '%s' (%s) has a setting that no PyTorch kernel takes",
                       node->name, node->op->name);
    add_axes(out, &node->attributes);
    add_activation(out, &node->attributes.activation);
    if (node->attributes.dropout > 0)
        sw_text_add(out, ", salt=%d", node->id);
    if (node->op->routed)
        add_shares(out, node, split);
    return SW_OK;
}
