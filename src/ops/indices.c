/* Turns the index tensors of gathers and scatters into positions, for reference evaluation and for
 * lowering. */
#include "ops/family.h"

sw_status sw_evaluation_address(int64_t *out, const sw_evaluation *eval, const double *index,
                                const int64_t *digits)
{
    const sw_attributes *attributes = &eval->node->attributes;
    *out = 0;
    for (int i = 0; i < attributes->rank; i++) {
        double value = index[digits[i]];
        int64_t bound = attributes->bound[i];
        if (attributes->skips_negatives && value < 0) {
            *out = -1;
            break;
        }
        if (!(value >= (double)-bound && value < (double)bound))
            return sw_fail(eval->err, SW_EINPUT,
                           "index %.0f is out of range for a size of %" PRId64, value, bound);
        *out = *out * bound + (int64_t)value + (value <= -1 ? bound : 0);
    }
    return SW_OK;
}

sw_ref sw_lower_address(sw_lowering *l, sw_factors rows, sw_factors parts, bool counts_from_end)
{
    const sw_attributes *attributes = &l->node->attributes;
    sw_factors each = sw_access_factors(&l->node->rule.operand[1]) & ~parts;
    const bool skips = attributes->skips_negatives;
    const char *first = skips ? "A < 0 ? -1 : sw_checked(@, A, L, K)" : "sw_checked(@, A, L, K)",
               *own = skips ? "R < 0 ? -1 : sw_span_local($, R)" : "sw_span_local($, R)";
    sw_ref flat = {SW_ONE_SLOT, 'R'};
    for (int i = 0; i < attributes->rank; i++) {
        double bound = (double)attributes->bound[i];
        sw_ref part = sw_value_ref(l, 'A', 1);
        if (parts)
            part = sw_addressed(l, part, (sw_address){parts, .is_total = true, .offset = i});
        flat =
            sw_lower(l,
                     (sw_statement){i ? "R * K + sw_checked(@, A, L, K)" : first,
                                    .constant = {bound, counts_from_end ? -bound : 0}, .work = 1},
                     SW_REFS(sw_temporary_ref(l, 'R', each, SW_I64), part, flat));
    }
    return sw_lower(l, (sw_statement){own, .span = rows, .work = 1},
                    SW_REFS(sw_temporary_ref(l, 'R', each, SW_I64), flat));
}

sw_ref sw_at_row(const sw_lowering *l, sw_ref ref, sw_factors rows)
{
    return sw_addressed(l, ref, (sw_address){rows, .by = 'R'});
}
