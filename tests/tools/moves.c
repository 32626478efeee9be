/* Started by mpiexec: reshards tensors between real ranks, and checks every element against a
 * formula and every byte against the cost model. With "large", checks one all-gather of more than
 * 2^31 elements instead. Rank 0 prints how many steps of each kind it saw. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/runtime/collect.h"
#include "cpu/runtime/elements.h"
#include "cpu/runtime/machine.h"
#include "cpu/runtime/move.h"
#include "layout/shard.h"
#include "support/cases.h"

enum { RESHARDINGS = 400, MOST_ELEMENTS = 600 };

typedef struct {
    sw_arena *arena;
    sw_world *world;
    sw_shape shape;
    sw_dtype dtype;
    int64_t round_bytes;
    sw_error *err;
} trial;

static int rank_of(const trial *t)
{
    return t->world->place.rank;
}

static void *allocate_shard(const trial *t, const sw_layout *layout)
{
    sw_shape own = sw_shard_shape(layout, &t->shape, rank_of(t));
    return sw_alloc(t->arena, (size_t)sw_shape_elements(&own), (size_t)sw_dtype_bytes(t->dtype));
}

static sw_status take_step(void **data, const trial *t, const sw_layout *from,
                           const sw_reshard_step *step)
{
    sw_network network = {1, {{t->world->place.size, 1e9, 1e-6}}, 1e9, 0};
    sw_mover mover = {t->arena, t->world, t->round_bytes};
    sw_shape own = sw_shard_shape(&step->to, &t->shape, rank_of(t));
    char *target;
    SW_TRY(sw_machine_allocate(&target, t->arena,
                               sw_shape_elements(&own) * sw_dtype_bytes(t->dtype), t->err));
    const sw_move *move =
        sw_move_make(&mover, &(sw_move_spec){step, &t->shape, t->dtype, from, *data, target});
    SW_TRY(sw_mover_connect(&mover, t->err));
    t->world->bytes_sent = 0;
    SW_TRY(sw_move_run(&mover, move, t->err));
    *data = target;
    int64_t sent = t->world->bytes_sent;
    SW_TRY(sw_world_tally(t->world, &sent, 1, SW_TALLY_SUM, t->err));
    double estimated = sw_reshard_step_bytes(
        step, &(sw_tensor_spec){&network, &t->shape, sw_dtype_bytes(t->dtype)}, from);
    return sent == llround(estimated)
               ? SW_OK
               : sw_fail(t->err, SW_EUNMET, "%s sent %.0f bytes, not %.0f",
                         sw_reshard_step_names[step->kind], (double)sent, estimated);
}

/* One rank's term of a partial value, small enough for every type to hold any sum or product of
 * terms exactly. */
static double term(const trial *t, sw_combiner combiner, int position, int member)
{
    uint64_t hash = sw_scramble((uint64_t)position * 64 + (uint64_t)member);
    bool has_sign = sw_dtype_round(t->dtype, -1) < 0;
    if (t->dtype == SW_BOOL)
        return (double)(hash % 2);
    return combiner == SW_PRODUCT ? (double)(1 + hash % 2) : (double)(hash % 16) - 8 * has_sign;
}

static double expected(const trial *t, const sw_layout *from, int position)
{
    sw_combiner combiner = sw_layout_combiner(from);
    sw_group partial = sw_layout_partial_group(from);
    double value = term(t, combiner, position, 0);
    for (int member = 1; member < sw_group_size(&partial); member++) {
        double other = term(t, combiner, position, member);
        value = combiner == SW_SUM       ? value + other
                : combiner == SW_PRODUCT ? value * other
                : combiner == SW_MINIMUM ? fmin(value, other)
                                         : fmax(value, other);
    }
    return sw_dtype_round(t->dtype, value);
}

