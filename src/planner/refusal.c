/* When nothing fits. Each piece of advice is tried before it is given. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "planner/plan.h"
#include "report/words.h"

enum { LARGEST_SHOWN = 5, MOST_DOUBLINGS = 8 };

static bool fits(const sw_plan *plan, const sw_options *options)
{
    sw_arena *scratch = sw_arena_child(plan->arena);
    sw_graph graph;
    sw_cluster cluster;
    sw_request request;
    sw_findings found = {0};
    sw_error ignored; /* what cannot be planned is no advice */
    if (sw_plan_make_graph(&graph, scratch, plan, &options->job, &ignored) == SW_OK &&
        sw_options_cluster(&cluster, scratch, options, &ignored) == SW_OK &&
        sw_plan_request(&request, scratch, &graph, &cluster, options, &ignored) == SW_OK) {
        request.any_fit = true;
        request.report = NULL;
        (void)sw_run_search(&found, scratch, &request, options, &ignored);
    }
    sw_arena_free(scratch);
    return found.fits;
}

static void advise_memory(sw_text *out, double bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB"};
    const int unit = SW_MIN(SW_MAX(ilogb(bytes) / 10, 1), SW_COUNT(units));
    const double tenths = ceil(ldexp(bytes, -10 * unit) * 10);
    sw_text_add(out, "\n  --memory %.0f.%.0f%s", floor(tenths / 10), fmod(tenths, 10),
                units[unit - 1]);
}

/* The mesh's first axis takes the new devices. */
static void advise_devices(sw_text *out, const sw_plan *plan, sw_options options)
{
    int devices = sw_network_devices(&plan->cluster.network);
    for (int i = 0;
         i < MOST_DOUBLINGS && (options.cluster = sw_cluster_doubled(out->arena, options.cluster));
         i++) {
        sw_cluster larger;
        sw_error ignored;
        if (sw_options_cluster(&larger, out->arena, &options, &ignored) != SW_OK)
            return;
        options.mesh.size[0] =
            (int)((int64_t)options.mesh.size[0] * sw_network_devices(&larger.network) / devices);
        devices = sw_network_devices(&larger.network);
        if (!fits(plan, &options))
            continue;
        sw_text_add(out, "\n  --cluster %s", options.cluster);
        if (options.mesh.count)
            sw_text_add(out, " --mesh %s", sw_mesh_text(out->arena, &options.mesh));
        return;
    }
}

/* The largest halving of one size that fits, found by bisection. */
static bool advise_size(sw_text *out, const sw_plan *plan, sw_options options, int dim)
{
    options.job = sw_job_copy(out->arena, &options.job);
    sw_binding *binding = &options.job.dims.at[dim];
    int64_t size = binding->size;
    int too_few = 0, enough = ilogb((double)size);
    binding->size = size >> enough;
    if (!enough || !fits(plan, &options))
        return false;
    while (enough - too_few > 1) {
        int middle = (too_few + enough) / 2;
        binding->size = size >> middle;
        *(fits(plan, &options) ? &enough : &too_few) = middle;
    }
    binding->size = size >> enough;
    sw_text_add(out, "\n  %s", sw_bindings_text(out->arena, &(sw_bindings){binding, 1}, "--dim "));
    return true;
}

/* A smaller batch if that will do; or else any other size. */
static void advise_sizes(sw_text *out, const sw_plan *plan, const sw_options *options)
{
    const char *batch = sw_onnx_size_name(plan->model, 0);
    for (int is_batch = 1; is_batch >= 0; is_batch--)
        for (int i = 0; i < options->job.dims.count; i++)
            if ((batch && !strcmp(options->job.dims.at[i].name, batch)) == is_batch &&
                advise_size(out, plan, *options, i))
                return;
}

/* The quicker of the searches that look further than the one asked for. */
static void advise_search(sw_text *out, const sw_plan *plan, sw_options options)
{
    while (options.method > SW_BEST) {
        options.method--;
        if (fits(plan, &options)) {
            sw_text_add(out, "\n  --search %s", sw_method_names[options.method]);
            return;
        }
    }
}

static int by_falling_size(const void *left, const void *right)
{
    const sw_buffer *a = left, *b = right;
    if (sw_buffer_most_bytes(a) != sw_buffer_most_bytes(b))
        return sw_buffer_most_bytes(a) < sw_buffer_most_bytes(b) ? 1 : -1;
    return a->value->node != b->value->node ? a->value->node->id - b->value->node->id
                                            : (int)a->value->part - (int)b->value->part;
}

static void list_largest(sw_text *out, const sw_plan *plan)
{
    const sw_fused *fused = &plan->estimate.fused;
    sw_buffer *held = SW_NEW(out->arena, sw_buffer, fused->buffers.count);
    int count = 0;
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++)
        if (at->chunk % sw_pipeline_stages(&plan->sharding.pipeline) == plan->estimate.peak.stage &&
            at->first <= plan->estimate.peak.task && plan->estimate.peak.task <= at->last)
            held[count++] = *at;
    qsort(held, (size_t)count, sizeof *held, by_falling_size);
    sw_text_add(out, "Its largest tensors, on one device:\n");
    for (int i = 0; i < SW_MIN(count, LARGEST_SHOWN); i++)
        sw_text_add(out, "  \t\r%s\t%s\t%s\n",
                    sw_show_bytes(out->arena, sw_buffer_most_bytes(&held[i])),
                    sw_value_words(out->arena, held[i].value),
                    sw_value_layout_words(out->arena, held[i].value, &plan->sharding.mesh));
}

sw_status sw_plan_refuse(const sw_plan *plan, const sw_options *options, sw_error *err)
{
    sw_arena *arena = plan->arena;
    const sw_peak *peak = &plan->estimate.peak;
    sw_text why = {.arena = arena}, advice = {.arena = arena};
    sw_text_add(&why, "no plan %s in %s on %s. The smallest found needs %s, on the mesh %s:\n",
                plan->bound == INFINITY ? "fits" : "was found that fits",
                sw_show_bytes(arena, plan->cluster.memory_limit),
                sw_cluster_text(arena, &plan->cluster), sw_show_bytes(arena, peak->bytes),
                sw_sharding_mesh_text(arena, &plan->sharding));
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        if (peak->by_kind[kind] > 0)
            sw_text_add(&why, "  \t\r%s\t%s\n", sw_show_bytes(arena, peak->by_kind[kind]),
                        sw_memory_words[kind]);
    list_largest(&why, plan);
    if (options->pins.count)
        sw_text_add(&why, "It obeys --pin '%s'.\n", sw_join(arena, &options->pins, "' --pin '"));
    advise_memory(&advice, peak->bytes);
    advise_devices(&advice, plan, *options);
    advise_sizes(&advice, plan, options);
    sw_options unpinned = *options;
    unpinned.pins.count = 0;
    if (options->pins.count && fits(plan, &unpinned))
        sw_text_add(&advice, "\n  leaving out the pins");
    sw_options unrestricted = *options;
    unrestricted.framework = NULL;
    if (options->framework && fits(plan, &unrestricted))
        sw_text_add(&advice, "\n  leaving out --for");
    advise_search(&advice, plan, *options);
    /* Long names must not crowd out the advice. */
    return sw_fail(err, SW_EUNMET, "%.3000sAny one of these fits:%s",
                   sw_align_columns(arena, sw_text_string(&why)), sw_text_string(&advice));
}
