#include "api/options.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "api/entry.h"
#include "base/units.h"
#include "serving/load.h"

static sw_status set_cluster(sw_options *options, const char *value, sw_error *err)
{
    if (options->plan.cluster && strcmp(options->plan.cluster, value) != 0)
        return sw_fail(err, SW_EINPUT, "the cluster is already %s", options->plan.cluster);
    options->plan.cluster = value;
    return SW_OK;
}

static sw_status set_devices(sw_options *options, const char *value, sw_error *err)
{
    int64_t count;
    SW_TRY(sw_parse_integer(&count, value, 1, SW_MAX_DEVICES, err));
    return set_cluster(options, sw_format(options->arena, "cpu:%" PRId64, count), err);
}

static sw_status set_dim(sw_options *options, const char *value, sw_error *err)
{
    const char *equals = strrchr(value, '=');
    int64_t size;
    if (!equals || equals == value)
        return sw_fail(err, SW_EINPUT, "write NAME=N, such as batch=8");
    SW_TRY(sw_parse_integer(&size, equals + 1, 1, SW_MAX_ELEMENTS, err));
    return sw_job_bind(&options->plan.job, options->arena,
                       sw_format(options->arena, "%.*s", (int)(equals - value), value), size, err);
}

static sw_status set_value(sw_options *options, const char *value, sw_error *err)
{
    const char *equals = strrchr(value, '=');
    double number;
    if (!equals || equals == value || !sw_parse_real(&number, equals + 1))
        return sw_fail(err, SW_EINPUT, "write NAME=NUMBER, such as rate=16000");
    if (fabs(number) >= 0x1p53) /* beyond that, integers would be rounded */
        return sw_fail(err, SW_EINPUT, "the number must be less than 2^53 in size");
    return sw_job_fix(&options->plan.job, options->arena,
                      sw_format(options->arena, "%.*s", (int)(equals - value), value), number, err);
}

static sw_status set_search(sw_options *options, const char *value, sw_error *err)
{
    int method = sw_word_index(value, sw_method_names);
    if (method < 0)
        return sw_fail_unknown(err, "search", value, sw_method_names);
    options->plan.method = (sw_search_method)method;
    return SW_OK;
}

static sw_status set_goal(sw_options *options, const char *value, sw_error *err)
{
    static const char *const goals[] = {"latency", "throughput", NULL};
    int goal = sw_word_index(value, goals);
    if (goal < 0)
        return sw_fail_unknown(err, "goal", value, goals);
    options->serve.wants_throughput = goal == 1;
    return SW_OK;
}

static sw_status parse_positive(double *out, const char *value, const char *example, sw_error *err)
{
    if (!sw_parse_real(out, value) || *out <= 0 || isinf(*out))
        return sw_fail(err, SW_EINPUT, "give a positive number%s", example);
    return SW_OK;
}

static sw_status set_optimizer(sw_options *options, const char *value, sw_error *err)
{
    return sw_optimizer_find(&options->plan.job.optimizer, value, err);
}

static sw_status set_lora(sw_options *options, const char *value, sw_error *err)
{
    if (options->plan.job.lora.rank)
        return sw_fail(err, SW_EINPUT, "there are adapters already; give all their layers at once");
    return sw_lora_parse(&options->plan.job.lora, options->arena, value, err);
}

static sw_status set_weights(sw_options *options, const char *value, sw_error *err)
{
    return sw_storage_type_find(&options->plan.job.weights, value, err);
}

static sw_status set_offload(sw_options *options, const char *value, sw_error *err)
{
    return sw_offloads_parse(&options->plan.offloads, options->arena, value, err);
}

static sw_status set_host_memory(sw_options *options, const char *value, sw_error *err)
{
    return sw_parse_bytes(&options->plan.host_memory, value, err);
}

enum { MOST_THREADS = 1024, MOST_STEPS = 100000000, MOST_LISTED = 100 };

static sw_status set_dtype(sw_options *options, const char *value, sw_error *err)
{
    return sw_dtype_parse_float(&options->plan.job.dtype, value, err);
}

static sw_status set_framework(sw_options *options, const char *value, sw_error *err)
{
    const sw_engine *engine = sw_engine_named(value);
    options->serve.engine = engine;
    options->plan.framework = NULL;
    return engine ? SW_OK : sw_framework_find(&options->plan.framework, value, err);
}

static sw_status set_cache(sw_options *options, const char *value, sw_error *err)
{
    return sw_dtype_parse_float(&options->serve.cache, value, err);
}

static sw_status set_rate(sw_options *options, const char *value, sw_error *err)
{
    double *rate = &options->serve.rate;
    if (!sw_parse_real(rate, value) || *rate < 1e-6 || *rate > 1e9)
        return sw_fail(err, SW_EINPUT, "give requests a second, from 1e-6 to 1e9");
    return SW_OK;
}

static sw_status set_ttft(sw_options *options, const char *value, sw_error *err)
{
    return sw_parse_seconds(&options->serve.first_token, value, err);
}

