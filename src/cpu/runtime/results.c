#include "cpu/runtime/results.h"

#include <assert.h>

#include "base/folder.h"
#include "base/map.h"
#include "cpu/runtime/collect.h"
#include "cpu/runtime/elements.h"

/* The numbers of a node's values that outlast a step; or SW_NONE. */
typedef struct {
    int value, gradient, state;
} node_values;

typedef struct {
    sw_arena *arena;
    const sw_executor *executor;
    const sw_graph *graph;
    const sw_model_source *source;
    const node_values *of; /* by node id */
    sw_folder *folder;     /* NULL except on rank 0 */
    sw_results written;
    sw_error *err;
} writer;

static writer make_writer(const sw_executor *executor, const sw_model_source *source, sw_error *err)
{
    const sw_program *program = executor->fused->program;
    const sw_graph *graph = program->sharding->sgraph->graph;
    sw_arena *arena = sw_arena_child(executor->arena);
    node_values *of = SW_NEW(arena, node_values, graph->nodes.count);
    for (int id = 0; id < graph->nodes.count; id++)
        of[id] = (node_values){SW_NONE, SW_NONE, SW_NONE};
    for (int i = 0; i < program->values.count; i++) {
        const sw_value *value = program->values.at[i];
        node_values *own = &of[value->node->id];
        /* A later value of a parameter is another stage's copy, which misses the last update. */
        if (value->is_output ||
            (value->is_resident && value->part == SW_VALUE && own->value == SW_NONE))
            own->value = i;
        else if (value->is_resident && value->part == SW_GRADIENT)
            own->gradient = i;
        else if (value->part == SW_OPTIMIZER_STATE)
            own->state = i;
    }
    return (writer){arena, executor, graph, source, of, .err = err};
}

static sw_status agree(const writer *w, sw_status status)
{
    return sw_world_agree(w->executor->world, status, 0, w->err);
}

/* Gathers one micro-batch's value in the type `wanted`. *out is NULL except on rank 0. */
static sw_status fetch_part(void **out, sw_arena *scratch, const writer *w, int number,
                            int microbatch, sw_dtype wanted)
{
    const sw_executor *x = w->executor;
    const sw_value *value = x->fused->program->values.at[number];
    const sw_shape *shape = &value->node->shape;
    sw_dtype held = value->part == SW_OPTIMIZER_STATE ? SW_F32 : value->node->dtype;
    SW_TRY(
        sw_collect(out, scratch, x->world, sw_rank_schedule_first_rank(&x->schedule, value->chunk),
                   sw_executor_result(x, number, microbatch), held, &value->layout, shape, w->err));
    if (*out && held != wanted) {
        void *converted =
            sw_alloc(scratch, (size_t)sw_shape_elements(shape), (size_t)sw_dtype_bytes(wanted));
        sw_elements_convert(converted, wanted, *out, held, sw_shape_elements(shape));
        *out = converted;
    }
    return SW_OK;
}

/* Gathers a value for the whole batch on rank 0. Each micro-batch has a part of an output, or a
 * term of the loss. */
static sw_status fetch(void **out, sw_arena *scratch, const writer *w, int number, sw_dtype wanted)
{
    assert(number != SW_NONE);
    const sw_node *node = w->executor->fused->program->values.at[number]->node;
    const sw_layout by_microbatch = sw_node_microbatch_layout(node);
    const sw_shape *shape = &sw_node_whole(node)->shape;
    if (!w->graph->whole || (!by_microbatch.count && node != w->graph->loss))
        return fetch_part(out, scratch, w, number, 0, wanted);
    *out = w->executor->world->place.rank ? NULL
                                          : sw_alloc(scratch, (size_t)sw_shape_elements(shape),
                                                     (size_t)sw_dtype_bytes(wanted));
    for (int m = 0; m < w->graph->microbatches; m++) {
        sw_arena *own = sw_arena_child(scratch);
        void *part;
        SW_TRY(fetch_part(&part, own, w, number, m, wanted));
        if (part && by_microbatch.count)
            sw_place_shard(*out, own, part, wanted, &by_microbatch, shape, m);
        else if (part)
            sw_elements_merge(*out, part, wanted, 1, SW_SUM);
        sw_arena_free(own);
    }
    return SW_OK;
}

