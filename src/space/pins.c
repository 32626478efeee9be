#include "space/pins.h"

#include <string.h>

#include "cost/anticipate.h"
#include "plan/sharding.h"

typedef struct {
    sw_arena *arena;
    const sw_mesh *mesh;
    const sw_layout **layout; /* these three are by node id */
    const char **by;
    bool *is_pinned;
    sw_error *err;
} pin_context;

static sw_status pin_node(const pin_context *p, const sw_node *node, const char *pin,
                          const char *text)
{
    sw_layout layout;
    SW_TRY(sw_stored_layout_parse(&layout, p->arena, node, text, p->mesh, p->err));
    if (sw_layout_combiner(&layout))
        return sw_fail(p->err, SW_EINPUT, "a pinned layout cannot be partial");
    SW_TRY(sw_check_blocks(&(sw_site){node}, &layout, p->err));
    if (p->is_pinned[node->id] && !sw_layout_equal(&layout, p->layout[node->id]))
        return sw_fail(p->err, SW_EINPUT, "--pin '%s' gives it another layout", p->by[node->id]);
    p->layout[node->id] = sw_layout_keep(p->arena, &layout);
    p->by[node->id] = pin;
    p->is_pinned[node->id] = true;
    return SW_OK;
}

static sw_status apply_pin(const pin_context *p, const sw_graph *graph, const char *pin)
{
    const char *text = strchr(pin, '='), *example = NULL;
    if (!text)
        return sw_fail(p->err, SW_EINPUT,
                       "write a pin as GLOB=LAYOUT, such as '*.q_proj.weight=tp,_'");
    const char *glob = sw_format(p->arena, "%.*s", (int)(text++ - pin), pin);
    if (!p->mesh->count && text[strspn(text, "_, ")])
        return sw_fail(p->err, SW_EINPUT,
                       "a pin names axes of --mesh, so give one, such as --mesh dp=2,tp=4");
    const char *full = sw_graph_glob(graph, glob, ".weight", p->arena);
    bool found = false;
    SW_EACH_NODE (node, graph->nodes) {
        if (node->kind == SW_PARAMETER &&
            (!example || (node->shape.rank > 1 && node->id < graph->nodes.count / 2)))
            example = node->name;
        if (node->kind == SW_CONSTANT || !sw_node_matches(node, full, p->arena))
            continue;
        SW_TRY_AT(pin_node(p, node, pin, text), p->err, "'%s'", node->name);
        found = true;
    }
    if (found)
        return SW_OK;
    return sw_fail(p->err, SW_EINPUT,
                   "no tensor matches '%s'; names are like '%s', and `explain` lists them", glob,
                   example ? example : graph->outputs.at[0]->name);
}

sw_status sw_space_with_pins(sw_space *out, sw_arena *arena, const sw_graph *graph,
                             const sw_cluster *cluster, const sw_strings *pins, const sw_mesh *mesh,
                             sw_error *err)
{
    int count = graph->nodes.count;
    const sw_mesh none = {0};
    pin_context p = {arena,
                     mesh ? mesh : &none,
                     SW_NEW(arena, const sw_layout *, count),
                     SW_NEW(arena, const char *, count),
                     SW_NEW(arena, bool, count),
                     err};
    for (int i = 0; i < pins->count; i++)
        SW_TRY_AT(apply_pin(&p, graph, pins->at[i]), err, "--pin '%s'", pins->at[i]);
    *out = sw_space_make(
        arena,
        sw_anticipate_fusion(arena, sw_strategy_graph_make(arena, graph, p.is_pinned), cluster),
        p.layout);
    return SW_OK;
}