static void *make_source(const trial *t, const sw_layout *layout)
{
    sw_group partial = sw_layout_partial_group(layout);
    element_list held = shard_elements(t->arena, layout, &t->shape, rank_of(t));
    double *values = SW_NEW(t->arena, double, held.count);
    void *data = allocate_shard(t, layout);
    int member = 0;
    while (sw_group_member(&partial, rank_of(t), member) != rank_of(t))
        member++;
    for (int i = 0; i < held.count; i++)
        values[i] = term(t, sw_layout_combiner(layout), held.at[i], member);
    sw_elements_convert(data, t->dtype, values, SW_F64, held.count);
    return data;
}

static sw_status compare(const trial *t, const sw_layout *from, const void *data,
                         const sw_layout *layout)
{
    element_list held = shard_elements(t->arena, layout, &t->shape, rank_of(t));
    for (int i = 0; data && i < held.count; i++)
        if (sw_dtype_load(t->dtype, data, i) != expected(t, from, held.at[i]))
            return sw_fail(t->err, SW_EUNMET, "element %d is %g, not %g", held.at[i],
                           sw_dtype_load(t->dtype, data, i), expected(t, from, held.at[i]));
    return SW_OK;
}

static sw_status check_resharding(trial *t, sw_random *random, int *seen)
{
    static const sw_combiner combiners[] = {SW_NO_COMBINER, SW_NO_COMBINER, SW_SUM,    SW_SUM,
                                            SW_PRODUCT,     SW_MINIMUM,     SW_MAXIMUM};
    int ranks = t->world->place.size;
    sw_network network = {1, {{ranks, 1e9, random_below(random, 2) * 1e-6}}, 1e10, 0};
    sw_combiner combiner = combiners[random_below(random, SW_COUNT(combiners))];
    t->shape = random_shape(random, MOST_ELEMENTS);
    t->round_bytes = random_below(random, 2) ? SW_ROUND_BYTES : 400;
    while (!sw_dtype_known(t->dtype))
        t->dtype = (sw_dtype)random_below(random, SW_DTYPE_COUNT);
    sw_layout from = random_layout(random, &t->shape, ranks, combiner).layout;
    sw_layout to = random_layout(random, &t->shape, ranks, combiner).layout;
    sw_resharding resharding;
    sw_resharding_find(
        &resharding, &(sw_tensor_spec){&network, &t->shape, sw_dtype_bytes(t->dtype)}, &from, &to);
    void *data = make_source(t, &from), *whole;
    sw_combiner source_combiner = sw_layout_combiner(&from);
    for (int i = 0; i < resharding.count; i++) {
        SW_TRY(take_step(&data, t, i ? &resharding.step[i - 1].to : &from, &resharding.step[i]));
        seen[resharding.step[i].kind]++;
    }
    SW_TRY(sw_collect(&whole, t->arena, t->world, 0, data, t->dtype, &to, &t->shape, t->err));
    sw_status status = compare(t, &from, whole, &(sw_layout){0});
    if (status == SW_OK && !sw_layout_combiner(&to))
        status = compare(t, &from, data, &to);
    SW_TRY_AT(sw_world_agree(t->world, status, 0, t->err), t->err, "%s %s under %s",
              sw_dtype_name(t->dtype), sw_shape_text(t->arena, &t->shape),
              sw_combiners[source_combiner].name);
    return SW_OK;
}

