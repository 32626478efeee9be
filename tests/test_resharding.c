/* Runs reshardings on simulated devices, each holding only its own shard. */
#include <math.h>
#include <string.h>

#include "layout/notation.h"
#include "layout/resharding.h"
#include "layout/shard.h"
#include "support/cases.h"
#include "support/check.h"

enum { ROUNDS = 12000, MOST_ELEMENTS = 200, MOST_DEVICES = 24, ELEMENT_BYTES = 2 };

typedef struct {
    sw_arena *arena;
    const char *title;
    int devices, elements;
    double truth[MOST_ELEMENTS];
    double held[MOST_DEVICES][MOST_ELEMENTS]; /* NAN where the device lacks the element */
    int kinds_seen[SW_RESHARD_STEP_KINDS];
} machine;

#define REQUIRE(m, condition)                                                                      \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("%s: %s", (m)->title, #condition);                                            \
    } while (0)

static double combine(sw_combiner combiner, double a, double b)
{
    if (isnan(a) || isnan(b))
        return NAN;
    return combiner == SW_SUM       ? a + b
           : combiner == SW_PRODUCT ? a * b
           : combiner == SW_MINIMUM ? fmin(a, b)
                                    : fmax(a, b);
}

static double combined(const machine *m, sw_combiner combiner, const sw_group *group, int device,
                       int element)
{
    double result = m->held[sw_group_member(group, device, 0)][element];
    for (int i = 1; i < sw_group_size(group); i++)
        result = combine(combiner, result, m->held[sw_group_member(group, device, i)][element]);
    return result;
}

/* The device at the same place along the partial axes, and first along all others. */
static int partial_position(const sw_layout *layout, int device)
{
    int position = 0;
    SW_EACH_CUT (cut, layout)
        if (cut->combiner)
            position += sw_axis_coordinate(cut->axis, device) * cut->axis.step;
    return position;
}

/* Products use powers of two, so that every combiner is exact in any order. */
static double contribution(sw_combiner combiner, int position, int element)
{
    uint64_t bits = sw_scramble((uint64_t)position * MOST_ELEMENTS + (uint64_t)element + 1);
    return combiner == SW_PRODUCT ? ldexp(1, (int)(bits % 41) - 20) : (double)(bits % 100000);
}

static void load(machine *m, const sw_layout *layout, const sw_shape *shape)
{
    sw_combiner combiner = sw_layout_combiner(layout);
    sw_group partial = sw_layout_partial_group(layout);
    m->elements = (int)sw_shape_elements(shape);
    for (int device = 0; device < m->devices; device++) {
        element_list own = shard_elements(m->arena, layout, shape, device);
        for (int e = 0; e < m->elements; e++)
            m->held[device][e] = NAN;
        for (int i = 0; i < own.count; i++)
            m->held[device][own.at[i]] =
                contribution(combiner, partial_position(layout, device), own.at[i]);
    }
    for (int device = 0; device < m->devices; device++)
        for (int e = 0; e < m->elements; e++)
            if (!isnan(m->held[device][e]))
                m->truth[e] = combined(m, combiner, &partial, device, e);
}

/* Each device holds just its shard, replicas agree, and partial results combine to the truth. */
static void check_holds(const machine *m, const sw_layout *layout, const sw_shape *shape)
{
    sw_group partial = sw_layout_partial_group(layout);
    double(*first)[MOST_ELEMENTS] = sw_copy(m->arena, m->held, 1, sizeof m->held);
    for (int device = 0; device < m->devices; device++)
        for (int e = 0; e < m->elements; e++)
            if (!isnan(m->held[device][e]))
                first[partial_position(layout, device)][e] = m->held[device][e];
    for (int device = 0; device < m->devices; device++) {
        element_list own = shard_elements(m->arena, layout, shape, device);
        int count = 0;
        for (int e = 0; e < m->elements; e++)
            count += !isnan(m->held[device][e]);
        REQUIRE(m, count == own.count);
        for (const int *e = own.at; e < own.at + own.count; e++) {
            REQUIRE(m, m->held[device][*e] == first[partial_position(layout, device)][*e]);
            REQUIRE(m,
                    combined(m, sw_layout_combiner(layout), &partial, device, *e) == m->truth[*e]);
        }
    }
}

static double fetched(const machine *m, const sw_group *group, int device, int element)
{
    double value = NAN;
    for (int i = 0; i < sw_group_size(group); i++) {
        double offered = m->held[sw_group_member(group, device, i)][element];
        REQUIRE(m, isnan(value) || isnan(offered) || value == offered);
        value = isnan(offered) ? value : offered;
    }
    return value;
}

