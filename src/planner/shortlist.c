#include "planner/shortlist.h"

#include <math.h>

/* Even with no tolerance, a harder plan has to gain this share. */
#define LEAST_MARGIN 1e-3
/* What a finer mesh must gain to be listed beside a coarser one. */
#define DISTINCT 0.005

int64_t sw_complexity(const sw_pipeline *pipeline, int microbatches, int axes)
{
    int64_t rank = pipeline->stages > 1 ? 1 + pipeline->schedule : 0;
    rank = rank * 2 + (pipeline->stride > 0);
    rank = rank * 2 + (pipeline->interleave > 1);
    rank = rank * (SW_MAX_AXES + 1) + SW_MAX(axes, 1);
    return rank * 2 + (microbatches > 1);
}

static int count_axes(const sw_mesh *mesh)
{
    int count = 0;
    for (int i = 0; i < mesh->count; i++)
        count += mesh->size[i] > 1;
    return count;
}

typedef struct {
    int count, step[SW_MAX_AXES];
} boundaries;

static void note_axis(boundaries *all, sw_axis axis)
{
    int at = 0;
    while (at < all->count && all->step[at] != axis.step)
        at++;
    if (at == all->count && at < SW_MAX_AXES && axis.size > 1)
        all->step[all->count++] = axis.step;
}

/* An axis that the layouts cut in two counts as two. */
static int64_t complexity_of(const sw_sharding *sharding)
{
    boundaries all = {0};
    for (int i = 0; i < sharding->mesh.count; i++)
        note_axis(&all, sw_mesh_axis(&sharding->mesh, i));
    for (int site = 0; site < sharding->sgraph->sites.count; site++)
        SW_EACH_CUT (cut, sharding->choice[site].layout)
            note_axis(&all, cut->axis);
    return sw_complexity(&sharding->pipeline, sw_graph_microbatches(sharding->sgraph->graph),
                         all.count);
}

static bool has_headroom(const sw_shortlist *list, const sw_finalist *finalist)
{
    return list->request->tolerance == 0 ||
           finalist->peak <= (1 - SW_AMPLE_HEADROOM) * finalist->limit;
}

/* Whether `a` would be picked before `b`, were both fast enough. */
static bool is_preferred(const sw_shortlist *list, const sw_finalist *a, const sw_finalist *b)
{
    if (a->complexity != b->complexity)
        return a->complexity < b->complexity;
    if (has_headroom(list, a) != has_headroom(list, b))
        return has_headroom(list, a);
    return a->seconds < b->seconds;
}

static bool has_axes(const sw_alternative *plan, const sw_pipeline *pipeline, const sw_axes *axes)
{
    bool is_same = sw_pipeline_stages(&plan->pipeline) == sw_pipeline_stages(pipeline) &&
                   count_axes(&plan->mesh) == axes->count;
    for (int i = 0, axis = 0; i < plan->mesh.count && is_same; i++)
        is_same = plan->mesh.size[i] == 1 || plan->mesh.size[i] == axes->axis[axis++].size;
    return is_same;
}

/* Whether each axis of `coarse` is one or more of `fine`'s. */
static bool refines(const sw_alternative *fine, const sw_alternative *coarse)
{
    bool is_finer = sw_pipeline_stages(&fine->pipeline) == sw_pipeline_stages(&coarse->pipeline);
    for (int i = 0; i < coarse->mesh.count && is_finer; i++) {
        is_finer = false;
        for (int j = 0; j < fine->mesh.count; j++)
            is_finer |= sw_mesh_axis(&fine->mesh, j).step == sw_mesh_axis(&coarse->mesh, i).step;
    }
    return is_finer;
}

/* A finer mesh, or another place for the stages, is a plan of its own only if it gains enough. */
static bool makes_redundant(const sw_alternative *kept, const sw_alternative *other)
{
    const bool is_same = refines(kept, other) && kept->pipeline.stride == other->pipeline.stride;
    return refines(other, kept) && (!kept->pipeline.stride || is_same) &&
           kept->seconds <= other->seconds * (is_same ? 1 : 1 + DISTINCT);
}