static sw_status set_itl(sw_options *options, const char *value, sw_error *err)
{
    return sw_parse_seconds(&options->serve.per_token, value, err);
}

static sw_status set_speculation(sw_options *options, const char *value, sw_error *err)
{
    const sw_strings parts = sw_split(options->arena, value, ':');
    double *acceptance = &options->serve.acceptance;
    if (parts.count != 2 || !sw_parse_real(acceptance, parts.at[1]) || *acceptance < 0 ||
        *acceptance > 1)
        return sw_fail(err, SW_EINPUT, "write TOKENS:ACCEPTANCE, such as 3:0.7");
    return sw_parse_integer(&options->serve.drafts, parts.at[0], 1, SW_MOST_DRAFTS, err);
}

static sw_status set_memory(sw_options *options, const char *value, sw_error *err)
{
    return sw_parse_bytes(&options->plan.memory, value, err);
}

static sw_status set_mesh(sw_options *options, const char *value, sw_error *err)
{
    if (options->plan.mesh.count)
        return sw_fail(err, SW_EINPUT, "there is a mesh already; give all its axes at once");
    return sw_mesh_parse(&options->plan.mesh, options->arena, value, err);
}

static sw_status set_recipe(sw_options *options, const char *value, sw_error *err)
{
    if (options->plan.has_recipe)
        return sw_fail(err, SW_EINPUT, "there is a recipe already; give all its keys at once");
    SW_TRY(sw_recipe_parse(&options->plan.recipe, options->arena, value, err));
    options->plan.has_recipe = true;
    options->plan.job.attention =
        (sw_attention_form)SW_MAX(options->plan.recipe.value[SW_KEY_ATTENTION], 0);
    for (int key = SW_KEY_STACK; key < SW_RECIPE_KEYS; key++)
        options->plan.job.stack.value[key - SW_KEY_STACK] =
            SW_MAX(options->plan.recipe.value[key], 0);
    return SW_OK;
}

static sw_status set_time_limit(sw_options *options, const char *value, sw_error *err)
{
    return parse_positive(&options->plan.time_limit, value, " of seconds, such as 2.5", err);
}

static sw_status set_imbalance(sw_options *options, const char *value, sw_error *err)
{
    double *imbalance = &options->plan.job.imbalance;
    if (!sw_parse_real(imbalance, value) || *imbalance < 1 || isinf(*imbalance))
        return sw_fail(err, SW_EINPUT, "give a number that is at least 1, such as 1.25");
    return SW_OK;
}

static sw_status set_learning_rate(sw_options *options, const char *value, sw_error *err)
{
    return parse_positive(&options->run.learning_rate, value, ", such as 0.01 or 3e-4", err);
}

static sw_status set_tokens(sw_options *options, const char *value, sw_error *err)
{
    return sw_parse_count(&options->plan.budget.tokens, value, err);
}

static sw_status set_price(sw_options *options, const char *value, sw_error *err)
{
    return parse_positive(&options->plan.budget.price, value, ", such as 2.50", err);
}

static sw_status set_days(sw_options *options, const char *value, sw_error *err)
{
    return parse_positive(&options->plan.budget.days, value, ", such as 30", err);
}

static sw_status set_step(sw_options *options, const char *value, sw_error *err)
{
    const char *equals = strrchr(value, '=');
    if (options->step.plan)
        return sw_fail(err, SW_EINPUT, "there is a step already");
    if (!equals || equals == value)
        return sw_fail(err, SW_EINPUT, "write PLAN=SECONDS, such as plan.json=2.5");
    options->step.plan = sw_format(options->arena, "%.*s", (int)(equals - value), value);
    return parse_positive(&options->step.seconds, equals + 1, " of seconds, such as 2.5", err);
}

typedef enum { PARSED, SWITCH, TEXT, TEXTS, INTEGER } option_kind;

typedef struct {
    const char *name;
    option_kind kind;
    sw_status (*parse)(sw_options *options, const char *value, sw_error *err);
    size_t offset; /* of its field, unless it is PARSED */
    int64_t least, most;
    bool is_for_ranks;
} option;

#define FIELD(member) .offset = offsetof(sw_options, member)

