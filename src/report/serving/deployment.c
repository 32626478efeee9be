#include "report/serving/deployment.h"

#include <inttypes.h>
#include <math.h>

#include "base/units.h"
#include "report/warnings.h"

static const char *layout_text(sw_arena *arena, sw_serving_layout layout)
{
    const int sizes[] = {layout.dp, layout.tp, layout.pp, layout.ep};
    sw_strings keys = {0};
    for (int i = 0; i < SW_COUNT(sizes); i++)
        if (sizes[i] > 1)
            SW_PUSH(arena, keys, sw_format(arena, "%cp=%d", "dtpe"[i], sizes[i]));
    return keys.count ? sw_join(arena, &keys, ",") : "tp=1";
}

static const char *pools_text(sw_arena *arena, const sw_deployment *d)
{
    static const char *const roles[] = {"", " to prefill", " to decode"};
    sw_strings parts = {0};
    for (const sw_pool *at = d->pool; at < d->pool + d->pool_count; at++)
        SW_PUSH(arena, parts,
                sw_format(arena, "%s of %s%s", sw_show_counted(arena, at->replicas, "replica"),
                          layout_text(arena, at->replica->layout), roles[at->role]));
    return sw_join(arena, &parts, ", and ");
}

static const char *load_text(sw_arena *arena, const sw_workload *w)
{
    const sw_demand *load = &w->load;
    const char *how =
        load->kind == SW_REPLAY
            ? sw_format(arena, "a trace of %s over %s",
                        sw_show_counted(arena, load->count, "request"),
                        sw_show_seconds(arena, load->requests[load->count - 1].arrival))
        : load->kind == SW_POISSON ? sw_format(arena, "%g requests a second", load->rate)
        : w->seeks_capacity        ? "as many requests as it can take"
        : load->kind == SW_BATCH   ? sw_format(arena, "a batch of %d", load->concurrency)
                                   : sw_format(arena, "%s at a time",
                                               sw_show_counted(arena, load->concurrency, "request"));
    return sw_format(arena, "%s, with %s%.0f tokens in and %.0f out", how,
                     load->count > 1 ? "a mean of " : "", load->mean_prompt, load->mean_output);
}

static double million_cost(const sw_workload *w, const sw_deployment *d)
{
    return w->price * sw_deployment_devices(d) / 3600 / d->outcome.tokens_per_s * 1e6;
}

/* Sequences of the mean final length whose caches fit at once, in one replica. */
static double fitting_sequences(const sw_workload *w, const sw_pool *pool)
{
    return pool->replica->layout.dp *
           floor(sw_pool_room(pool) /
                 sw_sequence_bytes(pool->replica, w->load.mean_prompt + w->load.mean_output - 1));
}

static sw_strings list_warnings(sw_arena *arena, const sw_deployment_search *s)
{
    const sw_workload *w = &s->workload;
    const sw_performance *outcome = &s->best.outcome;
    sw_strings all = sw_list_warnings(arena, &w->decoder.doubts, &w->cluster);
    if (w->load.kind == SW_REPLAY && s->best.pool_count && w->load.count > 100 &&
        outcome->requests_per_s < w->load.rate / 2)
        SW_PUSH(arena, all,
                "The trace is served in over twice its own span. Check the unit of its times, or "
                "add devices.");
    if (w->cluster.network.level[0].topology != SW_SWITCH /* as only other makers' presets have */)
        SW_PUSH(arena, all,
                "Engines are priced as they run on NVIDIA's GPUs. The only runs that we have of "
                "another device, an MI300X in 2024, took two to eight times as long.");
    if (w->seeks_capacity && w->load.count > 1)
        SW_PUSH(arena, all,
                "The trace has no column of times, such as time_s, so only its lengths are used.");
    if (outcome->preemptions > 0.05)
        SW_PUSH(arena, all,
                sw_format(arena,
                          "The cache fills, so there are %.0f preemptions in 100 requests, and "
                          "engines differ most there. Try --cache fp8, or more devices.",
                          100 * outcome->preemptions));
    return all;
}

static void set_latencies(sw_arena *arena, json_t *root, const char *stem, const sw_latencies *own)
{
    sw_json_set(arena, root, sw_format(arena, "%s_s", stem), sw_json_number(own->median));
    sw_json_set(arena, root, sw_format(arena, "%s_p90_s", stem), sw_json_number(own->p90));
    sw_json_set(arena, root, sw_format(arena, "%s_p99_s", stem), sw_json_number(own->p99));
}

