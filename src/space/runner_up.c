#include "space/runner_up.h"

#include "plan/offload.h"
#include <math.h>

typedef struct {
    const sw_strategy_graph *sgraph;
    const sw_cluster *cluster;
    const sw_sharding *sharding;
    int site;
    SW_VEC(const sw_link *) links;
} neighbourhood;

static sw_totals totals_with(const neighbourhood *n, const sw_choice *choice)
{
    const sw_strategy_graph *sgraph = n->sgraph;
    sw_totals sum = sw_site_totals(n->cluster, sgraph, n->site, choice);
    for (int i = 0; i < n->links.count; i++) {
        const sw_link *link = n->links.at[i];
        sw_totals term =
            sw_link_totals(n->cluster, sgraph, link,
                           link->from == n->site ? choice : &n->sharding->choice[link->from],
                           link->to == n->site ? choice : &n->sharding->choice[link->to]);
        sum.cost += term.cost;
        sum.memory += term.memory;
    }
    return sum;
}

static bool same(const sw_layout *a, const sw_layout *b)
{
    return !a || !b || sw_layout_equal(a, b);
}

sw_runner_up sw_find_runner_up(sw_arena *arena, const sw_space *space, const sw_cluster *whole,
                               const sw_sharding *sharding, int site)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    const sw_cluster stage = sw_stage_cluster(whole, &sharding->pipeline), *cluster = &stage;
    const sw_choice *own = &sharding->choice[site];
    neighbourhood n = {sgraph, cluster, sharding, site};
    sw_axes_list meshes = sw_list_meshes(arena, &cluster->network, &sharding->mesh);
    sw_runner_up runner_up = {.change.cost = INFINITY};
    if (!meshes.count)
        return runner_up;
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        if (link->from == site || link->to == site)
            SW_PUSH(arena, n.links, link);
    sw_totals now = totals_with(&n, own);
    sw_option_list options = sw_list_choices(arena, space, site, meshes.at, false);
    for (const sw_option *option = options.at; option < options.at + options.count; option++) {
        const bool may_offload =
            sw_offload_levels(sgraph, site, &option->choice, SW_HOST_ALL) >> own->offload & 1;
        const sw_choice *other =
            &(sw_choice){option->choice.layout, option->choice.gradient, option->choice.optimizer,
                         own->recompute, may_offload ? own->offload : SW_ON_DEVICE};
        if (same(own->layout, other->layout) && same(own->gradient, other->gradient) &&
            same(own->optimizer, other->optimizer))
            continue;
        sw_totals then = totals_with(&n, other);
        if (then.cost - now.cost < runner_up.change.cost)
            runner_up = (sw_runner_up){*other, {then.cost - now.cost, then.memory - now.memory}};
    }
    return runner_up;
}
