/* Tests the time of reshardings: against closed forms, and against reshardings that move one axis
 * at a time. */
#include <math.h>

#include "layout/notation.h"
#include "layout/resharding.h"
#include "layout/shard.h"
#include "support/cases.h"
#include "support/check.h"

enum { ELEMENT_BYTES = 4, ONE_NODE_KINDS = 2, NETWORK_KINDS = 6 };

/* A network by kind: one node, nodes of two or nodes of four; each either without latency or with
 * real latencies. */
static sw_network network_of(int kind, int devices)
{
    double latency = kind % 2 ? 7e-6 : 0;
    int node = kind < 2 ? devices : kind < 4 ? 2 : 4;
    return (sw_network){
        2, {{node, 360e9, latency}, {devices, 45e9, 3 * latency}}, 3e12, latency / 2};
}

static void assert_near(double got, double want)
{
    if (!(fabs(got - want) <= 1e-12 * want))
        fail_msg("got %.15g, wanted %.15g", got, want);
}

static void collectives_follow_their_closed_forms(void **state)
{
    const sw_network network = {2, {{8, 400, 1}, {32, 50, 10}}, 1000, 0.5};
    const sw_group node = {1, {{1, 8}}}, three = {1, {{1, 3}}};
    const sw_group across = {1, {{8, 4}}}, all = {1, {{1, 32}}};
    (void)state;
    assert_true(sw_ring_seconds(&network, &(sw_group){0}, 3200) == 0);
    assert_near(sw_ring_seconds(&network, &node, 3200), 3 + 2800.0 / 400);
    assert_near(sw_ring_seconds(&network, &across, 3200), 20 + 2400.0 / 50);
    assert_near(sw_ring_seconds(&network, &all, 3200), 23 + 3100.0 / 400);
    assert_near(sw_ring_seconds(&network, &three, 3000), 20 + 2000.0 / 50); /* some span nodes */
    assert_near(sw_exchange_seconds(&network, &all, 3100, true), 23 + 2400.0 / 50);
    assert_near(sw_exchange_seconds(&network, &all, 3100, false), 23 + 3100.0 / 50);
    assert_near(sw_fetch_seconds(&network, &all, &across, 3200), 23 + 2400.0 / 50);
    assert_near(sw_fetch_seconds(&network, &all, &node, 3200), 23 + 3200.0 / 50);
    assert_near(sw_stream_seconds(&network, 2000), 2.5);
}

static void large_messages_take_the_ring_and_small_ones_the_tree(void **state)
{
    const sw_network node = {1, {{8, 700, 3, 3, 500}}},
                     nodes = {2, {{8, 700, 0, 1}, {16, 5, 0, 2}}};
    const sw_group pair = {1, {{1, 2}}}, eight = {1, {{1, 8}}}, all = {1, {{1, 16}}};
    (void)state;
    assert_near(sw_ring_seconds(&node, &eight, 80000), 7 * 3 + 100);
    assert_near(sw_ring_seconds(&node, &eight, 800), (3 + 1) * (3 + 1));
    /* The switch sums faster than a ring of eight, but not than a pair. */
    assert_near(sw_all_reduce_seconds(&node, &eight, 80000), 2 * 7 * 3 + 80000.0 / 500);
    assert_near(sw_all_reduce_seconds(&node, &pair, 70000), 2 * 3 + 100);
    /* All eight links out of a node carry the ring. */
    assert_near(sw_ring_seconds(&nodes, &all, 1600), 1500.0 / (8 * 5));
}

static void without_a_switch_a_group_has_only_its_own_links(void **state)
{
    const sw_network mesh = {1, {{8, 10, .topology = SW_FULL_MESH, .links = 7}}};
    const sw_network cube = {1, {{64, 10, .topology = SW_TORUS, .links = 6}}};
    const sw_network square = {1, {{64, 10, .topology = SW_TORUS, .links = 4}}};
    const struct {
        const sw_network *network;
        sw_axis axis;
        double ring, exchange; /* in links */
    } cases[] = {
        {&mesh, {1, 2}, 1, 1},       {&mesh, {2, 4}, 3, 3},      {&mesh, {1, 8}, 7, 7},
        {&cube, {1, 2}, 1, 1},       {&cube, {2, 2}, 1, 1},      {&cube, {4, 4}, 2, 2},
        {&cube, {1, 16}, 4, 2},      {&cube, {1, 64}, 6, 2},     {&square, {1, 8}, 1, 0.5},
        {&square, {2, 4}, 0.5, 0.5}, {&square, {1, 64}, 2, 0.5},
    };
    (void)state;
    for (int i = 0; i < SW_COUNT(cases); i++) {
        const sw_group group = {1, {cases[i].axis}};
        double sent = 640 - 640.0 / cases[i].axis.size;
        assert_near(sw_ring_seconds(cases[i].network, &group, 640), sent / 10 / cases[i].ring);
        assert_near(sw_exchange_seconds(cases[i].network, &group, sent, true),
                    sent / 10 / cases[i].exchange);
    }
    assert_near(sw_exchange_seconds(&mesh, &(sw_group){1, {{1, 8}}}, 640, false), 64);
}

