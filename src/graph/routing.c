#include "graph/routing.h"

#include "graph/evaluation.h"

/* The elements of operand `own` for one value of the factors that `other` has too; or 0 unless both
 * begin with those factors, in one order. */
static int64_t row_elements(const sw_rule *rule, int own, int other)
{
    const sw_access *access = &rule->operand[own], *beside = &rule->operand[other];
    int64_t elements = 1;
    for (int i = 0; i < access->count; i++)
        if (!sw_access_has(beside, access->factor[i]))
            elements *= rule->factor[access->factor[i]].size;
        else if (elements > 1 || i >= beside->count || beside->factor[i] != access->factor[i])
            return 0;
    return elements;
}

/* A broadcast that was folded into the rule may leave an operand without some of its rows. */
static bool has_all_rows(const sw_rule *rule, int operand, int router)
{
    for (int f = 0; f < rule->count; f++) {
        const unsigned both = SW_OPERAND(operand) | SW_OPERAND(router);
        if (rule->factor[f].role == SW_KEPT && (sw_rule_users(rule, f) & both) != both)
            return false;
    }
    return true;
}

static int64_t count_choices(const sw_node *node)
{
    return row_elements(&node->rule, node->op->router, SW_OUTPUT);
}

static double imbalance_of(const sw_node *node)
{
    return SW_MAX(node->attributes.imbalance, 1);
}

double sw_routed_share(const sw_node *node, const sw_shape *extents)
{
    double experts = 1, held = 1;
    for (int f = 0; f < node->rule.count && node->op->routed; f++)
        if (node->rule.factor[f].role == SW_INDEXED) {
            experts *= (double)node->rule.factor[f].size;
            held *= (double)extents->dim[f];
        }
    if (held == experts)
        return 1;
    /* At worst, every token chooses as many of the device's experts as it can. */
    const double worst = held / SW_MAX((double)count_choices(node), held);
    return SW_MAX(held / experts, SW_MIN(imbalance_of(node) * held / experts, worst));
}

double sw_operand_share(const sw_node *node, int operand, const sw_layout *split)
{
    if (!sw_op_routes_statistics(node->op))
        return 1;
    if (operand != SW_STATISTICS) {
        const sw_sparsity rows = sw_operand_sparsity(node, operand, split);
        return rows.row ? rows.most : 1;
    }
    const sw_shape factors = sw_rule_shape(&node->rule),
                   extents = sw_shard_shape(split, &factors, 0);
    return sw_routed_share(node, &extents);
}

sw_sparsity sw_operand_sparsity(const sw_node *node, int operand, const sw_layout *split)
{
    if (!(node->op->routed & SW_OPERAND(operand)))
        return (sw_sparsity){0};
    const sw_rule *rule = &node->rule;
    const sw_shape factors = sw_rule_shape(rule), extents = sw_shard_shape(split, &factors, 0);
    const int64_t choices = count_choices(node),
                  row = row_elements(rule, operand, node->op->router);
    double experts = 1, held = 1, parts = 1, missed = 1;
    for (int f = 0; f < rule->count; f++)
        if (rule->factor[f].role == SW_INDEXED) {
            experts *= (double)factors.dim[f];
            held *= (double)extents.dim[f];
        }
    SW_EACH_CUT (cut, split)
        parts *= !cut->combiner && rule->factor[cut->dim].role == SW_INDEXED ? cut->axis.size : 1;
    for (int64_t i = 0; i < choices && missed > 0; i++)
        missed *= (experts - held - (double)i) / (experts - (double)i);
    if (!row || !choices || missed <= 0 || !has_all_rows(rule, operand, node->op->router))
        return (sw_sparsity){0};
    return (sw_sparsity){row, (1 - missed) * experts / (held * parts),
                         SW_MIN(1, imbalance_of(node) * (1 - missed))};
}

double sw_routed_copies(const sw_node *node, const sw_layout *split)
{
    const sw_sparsity rows = sw_operand_sparsity(node, 0, split);
    double parts = 1;
    SW_EACH_CUT (cut, split)
        parts *=
            !cut->combiner && node->rule.factor[cut->dim].role == SW_INDEXED ? cut->axis.size : 1;
    return parts > 1 ? (double)count_choices(node) / (parts * (rows.row ? rows.mean : 1)) : 1;
}

sw_routing sw_routing_make(sw_arena *arena, const sw_node *node, const sw_layout *split, int device)
{
    const sw_evaluation eval = sw_evaluation_make(arena, node, split, device, NULL);
    const sw_loop experts =
        sw_evaluation_loop(&eval, node->rule.factor[sw_node_experts(node)].loop);
    const sw_routing routing = {count_choices(node), experts.size,
                                SW_NEW(arena, bool, experts.size)};
    for (int64_t i = 0; i < experts.count; i++)
        routing.holds[experts.index[i]] = true;
    return routing;
}

bool sw_routing_uses(const sw_routing *routing, const double *chosen)
{
    const double experts = (double)routing->experts;
    for (int64_t i = 0; i < routing->choices; i++)
        if (chosen[i] >= -experts && chosen[i] < experts &&
            routing->holds[(int64_t)(chosen[i] < 0 ? chosen[i] + experts : chosen[i])])
            return true;
    return false;
}
