#include "export/engines.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "report/serving/deployment.h"

typedef struct {
    const sw_engine *engine;
    const sw_storage_type *weights; /* or NULL */
    sw_dtype dtype, cache;
    int64_t longest, drafts, node;

    sw_pool_role role;
    int64_t replicas, dp, tp, pp, ep, sequences, tokens;
} launch;

static void flag(sw_text *out, const char *name, int64_t value)
{
    sw_text_add(out, " \\\n        %s %" PRId64, name, value);
}

static void words(sw_text *out, const char *text)
{
    sw_text_add(out, " \\\n        %s", text);
}

static void degree(sw_text *out, const char *name, int64_t value)
{
    if (value > 1)
        flag(out, name, value);
}

static const char *torch_dtype(sw_dtype dtype)
{
    return dtype == SW_BF16 ? "bfloat16" : dtype == SW_F16 ? "float16" : "float32";
}

static void write_vllm(sw_text *out, const launch *l)
{
    sw_text_add(out, "    exec vllm serve \"$model\" --dtype %s", torch_dtype(l->dtype));
    flag(out, "--tensor-parallel-size", l->tp);
    degree(out, "--pipeline-parallel-size", l->pp);
    degree(out, "--data-parallel-size", l->dp);
    if (l->ep > 1)
        words(out, "--enable-expert-parallel");
    flag(out, "--max-num-seqs", l->sequences * l->pp);
    flag(out, "--max-num-batched-tokens", SW_MAX(l->tokens, l->sequences * l->pp));
    flag(out, "--max-model-len", l->longest);
    if (l->cache == SW_FP8)
        words(out, "--kv-cache-dtype fp8");
    if (l->role)
        words(out, sw_format(out->arena,
                             "--kv-transfer-config '{\"kv_connector\": \"NixlConnector\", "
                             "\"kv_role\": \"kv_%s\"}'",
                             l->role == SW_PREFILL_ONLY ? "producer" : "consumer"));
}

/* A prompt must leave 6 positions of its context free, and an output may take only one of them.
 * EAGLE's drafts take positions too. */
static int64_t sglang_context(const launch *l)
{
    return l->longest + 5 + (l->drafts ? l->drafts + 1 : 0);
}

/* Its tensor degree, and its limits, are those of all the replicas of attention together. */
static void write_sglang(sw_text *out, const launch *l)
{
    sw_text_add(out, "    exec python3 -m sglang.launch_server --model-path \"$model\" --dtype %s",
                torch_dtype(l->dtype));
    flag(out, "--tp-size", l->dp * l->tp);
    degree(out, "--pp-size", l->pp);
    degree(out, "--attn-dp-size", l->dp);
    degree(out, "--ep-size", l->ep);
    flag(out, "--max-running-requests", l->sequences * l->dp * l->pp);
    flag(out, "--chunked-prefill-size", l->tokens * l->dp);
    flag(out, "--max-prefill-tokens", l->tokens);
    flag(out, "--context-length", sglang_context(l));
    if (l->cache == SW_FP8)
        words(out, "--kv-cache-dtype fp8_e4m3");
    if (l->role)
        words(out, sw_format(out->arena, "--disaggregation-mode %s", sw_pool_role_names[l->role]));
}

static void write_trtllm(sw_text *out, const launch *l)
{
    sw_text_add(out, "    exec trtllm-serve \"$model\" --enable_chunked_prefill");
    flag(out, "--tp_size", l->dp * l->tp);
    degree(out, "--pp_size", l->pp);
    degree(out, "--ep_size", l->ep);
    if (l->dp > 1)
        words(out, "--enable_attention_dp");
    flag(out, "--max_batch_size", l->sequences);
    flag(out, "--max_num_tokens", l->tokens);
    flag(out, "--max_seq_len", l->longest);
    if (l->cache == SW_FP8)
        words(out, "--kv_cache_dtype fp8");
    if (l->role)
        words(out,
              l->role == SW_PREFILL_ONLY ? "--server_role CONTEXT" : "--server_role GENERATION");
}