static void usual_changes_take_the_usual_collectives(void **state)
{
    static const char *const cases[][3] = {
        {"dp,tp", "dp,tp", ""},
        {"_,_", "dp,tp", "slice"},
        {"dp,tp", "_,_", "all-gather dp+tp"},
        {"tp,_", "_,tp", "all-to-all tp"},
        {"dp+tp,_", "tp+dp,_", "permute dp+tp"},
        {"dp,_", "_,tp", "slice, all-gather dp"},
        {"dp,_", "_,_", "slice, all-gather dp+tp"}, /* replicas share the link between nodes */
        {"dp,tp", "tp,_",
         "all-gather dp, all-to-all tp"}, /* cross nodes while the shard is small */
        {"dp,_;sum=tp", "dp,_", "all-reduce tp"},
        {"dp,_;sum=tp", "dp+tp,_", "reduce-scatter tp"},
        {"_,_;sum=dp+tp", "_,tp", "reduce-scatter dp+tp, all-gather dp"},
        {"_,_;sum=dp", "_,_", "slice, reduce-scatter dp, all-gather dp+tp"},
        {"dp,_", "dp,_;sum=tp", "keep-once tp"},
    };
    sw_network network = network_of(5, 8);
    for (int i = 0; i < SW_COUNT(cases); i++) {
        placement p[2];
        for (int end = 0; end < 2; end++)
            p[end] = placement_from_text(
                *state, sw_format(*state, "dp=2,tp=4 8192,8192 %s", cases[i][end]));
        sw_resharding resharding;
        sw_strings steps = {0};
        sw_resharding_find(&resharding, &(sw_tensor_spec){&network, &p[0].shape, ELEMENT_BYTES},
                           &p[0].layout, &p[1].layout);
        for (const sw_reshard_step *step = resharding.step;
             step < resharding.step + resharding.count; step++)
            SW_PUSH(*state, steps,
                    sw_format(*state, "%s%s%s", sw_reshard_step_names[step->kind],
                              step->group.count ? " " : "",
                              sw_group_text(*state, &step->group, &p[0].mesh)));
        assert_string_equal(sw_join(*state, &steps, ", "), cases[i][2]);
    }
}

/* The time of a slice, an all-gather or an all-to-all along `axis`, between shards of these many
 * bytes. */
static double one_axis_seconds(const sw_network *network, sw_axis axis, double before, double after)
{
    sw_group group = {1, {axis}};
    if (after < before)
        return sw_stream_seconds(network, 2 * after);
    if (after > before)
        return sw_ring_seconds(network, &group, after);
    return sw_exchange_seconds(network, &group, after - after / axis.size, true);
}

static double shard_bytes(const placement *p)
{
    return (double)sw_shard_elements(&p->layout, &p->shape) * ELEMENT_BYTES;
}

/* The dimension whose shard differs between neighbours along each axis; or -1. */
static void dimensions_split(int *dims, const placement *p)
{
    for (int i = 0; i < p->mesh.count; i++) {
        dims[i] = -1;
        SW_EACH_CUT (cut, &p->layout)
            if (!sw_axes_independent(cut->axis, sw_mesh_axis(&p->mesh, i)))
                dims[i] = cut->dim;
    }
}

/* The time of one resharding step; infinite unless just one axis changes its use. */
static double step_seconds(const sw_network *network, const placement *from, const placement *to)
{
    int before[SW_MAX_AXES] = {0}, after[SW_MAX_AXES] = {0}, changes = 0, changed = 0;
    dimensions_split(before, from);
    dimensions_split(after, to);
    for (int i = 0; i < from->mesh.count; i++)
        if (before[i] != after[i]) {
            changes++;
            changed = i;
        }
    return changes != 1 ? INFINITY
                        : one_axis_seconds(network, sw_mesh_axis(&from->mesh, changed),
                                           shard_bytes(from), shard_bytes(to));
}

