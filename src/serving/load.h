/* load.h - the requests that a service gets, and what a pool of like replicas makes of them.
 *
 * Replicas do not meet: a rate or a concurrency is dealt evenly among them, and a trace in turn. So
 * one stands for all, except under a trace.
 */
#ifndef SW_SERVING_LOAD_H
#define SW_SERVING_LOAD_H

#include "serving/replica.h"

typedef enum { SW_BATCH, SW_CLOSED_LOOP, SW_POISSON, SW_REPLAY } sw_demand_kind;

enum { SW_MOST_CONCURRENCY = 1 << 20 };

typedef struct {
    sw_demand_kind kind;
    int concurrency; /* of a batch or a closed loop */
    double rate;     /* requests a second */

    /* Replayed, or else drawn from for their lengths. */
    const sw_served_request *requests;
    int count;
    double mean_prompt, mean_output;
    int64_t longest; /* of a prompt with its output */

    double acceptance; /* of each drafted token, given those before it */
    uint64_t seed;
} sw_demand;

void sw_demand_set_requests(sw_demand *load, const sw_served_request *requests, int count);

typedef enum { SW_BOTH_PHASES, SW_PREFILL_ONLY, SW_DECODE_ONLY } sw_pool_role;

extern const char *const sw_pool_role_names[];

typedef struct {
    const sw_replica *replica;
    sw_pool_role role;
    int replicas;
    int64_t most_sequences, most_tokens; /* of a step, on each replica of attention */
} sw_pool;

static inline int sw_pool_devices(const sw_pool *pool)
{
    return pool->replicas * sw_replica_devices(pool->replica->layout);
}

/* Bytes for caches on the fullest device; and whether the load's longest request fits in them. */
double sw_pool_room(const sw_pool *pool);
bool sw_pool_fits(const sw_pool *pool, const sw_demand *load);

typedef struct {
    double median, p90, p99;
} sw_latencies;

typedef struct {
    sw_latencies first_token, per_token; /* the second is of each request's mean */
    double requests_per_s, tokens_per_s;
    double concurrency; /* the mean of the requests in flight */
    double preemptions; /* for each request */
    double most_cached; /* bytes on a device */
} sw_performance;

/* The pool must fit. A replay stops after `most_requests`, unless that is 0. */
sw_performance sw_pool_outcome(sw_arena *parent, const sw_pool *pool, const sw_demand *load,
                               int most_requests);

#endif
