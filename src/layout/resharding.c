#include "layout/resharding.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "layout/exchange.h"
#include "layout/shard.h"

const char *const sw_reshard_step_names[SW_RESHARD_STEP_KINDS] = {"slice",
                                                                  "keep-once",
                                                                  "offload",
                                                                  "reload",
                                                                  "all-gather",
                                                                  "all-to-all",
                                                                  "permute",
                                                                  "reduce-scatter",
                                                                  "all-reduce",
                                                                  "halo-exchange",
                                                                  "halo-sum",
                                                                  "all-to-all dispatch",
                                                                  "all-to-all combine"};

static const sw_group no_axes = {0};

/* Copies only the cuts in use. Layouts and groups are mostly unused capacity, and copying or
 * clearing all of it would take half of the time in this file. For the same reason they are emptied
 * without touching their cuts or axes. */
static void copy_layout(sw_layout *to, const sw_layout *from)
{
    memcpy(to, from, sw_layout_key_size(from));
}

static void clear_layout(sw_layout *layout)
{
    memset(layout, 0, offsetof(sw_layout, cut));
}

static void add_axes(sw_group *group, const sw_layout *layout)
{
    SW_EACH_CUT (cut, layout)
        sw_group_add(group, cut->axis);
}

double sw_tensor_spec_bytes(const sw_tensor_spec *spec, const sw_layout *layout)
{
    return (double)sw_shard_elements(layout, spec->shape) * spec->element_bytes;
}

/* Breaks the even or partial cut whose axis passes through `step` into two sub-axes. */
static bool break_at(sw_layout *layout, int step)
{
    for (sw_cut *cut = layout->cut; cut < layout->cut + layout->count; cut++) {
        int top = cut->axis.step * cut->axis.size;
        if (step <= cut->axis.step || step >= top || step % cut->axis.step || top % step ||
            !(cut->combiner || sw_cut_is_even(cut)) || layout->count == SW_MAX_CUTS)
            continue;
        memmove(cut + 1, cut, (size_t)(layout->cut + layout->count++ - cut) * sizeof *cut);
        cut[0].axis = (sw_axis){step, top / step};
        cut[1].axis.size = step / cut[1].axis.step;
        if (!cut->combiner) {
            cut[1].digit.extent = cut[1].axis.size;
            cut[0].digit = (sw_digit){sw_digit_top(cut[1].digit), cut[0].axis.size};
        }
        return true;
    }
    return false;
}

static void break_like(sw_layout *layout, const sw_layout *other)
{
    SW_EACH_CUT (cut, other) {
        break_at(layout, cut->axis.step);
        break_at(layout, cut->axis.step * cut->axis.size);
    }
}

/* Breaks each layout's cuts at the other's sub-axes, so that cuts that do the same in both are
 * equal. */
static void align(sw_layout *a, sw_layout *b)
{
    break_like(a, b);
    break_like(b, a);
}

static bool holds(const sw_layout *layout, const sw_cut *cut)
{
    SW_EACH_CUT (held, layout)
        if (!memcmp(held, cut, sizeof *cut))
            return true;
    return false;
}

/* Whether a cut of `own` picks the same elements in `other`. For a nested cut, so must the cuts
 * that it nests in. */
static bool shared(const sw_cut *cut, const sw_layout *own, const sw_layout *other)
{
    if (cut->depth)
        SW_EACH_CUT (outer, own)
            if (outer->depth < cut->depth && !sw_cuts_independent(outer, cut) &&
                !holds(other, outer))
                return false;
    return holds(other, cut);
}

static void find_unshared(sw_layout *rest, const sw_layout *own, const sw_layout *other)
{
    clear_layout(rest);
    SW_EACH_CUT (cut, own)
        if (!shared(cut, own, other))
            rest->cut[rest->count++] = *cut;
}

static void remove_cut(sw_layout *layout, int index)
{
    layout->count--;
    memmove(&layout->cut[index], &layout->cut[index + 1],
            (size_t)(layout->count - index) * sizeof(sw_cut));
}

