/* network.h - a cluster's interconnect, and the latency-bandwidth model of collectives on it.
 *
 * A network is a hierarchy of levels, such as NVLink within a node and InfiniBand between nodes.
 * Times are in seconds, and sizes in bytes.
 */
#ifndef SW_LAYOUT_NETWORK_H
#define SW_LAYOUT_NETWORK_H

#include "layout/mesh.h"

enum { SW_MAX_LEVELS = 4 };

/* Without a switch, a group has only the links between its own members. */
typedef enum { SW_SWITCH, SW_FULL_MESH, SW_TORUS } sw_topology;

/* One of NCCL's ways to pass data round a ring. LL and LL128 put flags among the data, which costs
 * bandwidth and saves a wait at each hop. */
typedef struct {
    double bandwidth, hop_latency;
} sw_protocol;

/* One level of the interconnect. It joins runs of `devices` consecutive devices: a node, a rack,
 * the cluster. */
typedef struct {
    int devices;
    double bandwidth;   /* achievable bytes a second from one device to another */
    double latency;     /* seconds per round; a tree over n takes log2(n) rounds */
    double hop_latency; /* of each of a ring's n - 1 steps; 0 where rounds have full bandwidth */
    double switch_reduction; /* bytes of a tensor that the switch sums in a second; or 0 */
    sw_topology topology;
    int links; /* of each device, where there is no switch */

    /* With `ll`, collectives run as NCCL's do, and `bandwidth` and `hop_latency` are those of its
     * Simple protocol. `ll128` is optional. */
    sw_protocol ll, ll128;
} sw_level;

/* The machine that a node's devices are plugged into. Zeroed, nothing can be offloaded. */
typedef struct {
    double memory;      /* bytes that offloading may use */
    double link;        /* bytes a second between it and each device, either way */
    double update_rate; /* bytes a second that its optimizer reads and writes */
    int devices;        /* which share its memory and that rate */
} sw_host;

typedef struct sw_network {
    int level_count;
    sw_level level[SW_MAX_LEVELS];           /* from the innermost; the last spans every device */
    double memory_bandwidth, launch_latency; /* for copies within a device */
    sw_host host;

    /* Where the nodes differ: the network of each run of like ones, in order. The levels above are
     * then the slowest of theirs. */
    int part_count;
    const struct sw_network *parts;
} sw_network;

int sw_network_devices(const sw_network *network);

/* The outermost level whose links a group's collectives cross. */
int sw_outermost_level(const sw_network *network, const sw_group *group);

/* The time of an all-gather that ends with `bytes` on each device, or of a reduce-scatter that
 * starts with as much. Each collective takes its fastest algorithm and protocol. */
double sw_ring_seconds(const sw_network *network, const sw_group *group, double bytes);
double sw_all_reduce_seconds(const sw_network *network, const sw_group *group, double bytes);

/* The time for each device to receive `bytes`: with `from_all` in equal parts from all the other
 * members (an all-to-all), and otherwise from the farthest (a send and receive). */
double sw_exchange_seconds(const sw_network *network, const sw_group *group, double bytes,
                           bool from_all);

/* The time of an all-to-all in which each device ends with `bytes`, in equal parts from the members
 * along the group's `spread` axes. Along the group's other axes, those sources may be the
 * farthest. */
double sw_fetch_seconds(const sw_network *network, const sw_group *group, const sw_group *spread,
                        double bytes);

/* The time of a memory-bound kernel that reads and writes `bytes` in all. */
double sw_stream_seconds(const sw_network *network, double bytes);

/* The time to copy `bytes` between a device and its host; to add them to a sum there as they come;
 * and for the host to read and write so many for each of its devices. */
double sw_host_copy_seconds(const sw_network *network, double bytes);
double sw_host_sum_seconds(const sw_network *network, double bytes);
double sw_host_work_seconds(const sw_network *network, double bytes);

#endif
