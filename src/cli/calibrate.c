/* The `calibrate` command: measures this machine, and writes a cluster file. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    if (args->flag[FLAG_GPU])
        return usage_error(
            err, "--gpu needs PyTorch: use the command that comes with the Python package");
    return sw_calibrate(out, args->flag[FLAG_OUTPUT], args->options, err);
}

const command calibrate_command = {
    "calibrate",
    "",
    "Measure CPUs or a GPU, or fit to your timings, and write a cluster file.",
    0,
    0,
    "--devices --threads --cluster --gpu --measured --step -o",
    "--devices 4 -o cluster.json",
    run};
