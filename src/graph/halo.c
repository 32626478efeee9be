#include "graph/halo.h"

#include "layout/shard.h"

/* The input's cut, with halos, for a cut of the output. One halo width serves all devices, so it is
 * the widest that any of them needs. */
static sw_cut widen(const sw_node *node, const sw_cut *sliding)
{
    const int64_t parts = sliding->axis.size, own = node->rule.factor[sliding->dim].size,
                  other = node->rule.factor[sliding->dim + 1].size;
    const int64_t own_piece = (own + parts - 1) / parts, piece = (other + parts - 1) / parts;
    int64_t before = 0, after = 0;
    for (int64_t i = 0; i * own_piece < own; i++) {
        sw_interval read = node->op->reach(
            node, sliding->dim, (sw_interval){i * own_piece, SW_MIN((i + 1) * own_piece, own)});
        read = (sw_interval){SW_MAX(read.first, 0), SW_MIN(read.end, other)};
        if (read.first >= read.end)
            continue;
        before = SW_MAX(before, i * piece - read.first);
        after = SW_MAX(after, read.end - (i + 1) * piece);
    }
    return sw_cut_of_factor(sliding->dim + 1, (sw_digit){1, other}, sliding->axis, before, after);
}

sw_layout sw_split_widened(const sw_node *node, const sw_layout *split)
{
    sw_layout wide = *split;
    if (!node->op->reach)
        return wide;
    SW_EACH_CUT (cut, split)
        if (!cut->combiner && sw_rule_is_slid_over(&node->rule, cut->dim))
            return wide;
    SW_EACH_CUT (cut, split)
        if (!cut->combiner && node->rule.factor[cut->dim].slides)
            wide.cut[wide.count++] = widen(node, cut);
    return wide;
}

/* The interval that a device holds along one spatial axis of a window's input or output. An axis
 * that is cut is a single factor. */
static sw_interval held(const sw_layout *split, sw_factors factors, int64_t size, int device)
{
    const sw_holding holding =
        factors ? sw_shard_holding(split, __builtin_ctz(factors), device) : (sw_holding){0};
    const sw_digit_range *range = holding.range;
    return holding.count
               ? (sw_interval){range->first * range->digit.stride, range->end * range->digit.stride}
               : (sw_interval){0, size};
}

sw_address sw_address_on_device(const sw_ref *ref, int number, const sw_node *node,
                                const sw_layout *split, int device)
{
    sw_address address = ref->address[number];
    if (!node->op || !node->op->reach)
        return address;
    for (int t = 0; t < SW_COUNT(address.term); t++)
        address.offset +=
            address.term[t].step * held(split, address.term[t].factors, 0, device).first;
    if (ref->slot < 0) /* it is not stored, so it has no shard */
        return address;
    const sw_interval target = held(split, address.target, address.bound, device);
    address.offset -= address.divisor * target.first;
    address.bound = target.end - target.first;
    return address;
}
