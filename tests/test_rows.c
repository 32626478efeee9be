/* Every row of the operator table: under every legal split, and against finite differences. */
#include <string.h>

#include "ops/family.h"
#include "space/choices.h"
#include "support/row_cases.h"
#include "verify/verify.h"

enum { MOST_ROWS = 256 };

/* What has been seen of a row, as bits. */
enum { SPLIT = 1, SPLIT_BACKWARD = 2, PASSED_A_SUM = 4, DIFFERENCED = 8 };

typedef unsigned coverage[MOST_ROWS];

static void note(coverage seen, const sw_op *op, unsigned what)
{
    int row = 0;
    while (sw_op_at(row) != op)
        row++;
    assert_true(row < MOST_ROWS);
    seen[row] |= what;
}

static void require(const coverage seen, unsigned what)
{
    for (int row = 0; sw_op_at(row); row++) {
        const sw_op *op = sw_op_at(row);
        unsigned wanted = SPLIT | (op->differentiable ? SPLIT_BACKWARD | DIFFERENCED : 0) |
                          (op->linear ? PASSED_A_SUM : 0);
        if (wanted & what & ~seen[row])
            fail_msg("no case in row_cases.c fully exercises '%s'", op->name);
    }
}

static void verify(const sw_sharding *sharding, const sw_cluster *cluster, const sw_oracle *oracle,
                   const char *label)
{
    sw_error err;
    sw_verdict verdict;
    sw_arena *arena = sw_arena_child(sharding->sgraph->graph->arena);
    sw_program program = sw_program_make(arena, sharding, &cluster->network);
    if (sw_program_verify(&verdict, arena, &program, oracle, &err) != SW_OK)
        fail_msg("%s: %s", label, err.message);
    assert_int_equal(verdict.outputs, sharding->sgraph->graph->outputs.count);
    sw_arena_free(arena);
}

/* Each operator up to the case's result takes each of its splits, among random neighbours. */
static int try_splits(coverage seen, const row_case *c, const sw_oracle *oracle,
                      const sw_axes *axes, sw_random *random)
{
    sw_arena *arena = c->builder->graph->arena;
    int devices = axes->axis[0].size * axes->axis[0].step, tried = 0;
    const sw_cluster *cluster = preset(arena, sw_format(arena, "cpu:%d", devices));
    const sw_space *space = request_for(c->builder->graph, cluster).space;
    const sw_strategy_graph *sgraph = space->sgraph;
    sw_sharding sharding = {sgraph, .choice = SW_NEW(arena, sw_choice, sgraph->sites.count)};
    for (int site = 0; site <= sgraph->info[c->result->id].split; site++) {
        const sw_node *node = sgraph->sites.at[site].node;
        sw_option_list options = sw_list_choices(arena, space, site, axes, true);
        for (int i = 0; i < options.count && sgraph->sites.at[site].is_operator; i++, tried++) {
            const sw_layout *split = options.at[i].choice.layout;
            for (int other = 0; other < sgraph->sites.count; other++)
                sharding.choice[other] = sw_draw_choice(arena, space, other, axes, random);
            sharding.choice[site] = options.at[i].choice;
            verify(&sharding, cluster, oracle,
                   sw_format(arena, "%s, split %d on %d devices", node->op->name, i, devices));
            if (sw_layout_completed(split).count)
                note(seen, node->op, SPLIT | (node->needs_gradient ? SPLIT_BACKWARD : 0));
            if (sw_layout_combiner(split))
                note(seen, node->op, PASSED_A_SUM);
        }
    }
    return tried;
}

static void every_split_of_every_row_matches_one_device(void **state)
{
    static const sw_axes meshes[] = {{1, {{1, 4}}}, {2, {{3, 2}, {1, 3}}}, {2, {{2, 2}, {1, 2}}}};
    row_cases cases = make_row_cases(*state);
    sw_random random = {1};
    coverage seen = {0};
    for (const row_case *c = cases.at; c < cases.at + cases.count; c++) {
        sw_oracle oracle = oracle_for(finish_row_case(c));
        for (int i = 0; i < SW_COUNT(meshes); i++)
            assert_true(try_splits(seen, c, &oracle, &meshes[i], &random) > 0);
    }
    require(seen, SPLIT | SPLIT_BACKWARD | PASSED_A_SUM);
}

static void every_rows_gradient_matches_finite_differences(void **state)
{
    row_cases cases = make_row_cases(*state);
    coverage seen = {0};
    for (const row_case *c = cases.at; c < cases.at + cases.count; c++) {
        const sw_graph *graph = finish_row_case(c);
        if (c->has_kinks || !graph->loss)
            continue;
        check_gradients(graph, 3, c->result->op->name);
        SW_EACH_NODE (node, graph->nodes)
            if (node->op && node->needs_gradient && node->id <= c->result->id)
                note(seen, node->op, DIFFERENCED);
    }
    require(seen, DIFFERENCED);
}

static void ties_share_their_gradient(void **state)
{
    static const double values[] = {3, 1, 3, 2, 3}, shares[] = {1 / 3.0, 0, 1 / 3.0, 0, 1 / 3.0};
    sw_builder *b = start_graph(*state);
    sw_node *x = new_weight(b, SHAPE(5));
    x->data.numbers = values;
    sw_oracle oracle = oracle_for(
        finish_graph(b, sw_build_reduce(b, SW_MAXIMUM, x, 1, false), &(sw_job){.train = true}));
    assert_memory_equal(oracle.run.gradient[x->id], shares, sizeof shares);
}

/* Reshapes with no common refinement are copied by the row of slices. */
static void a_reshape_keeps_the_order_of_elements(void **state)
{
    const sw_shape *shapes[] = {SHAPE(2, 3, 5, 4), SHAPE(3, 2, 4, 5), SHAPE(5, 6, 4),
                                SHAPE(3, 2, 5, 4), SHAPE(1, 120, 1),  SHAPE(8, 15)};
    for (int pair = 0; pair < SW_COUNT(shapes) * SW_COUNT(shapes); pair++) {
        sw_builder *b = start_graph(*state);
        sw_node *x = new_input(b, shapes[pair / SW_COUNT(shapes)]);
        sw_node *y = SW_MAP(b, "identity", sw_build_reshape(b, x, shapes[pair % SW_COUNT(shapes)]));
        sw_oracle oracle = oracle_for(finish_graph(b, y, &(sw_job){0}));
        assert_memory_equal(oracle.run.value[x->id], oracle.run.value[y->id], 120 * sizeof(double));
    }
}

static void views_fold_into_their_reader(void **state)
{
    sw_builder *b = start_graph(*state);
    sw_node *rows = sw_build_reshape(b, new_input(b, SHAPE(3, 5, 4)), SHAPE(15, 4));
    sw_node *columns = sw_build_transpose(b, new_weight(b, SHAPE(7, 4)), (int[]){1, 0});
    sw_graph *graph = finish_graph(b, sw_build_matmul(b, rows, columns), &(sw_job){0});
    assert_int_equal(count_operators(graph, "view"), 0);
    assert_int_equal(graph->outputs.at[0]->rule.count, 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(every_split_of_every_row_matches_one_device),
        ARENA_TEST(every_rows_gradient_matches_finite_differences),
        ARENA_TEST(ties_share_their_gradient),
        ARENA_TEST(a_reshape_keeps_the_order_of_elements),
        ARENA_TEST(views_fold_into_their_reader),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
