/* The `sweep` command: plans on ever more devices, to find the fewest that fit. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    return sw_sweep_file(out, args->operand[0], args->options, err);
}

const command sweep_command = {
    "sweep",
    "MODEL",
    "Plan on ever more of a cluster, and find the fewest devices that fit.",
    1,
    1,
    "--cluster --memory --dim --value --dtype --document --train --loss --freeze --imbalance "
    "--lora --weights --optimizer --offload --host-memory "
    "--search --time-limit --tokens --price --days --report --json",
    "llama.onnx --cluster h100:8x8 --dim batch=64 --dim sequence=4096 --train",
    run};
