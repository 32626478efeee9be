/* Plans a decoder's decode step, and then its prefill in matching layouts. */
#include "serving/steps.h"

#include "base/map.h"
#include "cost/anticipate.h"
#include "cost/terms.h"
#include "layout/resize.h"
#include "passes/doubts.h"
#include "passes/prepare.h"
#include "passes/serving.h"
#include "planner/best.h"
#include "planner/choose.h"

/* The prefill may need room that the fastest decode step leaves none of. */
enum { MOST_TRIES = 3 };

typedef struct {
    sw_plan plan;
    sw_nodes caches;
    int64_t batch, positions;
    bool fits;
} step;

static sw_status open_step(step *out, sw_arena *arena, const sw_service_request *request,
                           sw_serving_step kind, sw_error *err)
{
    const sw_plan *base = request->plan;
    sw_plan *plan = &out->plan;
    *plan =
        (sw_plan){.arena = arena, .job = sw_job_copy(arena, &base->job), .cluster = base->cluster};
    plan->job.dims.at[request->batch_dim].size = out->batch;
    plan->job.dims.at[request->sequence_dim].size = out->positions;
    SW_TRY(sw_source_import(&plan->graph, arena, &base->source, &plan->job, err));
    SW_TRY_AT(sw_graph_serve(&out->caches, &plan->graph, kind, err), err, "%s", base->source.path);
    SW_TRY_AT(sw_graph_prepare(&plan->graph, &plan->job, err), err, "%s", base->source.path);
    return SW_OK;
}

static sw_status search_step(step *s, const sw_request *request, sw_error *err)
{
    sw_findings found;
    SW_TRY(sw_search_best(&found, s->plan.arena, request, err));
    s->fits = found.fits;
    s->plan.sharding = found.sharding;
    sw_plan_evaluate(&s->plan);
    return SW_OK;
}

/* A KV cache is placed like a weight, so that the search sees its memory. `pins` is by node id. */
static const sw_space *make_space(const step *s, const sw_layout *const *pins)
{
    sw_arena *arena = s->plan.arena;
    const sw_graph *graph = &s->plan.graph;
    sw_space *space = SW_NEW(arena, sw_space, 1);
    bool *is_placed = SW_NEW(arena, bool, graph->nodes.count);
    for (int id = 0; id < graph->nodes.count; id++)
        is_placed[id] = pins[id] != NULL;
    SW_EACH_NODE (cache, s->caches)
        is_placed[cache->id] = true;
    *space =
        sw_space_make(arena,
                      sw_anticipate_fusion(arena, sw_strategy_graph_make(arena, graph, is_placed),
                                           &s->plan.cluster),
                      pins);
    return space;
}

/* By node id: the layouts in which the step holds its leaves. */
static const sw_layout **leaf_layouts(const sw_plan *plan)
{
    const sw_layout **layouts = SW_NEW(plan->arena, const sw_layout *, plan->graph.nodes.count);
    const sw_program *program = &plan->program;
    for (int i = 0; i < program->code.count; i++)
        if (program->code.at[i].opcode == SW_LOAD) {
            const sw_value *leaf = sw_use_value(program, &program->code.at[i], 0);
            layouts[leaf->node->id] = &leaf->layout;
        }
    return layouts;
}

static int64_t count_batch_parts(const step *decode, const sw_layout *const *held)
{
    int64_t most = 1;
    SW_EACH_NODE (cache, decode->caches) {
        int64_t parts = 1;
        SW_EACH_CUT (cut, held[cache->id])
            parts *= cut->dim == 0 ? cut->axis.size : 1;
        most = SW_MAX(most, parts);
    }
    return SW_MIN(most, decode->batch);
}

/* The output that goes with a decode step's cache is one position of it. */
static int64_t cached_positions(const step *decode, int cache)
{
    return sw_shape_elements(&decode->caches.at[cache]->shape) /
           SW_MAX(1, sw_shape_elements(&decode->plan.graph.outputs.at[1 + cache]->shape));
}

/* Pins for the prefill, by its node ids: the decode step's layouts of the weights and the KV
 * caches. */
static const sw_layout **pins_from_decode(const step *prefill, const step *decode,
                                          const sw_layout *const *held)
{
    sw_arena *arena = prefill->plan.arena;
    const sw_mesh *mesh = &decode->plan.sharding.mesh;
    const sw_layout **pins = SW_NEW(arena, const sw_layout *, prefill->plan.graph.nodes.count);
    const sw_map ids = sw_graph_names(arena, &decode->plan.graph);
    SW_EACH_NODE (node, prefill->plan.graph.nodes) {
        int id = node->kind == SW_PARAMETER ? sw_map_find_name(&ids, node->name) : -1;
        pins[node->id] = id < 0 ? NULL : held[id];
    }
    for (int i = 0; i < prefill->caches.count; i++) {
        const sw_node *read = decode->caches.at[i], *written = prefill->caches.at[i];
        const sw_resizing resizing = {2,
                                      {decode->batch, cached_positions(decode, i)},
                                      {prefill->batch, prefill->positions},
                                      mesh,
                                      mesh->size[0]};
        sw_layout layout =
            sw_layout_resize(held[read->id], &read->shape, &written->shape, &resizing);
        pins[written->id] = sw_layout_keep(arena, &layout);
    }
    return pins;
}

