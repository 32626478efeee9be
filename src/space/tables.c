#include "space/tables.h"

#include <math.h>

#include "base/map.h"
#include "cost/work.h"
#include "space/constraints.h"

typedef struct {
    sw_sparsity sparsity;
    sw_layout layout;
} info;

/* The layouts that tensors of one shape and type take, and the routes between them. */
typedef struct {
    const sw_node *tensor;
    sw_map numbers;
    SW_VEC(const info *) layouts;
    double **seconds; /* by source and then target; NaN until priced */
} atlas;

/* One end of a link under one option. */
typedef struct {
    int value, gradient;
    double bytes, add;
    sw_recompute recompute;
} end;

typedef struct {
    atlas *atlas;
    end *from, *to;
} crossing;

typedef struct {
    sw_arena *scratch;
    sw_tables *tables;
    const sw_cluster *cluster;
    sw_key key;
    sw_map kinds;
    SW_VEC(atlas *) atlases;
} builder;

static const sw_option_list *options_of(const sw_tables *tables, int site)
{
    return &tables->options[tables->space->sites.of[site]];
}

static atlas *atlas_of(builder *b, const sw_node *tensor)
{
    bool is_new;
    sw_key_add(&b->key, sw_dtype_bytes(tensor->dtype));
    sw_key_add(&b->key, tensor->kind == SW_PARAMETER);
    sw_key_add_bytes(&b->key, tensor->shape.dim,
                     (size_t)tensor->shape.rank * sizeof *tensor->shape.dim);
    int number = sw_key_finish(&b->key, &b->kinds, &is_new);
    if (is_new)
        SW_PUSH(b->scratch, b->atlases,
                sw_copy(b->scratch, &(atlas){tensor, {.arena = b->scratch}}, 1, sizeof(atlas)));
    return b->atlases.at[number];
}

static int number_layout(builder *b, atlas *a, const sw_layout *layout, sw_sparsity sparsity)
{
    const info own = {sparsity, *layout};
    bool is_new;
    int number =
        sw_map_add(&a->numbers, &own, offsetof(info, layout) + sw_layout_key_size(layout), &is_new);
    if (is_new)
        SW_PUSH(b->scratch, a->layouts, sw_copy(b->scratch, &own, 1, sizeof own));
    return number;
}

static end *list_ends(builder *b, atlas *a, const sw_link *link, bool is_source)
{
    const sw_option_list *options = options_of(b->tables, is_source ? link->from : link->to);
    end *ends = SW_NEW(b->scratch, end, options->count);
    for (int i = 0; i < options->count; i++) {
        sw_port port = (is_source ? sw_link_source : sw_link_target)(b->tables->space->sgraph, link,
                                                                     &options->at[i].choice);
        ends[i] = (end){number_layout(b, a, &port.value, port.sparsity),
                        number_layout(b, a, &port.gradient, port.sparsity),
                        sw_shard_bytes(link->tensor, &port.value),
                        sw_add_seconds(b->cluster, link->tensor, &port.gradient),
                        options->at[i].choice.recompute};
    }
    return ends;
}

static double resharding_seconds(builder *b, atlas *a, int from, int to)
{
    if (!a->seconds)
        a->seconds = SW_NEW(b->scratch, double *, a->layouts.count);
    if (!a->seconds[from]) {
        a->seconds[from] = SW_NEW(b->scratch, double, a->layouts.count);
        for (int i = 0; i < a->layouts.count; i++)
            a->seconds[from][i] = NAN;
    }
    if (isnan(a->seconds[from][to])) {
        const info *start = a->layouts.at[from], *goal = a->layouts.at[to];
        a->seconds[from][to] = sw_sparse_resharding_seconds(
            b->cluster, b->tables->space->sgraph, a->tensor, &start->layout, &goal->layout,
            start->sparsity, goal->sparsity);
        b->tables->reshardings++;
    }
    return a->seconds[from][to];
}

static void add_link_table(builder *b, const sw_link *link, const crossing *c)
{
    sw_problem *problem = &b->tables->problem;
    int number = sw_problem_add_table(problem, options_of(b->tables, link->from)->count,
                                      options_of(b->tables, link->to)->count);
    const sw_table *table = &problem->tables.at[number];
    size_t entry = 0;
    for (const end *from = c->from; from < c->from + table->rows; from++)
        for (const end *to = c->to; to < c->to + table->columns; to++, entry++) {
            sw_totals totals = sw_edge_totals(
                b->tables->space->sgraph, link, from->recompute, to->recompute,
                &(sw_edge_cost){resharding_seconds(b, c->atlas, from->value, to->value),
                                resharding_seconds(b, c->atlas, to->gradient, from->gradient),
                                from->bytes, to->bytes, from->add});
            table->cost[entry] = totals.cost;
            table->memory[entry] = totals.memory;
        }
}

