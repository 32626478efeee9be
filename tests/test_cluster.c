/* Cluster presets against published figures, and the reading and writing of cluster files. */
#include <math.h>
#include <string.h>

#include "base/units.h"
#include "cost/cluster.h"
#include "cost/query.h"
#include "support/graphs.h"

#define HEADER "{\"format\": \"shardwright-cluster\", \"version\": 1"
#define FROM_H100 HEADER ", \"preset\": \"h100:8\""

static sw_cluster parsed(sw_arena *arena, const char *spec)
{
    sw_cluster cluster;
    sw_error err;
    CHECK_OK(sw_cluster_parse(&cluster, arena, spec, &err));
    return cluster;
}

static sw_status from_text(sw_cluster *out, sw_arena *arena, const char *text, sw_error *err)
{
    json_t *root = json_loads(text, 0, NULL);
    assert_non_null(root);
    return sw_cluster_from_json(out, arena, sw_json_own(arena, root), err);
}

static void presets_stay_below_the_published_peaks(void **state)
{
    static const struct {
        const char *spec;
        double fp32, tf32, best_bf16, gib, memory_bandwidth, link;
    } sheets[] = {
        {"a100:2x8", 19.5e12, 156e12, 271.2e12, 80, 2.0e12, 300e9},
        {"h100:2x8", 67e12, 494.5e12, 794.5e12, 80, 3.35e12, 450e9},
        {"h200:2x8", 67e12, 494.5e12, 794.5e12, 141, 4.8e12, 450e9},
        {"b200:2x8", 80e12, 1125e12, 1745e12, 180, 8.0e12, 900e9},
        {"mi300x:2x8", 163.4e12, 653.7e12, 668.4e12, 192, 5.3e12, 448e9},
    };
    for (int i = 0; i < SW_COUNT(sheets); i++) {
        sw_cluster cluster = parsed(*state, sheets[i].spec);
        const double shares[] = {
            1 / sw_arithmetic_seconds(&cluster, SW_VECTOR_UNIT, SW_BF16, 1) / sheets[i].fp32,
            1 / sw_arithmetic_seconds(&cluster, SW_MATRIX_UNIT, SW_F32, 1) / sheets[i].tf32,
            1 / sw_arithmetic_seconds(&cluster, SW_MATRIX_UNIT, SW_BF16, 1) / sheets[i].best_bf16,
            1 / sw_arithmetic_seconds(&cluster, SW_ATTENTION_UNIT, SW_F16, 1) / sheets[i].best_bf16,
            cluster.network.memory_bandwidth / sheets[i].memory_bandwidth,
            cluster.network.level[0].bandwidth * SW_MAX(cluster.network.level[0].links, 1) /
                sheets[i].link,
        };
        for (int j = 0; j < SW_COUNT(shares); j++)
            assert_in_range(100 * shares[j], 40, 95);
        assert_true(cluster.memory_limit == (sheets[i].gib - ceil(sheets[i].gib / 20)) * SW_GIB);
        assert_true(cluster.network.level[1].bandwidth < cluster.network.level[0].bandwidth);
    }
}

static void check_bus_bandwidth(const sw_network *network, double bytes, double published,
                                bool all_reduces)
{
    int n = sw_network_devices(network);
    sw_group all = {1, {{1, n}}};
    double seconds = (all_reduces ? sw_all_reduce_seconds : sw_ring_seconds)(network, &all, bytes);
    assert_close(seconds, (1 + all_reduces) * bytes * (n - 1) / n / (published * 1e9), 0.2);
}

/* Bus bandwidths from stas00/ml-engineering, network/README.md. Its times for 1 MiB in one
 * node, taken through PyTorch, are left out: nccl-tests measures half as much. */
static void collective_times_are_near_published_ones(void **state)
{
    static const double bytes[] = {0x1p20, 0x1p24, 0x1p28, 0x1p30, 0x1p32, 0x1p34};
    static const struct {
        const char *spec;
        double published[SW_COUNT(bytes)];
    } runs[] = {
        {"a100:8", {0, 106.16, 194.07, 229.04, 0, 234.89}},
        {"h200:8", {0, 219.89, 436.15, 463.58, 0, 482.26}},
        {"b200:8", {0, 254.96, 646.11, 723.34, 0, 845.67}},
        {"examples/b200-efa.json", {5.37, 64.43, 229.09, 361.99, 0, 381.80}},
        {"h200:4x8", {[4] = 364.87}},
        {"mi300x:2", {[4] = 47.7}},
        {"mi300x:8", {[4] = 312.9}},
    };
    for (int i = 0; i < SW_COUNT(runs); i++) {
        sw_cluster cluster = parsed(*state, runs[i].spec);
        for (int j = 0; j < SW_COUNT(bytes); j++)
            if (runs[i].published[j] > 0)
                check_bus_bandwidth(&cluster.network, bytes[j], runs[i].published[j], true);
    }
    sw_cluster h200 = parsed(*state, "h200:8");
    check_bus_bandwidth(&h200.network, 0x1p34, 361.4, false);
}