static double after_step(const machine *m, const sw_reshard_step *step, const sw_layout *from,
                         int device, int element)
{
    double own = m->held[device][element];
    if (step->kind == SW_SLICE)
        return own;
    if (step->kind == SW_KEEP_ONCE)
        return sw_group_member(&step->group, device, 0) == device
                   ? own
                   : sw_combiners[sw_layout_combiner(&step->to)].identity[0];
    if (step->kind == SW_REDUCE_SCATTER || step->kind == SW_ALL_REDUCE)
        return combined(m, sw_layout_combiner(from), &step->group, device, element);
    return fetched(m, &step->group, device, element);
}

static bool one_member_holds(const machine *m, const sw_group *group, int device, element_list list)
{
    for (int i = 0; i < sw_group_size(group); i++) {
        int found = 0;
        for (int j = 0; j < list.count; j++)
            found += !isnan(m->held[sw_group_member(group, device, i)][list.at[j]]);
        if (found == list.count)
            return true;
    }
    return false;
}

/* The elements that the first member of each group holds, summed over the groups. */
static int elements_of_groups(const machine *m, const sw_group *group)
{
    int count = 0;
    for (int device = 0; device < m->devices; device++)
        for (int e = 0; e < m->elements && sw_group_member(group, device, 0) == device; e++)
            count += !isnan(m->held[device][e]);
    return count;
}

static void run_step(machine *m, const sw_reshard_step *step, const sw_tensor_spec *spec,
                     const sw_layout *from)
{
    double(*next)[MOST_ELEMENTS] = sw_alloc(m->arena, MOST_DEVICES, sizeof *next);
    int others = sw_group_size(&step->group) - 1, received = 0;
    int whole_before = elements_of_groups(m, &step->group);
    for (int device = 0; device < m->devices; device++) {
        element_list own = shard_elements(m->arena, &step->to, spec->shape, device);
        for (int e = 0; e < m->elements; e++)
            next[device][e] = NAN;
        for (const int *e = own.at; e < own.at + own.count; e++) {
            next[device][*e] = after_step(m, step, from, device, *e);
            received += isnan(m->held[device][*e]) != 0;
        }
        REQUIRE(m, step->kind != SW_PERMUTE || one_member_holds(m, &step->group, device, own));
    }
    memcpy(m->held, next, sizeof m->held);
    check_holds(m, &step->to, spec->shape);
    int sent = step->kind == SW_REDUCE_SCATTER ? others * whole_before
               : step->kind == SW_ALL_REDUCE   ? 2 * others * whole_before
                                               : received;
    REQUIRE(m, step->kind != SW_ALL_GATHER || sent == others * elements_of_groups(m, &step->group));
    REQUIRE(m, fabs(sw_reshard_step_bytes(step, spec, from) - sent * ELEMENT_BYTES) < 1e-6);
    m->kinds_seen[step->kind]++;
}

static int parts(const sw_layout *layout)
{
    sw_layout splits = sw_layout_completed(layout);
    sw_group group = sw_layout_group(&splits);
    return sw_group_size(&group);
}

static void run_resharding(machine *m, const sw_resharding *resharding, const sw_tensor_spec *spec,
                           const sw_layout *from, const sw_layout *to)
{
    const sw_layout *now = from;
    double seconds = 0;
    REQUIRE(m, !resharding->count == sw_layout_equal(from, to));
    for (const sw_reshard_step *step = resharding->step;
         step < resharding->step + resharding->count; step++) {
        run_step(m, step, spec, now);
        REQUIRE(m, parts(&step->to) >= SW_MIN(parts(from), parts(to)));
        REQUIRE(m, step->seconds > 0 && !sw_layout_equal(now, &step->to));
        seconds += step->seconds;
        now = &step->to;
    }
    REQUIRE(m, sw_layout_equal(now, to));
    REQUIRE(m, fabs(seconds - resharding->seconds) <= 1e-12 * seconds);
}

/* Slow enough that bytes matter for a tiny tensor, and sometimes with nodes that axes straddle. */
static sw_network random_network(sw_random *random, int devices)
{
    int node = (int)random_factors(random, devices, 2).dim[0];
    double latency = random_below(random, 2) ? 1e-3 : 1;
    return (sw_network){2, {{node, 100, latency}, {devices, 5, 3 * latency}}, 1e4, 1e-4};
}

static void name_case(machine *m, const sw_shape *shape, const sw_layout *from,
                      const sw_shape *to_shape, const sw_layout *to)
{
    sw_mesh mesh = {1, {"x"}, {m->devices}};
    m->title =
        sw_format(m->arena, "x=%d: %s %s to %s %s", m->devices, sw_shape_text(m->arena, shape),
                  sw_layout_text(m->arena, from, shape, &mesh), sw_shape_text(m->arena, to_shape),
                  sw_layout_text(m->arena, to, to_shape, &mesh));
}

