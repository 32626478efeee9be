/* Branch and bound, presolve and message passing, on problems with many moments. */
#include <math.h>
#include <string.h>

#include "solver/minimise/messages.h"
#include "solver/presolve/presolve.h"
#include "solver/problem/profile.h"
#include "solver/solve.h"
#include "support/cases.h"
#include "support/check.h"

enum { ROUNDS = 600, MOST_VARIABLES = 8, MOMENTS = 6 };

typedef enum { PLAIN, FORBIDDING, FUNCTIONAL, SEPARABLE, HOLDING, KINDS } table_kind;

static void add_interval(sw_problem *problem, sw_random *random, sw_table *table)
{
    double *memory = SW_NEW(problem->arena, double, table->rows * table->columns);
    int start = random_below(random, MOMENTS);
    for (int i = 0; i < table->rows * table->columns; i++)
        memory[i] = random_below(random, 12);
    SW_PUSH(problem->arena, table->intervals,
            (sw_live_interval){start, start + 1 + random_below(random, MOMENTS - start), memory});
}

static void add_term(sw_problem *problem, sw_random *random, int a, int b, table_kind kind)
{
    sw_table table = {problem->choices.at[a], b == SW_NO_VARIABLE ? 1 : problem->choices.at[b]};
    table.cost = SW_NEW(problem->arena, double, table.rows *table.columns);
    for (int i = 0; i < table.rows; i++)
        for (int j = 0, partner = random_below(random, table.columns); j < table.columns; j++) {
            bool is_forbidden =
                kind == FUNCTIONAL ? j != partner : kind == FORBIDDING && !random_below(random, 4);
            table.cost[i * table.columns + j] = is_forbidden ? INFINITY
                                                : kind == SEPARABLE
                                                    ? (double)(3 * i % 4 + 5 * j % 3)
                                                    : (double)random_below(random, 20);
        }
    if (kind == HOLDING)
        add_interval(problem, random, &table);
    sw_problem_attach(problem, table, a, b);
}

/* Each pair of variables is joined `links` times in 8, on average. */
static sw_problem random_problem(sw_arena *arena, sw_random *random, int count, int links)
{
    sw_problem problem = {.arena = arena, .last_moment = MOMENTS - 1};
    for (int v = 0; v < count; v++) {
        sw_problem_add_variable(&problem, 1 + random_below(random, 4));
        add_term(&problem, random, v, SW_NO_VARIABLE, random_below(random, 3) ? HOLDING : PLAIN);
    }
    for (int i = 0; i < count * (count - 1) * links / 16; i++) {
        int a = random_below(random, count), b = (a + 1 + random_below(random, count - 1)) % count;
        add_term(&problem, random, a, b,
                 random_below(random, 2) ? PLAIN : (table_kind)random_below(random, KINDS));
    }
    return problem;
}

/* The cost, and the most memory at any moment. */
static sw_totals add_up(const sw_problem *problem, const int *choice)
{
    double cost = problem->fixed_cost, held[MOMENTS] = {0}, peak = 0;
    for (int i = 0; i < problem->terms.count; i++) {
        sw_term term = problem->terms.at[i];
        sw_table table = problem->tables.at[term.table];
        int at = choice[term.row_variable] * table.columns +
                 (term.column_variable < 0 ? 0 : choice[term.column_variable]);
        cost += table.cost[at];
        for (int s = 0; s < table.intervals.count; s++)
            for (int t = table.intervals.at[s].start; t < table.intervals.at[s].end; t++)
                held[t] += table.intervals.at[s].memory[at];
    }
    for (int t = 0; t <= problem->last_moment; t++)
        peak = fmax(peak, held[t] + (problem->fixed_memory ? problem->fixed_memory[t] : 0));
    return (sw_totals){cost, peak};
}

static bool advance(int *choice, const sw_problem *problem)
{
    for (int v = 0; v < problem->choices.count; choice[v++] = 0)
        if (++choice[v] < problem->choices.at[v])
            return true;
    return false;
}

typedef struct {
    double cost;
    int choice[MOST_VARIABLES];
} optimum;

static optimum brute_force(const sw_problem *problem, double limit)
{
    optimum best = {INFINITY}, next = {0};
    do {
        sw_totals totals = add_up(problem, next.choice);
        next.cost = totals.memory <= limit ? totals.cost : INFINITY;
        best = next.cost < best.cost ? next : best;
    } while (advance(next.choice, problem));
    return best;
}

static double tight_limit(sw_random *random, const sw_problem *problem)
{
    double needed = add_up(problem, brute_force(problem, INFINITY).choice).memory;
    return floor(needed * (0.6 + 0.4 * sw_random_unit(random)));
}

static sw_problem small_problem(sw_arena *arena, sw_random *random)
{
    int count = 1 + random_below(random, MOST_VARIABLES);
    return random_problem(arena, random, count, 2 + random_below(random, 10));
}

