#include "passes/microbatch.h"

#include <inttypes.h>
#include <string.h>

#include "graph/reference.h"
#include "passes/pattern.h"

/* What is known of a node of the whole graph. The batch dimension is followed forwards from the
 * inputs, which gives `marked`, and then backwards from the outputs, which gives `wanted`. Each is
 * the stride, in the node's flat index, from one micro-batch to the next; or 0. `part` and `whole`
 * are its copies in the new graph, for one micro-batch and for all. */
typedef struct {
    int64_t marked, wanted;
    bool has_parameters, has_samples, counts_steps, is_wanted_whole;
    bool is_term;         /* each micro-batch computes a term of it */
    bool is_tallied;      /* a term is scaled by it, and the loader works it out */
    bool is_tally_source; /* no device needs it, unless it has other readers */
    sw_node *part, *whole, *tally;
} facts;

typedef struct {
    const sw_graph *graph;
    int count;
    facts *of;
    sw_error *err;
} splitter;

/* The micro-batch's digit within one factor. */
typedef struct {
    int factor;
    int64_t stride;
} place;

int64_t sw_graph_batch(const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT && node->shape.rank)
            return node->shape.dim[0];
    return 1;
}

sw_shard sw_shard_in_whole(sw_arena *arena, const sw_shard *shard, const sw_node *node,
                           int microbatch)
{
    const sw_layout over_time = sw_node_microbatch_layout(node);
    sw_shard own = *shard;
    if (!over_time.count)
        return own;
    const int d = node->batch.dim;
    const sw_shard part = sw_shard_of(arena, &over_time, &node->whole->shape, microbatch);
    int64_t *index = SW_NEW(arena, int64_t, shard->shape.dim[d]);
    for (int64_t i = 0; i < shard->shape.dim[d]; i++)
        index[i] = part.index[d][shard->index[d][i]];
    own.index[d] = index;
    return own;
}

static place place_in(const splitter *s, const sw_node *node, int operand, int64_t stride)
{
    const sw_access *access = &node->rule.operand[operand];
    for (int i = 0; i < access->count && stride; i++) {
        sw_digit factor = sw_access_digit(&node->rule, operand, access->factor[i]);
        if (sw_digit_within((sw_digit){stride, s->count}, factor))
            return (place){access->factor[i], stride / factor.stride};
    }
    return (place){SW_NO_FACTOR};
}

static int64_t stride_in(const sw_node *node, int operand, place at)
{
    bool has = at.factor != SW_NO_FACTOR && sw_access_has(&node->rule.operand[operand], at.factor);
    return has ? at.stride * sw_access_digit(&node->rule, operand, at.factor).stride : 0;
}

static place marked_place(const splitter *s, const sw_node *node, bool in_output)
{
    place found = {SW_NO_FACTOR};
    for (int i = 0; i < node->input_count; i++) {
        place at = place_in(s, node, i, s->of[node->input[i]->id].marked);
        if (at.factor != SW_NO_FACTOR && !in_output)
            return at;
        /* The outermost wins: a table that is broadcast over the batch may be just as long. */
        if (stride_in(node, SW_OUTPUT, at) > stride_in(node, SW_OUTPUT, found))
            found = at;
    }
    return found;
}

static void mark(const splitter *s, const sw_node *node, int64_t batch)
{
    facts *own = &s->of[node->id];
    own->has_parameters = node->kind == SW_PARAMETER;
    own->counts_steps = node->data.counts_steps;
    own->has_samples = node->kind == SW_INPUT && node->shape.rank && node->shape.dim[0] == batch;
    own->marked = own->has_samples ? sw_shape_elements(&node->shape) / s->count
                                   : stride_in(node, SW_OUTPUT, marked_place(s, node, true));
    for (int i = 0; i < node->input_count; i++) {
        own->has_parameters |= s->of[node->input[i]->id].has_parameters;
        own->counts_steps |= s->of[node->input[i]->id].counts_steps;
        own->has_samples |= s->of[node->input[i]->id].has_samples;
    }
}

static place wanted_place(const splitter *s, const sw_node *node)
{
    return s->of[node->id].is_term ? marked_place(s, node, false)
                                   : place_in(s, node, SW_OUTPUT, s->of[node->id].wanted);
}

static bool is_range(const sw_node *node)
{
    return node->op && !node->input_count && node->shape.rank == 1;
}

/* Samples must not meet, except in a sum that the loss is linear in. */
static bool can_split(const splitter *s, const sw_node *node)
{
    if (node->kind != SW_OPERATOR)
        return node->kind != SW_PARAMETER;
    place at = wanted_place(s, node);
    if (at.factor == SW_NO_FACTOR || !node->input_count)
        return at.factor != SW_NO_FACTOR && is_range(node);
    const sw_factor *factor = &node->rule.factor[at.factor];
    if (s->of[node->id].is_term)
        return node->op->combiner == SW_SUM && factor->role == SW_REDUCED &&
               (!node->op->statistics ||
                sw_access_has(&node->rule.operand[SW_STATISTICS], at.factor));
    return factor->role == SW_KEPT && (!node->op->sees_positions || factor->loop == 0);
}

