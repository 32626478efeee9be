#include "serving/decoder.h"

#include <string.h>

#include "cost/query.h"
#include "graph/footprint.h"
#include "passes/compound.h"
#include "passes/doubts.h"
#include "passes/latent.h"
#include "passes/linears.h"
#include "passes/prepare.h"
#include "passes/serving.h"

/* What a tensor reaches through vector operators alone, as bits. */
enum { TO_LINEAR = 1, TO_NORM_AND_LINEAR = 2, TO_ROUTING = 4 };

typedef struct {
    unsigned reaches;
    int block;
    bool is_split, has_tokens, is_counted;
    int merged[SW_ROW_PRODUCT + 1]; /* by split: 1 + the product that reads this tensor */
} facts;

typedef struct {
    sw_arena *arena;
    sw_decoder *out;
    sw_graph graph;
    int64_t positions;
    facts *of;
    sw_map latent_names;
    SW_VEC(int64_t) latents;
    SW_VEC(sw_served_product) products;
} reader;

/* Adds one to an equal entry's count, or else appends it. */
#define TALLY(arena, list, entry)                                                                  \
    do {                                                                                           \
        int at_ = 0;                                                                               \
        while (at_ < (list).count &&                                                               \
               memcmp(&(list).at[at_].count + 1, &(entry).count + 1, sizeof(entry) - 8) != 0)      \
            at_++;                                                                                 \
        if (at_ == (list).count)                                                                   \
            SW_PUSH(arena, list, entry);                                                           \
        (list).at[at_].count++;                                                                    \
    } while (0)

static int linear_weight(const sw_node *node)
{
    return node->op && node->op->kind == SW_OP_MATMUL ? sw_linear_weight(node) : -1;
}

static int64_t token_width(const reader *r, const sw_node *node)
{
    return sw_shape_elements(&node->shape) / r->positions;
}

static int64_t loop_size(const sw_node *node, int loop)
{
    int64_t size = 1;
    for (int f = 0; f < node->rule.count; f++)
        size *= node->rule.factor[f].loop == loop ? node->rule.factor[f].size : 1;
    return size;
}

/* The pattern is that of the graph before its views are folded. */
static sw_status find_latents(reader *r, sw_error *err)
{
    for (int id = 0, count = r->graph.nodes.count; id < count; id++) {
        const sw_node *node = r->graph.nodes.at[id];
        if (!sw_node_is(node, "attention"))
            continue;
        sw_builder b = {&r->graph, err, node->name, node->module};
        const sw_node *cache = sw_latent_cache(&b, node);
        SW_TRY(b.status);
        if (!cache) {
            sw_warn_if_latent(&r->graph, node);
            continue;
        }
        sw_map_add_name(&r->latent_names, node->name, NULL);
        SW_PUSH(r->graph.arena, r->latents, token_width(r, cache));
    }
    sw_graph_compact(&r->graph);
    return SW_OK;
}

static void find_reaches(reader *r)
{
    for (int id = r->graph.nodes.count - 1; id >= 0; id--) {
        const sw_node *node = r->graph.nodes.at[id];
        const unsigned own = r->of[id].reaches;
        for (int i = 0; i < node->input_count; i++) {
            unsigned *input = &r->of[node->input[i]->id].reaches;
            if (linear_weight(node) >= 0)
                *input |= TO_LINEAR;
            else if (node->op->kind == SW_OP_EXPERTS)
                *input |= i == node->op->router ? TO_ROUTING : 0;
            else if (node->op->unit == SW_VECTOR_UNIT && node->op->kind != SW_OP_SCAN)
                *input |=
                    own |
                    (node->op->kind == SW_OP_NORM && own & TO_LINEAR ? TO_NORM_AND_LINEAR : 0);
        }
    }
}

static sw_served_product product_of(reader *r, const sw_node *node, sw_product_split split)
{
    const int which = linear_weight(node), columns = sw_linear_columns(node, which);
    const sw_node *weight = node->input[which];
    r->of[weight->id].is_counted = true;
    return (sw_served_product){0,
                               split,
                               weight->shape.dim[!columns],
                               weight->shape.dim[columns],
                               sw_value_bytes(weight),
                               weight->storage.type};
}

