/* instance.h - reads and checks a problem in the JSON format of the IOPDDL contest (intra-operator
 * parallelism for distributed deep learning), in exact integers.
 *
 * The file is streamed, and equal lists of numbers are stored once.
 */
#ifndef SW_SOLVER_IOPDDL_INSTANCE_H
#define SW_SOLVER_IOPDDL_INSTANCE_H

#include "base/map.h"
#include "solver/problem/work_counter.h"

/* The prohibitive cost with which the contest marks a strategy, or a pair, to be avoided. */
#define SW_PROHIBITIVE_COST INT64_C(1000000000000000000)

__extension__ typedef __int128 sw_total;

/* Indices into an instance's `lists`. */
typedef SW_VEC(int) sw_list_numbers;

typedef struct {
    sw_map lists;                             /* of int64_t, none negative */
    sw_list_numbers intervals, costs, usages; /* per node */
    sw_list_numbers ends, pair_costs;         /* per edge */
    bool has_limit;
    int64_t limit;
} sw_instance;

/* The file may be gzipped. SW_EUNMET if `work` says to stop before it is read. */
sw_status sw_instance_read(sw_instance *out, sw_arena *arena, const char *path,
                           const sw_work_counter *work, sw_error *err);

static inline const int64_t *sw_instance_list(const sw_instance *instance, int list)
{
    return instance->lists.keys.at[list].bytes;
}

static inline int sw_instance_length(const sw_instance *instance, int list)
{
    return (int)(instance->lists.keys.at[list].size / sizeof(int64_t));
}

#endif