static sw_status want(const splitter *s, const sw_node *node, int64_t stride)
{
    facts *own = &s->of[node->id];
    if (stride && own->wanted && own->wanted != stride)
        return sw_fail(s->err, SW_EINPUT, "'%s' has the batch along two of its dimensions",
                       node->name);
    own->wanted = stride ? stride : own->wanted;
    own->is_wanted_whole |= !stride;
    return SW_OK;
}

/* Of a term that no longer has the batch, the inputs that must be terms too; or 0. */
static unsigned term_inputs(const splitter *s, const sw_node *node)
{
    if (!s->of[node->id].is_term || !node->op || wanted_place(s, node).factor != SW_NO_FACTOR)
        return 0;
    unsigned trained = 0, linear = node->op->linear & (SW_OPERAND(node->input_count) - 1);
    for (int i = 0; i < node->input_count; i++)
        if (node->input[i]->op && s->of[node->input[i]->id].has_parameters)
            trained |= SW_OPERAND(i);
    /* A row lists only one input of a product as linear, and none of a cast, which rounds. */
    if (sw_node_is(node, "mul") || sw_node_is(node, "cast"))
        linear = trained & -trained;
    /* Each micro-batch would add a pad's value again. */
    return trained == linear && node->attributes.offset == 0 ? linear : 0;
}

/* The loader has no step's random numbers, so a scalar that depends on those is computed whole. */
static bool can_tally(const splitter *s, const sw_node *node)
{
    const facts *own = &s->of[node->id];
    return node->op && sw_shape_elements(&node->shape) == 1 && own->has_samples &&
           !own->has_parameters && !own->counts_steps;
}

static sw_status pass_terms_back(const splitter *s, const sw_node *node, unsigned terms)
{
    for (int i = 0; i < node->input_count; i++) {
        facts *input = &s->of[node->input[i]->id];
        if (terms & SW_OPERAND(i))
            input->is_term = true;
        else if (can_tally(s, node->input[i]))
            input->is_tallied = true;
        else
            SW_TRY(want(s, node->input[i], 0));
    }
    return SW_OK;
}

static sw_status pass_wants_back(const splitter *s, const sw_node *node)
{
    facts *own = &s->of[node->id];
    const bool is_split = own->wanted || own->is_term;
    const unsigned terms = term_inputs(s, node);
    own->is_tally_source |= own->is_tallied;
    own->is_wanted_whole |= !is_split && !own->is_tally_source;
    for (int i = 0; i < node->input_count; i++)
        s->of[node->input[i]->id].is_tally_source |= own->is_tally_source;
    if (is_split && ((own->wanted && own->is_term) || (!terms && !can_split(s, node))))
        return sw_fail(s->err, SW_EINPUT, "'%s' %s", node->name,
                       node->kind == SW_PARAMETER ? "is a parameter with a part for each sample"
                                                  : "does not treat each sample apart");
    if (own->is_wanted_whole && own->has_parameters && (own->has_samples || is_split))
        return sw_fail(s->err, SW_EINPUT, "all samples of '%s' are read together", node->name);
    if (terms)
        return pass_terms_back(s, node, terms);
    for (int i = 0; i < node->input_count; i++) {
        if (is_split)
            SW_TRY(want(s, node->input[i], stride_in(node, i, wanted_place(s, node))));
        if (own->is_wanted_whole)
            SW_TRY(want(s, node->input[i], 0));
    }
    return SW_OK;
}

static void shrink_factor(sw_rule *rule, int factor, int count)
{
    if ((rule->factor[factor].size /= count) > 1)
        return;
    memmove(&rule->factor[factor], &rule->factor[factor + 1],
            (size_t)(--rule->count - factor) * sizeof(sw_factor));
    for (sw_access *access = rule->operand; access < rule->operand + SW_OPERANDS; access++) {
        sw_access rest = {0};
        for (int i = 0; i < access->count; i++)
            if (access->factor[i] != factor)
                rest.factor[rest.count++] = access->factor[i] - (access->factor[i] > factor);
        *access = rest;
    }
}

static sw_node *add_copy(sw_graph *out, const sw_node *node)
{
    sw_node *copy = sw_copy(out->arena, node, 1, sizeof *node);
    copy->id = out->nodes.count;
    copy->whole = node;
    SW_PUSH(out->arena, out->nodes, copy);
    return copy;
}

