/* Asking for the last position of the output asks, by each operator's rule, for the last position
 * of its inputs. A pass backwards finds what is asked for, and a pass forwards builds it. */
#include "passes/serving.h"

#include <math.h>

#include "graph/job.h"
#include "ops/family.h"
#include "passes/compound.h"
#include "passes/latent.h"

enum { QUERY, KEY, VALUE, MASK, SINKS };

/* The last position of a tensor, whose positions lie `stride` elements apart. */
typedef struct {
    int64_t stride;
    bool is_picked; /* from the whole tensor, instead of being computed alone */
    sw_node *made;
} demand;

typedef struct {
    SW_VEC(demand) demands;
    bool reads_input, reads_parameter;
    sw_node *cache; /* where the tensor's earlier positions are kept */
    int64_t held;   /* how many of them: the latest, as far back as any attention sees */
} facts;

typedef struct {
    sw_builder b;
    sw_serving_step step;
    int64_t positions;
    facts *of; /* by the id of a node of the export */
    sw_nodes *caches;
} rewrite;

typedef struct {
    sw_node *node;
    int64_t stride;
} sequence;

/* The kept factor that holds the positions of the output, or SW_NO_FACTOR. */
static int position_factor(const rewrite *r, sequence at)
{
    const sw_rule *rule = &at.node->rule;
    for (int i = 0; i < rule->operand[SW_OUTPUT].count && at.node->input_count; i++) {
        int f = rule->operand[SW_OUTPUT].factor[i];
        if (rule->factor[f].role == SW_KEPT && !at.node->unknown_type &&
            sw_digit_within((sw_digit){at.stride, r->positions},
                            sw_access_digit(rule, SW_OUTPUT, f)))
            return f;
    }
    return SW_NO_FACTOR;
}

/* The stride is 0 if the input is the same at every position. */
static sequence input_sequence(sequence at, int factor, int input)
{
    const sw_rule *rule = &at.node->rule;
    if (!sw_access_has(&rule->operand[input], factor))
        return (sequence){at.node->input[input], 0};
    return (sequence){at.node->input[input], at.stride /
                                                 sw_access_digit(rule, SW_OUTPUT, factor).stride *
                                                 sw_access_digit(rule, input, factor).stride};
}

static sw_shape around_positions(const rewrite *r, sequence at, int64_t count)
{
    return (sw_shape){
        3, {sw_shape_elements(&at.node->shape) / r->positions / at.stride, count, at.stride}};
}

static sw_shape shape_with(const rewrite *r, sequence at, int64_t count)
{
    sw_shape shape = at.node->shape;
    for (int d = 0; d < shape.rank; d++)
        if (sw_digit_within((sw_digit){at.stride, r->positions},
                            (sw_digit){sw_shape_span(&shape, d + 1, shape.rank), shape.dim[d]})) {
            shape.dim[d] = shape.dim[d] / r->positions * count;
            return shape;
        }
    return around_positions(r, at, count);
}

/* The same operator over `count` positions. It still has the old inputs. */
static sw_node *shortened(const rewrite *r, sequence at, int factor, int64_t count)
{
    const sw_rule *old = &at.node->rule;
    sw_shape shape = shape_with(r, at, count);
    sw_node *node = sw_graph_add(r->b.graph, SW_OPERATOR, at.node->dtype, &shape);
    int number[SW_MAX_RANK];
    sw_node_become(node, at.node);
    node->name = at.node->name;
    node->module = at.node->module;
    node->rule = (sw_rule){0};
    for (int f = 0; f < old->count; f++) {
        const sw_factor *own = &old->factor[f];
        number[f] =
            sw_rule_add(&node->rule, f == factor ? own->size / r->positions * count : own->size,
                        (sw_role)own->role, own->loop, 0);
    }
    for (int operand = 0; operand < SW_OPERANDS; operand++)
        for (int i = 0; i < old->operand[operand].count; i++)
            sw_rule_use(&node->rule, number[old->operand[operand].factor[i]], SW_OPERAND(operand));
    return node;
}

