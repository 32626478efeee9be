/* sw_scan (cumulative sum), sw_sort (argsort and top-k), sw_running_max and sw_search. All work a
 * line at a time, in doubles or in 64-bit integers. */
#include <string.h>

#include "nest.h"

enum { KEPT, ALONG, BEST };
enum { WORK_PER_ELEMENT = 32 }; /* in units of a matmul's multiplication */

typedef struct {
    const sw_kernel_call *call;
    sw_walk kept[2], along[2]; /* by tensor */
    int workers;
} lines;

static void find_lines(lines *l, const sw_nest *nest, int written_along, int threads)
{
    for (int t = 0; t < 2; t++) {
        sw_walk_make(&l->kept[t], nest, KEPT, t);
        sw_walk_make(&l->along[t], nest, t ? written_along : ALONG, t);
    }
    l->workers =
        sw_workers_for((double)(l->kept[0].size * l->along[0].size) * WORK_PER_ELEMENT, threads);
}

static bool scan_is_summed(const sw_nest *nest)
{
    for (int a = 0; a < nest->axis_count; a++)
        if (nest->axis[a].extent != 1 && !nest->axis[a].stride[1])
            return true;
    return false;
}

size_t sw_scan_workspace(const sw_nest *nest, int threads)
{
    (void)threads;
    return scan_is_summed(nest) ? (size_t)nest->tensor[1].count * sizeof(double) : 0;
}

/* Adds to the totals if there are any, and otherwise writes the tensor. */
static void scan_line(const lines *l, int64_t line, double *totals)
{
    const sw_nest *nest = l->call->nest;
    int64_t from = sw_walk_offset(&l->kept[0], line), to = sw_walk_offset(&l->kept[1], line);
    double sum = 0;
    for (int64_t i = 0, size = l->along[0].size; i < size; i++) {
        int64_t step = nest->setting[1] != 0 ? size - 1 - i : i;
        int64_t at = to + sw_walk_offset(&l->along[1], step);
        double before = sum;
        sum += sw_element_load(nest->tensor[0].element, nest->tensor[0].data,
                               from + sw_walk_offset(&l->along[0], step));
        double value = nest->setting[0] != 0 ? before : sum;
        if (totals)
            totals[at] += value;
        else
            sw_element_store(nest->tensor[1].element, nest->tensor[1].data, at, value);
    }
}

/* Only gradients are summed over an axis, so integers need no totals. */
static void scan_integers(const lines *l, int64_t line)
{
    const sw_nest *nest = l->call->nest;
    int64_t from = sw_walk_offset(&l->kept[0], line), to = sw_walk_offset(&l->kept[1], line);
    uint64_t sum = 0;
    for (int64_t i = 0, size = l->along[0].size; i < size; i++) {
        const int64_t step = nest->setting[1] != 0 ? size - 1 - i : i;
        const uint64_t before = sum;
        sum += sw_integer_load(nest->tensor[0].element, nest->tensor[0].data,
                               from + sw_walk_offset(&l->along[0], step));
        sw_integer_store(nest->tensor[1].element, nest->tensor[1].data,
                         to + sw_walk_offset(&l->along[1], step),
                         nest->setting[0] != 0 ? before : sum);
    }
}

static void scan_task(const void *context, int worker, int64_t line)
{
    const lines *l = context;
    (void)worker;
    if (sw_is_integer(l->call->nest->tensor[0].element) &&
        sw_is_integer(l->call->nest->tensor[1].element))
        scan_integers(l, line);
    else
        scan_line(l, line, NULL);
}

void sw_scan(const sw_kernel_call *call)
{
    const sw_nest *nest = call->nest;
    lines l = {call};
    find_lines(&l, nest, ALONG, call->threads);
    if (!nest->tensor[1].count)
        return;
    if (!scan_is_summed(nest)) {
        sw_share(l.workers, l.kept[0].size, scan_task, &l);
        return;
    }
    double *totals = memset(call->workspace, 0, sw_scan_workspace(nest, 1));
    for (int64_t line = 0; line < l.kept[0].size; line++)
        scan_line(&l, line, totals);
    for (int64_t i = 0; i < nest->tensor[1].count; i++)
        sw_element_store(nest->tensor[1].element, nest->tensor[1].data, i, totals[i]);
}

typedef struct {
    uint64_t key;
    int64_t position;
} entry;

