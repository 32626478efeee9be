#include "serving/serve.h"

#include <math.h>

#include "serving/workload.h"

enum { MOST_GUESSES = 2, SMALLER_BATCHES = 3 };

enum { MOST_AXES = 2 };

typedef struct {
    sw_arena *arena;
    sw_service_request request;
    SW_VEC(sw_service) tried;
} batch_search;

/* Whether a batch fits is decided on the user's mesh, or else on one of a single axis, which can
 * shard everything and is quick to search. */
static sw_status try_batch(sw_service *out, batch_search *s, int64_t batch, sw_error *err)
{
    for (int i = 0; i < s->tried.count; i++)
        if (s->tried.at[i].batch == batch) {
            *out = s->tried.at[i];
            return SW_OK;
        }
    SW_TRY(sw_service_plan(out, s->arena, &s->request, batch, 1, err));
    SW_PUSH(s->arena, s->tried, *out);
    return SW_OK;
}

/* The batch at which memory would run out, were the weights and the KV caches sharded evenly. */
static double guess_largest(const batch_search *s, const sw_service *known)
{
    const sw_cluster *cluster = &s->request.plan->cluster;
    double devices = sw_network_devices(&cluster->network);
    double others = known->peak - known->weights - known->cache;
    return (devices * (cluster->memory_limit - others) - known->whole_weights) /
           (known->whole_cache / (double)known->batch);
}

/* A batch that fits, where one more does not; or 0. Each try is two searches, so it guesses first,
 * then takes ever longer steps, and bisects once it has gone too far. */
static sw_status find_largest(int64_t *out, batch_search *s, sw_error *err)
{
    int64_t fits = 0, too_many = SW_LARGEST_SERVED_BATCH + 1;
    double next = 1;
    for (int tries = 0; too_many - fits > 1; tries++) {
        sw_service last;
        SW_TRY(try_batch(&last, s,
                         (int64_t)fmin(fmax(next, (double)fits + 1), (double)too_many - 1), err));
        *(last.fits ? &fits : &too_many) = last.batch;
        double stride = fmin(ldexp(1, tries - MOST_GUESSES), (double)(too_many - fits) / 2);
        next = tries < MOST_GUESSES ? guess_largest(s, &last)
                                    : (double)last.batch + (last.fits ? stride : -stride);
    }
    *out = fits;
    return SW_OK;
}

double sw_tokens_a_second(const sw_service_request *request, const sw_service *service)
{
    double batch = (double)service->batch, generated = (double)request->generated;
    double prefills = ceil(batch / (double)service->prompts_at_once);
    return batch * (generated + 1) /
           (prefills * service->prefill_seconds + generated * service->decode_seconds);
}

/* The batch of highest throughput. The largest may force slow layouts, so a few smaller ones
 * compete with it. */
static sw_status find_best_throughput(sw_service *out, batch_search *s, int64_t most, sw_error *err)
{
    int devices = sw_network_devices(&s->request.plan->cluster.network);
    SW_TRY(try_batch(out, s, most, err));
    for (int i = 0; i <= SMALLER_BATCHES; i++) {
        int64_t batch = most * (SMALLER_BATCHES + 1 - i) / (SMALLER_BATCHES + 1);
        sw_service other;
        SW_TRY(try_batch(&other, s, SW_MAX(batch < devices ? batch : batch - batch % devices, 1),
                         err));
        if (other.fits && (!out->fits || sw_tokens_a_second(&s->request, &other) >
                                             sw_tokens_a_second(&s->request, out)))
            *out = other;
    }
    return SW_OK;
}

static sw_status try_other_meshes(sw_service *best, batch_search *s, bool wants_throughput,
                                  sw_error *err)
{
    const sw_plan_options *options = s->request.options;
    sw_service other;
    if (options->mesh.count || sw_network_devices(&s->request.plan->cluster.network) < 4)
        return SW_OK;
    SW_TRY(sw_service_plan(&other, s->arena, &s->request, best->batch, MOST_AXES, err));
    if (other.fits && (wants_throughput ? sw_tokens_a_second(&s->request, &other) >=
                                              sw_tokens_a_second(&s->request, best)
                                        : other.decode_seconds <= best->decode_seconds))
        *best = other;
    return SW_OK;
}

static sw_status open_decoder(sw_plan *plan, sw_service_request *request, const char *path,
                              sw_error *err)
{
    int dims[2];
    plan->job = sw_job_copy(plan->arena, &request->options->job);
    SW_TRY(sw_plan_options_cluster(&plan->cluster, plan->arena, request->options, err));
    SW_TRY(sw_check_alike(&plan->cluster, "serving", err));
    SW_TRY(sw_open_decoder(&plan->source, dims, &plan->job, plan->arena, path, 0, err));
    request->batch_dim = dims[0];
    request->sequence_dim = dims[1];
    return SW_OK;
}

sw_status sw_serving_plan(sw_serving *out, sw_arena *arena, const char *model_path,
                          const sw_plan_options *options, const sw_serve_options *goal,
                          sw_error *err)
{
    sw_plan *plan = sw_plan_new(arena);
    batch_search s = {
        arena,
        {plan, options, .generated = goal->generated ? goal->generated : SW_USUALLY_GENERATED}};
    sw_service *service = &out->service;
    SW_TRY(open_decoder(plan, &s.request, model_path, err));
    out->request = s.request;
    const bool has_batch = s.request.batch_dim < options->job.dims.count;
    SW_TRY(try_batch(service, &s, plan->job.dims.at[s.request.batch_dim].size, err));
    SW_TRY(find_largest(&out->largest, &s, err));
    if (goal->wants_throughput && out->largest)
        SW_TRY(find_best_throughput(
            service, &s, has_batch ? SW_MIN(service->batch, out->largest) : out->largest, err));
    if (service->fits)
        SW_TRY(try_other_meshes(service, &s, goal->wants_throughput, err));
    sw_note_prompt(&service->doubts, arena, &options->job, &plan->source);
    return SW_OK;
}
