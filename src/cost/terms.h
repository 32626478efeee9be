/* terms.h - a plan's time and memory as a sum of terms over its sites and links, which a search can
 * minimise.
 *
 * 1. Without overlap, the costs add up to the time of the program's instructions, each run alone,
 *    less that of the values made on demand. If the strategy graph expects fusion, they estimate
 *    the fused time instead.
 * 2. The memories add up to part of what is held when the forward pass ends, so they never exceed
 *    the program's peak.
 * 3. With a pipeline, both are scaled as if the stages were balanced, and the cluster is one stage.
 */
#ifndef SW_COST_TERMS_H
#define SW_COST_TERMS_H

#include <math.h>

#include "cost/overlap.h"
#include "plan/offload.h"
#include "solver/problem/problem.h"

static inline sw_cluster sw_stage_cluster(const sw_cluster *whole, const sw_pipeline *pipeline)
{
    sw_cluster stage = *whole;
    stage.network = sw_stage_network(&whole->network, pipeline);
    stage.parts = NULL;
    return stage;
}

/* The kinds of work. The first three are done for each micro-batch, and the rest once a step. */
typedef enum {
    SW_FORWARD_WORK,
    SW_BACKWARD_WORK,
    SW_WEIGHT_WORK, /* the weights' gradients, which some schedules put off */
    SW_START_WORK,
    SW_UPDATE_WORK,
    SW_WORK_KINDS
} sw_work_kind;

/* A term before the step multipliers. */
typedef struct {
    double seconds[SW_WORK_KINDS];   /* for which it holds up its stage */
    double traffic[SW_WORK_KINDS];   /* of parameters' collectives that can run beside kernels */
    double exchanges[SW_WORK_KINDS]; /* the part of `seconds` that a paired pass can hide */
    double hidden_per_microbatch, hidden_per_step; /* what the tables expect of `traffic` */
    /* An attention's masks, which are made once for all their readers in a chunk's pass. */
    double mask_seconds, mask_bytes;
    double
        deferred; /* bytes that wait from the backward pass to the weight pass, if there is one */
    double state, saved; /* bytes, as in sw_step_multipliers */
} sw_load;

static inline void sw_add_load(sw_load *sum, const sw_load *load, double times)
{
    for (int kind = 0; kind < SW_WORK_KINDS; kind++) {
        sum->seconds[kind] += times * load->seconds[kind];
        sum->traffic[kind] += times * load->traffic[kind];
        sum->exchanges[kind] += times * load->exchanges[kind];
    }
    sum->hidden_per_microbatch += times * load->hidden_per_microbatch;
    sum->hidden_per_step += times * load->hidden_per_step;
    sum->mask_seconds = SW_MAX(sum->mask_seconds, load->mask_seconds);
    sum->mask_bytes = SW_MAX(sum->mask_bytes, load->mask_bytes);
    sum->deferred += times * load->deferred;
    sum->state += times * load->state;
    sum->saved += times * load->saved;
}

static inline sw_totals sw_load_totals(const sw_load *load, const sw_cluster *cluster,
                                       const sw_strategy_graph *sgraph)
{
    const sw_step_multipliers *times = &sgraph->multipliers;
    double looped = -load->hidden_per_microbatch, once = -load->hidden_per_step;
    for (int kind = 0; kind < SW_WORK_KINDS; kind++)
        *(kind < SW_START_WORK ? &looped : &once) +=
            load->seconds[kind] + load->traffic[kind] -
            cluster->overlap * sgraph->overlap.paired_share * load->exchanges[kind];
    return (sw_totals){looped * times->per_microbatch + once * times->per_step,
                       load->saved * times->saved + load->state * times->state};
}

sw_reshard_time sw_resharding_time(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                   const sw_node *tensor, const sw_layout *from,
                                   const sw_layout *to, sw_sparsity given, sw_sparsity wanted);
double sw_shard_bytes(const sw_node *tensor, const sw_layout *layout);

/* A measure of the hidden units that the busiest device's experts work out for their tokens. */
double sw_hidden_units(const sw_node *experts, const sw_layout *split);

/* What a lookup writes of its table's gradient, which does not shrink with the batch; or 0. */
double sw_table_gradient_bytes(const sw_node *node, const sw_layout *split);

/* The bytes that a site holds while it works, which the terms leave out. */
double sw_working_set(const sw_site *site, const sw_choice *choice);

sw_load sw_site_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph, int site,
                     const sw_choice *choice);
sw_totals sw_site_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph, int site,
                         const sw_choice *choice);

/* What a link's load depends on, given the choices at its ends. */
typedef struct {
    sw_reshard_time forward, backward; /* of the value, and of its gradient */
    double from_bytes, to_bytes;
    double from_cover, to_cover; /* as sw_link_cover gives them */
    double add;                  /* seconds to add two gradients at the source */
    sw_recompute from, to;
    unsigned waits; /* as sw_link_waits gives them */
    bool is_read_wide, is_chunked;
    sw_offload offload;    /* as sw_link_offload gives it */
    double gradient_bytes; /* at the source */
} sw_edge_cost;

