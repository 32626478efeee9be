/* engine.h - the table of serving engines: how each schedules by default, and what its host adds to
 * the kernels. docs/accuracy/serving.md says which figures are fitted. */
#ifndef SW_SERVING_ENGINE_H
#define SW_SERVING_ENGINE_H

#include "cost/cluster.h"

typedef enum { SW_VLLM, SW_SGLANG, SW_TRTLLM, SW_ENGINES } sw_engine_kind;

typedef struct {
    const char *name;

    /* A step's tokens on a device of at least so much memory, in rising order. */
    struct {
        double gib;
        int64_t tokens;
    } tiers[4];
    int64_t page;         /* positions in a block of the cache */
    int64_t graph_tokens; /* the most in a step that is replayed from a CUDA graph */
    bool mixes;           /* a step decodes beside its prefills; or else prefills go first, alone */
    bool graphs_prefills; /* so a short step with a prefill is replayed too */
    bool shares_tokens;   /* replicas of attention divide a step's tokens among them */
    bool splits_experts_one_way; /* all by expert, or all by hidden unit */
    bool has_plain_replicas;     /* a replica of attention is one device */
    bool decodes_in_one_stage;   /* a pool that receives its caches has no pipeline */
    double reserved;             /* the share of a request's output that admitting it sets aside */
    double held_back;            /* the share of the memory limit that it never uses */

    /* Seconds: of the host for each step, and each sequence in it; for each layer outside a graph;
     * and before a request reaches the scheduler, with what each token of the prompt adds. */
    double step, sequence, eager_layer, request, request_token;
    double lag;        /* steps that are already scheduled when a request arrives */
    double all_reduce; /* the latency of its own kernel, as launches */

    double experts; /* the time of its kernels for them, over the device's own */

    /* Small kernels, as launches: of each block, of each mixture, and of each product in 8 bits. */
    double small_kernels, routing_kernels, quantising_kernels;
    double widening; /* the time to widen a narrow weight as it is read, as so many more bytes */
    double skew;     /* an expert's share of the tokens goes as its rank to this power */
} sw_engine;

extern const sw_engine sw_engines[SW_ENGINES];

/* NULL if there is none of that name. */
const sw_engine *sw_engine_named(const char *name);

/* Of a step, on each replica of attention, by default. */
int64_t sw_engine_tokens(const sw_engine *engine, const sw_cluster *cluster, int replicas);

#endif
