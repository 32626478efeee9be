#include "passes/documents.h"

#include <inttypes.h>

static int64_t size_from_end(const sw_node *node, int place)
{
    return node->shape.dim[node->shape.rank - place];
}

static bool is_causal_self_attention(const sw_node *node)
{
    return node->op->kind == SW_OP_ATTENTION && node->attributes.triangular &&
           size_from_end(node, 2) == size_from_end(node->input[1], 1);
}

/* A document is a chunk. A model's own chunks start again with each document. */
static sw_status keep_within(sw_node *attention, int64_t length, sw_error *err)
{
    sw_attributes *own = &attention->attributes;
    if (length >= size_from_end(attention, 2))
        return SW_OK;
    if (own->chunk && own->chunk < length && length % own->chunk)
        return sw_fail(err, SW_EINPUT,
                       "--document must be a multiple of the chunk of '%s', %" PRId64
                       ", or shorter",
                       attention->name, own->chunk);
    own->chunk = own->chunk ? SW_MIN(own->chunk, length) : length;
    own->causal = true;
    return SW_OK;
}

sw_status sw_pack_documents(sw_graph *graph, int64_t length, sw_error *err)
{
    const sw_node *crossing = NULL;
    bool has_causal = false;
    sw_graph_compact(graph); /* a pattern leaves a copy of each attention behind */
    SW_EACH_NODE (node, graph->nodes) {
        if (node->kind != SW_OPERATOR)
            continue;
        if (is_causal_self_attention(node)) {
            has_causal = true;
            SW_TRY(keep_within(node, length, err));
        } else if (!crossing &&
                   (node->op->kind == SW_OP_ATTENTION || node->op->kind == SW_OP_SCAN)) {
            crossing = node;
        }
    }
    if (!has_causal)
        return sw_fail(err, SW_EINPUT,
                       "--document needs causal attention, and none was recognised in this model");
    if (crossing)
        SW_PUSH(graph->arena, graph->warnings,
                sw_format(graph->arena,
                          "Only causal attention is kept within a document, so '%s' (%s) and its "
                          "like still see all of their sequence. If they should not, take their "
                          "results as different, and any such attention's time as too high.",
                          crossing->name, crossing->op->name));
    return SW_OK;
}
