#include "cost/fsdp.h"

#include <math.h>
#include <stdlib.h>

#include "graph/footprint.h"
#include "layout/shard.h"
#include "plan/offload.h"

typedef struct {
    int first, last; /* tasks; SW_NONE if there are none */
} span;

/* A parameter in one chunk. */
typedef struct {
    const sw_node *node;
    const sw_site *reader; /* the first */
    int chunk, readers;
    int earlier; /* the same parameter in another chunk; or SW_NONE */
    bool spans_layers;
    double elements; /* that a device computes with */
    span pass[2];    /* its readers */
    span written;    /* the terms of its gradient */
} weight;

/* The parameters that are gathered and reduced together: a layer's, a module's or the rest. */
typedef struct {
    int chunk;
    bool is_root, is_lookup;
    span pass[2];
    /* Bytes, unsharded: of the weights; and of the gradients as they are made, and summed. */
    double weights, made, summed;
    double summed_shard, reduced_shard; /* of the gradients; reduced, they have the master's type */
    double terms; /* of a tied gradient, which are freed before the reduction */
} group;

typedef struct {
    sw_ledger *ledger;
    const sw_sharding *sharding;
    SW_VEC(weight) weights;
    SW_VEC(group) groups;
    span *layers; /* by layer and pass */
    span *chunks; /* by chunk and pass */
    double shards;
    bool has_replicas, is_wrapped, is_offloaded;
    bool reshards;    /* ZeRO-3 */
    bool accumulates; /* whole gradients add up over micro-batches */
} fsdp;

static const span no_span = {SW_NONE, SW_NONE};

static void extend(span *s, span by)
{
    if (by.first != SW_NONE)
        *s =
            s->first == SW_NONE ? by : (span){SW_MIN(s->first, by.first), SW_MAX(s->last, by.last)};
}

static span *empty_spans(sw_arena *arena, int count)
{
    span *spans = SW_NEW(arena, span, count);
    for (int i = 0; i < count; i++)
        spans[i] = no_span;
    return spans;
}

/* The layer of an operator, if that is a module. */
static int module_layer(const fsdp *f, const sw_site *site)
{
    return site->layer != SW_NONE &&
                   sw_starts_with(site->node->module, f->sharding->sgraph->layers.at[site->layer])
               ? site->layer
               : SW_NONE;
}

static void note_use(fsdp *f, int *latest, const sw_instruction *at, const sw_value_use *use)
{
    const sw_value *value = f->ledger->fused->program->values.at[use->value];
    const sw_site *site = &f->sharding->sgraph->sites.at[at->site];
    const int task = sw_ledger_task(f->ledger, at);
    if (value->node->kind != SW_PARAMETER)
        return;
    int number = f->weights.at ? latest[value->node->id] - 1 : SW_NONE;
    while (number != SW_NONE && f->weights.at[number].chunk != at->chunk)
        number = f->weights.at[number].earlier;
    if (number == SW_NONE) {
        SW_PUSH(f->ledger->arena, f->weights,
                (weight){value->node, site, at->chunk, .earlier = latest[value->node->id] - 1,
                         .elements = (double)sw_shard_elements(&value->layout, &value->node->shape),
                         .pass = {no_span, no_span}, .written = no_span});
        number = (latest[value->node->id] = f->weights.count) - 1;
    }
    weight *w = &f->weights.at[number];
    w->readers += at->pass == SW_FORWARD_PASS && at->phase == SW_FORWARD;
    w->spans_layers |= module_layer(f, site) != module_layer(f, w->reader);
    extend(&w->pass[at->pass != SW_FORWARD_PASS], (span){task, task});
    if (use->mode == SW_WRITE)
        extend(&w->written, (span){task, task});
}

