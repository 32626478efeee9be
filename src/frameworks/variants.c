/* Restricts the search's choices and cost tables to what a framework allows. */
#include "frameworks/variants.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "frameworks/experts.h"
#include "layout/shard.h"
#include "plan/offload.h"

static const sw_strategy_graph *with_outputs_placed(sw_arena *arena, const sw_strategy_graph *old)
{
    bool *is_placed = SW_NEW(arena, bool, old->graph->nodes.count);
    SW_EACH_NODE (node, old->graph->nodes)
        is_placed[node->id] =
            old->info[node->id].place != SW_NONE ||
            (node->is_output && node->kind == SW_OPERATOR && sw_shape_elements(&node->shape) > 1);
    sw_strategy_graph *sgraph =
        sw_copy(arena, sw_strategy_graph_make(arena, old->graph, is_placed), 1, sizeof *sgraph);
    sgraph->expects_fusion = old->expects_fusion;
    SW_EACH_NODE (node, old->graph->nodes)
        memcpy(sgraph->info[node->id].fused, old->info[node->id].fused, sizeof sgraph->info->fused);
    return sgraph;
}

static void add_to_class(sw_arena *arena, sw_classes *classes, int item, sw_key *key, sw_map *seen)
{
    bool is_new;
    classes->of[item] = sw_key_finish(key, seen, &is_new);
    if (is_new)
        SW_PUSH(arena, classes->sample, item);
}

static void refine_classes(sw_arena *arena, sw_space *space)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    sw_arena *scratch = sw_arena_child(arena);
    sw_classes sites = {SW_NEW(arena, int, sgraph->sites.count)},
               links = {SW_NEW(arena, int, sgraph->links.count)};
    sw_key key = {.arena = scratch};
    sw_map seen_sites = {.arena = scratch}, seen_links = {.arena = scratch};
    for (int i = 0; i < sgraph->sites.count; i++) {
        const sw_node *node = sgraph->sites.at[i].node;
        sw_key_add(&key, space->sites.of[i]);
        sw_key_add_bytes(&key, &sw_constraints_of(space)->structure->role[i],
                         sizeof(sw_module_role));
        for (int k = 0; k < node->input_count; k++)
            sw_key_add(&key,
                       2 * node->input[k]->kind + (sgraph->info[node->id].input[k] != SW_NONE));
        add_to_class(arena, &sites, i, &key, &seen_sites);
    }
    for (int i = 0; i < sgraph->links.count; i++) {
        sw_key_add(&key, space->links.of[i]);
        sw_key_add(&key, sites.of[sgraph->links.at[i].from]);
        sw_key_add(&key, sites.of[sgraph->links.at[i].to]);
        add_to_class(arena, &links, i, &key, &seen_links);
    }
    space->sites = sites;
    space->links = links;
    sw_arena_free(scratch);
}

const sw_space *sw_space_for_framework(sw_arena *arena, const sw_space *space)
{
    sw_framework_constraints *own = sw_copy(arena, sw_constraints_of(space), 1, sizeof *own);
    sw_space adapted =
        own->framework->features & SW_RETURNS_OUTPUTS
            ? sw_space_like(arena, space, with_outputs_placed(arena, space->sgraph), space->pins)
            : *space;
    own->structure = sw_model_structure_make(arena, adapted.sgraph, own->framework);
    adapted.constraints = &own->callbacks;
    refine_classes(arena, &adapted);
    return sw_copy(arena, &adapted, 1, sizeof adapted);
}

typedef struct {
    sw_arena *arena;
    const sw_space *space;
    int site;
    const sw_axes *axes;
    sw_option_list options;
} lister;

static bool same_layout(const sw_layout *a, const sw_layout *b)
{
    return a && b ? sw_layout_equal(a, b) : a == b;
}

