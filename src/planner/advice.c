/* Searches for more memory, a larger cluster, a looser option or a lighter job under which a model
 * fits. */
#include "planner/advice.h"

#include <math.h>
#include <string.h>

#include "passes/adapters.h"
#include "planner/choose.h"

enum { MOST_DOUBLINGS = 8, USUAL_RANK = 16 };

/* On more devices, a whole search for each change would take too long. */
enum { MOST_DEVICES_TO_SEARCH = 8 };

typedef struct {
    const sw_plan *plan;
    sw_arena *arena;
    sw_advice all;
} adviser;

typedef struct {
    bool fits;
    double seconds;
    unsigned offloads; /* that the plan uses */
    bool is_first_fit;
} trial;

static trial search(const sw_plan *plan, const sw_plan_options *options, bool wants_best)
{
    sw_arena *scratch = sw_arena_child(plan->arena);
    sw_plan other = {scratch, plan->source, .job = options->job};
    sw_request request;
    sw_findings found = {0};
    sw_error ignored; /* what cannot be planned is no advice */
    trial result = {0};
    if (options->framework)
        other.job.stack = sw_stack_over(other.job.stack, &options->framework->stack);
    if (sw_source_graph(&other.graph, scratch, &plan->source, &other.job, &ignored) != SW_OK ||
        sw_plan_options_cluster(&other.cluster, scratch, options, &ignored) != SW_OK) {
        sw_arena_free(scratch);
        return result;
    }
    sw_choose_kernels(&other.cluster, scratch, &other.graph);
    if (sw_plan_request(&request, scratch, &other.graph, &other.cluster, options, &ignored) ==
        SW_OK) {
        request.any_fit = result.is_first_fit =
            !wants_best || sw_network_devices(&other.cluster.network) > MOST_DEVICES_TO_SEARCH;
        request.report = NULL;
        request.top = 0;
        result.fits =
            sw_run_search(&found, scratch, &request, options, &ignored) == SW_OK && found.fits;
    }
    if (result.fits && wants_best) {
        other.sharding = found.sharding;
        sw_plan_evaluate(&other);
        result.seconds = other.estimate.seconds;
        result.offloads = sw_sharding_offloads(&other.sharding);
    }
    sw_arena_free(scratch);
    return result;
}

static bool fits(const sw_plan *plan, const sw_plan_options *options)
{
    return search(plan, options, false).fits;
}

/* Most changes that do not fit are refused at once by the quicker search. */
static trial try_change(const adviser *a, const sw_plan_options *options)
{
    const bool is_small = sw_network_devices(&a->plan->cluster.network) <= MOST_DEVICES_TO_SEARCH;
    return !is_small || fits(a->plan, options) ? search(a->plan, options, true) : (trial){0};
}

static bool offer(adviser *a, trial tried, bool alters_result, const char *text)
{
    if (tried.fits)
        SW_PUSH(a->arena, a->all,
                (sw_change){text, alters_result, tried.seconds, tried.is_first_fit});
    return tried.fits;
}

/* Rounded up to a tenth of its unit. */
static const char *size_text(sw_arena *arena, double bytes)
{
    static const char *const units[] = {"KiB", "MiB", "GiB"};
    const int unit = SW_MIN(SW_MAX(ilogb(bytes) / 10, 1), SW_COUNT(units));
    const double tenths = ceil(ldexp(bytes, -10 * unit) * 10);
    return sw_format(arena, "%.0f.%.0f%s", floor(tenths / 10), fmod(tenths, 10), units[unit - 1]);
}

/* The smallest plan is its own trial. */
static void advise_memory(adviser *a)
{
    const sw_estimate *smallest = &a->plan->estimate;
    sw_strings flags = {0};
    if (smallest->peak.bytes > smallest->memory_limit)
        SW_PUSH(a->arena, flags,
                sw_format(a->arena, "--memory %s", size_text(a->arena, smallest->peak.bytes)));
    if (smallest->host.bytes > smallest->host.limit)
        SW_PUSH(a->arena, flags,
                sw_format(a->arena, "--host-memory %s", size_text(a->arena, smallest->host.bytes)));
    offer(a, (trial){flags.count > 0, smallest->seconds, .is_first_fit = true}, false,
          sw_join(a->arena, &flags, " "));
}

/* Doubles the cluster until the model fits. The mesh's first axis takes the new devices. */
static void advise_devices(adviser *a, sw_plan_options options)
{
    int devices = sw_network_devices(&a->plan->cluster.network);
    for (int i = 0;
         i < MOST_DOUBLINGS && (options.cluster = sw_cluster_doubled(a->arena, options.cluster));
         i++) {
        sw_cluster larger;
        sw_error ignored;
        if (sw_plan_options_cluster(&larger, a->arena, &options, &ignored) != SW_OK)
            return;
        options.mesh.size[0] =
            (int)((int64_t)options.mesh.size[0] * sw_network_devices(&larger.network) / devices);
        devices = sw_network_devices(&larger.network);
        if (offer(a, try_change(a, &options), false,
                  sw_format(a->arena, "--cluster %s%s%s", options.cluster,
                            options.mesh.count ? " --mesh " : "",
                            options.mesh.count ? sw_mesh_text(a->arena, &options.mesh) : "")))
            return;
    }
}

