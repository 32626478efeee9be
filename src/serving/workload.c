#include "serving/workload.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "serving/trace.h"

enum { BATCH, SEQUENCE };
enum { USUAL_PROMPT = 768 }; /* with the tokens that are usually generated, it suits GPT-2 too */

static int find_dim(const sw_job *job, const char *name)
{
    for (int i = 0; i < job->dims.count; i++)
        if (!strcmp(job->dims.at[i].name, name))
            return i;
    return -1;
}

sw_status sw_open_decoder(sw_model_source *source, int dims[2], sw_job *job, sw_arena *arena,
                          const char *path, int64_t positions, sw_error *err)
{
    if (job->train)
        return sw_fail(err, SW_EINPUT, "serving takes no --train");
    SW_TRY(sw_source_open(source, arena, path, err));
    const char *batch = sw_source_size_name(source, BATCH),
               *sequence = sw_source_size_name(source, SEQUENCE);
    if (!batch || !sequence || !strcmp(batch, sequence))
        return sw_fail(err, SW_EINPUT,
                       "%s: serving needs a first input of [batch, sequence], with both sizes "
                       "named and symbolic; export the model with dynamic shapes",
                       path);
    if (find_dim(job, batch) < 0)
        SW_TRY(sw_job_bind(job, arena, batch, 1, err));
    if (positions && find_dim(job, sequence) >= 0)
        return sw_fail(err, SW_EINPUT, "a trace has its own lengths; leave out --dim %s", sequence);
    if (find_dim(job, sequence) < 0)
        SW_TRY(sw_job_bind(job, arena, sequence, positions ? SW_MAX(positions, 2) : USUAL_PROMPT,
                           err));
    dims[BATCH] = find_dim(job, batch);
    dims[SEQUENCE] = find_dim(job, sequence);
    if (job->dims.at[dims[SEQUENCE]].size < 2)
        return sw_fail(err, SW_EINPUT, "give the prompt's length, at least 2, as --dim %s=N",
                       sequence);
    if (job->dims.at[dims[BATCH]].size > SW_MOST_CONCURRENCY)
        return sw_fail(err, SW_EINPUT, "--dim %s: a batch to serve is at most %d", batch,
                       SW_MOST_CONCURRENCY);
    /* A server has no wider copy of a weight that it multiplies in 8 bits. */
    if (job->dtype == SW_FP8 && !job->weights)
        SW_TRY(sw_storage_type_find(&job->weights, "fp8", err));
    return SW_OK;
}

void sw_note_prompt(sw_strings *doubts, sw_arena *arena, const sw_job *given,
                    const sw_model_source *source)
{
    const char *sequence = sw_source_size_name(source, SEQUENCE);
    if (find_dim(given, sequence) < 0)
        SW_PUSH(arena, *doubts,
                sw_format(arena, "Prompts are assumed to have %d tokens. Give yours as --dim %s=N.",
                          USUAL_PROMPT, sequence));
}

static sw_status check_flags(const sw_plan_options *shared, const sw_serve_options *own,
                             sw_error *err)
{
    if (shared->mesh.count || shared->pins.count)
        return sw_fail(err, SW_EINPUT,
                       "an engine takes no --mesh or --pin; give its layout as --recipe tp=N");
    if (own->concurrency && own->rate > 0)
        return sw_fail(err, SW_EINPUT, "give --concurrency or --rate, not both");
    if (own->trace && own->generated)
        return sw_fail(err, SW_EINPUT, "a trace has its own lengths; leave out --generate");
    for (int key = SW_KEY_CP; key < SW_RECIPE_KEYS && shared->has_recipe; key++)
        if (key != SW_KEY_EP && shared->recipe.value[key] != (key == SW_KEY_CP ? 1 : SW_NONE))
            return sw_fail(err, SW_EINPUT,
                           "--recipe: serving has the keys dp, tp, pp and ep, and no %s",
                           sw_recipe_keys[key]);
    return SW_OK;
}

/* Without experts to share, replicas of attention are whole replicas. */
static sw_status take_recipe(sw_workload *w, const sw_recipe *recipe, sw_error *err)
{
    const int *value = recipe->value, devices = sw_network_devices(&w->cluster.network);
    const double needed = (double)value[SW_KEY_DP] * value[SW_KEY_TP] * value[SW_KEY_PP];
    const bool is_dense = !w->decoder.experts.count;
    if (needed > devices)
        return sw_fail(err, SW_EINPUT,
                       "--recipe: dp x tp x pp is %.0f, and the cluster has %d devices", needed,
                       devices);
    w->recipe = (sw_serving_layout){is_dense ? 1 : value[SW_KEY_DP], value[SW_KEY_TP],
                                    value[SW_KEY_PP], value[SW_KEY_EP]};
    w->recipe_replicas = is_dense && value[SW_KEY_DP] > 1 ? value[SW_KEY_DP] : 0;
    const char *reason = sw_refuse_serving_layout(&w->decoder, w->recipe);
    return reason ? sw_fail(err, SW_EINPUT, "--recipe: %s", reason) : SW_OK;
}

