#include "space/baselines.h"

#include "plan/offload.h"

enum { DATA, MIXED, MODEL };
enum { TRAINING = 1, INFERENCE = 2 };

static const struct {
    const char *name;
    int kind, zero;
    bool splits_sequence;
    unsigned jobs;
} standard[] = {
    {"data parallel", DATA, 0, false, TRAINING | INFERENCE},
    {"ZeRO-1", DATA, 1, false, TRAINING},
    {"ZeRO-2", DATA, 2, false, TRAINING},
    {"ZeRO-3 (FSDP)", DATA, 3, false, TRAINING | INFERENCE},
    {"tensor parallel", MODEL, 0, false, TRAINING | INFERENCE},
    {"tensor + sequence parallel", MODEL, 0, true, TRAINING},
    {"data x tensor", MIXED, 0, false, INFERENCE},
    {"ZeRO-1 x tensor + sequence", MIXED, 1, true, TRAINING},
    {"ZeRO-3 x tensor + sequence", MIXED, 3, true, TRAINING},
};

sw_baselines sw_list_baselines(sw_arena *arena, const sw_axes *axes, const sw_network *network,
                               bool trains, bool is_coarsest)
{
    sw_baselines baselines = {0};
    int minor = axes->count ? axes->axis[axes->count - 1].size : 1;
    bool mixes =
        is_coarsest ? axes->count > 1 : axes->count == 2 && minor <= network->level[0].devices;
    for (int i = 0; i < (axes->count ? SW_COUNT(standard) : 1); i++) {
        int kind = standard[i].kind;
        if (!(standard[i].jobs & (trains ? TRAINING : INFERENCE)) ||
            !(kind == MIXED ? mixes : is_coarsest))
            continue;
        const char *name = kind == MIXED ? sw_format(arena, "%s, %d x %d", standard[i].name,
                                                     sw_network_devices(network) / minor, minor)
                                         : standard[i].name;
        SW_PUSH(arena, baselines,
                (sw_baseline){standard[i].name, name,
                              kind == MODEL ? 0 : axes->count - (kind == MIXED), standard[i].zero,
                              standard[i].splits_sequence});
    }
    return baselines;
}

#define USE(use) (1U << (use))
#define ANY_SPLIT (USE(SW_REPLICATE) - 1)
#define WHOLE                                                                                      \
    (USE(SW_REPLICATE) | USE(SW_DEFER_SUM)) /* micro-batches' gradients are summed first */

static const unsigned by_zero[] = {WHOLE, USE(SW_ZERO_1), USE(SW_ZERO_2),
                                   ANY_SPLIT | USE(SW_ZERO_3)};

/* Whether a site is the table of tokens: a parameter, looked up by the next site, with an input for
 * the indices. */
static bool is_token_table(const sw_strategy_graph *sgraph, const sw_site *site)
{
    if (site->node->kind != SW_PARAMETER || site + 1 == sgraph->sites.at + sgraph->sites.count)
        return false;
    const sw_node *reader = site[1].node;
    return site[1].is_operator && reader->op->kind == SW_OP_LOOKUP &&
           reader->input[0] == site->node && reader->input[1]->kind == SW_INPUT;
}

/* The uses that a baseline wants of a site on one axis. Replicating is the next best. */
static unsigned wanted_uses(const sw_baseline *baseline, const sw_site *site, int axis)
{
    bool is_data = axis < baseline->data_axes + baseline->context_axes;
    if (!site->is_operator && site->node->kind != SW_PARAMETER)
        return is_data || baseline->splits_sequence ? ~0U : USE(SW_SPLIT_WIDTH) | WHOLE;
    if (!site->is_operator)
        return is_data ? by_zero[baseline->zero] : ANY_SPLIT | WHOLE;
    if (is_data && axis >= baseline->data_axes && baseline->context_form == SW_ALL_TO_ALL_HEADS &&
        site->node->op->kind == SW_OP_ATTENTION)
        return USE(SW_SPLIT_WIDTH);
    if (is_data)
        return USE(axis < baseline->data_axes ? SW_SPLIT_BATCH : SW_SPLIT_OTHER);
    if (site->node->op->unit != SW_VECTOR_UNIT)
        return USE(SW_SPLIT_WIDTH);
    if (!baseline->splits_sequence)
        return USE(SW_SPLIT_WIDTH) | USE(SW_REPLICATE);
    /* Whole norms are often faster, but splitting them is what saves the memory. */
    return USE(SW_SPLIT_WIDTH) | USE(SW_SPLIT_OTHER) |
           (sw_op_normalises(site->node->op) || site->node->op->kind == SW_OP_LOSS
                ? 0
                : USE(SW_REPLICATE));
}

