/* Coalesces a fusion group's axes into loops, and finds their extents on one device. */
#include "fuse/loops.h"

#include <string.h>

/* The device's extent along one digit of a factor. Only an even cut can lie partly outside it. */
static int64_t held_extent(const sw_frame *frame, int factor, sw_digit digit, int device)
{
    sw_holding held = sw_shard_holding(frame->split, factor, device);
    int64_t extent = digit.extent;
    for (const sw_digit_range *range = held.range; range < held.range + held.count; range++) {
        int64_t low = SW_MAX(digit.stride, range->digit.stride),
                high = SW_MIN(sw_digit_top(digit), sw_digit_top(range->digit));
        if (low < high)
            extent = extent / (high / low) * (range->end - range->first);
    }
    return extent;
}

static int64_t factor_extent(const sw_frame *frame, int factor, int device)
{
    return held_extent(frame, factor, (sw_digit){1, frame->factors.dim[factor]}, device);
}

static int64_t axis_extent(const sw_fusion_group *group, int axis, int device)
{
    const sw_member *member = group->member;
    while (!memchr(member->axis, axis, (size_t)member->count))
        member++;
    int at =
        (int)((const uint8_t *)memchr(member->axis, axis, (size_t)member->count) - member->axis);
    sw_digit digit = {1, group->size[axis]};
    for (int i = at + 1; i < member->count && member->factor[i] == member->factor[at]; i++)
        digit.stride *= group->size[member->axis[i]];
    return held_extent(member->primitive->frame, member->factor[at], digit, device);
}

/* Whether the access has neither axis, or walks the second just inside the first. */
static bool are_contiguous(const sw_member *member, const sw_access *access, sw_factors walked,
                           int outer, int inner)
{
    int previous = SW_NONE;
    for (int f = 0; f < access->count; f++) {
        sw_axis_list axes = {1, {UINT8_MAX}};
        if (walked >> access->factor[f] & 1)
            axes = sw_member_order(member, &(sw_access){1, {access->factor[f]}});
        for (int i = 0; i < axes.count; previous = axes.axis[i++])
            if ((previous == outer) != (axes.axis[i] == inner))
                return false;
    }
    return previous != outer;
}

static bool has_both_or_neither(const sw_member *member, sw_factors factors, int outer, int inner)
{
    unsigned axes = sw_member_axes(member, factors);
    return (axes >> outer & 1) == (axes >> inner & 1);
}

/* Whether a member lets two axes coalesce into one loop. Only its first `refs` references count. */
static bool allows_coalescing(const sw_fusion_group *group, const sw_member *member, int refs,
                              int outer, int inner)
{
    const sw_primitive *p = member->primitive;
    bool allows =
        p->statement->form != SW_ROUTINE && has_both_or_neither(member, ~0U, outer, inner);
    for (int i = 0; i < refs && allows; i++) {
        const sw_ref *ref = &p->statement->ref[i];
        bool is_inside = i ? p->tensor[i] && sw_fusion_group_source(group, member, p->tensor[i])
                           : !sw_fusion_group_stores(group, member);
        allows = is_inside ? has_both_or_neither(member, sw_ref_walks(ref), outer, inner)
                           : are_contiguous(member, &ref->access, sw_ref_walks(ref), outer, inner);
        for (int t = 0; t < 2 * ref->address_count && allows; t++) {
            sw_access term = sw_factors_access(ref->address[t / 2].term[t % 2].factors);
            allows = are_contiguous(member, &term, ~0U, outer, inner);
        }
    }
    return allows;
}

sw_loops sw_loops_make(const sw_fusion_group *group, int device)
{
    sw_loops loops = {group, device};
    sw_axis_list order = sw_fusion_group_order(group);
    for (int i = 0; i < order.count; i++) {
        int axis = group->class == SW_CLASS_ROUTINE ? i : order.axis[i];
        bool joins = i > 0, continues = i > 0;
        for (const sw_member *m = group->member;
             m < group->member + group->member_count && continues; m++) {
            const sw_statement *s = m->primitive->statement;
            const bool allows = allows_coalescing(group, m, s->ref_count, order.axis[i - 1], axis);
            joins &= allows;
            continues = allows || (s->form == SW_CONTRACTION &&
                                   allows_coalescing(group, m, 1, order.axis[i - 1], axis));
        }
        if (!joins) {
            loops.continuing |= (unsigned)continues << loops.count;
            loops.extent[loops.count++] = 1;
        }
        loops.of_axis[axis] = loops.count - 1;
        loops.extent[loops.count - 1] *= axis_extent(group, axis, device);
        loops.reduced |= (group->reduced >> axis & 1) << (loops.count - 1);
    }
    return loops;
}

unsigned sw_loops_of(const sw_loops *loops, const sw_member *member, sw_factors factors)
{
    unsigned set = 0;
    for (int i = 0; i < member->count; i++)
        set |= (factors >> member->factor[i] & 1) << loops->of_axis[member->axis[i]];
    return set;
}

/* Adds a dimension that a computed address indexes. Returns how many factors it covers: all of the
 * address's, if they are adjacent and in order. */
