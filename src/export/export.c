#include "export/export.h"

#include "base/file.h"
#include "export/annotated.h"
#include "export/frameworks.h"
#include "export/iopddl.h"
#include "export/mindspore.h"
#include "report/page.h"

static const struct {
    const char *name;
    sw_export_fn *write;
} targets[] = {
    {"torch", sw_export_torch},
    {"transformers", sw_export_transformers},
    {"jax", sw_export_jax},
    {"megatron", sw_export_megatron},
    {"torchtitan", sw_export_torchtitan},
    {"html", sw_export_html},
    {"trace", sw_export_trace},
    {"onnx", sw_export_onnx},
    {"mindspore", sw_export_mindspore},
    {"iopddl", sw_export_iopddl},
};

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
    SW_TRY(targets[chosen].write(&text, plan, path, err));
    return sw_file_replace_bytes(
        arena, path, (sw_bytes){(const uint8_t *)sw_text_string(&text), text.length}, err);
}