static void add_step(sw_resharding *resharding, sw_reshard_step_kind kind, const sw_group *group,
                     const sw_layout *to, double seconds)
{
    assert(resharding->count < SW_MAX_RESHARD_STEPS);
    sw_reshard_step *step = &resharding->step[resharding->count++];
    step->kind = kind;
    step->group = *group;
    copy_layout(&step->to, to);
    step->seconds = seconds;
    step->sparsity = (sw_sparsity){0};
    sw_layout_tidy(&step->to);
    resharding->seconds += seconds;
}

static void add_local_step(sw_resharding *resharding, const sw_tensor_spec *spec,
                           sw_reshard_step_kind kind, const sw_group *group, const sw_layout *to)
{
    add_step(resharding, kind, group, to,
             sw_stream_seconds(spec->network, 2 * sw_tensor_spec_bytes(spec, to)));
}

/* Splits any dimension along `axis`, provided that it divides. */
static bool split_anywhere(sw_layout *layout, const sw_shape *shape, sw_axis axis)
{
    for (int d = 0; d < shape->rank; d++) {
        sw_cut cut = {.axis = axis, .dim = (int16_t)d};
        int64_t left = shape->dim[d];
        SW_EACH_CUT (held, layout)
            if (!held->combiner && held->dim == d)
                left = SW_MIN(left, held->digit.stride);
        cut.digit = (sw_digit){left / axis.size, axis.size};
        if (left && left % axis.size == 0 && sw_layout_append(layout, cut))
            return true;
    }
    return false;
}

/* Adds a local slice by those of the target's cuts that fit already. It also slices along
 * `replica_axes`, so that replicas each take a part of the work and all-gather at the end. */
static void slice(sw_resharding *resharding, const sw_tensor_spec *spec, sw_layout *current,
                  const sw_layout *target, const sw_group *replica_axes)
{
    int64_t before = current->count;
    SW_EACH_CUT (cut, target)
        if (!cut->combiner)
            sw_layout_append(current, *cut);
    for (int i = 0; i < replica_axes->count; i++)
        split_anywhere(current, spec->shape, replica_axes->axis[i]);
    if (current->count > before)
        add_local_step(resharding, spec, SW_SLICE, &no_axes, current);
}

/* Replaces a partial cut by the target's cuts on its axis, for a reduce-scatter. Failing that,
 * `always_scatter` lets it split any dimension. */
static bool scatter(sw_layout *current, int index, const sw_shape *shape, const sw_layout *target,
                    bool always_scatter)
{
    sw_axis axis = current->cut[index].axis;
    sw_layout next;
    copy_layout(&next, current);
    remove_cut(&next, index);
    bool placed = false;
    SW_EACH_CUT (cut, target)
        if (!cut->combiner && cut->axis.step == axis.step && cut->axis.size == axis.size)
            placed = sw_layout_append(&next, *cut);
    if (!placed && !(always_scatter && split_anywhere(&next, shape, axis)))
        return false;
    copy_layout(current, &next);
    return true;
}

static void reduce(sw_resharding *resharding, const sw_tensor_spec *spec, sw_layout *current,
                   const sw_layout *target, bool always_scatter)
{
    sw_group scattered, reduced;
    scattered.count = reduced.count = 0;
    double bytes = sw_tensor_spec_bytes(spec, current);
    for (int i = 0; i < current->count; i++) {
        sw_cut cut = current->cut[i];
        if (cut.combiner && !holds(target, &cut) &&
            scatter(current, i, spec->shape, target, always_scatter)) {
            sw_group_add(&scattered, cut.axis);
            i = -1;
        }
    }
    if (scattered.count)
        add_step(resharding, SW_REDUCE_SCATTER, &scattered, current,
                 sw_ring_seconds(spec->network, &scattered, bytes));
    for (int i = (int)current->count - 1; i >= 0; i--)
        if (current->cut[i].combiner && !holds(target, &current->cut[i])) {
            sw_group_add(&reduced, current->cut[i].axis);
            remove_cut(current, i);
        }
    if (reduced.count)
        add_step(
            resharding, SW_ALL_REDUCE, &reduced, current,
            sw_all_reduce_seconds(spec->network, &reduced, sw_tensor_spec_bytes(spec, current)));
}

