#include "solver/iopddl/instance.h"

#include <inttypes.h>

#include "solver/iopddl/tokens.h"

enum { MOST_LISTS = 1 << 24, MOST_NUMBERS = 1 << 26 };

typedef struct {
    sw_arena *arena, *scratch;
    sw_instance *instance;
    sw_tokens *in;
    sw_error *err;
    SW_VEC(int64_t) numbers;
    bool has_nodes;
} reader;

static void read_lists(reader *r, sw_list_numbers *lists, const char *group, const char *key)
{
    for (int i = 0; sw_tokens_item(r->in, i, MOST_LISTS); i++) {
        for (r->numbers.count = 0; sw_tokens_item(r->in, r->numbers.count, MOST_NUMBERS);) {
            if (r->numbers.count == r->numbers.capacity)
                r->numbers.at = sw_grow(r->scratch, r->numbers.at, r->numbers.count,
                                        &r->numbers.capacity, sizeof(int64_t));
            r->numbers.at[r->numbers.count++] = sw_tokens_number(r->in);
        }
        if (sw_tokens_status(r->in) == SW_EINPUT)
            sw_error_prefix(r->err, "%s.%s[%d]", group, key, i);
        int list = sw_map_add(&r->instance->lists, r->numbers.at,
                              (size_t)r->numbers.count * sizeof(int64_t), NULL);
        SW_PUSH(r->arena, *lists, list);
    }
}

static void read_group(reader *r, const char *group, const char *const *keys,
                       sw_list_numbers *const *lists)
{
    sw_members object = {keys};
    for (int key; (key = sw_tokens_member(r->in, &object)) >= 0;)
        read_lists(r, lists[key], group, keys[key]);
}

static void read_problem(reader *r)
{
    enum { NODES, EDGES };
    sw_instance *p = r->instance;
    sw_members object = {(const char *[]){"nodes", "edges", "usage_limit", NULL}};
    for (int key; (key = sw_tokens_member(r->in, &object)) >= 0;)
        if (key == NODES) {
            r->has_nodes = true;
            read_group(r, "nodes", (const char *[]){"intervals", "costs", "usages", NULL},
                       (sw_list_numbers *[]){&p->intervals, &p->costs, &p->usages});
        } else if (key == EDGES) {
            read_group(r, "edges", (const char *[]){"nodes", "costs", NULL},
                       (sw_list_numbers *[]){&p->ends, &p->pair_costs});
        } else {
            p->has_limit = true;
            p->limit = sw_tokens_number(r->in);
        }
}

static sw_status check_nodes(const sw_instance *p, sw_error *err)
{
    int count = p->costs.count;
    bool has_memory = p->has_limit || p->intervals.count || p->usages.count;
    if (has_memory && (p->intervals.count != count || p->usages.count != count))
        return sw_fail(err, SW_EINPUT,
                       "nodes has %d costs, %d usages and %d intervals; a node needs one of each",
                       count, p->usages.count, p->intervals.count);
    for (int v = 0; v < count; v++) {
        int strategies = sw_instance_length(p, p->costs.at[v]);
        if (!strategies)
            return sw_fail(err, SW_EINPUT, "nodes.costs[%d] is empty; a node needs a strategy", v);
        if (has_memory && sw_instance_length(p, p->usages.at[v]) != strategies)
            return sw_fail(err, SW_EINPUT,
                           "nodes.usages[%d] has %d entries, but the node has %d costs", v,
                           sw_instance_length(p, p->usages.at[v]), strategies);
        if (has_memory && sw_instance_length(p, p->intervals.at[v]) != 2)
            return sw_fail(err, SW_EINPUT, "nodes.intervals[%d] must be [start, end]", v);
    }
    return SW_OK;
}

static sw_status check_edges(const sw_instance *p, sw_error *err)
{
    if (p->ends.count != p->pair_costs.count)
        return sw_fail(err, SW_EINPUT, "edges has %d pairs of nodes but %d lists of costs",
                       p->ends.count, p->pair_costs.count);
    for (int e = 0; e < p->ends.count; e++) {
        const int64_t *end = sw_instance_list(p, p->ends.at[e]);
        if (sw_instance_length(p, p->ends.at[e]) != 2)
            return sw_fail(err, SW_EINPUT, "edges.nodes[%d] must name two nodes", e);
        if (SW_MAX(end[0], end[1]) >= p->costs.count)
            return sw_fail(err, SW_EINPUT,
                           "edges.nodes[%d] names node %" PRId64 ", but there are %d nodes", e,
                           SW_MAX(end[0], end[1]), p->costs.count);
        int rows = sw_instance_length(p, p->costs.at[end[0]]),
            columns = sw_instance_length(p, p->costs.at[end[1]]);
        int entries = sw_instance_length(p, p->pair_costs.at[e]);
        if (entries != (int64_t)rows * columns)
            return sw_fail(err, SW_EINPUT,
                           "edges.costs[%d] has %d entries, but its nodes have %d x %d strategies",
                           e, entries, rows, columns);
    }
    return SW_OK;
}

sw_status sw_instance_read(sw_instance *out, sw_arena *arena, const char *path,
                           const sw_work_counter *work, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    reader r = {arena, scratch, out, sw_tokens_open(scratch, path, work, err), err};
    *out = (sw_instance){.lists.arena = arena};
    sw_members object = {(const char *[]){"problem", NULL}};
    while (sw_tokens_member(r.in, &object) >= 0)
        read_problem(&r);
    sw_tokens_end(r.in);
    sw_status status = sw_tokens_status(r.in);
    sw_arena_free(scratch);
    SW_TRY(status);
    if (!r.has_nodes)
        return sw_fail(err, SW_EINPUT,
                       "there is no \"problem\" with \"nodes\": this is not an IOPDDL file");
    SW_TRY(check_nodes(out, err));
    return check_edges(out, err);
}
