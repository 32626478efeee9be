#include "cpu/runtime/running.h"

#include <assert.h>

#include "cpu/runtime/collect.h"
#include "cpu/runtime/elements.h"

enum { COUNT, MEAN, SQUARES, MOMENTS };

/* Gives every rank the moments of every channel. */
static sw_status gather(double **out, sw_arena *scratch, const sw_executor *x, int number,
                        sw_error *err)
{
    const sw_value *value = x->fused->program->values.at[number];
    const sw_shape shape = sw_value_shape(value);
    const sw_dtype dtype = sw_dtype_precise(value->node->dtype);
    const int64_t count = sw_shape_elements(&shape);
    int64_t *bits = SW_NEW(scratch, int64_t, count);
    void *whole;
    SW_TRY(sw_collect(&whole, scratch, x->world,
                      sw_rank_schedule_first_rank(&x->schedule, value->chunk),
                      sw_executor_result(x, number, 0), dtype, &value->layout, &shape, err));
    if (whole)
        sw_elements_convert(bits, SW_F64, whole, dtype, count);
    /* The other ranks add zeros, so the sum is a broadcast. */
    SW_TRY(sw_world_tally(x->world, bits, (int)count, SW_TALLY_SUM, err));
    *out = sw_copy(scratch, bits, (size_t)count, sizeof *bits);
    return SW_OK;
}

static sw_status move_towards(sw_arena *arena, const sw_running *running, int which,
                              const double *moments, sw_error *err)
{
    sw_node *leaf = running->leaf[which];
    if (!leaf || !sw_node_has_values(leaf))
        return SW_OK;
    double *averages = leaf->data.averages;
    if (!averages)
        SW_TRY(sw_node_values(&averages, arena, leaf, err));
    assert(averages);
    leaf->data.numbers = leaf->data.averages = averages;
    for (int64_t i = 0, count = sw_shape_elements(&leaf->shape); i < count; i++) {
        const double *own = moments + MOMENTS * i;
        const double latest = which == SW_RUNNING_MEAN ? own[MEAN] : own[SQUARES] / own[COUNT];
        averages[i] += (1 - running->momentum) * (latest - averages[i]);
    }
    return SW_OK;
}

static sw_status update(const sw_executor *x, sw_arena *scratch, int number, sw_error *err)
{
    const sw_running *running = x->fused->program->values.at[number]->node->running;
    sw_status status = SW_OK;
    double *moments;
    SW_TRY(gather(&moments, scratch, x, number, err));
    for (int which = 0; which < SW_RUNNING_STATISTICS && status == SW_OK; which++)
        status = move_towards(x->arena, running, which, moments, err);
    return sw_world_agree(x->world, status, 0, err);
}

sw_status sw_running_update(sw_executor *executor, sw_error *err)
{
    const sw_program *program = executor->fused->program;
    bool has_any = false;
    for (int number = 0; number < program->values.count; number++) {
        const sw_value *value = program->values.at[number];
        if (value->part != SW_SUMMARY || !value->is_resident)
            continue;
        sw_arena *scratch = sw_arena_child(executor->arena);
        SW_TRY(update(executor, scratch, number, err));
        sw_arena_free(scratch);
        has_any = true;
    }
    return has_any ? sw_executor_feed(executor, err) : SW_OK;
}
