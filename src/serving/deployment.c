#include "serving/deployment.h"

#include <math.h>

/* Two pools need a router and a transfer, so they must be better by this much. */
#define SPLIT_GAIN 1.05

/* The most of its capacity that a random load may take: beyond it, queues grow very long. */
#define BUSIEST 0.95

enum { SAMPLED_REQUESTS = 20000 };

int sw_deployment_devices(const sw_deployment *d)
{
    int devices = 0;
    for (const sw_pool *pool = d->pool; pool < d->pool + d->pool_count; pool++)
        devices += pool->replica ? sw_pool_devices(pool) : 0;
    return devices;
}

static double merit(const sw_workload *w, const sw_deployment *d)
{
    const double devices = sw_deployment_devices(d), handicap = d->pool_count > 1 ? SPLIT_GAIN : 1;
    if (w->seeks_capacity)
        return d->outcome.tokens_per_s / devices / handicap;
    if (w->load.kind == SW_CLOSED_LOOP)
        return d->outcome.tokens_per_s;
    return w->load.kind == SW_BATCH ? -d->outcome.per_token.median : -devices * handicap;
}

static void consider(sw_deployment *best, const sw_workload *w, const sw_deployment *other)
{
    bool is_better = other->pool_count && !best->pool_count;
    if (!other->pool_count || is_better) {
        /* there is nothing to compare */
    } else if (!sw_deployment_serves(best) || !sw_deployment_serves(other)) {
        is_better = fmax(other->miss, other->overload) < fmax(best->miss, best->overload);
    } else {
        const double gain = merit(w, other) - merit(w, best);
        is_better = gain > 0 ||
                    (gain == 0 && other->outcome.per_token.median < best->outcome.per_token.median);
    }
    if (is_better)
        *best = *other;
}

static int most_replicas(const sw_workload *w, const sw_replica *replica)
{
    return w->recipe_replicas
               ? w->recipe_replicas
               : sw_network_devices(&w->cluster.network) / sw_replica_devices(replica->layout);
}

static sw_deployment simulated(sw_arena *arena, const sw_workload *w, const sw_pool *pool,
                               int most_requests)
{
    if (!sw_pool_fits(pool, &w->load))
        return (sw_deployment){0};
    sw_deployment made = {1, {*pool}, sw_pool_outcome(arena, pool, &w->load, most_requests)};
    made.miss = sw_limits_miss(w, pool->role, &made.outcome);
    return made;
}

/* A recipe keeps the engine's own size of step, unless that misses the limits. */
static void serve_concurrency(sw_deployment_search *s, sw_arena *arena)
{
    const sw_workload *w = &s->workload;
    for (int size = -1;
         size < 0 || (sw_step_sizes[size] && !(w->recipe.dp && sw_deployment_serves(&s->best)));
         size++)
        for (int i = 0; i < s->replicas.count; i++) {
            const sw_replica *replica = s->replicas.at[i];
            const sw_pool pool = sw_pool_make(
                w, replica, SW_BOTH_PHASES, SW_MIN(most_replicas(w, replica), w->load.concurrency),
                w->load.concurrency, size < 0 ? 0 : sw_step_sizes[size]);
            const sw_deployment made = simulated(arena, w, &pool, 0);
            consider(&s->best, w, &made);
        }
}

static sw_deployment replicated(const sw_operating_point *point, int replicas)
{
    sw_deployment made = {1, {point->pool}, point->outcome, point->miss};
    made.pool->replicas = replicas;
    made.outcome.requests_per_s *= replicas;
    made.outcome.tokens_per_s *= replicas;
    made.outcome.concurrency *= replicas;
    return made;
}

/* The slower pool sets the rate. Each one's latency is that at its own, which is no better. */
static sw_deployment joined(const sw_workload *w, const sw_deployment *prefill,
                            const sw_deployment *decode)
{
    if (!prefill->pool_count || !decode->pool_count ||
        sw_deployment_devices(prefill) + sw_deployment_devices(decode) >
            sw_network_devices(&w->cluster.network))
        return (sw_deployment){0};
    sw_deployment both = {2,
                          {*prefill->pool, *decode->pool},
                          decode->outcome,
                          fmax(prefill->miss, decode->miss),
                          fmax(prefill->overload, decode->overload)};
    sw_performance *outcome = &both.outcome;
    outcome->first_token = prefill->outcome.first_token;
    outcome->requests_per_s = fmin(outcome->requests_per_s, prefill->outcome.requests_per_s);
    outcome->tokens_per_s = outcome->requests_per_s * w->load.mean_output;
    outcome->concurrency =
        outcome->concurrency * outcome->requests_per_s / decode->outcome.requests_per_s +
        outcome->requests_per_s * outcome->first_token.median;
    return both;
}

static void pair_pools(sw_deployment_search *s, const sw_operating_point *prefill,
                       const sw_operating_point *decode)
{
    const sw_workload *w = &s->workload;
    const int devices = sw_network_devices(&w->cluster.network);
    const double ratio = decode->outcome.requests_per_s / prefill->outcome.requests_per_s;
    for (int decoders = devices / sw_pool_devices(&decode->pool); decoders > 0; decoders--)
        for (int more = 0; more < 2; more++) {
            const sw_deployment first = replicated(
                                    prefill,
                                    (int)fmin(fmax(floor(ratio * decoders) + more, 1), devices)),
                                second = replicated(decode, decoders),
                                both = joined(w, &first, &second);
            if (both.outcome.concurrency <= w->load.concurrency)
                consider(&s->best, w, &both);
        }
}

