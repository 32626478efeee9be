#include "passes/canonical.h"

static void add_copy(sw_graph *out, sw_node **copies, const sw_node *node)
{
    sw_node *copy = copies[node->id] = sw_copy(out->arena, node, 1, sizeof *node);
    copy->id = out->nodes.count;
    for (int i = 0; i < node->input_count; i++)
        copy->input[i] = copies[node->input[i]->id];
    SW_PUSH(out->arena, out->nodes, copy);
}

/* Copies `root` after its inputs. It has a stack of its own, since a chain may be as long as the
 * graph. */
static void copy_from(sw_graph *out, sw_node **copies, sw_node *root, sw_nodes *pending)
{
    if (!copies[root->id])
        SW_PUSH(out->arena, *pending, root);
    while (pending->count) {
        const sw_node *node = pending->at[pending->count - 1];
        int next = 0;
        while (next < node->input_count && copies[node->input[next]->id])
            next++;
        if (next < node->input_count) {
            SW_PUSH(out->arena, *pending, node->input[next]);
            continue;
        }
        add_copy(out, copies, node);
        pending->count--;
    }
}

sw_node **sw_graph_canonical(sw_graph *out, sw_arena *arena, const sw_graph *graph)
{
    sw_node **copies = SW_NEW(arena, sw_node *, graph->nodes.count);
    sw_nodes pending = {0};
    *out = (sw_graph){.arena = arena, .optimizer = graph->optimizer};
    SW_EACH_NODE (output, graph->outputs) {
        copy_from(out, copies, output, &pending);
        SW_PUSH(arena, out->outputs, copies[output->id]);
    }
    SW_EACH_NODE (node, graph->nodes)
        copy_from(out, copies, node, &pending);
    SW_EACH_NODE (copy, out->nodes)
        copy->tie = copy->tie ? copies[copy->tie->id] : NULL;
    out->loss = graph->loss ? copies[graph->loss->id] : NULL;
    return copies;
}
