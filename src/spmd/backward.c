/* Emits the backward and weight passes, by differentiating each device's local program. */
#include "layout/shard.h"
#include "plan/offload.h"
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

void sw_emit_saving(sw_emitter *e, int number)
{
    const sw_link *link = &e->sgraph->links.at[number];
    sw_link_values *values = &e->link[number];
    if (e->choice[link->to].offload &&
        sw_saving_offloads(sw_link_saving(e->sgraph, link, e->choice[link->from].recompute,
                                          e->choice[link->to].recompute)))
        values->offloaded = sw_emit_offload(
            e,
            shard_elements(e, values->arrived) > shard_elements(e, values->sent) ? values->sent
                                                                                 : values->arrived,
            SW_FOR_SAVING);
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
    if (values->offloaded == SW_NONE &&
        !sw_saving_regathers(saving, shard_elements(e, values->sent),
                             shard_elements(e, values->arrived)))
        return values->arrived;
    const int reader = e->site;
    int source = values->sent;
    if (values->offloaded != SW_NONE)
        source = values->offloaded;
    else if (is_same_chunk && info->split != SW_NONE)
        source = link->from_placed ? sw_emit_reread(e, info->fanout, e->choice[link->from].layout)
                                   : saved_or_recomputed(e, link->tensor);
    e->site = link->to;
    values->reread =
        sw_emit_link_resharding(e, link, source, layout, SW_FOR_SECOND_READ, sw_emit_reread);
    e->site = reader;
    return values->reread;
}

/* The inputs that hold a matrix for each expert. */
static unsigned expert_stacks(const sw_node *node)
{
    return node->op->routed ? sw_rule_users(&node->rule, sw_node_experts(node)) : 0;
}

/* The inputs whose gradients are left to the weight pass. Experts hand it the gradient of their
 * projections, which they make on the way to their tokens', so that no product is done twice. */
static unsigned deferred_inputs(const sw_emitter *e, const sw_node *node)
{
    const unsigned wanted = sw_node_gradient_inputs(node), stacks = wanted & expert_stacks(node);
    unsigned parameters = 0;
    if (!sw_pipeline_schedule(&e->program.sharding->pipeline)->splits_backward)
        return 0;
    for (int i = 0; i < node->input_count; i++)
        parameters |= node->input[i]->kind == SW_PARAMETER ? SW_OPERAND(i) : 0;
    if (sw_op_routes_statistics(node->op))
        return wanted & node->op->routed && !(stacks & ~parameters) ? stacks : 0;
    return node->op->kind == SW_OP_MATMUL || node->op->kind == SW_OP_CONVOLUTION
               ? wanted & parameters
               : 0;
}

static sw_uses read_saved(sw_emitter *e, const sw_node *node, const sw_layout *split,
                          unsigned wanted)
{
    sw_emitted_node *made = &e->node[node->id];
    const bool is_deferred = e->pass == SW_WEIGHT_PASS,
               summarises =
                   !is_deferred &&
                   sw_recomputes_statistics(e->sgraph, node,
                                            e->choice[e->sgraph->info[node->id].split].recompute);
    const unsigned reads =
        sw_node_reads_for(node, wanted) & ~(is_deferred ? expert_stacks(node) : 0);
    sw_uses uses = {0};
    for (int i = 0; i < node->input_count; i++)
        if (reads & SW_OPERAND(i) || summarises)
            sw_uses_add(&uses, sw_emit_input(e, node, i, split, sw_emit_reread), SW_READ, i, false);
    if (reads & SW_OPERAND(SW_OUTPUT))
        sw_uses_add(&uses, saved_or_recomputed(e, node), SW_READ, SW_OUTPUT, false);
    if (summarises)
        made->statistics = sw_emit_summary(e, node, SW_SUMMARISE, split, &uses);
    else if (reads & SW_OPERAND(SW_STATISTICS) || split->is_ring)
        sw_uses_add(&uses, made->statistics, SW_READ, SW_STATISTICS, false);
    sw_uses_add(&uses, made->gradient, SW_READ, SW_OUTPUT, true);
    return uses;
}

static bool accumulates(const sw_emitter *e, const sw_link *link)
{
    return e->has_loop && link->tensor->kind == SW_PARAMETER;
}

static bool sums_on_host(const sw_emitter *e, const sw_link *link)
{
    return link->tensor->kind == SW_PARAMETER &&
           e->choice[link->from].offload >= SW_OFFLOADS_GRADIENT;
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
    if (sums_on_host(e, link))
        term = sw_emit_offload(e, term, SW_FOR_GRADIENT);
    if (!sum) {
        SW_PUSH(e->arena, e->node[link->tensor->id].remote_terms, term);
        return;
    }
    term = is_added ? term : sw_emit_sum(e, *sum, term);
    if (accumulates(e, link))
        sw_write_over(e, term, *sum);
    *sum = term;
}

