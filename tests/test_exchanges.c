/* Halos and routed rows: what is sent is enough, and what is priced is what is sent. */
#include <inttypes.h>

#include "layout/shard.h"
#include "space/choices.h"
#include "support/compiled.h"
#include "verify/verify.h"

static int64_t draw(sw_random *random, int least, int most)
{
    return least + (int64_t)sw_random_below(random, most - least + 1);
}

static sw_node *draw_window(sw_builder *b, int kind, sw_random *random)
{
    sw_window w = {.groups = 1, .counts_padding = draw(random, 0, 1)};
    sw_shape image = {4, {1, 2}}, weight = {4, {2, 2}};
    for (int d = 0; d < 2; d++) {
        weight.dim[2 + d] = w.kernel[d] = draw(random, 2, 4);
        w.stride[d] = draw(random, 1, 3);
        w.dilation[d] = kind < 2 ? draw(random, 1, 2) : 1;
        w.before[d] = draw(random, 0, (int)w.kernel[d] - 1);
        w.after[d] = draw(random, 0, 1);
        image.dim[2 + d] = draw(random, 10, 13);
    }
    sw_node *x = SW_MAP(b, "tanh", new_weight(b, &image));
    return kind == 0   ? sw_build_conv(b, x, new_weight(b, &weight), &w)
           : kind == 1 ? sw_build_conv_transposed(b, x, new_weight(b, &weight), &w)
           : kind == 2 ? sw_build_max_pool(b, x, &w)
                       : sw_build_average_pool(b, x, &w);
}

/* The rows go over the major axis and the columns over the minor, among random neighbours. */
static sw_sharding split_over_space(const sw_graph *graph, const sw_cluster *cluster,
                                    const sw_axes *axes, sw_random *random)
{
    const sw_space *space = request_for(graph, cluster).space;
    const sw_strategy_graph *sgraph = space->sgraph;
    sw_sharding sharding = {sgraph, .choice = SW_NEW(graph->arena, sw_choice, sgraph->sites.count)};
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_rule *rule = &sgraph->sites.at[site].node->rule;
        sw_layout split = {0};
        sharding.choice[site] = sw_draw_choice(graph->arena, space, site, axes, random);
        for (int f = 0; f < rule->count && sgraph->sites.at[site].is_operator; f++)
            if (rule->factor[f].slides)
                assert_true(sw_layout_split(&split, f, (sw_digit){1, rule->factor[f].size},
                                            axes->axis[split.count]));
        if (split.count)
            sharding.choice[site].layout = sw_layout_keep(graph->arena, &split);
    }
    return sharding;
}

static int64_t count_held(const sw_value *value, int devices)
{
    int64_t held = 0;
    for (int device = 0; device < devices; device++) {
        const sw_shape own = sw_shard_shape(&value->layout, &value->node->shape, device);
        held += sw_shape_elements(&own);
    }
    return held;
}

static int check_halo_traffic(const sw_program *program, int devices)
{
    int halos = 0;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        if (at->opcode != SW_MOVE ||
            (at->step->kind != SW_HALO_EXCHANGE && at->step->kind != SW_HALO_SUM))
            continue;
        const int64_t grown = count_held(sw_use_value(program, at, 1), devices) -
                              count_held(sw_use_value(program, at, 0), devices);
        assert_close(sw_instruction_bytes(program, at), 4.0 * (double)imaxabs(grown), 0);
        halos++;
    }
    return halos;
}

static void windows_split_over_space_match_one_device(void **state)
{
    static const sw_axes meshes[] = {
        {2, {{2, 2}, {1, 2}}}, {2, {{2, 5}, {1, 2}}}, {2, {{3, 2}, {1, 3}}}};
    sw_random random = {5};
    int halos = 0;
    for (int i = 0; i < 96; i++) {
        const sw_axes *axes = &meshes[i % SW_COUNT(meshes)];
        const int devices = axes->axis[0].size * axes->axis[1].size;
        const char *label = sw_format(*state, "case %d", i);
        sw_builder *b = start_graph(*state);
        const sw_graph *graph =
            finish_graph(b, draw_window(b, i % 4, &random), &(sw_job){.train = true});
        const sw_cluster *cluster = preset(*state, sw_format(*state, "cpu:%d", devices));
        const sw_sharding sharding = split_over_space(graph, cluster, axes, &random);
        const sw_program program = sw_program_make(*state, &sharding, &cluster->network);
        const sw_oracle oracle = oracle_for(graph);
        sw_verdict verdict;
        sw_error err;
        if (sw_program_verify(&verdict, *state, &program, &oracle, &err) != SW_OK)
            fail_msg("%s: %s", label, err.message);
        halos += check_halo_traffic(&program, devices);
        if (i < 4)
            assert_true(check_compiled(&sharding, cluster, SW_ALL_PATTERNS, label) > 0);
    }
    assert_true(halos > 96);
}

static void the_share_of_rows_used_is_the_mean_over_all_routings(void **state)
{
    enum { EXPERTS = 12, DEVICES = 4 };
    sw_builder *b = start_graph(*state);
    sw_node *chosen = sw_build_arg_sort(b, new_input(b, SHAPE(5, EXPERTS)), 1, 2, true);
    const sw_node *node =
        sw_build_experts(b, new_input(b, SHAPE(5, 3)), chosen, new_input(b, SHAPE(5, 2)),
                         new_weight(b, SHAPE(EXPERTS, 4, 3)), new_weight(b, SHAPE(EXPERTS, 3, 2)));
    sw_layout split = {0};
    assert_true(sw_layout_split(&split, sw_node_experts(node), (sw_digit){1, EXPERTS},
                                (sw_axis){1, DEVICES}));
    const sw_sparsity sparsity = sw_operand_sparsity(node, 0, &split);
    const sw_routing routing = sw_routing_make(*state, node, &split, 2);
    double used = 0;
    for (int first = 0; first < EXPERTS; first++)
        for (int second = 0; second < first; second++)
            used += sw_routing_uses(&routing, (double[]){first, second - EXPERTS});
    assert_int_equal(sparsity.row, 3);
    assert_close(sparsity.mean, used / (EXPERTS * (EXPERTS - 1) / 2.0), 1e-12);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(windows_split_over_space_match_one_device),
        ARENA_TEST(the_share_of_rows_used_is_the_mean_over_all_routings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
