/* Tests layouts: their shards against an oracle, their reshapes, and their notation. */
#include <math.h>
#include <string.h>

#include "layout/notation.h"
#include "layout/shard.h"
#include "support/cases.h"
#include "support/check.h"

enum { ROUNDS = 3000, MOST_ELEMENTS = 400 };

/* The oracle: replays the requests on a factor as torch.chunk would, ignoring the layout. */
static void chunk(const drawn_layout *drawn, const split_request *of, int device, int64_t *first,
                  int64_t *length)
{
    *first = 0;
    *length = of->factor.extent;
    for (const split_request *r = drawn->made; r < drawn->made + drawn->made_count; r++) {
        if (r->dim != of->dim || memcmp(&r->factor, &of->factor, sizeof r->factor) != 0)
            continue;
        int64_t piece = (*length + r->axis.size - 1) / r->axis.size;
        int64_t skipped = piece * (device / r->axis.step % r->axis.size);
        *first += skipped;
        *length = SW_MAX(0, SW_MIN(piece, *length - skipped));
    }
}

static bool is_dealt(const drawn_layout *drawn, const sw_shape *shape, int device, int element)
{
    for (const split_request *r = drawn->made; r < drawn->made + drawn->made_count; r++) {
        int64_t index = element / sw_shape_span(shape, r->dim + 1, shape->rank);
        int64_t digit = index / r->factor.stride % r->factor.extent, first, length;
        chunk(drawn, r, device, &first, &length);
        if (digit < first || digit >= first + length)
            return false;
    }
    return true;
}

static element_list dealt(sw_arena *arena, const drawn_layout *drawn, const sw_shape *shape,
                          int device)
{
    element_list list = {0};
    for (int element = 0; element < sw_shape_elements(shape); element++)
        if (is_dealt(drawn, shape, device, element))
            SW_PUSH(arena, list, element);
    return list;
}

static bool same_elements(element_list a, element_list b)
{
    return a.count == b.count && (!a.count || !memcmp(a.at, b.at, (size_t)a.count * sizeof *a.at));
}

static const char *described(sw_arena *arena, const sw_layout *layout, const sw_shape *shape,
                             int devices)
{
    sw_mesh mesh = {1, {"x"}, {devices}};
    return sw_format(arena, "x=%d %s %s", devices, sw_shape_text(arena, shape),
                     sw_layout_text(arena, layout, shape, &mesh));
}

static void shards_are_those_dealt_element_by_element(void **state)
{
    sw_random random = {1};
    int uneven = 0, nested = 0, empty = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_shape shape = random_shape(&random, MOST_ELEMENTS);
        int devices = random_device_count(&random);
        drawn_layout drawn = random_layout(&random, &shape, devices, (sw_combiner)(round % 2));
        int64_t largest = sw_shard_elements(&drawn.layout, &shape);
        for (int device = 0; device < devices; device++) {
            element_list want = dealt(*state, &drawn, &shape, device);
            if (!same_elements(want, shard_elements(*state, &drawn.layout, &shape, device)))
                fail_msg("%s, device %d", described(*state, &drawn.layout, &shape, devices),
                         device);
            assert_true(device ? want.count <= largest : want.count == largest);
            empty += !want.count;
        }
        SW_EACH_CUT (cut, &drawn.layout) {
            uneven += !cut->combiner && !sw_cut_is_even(cut);
            nested += cut->depth > 0;
        }
    }
    assert_true(uneven > 100 && nested > 100 && empty > 100);
}

static void a_split_is_refused_only_when_nothing_is_left(void **state)
{
    sw_random random = {2};
    int refused = 0;
    for (int round = 0; round < 10 * ROUNDS; round++) {
        sw_shape shape = random_shape(&random, MOST_ELEMENTS);
        int devices = random_device_count(&random);
        drawn_layout drawn = random_layout(&random, &shape, devices, SW_NO_COMBINER);
        for (int i = 0; i < drawn.refused_count; i++, refused++) {
            int64_t first, length;
            chunk(&drawn, &drawn.refused[i], 0, &first, &length);
            if (length > 1)
                fail_msg("%s", described(*state, &drawn.layout, &shape, devices));
        }
    }
    assert_true(refused > 100);
}