static void a_spec_counts_nodes_and_devices(void **state)
{
    static const struct {
        const char *spec, *text, *doubled;
        int levels, devices;
    } cases[] = {
        {"h100:1", "1 h100", "h100:2", 1, 1},
        {"H100:4", "4 h100", "h100:8", 1, 4},
        {"RTX4090:4", "4 rtx-4090 (data sheet)", "rtx-4090:8", 1, 4},
        {"h100:1x8", "8 h100", "h100:2x8", 1, 8},
        {"h100:3x6", "3 nodes of 6 h100", "h100:6x6", 2, 18},
        {"mi300x:4x1", "4 nodes of 1 mi300x (data sheet)", "mi300x:4x2", 2, 4},
        {"b200:72", "72 b200", "b200:2x72", 1, 72},
        {"tpu-v5e:256", "256 tpu-v5e (data sheet)", "tpu-v5e:2x256", 1, 256},
        {"ascend-910b:8", "8 ascend-910b (unverified)", "ascend-910b:2x8", 1, 8},
        {"cpu:100", "100 cpu", "cpu:200", 1, 100},
    };
    for (int i = 0; i < SW_COUNT(cases); i++) {
        sw_cluster cluster = parsed(*state, cases[i].spec);
        assert_string_equal(sw_cluster_text(*state, &cluster), cases[i].text);
        assert_int_equal(cluster.network.level_count, cases[i].levels);
        assert_int_equal(sw_network_devices(&cluster.network), cases[i].devices);
        assert_string_equal(sw_cluster_doubled(*state, cases[i].spec), cases[i].doubled);
    }
    assert_null(sw_cluster_doubled(*state, "examples/cluster.json"));
    assert_null(sw_cluster_doubled(*state, "h100:131072x8"));
}

