/* Strided indexing, loads and stores of any element type, and the routines' parallel for. */
#include "nest.h"

#include <string.h>

enum { WORK_PER_THREAD = 1 << 16, CLAIMS_PER_WORKER = 32, MOST_QUEUES = 64 };

int64_t sw_even_block(int64_t size, int64_t most, int64_t unit)
{
    return size ? sw_round_up(sw_parts(size, sw_parts(size, most)), unit) : unit;
}

int64_t sw_loop_size(const sw_nest *nest, int loop)
{
    int64_t size = 1;
    for (int a = 0; a < nest->axis_count; a++)
        if (nest->axis[a].loop == loop)
            size *= nest->axis[a].extent;
    return size;
}

void sw_walk_make(sw_walk *walk, const sw_nest *nest, int loop, int tensor)
{
    walk->count = 0;
    walk->size = sw_loop_size(nest, loop);
    for (int a = 0; a < nest->axis_count && walk->size; a++) {
        int64_t extent = nest->axis[a].extent;
        if (nest->axis[a].loop != loop || extent == 1)
            continue;
        sw_place step = {nest->axis[a].stride[tensor]};
        for (int w = 0; w < nest->window_count; w++)
            if (nest->window[w].tensor == tensor)
                step.coordinate[w] = nest->axis[a].window_step[w];
        sw_place whole = sw_place_plus((sw_place){0}, &step, extent);
        if (walk->count && !memcmp(&walk->axis[walk->count - 1].step, &whole, sizeof whole))
            extent *= walk->axis[--walk->count].extent;
        walk->axis[walk->count].extent = extent;
        walk->axis[walk->count++].step = step;
    }
    if (!walk->count) { /* with at most one step any stride is right, and 1 finds the fast paths */
        walk->axis[0].extent = 1;
        walk->axis[walk->count++].step = (sw_place){1};
    }
}

sw_place sw_walk_place(const sw_walk *walk, int64_t index)
{
    sw_place place = {0};
    for (int a = walk->count - 1; a > 0; a--) {
        place = sw_place_plus(place, &walk->axis[a].step, index % walk->axis[a].extent);
        index /= walk->axis[a].extent;
    }
    return sw_place_plus(place, &walk->axis[0].step, index);
}

double sw_element_load(int element, const void *data, int64_t offset)
{
    switch (element) {
    case SW_ELEMENT_F32:
        return ((const float *)data)[offset];
    case SW_ELEMENT_F64:
        return ((const double *)data)[offset];
    case SW_ELEMENT_F16:
        return sw_from_f16(((const uint16_t *)data)[offset]);
    case SW_ELEMENT_BF16:
        return sw_from_bf16(((const uint16_t *)data)[offset]);
    case SW_ELEMENT_I8:
        return ((const int8_t *)data)[offset];
    case SW_ELEMENT_I16:
        return ((const int16_t *)data)[offset];
    case SW_ELEMENT_I32:
        return ((const int32_t *)data)[offset];
    case SW_ELEMENT_I64:
        return (double)((const int64_t *)data)[offset];
    case SW_ELEMENT_U16:
        return ((const uint16_t *)data)[offset];
    case SW_ELEMENT_U32:
        return ((const uint32_t *)data)[offset];
    case SW_ELEMENT_U64:
        return (double)((const uint64_t *)data)[offset];
    default:
        return ((const uint8_t *)data)[offset];
    }
}

