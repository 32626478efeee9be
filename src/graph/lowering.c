#include "graph/lowering.h"

#include <ctype.h>
#include <string.h>

enum { FLOPS_OF_A_CALL = 6 };

sw_factors sw_access_factors(const sw_access *access)
{
    sw_factors factors = 0;
    for (int i = 0; i < access->count; i++)
        factors |= 1U << access->factor[i];
    return factors;
}

sw_access sw_factors_access(sw_factors factors)
{
    sw_access access = {0};
    for (int f = 0; factors >> f; f++)
        if (factors >> f & 1)
            access.factor[access.count++] = (uint8_t)f;
    return access;
}

sw_factors sw_ref_walks(const sw_ref *ref)
{
    sw_factors factors = sw_access_factors(&ref->access);
    for (int i = 0; i < ref->address_count; i++)
        factors &= ~ref->address[i].target;
    return factors;
}

sw_factors sw_ref_depends(const sw_ref *ref)
{
    sw_factors factors = sw_ref_walks(ref);
    for (int i = 0; i < ref->address_count; i++)
        factors |= ref->address[i].term[0].factors | ref->address[i].term[1].factors;
    return factors;
}

sw_factors sw_loop_factors(const sw_lowering *l, unsigned loops)
{
    sw_factors factors = 0;
    for (int f = 0; f < l->node->rule.count; f++)
        factors |= (loops >> l->node->rule.factor[f].loop & 1) << f;
    return factors;
}

int64_t sw_factors_size(const sw_lowering *l, sw_factors factors)
{
    int64_t size = 1;
    for (int f = 0; f < l->node->rule.count; f++)
        size *= factors >> f & 1 ? l->node->rule.factor[f].size : 1;
    return size;
}

sw_ref sw_value_ref(const sw_lowering *l, char letter, int operand)
{
    return (sw_ref){operand, letter, .access = l->node->rule.operand[operand]};
}

sw_ref sw_gradient_ref(const sw_lowering *l, char letter, int operand)
{
    return (sw_ref){SW_GRADIENTS_SLOT + operand, letter, .access = l->node->rule.operand[operand]};
}

sw_ref sw_index_ref(char letter, sw_factors factors)
{
    return (sw_ref){SW_INDEX_SLOT, letter, .access = sw_factors_access(factors)};
}

sw_ref sw_component(sw_ref ref, int component)
{
    ref.component = (uint8_t)component;
    return ref;
}

sw_ref sw_lettered(sw_ref ref, char letter)
{
    ref.letter = letter;
    return ref;
}

sw_ref sw_addressed(const sw_lowering *l, sw_ref ref, sw_address address)
{
    sw_address *all = SW_NEW(l->arena, sw_address, ref.address_count + 1);
    for (int i = 0; i < ref.address_count; i++)
        all[i] = ref.address[i];
    address.divisor = address.divisor ? address.divisor : 1;
    address.bound = address.bound ? address.bound : sw_factors_size(l, address.target);
    all[ref.address_count++] = address;
    ref.address = all;
    return ref;
}

sw_ref sw_temporary_ref(sw_lowering *l, char letter, sw_factors factors, sw_dtype dtype)
{
    sw_dtype precise = l->node->dtype == SW_F64 ? SW_F64 : SW_F32;
    sw_ref ref = {SW_TEMPORARIES_SLOT + l->temporaries.count, letter,
                  .access = sw_factors_access(factors)};
    SW_PUSH(l->arena, l->temporaries, (sw_temporary){ref.access, dtype ? dtype : precise});
    return ref;
}

static bool is_used(const char *formula, const sw_ref *refs, int count, char letter)
{
    for (const sw_ref *ref = refs; ref < refs + count; ref++)
        for (int i = 0; i < ref->address_count; i++)
            if (ref->address[i].by == letter)
                return true;
    return strchr(formula, letter) != NULL;
}

static double count_flops(const char *formula)
{
    double flops = 0;
    for (const char *at = formula; *at; at++)
        flops += strchr("+-*/?", *at)                          ? 1
                 : islower((unsigned char)*at) && at[1] == '(' ? FLOPS_OF_A_CALL
                                                               : 0;
    return flops;
}

sw_ref sw_lower(sw_lowering *l, sw_statement s, const sw_ref *refs, int count)
{
    s.result_count = s.form == SW_ROUTINE ? s.result_count : 1;
    s.ref = SW_NEW(l->arena, sw_ref, count);
    for (int i = 0; i < count; i++)
        if (i == 0 || s.form == SW_ROUTINE || is_used(s.formula, refs, count, refs[i].letter)) {
            s.ref[s.ref_count++] = refs[i];
            s.domain |= sw_ref_depends(&refs[i]);
        }
    if (s.form == SW_ROUTINE)
        s.domain = sw_loop_factors(l, ~0U);
    bool combines = s.form != SW_ROUTINE && (s.domain & ~sw_ref_walks(refs) || refs->address_count);
    s.combiner = !combines ? SW_NO_COMBINER : s.combiner ? s.combiner : SW_SUM;
    if (s.work == 0)
        s.work = s.form == SW_LOOPS ? count_flops(s.formula) + combines : 1;
    SW_PUSH(l->arena, l->statements, s);
    return *refs;
}

void sw_lower_routine(sw_lowering *l, const char *routine, double setting)
{
    const int inputs = l->node->input_count, gradients = 'A' + inputs + 1;
    sw_statement call = {routine, .form = SW_ROUTINE, .constant = {setting},
                         .work = sw_node_gradient_work(l->node, l->wanted)};
    sw_ref refs[2 * SW_OPERANDS];
    int count = 0;
    if (l->phase == SW_FORWARD)
        refs[count++] = sw_value_ref(l, (char)('A' + inputs), SW_OUTPUT);
    for (int i = 0; i < inputs; i++)
        if (l->wanted & SW_OPERAND(i))
            refs[count++] = sw_gradient_ref(l, (char)(gradients + i), i);
    call.result_count = count;
    for (int i = 0; i < inputs; i++)
        refs[count++] = sw_value_ref(l, (char)('A' + i), i);
    if (l->phase != SW_FORWARD)
        refs[count++] = sw_gradient_ref(l, (char)(gradients + inputs), SW_OUTPUT);
    sw_lower(l, call, refs, count);
}
