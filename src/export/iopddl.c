#include "export/iopddl.h"

#include <inttypes.h>
#include <math.h>

#include "solver/iopddl/instance.h"
#include "space/tables.h"

#define PICOSECONDS 1e12

/* One strategy of the extra node that holds an edge's memory: a kind of table row, and an amount
 * that such a row has. Two edges forbid all but the strategy that the pair's choices imply. */
typedef struct {
    int kind;
    double bytes;
} memory_level;

/* A table's lists, as text, made once however often it is used. */
typedef struct {
    const char *cost;
    const char *zeros, *usages, *to_near, *to_far; /* of its memory's node, if it has one */
    bool is_transposed;                            /* the near side is the columns */
} table_text;

typedef struct {
    sw_arena *arena;
    const sw_problem *problem;
    table_text *tables;
    sw_strings costs, usages, ends, pair_costs;
    bool is_too_large;
} writer;

static const char *list_text(writer *w, const double *values, size_t count, double unit)
{
    sw_text text = {.arena = w->arena};
    for (size_t i = 0; i < count; i++) {
        double scaled = values[i] * unit;
        w->is_too_large |= scaled >= SW_PROHIBITIVE_COST && scaled < INFINITY;
        sw_text_add(&text, "%c%" PRId64, i ? ',' : '[',
                    scaled < SW_PROHIBITIVE_COST ? (int64_t)llround(scaled) : SW_PROHIBITIVE_COST);
    }
    sw_text_add(&text, "]");
    return text.at;
}

typedef struct {
    int near, far;
    double *memory; /* a row per value of the near side */
    int *kind;      /* of each such row */
    SW_VEC(memory_level) levels;
} memory_node;

static memory_node find_levels(sw_arena *arena, const sw_table *table, bool is_transposed)
{
    memory_node h = {is_transposed ? table->columns : table->rows,
                     is_transposed ? table->rows : table->columns,
                     SW_NEW(arena, double, sw_table_entries(table))};
    sw_map kinds = {.arena = arena};
    h.kind = SW_NEW(arena, int, h.near);
    for (int i = 0; i < h.near; i++) {
        double *row = h.memory + (size_t)i * (size_t)h.far;
        bool is_new;
        for (int j = 0; j < h.far; j++)
            row[j] = table->memory[is_transposed ? j * h.near + i : i * h.far + j];
        h.kind[i] = sw_map_add(&kinds, row, (size_t)h.far * sizeof *row, &is_new);
        for (int j = 0, first = h.levels.count; j < h.far && is_new; j++) {
            int at = first;
            while (at < h.levels.count && h.levels.at[at].bytes != row[j])
                at++;
            if (at == h.levels.count)
                SW_PUSH(arena, h.levels, (memory_level){h.kind[i], row[j]});
        }
    }
    return h;
}

static void write_memory_node(writer *w, table_text *out, const sw_table *table)
{
    memory_node straight = find_levels(w->arena, table, false),
                transposed = find_levels(w->arena, table, true);
    out->is_transposed = transposed.levels.count < straight.levels.count;
    const memory_node *h = out->is_transposed ? &transposed : &straight;
    size_t count = (size_t)h->levels.count, near = (size_t)h->near, far = (size_t)h->far;
    if (count == 1 && h->memory[0] == 0)
        return;
    double *bytes = SW_NEW(w->arena, double, count),
           *to_near = SW_NEW(w->arena, double, count *near),
           *to_far = SW_NEW(w->arena, double, count *far);
    out->zeros = list_text(w, bytes, count, 1);
    for (size_t k = 0; k < count; k++) {
        const double *row = h->memory;
        bytes[k] = h->levels.at[k].bytes;
        for (size_t i = 0; i < near; i++) {
            to_near[k * near + i] = h->kind[i] == h->levels.at[k].kind ? 0 : INFINITY;
            row = h->kind[i] == h->levels.at[k].kind ? h->memory + i * far : row;
        }
        for (size_t j = 0; j < far; j++)
            to_far[k * far + j] = row[j] == bytes[k] ? 0 : INFINITY;
    }
    out->usages = list_text(w, bytes, count, 1);
    out->to_near = list_text(w, to_near, count * near, 1);
    out->to_far = list_text(w, to_far, count * far, 1);
}

static void add_edge(writer *w, int from, int to, const char *costs)
{
    SW_PUSH(w->arena, w->ends, sw_format(w->arena, "[%d,%d]", from, to));
    SW_PUSH(w->arena, w->pair_costs, costs);
}