static void shards_overlap_where_their_elements_do(void **state)
{
    sw_random random = {3};
    for (int round = 0; round < ROUNDS; round++) {
        sw_shape shape = random_shape(&random, MOST_ELEMENTS);
        int devices = random_device_count(&random), device = random_below(&random, devices);
        drawn_layout a = random_layout(&random, &shape, devices, SW_SUM);
        drawn_layout b = random_layout(&random, &shape, devices, SW_NO_COMBINER);
        element_list in_a = dealt(*state, &a, &shape, device);
        element_list in_b = dealt(*state, &b, &shape, device);
        sw_shard left = sw_shard_of(*state, &a.layout, &shape, device);
        sw_shard right = sw_shard_of(*state, &b.layout, &shape, device);
        sw_shared_elements both = sw_shard_intersect(*state, &left, &right);
        int count = 0;
        for (int i = 0; i < in_a.count; i++)
            if (is_dealt(&b, &shape, device, in_a.at[i])) {
                assert_true(in_b.at && count < both.count);
                assert_int_equal(both.in_a[count], i);
                assert_int_equal(in_b.at[both.in_b[count]], in_a.at[i]);
                count++;
            }
        assert_int_equal(both.count, count);
        assert_int_equal(sw_shard_overlap(&a.layout, &b.layout, &shape, device), count);
    }
}

static void a_reshape_keeps_every_shard_or_says_that_it_grew(void **state)
{
    sw_random random = {4};
    int kept = 0, grown = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_shape from = random_shape(&random, MOST_ELEMENTS);
        sw_shape to = random_factors(&random, sw_shape_elements(&from), 4);
        int devices = random_device_count(&random);
        drawn_layout drawn = random_layout(&random, &from, devices, (sw_combiner)(round % 2));
        sw_layout seen, back;
        bool carried = sw_layout_reshape(&seen, &drawn.layout, &from, &to);
        for (int device = 0; device < devices; device++) {
            element_list got = shard_elements(*state, &seen, &to, device);
            int own = 0;
            for (int i = 0; i < got.count; i++)
                own += is_dealt(&drawn, &from, device, got.at[i]);
            assert_int_equal(own, dealt(*state, &drawn, &from, device).count);
            assert_true(!carried || own == got.count);
        }
        sw_group before = sw_layout_partial_group(&drawn.layout);
        sw_group after = sw_layout_partial_group(&seen);
        assert_int_equal(sw_group_size(&before), sw_group_size(&after));
        assert_true(sw_layout_reshape(&back, &seen, &to, &from));
        assert_int_equal(sw_layout_equal(&back, &drawn.layout), carried);
        kept += carried;
        grown += !carried;
    }
    assert_true(kept > 300 && grown > 300);
}

static void a_reshape_drops_only_the_cuts_that_have_no_equal(void **state)
{
    static const char *const cases[][3] = {
        {"a=2,b=2 4,2,3 a,b,_", "4,3,2", "a,_,_"},
        {"a=4 3,13 a,_", "39", "a:3*13"}, /* 13,13,13,0 and not 10,10,10,9 */
        {"a=4 39 a", "3,13", "_,_"},
        {"a=16 1024 a", "8,128", "a(1)8,a(8)2"},
        {"a=4 3,768 _,a", "2304", "3*a:768"},
        {"a=2,b=2 6,8 a,b", "4,12", "a,_"},
        {"a=2,b=2 2,6 a,b", "2,2,3", "a,b,_"},
        {"a=2,b=3 2,6 a,b", "6,2", "a+b,_"},
        {"a=2,b=3 12 a+b", "4,3", "a,_"},
    };
    for (int i = 0; i < SW_COUNT(cases); i++) {
        placement p = placement_from_text(*state, cases[i][0]);
        sw_shape to = shape_from_text(*state, cases[i][1]);
        sw_layout_reshape(&p.layout, &p.layout, &p.shape, &to);
        assert_string_equal(sw_layout_text(*state, &p.layout, &to, &p.mesh), cases[i][2]);
    }
}

static void a_transpose_moves_the_cuts(void **state)
{
    placement p = placement_from_text(*state, "a=2,b=3,c=2 4,5,6 a,b,_;max=c");
    sw_layout moved = sw_layout_renumber(&p.layout, (int[]){-1, 1, 0});
    assert_string_equal(sw_layout_text(*state, &moved, &(sw_shape){2, {6, 5}}, &p.mesh),
                        "_,b;max=c");
}

static bool divides(const sw_layout *layout)
{
    SW_EACH_CUT (cut, layout)
        if (!cut->combiner && !sw_cut_is_even(cut))
            return false;
    return true;
}

