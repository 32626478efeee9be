/* options.h - the flags of every command, parsed. Each is checked alone as it is set, and one that
 * is refused changes nothing. Whether they go together is for the function that reads them. */
#ifndef SW_API_OPTIONS_H
#define SW_API_OPTIONS_H

#include "planner/options.h"
#include "serving/options.h"

/* The flags of `run`; NULL or 0 where left out. */
typedef struct {
    const char *inputs, *outputs;
    int64_t threads, repeat, steps;
    bool overlaps;
    double learning_rate;

    sw_strings flags; /* all of these as they were given, for the ranks that we start */
} sw_run_options;

struct sw_options {
    sw_arena *arena;
    sw_plan_options plan;
    sw_serve_options serve;
    sw_run_options run;
    sw_strings measured; /* files of timings, for `calibrate` */
    struct {
        const char *plan; /* or NULL */
        double seconds;
    } step;
    const char *report; /* the web page that a sweep writes; or NULL */
    bool wants_json, wants_rounds;
    const char
        *expect;      /* the folder of outputs that `verify` holds the unsplit model to; or NULL */
    const char *dump; /* a folder; or NULL */
};

#endif
