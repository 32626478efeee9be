#include "layout/exchange.h"

#include <string.h>

#include "layout/shard.h"

static void add_up_seconds(sw_resharding *resharding)
{
    resharding->seconds = 0;
    for (int i = 0; i < resharding->count; i++)
        resharding->seconds += resharding->step[i].seconds;
}

/* A halo exchange or halo sum: each device copies its own shard, and trades the borders with its
 * neighbours. */
static sw_reshard_step halo_step(const sw_tensor_spec *spec, sw_reshard_step_kind kind,
                                 const sw_layout *haloed)
{
    const sw_layout plain = sw_layout_without_halos(haloed);
    const double own = sw_tensor_spec_bytes(spec, &plain);
    sw_reshard_step step = {kind, .to = kind == SW_HALO_SUM ? plain : *haloed};
    SW_EACH_CUT (cut, haloed)
        if (sw_cut_has_halo(cut))
            sw_group_add(&step.group, cut->axis);
    step.seconds = sw_stream_seconds(spec->network, 2 * own) +
                   sw_exchange_seconds(spec->network, &step.group,
                                       sw_tensor_spec_bytes(spec, haloed) - own, false);
    return step;
}

static bool holds_halos_of(const sw_layout *held, const sw_layout *haloed)
{
    SW_EACH_CUT (wide, haloed)
        SW_EACH_CUT (cut, held)
            if (sw_cut_has_halo(wide) && !sw_cuts_independent(cut, wide))
                return false;
    return true;
}

void sw_resharding_add_halos(sw_resharding *resharding, const sw_tensor_spec *spec,
                             const sw_layout *from, const sw_layout *to)
{
    if (sw_layout_has_halo(from)) {
        memmove(resharding->step + 1, resharding->step,
                (size_t)resharding->count++ * sizeof(sw_reshard_step));
        resharding->step[0] = halo_step(spec, SW_HALO_SUM, from);
    }
    if (resharding->count == 1 && resharding->step->kind == SW_SLICE && holds_halos_of(from, to))
        resharding->step->to = *to;
    else if (sw_layout_has_halo(to))
        resharding->step[resharding->count++] = halo_step(spec, SW_HALO_EXCHANGE, to);
    add_up_seconds(resharding);
}

static bool keeps_rows_whole(const sw_layout *layout, const sw_shape *shape, int64_t row)
{
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner &&
            cut->digit.stride * sw_shape_span(shape, cut->dim + 1, shape->rank) % row)
            return false;
    return true;
}

/* Makes a dense collective a dispatch or a combine, if that is faster. It may not be: an all-to-all
 * sends a row over a slow link once for each device that wants it, and an all-gather only once for
 * each node. */
static void sparsify(sw_reshard_step *step, const sw_tensor_spec *spec, sw_reshard_step_kind kind,
                     sw_sparsity sparsity, const sw_layout *sharded, const sw_layout *gathered)
{
    const double seconds = sw_fetch_seconds(spec->network, &step->group, &step->group,
                                            sparsity.most * sw_tensor_spec_bytes(spec, gathered));
    if (seconds >= step->seconds || !keeps_rows_whole(sharded, spec->shape, sparsity.row))
        return;
    step->kind = kind;
    step->seconds = seconds;
    step->sparsity = sparsity;
}

void sw_resharding_sparsify(sw_resharding *resharding, const sw_tensor_spec *spec,
                            const sw_layout *from)
{
    if (!resharding->count || !(spec->given.row || spec->wanted.row))
        return;
    sw_reshard_step *first = resharding->step, *last = first + resharding->count - 1;
    if (spec->given.row && first->kind == SW_REDUCE_SCATTER)
        sparsify(first, spec, SW_COMBINE, spec->given, &first->to, from);
    if (spec->wanted.row && last->kind == SW_ALL_GATHER)
        sparsify(last, spec, SW_DISPATCH, spec->wanted, last == first ? from : &last[-1].to,
                 &last->to);
    add_up_seconds(resharding);
}

double sw_halo_share(const sw_layout *layout)
{
    double all = 1;
    SW_EACH_CUT (cut, layout) {
        const sw_layout alone = {1, .cut = {*cut}};
        int64_t held = 0;
        if (!sw_cut_has_halo(cut))
            continue;
        for (int i = 0; i < cut->axis.size; i++) {
            const sw_holding piece = sw_shard_holding(&alone, cut->dim, i * cut->axis.step);
            held += piece.range->end - piece.range->first;
        }
        all *= (double)held / (double)cut->digit.extent;
    }
    return all - 1;
}