static void hand_over_slopes(sw_emitter *e, const sw_node *node, sw_uses *uses)
{
    sw_emitted_node *made = &e->node[node->id];
    const sw_value *statistics = sw_emitted(e, made->statistics);
    if (e->pass == SW_BACKWARD_PASS) {
        made->slopes = sw_emit_value(e, node, SW_GRADIENT_SUMMARY, &statistics->layout);
        sw_emitted(e, made->slopes)->share = statistics->share;
    }
    sw_uses_add(uses, made->slopes, e->pass == SW_BACKWARD_PASS ? SW_WRITE : SW_READ, SW_STATISTICS,
                true);
}

static void differentiate(sw_emitter *e, const sw_node *node, unsigned wanted)
{
    const sw_layout *split = sw_emit_split(e, node, e->choice[e->site].layout);
    unsigned writes = sw_node_gradient_writes(node) & wanted, added = 0;
    const int *links = e->sgraph->info[node->id].input;
    int term[SW_MAX_INPUTS] = {0};
    sw_uses uses = read_saved(e, node, split, wanted);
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
        if (sum && *sum != SW_NONE && !link->adds_separately && !sums_on_host(e, link) &&
            sw_layout_equal(&layout, &sw_emitted(e, *sum)->layout)) {
            sw_uses_add(&uses, *sum, SW_ADDEND, i, true);
            added |= SW_OPERAND(i);
        }
        if (writes & SW_OPERAND(i))
            sw_uses_add(&uses, term[i], SW_WRITE, i, true);
        else
            sw_emit(e, (sw_instruction){SW_ALIAS}, &e->node[node->id].gradient, 1, term[i]);
    }
    if (node->op->routed && deferred_inputs(e, node))
        hand_over_slopes(e, node, &uses);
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

static void emit_backward_site(sw_emitter *e, const sw_site *site)
{
    const sw_node *node = site->node;
    sw_emitted_node *made = &e->node[node->id];
    for (int i = 0; i < made->remote_terms.count; i++)
        made->gradient = sw_emit_sum(e, made->gradient, sw_emit_fetch(e, made->remote_terms.at[i]));
    made->remote_terms.count = 0;
    if (!site->is_operator) {
        finish_gradient(e, node);
        return;
    }
    if (node == e->sgraph->graph->loss)
        made->gradient = sw_emit_fill(e, node, SW_GRADIENT, &(sw_layout){0}, 1);
    const unsigned deferred = deferred_inputs(e, node),
                   wanted = sw_node_gradient_inputs(node) & ~deferred;
    if (wanted || !deferred)
        differentiate(e, node, wanted);
}

/* Moves `position` down to the next operator with a weight pass, of experts or not, and enters its
 * site. Returns NULL if there is none from `first` on. */
static const sw_node *next_deferred(sw_emitter *e, int *position, int first, bool is_routed)
{
    while (--*position >= first) {
        const sw_site *site = sw_enter_site(e, e->order[*position]);
        if (site->is_operator && !site->node->op->routed == !is_routed &&
            deferred_inputs(e, site->node))
            return site->node;
    }
    return NULL;
}

static void fetch_next_tokens(sw_emitter *e, int position, int first)
{
    const sw_node *node = next_deferred(e, &position, first, true);
    for (int i = 0; node && i < node->input_count; i++)
        if (node->op->routed & sw_node_reads_for(node, deferred_inputs(e, node)) & SW_OPERAND(i))
            sw_emit_input(e, node, i, e->choice[e->site].layout, sw_emit_reread);
}

/* Experts come last, so that tokens which are dispatched again travel beside the products before.
 */
static void emit_weight_pass(sw_emitter *e, int first, int end)
{
    const sw_node *node;
    e->pass = SW_WEIGHT_PASS;
    fetch_next_tokens(e, end, first);
    for (int position = end; (node = next_deferred(e, &position, first, false)) != NULL;)
        differentiate(e, node, deferred_inputs(e, node));
    for (int position = end; (node = next_deferred(e, &position, first, true)) != NULL;) {
        fetch_next_tokens(e, position, first);
        sw_enter_site(e, e->order[position]);
        differentiate(e, node, deferred_inputs(e, node));
    }
}

/* A chunk has the positions in `order` from `first` up to `end`. */
void sw_emit_backward(sw_emitter *e)
{
    for (int end = e->sgraph->sites.count, first = end; end > 0; end = first) {
        const int chunk = e->chunk_of[e->order[end - 1]];
        e->pass = SW_BACKWARD_PASS;
        while (first > 0 && e->chunk_of[e->order[first - 1]] == chunk) {
            const sw_site *site = sw_enter_site(e, e->order[--first]);
            if (site->node->needs_gradient)
                emit_backward_site(e, site);
        }
        if (sw_pipeline_schedule(&e->program.sharding->pipeline)->splits_backward)
            emit_weight_pass(e, first, end);
    }
}
