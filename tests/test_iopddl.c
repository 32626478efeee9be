/* A problem with memory on its pairs keeps its optimum through the contest's format. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "export/iopddl.h"
#include "solver/iopddl/contest.h"
#include "support/cases.h"
#include "support/check.h"

enum { ROUNDS = 200, VARIABLES = 4, TERMS = 8 };

static sw_problem random_problem(sw_arena *arena, sw_random *random)
{
    sw_problem problem = {.arena = arena};
    for (int v = 0; v < VARIABLES; v++)
        sw_problem_add_variable(&problem, 1 + random_below(random, 4));
    for (int t = 0; t < TERMS; t++) {
        int a = random_below(random, VARIABLES), b = random_below(random, VARIABLES);
        int rows = problem.choices.at[a], columns = a == b ? 1 : problem.choices.at[b];
        int levels = 1 + random_below(random, 4);
        sw_problem_add_term(&problem, sw_problem_add_table(&problem, rows, columns), a,
                            a == b ? SW_NO_VARIABLE : b);
        for (int i = 0; i < rows * columns; i++) {
            problem.tables.at[t].cost[i] =
                i && !random_below(random, 9) ? INFINITY : 1e-9 * random_below(random, 50);
            problem.tables.at[t].memory[i] = 8 * random_below(random, levels);
        }
    }
    return problem;
}

static double brute_force(const sw_problem *problem, double limit)
{
    double best = INFINITY;
    for (int choice[VARIABLES] = {0}, v = 0; v < VARIABLES;) {
        sw_totals totals = sw_problem_totals(problem, choice);
        best = totals.memory <= limit ? fmin(best, totals.cost) : best;
        for (v = 0; v < VARIABLES && ++choice[v] == problem->choices.at[v]; v++)
            choice[v] = 0;
    }
    return best;
}

static sw_instance write_and_read(sw_arena *arena, const sw_problem *problem, double limit)
{
    sw_error err;
    sw_text text = {.arena = arena};
    sw_instance instance;
    char path[] = P_tmpdir "/shardwright-XXXXXX";
    CHECK_OK(sw_iopddl_write(&text, problem, limit, &err));
    int file = mkstemp(path);
    assert_int_equal(write(file, text.at, text.length), text.length);
    close(file);
    sw_status status = sw_instance_read(&instance, arena, path, &(sw_work_counter){0}, &err);
    unlink(path);
    CHECK_OK(status);
    return instance;
}

static void an_exported_problem_has_the_same_optimum(void **state)
{
    sw_random random = {1};
    sw_error err;
    int binding = 0;
    for (int round = 0; round < ROUNDS; round++) {
        sw_problem problem = random_problem(*state, &random);
        double limit = 16 + random_below(&random, 48), best = brute_force(&problem, limit);
        sw_instance instance = write_and_read(*state, &problem, limit);
        sw_answer answer;
        sw_status status = sw_contest_solve(&answer, *state, &instance,
                                            &(sw_solve_options){.effort = INFINITY}, &err);
        if (best == INFINITY) {
            assert_true(status == SW_EUNMET || answer.bound >= SW_PROHIBITIVE_COST);
            continue;
        }
        CHECK_OK(status);
        assert_true(answer.cost == llround(best * 1e12));
        assert_true(sw_problem_totals(&problem, answer.choice).memory <= limit);
        binding += best > brute_force(&problem, INFINITY);
    }
    assert_true(binding > ROUNDS / 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {ARENA_TEST(an_exported_problem_has_the_same_optimum)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
