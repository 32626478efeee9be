/* The simulation of requests, beside queueing theory and a plain simulation of every token. */
#include <math.h>

#include "base/random.h"
#include "serving/batching.h"
#include "support/graphs.h"

static double one_second(const void *prices, const sw_step_work *work)
{
    (void)prices, (void)work;
    return 1;
}

/* In binary fractions, so that both simulations round alike. */
static double linear_seconds(const void *prices, const sw_step_work *work)
{
    (void)prices;
    return 1 + work->prefilled / 8 + work->decoded / 4;
}

static double a_byte_each(const void *prices, double positions)
{
    (void)prices;
    return positions;
}

static const sw_scheduler roomy = {one_second, a_byte_each, NULL, 1,        1 << 20,
                                   1 << 30,    1e18,        true, .gain = 1};

static sw_served_request *arrivals(sw_arena *arena, int count, double rate, int longest,
                                   uint64_t seed)
{
    sw_served_request *all = SW_NEW(arena, sw_served_request, count);
    sw_random random = {seed};
    double now = 0;
    for (int i = 0; i < count; i++) {
        now -= log1p(-sw_random_unit(&random)) / rate;
        all[i].arrival = now;
        all[i].prompt = 1 + (int32_t)sw_random_below(&random, 40);
        all[i].output = 1 + (int32_t)sw_random_below(&random, longest);
    }
    return all;
}

static double mean_stay(const sw_served_request *all, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += all[i].last - all[i].arrival;
    return sum / count;
}

/* A request takes a step for each token, so its service is uniform from 1 to `longest`. */
static void one_at_a_time_waits_as_pollaczek_and_khinchine_say(void **state)
{
    enum { COUNT = 100000 };
    sw_scheduler how = roomy;
    how.most_sequences = 1;
    for (int longest = 1; longest <= 9; longest += 8) {
        const double load = 0.7, mean = (longest + 1) / 2.0, square = mean * (2 * longest + 1) / 3,
                     rate = load / mean, wanted = mean + rate * square / (2 * (1 - load));
        sw_served_request *all = arrivals(*state, COUNT, rate, longest, 1);
        sw_simulate_batching(*state, &how, all, COUNT, 0);
        assert_true(fabs(mean_stay(all, COUNT) / wanted - 1) < 0.03);
    }
}

/* With no limit, a request waits only for the step under way: half of one. */
static void those_in_flight_are_the_rate_times_the_stay(void **state)
{
    enum { COUNT = 20000, LONGEST = 199 };
    sw_served_request *all = arrivals(*state, COUNT, 3, LONGEST, 2);
    const sw_batching_totals totals = sw_simulate_batching(*state, &roomy, all, COUNT, 0);
    const double stay = mean_stay(all, COUNT);
    assert_true(fabs(stay / 100.5 - 1) < 0.01);
    assert_true(fabs(totals.residence / all[COUNT - 1].arrival / (3 * stay) - 1) < 0.02);
}

static void a_closed_loop_ends_as_many_as_its_concurrency_in_each_stay(void **state)
{
    enum { COUNT = 20000, CONCURRENCY = 24 };
    sw_scheduler how = roomy;
    how.step_seconds = linear_seconds;
    how.most_sequences = 7;
    how.ranks = 2;
    sw_served_request *all = arrivals(*state, COUNT, 1, 30, 3);
    sw_simulate_batching(*state, &how, all, COUNT, CONCURRENCY);
    assert_true(fabs(COUNT / all[COUNT - 1].last * mean_stay(all, COUNT) / CONCURRENCY - 1) < 0.01);
}

static void drafts_and_a_prefix_save_their_share_of_the_steps(void **state)
{
    sw_served_request only = {0, 1000, 101};
    sw_scheduler how = roomy;
    how.most_tokens = 100;
    how.prefix = 640;
    how.gain = 2.5;
    sw_simulate_batching(*state, &how, &only, 1, 0);
    assert_true(only.first == 4 && only.last == 4 + 40);
}

enum { FEW = 60 };

typedef struct {
    const sw_scheduler *how;
    sw_served_request *all;
    int made[FEW], left[FEW];
    int queue[FEW], waiting, running[FEW], count, preemptions;
} plain;

