/* Parses a command's flags and operands, and prints its help. */
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "suggest.h"

typedef struct {
    const char *name, *value, *meaning;
    const char *command; /* the one for which it has this meaning; or NULL for all others */
} flag;

/* The first row that suits a command counts. */
static const flag flags[] = {
    [FLAG_OUTPUT] = {"-o", "FILE", "write the result to this file"},
    [FLAG_PLAN] = {"--plan", "PLAN", "a plan file for the model"},
    [FLAG_RESHAPE] = {"--reshape", "SHAPE", "the shape that TO is a layout of"},
    [FLAG_EMIT] = {"--emit", "DIR", "write the kernels' source into this folder"},
    [FLAG_LANGUAGE] = {"--target", "TARGET", "c, the default; or triton, as a GPU runs them"},
    [FLAG_TARGET] = {"--to", "TARGET",
                     "a target of --for; or mindspore, onnx, trace, html or iopddl"},
    [FLAG_GPU] = {"--gpu", NULL, "time this machine's GPU with PyTorch, and fit to that"},
    {"--json", NULL, "print the figures as one JSON object"},
    {"--rounds", NULL, "show the recursive search's reduced graph and each round's cuts"},
    {"--measured", "FILE", "fit to this output of nccl-tests, or file of timings (repeatable)"},
    {"--step", "PLAN=SECONDS", "scale the rates so that the plan's step takes this long"},
    {"--cluster", "CLUSTER", "the preset or file that --gpu and --measured start from",
     "calibrate"},
    {"--cluster", "CLUSTER", "DEVICE:N, DEVICE:NODESxN or a file, such as h100:8 or tpu-v5p:256"},
    {"--devices", "N", "this many CPU devices"},
    {"--memory", "SIZE", "what one device may use, such as 70GiB"},
    {"--host-memory", "SIZE", "what --offload may use on one node's host, such as 120GiB"},
    {"--dim", "NAME=N", "bind a symbolic size; batch is the global batch (repeatable)"},
    {"--value", "NAME=NUMBER", "fix a scalar input that picks a branch or a size (repeatable)"},
    {"--dtype", "TYPE", "take float tensors to be of this type, such as bf16; or fp8 products"},
    {"--document", "LENGTH", "sequences are packed: attention stays within runs of this length"},
    {"--train", NULL, "include the gradients and the optimizer's update"},
    {"--loss", "LOSS", "an output's name, or cross-entropy"},
    {"--imbalance", "FACTOR",
     "the busiest device's share of the experts' tokens, over the mean (1)"},
    {"--freeze", "GLOB", "leave these parameters out of training (repeatable)"},
    {"--lora", "RANK[:GLOB,...]",
     "train only adapters, on these linear layers or all but the head"},
    {"--weights", "TYPE", "store frozen layers as bf16, f16, fp8, int8, int4, nf4, mxfp4 or nvfp4"},
    {"--offload", "KIND,...", "allow the optimizer, parameters or activations on the host"},
    {"--mesh", "AXES", "named axes from major to minor, such as dp=2,tp=4"},
    {"--pin", "GLOB=LAYOUT", "fix a layout, such as '*.q_proj.weight=tp,_' (repeatable)"},
    {"--recipe", "KEY=VALUE,...", "price a hand layout of dp, tp, pp and ep", "serve"},
    {"--for", "ENGINE", "vllm (the default under a load), sglang or trtllm", "serve"},
    {"--price", "MONEY", "of one device for an hour, to give that of a million tokens", "serve"},
    {"--seed", "N", "for the load", "serve"},
    {"--recipe", "KEY=VALUE,...", "price a hand layout, such as dp=4,tp=8,pp=2,zero=1"},
    {"--for", "TARGET",
     "keep to torch, transformers, jax, megatron, torchtitan, deepspeed or accelerate"},
    {"--search", "METHOD", "best (the default), or recursive, which is quicker", "sweep"},
    {"--search", "METHOD", "best (the default), recursive (quick), propagate (pins) or random"},
    {"--allow-bf16", NULL, "with --dtype fp8, keep each product in bf16 where that is faster"},
    {"--top", "N", "also list the best plan on each of the N best meshes"},
    {"--seed", "N", "for random plans and values"},
    {"--time-limit", "SECONDS", "stop searching after about this long"},
    {"--tokens", "COUNT", "also give the days that so many tokens take, such as 15T"},
    {"--price", "MONEY", "of one device for an hour; with --tokens, also give the cost"},
    {"--days", "DAYS", "with --tokens, name the cheapest size that meets this deadline"},
    {"--report", "FILE", "with --tokens, plot each size's cost against its days in this web page"},
    {"--dump", "DIR", "for contributors: write the graph after each pass, and the program"},
    {"--generate", "N", "decode steps after each prompt; 128 by default"},
    {"--goal", "GOAL", "latency (the default), or throughput, which also chooses the batch"},
    {"--cache", "TYPE", "of the keys and values, such as fp8; by default the model's"},
    {"--concurrency", "N", "the load: so many requests in flight, each followed by another"},
    {"--rate", "R", "the load: requests a second, at random; finds the fewest devices"},
    {"--trace", "FILE", "the load: requests' times and lengths, in CSV or JSON Lines"},
    {"--ttft", "TIME", "the limit on the median time to the first token, such as 1s"},
    {"--itl", "TIME", "the limit on the median time between tokens, such as 25ms"},
    {"--prefix", "N", "all prompts start with the same N tokens, which are cached"},
    {"--speculate", "N:SHARE", "draft N tokens a step, each accepted at this rate, such as 3:0.7"},
    {"--inputs", "DIR", "the folder of input_0.pb, input_1.pb and so on"},
    {"--expect", "DIR", "the folder of output_N.pb for --inputs; by default the same"},
    {"--outputs", "DIR", "where to write output_N.pb, and grad_N.pb or trained.onnx"},
    {"--steps", "N", "train for N steps, and save the weights"},
    {"--optimizer", "NAME", "adamw (the default) or sgd", "run"},
    {"--optimizer", "NAME", "adamw (the default), adamw-bf16, adamw-8bit, sgd, adafactor or muon"},
    {"--learning-rate", "RATE", "0.001 by default"},
    {"--threads", "N", "with --time-limit; by default one for each core, up to 8", "solve"},
    {"--overlap", NULL, "run collectives on a thread of their own, beside the kernels"},
    {"--threads", "N", "for each process; by default its share of the cores"},
    {"--repeat", "N", "run the step N times, and report the median time"},
};

