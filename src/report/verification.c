#include "report/verification.h"

#include <string.h>

#include "base/units.h"

static void write_table(sw_text *out, const sw_verification *v)
{
    sw_text_add(out, "Plan\tMesh\t\rSplit\t\rof "
                     "FLOPs\t\rCollectives\t\rOutputs\t\rGradients\t\rKernels\t\rLargest error\n");
    for (const sw_verified_plan *p = v->plans.at; p < v->plans.at + v->plans.count; p++)
        sw_text_add(out, "%s\t%s\t\r%.0f%%\t\r%.0f%%\t\r%d\t\r%d\t\r%d\t\r%s\t\r%.0e\n", p->label,
                    p->mesh, 100 * p->split_share, 100 * p->split_flops_share,
                    p->numbers.collectives, p->numbers.outputs, p->numbers.gradients,
                    p->kernels.devices ? sw_format(out->arena, "%d", p->kernels.kernels) : "-",
                    p->numbers.largest_error);
}

static void write_numbers(sw_text *out, const sw_verification *v)
{
    const char *steps =
        v->optimizer ? sw_format(out->arena, "two steps of %s%s", v->optimizer->arithmetic,
                                 strcmp(v->optimizer->arithmetic, v->optimizer->name)
                                     ? sw_format(out->arena, ", in place of %s", v->optimizer->name)
                                     : "")
                     : "the forward pass";
    const sw_verified_plan *p = v->plans.at;
    int shrunken = 0;
    for (int i = 0; i < v->plans.count; i++)
        shrunken += p[i].shrunken_mesh != NULL;
    if (!shrunken)
        sw_text_add(out, "  Numbers\t%s, at full size\n", steps);
    else if (v->plans.count == 1)
        sw_text_add(out, "  Numbers\t%s, shrunken to %s random parameters on the mesh %s\n", steps,
                    sw_show_count(out->arena, p->shrunken_parameters), p->shrunken_mesh);
    else
        sw_text_add(
            out,
            "  Numbers\t%s; %d of the plans on a shrunken model and mesh, with random parameters\n",
            steps, shrunken);
}

void sw_write_verification(sw_text *out, const sw_verification *v)
{
    int instructions = 0;
    write_table(out, v);
    for (int i = 0; i < v->plans.count; i++)
        instructions += v->plans.at[i].instructions;
    sw_text_add(out, "\nVerified: on every device, every output%s matches the unsplit model.\n",
                v->optimizer ? ", gradient and update" : "");
    sw_text_add(
        out,
        "  Proof\tlayouts, collectives and the schedule, in all %d instructions at full size\n",
        instructions);
    write_numbers(out, v);
    if (v->no_compiler)
        sw_text_add(out, "  Kernels\tnot checked: %s\n", v->no_compiler);
    else
        sw_text_add(out, "  Kernels\tfused, compiled and run, on %s of each stage\n",
                    sw_show_counted(out->arena, v->plans.at->kernels.devices, "device"));
    if (v->optimizer)
        sw_text_add(out, "  Gradients\t%s\n",
                    v->has_differences ? "agree with finite differences"
                                       : "not checked by finite differences: the model stops one, "
                                         "or its loss is not finite");
    if (v->expected_outputs)
        sw_text_add(out, "  Unsplit model\tgives your %s, to %.0e\n",
                    sw_show_counted(out->arena, v->expected_outputs, "output"), v->expected_error);
    else
        sw_text_add(out,
                    "  Unsplit model\tnot compared with another runtime; --inputs does that\n");
    if (v->only_proved)
        sw_text_add(out, "Only proved, for want of a form small enough to compute: %s.\n",
                    sw_show_counted(out->arena, v->only_proved, "more random plan"));
    if (v->invented)
        sw_text_add(out,
                    "Random values stood in for %d tensors whose values are not in the model.\n",
                    v->invented);
}