/* Whether a split cuts a norm's rows. Megatron keeps the rows of a norm whole, and splits only the
 * loss across its classes. */
static bool splits_statistics(const sw_node *node, const sw_layout *split)
{
    SW_EACH_CUT (cut, split)
        if (sw_op_normalises(node->op) &&
            !sw_access_has(&node->rule.operand[SW_STATISTICS], cut->dim))
            return true;
    return false;
}

/* Whether a matmul that reads a norm is split by row. Megatron splits it by column, even where rows
 * would be a little faster. */
static bool sums_over_normed(const sw_node *node, const sw_layout *split)
{
    if (node->op->kind == SW_OP_EXPERTS) /* their hidden units are summed over too */
        return false;
    SW_EACH_CUT (cut, split)
        for (int i = 0; i < node->input_count && node->op->unit == SW_MATRIX_UNIT; i++)
            if (node->input[i]->op && sw_op_normalises(node->input[i]->op) && !cut->combiner &&
                node->rule.factor[cut->dim].role == SW_REDUCED)
                return true;
    return false;
}

/* The operator of experts that a site is, or holds the weights of; or NULL. A parameter's site
 * comes just before its first reader's. */
static const sw_node *experts_at(const sw_strategy_graph *sgraph, int number)
{
    const sw_site *site = &sgraph->sites.at[number], *user = site;
    while (user->node->kind == SW_PARAMETER && user + 1 < sgraph->sites.at + sgraph->sites.count)
        user++;
    return user->is_operator && sw_node_experts(user->node) != SW_NO_FACTOR ? user->node : NULL;
}

/* Whether the axis splits a factor of the experts' that has this role. */
static bool splits_role(const sw_node *experts, const sw_site *site, const sw_layout *layout,
                        sw_axis axis, sw_role role)
{
    sw_layout split = site->is_operator ? *layout : (sw_layout){0};
    for (int i = 0; i < experts->input_count; i++)
        if (experts->input[i] == site->node)
            split = sw_rule_lift(&experts->rule, i, &site->node->shape, layout);
    SW_EACH_CUT (cut, &split)
        if (!cut->combiner && experts->rule.factor[cut->dim].role == (int32_t)role &&
            !sw_axes_independent(cut->axis, axis))
            return true;
    return false;
}

static bool suits_experts(const sw_baseline *baseline, const sw_node *experts, const sw_site *site,
                          const sw_option *option, const sw_axes *axes, int axis)
{
    const sw_role role = baseline->by_expert >> axis & 1        ? SW_INDEXED
                         : baseline->by_hidden_unit >> axis & 1 ? SW_REDUCED
                                                                : SW_KEPT;
    if (role == SW_KEPT && !site->is_operator)
        return option->uses[axis] & by_zero[baseline->zero];
    return splits_role(experts, site, option->choice.layout, axes->axis[axis], role);
}

bool sw_strays_from_context_form(sw_context_form form, const sw_site *site, const sw_layout *split)
{
    return site->is_operator && !sw_refuse_ring(site->node, split) &&
           split->is_ring != (form == SW_RING);
}

static double deviation(const void *context, const sw_tables *tables, int number,
                        const sw_option *option)
{
    const sw_baseline *baseline = context;
    const sw_site *site = &tables->space->sgraph->sites.at[number];
    const sw_layout *layout = option->choice.layout;
    double score = site->is_operator && (splits_statistics(site->node, layout) ||
                                         sums_over_normed(site->node, layout))
                       ? 2
                       : 0;
    score += (option->choice.recompute != baseline->recompute) + layout->is_wide;
    score += option->choice.is_chunked != baseline->chunks_loss;
    score += option->choice.offload !=
             sw_most_offload(tables->space->sgraph, number, &option->choice, baseline->offloads);
    score += sw_strays_from_context_form(baseline->context_form, site, layout);
    const sw_node *experts =
        baseline->splits_experts ? experts_at(tables->space->sgraph, number) : NULL;
    for (int axis = 0; axis < tables->axes.count; axis++)
        if (baseline->splits_table && axis >= baseline->data_axes + baseline->context_axes &&
            is_token_table(tables->space->sgraph, site))
            score += !(option->uses[axis] & ANY_SPLIT);
        else if (experts)
            score += 2 * !suits_experts(baseline, experts, site, option, &tables->axes, axis);
        else if (!(option->uses[axis] & wanted_uses(baseline, site, axis)))
            score += option->uses[axis] & USE(SW_REPLICATE) ? 1 : 2;
    return score;
}

sw_problem sw_baseline_problem(sw_arena *arena, const sw_tables *tables,
                               const sw_baseline *baseline)
{
    return sw_tables_restrict(arena, tables, deviation, baseline);
}