/* A layer whose result also goes to a scan or an attention is split, whatever else it reaches. */
static void read_linear(reader *r, const sw_node *node, const bool *feeds_mixer)
{
    facts *own = &r->of[node->id], *input = &r->of[node->input[!linear_weight(node)]->id];
    const bool stays_whole =
        own->reaches & TO_ROUTING || (own->reaches & TO_NORM_AND_LINEAR && !feeds_mixer[node->id]);
    const sw_product_split split = input->is_split ? SW_ROW_PRODUCT
                                   : stays_whole   ? SW_WHOLE_PRODUCT
                                                   : SW_COLUMN_PRODUCT;
    const sw_served_product made = product_of(r, node, split);
    sw_served_product *earlier =
        input->merged[split] ? &r->products.at[input->merged[split] - 1] : NULL;
    own->is_split = split == SW_COLUMN_PRODUCT;
    own->block += split == SW_ROW_PRODUCT;
    if (earlier && earlier->type == made.type && earlier->depth == made.depth) {
        earlier->width += made.width;
        return;
    }
    SW_PUSH(r->graph.arena, r->products, made);
    input->merged[split] = r->products.count;
}

static sw_status read_attention(reader *r, const sw_node *node, sw_error *err)
{
    enum { KEY = 1 };
    const sw_shape extents = sw_rule_shape(&node->rule);
    const sw_kernel_query sizes = sw_query_of(node, &extents, false, false);
    const int64_t heads = sizes.batch * sizes.m / r->positions;
    const int latent = sw_map_find_name(&r->latent_names, node->name);
    bool *has_cache = &r->of[node->input[KEY]->id].is_counted;
    if (!node->attributes.triangular || sizes.n != r->positions || !heads)
        return sw_fail(
            err, SW_EINPUT,
            "it is not a decoder: '%s' (%s) mixes positions, and is not causal attention",
            node->name, node->op->name);
    const sw_served_attention made = {0,
                                      heads,
                                      sizes.batch,
                                      sizes.k,
                                      token_width(r, node) / heads,
                                      latent < 0 ? 0 : r->latents.at[latent],
                                      node->attributes.sliding_window,
                                      node->attributes.chunk,
                                      *has_cache};
    *has_cache = true;
    TALLY(r->arena, r->out->attentions, made);
    r->out->layers++;
    return SW_OK;
}

static void read_experts(reader *r, const sw_node *node)
{
    sw_served_experts made = {.experts = node->rule.factor[sw_node_experts(node)].size,
                              .choices = token_width(r, node->input[node->op->router]),
                              .width = token_width(r, node)};
    for (int i = 0; i < node->input_count; i++) {
        const sw_node *stack = node->input[i];
        if (stack->kind != SW_PARAMETER || stack->shape.rank < 3)
            continue;
        const double weights = (double)sw_shape_elements(&stack->shape) / (double)made.experts;
        r->of[stack->id].is_counted = true;
        made.bytes = (made.bytes * made.weights + sw_value_bytes(stack) * weights) /
                     (made.weights + weights);
        made.weights += weights;
        made.type = stack->storage.type;
    }
    TALLY(r->arena, r->out->experts, made);
    r->of[node->id].is_split = false;
    r->of[node->id].block++;
}

static void read_scan(reader *r, const sw_node *node)
{
    enum { DEPTH = 2 }; /* the loop of a state's depth, or of a short convolution's taps */
    const sw_served_scan made = {0, token_width(r, node), loop_size(node, DEPTH), node->op->unit,
                                 sw_node_flops(node) / (double)r->positions};
    TALLY(r->arena, r->out->scans, made);
    r->out->layers += !sw_node_is(node, "short_conv");
}

/* By node id: whether a result reaches a scan, or its gate, with no other product between. */
static const bool *find_scan_inputs(const reader *r)
{
    bool *feeds = SW_NEW(r->graph.arena, bool, r->graph.nodes.count),
         *follows = SW_NEW(r->graph.arena, bool, r->graph.nodes.count);
    SW_EACH_NODE (node, r->graph.nodes)
        for (int i = 0; i < node->input_count && linear_weight(node) < 0; i++)
            follows[node->id] |= node->op->kind == SW_OP_SCAN || follows[node->input[i]->id];
    for (int id = r->graph.nodes.count - 1; id >= 0; id--) {
        const sw_node *node = r->graph.nodes.at[id];
        for (int i = 0; i < node->input_count && linear_weight(node) < 0; i++)
            feeds[node->input[i]->id] |= feeds[id] || follows[id];
    }
    return feeds;
}

