/* plan.h - a sharding and its estimated cost, with the model, job and cluster that it is for. All
 * that a plan points to lies in its arena, so it outlives the options that made it. */
#ifndef SW_PLANNER_PLAN_H
#define SW_PLANNER_PLAN_H

#include "cost/estimate.h"
#include "import/source.h"
#include "planner/options.h"
#include "search/request.h"

/* Where a plan's sharding came from. */
typedef struct {
    const char *method; /* a search's name, "recipe" or "file" */
    double bound;       /* NaN where the method has none */
    sw_baseline_results baselines;
    sw_alternatives top;
    const char *assumed;           /* the flags that stood in for those left out; or NULL */
    const char *recipe;            /* with every key that was chosen; or NULL */
    const sw_plan *searched;       /* what a recipe is compared with, if anything fits */
    const sw_framework *framework; /* that the search kept to; or NULL */
    double unrestricted;           /* the step time without the framework; or 0 if not searched */
    const json_t *recorded;        /* the "figures" of the file that it was read from; or NULL */
    bool is_cut_short;             /* by the progress callback */
} sw_plan_origin;

struct sw_plan {
    sw_arena *arena;
    sw_model_source source;
    const char *cluster_path; /* as --cluster gave it; or NULL */
    sw_job job;
    sw_cluster cluster;
    sw_budget budget;
    sw_graph graph;
    sw_sharding sharding;
    sw_plan_origin origin;
    sw_program program;
    sw_estimate estimate;
};

sw_plan *sw_plan_new(sw_arena *arena);

/* Notes whether the graph's job runs the PyTorch program with generated kernels. */
void sw_choose_kernels(sw_cluster *cluster, sw_arena *arena, const sw_graph *graph);

/* Reads the model, and makes the graph for the plan's job. */
sw_status sw_plan_open_model(sw_plan *plan, const char *path, sw_error *err);

/* Takes the job and the cluster from the options, and opens the model. */
sw_status sw_plan_start(sw_plan *plan, const char *model_path, const sw_plan_options *options,
                        sw_error *err);

/* Its two halves. Between them, sw_plan_assume may fill in what a job leaves out. */
sw_status sw_plan_open(sw_plan *plan, const char *model_path, const sw_plan_options *options,
                       sw_error *err);
void sw_plan_assume(sw_plan *plan, sw_job *job);
sw_status sw_plan_take_job(sw_plan *plan, const sw_plan_options *options, sw_error *err);

/* Fails if writing there would replace a file that the plan was made from. */
sw_status sw_plan_check_output(const sw_plan *plan, const char *path, sw_error *err);

/* Makes the sharding's program, and estimates its time and memory. */
void sw_plan_evaluate(sw_plan *plan);

/* The program's kernels, for Triton or for C. The estimate is of one of the two. */
sw_fused sw_plan_fusion(sw_arena *arena, const sw_plan *plan, bool is_for_triton);

#endif