static void set_whole(sw_arena *arena, json_t *root, const char *key, double value)
{
    sw_json_set(arena, root, key,
                value < 0x1p62 ? json_integer(llround(value)) : sw_json_number(value));
}

static void add_pool(sw_arena *arena, json_t *pools, const sw_pool *pool)
{
    const sw_serving_layout layout = pool->replica->layout;
    json_t *own = sw_json_append(arena, pools, json_object());
    sw_json_set(arena, own, "role", json_string(sw_pool_role_names[pool->role]));
    set_whole(arena, own, "replicas", pool->replicas);
    set_whole(arena, own, "dp", layout.dp);
    set_whole(arena, own, "tp", layout.tp);
    set_whole(arena, own, "pp", layout.pp);
    set_whole(arena, own, "ep", layout.ep);
    set_whole(arena, own, "max_sequences", (double)pool->most_sequences);
    set_whole(arena, own, "max_tokens", (double)pool->most_tokens);
}

/* The memory is that of the pool that decodes. */
static json_t *figures_of(sw_arena *arena, const sw_deployment_search *s)
{
    const sw_workload *w = &s->workload;
    const sw_deployment *d = &s->best;
    const sw_pool *last = &d->pool[d->pool_count - 1];
    const sw_strings warnings = list_warnings(arena, s);
    const double length = w->load.mean_prompt + w->load.mean_output - 1;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "engine", json_string(w->model.engine->name));
    sw_json_set(arena, root, "mesh", json_string(layout_text(arena, last->replica->layout)));
    set_whole(arena, root, "devices", sw_deployment_devices(d));
    json_t *pools = sw_json_set(arena, root, "pools", json_array());
    for (int i = 0; i < d->pool_count; i++)
        add_pool(arena, pools, &d->pool[i]);
    set_whole(arena, root, "batch", d->outcome.concurrency);
    set_whole(arena, root, "largest_batch", last->replicas * fitting_sequences(w, last));
    set_latencies(arena, root, "time_to_first_token", &d->outcome.first_token);
    set_latencies(arena, root, "time_per_token", &d->outcome.per_token);
    sw_json_set(arena, root, "tokens_per_s", sw_json_number(d->outcome.tokens_per_s));
    sw_json_set(arena, root, "requests_per_s", sw_json_number(d->outcome.requests_per_s));
    sw_json_set(arena, root, "preemptions_per_request", sw_json_number(d->outcome.preemptions));
    if (w->price > 0)
        sw_json_set(arena, root, "cost_per_million_tokens", sw_json_number(million_cost(w, d)));
    set_whole(arena, root, "cache_bytes_per_token",
              sw_whole_cache_bytes(&w->model, length) / length);
    set_whole(arena, root, "cache_bytes", sw_pool_room(last));
    set_whole(arena, root, "weight_bytes", last->replica->weights);
    set_whole(arena, root, "peak_memory_bytes",
              (1 - w->model.engine->held_back) * w->cluster.memory_limit - sw_pool_room(last) +
                  d->outcome.most_cached);
    set_whole(arena, root, "memory_limit_bytes", w->cluster.memory_limit);
    sw_add_warnings(arena, root, &warnings);
    return root;
}

static void write_latencies(sw_text *out, const char *name, const sw_latencies *own, double limit)
{
    sw_arena *arena = out->arena;
    sw_text_add(out, "%s\t\r%s\t\r%s\t\r%s\t\r%s\n", name, sw_show_seconds(arena, own->median),
                sw_show_seconds(arena, own->p90), sw_show_seconds(arena, own->p99),
                limit > 0 ? sw_show_seconds(arena, limit) : "");
}

