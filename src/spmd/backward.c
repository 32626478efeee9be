/* Emits the backward pass, by differentiating each device's local program. */
#include "layout/shard.h"
#include "spmd/emit.h"

static double shard_elements(const sw_emitter *e, int value)
{
    return (double)sw_shard_elements(&sw_emitted(e, value)->layout,
                                     &sw_emitted(e, value)->node->shape);
}

/* The node's result for the backward pass, recomputed if its layer's policy dropped it. */
static int saved_or_recomputed(sw_emitter *e, const sw_node *node)
{
    const sw_node_info *info = &e->sgraph->info[node->id];
    sw_emitted_node *made = &e->node[node->id];
    if (info->recomputed_under >> e->choice[info->split].recompute & 1 && !made->is_recomputed) {
        const int reader = e->site;
        made->is_recomputed = true;
        e->site = info->split;
        made->result = sw_emit_split_operator(e, node, sw_emit_reread);
        e->site = reader;
    }
    return made->result;
}

int sw_emit_reread(sw_emitter *e, int number, const sw_layout *layout)
{
    const sw_link *link = &e->sgraph->links.at[number];
    const sw_node_info *info = &e->sgraph->info[link->tensor->id];
    const bool is_same_chunk = e->chunk_of[link->from] == e->chunk_of[link->to];
    sw_link_values *values = &e->link[number];
    if (values->reread != SW_NONE)
        return values->reread;
    sw_saving saving = sw_link_saving(e->sgraph, link, e->choice[link->from].recompute,
                                      e->choice[link->to].recompute);
    saving.is_saved = true;
    if (!sw_saving_regathers(saving, shard_elements(e, values->sent),
                             shard_elements(e, values->arrived)))
        return values->arrived;
    const int reader = e->site;
    int source = values->sent;
    if (is_same_chunk && info->split != SW_NONE)
        source = link->from_placed ? sw_emit_reread(e, info->fanout, e->choice[link->from].layout)
                                   : saved_or_recomputed(e, link->tensor);
    e->site = link->to;
    values->reread =
        sw_emit_link_resharding(e, link, source, layout, SW_FOR_SECOND_READ, sw_emit_reread);
    e->site = reader;
    return values->reread;
}

static sw_uses read_saved(sw_emitter *e, const sw_node *node, const sw_layout *split)
{
    const sw_emitted_node *made = &e->node[node->id];
    const bool summarises = sw_recomputes_statistics(
        e->sgraph, node, e->choice[e->sgraph->info[node->id].split].recompute);
    const unsigned reads = sw_node_gradient_reads(node);
    sw_uses uses = {0};
    for (int i = 0; i < node->input_count; i++)
        if (reads & SW_OPERAND(i) || summarises)
            sw_uses_add(&uses, sw_emit_input(e, node, i, split, sw_emit_reread), SW_READ, i, false);
    if (reads & SW_OPERAND(SW_OUTPUT))
        sw_uses_add(&uses, saved_or_recomputed(e, node), SW_READ, SW_OUTPUT, false);
    if (summarises)
        sw_emit_summary(e, node, SW_SUMMARISE, split, &uses);
    else if (reads & SW_OPERAND(SW_STATISTICS) || split->is_ring)
        sw_uses_add(&uses, made->statistics, SW_READ, SW_STATISTICS, false);
    sw_uses_add(&uses, made->gradient, SW_READ, SW_OUTPUT, true);
    return uses;
}

static bool accumulates(const sw_emitter *e, const sw_link *link)
{
    return e->has_loop && link->tensor->kind == SW_PARAMETER;
}

/* The accumulator of the link's gradient; or NULL if that is in another chunk. */
static int *accumulator_of(sw_emitter *e, const sw_link *link)
{
    if (accumulates(e, link))
        return sw_emit_accumulator(e, link->tensor);
    return e->chunk_of[link->from] == e->chunk ? &e->node[link->tensor->id].gradient : NULL;
}

/* Reshards a gradient term to the link's source, and accumulates it unless its kernel already
 * has. */
