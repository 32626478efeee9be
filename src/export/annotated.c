#include "export/annotated.h"

#include <string.h>

#include "graph/halo.h"
#include "import/onnx/write/annotate.h"
#include "report/words.h"

enum { FIRST_BYTE_OF_ONNX = 0x08 }; /* the tag of its version, with which no text begins */

static void name_as_model(sw_arena *arena, json_t *document, const char *path)
{
    json_t *model = json_object_get(document, "model");
    if (json_is_object(model))
        sw_json_set(arena, model, "path", sw_json_string(arena, sw_path_name(path)));
}

static sw_status annotate(sw_annotator *annotator, const sw_node *node, const sw_layout *split,
                          int stage, sw_error *err)
{
    sw_layout layouts[SW_OPERANDS];
    const sw_layout widened = sw_split_widened(node, split);
    if (sw_layout_has_halo(&widened))
        return sw_fail(err, SW_EINPUT,
                       "it is split over space, so the tiles of its input overlap; split its batch "
                       "or its channels with --pin or --recipe");
    for (int i = 0; i < node->input_count; i++)
        layouts[i] = sw_split_value(node, i, split);
    layouts[SW_OUTPUT] = sw_split_value(node, SW_OUTPUT, split);
    return sw_annotate_operator(annotator, node, layouts, stage, err);
}

sw_status sw_export_onnx(sw_text *out, const sw_exported *plan, sw_error *err)
{
    sw_arena *arena = out->arena;
    const sw_sharding *sharding = plan->sharding;
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const int stages = sw_pipeline_stages(&sharding->pipeline),
              *chunks = sw_site_chunks(arena, sgraph, &sharding->pipeline);
    sw_annotator *annotator;
    SW_TRY(sw_annotator_start(&annotator, arena, plan->model, sgraph->graph, stages,
                              sw_mesh_devices(&sharding->mesh), plan->path, err));
    for (int i = sgraph->sites.count - 1; i >= 0; i--) {
        const sw_node *node = sgraph->sites.at[i].node;
        if (sgraph->sites.at[i].is_operator)
            SW_TRY_AT(
                annotate(annotator, node, sharding->choice[i].layout, chunks[i] % stages, err), err,
                "ONNX cannot express %s", sw_node_words(arena, node));
    }
    name_as_model(arena, plan->document, plan->path);
    return sw_annotator_finish(out, annotator, sw_json_text(arena, plan->document, 2), err);
}

static sw_status read_document(json_t **out, sw_arena *arena, sw_arena *scratch, const char *path,
                               sw_error *err)
{
    sw_bytes file;
    const char *text;
    if (sw_file_first_byte(path) != FIRST_BYTE_OF_ONNX)
        return sw_json_read(out, arena, path, err);
    SW_TRY(sw_onnx_read_plan(&text, scratch, path, err));
    file = (sw_bytes){(const uint8_t *)text, strlen(text)};
    SW_TRY(sw_json_parse(out, arena, file, sw_format(scratch, "the plan in %s", path), err));
    name_as_model(arena, *out, path);
    return SW_OK;
}

sw_status sw_plan_file_read(json_t **out, sw_arena *arena, const char *path, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_status status = read_document(out, arena, scratch, path, err);
    sw_arena_free(scratch);
    return status;
}
