#include "graph/rule.h"

#include <assert.h>
#include <string.h>

void sw_rule_use(sw_rule *rule, int factor, unsigned operands)
{
    for (int i = 0; i < SW_OPERANDS && factor != SW_NO_FACTOR; i++)
        if (operands & SW_OPERAND(i))
            rule->operand[i].factor[rule->operand[i].count++] = (uint8_t)factor;
}

int sw_rule_add(sw_rule *rule, int64_t size, sw_role role, int loop, unsigned operands)
{
    if (size == 1)
        return SW_NO_FACTOR;
    /* One place stays free: statistics have a last dimension for the combiner's values. */
    if (rule->count == SW_MAX_RANK - 1) {
        rule->overflowed = true;
        return SW_NO_FACTOR;
    }
    rule->factor[rule->count] = (sw_factor){size, (int32_t)role, (int16_t)loop};
    sw_rule_use(rule, rule->count, operands);
    return rule->count++;
}

void sw_write_access(sw_text *out, const sw_access *access, const char *before)
{
    sw_text_add(out, "%s", before);
    for (int i = 0; i < access->count; i++)
        sw_text_add(out, "%c", 'a' + access->factor[i]);
}

bool sw_access_has(const sw_access *access, int factor)
{
    return memchr(access->factor, factor, access->count) != NULL;
}

unsigned sw_rule_users(const sw_rule *rule, int factor)
{
    unsigned users = 0;
    for (int i = 0; i < SW_OPERANDS; i++)
        if (sw_access_has(&rule->operand[i], factor))
            users |= SW_OPERAND(i);
    return users;
}

bool sw_rule_can_split(const sw_rule *rule, int factor)
{
    return (rule->factor[factor].role < SW_WHOLE || rule->factor[factor].slides) &&
           sw_rule_users(rule, factor) & ~SW_OPERAND(SW_STATISTICS);
}

/* Whether a cut splits its whole factor into consecutive pieces. */
static bool leads_factor(const sw_rule *rule, const sw_cut *cut)
{
    return !cut->depth && (sw_cut_is_even(cut) || cut->digit.stride == 1) &&
           sw_digit_top(cut->digit) == rule->factor[cut->dim].size;
}

static bool breaks_window(const sw_rule *rule, const sw_cut *cut)
{
    return !cut->combiner && rule->factor[cut->dim].slides && !leads_factor(rule, cut);
}

bool sw_rule_allows(const sw_rule *rule, const sw_layout *split)
{
    int widened = split->count;
    SW_EACH_CUT (cut, split) {
        if (breaks_window(rule, cut))
            return false;
        widened += !cut->combiner && rule->factor[cut->dim].slides;
    }
    return widened <= SW_MAX_CUTS;
}

bool sw_factor_is_addressed(const sw_factor *factor)
{
    return factor->role == SW_INDEXED || factor->role == SW_WINDOW || factor->role == SW_PIECES;
}

sw_shape sw_rule_shape(const sw_rule *rule)
{
    sw_shape shape = {.rank = rule->count};
    for (int f = 0; f < rule->count; f++)
        shape.dim[f] = rule->factor[f].size;
    return shape;
}

sw_shape sw_access_shape(const sw_rule *rule, int operand)
{
    const sw_access *access = &rule->operand[operand];
    sw_shape shape = {.rank = access->count};
    for (int i = 0; i < access->count; i++)
        shape.dim[i] = rule->factor[access->factor[i]].size;
    return shape;
}

sw_digit sw_access_digit(const sw_rule *rule, int operand, int factor)
{
    const sw_access *access = &rule->operand[operand];
    sw_digit digit = {1, rule->factor[factor].size};
    for (int i = access->count - 1; access->factor[i] != factor; i--)
        digit.stride *= rule->factor[access->factor[i]].size;
    return digit;
}

/* Replaces a factor by two neighbours, so that a loop over both still counts in the same order. */
static void break_factor(sw_rule *rule, int factor, int64_t major)
{
    rule->factor[factor - sw_rule_is_slid_over(rule, factor)].slides = false;
    memmove(&rule->factor[factor + 1], &rule->factor[factor],
            (size_t)(rule->count++ - factor) * sizeof(sw_factor));
    rule->factor[factor].size = major;
    rule->factor[factor + 1].size /= major;
    for (sw_access *access = rule->operand; access < rule->operand + SW_OPERANDS; access++) {
        sw_access finer = {0};
        for (int i = 0; i < access->count; i++) {
            if (access->factor[i] <= factor)
                finer.factor[finer.count++] = access->factor[i];
            if (access->factor[i] >= factor)
                finer.factor[finer.count++] = access->factor[i] + 1;
        }
        *access = finer;
    }
}

