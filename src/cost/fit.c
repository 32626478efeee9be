/* Gauss-Newton on the logarithms of the constants and of the times, reweighted at each step. */
#include "cost/fit.h"

#include <math.h>
#include <string.h>

#include "cost/presets.h"

/* What it costs to move a constant by a factor of e, beside a timing that is off by that factor. */
#define LOOSE 0.02
#define FIRM 0.5
#define VERY_FIRM 5 /* or one protocol takes the place of another */

#define NOISE 0.03 /* an error below this counts as its square */
#define NUDGE 0.02 /* wide enough to see past a roofline's corner */

typedef struct {
    size_t offset;
    double stiffness, least, most;
    int after; /* it moves with the constant so many places before it, and then by itself; or 0 */
} constant;

// clang-format off
#define RATE(member, stiffness, after) {offsetof(sw_cluster, member), stiffness, 1e6, 1e20, after}
#define LATENCY(member, stiffness, after) {offsetof(sw_cluster, member), stiffness, 1e-12, 0.1, after}
#define CORRECTION(member, most) {offsetof(sw_cluster, member), FIRM, 1e-3, most}
#define LEVEL(i) {                                                                                 \
    RATE(network.level[i].bandwidth, LOOSE, 0),                                                    \
    RATE(network.level[i].switch_reduction, LOOSE, 1),                                             \
    RATE(network.level[i].ll.bandwidth, VERY_FIRM, 2),                                             \
    RATE(network.level[i].ll128.bandwidth, VERY_FIRM, 3),                                          \
    LATENCY(network.level[i].latency, LOOSE, 0),                                                   \
    LATENCY(network.level[i].hop_latency, FIRM, 1),                                                \
    LATENCY(network.level[i].ll.hop_latency, VERY_FIRM, 1),                                        \
    LATENCY(network.level[i].ll128.hop_latency, VERY_FIRM, 2)}
// clang-format on

static const constant of_kernels[] = {
    RATE(matrix_flops_16, LOOSE, 0),
    RATE(matrix_flops_8, LOOSE, 1),
    RATE(matrix_flops_32, LOOSE, 2),
    RATE(attention_flops_16, LOOSE, 3),
    RATE(attention_flops_32, LOOSE, 1),
    RATE(network.memory_bandwidth, LOOSE, 0),
    LATENCY(network.launch_latency, LOOSE, 0),
    LATENCY(kernels.depth_latency, FIRM, 0),
    LATENCY(kernels.quantise_latency, FIRM, 0),
    LATENCY(kernels.attention_latency, FIRM, 0),
    LATENCY(kernels.decoding_latency, FIRM, 1),
    CORRECTION(matrix_stall, 1),
    CORRECTION(kernels.attention_stall, 1),
    CORRECTION(kernels.quantise_bytes, 100),
    CORRECTION(kernels.attention_row_keys, 1e4),
    CORRECTION(kernels.attention_softmax, 1e3),
    CORRECTION(kernels.attention_idle_rows, 1e5),
    CORRECTION(kernels.attention_backward, 10),
    {offsetof(sw_cluster, burst_gain), LOOSE / 10, 1e-3, 2}, /* last, so that it can be left out */
};
static const constant of_experts[] = {
    LATENCY(kernels.grouped_latency, FIRM, 0),
    CORRECTION(kernels.grouped_loss, 10),
    CORRECTION(kernels.routing_bytes, 100),
    CORRECTION(kernels.grouped_idle_rows, 1e3),
};
static const constant of_node[] = LEVEL(0), of_network[] = LEVEL(1);

enum { MOST = SW_COUNT(of_kernels), MOST_STEPS = 60, MOST_HALVINGS = 8 };
_Static_assert(SW_COUNT(of_node) <= MOST, "a problem's arrays hold its constants");

typedef struct {
    sw_cluster start;
    const constant *constants;
    int count;
    SW_VEC(const sw_timing *) timings;
} problem;

/* `change` has the logarithm of each constant's own factor. */
static sw_cluster changed(const problem *p, const double *change)
{
    sw_cluster cluster = p->start;
    double total[MOST];
    for (int i = 0; i < p->count; i++) {
        const constant *c = &p->constants[i];
        double *value = (double *)((char *)&cluster + c->offset);
        total[i] = change[i] + (c->after ? total[i - c->after] : 0);
        if (*value > 0 && total[i] != 0)
            *value = fmin(fmax(*value * exp(total[i]), c->least), c->most);
    }
    return cluster;
}

static double error_of(const sw_cluster *cluster, const sw_timing *timing)
{
    return log(sw_timing_predicted(cluster, timing) / timing->seconds);
}

static double loss(const problem *p, const double *change)
{
    const sw_cluster cluster = changed(p, change);
    double sum = 0;
    for (int row = 0; row < p->timings.count; row++)
        sum += hypot(error_of(&cluster, p->timings.at[row]), NOISE);
    for (int i = 0; i < p->count; i++)
        sum += p->constants[i].stiffness * change[i] * change[i] / 2;
    return sum;
}

