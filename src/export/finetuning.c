/* What a DeepSpeed or Accelerate file cannot say of a way of fine-tuning: the keyword arguments of
 * PEFT's LoraConfig, and of transformers' BitsAndBytesConfig and TrainingArguments. */
#include <string.h>

#include "base/json.h"
#include "export/frameworks.h"

static void add_lora(sw_arena *arena, json_t *lora, const sw_export_context *plan)
{
    static const char suffix[] = ".lora_A.weight";
    sw_json_set(arena, lora, "r", json_integer(plan->job->lora.rank));
    sw_json_set(arena, lora, "lora_alpha", json_integer(plan->job->lora.rank));
    json_t *targets = sw_json_set(arena, lora, "target_modules", json_array());
    SW_EACH_NODE (node, plan->sharding->sgraph->graph->nodes)
        if (node->kind == SW_PARAMETER && sw_ends_with(node->name, suffix)) {
            const int length = (int)(strlen(node->name) - strlen(suffix));
            sw_json_append(arena, targets,
                           sw_json_string(arena, sw_format(arena, "%.*s", length, node->name)));
        }
}

/* Weights can be sharded only if their bytes are stored under the type of the others. */
static void add_quantization(sw_arena *arena, json_t *settings, const sw_export_context *plan)
{
    const char *dtype = plan->dtype == SW_BF16  ? "bfloat16"
                        : plan->dtype == SW_F16 ? "float16"
                                                : "float32";
    sw_json_set(arena, settings, "load_in_4bit", json_true());
    sw_json_set(arena, settings, "bnb_4bit_quant_type", json_string(plan->job->weights->name));
    sw_json_set(arena, settings, "bnb_4bit_compute_dtype", json_string(dtype));
    sw_json_set(arena, settings, "bnb_4bit_quant_storage", json_string(dtype));
}

/* Under FSDP 2 parameters are DTensors, which torchao's optimizer takes and bitsandbytes' does not.
 */
static const char *optimizer_name(const sw_export_context *plan)
{
    const sw_optimizer_spec *optimizer = sw_optimizer_or_default(plan->job->optimizer);
    if (optimizer->moment_bytes > 0)
        return sw_constraints_of(plan->space)->framework == &sw_frameworks[SW_ACCELERATE]
                   ? "adamw_torch_8bit"
                   : "adamw_bnb_8bit";
    return optimizer->moments ? "adamw_torch_fused" : "sgd";
}

void sw_write_peft_settings(sw_text *out, const sw_export_context *plan)
{
    sw_arena *arena = out->arena;
    const sw_job *job = plan->job;
    json_t *root = sw_json_own(arena, json_object());
    if (job->lora.rank)
        add_lora(arena, sw_json_set(arena, root, "lora", json_object()), plan);
    if (job->weights && job->weights->bits < 16)
        add_quantization(arena, sw_json_set(arena, root, "quantization", json_object()), plan);
    sw_json_set(arena, sw_json_set(arena, root, "training", json_object()), "optim",
                json_string(optimizer_name(plan)));
    sw_text_add(out, "%s", sw_json_text(arena, root, 2));
}