static void note_mesh(sw_shortlist *list, sw_alternative own)
{
    sw_alternatives *all = &list->by_mesh;
    int at = 0;
    for (int i = 0; i < all->count; i++)
        if (makes_redundant(&all->at[i], &own))
            return;
    for (int i = 0; i < all->count; i++)
        if (!makes_redundant(&own, &all->at[i]))
            all->at[at++] = all->at[i];
    all->count = at;
    SW_PUSH(list->arena, *all, own);
    for (; at && all->at[at - 1].seconds > own.seconds; at--)
        all->at[at] = all->at[at - 1];
    all->at[at] = own;
}

static sw_alternative alternative_of(const sw_finalist *plan)
{
    const sw_pipeline *pipeline = &plan->sharding.pipeline;
    return (sw_alternative){
        plan->sharding.mesh,
        {pipeline->stages, pipeline->interleave, pipeline->schedule, NULL, pipeline->stride},
        sw_graph_microbatches(plan->sharding.sgraph->graph),
        plan->seconds,
        plan->peak};
}

/* The answer may be a finer mesh that gained too little to be listed. */
sw_alternatives sw_shortlist_top(sw_shortlist *list, const sw_finalist *answer)
{
    sw_alternatives top = list->by_mesh;
    if (top.at->seconds > answer->seconds)
        *top.at = alternative_of(answer);
    top.count = SW_MIN(top.count, list->request->top);
    return top;
}

void sw_shortlist_offer(sw_shortlist *list, const sw_sharding *sharding,
                        const sw_baseline_result *result)
{
    const double seconds = result->seconds, peak = result->peak;
    sw_finalist own = {NULL, *sharding, seconds, peak, result->limit, complexity_of(sharding)};
    note_mesh(list, alternative_of(&own));
    list->fastest = fmin(list->fastest, seconds);
    const double most = list->fastest * (1 + fmax(list->request->tolerance, LEAST_MARGIN));
    bool is_worth_keeping = seconds <= most;
    int kept = 0;
    for (sw_finalist *old = list->finalists.at; old < list->finalists.at + list->finalists.count;
         old++) {
        const bool wins = is_preferred(list, &own, old);
        if (old->seconds > most || (wins && seconds <= old->seconds)) {
            sw_arena_free(old->arena);
            continue;
        }
        is_worth_keeping &= wins || seconds < old->seconds;
        list->finalists.at[kept++] = *old;
    }
    list->finalists.count = kept;
    if (!is_worth_keeping)
        return;
    own.arena = sw_arena_child(list->arena);
    own.sharding = sw_sharding_copy(own.arena, sharding);
    SW_PUSH(list->arena, list->finalists, own);
}

const sw_finalist *sw_shortlist_pick(const sw_shortlist *list, double most)
{
    const sw_finalist *best = NULL;
    for (const sw_finalist *at = list->finalists.at;
         at < list->finalists.at + list->finalists.count; at++)
        if (at->seconds <= most && (!best || is_preferred(list, at, best)))
            best = at;
    return best;
}

/* A finer mesh loses its place if a coarser one catches up, so it holds none against others. */
static bool holds_place(const sw_alternatives *all, const sw_alternative *plan)
{
    for (const sw_alternative *other = all->at; other < all->at + all->count; other++)
        if (other != plan && refines(plan, other) && !other->pipeline.stride)
            return false;
    return true;
}

double sw_seconds_to_beat(const sw_shortlist *list, const sw_configuration *config)
{
    const sw_alternatives *all = &list->by_mesh;
    const int top = SW_MAX(list->request->top, 1);
    for (int i = 0, places = 0; i < all->count && top > 1; i++)
        if ((places += holds_place(all, &all->at[i])) == top ||
            has_axes(&all->at[i], &config->pipeline, &config->axes))
            return all->at[i].seconds;
    return top > 1 ? INFINITY : list->fastest;
}
