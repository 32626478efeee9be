/* Emits the forward pass: loads, reshardings and operators, site by site. */
#include "spmd/emit.h"

/* A micro-batch's own inputs are loaded when they are needed, and so is a constant of one value. */
static int emit_load(sw_emitter *e, const sw_node *node, sw_value_part part,
                     const sw_layout *layout)
{
    const sw_pass_kind pass = e->pass;
    const bool is_resident =
        !node->batch.axis.size && (node->kind != SW_CONSTANT || !node->data.uniform ||
                                   e->sgraph->info[node->id].place != SW_NONE);
    e->pass = is_resident ? SW_START_PASS : pass;
    int value =
        sw_emit(e, (sw_instruction){SW_LOAD}, NULL, 0, sw_emit_value(e, node, part, layout));
    sw_emitted(e, value)->is_resident = is_resident;
    e->pass = pass;
    return value;
}

static int emit_link(sw_emitter *e, int number, const sw_layout *to)
{
    const sw_link *link = &e->sgraph->links.at[number];
    const sw_emitted_node *made = &e->node[link->tensor->id];
    if (e->link[number].arrived != SW_NONE) /* a router is read early, by its dispatch */
        return e->link[number].arrived;
    int sent = link->tensor->kind == SW_PARAMETER
                   ? sw_emit_parameter(e, link->tensor)
                   : sw_emit_fetch(e, link->from_placed ? made->placed : made->result);
    e->link[number].sent = sent;
    return e->link[number].arrived = sw_emit_link_resharding(
               e, link, sent, to, link->operand == SW_TO_FANOUT ? SW_FOR_FANOUT : SW_FOR_READER,
               emit_link);
}

int sw_emit_input(sw_emitter *e, const sw_node *node, int input, const sw_layout *split,
                  sw_link_reader *read)
{
    sw_layout layout = sw_split_value(node, input, split);
    int link = e->sgraph->info[node->id].input[input];
    return link == SW_NONE ? sw_emit_on_demand(e, node->input[input], &layout)
                           : read(e, link, &layout);
}

static int emit_operator(sw_emitter *e, const sw_node *node, const sw_layout *split,
                         sw_link_reader *read)
{
    sw_uses uses = {0};
    split = sw_emit_split(e, node, split);
    for (int i = 0; i < node->input_count; i++)
        sw_uses_add(&uses, sw_emit_input(e, node, i, split, read), SW_READ, i, false);
    if (node->op->statistics) {
        int *statistics = &e->node[node->id].statistics;
        /* A run reads them after the step, to move the running statistics. */
        const bool is_kept = node->running && e->sgraph->graph->loss && *statistics == SW_NONE;
        *statistics = sw_emit_summary(e, node, SW_SUMMARISE, split, &uses);
        sw_emitted(e, *statistics)->is_resident = is_kept;
    }
    if (split->is_ring) {
        const sw_layout rows = sw_split_statistics(node, node->op->ring.statistics, split);
        e->node[node->id].statistics = sw_emit_value(e, node, SW_SUMMARY, &rows);
        sw_uses_add(&uses, e->node[node->id].statistics, SW_WRITE, SW_STATISTICS, false);
    }
    sw_layout layout = sw_split_value(node, SW_OUTPUT, split);
    int result = sw_emit_value(e, node, SW_VALUE, &layout);
    sw_uses_add(&uses, result, SW_WRITE, SW_OUTPUT, false);
    sw_emit_phase(e, node, SW_FORWARD, split, &uses);
    return result;
}

int sw_emit_split_operator(sw_emitter *e, const sw_node *node, sw_link_reader *read)
{
    const sw_node_info *info = &e->sgraph->info[node->id];
    int result = emit_operator(e, node, e->choice[info->split].layout, read);
    sw_layout whole = sw_layout_completed(&sw_emitted(e, result)->layout);
    return info->is_completed ? sw_emit_resharding(e, result, &whole, SW_FOR_COMPLETION) : result;
}

/* The split that gives as much of `layout` as the operator can without communicating. */
static const sw_layout *local_split(sw_emitter *e, const sw_node *node, const sw_layout *layout)
{
    int order[SW_MAX_RANK];
    for (int f = 0; f < node->rule.count; f++)
        order[f] = node->rule.factor[f].role == SW_REDUCED || node->rule.factor[f].slides ? -1 : f;
    sw_layout split = sw_rule_lift(&node->rule, SW_OUTPUT, &node->shape, layout);
    split = sw_layout_renumber(&split, order);
    return sw_layout_keep(e->arena, &split);
}

int sw_emit_on_demand(sw_emitter *e, const sw_node *node, const sw_layout *layout)
{
    bool is_new, is_per_stage = node->kind != SW_OPERATOR && !node->batch.axis.size &&
                                !node->data.uniform && !sw_layout_combiner(layout);
    sw_key_add(&e->key, node->id);
    sw_key_add(&e->key, is_per_stage ? sw_stage_of(e, e->chunk) : e->chunk);
    /* With several micro-batches in flight, making a mask again beats keeping one for each. */
    sw_key_add(&e->key, node->kind == SW_OPERATOR && e->program.sharding->pipeline.stages > 1
                            ? e->pass
                            : SW_PASSES);
    sw_key_add_bytes(&e->key, layout, sw_layout_key_size(layout));
    int number = sw_key_finish(&e->key, &e->demanded, &is_new);
    if (!is_new)
        return e->on_demand.at[number];
    SW_PUSH(e->arena, e->on_demand, SW_NONE);
    sw_layout whole = sw_layout_completed(layout);
    if (sw_layout_combiner(layout)) /* a resharding would sum the halos that it starts with */
        whole = sw_layout_without_halos(&whole);
    int value = node->kind == SW_OPERATOR
                    ? emit_operator(e, node, local_split(e, node, layout), emit_link)
                    : emit_load(e, node, SW_VALUE, &whole);
    value = sw_emit_resharding(e, value, layout, SW_FOR_READER);
    return e->on_demand.at[number] = value;
}

static void emit_site(sw_emitter *e, const sw_site *site, const sw_choice *choice)
{
    const sw_node *node = site->node;
    const sw_node_info *info = &e->sgraph->info[node->id];
    sw_emitted_node *made = &e->node[node->id];
    if (site->is_operator) {
        made->result = sw_emit_split_operator(e, node, emit_link);
        sw_emitted(e, made->result)->is_output = node->is_output && info->place == SW_NONE;
    } else if (info->fanout != SW_NONE) {
        made->placed = emit_link(e, info->fanout, choice->layout);
        sw_emitted(e, made->placed)->is_output = node->is_output;
        sw_emit_saving(e, info->fanout);
    } else {
        made->placed = sw_emit_on_host(e, emit_load(e, node, SW_VALUE, choice->layout),
                                       choice->offload == SW_OFFLOADS_ALL);
        if (choice->optimizer)
            made->state =
                sw_emit_on_host(e, emit_load(e, node, SW_OPTIMIZER_STATE, choice->optimizer),
                                choice->offload != SW_ON_DEVICE);
    }
}

void sw_emit_forward(sw_emitter *e)
{
    e->pass = SW_FORWARD_PASS;
    for (int position = 0; position < e->sgraph->sites.count; position++)
        emit_site(e, sw_enter_site(e, e->order[position]), &e->choice[e->order[position]]);
}
