/* source.h - a model file of any format: the graph that it gives for a job, the names of its sizes,
 * and a copy of it with trained weights. A format is a row of source.c.
 *
 * The graph borrows the source, which can make any number of them.
 */
#ifndef SW_IMPORT_SOURCE_H
#define SW_IMPORT_SOURCE_H

#include "graph/graph.h"
#include "graph/job.h"
#include "import/onnx/feed.h"
#include "import/onnx/write/write.h"

/* What a model says of the jobs that are usual for it. */
typedef struct {
    sw_bindings sizes; /* not the batch */
    int64_t length;    /* of its sequences, if that is fixed */
    bool gives_logits;
} sw_usual_job;

/* Each function's `model` is what `read` gave. */
typedef struct {
    const char *suffix; /* of its files' names; "" takes any */
    sw_status (*read)(const void **out, sw_arena *arena, const char *path, sw_error *err);

    /* Fills an empty graph, and compacts it. Compounds and views are left as they are written. */
    sw_status (*make_graph)(sw_graph *graph, const void *model, const sw_job *job, sw_error *err);

    /* The name of a size of the first input; NULL unless it is symbolic and has one. */
    const char *(*size_name)(const void *model, int axis);

    /* False if nothing is known. */
    bool (*usual_job)(sw_usual_job *out, sw_arena *arena, const void *model);

    /* A run's inputs, as in onnx/feed.h. */
    sw_status (*settle_feed)(const void **out, sw_arena *arena, const sw_feed *feed,
                             const void *model, sw_error *err);
    sw_status (*feed_sizes)(sw_bindings *out, sw_arena *arena, const sw_feed *feed,
                            const void *model, sw_error *err);
    sw_status (*attach_feed)(sw_graph *graph, const sw_feed *feed, const void *model,
                             sw_error *err);

    /* A run's results, as in onnx/write/write.h. A format that is not written has no copy_start. */
    int (*output_count)(const void *model);
    sw_dtype (*output_type)(const void *model, int output);
    const char *(*stored_name)(const void *model, const char *tensor);
    sw_status (*copy_start)(void **out, sw_arena *arena, const void *model, const sw_graph *graph,
                            const char *path, sw_error *err);
    sw_status (*copy_replace)(void *copy, const sw_named_tensor *weights, sw_error *err);
    sw_status (*copy_finish)(void *copy, sw_error *err);

    /* Only of a PyTorch program: how it is called, as in torch/program.h. It may give NULL. */
    const char *(*interface)(const void *model);
} sw_model_format;

extern const sw_model_format sw_onnx_format, sw_torch_format, sw_pt2_format;

typedef struct {
    const sw_model_format *format;
    const char *path;
    const void *model;
} sw_model_source;

sw_status sw_source_open(sw_model_source *out, sw_arena *arena, const char *path, sw_error *err);

/* The graph as the file has it. */
sw_status sw_source_import(sw_graph *out, sw_arena *arena, const sw_model_source *source,
                           const sw_job *job, sw_error *err);

/* The graph that is planned: imported, and then rewritten by the job's set of passes. */
sw_status sw_source_graph(sw_graph *out, sw_arena *arena, const sw_model_source *source,
                          const sw_job *job, sw_error *err);

static inline const char *sw_source_size_name(const sw_model_source *source, int axis)
{
    return source->format->size_name(source->model, axis);
}

/* The plan that an export has put inside a model's file. *out is NULL if the file is no model. */
sw_status sw_source_read_plan(const char **out, sw_arena *arena, const char *path, sw_error *err);

#endif