static void find_weights(fsdp *f)
{
    const sw_fused *fused = f->ledger->fused;
    const sw_strategy_graph *sgraph = f->sharding->sgraph;
    int *latest = SW_NEW(f->ledger->arena, int, sgraph->graph->nodes.count); /* plus 1 */
    f->layers = empty_spans(f->ledger->arena, 2 * sgraph->layers.count);
    f->chunks = empty_spans(f->ledger->arena, 2 * sw_pipeline_chunks(&f->sharding->pipeline));
    for (int i = 0; i < fused->tasks.count; i++) {
        const sw_task *task = &fused->tasks.at[i];
        if (sw_pass_is_per_microbatch(task->pass))
            extend(&f->chunks[2 * task->chunk + (task->pass != SW_FORWARD_PASS)], (span){i, i});
    }
    for (const sw_instruction *at = fused->program->code.at;
         at < fused->program->code.at + fused->program->code.count; at++) {
        if (at->opcode != SW_COMPUTE || !sw_pass_is_per_microbatch(at->pass))
            continue;
        const int layer = module_layer(f, &sgraph->sites.at[at->site]),
                  task = sw_ledger_task(f->ledger, at);
        if (layer != SW_NONE)
            extend(&f->layers[2 * layer + (at->pass != SW_FORWARD_PASS)], (span){task, task});
        for (int i = 0; i < at->use_count; i++)
            note_use(f, latest, at, &at->use[i]);
    }
}

static bool is_of_experts(const weight *w)
{
    return w->reader->node->op->kind == SW_OP_EXPERTS;
}

/* Over how many devices the plan shards a weight's state. */
static double own_shards(const fsdp *f, const weight *w)
{
    const sw_choice *choice = &f->sharding->choice[f->sharding->sgraph->info[w->node->id].place];
    return round(w->elements /
                 (double)sw_shard_elements(choice->optimizer ? choice->optimizer : choice->layout,
                                           &w->node->shape));
}

/* All parameters share a stage of ZeRO, so the largest that is trained speaks for them. Experts
 * have other devices. */
static void find_settings(fsdp *f)
{
    const sw_graph *graph = f->ledger->graph;
    const weight *largest = f->weights.at;
    double tensor = 1;
    for (const weight *w = f->weights.at; w < f->weights.at + f->weights.count; w++) {
        if (is_of_experts(w))
            continue;
        const int trains =
            sw_node_is_trained(graph, w->node) - sw_node_is_trained(graph, largest->node);
        largest = trains > 0 || (!trains && w->elements > largest->elements) ? w : largest;
        tensor = fmax(tensor, round((double)sw_shape_elements(&w->node->shape) / w->elements));
    }
    const sw_node *node = largest->node;
    const sw_choice *choice = &f->sharding->choice[f->sharding->sgraph->info[node->id].place];
    const double data = sw_network_devices(f->ledger->fused->program->network) / tensor;
    f->shards = own_shards(f, largest);
    f->has_replicas = data > f->shards;
    f->is_offloaded = sw_sharding_offloads(f->sharding) & SW_HOST_PARAMETERS;
    f->reshards = f->is_offloaded ||
                  (double)sw_shard_elements(choice->layout, &node->shape) < largest->elements;
    f->accumulates = choice->optimizer && !f->is_offloaded && sw_graph_microbatches(graph) > 1 &&
                     (double)sw_shard_elements(choice->gradient, &node->shape) >= largest->elements;
    f->is_wrapped =
        graph->loss ? data > 1 || f->is_offloaded || sw_has_master_copy(node->dtype) : f->reshards;
}