static void check_answer(const sw_problem *problem, const sw_solution *got, double limit,
                         double best)
{
    if (!(got->bound <= best * (1 + 1e-12)))
        fail_msg("bound %g, cost %g, optimum %g", got->bound, got->cost, best);
    assert_int_equal(got->choice != NULL, got->cost < INFINITY);
    if (got->choice) {
        sw_totals totals = add_up(problem, got->choice);
        assert_true(totals.cost == got->cost && totals.memory <= limit);
    }
}

static void the_search_equals_brute_force(void **state)
{
    sw_random random = {1};
    int infeasible = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem problem = small_problem(*state, &random);
        sw_solve_options options = {tight_limit(&random, &problem), .effort = INFINITY,
                                    .threads = 1 + (round % 8 == 0), .bucket_limit = round % 2};
        double best = brute_force(&problem, options.memory_limit).cost;
        sw_solution got = sw_solve(*state, &problem, &options);
        check_answer(&problem, &got, options.memory_limit, best);
        if (got.cost != best || got.bound < best * (1 - 1e-8))
            fail_msg("round %d: bound %g, cost %g, optimum %g", round, got.bound, got.cost, best);
        infeasible += best == INFINITY;
    }
    assert_in_range(infeasible, ROUNDS / 20, ROUNDS * 2 / 3);
}

static void a_search_that_is_cut_short_claims_nothing_false(void **state)
{
    sw_random random = {2};
    int none_found = 0, unproved = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem problem = random_problem(*state, &random, MOST_VARIABLES, 10);
        sw_solve_options options = {tight_limit(&random, &problem), .bucket_limit = 1,
                                    .effort = pow(10, 4 + 2 * sw_random_unit(&random))};
        double best = brute_force(&problem, options.memory_limit).cost;
        sw_solution got = sw_solve(*state, &problem, &options);
        check_answer(&problem, &got, options.memory_limit, best);
        none_found += !got.choice && best < INFINITY;
        unproved += got.choice && got.bound < got.cost * (1 - 1e-8);
    }
    assert_true(none_found > 10 && unproved > 3);
}

static void presolve_keeps_the_optimum(void **state)
{
    sw_random random = {3};
    int before = 0, after = 0;
    for (int round = 0; round < 2 * ROUNDS; round++) {
        sw_problem problem = small_problem(*state, &random);
        sw_domains all = sw_domains_make(*state, &problem, true);
        double limit = round % 3 ? tight_limit(&random, &problem) : INFINITY,
               best = brute_force(&problem, limit).cost;
        sw_presolved presolved;
        optimum found = {INFINITY};
        if (sw_presolve(&presolved, *state, &problem, &all, limit, &(sw_work_counter){0}))
            found = brute_force(&presolved.reduced->problem, limit);
        assert_true(found.cost == best);
        if (best == INFINITY)
            continue;
        sw_totals lifted = add_up(&problem, sw_postsolve(*state, &presolved, found.choice));
        assert_true(lifted.cost == best && lifted.memory <= limit);
        before += problem.choices.count;
        after += presolved.reduced->problem.choices.count;
    }
    assert_in_range(after, 1, before / 3);
}

static void no_choice_beats_the_message_bound_or_reduced_costs(void **state)
{
    sw_random random = {4};
    int tight = 0, telling = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem parent = small_problem(*state, &random);
        sw_domains all = sw_domains_make(*state, &parent, true);
        sw_subproblem sub = sw_subproblem_make(*state, &parent, &all, INFINITY, false);
        sw_work_counter work = {0};
        sw_messages *messages = sw_messages_make(*state, &sub, &work);
        double bound = sw_messages_run(messages, &(sw_multipliers){1}, 0, INFINITY, 1e-6);
        double best = brute_force(&parent, INFINITY).cost;
        assert_true(bound <= best + 1e-9);
        if (best == INFINITY)
            continue;
        const double *reduced_costs = sw_messages_reduced_costs(messages);
        const int *first = sw_domains_make(*state, &sub.problem, false).first;
        int choice[MOST_VARIABLES] = {0};
        do {
            double cost = add_up(&sub.problem, choice).cost;
            for (int v = 0; v < sub.problem.choices.count; v++)
                assert_true(bound + reduced_costs[first[v] + choice[v]] <= cost + 1e-9);
        } while (advance(choice, &sub.problem));
        tight += bound > best - 1e-2;
        telling += sub.problem.choices.count && fmax(reduced_costs[0], reduced_costs[1]) > 1;
    }
    assert_true(tight > ROUNDS / 2 && telling > ROUNDS / 2);
}

