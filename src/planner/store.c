/* Writes and reads the plan file, which docs/reference/plans.md describes. */
#include "planner/store.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file.h"
#include "cost/anticipate.h"
#include "plan/file.h"

#define FORMAT "shardwright-plan"
enum { VERSION = 1 };

/* Reals are written with too few digits for a large integer. */
static json_t *exact_number(double number)
{
    return number == trunc(number) ? json_integer(sw_to_integer(number)) : json_real(number);
}

static void write_model(sw_arena *arena, json_t *model, const sw_plan *plan, const char *path)
{
    const sw_job *job = &plan->job;
    sw_json_set(arena, model, "path",
                sw_json_string(arena, sw_path_from(arena, path, plan->source.path)));
    json_t *dims = sw_json_set(arena, model, "dims", json_object());
    for (int i = 0; i < job->dims.count; i++)
        sw_json_set(arena, dims, job->dims.at[i].name, json_integer(job->dims.at[i].size));
    json_t *values = job->values.count ? sw_json_set(arena, model, "values", json_object()) : NULL;
    for (int i = 0; i < job->values.count; i++)
        sw_json_set(arena, values, job->values.at[i].name, exact_number(job->values.at[i].number));
    sw_json_set(arena, model, "dtype",
                job->dtype ? json_string(sw_dtype_name(job->dtype)) : json_null());
    sw_json_set(arena, model, "train", json_boolean(job->train));
    sw_json_set(arena, model, "loss", job->loss ? sw_json_string(arena, job->loss) : json_null());
    sw_json_set(arena, model, "freeze", sw_json_strings(arena, &job->freeze));
    if (job->lora.rank)
        sw_json_set(arena, model, "lora", sw_json_string(arena, sw_lora_text(arena, &job->lora)));
    if (job->weights)
        sw_json_set(arena, model, "weights", json_string(job->weights->name));
    if (sw_optimizer_or_default(job->optimizer) != sw_optimizer_or_default(NULL))
        sw_json_set(arena, model, "optimizer", json_string(job->optimizer->name));
    if (job->attention)
        sw_json_set(arena, model, "attention", json_string(sw_attention_names[job->attention]));
    if (job->document)
        sw_json_set(arena, model, "document", json_integer(job->document));
    if (job->imbalance > 1)
        sw_json_set(arena, model, "imbalance", exact_number(job->imbalance));
    json_t *stack = NULL;
    for (int key = 0; key < SW_STACK_KEYS; key++) {
        if (!job->stack.value[key])
            continue;
        stack = stack ? stack : sw_json_set(arena, model, "stack", json_object());
        sw_json_set(arena, stack, sw_stack_keys[key],
                    json_string(sw_stack_values[key][job->stack.value[key]]));
    }
    if (sw_job_pass_set(job) > 1)
        sw_json_set(arena, model, "passes", json_integer(sw_job_pass_set(job)));
}

json_t *sw_plan_document(sw_arena *arena, const sw_plan *plan, json_t *figures, const char *path)
{
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "format", json_string(FORMAT));
    sw_json_set(arena, root, "version", json_integer(VERSION));
    write_model(arena, sw_json_set(arena, root, "model", json_object()), plan, path);
    sw_json_set(arena, root, "cluster", sw_cluster_to_json(arena, &plan->cluster));
    sw_json_set(arena, root, "figures", json_incref(figures));
    sw_sharding_write(arena, root, &plan->sharding);
    return root;
}

void sw_document_name_model(sw_arena *arena, json_t *document, const char *path)
{
    json_t *model = json_object_get(document, "model");
    if (json_is_object(model))
        sw_json_set(arena, model, "path", sw_json_string(arena, sw_path_name(path)));
}

static sw_status read_values(sw_job *job, sw_arena *arena, json_t *model, sw_error *err)
{
    json_t *values = NULL;
    SW_TRY(sw_json_get(&values, model, "values", JSON_OBJECT, SW_OPTIONAL, err));
    for (void *at = json_object_iter(values); at; at = json_object_iter_next(values, at)) {
        const char *name = json_object_iter_key(at);
        if (!json_is_number(json_object_iter_value(at)))
            return sw_fail(err, SW_EINPUT, "\"values\": \"%s\" must be a number", name);
        SW_TRY(sw_job_fix(job, arena, name, json_number_value(json_object_iter_value(at)), err));
    }
    return SW_OK;
}

static sw_status read_stack(sw_stack *out, json_t *model, sw_error *err)
{
    json_t *stack = NULL;
    SW_TRY(sw_json_get(&stack, model, "stack", JSON_OBJECT, SW_OPTIONAL, err));
    if (!stack)
        return SW_OK;
    SW_TRY(sw_json_check_keys(stack, sw_stack_keys, err));
    for (int key = 0; key < SW_STACK_KEYS; key++) {
        const char *word = sw_stack_values[key][0];
        SW_TRY(sw_json_get_string(&word, stack, sw_stack_keys[key], SW_OPTIONAL, err));
        if ((out->value[key] = sw_word_index(word, sw_stack_values[key])) < 0)
            return sw_fail_unknown(err, sw_stack_keys[key], word, sw_stack_values[key]);
    }
    return SW_OK;
}

