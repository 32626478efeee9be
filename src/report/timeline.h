/* timeline.h - an estimated step, laid out in time on the first device of each stage.
 *
 * It only arranges what the estimate is made of: the last span ends at the estimate's step time,
 * and the most that a stage holds is the estimate's peak.
 */
#ifndef SW_REPORT_TIMELINE_H
#define SW_REPORT_TIMELINE_H

#include "cost/estimate.h"

typedef struct {
    double bytes[SW_MEMORY_KINDS];
} sw_held;

typedef struct {
    const sw_task *task;
    int site;         /* of a kernel, that of the operator with the most arithmetic */
    const char *kind; /* "attention", "all-gather" */
    double seconds;   /* for which it occupies its stage, each time that it runs */
    double hidden;    /* how much less than that its runs in pairs take, in all */
    bool communicates;
    sw_held opened[SW_POSITIONS],
        closed[SW_POSITIONS]; /* allocated before it runs, and freed after */
} sw_timed_task;

/* What a stage runs without a pause: its start, its update, one pass of one chunk, or a pair. */
typedef struct {
    SW_VEC(sw_timed_task) tasks;
    double seconds, communicating;
    int runs; /* in a step */
} sw_timed_phase;

typedef struct {
    const sw_estimate *estimate;
    const sw_sharding *sharding;
    int stages, microbatches;
    int64_t spans; /* of each stage */
    int phase_count;
    sw_timed_phase *phases;
    sw_timed_phase *pairs; /* by the backward action's chunk; their tasks are in `phases` too */
    sw_held *resident;     /* by stage */
} sw_timed_step;

/* One run of a phase. A pair is its backward action's span, and its forward action's is empty. */
typedef struct {
    const sw_timed_phase *phase;
    sw_pass_kind pass;
    int chunk, microbatch; /* within the micro-batch loop */
    double start;
    int position;
    sw_action
        beside; /* if `is_paired` is set in it: the forward action that takes turns with this */
} sw_timed_span;

static inline double sw_task_step_seconds(const sw_timed_phase *phase, const sw_timed_task *task)
{
    return task->seconds * phase->runs - task->hidden;
}

sw_timed_step sw_step_lay_out(sw_arena *arena, const sw_estimate *estimate);
sw_timed_span sw_timed_span_at(const sw_timed_step *step, int stage, int64_t index);

double sw_held_total(const sw_held *held);

/* A plan's PyTorch program may peak below the fused program, whose outputs it frees sooner. */
sw_held sw_held_within_peak(const sw_timed_step *step, sw_held held);

/* Moves `held` past the task, and returns what is held while it runs. */
sw_held sw_held_pass(sw_held *held, const sw_timed_task *task, int position);

#endif