/* With so many more tokens for each that runs. */
static double plain_bytes(const plain *p, int filling, int decoding)
{
    double bytes = 0;
    for (int k = 0; k < p->count; k++) {
        const int i = p->running[k];
        bytes += p->all[i].prompt + p->made[i] + (p->left[i] ? filling : decoding);
    }
    return bytes;
}

static void plain_step(plain *p, double *now)
{
    const int before = p->preemptions;
    bool decodes[FEW] = {0}, ends_prompt[FEW] = {0};
    sw_step_work work = {0};
    while (p->count > 1 && plain_bytes(p, 0, 1) > p->how->room) {
        const int i = p->running[--p->count];
        for (int k = p->waiting++; k; k--)
            p->queue[k] = p->queue[k - 1];
        p->queue[0] = i;
        p->left[i] = p->all[i].prompt + p->made[i];
        p->preemptions++;
    }
    for (int k = 0; k < p->count; k++)
        work.decoded += decodes[p->running[k]] = !p->left[p->running[k]];
    int budget = (int)p->how->most_tokens - (p->how->mixes ? (int)work.decoded : 0);
    for (int k = 0; budget > 0; k++) {
        if (k == p->count) {
            const int next = p->queue[0];
            if (!p->waiting || before != p->preemptions || p->count == p->how->most_sequences ||
                (p->count && plain_bytes(p, 1, 1) + p->left[next] + 1 > p->how->room))
                break;
            p->running[p->count++] = next;
            p->waiting--;
            for (int j = 0; j < p->waiting; j++)
                p->queue[j] = p->queue[j + 1];
        }
        const int i = p->running[k], chunk = SW_MIN(p->left[i], budget);
        p->left[i] -= chunk;
        budget -= chunk;
        work.prefilled += chunk;
        ends_prompt[i] = chunk && !p->left[i];
    }
    work.decoded *= p->how->mixes || work.prefilled == 0;
    *now += linear_seconds(NULL, &work);
    int kept = 0;
    for (int k = 0; k < p->count; k++) {
        const int i = p->running[k];
        if ((ends_prompt[i] || (decodes[i] && work.decoded > 0)) && !p->made[i]++)
            p->all[i].first = *now;
        p->all[i].last = *now;
        if (p->made[i] < p->all[i].output)
            p->running[kept++] = i;
    }
    p->count = kept;
}

static int simulate_plainly(const sw_scheduler *how, sw_served_request *all)
{
    plain p = {how, all};
    double now = 0;
    for (int next = 0; next < FEW || p.waiting || p.count; plain_step(&p, &now)) {
        now = p.waiting || p.count ? now : fmax(now, all[next].arrival);
        for (; next < FEW && all[next].arrival <= now; next++) {
            p.left[next] = all[next].prompt;
            p.queue[p.waiting++] = next;
        }
    }
    return p.preemptions;
}

static void every_token_comes_when_a_plain_simulation_has_it(void **state)
{
    int preemptions = 0;
    for (int seed = 0; seed < 200; seed++) {
        sw_scheduler how = {
            linear_seconds,          a_byte_each, NULL,     1, 2 + seed % 9, 12 + 7 * (seed % 5),
            160.5 + 40 * (seed % 7), seed % 2,    .gain = 1};
        sw_served_request *found =
                              arrivals(*state, FEW, 0.002 * (1 + seed % 23), 120, (uint64_t)seed),
                          *wanted = sw_copy(*state, found, FEW, sizeof *found);
        const sw_batching_totals totals = sw_simulate_batching(*state, &how, found, FEW, 0);
        assert_int_equal(totals.preemptions, simulate_plainly(&how, wanted));
        assert_true(totals.most_cached <= how.room);
        for (int i = 0; i < FEW; i++)
            assert_true(fabs(found[i].first - wanted[i].first) +
                            fabs(found[i].last - wanted[i].last) <
                        1e-6);
        preemptions += (int)totals.preemptions;
    }
    assert_true(preemptions > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(one_at_a_time_waits_as_pollaczek_and_khinchine_say),
        ARENA_TEST(those_in_flight_are_the_rate_times_the_stay),
        ARENA_TEST(a_closed_loop_ends_as_many_as_its_concurrency_in_each_stay),
        ARENA_TEST(drafts_and_a_prefix_save_their_share_of_the_steps),
        ARENA_TEST(every_token_comes_when_a_plain_simulation_has_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
