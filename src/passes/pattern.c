#include "passes/pattern.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "base/units.h"

struct sw_pattern {
    const char *op; /* NULL for a leaf */
    int letter;     /* or 0 */
    double number;
    int input_count;
    const sw_pattern *input[SW_MAX_INPUTS], *otherwise;
};

static const sw_pattern *parse(sw_arena *arena, const char **at)
{
    sw_pattern *pattern = SW_NEW(arena, sw_pattern, 1);
    *at += strspn(*at, " ");
    if ((*at)[1] == '=') {
        pattern->letter = (unsigned char)**at;
        *at += 2;
    }
    size_t length = strcspn(*at, "(),|");
    if ((*at)[length] == '(') {
        pattern->op = sw_format(arena, "%.*s", (int)length, *at);
        for (*at += length; *(*at)++ != ')';)
            pattern->input[pattern->input_count++] = parse(arena, at);
    } else if (isalpha((unsigned char)**at)) {
        pattern->letter = (unsigned char)*(*at)++;
    } else {
        pattern->number = sw_take_real(at);
    }
    if (**at == '|') {
        (*at)++;
        pattern->otherwise = parse(arena, at);
    }
    return pattern;
}

const sw_pattern *sw_pattern_parse(sw_arena *arena, const char *text)
{
    return parse(arena, &text);
}

bool sw_node_is(const sw_node *node, const char *op_name)
{
    return node->kind == SW_OPERATOR && !strcmp(node->op->name, op_name);
}

sw_node *sw_node_uncast(sw_node *node)
{
    while (sw_node_is(node, "cast") && sw_dtype_is_float(node->dtype) &&
           sw_dtype_is_float(node->input[0]->dtype))
        node = node->input[0];
    return node;
}

static bool keeps_order(const sw_node *view)
{
    const sw_access *in = &view->rule.operand[0], *out = &view->rule.operand[SW_OUTPUT];
    return in->count == out->count && !memcmp(in->factor, out->factor, in->count);
}

sw_node *sw_node_unshaped(sw_node *node)
{
    for (node = sw_node_uncast(node); sw_node_is(node, "view") && keeps_order(node);)
        node = sw_node_uncast(node->input[0]);
    return node;
}

static bool is_near(const sw_node *node, double number)
{
    double tolerance = number == floor(number) ? 0 : sw_dtype_bytes(node->dtype) == 2 ? 4e-3 : 1e-5;
    return fabs(sw_constant_scalar(node) - number) <= tolerance * fabs(number);
}

/* What is still to be matched. */
typedef struct goal {
    const sw_pattern *pattern;
    sw_node *node;
    const struct goal *next;
} goal;

static bool satisfy(sw_match *match, const goal *first);

static bool satisfy_inputs(sw_match *match, const sw_pattern *pattern, const sw_node *node,
                           const goal *next)
{
    if (!sw_node_is(node, pattern->op) || node->input_count != pattern->input_count)
        return false;
    int orders = sw_node_is(node, "add") || sw_node_is(node, "mul") ? 2 : 1;
    for (int swapped = 0; swapped < orders; swapped++) {
        goal goals[SW_MAX_INPUTS];
        const goal *first = next;
        for (int i = node->input_count - 1; i >= 0; i--) {
            goals[i] = (goal){pattern->input[i], node->input[i ^ swapped], first};
            first = &goals[i];
        }
        if (satisfy(match, first))
            return true;
    }
    return false;
}

static bool satisfy(sw_match *match, const goal *first)
{
    if (!first)
        return true;
    sw_node *node = sw_node_uncast(first->node);
    for (const sw_pattern *pattern = first->pattern; pattern; pattern = pattern->otherwise) {
        sw_node *before = match->at[pattern->letter];
        if (isupper(pattern->letter) ? isnan(sw_constant_scalar(node))
                                     : pattern->letter && before && before != node)
            continue;
        match->at[pattern->letter] = node;
        if (pattern->op ? satisfy_inputs(match, pattern, node, first->next)
                        : (pattern->letter || is_near(node, pattern->number)) &&
                              satisfy(match, first->next))
            return true;
        match->at[pattern->letter] = before;
    }
    return false;
}

bool sw_pattern_match(sw_match *out, const sw_pattern *pattern, sw_node *node)
{
    *out = (sw_match){0};
    return satisfy(out, &(goal){pattern, node, NULL});
}
