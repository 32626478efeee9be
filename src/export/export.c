#include "export/export.h"

#include <sys/stat.h>

#include "base/file.h"
#include "export/annotated.h"
#include "export/frameworks.h"
#include "export/iopddl.h"
#include "export/mindspore.h"
#include "export/pytorch/program.h"
#include "report/page.h"

/* A target writes any plan, or else has a framework of the same name, and writers for what that can
 * express. */
static const struct {
    const char *name;
    sw_export_fn *write;
    sw_framework_writer *write_checked;
    sw_framework_writer *write_environment; /* into PATH.env; or NULL */
} targets[] = {
    {"torch", NULL, sw_write_torch},
    {"transformers", NULL, sw_write_transformers, sw_write_torch_environment},
    {"jax", NULL, sw_write_jax},
    {"megatron", NULL, sw_write_megatron, sw_write_megatron_environment},
    {"torchtitan", NULL, sw_write_torchtitan},
    {"deepspeed", NULL, sw_write_deepspeed, sw_write_torch_environment},
    {"accelerate", NULL, sw_write_accelerate, sw_write_torch_environment},
    {"torch-program", sw_export_torch_program},
    {"html", sw_export_html},
    {"trace", sw_export_trace},
    {"onnx", sw_export_onnx},
    {"mindspore", sw_export_mindspore},
    {"iopddl", sw_export_iopddl},
};

static sw_status save(const sw_text *text, const char *path, sw_error *err)
{
    return sw_file_replace_bytes(
        text->arena, path, (sw_bytes){(const uint8_t *)sw_text_string(text), text->length}, err);
}

/* A pipe or a device has no place beside it, even where it leads to a file. */
static bool is_ordinary_file(const char *path)
{
    struct stat status;
    return !sw_starts_with(path, "/dev/") && !sw_starts_with(path, "/proc/") &&
           !stat(path, &status) && S_ISREG(status.st_mode);
}

static sw_status save_beside(sw_arena *arena, const sw_plan *plan, const sw_framework *framework,
                             sw_framework_writer *write, const char *path, sw_error *err)
{
    sw_text text = {.arena = arena};
    SW_TRY(sw_plan_check_output(plan, path, err));
    SW_TRY(sw_export_checked(&text, plan, framework, write, err));
    return save(&text, path, err);
}

sw_status sw_export(sw_arena *arena, const sw_plan *plan, const char *target, const char *path,
                    sw_error *err)
{
    const char *names[SW_COUNT(targets) + 1] = {0};
    for (int i = 0; i < SW_COUNT(targets); i++)
        names[i] = targets[i].name;
    int chosen = sw_word_index(target, names);
    if (chosen < 0)
        return sw_fail_unknown(err, "target", target, names);
    sw_text text = {.arena = arena};
    if (targets[chosen].write) {
        SW_TRY(targets[chosen].write(&text, plan, path, err));
        return save(&text, path, err);
    }
    const sw_framework *framework;
    SW_TRY(sw_framework_find(&framework, target, err));
    SW_TRY(sw_export_checked(&text, plan, framework, targets[chosen].write_checked, err));
    SW_TRY(save(&text, path, err));
    if (!targets[chosen].write_environment || !is_ordinary_file(path))
        return SW_OK;
    SW_TRY(save_beside(arena, plan, framework, targets[chosen].write_environment,
                       sw_format(arena, "%s.env", path), err));
    if (!(framework->features & SW_HAS_FINETUNING) ||
        !(plan->job.lora.rank || plan->job.weights || plan->job.optimizer))
        return SW_OK;
    return save_beside(arena, plan, framework, sw_write_peft_settings,
                       sw_format(arena, "%s.finetune.json", path), err);
}
