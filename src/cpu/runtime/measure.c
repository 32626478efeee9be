#include "cpu/runtime/measure.h"

#include <math.h>
#include <stdlib.h>

#include "base/units.h"
#include "cpu/runtime/executor.h"
#include "cpu/runtime/machine.h"
#include "ops/build.h"
#include "passes/prepare.h"

#define SECONDS_EACH 0.25
#define USABLE_MEMORY 0.9
enum { LEAST_TRIALS = 5, MOST_TRIALS = 200 };
enum { TINY_KERNELS = 100, STREAMED = 1 << 23, SMALL_MESSAGE = 16, LARGE_MESSAGE = 1 << 20 };

typedef struct {
    sw_arena *arena;
    sw_world *world;
    int threads;
    sw_error *err;
} bench;

double sw_median_seconds(double *seconds, int64_t count)
{
    qsort(seconds, (size_t)count, sizeof *seconds, sw_ascending);
    return (seconds[count / 2] + seconds[(count - 1) / 2]) / 2;
}

/* A trial gives every rank the same time, so all stop together. */
typedef sw_status trial(double *seconds, const bench *b, void *subject);

static sw_status time_trials(double *out, const bench *b, trial *run, void *subject)
{
    double seconds[MOST_TRIALS], spent = 0;
    int count = 0;
    while (count < LEAST_TRIALS || (count < MOST_TRIALS && spent < SECONDS_EACH)) {
        SW_TRY(run(&seconds[count], b, subject));
        spent += seconds[count++];
    }
    *out = SW_MAX(sw_median_seconds(seconds, count), 1e-9);
    return SW_OK;
}

/* Workloads, of the sizes that a transformer has on a CPU. */
typedef void workload(sw_builder *b, sw_dtype dtype);

static sw_node *leaf(sw_builder *b, sw_node_kind kind, sw_dtype dtype, sw_shape shape)
{
    sw_node *node = sw_build_fill(b, dtype, &shape, 1.0 / 64);
    node->kind = kind;
    return node;
}

static void give(sw_builder *b, sw_node *output)
{
    output->is_output = true;
    SW_PUSH(b->graph->arena, b->graph->outputs, output);
}

static void products(sw_builder *b, sw_dtype dtype)
{
    sw_node *x = leaf(b, SW_INPUT, dtype, (sw_shape){2, {256, 512}});
    x = sw_build_matmul(b, x, leaf(b, SW_PARAMETER, dtype, (sw_shape){2, {512, 2048}}));
    give(b, sw_build_matmul(b, x, leaf(b, SW_PARAMETER, dtype, (sw_shape){2, {2048, 512}})));
}

static void attention(sw_builder *b, sw_dtype dtype)
{
    sw_node *query = leaf(b, SW_INPUT, dtype, (sw_shape){3, {8, 256, 64}});
    sw_node *key = leaf(b, SW_INPUT, dtype, (sw_shape){3, {8, 64, 256}});
    sw_node *value = leaf(b, SW_INPUT, dtype, (sw_shape){3, {8, 256, 64}});
    give(b, sw_build_attention(b, query, key, value, sw_build_scalar(b, dtype, 0), 0.125, false));
}

/* Small enough to stay in the cache. */
static void arithmetic(sw_builder *b, sw_dtype dtype)
{
    sw_node *x = leaf(b, SW_INPUT, dtype, (sw_shape){2, {64, 1024}});
    give(b, sw_build_softmax(b, SW_MAP(b, "gelu", x), 1U << 1));
}

static void stream(sw_builder *b, sw_dtype dtype)
{
    sw_node *x = leaf(b, SW_INPUT, dtype, (sw_shape){1, {STREAMED}});
    give(b, SW_MAP(b, "add", x, leaf(b, SW_INPUT, dtype, x->shape)));
}