/* Whether two sets of cuts make the same shards, and only hand them to other devices. */
static bool same_shards(const sw_layout *a, const sw_layout *b)
{
    int64_t parts[2] = {1, 1}, common = 1;
    SW_EACH_CUT (cut, b)
        parts[1] *= cut->axis.size;
    SW_EACH_CUT (cut, a) {
        parts[0] *= cut->axis.size;
        SW_EACH_CUT (other, b) {
            int64_t low = SW_MAX(cut->digit.stride, other->digit.stride);
            int64_t high = SW_MIN(sw_digit_top(cut->digit), sw_digit_top(other->digit));
            if (cut->dim != other->dim || low >= high || high % low)
                continue;
            if (sw_cut_is_even(cut) && sw_cut_is_even(other))
                common *= high / low;
            else if (cut->depth == other->depth && cut->axis.size == other->axis.size &&
                     !memcmp(&cut->digit, &other->digit, sizeof cut->digit))
                common *= cut->axis.size;
        }
    }
    return parts[0] == parts[1] && common == parts[0];
}

static bool independent_of_all(const sw_cut *cut, const sw_layout *layout)
{
    SW_EACH_CUT (other, layout)
        if (!sw_cuts_independent(cut, other))
            return false;
    return true;
}

/* Breaks in two the even cut whose digit passes through `index` of dimension `dim`. */
static void break_at_index(sw_layout *layout, int dim, int64_t index)
{
    SW_EACH_CUT (cut, layout)
        if (cut->dim == dim && index > cut->digit.stride && index < sw_digit_top(cut->digit) &&
            index % cut->digit.stride == 0 && sw_cut_is_even(cut)) {
            break_at(layout, cut->axis.step * (int)(index / cut->digit.stride));
            return;
        }
}

/* Finds the axes of the `lost` cuts along which a device needs a part from every member. */
static void find_spread(sw_group *spread, sw_layout *lost, const sw_layout *gained)
{
    spread->count = 0;
    SW_EACH_CUT (cut, gained) {
        break_at_index(lost, cut->dim, cut->digit.stride);
        break_at_index(lost, cut->dim, sw_digit_top(cut->digit));
    }
    SW_EACH_CUT (cut, lost)
        if (independent_of_all(cut, gained))
            sw_group_add(spread, cut->axis);
}

/* Adds the one slice, all-gather, all-to-all or permute that leads to `target`, which has the same
 * partial cuts as `current`. */
static void move(sw_resharding *resharding, const sw_tensor_spec *spec, const sw_layout *current,
                 const sw_layout *target)
{
    sw_layout lost, gained;
    sw_group group, spread;
    find_unshared(&lost, current, target);
    find_unshared(&gained, target, current);
    group.count = 0;
    add_axes(&group, &lost);
    if (!lost.count) {
        if (gained.count)
            add_local_step(resharding, spec, SW_SLICE, &group, target);
        return;
    }
    double bytes = sw_tensor_spec_bytes(spec, target), senders = sw_group_size(&group);
    if (!gained.count) {
        add_step(resharding, SW_ALL_GATHER, &group, target,
                 sw_ring_seconds(spec->network, &group, bytes));
        return;
    }
    sw_reshard_step_kind kind = same_shards(&lost, &gained) ? SW_PERMUTE : SW_ALL_TO_ALL;
    find_spread(&spread, &lost, &gained);
    double sources = sw_group_size(&spread), receivers = 1,
           held = sw_tensor_spec_bytes(spec, current);
    SW_EACH_CUT (cut, &gained)
        receivers *= cut->axis.size;
    if (receivers <= senders) /* an uneven source makes sending the longer job */
        bytes = SW_MAX(bytes, held);
    /* The group of the lost cuts holds all the data, but one member may have to serve the rest. */
    double piece = SW_MIN(bytes / sources, held);
    double seconds = sw_fetch_seconds(spec->network, &group, &group, piece * senders);
    if (sources < senders) { /* replicas along the gained axes can share the sending */
        sw_group wider = group;
        add_axes(&wider, &gained);
        double balanced = sw_fetch_seconds(spec->network, &wider, &spread, bytes);
        if (balanced < seconds) {
            seconds = balanced;
            group = wider;
        }
    }
    add_step(resharding, kind, &group, target, seconds);
}