static sw_status read_node(reader *r, const sw_node *node, const bool *feeds_scan, sw_error *err)
{
    facts *own = &r->of[node->id];
    own->has_tokens = node->kind == SW_INPUT;
    for (int i = 0; i < node->input_count; i++) {
        own->has_tokens |= r->of[node->input[i]->id].has_tokens;
        own->block = SW_MAX(own->block, r->of[node->input[i]->id].block);
    }
    for (int i = 0; i < node->input_count; i++) /* a sum over the devices ends a split */
        own->is_split |=
            r->of[node->input[i]->id].is_split && r->of[node->input[i]->id].block == own->block;
    if (!node->op || !own->has_tokens)
        return SW_OK;
    if (linear_weight(node) >= 0 && node == sw_head_of(r->graph.outputs.at[0])) {
        r->out->is_tied = r->of[node->input[linear_weight(node)]->id].is_counted ||
                          node->input[linear_weight(node)]->tie;
        r->out->head = product_of(r, node, SW_COLUMN_PRODUCT);
        r->out->head.count = 1;
    } else if (linear_weight(node) >= 0) {
        read_linear(r, node, feeds_scan);
    } else if (sw_node_is(node, "attention")) {
        return read_attention(r, node, err);
    } else if (node->op->kind == SW_OP_EXPERTS) {
        read_experts(r, node);
    } else if (node->op->kind == SW_OP_SCAN) {
        read_scan(r, node);
    } else if (node->op->kind == SW_OP_NORM) {
        r->out->norms++;
        r->out->norm_elements += own->is_split ? 0 : (double)token_width(r, node);
    } else if (node->op->kind == SW_OP_LOOKUP && sw_linear_weight(node) >= 0) {
        const sw_node *table = node->input[sw_linear_weight(node)];
        r->out->table_bytes +=
            r->of[table->id].is_counted
                ? 0
                : (double)sw_shape_elements(&table->shape) * sw_value_bytes(table);
        r->of[table->id].is_counted = true;
    } else if (node->op->unit != SW_VECTOR_UNIT) {
        return sw_fail(err, SW_EINPUT,
                       "'%s' (%s) is no linear layer, attention, scan or mixture that was "
                       "recognised, so an engine's kernel for it is not known",
                       node->name, node->op->name);
    }
    return SW_OK;
}

static sw_status read_graph(reader *r, sw_error *err)
{
    sw_decoder *out = r->out;
    const sw_node *logits = r->graph.outputs.at[0];
    r->of = SW_NEW(r->graph.arena, facts, r->graph.nodes.count);
    find_reaches(r);
    const bool *feeds_scan = find_scan_inputs(r);
    SW_EACH_NODE (node, r->graph.nodes)
        SW_TRY(read_node(r, node, feeds_scan, err));
    if (!out->layers)
        return sw_fail(err, SW_EINPUT, "it is not a decoder: no attention was recognised");
    for (int i = 0; i < r->products.count; i++) {
        TALLY(r->arena, out->products, r->products.at[i]);
        if (r->products.at[i].split == SW_ROW_PRODUCT)
            out->width = SW_MAX(out->width, r->products.at[i].width);
    }
    SW_EACH_NODE (node, r->graph.nodes)
        if (node->kind == SW_PARAMETER && !r->of[node->id].is_counted)
            out->other_bytes += (double)sw_shape_elements(&node->shape) * sw_value_bytes(node);
    out->blocks = r->of[logits->id].block;
    out->dtype =
        (sw_head_of(r->graph.outputs.at[0]) ? sw_head_of(r->graph.outputs.at[0]) : logits)->dtype;
    out->doubts = sw_graph_doubts(r->arena, &r->graph, false);
    return SW_OK;
}

sw_status sw_decoder_read(sw_decoder *out, sw_arena *arena, const sw_model_source *source,
                          const sw_job *job, int64_t positions, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    reader r = {arena, out, .positions = positions, .latent_names = {.arena = scratch}};
    *out = (sw_decoder){0};
    SW_TRY(sw_source_import(&r.graph, scratch, source, job, err));
    SW_TRY_AT(sw_keep_logits(&r.graph, err), err, "%s", source->path);
    SW_TRY_AT(find_latents(&r, err), err, "%s", source->path);
    SW_TRY_AT(sw_graph_prepare(&r.graph, job, err), err, "%s", source->path);
    SW_TRY_AT(read_graph(&r, err), err, "%s", source->path);
    sw_arena_free(scratch);
    return SW_OK;
}
