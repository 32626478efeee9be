/* Operators that cannot be evaluated: one that has no rule, and one whose rule the user gave. */
#include <ctype.h>
#include <string.h>

#include "ops/family.h"

/* A routine without a name: it has traffic, but no code. */
static void lower(sw_lowering *l)
{
    sw_ref refs[2 * SW_OPERANDS] = {0};
    int count = 0;
    for (int i = 0; i < l->node->input_count; i++)
        if (l->wanted & SW_OPERAND(i))
            refs[count++] = sw_gradient_ref(l, 0, i);
    sw_statement call = {.form = SW_ROUTINE,
                         .result_count = SW_MAX(count, 1),
                         .work = sw_node_gradient_work(l->node, l->wanted)};
    refs[count++] = (l->phase == SW_FORWARD ? sw_value_ref : sw_gradient_ref)(l, 0, SW_OUTPUT);
    for (int i = 0; i < l->node->input_count; i++)
        refs[count++] = sw_value_ref(l, 0, i);
    sw_lower(l, call, refs, count);
}

/* The attribute `scale` is the FLOPs at each point. */
static double flops(const sw_node *node, const sw_shape *extents)
{
    double count = node->attributes.scale;
    for (int f = 0; f < node->rule.count; f++)
        count *= (double)extents->dim[f];
    return count;
}

/* Each is estimated as if it streamed its operands once, and saved its inputs for the gradient. */
#define OPAQUE                                                                                     \
    .differentiable = SW_INPUTS, .lower = lower,                                                   \
    .reads = {SW_INPUTS, SW_INPUTS, SW_INPUTS, SW_INPUTS,                                          \
              SW_INPUTS, SW_INPUTS, SW_INPUTS, SW_INPUTS}

static const sw_op unknown = {"unknown", OPAQUE};
static const sw_op custom = {"custom", OPAQUE, .combiner = SW_SUM, .work = 1, .points = flops};
static const sw_op custom_product = {"custom",  OPAQUE,          .combiner = SW_SUM,
                                     .work = 1, .points = flops, .unit = SW_MATRIX_UNIT};

sw_node *sw_build_unknown(sw_builder *b, const char *type, sw_node *const *inputs, int count,
                          sw_dtype dtype, const sw_shape *shape)
{
    if (!sw_build_ok(b))
        return NULL;
    sw_draft draft = {&unknown, .dtype = dtype, .shape = *shape};
    for (int i = 0; i < count && sw_build_ok(b); i++) {
        if (draft.input_count == SW_MAX_INPUTS) { /* the inputs so far become one */
            draft.input[0] = sw_build_unknown(b, type, draft.input, SW_MAX_INPUTS, dtype, shape);
            draft.input_count = 1;
        }
        if (sw_shape_elements(&inputs[i]->shape))
            draft.input[draft.input_count++] = inputs[i];
    }
    sw_node *node = sw_build_finish(b, &draft);
    if (node && node->kind == SW_OPERATOR)
        node->unknown_type = type;
    return node;
}

/* Gives the operand a factor for each letter. `factors` holds 1 + each letter's, or 0. */
static bool use_letters(sw_draft *draft, int *factors, const sw_custom *call, const char *letters,
                        const sw_shape *shape, int operand)
{
    if ((int)strlen(letters) != shape->rank)
        return false;
    for (int d = 0; d < shape->rank; d++) {
        const int letter = (unsigned char)letters[d];
        if (letter > 'z' || !isalpha(letter) || strchr(letters + d + 1, letter))
            return false;
        const sw_role role = isupper(letter)                ? SW_WHOLE
                             : strchr(call->result, letter) ? SW_KEPT
                             : strchr(call->others, letter) ? SW_WHOLE
                                                            : SW_REDUCED;
        if (!factors[letter])
            factors[letter] = 1 + sw_rule_add(&draft->rule, shape->dim[d], role, 0, 0);
        if (!factors[letter] || (shape->dim[d] == 1 && operand != SW_OUTPUT))
            continue; /* it broadcasts */
        if (draft->rule.factor[factors[letter] - 1].size != shape->dim[d])
            return false;
        sw_rule_use(&draft->rule, factors[letter] - 1, SW_OPERAND(operand));
    }
    return true;
}

static sw_node *misfit(sw_builder *b, const char *letters, const sw_shape *shape)
{
    return sw_build_fail(b,
                         "'%s' in its rule does not fit the shape %s; a letter stands for one "
                         "size, and once in a term",
                         letters, sw_build_shape_text(b, shape));
}

sw_node *sw_build_custom(sw_builder *b, const sw_custom *call, sw_dtype dtype,
                         const sw_shape *shape)
{
    int factors['z' + 1] = {0};
    if (!sw_build_ok(b))
        return NULL;
    if (call->count < 1 || call->count > SW_MAX_INPUTS)
        return sw_build_fail(b, "a rule is for 1 to %d tensors", SW_MAX_INPUTS);
    sw_draft draft = {&custom, call->count, .dtype = dtype, .shape = *shape};
    for (int i = 0; i < call->count; i++) {
        const char *letters = call->letters[i];
        draft.input[i] = call->inputs[i];
        if (!use_letters(&draft, factors, call, letters, &draft.input[i]->shape, i))
            return misfit(b, letters, &draft.input[i]->shape);
        for (const char *at = letters; *at; at++)
            for (int earlier = 0; earlier < i; earlier++)
                if (!strchr(call->result, *at) && strchr(call->letters[earlier], *at))
                    draft.op = &custom_product;
    }
    if (!use_letters(&draft, factors, call, call->result, shape, SW_OUTPUT))
        return misfit(b, call->result, shape);
    draft.attributes.scale = call->flops >= 0 ? call->flops : draft.op == &custom ? 1 : 2;
    sw_node *node = sw_build_finish(b, &draft);
    if (node && node->kind == SW_OPERATOR)
        node->unknown_type = call->type;
    return node;
}