static void reshardings_deliver_every_element(void **state)
{
    machine *m = SW_NEW(*state, machine, 1);
    sw_random random = {1};
    for (int round = 0; round < ROUNDS; round++) {
        m->arena = sw_arena_child(*state);
        m->devices = random_device_count(&random);
        sw_shape shape = round % 100 ? random_shape(&random, MOST_ELEMENTS) : (sw_shape){0};
        sw_combiner pending = (sw_combiner)random_below(&random, SW_MAXIMUM + 1);
        sw_combiner wanted = round % 3 ? SW_NO_COMBINER : round % 2 ? pending : SW_SUM;
        sw_layout from = random_layout(&random, &shape, m->devices, pending).layout;
        sw_layout to = random_layout(&random, &shape, m->devices, wanted).layout;
        sw_network network = random_network(&random, m->devices);
        sw_tensor_spec spec = {&network, &shape, ELEMENT_BYTES};
        sw_resharding resharding;
        name_case(m, &shape, &from, &shape, &to);
        sw_resharding_find(&resharding, &spec, &from, &to);
        load(m, &from, &shape);
        run_resharding(m, &resharding, &spec, &from, &to);
        if (sw_layout_combiner(&from)) {
            sw_reshard_step step = sw_reshard_step_all_reduce(&spec, &from);
            load(m, &from, &shape);
            run_step(m, &step, &spec, &from);
        }
        sw_arena_free(m->arena);
    }
    /* The later kinds need halos or a router: see test_exchanges.c and test_experts.py. */
    for (int kind = 0; kind <= SW_ALL_REDUCE; kind++)
        assert_true(kind == SW_OFFLOAD || kind == SW_RELOAD ? !m->kinds_seen[kind]
                                                            : m->kinds_seen[kind] > 50);
}

static void reshardings_across_a_reshape_deliver_every_element(void **state)
{
    machine *m = SW_NEW(*state, machine, 1);
    sw_random random = {2};
    for (int round = 0; round < ROUNDS / 3; round++) {
        m->arena = sw_arena_child(*state);
        m->devices = random_device_count(&random);
        sw_shape shape = random_shape(&random, MOST_ELEMENTS);
        sw_shape to_shape = random_factors(&random, sw_shape_elements(&shape), 3);
        sw_layout from =
            random_layout(&random, &shape, m->devices, (sw_combiner)(round % 2)).layout;
        sw_layout to = random_layout(&random, &to_shape, m->devices, SW_NO_COMBINER).layout, seen;
        sw_network network = random_network(&random, m->devices);
        sw_tensor_spec spec = {&network, &shape, ELEMENT_BYTES};
        sw_tensor_spec reshaped = {&network, &to_shape, ELEMENT_BYTES};
        sw_resharding before, after;
        name_case(m, &shape, &from, &to_shape, &to);
        sw_resharding_across_reshape(&before, &after, &spec, &from, &to_shape, &to);
        const sw_layout *middle = before.count ? &before.step[before.count - 1].to : &from;
        load(m, &from, &shape);
        run_resharding(m, &before, &spec, &from, middle);
        REQUIRE(m, sw_layout_reshape(&seen, middle, &shape, &to_shape));
        check_holds(m, &seen, &to_shape);
        run_resharding(m, &after, &reshaped, &seen, &to);
        sw_arena_free(m->arena);
    }
}

static void an_empty_tensor_sends_nothing(void **state)
{
    static const char *const cases[][2] = {
        {"a=2,b=2,c=2 0,4,4 _,a,_", "a=2,b=2,c=2 0,4,4 _,_,a"},
        {"a=2,b=2,c=2 0,4 _,_;sum=a+c", "a=2,b=2,c=2 0,4 _,_"},
        {"a=2,b=2,c=2 8,0 a,_;sum=b", "a=2,b=2,c=2 0,8 _,c"},
    };
    const sw_network network = {2, {{2, 100, 1}, {8, 5, 3}}, 1e4, 1e-4};
    for (int i = 0; i < SW_COUNT(cases); i++) {
        placement from = placement_from_text(*state, cases[i][0]);
        placement to = placement_from_text(*state, cases[i][1]);
        sw_tensor_spec spec = {&network, &from.shape, ELEMENT_BYTES};
        sw_resharding before, after;
        sw_resharding_across_reshape(&before, &after, &spec, &from.layout, &to.shape, &to.layout);
        assert_true(before.count + after.count > 0 && isfinite(before.seconds + after.seconds));
        if (!sw_shape_equal(&from.shape, &to.shape))
            continue;
        sw_resharding_find(&before, &spec, &from.layout, &to.layout);
        assert_true(before.count > 0 &&
                    sw_reshard_step_bytes(&before.step[0], &spec, &from.layout) == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(reshardings_deliver_every_element),
        ARENA_TEST(reshardings_across_a_reshape_deliver_every_element),
        ARENA_TEST(an_empty_tensor_sends_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