static bool may_split(const sw_workload *w)
{
    return !w->recipe.dp && sw_network_devices(&w->cluster.network) > 1 && w->load.mean_output > 1;
}

static void seek_capacity(sw_deployment_search *s, sw_arena *arena)
{
    const sw_workload *w = &s->workload;
    for (const sw_curve *at = s->curves.at; at != s->curves.at + s->curves.count; at++) {
        const sw_deployment made = replicated(at->best, most_replicas(w, at->best->pool.replica));
        consider(&s->best, w, &made);
    }
    if (!may_split(w))
        return;
    const sw_curves prefills = sw_trace_curves(arena, w, &s->replicas, SW_PREFILL_ONLY),
                    decodes = sw_trace_curves(arena, w, &s->replicas, SW_DECODE_ONLY);
    for (int i = 0; i < prefills.count; i++)
        for (int k = 0; k < decodes.count; k++)
            pair_pools(s, prefills.at[i].best, decodes.at[k].best);
}

static double capacity_of(const sw_curve *curve)
{
    double most = 0;
    for (int i = 0; i < curve->points.count; i++)
        most = fmax(most, curve->points.at[i].outcome.requests_per_s);
    return curve->best->pool.role == SW_PREFILL_ONLY ? most : BUSIEST * most;
}

/* A step has room for twice the mean of the requests, since they come at random. */
static sw_deployment at_rate(sw_arena *arena, const sw_workload *w, const sw_curve *curve,
                             int replicas, int most_requests)
{
    const sw_pool *own = &curve->best->pool;
    const sw_serving_layout layout = own->replica->layout;
    const sw_pool pool = sw_pool_make(
        w, own->replica, own->role, replicas,
        2.0 * (double)own->most_sequences * replicas * layout.dp * layout.pp, own->most_tokens);
    sw_deployment made = simulated(arena, w, &pool, most_requests);
    const double share = w->load.rate / (replicas * capacity_of(curve));
    made.overload = share > 1 && w->load.kind == SW_POISSON ? share : 0;
    return made;
}

/* From `replicas` up, to no more than `most`. */
static sw_deployment enough_replicas(sw_arena *arena, const sw_workload *w, const sw_curve *curve,
                                     int replicas, int most, int most_requests)
{
    for (;; replicas = SW_MIN(replicas + 1 + replicas / 16, most)) {
        const sw_deployment made = at_rate(arena, w, curve, replicas, most_requests);
        if (!made.pool_count || sw_deployment_serves(&made) || replicas >= most)
            return made;
    }
}

/* Layouts are compared on a part of a long trace, and the best is then given all of it. */
static sw_deployment fewest_devices(sw_arena *arena, const sw_workload *w, const sw_curves *curves)
{
    sw_deployment best = {0};
    const sw_curve *chosen = NULL;
    for (const sw_curve *at = curves->at; at != curves->at + curves->count; at++) {
        const int size = sw_pool_devices(&at->best->pool),
                  all = most_replicas(w, at->best->pool.replica),
                  most = sw_deployment_serves(&best)
                             ? SW_MIN(all, sw_deployment_devices(&best) / size)
                             : all;
        const double rate = fmin(capacity_of(at), at->best->outcome.requests_per_s / BUSIEST),
                     least =
                         w->recipe_replicas || at->best->miss > 1 ? all : ceil(w->load.rate / rate);
        if (least > most && sw_deployment_serves(&best))
            continue;
        const sw_deployment before = best,
                            made = enough_replicas(arena, w, at, (int)fmin(least, most), most,
                                                   SAMPLED_REQUESTS);
        consider(&best, w, &made);
        chosen = best.pool->replica != before.pool->replica ||
                         best.outcome.concurrency != before.outcome.concurrency
                     ? at
                     : chosen;
    }
    if (!chosen || w->load.kind != SW_REPLAY || w->load.count <= SAMPLED_REQUESTS)
        return best;
    return enough_replicas(arena, w, chosen, best.pool->replicas,
                           most_replicas(w, chosen->best->pool.replica), 0);
}

static void serve_rate(sw_deployment_search *s, sw_arena *arena)
{
    const sw_workload *w = &s->workload;
    s->best = fewest_devices(arena, w, &s->curves);
    if (!may_split(w))
        return;
    const sw_curves prefills = sw_trace_curves(arena, w, &s->replicas, SW_PREFILL_ONLY),
                    decodes = sw_trace_curves(arena, w, &s->replicas, SW_DECODE_ONLY);
    const sw_deployment prefill = fewest_devices(arena, w, &prefills),
                        decode = fewest_devices(arena, w, &decodes),
                        both = joined(w, &prefill, &decode);
    consider(&s->best, w, &both);
}

sw_status sw_deployment_find(sw_deployment_search *out, sw_arena *arena, const char *model_path,
                             const sw_plan_options *shared, const sw_serve_options *own,
                             sw_error *err)
{
    const sw_workload *w = &out->workload;
    *out = (sw_deployment_search){0};
    SW_TRY(sw_workload_open(&out->workload, arena, model_path, shared, own, err));
    out->replicas = sw_list_replicas(arena, w);
    const bool is_open = w->load.kind == SW_POISSON || w->load.kind == SW_REPLAY;
    if (is_open || w->seeks_capacity || own->output)
        out->curves = sw_trace_curves(arena, w, &out->replicas, SW_BOTH_PHASES);
    (is_open ? serve_rate : w->seeks_capacity ? seek_capacity : serve_concurrency)(out, arena);
    return SW_OK;
}