/* --dtype changes the type that floats are computed in, not that of the files. */
static sw_dtype file_type(const sw_node *node, sw_dtype declared)
{
    return sw_dtype_is_float(node->dtype) && sw_dtype_is_float(declared) ? declared : node->dtype;
}

static sw_status write_file(const writer *w, sw_arena *scratch, const char *prefix, int number,
                            const sw_named_tensor *tensor)
{
    const char *name = sw_format(scratch, "%s%d.pb", prefix, number);
    return agree(
        w, w->folder ? sw_onnx_write_tensor(scratch, sw_folder_add(w->folder, name), tensor, w->err)
                     : SW_OK);
}

static sw_status write_outputs(writer *w)
{
    SW_EACH_NODE (node, w->graph->outputs) {
        if (w->written.outputs == w->source->format->output_count(w->source->model))
            break; /* a loss that the job added */
        sw_arena *scratch = sw_arena_child(w->arena);
        sw_dtype declared = w->source->format->output_type(w->source->model, w->written.outputs);
        sw_dtype dtype = file_type(node, declared);
        void *whole;
        SW_TRY(fetch(&whole, scratch, w, w->of[node->id].value, dtype));
        const sw_shape *shape = node->empty ? node->empty : &sw_node_whole(node)->shape;
        SW_TRY(write_file(w, scratch, "output_", w->written.outputs++,
                          &(sw_named_tensor){node->tensor, dtype, shape, whole, declared}));
        sw_arena_free(scratch);
    }
    return SW_OK;
}

static sw_status write_gradient(writer *w, const sw_nodes *copies)
{
    sw_arena *scratch = sw_arena_child(w->arena);
    const sw_node *first = copies->at[0];
    const char *name = w->source->format->stored_name(w->source->model, first->tensor);
    sw_dtype dtype = file_type(first, first->data.stored_as);
    int64_t count = sw_shape_elements(&first->shape);
    void *sum = NULL, *term;
    SW_EACH_NODE (node, *copies) {
        if (w->of[node->id].gradient == SW_NONE)
            continue;
        SW_TRY(fetch(&term, scratch, w, w->of[node->id].gradient, dtype));
        if (sum)
            sw_elements_merge(sum, term, dtype, count, SW_SUM);
        else
            sum = term;
    }
    if (!sum && w->folder)
        sum = sw_alloc(scratch, (size_t)count, (size_t)sw_dtype_bytes(dtype));
    SW_TRY(write_file(w, scratch, "grad_", w->written.gradients++,
                      &(sw_named_tensor){name, dtype, &first->shape, sum}));
    sw_arena_free(scratch);
    return SW_OK;
}

/* Writes one gradient for each initializer, so tied parameters get the sum of theirs. */
static sw_status write_gradients(writer *w)
{
    sw_map names = {.arena = w->arena};
    sw_nodes *copies = SW_NEW(w->arena, sw_nodes, w->graph->nodes.count);
    SW_EACH_NODE (node, w->graph->nodes) {
        if (node->kind != SW_PARAMETER || node->frozen || !sw_dtype_is_float(node->dtype))
            continue;
        const char *name = w->source->format->stored_name(w->source->model, node->tensor);
        sw_nodes *own = &copies[sw_map_add_name(&names, name, NULL)];
        SW_PUSH(w->arena, *own, node);
    }
    for (int i = 0; i < names.keys.count; i++)
        SW_TRY(write_gradient(w, &copies[i]));
    return SW_OK;
}

