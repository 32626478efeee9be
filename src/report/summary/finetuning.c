/* The lines of the summary that concern adapters, stored weights, the optimizer and the host. */
#include <inttypes.h>

#include "base/units.h"
#include "graph/footprint.h"
#include "report/summary/summary.h"

static void write_training(sw_text *out, const sw_plan *plan)
{
    const int64_t trained = sw_graph_trained_parameters(&plan->graph);
    const sw_optimizer_spec *optimizer = sw_graph_optimizer(&plan->graph);
    if (!plan->job.train || (trained == sw_graph_parameters(&plan->graph) &&
                             optimizer == sw_optimizer_or_default(NULL)))
        return;
    sw_text_add(out, "%s trains %s parameters", optimizer->name,
                sw_show_count(out->arena, (double)trained));
    if (plan->job.lora.rank)
        sw_text_add(out, ", in adapters of rank %" PRId64, plan->job.lora.rank);
    sw_text_add(out, "\n");
}

static void write_stored(sw_text *out, const sw_graph *graph)
{
    const sw_storage_type *type = NULL;
    double elements = 0, bytes = 0;
    bool is_mixed = false;
    SW_EACH_NODE (node, graph->nodes) {
        if (!node->storage.type)
            continue;
        is_mixed |= type && type != node->storage.type;
        type = node->storage.type;
        elements += (double)sw_shape_elements(&node->shape);
        bytes += (double)sw_shape_elements(&node->shape) * sw_value_bytes(node);
    }
    if (type)
        sw_text_add(out, "%s parameters are stored in %s, %s with their scales\n",
                    sw_show_count(out->arena, elements), is_mixed ? "narrow types" : type->name,
                    sw_show_bytes(out->arena, bytes));
}

static void write_offloads(sw_text *out, const sw_plan *plan)
{
    static const char *const words[] = {"", "optimizer state", "state and gradients", "weights"};
    const sw_program *program = &plan->program;
    const sw_strategy_graph *sgraph = plan->sharding.sgraph;
    const sw_host_use *host = &plan->estimate.host;
    double elements[SW_OFFLOAD_LEVELS] = {0};
    sw_strings parts = {0};
    int saved = 0;
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].node->kind == SW_PARAMETER)
            elements[plan->sharding.choice[site].offload] +=
                (double)sw_shape_elements(&sgraph->sites.at[site].node->shape);
    for (int level = SW_OFFLOADS_ALL; level > SW_ON_DEVICE; level--)
        if (elements[level] > 0)
            SW_PUSH(out->arena, parts,
                    sw_format(out->arena, "the %s of %s parameters", words[level],
                              sw_show_count(out->arena, elements[level])));
    for (int i = 0; i < program->code.count; i++)
        saved +=
            sw_is_host_copy(&program->code.at[i]) && program->code.at[i].cause == SW_FOR_SAVING;
    if (saved)
        SW_PUSH(out->arena, parts, sw_show_counted(out->arena, saved, "saved tensor"));
    if (parts.count)
        sw_text_add(out, "On the host: %s; %s %s a node's %s\n", sw_join(out->arena, &parts, ", "),
                    sw_show_bytes(out->arena, host->bytes),
                    host->bytes <= host->limit ? "of" : "DOES NOT FIT in",
                    sw_show_bytes(out->arena, host->limit));
}

void sw_write_finetuning(sw_text *out, const sw_plan *plan)
{
    write_training(out, plan);
    write_stored(out, &plan->graph);
    if (plan->program.chunks_logits)
        sw_text_add(out, "The loss is taken in chunks, so the logits never exist whole\n");
    write_offloads(out, plan);
}
