#include "layout/network.h"

#include <math.h>

int sw_network_devices(const sw_network *network)
{
    return network->level[network->level_count - 1].devices;
}

/* How many members of a group share a run of `devices` consecutive devices. Where an axis straddles
 * runs, the fewest. */
static int members_within(const sw_group *group, int devices)
{
    int members = 1;
    for (const sw_axis *axis = group->axis; axis < group->axis + group->count; axis++)
        if (devices % axis->step == 0)
            members *= (int)sw_gcd(axis->size, devices / axis->step);
    return members;
}

enum { MOST_DIMENSIONS = 3 };

/* Finds the sides of a torus of `count` devices, as near to a square or a cube as the count allows:
 * the largest prime factors are placed first. */
static void shape_torus(int *side, int dimensions, int count)
{
    int primes[SW_MAX_AXES], found = 0;
    for (int prime = 2; count > 1; prime = prime * prime > count ? count : prime + 1)
        for (; count % prime == 0; count /= prime)
            primes[found++] = prime;
    for (int d = 0; d < dimensions; d++)
        side[d] = 1;
    while (found) {
        int shortest = 0;
        for (int d = 1; d < dimensions; d++)
            shortest = side[d] < side[shortest] ? d : shortest;
        side[shortest] *= primes[--found];
    }
}

/* As in TPU slices: one of three dimensions closes only if it is made of whole cubes of 4, and one
 * of two along a side of 16. */
static bool wraps_around(const int *side, int dimensions, int d)
{
    return dimensions == 3 ? side[0] % 4 == 0 && side[1] % 4 == 0 && side[2] % 4 == 0
                           : dimensions == 1 || side[d] % 16 == 0;
}

/* How many links' bandwidth a device of the group gets on a torus. A ring runs along all of the
 * group's dimensions at once. An all-to-all is bound by the bisection of one dimension. Groups that
 * interleave along a dimension share its links. */
static double torus_links(const sw_level *level, int inner, const sw_group *group, bool is_ring)
{
    int side[MOST_DIMENSIONS], dimensions = SW_MIN(level->links / 2, MOST_DIMENSIONS);
    double all = 0, narrowest = INFINITY;
    shape_torus(side, dimensions, level->devices / inner);
    for (int d = 0, low = inner; d < dimensions; low *= side[d++]) {
        double top = (double)low * side[d], first = top, last = low;
        for (const sw_axis *axis = group->axis; axis < group->axis + group->count; axis++)
            if (axis->step < top && axis->step * axis->size > low) {
                first = SW_MIN(first, SW_MAX(axis->step, low));
                last = SW_MAX(last, SW_MIN((double)axis->step * axis->size, top));
            }
        if (first >= last)
            continue;
        double links = (last == top && wraps_around(side, dimensions, d) ? 2 : 1) * low / first;
        all += links;
        narrowest = SW_MIN(narrowest, links * SW_MIN(1, 4 * first / last));
    }
    return all == 0 ? 1 : is_ring ? all : narrowest;
}

/* The bandwidth of a device that exchanges data with `peers` others at this level. */
static double bandwidth(const sw_network *network, const sw_level *level, const sw_group *group,
                        int peers, bool is_ring)
{
    if (level->topology == SW_SWITCH)
        return level->bandwidth;
    if (level->topology == SW_FULL_MESH)
        return level->bandwidth * SW_MAX(1, SW_MIN(peers, level->links));
    return level->bandwidth *
           torus_links(level, level == network->level ? 1 : level[-1].devices, group, is_ring);
}

static bool is_last(const sw_network *network, const sw_level *level)
{
    return level == &network->level[network->level_count - 1];
}

/* The part of a collective that crosses one level. */
typedef struct {
    const sw_level *level;
    int near, reached; /* the members that are joined below this level, and by it */
    double transfer;   /* seconds at the level's full bandwidth */
} crossing;

typedef struct {
    int size, count;
    crossing at[SW_MAX_LEVELS];
    bool is_nccl, is_in_node;
} path;

#define EACH_CROSSING(c, p) for (const crossing *c = (p)->at; c < (p)->at + (p)->count; c++)

static bool has_protocols(const sw_level *level)
{
    return level->ll.bandwidth > 0 && level->hop_latency > 0;
}

/* Leaves the transfers to the caller. */
static void find_path(path *out, const sw_network *network, const sw_group *group)
{
    out->size = sw_group_size(group);
    out->count = 0;
    out->is_nccl = out->size > 1;
    int near = 1;
    for (const sw_level *level = network->level; near < out->size; level++) {
        int reached = is_last(network, level) ? out->size : members_within(group, level->devices);
        if (reached == near)
            continue;
        out->at[out->count++] = (crossing){level, near, reached};
        out->is_nccl &= has_protocols(level);
        near = reached;
    }
    out->is_in_node = out->count == 1 && out->at->level == network->level;
}

