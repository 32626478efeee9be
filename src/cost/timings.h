/* timings.h - measured times of single kernels and collectives, and what a cluster predicts for
 * each. docs/guides/calibrating.md has the files. */
#ifndef SW_COST_TIMINGS_H
#define SW_COST_TIMINGS_H

#include "cost/query.h"

typedef enum {
    SW_TIMED_MATMUL,
    SW_TIMED_ATTENTION,
    SW_TIMED_EXPERTS,
    SW_TIMED_STREAM,
    SW_TIMED_ALL_REDUCE, /* this and the rest are collectives */
    SW_TIMED_ALL_GATHER,
    SW_TIMED_REDUCE_SCATTER,
    SW_TIMED_ALL_TO_ALL,
    SW_TIMED_KINDS
} sw_timed_kind;

extern const char *const sw_timed_kind_names[];

enum { SW_MOST_TIMED_KERNELS = 3 };

typedef struct {
    sw_timed_kind kind;
    const char *sizes; /* for people */
    double seconds;

    int kernel_count;
    sw_kernel_query kernel[SW_MOST_TIMED_KERNELS];

    /* Of a stream, its traffic. Of a collective, the whole tensor; or one rank's, in an all-to-all.
     */
    double bytes;
    int ranks, hosts;
} sw_timing;

typedef struct {
    SW_VEC(sw_timing) rows;
    const char *device; /* or NULL */
    int64_t devices;    /* on its host; or 0 */
    double memory;      /* the device's bytes; or 0 */
} sw_timings;

/* Adds the rows of a timings file, or of nccl-tests' output. */
sw_status sw_timings_read(sw_timings *timings, sw_arena *arena, const char *path, sw_error *err);

/* Fails past the limit on rows. */
sw_status sw_timings_add(sw_timings *timings, sw_arena *arena, sw_timing timing, sw_error *err);

sw_timing sw_collective_timing(sw_arena *arena, sw_timed_kind kind, int ranks, int hosts,
                               double bytes, double seconds);

/* How many of the network's nodes a collective ran on. */
int sw_timing_nodes(const sw_network *network, const sw_timing *timing);

/* Fails if a collective ran on more devices or nodes than the cluster has. */
sw_status sw_timings_check(const sw_timings *timings, sw_arena *scratch, const sw_cluster *cluster,
                           sw_error *err);

double sw_timing_predicted(const sw_cluster *cluster, const sw_timing *timing);

#endif