/* The last position of a tensor, by a gather: a slice would need all positions on one device. */
static sw_node *picked(rewrite *r, sequence at)
{
    sw_builder *b = &r->b;
    sw_shape all = around_positions(r, at, r->positions), last = shape_with(r, at, 1);
    sw_node *index = sw_build_scalar(b, SW_I64, (double)(r->positions - 1));
    sw_node *row = sw_build_gather(b, sw_build_reshape(b, at.node, &all), index, 1);
    if (row && at.node->kind == SW_INPUT) /* a server feeds only the new token, so this is free */
        row->attributes.decoding = SW_CONTINUES_DECODING;
    return sw_build_reshape(b, row, &last);
}

static demand *demand_of(const rewrite *r, sequence at)
{
    facts *own = &r->of[at.node->id];
    for (int i = 0; i < own->demands.count; i++)
        if (own->demands.at[i].stride == at.stride)
            return &own->demands.at[i];
    SW_PUSH(r->b.graph->arena, own->demands, (demand){at.stride});
    return &own->demands.at[own->demands.count - 1];
}

static sw_node *last_of(const rewrite *r, sequence at)
{
    return at.stride ? demand_of(r, at)->made : at.node;
}

/* One step towards a cache, through a view or a cast that widens. The stride is 0 at the end. */
static sequence nearer_cache(const rewrite *r, sequence at)
{
    int factor = position_factor(r, at);
    if (factor == SW_NO_FACTOR ||
        !(at.node->op->is_view ||
          (sw_node_uncast(at.node) != at.node &&
           sw_dtype_bytes(at.node->input[0]->dtype) <= sw_dtype_bytes(at.node->dtype))))
        return (sequence){at.node, 0};
    return input_sequence(at, factor, 0);
}

static sequence keys_of(const sw_node *attention, int input)
{
    const sw_shape *shape = &attention->input[input]->shape;
    return (sequence){attention->input[input], input == KEY ? 1 : shape->dim[shape->rank - 1]};
}

static sequence cached_part(const rewrite *r, sequence at)
{
    while (nearer_cache(r, at).stride)
        at = nearer_cache(r, at);
    return at;
}

static facts *cache_facts(const rewrite *r, const sw_node *attention, int input)
{
    return &r->of[cached_part(r, keys_of(attention, input)).node->id];
}

/* What the attention reads, had the cached tensor been `source`, of `count` positions. */
static sw_node *viewed(const rewrite *r, sequence at, sw_node *source, int64_t count)
{
    sequence inner = nearer_cache(r, at);
    if (!inner.stride)
        return source;
    source = viewed(r, inner, source, count);
    if (!at.node->op->is_view)
        return source;
    sw_node *view = shortened(r, at, position_factor(r, at), count);
    view->input[0] = source;
    view->dtype = source->dtype;
    return view;
}

static void keep_cache(rewrite *r, const sw_node *attention, int input)
{
    sw_graph *graph = r->b.graph;
    sequence kept = cached_part(r, keys_of(attention, input));
    sw_node **cache = &r->of[kept.node->id].cache, *output = kept.node;
    if (*cache)
        return;
    *cache = kept.node;
    if (r->step == SW_DECODE) {
        sw_shape earlier = shape_with(r, kept, r->of[kept.node->id].held);
        *cache = sw_graph_add(graph, SW_INPUT, kept.node->dtype, &earlier);
        (*cache)->name = sw_format(graph->arena, "%s.past_%s", attention->name,
                                   input == KEY ? "keys" : "values");
        (*cache)->module = attention->module;
        output = last_of(r, kept);
    }
    SW_PUSH(graph->arena, *r->caches, *cache);
    SW_PUSH(graph->arena, graph->outputs, output);
}

/* A prefill attends to whole keys and values, even where it leaves only their latents behind. */
static void leave_caches(rewrite *r, const sw_node *attention)
{
    sw_node *latents = sw_latent_cache(&r->b, attention);
    if (latents) {
        SW_PUSH(r->b.graph->arena, *r->caches, latents);
        SW_PUSH(r->b.graph->arena, r->b.graph->outputs, latents);
        return;
    }
    keep_cache(r, attention, KEY);
    keep_cache(r, attention, VALUE);
}