/* Sub-axes can name any axis of a mesh of one axis. */
static void written_layouts_read_back_equal(void **state)
{
    sw_random random = {5};
    sw_error err;
    for (int round = 0; round < 10 * ROUNDS; round++) {
        sw_shape shape = random_shape(&random, 100000);
        int devices = random_device_count(&random);
        sw_mesh mesh = {1, {"x"}, {devices}};
        sw_layout layout = random_layout(&random, &shape, devices, (sw_combiner)(round % 5)).layout;
        if ((devices == 8 || devices == 16) && divides(&layout))
            mesh = (sw_mesh){3, {"x", "one", "y"}, {devices / 4, 1, 4}};
        const char *text = sw_layout_text(*state, &layout, &shape, &mesh);
        sw_layout read;
        CHECK_OK(sw_layout_parse(&read, *state, text, &shape, &mesh, &err));
        if (!sw_layout_equal(&read, &layout))
            fail_msg("%s", described(*state, &layout, &shape, devices));
    }
}

static void layouts_are_written_in_their_shortest_form(void **state)
{
    static const char *const cases[][2] = {
        {"dp=2,tp=4 8,8 dp,tp", "dp,tp"},
        {"dp=2,tp=4 8,8 tp+dp,_", "tp+dp,_"},
        {"dp=2,tp=4 8,8 dp:2*tp:4,1*8", "dp+tp,_"},
        {"dp=2,tp=4 8,8 tp(1)2+tp(2)2,_", "tp,_"},
        {"dp=2,tp=4 50,8 dp+tp,_", "dp+tp,_"},
        {"dp=2,tp=4 51,8 dp+tp,_", "dp+tp,_"},
        {"dp=1,tp=4 1,2304 dp,3*tp:768", "_,3*tp:768"},
        {"dp=2,tp=4 8,8 _,_;SUM=tp+dp", "_,_;sum=dp+tp"},
        {"tp=4  ;min=tp", ";min=tp"},
    };
    for (int i = 0; i < SW_COUNT(cases); i++) {
        placement p = placement_from_text(*state, cases[i][0]);
        assert_string_equal(sw_layout_text(*state, &p.layout, &p.shape, &p.mesh), cases[i][1]);
    }
}

