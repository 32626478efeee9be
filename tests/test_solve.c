/* The solver against brute force and dynamic programming, on problems with one moment. */
#include <math.h>
#include <string.h>

#include "solver/solve.h"
#include "support/cases.h"
#include "support/check.h"

enum { ROUNDS = 1200, MOST_VARIABLES = 7 };

typedef enum { CHAIN, TRIANGLES, STAR, CLIQUE, SCATTERED, LOOSE, FORMS } form;

/* Small whole numbers, so that sums are exact and ties are common. */
static int random_table(sw_problem *problem, sw_random *random, int rows, int columns, bool forbids)
{
    int index = sw_problem_add_table(problem, rows, columns);
    sw_table *table = &problem->tables.at[index];
    for (int i = 0; i < rows * columns; i++) {
        table->cost[i] = random_below(random, 20);
        table->memory[i] = random_below(random, 20);
        if (forbids && !random_below(random, 6))
            table->cost[i] = INFINITY;
    }
    return index;
}

static void add_random_term(sw_problem *problem, sw_random *random, int row, int column,
                            bool shares, bool forbids)
{
    int rows = problem->choices.at[row], table = -1;
    int columns = column == SW_NO_VARIABLE ? 1 : problem->choices.at[column];
    for (int t = 0; t < problem->tables.count && shares; t++)
        if (problem->tables.at[t].rows == rows && problem->tables.at[t].columns == columns)
            table = t;
    if (table < 0 || !random_below(random, 8))
        table = random_table(problem, random, rows, columns, forbids);
    sw_problem_add_term(problem, table, row, column);
}

static int links_between(sw_random *random, form kind, int a, int b)
{
    return kind == CHAIN       ? b == a + 1
           : kind == TRIANGLES ? b <= a + 2
           : kind == STAR      ? a == 0
           : kind == SCATTERED ? random_below(random, 3)
                               : kind == CLIQUE;
}

static sw_problem random_problem(sw_arena *arena, sw_random *random, form kind)
{
    sw_problem problem = {.arena = arena};
    int count = 1 + random_below(random, MOST_VARIABLES);
    bool shares = random_below(random, 2), forbids = !random_below(random, 3);
    for (int v = 0; v < count; v++) {
        sw_problem_add_variable(&problem, shares ? 3 : 1 + random_below(random, 5));
        if (random_below(random, 4))
            add_random_term(&problem, random, v, SW_NO_VARIABLE, shares, forbids);
    }
    for (int a = 0; a < count; a++)
        for (int b = a + 1; b < count; b++)
            for (int links = links_between(random, kind, a, b); links; links--) {
                bool flipped = !random_below(random, 4);
                add_random_term(&problem, random, flipped ? b : a, flipped ? a : b, shares,
                                forbids);
            }
    return problem;
}

static sw_totals add_up(const sw_problem *problem, const int *choice)
{
    sw_totals sum = {0, 0};
    for (int i = 0; i < problem->terms.count; i++) {
        sw_term term = problem->terms.at[i];
        sw_table table = problem->tables.at[term.table];
        int at = choice[term.row_variable] * table.columns +
                 (term.column_variable < 0 ? 0 : choice[term.column_variable]);
        sum.cost += table.cost[at];
        sum.memory += table.memory[at];
    }
    return sum;
}

/* Like a real peak: the tables' sum, and the largest of some transient buffers. */
static double memory_with_peak(void *context, const int *choice)
{
    const sw_problem *problem = context;
    int peak = 0;
    for (int v = 0; v < problem->choices.count; v++)
        peak = SW_MAX(peak, (7 * v + 11 * choice[v]) % 23);
    return add_up(problem, choice).memory + peak;
}

static double memory_of(const sw_problem *problem, const sw_solve_options *options,
                        const int *choice)
{
    return options->true_memory ? options->true_memory(options->context, choice)
                                : add_up(problem, choice).memory;
}

typedef struct {
    double cost;                         /* the least that fits */
    double least_memory, fastest_memory; /* whatever the limit */
} truth;

