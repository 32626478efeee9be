/* The `run` command: runs or trains a model on CPU ranks. */
#include "cli.h"

static sw_status run(char **out, const arguments *args, sw_error *err)
{
    return sw_run_file(out, args->operand[0], args->flag[FLAG_PLAN], args->options, err);
}

const command run_command = {
    "run",
    "MODEL",
    "Run or train a model on CPUs, on as many ranks as its plan has.",
    1,
    1,
    "--plan --inputs --outputs --dtype --document --train --loss --freeze --steps --optimizer "
    "--learning-rate --threads --overlap --repeat --json",
    "model.onnx --plan plan.json --inputs in --outputs out",
    run};