static sw_status absorb_latents(sw_graph *graph, sw_error *err)
{
    for (int id = 0, count = graph->nodes.count; id < count; id++) {
        sw_node *node = graph->nodes.at[id];
        sw_builder b = {graph, err, node->name, node->module};
        const sw_node *absorbed =
            sw_node_is(node, "attention") ? sw_absorb_latents(&b, node) : NULL;
        SW_TRY_AT(b.status, err, "node '%s'", node->name);
        if (absorbed)
            sw_node_become(node, absorbed);
    }
    sw_graph_compact(graph);
    return SW_OK;
}

enum { EARLIER, LAST, PARTS };

static sw_node *read_part(const rewrite *r, const sw_node *attention, int input, int part)
{
    sequence read = keys_of(attention, input), kept = cached_part(r, read);
    return part == LAST ? viewed(r, read, last_of(r, kept), 1)
                        : viewed(r, read, r->of[kept.node->id].cache, r->of[kept.node->id].held);
}

static sw_node *mask_part(rewrite *r, sw_node *mask, int part, int64_t held)
{
    int axis = mask->shape.rank - 1;
    if (axis < 0 || mask->shape.dim[axis] == 1)
        return mask;
    return part == LAST ? sw_build_slice(&r->b, mask, axis, r->positions - 1, 1, 1)
                        : sw_build_slice(&r->b, mask, axis, r->positions - 1 - held, held, 1);
}

/* Hides the cached keys that lie before the last position's window or chunk. */
static sw_node *within_window(rewrite *r, const sw_node *attention, sw_node *scores, int64_t held)
{
    sw_builder *b = &r->b;
    const int64_t last = r->positions - 1,
                  first = sw_first_visible_key(&attention->attributes, last) - (last - held);
    if (first <= 0)
        return scores;
    sw_node *is_early = SW_MAP(b, "less", sw_build_iota(b, SW_I64, held, 0, 1),
                               sw_build_scalar(b, SW_I64, (double)first));
    return SW_MAP(b, "where", is_early, sw_build_scalar(b, attention->dtype, -INFINITY), scores);
}

/* The cache and the new position are weighed apart, under one maximum and one sum. The cache is
 * then never copied, and can be split by position. */
static sw_node *attend_once(rewrite *r, sequence at, int rows)
{
    sw_builder *b = &r->b;
    const sw_node *attention = at.node;
    sw_node *query = last_of(r, input_sequence(at, rows, QUERY)),
            *mask = last_of(r, input_sequence(at, rows, MASK)),
            *sink = attention->input_count > SINKS ? attention->input[SINKS] : NULL;
    const int64_t held = cache_facts(r, attention, KEY)->held;
    sw_node *weight[PARTS];
    for (int part = EARLIER; part < PARTS; part++) {
        sw_node *product = sw_build_matmul(b, query, read_part(r, attention, KEY, part));
        weight[part] = SW_MAP(b, "add", sw_scaled_scores(b, attention, product),
                              mask_part(r, mask, part, held));
    }
    weight[EARLIER] = within_window(r, attention, weight[EARLIER], held);
    if (!sw_build_ok(b))
        return NULL;
    unsigned keys = 1U << (weight[EARLIER]->shape.rank - 1);
    sw_node *largest =
        SW_MAP(b, "max", sw_build_reduce(b, SW_MAXIMUM, weight[EARLIER], keys, true), weight[LAST]);
    largest = sink ? SW_MAP(b, "max", largest, sink) : largest;
    for (int part = EARLIER; part < PARTS; part++)
        weight[part] = SW_MAP(b, "exp", SW_MAP(b, "sub", weight[part], largest));
    sw_node *total =
        SW_MAP(b, "add", sw_build_reduce(b, SW_SUM, weight[EARLIER], keys, true), weight[LAST]);
    if (sink)
        total = SW_MAP(b, "add", total, SW_MAP(b, "exp", SW_MAP(b, "sub", sink, largest)));
    sw_node *earlier = sw_build_matmul(b, weight[EARLIER], read_part(r, attention, VALUE, EARLIER));
    sw_node *last = SW_MAP(b, "mul", weight[LAST], read_part(r, attention, VALUE, LAST));
    return SW_MAP(b, "div", SW_MAP(b, "add", earlier, last), total);
}