/* `numbers` has each layer's group and then each chunk's root, plus 1. */
static group *group_for(fsdp *f, int *numbers, const weight *w)
{
    const int layer = w->spans_layers ? SW_NONE : module_layer(f, w->reader);
    const sw_op_kind kind = w->reader->node->op->kind;
    const bool is_alone = layer == SW_NONE && f->reshards && f->sharding->pipeline.stages <= 1 &&
                          w->readers == 1 && (kind == SW_OP_MATMUL || kind == SW_OP_LOOKUP);
    int own = 0, *number = is_alone ? &own
                           : layer != SW_NONE
                               ? &numbers[layer]
                               : &numbers[f->sharding->sgraph->layers.count + w->chunk];
    if (!*number) {
        const span *pass = layer != SW_NONE ? &f->layers[2 * (size_t)layer] : w->pass;
        SW_PUSH(f->ledger->arena, f->groups,
                (group){w->chunk, layer == SW_NONE && !is_alone, is_alone && kind == SW_OP_LOOKUP,
                        .pass = {pass[0], pass[1]}});
        *number = f->groups.count;
    }
    group *g = &f->groups.at[*number - 1];
    extend(&g->pass[0], w->pass[0]);
    extend(&g->pass[1], w->pass[1]);
    return g;
}

/* Autograd holds a gradient's first term until the last is made, and adds the two into a third. */
static void note_weight(fsdp *f, const weight *w, group *g)
{
    sw_ledger *ledger = f->ledger;
    const sw_stack *stack = &ledger->graph->stack;
    const sw_dtype dtype = w->node->dtype;
    const double bytes = w->elements * sw_value_bytes(w->node),
                 master = w->elements * sw_master_bytes(ledger->graph, w->node),
                 summed = w->elements * sw_stack_gradient_bytes(stack, dtype);
    const double shards = is_of_experts(w) ? own_shards(f, w) : f->shards;
    const bool is_trained = sw_node_is_trained(ledger->graph, w->node);
    const double kept = f->is_offloaded ? 0 : 1 / shards; /* of the state, on the device */
    g->weights += bytes;
    sw_ledger_keep(ledger, w->chunk, SW_PARAMETERS, (is_trained ? master : bytes) * kept);
    if (!is_trained || w->written.first == SW_NONE)
        return;
    sw_ledger_keep(ledger, w->chunk, SW_OPTIMIZER,
                   w->elements * sw_moment_bytes(ledger->graph, w->node) * kept);
    sw_ledger_hold(ledger, w->written.first, w->written.last, SW_EVERY_POSITION, SW_GRADIENTS,
                   bytes);
    if (w->written.first < w->written.last) {
        sw_ledger_hold(ledger, w->written.last, w->written.last, SW_EVERY_POSITION, SW_TEMPORARIES,
                       2 * bytes);
        g->terms = fmax(g->terms, 2 * bytes);
    }
    sw_ledger_after(ledger, w->written.last, f->accumulates ? SW_FIRST_POSITION : SW_EVERY_POSITION,
                    SW_GRADIENTS, f->accumulates ? summed : bytes);
    g->made += f->accumulates ? summed : bytes;
    g->summed += summed;
    g->summed_shard += summed / shards;
    g->reduced_shard += master * kept;
}

/* The root's hooks are around all the others. The loss is outside them. */
static void widen_roots(fsdp *f)
{
    for (group *root = f->groups.at; root < f->groups.at + f->groups.count; root++) {
        if (!root->is_root)
            continue;
        for (const group *g = f->groups.at; g < f->groups.at + f->groups.count; g++)
            for (int pass = 0; pass < 2 && g->chunk == root->chunk; pass++)
                extend(&root->pass[pass], g->pass[pass]);
        root->pass[0].first = f->chunks[2 * (size_t)root->chunk].first;
        if (root->pass[1].first != SW_NONE)
            root->pass[1].last = f->chunks[2 * root->chunk + 1].last;
    }
}

static int by_forward_start(const void *left, const void *right)
{
    const group *a = left, *b = right;
    return a->pass[0].first != b->pass[0].first ? a->pass[0].first - b->pass[0].first
                                                : b->is_root - a->is_root;
}

static int by_backward_end(const void *left, const void *right)
{
    const group *a = left, *b = right;
    return a->pass[1].last != b->pass[1].last ? a->pass[1].last - b->pass[1].last
                                              : a->is_root - b->is_root;
}

static const group *next_in_chunk(const fsdp *f, const group *g)
{
    return g + 1 < f->groups.at + f->groups.count && g[1].chunk == g->chunk ? g + 1 : NULL;
}

