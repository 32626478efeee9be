#include "passes/loss.h"

#include <string.h>

#include "ops/build.h"

static sw_status find_scored_output(sw_node **out, const sw_graph *graph, const char *loss,
                                    sw_error *err)
{
    const char **names = SW_NEW(graph->arena, const char *, graph->outputs.count + 2);
    bool is_named = loss && strcmp(loss, "cross-entropy") != 0;
    *out = is_named ? NULL : graph->outputs.at[0];
    names[graph->outputs.count] = "cross-entropy";
    for (int i = graph->outputs.count - 1; i >= 0; i--) {
        sw_node *output = graph->outputs.at[i];
        names[i] = output->tensor;
        if (is_named ? !strcmp(loss, output->tensor)
                     : !loss && sw_dtype_is_float(output->dtype) &&
                           sw_shape_elements(&output->shape) == 1)
            *out = output;
    }
    if (!*out)
        return sw_fail_unknown(err, "loss", loss, names);
    if (!sw_dtype_is_float((*out)->dtype))
        return sw_fail(err, SW_EINPUT,
                       "the output '%s' is %s, so it gives no loss; name another with --loss",
                       (*out)->tensor, sw_dtype_name((*out)->dtype));
    return SW_OK;
}

sw_status sw_add_loss(sw_graph *graph, const char *loss, sw_error *err)
{
    sw_builder b = {graph, err, "labels"};
    sw_node *scored;
    SW_TRY(find_scored_output(&scored, graph, loss, err));
    if (loss && !strcmp(loss, "cross-entropy")) {
        sw_shape rows = scored->shape;
        rows.rank = SW_MAX(rows.rank - 1, 0);
        sw_node *labels = sw_build_leaf(&b, SW_INPUT, SW_I64, &rows);
        labels->tensor = "labels";
        b.name = "loss";
        graph->loss = sw_build_padded_cross_entropy(&b, scored, labels);
    } else {
        b.name = "loss";
        graph->loss =
            sw_shape_elements(&scored->shape) == 1 ? scored : sw_build_mean_square(&b, scored);
    }
    SW_TRY_AT(b.status, err, "the loss of '%s'", scored->tensor);
    if (graph->loss != scored)
        SW_PUSH(graph->arena, graph->outputs, graph->loss);
    return SW_OK;
}
