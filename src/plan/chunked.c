#include "plan/chunked.h"

#include <math.h>
#include <string.h>

#include "layout/shard.h"
#include "passes/linears.h"

static bool same_access(const sw_access *a, const sw_access *b)
{
    return a->count == b->count && !memcmp(a->factor, b->factor, a->count);
}

/* The input of an elementwise function whose others are constant scalars; or NULL. */
static const sw_node *mapped(const sw_node *node)
{
    const sw_node *source = NULL;
    for (int i = 0; i < node->input_count && node->op->value; i++) {
        if (node->input[i]->kind == SW_CONSTANT && !node->rule.operand[i].count)
            continue;
        if (source || !same_access(&node->rule.operand[i], &node->rule.operand[SW_OUTPUT]))
            return NULL;
        source = node->input[i];
    }
    return source;
}

/* The size of an operand's factors that are among `classes`, or else in loop 1; or 0 unless they
 * are its last. */
static int64_t trailing_classes(const sw_node *node, int operand, const sw_access *classes)
{
    const sw_access *access = &node->rule.operand[operand];
    int64_t count = 1;
    for (int i = 0; i < access->count; i++)
        if (classes ? sw_access_has(classes, access->factor[i])
                    : node->rule.factor[access->factor[i]].loop == 1)
            count *= node->rule.factor[access->factor[i]].size;
        else if (count > 1)
            return 0;
    return count;
}

static bool is_private(const sw_strategy_graph *sgraph, const sw_node *node)
{
    const sw_node_info *info = &sgraph->info[node->id];
    return info->split != SW_NONE && info->place == SW_NONE && !node->is_always_recomputed &&
           (sgraph->sites.at[info->split].layer == SW_NONE || !info->recomputed_under);
}

void sw_find_logits(sw_strategy_graph *sgraph)
{
    const sw_node *loss = sgraph->graph->loss, *head;
    sgraph->head = SW_NONE;
    if (!loss || loss->op->kind != SW_OP_LOSS || *loss->tensor)
        return;
    for (head = loss->input[0]; is_private(sgraph, head) && mapped(head);)
        head = mapped(head);
    if (!is_private(sgraph, head) || head->op->kind != SW_OP_MATMUL ||
        sw_linear_weight(head) != 1 || trailing_classes(loss, 0, NULL) <= 1 ||
        trailing_classes(head, SW_OUTPUT, &head->rule.operand[1]) !=
            trailing_classes(loss, 0, NULL))
        return;
    sgraph->head = sgraph->info[head->id].split;
    sgraph->info[loss->id].can_chunk = true;
    for (const sw_node *at = loss->input[0]; !sgraph->info[head->id].can_chunk; at = mapped(at))
        sgraph->info[at->id].can_chunk = true;
}

bool sw_split_can_chunk(const sw_node *node, const sw_layout *split)
{
    const sw_layout logits =
        sw_split_value(node, node->op->kind == SW_OP_LOSS ? 0 : SW_OUTPUT, split);
    return !sw_layout_combiner(&logits);
}

bool sw_sharding_can_chunk(const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    if (sgraph->head == SW_NONE)
        return false;
    for (int cut = 0; cut + 1 < sw_pipeline_chunks(&sharding->pipeline); cut++)
        if (sharding->pipeline.starts[cut] > sgraph->head)
            return false;
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++) {
        if (!sgraph->info[link->tensor->id].can_chunk)
            continue;
        const sw_choice *from = &sharding->choice[link->from];
        const sw_port made = sw_link_source(sgraph, link, from),
                      read = sw_link_target(sgraph, link, &sharding->choice[link->to]);
        if (!sw_split_can_chunk(link->tensor, from->layout) ||
            !sw_layout_equal(&made.value, &read.value))
            return false;
    }
    return true;
}

void sw_set_chunked(sw_sharding *sharding, bool is_chunked)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    for (int site = 0; site < sgraph->sites.count; site++)
        sharding->choice[site].is_chunked =
            is_chunked && sgraph->info[sgraph->sites.at[site].node->id].can_chunk;
}

double sw_chunk_count(const sw_node *head, const sw_layout *split)
{
    const sw_layout logits = sw_split_value(head, SW_OUTPUT, split);
    return ceil((double)sw_shard_elements(&logits, &head->shape) / SW_CHUNK_ELEMENTS);
}