static void propagate_gradient(sw_emitter *e, const sw_link *link, int term, bool is_added)
{
    int *sum = accumulator_of(e, link);
    sw_layout goal = sw_link_source(e->sgraph, link, &e->choice[link->from]).gradient;
    term = sw_emit_link_resharding(e, link, term, &goal, SW_FOR_GRADIENT, sw_emit_reread);
    if (!sum) {
        SW_PUSH(e->arena, e->node[link->tensor->id].remote_terms, term);
        return;
    }
    term = is_added ? term : sw_emit_sum(e, *sum, term);
    if (accumulates(e, link))
        sw_write_over(e, term, *sum);
    *sum = term;
}

static void differentiate(sw_emitter *e, const sw_node *node, const sw_layout *split)
{
    unsigned wanted = sw_node_gradient_inputs(node), writes = sw_node_gradient_writes(node),
             added = 0;
    const int *links = e->sgraph->info[node->id].input;
    int term[SW_MAX_INPUTS] = {0};
    sw_uses uses = read_saved(e, node, split);
    if (sw_node_summarises_gradient(node))
        sw_emit_summary(e, node, SW_SUMMARISE_GRADIENT, split, &uses);
    for (int i = 0; i < node->input_count; i++) {
        if (!(wanted & SW_OPERAND(i)))
            continue;
        const sw_link *link = &e->sgraph->links.at[links[i]];
        const int *sum = accumulator_of(e, link);
        sw_layout layout = sw_split_gradient(node, i, split);
        term[i] = sw_emit_value(e, link->tensor, link->from_placed ? SW_GRADIENT_TERM : SW_GRADIENT,
                                &layout);
        if (sum && *sum != SW_NONE && !link->adds_separately &&
            sw_layout_equal(&layout, &sw_emitted(e, *sum)->layout)) {
            sw_uses_add(&uses, *sum, SW_ADDEND, i, true);
            added |= SW_OPERAND(i);
        }
        if (writes & SW_OPERAND(i))
            sw_uses_add(&uses, term[i], SW_WRITE, i, true);
        else
            sw_emit(e, (sw_instruction){SW_ALIAS}, &e->node[node->id].gradient, 1, term[i]);
    }
    if (writes)
        sw_emit_phase(e, node, SW_BACKWARD, split, &uses);
    for (int i = 0; i < node->input_count; i++)
        if (wanted & SW_OPERAND(i))
            propagate_gradient(e, &e->sgraph->links.at[links[i]], term[i], added & SW_OPERAND(i));
}

/* Finishes a placed tensor's gradient, once all its consumers have added their terms. */
static void finish_gradient(sw_emitter *e, const sw_node *node)
{
    int *sum = &e->node[node->id].gradient, fanout = e->sgraph->info[node->id].fanout, total = *sum;
    if (total == SW_NONE || (fanout == SW_NONE && e->has_loop))
        return;
    sw_emitted(e, total)->part = SW_GRADIENT;
    sw_emitted(e, total)->is_resident = fanout == SW_NONE;
    if (fanout == SW_NONE)
        return;
    *sum = SW_NONE;
    propagate_gradient(e, &e->sgraph->links.at[fanout], total, false);
}

void sw_emit_backward(sw_emitter *e)
{
    e->pass = SW_BACKWARD_PASS;
    for (int position = e->sgraph->sites.count - 1; position >= 0; position--) {
        const sw_site *site = sw_enter_site(e, e->order[position]);
        sw_emitted_node *made = &e->node[site->node->id];
        if (!site->node->needs_gradient)
            continue;
        for (int i = 0; i < made->remote_terms.count; i++)
            made->gradient =
                sw_emit_sum(e, made->gradient, sw_emit_fetch(e, made->remote_terms.at[i]));
        made->remote_terms.count = 0;
        if (site->is_operator && site->node == e->sgraph->graph->loss)
            made->gradient = sw_emit_fill(e, site->node, SW_GRADIENT, &(sw_layout){0}, 1);
        if (site->is_operator)
            differentiate(e, site->node, sw_emit_split(e, site->node, e->choice[e->site].layout));
        else
            finish_gradient(e, site->node);
    }
}
