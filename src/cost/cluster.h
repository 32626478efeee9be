/* cluster.h - a cluster's devices and its network, from a preset or a JSON file.
 *
 * Rates are those that training sustains, not a data sheet's peaks.
 */
#ifndef SW_COST_CLUSTER_H
#define SW_COST_CLUSTER_H

#include "base/json.h"
#include "fuse/fused.h"
#include "graph/dtype.h"
#include "layout/network.h"

/* How kernels fall short of a device's rates at small or awkward sizes. Any field may be 0. */
typedef struct {
    double matrix_tile;   /* a matmul's sizes are padded to multiples of this */
    double depth_latency; /* seconds that a matmul adds, over the square root of its depth */
    double quantise_latency, quantise_bytes; /* to make fp8 of a tensor, and of each element */
    double attention_latency;                /* beyond a launch */
    double attention_row_keys;               /* a query's fixed cost, as so many more keys */
    double attention_softmax;   /* a score's cost outside the products, as so much head width */
    double attention_idle_rows; /* the last wave's idle time, as so many of the longest queries */
    double attention_backward;  /* how much longer a FLOP takes in the backward pass, as a share */
    double grouped_latency;     /* beyond a launch */
    double grouped_loss;        /* likewise, in the experts of a burst */
    double grouped_idle_rows;   /* the padding of each expert's tokens */
    double routing_bytes;       /* moved for each element of a token's copy for an expert */
    double decoding_latency;    /* in place of attention's, for one query against a cache */
    double attention_stall;     /* as matrix_stall */
} sw_kernel_model;

typedef struct sw_cluster {
    const char *device;  /* its name, for people */
    double memory_limit; /* bytes that a plan may use on one device: its memory less the reserve */
    double matrix_flops_16, matrix_flops_32, attention_flops_16, attention_flops_32, vector_flops;
    sw_network network;

    /* Each field from here on may be 0. */
    double matrix_flops_8; /* or else fp8 runs at the 16-bit rate */
    double matrix_flops_4; /* for serving; or else weights in fp4 are widened to 16 bits */
    double matrix_stall;   /* the share of a matmul's memory time that adds to its arithmetic */
    double extra_traffic;  /* of vector kernels, as a share of their traffic after fusion */
    double
        triton_bandwidth;  /* the share of the memory's that generated kernels reach; 0 for none */
    double overlap;        /* the share of parameters' communication that overlaps with compute */
    double tensor_overlap; /* likewise, of activations' all-gathers and reduce-scatters */

    double burst_gain;    /* how much faster arithmetic is below the power limit, as a share */
    double peak_flops_16; /* the data sheet's, dense; only for MFU */
    sw_kernel_model kernels;

    /* The time that a framework's Python takes to start a kernel or a collective, and what a kernel
     * of experts adds to that. Only a named stack waits for it. */
    double host_latency, host_experts_latency;

    /* The fusion patterns that its kernels are made with, as in sw_fuse. Unless `names_fusion`,
     * they are those of format 1, so that a pattern added for CPUs moves no accelerator's figures.
     */
    bool names_fusion;
    unsigned fusion;
    bool runs_triton; /* in the job at hand, so no file has this: see sw_choose_kernels */

    const struct sw_cluster *parts; /* as many as the network has: see mixed.h */
} sw_cluster;

unsigned sw_cluster_fusion(const sw_cluster *cluster);

/* The same, for the kernels that the job runs. */
static inline unsigned sw_running_fusion(const sw_cluster *cluster)
{
    return sw_cluster_fusion(cluster) | (cluster->runs_triton ? SW_AROUND_LIBRARIES : 0);
}

/* The same, for generated C, whatever the plan's devices are. */
static inline unsigned sw_cpu_fusion(const sw_cluster *cluster)
{
    return cluster->names_fusion ? sw_cluster_fusion(cluster) : SW_ALL_PATTERNS;
}

/* A vector kernel's time, over that of copying the bytes that fusion leaves to it. */
static inline double sw_traffic_factor(const sw_cluster *cluster)
{
    return cluster->runs_triton ? 1 / cluster->triton_bandwidth : 1 + cluster->extra_traffic;
}

/* Whether float32 products are estimated at a rate that needs TF32: above the peak of the vector
 * units, and below the rate of 16 bits, which a CPU's equals. */
static inline bool sw_cluster_assumes_tf32(const sw_cluster *cluster)
{
    return cluster->matrix_flops_32 > 2 * cluster->vector_flops &&
           cluster->matrix_flops_32 < cluster->matrix_flops_16;
}

/* `spec` is DEVICE:N, DEVICE:NODESxN or the path of a cluster file; or several, joined by '+'. */
sw_status sw_cluster_parse(sw_cluster *out, sw_arena *arena, const char *spec, sw_error *err);

/* The object of a cluster file. Writing and reading gives the same cluster, bit for bit.
 * sw_cluster_to_json returns a new reference, for sw_json_set or sw_json_own. */
sw_status sw_cluster_from_json(sw_cluster *out, sw_arena *arena, json_t *root, sw_error *err);
json_t *sw_cluster_to_json(sw_arena *arena, const sw_cluster *cluster);

/* A preset with at least twice the devices: a fuller node, then more nodes. NULL if `spec` is
 * not a preset, or the result would be too large. */
const char *sw_cluster_doubled(sw_arena *arena, const char *spec);

/* The cluster for people: "8 h100", "3 nodes of 6 h100". */
const char *sw_cluster_text(sw_arena *arena, const sw_cluster *cluster);

#endif
