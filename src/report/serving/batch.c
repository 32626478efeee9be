#include "report/serving/batch.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "report/warnings.h"

static int64_t prompt_length(const sw_serving *s)
{
    return s->request.plan->job.dims.at[s->request.sequence_dim].size;
}

static double cache_per_token(const sw_serving *s, const sw_service *service)
{
    return service->whole_cache / (double)service->batch /
           (double)(prompt_length(s) + s->request.generated);
}

static void write_json(sw_text *out, const sw_serving *s, const sw_service *service,
                       int64_t largest, const sw_strings *warnings)
{
    sw_arena *arena = s->request.plan->arena;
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
        {"tokens_per_s", sw_tokens_a_second(&s->request, service)},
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
    sw_add_warnings(arena, root, warnings);
    sw_text_add(out, "%s", sw_json_text(arena, root, 1));
}

static void write_screen(sw_text *out, const sw_serving *s, const sw_service *service,
                         int64_t largest, const sw_strings *warnings)
{
    sw_arena *arena = s->request.plan->arena;
    const sw_plan *plan = s->request.plan;
    sw_text_add(out,
                "%s: a batch of %" PRId64 ", with prompts of %" PRId64 " tokens and %" PRId64
                " decode steps\nMesh %s on %s\n\n",
                sw_path_name(plan->source.path), service->batch, prompt_length(s),
                s->request.generated, service->mesh, sw_cluster_text(arena, &plan->cluster));
    sw_text_add(out, "Time to first token\t\r%s\tprefilling %" PRId64 " at a time\n",
                sw_show_seconds(arena, service->prefill_seconds), service->prompts_at_once);
    sw_text_add(out, "Time per token\t\r%s\tat the last\n",
                sw_show_seconds(arena, service->decode_seconds));
    sw_text_add(out, "Tokens a second\t\r%.0f\twith the prefills; %.0f while decoding\n",
                sw_tokens_a_second(&s->request, service),
                (double)service->batch / service->decode_seconds);
    sw_text_add(
        out, "Peak memory\t\r%s\tof %s\n  weights\t\r%s\n  cache\t\r%s\t%s a token in all\n",
        sw_show_bytes(arena, service->peak), sw_show_bytes(arena, plan->cluster.memory_limit),
        sw_show_bytes(arena, service->weights), sw_show_bytes(arena, service->cache),
        sw_show_bytes(arena, cache_per_token(s, service)));
    sw_text_add(out, "Largest batch\t\r%" PRId64 "\t%s\n", largest,
                largest == SW_LARGEST_SERVED_BATCH ? "or more" : "");
    sw_write_warnings(out, warnings);
}

static sw_status refuse(const sw_serving *s, const sw_service *service, int64_t largest,
                        sw_error *err)
{
    sw_arena *arena = s->request.plan->arena;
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

sw_status sw_write_serving(sw_text *out, const sw_serving *serving, bool as_json, sw_error *err)
{
    const sw_strings warnings =
        sw_list_warnings(out->arena, &serving->service.doubts, &serving->request.plan->cluster);
    if (!serving->service.fits)
        return sw_refuse_with_warnings(refuse(serving, &serving->service, serving->largest, err),
                                       out->arena, &warnings, err);
    (as_json ? write_json : write_screen)(out, serving, &serving->service, serving->largest,
                                          &warnings);
    return SW_OK;
}
