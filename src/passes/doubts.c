#include "passes/doubts.h"

#include <string.h>

#include "passes/unrecognised.h"

/* The text without what tells one layer's names from another's: numbers, and how they are joined
 * on. The Python package marks the layers that it copies with "_plus". */
static const char *unnumbered(sw_arena *arena, const char *text)
{
    sw_text out = {.arena = arena};
    while (*text)
        if (sw_starts_with(text, "_plus"))
            text += strlen("_plus");
        else if (strchr("0123456789_#", *text))
            text++;
        else
            sw_text_add_bytes(&out, text++, 1);
    return sw_text_string(&out);
}

/* The first of each set of texts that differ only in their numbers, and how many there are. */
static sw_strings without_repeats(sw_arena *arena, const sw_strings *texts)
{
    sw_map seen = {.arena = arena};
    sw_strings firsts = {0};
    int *repeats = SW_NEW(arena, int, texts->count);
    for (int i = 0; i < texts->count; i++) {
        const char *key = unnumbered(arena, texts->at[i]);
        bool is_new;
        repeats[sw_map_add_name(&seen, key, &is_new)]++;
        if (is_new)
            SW_PUSH(arena, firsts, sw_format(arena, "%s", texts->at[i]));
    }
    for (int i = 0; i < firsts.count; i++)
        if (repeats[i] > 1)
            firsts.at[i] =
                sw_format(arena, "%s (and %d more like it)", firsts.at[i], repeats[i] - 1);
    return firsts;
}

static const char *name_first(sw_arena *arena, const sw_nodes *nodes)
{
    const sw_node *node = nodes->at[0];
    return sw_format(arena, "'%s'%s%s%s", node->name, *node->module ? " in " : "", node->module,
                     nodes->count > 1 ? sw_format(arena, " (and %d more)", nodes->count - 1) : "");
}

static void add_unknown(sw_strings *out, sw_arena *arena, const sw_graph *graph)
{
    sw_map types = {.arena = arena};
    sw_nodes *by_type = SW_NEW(arena, sw_nodes, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        if (!sw_node_is_unruled(node))
            continue;
        const int type = sw_map_add_name(&types, node->unknown_type, NULL);
        SW_PUSH(arena, by_type[type], node);
    }
    for (int i = 0; i < types.keys.count; i++)
        SW_PUSH(arena, *out,
                sw_format(arena,
                          "The operator %s, at %s, is unknown, so it is replicated and its time is "
                          "a guess. Export it as standard operators.",
                          by_type[i].at[0]->unknown_type, name_first(arena, &by_type[i])));
}

static void add_bounded(sw_strings *out, sw_arena *arena, const sw_graph *graph)
{
    const sw_strings bounds = without_repeats(arena, &graph->at_bound);
    for (int i = 0; i < bounds.count; i++)
        SW_PUSH(arena, *out,
                sw_format(arena,
                          "A size that depends on data is planned at its upper bound: %s. Time and "
                          "memory may be less; for exact figures, export with a fixed size.",
                          bounds.at[i]));
}

static void add_unrecognised(sw_strings *out, sw_arena *arena, const sw_graph *graph,
                             bool stores_scores)
{
    static const char remedy[] =
        "Take time and memory as too high, or export them in one of the forms in the manual's "
        "page on experts.";
    const sw_unrecognised found = sw_find_unrecognised(arena, graph);
    if (found.softmaxes.count && !stores_scores)
        SW_PUSH(arena, *out,
                sw_format(arena,
                          "The attention at %s was not recognised, so its scores are stored, which "
                          "a fused kernel avoids. If you run one, export it as ONNX's Attention, "
                          "or with only a scale and a mask around the softmax.",
                          name_first(arena, &found.softmaxes)));
    if (found.gathers.count)
        SW_PUSH(arena, *out,
                sw_format(arena,
                          "The experts at %s were not recognised, so their weights are gathered "
                          "for each token. %s",
                          name_first(arena, &found.gathers), remedy));
    if (found.routers.count)
        SW_PUSH(arena, *out,
                sw_format(arena,
                          "The experts chosen at %s were not recognised, so every expert runs on "
                          "every token. %s",
                          name_first(arena, &found.routers), remedy));
    if (found.scans.count)
        SW_PUSH(arena, *out,
                sw_format(arena,
                          "The scan at %s was not recognised, so its states are stored, which a "
                          "fused kernel avoids. Take time and memory as too high, or write it as "
                          "in the manual's page on scans.",
                          name_first(arena, &found.scans)));
}

sw_strings sw_graph_doubts(sw_arena *arena, const sw_graph *graph, bool stores_scores)
{
    sw_strings doubts = without_repeats(arena, &graph->warnings);
    add_unknown(&doubts, arena, graph);
    add_bounded(&doubts, arena, graph);
    add_unrecognised(&doubts, arena, graph, stores_scores);
    return doubts;
}
