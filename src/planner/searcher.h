/* searcher.h - the state of the full search: the best plan so far, and the cost tables of the one
 * configuration that is open. */
#ifndef SW_PLANNER_SEARCHER_H
#define SW_PLANNER_SEARCHER_H

#include "search/request.h"
#include "solver/solve.h"

typedef struct {
    int microbatches;
    const sw_space *space; /* NULL if the batch cannot be split so */
} sw_known_space;

typedef struct {
    sw_arena *arena, *best_arena;
    const sw_request *request;
    sw_findings *found;
    double seconds, cost, peak; /* of the best so far */
    bool holds_best;            /* the best so far is in the open configuration */
    double multiplier;          /* the Lagrange multiplier on memory, from the last solve */
    /* Counted work, in about microseconds; and the clock at the start. */
    double work, started;
    bool is_stopped;   /* by the caller */
    bool deals_layers; /* evenly among a pipeline's chunks, whatever their time */
    const char *refusal,
        *step_refusal; /* why the framework first refused a plan, and a configuration */
    SW_VEC(sw_known_space) spaces;

    sw_arena *scratch; /* these last while a configuration is open */
    sw_configuration config;
    sw_tables tables;
} sw_searcher;

sw_searcher sw_searcher_start(sw_findings *found, sw_arena *arena, const sw_request *request);

/* Makes a configuration's cost tables. Fails if the batch cannot be split so, or the framework has
 * no such step. Only one configuration is open at a time. */
sw_status sw_searcher_open(sw_searcher *s, const sw_configuration *config, bool recomputes,
                           sw_error *err);
void sw_searcher_close(sw_searcher *s);

/* Whether the caller has stopped the search, or the time limit has passed or, if there is none, the
 * work has passed `budget`. */
bool sw_searcher_is_spent(const sw_searcher *s, double budget);
void sw_searcher_report(sw_searcher *s, double share_done);

/* A quick solve, within the memory limit by the tables alone. */
sw_solution sw_searcher_solve(sw_searcher *s, const sw_problem *problem, double limit,
                              double cutoff);

/* The peak memory of the choice's program, as a callback for the solver. `searcher` is an
 * sw_searcher. */
double sw_true_memory(void *searcher, const int *choice);

/* Estimates the choice's program, if the framework can express it, and keeps it if it fits and is
 * faster: by `margin`, unless the best so far has this configuration too. A margin of 0 is for
 * choices that do not depend on the limit; while nothing fits the smallest of those is kept, since
 * a search with that much memory meets it again. */
sw_baseline_result sw_consider(sw_searcher *s, const int *choice, double margin);

/* The problem with no site's working set above the cap, unless that is its least. */
sw_problem sw_capped_problem(sw_searcher *s, double cap);

/* Records a baseline's result. A family is represented by its fastest that fits; or else its
 * smallest. */
void sw_record_baseline(sw_searcher *s, sw_baseline_result result);

/* A bound that no plan can beat: all work and all parameters divided evenly, with no communication.
 * The memory is that of the parameters alone, and `per_microbatch` the time of the forward and
 * backward passes. */
typedef struct {
    double per_microbatch, per_step, memory;
} sw_ideal;

sw_ideal sw_find_ideal(const sw_request *request);

#endif