static truth brute_force(const sw_problem *problem, const sw_solve_options *options)
{
    truth found = {INFINITY, INFINITY, INFINITY};
    double fastest = INFINITY;
    int choice[MOST_VARIABLES] = {0}, count = problem->choices.count;
    for (int v = 0; v < count;) {
        double cost = add_up(problem, choice).cost, memory = memory_of(problem, options, choice);
        if (memory <= options->memory_limit)
            found.cost = fmin(found.cost, cost);
        if (cost < INFINITY)
            found.least_memory = fmin(found.least_memory, memory);
        if (cost < fastest) {
            fastest = cost;
            found.fastest_memory = memory;
        }
        for (v = 0; v < count && ++choice[v] == problem->choices.at[v]; v++)
            choice[v] = 0;
    }
    return found;
}

/* From a little under the least memory, where nothing fits, up to what the fastest needs. */
static double binding_limit(sw_random *random, const sw_problem *problem,
                            const sw_solve_options *options)
{
    truth unlimited = brute_force(problem, options);
    if (unlimited.least_memory == INFINITY)
        return 100;
    int span = (int)(unlimited.fastest_memory - unlimited.least_memory);
    return fmax(1, unlimited.least_memory - 2 + random_below(random, span + 3));
}

typedef struct {
    int optimal, proved, infeasible;
} tally;

/* Checks the promises of solve.h on every problem, and counts how many end at the optimum. */
static tally solve_many(sw_arena *root, uint64_t seed, sw_solve_options options, bool limited)
{
    sw_random random = {seed};
    tally seen = {0};
    for (int round = 0; round < ROUNDS; round++) {
        sw_arena *arena = sw_arena_child(root);
        sw_problem problem = random_problem(arena, &random, (form)(round % FORMS));
        options.context = &problem;
        options.memory_limit = limited ? binding_limit(&random, &problem, &options) : INFINITY;
        options.multiplier = limited && !random_below(&random, 3) ? 3 * sw_random_unit(&random) : 0;
        double best = brute_force(&problem, &options).cost;
        sw_solution got = sw_solve(arena, &problem, &options);
        if (!(got.bound <= best * (1 + 1e-12)) || !(got.bound <= got.cost))
            fail_msg("round %d: bound %g, cost %g, optimum %g", round, got.bound, got.cost, best);
        assert_int_equal(got.choice != NULL, got.cost < INFINITY);
        if (got.choice) {
            assert_true(add_up(&problem, got.choice).cost == got.cost);
            assert_true(memory_of(&problem, &options, got.choice) <= options.memory_limit);
        }
        seen.optimal += got.cost == best;
        seen.proved += got.bound >= best * (1 - 1e-9);
        seen.infeasible += best == INFINITY;
        sw_arena_free(arena);
    }
    return seen;
}

static void check_exact(tally seen)
{
    assert_int_equal(seen.optimal, ROUNDS);
    assert_int_equal(seen.proved, ROUNDS);
    assert_in_range(seen.infeasible, 10, ROUNDS * 2 / 3);
}

static void elimination_alone_equals_brute_force(void **state)
{
    check_exact(solve_many(*state, 1, (sw_solve_options){.quick = true}, false));
}

static void a_binding_limit_equals_brute_force(void **state)
{
    check_exact(solve_many(*state, 2, (sw_solve_options){0}, true));
}

static void true_memory_equals_brute_force(void **state)
{
    check_exact(solve_many(*state, 3, (sw_solve_options){.true_memory = memory_with_peak}, true));
}

static void branching_closes_the_gap_of_a_relaxation(void **state)
{
    check_exact(solve_many(*state, 4, (sw_solve_options){.bucket_limit = 1}, false));
    check_exact(solve_many(*state, 5, (sw_solve_options){.bucket_limit = 1}, true));
}

