/* The serve command: the batch to plan for, the largest that fits, and the report. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "api/entry.h"
#include "base/units.h"
#include "serving/steps.h"

enum { DEFAULT_GENERATED = 128, LARGEST_BATCH = 1 << 20, MOST_GUESSES = 2, SMALLER_BATCHES = 3 };

enum { MOST_AXES = 2 };

typedef struct {
    sw_arena *arena;
    sw_service_request request;
    SW_VEC(sw_service) tried;
} server;

/* Whether a batch fits is decided on the user's mesh, or else on one of a single axis, which can
 * deal out everything and is quick to search. */
static sw_status try_batch(sw_service *out, server *s, int64_t batch, sw_error *err)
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

/* Where memory would run out, were the weights and the caches dealt out evenly. */
static double guess_largest(const server *s, const sw_service *known)
{
    const sw_cluster *cluster = &s->request.plan->cluster;
    double devices = sw_network_devices(&cluster->network);
    double others = known->peak - known->weights - known->cache;
    return (devices * (cluster->memory_limit - others) - known->whole_weights) /
           (known->whole_cache / (double)known->batch);
}

/* A batch that fits, where one more does not; or 0. Each try is two searches, so it guesses first,
 * then takes ever longer steps, and bisects once it has gone too far. */
static sw_status find_largest(int64_t *out, server *s, sw_error *err)
{
    int64_t fits = 0, too_many = LARGEST_BATCH + 1;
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

/* Each prompt gives one token in its prefill, and the others in decode steps. */
static double tokens_a_second(const server *s, const sw_service *service)
{
    double batch = (double)service->batch, generated = (double)s->request.generated;
    double prefills = ceil(batch / (double)service->prompts_at_once);
    return batch * (generated + 1) /
           (prefills * service->prefill_seconds + generated * service->decode_seconds);
}

/* The largest batch may force layouts that are slow, so a few smaller ones compete with it. */
static sw_status find_busiest(sw_service *out, server *s, int64_t most, sw_error *err)
{
    int devices = sw_network_devices(&s->request.plan->cluster.network);
    SW_TRY(try_batch(out, s, most, err));
    for (int i = 0; i <= SMALLER_BATCHES; i++) {
        int64_t batch = most * (SMALLER_BATCHES + 1 - i) / (SMALLER_BATCHES + 1);
        sw_service other;
        SW_TRY(try_batch(&other, s, SW_MAX(batch < devices ? batch : batch - batch % devices, 1),
                         err));
        if (other.fits && (!out->fits || tokens_a_second(s, &other) > tokens_a_second(s, out)))
            *out = other;
    }
    return SW_OK;
}

static sw_status try_other_meshes(sw_service *best, server *s, sw_error *err)
{
    const sw_options *options = s->request.options;
    sw_service other;
    if (options->mesh.count || sw_network_devices(&s->request.plan->cluster.network) < 4)
        return SW_OK;
    SW_TRY(sw_service_plan(&other, s->arena, &s->request, best->batch, MOST_AXES, err));
    if (other.fits &&
        (options->wants_throughput ? tokens_a_second(s, &other) >= tokens_a_second(s, best)
                                   : other.decode_seconds <= best->decode_seconds))
        *best = other;
    return SW_OK;
}

static int64_t prompt_length(const server *s)
{
    return s->request.plan->job.dims.at[s->request.sequence_dim].size;
}

static double cache_per_token(const server *s, const sw_service *service)
{
    return service->whole_cache / (double)service->batch /
           (double)(prompt_length(s) + s->request.generated);
}

static void write_json(sw_text *out, const server *s, const sw_service *service, int64_t largest)
{
    sw_arena *arena = s->arena;
    const sw_cluster *cluster = &s->request.plan->cluster;
    const struct {
        const char *key;
        double value;
        bool is_whole;
    } figures[] = {
        {"devices", sw_network_devices(&cluster->network), true},
        {"batch", (double)service->batch, true},
        {"largest_batch", (double)largest, true},
        {"prefill_batch", (double)service->prompts_at_once, true},
        {"time_to_first_token_s", service->prefill_seconds},
        {"time_per_token_s", service->decode_seconds},
        {"tokens_per_s", tokens_a_second(s, service)},
        {"cache_bytes_per_token", cache_per_token(s, service), true},
        {"cache_bytes", service->cache, true},
        {"weight_bytes", service->weights, true},
        {"peak_memory_bytes", service->peak, true},
        {"memory_limit_bytes", cluster->memory_limit, true},
    };
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "mesh", sw_json_string(arena, service->mesh));
    for (int i = 0; i < SW_COUNT(figures); i++)
        sw_json_set(arena, root, figures[i].key,
                    figures[i].is_whole && figures[i].value < 0x1p62
                        ? json_integer((json_int_t)llround(figures[i].value))
                        : sw_json_number(figures[i].value));
    sw_text_add(out, "%s", sw_json_text(arena, root, 1));
}