static sw_status replace_weights(const writer *w, void *copy, const sw_node *node)
{
    sw_arena *scratch = sw_arena_child(w->arena);
    const node_values *own = &w->of[node->id];
    sw_dtype dtype = file_type(node, node->data.stored_as);
    bool has_master = own->state != SW_NONE && sw_has_master_copy(node->dtype);
    sw_named_tensor weights = {node->tensor, dtype, &node->shape};
    void *whole;
    SW_TRY(fetch(&whole, scratch, w, has_master ? own->state : own->value, dtype));
    weights.elements = whole;
    SW_TRY(agree(w, copy ? w->source->format->copy_replace(copy, &weights, w->err) : SW_OK));
    sw_arena_free(scratch);
    return SW_OK;
}

static sw_status replace_running(const writer *w, void *copy, const sw_running *running)
{
    for (int which = 0; which < SW_RUNNING_STATISTICS; which++) {
        const sw_node *leaf = running->leaf[which];
        if (!leaf || !leaf->data.averages)
            continue;
        const sw_dtype dtype = running->stored_as[which];
        const int64_t count = sw_shape_elements(&leaf->shape);
        void *elements = sw_alloc(w->arena, (size_t)count, (size_t)sw_dtype_bytes(dtype));
        sw_elements_convert(elements, dtype, leaf->data.averages, SW_F64, count);
        SW_TRY(w->source->format->copy_replace(
            copy, &(sw_named_tensor){leaf->tensor, dtype, &leaf->shape, elements}, w->err));
    }
    return SW_OK;
}

static sw_status write_model(const writer *w)
{
    void *copy = NULL;
    SW_TRY(agree(w, w->folder ? w->source->format->copy_start(
                                    &copy, w->arena, w->source->model, w->graph,
                                    sw_folder_add(w->folder, SW_TRAINED_MODEL), w->err)
                              : SW_OK));
    /* A frozen copy of a trained initializer needs one of its own too. */
    SW_EACH_NODE (node, w->graph->nodes)
        if (node->kind == SW_PARAMETER &&
            (w->of[node->id].state != SW_NONE ||
             w->source->format->stored_name(w->source->model, node->tensor) != node->tensor))
            SW_TRY(replace_weights(w, copy, node));
    SW_EACH_NODE (node, w->graph->nodes)
        if (node->running)
            SW_TRY(agree(w, copy ? replace_running(w, copy, node->running) : SW_OK));
    return agree(w, copy ? w->source->format->copy_finish(copy, w->err) : SW_OK);
}

static sw_status write_all(writer *w, const char *folder, sw_results_kind kind)
{
    SW_TRY(agree(w, w->executor->world->place.rank
                        ? SW_OK
                        : sw_folder_open(&w->folder, w->arena, folder, w->err)));
    SW_TRY(write_outputs(w));
    if (kind == SW_WITH_GRADIENTS)
        SW_TRY(write_gradients(w));
    if (kind == SW_WITH_WEIGHTS)
        SW_TRY(write_model(w));
    SW_TRY(agree(w, w->folder ? sw_folder_publish(w->folder, w->err) : SW_OK));
    if (w->folder) {
        sw_folder_drop_older(w->folder, "output_");
        sw_folder_drop_older(w->folder, "grad_");
    }
    return SW_OK;
}

sw_status sw_results_write(sw_results *out, const sw_executor *executor,
                           const sw_model_source *source, const char *folder, sw_results_kind kind,
                           sw_error *err)
{
    writer w = make_writer(executor, source, err);
    sw_status status = write_all(&w, folder, kind);
    *out = w.written;
    sw_arena_free(w.arena);
    return status;
}

sw_status sw_results_loss(double *out, const sw_executor *executor, sw_error *err)
{
    writer w = make_writer(executor, NULL, err);
    void *loss;
    SW_TRY(fetch(&loss, w.arena, &w, w.of[w.graph->loss->id].value, SW_F64));
    *out = loss ? *(const double *)loss : 0;
    sw_arena_free(w.arena);
    return SW_OK;
}