static void add_pair(writer *w, const sw_term *term)
{
    const sw_table *table = &w->problem->tables.at[term->table];
    table_text *lists = &w->tables[term->table];
    if (!lists->cost) {
        lists->cost = list_text(w, table->cost, sw_table_entries(table), PICOSECONDS);
        if (table->memory)
            write_memory_node(w, lists, table);
    }
    add_edge(w, term->row_variable, term->column_variable, lists->cost);
    if (!lists->usages)
        return;
    add_edge(w, w->costs.count, lists->is_transposed ? term->column_variable : term->row_variable,
             lists->to_near);
    add_edge(w, w->costs.count, lists->is_transposed ? term->row_variable : term->column_variable,
             lists->to_far);
    SW_PUSH(w->arena, w->costs, lists->zeros);
    SW_PUSH(w->arena, w->usages, lists->usages);
}

static void add_variables(writer *w)
{
    const sw_problem *problem = w->problem;
    double **sums = SW_NEW(w->arena, double *, problem->choices.count); /* costs, then memory */
    for (int v = 0; v < problem->choices.count; v++)
        sums[v] = SW_NEW(w->arena, double, 2 * problem->choices.at[v]);
    for (int t = 0; t < problem->terms.count; t++) {
        const sw_term *term = &problem->terms.at[t];
        const sw_table *table = &problem->tables.at[term->table];
        for (int i = 0; i < table->rows && term->column_variable == SW_NO_VARIABLE; i++) {
            sums[term->row_variable][i] += table->cost[i];
            sums[term->row_variable][table->rows + i] += table->memory ? table->memory[i] : 0;
        }
    }
    for (int v = 0; v < problem->choices.count; v++) {
        size_t count = (size_t)problem->choices.at[v];
        SW_PUSH(w->arena, w->costs, list_text(w, sums[v], count, PICOSECONDS));
        SW_PUSH(w->arena, w->usages, list_text(w, sums[v] + count, count, 1));
    }
}

static void write_lists(sw_text *out, const char *key, const sw_strings *lists, const char *after)
{
    sw_text_add(out, "\"%s\":[", key);
    for (int i = 0; i < lists->count; i++)
        sw_text_add(out, "%s\n%s", i ? "," : "", lists->at[i]);
    sw_text_add(out, "]%s\n", after);
}

sw_status sw_iopddl_write(sw_text *out, const sw_problem *problem, double limit, sw_error *err)
{
    writer w = {out->arena, problem, SW_NEW(out->arena, table_text, problem->tables.count)};
    sw_strings intervals = {0};
    add_variables(&w);
    for (int t = 0; t < problem->terms.count; t++)
        if (problem->terms.at[t].column_variable != SW_NO_VARIABLE)
            add_pair(&w, &problem->terms.at[t]);
    if (w.is_too_large)
        return sw_fail(
            err, SW_EINPUT,
            "a table has an entry of 10^18 picoseconds or bytes, which the format cannot hold");
    for (int v = 0; v < w.costs.count; v++)
        SW_PUSH(w.arena, intervals, "[0,1]");
    sw_text_add(out, "{\"problem\":{\"name\":\"shardwright\",");
    if (limit < SW_PROHIBITIVE_COST)
        sw_text_add(out, "\"usage_limit\":%" PRId64 ",", (int64_t)limit);
    sw_text_add(out, "\n\"nodes\":{");
    write_lists(out, "intervals", &intervals, ",");
    write_lists(out, "costs", &w.costs, ",");
    write_lists(out, "usages", &w.usages, "},\n\"edges\":{");
    write_lists(out, "nodes", &w.ends, ",");
    write_lists(out, "costs", &w.pair_costs, "}}}");
    return SW_OK;
}

sw_status sw_export_iopddl(sw_text *out, const sw_plan *plan, const char *path, sw_error *err)
{
    (void)path;
    const sw_sharding *sharding = &plan->sharding;
    const sw_cluster stage = sw_stage_cluster(&plan->cluster, &sharding->pipeline);
    const sw_strategy_graph sgraph =
        sw_strategy_graph_in_pipeline(sharding->sgraph, &sharding->pipeline);
    sw_axes_list meshes = sw_list_meshes(out->arena, &stage.network, &sharding->mesh);
    if (!meshes.count)
        return sw_fail(err, SW_EINPUT,
                       "tables are made for at most %d axes of more than one device",
                       SW_SEARCHED_AXES);
    sw_space space = sw_space_make(out->arena, &sgraph, NULL);
    for (int site = 0; site < sgraph.sites.count; site++)
        space.recomputes = space.recomputes || sharding->choice[site].recompute;
    sw_tables tables = sw_tables_make(out->arena, &space, &stage, meshes.at);
    return sw_iopddl_write(out, &tables.problem, stage.memory_limit, err);
}
