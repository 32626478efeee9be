#include "gpu/activation.h"

#include "fuse/library.h"
#include "gpu/formula.h"
#include "ops/family.h"

static const char *expression(sw_triton_formula *with, const char *formula)
{
    bool is_truth;
    const char *text = sw_triton_expression(&is_truth, with, formula);
    return is_truth ? sw_format(with->arena, "(%s).to(tl.float32)", text) : text;
}

static sw_triton_formula step_of(sw_arena *arena, const sw_activation *a, int step)
{
    sw_triton_formula with = {arena, "tl.float32"};
    for (int i = 0; i < sw_map_rows[a->step[step].function].arity; i++)
        with.letter[i] = sw_format(arena, "v%d", a->step[step].input[i]);
    with.letter['Y' - 'A'] = sw_format(arena, "v%d", SW_PROJECTIONS + step);
    with.letter['G' - 'A'] = sw_format(arena, "d%d", SW_PROJECTIONS + step);
    return with;
}

const char *sw_triton_activation(sw_arena *arena, const sw_activation *a)
{
    const int last = SW_PROJECTIONS + a->step_count - 1;
    sw_text out = {.arena = arena};
    sw_text_add(&out, "@triton.jit\ndef activation(v0, v1):\n");
    for (int i = 0; i < a->constant_count; i++)
        sw_text_add(&out, "    v%d = tl.full((1, 1), float(\"%.17g\"), tl.float32)\n",
                    SW_ACTIVATION_VALUES + i, a->constant[i]);
    for (int s = 0; s < a->step_count; s++) {
        const sw_op *op = &sw_map_rows[a->step[s].function];
        sw_triton_formula with = step_of(arena, a, s);
        if (!sw_triton_has_formula(op->formula) || !sw_triton_has_formula(op->slopes))
            return NULL;
        sw_text_add(&out, "    v%d = %s\n", SW_PROJECTIONS + s, expression(&with, op->formula));
    }
    for (int value = 0; value <= last; value++)
        sw_text_add(&out, "    d%d = tl.full(v0.shape, %d, tl.float32)\n", value, value == last);
    for (int s = a->step_count - 1; s >= 0; s--) {
        const sw_op *op = &sw_map_rows[a->step[s].function];
        sw_triton_formula with = step_of(arena, a, s);
        for (int i = 0; i < op->arity; i++)
            if (a->step[s].input[i] < SW_ACTIVATION_VALUES && op->differentiable & SW_OPERAND(i))
                sw_text_add(&out, "    d%d += %s\n", a->step[s].input[i],
                            expression(&with, sw_map_gradient_formula(arena, op, i)));
    }
    sw_text_add(&out, "    return v%d, d0, d1\n", last);
    return sw_text_string(&out);
}