static void add_links(builder *b)
{
    const sw_space *space = b->tables->space;
    const sw_link *links = space->sgraph->links.at;
    int first = b->tables->problem.tables.count, classes = space->links.sample.count;
    crossing *crossings = SW_NEW(b->scratch, crossing, classes);
    for (int i = 0; i < classes; i++) { /* atlases are complete before any route is priced */
        const sw_link *link = &links[space->links.sample.at[i]];
        crossings[i].atlas = atlas_of(b, link->tensor);
        crossings[i].from = list_ends(b, crossings[i].atlas, link, true);
        crossings[i].to = list_ends(b, crossings[i].atlas, link, false);
    }
    for (int i = 0; i < classes; i++)
        add_link_table(b, &links[space->links.sample.at[i]], &crossings[i]);
    for (int i = 0; i < space->sgraph->links.count; i++)
        sw_problem_add_term(&b->tables->problem, first + space->links.of[i], links[i].from,
                            links[i].to);
}

static void add_sites(sw_arena *arena, sw_tables *tables, const sw_cluster *cluster)
{
    const sw_space *space = tables->space;
    sw_problem *problem = &tables->problem;
    for (int i = 0; i < space->sites.sample.count; i++) {
        int site = space->sites.sample.at[i];
        sw_option_list options = tables->options[i] =
            space->constraints->list_choices(arena, space, site, &tables->axes);
        sw_problem_add_table(problem, options.count, 1);
        for (int row = 0; row < options.count; row++) {
            sw_totals totals =
                sw_site_totals(cluster, space->sgraph, site, &options.at[row].choice);
            problem->tables.at[i].cost[row] = totals.cost;
            problem->tables.at[i].memory[row] = totals.memory;
        }
    }
    for (int site = 0; site < space->sgraph->sites.count; site++) {
        sw_problem_add_variable(problem, options_of(tables, site)->count);
        sw_problem_add_term(problem, space->sites.of[site], site, SW_NO_VARIABLE);
    }
}

sw_tables sw_tables_make(sw_arena *arena, const sw_space *space, const sw_cluster *cluster,
                         const sw_axes *axes)
{
    sw_tables tables = {
        space, *axes, SW_NEW(arena, sw_option_list, space->sites.sample.count), {.arena = arena}};
    sw_arena *scratch = sw_arena_child(arena);
    add_sites(arena, &tables, cluster);
    add_links(&(builder){scratch, &tables, cluster, .key.arena = scratch, .kinds.arena = scratch});
    space->constraints->forbid_refused(&tables);
    sw_arena_free(scratch);
    return tables;
}

const sw_option *sw_tables_option(const sw_tables *tables, int site, const int *choice)
{
    return &options_of(tables, site)->at[choice[site]];
}

sw_sharding sw_tables_sharding(sw_arena *arena, const sw_tables *tables, const int *choice)
{
    const sw_strategy_graph *sgraph = tables->space->sgraph;
    sw_sharding sharding = {sgraph, .choice = SW_NEW(arena, sw_choice, sgraph->sites.count)};
    for (int site = 0; site < sgraph->sites.count; site++)
        sharding.choice[site] = sw_tables_option(tables, site, choice)->choice;
    return sharding;
}

/* The first tables are those of the classes of site. */
sw_problem sw_tables_restrict(sw_arena *arena, const sw_tables *tables, sw_score_fn *score,
                              const void *context)
{
    sw_problem problem = tables->problem;
    problem.tables.at =
        sw_copy(arena, problem.tables.at, (size_t)problem.tables.count, sizeof(sw_table));
    for (int i = 0; i < tables->space->sites.sample.count; i++) {
        sw_table *table = &problem.tables.at[i];
        double *scores = SW_NEW(arena, double, table->rows), lowest = INFINITY;
        for (int row = 0; row < table->rows; row++) {
            scores[row] = score(context, tables, tables->space->sites.sample.at[i],
                                &tables->options[i].at[row]);
            lowest = SW_MIN(lowest, scores[row]);
        }
        table->cost = sw_copy(arena, table->cost, (size_t)table->rows, sizeof(double));
        for (int row = 0; row < table->rows; row++)
            table->cost[row] = scores[row] > lowest ? INFINITY : table->cost[row];
    }
    return problem;
}
