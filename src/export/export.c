#include "export/export.h"

#include <sys/stat.h>

#include "base/file.h"
#include "export/annotated.h"
#include "export/frameworks.h"
#include "export/iopddl.h"
#include "export/mindspore.h"
#include "report/page.h"

static const struct {
    const char *name;
    sw_export_fn *write;
    sw_export_fn *write_environment; /* into PATH.env; or NULL */
} targets[] = {
    {"torch", sw_export_torch},
    {"transformers", sw_export_transformers, sw_export_transformers_environment},
    {"jax", sw_export_jax},
    {"megatron", sw_export_megatron, sw_export_megatron_environment},
    {"torchtitan", sw_export_torchtitan},
    {"deepspeed", sw_export_deepspeed, sw_export_deepspeed_environment},
    {"accelerate", sw_export_accelerate, sw_export_accelerate_environment},
    {"html", sw_export_html},
    {"trace", sw_export_trace},
    {"onnx", sw_export_onnx},
    {"mindspore", sw_export_mindspore},
    {"iopddl", sw_export_iopddl},
};

static sw_status write_file(sw_arena *arena, sw_export_fn *write, const sw_plan *plan,
                            const char *path, sw_error *err)
{
    sw_text text = {.arena = arena};
    SW_TRY(write(&text, plan, path, err));
    return sw_file_replace_bytes(
        arena, path, (sw_bytes){(const uint8_t *)sw_text_string(&text), text.length}, err);
}

/* A pipe or a device has no place beside it, even where it leads to a file. */
static bool is_ordinary_file(const char *path)
{
    struct stat status;
    return !sw_starts_with(path, "/dev/") && !sw_starts_with(path, "/proc/") &&
           !stat(path, &status) && S_ISREG(status.st_mode);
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
    SW_TRY(write_file(arena, targets[chosen].write, plan, path, err));
    if (!targets[chosen].write_environment || !is_ordinary_file(path))
        return SW_OK;
    const char *beside = sw_format(arena, "%s.env", path);
    SW_TRY(sw_plan_check_output(plan, beside, err));
    return write_file(arena, targets[chosen].write_environment, plan, beside, err);
}