static bool axis_leaves_node(sw_axis axis, const sw_network *network)
{
    return network->level[0].devices % (axis.step * axis.size) != 0;
}

static bool leaves_node(const sw_group *group, const sw_network *network)
{
    return axis_leaves_node(group->axis[group->count - 1], network);
}

static int count_shards(const sw_layout *layout)
{
    int parts = 1;
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner)
            parts *= cut->axis.size;
    return parts;
}

/* Finds the intermediate layout that has the inter-node axes as the target has them, and the other
 * axes as they are. False if that is one of the two ends, or has a larger shard than both. */
static bool move_inter_node_axes(sw_layout *via, const sw_layout *current, const sw_layout *target,
                                 const sw_network *network)
{
    int dropped = 0, near = 0;
    clear_layout(via);
    SW_EACH_CUT (cut, current) {
        if (sw_cut_is_even(cut) && axis_leaves_node(cut->axis, network) && !holds(target, cut)) {
            dropped++;
        } else {
            via->cut[via->count++] = *cut;
            near += !holds(target, cut);
        }
    }
    if (!dropped || !near)
        return false;
    SW_EACH_CUT (cut, target)
        if (sw_cut_is_even(cut) && axis_leaves_node(cut->axis, network))
            sw_layout_append(via, *cut);
    return count_shards(via) >= SW_MIN(count_shards(current), count_shards(target));
}

/* Replaces the resharding steps from `start` on, if it is faster to go through the layout `via`. */
static void try_via(sw_resharding *resharding, int start, const sw_tensor_spec *spec,
                    const sw_layout *current, const sw_layout *via, const sw_layout *target)
{
    sw_resharding two_moves;
    double direct = 0;
    two_moves.count = 0;
    two_moves.seconds = 0;
    move(&two_moves, spec, current, via);
    move(&two_moves, spec, via, target);
    for (int i = start; i < resharding->count; i++)
        direct += resharding->step[i].seconds;
    if (two_moves.seconds >= direct * (1 - 1e-9))
        return;
    resharding->count = start;
    resharding->seconds = 0;
    for (int i = 0; i < start; i++)
        resharding->seconds += resharding->step[i].seconds;
    for (const sw_reshard_step *step = two_moves.step; step < two_moves.step + two_moves.count;
         step++)
        add_step(resharding, step->kind, &step->group, &step->to, step->seconds);
}

/* Adds one move, or two if that is faster. An all-to-all can send an element over a slow link once
 * for each device that wants it, so it may pay to cross nodes while the shard is small: to leave an
 * all-gather for last, or to cross first. */
static void move_cheapest(sw_resharding *resharding, const sw_tensor_spec *spec,
                          const sw_layout *current, const sw_layout *target)
{
    int start = resharding->count;
    move(resharding, spec, current, target);
    if (resharding->count == start || resharding->step[start].kind < SW_ALL_TO_ALL)
        return;
    bool crosses = leaves_node(&resharding->step[start].group, spec->network);
    sw_layout via;
    copy_layout(&via, target);
    SW_EACH_CUT (cut, current)
        sw_layout_append(&via, *cut);
    if (via.count > target->count)
        try_via(resharding, start, spec, current, &via, target);
    if (crosses && move_inter_node_axes(&via, current, target, spec->network))
        try_via(resharding, start, spec, current, &via, target);
}

