/* Tests the parts of cpu/runtime that need no second rank. tests/tools/moves.c has the
 * collectives. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "cpu/runtime/elements.h"
#include "cpu/runtime/load.h"
#include "cpu/runtime/packing.h"
#include "cpu/runtime/selection.h"
#include "cpu/runtime/update.h"
#include "support/cases.h"
#include "support/check.h"

static void check_narrowed(sw_dtype dtype, float value)
{
    uint16_t half;
    sw_elements_convert(&half, dtype, &value, SW_F32, 1);
    assert_true(sw_dtype_load(dtype, &half, 0) == sw_dtype_round(dtype, value));
}

static void every_half_converts_exactly_and_ties_round_to_even(void **state)
{
    (void)state;
    for (int i = 0; i < 2 << 16; i++) {
        sw_dtype dtype = i >> 16 ? SW_BF16 : SW_F16;
        uint16_t half = (uint16_t)i, next = (uint16_t)(i + 1), back;
        double exact = sw_dtype_load(dtype, &half, 0), above = sw_dtype_load(dtype, &next, 0);
        float wide;
        sw_elements_convert(&wide, SW_F32, &half, dtype, 1);
        sw_elements_convert(&back, dtype, &wide, SW_F32, 1);
        if (isnan(exact)) {
            assert_true(isnan(wide) && isnan(sw_dtype_load(dtype, &back, 0)));
            continue;
        }
        assert_true(wide == exact && back == half);
        if (!isfinite(above))
            continue;
        float tie = (float)((exact + above) / 2);
        check_narrowed(dtype, tie);
        check_narrowed(dtype, nextafterf(tie, 0));
        check_narrowed(dtype, nextafterf(tie, INFINITY));
    }
    check_narrowed(SW_F16, 65519.9F);
    check_narrowed(SW_F16, 65520);
}

static void wide_integers_combine_without_rounding(void **state)
{
    (void)state;
    int64_t sum = INT64_C(1) << 60, least[2];
    uint64_t most;
    sw_elements_merge(&sum, &(int64_t){-1}, SW_I64, 1, SW_SUM);
    assert_true(sum == (INT64_C(1) << 60) - 1);
    sw_elements_fill_identity(least, SW_I64, 2, SW_MINIMUM);
    sw_elements_merge(least, (int64_t[]){INT64_MAX - 1, INT64_MIN}, SW_I64, 2, SW_MINIMUM);
    assert_true(least[0] == INT64_MAX - 1 && least[1] == INT64_MIN);
    sw_elements_fill_identity(&most, SW_U64, 1, SW_MINIMUM);
    assert_true(most == UINT64_MAX);
}

static void a_selection_picks_what_two_shards_share(void **state)
{
    sw_random random = {1};
    int64_t picked = 0;
    for (int i = 0; i < 1000; i++) {
        sw_arena *arena = sw_arena_child(*state);
        sw_shape shape = random_shape(&random, 2000);
        int devices = random_device_count(&random);
        sw_shard shard[2];
        for (int s = 0; s < 2; s++) {
            sw_layout layout = random_layout(&random, &shape, devices, SW_NO_COMBINER).layout;
            shard[s] = sw_shard_of(arena, &layout, &shape, random_below(&random, devices));
        }
        sw_shared_elements want = sw_shard_intersect(arena, &shard[0], &shard[1]);
        sw_selection selection = sw_select(arena, &shard[0], &shard[1]);
        sw_cursor cursor = sw_cursor_at(NULL, 1, &selection);
        assert_int_equal(selection.count, want.count);
        for (int64_t at = 0; at < want.count;) {
            sw_run run = sw_cursor_take(&cursor, 1 + random_below(&random, 9));
            for (int64_t j = 0; j < run.length; j++)
                assert_int_equal(run.start + j, want.in_a[at++]);
        }
        picked += want.count;
        sw_arena_free(arena);
    }
    assert_true(picked > 10000);
}

static void a_selection_of_every_other_element_has_short_lists(void **state)
{
    sw_shape shape = {3, {64, 64, 4096}};
    sw_layout alternate = {0};
    sw_layout_split(&alternate, 2, (sw_digit){1, 2}, (sw_axis){1, 2});
    sw_shard all = sw_shard_of(*state, &(sw_layout){0}, &shape, 0);
    sw_shard odd = sw_shard_of(*state, &alternate, &shape, 1);
    sw_selection selection = sw_select(*state, &all, &odd);
    assert_int_equal(selection.count, 64 * 64 * 2048);
    assert_int_equal(selection.row_count + selection.run_count, 64 * 64 + 2048);
}

static int64_t bytes_read_so_far(sw_arena *arena)
{
    sw_bytes counters;
    sw_error err;
    if (sw_file_read(&counters, arena, "/proc/self/io", 1 << 20, &err) != SW_OK)
        skip();
    return strtoll((const char *)counters.at + strlen("rchar:"), NULL, 10);
}

static void only_a_shard_of_external_weights_is_read(void **state)
{
    enum { SIDE = 256, PARTS = 4, OWN = SIDE / PARTS, HEADER = 3 };
    float *stored = SW_NEW(*state, float, HEADER + SIDE * SIDE);
    double *shard = SW_NEW(*state, double, SIDE *OWN);
    FILE *file = tmpfile();
    sw_layout columns = {0};
    sw_error err;
    for (int i = 0; i < SIDE * SIDE; i++)
        stored[HEADER + i] = (float)i;
    assert_true(fwrite(stored, sizeof *stored * (HEADER + SIDE * SIDE), 1, file) && !fflush(file));
    sw_node weights = {.name = "w", .shape = {2, {SIDE, SIDE}}};
    weights.data = (sw_data){.path = sw_format(*state, "/proc/self/fd/%d", fileno(file)),
                             .offset = HEADER * sizeof *stored,
                             .stored_as = SW_F32};
    sw_layout_split(&columns, 1, (sw_digit){1, SIDE}, (sw_axis){1, PARTS});
    int64_t before = bytes_read_so_far(*state), own = sizeof *stored * SIDE * OWN;
    CHECK_OK(sw_leaf_load(shard, SW_F64, *state, &weights, &columns, 2, 0, &err));
    assert_in_range(bytes_read_so_far(*state) - before, own, own + 1000);
    for (int i = 0; i < SIDE * OWN; i++)
        assert_int_equal((int)shard[i], i / OWN * SIDE + 2 * OWN + i % OWN);
    (void)fclose(file);
}

static void blocks_held_together_never_overlap_and_pack_tightly(void **state)
{
    enum { BLOCKS = 120, TASKS = 150 };
    sw_random random = {2};
    for (int trial = 0; trial < 30; trial++) {
        sw_slot blocks[BLOCKS];
        int64_t held[TASKS] = {0}, most = 0;
        for (sw_slot *b = blocks; b < blocks + BLOCKS; b++) {
            int first = random_below(&random, TASKS), alignment = 1 << random_below(&random, 4);
            int span = random_below(&random, random_below(&random, 4) ? 6 : TASKS);
            *b = (sw_slot){alignment * random_below(&random, 500), alignment, first,
                           SW_MIN(first + span, TASKS - 1)};
            for (int at = b->first; at <= b->last; at++) {
                held[at] += b->bytes;
                most = SW_MAX(most, held[at]);
            }
        }
        int64_t size = sw_pack(*state, blocks, BLOCKS);
        assert_in_range(size, most, most + most / 20);
        for (const sw_slot *a = blocks; a < blocks + BLOCKS; a++) {
            assert_true(a->offset % a->alignment == 0 && a->offset + a->bytes <= size);
            for (const sw_slot *b = blocks; b < a; b++)
                assert_true(a->last < b->first || b->last < a->first || !a->bytes || !b->bytes ||
                            a->offset + a->bytes <= b->offset || b->offset + b->bytes <= a->offset);
        }
    }
}

/* Steps far below a bfloat16's precision must still add up. */
static void narrow_weights_descend_through_their_master_copy(void **state)
{
    (void)state;
    uint16_t weights[6], gradient[6], tied[6];
    float master[6] = {1, 1, 1, 1, 1, 1};
    sw_elements_fill(gradient, SW_BF16, 6, 1);
    sw_elements_convert(tied, SW_BF16, (float[]){0, 3, 1, 4, 2, 5}, SW_F32, 6);
    const sw_optimizer_spec *sgd;
    sw_error err;
    CHECK_OK(sw_optimizer_find(&sgd, "sgd", &err));
    sw_update update = {sgd, SW_BF16, 6, 3, master, weights, gradient, tied};
    for (int step = 1; step <= 256; step++)
        sw_update_run(&update, 0, 0x1p-14, step);
    for (int i = 0; i < 6; i++)
        assert_true(sw_dtype_load(SW_BF16, weights, i) == 1 - (1 + i) / 64.0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(every_half_converts_exactly_and_ties_round_to_even),
        ARENA_TEST(wide_integers_combine_without_rounding),
        ARENA_TEST(a_selection_picks_what_two_shards_share),
        ARENA_TEST(a_selection_of_every_other_element_has_short_lists),
        ARENA_TEST(only_a_shard_of_external_weights_is_read),
        ARENA_TEST(blocks_held_together_never_overlap_and_pack_tightly),
        ARENA_TEST(narrow_weights_descend_through_their_master_copy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
