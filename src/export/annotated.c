/* Exports a plan as multi-device annotations in its model's ONNX file. */
#include "export/annotated.h"

#include "base/file.h"
#include "graph/halo.h"
#include "import/onnx/write/annotate.h"
#include "planner/store.h"
#include "report/figures.h"
#include "report/words.h"

static sw_status annotate(sw_annotator *annotator, const sw_node *node, const sw_layout *split,
                          int stage, sw_error *err)
{
    sw_layout layouts[SW_OPERANDS];
    const sw_layout widened = sw_split_widened(node, split);
    if (sw_layout_has_halo(&widened))
        return sw_fail(err, SW_EINPUT,
                       "it is split over space, so the tiles of its input overlap; split its batch "
                       "or its channels with --pin or --recipe");
    if (split->is_ring)
        return sw_fail(err, SW_EINPUT,
                       "its keys pass round a ring; gather them instead, with cp in --recipe");
    for (int i = 0; i < node->input_count; i++)
        layouts[i] = sw_split_value(node, i, split);
    layouts[SW_OUTPUT] = sw_split_value(node, SW_OUTPUT, split);
    return sw_annotate_operator(annotator, node, layouts, stage, err);
}

/* A PyTorch program's ONNX form, which the Python package has left at `path`. */
static sw_status check_converted(sw_arena *arena, const sw_plan *plan, const char *path,
                                 sw_error *err)
{
    return sw_onnx_stands_for(arena, path, sw_path_name(plan->source.path))
               ? SW_OK
               : sw_fail(err, SW_EINPUT,
                         "a PyTorch program needs PyTorch to become ONNX; use the command that "
                         "`pip install 'shardwright[torch]'` gives");
}

sw_status sw_export_onnx(sw_text *out, const sw_plan *plan, const char *path, sw_error *err)
{
    sw_arena *arena = out->arena;
    const sw_sharding *sharding = &plan->sharding;
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const int stages = sw_pipeline_stages(&sharding->pipeline),
              *chunks = sw_site_chunks(arena, sgraph, &sharding->pipeline);
    sw_annotator *annotator;
    const bool is_program = plan->source.format != &sw_onnx_format;
    if (plan->job.lora.rank)
        return sw_fail(err, SW_EUNMET,
                       "the model's file lacks the adapters that --lora adds, so it cannot be "
                       "annotated; plan from a PEFT model");
    if (is_program)
        SW_TRY(check_converted(arena, plan, path, err));
    SW_TRY(sw_annotator_start(
        &annotator, arena, is_program ? path : plan->source.path, sgraph->graph, stages,
        sw_mesh_devices(&sharding->mesh),
        sw_pipeline_ranks(arena, &sharding->pipeline, sw_mesh_devices(&sharding->mesh)), path,
        err));
    for (int i = sgraph->sites.count - 1; i >= 0; i--) {
        const sw_node *node = sgraph->sites.at[i].node;
        if (sgraph->sites.at[i].is_operator)
            SW_TRY_AT(annotate(annotator, node, sharding->choice[i].layout,
                               sw_chunk_stage(&sharding->pipeline, chunks[i]), err),
                      err, "ONNX cannot express %s", sw_node_words(arena, node));
    }
    json_t *document = sw_plan_document(arena, plan, sw_plan_figures(arena, plan), path);
    sw_document_name_model(arena, document, is_program ? plan->source.path : path);
    return sw_annotator_finish(out, annotator, sw_json_text(arena, document, 2), err);
}