bool sw_rule_absorb(sw_rule *rule, int operand, const sw_rule *view)
{
    sw_shape read = sw_access_shape(rule, operand), made = sw_access_shape(view, SW_OUTPUT), common;
    if (!sw_shape_unify(&common, &read, &made) ||
        rule->count + common.rank - read.rank >= SW_MAX_RANK)
        return false;
    sw_access *access = &rule->operand[operand], through = {0};
    for (int i = 0; i < common.rank; i++)
        if (rule->factor[access->factor[i]].size != common.dim[i])
            break_factor(rule, access->factor[i], common.dim[i]);
    for (int i = 0; i < view->operand[0].count; i++) {
        sw_digit place = sw_access_digit(view, SW_OUTPUT, view->operand[0].factor[i]);
        for (int j = 0; j < access->count; j++)
            if (sw_digit_within(sw_access_digit(rule, operand, access->factor[j]), place))
                through.factor[through.count++] = access->factor[j];
    }
    *access = through;
    for (int f = 0; f < rule->count; f++) /* a broadcast may have taken what it slid over */
        rule->factor[f].slides = (int16_t)(rule->factor[f].slides && sw_rule_users(rule, f + 1));
    return true;
}

/* A cut along the same axis as `cut`, but on the factor at the other side of a window. */
static sw_cut across_window(const sw_rule *rule, const sw_cut *cut, int factor)
{
    return sw_cut_of_factor(factor, (sw_digit){1, rule->factor[factor].size}, cut->axis, 0, 0);
}

/* The input's cut for a cut on a sliding factor. The split may hold it already, with halos. */
static sw_cut slid_cut(const sw_rule *rule, const sw_layout *split, const sw_cut *sliding)
{
    SW_EACH_CUT (cut, split)
        if (!cut->combiner && cut->dim == sliding->dim + 1)
            return *cut;
    return across_window(rule, sliding, sliding->dim + 1);
}

sw_layout sw_rule_project(const sw_rule *rule, int operand, const sw_shape *shape,
                          const sw_layout *split, sw_combiner missing)
{
    const sw_access *access = &rule->operand[operand];
    sw_shape factors = sw_access_shape(rule, operand);
    sw_layout layout = {0};
    if (operand == SW_STATISTICS)
        sw_shape_append(&factors, shape->dim[shape->rank - 1]);
    SW_EACH_CUT (cut, split) {
        if (cut->combiner || sw_rule_is_slid_over(rule, cut->dim))
            continue;
        const bool is_slid = rule->factor[cut->dim].slides && sw_access_has(access, cut->dim + 1);
        const uint8_t *found = memchr(access->factor, cut->dim + is_slid, access->count);
        if (!found && !missing)
            continue;
        sw_cut *own = &layout.cut[layout.count++];
        *own = is_slid ? slid_cut(rule, split, cut)
               : found ? *cut
                       : (sw_cut){.axis = cut->axis, .combiner = (uint8_t)missing};
        own->dim = (int16_t)(found ? found - access->factor : 0);
    }
    bool carried = sw_layout_reshape(&layout, &layout, &factors, shape);
    assert(carried);
    (void)carried;
    return layout;
}

sw_layout sw_rule_lift(const sw_rule *rule, int operand, const sw_shape *shape,
                       const sw_layout *layout)
{
    const sw_access *access = &rule->operand[operand];
    sw_shape factors = sw_access_shape(rule, operand);
    sw_layout own = sw_layout_completed(layout), split = {0};
    if (sw_layout_has_halo(&own))
        own = sw_layout_without_halos(&own);
    sw_layout_reshape(&own, &own, shape, &factors);
    for (sw_cut *cut = own.cut; cut < own.cut + own.count; cut++) {
        cut->dim = access->factor[cut->dim];
        if (sw_rule_is_slid_over(rule, cut->dim) && leads_factor(rule, cut))
            *cut = across_window(rule, cut, cut->dim - 1);
        if (sw_rule_can_split(rule, cut->dim) && !breaks_window(rule, cut))
            split.cut[split.count++] = *cut;
    }
    return sw_rule_allows(rule, &split) ? split : (sw_layout){0};
}
