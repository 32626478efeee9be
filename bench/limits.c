/* Measures this machine's roofline: limits THREADS READ WRITTEN.
 *
 * Prints the peak of multiply-adds in FLOP/s, and the median seconds of a loop that only reads and
 * writes that many bytes. bench/kernels.py builds it for the CPU at hand. */
#define _DEFAULT_SOURCE /* NOLINT(bugprone-reserved-identifier): for huge pages */
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "cpu/routines/vector.h"

enum { CHAINS = 12, STEPS = 1 << 19, HUGE_PAGE = 2 << 20, STRIDE = 4 };
enum { FEWEST_TRIALS = 9, MOST_TRIALS = 255 };
#define SECONDS_TO_STREAM 0.05

/* Each thread has `read` vectors to read and `written` to write. */
typedef struct {
    sw_vector *memory;
    long threads, read, written;
} traffic;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void multiply_and_add(float x)
{
    sw_vector sum[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sum[i] = sw_splat(x + (float)i);
    for (int step = 0; step < STEPS; step++) {
        SW_UNROLL
        for (int i = 0; i < CHAINS; i++) {
            sw_vector next = sum[i] * x + x;
            SW_PIN(next);
            sum[i] = next;
        }
    }
}

static double peak_flops(long threads)
{
    double least = INFINITY;
    for (int trial = 0; trial < FEWEST_TRIALS; trial++) {
        const double start = now();
#pragma omp parallel for num_threads(threads)
        for (long t = 0; t < threads; t++)
            multiply_and_add(1.0f / (float)(threads + 1));
        least = fmin(least, now() - start);
    }
    return 2.0 * CHAINS * SW_LANES * STEPS * (double)threads / least;
}

/* Reads one stream or several at once, and spreads the writes among the reads. */
static void stream(sw_vector *into, long written, const sw_vector *from, long read, bool is_one)
{
    const long each = read / STRIDE, writes = written / STRIDE;
    const long apart = is_one ? 1 : each, step = is_one ? STRIDE : 1;
    for (long i = 0, at = 0, due = 0; i < each; i++) {
        sw_vector sum = {0};
        SW_UNROLL
        for (int s = 0; s < STRIDE; s++)
            sum += from[s * apart + i * step];
        SW_PIN(sum);
        if ((due += writes) < each)
            continue;
        SW_UNROLL
        for (int s = 0; s < STRIDE; s++)
            into[at++] = sum;
        due -= each;
    }
}

static int by_size(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median_seconds(const traffic *x, bool is_one)
{
    sw_vector *results = x->memory + x->threads * x->read;
    const double end = now() + SECONDS_TO_STREAM;
    double seconds[MOST_TRIALS];
    size_t count = 0;
    while (count < FEWEST_TRIALS || (count < MOST_TRIALS && now() < end)) {
        const double start = now();
#pragma omp parallel for num_threads(x->threads)
        for (long t = 0; t < x->threads; t++)
            stream(results + t * x->written, x->written, x->memory + t * x->read, x->read, is_one);
        seconds[count++] = now() - start;
    }
    qsort(seconds, count, sizeof *seconds, by_size);
    return seconds[count / 2];
}

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    const long threads = strtol(argv[1], NULL, 10), share = threads * (long)sizeof(sw_vector);
    const long read = strtol(argv[2], NULL, 10) / share,
               written = strtol(argv[3], NULL, 10) / share;
    const size_t bytes = (size_t)((read + written) * share / HUGE_PAGE + 1) * HUGE_PAGE;
    const traffic x = {aligned_alloc(HUGE_PAGE, bytes), threads, read, written};
    if (!x.memory)
        return 3;
    madvise(x.memory, bytes, MADV_HUGEPAGE);
    memset(x.memory, 0, bytes);
    printf("%g ", peak_flops(threads));
    printf("%g\n", fmin(median_seconds(&x, true), median_seconds(&x, false)));
    free(x.memory);
    return 0;
}
