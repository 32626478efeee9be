/* Fills the solver's cost tables for the sites and links on one mesh. */
#include "space/tables.h"

#include <math.h>

#include "space/constraints.h"
#include "space/edge_costs.h"

static const sw_option_list *options_of(const sw_tables *tables, int site)
{
    return &tables->options[tables->space->sites.of[site]];
}

static const sw_link_end *list_ends(sw_arena *scratch, sw_edge_costs *costs,
                                    const sw_tables *tables, const sw_link *link, bool is_source)
{
    const sw_option_list *options = options_of(tables, is_source ? link->from : link->to);
    sw_link_end *ends = SW_NEW(scratch, sw_link_end, options->count);
    for (int i = 0; i < options->count; i++)
        ends[i] = sw_link_end_of(costs, link, &options->at[i].choice, is_source);
    return ends;
}

/* A fan-out saves, or has recomputed, whatever its readers need. */
static bool policies_agree(const sw_space *space, const sw_link *link, sw_recompute from,
                           sw_recompute to)
{
    const sw_strategy_graph *sgraph = space->sgraph;
    if (from == to || sgraph->sites.at[link->from].layer != sgraph->sites.at[link->to].layer)
        return true;
    return space->recomputes == SW_BY_OPERATOR &&
           (sw_source_saved_under(sgraph, link) >> from & 1 || !(link->saved_under >> to & 1));
}

/* Logits in chunks are never resharded. */
static bool chunks_agree(const sw_space *space, const sw_link *link, const sw_link_end *from,
                         const sw_link_end *to)
{
    return !space->sgraph->info[link->tensor->id].can_chunk ||
           (from->is_chunked == to->is_chunked && (!from->is_chunked || from->value == to->value));
}

static void add_link_table(sw_arena *scratch, sw_edge_costs *costs, sw_tables *tables,
                           const sw_link *link)
{
    const sw_link_end *sources = list_ends(scratch, costs, tables, link, true),
                      *targets = list_ends(scratch, costs, tables, link, false);
    const int number = sw_problem_add_table(&tables->problem, options_of(tables, link->from)->count,
                                            options_of(tables, link->to)->count);
    const sw_table *table = &tables->problem.tables.at[number];
    size_t entry = 0;
    for (const sw_link_end *from = sources; from < sources + table->rows; from++)
        for (const sw_link_end *to = targets; to < targets + table->columns; to++, entry++) {
            const sw_totals totals =
                policies_agree(tables->space, link, from->recompute, to->recompute) &&
                        chunks_agree(tables->space, link, from, to)
                    ? sw_edge_costs_between(costs, link, from, to)
                    : (sw_totals){INFINITY};
            table->cost[entry] = totals.cost;
            table->memory[entry] = totals.memory;
        }
}

static void add_links(sw_arena *scratch, sw_tables *tables, const sw_cluster *cluster)
{
    const sw_space *space = tables->space;
    const sw_link *links = space->sgraph->links.at;
    const int first = tables->problem.tables.count;
    sw_edge_costs *costs = sw_edge_costs_make(scratch, space->sgraph, cluster);
    for (int i = 0; i < space->links.sample.count; i++)
        add_link_table(scratch, costs, tables, &links[space->links.sample.at[i]]);
    for (int i = 0; i < space->sgraph->links.count; i++)
        sw_problem_add_term(&tables->problem, first + space->links.of[i], links[i].from,
                            links[i].to);
    tables->reshardings = sw_edge_costs_timed(costs);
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
    add_links(scratch, &tables, cluster);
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

/* By class of site and option: its number among those that are kept; or SW_NONE. */
static int **number_kept(sw_arena *arena, const sw_tables *tables, const int *choice)
{
    const sw_space *space = tables->space;
    int **numbers = SW_NEW(arena, int *, space->sites.sample.count);
    bool **is_chosen = SW_NEW(arena, bool *, space->sites.sample.count);
    for (int i = 0; i < space->sites.sample.count; i++)
        is_chosen[i] = SW_NEW(arena, bool, tables->options[i].count);
    for (int site = 0; site < space->sgraph->sites.count; site++)
        is_chosen[space->sites.of[site]][choice[site]] = true;
    for (int i = 0; i < space->sites.sample.count; i++) {
        const sw_option_list *options = &tables->options[i];
        numbers[i] = SW_NEW(arena, int, options->count);
        for (int row = 0, count = 0; row < options->count; row++) {
            bool is_kept =
                space->sgraph->sites.at[space->sites.sample.at[i]].node->kind == SW_PARAMETER;
            for (int other = 0; other < options->count; other++)
                is_kept |= is_chosen[i][other] &&
                           options->at[other].choice.layout == options->at[row].choice.layout;
            numbers[i][row] = is_kept ? count++ : SW_NONE;
        }
    }
    return numbers;
}

/* `columns` is NULL for a unary table. */
static void add_kept(sw_problem *problem, const sw_table *table, const int *rows, int row_count,
                     const int *columns, int column_count)
{
    const int number = sw_problem_add_table(problem, row_count, column_count);
    const sw_table *kept = &problem->tables.at[number];
    for (int row = 0, entry = 0; row < table->rows; row++)
        for (int column = 0; column < table->columns && rows[row] != SW_NONE; column++)
            if (!columns || columns[column] != SW_NONE) {
                kept->cost[entry] = table->cost[row * table->columns + column];
                kept->memory[entry++] = table->memory[row * table->columns + column];
            }
}

sw_tables sw_tables_narrow(sw_arena *arena, const sw_tables *tables, int *choice)
{
    const sw_space *space = tables->space;
    const sw_table *table = tables->problem.tables.at;
    int *const *numbers = number_kept(arena, tables, choice);
    sw_tables narrow = {space,
                        tables->axes,
                        SW_NEW(arena, sw_option_list, space->sites.sample.count),
                        {.arena = arena}};
    narrow.problem.terms = tables->problem.terms;
    for (int i = 0; i < space->sites.sample.count; i++) {
        for (int row = 0; row < tables->options[i].count; row++)
            if (numbers[i][row] != SW_NONE)
                SW_PUSH(arena, narrow.options[i], tables->options[i].at[row]);
        add_kept(&narrow.problem, table++, numbers[i], narrow.options[i].count, NULL, 1);
    }
    for (int i = 0; i < space->links.sample.count; i++) {
        const sw_link *link = &space->sgraph->links.at[space->links.sample.at[i]];
        const int from = space->sites.of[link->from], to = space->sites.of[link->to];
        add_kept(&narrow.problem, table++, numbers[from], narrow.options[from].count, numbers[to],
                 narrow.options[to].count);
    }
    for (int site = 0; site < space->sgraph->sites.count; site++) {
        sw_problem_add_variable(&narrow.problem, options_of(&narrow, site)->count);
        choice[site] = numbers[space->sites.of[site]][choice[site]];
    }
    return narrow;
}