/* A decode step's caches lack the position that it adds, which is counted here. */
static double cache_bytes(const step *s, sw_serving_step kind, const sw_layout *const *layouts)
{
    double bytes = 0;
    for (int i = 0; i < s->caches.count; i++) {
        const sw_node *cache = s->caches.at[i];
        const double own = sw_shard_bytes(cache, layouts ? layouts[cache->id] : &(sw_layout){0});
        bytes += own + (kind == SW_DECODE && own > 0 ? own / (double)cached_positions(s, i) : 0);
    }
    return bytes;
}

static double weight_bytes(const sw_graph *graph)
{
    double bytes = 0;
    SW_EACH_NODE (node, graph->nodes)
        bytes += node->kind == SW_PARAMETER ? sw_shard_bytes(node, &(sw_layout){0}) : 0;
    return bytes;
}

/* The prefill's peak, less its KV caches: it writes those into the batch's, which are counted
 * apart. */
static double peak_without_caches(const step *prefill)
{
    sw_arena *arena = prefill->plan.arena;
    sw_fused fused = prefill->plan.estimate.fused;
    fused.buffers.at =
        sw_copy(arena, fused.buffers.at, (size_t)fused.buffers.count, sizeof *fused.buffers.at);
    for (sw_buffer *at = fused.buffers.at; at < fused.buffers.at + fused.buffers.count; at++)
        if (at->kind == SW_INPUTS_AND_OUTPUTS && at->value->is_output &&
            at->value->node != prefill->plan.graph.outputs.at[0])
            at->element_bytes = 0;
    return sw_fused_peak(arena, &fused).bytes;
}

static sw_status plan_prefill(sw_service *out, const sw_service_request *request,
                              const step *decode, const sw_layout *const *held, sw_error *err)
{
    sw_arena *arena = decode->plan.arena;
    const sw_plan *base = request->plan;
    step prefill = {.batch = count_batch_parts(decode, held),
                    .positions = base->job.dims.at[request->sequence_dim].size};
    SW_TRY(open_step(&prefill, arena, request, SW_PREFILL, err));
    const sw_layout **pins = pins_from_decode(&prefill, decode, held);
    prefill.plan.cluster.memory_limit -= out->cache - cache_bytes(&prefill, SW_PREFILL, pins);
    SW_TRY(search_step(&prefill,
                       &(sw_request){.space = make_space(&prefill, pins),
                                     .cluster = &prefill.plan.cluster,
                                     .mesh = &decode->plan.sharding.mesh,
                                     .is_plain = true,
                                     .most_axes = 1},
                       err));
    out->prompts_at_once = prefill.batch;
    out->prefill_seconds = prefill.plan.estimate.seconds;
    out->peak = SW_MAX(out->peak, out->cache + peak_without_caches(&prefill));
    return SW_OK;
}

static sw_status plan_steps(sw_service *out, sw_arena *scratch, const sw_service_request *request,
                            int most_axes, sw_error *err)
{
    const double limit = request->plan->cluster.memory_limit;
    step decode = {.batch = out->batch,
                   .positions =
                       request->plan->job.dims.at[request->sequence_dim].size + request->generated};
    sw_request search;
    SW_TRY(open_step(&decode, scratch, request, SW_DECODE, err));
    SW_TRY(sw_plan_request(&search, scratch, &decode.plan.graph, &decode.plan.cluster,
                           request->options, err));
    if (search.stages > 1)
        return sw_fail(err, SW_EINPUT,
                       "serving has no pipeline stages, so --mesh can have no axis pp");
    search.space = make_space(&decode, search.space->pins);
    search.most_axes = most_axes;
    search.is_plain = true;
    for (int tries = 0; tries < MOST_TRIES && !out->fits; tries++) {
        SW_TRY(search_step(&decode, &search, err));
        if (tries && !decode.fits)
            break;
        const sw_estimate *estimate = &decode.plan.estimate;
        const sw_layout **held = leaf_layouts(&decode.plan);
        *out = (sw_service){.batch = decode.batch,
                            .mesh = sw_mesh_text(scratch, &decode.plan.sharding.mesh),
                            .decode_seconds = estimate->seconds,
                            .peak = estimate->peak.bytes,
                            .weights = estimate->peak.by_kind[SW_PARAMETERS],
                            .cache = cache_bytes(&decode, SW_DECODE, held),
                            .whole_weights = weight_bytes(&decode.plan.graph),
                            .whole_cache = cache_bytes(&decode, SW_DECODE, NULL)};
        if (!decode.fits)
            break;
        SW_TRY(plan_prefill(out, request, &decode, held, err));
        out->fits = out->peak <= limit;
        decode.plan.cluster.memory_limit = estimate->peak.bytes - (out->peak - limit);
    }
    /* A decode step writes its attention out, and one that is not recognised cannot be served. */
    out->doubts = sw_graph_doubts(scratch, &decode.plan.graph, true);
    return SW_OK;
}

sw_status sw_service_plan(sw_service *out, sw_arena *arena, const sw_service_request *request,
                          int64_t batch, int most_axes, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    *out = (sw_service){.batch = batch};
    sw_status status = plan_steps(out, scratch, request, most_axes, err);
    out->mesh = out->mesh ? sw_format(arena, "%s", out->mesh) : NULL;
    const sw_strings doubts = out->doubts;
    out->doubts = (sw_strings){0};
    for (int i = 0; i < doubts.count; i++)
        SW_PUSH(arena, out->doubts, sw_format(arena, "%s", doubts.at[i]));
    sw_arena_free(scratch);
    return status;
}
