#include "serving/curves.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_TENSOR = 16, MOST_STAGES = 8, MOST_SEQUENCES = 2048, FEWEST_TOKENS = 256 };
enum { BISECTIONS = 5, RETRIED = 4, SATURATING = 16 };

const int64_t sw_step_sizes[] = {512, 2048, 8192, 32768, 0};

static void add_replica(sw_arena *arena, sw_replicas *all, const sw_workload *w,
                        sw_serving_layout layout)
{
    if (sw_refuse_serving_layout(&w->decoder, layout))
        return;
    sw_replica *made = SW_NEW(arena, sw_replica, 1);
    sw_replica_price(made, &w->model, layout);
    SW_PUSH(arena, *all, made);
}

static bool divides_experts(const sw_decoder *decoder, int groups)
{
    for (int i = 0; i < decoder->experts.count; i++)
        if (decoder->experts.at[i].experts % groups)
            return false;
    return true;
}

/* Stages of a replica lie within nodes, or have whole ones. */
static bool is_aligned(const sw_network *network, int devices)
{
    const int node = network->level[0].devices;
    return devices <= node ? node % devices == 0 || node == sw_network_devices(network)
                           : devices % node == 0;
}

sw_replicas sw_list_replicas(sw_arena *arena, const sw_workload *w)
{
    const int devices = sw_network_devices(&w->cluster.network);
    const bool has_experts = w->decoder.experts.count;
    sw_replicas all = {0};
    if (w->recipe.dp) {
        add_replica(arena, &all, w, w->recipe);
        return all;
    }
    for (int pp = 1; pp <= SW_MIN(devices, MOST_STAGES); pp++)
        for (int tp = 1; tp <= SW_MIN(devices / pp, MOST_TENSOR); tp++)
            for (int dp = 1; dp <= (has_experts ? devices / pp / tp : 1); dp *= 2) {
                const int stage = dp * tp;
                if (!is_aligned(&w->cluster.network, stage) || (pp & (pp - 1) && devices % pp) ||
                    (dp > 1 && (pp > 1 || (tp > 1 && w->model.engine->has_plain_replicas))))
                    continue;
                if (stage <= MOST_TENSOR)
                    add_replica(arena, &all, w, (sw_serving_layout){dp, tp, pp, 1});
                if (has_experts && stage > 1 && divides_experts(&w->decoder, stage))
                    add_replica(arena, &all, w, (sw_serving_layout){dp, tp, pp, stage});
            }
    return all;
}

double sw_limits_miss(const sw_workload *w, sw_pool_role role, const sw_performance *outcome)
{
    return fmax(
        w->first_token > 0 && role != SW_DECODE_ONLY ? outcome->first_token.median / w->first_token
                                                     : 0,
        w->per_token > 0 && role != SW_PREFILL_ONLY ? outcome->per_token.median / w->per_token : 0);
}

sw_pool sw_pool_make(const sw_workload *w, const sw_replica *replica, sw_pool_role role,
                     int replicas, double concurrency, int64_t tokens)
{
    const sw_serving_layout layout = replica->layout;
    const double each = ceil(concurrency / replicas / layout.pp / layout.dp);
    sw_pool pool = {replica, role, replicas, (int64_t)fmin(fmax(each, 1), MOST_SEQUENCES),
                    tokens ? tokens : sw_engine_tokens(w->model.engine, &w->cluster, layout.dp)};
    /* No more run at once than the memory holds prompts, and the logits of more would only waste
     * it. */
    const double room = sw_cache_room(replica, FEWEST_TOKENS, 1),
                 fitting = room / sw_sequence_bytes(replica, w->load.mean_prompt);
    pool.most_sequences = (int64_t)fmax(
        fmin((double)pool.most_sequences, w->load.count > 1 ? 4 * fitting : fitting), 1);
    while (!tokens && pool.most_tokens > FEWEST_TOKENS && !sw_pool_fits(&pool, &w->load))
        pool.most_tokens /= 2;
    while (pool.most_sequences > 1 && !sw_pool_fits(&pool, &w->load))
        pool.most_sequences /= 2;
    pool.most_tokens = SW_MAX(pool.most_tokens, pool.most_sequences * (1 + w->model.drafts));
    return pool;
}

typedef struct {
    sw_arena *arena;
    const sw_workload *w;
    const sw_replica *replica;
    sw_pool_role role;
    int64_t tokens;
    sw_curve curve;
} tracer;

/* At a concurrency, or else at a rate with room for that many. NULL if it does not fit. */
static const sw_operating_point *add_point(tracer *t, int concurrency, double rate)
{
    sw_demand load = t->w->load;
    sw_operating_point point = {sw_pool_make(t->w, t->replica, t->role, 1, concurrency, t->tokens)};
    if (!sw_pool_fits(&point.pool, &load))
        return NULL;
    load.kind = rate > 0 ? SW_POISSON : SW_CLOSED_LOOP;
    load.concurrency = concurrency;
    load.rate = rate;
    point.outcome = sw_pool_outcome(t->arena, &point.pool, &load, 0);
    point.miss = sw_limits_miss(t->w, t->role, &point.outcome);
    SW_PUSH(t->arena, t->curve.points, point);
    return &t->curve.points.at[t->curve.points.count - 1];
}