static void tiny_kernels(sw_builder *b, sw_dtype dtype)
{
    for (int i = 0; i < TINY_KERNELS; i++) {
        sw_node *x = leaf(b, SW_INPUT, dtype, (sw_shape){1, {16}});
        give(b, SW_MAP(b, "add", x, x));
    }
}

static sw_status step_trial(double *seconds, const bench *b, void *executor)
{
    int64_t nanoseconds;
    SW_TRY(sw_world_agree(b->world, sw_executor_step(seconds, executor, 0, b->err), 0, b->err));
    nanoseconds = llround(*seconds * 1e9);
    SW_TRY(sw_world_tally(b->world, &nanoseconds, 1, SW_TALLY_MOST, b->err));
    *seconds = (double)nanoseconds / 1e9;
    return SW_OK;
}

typedef struct {
    double seconds, flops;
    int launches;
} timing;

/* Every rank runs the whole workload by itself. */
static sw_status time_workload(timing *out, const bench *b, workload *build, sw_dtype dtype)
{
    static const sw_network one_device = {1, {{1, 1, 0}}, 1, 0};
    sw_arena *arena = sw_arena_child(b->arena);
    sw_graph graph = {.arena = arena};
    sw_world alone = sw_world_alone();
    sw_executor *executor;
    build(&(sw_builder){&graph, b->err, "workload"}, dtype);
    sw_graph_compact(&graph);
    SW_TRY(sw_graph_prepare(&graph, &(sw_job){0}, b->err));
    sw_sharding sharding = sw_sharding_whole(arena, &graph);
    sw_program program = sw_program_make(arena, &sharding, &one_device);
    sw_fused fused = sw_fuse(arena, &program, SW_ALL_PATTERNS);
    SW_TRY(sw_world_agree(
        b->world, sw_executor_make(&executor, arena, &fused, &alone, b->threads, false, b->err), 0,
        b->err));
    *out = (timing){.launches = executor->launches};
    SW_EACH_NODE (node, graph.nodes) {
        sw_shape extents = sw_rule_shape(&node->rule);
        out->flops += node->op ? node->op->work * sw_node_points(node, &extents) : 0;
    }
    SW_TRY(time_trials(&out->seconds, b, step_trial, executor));
    sw_arena_free(arena);
    return SW_OK;
}

static sw_status measure_device(sw_cluster *cluster, const bench *b)
{
    const struct {
        double *rate;
        workload *build;
        sw_dtype dtype;
    } rates[] = {{&cluster->matrix_flops_32, products, SW_F32},
                 {&cluster->matrix_flops_16, products, SW_BF16},
                 {&cluster->attention_flops_32, attention, SW_F32},
                 {&cluster->attention_flops_16, attention, SW_BF16},
                 {&cluster->vector_flops, arithmetic, SW_F32}};
    timing t;
    for (int i = 0; i < SW_COUNT(rates); i++) {
        SW_TRY(time_workload(&t, b, rates[i].build, rates[i].dtype));
        *rates[i].rate = t.flops / t.seconds;
    }
    SW_TRY(time_workload(&t, b, stream, SW_F32));
    cluster->network.memory_bandwidth = 3.0 * STREAMED * sizeof(float) / t.seconds;
    SW_TRY(time_workload(&t, b, tiny_kernels, SW_F32));
    cluster->network.launch_latency = t.seconds / t.launches;
    return SW_OK;
}

/* An all-gather, and the reduce-scatter that goes back. */
typedef struct {
    sw_mover mover;
    const sw_move *move[2];
} round_trip;

static sw_status link_trial(double *seconds, const bench *b, void *subject)
{
    const round_trip *trip = subject;
    SW_TRY(sw_world_agree(b->world, SW_OK, 0, b->err));
    double start = sw_now();
    for (int i = 0; i < SW_COUNT(trip->move); i++)
        SW_TRY(sw_move_run(&trip->mover, trip->move[i], b->err));
    int64_t nanoseconds = llround((sw_now() - start) * 1e9);
    SW_TRY(sw_world_tally(b->world, &nanoseconds, 1, SW_TALLY_MOST, b->err));
    *seconds = (double)nanoseconds / 1e9 / SW_COUNT(trip->move);
    return SW_OK;
}