static sw_status choose_kind(sw_workload *w, const sw_serve_options *own, const sw_trace *trace,
                             int batch, sw_error *err)
{
    sw_demand *load = &w->load;
    const bool is_given = own->concurrency || own->rate > 0 || trace->has_times;
    if (is_given && batch)
        return sw_fail(
            err, SW_EINPUT,
            "under a load the engine makes its own batches; leave out the batch's --dim");
    load->concurrency = (int)own->concurrency;
    load->rate = own->rate;
    load->kind = own->rate > 0                           ? SW_POISSON
                 : own->concurrency || !trace->has_times ? SW_CLOSED_LOOP
                                                         : SW_REPLAY;
    if (load->kind == SW_REPLAY)
        load->rate = load->count / fmax(load->requests[load->count - 1].arrival, 1);
    if (is_given)
        return SW_OK;
    w->seeks_capacity =
        own->wants_throughput || (!batch && (own->trace || w->first_token > 0 || w->per_token > 0));
    load->kind = w->seeks_capacity ? SW_CLOSED_LOOP : SW_BATCH;
    load->concurrency = batch ? batch : w->seeks_capacity ? SW_MOST_CONCURRENCY : 1;
    return SW_OK;
}

/* NVIDIA's checkpoints in nvfp4 ask for a cache in fp8, and engines obey. */
static sw_dtype usual_cache(const sw_workload *w)
{
    const bool is_nvfp4 = w->job.weights && !strcmp(w->job.weights->name, "nvfp4");
    return w->job.dtype == SW_FP8 || is_nvfp4 ? SW_FP8 : w->decoder.dtype;
}

sw_status sw_workload_open(sw_workload *out, sw_arena *arena, const char *path,
                           const sw_plan_options *shared, const sw_serve_options *own,
                           sw_error *err)
{
    *out = (sw_workload){path,
                         sw_job_copy(arena, &shared->job),
                         .load = {.acceptance = own->acceptance, .seed = (uint64_t)shared->seed},
                         .first_token = own->first_token,
                         .per_token = own->per_token,
                         .price = shared->budget.price};
    sw_model_source source;
    sw_trace trace = {0};
    int dims[2];
    SW_TRY(check_flags(shared, own, err));
    SW_TRY(sw_plan_options_cluster(&out->cluster, arena, shared, err));
    SW_TRY(sw_check_alike(&out->cluster, "serving", err));
    if (own->trace) {
        SW_TRY(sw_trace_read(&trace, arena, own->trace, err));
        sw_demand_set_requests(&out->load, trace.requests.at, trace.requests.count);
    }
    SW_TRY(sw_open_decoder(&source, dims, &out->job, arena, path, out->load.longest, err));
    sw_binding *batch = &out->job.dims.at[dims[BATCH]],
               *sequence = &out->job.dims.at[dims[SEQUENCE]];
    if (sequence->size > 2 * (int64_t)SW_MOST_TOKENS)
        return sw_fail(err, SW_EINPUT, "--dim %s: a prompt has at most %d tokens", sequence->name,
                       2 * SW_MOST_TOKENS);
    if (!own->trace) {
        const int64_t generated = own->generated ? own->generated : SW_USUALLY_GENERATED;
        const sw_served_request only = {0, (int32_t)sequence->size, (int32_t)generated + 1};
        sw_demand_set_requests(&out->load, sw_copy(arena, &only, 1, sizeof only), 1);
    }
    if ((double)own->prefix >= out->load.mean_prompt)
        return sw_fail(err, SW_EINPUT,
                       "--prefix %" PRId64 ": it must be shorter than the prompts, of %.0f tokens",
                       own->prefix, out->load.mean_prompt);
    SW_TRY(choose_kind(out, own, &trace,
                       dims[BATCH] < shared->job.dims.count ? (int)batch->size : 0, err));
    batch->size = 1;
    sequence->size = SW_MAX(out->load.longest, 2);
    SW_TRY(sw_decoder_read(&out->decoder, arena, &source, &out->job, sequence->size, err));
    if (!own->trace)
        sw_note_prompt(&out->decoder.doubts, arena, &shared->job, &source);
    out->model = (sw_served_model){&out->decoder,
                                   &out->cluster,
                                   own->engine ? own->engine : &sw_engines[SW_VLLM],
                                   own->cache ? own->cache : usual_cache(out),
                                   out->job.imbalance,
                                   own->prefix,
                                   (int)own->drafts};
    return shared->has_recipe ? take_recipe(out, &shared->recipe, err) : SW_OK;
}