/* Doubles the concurrency until the caches are full, and bisects where the limits stop being met.
 */
static void vary_concurrency(tracer *t)
{
    const sw_demand *load = &t->w->load;
    const sw_serving_layout layout = t->replica->layout;
    const sw_pool least = sw_pool_make(t->w, t->replica, t->role, 1, 1, t->tokens);
    const int unit = layout.dp * layout.pp,
              replicas = sw_network_devices(&t->w->cluster.network) / sw_replica_devices(layout);
    const double fitting = sw_pool_room(&least) / layout.pp /
                           sw_sequence_bytes(t->replica, load->mean_prompt + load->mean_output / 2),
                 allowed = t->w->seeks_capacity ? load->concurrency : SW_MOST_CONCURRENCY;
    const int most = (int)fmax(fmin(fmin(fitting, MOST_SEQUENCES), allowed / replicas / unit), 1);
    int meets = 0, misses = 0;
    for (int each = 1, done = 0; done < most; done = each, each = SW_MIN(2 * each, most)) {
        const sw_operating_point *point = add_point(t, each * unit, 0);
        if (!point)
            break;
        meets = point->miss <= 1 ? each : meets;
        misses = point->miss <= 1 ? 0 : misses ? misses : each;
    }
    for (int i = 0; i < BISECTIONS && meets && misses > meets + 1; i++) {
        const int middle = (meets + misses) / 2;
        const sw_operating_point *point = add_point(t, middle * unit, 0);
        *(point && point->miss <= 1 ? &meets : &misses) = middle;
    }
}

/* Prompts reach a pool of their own at random, so it must be left some slack. */
static void vary_rate(tracer *t)
{
    static const double shares[] = {0.9, 0.8, 0.65, 0.5, 0.3, 0.1};
    const int many = (int)fmax(SATURATING, 2 * (double)sw_step_sizes[2] / t->w->load.mean_prompt) *
                     t->replica->layout.dp * t->replica->layout.pp;
    const sw_operating_point *point = add_point(t, SW_MIN(many, SW_MOST_CONCURRENCY), 0);
    const double most = point ? point->outcome.requests_per_s : 0;
    t->curve.points.count = 0;
    for (int i = 0; i < SW_COUNT(shares) && point && (!i || point->miss > 1); i++)
        point = add_point(t, many, shares[i] * most);
}

static double worth(const sw_operating_point *point)
{
    return point->miss > 1 ? -point->miss
                           : point->outcome.requests_per_s / sw_pool_devices(&point->pool);
}

static int by_concurrency(const void *left, const void *right)
{
    const double a = ((const sw_operating_point *)left)->outcome.concurrency,
                 b = ((const sw_operating_point *)right)->outcome.concurrency;
    return (a > b) - (a < b);
}

static void add_curve(sw_curves *all, tracer t)
{
    (t.role == SW_PREFILL_ONLY ? vary_rate : vary_concurrency)(&t);
    if (!t.curve.points.count)
        return;
    qsort(t.curve.points.at, (size_t)t.curve.points.count, sizeof *t.curve.points.at,
          by_concurrency);
    for (const sw_operating_point *at = t.curve.points.at;
         at < t.curve.points.at + t.curve.points.count; at++)
        if (!t.curve.best || worth(at) > worth(t.curve.best))
            t.curve.best = at;
    SW_PUSH(t.arena, *all, t.curve);
    for (int i = all->count - 1; i && worth(all->at[i].best) > worth(all->at[i - 1].best); i--) {
        all->at[i] = all->at[i - 1];
        all->at[i - 1] = t.curve;
    }
}

sw_curves sw_trace_curves(sw_arena *arena, const sw_workload *w, const sw_replicas *replicas,
                          sw_pool_role role)
{
    sw_curves all = {0};
    sw_pool best[RETRIED];
    const bool may_pipeline = role != SW_DECODE_ONLY || !w->model.engine->decodes_in_one_stage;
    for (int i = 0; i < replicas->count; i++)
        if (may_pipeline || replicas->at[i]->layout.pp == 1)
            add_curve(&all, (tracer){arena, w, replicas->at[i], role,
                                     role == SW_DECODE_ONLY ? *sw_step_sizes : 0});
    const int count = role == SW_DECODE_ONLY ? 0 : SW_MIN(all.count, RETRIED);
    for (int i = 0; i < count; i++)
        best[i] = all.at[i].best->pool;
    for (int i = 0; i < count; i++)
        for (const int64_t *tokens = sw_step_sizes; *tokens; tokens++)
            if (*tokens != best[i].most_tokens)
                add_curve(&all, (tracer){arena, w, best[i].replica, role, *tokens});
    return all;
}
