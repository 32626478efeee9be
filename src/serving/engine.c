#include "serving/engine.h"

#include <strings.h>

#include "base/units.h"
#include "cost/presets.h"

/* The defaults are those of vLLM 0.36, SGLang 1.0 and TensorRT-LLM's PyTorch back end, but
 * for which steps are replayed from graphs: `eager_layer` was fitted with those as they are. */
const sw_engine sw_engines[SW_ENGINES] = {
    [SW_VLLM] = {"vllm",
                 {{0, 2048}, {70, 8192}, {160, 16384}},
                 64,
                 512,
                 .mixes = true,
                 .graphs_prefills = true,
                 .splits_experts_one_way = true,
                 .decodes_in_one_stage = true,
                 .held_back = 0.04,
                 .step = 30e-6,
                 .sequence = 19e-6,
                 .eager_layer = 0.43e-3,
                 .request = 9e-3,
                 .request_token = 9.7e-6,
                 .lag = 2.3,
                 .all_reduce = 4.9,
                 .experts = 1.75,
                 .small_kernels = 1.5,
                 .routing_kernels = 2.1,
                 .quantising_kernels = 1.4,
                 .widening = 0,
                 .skew = 1.3},
    [SW_SGLANG] = {"sglang",
                   {{0, 2048}, {20, 4096}, {60, 8192}, {160, 16384}},
                   1,
                   512,
                   .shares_tokens = true,
                   .reserved = 0.3,
                   .held_back = 0.06,
                   .step = 60e-6,
                   .sequence = 30e-6,
                   .eager_layer = 2e-3,
                   .request = 220e-3,
                   .request_token = 5.6e-6,
                   .lag = 1.1,
                   .all_reduce = 1.6,
                   .experts = 1,
                   .small_kernels = 0.36,
                   .routing_kernels = 21,
                   .quantising_kernels = 0.9,
                   .widening = 0.1,
                   .skew = 0.5},
    [SW_TRTLLM] = {"trtllm",
                   {{0, 8192}},
                   32,
                   2048,
                   .mixes = true,
                   .has_plain_replicas = true,
                   .reserved = 1,
                   .held_back = 0.04,
                   .step = 130e-6,
                   .sequence = 25e-6,
                   .eager_layer = 0.19e-3,
                   .request = 110e-3,
                   .request_token = 1.2e-6,
                   .lag = 1.6,
                   .all_reduce = 2.8,
                   .experts = 1.5,
                   .small_kernels = 1,
                   .routing_kernels = 0.7,
                   .quantising_kernels = 0.3,
                   .widening = 0.7,
                   .skew = 1.9},
};

const sw_engine *sw_engine_named(const char *name)
{
    for (const sw_engine *at = sw_engines; at < sw_engines + SW_ENGINES; at++)
        if (!strcasecmp(name, at->name))
            return at;
    return NULL;
}

/* vLLM leaves out the A100, where large steps were slower; that is the device without fp8. */
int64_t sw_engine_tokens(const sw_engine *engine, const sw_cluster *cluster, int replicas)
{
    enum { FEWEST = 512 };
    const double gib = cluster->memory_limit / SW_GIB / (1 - SW_MEMORY_RESERVE);
    const bool is_small = engine == &sw_engines[SW_VLLM] && cluster->matrix_flops_8 == 0;
    int64_t tokens = engine->tiers[0].tokens;
    for (int i = 1; i < SW_COUNT(engine->tiers) && !is_small; i++)
        if (engine->tiers[i].tokens && gib >= engine->tiers[i].gib)
            tokens = engine->tiers[i].tokens;
    return engine->shares_tokens ? SW_MAX(tokens / replicas, FEWEST) : tokens;
}