/* Narrow integers wrap. */
void sw_element_store(int element, void *data, int64_t offset, double value)
{
    switch (element) {
    case SW_ELEMENT_F32:
        ((float *)data)[offset] = (float)value;
        break;
    case SW_ELEMENT_F64:
        ((double *)data)[offset] = value;
        break;
    case SW_ELEMENT_F16:
        ((uint16_t *)data)[offset] = sw_to_f16((float)value);
        break;
    case SW_ELEMENT_BF16:
        ((uint16_t *)data)[offset] = sw_to_bf16((float)value);
        break;
    case SW_ELEMENT_I64:
        ((int64_t *)data)[offset] = sw_to_i64(value);
        break;
    case SW_ELEMENT_U64:
        ((uint64_t *)data)[offset] = sw_to_u64(value);
        break;
    case SW_ELEMENT_I32:
    case SW_ELEMENT_U32:
        ((uint32_t *)data)[offset] = (uint32_t)sw_to_i64(value);
        break;
    case SW_ELEMENT_I16:
    case SW_ELEMENT_U16:
        ((uint16_t *)data)[offset] = (uint16_t)sw_to_i64(value);
        break;
    default:
        ((uint8_t *)data)[offset] =
            (uint8_t)(element == SW_ELEMENT_BOOL ? value != 0 : sw_to_i64(value));
    }
}

void sw_tensor_store(const sw_nest *nest, int tensor, const double *values)
{
    for (int64_t i = 0; nest->tensor[tensor].data && i < nest->tensor[tensor].count; i++)
        sw_element_store(nest->tensor[tensor].element, nest->tensor[tensor].data, i, values[i]);
}

static bool has_64_bits(int element)
{
    return element == SW_ELEMENT_I64 || element == SW_ELEMENT_U64;
}

uint64_t sw_integer_load(int element, const void *data, int64_t offset)
{
    return has_64_bits(element) ? ((const uint64_t *)data)[offset]
                                : (uint64_t)(int64_t)sw_element_load(element, data, offset);
}

void sw_integer_store(int element, void *data, int64_t offset, uint64_t value)
{
    if (has_64_bits(element))
        ((uint64_t *)data)[offset] = value;
    else
        sw_element_store(element, data, offset, (uint32_t)value);
}

void sw_tensor_clear(const sw_nest *nest, int tensor)
{
    static const uint8_t bytes[] = {
        [SW_ELEMENT_F32] = 4, [SW_ELEMENT_U8] = 1,  [SW_ELEMENT_I8] = 1,  [SW_ELEMENT_U16] = 2,
        [SW_ELEMENT_I16] = 2, [SW_ELEMENT_I32] = 4, [SW_ELEMENT_I64] = 8, [SW_ELEMENT_BOOL] = 1,
        [SW_ELEMENT_F16] = 2, [SW_ELEMENT_F64] = 8, [SW_ELEMENT_U32] = 4, [SW_ELEMENT_U64] = 8,
        [SW_ELEMENT_BF16] = 2};
    if (nest->tensor[tensor].data)
        memset(nest->tensor[tensor].data, 0,
               (size_t)nest->tensor[tensor].count * bytes[nest->tensor[tensor].element]);
}

int sw_workers_for(double work, int threads)
{
    /* All threads or one: OpenMP ends and restarts threads when their number changes. */
    return threads > 1 && work >= 2 * WORK_PER_THREAD ? threads : 1;
}

void sw_share(int workers, int64_t tasks, sw_task_fn *run, const void *context)
{
    if (workers == 1 || tasks < 2) {
        for (int64_t task = 0; task < tasks; task++)
            run(context, 0, task);
        return;
    }
    /* Work stealing: a worker starts on its own range of tasks, and then helps with the others. */
    struct {
        _Alignas(64) int64_t next;
    } queue[MOST_QUEUES];
    int queues = (int)sw_least(workers, MOST_QUEUES);
    int64_t claim = sw_most(1, tasks / workers / CLAIMS_PER_WORKER);
    for (int q = 0; q < queues; q++)
        queue[q].next = tasks * q / queues;
#pragma omp parallel for num_threads(workers)
    for (int worker = 0; worker < workers; worker++)
        for (int turn = 0; turn < queues; turn++) {
            int q = (worker + turn) % queues;
            int64_t first, end = tasks * (q + 1) / queues;
            while ((first = __atomic_fetch_add(&queue[q].next, claim, __ATOMIC_RELAXED)) < end)
                for (int64_t task = first; task < sw_least(first + claim, end); task++)
                    run(context, worker, task);
        }
}
