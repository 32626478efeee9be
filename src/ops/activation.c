#include "ops/activation.h"

#include <string.h>

#include "ops/family.h"

enum { FIRST_CONSTANT = SW_ACTIVATION_VALUES };

int sw_activation_constant(sw_activation *a, double value)
{
    int i = 0;
    while (i < a->constant_count && a->constant[i] != value)
        i++;
    if (i == SW_COUNT(a->constant))
        return SW_NO_VALUE;
    a->constant_count += i == a->constant_count;
    a->constant[i] = value;
    return FIRST_CONSTANT + i;
}

int sw_activation_step(sw_activation *a, const sw_op *function, const int *inputs)
{
    int constants = 0;
    if (a->step_count == SW_COUNT(a->step) || function->arity > SW_COUNT(a->step->input))
        return SW_NO_VALUE;
    a->step[a->step_count].function = (uint8_t)(function - sw_map_rows);
    for (int i = 0; i < function->arity; i++) {
        if (inputs[i] == SW_NO_VALUE)
            return SW_NO_VALUE;
        constants += inputs[i] >= FIRST_CONSTANT;
        a->step[a->step_count].input[i] = (uint8_t)inputs[i];
    }
    /* A statement has two constants. */
    return constants > 2 ? SW_NO_VALUE : SW_PROJECTIONS + a->step_count++;
}

sw_activation sw_swiglu(void)
{
    sw_activation a = {0};
    const int open = sw_activation_step(&a, sw_map_row("silu"), (int[SW_MAX_MAP_INPUTS]){0});
    sw_activation_step(&a, sw_map_row("mul"), (int[SW_MAX_MAP_INPUTS]){open, 1});
    return a;
}

double sw_activation_value(const sw_activation *a, const double *projections, double *slopes)
{
    double value[FIRST_CONSTANT + SW_COUNT(a->constant)] = {projections[0], projections[1]},
                                  slope[SW_COUNT(value)][SW_PROJECTIONS] = {{1, 0}, {0, 1}};
    memcpy(value + FIRST_CONSTANT, a->constant, sizeof a->constant);
    for (int s = 0, own = SW_PROJECTIONS; s < a->step_count; s++, own++) {
        const sw_op *op = &sw_map_rows[a->step[s].function];
        const uint8_t *input = a->step[s].input;
        const double x[SW_MAX_MAP_INPUTS] = {value[input[0]], value[input[1]], value[input[2]]};
        value[own] = op->value(x);
        for (int i = 0; i < op->arity; i++)
            for (int p = 0; p < SW_PROJECTIONS; p++)
                if (op->differentiable & SW_OPERAND(i) && slope[input[i]][p] != 0)
                    slope[own][p] += slope[input[i]][p] * op->slope(x, value[own], i);
    }
    memcpy(slopes, slope[SW_PROJECTIONS + a->step_count - 1], sizeof *slope);
    return value[SW_PROJECTIONS + a->step_count - 1];
}

/* Lowers a formula in the inputs of step `s`, its value Y, a gradient G and a sum so far S. */
static sw_ref lower_step(sw_lowering *l, sw_factors domain, const sw_ref *values, int s,
                         const char *formula, sw_ref gradient, sw_ref sum)
{
    const sw_activation *a = &l->node->attributes.activation;
    const sw_op *op = &sw_map_rows[a->step[s].function];
    char *text = sw_copy(l->arena, formula, strlen(formula) + 1, 1);
    sw_statement statement = {text, .work = op->work};
    sw_ref refs[4 + SW_MAX_MAP_INPUTS] = {sw_temporary_ref(l, 0, domain, l->node->dtype),
                                          sw_lettered(values[SW_PROJECTIONS + s], 'Y'),
                                          sw_lettered(gradient, 'G'), sw_lettered(sum, 'S')};
    int count = 4, constants = 0;
    for (int i = 0; i < op->arity; i++) {
        const int input = a->step[s].input[i];
        if (input < FIRST_CONSTANT) {
            refs[count++] = sw_lettered(values[input], (char)('A' + i));
            continue;
        }
        for (char *at = text; (at = strchr(at, 'A' + i)) != NULL;)
            *at = (char)('K' + constants);
        statement.constant[constants++] = a->constant[input - FIRST_CONSTANT];
    }
    return sw_lower(l, statement, refs, count);
}

sw_ref sw_lower_activation(sw_lowering *l, sw_factors domain, sw_ref *values)
{
    const sw_activation *a = &l->node->attributes.activation;
    for (int s = 0; s < a->step_count; s++)
        values[SW_PROJECTIONS + s] = lower_step(
            l, domain, values, s, sw_map_rows[a->step[s].function].formula, *values, *values);
    return values[SW_PROJECTIONS + a->step_count - 1];
}

void sw_lower_activation_gradient(sw_lowering *l, sw_factors domain, const sw_ref *values,
                                  sw_ref seed, sw_ref out[SW_PROJECTIONS])
{
    const sw_activation *a = &l->node->attributes.activation;
    sw_ref gradient[SW_ACTIVATION_VALUES] = {0};
    bool has_term[SW_ACTIVATION_VALUES] = {0};
    gradient[SW_PROJECTIONS + a->step_count - 1] = seed;
    has_term[SW_PROJECTIONS + a->step_count - 1] = true;
    for (int s = a->step_count - 1; s >= 0; s--) {
        const sw_op *op = &sw_map_rows[a->step[s].function];
        for (int i = 0; i < op->arity && has_term[SW_PROJECTIONS + s]; i++) {
            const int input = a->step[s].input[i];
            if (input >= FIRST_CONSTANT || !(op->differentiable & SW_OPERAND(i)))
                continue;
            const char *term = sw_map_gradient_formula(l->arena, op, i);
            gradient[input] = lower_step(
                l, domain, values, s, has_term[input] ? sw_format(l->arena, "S + %s", term) : term,
                gradient[SW_PROJECTIONS + s], gradient[input]);
            has_term[input] = true;
        }
    }
    for (int p = 0; p < l->node->attributes.projections; p++)
        out[p] = has_term[p] ? gradient[p]
                             : SW_LET(l, "K", sw_temporary_ref(l, 0, domain, l->node->dtype));
}
