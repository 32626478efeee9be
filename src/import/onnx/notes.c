#include "import/onnx/notes.h"

#include <stdlib.h>
#include <string.h>

#include "import/onnx/model.h"

static bool holds(const char *key, const sw_job *job)
{
    const char *size = strrchr(key, ':') + 1;
    for (const sw_binding *at = job->dims.at; at < job->dims.at + job->dims.count; at++)
        if (sw_starts_with(size, at->name) && size[strlen(at->name)] == '>')
            return at->size > strtoll(size + strlen(at->name) + 1, NULL, 10);
    return true;
}

void sw_onnx_read_notes(sw_graph *graph, const sw_onnx_model *model, const sw_job *job)
{
    for (size_t i = 0; i < model->graph->n_metadata_props; i++) {
        const sw_pb_entry *entry = model->graph->metadata_props[i];
        if (sw_starts_with(entry->key, "shardwright.warning:") && holds(entry->key, job))
            SW_PUSH(graph->arena, graph->warnings, sw_printable(graph->arena, entry->value));
    }
}