/* Gauss-Jordan. The matrix is positive definite, so no pivot is 0. */
static void solve(double *out, const problem *p, double (*system)[MOST + 1])
{
    for (int pivot = 0; pivot < p->count; pivot++)
        for (int i = 0; i < p->count; i++) {
            const double times = i == pivot ? 0 : system[i][pivot] / system[pivot][pivot];
            for (int j = pivot; j <= MOST; j++)
                system[i][j] -= times * system[pivot][j];
        }
    for (int i = 0; i < p->count; i++)
        out[i] = system[i][MOST] / system[i][i];
}

static void find_step(double *out, const problem *p, const double *change)
{
    const sw_cluster now = changed(p, change);
    sw_cluster nudged[MOST][2];
    double system[MOST][MOST + 1] = {{0}}, trial[MOST];
    for (int i = 0; i < p->count; i++) {
        for (int side = 0; side < 2; side++) {
            memcpy(trial, change, sizeof trial);
            trial[i] += side ? NUDGE : -NUDGE;
            nudged[i][side] = changed(p, trial);
        }
        system[i][i] = p->constants[i].stiffness;
        system[i][MOST] = -p->constants[i].stiffness * change[i];
    }
    for (int row = 0; row < p->timings.count; row++) {
        const sw_timing *timing = p->timings.at[row];
        const double error = error_of(&now, timing), weight = 1 / hypot(error, NOISE);
        double slope[MOST + 1] = {[MOST] = -error};
        for (int i = 0; i < p->count; i++)
            slope[i] =
                (error_of(&nudged[i][1], timing) - error_of(&nudged[i][0], timing)) / (2 * NUDGE);
        for (int i = 0; i < p->count; i++)
            for (int j = 0; j <= MOST && slope[i] != 0; j++)
                system[i][j] += weight * slope[i] * slope[j];
    }
    solve(out, p, system);
}

/* Moves along the step as far as lowers the loss, and by at most a factor of e. */
static bool descend(double *change, const problem *p, const double *step)
{
    const double before = loss(p, change);
    double longest = 1, trial[MOST] = {0};
    for (int i = 0; i < p->count; i++)
        longest = fmax(longest, fabs(step[i]));
    for (int halvings = 0; halvings < MOST_HALVINGS; halvings++) {
        for (int i = 0; i < p->count; i++)
            trial[i] = change[i] + ldexp(step[i] / longest, -halvings);
        if (loss(p, trial) < before * (1 - 1e-7)) {
            memcpy(change, trial, sizeof trial);
            return true;
        }
    }
    return false;
}

/* Only both kinds of timing tell a burst's gain from the rate itself. */
static bool has_bursts_and_long_runs(const sw_timings *timings)
{
    bool has[2] = {false, false};
    for (const sw_timing *t = timings->rows.at; t < timings->rows.at + timings->rows.count; t++)
        has[t->kernel->is_burst] |= t->kind == SW_TIMED_MATMUL || t->kind == SW_TIMED_ATTENTION;
    return has[0] && has[1];
}

/* Each stage has its own timings and constants, and takes those before it as given. Libraries
 * differ most in experts, and that must not move the rates. */
typedef enum { KERNELS, EXPERTS, NODE, NETWORK } stage;

static stage stage_of(const sw_cluster *cluster, const sw_timing *timing)
{
    if (timing->kind < SW_TIMED_ALL_REDUCE)
        return timing->kind == SW_TIMED_EXPERTS ? EXPERTS : KERNELS;
    return sw_timing_nodes(&cluster->network, timing) > 1 ? NETWORK : NODE;
}

static void fit(sw_cluster *cluster, sw_arena *scratch, const constant *constants, int count,
                const sw_timings *timings, stage wanted)
{
    problem p = {*cluster, constants, count};
    double change[MOST] = {0}, step[MOST];
    for (const sw_timing *t = timings->rows.at; t < timings->rows.at + timings->rows.count; t++)
        if (stage_of(cluster, t) == wanted)
            SW_PUSH(scratch, p.timings, t);
    for (int i = 0; i < MOST_STEPS; i++) {
        find_step(step, &p, change);
        if (!descend(change, &p, step))
            break;
    }
    *cluster = changed(&p, change);
}

void sw_fit_cluster(sw_cluster *cluster, sw_arena *scratch, const sw_timings *timings)
{
    fit(cluster, scratch, of_kernels, SW_COUNT(of_kernels) - !has_bursts_and_long_runs(timings),
        timings, KERNELS);
    fit(cluster, scratch, of_experts, SW_COUNT(of_experts), timings, EXPERTS);
    fit(cluster, scratch, of_node, SW_COUNT(of_node), timings, NODE);
    fit(cluster, scratch, of_network, SW_COUNT(of_network), timings, NETWORK);
    if (timings->device)
        cluster->device = timings->device;
    if (timings->memory > 0)
        cluster->memory_limit = floor(timings->memory * (1 - SW_MEMORY_RESERVE));
}
