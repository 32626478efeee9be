/* host.h - the memory that the hosts have, and that offloading takes of it. */
#ifndef SW_COST_HOST_H
#define SW_COST_HOST_H

#include "cost/cluster.h"
#include "spmd/program.h"

/* A preset's, for a node of so many. It has only that count, if nothing is known of it. */
sw_host sw_usual_host(const char *preset, int devices);

/* Of the node that needs the most, and what that has. */
typedef struct {
    double bytes, limit;
} sw_host_use;

sw_host_use sw_host_memory(sw_arena *scratch, const sw_program *program, const sw_cluster *cluster);

/* Fails if the cluster does not describe its hosts. */
sw_status sw_check_host(const sw_cluster *cluster, sw_error *err);

#endif
