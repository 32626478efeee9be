/* The `serve` command: plans a decoder's prefill and decode steps. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    return sw_serve_file(out, args->operand[0], args->options, err);
}

const command serve_command = {
    "serve",
    "MODEL",
    "Plan a decoder's prefill and decode steps, and find the largest batch.",
    1,
    1,
    "--cluster --memory --dim --value --dtype --weights --generate --goal --mesh --pin --json",
    "llama.onnx --cluster h100:8 --dim sequence=2048 --generate 256 --goal throughput",
    run};