static void build_steps(sw_resharding *resharding, const sw_tensor_spec *spec,
                        const sw_layout *from, const sw_layout *to, const sw_group *replica_axes,
                        bool always_scatter)
{
    sw_layout current, moved;
    sw_group new_partial;
    copy_layout(&current, from);
    clear_layout(&moved);
    new_partial.count = resharding->count = 0;
    resharding->seconds = 0;
    slice(resharding, spec, &current, to, replica_axes);
    if (sw_layout_combiner(&current))
        reduce(resharding, spec, &current, to, always_scatter);
    SW_EACH_CUT (cut, to) {
        if (cut->combiner && !holds(&current, cut))
            sw_group_add(&new_partial, cut->axis);
        else
            moved.cut[moved.count++] = *cut;
    }
    move_cheapest(resharding, spec, &current, &moved);
    if (new_partial.count)
        add_local_step(resharding, spec, SW_KEEP_ONCE, &new_partial, to);
}

static void build_if_cheaper(sw_resharding *best, const sw_tensor_spec *spec, const sw_layout *from,
                             const sw_layout *to, const sw_group *replica_axes)
{
    sw_resharding other;
    build_steps(&other, spec, from, to, replica_axes, true);
    if (other.seconds < best->seconds * (1 - 1e-9))
        memcpy(best, &other,
               offsetof(sw_resharding, step) + (size_t)other.count * sizeof(sw_reshard_step));
}

/* The axes of a group, or their minor sub-axes, that stay within a node. */
static sw_group within_node(const sw_group *group, const sw_network *network)
{
    sw_group near = {0};
    int node = network->level[0].devices;
    for (const sw_axis *axis = group->axis; axis < group->axis + group->count; axis++)
        if (node % axis->step == 0)
            sw_group_add(&near, (sw_axis){axis->step, (int)sw_gcd(axis->size, node / axis->step)});
    return near;
}

static void find_without_halos(sw_resharding *out, const sw_tensor_spec *spec,
                               const sw_layout *from, const sw_layout *to)
{
    sw_layout start, target;
    bool all_reduces = false, reduces = false, crosses = false;
    copy_layout(&start, from);
    copy_layout(&target, to);
    align(&start, &target);
    build_steps(out, spec, &start, &target, &no_axes, false);
    for (const sw_reshard_step *step = out->step; step < out->step + out->count; step++) {
        all_reduces |= step->kind == SW_ALL_REDUCE;
        reduces |= step->kind >= SW_REDUCE_SCATTER;
        crosses |=
            sw_reshard_step_communicates(step->kind) && leaves_node(&step->group, spec->network);
    }
    if (all_reduces && out->count > 1)
        build_if_cheaper(out, spec, &start, &target, &no_axes);
    if ((!reduces && !crosses) || spec->is_in_blocks)
        return;
    sw_group used;
    used.count = 0;
    add_axes(&used, from);
    SW_EACH_CUT (cut, to)
        if (!cut->combiner)
            sw_group_add(&used, cut->axis);
    if (sw_group_size(&used) == sw_network_devices(spec->network))
        return;
    sw_group replica_axes = sw_group_complement(&used, sw_network_devices(spec->network));
    sw_group near = within_node(&replica_axes, spec->network);
    if (near.count)
        build_if_cheaper(out, spec, &start, &target, &near);
    if (reduces && sw_group_size(&replica_axes) > sw_group_size(&near))
        build_if_cheaper(out, spec, &start, &target, &replica_axes);
}

void sw_resharding_find(sw_resharding *out, const sw_tensor_spec *spec, const sw_layout *from,
                        const sw_layout *to)
{
    if (sw_layout_has_halo(from) || sw_layout_has_halo(to)) {
        const sw_layout start = sw_layout_without_halos(from), target = sw_layout_without_halos(to);
        find_without_halos(out, spec, &start, &target);
        sw_resharding_add_halos(out, spec, from, to);
    } else {
        find_without_halos(out, spec, from, to);
        sw_resharding_sparsify(out, spec, from);
    }
}

