#include "serving/load.h"

#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "base/units.h"

/* A run has so many times the requests that are in flight at once, and at least the others. Its
 * first and last share are left out, since the engine is then filling or draining. */
enum { WAVES = 4, FEWEST_IN_A_LOOP = 256, FEWEST_AT_A_RATE = 2000, MOST_AT_A_RATE = 200000 };

/* Like requests that start together would end together for ever, which real ones do not; but
 * neither do they spread evenly. So a loop's first requests end in this many bunches. It is fitted.
 */
enum { BUNCHES = 8 };

const char *const sw_pool_role_names[] = {"both", "prefill", "decode", NULL};

void sw_demand_set_requests(sw_demand *load, const sw_served_request *requests, int count)
{
    double prompts = 0, outputs = 0;
    for (const sw_served_request *at = requests; at < requests + count; at++) {
        prompts += at->prompt;
        outputs += at->output;
        load->longest = SW_MAX(load->longest, (int64_t)at->prompt + at->output - 1);
    }
    load->requests = requests;
    load->count = count;
    load->mean_prompt = prompts / count;
    load->mean_output = outputs / count;
}

double sw_pool_room(const sw_pool *pool)
{
    return sw_cache_room(pool->replica, pool->most_tokens, pool->most_sequences);
}

bool sw_pool_fits(const sw_pool *pool, const sw_demand *load)
{
    return sw_sequence_bytes(pool->replica, (double)load->longest) <= sw_pool_room(pool);
}

static double step_seconds(const void *replica, const sw_step_work *work)
{
    return sw_replica_step_seconds(replica, work);
}

static double sequence_bytes(const void *replica, double positions)
{
    return sw_sequence_bytes(replica, positions);
}

/* For one of the `lanes` batches that a replica's stages have in flight. */
static sw_scheduler scheduler_of(const sw_pool *pool, const sw_demand *load, int lanes)
{
    const sw_served_model *model = &pool->replica->model;
    const sw_engine *engine = model->engine;
    const bool decodes_only = pool->role == SW_DECODE_ONLY,
               has_clients = !decodes_only && load->kind != SW_BATCH;
    double gain = 0;
    for (int i = 0; i <= model->drafts; i++)
        gain += pow(load->acceptance, i);
    return (sw_scheduler){step_seconds,
                          sequence_bytes,
                          pool->replica,
                          pool->replica->layout.dp,
                          pool->most_sequences,
                          pool->most_tokens,
                          sw_pool_room(pool) / lanes,
                          engine->mixes,
                          engine->reserved,
                          engine->lag,
                          has_clients * engine->request,
                          has_clients * engine->request_token,
                          model->prefix - model->prefix % engine->page,
                          model->drafts,
                          gain,
                          decodes_only};
}

typedef struct {
    sw_arena *arena;
    const sw_pool *pool;
    const sw_demand *load;
    sw_scheduler scheduler;
    int engines;
    SW_VEC(double) first_tokens, per_tokens;
    double requests, preemptions, most_cached;
} run;

static sw_served_request as_seen(const run *r, sw_served_request request)
{
    if (r->pool->role == SW_PREFILL_ONLY)
        request.output = 1;
    else if (r->pool->role == SW_DECODE_ONLY)
        request.output = SW_MAX(request.output, 2);
    return request;
}

static sw_served_request *draw(const run *r, int count, double rate)
{
    sw_served_request *all = SW_NEW(r->arena, sw_served_request, count);
    sw_random random = {r->load->seed};
    double now = 0;
    for (int i = 0; i < count; i++) {
        all[i] = as_seen(r, r->load->requests[sw_random_below(&random, r->load->count)]);
        all[i].arrival = now -= rate > 0 ? log1p(-sw_random_unit(&random)) / rate : 0;
    }
    return all;
}

static void simulate(run *r, sw_served_request *all, int count, int concurrency)
{
    const sw_batching_totals totals =
        sw_simulate_batching(r->arena, &r->scheduler, all, count, concurrency);
    r->requests += count;
    r->preemptions += (double)totals.preemptions;
    r->most_cached = fmax(r->most_cached, totals.most_cached);
}

static void record(run *r, const sw_served_request *first, const sw_served_request *end)
{
    for (const sw_served_request *at = first; at < end; at++) {
        const double transfer = r->pool->role == SW_PREFILL_ONLY
                                    ? sw_transfer_seconds(r->pool->replica, at->prompt)
                                    : 0;
        SW_PUSH(r->arena, r->first_tokens, at->first - at->arrival + transfer);
        if (at->output > 1)
            SW_PUSH(r->arena, r->per_tokens, (at->last - at->first) / (at->output - 1));
    }
}

static double latest_end(const sw_served_request *all, int count)
{
    double last = 0;
    for (int i = 0; i < count; i++)
        last = fmax(last, all[i].last);
    return last;
}

static double mean_residence(const sw_served_request *first, const sw_served_request *end)
{
    double sum = 0;
    for (const sw_served_request *at = first; at < end; at++)
        sum += at->last - at->arrival;
    return sum / (double)(end - first);
}

