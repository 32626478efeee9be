#include "space/choices.h"

#include <assert.h>
#include <math.h>

#include "base/map.h"
#include "layout/shard.h"
#include "plan/chunked.h"
#include "plan/offload.h"
#include "space/constraints.h"

enum { MOST_CHOICES = 250, MOST_CHOICES_OF_STACK = 350 };

typedef struct {
    sw_arena *arena;
    const sw_site *site;
    bool is_trained, is_pinned;
    sw_layout start;
    sw_split_candidates candidates;
    sw_split_candidates picks; /* the split candidates, and the other uses of an axis */
} choice_builder;

static choice_builder start(sw_arena *arena, const sw_space *space, int site, bool every)
{
    const sw_site *at = &space->sgraph->sites.at[site];
    const sw_layout *pin = sw_space_pin(space, site);
    choice_builder c = {arena,
                        at,
                        !at->is_operator && sw_node_is_trained(space->sgraph->graph, at->node),
                        pin != NULL,
                        pin ? *pin : (sw_layout){0},
                        space->candidates[site]};
    SW_PUSH(arena, c.picks, (sw_split_candidate){.use = SW_REPLICATE});
    for (int i = 0; i < c.candidates.count && !pin; i++)
        SW_PUSH(arena, c.picks, c.candidates.at[i]);
    if (space->defers[site] ||
        (every && (at->is_operator ? sw_node_passes_sums(at->node) : at->node->needs_gradient)))
        SW_PUSH(arena, c.picks, (sw_split_candidate){.use = SW_DEFER_SUM});
    for (int use = SW_ZERO_2; use >= SW_ZERO_1 && c.is_trained; use--)
        SW_PUSH(arena, c.picks, (sw_split_candidate){.use = use});
    return c;
}

/* Shards the optimizer's state along `axis`, wherever that leaves the least. False if nothing
 * does. */
static bool split_state(const choice_builder *c, sw_layout *state, sw_axis axis)
{
    const sw_shape *shape = &c->site->node->shape;
    sw_layout best = *state;
    for (const sw_split_candidate *at = c->candidates.at;
         at < c->candidates.at + c->candidates.count; at++) {
        sw_layout next = *state;
        if (sw_layout_split(&next, at->dim, at->digit, axis) &&
            sw_shard_elements(&next, shape) < sw_shard_elements(&best, shape))
            best = next;
    }
    bool is_smaller = !sw_layout_equal(&best, state);
    *state = best;
    return is_smaller;
}

typedef struct {
    sw_layout layout, gradient, optimizer;
} layouts;

static bool build_layouts(layouts *out, const choice_builder *c,
                          const sw_split_candidate *const *pick, const sw_axis *axis, int count)
{
    unsigned uses = 0;
    bool legal = true;
    out->layout = c->start;
    for (int i = 0; i < count; i++) {
        uses |= 1U << pick[i]->use;
        if (pick[i]->use < SW_REPLICATE)
            legal = legal && sw_layout_split(&out->layout, pick[i]->dim, pick[i]->digit, axis[i]);
    }
    for (int i = 0; i < count; i++)
        if (pick[i]->use == SW_ZERO_3)
            legal = legal && split_state(c, &out->layout, axis[i]);
    out->optimizer = out->layout;
    for (int i = 0; i < count; i++)
        if (pick[i]->use == SW_ZERO_1 || pick[i]->use == SW_ZERO_2)
            legal = legal && split_state(c, &out->optimizer, axis[i]);
    out->gradient = uses >> SW_ZERO_2 & 1 ? out->optimizer : out->layout;
    for (int i = 0; i < count; i++) /* this refuses to mix the two ZeRO stages */
        if (pick[i]->use == SW_DEFER_SUM || pick[i]->use == SW_ZERO_1)
            legal = legal && sw_layout_pend(c->site->is_operator ? &out->layout : &out->gradient,
                                            axis[i], SW_SUM);
    return legal && !sw_cut_weight(c->site, &out->layout) &&
           (!c->site->is_operator || sw_rule_allows(&c->site->node->rule, &out->layout));
}