static void write_others(sw_text *out, const sw_deployment_search *s)
{
    enum { SHOWN = 6 };
    sw_arena *arena = out->arena;
    for (int i = 0, shown = 0; i < s->curves.count && shown < SHOWN && s->replicas.count > 1; i++) {
        const sw_operating_point *at = s->curves.at[i].best;
        bool is_new = at->miss <= 1;
        for (int k = 0; k < i; k++)
            is_new &= s->curves.at[k].best->pool.replica != at->pool.replica;
        if (!is_new)
            continue;
        if (!shown++)
            sw_text_add(out, "\nOne replica, at its fullest\t\rRequests\t\rFirst token\t\rPer "
                             "token\t\rTokens/s a device\n");
        sw_text_add(out, "%s\t\r%.0f\t\r%s\t\r%s\t\r%.0f\n",
                    layout_text(arena, at->pool.replica->layout), at->outcome.concurrency,
                    sw_show_seconds(arena, at->outcome.first_token.median),
                    sw_show_seconds(arena, at->outcome.per_token.median),
                    at->outcome.tokens_per_s / sw_pool_devices(&at->pool));
    }
}

static void write_screen(sw_text *out, const sw_deployment_search *s)
{
    sw_arena *arena = out->arena;
    const sw_workload *w = &s->workload;
    const sw_deployment *d = &s->best;
    const sw_strings warnings = list_warnings(arena, s);
    const int devices = sw_deployment_devices(d);
    sw_text_add(out, "%s under %s: %s\n%s, on %d of %s\n\n", sw_path_name(w->path),
                w->model.engine->name, load_text(arena, w), pools_text(arena, d), devices,
                sw_cluster_text(arena, &w->cluster));
    sw_text_add(out, "\t\rMedian\t\r90%%\t\r99%%\t\r%s\n",
                w->first_token > 0 || w->per_token > 0 ? "Limit" : "");
    write_latencies(out, "Time to first token", &d->outcome.first_token, w->first_token);
    write_latencies(out, "Time per token", &d->outcome.per_token, w->per_token);
    sw_text_add(
        out,
        "\n%.0f tokens a second, or %.0f a device; %.3g requests a second, with %.0f in flight\n",
        d->outcome.tokens_per_s, d->outcome.tokens_per_s / devices, d->outcome.requests_per_s,
        d->outcome.concurrency);
    if (w->price > 0)
        sw_text_add(out, "A million tokens of output cost %.3g\n", million_cost(w, d));
    sw_text_add(out,
                "\nEach device\t\rWeights\t\rCache, in %s\t\rRequests that fit\t\rA step's "
                "sequences\t\rand tokens\n",
                sw_dtype_name(w->model.cache));
    for (const sw_pool *at = d->pool; at < d->pool + d->pool_count; at++)
        sw_text_add(
            out, "%s\t\r%s\t\r%s\t\r%.0f\t\r%" PRId64 "\t\r%" PRId64 "\n",
            layout_text(arena, at->replica->layout), sw_show_bytes(arena, at->replica->weights),
            sw_show_bytes(arena, sw_pool_room(at)),
            fitting_sequences(w, at) / at->replica->layout.dp, at->most_sequences, at->most_tokens);
    write_others(out, s);
    sw_write_warnings(out, &warnings);
}

static sw_status refuse_memory(sw_arena *arena, const sw_deployment_search *s, sw_error *err)
{
    const sw_workload *w = &s->workload;
    const double longest = (double)w->load.longest;
    const sw_replica *least = s->replicas.at[0];
    for (int i = 1; i < s->replicas.count; i++)
        if (s->replicas.at[i]->weights + sw_sequence_bytes(s->replicas.at[i], longest) <
            least->weights + sw_sequence_bytes(least, longest))
            least = s->replicas.at[i];
    return sw_fail(err, SW_EUNMET,
                   "a request of %.0f tokens does not fit in the %s that %s uses of each of %s. At "
                   "best, under %s, a device has %s of weights, and that request's cache takes %s. "
                   "Add devices, or give a narrower --weights or --cache",
                   longest,
                   sw_show_bytes(arena, (1 - w->model.engine->held_back) * w->cluster.memory_limit),
                   w->model.engine->name, sw_cluster_text(arena, &w->cluster),
                   layout_text(arena, least->layout), sw_show_bytes(arena, least->weights),
                   sw_show_bytes(arena, sw_sequence_bytes(least, longest)));
}

