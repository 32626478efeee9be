/* A round's picks against brute force, on random graphs with random tables. */
#include <math.h>

#include "search/reduced.h"
#include "support/graphs.h"

enum { GRAPHS = 400, MOST_SITES = 8, MOST_OPTIONS = 3 };

static int below(sw_random *random, int limit)
{
    return (int)sw_random_below(random, limit);
}

/* Only the sites' kinds and the links' ends matter here. */
static const sw_strategy_graph *draw_strategy_graph(sw_arena *arena, sw_random *random)
{
    sw_builder *b = start_graph(arena);
    sw_node *x = new_input(b, SHAPE(2, 2));
    const sw_node *kinds[] = {sw_build_matmul(b, x, x), SW_MAP(b, "neg", x)};
    sw_strategy_graph *sgraph = SW_NEW(arena, sw_strategy_graph, 1);
    int sites = 2 + below(random, MOST_SITES - 1);
    for (int i = 0; i < sites; i++)
        SW_PUSH(arena, sgraph->sites, (sw_site){kinds[below(random, 2)], true});
    for (int links = below(random, 3 * sites); links; links--) {
        int from = below(random, sites), to = (from + 1 + below(random, sites - 1)) % sites;
        SW_PUSH(arena, sgraph->links, (sw_link){x, from, to});
    }
    return sgraph;
}

static const sw_totals *draw_table(sw_arena *arena, int entries, sw_random *random)
{
    sw_totals *table = SW_NEW(arena, sw_totals, entries);
    for (int i = 0; i < entries; i++) {
        table[i].cost = below(random, 20);
        table[i].memory = below(random, 5);
    }
    return table;
}

static sw_round_tables draw_tables(sw_arena *arena, const sw_strategy_graph *sgraph,
                                   sw_random *random)
{
    double *estimate = SW_NEW(arena, double, sgraph->sites.count);
    sw_round_tables tables = {SW_NEW(arena, int, sgraph->sites.count), estimate,
                              SW_NEW(arena, const sw_totals *, sgraph->sites.count),
                              SW_NEW(arena, const sw_totals *, sgraph->links.count)};
    for (int i = 0; i < sgraph->sites.count; i++) {
        estimate[i] = below(random, 3);
        tables.options[i] = 1 + below(random, MOST_OPTIONS);
        tables.own[i] = draw_table(arena, tables.options[i], random);
    }
    for (int i = 0; i < sgraph->links.count; i++)
        tables.mismatch[i] = draw_table(arena,
                                        tables.options[sgraph->links.at[i].from] *
                                            tables.options[sgraph->links.at[i].to],
                                        random);
    return tables;
}

static double brute_force(const sw_strategy_graph *sgraph, const sw_round_tables *tables, int *best)
{
    int pick[MOST_SITES] = {0}, count = sgraph->sites.count;
    double least = INFINITY;
    for (int digit = 0; digit < count;) {
        double total = sw_round_total(sgraph, tables, pick);
        for (int i = 0; i < count && total < least; i++)
            best[i] = pick[i];
        least = fmin(least, total);
        for (digit = 0; digit < count && ++pick[digit] == tables->options[digit]; digit++)
            pick[digit] = 0;
    }
    return least;
}

static void picks_are_the_best_without_hubs_and_never_worse_than_the_present(void **state)
{
    sw_random random = {1};
    int with_hubs = 0;
    for (int i = 0; i < GRAPHS; i++) {
        const sw_strategy_graph *sgraph = draw_strategy_graph(*state, &random);
        sw_round_tables tables = draw_tables(*state, sgraph, &random);
        sw_reduced reduced = sw_reduced_make(*state, sgraph);
        int best[MOST_SITES];
        double least = brute_force(sgraph, &tables, best);
        const int *pick = sw_reduced_pick(*state, &reduced, &tables, reduced.hubs ? best : NULL);
        assert_close(sw_round_total(sgraph, &tables, pick), least, 0);
        for (int fold = 0; fold < reduced.followers; fold++)
            assert_false(sw_site_is_main(&sgraph->sites.at[reduced.folds.at[fold].site]));
        with_hubs += reduced.hubs > 0;
    }
    assert_in_range(with_hubs, GRAPHS / 20, GRAPHS / 2);
}

static void no_dependency_is_hidden_by_followers_or_views(void **state)
{
    sw_builder *b = start_graph(*state);
    sw_node *x = sw_build_matmul(b, new_input(b, SHAPE(4, 6)), new_weight(b, SHAPE(6, 6)));
    x = sw_build_reshape(b, SW_MAP(b, "tanh", x), SHAPE(4, 2, 3));
    x = sw_build_reshape(b, sw_build_transpose(b, x, (int[]){1, 0, 2}), SHAPE(8, 3));
    x = sw_build_matmul(b, SW_MAP(b, "neg", x), new_weight(b, SHAPE(3, 5)));
    const sw_strategy_graph *sgraph =
        sw_strategy_graph_make(*state, finish_graph(b, x, &(sw_job){0}), NULL);
    sw_reduced reduced = sw_reduced_make(*state, sgraph);
    assert_int_equal(sgraph->sites.count - reduced.followers, 2);
    const sw_fold *first = &reduced.folds.at[reduced.followers];
    assert_int_equal(first->edge_count, 1);
    assert_int_equal(sw_edge_other(&reduced.edges.at[first->edge[0]], first->site), first[1].site);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(picks_are_the_best_without_hubs_and_never_worse_than_the_present),
        ARENA_TEST(no_dependency_is_hidden_by_followers_or_views),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