static sw_choice keep(const choice_builder *c, const layouts *made)
{
    bool has_gradient = !c->site->is_operator && c->site->node->needs_gradient;
    return (sw_choice){sw_layout_keep(c->arena, &made->layout),
                       has_gradient ? sw_layout_keep(c->arena, &made->gradient) : NULL,
                       c->is_trained ? sw_layout_keep(c->arena, &made->optimizer) : NULL};
}

/* A site with very many split candidates drops its smallest on a mesh of many axes. A stack of
 * matrices keeps one more, or it could not be split by expert. */
static void prune_candidates(sw_split_candidates *picks, const sw_node *node, int axes)
{
    const bool is_stack = node->kind == SW_PARAMETER && node->shape.rank == 3;
    while (pow(picks->count, axes) > (is_stack ? MOST_CHOICES_OF_STACK : MOST_CHOICES)) {
        int smallest = -1;
        for (int i = 0; i < picks->count; i++)
            if (picks->at[i].use < SW_REPLICATE &&
                (smallest < 0 || picks->at[smallest].use == SW_SPLIT_BATCH ||
                 (picks->at[i].use != SW_SPLIT_BATCH &&
                  picks->at[i].digit.extent < picks->at[smallest].digit.extent)))
                smallest = i;
        for (picks->count--; smallest < picks->count; smallest++)
            picks->at[smallest] = picks->at[smallest + 1];
    }
}

/* Whether a pick splits experts by expert, or else the weights of experts so. */
static bool splits_experts(const sw_strategy_graph *sgraph, const sw_site *site,
                           const sw_split_candidate *pick)
{
    if (pick->use >= SW_REPLICATE)
        return false;
    return site->is_operator ? pick->dim == sw_node_experts(site->node)
                             : sgraph->info[site->node->id].is_expert_weight && pick->dim == 0;
}

static bool suits_token_axis(const sw_strategy_graph *sgraph, const sw_site *site,
                             const sw_split_candidate *pick, int replicas)
{
    if (splits_experts(sgraph, site, pick))
        return true;
    if (site->node->kind == SW_PARAMETER)
        return pick->use >= SW_REPLICATE;
    if (pick->use == SW_SPLIT_BATCH)
        return pick->digit.extent > replicas;
    if (pick->use == SW_SPLIT_WIDTH)
        return site->is_operator && site->node->op->kind == SW_OP_ATTENTION;
    return pick->use != SW_DEFER_SUM;
}

/* The picks that an axis's role leaves. `all` is before any were pruned. */
static sw_split_candidates picks_on_axis(sw_arena *scratch, const sw_strategy_graph *sgraph,
                                         const choice_builder *c, const sw_split_candidates *all,
                                         const sw_axes *axes, int axis)
{
    const bool is_parameter = c->site->node->kind == SW_PARAMETER, is_data = axis < axes->data_axes;
    sw_split_candidates kept = {0};
    int replicas = 1;
    if (axis >= axes->data_axes + axes->token_axes)
        return c->picks;
    for (int i = 0; i < c->picks.count && is_data && !is_parameter; i++)
        if (c->picks.at[i].use == SW_SPLIT_BATCH)
            SW_PUSH(scratch, kept, c->picks.at[i]);
    if (kept.count || !axes->token_axes)
        return kept.count ? kept : c->picks;
    for (int i = 0; i < axes->data_axes; i++)
        replicas *= axes->axis[i].size;
    for (const sw_split_candidate *pick = all->at; pick < all->at + all->count; pick++)
        if (suits_token_axis(sgraph, c->site, pick, replicas) &&
            !(is_data && splits_experts(sgraph, c->site, pick)))
            SW_PUSH(scratch, kept, *pick);
    if (is_parameter && !c->is_pinned)
        SW_PUSH(scratch, kept, (sw_split_candidate){.use = SW_ZERO_3});
    return kept;
}