static sw_node *attend_in_one_kernel(rewrite *r, sequence at, int rows)
{
    const sw_nodes *nodes = &r->b.graph->nodes;
    const int first = nodes->count;
    sw_node *result = attend_once(r, at, rows);
    bool has_begun = false;
    for (int id = first; id < nodes->count; id++) {
        sw_node *node = nodes->at[id];
        if (!node->op)
            continue;
        const bool begins = !has_begun && node->op->kind == SW_OP_MATMUL;
        node->attributes.decoding = begins ? SW_STARTS_DECODING : SW_CONTINUES_DECODING;
        has_begun |= begins;
    }
    return result;
}

static bool is_causal(const rewrite *r, const sw_node *attention)
{
    const sw_shape *keys = &attention->input[KEY]->shape;
    return attention->attributes.triangular && keys->dim[keys->rank - 1] == r->positions &&
           attention->shape.dim[attention->shape.rank - 2] == r->positions;
}

static sw_status fail_mixing(const rewrite *r, const sw_node *node)
{
    return sw_fail(r->b.err, SW_EINPUT,
                   "it is not a decoder: '%s' (%s) mixes positions, and is not causal attention",
                   node->name, node->op->name);
}

/* Masks, positions and tables may be needed whole; what the layers compute may not. */
static bool is_too_costly_whole(const rewrite *r, const sw_node *node)
{
    return r->step == SW_DECODE && r->of[node->id].reads_input && r->of[node->id].reads_parameter;
}

static sw_status pass_demand(rewrite *r, sw_node *node, demand *wanted)
{
    sequence at = {node, wanted->stride};
    int factor = position_factor(r, at);
    bool is_attention = sw_node_is(node, "attention");
    wanted->is_picked |=
        factor == SW_NO_FACTOR ||
        (is_attention && (r->step == SW_PREFILL || at.stride != keys_of(node, VALUE).stride));
    if (wanted->is_picked)
        return is_too_costly_whole(r, node) ? fail_mixing(r, node) : SW_OK;
    for (int i = 0; i < node->input_count; i++) {
        sequence input = is_attention && (i == KEY || i == VALUE) ? cached_part(r, keys_of(node, i))
                                                                  : input_sequence(at, factor, i);
        /* A prefill computes every position up to the product that gives the logits. */
        if (input.stride)
            demand_of(r, input)->is_picked |=
                r->step == SW_PREFILL && node->op->unit != SW_VECTOR_UNIT;
        else if (is_too_costly_whole(r, input.node))
            return fail_mixing(r, node);
    }
    return SW_OK;
}

static sw_node *meet_demand(rewrite *r, sw_node *node, const demand *wanted)
{
    sequence at = {node, wanted->stride};
    if (wanted->is_picked)
        return picked(r, at);
    int factor = position_factor(r, at);
    if (sw_node_is(node, "attention")) {
        keep_cache(r, node, KEY);
        keep_cache(r, node, VALUE);
        return attend_in_one_kernel(r, at, factor);
    }
    sw_node *last = shortened(r, at, factor, 1);
    for (int i = 0; i < node->input_count; i++)
        last->input[i] = last_of(r, input_sequence(at, factor, i));
    return last;
}

/* Only latent attention has values of another width than its queries, and only until it is
 * absorbed. */
void sw_warn_if_latent(sw_graph *graph, const sw_node *attention)
{
    const sw_shape *query = &attention->input[QUERY]->shape,
                   *value = &attention->input[VALUE]->shape;
    if (query->dim[query->rank - 1] != value->dim[value->rank - 1])
        SW_PUSH(graph->arena, graph->warnings,
                sw_format(graph->arena,
                          "The attention at '%s' looks latent, but its form was not recognised, so "
                          "its cache is counted as whole "
                          "keys and values for each head. "
                          "An engine that caches the latent vector needs far less memory, and "
                          "decodes faster.",
                          attention->name));
}

