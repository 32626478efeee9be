/* Emits the once-a-step work on parameters: copies before the micro-batches, and gradient reduction
 * and the optimizer's update after them.
 *
 * A parameter lives on the stage of its first reader. Any other stage that reads it, as the head
 * reads a tied embedding, gets a copy when the step starts and returns its gradient at the end.
 */
#include "spmd/emit.h"

static sw_stage_copy *copy_on(sw_emitter *e, const sw_node *node, int stage)
{
    sw_emitted_node *made = &e->node[node->id];
    for (int i = 0; i < made->copies.count; i++)
        if (made->copies.at[i].stage == stage)
            return &made->copies.at[i];
    SW_PUSH(e->arena, made->copies, (sw_stage_copy){stage, SW_NONE, SW_NONE});
    return &made->copies.at[made->copies.count - 1];
}

int sw_emit_parameter(sw_emitter *e, const sw_node *node)
{
    sw_stage_copy *copy = copy_on(e, node, sw_stage_of(e, e->chunk));
    const sw_pass_kind pass = e->pass;
    const int own = e->node[node->id].placed;
    if (sw_stage_of(e, sw_emitted(e, own)->chunk) == copy->stage)
        return own;
    if (copy->value == SW_NONE) {
        e->pass = SW_START_PASS;
        copy->value = sw_emit_fetch(e, own);
        sw_emitted(e, copy->value)->is_resident = true;
        e->pass = pass;
    }
    return copy->value;
}

int *sw_emit_accumulator(sw_emitter *e, const sw_node *node)
{
    sw_stage_copy *copy = copy_on(e, node, sw_stage_of(e, e->chunk));
    const sw_pass_kind pass = e->pass;
    if (copy->gradient == SW_NONE) {
        e->pass = SW_START_PASS;
        const sw_choice *choice = &e->choice[e->sgraph->info[node->id].place];
        copy->gradient =
            sw_emit_on_host(e, sw_emit_fill(e, node, SW_GRADIENT_TERM, choice->gradient, 0),
                            choice->offload >= SW_OFFLOADS_GRADIENT);
        sw_emitted(e, copy->gradient)->is_resident = true;
        e->pass = pass;
    }
    return &copy->gradient;
}

/* A parameter that the loss does not reach gets an accumulator too, which stays zero. */
static int total_gradient(sw_emitter *e, const sw_node *node)
{
    const sw_emitted_node *made = &e->node[node->id];
    int total = *sw_emit_accumulator(e, node);
    for (const sw_stage_copy *copy = made->copies.at; copy < made->copies.at + made->copies.count;
         copy++)
        if (copy->gradient != SW_NONE && copy->stage != sw_stage_of(e, e->chunk)) {
            int sum = sw_emit_sum(e, total, sw_emit_fetch(e, copy->gradient));
            sw_write_over(e, sum, total);
            total = sum;
        }
    sw_emitted(e, total)->part = SW_GRADIENT;
    return total;
}

static int reduce_gradient(sw_emitter *e, const sw_node *node)
{
    int *gradient = &e->node[node->id].gradient;
    sw_enter_site(e, e->sgraph->info[node->id].place);
    *gradient = *gradient == SW_NONE ? total_gradient(e, node) : *gradient;
    return *gradient =
               sw_emit_resharding(e, *gradient, e->choice[e->site].optimizer, SW_FOR_OPTIMIZER);
}

static void update(sw_emitter *e, const sw_node *node)
{
    const sw_node_info *info = &e->sgraph->info[node->id];
    const sw_choice *choice = &e->choice[info->place];
    const sw_emitted_node *made = &e->node[node->id];
    int tied = info->tie == SW_NONE ? SW_NONE : reduce_gradient(e, node->tie);
    int reads[3] = {made->state, reduce_gradient(e, node)}, count = 2;
    if (tied != SW_NONE) {
        sw_port own = sw_link_target(e->sgraph, &e->sgraph->links.at[info->tie], choice);
        bool is_same_stage = sw_stage_of(e, sw_emitted(e, tied)->chunk) == sw_stage_of(e, e->chunk);
        reads[count++] = sw_emit_resharding(e, is_same_stage ? tied : sw_emit_fetch(e, tied),
                                            &own.value, SW_FOR_TIE);
    }
    if (choice->offload)
        reads[1] = sw_emit_offload(e, reads[1], SW_FOR_OPTIMIZER);
    int updated = sw_emit(e, (sw_instruction){SW_UPDATE}, reads, count,
                          sw_emit_on_host(e, sw_emit_value(e, node, SW_UPDATED, choice->optimizer),
                                          choice->offload != SW_ON_DEVICE));
    if (choice->offload != SW_OFFLOADS_ALL)
        updated = sw_emit_resharding(e, sw_emit_reload(e, updated, SW_FOR_NEXT_STEP),
                                     choice->layout, SW_FOR_NEXT_STEP);
    sw_emitted(e, updated)->over = made->placed;
}

void sw_emit_update(sw_emitter *e)
{
    e->pass = SW_UPDATE_PASS;
    SW_EACH_NODE (node, e->sgraph->graph->nodes)
        if (sw_node_is_trained(e->sgraph->graph, node))
            update(e, node);
}