static bool mixes_zero_stages(const choice_builder *c, const sw_split_candidate *const *pick,
                              const sw_axes *axes)
{
    unsigned uses = 0;
    for (int i = axes->count - 1; i >= 0; i--)
        if (i < axes->data_axes + axes->token_axes && pick[i]->use >= SW_REPLICATE)
            uses |= 1U << pick[i]->use;
    return axes->token_axes && c->site->node->kind == SW_PARAMETER && uses & (uses - 1);
}

static bool may_be_ring(const sw_site *site, const sw_layout *split)
{
    return site->is_operator && !sw_refuse_ring(site->node, split);
}

/* Adds each option that splits attention's queries once more, as a ring. */
static void add_rings(sw_arena *arena, sw_option_list *options, const sw_site *site)
{
    for (int i = 0, count = options->count; i < count; i++) {
        sw_option ring = options->at[i];
        sw_layout split = *ring.choice.layout;
        if (!may_be_ring(site, &split))
            continue;
        split.is_ring = true;
        ring.choice.layout = sw_layout_keep(arena, &split);
        SW_PUSH(arena, *options, ring);
    }
}

static void add_wide(sw_arena *arena, sw_option_list *options)
{
    for (int i = 0, count = options->count; i < count; i++) {
        sw_option wide = options->at[i];
        sw_layout split = *wide.choice.layout;
        split.is_wide = true;
        wide.choice.layout = sw_layout_keep(arena, &split);
        SW_PUSH(arena, *options, wide);
    }
}

static void add_chunked(sw_arena *arena, sw_option_list *options, const sw_node *node)
{
    for (int i = 0, count = options->count; i < count; i++) {
        sw_option chunked = options->at[i];
        chunked.choice.is_chunked = true;
        if (sw_split_can_chunk(node, chunked.choice.layout))
            SW_PUSH(arena, *options, chunked);
    }
}

void sw_add_offloads(sw_arena *arena, sw_option_list *options, const sw_space *space, int site)
{
    for (int i = 0, count = options->count; i < count && space->offloads; i++) {
        sw_option own = options->at[i];
        const unsigned levels =
            sw_offload_levels(space->sgraph, site, &own.choice, space->offloads);
        while (++own.choice.offload < SW_OFFLOAD_LEVELS)
            if (levels >> own.choice.offload & 1)
                SW_PUSH(arena, *options, own);
    }
}

/* Each option is followed by itself under the other recomputation policies. On its own, an operator
 * is either run again or not. */
static sw_option_list with_recomputation(sw_arena *arena, const sw_option_list *plain,
                                         sw_recomputer recomputer)
{
    sw_option_list all = {0};
    for (int i = 0; i < plain->count; i++)
        for (sw_recompute policy = 0; policy < SW_RECOMPUTE_POLICIES; policy++)
            if (recomputer == SW_BY_LAYER || policy != SW_RECOMPUTE_SELECTIVE) {
                SW_PUSH(arena, all, plain->at[i]);
                all.at[all.count - 1].choice.recompute = policy;
            }
    return all;
}