/* A range's values depend on the place in the whole batch, so it becomes a constant. */
static sw_status freeze_range(sw_graph *out, sw_node *part, sw_error *err)
{
    enum { LONGEST_RANGE = 1 << 26 };
    sw_node *whole = sw_copy(out->arena, part->whole, 1, sizeof *whole);
    double *values;
    SW_TRY(sw_constant_values(&values, out->arena, whole, LONGEST_RANGE, err));
    if (!values)
        return sw_fail(err, SW_EINPUT,
                       "'%s' counts over the batch, past the limit of %d for micro-batches",
                       whole->name, LONGEST_RANGE);
    const sw_node constant = {.kind = SW_CONSTANT, .data.numbers = values};
    sw_node_become(whole, &constant);
    sw_node_become(part, &constant);
    part->whole = whole;
    return SW_OK;
}

static sw_status add_part(const splitter *s, sw_graph *out, const sw_node *node)
{
    sw_node *part = s->of[node->id].part = add_copy(out, node);
    const sw_digit digit = {s->of[node->id].wanted, s->count};
    for (int d = 0; d < node->shape.rank && digit.stride; d++) {
        sw_digit dimension = {sw_shape_span(&node->shape, d + 1, node->shape.rank),
                              node->shape.dim[d]};
        if (sw_digit_within(digit, dimension)) {
            part->batch = (sw_cut){{1, s->count},
                                   .dim = (int16_t)d,
                                   .digit = {digit.stride / dimension.stride, s->count}};
            part->shape.dim[d] /= s->count;
        }
    }
    if (is_range(node))
        SW_TRY(freeze_range(out, part, s->err));
    if (part->kind != SW_OPERATOR) {
        part->data = part->data.uniform ? part->data : (sw_data){0};
        return SW_OK;
    }
    const unsigned terms = term_inputs(s, node);
    part->is_term = s->of[node->id].is_term;
    for (int i = 0; i < node->input_count && terms; i++) {
        const facts *input = &s->of[node->input[i]->id];
        part->input[i] = terms & SW_OPERAND(i) ? input->part
                         : input->tally        ? input->tally
                                               : input->whole;
    }
    if (terms)
        return SW_OK;
    place at = wanted_place(s, node);
    for (int i = 0; i < node->input_count; i++)
        part->input[i] = stride_in(node, i, at) ? s->of[node->input[i]->id].part
                                                : s->of[node->input[i]->id].whole;
    shrink_factor(&part->rule, at.factor, s->count);
    return SW_OK;
}

static sw_node *add_tally(sw_graph *out, const sw_node *node)
{
    sw_node *tally = add_copy(out, node);
    sw_node_become(tally, &(sw_node){.kind = SW_CONSTANT, .data.is_tally = true});
    tally->name = sw_format(out->arena, "%s#tally", node->name);
    tally->is_output = false;
    return tally;
}

static sw_status build(const splitter *s, sw_graph *out)
{
    SW_EACH_NODE (node, s->graph->nodes) {
        facts *own = &s->of[node->id];
        if (own->wanted || own->is_term)
            SW_TRY(add_part(s, out, node));
        if (own->is_tallied)
            own->tally = add_tally(out, node);
        if (!own->is_wanted_whole)
            continue;
        own->whole = add_copy(out, node);
        for (int i = 0; i < node->input_count; i++)
            own->whole->input[i] = s->of[node->input[i]->id].whole;
        if (own->part) {
            own->whole->name = sw_format(out->arena, "%s#whole", node->name);
            own->whole->is_output = false;
        }
    }
    SW_EACH_NODE (node, out->nodes)
        node->tie = node->tie ? s->of[node->tie->id].whole : NULL;
    SW_EACH_NODE (node, s->graph->outputs)
        SW_PUSH(out->arena, out->outputs,
                s->of[node->id].part ? s->of[node->id].part : s->of[node->id].whole);
    out->loss = s->graph->loss ? s->of[s->graph->loss->id].part : NULL;
    return SW_OK;
}

sw_status sw_graph_microbatch(const sw_graph **out, sw_arena *arena, const sw_graph *graph,
                              int count, sw_error *err)
{
    const int64_t batch = sw_graph_batch(graph);
    *out = graph;
    if (count == 1)
        return SW_OK;
    if (batch % count)
        return sw_fail(err, SW_EINPUT,
                       "a batch of %" PRId64 " does not divide into %d micro-batches", batch,
                       count);
    splitter s = {graph, count, SW_NEW(arena, facts, graph->nodes.count), err};
    SW_EACH_NODE (node, graph->nodes)
        mark(&s, node, batch);
    SW_EACH_NODE (node, graph->outputs)
        if (node != graph->loss)
            SW_TRY(want(&s, node, s.of[node->id].marked));
    if (graph->loss)
        s.of[graph->loss->id].is_term = true;
    for (int id = graph->nodes.count - 1; id >= 0; id--)
        SW_TRY_AT(pass_wants_back(&s, graph->nodes.at[id]), err,
                  "the batch cannot be split into micro-batches");
    sw_graph *micro = SW_NEW(arena, sw_graph, 1);
    *micro = (sw_graph){.arena = arena,
                        .optimizer = graph->optimizer,
                        .stack = graph->stack,
                        .whole = graph,
                        .microbatches = count};
    *out = micro;
    return build(&s, micro);
}