/* Each rank has the one sample `rank + row`, so the statistics of a row are known. */
static sw_status check_statistics(trial *t, sw_combiner combiner)
{
    enum { ROWS = 37 };
    int ranks = t->world->place.size, width = sw_combiners[combiner].width;
    double own[ROWS * SW_MAX_COMBINER_WIDTH] = {0}, n = ranks;
    sw_layout partial = {0};
    sw_layout_pend(&partial, (sw_axis){1, ranks}, combiner);
    t->shape = (sw_shape){2, {ROWS, width}};
    for (int row = 0; row < ROWS; row++) {
        own[row * width + (combiner == SW_MOMENTS)] = rank_of(t) + row;
        own[row * width + (combiner != SW_MOMENTS)] = 1;
    }
    void *data = allocate_shard(t, &partial);
    sw_elements_convert(data, t->dtype, own, SW_F64, ROWS * width);
    SW_TRY(take_step(&data, t, &partial, &(sw_reshard_step){SW_ALL_REDUCE, {1, {{1, ranks}}}}));
    sw_status status = SW_OK;
    for (int i = 0; i < ROWS * width; i++) {
        int row = i / width;
        const double moments[] = {n, row + (n - 1) / 2, n * (n * n - 1) / 12};
        const double exponentials[] = {row + n - 1, (1 - exp(-n)) / (1 - exp(-1)), 0};
        double want = (combiner == SW_MOMENTS ? moments : exponentials)[i % width];
        if (!(fabs(sw_dtype_load(t->dtype, data, i) - want) <= 1e-5 * want))
            status = sw_fail(t->err, SW_EUNMET, "%s differ at %d", sw_combiners[combiner].name, i);
    }
    return sw_world_agree(t->world, status, 0, t->err);
}

static sw_status check_small(sw_arena *arena, void *world, sw_error *err)
{
    sw_random random = {(uint64_t)((sw_world *)world)->place.size};
    int seen[SW_RESHARD_STEP_KINDS] = {0};
    for (int i = 0; i < RESHARDINGS; i++) {
        trial t = {sw_arena_child(arena), world, .err = err};
        SW_TRY_AT(check_resharding(&t, &random, seen), err, "resharding %d", i);
        sw_arena_free(t.arena);
    }
    for (int i = 0; i < 4; i++) {
        trial t = {arena, world, {0}, i / 2 ? SW_F64 : SW_F32, 200, err};
        SW_TRY(check_statistics(&t, i % 2 ? SW_MOMENTS : SW_LOG_SUM_EXP));
    }
    for (int kind = 0; kind <= SW_ALL_REDUCE && !((sw_world *)world)->place.rank; kind++)
        if (kind != SW_OFFLOAD && kind != SW_RELOAD) /* no layout asks for these */
            printf("%s %d\n", sw_reshard_step_names[kind], seen[kind]);
    return SW_OK;
}

/* Only the first byte of each row is set, so the source's other pages take no memory. */
static sw_status check_large(sw_arena *arena, void *world, sw_error *err)
{
    enum { ROW = 1 << 20, ROWS = 2050 };
    trial t = {arena, world, {3, {ROWS, 1 << 10, ROW >> 10}}, SW_U8, SW_ROUND_BYTES, err};
    sw_axis both = {1, 2};
    sw_layout halves = {0};
    sw_layout_split(&halves, 0, (sw_digit){1, ROWS}, both);
    void *data = allocate_shard(&t, &halves);
    for (int64_t row = 0; row < ROWS / 2; row++)
        ((uint8_t *)data)[row * ROW] = (uint8_t)(1 + (rank_of(&t) * ROWS / 2 + row) % 251);
    SW_TRY(take_step(&data, &t, &halves, &(sw_reshard_step){SW_ALL_GATHER, {1, {both}}}));
    int64_t right = 0;
    for (int64_t row = 0; row < ROWS; row++)
        right += ((uint8_t *)data)[row * ROW] == 1 + row % 251;
    SW_TRY(sw_world_tally(t.world, &right, 1, SW_TALLY_LEAST, err));
    if (!rank_of(&t))
        printf("%d of %d rows\n", (int)right, ROWS);
    return SW_OK;
}

static sw_status join(sw_arena *arena, void *world, sw_error *err)
{
    return sw_world_join(world, arena, err);
}

int main(int count, char **words)
{
    sw_arena *arena = sw_arena_root();
    sw_world world = sw_world_alone();
    sw_error err;
    sw_status status = sw_arena_guard(arena, join, &world, &err);
    if (status == SW_OK)
        status = sw_arena_guard(arena,
                                count > 1 && !strcmp(words[1], "large") ? check_large : check_small,
                                &world, &err);
    if (status != SW_OK)
        (void)fprintf(stderr, "%s\n", err.message);
    sw_arena_free(arena);
    sw_world_leave(&world);
    return (int)status;
}