static void a_bad_layout_is_explained(void **state)
{
    static const char *const cases[][2] = {
        {"dp,_", "has 2 entries, but the shape [8,12,1] needs 3"},
        {"dp,,_", "dimension 1: the entry is empty"},
        {"dp,pp,_", "dimension 1: unknown mesh axis 'pp' (known: dp, tp)"},
        {"dp+,_,_", "unknown mesh axis ''"},
        {"tp,tp(1)2,_", "axis 'tp(1)2' is used twice"},
        {"tp,_,_;sum=tp", "axis 'tp' is used twice"},
        {"tp(1)3,_,_", "not a sub-axis"},
        {"tp(,_,_", "not a sub-axis"},
        {"_,_,tp", "a size of 1 leaves nothing for 'tp'"},
        {"_,5*tp:4,_", "do not multiply to 12"},
        {"_,tp:4,_", "do not multiply to 12"},
        {"_,3*tp,_", "'tp' is not a whole number"},
        {"_,3*,_", "neither SIZE nor AXES:SIZE"},
        {"_,_,_;tp", "such as sum=tp"},
        {"_,_,_;mean=tp", "unknown combiner 'mean' (known: sum, product, min, max)"},
    };
    placement p = placement_from_text(*state, "dp=2,tp=4 8,12,1 _,_,_");
    sw_error err;
    for (int i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(sw_layout_parse(&p.layout, *state, cases[i][0], &p.shape, &p.mesh, &err),
                    SW_EINPUT, cases[i][1]);
}

static void a_bad_mesh_is_explained(void **state)
{
    static const char *const cases[][2] = {
        {"", "such as dp=2,tp=4"},         {"dp", "not NAME=SIZE"},
        {"dp=0", "axis 'dp': '0' is not"}, {"dp=2,dp=2", "appears twice"},
        {"_=2", "must be a letter"},       {"a+b=2", "must be a letter"},
        {"a=65536,b=65536", "at most"},
    };
    sw_mesh mesh;
    sw_error err;
    for (int i = 0; i < SW_COUNT(cases); i++)
        CHECK_FAILS(sw_mesh_parse(&mesh, *state, cases[i][0], &err), SW_EINPUT, cases[i][1]);
}

static const char *members_text(sw_arena *arena, const sw_group *group, const char *device)
{
    sw_strings members = {0};
    int own = (int)shape_from_text(arena, device).dim[0];
    for (int i = 0; i < sw_group_size(group); i++)
        SW_PUSH(arena, members, sw_format(arena, "%d", sw_group_member(group, own, i)));
    return sw_join(arena, &members, ",");
}

static const char *groups_text(sw_arena *arena, const char *mesh_text, const char *device)
{
    sw_strings groups = {0};
    sw_mesh mesh;
    sw_error err;
    CHECK_OK(sw_mesh_parse(&mesh, arena, mesh_text, &err));
    for (int i = 0; i < mesh.count; i++) {
        sw_group group = {0};
        sw_group_add(&group, sw_mesh_axis(&mesh, i));
        SW_PUSH(arena, groups, members_text(arena, &group, device));
    }
    return sw_join(arena, &groups, " ");
}

static void check_recorded(sw_arena *arena, const char *const *tensor)
{
    if (!strcmp(tensor[0], "groups")) {
        assert_string_equal(groups_text(arena, tensor[1], tensor[2]), tensor[3]);
        return;
    }
    placement p = placement_from_text(arena, tensor[1]);
    sw_group used = sw_layout_group(&p.layout);
    sw_group replicas = sw_group_complement(&used, sw_mesh_devices(&p.mesh));
    if (!strcmp(tensor[0], "same")) {
        placement other = placement_from_text(arena, tensor[2]);
        assert_true(sw_layout_reshape(&p.layout, &p.layout, &p.shape, &other.shape));
        if (!sw_layout_equal(&p.layout, &other.layout))
            fail_msg("%s is not %s", tensor[1], tensor[2]);
    } else if (!strcmp(tensor[0], "replicas")) {
        assert_string_equal(members_text(arena, &replicas, tensor[2]), tensor[3]);
    } else {
        for (int i = 0; i < replicas.count && !strcmp(tensor[0], "spread"); i++)
            assert_true(
                sw_layout_split(&p.layout, 0, (sw_digit){1, p.shape.dim[0]}, replicas.axis[i]));
        sw_shape shard = sw_shard_shape(&p.layout, &p.shape, 0);
        assert_string_equal(sw_shape_text(arena, &shard), sw_format(arena, "[%s]", tensor[2]));
    }
}

static void the_recorded_cases_hold(void **state)
{
    case_table table = read_cases(*state, "tests/data/layouts.txt");
    assert_int_equal(table.count, 36);
    for (int i = 0; i < table.count; i++)
        check_recorded(*state, table.at[i].at);
}

static void statistics_combine_as_if_never_split(void **state)
{
    static const double values[] = {3, -1, 4, 1, 500, 9, 2};
    enum { COUNT = SW_COUNT(values) };
    double mean = 0, squares = 0, exponentials = 0;
    (void)state;
    for (int i = 0; i < COUNT; i++)
        mean += values[i] / COUNT;
    for (int i = 0; i < COUNT; i++) {
        squares += (values[i] - mean) * (values[i] - mean);
        exponentials += exp(values[i] - 500);
    }
    const sw_combiner_row *moments = &sw_combiners[SW_MOMENTS];
    const sw_combiner_row *softmax = &sw_combiners[SW_LOG_SUM_EXP];
    for (int cut = 0; cut <= COUNT; cut++) {
        double m[2][SW_MAX_COMBINER_WIDTH], s[2][SW_MAX_COMBINER_WIDTH];
        for (int side = 0; side < 2; side++) {
            memcpy(m[side], moments->identity, sizeof m[side]);
            memcpy(s[side], softmax->identity, sizeof s[side]);
        }
        for (int i = 0; i < COUNT; i++) {
            moments->merge(m[i >= cut], (double[]){1, values[i], 0});
            softmax->merge(s[i >= cut], (double[]){values[i], 1});
        }
        moments->merge(m[0], m[1]);
        softmax->merge(s[0], s[1]);
        assert_true(m[0][0] == COUNT && fabs(m[0][1] - mean) < 1e-12);
        assert_true(fabs(m[0][2] / squares - 1) < 1e-14);
        assert_true(s[0][0] == 500 && fabs(s[0][1] - exponentials) < 1e-14);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(shards_are_those_dealt_element_by_element),
        ARENA_TEST(a_split_is_refused_only_when_nothing_is_left),
        ARENA_TEST(shards_overlap_where_their_elements_do),
        ARENA_TEST(a_reshape_keeps_every_shard_or_says_that_it_grew),
        ARENA_TEST(a_reshape_drops_only_the_cuts_that_have_no_equal),
        ARENA_TEST(a_transpose_moves_the_cuts),
        ARENA_TEST(written_layouts_read_back_equal),
        ARENA_TEST(layouts_are_written_in_their_shortest_form),
        ARENA_TEST(a_bad_layout_is_explained),
        ARENA_TEST(a_bad_mesh_is_explained),
        ARENA_TEST(the_recorded_cases_hold),
        ARENA_TEST(statistics_combine_as_if_never_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
