#include "report/run.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/units.h"

static void write_json(sw_text *out, const sw_run_figures *f)
{
    sw_arena *arena = out->arena;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "devices", json_integer(f->devices));
    sw_json_set(arena, root, "threads", json_integer(f->threads));
    sw_json_set(arena, root, "kernels", json_integer(f->kernels));
    sw_json_set(arena, root, "compiled_units", json_integer(f->compiled));
    sw_json_set(arena, root, "step_time_s", sw_json_number(f->seconds));
    sw_json_set(arena, root, "peak_memory_bytes", json_integer(f->memory));
    sw_json_set(arena, root, "workspace_bytes", json_integer(f->workspace));
    sw_json_set(arena, root, "comm_bytes", json_integer(f->traffic));
    if (f->losses)
        sw_json_set(arena, root, "loss", sw_json_number(f->losses[f->steps - 1]));
    json_t *losses = f->updates ? sw_json_set(arena, root, "losses", json_array()) : NULL;
    for (int64_t step = 0; losses && f->losses && step < f->steps; step++)
        sw_json_append(arena, losses, sw_json_number(f->losses[step]));
    sw_text_add(out, "%s", sw_json_text(arena, root, 1));
}

static void write_summary(sw_text *out, const sw_run_figures *f, const char *folder)
{
    sw_arena *arena = out->arena;
    sw_text_add(out, "Ran on\t%s of %s\n", sw_show_counted(arena, f->devices, "device"),
                sw_show_counted(arena, f->threads, "thread"));
    sw_text_add(out, "Step time\t%s%s\n", sw_show_seconds(arena, f->seconds),
                f->steps > 1 ? sw_format(arena, ", the median of %" PRId64, f->steps) : "");
    sw_text_add(out, "Kernels\t%" PRId64 " a step; %s of C compiled\n", f->kernels,
                sw_show_counted(arena, f->compiled, "unit"));
    sw_text_add(out, "Peak memory\t%s, and %s of workspace\n",
                sw_show_bytes(arena, (double)f->memory),
                sw_show_bytes(arena, (double)f->workspace));
    sw_text_add(out, "Traffic\t%s a step\n", sw_show_bytes(arena, (double)f->traffic));
    if (f->losses && f->updates && f->steps > 1)
        sw_text_add(out, "Loss\t%.6g at the first step, %.6g at the last\n", f->losses[0],
                    f->losses[f->steps - 1]);
    else if (f->losses)
        sw_text_add(out, "Loss\t%.6g\n", f->losses[0]);
    sw_text_add(out, "Wrote\t%s%s%s to %s\n", sw_show_counted(arena, f->written.outputs, "output"),
                f->losses ? " and " : "",
                f->updates  ? SW_TRAINED_MODEL
                : f->losses ? sw_show_counted(arena, f->written.gradients, "gradient")
                            : "",
                folder);
}

void sw_write_run(sw_text *out, const sw_run_figures *figures, const char *folder, bool as_json)
{
    if (as_json)
        write_json(out, figures);
    else
        write_summary(out, figures, folder);
}
