/* Factors the device count into mesh axes of prime size, and merges them again after the search. */
#include "search/primes.h"

#include <string.h>

#include "space/choices.h"

/* The share of the work that may be written with sub-axes, for the sake of fewer axes. */
#define MOST_APART 0.1

/* Adds the primes of the devices from `step` up to `top`, which are those still without an axis. */
static void add_primes(sw_primes *primes, int *top, int step)
{
    for (int prime = 2; *top > step && *top % step == 0;) {
        int left = *top / step;
        prime = prime * prime > left ? left : prime;
        if (left % prime) {
            prime++;
            continue;
        }
        *top /= prime;
        primes->axis[primes->count++] = (sw_axis){*top, prime};
    }
}

sw_primes sw_list_primes(const sw_network *network, const sw_mesh *mesh)
{
    sw_primes primes = {0};
    int top = sw_network_devices(network);
    for (int i = 0; i < (mesh ? mesh->count : 1); i++) {
        int step = mesh ? sw_mesh_axis(mesh, i).step : 1;
        for (int level = network->level_count - 1; level >= 0; level--)
            if (network->level[level].devices % step == 0)
                add_primes(&primes, &top, network->level[level].devices);
        add_primes(&primes, &top, step);
    }
    return primes;
}

void sw_primes_join(sw_primes *primes, sw_axis axis)
{
    int kept = 0;
    bool continues = false;
    for (int i = 0; i < primes->count; i++) {
        sw_axis own = primes->axis[i];
        bool overlaps = !sw_axes_independent(own, axis);
        if (overlaps && continues)
            own.size *= primes->axis[--kept].size;
        primes->axis[kept++] = own;
        continues = overlaps;
    }
    primes->count = kept;
}

/* Seconds of operators' work. */
typedef struct {
    double all, by_use[SW_MAX_AXES][SW_AXIS_USES];
    double apart[SW_MAX_AXES]; /* with another pick than for the prime before */
} work_by_axis;

static void count_work(work_by_axis *t, const sw_primes *primes, const sw_site_move *picks,
                       double seconds)
{
    const sw_split_candidate whole = {.use = SW_REPLICATE}, *before = &whole;
    t->all += seconds;
    for (int i = 0, next = 0; i < primes->count; i++) {
        bool has_pick = next < picks->count && picks->at[next].axis.step == primes->axis[i].step;
        const sw_split_candidate *own = has_pick ? &picks->at[next++].candidate : &whole;
        t->by_use[i][own->use] += seconds;
        t->apart[i] += memcmp(own, before, sizeof *own) != 0 ? seconds : 0;
        before = own;
    }
}

sw_mesh sw_primes_mesh(sw_arena *arena, const sw_primes *primes, const sw_strategy_graph *sgraph,
                       const sw_partial_plan *partial, const sw_round_solver *solver)
{
    int taken[SW_AXIS_USES] = {0};
    sw_mesh mesh = {!primes->count, {"dp"}, {1}};
    work_by_axis t = {0};
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].is_operator)
            count_work(&t, primes, sw_partial_plan_picks(partial, solver, site),
                       sw_partial_plan_seconds(partial, solver, site));
    for (int i = 0; i < primes->count; i++) {
        if (i && t.apart[i] <= MOST_APART * t.all) {
            mesh.size[mesh.count - 1] *= primes->axis[i].size;
            continue;
        }
        mesh.name[mesh.count] = sw_axis_name(arena, t.by_use[i], taken);
        mesh.size[mesh.count++] = primes->axis[i].size;
    }
    return mesh;
}