static sw_status read_finetuning(sw_job *job, sw_arena *arena, const json_t *model, sw_error *err)
{
    const char *lora = NULL, *weights = NULL, *optimizer = NULL;
    SW_TRY(sw_json_get_string(&lora, model, "lora", SW_OPTIONAL, err));
    SW_TRY(sw_json_get_string(&weights, model, "weights", SW_OPTIONAL, err));
    SW_TRY(sw_json_get_string(&optimizer, model, "optimizer", SW_OPTIONAL, err));
    if (lora)
        SW_TRY_AT(sw_lora_parse(&job->lora, arena, lora, err), err, "\"lora\"");
    if (weights)
        SW_TRY(sw_storage_type_find(&job->weights, weights, err));
    return optimizer ? sw_optimizer_find(&job->optimizer, optimizer, err) : SW_OK;
}

static sw_status read_model(sw_job *job, const char **path, sw_arena *arena, json_t *model,
                            sw_error *err)
{
    json_t *dims = NULL, *train = NULL;
    const char *dtype = NULL;
    SW_TRY(sw_json_check_keys(model,
                              (const char *[]){"path", "dims", "dtype", "train", "loss", "freeze",
                                               "attention", "document", "imbalance", "passes",
                                               "values", "stack", "lora", "weights", "optimizer",
                                               NULL},
                              err));
    SW_TRY(sw_json_get_string(path, model, "path", SW_REQUIRED, err));
    SW_TRY(sw_json_get(&dims, model, "dims", JSON_OBJECT, SW_OPTIONAL, err));
    for (void *at = json_object_iter(dims); at; at = json_object_iter_next(dims, at)) {
        int64_t size;
        SW_TRY_AT(sw_json_get_integer(&size, dims, json_object_iter_key(at), 1, SW_MAX_ELEMENTS,
                                      SW_REQUIRED, err),
                  err, "\"dims\"");
        SW_TRY(sw_job_bind(job, arena, json_object_iter_key(at), size, err));
    }
    SW_TRY(read_values(job, arena, model, err));
    SW_TRY(read_finetuning(job, arena, model, err));
    SW_TRY_AT(read_stack(&job->stack, model, err), err, "\"stack\"");
    SW_TRY(sw_json_get_string(&dtype, model, "dtype", SW_OPTIONAL, err));
    if (dtype)
        SW_TRY(sw_dtype_parse_float(&job->dtype, dtype, err));
    SW_TRY(sw_json_get(&train, model, "train", JSON_TRUE, SW_OPTIONAL, err));
    job->train = json_is_true(train);
    SW_TRY(sw_json_get_string(&job->loss, model, "loss", SW_OPTIONAL, err));
    const char *attention = sw_attention_names[SW_FUSED_ATTENTION];
    SW_TRY(sw_json_get_string(&attention, model, "attention", SW_OPTIONAL, err));
    const int form = sw_word_index(attention, sw_attention_names);
    if (form < 0)
        return sw_fail_unknown(err, "attention", attention, sw_attention_names);
    job->attention = (sw_attention_form)form;
    SW_TRY(sw_json_get_integer(&job->document, model, "document", 1, SW_MAX_ELEMENTS, SW_OPTIONAL,
                               err));
    const json_t *imbalance = json_object_get(model, "imbalance");
    job->imbalance = json_number_value(imbalance);
    if (imbalance && job->imbalance < 1)
        return sw_fail(err, SW_EINPUT, "\"imbalance\" must be a number that is at least 1");
    int64_t passes = 1;
    SW_TRY(sw_json_get_integer(&passes, model, "passes", 1, INT32_MAX, SW_OPTIONAL, err));
    if (passes > SW_NEWEST_PASS_SET)
        return sw_fail(err, SW_EINPUT,
                       "set %d of the passes needs a newer Shardwright (this one has up to %d)",
                       (int)passes, SW_NEWEST_PASS_SET);
    job->pass_set = (int)passes;
    return sw_json_get_strings(&job->freeze, arena, model, "freeze", err);
}