static double gather_bytes(const fsdp *f, const group *g)
{
    return g && f->shards > 1 ? g->weights : 0;
}

static void note_forward(fsdp *f, const group *g)
{
    const unsigned positions = f->reshards ? SW_EVERY_POSITION : SW_FIRST_POSITION;
    const group *next = next_in_chunk(f, g);
    const span pass = g->pass[0];
    if (pass.first == SW_NONE)
        return;
    sw_ledger_before(f->ledger, pass.first, positions, SW_PARAMETERS, g->weights);
    if (f->reshards)
        sw_ledger_after(f->ledger, pass.last, positions, SW_PARAMETERS, -g->weights);
    sw_ledger_hold(f->ledger, pass.first,
                   next ? SW_MAX(next->pass[0].first - 1, pass.first) : pass.last, positions,
                   SW_TEMPORARIES, gather_bytes(f, g));
}

/* Under ZeRO-3 a group is gathered again, while the next one is fetched ahead. */
static void note_second_gather(fsdp *f, const group *g)
{
    const group *next = next_in_chunk(f, g);
    const span pass = g->pass[1];
    const double ahead = next && !next->is_lookup && !next->is_root ? next->weights : 0;
    if (g->is_lookup) /* its gradient does not read the table */
        return;
    sw_ledger_hold(f->ledger, pass.first, pass.last, SW_EVERY_POSITION, SW_PARAMETERS, g->weights);
    sw_ledger_hold(f->ledger, pass.first, pass.last, SW_EVERY_POSITION, SW_TEMPORARIES, ahead);
    sw_ledger_hold(f->ledger, pass.first, pass.first, SW_EVERY_POSITION, SW_TEMPORARIES,
                   fmax(g->weights - ahead - g->made, 0));
}

/* `last_input` is the buffer of the reduction before, which is freed as this one starts. */
static void note_reduction(fsdp *f, const group *g, double last_input)
{
    sw_ledger *ledger = f->ledger;
    const group *next = next_in_chunk(f, g);
    const int task = g->pass[1].last, end = f->chunks[2 * g->chunk + 1].last;
    const unsigned positions = f->accumulates ? SW_LAST_POSITION : SW_EVERY_POSITION;
    const double output = g->summed_shard, shard = g->reduced_shard,
                 busiest =
                     g->summed + fmax(output + (output < shard) * shard - g->made, 0) - g->terms,
                 freed = g->is_lookup ? 0 : g->weights;
    sw_ledger_hold(ledger, task, task, positions & SW_LAST_POSITION, SW_TEMPORARIES,
                   fmax(busiest - last_input - freed, 0));
    sw_ledger_hold(ledger, task, task, positions & ~SW_LAST_POSITION, SW_TEMPORARIES,
                   fmax(busiest - last_input - (f->reshards ? freed : 0), 0));
    sw_ledger_after(ledger, task, positions, SW_GRADIENTS, -g->made);
    sw_ledger_hold(ledger, task + 1, next ? next->pass[1].last : end, positions, SW_TEMPORARIES,
                   g->summed);
    if (!f->has_replicas) {
        sw_ledger_after(ledger, task, f->accumulates ? SW_LAST_POSITION : SW_FIRST_POSITION,
                        SW_GRADIENTS, shard);
        return;
    }
    /* Replicas all-reduce in the last position. Until then the shards add up as they were sent, and
     * after it they are kept so too, until the pass ends. */
    sw_ledger_after(ledger, task, positions & SW_FIRST_POSITION & ~SW_LAST_POSITION, SW_GRADIENTS,
                    output);
    sw_ledger_after(ledger, task, f->accumulates ? 0 : SW_LAST_POSITION & ~SW_FIRST_POSITION,
                    SW_GRADIENTS, -output);
    sw_ledger_after(ledger, task, SW_LAST_POSITION, SW_GRADIENTS, shard);
    if (output < shard)
        sw_ledger_hold(ledger, task + 1, end, SW_LAST_POSITION, SW_TEMPORARIES, output);
}

