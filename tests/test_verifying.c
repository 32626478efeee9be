/* What `verify` rests on at full size: facts about layouts, and the shrinking of a plan. */
#include "support/cases.h"
#include "support/graphs.h"

#include "verify/coverage.h"
#include "verify/shrink.h"
#include "verify/sizes.h"
#include "verify/verify.h"

static bool covers_by_listing(sw_arena *arena, const sw_group *group, const sw_layout *from,
                              const sw_layout *to, const sw_shape *shape, int devices)
{
    bool covers = true;
    for (int device = 0; device < devices; device++) {
        bool *is_held = SW_NEW(arena, bool, sw_shape_elements(shape));
        for (int member = 0; member < sw_group_size(group); member++) {
            const element_list held =
                shard_elements(arena, from, shape, sw_group_member(group, device, member));
            for (int i = 0; i < held.count; i++)
                is_held[held.at[i]] = true;
        }
        const element_list wanted = shard_elements(arena, to, shape, device);
        for (int i = 0; i < wanted.count; i++)
            covers &= is_held[wanted.at[i]];
    }
    return covers;
}

static void a_group_covers_what_a_list_of_its_elements_does(void **state)
{
    sw_random random = {1};
    int seen[2] = {0};
    for (int round = 0; round < 3000; round++) {
        sw_arena *arena = sw_arena_child(*state);
        const int devices = random_device_count(&random);
        const sw_shape shape = random_shape(&random, 200);
        const sw_layout from = random_layout(&random, &shape, devices, SW_NO_COMBINER).layout,
                        to = random_layout(&random, &shape, devices, SW_NO_COMBINER).layout;
        sw_group group = {0};
        SW_EACH_CUT (cut, &from)
            if (random_below(&random, 3))
                group.axis[group.count++] = cut->axis;
        const bool covers = covers_by_listing(arena, &group, &from, &to, &shape, devices);
        if (sw_group_covers(arena, &group, &from, &to, &shape) != covers)
            fail_msg("round %d: the list says %d", round, covers);
        seen[covers]++;
        sw_arena_free(arena);
    }
    assert_true(seen[false] > 300 && seen[true] > 300);
}

static sw_sizes unknowns(sw_arena *arena, const sw_shape *values)
{
    sw_sizes sizes = {0};
    for (int d = 0; d < values->rank; d++)
        SW_PUSH(arena, sizes, sw_size_new(arena, values->dim[d]));
    return sizes;
}

static int64_t shrunken_product(const sw_sizes *sizes)
{
    int64_t product = 1;
    for (int i = 0; i < sizes->count; i++)
        product *= sw_size_shrunken(sizes->at[i]);
    return product;
}

static void equal_products_stay_equal_whatever_the_atoms_become(void **state)
{
    static const int64_t totals[] = {4096, 12288, 5040, 720, 53248};
    sw_random random = {2};
    int changed = 0;
    for (int round = 0; round < 2000; round++) {
        const int64_t total = totals[round % SW_COUNT(totals)];
        sw_sizes side[3];
        for (int i = 0; i < SW_COUNT(side); i++) {
            const sw_shape values = random_factors(&random, total, 4);
            side[i] = unknowns(*state, &values);
            if (i)
                sw_sizes_equate(*state, side[i - 1].at, side[i - 1].count, side[i].at,
                                side[i].count);
        }
        for (int i = 0; i < side->count; i++) {
            const sw_sizes atoms = sw_size_atoms(*state, side->at[i]);
            for (int k = 0; k < atoms.count; k++)
                if (!atoms.at[k]->is_pinned)
                    atoms.at[k]->shrunken = 1 + random_below(&random, 5);
        }
        assert_int_equal(shrunken_product(&side[0]), shrunken_product(&side[1]));
        assert_int_equal(shrunken_product(&side[0]), shrunken_product(&side[2]));
        changed += shrunken_product(side) != total;
    }
    assert_true(changed > 1000);
}

typedef struct {
    int uneven, still_uneven;
} cut_counts;

/* A bit for each dimension that is cut, and the last for a partial cut. Neighbouring cuts may
 * merge. */
static uint64_t cut_dims(int *uneven, const sw_layout *layout)
{
    uint64_t dims = 0;
    *uneven = 0;
    SW_EACH_CUT (cut, layout) {
        dims |= UINT64_C(1) << (cut->combiner ? SW_MAX_RANK : cut->dim);
        *uneven |= !cut->combiner && !sw_cut_is_even(cut);
    }
    return dims;
}

static void check_same_cuts(cut_counts *counts, const sw_layout *old, const sw_layout *small)
{
    int uneven, still_uneven;
    assert_int_equal(cut_dims(&uneven, old), cut_dims(&still_uneven, small));
    counts->uneven += uneven;
    counts->still_uneven += uneven && still_uneven;
}

static void a_shrunken_plan_has_the_same_cuts_and_verifies(void **state)
{
    static const char *const models[] = {"llama", "gpt2", "bert", "mixtral", "vit", "resnet"},
                             *const clusters[] = {"cpu:7", "cpu:12"};
    cut_counts counts = {0};
    sw_error err;
    for (int round = 0; round < SW_COUNT(models) * SW_COUNT(clusters); round++) {
        sw_arena *arena = sw_arena_child(*state);
        const char *path = sw_format(arena, "examples/tiny/%s/model.onnx", models[round / 2]);
        const sw_graph *graph = open_model(arena, path, &(sw_job){.train = true});
        const sw_cluster *cluster = preset(arena, clusters[round % 2]);
        const sw_sharding plan = random_sharding(graph, cluster, (uint64_t)round);
        sw_shrunken_plan small;
        sw_verdict verdict;
        CHECK_OK(sw_plan_shrink(&small, arena, &plan, &cluster->network, 0, &err));
        assert_int_equal(small.graph->nodes.count, graph->nodes.count);
        assert_true(sw_graph_parameters(small.graph) < sw_graph_parameters(graph));
        for (int site = 0; site < plan.sgraph->sites.count; site++)
            check_same_cuts(&counts, plan.choice[site].layout, small.sharding.choice[site].layout);
        const sw_program program = sw_program_make(arena, &small.sharding, &small.network);
        const sw_oracle oracle = oracle_for(small.graph);
        CHECK_OK(sw_program_verify(&verdict, arena, &program, &oracle, &err));
        sw_arena_free(arena);
    }
    assert_true(counts.uneven > 500 && counts.still_uneven > 0.98 * counts.uneven);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(a_group_covers_what_a_list_of_its_elements_does),
        ARENA_TEST(equal_products_stay_equal_whatever_the_atoms_become),
        ARENA_TEST(a_shrunken_plan_has_the_same_cuts_and_verifies),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
