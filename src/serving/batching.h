/* batching.h - requests through one engine's scheduler, step by step. It sees no model, only the
 * prices of steps and of caches.
 *
 * 1. Requests are admitted in order, while a step has tokens to spare and their caches fit. A
 * prompt is prefilled in chunks. When caches outgrow the memory, the latest request loses its own,
 * and goes back to the head of the queue.
 * 2. An engine's replicas of attention each have a queue and a cache, and step together.
 * 3. Caches are counted, and attention priced, at the batch's mean length. So a step costs the same
 *    to simulate at any batch, and a run of like steps is taken as one.
 */
#ifndef SW_SERVING_BATCHING_H
#define SW_SERVING_BATCHING_H

#include <stdbool.h>
#include <stdint.h>

#include "base/arena.h"

/* On the busiest replica of attention, and then over all of them. */
typedef struct {
    double prefilled, span, prompts; /* tokens; the mean keys that they see; prompts that end */
    double decoded, context;         /* sequences, and their mean length */
    double all_prefilled, all_decoded;
} sw_step_work;

typedef struct {
    double (*step_seconds)(const void *prices, const sw_step_work *work);
    double (*sequence_bytes)(const void *prices, double positions);
    const void *prices;

    int ranks;                           /* replicas of attention; the limits are for each */
    int64_t most_sequences, most_tokens; /* of a step */
    double room;                         /* bytes, which must hold any one request */
    bool mixes;                          /* as in sw_engine, and so are the next two */
    double reserved, lag;
    double delay, delay_per_token; /* before a request reaches the queue */

    int64_t prefix;        /* tokens of each prompt that are cached already */
    int drafts;            /* tokens proposed for each sequence in a step */
    double gain;           /* and the tokens that it then gets, in the mean */
    bool is_handed_caches; /* so it prefills only what it has preempted */
} sw_scheduler;

typedef struct {
    double arrival;
    int32_t prompt, output; /* the prefill gives the first token of the output */
    double first, last;     /* when those tokens come */
} sw_served_request;

typedef struct {
    int64_t preemptions;
    double most_cached; /* bytes on any rank */
    double residence;   /* the integral over time of the requests that are queued or running */
} sw_batching_totals;

/* Fills in `first` and `last`. Arrivals must be in order; or, with a `concurrency`, so many arrive
 * at 0, and each other is set to when one ends. */
sw_batching_totals sw_simulate_batching(sw_arena *parent, const sw_scheduler *scheduler,
                                        sw_served_request *requests, int count, int concurrency);

#endif