/* Allows one more kind at a time, in the order of their usual cost. `flags` come before them. */
static bool advise_offloads(adviser *a, sw_plan_options options, const char *flags)
{
    static const unsigned steps[] = {SW_HOST_OPTIMIZER, SW_HOST_ACTIVATIONS, SW_HOST_PARAMETERS};
    unsigned useful = options.framework ? options.framework->offloads : SW_HOST_ALL;
    if (options.job.lora.rank ||
        !sw_updates_on_host(sw_optimizer_or_default(options.job.optimizer)))
        useful &= ~SW_HOST_OPTIMIZER;
    if (!options.job.train)
        useful &= SW_HOST_PARAMETERS;
    const unsigned given = options.offloads;
    for (int i = 0; i < SW_COUNT(steps); i++) {
        if (!(steps[i] & useful & ~options.offloads))
            continue;
        options.offloads |= steps[i];
        trial tried = try_change(a, &options);
        sw_plan_options fewer = options;
        fewer.offloads = given | tried.offloads;
        if (tried.fits && fewer.offloads != options.offloads && fewer.offloads) {
            const trial again = search(a->plan, &fewer, true);
            options = again.fits ? fewer : options;
            tried = again.fits ? again : tried;
        }
        if (offer(a, tried, *flags,
                  sw_format(a->arena, "%s%s--offload %s", flags, *flags ? " " : "",
                            sw_offloads_text(a->arena, options.offloads))))
            return true;
    }
    return false;
}

/* The largest halving of one size that fits, found by bisection. */
static bool advise_size(adviser *a, sw_plan_options options, int dim)
{
    options.job = sw_job_copy(a->arena, &options.job);
    sw_binding *binding = &options.job.dims.at[dim];
    int64_t size = binding->size;
    int too_few = 0, enough = ilogb((double)size);
    binding->size = size >> enough;
    if (!enough || !fits(a->plan, &options))
        return false;
    while (enough - too_few > 1) {
        int middle = (too_few + enough) / 2;
        binding->size = size >> middle;
        *(fits(a->plan, &options) ? &enough : &too_few) = middle;
    }
    binding->size = size >> enough;
    return offer(a, search(a->plan, &options, true), true,
                 sw_bindings_text(a->arena, &(sw_bindings){binding, 1}, "--dim "));
}

/* A smaller batch if that will do; or else any other size. */
static void advise_sizes(adviser *a, const sw_plan_options *options)
{
    const char *batch = sw_source_size_name(&a->plan->source, 0);
    for (int is_batch = 1; is_batch >= 0; is_batch--)
        for (int i = 0; i < options->job.dims.count; i++)
            if ((batch && !strcmp(options->job.dims.at[i].name, batch)) == is_batch &&
                advise_size(a, *options, i))
                return;
}

/* The quicker of the searches that look further than the one asked for. */
static void advise_search(adviser *a, sw_plan_options options)
{
    while (options.method > SW_BEST) {
        options.method--;
        if (offer(a, try_change(a, &options), false,
                  sw_format(a->arena, "--search %s", sw_method_names[options.method])))
            return;
    }
}

static bool has_adapters(const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        if (sw_is_adapter(node))
            return true;
    return false;
}

static void advise_optimizers(adviser *a, sw_plan_options options)
{
    static const char *const names[] = {"adamw-8bit", "adamw-bf16"};
    sw_error unused;
    if (sw_optimizer_or_default(options.job.optimizer) != sw_optimizer_or_default(NULL))
        return;
    for (int i = 0; i < SW_COUNT(names); i++) {
        (void)sw_optimizer_find(&options.job.optimizer, names[i], &unused);
        offer(a, try_change(a, &options), true, sw_format(a->arena, "--optimizer %s", names[i]));
    }
}

/* Adapters first, since only frozen weights can be narrow. Each step is taken only if those before
 * it were not enough. */
static void advise_weights(adviser *a, sw_plan_options options)
{
    static const char *const served[] = {"fp8", "int4", NULL}, *const tuned[] = {"nf4", NULL};
    sw_strings flags = {0};
    sw_error unused;
    if (options.job.train && !has_adapters(&a->plan->graph)) {
        options.job.lora = (sw_lora){USUAL_RANK};
        SW_PUSH(a->arena, flags, sw_format(a->arena, "--lora %d", USUAL_RANK));
        if (offer(a, try_change(a, &options), true, *flags.at))
            return;
    }
    const int count = flags.count;
    for (const char *const *name = options.job.train ? tuned : served;
         *name && !a->plan->job.weights; name++) {
        (void)sw_storage_type_find(&options.job.weights, *name, &unused);
        flags.count = count;
        SW_PUSH(a->arena, flags, sw_format(a->arena, "--weights %s", *name));
        if (offer(a, try_change(a, &options), true, sw_join(a->arena, &flags, " ")))
            return;
    }
    if (flags.count)
        advise_offloads(a, options, sw_join(a->arena, &flags, " "));
}

sw_advice sw_plan_advise(const sw_plan *plan, const sw_plan_options *options)
{
    adviser a = {plan, plan->arena};
    sw_plan_options unpinned = *options, unrestricted = *options;
    unpinned.pins.count = 0;
    unrestricted.framework = NULL;
    advise_memory(&a);
    advise_devices(&a, *options);
    advise_offloads(&a, *options, "");
    if (options->pins.count)
        offer(&a, try_change(&a, &unpinned), false, "leaving out the pins");
    if (options->framework)
        offer(&a, try_change(&a, &unrestricted), false, "leaving out --for");
    advise_search(&a, *options);
    advise_sizes(&a, options);
    if (options->job.train && !has_adapters(&plan->graph))
        advise_optimizers(&a, *options);
    advise_weights(&a, *options);
    return a.all;
}