static void write_screen(sw_text *out, const server *s, const sw_service *service, int64_t largest)
{
    sw_arena *arena = s->arena;
    const sw_plan *plan = s->request.plan;
    const char *slash = strrchr(plan->model_path, '/');
    sw_text_add(out,
                "%s: a batch of %" PRId64 ", with prompts of %" PRId64 " tokens and %" PRId64
                " decode steps\nMesh %s on %s\n\n",
                slash ? slash + 1 : plan->model_path, service->batch, prompt_length(s),
                s->request.generated, service->mesh, sw_cluster_text(arena, &plan->cluster));
    sw_text_add(out, "Time to first token\t\r%s\tprefilling %" PRId64 " at a time\n",
                sw_show_seconds(arena, service->prefill_seconds), service->prompts_at_once);
    sw_text_add(out, "Time per token\t\r%s\tat the last\n",
                sw_show_seconds(arena, service->decode_seconds));
    sw_text_add(out, "Tokens a second\t\r%.0f\twith the prefills; %.0f while decoding\n",
                tokens_a_second(s, service), (double)service->batch / service->decode_seconds);
    sw_text_add(
        out, "Peak memory\t\r%s\tof %s\n  weights\t\r%s\n  cache\t\r%s\t%s a token in all\n",
        sw_show_bytes(arena, service->peak), sw_show_bytes(arena, plan->cluster.memory_limit),
        sw_show_bytes(arena, service->weights), sw_show_bytes(arena, service->cache),
        sw_show_bytes(arena, cache_per_token(s, service)));
    sw_text_add(out, "Largest batch\t\r%" PRId64 "\t%s\n", largest,
                largest == LARGEST_BATCH ? "or more" : "");
}

static sw_status refuse(const server *s, const sw_service *service, int64_t largest, sw_error *err)
{
    sw_arena *arena = s->arena;
    const sw_cluster *cluster = &s->request.plan->cluster;
    return sw_fail(err, SW_EUNMET,
                   "a batch of %" PRId64 " does not fit in %s on %s. The smallest plan found needs "
                   "%s, with %s of weights and %s of cache. %s",
                   service->batch, sw_show_bytes(arena, cluster->memory_limit),
                   sw_cluster_text(arena, cluster), sw_show_bytes(arena, service->peak),
                   sw_show_bytes(arena, service->weights), sw_show_bytes(arena, service->cache),
                   largest
                       ? sw_format(arena, "--dim %s=%" PRId64 " fits",
                                   s->request.plan->job.dims.at[s->request.batch_dim].name, largest)
                       : "No batch fits; add devices, or shorten the sequence");
}

static int find_dim(const sw_job *job, const char *name)
{
    for (int i = 0; i < job->dims.count; i++)
        if (!strcmp(job->dims.at[i].name, name))
            return i;
    return -1;
}

/* Binds a batch that the user left out to 1. */
static sw_status open_decoder(sw_plan *plan, sw_service_request *request, const char *path,
                              sw_error *err)
{
    plan->model_path = path;
    plan->job = sw_job_copy(plan->arena, &request->options->job);
    if (plan->job.train)
        return sw_fail(err, SW_EINPUT, "serving takes no --train");
    SW_TRY(sw_options_cluster(&plan->cluster, plan->arena, request->options, err));
    SW_TRY(sw_onnx_read(&plan->model, plan->arena, path, err));
    const char *batch = sw_onnx_size_name(plan->model, 0),
               *sequence = sw_onnx_size_name(plan->model, 1);
    if (!batch || !sequence || !strcmp(batch, sequence))
        return sw_fail(err, SW_EINPUT,
                       "%s: serving needs a first input of [batch, sequence], with both sizes "
                       "named and symbolic; export the model with dynamic shapes",
                       path);
    if (find_dim(&plan->job, batch) < 0)
        SW_TRY(sw_job_bind(&plan->job, plan->arena, batch, 1, err));
    request->batch_dim = find_dim(&plan->job, batch);
    request->sequence_dim = find_dim(&plan->job, sequence);
    if (request->sequence_dim < 0 || plan->job.dims.at[request->sequence_dim].size < 2)
        return sw_fail(err, SW_EINPUT, "give the prompt's length, at least 2, as --dim %s=N",
                       sequence);
    if (plan->job.dims.at[request->batch_dim].size > LARGEST_BATCH)
        return sw_fail(err, SW_EINPUT, "--dim %s: a batch to serve is at most %d", batch,
                       LARGEST_BATCH);
    return SW_OK;
}

typedef struct {
    const char *model_path;
    const sw_options *options;
} order;

static sw_status serve(sw_text *out, const void *context, sw_error *err)
{
    const sw_options *options = ((const order *)context)->options;
    sw_plan plan = {.arena = out->arena};
    server s = {
        out->arena,
        {&plan, options, .generated = options->generated ? options->generated : DEFAULT_GENERATED}};
    sw_service service;
    int64_t largest;
    SW_TRY(open_decoder(&plan, &s.request, ((const order *)context)->model_path, err));
    bool has_batch = s.request.batch_dim < options->job.dims.count;
    SW_TRY(try_batch(&service, &s, plan.job.dims.at[s.request.batch_dim].size, err));
    SW_TRY(find_largest(&largest, &s, err));
    if (options->wants_throughput && largest)
        SW_TRY(
            find_busiest(&service, &s, has_batch ? SW_MIN(service.batch, largest) : largest, err));
    if (!service.fits)
        return refuse(&s, &service, largest, err);
    SW_TRY(try_other_meshes(&service, &s, err));
    (options->run.wants_json ? write_json : write_screen)(out, &s, &service, largest);
    return SW_OK;
}

sw_status sw_serve_file(char **out, const char *model_path, const sw_options *options,
                        sw_error *err)
{
    return sw_return_text(out, serve, &(order){model_path, options}, err);
}
