#include "plan/schedule.h"

static sw_status check_interleave(const sw_schedule_sizes *sizes, sw_error *err)
{
    if (sizes->interleave > 1 && sizes->stages < 2)
        return sw_fail(err, SW_EINPUT, "interleaving needs more than one stage");
    if (sizes->interleave > 1 && sizes->microbatches % sizes->stages)
        return sw_fail(
            err, SW_EINPUT,
            "interleaving needs the micro-batches, %d, to be a multiple of the stages, %d",
            sizes->microbatches, sizes->stages);
    return SW_OK;
}

static int round_robin(int chunk, int stages)
{
    return chunk % stages;
}

static int64_t forward_count(const sw_schedule_sizes *sizes)
{
    return (int64_t)sizes->microbatches * sizes->interleave;
}

static int64_t forward_and_backward(const sw_schedule_sizes *sizes)
{
    return forward_count(sizes) * (1 + sizes->trains);
}

/* A stage takes `warm_up` forward passes, then alternates, and then takes the backward passes that
 * are left. Micro-batches go in groups of one for each stage, and a group goes through each of the
 * stage's chunks in turn. */
static sw_action alternate(const sw_schedule_sizes *sizes, int64_t warm_up, int stage,
                           int64_t index)
{
    const int stages = sizes->stages, interleave = sizes->interleave;
    const int64_t all = forward_count(sizes);
    const bool is_draining = index >= 2 * all - warm_up,
               is_backward = is_draining || (index >= warm_up && (index - warm_up) % 2);
    const int64_t nth = index < warm_up ? index
                        : is_draining   ? index - all
                                        : (index - warm_up) / 2 + (is_backward ? 0 : warm_up);
    const int round = (int)(nth / stages % interleave);
    return (sw_action){(is_backward ? interleave - 1 - round : round) * stages + stage,
                       (int)(nth / stages / interleave * stages + nth % stages),
                       is_backward ? SW_BACKWARD_PASS : SW_FORWARD_PASS};
}

/* The bubble is one micro-batch's passes of a chunk, for each stage but one. */
static sw_step_multipliers with_bubble(const sw_schedule_sizes *sizes, int64_t warm_up)
{
    const double stages = sizes->stages, chunks = stages * sizes->interleave;
    const int64_t in_flight = SW_MIN(warm_up + 1, forward_count(sizes));
    return (sw_step_multipliers){sizes->microbatches / stages + (stages - 1) / chunks, 1 / stages,
                                 1 / stages, sizes->trains ? (double)in_flight / chunks : 1};
}

/* A stage's warm-up forward passes under 1F1B. With several chunks to a stage, this is Megatron's
 * interleaved schedule. */
static int64_t warm_up_1f1b(const sw_schedule_sizes *sizes, int stage)
{
    const int later = sizes->stages - 1 - stage;
    if (!sizes->trains)
        return forward_count(sizes);
    return SW_MIN(forward_count(sizes), sizes->interleave > 1
                                            ? 2 * later + (sizes->interleave - 1) * sizes->stages
                                            : later);
}

static sw_action action_1f1b(const sw_schedule_sizes *sizes, int stage, int64_t index)
{
    return alternate(sizes, warm_up_1f1b(sizes, stage), stage, index);
}

static sw_step_multipliers multipliers_1f1b(const sw_schedule_sizes *sizes)
{
    return with_bubble(sizes, warm_up_1f1b(sizes, 0));
}

static sw_action action_gpipe(const sw_schedule_sizes *sizes, int stage, int64_t index)
{
    return alternate(sizes, forward_count(sizes), stage, index);
}

static sw_step_multipliers multipliers_gpipe(const sw_schedule_sizes *sizes)
{
    return with_bubble(sizes, forward_count(sizes));
}

const sw_schedule sw_schedules[] = {
    {"1f1b", "1F1B", check_interleave, round_robin, forward_and_backward, action_1f1b,
     multipliers_1f1b},
    {"gpipe", "GPipe", check_interleave, round_robin, forward_and_backward, action_gpipe,
     multipliers_gpipe},
    {0},
};

int sw_schedule_count(void)
{
    return SW_COUNT(sw_schedules) - 1;
}

const char *const *sw_schedule_names(sw_arena *arena)
{
    const char **names = SW_NEW(arena, const char *, SW_COUNT(sw_schedules));
    for (int i = 0; i < SW_COUNT(sw_schedules); i++)
        names[i] = sw_schedules[i].name;
    return names;
}