static void a_bad_spec_is_explained(void **state)
{
    static const char *const cases[][2] = {
        {"tpu:8", "unknown device 'tpu' (known: a100, h100, h200, b200, b300, gb200, "},
        {"h1000:8", "did you mean 'h100'"},
        {"", "unknown device ''"},
        {"h100", "such as h100:8"},
        {"h100:", "DEVICE:NODESxN"},
        {"h100:2x2x2", "DEVICE:NODESxN"},
        {"h100:0", "cluster 'h100:0': '0' is not a whole number"},
        {"h100:2.5", "'2.5' is not a whole number"},
        {"h100:x8", "'' is not a whole number"},
        {"h100:1048576x1048576", "more than the limit"},
        {"absent.json", "cannot read 'absent.json'"},
        {"examples", "cannot read 'examples'"},
        {"LICENSE", "LICENSE:2:"},
    };
    sw_cluster cluster;
    sw_error err;
    for (int i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(sw_cluster_parse(&cluster, *state, cases[i][0], &err), SW_EINPUT, cases[i][1]);
}

static void a_file_overrides_its_preset(void **state)
{
    sw_cluster file = parsed(*state, "examples/cluster.json"), preset = parsed(*state, "a100:8");
    assert_string_equal(sw_cluster_text(*state, &file), "2 nodes of 4 a100-40gb");
    assert_true(file.memory_limit == 38 * SW_GIB);
    assert_true(file.network.memory_bandwidth == 1.3e12);
    assert_true(file.network.level[1].bandwidth == 3e9);
    assert_true(file.network.level[0].bandwidth == preset.network.level[0].bandwidth);
    assert_true(file.matrix_flops_16 == preset.matrix_flops_16);
}

static void check_round_trip(sw_arena *arena, const sw_cluster *a)
{
    sw_cluster b;
    sw_error err;
    json_t *root = sw_json_own(arena, sw_cluster_to_json(arena, a));
    CHECK_OK(from_text(&b, arena, sw_json_text(arena, root, 2), &err));
    assert_string_equal(a->device, b.device);
    assert_true(a->memory_limit == b.memory_limit && a->vector_flops == b.vector_flops);
    assert_true(a->matrix_flops_16 == b.matrix_flops_16 && a->matrix_flops_32 == b.matrix_flops_32);
    assert_true(a->matrix_flops_8 == b.matrix_flops_8 && a->matrix_stall == b.matrix_stall);
    assert_true(a->tensor_overlap == b.tensor_overlap);
    assert_true(a->overlap == b.overlap && a->extra_traffic == b.extra_traffic);
    assert_true(a->attention_flops_16 == b.attention_flops_16);
    assert_true(a->attention_flops_32 == b.attention_flops_32);
    assert_true(a->network.memory_bandwidth == b.network.memory_bandwidth);
    assert_true(a->network.launch_latency == b.network.launch_latency);
    assert_int_equal(a->network.level_count, b.network.level_count);
    for (int i = 0; i < SW_MAX_LEVELS; i++) {
        const sw_level *want = &a->network.level[i], *got = &b.network.level[i];
        assert_int_equal(want->devices, got->devices);
        assert_true(want->bandwidth == got->bandwidth && want->latency == got->latency);
        assert_true(want->hop_latency == got->hop_latency &&
                    want->switch_reduction == got->switch_reduction);
        assert_true(want->topology == got->topology && want->links == got->links);
    }
}

static void writing_and_reading_changes_nothing(void **state)
{
    static const char *const specs[] = {"a100:64x8", "h100:3",     "h200:1",     "b200:2x1",
                                        "cpu:2x3",   "mi300x:2x8", "tpu-v4:2x64"};
    sw_cluster cluster;
    sw_error err;
    for (int i = 0; i < SW_COUNT(specs); i++) {
        cluster = parsed(*state, specs[i]);
        check_round_trip(*state, &cluster);
    }
    CHECK_OK(from_text(&cluster, *state,
                       FROM_H100 ", \"memory_limit\": 12345678901234567, \"levels\": ["
                                 "{\"count\": 2, \"latency_s\": 1.2345678901234567e-6},"
                                 "{\"count\": 3}, {\"count\": 5, \"bytes_per_s\": 1e9,"
                                 "\"latency_s\": 0}]}",
                       &err));
    assert_int_equal(sw_network_devices(&cluster.network), 30);
    check_round_trip(*state, &cluster);
}

static void a_bad_file_is_explained(void **state)
{
    static const char *const cases[][2] = {
        {"[]", "\"format\": \"shardwright-cluster\""},
        {"{\"format\": \"shardwright-cluster\", \"version\": 2, \"new\": 1}", "needs a newer"},
        {HEADER "}", "'device' is missing"},
        {HEADER ", \"device\": \"x\", \"memory_limit\": 1}", "'matrix_flops_16' is missing"},
        {HEADER ", \"preset\": \"p100:8\"}", "preset 'p100:8': unknown device"},
        {FROM_H100 ", \"level\": []}", "did you mean 'levels'"},
        {FROM_H100 ", \"memory_limit\": \"80 gigs\"}", "'memory_limit': unknown unit"},
        {FROM_H100 ", \"matrix_flops_16\": 660}", "'matrix_flops_16' is 660, but must be"},
        {FROM_H100 ", \"launch_latency_s\": 4}", "'launch_latency_s' is 4, but must be"},
        {FROM_H100 ", \"levels\": []}", "from 1 to 4 entries"},
        {FROM_H100 ", \"levels\": [8]}", "levels[0]: expected an object"},
        {FROM_H100 ", \"levels\": [{}]}", "levels[0]: 'count' is missing"},
        {FROM_H100 ", \"levels\": [{\"count\": 8, \"speed\": 1}]}", "unknown key 'speed'"},
        {FROM_H100 ", \"overlap\": 90}", "'overlap' is 90, but must be from 0 to 1"},
        {FROM_H100 ", \"levels\": [{\"count\": 8, \"topology\": \"star\"}]}",
         "unknown topology 'star'"},
        {FROM_H100 ", \"levels\": [{\"count\": 8, \"topology\": \"mesh\"}]}", "'links' is missing"},
        {FROM_H100 ", \"levels\": [{\"count\": 8, \"links\": 7}]}", "'links' needs the topology"},
        {FROM_H100 ", \"levels\": [{\"count\": 8, \"topology\": \"torus\", \"links\": 3}]}",
         "2, 4 or 6"},
        {FROM_H100 ", \"levels\": [{\"count\": 2048}, {\"count\": 1024}]}", "from 1 to 512"},
        {FROM_H100 ", \"levels\": [{\"count\": 2}, {\"count\": 2}, {\"count\": 2}]}",
         "levels[2]: 'bytes_per_s' is missing"},
    };
    sw_cluster cluster;
    sw_error err;
    for (int i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(from_text(&cluster, *state, cases[i][0], &err), SW_EINPUT, cases[i][1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(presets_stay_below_the_published_peaks),
        ARENA_TEST(collective_times_are_near_published_ones),
        ARENA_TEST(a_spec_counts_nodes_and_devices),
        ARENA_TEST(a_bad_spec_is_explained),
        ARENA_TEST(a_file_overrides_its_preset),
        ARENA_TEST(writing_and_reading_changes_nothing),
        ARENA_TEST(a_bad_file_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
