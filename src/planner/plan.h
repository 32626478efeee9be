/* plan.h - a priced sharding, with the model, job and cluster that it is for. All that a plan
 * points to lies in its arena, so it outlives the options that made it. */
#ifndef SW_PLANNER_PLAN_H
#define SW_PLANNER_PLAN_H

#include "api/options.h"
#include "cost/estimate.h"
#include "import/onnx/import.h"
#include "planner/best.h"

struct sw_plan {
    sw_arena *arena;
    const char *model_path;
    const char *cluster_path; /* as --cluster gave it; or NULL */
    const sw_onnx_model *model;
    sw_job job;
    sw_cluster cluster;
    sw_graph graph;
    sw_sharding sharding;

    const char *method;
    double bound; /* NaN where the method has none */
    sw_baseline_results baselines;
    const char *recipe;            /* with every key that was chosen; or NULL */
    const sw_plan *searched;       /* what a recipe is compared with, if anything fits */
    const sw_framework *framework; /* that the search kept to; or NULL */
    double unrestricted;           /* the step without that restriction; or 0 if not searched */
    const json_t *recorded;        /* the "figures" of the file that it was read from; or NULL */

    sw_program program;
    sw_estimate estimate;
};

/* Runs `fill` on an empty plan, which the caller gets if that succeeds. */
typedef sw_status sw_plan_filler(sw_plan *plan, const void *context, sw_error *err);
sw_status sw_return_plan(sw_plan **out, sw_plan_filler *fill, const void *context, sw_error *err);

/* Reads the model, and makes the graph for the plan's job. */
sw_status sw_plan_open_model(sw_plan *plan, const char *path, sw_error *err);

/* The graph of the plan's model for another job. */
sw_status sw_plan_make_graph(sw_graph *out, sw_arena *arena, const sw_plan *plan, const sw_job *job,
                             sw_error *err);

/* Takes the job and the cluster from the options, and opens the model. */
sw_status sw_plan_start(sw_plan *plan, const char *model_path, const sw_options *options,
                        sw_error *err);

/* Fails if writing there would replace a file that the plan was made from. */
sw_status sw_plan_check_output(const sw_plan *plan, const char *path, sw_error *err);

sw_status sw_plan_request(sw_request *out, sw_arena *arena, const sw_graph *graph,
                          const sw_cluster *cluster, const sw_options *options, sw_error *err);

/* The search that the options ask for. */
sw_status sw_run_search(sw_findings *out, sw_arena *arena, const sw_request *request,
                        const sw_options *options, sw_error *err);

/* Makes the sharding's program, and prices it. */
void sw_plan_evaluate(sw_plan *plan);

/* Fails, saying why the priced plan, the smallest found, does not fit, and what would. */
sw_status sw_plan_refuse(const sw_plan *plan, const sw_options *options, sw_error *err);

/* For the summary: stages and recomputation, and a recipe beside the searched plan. */
void sw_write_schedule(sw_text *out, const sw_plan *plan);
void sw_write_comparison(sw_text *out, const sw_plan *plan);

/* What `explain --rounds` prints. */
sw_status sw_write_rounds(sw_text *out, const sw_plan *plan, const char *glob, sw_error *err);

json_t *sw_plan_figures(sw_arena *arena, const sw_plan *plan);

#endif
