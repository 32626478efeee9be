/* sw_calibrate: measures the machines that it runs on, and describes them as a cluster file. */
#include <stdio.h>
#include <stdlib.h>

#include "api/ranks.h"
#include "base/file.h"
#include "cpu/runtime/launch.h"
#include "cpu/runtime/measure.h"
#include "report/calibration.h"

typedef struct {
    const char *path;
    const sw_options *options;
} calibrate_args;

/* Timings are good for three digits at best. */
static void round_reals(json_t *value)
{
    char digits[32];
    (void)snprintf(digits, sizeof digits, "%.3g", json_real_value(value));
    json_real_set(value, strtod(digits, NULL));
    for (size_t i = 0; i < json_array_size(value); i++)
        round_reals(json_array_get(value, i));
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at))
        round_reals(json_object_iter_value(at));
}

static sw_status start_ranks(sw_text *out, int devices, const calibrate_args *args, sw_error *err)
{
    sw_strings words = {0};
    SW_PUSH(out->arena, words, "calibrate");
    for (int i = 0; i < args->options->run.flags.count; i++)
        SW_PUSH(out->arena, words, args->options->run.flags.at[i]);
    if (args->path)
        SW_PUSH(out->arena, words, sw_format(out->arena, "-o=%s", args->path));
    return sw_launch(out, devices, &words, err);
}

static sw_status calibrate(sw_text *out, sw_world *world, const void *context, sw_error *err)
{
    const calibrate_args *args = context;
    int threads = sw_options_threads(args->options, world), devices = world->place.size;
    sw_cluster cluster;
    if (args->options->plan.cluster) {
        SW_TRY(sw_plan_options_cluster(&cluster, out->arena, &args->options->plan, err));
        devices = sw_network_devices(&cluster.network);
    }
    if (devices != world->place.size)
        return sw_launched_as().size
                   ? sw_fail(err, SW_EINPUT,
                             "the launcher decides the ranks, so leave out --devices")
                   : start_ranks(out, devices, args, err);
    SW_TRY(sw_measure_cluster(&cluster, out->arena, world, threads, err));
    json_t *root = sw_json_own(out->arena, sw_cluster_to_json(out->arena, &cluster));
    round_reals(root);
    const char *text = sw_json_text(out->arena, root, 2);
    if (!args->path) {
        sw_text_add(out, "%s", text);
        return SW_OK;
    }
    sw_write_calibration(out, &cluster, threads, args->path);
    return sw_world_agree(
        world, world->place.rank ? SW_OK : sw_file_replace(out->arena, args->path, text, err), 0,
        err);
}

sw_status sw_calibrate(char **out, const char *path, const sw_options *options, sw_error *err)
{
    return sw_return_from_ranks(out, calibrate, &(calibrate_args){path, options}, err);
}