/* That of the parameter that a link leaves, or of the fan-out that it leads to. */
static inline sw_offload sw_link_offload(const sw_link *link, sw_offload from, sw_offload to)
{
    return link->operand == SW_TO_FANOUT        ? to
           : link->tensor->kind == SW_PARAMETER ? from
                                                : SW_ON_DEVICE;
}

/* Adds the copies between a device and its host to the rest of a link's load. */
void sw_add_host_copies(sw_load *load, const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                        const sw_link *link, const sw_edge_cost *c, sw_saving saving);

static inline void sw_add_weight_time(sw_load *load, const sw_cluster *cluster,
                                      const sw_edge_cost *c, bool regathers)
{
    const double value = sw_reshard_total(&c->forward),
                 gathered = c->waits & SW_GATHER_WAITS ? 0 : c->forward.gathering,
                 reduced = c->waits & SW_REDUCTION_WAITS ? 0 : c->backward.reducing;
    load->traffic[SW_FORWARD_WORK] = gathered;
    load->seconds[SW_FORWARD_WORK] = value - gathered;
    load->traffic[SW_BACKWARD_WORK] = regathers * gathered;
    load->seconds[SW_BACKWARD_WORK] = regathers * (value - gathered);
    load->traffic[SW_WEIGHT_WORK] = reduced;
    load->seconds[SW_WEIGHT_WORK] = sw_reshard_total(&c->backward) - reduced;
    load->hidden_per_microbatch =
        cluster->overlap *
        (SW_MIN(gathered, c->to_cover) + SW_MIN(regathers * gathered + reduced, 2 * c->to_cover));
}

/* Each product has twice the work in the backward pass, where it reads what it made before. */
static inline void sw_add_activation_time(sw_load *load, const sw_cluster *cluster,
                                          const sw_edge_cost *c, bool regathers)
{
    const sw_reshard_time *value = &c->forward, *gradient = &c->backward;
    const double hidden_forward =
                     SW_MIN(value->gathering, c->to_cover) + SW_MIN(value->reducing, c->from_cover),
                 hidden_backward =
                     SW_MIN(regathers * value->gathering + gradient->reducing, 2 * c->to_cover) +
                     SW_MIN(regathers * value->reducing + gradient->gathering, 2 * c->from_cover);
    load->exchanges[SW_FORWARD_WORK] = value->exchanging;
    load->exchanges[SW_BACKWARD_WORK] = regathers * value->exchanging + gradient->exchanging;
    load->seconds[SW_FORWARD_WORK] =
        sw_reshard_total(value) - cluster->tensor_overlap * hidden_forward;
    load->seconds[SW_BACKWARD_WORK] = regathers * sw_reshard_total(value) +
                                      sw_reshard_total(gradient) -
                                      cluster->tensor_overlap * hidden_backward;
}

static inline sw_load sw_edge_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                                   const sw_link *link, const sw_edge_cost *c)
{
    sw_load load = {0};
    if (link->operand == SW_TO_TIE) {
        load.seconds[SW_UPDATE_WORK] = sw_reshard_total(&c->forward);
        return load;
    }
    const sw_saving saving = sw_link_saving(sgraph, link, c->from, c->to);
    const bool regathers = sw_saving_regathers(saving, c->from_bytes, c->to_bytes);
    if (link->tensor->kind == SW_PARAMETER)
        sw_add_weight_time(&load, cluster, c, regathers);
    else
        sw_add_activation_time(&load, cluster, c, regathers);
    if (link->accumulates &&
        (sw_reshard_total(&c->backward) > 0 || (link->adds_separately && !sgraph->expects_fusion)))
        load.seconds[link->tensor->kind == SW_PARAMETER ? SW_WEIGHT_WORK : SW_BACKWARD_WORK] +=
            c->add * (sgraph->expects_fusion ? sw_traffic_factor(cluster) : 1);
    else if (link->accumulates && link->tensor->kind == SW_PARAMETER && sgraph->expects_fusion)
        load.seconds[SW_WEIGHT_WORK] += /* a dense product only has to read the sum so far */
            sw_traffic_factor(cluster) * c->to_bytes / cluster->network.memory_bandwidth *
            (link->reader_flops > 0 ? 1 : 3);
    if ((saving.is_saved || saving.is_output) && !c->is_chunked)
        load.saved = sw_reshard_total(&c->forward) > 0 && !regathers ? c->to_bytes
                     : saving.source_is_saved                        ? 0
                                                                     : c->from_bytes;
    load.saved /= link->tensor->is_saved_in_fp8 && !c->is_read_wide ? 2 : 1;
    load.state = link->holds_copy && c->to_bytes <= c->from_bytes ? c->to_bytes : 0;
    if (c->offload >= SW_OFFLOADS_GRADIENT)
        sw_add_host_copies(&load, cluster, sgraph, link, c, saving);
    return load;
}

sw_load sw_link_load(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                     const sw_link *link, const sw_choice *from, const sw_choice *to);
sw_totals sw_link_totals(const sw_cluster *cluster, const sw_strategy_graph *sgraph,
                         const sw_link *link, const sw_choice *from, const sw_choice *to);

/* The sum of all terms. Unlike the functions above, this takes the whole cluster. */
sw_totals sw_sharding_totals(const sw_cluster *whole, const sw_sharding *sharding);

#endif
