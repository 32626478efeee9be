/* throughput.h - what a plan's step comes to: tokens a second, MFU, days and money. */
#ifndef SW_PLANNER_THROUGHPUT_H
#define SW_PLANNER_THROUGHPUT_H

#include "planner/plan.h"

typedef struct {
    double flops;       /* of one step, as sw_node_model_flops counts them */
    double items;       /* of one step */
    bool counts_tokens; /* or else the items are samples */
    double items_per_s;
    double mfu;         /* against the dense 16-bit peak; 0 if the cluster gives none */
    double utilization; /* against the cluster's own matrix rate */
    double days, cost;  /* of the plan's budget; 0 for what that leaves out */
} sw_throughput;

sw_throughput sw_plan_throughput(const sw_plan *plan);

/* Gives the plan the options' budget. Fails if that counts tokens and the model takes none. */
sw_status sw_plan_set_budget(sw_plan *plan, const sw_plan_options *options, sw_error *err);

#endif