static sw_status refuse(sw_arena *arena, const sw_deployment_search *s, sw_error *err)
{
    const sw_deployment *d = &s->best;
    const char *cluster = sw_cluster_text(arena, &s->workload.cluster);
    if (!d->pool_count)
        return refuse_memory(arena, s, err);
    if (d->overload > 0)
        return sw_fail(err, SW_EUNMET,
                       "nothing on %s keeps up with %g requests a second. The nearest is %s, which "
                       "sustains %.3g",
                       cluster, s->workload.load.rate, pools_text(arena, d),
                       s->workload.load.rate / d->overload);
    return sw_fail(err, SW_EUNMET,
                   "nothing on %s meets the limits. The nearest is %s, with %.0f in flight: %s to "
                   "the first token, and %s a token",
                   cluster, pools_text(arena, d), d->outcome.concurrency,
                   sw_show_seconds(arena, d->outcome.first_token.median),
                   sw_show_seconds(arena, d->outcome.per_token.median));
}

sw_status sw_write_deployment(sw_text *out, const sw_deployment_search *search, bool as_json,
                              sw_error *err)
{
    if (!sw_deployment_serves(&search->best)) {
        const sw_strings warnings = sw_list_warnings(out->arena, &search->workload.decoder.doubts,
                                                     &search->workload.cluster);
        return sw_refuse_with_warnings(refuse(out->arena, search, err), out->arena, &warnings, err);
    }
    if (as_json)
        sw_text_add(out, "%s", sw_json_text(out->arena, figures_of(out->arena, search), 2));
    else
        write_screen(out, search);
    return SW_OK;
}

static void add_curve(sw_arena *arena, json_t *curves, const sw_curve *curve)
{
    json_t *own = sw_json_append(arena, curves, json_object());
    sw_json_set(arena, own, "layout",
                json_string(layout_text(arena, curve->best->pool.replica->layout)));
    set_whole(arena, own, "max_tokens", (double)curve->points.at->pool.most_tokens);
    json_t *points = sw_json_set(arena, own, "points", json_array());
    for (const sw_operating_point *at = curve->points.at;
         at < curve->points.at + curve->points.count; at++) {
        const double values[] = {at->outcome.concurrency, at->outcome.first_token.median,
                                 at->outcome.per_token.median,
                                 at->outcome.tokens_per_s / sw_pool_devices(&at->pool)};
        json_t *point = sw_json_append(arena, points, json_array());
        for (int i = 0; i < SW_COUNT(values); i++)
            sw_json_append(arena, point, sw_json_number(values[i]));
    }
}

json_t *sw_deployment_document(sw_arena *arena, const sw_deployment_search *s)
{
    const sw_workload *w = &s->workload;
    sw_text screen = {.arena = arena};
    json_t *root = sw_json_own(arena, json_object()), *figures = figures_of(arena, s);
    sw_json_set(arena, root, "format", json_string(SW_SERVICE_FORMAT));
    sw_json_set(arena, root, "version", json_integer(SW_SERVICE_VERSION));
    sw_json_set(arena, root, "engine", json_string(w->model.engine->name));
    json_t *model = sw_json_set(arena, root, "model", json_object());
    sw_json_set(arena, model, "name", sw_json_string(arena, sw_path_name(w->path)));
    sw_json_set(arena, model, "dtype", json_string(sw_dtype_name(w->decoder.dtype)));
    sw_json_set(arena, model, "weights",
                w->job.weights ? json_string(w->job.weights->name) : json_null());
    sw_json_set(arena, model, "cache", json_string(sw_dtype_name(w->model.cache)));
    set_whole(arena, model, "longest", (double)w->load.longest + 1);
    set_whole(arena, model, "drafts", w->model.drafts);
    sw_json_set(arena, root, "cluster", sw_cluster_to_json(arena, &w->cluster));
    json_t *limits = sw_json_set(arena, root, "limits", json_object());
    sw_json_set(arena, limits, "time_to_first_token_s",
                w->first_token > 0 ? sw_json_number(w->first_token) : json_null());
    sw_json_set(arena, limits, "time_per_token_s",
                w->per_token > 0 ? sw_json_number(w->per_token) : json_null());
    sw_json_set(arena, root, "pools", json_incref(json_object_get(figures, "pools")));
    json_object_del(figures, "pools");
    sw_json_set(arena, root, "figures", json_incref(figures));
    write_screen(&screen, s);
    sw_json_set(arena, root, "summary",
                sw_json_string(arena, sw_align_columns(arena, sw_text_string(&screen))));
    json_t *curves = sw_json_set(arena, root, "curves", json_array());
    for (int i = 0; i < s->curves.count; i++)
        add_curve(arena, curves, &s->curves.at[i]);
    return root;
}
