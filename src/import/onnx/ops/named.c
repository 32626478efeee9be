/* named.c - our own domain, whose operators are those of ops/catalog/catalog.h. */
#include "import/onnx/call.h"
#include "ops/catalog/catalog.h"

static sw_node *apply(sw_call *c)
{
    const sw_pb_attribute *settings = sw_call_attribute(c, "settings", SW_ATTRIBUTE_STRING);
    for (int i = 0; i < c->input_count; i++)
        if (!c->input[i])
            return sw_build_fail(c->b, "input %d is missing", i);
    sw_use use =
        sw_operator_apply(c->b, sw_operator_find(c->b, c->node->op_type),
                          &(sw_nodes){c->input, c->input_count}, settings ? settings->s : "");
    if (sw_call_failed(c) || c->output_count > use.results.count)
        return sw_build_fail(c->b, "it has %d outputs, but gives %d", c->output_count,
                             use.results.count);
    for (int i = 0; i < c->output_count; i++)
        c->output[i] = use.results.at[i];
    return use.results.at[0];
}

/* The catalog counts the inputs. */
const sw_onnx_row sw_onnx_named_row = {SW_OWN_DOMAIN, apply, 0, SW_ANY_COUNT - 1, "settings"};
