/* The `serve` command: plans a decoder's service. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    const char *output = args->flag[FLAG_OUTPUT];
    const sw_status status = output ? sw_options_set(args->options, "output", output, err) : SW_OK;
    return status != SW_OK ? status : sw_serve_file(out, args->operand[0], args->options, err);
}

const command serve_command = {
    "serve",
    "MODEL",
    "Find how to serve a decoder: within limits on latency, under a load, or for one batch.",
    1,
    1,
    "--cluster --memory --dim --value --dtype --weights --cache --generate --concurrency --rate "
    "--trace --ttft --itl --goal --prefix --speculate --imbalance --for --recipe --mesh --pin "
    "--price --seed -o --json",
    "llama.onnx --cluster h100:8 --dim sequence=2048 --generate 256 --ttft 1s --itl 25ms --for "
    "vllm",
    run};
