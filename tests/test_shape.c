/* Tests shapes, and the common refinement of two. */
#include <string.h>

#include "support/cases.h"
#include "support/check.h"

static const struct {
    const char *name;
    bool (*of_one)(sw_shape *, const sw_shape *);
    bool (*of_two)(sw_shape *, const sw_shape *, const sw_shape *);
} functions[] = {
    {"to_prefixes", sw_shape_to_prefixes, NULL},
    {"to_suffixes", sw_shape_to_suffixes, NULL},
    {"from_prefixes", sw_shape_from_prefixes, NULL},
    {"from_suffixes", sw_shape_from_suffixes, NULL},
    {"prefixes_unify", NULL, sw_prefixes_unify},
    {"unify", NULL, sw_shape_unify},
    {"suffixes_expand", NULL, sw_suffixes_expand},
    {"expand", NULL, sw_shape_expand},
};

static void check_case(sw_arena *arena, sw_strings tensors)
{
    int f = 0;
    while (f + 1 < SW_COUNT(functions) && strcmp(functions[f].name, tensors.at[0]) != 0)
        f++;
    assert_string_equal(functions[f].name, tensors.at[0]);
    const sw_shape untouched = {1, {77}};
    sw_shape got = untouched, a = shape_from_text(arena, tensors.at[1]);
    sw_shape b = shape_from_text(arena, tensors.at[tensors.count - 2]);
    bool done =
        tensors.count == 3 ? functions[f].of_one(&got, &a) : functions[f].of_two(&got, &a, &b);
    const char *want = tensors.at[tensors.count - 1];
    bool exists = strcmp(want, "fail") != 0;
    sw_shape wanted = exists ? shape_from_text(arena, want) : untouched;
    if (done != exists || !sw_shape_equal(&got, &wanted))
        fail_msg("%s: got %s", sw_join(arena, &tensors, " | "), sw_shape_text(arena, &got));
}

static void the_recorded_cases_hold(void **state)
{
    case_table table = read_cases(*state, "tests/data/shapes.txt");
    assert_int_equal(table.count, 31);
    for (int i = 0; i < table.count; i++)
        check_case(*state, table.at[i]);
}

static void overflow_and_mismatched_ends_fail(void **state)
{
    static const char *const cases[] = {
        "to_prefixes | 4294967296,4294967296 | fail",
        "to_suffixes | 3,4611686018427387904 | fail",
        "unify | 4294967296,4294967297 | 4294967296 | fail",
        "expand | 4294967296,4294967297 | 2 | fail",
        "from_prefixes | -2,-4 | fail",
        "from_suffixes | 4,-2 | fail",
        "prefixes_unify | 2,4 | 2,8 | fail",
        "prefixes_unify | 2,8 | 2,4 | fail",
        "unify | 4,1 | 4 | fail",
        "unify | | |",
        "unify | 4,4,4,4,4,4,4,4,4 | 2,4,4,4,4,4,4,4,4,2 | fail", /* 18 dimensions */
    };
    for (int i = 0; i < SW_COUNT(cases); i++)
        check_case(*state, sw_split(*state, cases[i], '|'));
}

static void a_valid_shape_can_be_counted(void **state)
{
    (void)state;
    assert_true(sw_shape_valid(&(sw_shape){0}));
    assert_true(sw_shape_valid(&(sw_shape){2, {0, SW_MAX_ELEMENTS}}));
    assert_false(sw_shape_valid(&(sw_shape){2, {2, SW_MAX_ELEMENTS}}));
    assert_false(sw_shape_valid(&(sw_shape){3, {0, INT64_C(1) << 32, INT64_C(1) << 32}}));
    assert_false(sw_shape_valid(&(sw_shape){2, {-1, -1}}));
}

static bool has_cut_point(const sw_shape *shape, int64_t point)
{
    for (int d = 1; d <= shape->rank; d++)
        if (sw_shape_span(shape, 0, d) == point)
            return true;
    return false;
}

static sw_shape without_ones(sw_shape shape)
{
    sw_shape rest = {0};
    for (int d = 0; d < shape.rank; d++)
        if (shape.dim[d] > 1)
            sw_shape_append(&rest, shape.dim[d]);
    return rest;
}

static void unifying_keeps_just_the_cut_points_of_both(void **state)
{
    enum { TOTAL = 360 };
    sw_random random = {1};
    int refined = 0, refused = 0;
    for (int round = 0; round < 2000; round++) {
        sw_shape a = without_ones(random_factors(&random, TOTAL, 4));
        sw_shape b = without_ones(random_factors(&random, TOTAL, 4)), want = {0}, got, expanded;
        bool chain = true;
        for (int64_t point = 2, last = 1; point <= TOTAL; point++)
            if (has_cut_point(&a, point) || has_cut_point(&b, point)) {
                chain = chain && point % last == 0;
                sw_shape_append(&want, point / last);
                last = point;
            }
        assert_int_equal(sw_shape_unify(&got, &a, &b), chain);
        assert_int_equal(sw_shape_expand(&expanded, &a, &b), chain);
        if (chain) {
            assert_string_equal(sw_shape_text(*state, &got), sw_shape_text(*state, &want));
            assert_true(sw_shape_equal(&expanded, &want));
        }
        refined += chain;
        refused += !chain;
    }
    assert_true(refined > 200 && refused > 200);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(the_recorded_cases_hold),
        ARENA_TEST(overflow_and_mismatched_ends_fail),
        ARENA_TEST(a_valid_shape_can_be_counted),
        ARENA_TEST(unifying_keeps_just_the_cut_points_of_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