static const option table[] = {
    {"allow-bf16", SWITCH, FIELD(plan.allows_bf16)},
    {"cache", PARSED, set_cache},
    {"cluster", PARSED, set_cluster},
    {"concurrency", INTEGER, FIELD(serve.concurrency), 1, SW_MOST_CONCURRENCY},
    {"days", PARSED, set_days},
    {"devices", PARSED, set_devices},
    {"dim", PARSED, set_dim},
    {"document", INTEGER, FIELD(plan.job.document), 1, SW_MAX_ELEMENTS},
    {"dtype", PARSED, set_dtype},
    {"dump", TEXT, FIELD(dump)},
    {"expect", TEXT, FIELD(expect)},
    {"for", PARSED, set_framework},
    {"freeze", TEXTS, FIELD(plan.job.freeze)},
    {"generate", INTEGER, FIELD(serve.generated), 1, MOST_STEPS},
    {"goal", PARSED, set_goal},
    {"host-memory", PARSED, set_host_memory},
    {"imbalance", PARSED, set_imbalance},
    {"itl", PARSED, set_itl},
    {"lora", PARSED, set_lora},
    {"loss", TEXT, FIELD(plan.job.loss)},
    {"measured", TEXTS, FIELD(measured)},
    {"memory", PARSED, set_memory},
    {"mesh", PARSED, set_mesh},
    {"offload", PARSED, set_offload},
    {"output", TEXT, FIELD(serve.output)},
    {"pin", TEXTS, FIELD(plan.pins)},
    {"prefix", INTEGER, FIELD(serve.prefix), 1, MOST_STEPS},
    {"price", PARSED, set_price},
    {"rate", PARSED, set_rate},
    {"recipe", PARSED, set_recipe},
    {"report", TEXT, FIELD(report)},
    {"rounds", SWITCH, FIELD(wants_rounds)},
    {"search", PARSED, set_search},
    {"seed", INTEGER, FIELD(plan.seed), 0, INT64_MAX},
    {"speculate", PARSED, set_speculation},
    {"step", PARSED, set_step},
    {"time-limit", PARSED, set_time_limit},
    {"tokens", PARSED, set_tokens},
    {"top", INTEGER, FIELD(plan.top), 1, MOST_LISTED},
    {"trace", TEXT, FIELD(serve.trace)},
    {"ttft", PARSED, set_ttft},
    {"train", SWITCH, FIELD(plan.job.train)},
    {"value", PARSED, set_value},
    {"weights", PARSED, set_weights},
    {"json", SWITCH, FIELD(wants_json), .is_for_ranks = true},
    {"inputs", TEXT, FIELD(run.inputs), .is_for_ranks = true},
    {"learning-rate", PARSED, set_learning_rate, .is_for_ranks = true},
    {"optimizer", PARSED, set_optimizer, .is_for_ranks = true},
    {"outputs", TEXT, FIELD(run.outputs), .is_for_ranks = true},
    {"overlap", SWITCH, FIELD(run.overlaps), .is_for_ranks = true},
    {"repeat", INTEGER, FIELD(run.repeat), 1, MOST_STEPS, .is_for_ranks = true},
    {"steps", INTEGER, FIELD(run.steps), 1, MOST_STEPS, .is_for_ranks = true},
    {"threads", INTEGER, FIELD(run.threads), 1, MOST_THREADS, .is_for_ranks = true},
};

static sw_status find_option(const option **out, const char *name, sw_error *err)
{
    const char *names[SW_COUNT(table) + 1] = {0};
    for (int i = 0; i < SW_COUNT(table); i++)
        names[i] = table[i].name;
    const int found = sw_word_index(name, names);
    if (found < 0)
        return sw_fail_unknown(err, "option", name, names);
    *out = &table[found];
    return SW_OK;
}

static sw_status store(sw_options *options, const option *row, const char *value, sw_error *err)
{
    void *field = (char *)options + row->offset;
    switch (row->kind) {
    case PARSED:
        return row->parse(options, value, err);
    case INTEGER:
        return sw_parse_integer(field, value, row->least, row->most, err);
    case SWITCH:
        *(bool *)field = true;
        break;
    case TEXT:
        *(const char **)field = value;
        break;
    case TEXTS:
        SW_PUSH(options->arena, *(sw_strings *)field, value);
        break;
    }
    return SW_OK;
}

typedef struct {
    sw_options *options;
    const char *name, *value;
} set_args;

static sw_status set(sw_arena *arena, void *context, sw_error *err)
{
    const set_args *args = context;
    const char *value = args->value ? sw_format(arena, "%s", args->value) : NULL;
    sw_options changed = *args->options;
    const option *row = table;
    SW_TRY(find_option(&row, args->name, err));
    if ((row->kind == SWITCH) != !value)
        return sw_fail(err, SW_EINPUT, "--%s %s", args->name,
                       value ? "takes no value" : "needs a value");
    SW_TRY_AT(store(&changed, row, value, err), err, "--%s %s", args->name, value ? value : "");
    if (row->is_for_ranks)
        SW_PUSH(arena, changed.run.flags,
                sw_format(arena, "--%s%s%s", row->name, value ? "=" : "", value ? value : ""));
    *args->options = changed;
    return SW_OK;
}

sw_status sw_options_set(sw_options *options, const char *name, const char *value, sw_error *err)
{
    return sw_arena_guard(options->arena, set, &(set_args){options, name, value}, err);
}

static sw_status create(sw_arena *arena, void *context, sw_error *err)
{
    sw_options **out = context;
    (void)err;
    *out = SW_NEW(arena, sw_options, 1);
    (*out)->arena = arena;
    return SW_OK;
}

sw_status sw_options_create(sw_options **out, sw_error *err)
{
    *out = NULL;
    return sw_enter_keeping(create, out, err);
}

void sw_options_free(sw_options *options)
{
    if (options)
        sw_arena_free(options->arena);
}

void sw_options_on_progress(sw_options *options, sw_progress_fn *report, void *context)
{
    options->plan.report = report;
    options->plan.context = context;
}