static sw_status survey(rewrite *r)
{
    int attentions = 0;
    SW_EACH_NODE (node, r->b.graph->nodes) {
        facts *own = &r->of[node->id];
        own->reads_input = node->kind == SW_INPUT;
        own->reads_parameter = node->kind == SW_PARAMETER;
        for (int i = 0; i < node->input_count; i++) {
            own->reads_input |= r->of[node->input[i]->id].reads_input;
            own->reads_parameter |= r->of[node->input[i]->id].reads_parameter;
        }
        if (node->kind == SW_OPERATOR && node->op->kind == SW_OP_SCAN)
            return sw_fail(r->b.err, SW_EINPUT,
                           "'%s' (%s) carries a state along the sequence, which only an engine's "
                           "plan counts; give --for or a load",
                           node->name, node->op->name);
        if (sw_node_is(node, "attention") && !is_causal(r, node))
            return fail_mixing(r, node);
        if (sw_node_is(node, "attention"))
            sw_warn_if_latent(r->b.graph, node);
        attentions += sw_node_is(node, "attention");
    }
    return attentions
               ? SW_OK
               : sw_fail(r->b.err, SW_EINPUT, "it is not a decoder: no attention was recognised");
}

/* A cache must have room for a whole window or chunk, wherever the last position stands. */
static int64_t positions_needed(const rewrite *r, const sw_attributes *attention)
{
    int64_t seen = r->positions;
    if (attention->sliding_window)
        seen = SW_MIN(seen, attention->sliding_window);
    if (attention->chunk)
        seen = SW_MIN(seen, attention->chunk);
    return SW_MAX(seen - 1, 1);
}

/* An attention's two caches are equally long, and other attentions may share either. */
static void size_caches(const rewrite *r)
{
    for (bool grew = true; grew;) {
        grew = false;
        SW_EACH_NODE (node, r->b.graph->nodes) {
            if (!sw_node_is(node, "attention"))
                continue;
            facts *keys = cache_facts(r, node, KEY), *values = cache_facts(r, node, VALUE);
            const int64_t needed = positions_needed(r, &node->attributes),
                          held = SW_MAX(keys->held, values->held);
            grew |= SW_MIN(keys->held, values->held) < SW_MAX(needed, held);
            keys->held = values->held = SW_MAX(needed, held);
        }
    }
}

sw_status sw_keep_logits(sw_graph *graph, sw_error *err)
{
    const sw_node *logits = graph->outputs.at[0];
    const sw_shape *shape = &logits->shape;
    if (shape->rank < 3 || shape->dim[1] < 2)
        return sw_fail(err, SW_EINPUT,
                       "a decoder's first output is [batch, positions, ...], with at least two "
                       "positions, but '%s' is %s",
                       logits->tensor, sw_shape_text(graph->arena, shape));
    sw_recognise_compounds(graph, SW_NEWEST_PASS_SET);
    SW_EACH_NODE (output, graph->outputs)
        output->is_output = false;
    graph->outputs.count = 1;
    sw_graph_compact(graph);
    return SW_OK;
}

sw_status sw_graph_serve(sw_nodes *caches, sw_graph *graph, sw_serving_step step, sw_error *err)
{
    sw_node *logits = graph->outputs.at[0];
    const sw_shape *shape = &logits->shape;
    SW_TRY(sw_keep_logits(graph, err));
    if (step == SW_DECODE)
        SW_TRY(absorb_latents(graph, err));
    const int count = graph->nodes.count;
    rewrite r = {{graph, err}, step, shape->dim[1], SW_NEW(graph->arena, facts, count), caches};
    sequence output = {logits, sw_shape_span(shape, 2, shape->rank)};
    *caches = (sw_nodes){0};
    SW_TRY(survey(&r));
    size_caches(&r);
    demand_of(&r, output);
    for (int id = count - 1; id >= 0; id--)
        for (int i = 0; i < r.of[id].demands.count; i++)
            SW_TRY(pass_demand(&r, graph->nodes.at[id], &r.of[id].demands.at[i]));
    for (int id = 0; id < count; id++) {
        sw_node *node = graph->nodes.at[id];
        r.b.name = node->name;
        r.b.module = node->module;
        for (int i = 0; i < r.of[id].demands.count; i++) {
            r.of[id].demands.at[i].made = meet_demand(&r, node, &r.of[id].demands.at[i]);
            SW_TRY_AT(r.b.status, err, "node '%s'", node->name);
        }
        if (step == SW_PREFILL && sw_node_is(node, "attention"))
            leave_caches(&r, node);
    }
    logits->is_output = false;
    graph->cache_outputs = graph->outputs.count - 1;
    graph->outputs.at[0] = last_of(&r, output);
    graph->outputs.at[0]->tensor = logits->tensor;
    sw_graph_compact(graph);
    return SW_OK;
}
