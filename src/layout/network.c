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

/* How many links' bandwidth a device of the group gets on a torus. A ring runs along all of the
 * group's dimensions at once. An all-to-all is bound by the bisection of one dimension. Groups that
 * interleave along a dimension share its links. */
static double torus_links(const sw_level *level, int inner, const sw_group *group, bool is_ring)
{
    int side[MOST_DIMENSIONS], dimensions = SW_MIN(level->links / 2, MOST_DIMENSIONS);
    int closes_at = dimensions == 3 ? 4 : dimensions == 2 ? 16 : 1; /* as TPU slices do */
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
        double links = (last == top && side[d] % closes_at == 0 ? 2 : 1) * low / first;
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

static double rounds_seconds(const sw_level *level, int near, int reached)
{
    double seconds = 0;
    for (int joined = near; joined < reached; joined *= 2)
        seconds += level->latency;
    return seconds;
}

/* The time of an all-gather, or of half an all-reduce. Levels carry their shares at the same time,
 * so the slowest decides. The devices of a node share the traffic that leaves it, each through its
 * own part of the node's links. */
static double gather_seconds(const sw_network *network, const sw_group *group, double bytes,
                             bool all_reduces)
{
    int size = sw_group_size(group), near = 1;
    double tree = 0, ring = 0, slowest = 0;
    for (const sw_level *level = network->level; near < size; level++) {
        int reached = is_last(network, level) ? size : members_within(group, level->devices);
        if (reached == near)
            continue;
        /* One ring through all members brings back into a node what began there. */
        double share = (double)(size - (level->hop_latency > 0 ? 1 : near)) / size / near;
        double transfer =
            bytes * share / bandwidth(network, level, group, reached / near - 1, true);
        if (all_reduces && level->switch_reduction > 0 && near == 1 && reached == size)
            transfer = SW_MIN(transfer, bytes / level->switch_reduction / 2);
        slowest = SW_MAX(slowest, transfer);
        tree += rounds_seconds(level, near, reached);
        ring += level->hop_latency * size * (reached - near) / ((double)near * reached);
        near = reached;
    }
    /* A tree pipelines the data in pieces. At their best size, filling the pipeline costs the
     * square-root term. */
    return slowest + (ring <= tree ? tree : SW_MIN(ring, tree + 2 * sqrt(tree * slowest)));
}

double sw_ring_seconds(const sw_network *network, const sw_group *group, double bytes)
{
    return gather_seconds(network, group, bytes, false);
}

double sw_all_reduce_seconds(const sw_network *network, const sw_group *group, double bytes)
{
    return 2 * gather_seconds(network, group, bytes, true);
}

double sw_fetch_seconds(const sw_network *network, const sw_group *group, const sw_group *spread,
                        double bytes)
{
    int size = sw_group_size(group), near = 1;
    int sources = sw_group_size(spread), near_sources = 1;
    double latency = 0, slowest = 0;
    for (const sw_level *level = network->level; near < size; level++) {
        bool last = is_last(network, level);
        int reached = last ? size : members_within(group, level->devices);
        if (reached == near)
            continue;
        int reached_sources = last ? sources : members_within(spread, level->devices);
        double share = 1;
        if (near * (sources / near_sources) == size) /* only `spread` leads farther out */
            share = (double)(sources - near_sources) / sources;
        int peers = reached_sources / near_sources - 1;
        slowest = SW_MAX(slowest, bytes * share / bandwidth(network, level, group, peers, false));
        latency += rounds_seconds(level, near, reached);
        near = reached;
        near_sources = reached_sources;
    }
    return latency + slowest;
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