static const struct {
    void (*write)(sw_text *out, const launch *l);
    const char *nodes, *drafts, *pools; /* what the user must add for each */
} writers[SW_ENGINES] = {
    [SW_VLLM] = {write_vllm, "run it on each, with --nnodes, --node-rank and --master-addr",
                 "--speculative-config", "Put a router for NIXL in front of the two pools."},
    [SW_SGLANG] = {write_sglang, "run it on each, with --nnodes, --node-rank and --dist-init-addr",
                   "--speculative-algorithm", "Put SGLang's router in front of the two pools."},
    [SW_TRTLLM] = {write_trtllm, "start it under MPI or Slurm", "a speculative_config, in --config",
                   "Give each a cache_transceiver_config in --config, and put `trtllm-serve "
                   "disaggregated` in front."},
};

static sw_status read_model(launch *l, sw_arena *arena, const json_t *document, sw_error *err)
{
    json_t *model, *described;
    sw_cluster cluster;
    const char *dtype, *cache, *weights = NULL;
    SW_TRY(sw_json_get(&model, document, "model", JSON_OBJECT, SW_REQUIRED, err));
    SW_TRY(sw_json_get_string(&dtype, model, "dtype", SW_REQUIRED, err));
    SW_TRY(sw_json_get_string(&cache, model, "cache", SW_REQUIRED, err));
    SW_TRY(sw_json_get_string(&weights, model, "weights", SW_OPTIONAL, err));
    SW_TRY(sw_dtype_parse_float(&l->dtype, dtype, err));
    SW_TRY(sw_dtype_parse_float(&l->cache, cache, err));
    if (weights)
        SW_TRY(sw_storage_type_find(&l->weights, weights, err));
    SW_TRY(sw_json_get_integer(&l->longest, model, "longest", 1, INT32_MAX, SW_REQUIRED, err));
    SW_TRY(sw_json_get_integer(&l->drafts, model, "drafts", 0, SW_MOST_DRAFTS, SW_OPTIONAL, err));
    SW_TRY(sw_json_get(&described, document, "cluster", JSON_OBJECT, SW_REQUIRED, err));
    SW_TRY_AT(sw_cluster_from_json(&cluster, arena, described, err), err, "'cluster'");
    l->node = cluster.network.level[0].devices;
    if (l->cache != SW_FP8 && sw_dtype_bytes(l->cache) != sw_dtype_bytes(l->dtype))
        return sw_fail(err, SW_EUNMET, "an engine's cache is in the model's type, or in fp8");
    return SW_OK;
}

static sw_status read_pool(launch *l, const json_t *pool, sw_error *err)
{
    static const char *const keys[] = {"replicas",      "dp",        "tp", "pp", "ep",
                                       "max_sequences", "max_tokens"};
    int64_t *const fields[] = {&l->replicas, &l->dp,        &l->tp,    &l->pp,
                               &l->ep,       &l->sequences, &l->tokens};
    const char *role;
    SW_TRY(sw_json_get_string(&role, pool, "role", SW_REQUIRED, err));
    if (sw_word_index(role, sw_pool_role_names) < 0)
        return sw_fail_unknown(err, "role", role, sw_pool_role_names);
    l->role = (sw_pool_role)sw_word_index(role, sw_pool_role_names);
    for (int i = 0; i < SW_COUNT(keys); i++)
        SW_TRY(sw_json_get_integer(fields[i], pool, keys[i], 1, SW_MOST_CONCURRENCY, SW_REQUIRED,
                                   err));
    if (l->engine->splits_experts_one_way && l->ep > 1 && l->ep != l->dp * l->tp)
        return sw_fail(err, SW_EUNMET, "%s needs ep to be 1, or dp x tp", l->engine->name);
    if (l->engine->has_plain_replicas && l->dp > 1 && l->tp > 1)
        return sw_fail(err, SW_EUNMET, "%s needs tp to be 1 where attention has replicas",
                       l->engine->name);
    return SW_OK;
}