sw_status usage_error(sw_error *err, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    (void)vsnprintf(err->message, sizeof err->message, format, values);
    va_end(values);
    return SW_EINPUT;
}

static const flag *find_flag(const command *cmd, const char *word, size_t length)
{
    for (const flag *at = flags; at < flags + sizeof flags / sizeof *flags; at++)
        if (strlen(at->name) == length && !strncmp(at->name, word, length) &&
            (!at->command || !strcmp(at->command, cmd->name)))
            return at;
    return NULL;
}

static bool takes(const command *cmd, const flag *wanted)
{
    for (const char *at = cmd->flags; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (find_flag(cmd, at, length) == wanted)
            return true;
        at += length;
    }
    return false;
}

void print_help(const command *cmd)
{
    printf("%s\n\nusage: shardwright %s %s%s\n\n", cmd->purpose, cmd->name, cmd->operands,
           *cmd->flags ? " [FLAGS]" : "");
    for (const char *at = cmd->flags; *at; at += strspn(at, " ")) {
        const flag *f = find_flag(cmd, at, strcspn(at, " "));
        printf("  %s %-*s %s\n", f->name, 20 - (int)strlen(f->name), f->value ? f->value : "",
               f->meaning);
        at += strlen(f->name);
    }
    printf("%sexample: shardwright %s %s\n", *cmd->flags ? "\n" : "", cmd->name, cmd->example);
}

static sw_status refuse_flag(const command *cmd, const char *word, size_t length, sw_error *err)
{
    suggestion s = {word, length};
    for (const flag *at = flags; at < flags + sizeof flags / sizeof *flags; at++)
        if (takes(cmd, at))
            consider_word(&s, at->name);
    return s.nearest ? usage_error(err, "%s has no flag %.*s; did you mean %s?", cmd->name,
                                   (int)length, word, s.nearest)
                     : usage_error(err, "%s has no flag %.*s; see shardwright %s --help", cmd->name,
                                   (int)length, word, cmd->name);
}

/* Refuses a Hugging Face name or folder as the model. The Python package's command puts a file in
 * its place before it runs this one. */
static sw_status check_model(const arguments *args, const command *cmd, sw_error *err)
{
    const char *place = strstr(cmd->operands, "MODEL"), /* the first operand, or the second */
        *word = place ? args->operand[place != cmd->operands] : NULL;
    char config[PATH_MAX], adapter[PATH_MAX];
    if (!word)
        return SW_OK;
    (void)snprintf(config, sizeof config, "%s/config.json", word);
    (void)snprintf(adapter, sizeof adapter, "%s/adapter_config.json", word);
    if (strncmp(word, "hf:", strlen("hf:")) != 0 && access(config, F_OK) && access(adapter, F_OK))
        return SW_OK;
    return usage_error(err,
                       "%s: this command reads ONNX files; the one that comes with the Python "
                       "package also reads a model's configuration",
                       word);
}

/* Moves *words on to the flag's value, if that is a word of its own. */
static sw_status parse_flag(arguments *out, const command *cmd, char ***words, sw_error *err)
{
    const char *word = **words;
    size_t length = strcspn(word, "=");
    const flag *f = find_flag(cmd, word, length);
    if (!f || !takes(cmd, f))
        return refuse_flag(cmd, word, length, err);
    const char *value = word[length] ? word + length + 1 : f->value ? *++*words : NULL;
    if (f->value ? !value || !strncmp(value, "--", 2) : value != NULL)
        return usage_error(err, "%s takes %s", f->name, f->value ? f->value : "no value");
    if (f - flags < OWN_FLAGS) {
        out->flag[f - flags] = value ? value : "";
        return SW_OK;
    }
    out->has_cluster |= !strcmp(f->name, "--cluster") || !strcmp(f->name, "--devices");
    return sw_options_set(out->options, f->name + 2, value, err);
}

sw_status parse_arguments(arguments *out, const command *cmd, char **words, sw_error *err)
{
    int count = 0;
    for (bool has_flags = true; *words; words++) {
        sw_status status = SW_OK;
        if (has_flags && (!strcmp(*words, "--help") || !strcmp(*words, "-h"))) {
            out->wants_help = true;
            return SW_OK;
        }
        if (has_flags && !strcmp(*words, "--"))
            has_flags = false;
        else if (has_flags && **words == '-')
            status = parse_flag(out, cmd, &words, err);
        else if (count < cmd->most_operands)
            out->operand[count++] = *words;
        else
            status = usage_error(err, "'%s' is one word too many for %s %s; quote a pattern with *",
                                 *words, cmd->name, cmd->operands);
        if (status != SW_OK)
            return status;
    }
    if (count < cmd->least_operands)
        return usage_error(err, "%s needs %s; see shardwright %s --help", cmd->name, cmd->operands,
                           cmd->name);
    return check_model(out, cmd, err);
}