static void check_no_slower(sw_arena *arena, int kind, const placement *from, const placement *to,
                            double baseline)
{
    sw_network network = network_of(kind, sw_mesh_devices(&from->mesh));
    sw_resharding before, after;
    sw_resharding_across_reshape(&before, &after,
                                 &(sw_tensor_spec){&network, &from->shape, ELEMENT_BYTES},
                                 &from->layout, &to->shape, &to->layout);
    assert_true(baseline < INFINITY);
    if (before.seconds + after.seconds > baseline * (1 + 1e-9))
        fail_msg("network %d, %s: %s to %s takes %g s, over %g s", kind,
                 sw_mesh_text(arena, &from->mesh),
                 sw_layout_text(arena, &from->layout, &from->shape, &from->mesh),
                 sw_layout_text(arena, &to->layout, &to->shape, &to->mesh),
                 before.seconds + after.seconds, baseline);
}

static void no_recorded_resharding_is_faster(void **state)
{
    case_table table = read_cases(*state, "tests/data/reshardings.txt");
    assert_int_equal(table.count, 30);
    for (const sw_strings *row = table.at; row < table.at + table.count; row++) {
        sw_strings layouts = sw_split(*state, row->at[1], ' ');
        placement *path = SW_NEW(*state, placement, layouts.count);
        for (int i = 0; i < layouts.count; i++)
            path[i] =
                placement_from_text(*state, sw_format(*state, "%s %s", row->at[0], layouts.at[i]));
        placement from = path[0], to = path[layouts.count - 1];
        if (row->count == 4) {
            from = placement_from_text(*state, row->at[2]);
            to = placement_from_text(*state, row->at[3]);
        }
        for (int kind = 0; kind < NETWORK_KINDS; kind++) {
            sw_network network = network_of(kind, sw_mesh_devices(&from.mesh));
            double baseline = 0;
            for (int i = 1; i < layouts.count; i++)
                baseline += step_seconds(&network, &path[i - 1], &path[i]);
            check_no_slower(*state, kind, &from, &to, baseline);
        }
    }
}

enum { LAYOUTS = 34 };

/* Checks the reshardings to one layout against the shortest paths, by Bellman-Ford. */
static void check_reshardings_to(sw_arena *arena, int kind, const placement *all, int goal)
{
    sw_network network = network_of(kind, 8);
    double least[LAYOUTS];
    for (int i = 0; i < LAYOUTS; i++)
        least[i] = i == goal ? 0 : INFINITY;
    for (bool lowered = true; lowered;) {
        lowered = false;
        for (int i = 0; i < LAYOUTS; i++)
            for (int j = 0; j < LAYOUTS; j++) {
                double through = step_seconds(&network, &all[i], &all[j]) + least[j];
                if (through < least[i]) {
                    least[i] = through;
                    lowered = true;
                }
            }
    }
    for (int i = 0; i < LAYOUTS; i++)
        check_no_slower(arena, kind, &all[i], &all[goal], least[i]);
}

/* Tries every assignment of three axes to three dimensions. */
static void within_a_node_no_path_of_single_axes_is_faster(void **state)
{
    static const char names[] = "_abc";
    SW_VEC(placement) all = {0};
    for (int i = 0; i < 64; i++) {
        int x = i % 4, y = i / 4 % 4, z = i / 16;
        if (!(x && (x == y || x == z)) && !(y && y == z))
            SW_PUSH(
                *state, all,
                placement_from_text(*state, sw_format(*state, "a=2,b=2,c=2 256,256,256 %c,%c,%c",
                                                      names[x], names[y], names[z])));
    }
    assert_int_equal(all.count, LAYOUTS);
    for (int kind = 0; kind < ONE_NODE_KINDS; kind++)
        for (int goal = 0; goal < LAYOUTS; goal++)
            check_reshardings_to(*state, kind, all.at, goal);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(collectives_follow_their_closed_forms),
        ARENA_TEST(large_messages_take_the_ring_and_small_ones_the_tree),
        ARENA_TEST(without_a_switch_a_group_has_only_its_own_links),
        ARENA_TEST(usual_changes_take_the_usual_collectives),
        ARENA_TEST(no_recorded_resharding_is_faster),
        ARENA_TEST(within_a_node_no_path_of_single_axes_is_faster),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
