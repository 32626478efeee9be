/* The `calibrate` command: measures this machine, and writes a cluster file. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    return sw_calibrate(out, args->flag[FLAG_OUTPUT], args->options, err);
}

const command calibrate_command = {
    "calibrate",
    "",
    "Measure this machine, or those of mpirun, and write a cluster file.",
    0,
    0,
    "--devices --threads -o",
    "--devices 4 -o cluster.json",
    run};