static void offer(lister *l, sw_choice choice, int stage, int use)
{
    static const int by_stage[] = {SW_REPLICATE, SW_ZERO_1, SW_ZERO_2, SW_SPLIT_OTHER};
    const sw_node *node = l->space->sgraph->sites.at[l->site].node;
    choice.gradient = node->needs_gradient ? choice.gradient : NULL;
    choice.optimizer = sw_node_is_trained(l->space->sgraph->graph, node) ? choice.optimizer : NULL;
    for (const sw_option *old = l->options.at; old < l->options.at + l->options.count; old++)
        if (same_layout(old->choice.layout, choice.layout) &&
            same_layout(old->choice.gradient, choice.gradient) &&
            same_layout(old->choice.optimizer, choice.optimizer))
            return;
    if (sw_refuse_choice(l->space, l->site, &choice))
        return;
    sw_option option = {{sw_layout_keep(l->arena, choice.layout),
                         sw_layout_keep(l->arena, choice.gradient),
                         sw_layout_keep(l->arena, choice.optimizer)}};
    for (int i = 0; i < l->axes->count; i++)
        option.uses[i] =
            1U << (i < l->axes->data_axes + (sw_constraints_of(l->space)->degrees.context > 1)
                       ? by_stage[stage]
                       : use);
    SW_PUSH(l->arena, l->options, option);
}

/* ZeRO shards what the tensor axis leaves, along the first dimension that leaves the least. */
static sw_layout with_shards(const sw_framework_constraints *constraints, const sw_node *node,
                             const sw_layout *own)
{
    sw_layout best = *own;
    for (int i = 0; i < node->shape.rank; i++) {
        const int dim = node->transposed ? 1 - i : i;
        const bool is_in_parts = own->count && own->cut->dim == dim && sw_cut_is_even(own->cut) &&
                                 sw_cut_parts(own->cut, &node->shape) > 1;
        const sw_digit left = {1, is_in_parts ? own->cut->digit.stride : node->shape.dim[dim]};
        sw_layout next = *own;
        if (sw_layout_split(&next, dim, left, sw_shard_axis(&constraints->degrees)) &&
            sw_shard_elements(&next, &node->shape) < sw_shard_elements(&best, &node->shape))
            best = next;
    }
    return best;
}

/* Offers a parameter under each ZeRO stage. Micro-batches accumulate their gradients before
 * replicas reduce them. */
static void offer_zero_stages(lister *l, const sw_layout *own, int use)
{
    const sw_framework_constraints at_site = sw_constraints_at(l->space, l->site),
                                   *constraints = &at_site;
    const sw_layout *pin = sw_space_pin(l->space, l->site);
    const sw_layout sharded =
        with_shards(constraints, l->space->sgraph->sites.at[l->site].node, own);
    const bool has_loop = constraints->form != SW_ONE_PASS;
    for (int stage = 0; stage <= 3; stage++) {
        const sw_layout *stored = stage < 3 ? own
                                  : pin     ? pin
                                            : &sharded,
                        *state = stage == 3 ? stored
                                 : stage    ? &sharded
                                            : own;
        sw_layout gradient = stage >= 2 ? *state : *own;
        if (pin && !sw_layout_equal(stored, pin))
            continue;
        if (stage == 1 || (has_loop && stage == 0))
            (void)sw_layout_pend(&gradient, sw_shard_axis(&constraints->degrees), SW_SUM);
        if (has_loop)
            (void)sw_layout_pend(&gradient, sw_replica_axis(&constraints->degrees), SW_SUM);
        if (use == SW_DEFER_SUM)
            (void)sw_layout_pend(&gradient, sw_tensor_axis(&constraints->degrees), SW_SUM);
        offer(l, (sw_choice){stored, &gradient, state}, stage, use);
    }
}

static void list_for_parameter(lister *l)
{
    const sw_axis axis = sw_tensor_axis(&sw_constraints_of(l->space)->degrees);
    const sw_layout *pin = sw_space_pin(l->space, l->site);
    const sw_split_candidates uses = sw_list_uses(l->arena, l->space, l->site);
    sw_layout by_expert;
    if (sw_constraints_of(l->space)->structure->role[l->site].kind == SW_EXPERTS) {
        if (sw_expert_weight_layout(&by_expert, l->space, l->site))
            offer_zero_stages(l, &by_expert, SW_SPLIT_WIDTH);
        return;
    }
    for (const sw_split_candidate *use = uses.at; use < uses.at + uses.count; use++) {
        sw_layout own = pin ? sw_layout_along(pin, axis) : (sw_layout){0};
        if (use->use < SW_ZERO_1 &&
            (use->use >= SW_REPLICATE || sw_layout_split(&own, use->dim, use->digit, axis)))
            offer_zero_stages(l, &own, use->use);
    }
}