static void without_branching_the_bound_still_holds(void **state)
{
    const sw_solve_options cases[] = {
        {.quick = true},
        {.quick = true, .true_memory = memory_with_peak},
        {.quick = true, .bucket_limit = 1},
    };
    for (int i = 0; i < SW_COUNT(cases); i++) {
        tally seen = solve_many(*state, 6, cases[i], true);
        assert_in_range(seen.optimal, ROUNDS / 2, ROUNDS - 1);
        assert_true(seen.proved < seen.optimal);
    }
    tally relaxed = solve_many(*state, 7, cases[2], false);
    assert_in_range(relaxed.proved, ROUNDS / 2, ROUNDS - 1);
}

static void a_cutoff_stops_only_searches_that_cannot_beat_it(void **state)
{
    sw_random random = {8};
    int stopped = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem problem = random_problem(*state, &random, (form)(round % FORMS));
        sw_solve_options options = {.cutoff = 1 + random_below(&random, 100)};
        options.memory_limit = binding_limit(&random, &problem, &options);
        double best = brute_force(&problem, &options).cost;
        sw_solution got = sw_solve(*state, &problem, &options);
        assert_true(got.bound <= best * (1 + 1e-12));
        assert_true(got.cost == best || got.bound >= options.cutoff);
        stopped += got.cost != best;
    }
    assert_true(stopped > 100);
}

static void the_least_memory_choice_equals_brute_force(void **state)
{
    sw_random random = {9};
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem problem = random_problem(*state, &random, (form)(round % FORMS));
        sw_solve_options options = {0};
        options.memory_limit = brute_force(&problem, &options).least_memory;
        if (options.memory_limit == INFINITY)
            continue;
        sw_totals got = add_up(&problem, sw_solve_least_memory(*state, &problem));
        assert_true(got.memory == options.memory_limit);
        assert_true(got.cost == brute_force(&problem, &options).cost);
    }
}

/* Real tables hold microseconds and gigabytes. */
static void units_do_not_change_the_answer(void **state)
{
    sw_random random = {10};
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem problem = random_problem(*state, &random, (form)(round % FORMS));
        sw_solve_options options = {0};
        options.memory_limit = binding_limit(&random, &problem, &options);
        double best = brute_force(&problem, &options).cost * 1e-6;
        for (sw_table *t = problem.tables.at; t < problem.tables.at + problem.tables.count; t++)
            for (int i = 0; i < t->rows * t->columns; i++) {
                t->cost[i] *= 1e-6;
                t->memory[i] *= 1e9;
            }
        options.memory_limit *= 1e9;
        sw_solution got = sw_solve(*state, &problem, &options);
        assert_true(got.cost >= best * (1 - 1e-12) && got.cost <= best * (1 + 1e-12));
        assert_true(got.bound >= best * (1 - 1e-8));
    }
}

static void a_problem_without_variables_costs_nothing(void **state)
{
    sw_problem problem = {.arena = *state};
    sw_solution got = sw_solve(*state, &problem, &(sw_solve_options){.memory_limit = 1});
    assert_true(got.choice && got.cost == 0 && got.bound == 0);
}

enum { LAYER_CHOICES = 12, LAYER_TABLES = 5 };

/* Each layer is a residual block: its input feeds a path of two operators and the next input. */
static sw_problem layered_problem(sw_arena *arena, uint64_t seed, int layers)
{
    sw_problem problem = {.arena = arena};
    sw_random random = {seed};
    for (int t = 0; t < LAYER_TABLES; t++)
        random_table(&problem, &random, LAYER_CHOICES, t ? LAYER_CHOICES : 1, false);
    sw_problem_add_variable(&problem, LAYER_CHOICES);
    for (int in = 0; in < 3 * layers; in += 3) {
        for (int i = 0; i < 3; i++)
            sw_problem_add_variable(&problem, LAYER_CHOICES);
        sw_problem_add_term(&problem, 0, in + 1, SW_NO_VARIABLE);
        for (int i = 0; i < 3; i++)
            sw_problem_add_term(&problem, 1 + i, in + i, in + i + 1);
        sw_problem_add_term(&problem, 4, in, in + 3);
    }
    return problem;
}

