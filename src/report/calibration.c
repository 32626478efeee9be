#include "report/calibration.h"

#include <math.h>
#include <stdlib.h>

#include "base/units.h"

enum { MOST_LISTED = 200 };

/* A fit that leaves more error than this has not found the machine. */
#define DOUBTFUL_ERROR 0.25

void sw_write_calibration(sw_text *out, const sw_cluster *cluster, int threads, const char *path)
{
    sw_arena *arena = out->arena;
    const sw_network *network = &cluster->network;
    sw_text_add(out, "Cluster\t%s, with --threads %d\n", sw_cluster_text(arena, cluster), threads);
    sw_text_add(out, "Memory\t%s a device, at %.3g GB/s\n",
                sw_show_bytes(arena, cluster->memory_limit), network->memory_bandwidth / 1e9);
    sw_text_add(out, "GFLOP/s\t%.0f in products, %.0f in attention, %.0f otherwise\n",
                cluster->matrix_flops_32 / 1e9, cluster->attention_flops_32 / 1e9,
                cluster->vector_flops / 1e9);
    for (int i = 0; i < network->level_count; i++)
        if (network->level[i].devices > 1)
            sw_text_add(out, "%s\t%.3g GB/s, %s a round\n", i ? "Between nodes" : "Inside a node",
                        network->level[i].bandwidth / 1e9,
                        sw_show_seconds(arena, network->level[i].latency));
    sw_text_add(out, "Wrote\t%s\n", path);
}

static double error_of(const sw_cluster *cluster, const sw_timing *timing)
{
    return sw_timing_predicted(cluster, timing) / timing->seconds - 1;
}

static void write_timing(sw_text *out, const sw_timing *t, const sw_cluster *before,
                         const sw_cluster *after)
{
    sw_arena *arena = out->arena;
    sw_text_add(out, "%s\t%s\t%s%s\t\r%s", sw_timed_kind_names[t->kind],
                t->kernel_count ? sw_dtype_name(t->kernel->dtype) : "", t->sizes,
                t->kernel_count && !t->kernel->is_burst ? ", sustained" : "",
                sw_show_seconds(arena, t->seconds));
    for (int is_after = 0; is_after < 2; is_after++)
        sw_text_add(out, "\t\r%s\t\r%+.0f%%",
                    sw_show_seconds(arena, sw_timing_predicted(is_after ? after : before, t)),
                    100 * error_of(is_after ? after : before, t));
    sw_text_add(out, "\n");
}

typedef struct {
    int count;
    double median, high; /* of the errors' sizes; 9 in 10 are below `high` */
} spread;

static spread spread_of(sw_arena *arena, const sw_timings *timings, sw_timed_kind kind,
                        const sw_cluster *cluster)
{
    double *sizes = SW_NEW(arena, double, timings->rows.count);
    int count = 0;
    for (const sw_timing *t = timings->rows.at; t < timings->rows.at + timings->rows.count; t++)
        if (t->kind == kind)
            sizes[count++] = fabs(error_of(cluster, t));
    qsort(sizes, (size_t)count, sizeof *sizes, sw_ascending);
    return (spread){count, sizes[count / 2], sizes[(int)(0.9 * count)]};
}

void sw_write_fit(sw_text *out, const sw_timings *timings, const sw_cluster *before,
                  const sw_cluster *after)
{
    sw_strings doubtful = {0};
    if (timings->rows.count <= MOST_LISTED) {
        sw_text_add(out, "Timing\t\t\t\rMeasured\t\rPredicted\t\t\rFitted\n");
        for (int i = 0; i < timings->rows.count; i++)
            write_timing(out, &timings->rows.at[i], before, after);
        sw_text_add(out, "\n");
    }
    sw_text_add(out,
                "Error\t\rTimings\t\rPredicted, median\t\r9 in 10\t\rFitted, median\t\r9 in 10\n");
    for (sw_timed_kind kind = 0; kind < SW_TIMED_KINDS; kind++) {
        const spread old = spread_of(out->arena, timings, kind, before),
                     now = spread_of(out->arena, timings, kind, after);
        if (old.count)
            sw_text_add(out, "%s\t\r%d\t\r%.0f%%\t\r%.0f%%\t\r%.0f%%\t\r%.0f%%\n",
                        sw_timed_kind_names[kind], old.count, 100 * old.median, 100 * old.high,
                        100 * now.median, 100 * now.high);
        if (now.median > DOUBTFUL_ERROR)
            SW_PUSH(out->arena, doubtful, sw_timed_kind_names[kind]);
    }
    if (doubtful.count)
        sw_text_add(out,
                    "\nWarning: the fit is poor for %s. Something else may have been running, or "
                    "--cluster may be another kind of machine.\n",
                    sw_join(out->arena, &doubtful, ", "));
}

void sw_write_correction(sw_text *out, double seconds_before, double seconds_after, double factor)
{
    sw_text_add(out, "Predicted\t%s\nCorrected\t%s, with every kernel %.3f times as long\n",
                sw_show_seconds(out->arena, seconds_before),
                sw_show_seconds(out->arena, seconds_after), factor);
}