static sw_status check_agreement(sw_arena *arena, const sw_job *own, const sw_job *given,
                                 sw_error *err)
{
    sw_job merged = sw_job_copy(arena, own);
    for (const sw_binding *at = given->dims.at; at < given->dims.at + given->dims.count; at++)
        if (sw_job_bind(&merged, arena, at->name, at->size, err) != SW_OK ||
            merged.dims.count > own->dims.count)
            return sw_fail(
                err, SW_EINPUT, "it was not made for --dim %s=%" PRId64 "; its sizes are: %s",
                at->name, at->size,
                own->dims.count ? sw_bindings_text(arena, &own->dims, "") : "the model's own");
    for (int i = 0; i < given->values.count; i++) {
        const sw_fixed_value *at = &given->values.at[i];
        if (sw_job_fix(&merged, arena, at->name, at->number, err) != SW_OK ||
            merged.values.count > own->values.count)
            return sw_fail(err, SW_EINPUT,
                           "it was not made for --value %s=%.15g; plan again with it", at->name,
                           at->number);
    }
    const char *flag =
        given->train && !own->train                           ? "--train"
        : given->dtype && given->dtype != own->dtype          ? "that --dtype"
        : given->document && given->document != own->document ? "that --document"
        : given->weights && given->weights != own->weights    ? "those --weights"
        : given->lora.rank &&
                strcmp(sw_lora_text(arena, &given->lora), sw_lora_text(arena, &own->lora)) != 0
            ? "that --lora"
        : given->loss && (!own->loss || strcmp(given->loss, own->loss) != 0) ? "that --loss"
        : given->freeze.count && strcmp(sw_join(arena, &given->freeze, "\n"),
                                        sw_join(arena, &own->freeze, "\n")) != 0
            ? "that --freeze"
            : NULL;
    return flag ? sw_fail(err, SW_EINPUT, "it was made without %s; plan again with it", flag)
                : SW_OK;
}

typedef struct {
    const char *path, *model_path;
    const sw_plan_options *options;
} loading;

static sw_status read_plan(sw_plan *plan, const loading *l, json_t *root, sw_error *err)
{
    static const char *const keys[] = {
        "format",   "version",   "model",        "cluster", "figures",   "mesh", "microbatches",
        "pipeline", "recompute", "chunked_loss", "tensors", "operators", NULL};
    const sw_plan_options *options = l->options;
    sw_arena *arena = plan->arena;
    json_t *model, *cluster;
    const char *named_path;
    SW_TRY(sw_json_check_format(root, FORMAT, VERSION, err));
    SW_TRY(sw_json_check_keys(root, keys, err));
    SW_TRY(sw_json_get(&model, root, "model", JSON_OBJECT, SW_REQUIRED, err));
    SW_TRY_AT(read_model(&plan->job, &named_path, arena, model, err), err, "\"model\"");
    SW_TRY(check_agreement(arena, &plan->job, &options->job, err));
    if (options->job.optimizer)
        plan->job.optimizer = options->job.optimizer;
    if (options->job.imbalance > 0)
        plan->job.imbalance = options->job.imbalance;
    SW_TRY(sw_json_get(&cluster, root, "cluster", JSON_OBJECT, SW_REQUIRED, err));
    SW_TRY_AT(sw_cluster_from_json(&plan->cluster, arena, cluster, err), err, "\"cluster\"");
    if (options->cluster) { /* an eager recipe's kernels stay eager */
        sw_plan_options same = *options;
        if (plan->cluster.extra_traffic >= SW_EAGER_TRAFFIC)
            same.job.stack = plan->job.stack;
        SW_TRY(sw_plan_options_cluster(&plan->cluster, arena, &same, err));
    }
    sw_cluster_change(&plan->cluster, plan->arena, sw_apply_memory, options);
    SW_TRY(sw_plan_open_model(
        plan, l->model_path ? l->model_path : sw_path_beside(arena, l->path, named_path), err));
    SW_TRY(sw_sharding_read(&plan->sharding, arena, &plan->graph, root, err));
    if (sw_sharding_offloads(&plan->sharding))
        SW_TRY(sw_check_host(&plan->cluster, err));
    if (sw_sharding_devices(&plan->sharding) != sw_network_devices(&plan->cluster.network))
        return sw_fail(err, SW_EINPUT, "the mesh has %d devices, but the cluster has %d",
                       sw_sharding_devices(&plan->sharding),
                       sw_network_devices(&plan->cluster.network));
    return SW_OK;
}

static sw_status read_document(json_t **out, sw_arena *arena, sw_arena *scratch, const char *path,
                               sw_error *err)
{
    const char *text;
    SW_TRY(sw_source_read_plan(&text, scratch, path, err));
    if (!text)
        return sw_json_read(out, arena, path, err);
    SW_TRY(sw_json_parse(out, arena, (sw_bytes){(const uint8_t *)text, strlen(text)},
                         sw_format(scratch, "the plan in %s", path), err));
    /* The plan of a PyTorch program still names that. */
    const char *named = json_string_value(json_object_get(json_object_get(*out, "model"), "path"));
    if (!named || !sw_ends_with(named, sw_torch_format.suffix))
        sw_document_name_model(arena, *out, path);
    return SW_OK;
}

sw_status sw_plan_read(sw_plan *plan, const char *path, const char *model_path,
                       const sw_plan_options *options, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(plan->arena);
    json_t *root;
    SW_TRY(read_document(&root, plan->arena, scratch, path, err));
    sw_arena_free(scratch);
    SW_TRY_AT(read_plan(plan, &(loading){path, model_path, options}, root, err), err, "%s", path);
    plan->origin.method = "file";
    plan->origin.recorded = json_object_get(root, "figures");
    plan->sharding.sgraph =
        sw_anticipate_fusion(plan->arena, plan->sharding.sgraph, &plan->cluster);
    sw_plan_evaluate(plan);
    return SW_OK;
}