void sw_resharding_across_reshape(sw_resharding *before, sw_resharding *after,
                                  const sw_tensor_spec *spec, const sw_layout *from,
                                  const sw_shape *to_shape, const sw_layout *to)
{
    sw_tensor_spec reshaped = {spec->network, to_shape, spec->element_bytes};
    for (int side = 0; side < 2; side++) {
        sw_layout old_view, new_view = *to;
        sw_resharding first, second;
        if (side == 0)
            sw_layout_reshape(&new_view, from, spec->shape, to_shape);
        sw_layout_reshape(&old_view, &new_view, to_shape, spec->shape);
        sw_layout_reshape(&new_view, &old_view, spec->shape, to_shape);
        sw_resharding_find(&first, spec, from, &old_view);
        sw_resharding_find(&second, &reshaped, &new_view, to);
        if (side == 0 || first.seconds + second.seconds < before->seconds + after->seconds) {
            *before = first;
            *after = second;
        }
    }
}

sw_reshard_step sw_reshard_step_all_reduce(const sw_tensor_spec *spec, const sw_layout *from)
{
    sw_reshard_step step = {SW_ALL_REDUCE, sw_layout_partial_group(from), sw_layout_completed(from),
                            0};
    step.seconds =
        sw_all_reduce_seconds(spec->network, &step.group, sw_tensor_spec_bytes(spec, from));
    return step;
}

sw_combiner sw_reshard_step_combiner(const sw_reshard_step *step, const sw_layout *from)
{
    return step->kind == SW_HALO_SUM
               ? SW_SUM
               : sw_layout_combiner(sw_reshard_step_reduces(step->kind) ? from : &step->to);
}

/* The elements that all devices hold between them, counting every copy. */
static double elements_held(const sw_tensor_spec *spec, const sw_layout *layout)
{
    int copies = sw_network_devices(spec->network);
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner)
            copies /= cut->axis.size;
    return (double)sw_shape_elements(spec->shape) * copies;
}

static sw_layout without_shared_even_cuts(const sw_layout *own, const sw_layout *other)
{
    sw_layout rest = {0};
    SW_EACH_CUT (cut, own)
        if (!cut->combiner && !(sw_cut_is_even(cut) && holds(other, cut)))
            rest.cut[rest.count++] = *cut;
    return rest;
}

/* The elements that are already on the device that needs them, summed over all devices. It visits
 * only the devices along the axes that differ; the other axes scale the count. */
static double elements_in_place(const sw_tensor_spec *spec, sw_layout from, sw_layout to)
{
    align(&from, &to);
    sw_layout a = without_shared_even_cuts(&from, &to), b = without_shared_even_cuts(&to, &from);
    sw_group group = sw_layout_group(&a);
    SW_EACH_CUT (cut, &b)
        sw_group_add(&group, cut->axis);
    int visited = sw_group_size(&group);
    double sum = 0;
    for (int i = 0; i < visited; i++)
        sum += (double)sw_shard_overlap(&a, &b, spec->shape, sw_group_member(&group, 0, i));
    return sum * (elements_held(spec, &from) / elements_held(spec, &a)) *
           sw_network_devices(spec->network) / visited;
}

double sw_reshard_step_bytes(const sw_reshard_step *step, const sw_tensor_spec *spec,
                             const sw_layout *from)
{
    int size = sw_group_size(&step->group);
    double elements = 0;
    const double share = step->sparsity.row ? step->sparsity.mean : 1;
    if (step->kind == SW_ALL_GATHER || step->kind == SW_DISPATCH)
        elements = share * elements_held(spec, &step->to) / size * (size - 1);
    else if (step->kind == SW_REDUCE_SCATTER || step->kind == SW_COMBINE)
        elements = share * elements_held(spec, from) / size * (size - 1);
    else if (step->kind == SW_HALO_EXCHANGE)
        elements = round(elements_held(spec, from) * sw_halo_share(&step->to));
    else if (step->kind == SW_HALO_SUM)
        elements = round(elements_held(spec, &step->to) * sw_halo_share(from));
    else if (step->kind == SW_ALL_REDUCE)
        elements = 2 * elements_held(spec, from) / size * (size - 1);
    else if (sw_reshard_step_communicates(step->kind) && sw_shape_elements(spec->shape))
        elements = elements_held(spec, &step->to) - elements_in_place(spec, *from, step->to);
    return elements * spec->element_bytes;
}
