/* graphs.h - small graphs, their plans, and checks of both against the unsplit reference. */
#ifndef SW_TESTS_GRAPHS_H
#define SW_TESTS_GRAPHS_H

#include "base/random.h"
#include "cost/estimate.h"
#include "graph/job.h"
#include "ops/build.h"
#include "planner/best.h"
#include "search/random.h"
#include "support/check.h"
#include "verify/oracle.h"

#define SHAPE(...) (&(sw_shape){SW_COUNT(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

/* A builder of a new graph. */
sw_builder *start_graph(sw_arena *arena);

/* Float32 leaves without values. */
sw_node *new_input(sw_builder *b, const sw_shape *shape);
sw_node *new_weight(sw_builder *b, const sw_shape *shape);

/* Makes `output` the last output, and prepares the graph for `job` unless that is NULL. */
sw_graph *finish_graph(sw_builder *b, sw_node *output, const sw_job *job);

/* A prepared model. Symbolic sizes take the job's values. */
sw_graph *open_model(sw_arena *arena, const char *path, const sw_job *job);

int count_operators(const sw_graph *graph, const char *op_name);

const sw_cluster *preset(sw_arena *arena, const char *spec);
sw_request request_for(const sw_graph *graph, const sw_cluster *cluster);
sw_sharding random_sharding(const sw_graph *graph, const sw_cluster *cluster, uint64_t seed);
sw_oracle oracle_for(const sw_graph *graph);

/* Compares the gradient with central differences along random directions: `directions` for each
 * parameter in turn, or with 0, one through them all at once. */
void check_gradients(const sw_graph *graph, int directions, const char *label);

#define assert_close(got, want, tolerance) check_close(got, want, tolerance, __FILE__, __LINE__)
void check_close(double got, double want, double tolerance, const char *file, int line);

#endif