static bool is_in_weight_pass(const fsdp *f, int task)
{
    return task != SW_NONE && f->ledger->fused->tasks.at[task].pass == SW_WEIGHT_PASS;
}

static void note_groups(fsdp *f)
{
    widen_roots(f);
    qsort(f->groups.at, (size_t)f->groups.count, sizeof(group), by_forward_start);
    for (const group *g = f->groups.at; g < f->groups.at + f->groups.count; g++)
        note_forward(f, g);
    /* Fusion may put off a layer's last kernel, but a module's hooks end before the next begins. */
    for (group *g = f->groups.at; g + 1 < f->groups.at + f->groups.count; g++)
        if (!g->is_root && g[1].chunk == g->chunk && g->pass[1].first > g[1].pass[1].first &&
            !is_in_weight_pass(f, g[1].pass[1].last))
            g[1].pass[1].last = SW_MIN(g[1].pass[1].last, g->pass[1].first - 1);
    qsort(f->groups.at, (size_t)f->groups.count, sizeof(group), by_backward_end);
    for (const group *g = f->groups.at; g < f->groups.at + f->groups.count; g++) {
        if (g->pass[1].first == SW_NONE)
            continue;
        if (f->reshards)
            note_second_gather(f, g);
        else
            sw_ledger_after(f->ledger, g->pass[1].last, SW_LAST_POSITION, SW_PARAMETERS,
                            -g->weights);
        note_reduction(f, g, g > f->groups.at && g[-1].chunk == g->chunk ? g[-1].summed : 0);
    }
}

/* A stage keeps what it receives and what it sends until that micro-batch's backward pass ends. */
static void note_stage_ends(fsdp *f)
{
    const sw_fused *fused = f->ledger->fused;
    for (int i = 0; i < fused->tasks.count; i++) {
        const sw_instruction *at = fused->tasks.at[i].instruction;
        if (!at || at->pass != SW_FORWARD_PASS || at->opcode != SW_SEND)
            continue;
        const sw_value *value = sw_use_value(fused->program, at, 0);
        sw_ledger_hold(
            f->ledger, i, f->chunks[2 * at->chunk + 1].last, SW_EVERY_POSITION, SW_ACTIVATIONS,
            (double)sw_shard_elements(&value->layout, &value->node->shape) * value->element_bytes);
    }
}

void sw_note_fsdp(sw_ledger *ledger)
{
    const sw_fused *fused = ledger->fused;
    fsdp f = {ledger, fused->program->sharding};
    find_weights(&f);
    if (!f.weights.count)
        return;
    find_settings(&f);
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++)
        if (at->value->node->kind == SW_PARAMETER &&
            sw_shape_elements(at->shape) <= sw_shape_elements(&at->value->node->shape))
            sw_ledger_scale(ledger, at, 0);
    int *numbers =
        SW_NEW(ledger->arena, int,
               f.sharding->sgraph->layers.count + sw_pipeline_chunks(&f.sharding->pipeline));
    for (const weight *w = f.weights.at; w < f.weights.at + f.weights.count; w++)
        note_weight(&f, w, group_for(&f, numbers, w));
    if (f.is_wrapped)
        note_groups(&f);
    note_stage_ends(&f);
}

double sw_fsdp_state_bytes(const sw_graph *graph, const sw_node *node, const sw_choice *choice)
{
    const double state = (double)sw_shard_elements(choice->optimizer, &node->shape) *
                         (sw_master_bytes(graph, node) + sw_moment_bytes(graph, node)),
                 gradient = (double)sw_shard_elements(choice->gradient, &node->shape) *
                            sw_stack_gradient_bytes(&graph->stack, node->dtype);
    return choice->offload ? 0 : state + (sw_graph_microbatches(graph) > 1 ? gradient : 0);
}
