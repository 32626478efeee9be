/* options.h - the flags that only `serve` has. NULL or 0 stands for what was left out. */
#ifndef SW_SERVING_OPTIONS_H
#define SW_SERVING_OPTIONS_H

#include "planner/options.h"
#include "serving/engine.h"

enum { SW_USUALLY_GENERATED = 128, SW_MOST_DRAFTS = 16 };

typedef struct {
    int64_t generated; /* tokens for each prompt, after the first */
    bool wants_throughput;

    /* Any of these asks for an engine's plan, and so does a recipe or a price. */
    const sw_engine *engine;
    sw_dtype cache;
    int64_t concurrency, prefix, drafts;
    double rate, acceptance;
    double first_token, per_token; /* limits on the medians */
    const char *trace, *output;
} sw_serve_options;

static inline bool sw_wants_engine(const sw_serve_options *own, const sw_plan_options *shared)
{
    return own->engine || own->cache || own->concurrency || own->prefix || own->drafts ||
           own->rate > 0 || own->first_token > 0 || own->per_token > 0 || own->trace ||
           own->output || shared->has_recipe || shared->budget.price > 0;
}

#endif