sw_option_list sw_list_choices(sw_arena *arena, const sw_space *space, int site,
                               const sw_axes *axes, bool every)
{
    choice_builder c = start(arena, space, site, every);
    sw_arena *scratch = sw_arena_child(arena);
    sw_key key = {.arena = scratch};
    sw_map seen = {.arena = scratch};
    sw_option_list options = {0};
    const sw_split_candidates all = c.picks;
    const sw_axes own = *axes;
    sw_split_candidates picks[SW_MOST_AXES];
    int count = 1;
    c.picks.at = sw_copy(scratch, all.at, (size_t)all.count, sizeof *all.at);
    /* A framework refuses most choices, and may need one that is small. */
    prune_candidates(
        &c.picks, c.site->node,
        axes->count - axes->token_axes -
            (space->constraints->has_fixed_axes || axes->token_axes ? axes->data_axes : 0));
    assert(c.picks.count > 0); /* replicating is never pruned */
    for (int i = 0; i < own.count; count *= picks[i++].count)
        picks[i] = picks_on_axis(scratch, space->sgraph, &c, &all, axes, i);
    for (int n = 0; n < count; n++) {
        const sw_split_candidate *pick[SW_MOST_AXES];
        layouts made;
        bool is_new;
        for (int i = own.count - 1, rest = n; i >= 0; rest /= picks[i--].count)
            pick[i] = &picks[i].at[rest % picks[i].count];
        if (mixes_zero_stages(&c, pick, &own) ||
            !build_layouts(&made, &c, pick, own.axis, own.count))
            continue;
        sw_key_add_bytes(&key, &made.layout, sw_layout_key_size(&made.layout));
        sw_key_add_bytes(&key, &made.gradient, sw_layout_key_size(&made.gradient));
        sw_key_add_bytes(&key, &made.optimizer, sw_layout_key_size(&made.optimizer));
        int number = sw_key_finish(&key, &seen, &is_new);
        if (is_new)
            SW_PUSH(arena, options, (sw_option){keep(&c, &made)});
        assert(number >= 0 && number < options.count);
        for (int i = 0; i < own.count; i++)
            options.at[number].uses[i] |= 1U << pick[i]->use;
    }
    sw_arena_free(scratch);
    add_rings(arena, &options, c.site);
    if (space->may_widen && c.site->is_operator && c.site->node->attributes.in_fp8)
        add_wide(arena, &options);
    if (space->may_chunk && space->sgraph->info[c.site->node->id].can_chunk)
        add_chunked(arena, &options, c.site->node);
    sw_add_offloads(arena, &options, space, site);
    return space->recomputes && c.site->layer != SW_NONE
               ? with_recomputation(arena, &options, space->recomputes)
               : options;
}

sw_choice sw_draw_choice(sw_arena *arena, const sw_space *space, int site, const sw_axes *axes,
                         sw_random *random)
{
    choice_builder c = start(arena, space, site, true);
    const sw_split_candidate *pick[SW_MOST_AXES];
    layouts made;
    do {
        for (int i = 0; i < axes->count; i++) {
            pick[i] = &c.picks.at[sw_random_below(random, c.picks.count)];
            if (pick[i]->use >= SW_REPLICATE)
                pick[i] = &c.picks.at[sw_random_below(random, c.picks.count)];
        }
    } while (!build_layouts(&made, &c, pick, axes->axis, axes->count));
    made.layout.is_ring = may_be_ring(c.site, &made.layout) && sw_random_below(random, 2);
    sw_choice choice = keep(&c, &made);
    const unsigned levels = sw_offload_levels(space->sgraph, site, &choice, space->offloads);
    do
        choice.offload =
            levels > 1 ? (sw_offload)sw_random_below(random, SW_OFFLOAD_LEVELS) : SW_ON_DEVICE;
    while (!(levels >> choice.offload & 1));
    return choice;
}

sw_split_candidates sw_list_uses(sw_arena *arena, const sw_space *space, int site)
{
    return start(arena, space, site, false).picks;
}

bool sw_make_choice(sw_choice *out, sw_arena *arena, const sw_space *space, int site,
                    const sw_split_candidate *const *use, const sw_axis *axis, int count)
{
    choice_builder c = start(arena, space, site, false);
    layouts made;
    if (!build_layouts(&made, &c, use, axis, count))
        return false;
    *out = keep(&c, &made);
    return true;
}

const char *sw_axis_name(sw_arena *arena, const double *seconds, int *taken)
{
    static const char *const names[] = {
        [SW_SPLIT_BATCH] = "dp", [SW_SPLIT_WIDTH] = "tp", [SW_SPLIT_OTHER] = "sp"};
    int use = 0;
    for (int other = 1; other < SW_COUNT(names); other++)
        use = seconds[other] > seconds[use] ? other : use;
    return taken[use]++ ? sw_format(arena, "%s%d", names[use], taken[use]) : names[use];
}