/* The choices with the tensor axis taken as two: over the KV heads, and within each. Each part
 * splits heads, or nothing. */
static sw_option_list list_for_shared_heads(sw_arena *arena, const sw_space *space, int site,
                                            const sw_axes *axes)
{
    const int last = axes->count - 1, tensor = axes->axis[last].size,
              sharers = sw_kv_sharers(sw_constraints_of(space), tensor);
    const unsigned by_head = 1U << SW_SPLIT_WIDTH | 1U << SW_REPLICATE;
    sw_axes parts = *axes;
    if (sharers < tensor) {
        assert(parts.count < SW_SEARCHED_AXES); /* such a framework has one data axis */
        parts.axis[last] = (sw_axis){sharers, tensor / sharers};
        parts.axis[parts.count++] = (sw_axis){1, sharers};
    }
    const sw_option_list all = sw_list_choices(arena, space, site, &parts, false);
    sw_option_list kept = {0};
    for (const sw_option *at = all.at; at < all.at + all.count; at++)
        if (at->uses[last] & by_head && at->uses[parts.count - 1] & by_head)
            SW_PUSH(arena, kept, *at);
    return kept;
}

sw_option_list sw_list_allowed(sw_arena *arena, const sw_space *space, int site,
                               const sw_axes *axes)
{
    const sw_site *at = &space->sgraph->sites.at[site];
    const int policies = space->recomputes && at->layer != SW_NONE ? SW_RECOMPUTE_POLICIES : 1;
    lister l = {arena, space, site, axes};
    if (at->node->kind == SW_PARAMETER) {
        list_for_parameter(&l);
        sw_add_offloads(arena, &l.options, space, site);
    } else if (sw_constraints_of(space)->structure->role[site].kind == SW_EXPERTS) {
        l.options = sw_list_expert_splits(arena, space, site, policies);
    }
    if (l.options.count)
        return l.options;
    sw_option_list all = sw_shares_kv_heads(sw_constraints_of(space), site)
                             ? list_for_shared_heads(arena, space, site, axes)
                             : sw_list_choices(arena, space, site, axes, false);
    if (!all.count)
        all = sw_list_choices(arena, space, site, &(sw_axes){0}, false);
    for (int i = 0; i < all.count; i++)
        if (!sw_refuse_choice(space, site, &all.at[i - i % policies].choice))
            SW_PUSH(arena, l.options, all.at[i]);
    all.count = policies;
    return l.options.count ? l.options : all;
}

/* The tables are those of the classes of site, and then those of the classes of link. */
void sw_forbid_refused(sw_tables *tables)
{
    const sw_space *space = tables->space;
    const sw_table *table = tables->problem.tables.at;
    for (int i = 0; i < space->sites.sample.count; i++, table++)
        for (int row = 0; row < table->rows; row++)
            if (sw_refuse_choice(space, space->sites.sample.at[i],
                                 &tables->options[i].at[row].choice))
                table->cost[row] = INFINITY;
    for (int i = 0; i < space->links.sample.count; i++, table++) {
        const sw_link *link = &space->sgraph->links.at[space->links.sample.at[i]];
        const sw_option *from = tables->options[space->sites.of[link->from]].at,
                        *to = tables->options[space->sites.of[link->to]].at;
        sw_converter unused;
        for (int entry = 0; entry < table->rows * table->columns; entry++)
            if (sw_refuse_link(&unused, space, link, &from[entry / table->columns].choice,
                               &to[entry % table->columns].choice))
                table->cost[entry] = INFINITY;
    }
}