int sw_outermost_level(const sw_network *network, const sw_group *group)
{
    path p;
    find_path(&p, network, group);
    return p.count ? (int)(p.at[p.count - 1].level - network->level) : 0;
}

static int rounds_of(const crossing *c)
{
    int rounds = 0;
    for (int joined = c->near; joined < c->reached; joined *= 2)
        rounds++;
    return rounds;
}

/* How many of a ring's steps cross the level. */
static double hops_of(const path *p, const crossing *c)
{
    return p->size * (double)(c->reached - c->near) / ((double)c->near * c->reached);
}

/* A tree pipelines the data in pieces. At their best size, filling the pipeline costs the
 * square-root term. */
static double tree_latency(double depth_seconds, double transfer)
{
    return depth_seconds + 2 * sqrt(depth_seconds * transfer);
}

/* Whether the switch may sum the tensor. */
static bool sums_in_switch(const path *p)
{
    return p->count == 1 && p->at->level->switch_reduction > 0;
}

/* As in MPI: an all-gather, or half an all-reduce, is a ring or rounds of doubling. */
static double ring_or_rounds_seconds(const path *p, double bytes, bool all_reduces)
{
    double tree = 0, ring = 0, slowest = 0;
    EACH_CROSSING(c, p)
    {
        slowest = SW_MAX(slowest, c->transfer);
        tree += rounds_of(c) * c->level->latency;
        ring += hops_of(p, c) * c->level->hop_latency;
    }
    if (all_reduces && sums_in_switch(p))
        slowest = SW_MIN(slowest, bytes / p->at->level->switch_reduction / 2);
    return slowest + (ring <= tree ? tree : SW_MIN(ring, tree_latency(tree, slowest)));
}

enum { SIMPLE, LL, LL128, PROTOCOLS };

/* Fitted to nccl-tests inside a node: a kernel takes as long to start as so many hops, and a
 * device's own part costs this share of a part that it receives. */
#define STARTING_HOPS 4
#define OWN_PART 0.4

/* From NCCL's tuning: a tree's step between nodes takes about twice a ring's, and it reaches this
 * share of the ring's bandwidth. */
#define TREE_HOPS 2
#define TREE_EFFICIENCY 0.92

static sw_protocol protocol_of(const sw_level *level, int protocol)
{
    return protocol == LL ? level->ll
           : protocol == LL128 && level->ll128.bandwidth > 0
               ? level->ll128
               : (sw_protocol){level->bandwidth, level->hop_latency};
}

static double start_seconds(const path *p, int protocol)
{
    const sw_level *outermost = p->at[p->count - 1].level;
    return SW_MAX(outermost->latency,
                  p->is_in_node ? STARTING_HOPS * protocol_of(outermost, protocol).hop_latency : 0);
}

/* Levels carry their shares at the same time, so the slowest decides. */
static double transfer_seconds(const path *p, int protocol)
{
    double slowest = 0;
    EACH_CROSSING(c, p)
    slowest = SW_MAX(slowest,
                     c->transfer * c->level->bandwidth / protocol_of(c->level, protocol).bandwidth);
    return slowest;
}

static double own_part_seconds(const path *p, int protocol, double bytes)
{
    const sw_level *level = p->at->level;
    return p->is_in_node ? OWN_PART * bytes / p->size /
                               (protocol_of(level, protocol).bandwidth * SW_MAX(level->links, 1))
                         : 0;
}

/* A chain inside each node, and a binary tree of nodes, which only all-reduces have. */
static double nccl_tree_seconds(const path *p, int protocol)
{
    double depth = 0;
    EACH_CROSSING(c, p)
    depth += protocol_of(c->level, protocol).hop_latency *
             (c == p->at && p->count > 1 ? c->reached - 1 : TREE_HOPS * rounds_of(c));
    const double transfer = transfer_seconds(p, protocol) / TREE_EFFICIENCY;
    return 2 * (transfer + tree_latency(depth, transfer));
}

static double nccl_ring_seconds(const path *p, double bytes, bool all_reduces)
{
    double least = INFINITY;
    for (int protocol = 0; protocol < PROTOCOLS; protocol++) {
        double hops = 0;
        EACH_CROSSING(c, p)
        hops += hops_of(p, c) * protocol_of(c->level, protocol).hop_latency;
        double transfer = (1 + all_reduces) * transfer_seconds(p, protocol) +
                          own_part_seconds(p, protocol, bytes);
        if (all_reduces && protocol == SIMPLE && sums_in_switch(p))
            transfer = SW_MIN(transfer, bytes / p->at->level->switch_reduction);
        double seconds = (1 + all_reduces) * hops + transfer;
        if (all_reduces && !p->is_in_node)
            seconds = SW_MIN(seconds, nccl_tree_seconds(p, protocol));
        least = SW_MIN(least, start_seconds(p, protocol) + seconds);
    }
    return least;
}