/* An unsigned integer that sorts as the element does. */
static uint64_t key_of(int element, const void *data, int64_t offset)
{
    const uint64_t sign = UINT64_C(1) << 63;
    if (element == SW_ELEMENT_I64 || element == SW_ELEMENT_U64)
        return ((const uint64_t *)data)[offset] ^ (element == SW_ELEMENT_I64 ? sign : 0);
    double value = sw_element_load(element, data, offset);
    uint64_t bits;
    value = __builtin_isnan(value) ? __builtin_inf() : value;
    memcpy(&bits, &value, sizeof bits);
    return bits & sign ? -bits : bits | sign; /* both zeros give `sign` */
}

static bool comes_before(entry a, entry b)
{
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

/* Puts `item` at or below `at`, in a heap whose root comes last in the order. */
static void sift_down(entry *heap, int64_t size, int64_t at, entry item)
{
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && comes_before(heap[child], heap[child + 1]);
        if (!comes_before(item, heap[child]))
            break;
        heap[at] = heap[child];
    }
    heap[at] = item;
}

static void sort_task(const void *context, int worker, int64_t line)
{
    const lines *l = context;
    const sw_nest *nest = l->call->nest;
    int64_t from = sw_walk_offset(&l->kept[0], line), to = sw_walk_offset(&l->kept[1], line);
    int64_t size = l->along[1].size;
    entry *heap = (entry *)l->call->workspace + worker * size;
    for (int64_t i = 0; i < l->along[0].size; i++) {
        const uint64_t key = key_of(nest->tensor[0].element, nest->tensor[0].data,
                                    from + sw_walk_offset(&l->along[0], i));
        entry item = {nest->setting[0] != 0 ? ~key : key, i};
        if (i < size) /* the heap fills from its leaves */
            sift_down(heap, size, size - 1 - i, item);
        else if (comes_before(item, heap[0]))
            sift_down(heap, size, 0, item);
    }
    while (size--) {
        sw_element_store(nest->tensor[1].element, nest->tensor[1].data,
                         to + sw_walk_offset(&l->along[1], size), (double)heap[0].position);
        sift_down(heap, size, 0, heap[size]);
    }
}

size_t sw_sort_workspace(const sw_nest *nest, int threads)
{
    lines l;
    find_lines(&l, nest, BEST, threads);
    return (size_t)(l.workers * l.along[1].size) * sizeof(entry);
}

void sw_sort(const sw_kernel_call *call)
{
    lines l = {call};
    find_lines(&l, call->nest, BEST, call->threads);
    if (l.along[1].size)
        sw_share(l.workers, l.kept[0].size, sort_task, &l);
}

size_t sw_running_max_workspace(const sw_nest *nest, int threads)
{
    (void)nest, (void)threads;
    return 0;
}

static void maximum_task(const void *context, int worker, int64_t line)
{
    const lines *l = context;
    const sw_nest *nest = l->call->nest;
    const int64_t from = sw_walk_offset(&l->kept[0], line), to = sw_walk_offset(&l->kept[1], line);
    double most = -__builtin_inf();
    (void)worker;
    for (int64_t i = 0; i < l->along[0].size; i++) {
        const double own = sw_element_load(nest->tensor[0].element, nest->tensor[0].data,
                                           from + sw_walk_offset(&l->along[0], i));
        most = own > most || __builtin_isnan(own) ? own : most;
        sw_element_store(nest->tensor[1].element, nest->tensor[1].data,
                         to + sw_walk_offset(&l->along[1], i), most);
    }
}

void sw_running_max(const sw_kernel_call *call)
{
    lines l = {call};
    find_lines(&l, call->nest, ALONG, call->threads);
    sw_share(l.workers, l.kept[0].size, maximum_task, &l);
}

size_t sw_search_workspace(const sw_nest *nest, int threads)
{
    return sw_running_max_workspace(nest, threads);
}

void sw_search(const sw_kernel_call *call)
{
    const sw_nest *nest = call->nest;
    lines l = {call};
    sw_walk places;
    find_lines(&l, nest, ALONG, 1);
    sw_walk_make(&places, nest, KEPT, 2);
    for (int64_t k = 0; k < places.size; k++) {
        const double sought = sw_element_load(nest->tensor[1].element, nest->tensor[1].data,
                                              sw_walk_offset(&l.kept[1], k));
        int64_t low = 0;
        for (int64_t high = l.along[0].size, from = sw_walk_offset(&l.kept[0], k); low < high;) {
            const int64_t middle = (low + high) / 2;
            const double own = sw_element_load(nest->tensor[0].element, nest->tensor[0].data,
                                               from + sw_walk_offset(&l.along[0], middle));
            if (nest->setting[0] != 0 ? own > sought : own >= sought)
                high = middle;
            else
                low = middle + 1;
        }
        sw_element_store(nest->tensor[2].element, nest->tensor[2].data, sw_walk_offset(&places, k),
                         (double)low);
    }
}