bool sw_variant_is_allowed(const sw_space *space, const sw_variant *variant)
{
    const sw_framework_constraints *constraints = sw_constraints_of(space);
    const unsigned trained = space->sgraph->graph->loss ? ~0U : 1 | 1U << 3,
                   zeros = constraints->degrees.shards > 1 ? sw_framework_zeros(constraints) : 1,
                   recomputes = space->recomputes ? sw_framework_recomputes(constraints) : 1;
    return (variant->zero == SW_NONE || (zeros & trained) >> variant->zero & 1) &&
           (variant->recompute == SW_NONE || recomputes >> variant->recompute & 1) &&
           (variant->splits_sequence < 1 ||
            (constraints->degrees.tensor > 1 &&
             sw_framework_has(constraints, SW_HAS_SEQUENCE_PARALLEL))) &&
           !sw_refuse_offloads(constraints, variant->offloads, variant->zero, variant->recompute) &&
           (!variant->splits_layers || constraints->degrees.tensor > 1);
}

sw_variants sw_list_variants(sw_arena *arena, const sw_space *space)
{
    const sw_framework_constraints *constraints = sw_constraints_of(space);
    const int zeros = sw_framework_has(constraints, SW_HAS_MIXED_ZERO) ? 1 : 4,
              policies =
                  sw_framework_has(constraints, SW_HAS_MIXED_RECOMPUTE) ? 1 : SW_RECOMPUTE_POLICIES,
              sequences = sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT) ? 2 : 1,
              splits = sw_framework_has(constraints, SW_NEEDS_LAYERS_ALIKE) ? 2 : 1;
    sw_variants all = {0};
    const int count = zeros * policies * sequences * splits;
    for (int i = 0; i < count * (int)(space->offloads + 1); i++) {
        const int n = i % count;
        const unsigned offloads = (unsigned)(i / count);
        const sw_variant variant = {zeros > 1 ? n % zeros : SW_NONE,
                                    policies > 1 ? n / zeros / sequences % policies : SW_NONE,
                                    sequences > 1 ? n / zeros % sequences : SW_NONE,
                                    n / zeros / sequences / policies, .offloads = offloads};
        const bool repeats_plain_replicas =
            !variant.zero && constraints->degrees.shards < constraints->degrees.data;
        if (!(offloads & ~space->offloads) && sw_variant_is_allowed(space, &variant) &&
            !repeats_plain_replicas)
            SW_PUSH(arena, all, variant);
    }
    return all;
}

static double deviation(const void *context, const sw_tables *tables, int number,
                        const sw_option *option)
{
    const sw_variant *variant = context;
    const sw_framework_constraints *constraints = sw_constraints_of(tables->space);
    const sw_site *site = &tables->space->sgraph->sites.at[number];
    const sw_node *node = site->node;
    const unsigned uses =
        constraints->degrees.tensor > 1 ? option->uses[tables->axes.count - 1] : 0;
    const bool is_whole = uses >> SW_REPLICATE & 1, is_in_layer = site->layer != SW_NONE;
    double score =
        variant->recompute != SW_NONE && (int)option->choice.recompute != variant->recompute;
    score += option->choice.offload !=
             sw_most_offload(tables->space->sgraph, number, &option->choice, variant->offloads);
    if (node->kind == SW_PARAMETER && variant->zero != SW_NONE) {
        const sw_framework_constraints own = sw_constraints_at(tables->space, number);
        const int stage = sw_zero_stage(&own, node, &option->choice);
        score += stage != SW_NONE && stage != variant->zero;
    }
    if (!site->is_operator)
        return score;
    if (variant->baseline)
        score += sw_strays_from_context_form(variant->baseline->context_form, site,
                                             option->choice.layout);
    if (variant->splits_sequence == 0)
        score += uses == 1U << SW_SPLIT_OTHER;
    if (variant->splits_sequence == 1 && sw_op_normalises(node->op) &&
        !sw_shares_kv_heads(constraints, number))
        score += is_in_layer && is_whole;
    if (variant->splits_layers && constraints->structure->role[number].kind == SW_LINEAR)
        score += is_in_layer && is_whole;
    return score;
}

sw_problem sw_variant_problem(sw_arena *arena, const sw_tables *tables, const sw_variant *variant)
{
    return sw_tables_restrict(arena, tables, deviation, variant);
}