/* The devices of a node share the traffic that leaves it, each through its own part of the node's
 * links: its rail. */
static double ring_seconds(const sw_network *network, const sw_group *group, double bytes,
                           bool all_reduces)
{
    path p;
    find_path(&p, network, group);
    for (crossing *c = p.at; c < p.at + p.count; c++) {
        /* One ring through all members brings back into a node what began there. */
        double share =
            (double)(p.size - (c->level->hop_latency > 0 ? 1 : c->near)) / p.size / c->near;
        c->transfer =
            bytes * share / bandwidth(network, c->level, group, c->reached / c->near - 1, true);
    }
    return p.is_nccl ? nccl_ring_seconds(&p, bytes, all_reduces)
                     : (1 + all_reduces) * ring_or_rounds_seconds(&p, bytes, all_reduces);
}

double sw_ring_seconds(const sw_network *network, const sw_group *group, double bytes)
{
    return ring_seconds(network, group, bytes, false);
}

double sw_all_reduce_seconds(const sw_network *network, const sw_group *group, double bytes)
{
    return ring_seconds(network, group, bytes, true);
}

/* NCCL's defaults: the host's time to post one message to the network, and the largest message
 * that is sent with LL on one channel. Over several, NCCL's limit is so many times that. */
#define POSTING_SECONDS 1e-6
#define LARGEST_LL_MESSAGE 16384

/* Fitted to nccl-tests: what each further peer inside a node adds. */
#define PEER_SECONDS 0.5e-6

/* A send and a receive for each pair, all at once. */
static double nccl_fetch_seconds(const path *p, int sources, int remote_sources, double bytes)
{
    double least = INFINITY;
    for (int protocol = SIMPLE; protocol <= (bytes / sources <= LARGEST_LL_MESSAGE ? LL : SIMPLE);
         protocol++)
        least = SW_MIN(least, start_seconds(p, protocol) + transfer_seconds(p, protocol) +
                                  (sources > 1 ? own_part_seconds(p, protocol, bytes) : 0));
    return least + remote_sources * POSTING_SECONDS + (sources - remote_sources - 1) * PEER_SECONDS;
}

double sw_fetch_seconds(const sw_network *network, const sw_group *group, const sw_group *spread,
                        double bytes)
{
    const int sources = sw_group_size(spread);
    int near_sources = 1, remote_sources = 0;
    double latency = 0, slowest = 0;
    path p;
    find_path(&p, network, group);
    for (crossing *c = p.at; c < p.at + p.count; c++) {
        const int reached_sources =
            is_last(network, c->level) ? sources : members_within(spread, c->level->devices);
        double share = 1;
        if (c->near * (sources / near_sources) == p.size) /* only `spread` leads farther out */
            share = (double)(sources - near_sources) / sources;
        const int peers = reached_sources / near_sources - 1;
        c->transfer = bytes * share / bandwidth(network, c->level, group, peers, false);
        slowest = SW_MAX(slowest, c->transfer);
        latency += rounds_of(c) * c->level->latency;
        remote_sources += c->level == network->level ? 0 : reached_sources - near_sources;
        near_sources = reached_sources;
    }
    return p.is_nccl ? nccl_fetch_seconds(&p, sources, remote_sources, bytes) : latency + slowest;
}

double sw_exchange_seconds(const sw_network *network, const sw_group *group, double bytes,
                           bool from_all)
{
    int size = sw_group_size(group);
    return from_all && size > 1 ? sw_fetch_seconds(network, group, group, bytes * size / (size - 1))
                                : sw_fetch_seconds(network, group, &(sw_group){0}, bytes);
}

double sw_stream_seconds(const sw_network *network, double bytes)
{
    return network->launch_latency + bytes / network->memory_bandwidth;
}

double sw_host_copy_seconds(const sw_network *network, double bytes)
{
    return network->launch_latency + bytes / network->host.link;
}

double sw_host_sum_seconds(const sw_network *network, double bytes)
{
    return SW_MAX(sw_host_copy_seconds(network, bytes), sw_host_work_seconds(network, 3 * bytes));
}

double sw_host_work_seconds(const sw_network *network, double bytes)
{
    return bytes * network->host.devices / network->host.update_rate;
}