/* Dynamic programming over each layer's input and the memory used so far. */
static double best_of_layers(sw_arena *arena, uint64_t seed, int layers, int limit)
{
    enum { N = LAYER_CHOICES, MOST = 20 * LAYER_TABLES };
    sw_problem one = layered_problem(arena, seed, 1);
    double(*layer)[N][MOST] = sw_alloc(arena, N, sizeof *layer), best = INFINITY;
    for (int i = 0; i < N * N * MOST; i++)
        layer[i / MOST / N][i / MOST % N][i % MOST] = INFINITY;
    for (int i = 0; i < N * N * N * N; i++) {
        int choice[] = {i % N, i / N % N, i / N / N % N, i / N / N / N};
        sw_totals totals = add_up(&one, choice);
        double *entry = &layer[choice[0]][choice[3]][(int)totals.memory];
        *entry = fmin(*entry, totals.cost);
    }
    double(*reached)[N] = sw_alloc(arena, (size_t)limit + 1, sizeof *reached);
    for (int l = 0; l < layers; l++) {
        double(*next)[N] = sw_alloc(arena, (size_t)limit + 1, sizeof *next);
        for (int room = 0; room <= limit; room++)
            for (int out = 0; out < N; out++) {
                next[room][out] = INFINITY;
                for (int in = 0; in < N; in++)
                    for (int used = 0; used < MOST && used <= room; used++)
                        next[room][out] = SW_MIN(next[room][out],
                                                 reached[room - used][in] + layer[in][out][used]);
            }
        reached = next;
    }
    for (int out = 0; out < N; out++)
        best = fmin(best, reached[limit][out]);
    return best;
}

static void repeated_layers_share_their_work(void **state)
{
    sw_solve_options options = {.memory_limit = INFINITY};
    for (int layers = 80; layers <= 1000; layers += 230) {
        sw_problem problem = layered_problem(*state, 1, layers);
        sw_solution got = sw_solve(*state, &problem, &options);
        assert_true(got.cost == got.bound);
        /* One layer costs products of tables; each of the others costs a table times a vector. */
        assert_true(got.steps <= 4 * pow(LAYER_CHOICES, 3) + layers * pow(LAYER_CHOICES, 2));
    }
}

static void a_tight_limit_takes_layers_from_two_solutions(void **state)
{
    enum { LAYERS = 32 };
    for (uint64_t seed = 1; seed <= 4; seed++) {
        sw_problem problem = layered_problem(*state, seed, LAYERS);
        sw_solve_options options = {.memory_limit = INFINITY};
        double most = add_up(&problem, sw_solve(*state, &problem, &options).choice).memory;
        double least = add_up(&problem, sw_solve_least_memory(*state, &problem)).memory;
        options.memory_limit = floor(least + (most - least) * (double)seed / 6);
        double best = best_of_layers(*state, seed, LAYERS, (int)options.memory_limit);
        sw_solution got = sw_solve(*state, &problem, &options);
        assert_true(add_up(&problem, got.choice).memory <= options.memory_limit);
        /* Crossover may waste the two table entries that join one kind of layer to the other. */
        if (got.bound > best * (1 + 1e-12) || got.bound < 0.97 * best || got.cost > best + 2 * 19)
            fail_msg("bound %g, cost %g, optimum %g", got.bound, got.cost, best);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(elimination_alone_equals_brute_force),
        ARENA_TEST(a_binding_limit_equals_brute_force),
        ARENA_TEST(true_memory_equals_brute_force),
        ARENA_TEST(branching_closes_the_gap_of_a_relaxation),
        ARENA_TEST(without_branching_the_bound_still_holds),
        ARENA_TEST(a_cutoff_stops_only_searches_that_cannot_beat_it),
        ARENA_TEST(the_least_memory_choice_equals_brute_force),
        ARENA_TEST(units_do_not_change_the_answer),
        ARENA_TEST(a_problem_without_variables_costs_nothing),
        ARENA_TEST(repeated_layers_share_their_work),
        ARENA_TEST(a_tight_limit_takes_layers_from_two_solutions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