static int add_addressed(sw_dimensions *list, const sw_loops *loops, const sw_frame *frame,
                         const sw_ref *ref, int position)
{
    int factor = ref->access.factor[position], address = 0;
    while (!(ref->address[address].target >> factor & 1))
        address++;
    sw_access target = sw_factors_access(ref->address[address].target);
    bool is_whole = position + target.count <= ref->access.count &&
                    !memcmp(target.factor, &ref->access.factor[position], target.count);
    sw_dimension own = {SW_NONE, address, is_whole, 1, 1};
    for (int i = 0; i < target.count; i++)
        if (target.factor[i] >= factor)
            *(is_whole || target.factor[i] == factor ? &own.extent : &own.below) *=
                factor_extent(frame, target.factor[i], loops->device);
    list->at[list->count++] = own;
    return is_whole ? target.count : 1;
}

sw_dimensions sw_ref_dimensions(const sw_loops *loops, const sw_member *member, const sw_ref *ref)
{
    sw_dimensions list = {0};
    for (int f = 0; f < ref->access.count; f++) {
        if (!(sw_ref_walks(ref) >> ref->access.factor[f] & 1)) {
            f += add_addressed(&list, loops, member->primitive->frame, ref, f) - 1;
            continue;
        }
        sw_axis_list axes = sw_member_order(member, &(sw_access){1, {ref->access.factor[f]}});
        for (int i = 0; i < axes.count; i++) {
            int loop = loops->of_axis[axes.axis[i]];
            if (!list.count || list.at[list.count - 1].loop != loop)
                list.at[list.count++] = (sw_dimension){loop, SW_NONE, true, loops->extent[loop], 1};
        }
    }
    return list;
}

int64_t sw_dimensions_span(const sw_dimensions *dimensions, int first)
{
    int64_t span = 1;
    for (int i = first; i < dimensions->count; i++)
        span *= dimensions->at[i].extent;
    return span;
}

sw_address sw_member_address(const sw_member *member, const sw_ref *ref, int number, int device)
{
    const sw_frame *frame = member->primitive->frame;
    return sw_address_on_device(ref, number, frame->node, frame->split, device);
}

bool sw_ref_streams(const sw_loops *loops, const sw_member *member, int ref, unsigned walked)
{
    const sw_ref *own = &member->primitive->statement->ref[ref];
    const sw_fusion_tensor *tensor = member->primitive->tensor[ref];
    return tensor && tensor->width == 1 && !own->address_count &&
           (ref ? !sw_fusion_group_source(loops->group, member, tensor)
                : sw_fusion_group_stores(loops->group, member)) &&
           sw_loops_of(loops, member, sw_ref_walks(own)) == walked;
}

sw_holding sw_member_holding(const sw_member *member, int device)
{
    const sw_frame *frame = member->primitive->frame;
    sw_access factors = sw_factors_access(member->primitive->statement->span);
    sw_holding all = {0};
    int64_t inner = 1;
    for (int f = factors.count - 1; f >= 0; inner *= frame->factors.dim[factors.factor[f--]]) {
        sw_holding held = sw_shard_holding(frame->split, factors.factor[f], device);
        for (sw_digit_range *range = held.range; range < held.range + held.count; range++) {
            int at = all.count++;
            range->digit.stride *= inner;
            for (; at && all.range[at - 1].digit.stride < range->digit.stride; at--)
                all.range[at] = all.range[at - 1];
            all.range[at] = *range;
        }
    }
    return all;
}

/* Integers stay integers under a formula that cannot make a fraction. */
sw_c_type sw_statement_type(const sw_primitive *p)
{
    const sw_statement *s = p->statement;
    bool is_whole =
        (!s->formula[strspn(s->formula, "ABCDEFGHIMNPQRSTUWYZ0123456789+-*<>=!?:&|() ")] ||
         sw_starts_with(s->formula, "bits_") || sw_starts_with(s->formula, "whole_"));
    bool is_wide = strpbrk(s->formula, "$@") != NULL, is_logic = s->ref_count > 1 && !s->combiner;
    for (int i = 0; i < s->ref_count; i++) {
        if (i && !strchr(s->formula, s->ref[i].letter))
            continue;
        sw_dtype dtype = p->tensor[i] ? p->tensor[i]->dtype : SW_I16;
        is_wide |= dtype != SW_F32 && sw_dtype_bytes(dtype) > 2;
        is_whole &= !i || !sw_dtype_is_float(dtype);
        is_logic &= !i || dtype == SW_BOOL;
    }
    for (int i = 1; i < s->ref_count && is_whole; i++)
        if (p->tensor[i] && p->tensor[i]->dtype == SW_U64 && strchr(s->formula, s->ref[i].letter))
            return SW_C_UINT64;
    return is_whole ? (is_logic ? SW_C_INT : SW_C_INT64) : is_wide ? SW_C_DOUBLE : SW_C_FLOAT;
}

int sw_loops_passes(int *pass, const sw_loops *loops)
{
    const sw_fusion_group *group = loops->group;
    int count = 0;
    for (int m = 0; m < group->member_count; m++) {
        const sw_member *member = &group->member[m];
        const sw_primitive *p = member->primitive;
        pass[m] = 0;
        for (int i = 1; i < p->statement->ref_count; i++) {
            const sw_member *source =
                p->tensor[i] ? sw_fusion_group_source(group, member, p->tensor[i]) : NULL;
            if (source)
                pass[m] = SW_MAX(pass[m], pass[source - group->member] +
                                              (source->primitive->statement->combiner != 0));
        }
        if (sw_member_walks_all(loops, member))
            count = SW_MAX(count, pass[m] + 1);
    }
    return count;
}