static void write_pool(sw_text *out, const launch *l)
{
    const int64_t devices = l->dp * l->tp * l->pp;
    const int kind = (int)(l->engine - sw_engines);
    sw_text_add(out,
                "\n# Start %" PRId64 " of these, each on %" PRId64
                " device%s and a port of its own.\n",
                l->replicas, devices, devices > 1 ? "s" : "");
    if (devices > l->node)
        sw_text_add(out, "# Each spans nodes, so %s.\n", writers[kind].nodes);
    if (l->engine->decodes_in_one_stage && l->role == SW_DECODE_ONLY && l->pp > 1)
        sw_text_add(out, "# %s does not start a decoding pool that has a pipeline; serve again.\n",
                    l->engine->name);
    if (kind == SW_SGLANG)
        sw_text_add(out,
                    "# If MODEL has fewer than %" PRId64
                    " positions, add --context-length with its own number.\n",
                    sglang_context(l));
    if (kind == SW_SGLANG && l->drafts && l->pp > 1 && l->role != SW_PREFILL_ONLY)
        sw_text_add(out,
                    "# SGLang drafts in a pipeline only with SGLANG_ENABLE_PP_SPEC=1: by EAGLE, "
                    "in a single pool, and with no replicas of attention.\n");
    sw_text_add(out, "%s() {\n", l->role ? sw_pool_role_names[l->role] : "serve");
    writers[kind].write(out, l);
    sw_text_add(out, " \\\n        \"$@\"\n}\n");
}

static sw_status write_script(sw_text *out, const json_t *document, launch l, sw_error *err)
{
    const int kind = (int)(l.engine - sw_engines);
    json_t *pools;
    SW_TRY(read_model(&l, out->arena, document, err));
    SW_TRY(sw_json_get(&pools, document, "pools", JSON_ARRAY, SW_REQUIRED, err));
    const size_t count = json_array_size(pools);
    const char *usage = count > 1 ? "MODEL prefill|decode [FLAG...]" : "MODEL [FLAG...]";
    if (count != 1 && count != 2)
        return sw_fail(err, SW_EINPUT, "'pools' must have one entry, or two");
    sw_text_add(out, "#!/bin/sh\n# A plan of Shardwright for %s. Its arguments: %s\n",
                l.engine->name, usage);
    if (l.weights && l.weights->bits < 16)
        sw_text_add(out, "# MODEL must be a checkpoint in %s, or it may not fit.\n",
                    l.weights->name);
    if (l.drafts)
        sw_text_add(out,
                    "# The plan drafts %" PRId64 " tokens a step: add %s for your draft model.\n",
                    l.drafts, writers[kind].drafts);
    if (count > 1)
        sw_text_add(out, "# %s\n", writers[kind].pools);
    sw_text_add(out, "set -eu\nmodel=${1:?give %s}\nshift\n", usage);
    for (size_t i = 0; i < count; i++) {
        SW_TRY_AT(read_pool(&l, json_array_get(pools, i), err), err, "pools[%zu]", i);
        if (l.role != (count > 1 ? SW_PREFILL_ONLY + i : SW_BOTH_PHASES))
            return sw_fail(err, SW_EINPUT,
                           "the pools' roles must be \"both\", or \"prefill\" and then \"decode\"");
        write_pool(out, &l);
    }
    sw_text_add(out, count > 1 ? "\ncase ${1:-} in\nprefill | decode) \"$@\" ;;\n*) echo 'give "
                                 "prefill or decode' >&2 && exit 2 ;;\nesac\n"
                               : "\nserve \"$@\"\n");
    return SW_OK;
}

bool sw_is_service(const json_t *document)
{
    const char *format = json_string_value(json_object_get(document, "format"));
    return format && !strcmp(format, SW_SERVICE_FORMAT);
}

sw_status sw_export_service(sw_text *out, const json_t *document, const char *target, sw_error *err)
{
    const sw_engine *wanted = sw_engine_named(target);
    const char *planned;
    if (!sw_is_service(document))
        return sw_fail(err, SW_EINPUT, "%s needs a file from `serve -o`", target);
    SW_TRY(sw_json_check_format(document, SW_SERVICE_FORMAT, SW_SERVICE_VERSION, err));
    if (!strcasecmp(target, "html"))
        return sw_write_service_page(out, document, err);
    if (!wanted)
        return sw_fail(err, SW_EINPUT, "a service is exported to its engine, or to html");
    SW_TRY(sw_json_get_string(&planned, document, "engine", SW_REQUIRED, err));
    if (sw_engine_named(planned) != wanted)
        return sw_fail(err, SW_EINPUT, "it was planned for %s; serve again with --for %s", planned,
                       wanted->name);
    return write_script(out, document, (launch){wanted}, err);
}