/* One collective, in which each member has `each` floats of the whole. */
static sw_status time_collective(double *out, const bench *b, sw_axis axis, int64_t each)
{
    sw_arena *arena = sw_arena_child(b->arena);
    sw_shape shape = {2, {axis.size, each}};
    sw_layout split = {0}, partial = {0};
    sw_layout_split(&split, 0, (sw_digit){1, axis.size}, axis);
    sw_layout_pend(&partial, axis, SW_SUM);
    sw_reshard_step gather = {SW_ALL_GATHER, {1, {axis}}},
                    scatter = {SW_REDUCE_SCATTER, {1, {axis}}, split};
    float *part = SW_NEW(arena, float, each), *whole = SW_NEW(arena, float, each *axis.size);
    round_trip trip = {{arena, b->world, SW_ROUND_BYTES}};
    trip.move[0] =
        sw_move_make(&trip.mover, &(sw_move_spec){&gather, &shape, SW_F32, &split, part, whole});
    trip.move[1] =
        sw_move_make(&trip.mover, &(sw_move_spec){&scatter, &shape, SW_F32, &partial, whole, part});
    SW_TRY(sw_mover_connect(&trip.mover, b->err));
    SW_TRY(time_trials(out, b, link_trial, &trip));
    sw_arena_free(arena);
    return SW_OK;
}

/* Fits the level's bandwidth and latency to the times of a small and a large collective. */
static sw_status measure_level(sw_level *level, const bench *b, sw_axis axis)
{
    int64_t each = SW_MAX(2 * LARGE_MESSAGE / axis.size, 1);
    double small, large;
    SW_TRY(time_collective(&small, b, axis, SMALL_MESSAGE));
    SW_TRY(time_collective(&large, b, axis, each));
    *level = (sw_level){axis.step * axis.size,
                        (double)each * sizeof(float) * (axis.size - 1) /
                            SW_MAX(large - small, large / 2),
                        small / ceil(log2(axis.size))};
    return SW_OK;
}

static sw_status check_placement(const bench *b)
{
    const sw_membership *place = &b->world->place;
    int64_t most = place->node_size;
    SW_TRY(sw_world_tally(b->world, &most, 1, SW_TALLY_MOST, b->err));
    bool is_regular = place->node_size == most && place->node_first == place->rank / most * most;
    return sw_world_agree(
        b->world,
        is_regular ? SW_OK
                   : sw_fail(b->err, SW_EINPUT,
                             "a cluster has as many ranks on every node, numbered node "
                             "by node; place them so, as with mpirun --map-by ppr:N:node"),
        0, b->err);
}

sw_status sw_measure_cluster(sw_cluster *out, sw_arena *arena, sw_world *world, int threads,
                             sw_error *err)
{
    const bench b = {arena, world, threads, err};
    int each = world->place.node_size, nodes = world->place.size / each;
    int64_t memory = (int64_t)(sw_machine_memory() * USABLE_MEMORY / each);
    sw_network *network = &out->network;
    SW_TRY(check_placement(&b));
    SW_TRY(sw_world_tally(world, &memory, 1, SW_TALLY_LEAST, err));
    *out = (sw_cluster){"cpu", (double)memory, .names_fusion = true, .fusion = SW_ALL_PATTERNS};
    SW_TRY(measure_device(out, &b));
    network->level_count = nodes > 1 ? 2 : 1;
    network->level[0] = (sw_level){1, network->memory_bandwidth, 0};
    if (each > 1)
        SW_TRY(measure_level(&network->level[0], &b, (sw_axis){1, each}));
    return nodes > 1 ? measure_level(&network->level[1], &b, (sw_axis){each, nodes}) : SW_OK;
}