/* Returns one engine's requests a second. */
static double run_closed(run *r, int concurrency, bool records)
{
    const bool is_batch = r->load->kind == SW_BATCH;
    const int count = concurrency * (is_batch ? 1 : SW_MAX(WAVES, FEWEST_IN_A_LOOP / concurrency)),
              edge = is_batch ? 0 : concurrency;
    sw_served_request *all = draw(r, count, 0);
    for (int i = 0; i < edge; i++)
        all[i].output = (int32_t)ceil((double)all[i].output *
                                      (floor((double)i * BUNCHES / edge) + 1) / BUNCHES);
    simulate(r, all, count, concurrency);
    if (records)
        record(r, all + edge, all + count - edge);
    return concurrency /
           (is_batch ? latest_end(all, count) : mean_residence(all + edge, all + count - edge));
}

/* Some engines have one request more than the others. The latencies are those of the majority. */
static void run_concurrency(sw_performance *out, run *r)
{
    const int total = r->load->concurrency, each = total / r->engines, fuller = total % r->engines;
    const bool most_are_fuller = 2 * fuller * (each + 1) >= total;
    const double more = fuller ? run_closed(r, each + 1, most_are_fuller) : 0,
                 fewer = each ? run_closed(r, each, !most_are_fuller) : 0;
    out->concurrency = total;
    out->requests_per_s = r->load->kind == SW_BATCH && fuller
                              ? total * more / (each + 1)
                              : fuller * more + (r->engines - fuller) * fewer;
}

/* The run is made again, longer, once it has shown how many are in flight. */
static void run_poisson(sw_performance *out, run *r)
{
    const double rate = r->load->rate / r->engines;
    for (int count = FEWEST_AT_A_RATE, tries = 0;; tries++) {
        sw_served_request *all = draw(r, count, rate);
        const int edge = count / (2 * WAVES);
        simulate(r, all, count, 0);
        const double in_flight = rate * mean_residence(all + edge, all + count - edge),
                     enough = fmin(4 * WAVES * in_flight, MOST_AT_A_RATE);
        if (tries || count >= enough) {
            record(r, all + edge, all + count - edge);
            out->concurrency = in_flight * r->engines;
            out->requests_per_s = r->load->rate;
            return;
        }
        count = (int)enough;
    }
}

static void run_replay(sw_performance *out, run *r, int most_requests)
{
    const sw_demand *load = r->load;
    const int most = most_requests ? most_requests : load->count;
    sw_served_request *own = SW_NEW(r->arena, sw_served_request, load->count / r->engines + 1);
    double end = 0, residence = 0;
    int engine = 0;
    for (; engine < SW_MIN(r->engines, load->count) && r->requests < most; engine++) {
        int count = 0;
        for (int i = engine; i < load->count && count < most; i += r->engines)
            own[count++] = as_seen(r, load->requests[i]);
        simulate(r, own, count, 0);
        record(r, own, own + count);
        residence += count * mean_residence(own, own + count);
        end = fmax(end, latest_end(own, count));
    }
    const double scale = (double)SW_MIN(r->engines, load->count) / engine;
    out->requests_per_s = scale * r->requests / end;
    out->concurrency = scale * residence / end;
}

static sw_latencies latencies_of(double *all, int count)
{
    if (!count)
        return (sw_latencies){0};
    qsort(all, (size_t)count, sizeof *all, sw_ascending);
    return (sw_latencies){all[count / 2], all[(int)(0.9 * count)], all[(int)(0.99 * count)]};
}

sw_performance sw_pool_outcome(sw_arena *parent, const sw_pool *pool, const sw_demand *load,
                               int most_requests)
{
    /* A pipeline has fewer batches in flight than stages, if caches or requests are too few. */
    const bool is_open = load->kind == SW_POISSON || load->kind == SW_REPLAY;
    const double fitting =
                     sw_pool_room(pool) / sw_sequence_bytes(pool->replica, (double)load->longest),
                 wanted = is_open ? INFINITY : ceil((double)load->concurrency / pool->replicas);
    const int lanes = (int)fmin(pool->replica->layout.pp, fmin(fitting, wanted));
    run r = {sw_arena_child(parent), pool, load, scheduler_of(pool, load, lanes),
             pool->replicas * lanes};
    sw_performance out = {0};
    if (!is_open)
        run_concurrency(&out, &r);
    else if (load->kind == SW_POISSON)
        run_poisson(&out, &r);
    else
        run_replay(&out, &r, most_requests);
    out.first_token = latencies_of(r.first_tokens.at, r.first_tokens.count);
    out.per_token = latencies_of(r.per_tokens.at, r.per_tokens.count);
    out.tokens_per_s = out.requests_per_s * load->mean_output;
    out.preemptions = r.preemptions / r.requests;
    out.most_cached = lanes * r.most_cached;
    sw_arena_free(r.arena);
    return out;
}