static void a_profile_equals_a_plain_array(void **state)
{
    sw_random random = {5};
    for (int moments = 1; moments < 40; moments++) {
        double *plain = SW_NEW(*state, double, moments);
        sw_profile profile = sw_profile_make(*state, plain, moments);
        for (int i = 0; i < 200; i++) {
            int start = random_below(&random, moments),
                end = start + 1 + random_below(&random, moments - start);
            double most = -INFINITY, peak = -INFINITY, bytes = random_below(&random, 21) - 10;
            for (int t = 0; t < moments; t++) {
                most = t >= start && t < end ? fmax(most, plain[t]) : most;
                peak = fmax(peak, plain[t]);
                plain[t] += t >= start && t < end ? bytes : 0;
            }
            assert_true(sw_profile_max(&profile, start, end) == most &&
                        sw_profile_peak(&profile) == peak);
            sw_profile_add(&profile, start, end, bytes);
        }
    }
}

/* Too large for brute force, and too densely connected for the search to close its gap. */
static sw_problem hard_problem(sw_arena *arena, double *limit)
{
    enum { COUNT = 120 };
    sw_random random = {6};
    sw_problem problem = {.arena = arena, .last_moment = MOMENTS - 1};
    for (int v = 0; v < COUNT; v++)
        add_term(&problem, &random, sw_problem_add_variable(&problem, 5), SW_NO_VARIABLE, HOLDING);
    for (int i = 0; i < 4 * COUNT; i++)
        add_term(&problem, &random, i % COUNT, (i + 1 + random_below(&random, COUNT - 1)) % COUNT,
                 PLAIN);
    *limit = 0.8 * add_up(&problem, (int[COUNT]){0}).memory;
    return problem;
}

static void counted_effort_repeats_exactly_and_more_of_it_helps(void **state)
{
    sw_solve_options options = {.effort = 2e7};
    sw_problem problem = hard_problem(*state, &options.memory_limit);
    sw_solution first = sw_solve(*state, &problem, &options),
                again = sw_solve(*state, &problem, &options);
    assert_non_null(first.choice);
    assert_memory_equal(first.choice, again.choice, (size_t)problem.choices.count * sizeof(int));
    assert_true(first.bound == again.bound && first.steps == again.steps);
    options.effort *= 20;
    sw_solution longer = sw_solve(*state, &problem, &options);
    check_answer(&problem, &longer, options.memory_limit, longer.cost);
    assert_true(longer.cost < first.cost && longer.bound >= first.bound);
}

/* As the planner calls it: one moment, and no effort named. */
static void a_problem_too_wide_to_eliminate_goes_on_to_the_search(void **state)
{
    sw_solve_options options = {.bucket_limit = 1e6, .quick = true};
    sw_problem problem = hard_problem(*state, &options.memory_limit);
    problem.last_moment = 0;
    for (int t = 0; t < problem.tables.count; t++)
        for (int s = 0; s < problem.tables.at[t].intervals.count; s++)
            problem.tables.at[t].intervals.at[s] =
                (sw_live_interval){0, 1, problem.tables.at[t].intervals.at[s].memory};
    options.memory_limit = 4.0 * problem.choices.count;
    sw_solution relaxed = sw_solve(*state, &problem, &options);
    options.quick = false;
    sw_solution searched = sw_solve(*state, &problem, &options);
    check_answer(&problem, &searched, options.memory_limit, searched.cost);
    assert_true(searched.cost < relaxed.cost && searched.bound >= relaxed.bound);
}

typedef struct {
    double cost, bound;
    int calls_left; /* once something fits */
} watcher;

static bool count_down(void *context, double cost, double bound)
{
    watcher *w = context;
    assert_true(w->calls_left > 0 && cost <= w->cost && bound >= w->bound && bound <= cost);
    *w = (watcher){cost, bound, w->calls_left - (cost < INFINITY)};
    return w->calls_left > 0;
}

static void the_caller_sees_progress_and_can_end_the_search(void **state)
{
    watcher w = {INFINITY, 0, 50};
    sw_solve_options options = {
        .context = &w, .effort = INFINITY, .threads = 3, .go_on = count_down};
    sw_problem problem = hard_problem(*state, &options.memory_limit);
    sw_solution got = sw_solve(*state, &problem, &options);
    check_answer(&problem, &got, options.memory_limit, got.cost);
    assert_true(!w.calls_left && got.cost <= w.cost && got.bound >= w.bound && w.bound > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(the_search_equals_brute_force),
        ARENA_TEST(a_search_that_is_cut_short_claims_nothing_false),
        ARENA_TEST(presolve_keeps_the_optimum),
        ARENA_TEST(no_choice_beats_the_message_bound_or_reduced_costs),
        ARENA_TEST(a_profile_equals_a_plain_array),
        ARENA_TEST(counted_effort_repeats_exactly_and_more_of_it_helps),
        ARENA_TEST(a_problem_too_wide_to_eliminate_goes_on_to_the_search),
        ARENA_TEST(the_caller_sees_progress_and_can_end_the_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
