/* verifier.h - runs each of `verify`'s checks on a model's plans, and records what was done. */
#ifndef SW_API_VERIFIER_H
#define SW_API_VERIFIER_H

#include "api/options.h"
#include "planner/plan.h"
#include "report/verification.h"

typedef struct {
    sw_arena *arena;
    const sw_options *options;
    sw_verification done;
    sw_oracle *oracle; /* of the real model, once a plan has been small enough to need it */
} sw_verifier;

/* Compares the unsplit model with the options' expected outputs, if they give inputs. */
sw_status sw_verifier_start(sw_verifier *out, sw_arena *arena, const sw_plan *plan,
                            const sw_options *options, sw_error *err);

/* How much of the checks a plan must pass, beside the proof. */
typedef struct {
    const char *label;
    bool compiles, needs_numbers;
} sw_verify_task;

/* The plan must be evaluated, and have the same graph each time. */
sw_status sw_verifier_check(sw_verifier *v, const sw_plan *plan, const sw_verify_task *task,

                            sw_error *err);

#endif
