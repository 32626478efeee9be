/* Builds the graph of a program: its leaves, each operator by its row, and its outputs. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "import/onnx/indices.h"
#include "import/onnx/modules.h"
#include "import/onnx/sizes.h"
#include "import/torch/aten.h"
#include "import/torch/program.h"

/* A constant of at most this many bytes is read on import, so that the passes see its values. */
enum { LARGEST_READ = 1 << 22 };

#define MOST_FLOPS_A_POINT 1e15

typedef struct {
    sw_graph *graph;
    const sw_torch_program *program;
    const sw_job *job;
    sw_arena *arena;
    sw_error *err;
    sw_aten_table table;
    sw_map names;        /* numbers the table's rows */
    sw_nodes tensors;    /* by their numbers in the file; NULL for a result that nothing reads */
    sw_map calls;        /* numbers the operators' names */
    SW_VEC(int) results; /* by that number: how many there have been */
} importer;

typedef struct {
    const char *text;
    bool is_known, holds;
} verdict;

static sw_status judge(verdict *out, importer *im, const json_t *guard)
{
    static const char *const relations[] = {"==", "!=", "<", "<=", ">", ">=", NULL};
    const char *part[3];
    for (size_t i = 0; i < 3; i++)
        if (!(part[i] = json_string_value(json_array_get(guard, i))))
            return sw_fail(im->err, SW_EINPUT, "a guard is not three texts");
    const double x = sw_size_value(part[0], &im->job->dims),
                 y = sw_size_value(part[2], &im->job->dims);
    const bool holds[] = {x == y, x != y, (x < y), x <= y, (x > y), x >= y};
    const int relation = sw_word_index(part[1], relations);
    out->text =
        sw_printable(im->arena, sw_format(im->arena, "%s %s %s", part[0], part[1], part[2]));
    out->is_known = relation >= 0 && !isnan(x) && !isnan(y);
    out->holds = !out->is_known || holds[relation];
    return SW_OK;
}

static sw_status check_guard(importer *im, const json_t *guard)
{
    verdict v = {0};
    SW_TRY(judge(&v, im, guard));
    if (!v.is_known)
        SW_PUSH(im->graph->arena, im->graph->warnings,
                sw_format(im->graph->arena,
                          "The program was traced for sizes with %s; check that yours have that.",
                          v.text));
    return v.holds ? SW_OK
                   : sw_fail(im->err, SW_EINPUT,
                             "it was traced for sizes with %s; export it again for these", v.text);
}

static sw_status import_warning(importer *im, const json_t *entry)
{
    const char *text = json_string_value(entry);
    verdict v = {.holds = true};
    if (!text) {
        SW_TRY_AT(sw_json_get_string(&text, entry, "text", SW_REQUIRED, im->err), im->err,
                  "a warning");
        const json_t *condition = json_object_get(entry, "if");
        if (json_is_string(condition) && !strcmp(json_string_value(condition), "train"))
            v.holds = im->job->train;
        else
            SW_TRY(judge(&v, im, condition));
    }
    if (v.holds)
        SW_PUSH(im->graph->arena, im->graph->warnings,
                sw_printable(im->graph->arena, (char *)text));
    return SW_OK;
}

static sw_status add_leaf(sw_node **out, importer *im, const json_t *entry, sw_node_kind kind)
{
    sw_dtype dtype;
    sw_shape shape;
    const char *name;
    SW_TRY(sw_torch_text(&name, im->graph->arena, entry, "name", im->err));
    SW_TRY_AT(sw_torch_dtype(&dtype, entry, im->err), im->err, "'%s'", name);
    SW_TRY_AT(sw_torch_shape(&shape, entry, &im->job->dims, im->err), im->err, "'%s'", name);
    if (kind == SW_INPUT && !sw_shape_elements(&shape))
        return sw_fail(im->err, SW_EINPUT, "the input '%s' has no elements", name);
    *out = sw_graph_add(im->graph, sw_shape_elements(&shape) ? kind : SW_CONSTANT, dtype, &shape);
    (*out)->name = (*out)->tensor = name;
    SW_PUSH(im->arena, im->tensors, *out);
    return SW_OK;
}

static sw_status import_input(importer *im, const json_t *entry)
{
    sw_node *input;
    return add_leaf(&input, im, entry, SW_INPUT);
}

static sw_status read_storage(sw_storage *out, const json_t *entry, sw_error *err)
{
    enum { LARGEST_BLOCK = 1 << 20, MOST_SCALE_BITS = 1024 };
    json_t *storage = NULL;
    const sw_storage_type *type;
    const char *name;
    SW_TRY(sw_json_get(&storage, entry, "storage", JSON_OBJECT, SW_OPTIONAL, err));
    if (!storage)
        return SW_OK;
    SW_TRY(sw_json_get_string(&name, storage, "type", SW_REQUIRED, err));
    SW_TRY(sw_storage_type_find(&type, name, err));
    *out = sw_storage_of(type);
    SW_TRY(sw_json_get_integer(&out->block, storage, "block", 0, LARGEST_BLOCK, SW_OPTIONAL, err));
    SW_TRY(sw_json_get_integer(&out->rows, storage, "rows", 1, LARGEST_BLOCK, SW_OPTIONAL, err));
    return sw_json_get_number(&out->scale_bits, storage, "scale_bits", 0, MOST_SCALE_BITS,
                              SW_OPTIONAL, err);
}

static sw_status import_stored(importer *im, const json_t *entry)
{
    const sw_torch_program *program = im->program;
    sw_node *leaf;
    const char *kind;
    int64_t offset = -1;
    SW_TRY(sw_json_get_string(&kind, entry, "kind", SW_REQUIRED, im->err));
    SW_TRY(sw_json_get_integer(&offset, entry, "offset", 0, INT64_MAX, SW_OPTIONAL, im->err));
    SW_TRY(add_leaf(&leaf, im, entry, strcmp(kind, "parameter") ? SW_CONSTANT : SW_PARAMETER));
    const int64_t size = sw_shape_elements(&leaf->shape) * sw_dtype_bytes(leaf->dtype);
    leaf->module = sw_parent_module(im->graph->arena, leaf->name);
    leaf->frozen = json_is_true(json_object_get(entry, "frozen"));
    SW_TRY_AT(read_storage(&leaf->storage, entry, im->err), im->err, "'%s'", leaf->name);
    leaf->data.stored_as = leaf->dtype;
    if (offset < 0)
        return SW_OK;
    if (offset > program->data_size - size)
        return sw_fail(im->err, SW_EINPUT, "the file ends before the values of '%s'", leaf->name);
    offset += program->data_start;
    if (leaf->kind == SW_PARAMETER || size > LARGEST_READ) {
        leaf->data.path = program->path;
        leaf->data.offset = offset;
        return SW_OK;
    }
    void *bytes = sw_alloc(im->graph->arena, (size_t)size + 1, 1);
    leaf->data.bytes = bytes;
    return sw_file_read_range(bytes, program->path, offset, (size_t)size, im->err);
}

static sw_status read_result(sw_aten *a, const json_t *result)
{
    SW_TRY(sw_torch_dtype(&a->dtype, result, a->b->err));
    return sw_torch_shape(&a->shape, result, &a->job->dims, a->b->err);
}

static sw_status translate(sw_aten *a, const json_t *results)
{
    size_t first = 0;
    while (json_is_null(json_array_get(results, first)))
        first++;
    SW_TRY(read_result(a, json_array_get(results, first)));
    if (!a->row)
        sw_call_unsupported(a->c, "the operator is not supported");
    else
        a->result[0] = a->row->translate(a);
    for (size_t i = 0; i < json_array_size(results); i++)
        if (!json_is_null(json_array_get(results, i)) && (i >= SW_MOST_RESULTS || !a->result[i]))
            sw_call_unsupported(a->c, "result %zu is not supported", i);
    if (a->c->unsupported)
        a->b->status = SW_OK; /* an unknown operator stands in */
    return a->b->status;
}

static sw_status build_by_rule(sw_node **out, sw_aten *a, const char *op, size_t number)
{
    sw_arena *scratch = a->c->scratch;
    const sw_nodes inputs = sw_aten_all_tensors(a);
    const json_t *flops = json_object_get(a->rule, "flops");
    sw_strings letters = {0}, results = {0};
    SW_TRY(sw_json_get_strings(&letters, scratch, a->rule, "inputs", a->b->err));
    SW_TRY(sw_json_get_strings(&results, scratch, a->rule, "results", a->b->err));
    if (letters.count != inputs.count || number >= (size_t)results.count ||
        json_number_value(flops) > MOST_FLOPS_A_POINT)
        return sw_fail(a->b->err, SW_EINPUT, "its rule does not fit its tensors");
    /* The first result that is read bears the work of all. */
    const sw_custom call = {op,
                            inputs.count,
                            inputs.at,
                            letters.at,
                            results.at[number],
                            sw_join(scratch, &results, ""),
                            a->result[0] ? 0
                            : flops      ? json_number_value(flops)
                                         : -1};
    *out = a->result[0] = sw_build_custom(a->b, &call, a->dtype, &a->shape);
    return a->b->status;
}

/* PyTorch's own shape of each result vouches for the translation. */
static sw_status finish_result(sw_node **out, sw_aten *a, const char *op, size_t number)
{
    if (a->c->unsupported && a->rule)
        return build_by_rule(out, a, op, number);
    if (a->c->unsupported) {
        const sw_nodes inputs = sw_aten_all_tensors(a);
        *out = sw_build_unknown(a->b, op, inputs.at, inputs.count, a->dtype, &a->shape);
        return a->b->status;
    }
    *out = sw_build_cast(a->b, a->result[number], a->dtype);
    SW_TRY(a->b->status);
    if (!sw_shape_equal(&(*out)->shape, &a->shape))
        return sw_fail(a->b->err, SW_EINPUT,
                       "at these sizes it gives %s, but was traced as %s; export it again for them",
                       sw_shape_text(a->c->scratch, &(*out)->shape),
                       sw_shape_text(a->c->scratch, &a->shape));
    return sw_call_fold(a->c, out);
}

/* The parts of a decomposed operator share its name, so later results are numbered. */
static const char *result_name(importer *im, const char *call)
{
    const int number = sw_map_add_name(&im->calls, call, NULL);
    if (number == im->results.count)
        SW_PUSH(im->arena, im->results, 0);
    return ++im->results.at[number] == 1
               ? call
               : sw_format(im->graph->arena, "%s#%d", call, im->results.at[number]);
}

static sw_status import_call(importer *im, const json_t *entry, sw_call *c, const char *op)
{
    const int first_new = im->graph->nodes.count, row = sw_map_find_name(&im->names, op);
    json_t *args, *results;
    SW_TRY(sw_json_get(&args, entry, "args", JSON_ARRAY, SW_REQUIRED, im->err));
    SW_TRY(sw_json_get(&results, entry, "results", JSON_ARRAY, SW_REQUIRED, im->err));
    sw_aten a = {c, c->b, im->job, row < 0 ? NULL : im->table.rows.at[row], args, &im->tensors};
    a.rule = json_object_get(entry, "rule");
    SW_TRY(translate(&a, results));
    for (size_t i = 0; i < json_array_size(results); i++) {
        sw_node *node = NULL;
        if (!json_is_null(json_array_get(results, i))) {
            SW_TRY(read_result(&a, json_array_get(results, i)));
            SW_TRY(finish_result(&node, &a, op, i));
            const char *name = result_name(im, c->b->name);
            if (node->id >= first_new && !*node->tensor)
                node->tensor = name;
        }
        SW_PUSH(im->arena, im->tensors, node);
    }
    for (int id = first_new; id < im->graph->nodes.count; id++)
        SW_TRY(sw_check_indices(im->graph->nodes.at[id], c->scratch, im->err));
    if (im->graph->nodes.count > SW_MOST_NODES)
        return sw_fail(im->err, SW_EINPUT, "the model comes to more than the limit of %d tensors",
                       SW_MOST_NODES);
    return SW_OK;
}

static sw_status import_operator(importer *im, const json_t *entry)
{
    sw_arena *arena = im->graph->arena;
    sw_builder b = {im->graph, im->err};
    sw_call c = {&b, sw_arena_child(im->arena), .pass_set = sw_job_pass_set(im->job)};
    const char *op;
    SW_TRY(sw_torch_text(&b.name, arena, entry, "name", im->err));
    SW_TRY(sw_torch_text(&b.module, arena, entry, "module", im->err));
    SW_TRY(sw_torch_text(&op, arena, entry, "op", im->err));
    SW_TRY_AT(import_call(im, entry, &c, op), im->err, "node '%s' (%s)", b.name, op);
    sw_arena_free(c.scratch);
    return SW_OK;
}

/* Each output is a distinct operator. */
static sw_status import_output(importer *im, const json_t *entry)
{
    sw_builder b = {im->graph, im->err};
    int64_t number;
    SW_TRY(sw_torch_text(&b.name, im->graph->arena, entry, "name", im->err));
    SW_TRY(sw_json_get_integer(&number, entry, "tensor", 0, im->tensors.count - 1, SW_REQUIRED,
                               im->err));
    sw_node *node = im->tensors.at ? im->tensors.at[number] : NULL;
    if (!node || !sw_shape_elements(&node->shape))
        return sw_fail(im->err, SW_EINPUT, "the output '%s' has no elements", b.name);
    b.module = node->module;
    if (node->kind != SW_OPERATOR || node->is_output)
        node = sw_build_copy(&b, node);
    SW_TRY(b.status);
    node->tensor = b.name;
    node->is_output = true;
    SW_PUSH(im->graph->arena, im->graph->outputs, node);
    return SW_OK;
}

static sw_status each(importer *im, const json_t *list,
                      sw_status (*visit)(importer *, const json_t *))
{
    for (size_t i = 0; i < json_array_size(list); i++)
        SW_TRY(visit(im, json_array_get(list, i)));
    return SW_OK;
}

/* The job's sizes, less those that the trace fixed, with which they must agree. */
static sw_status free_sizes(sw_bindings *out, importer *im)
{
    const sw_bindings *dims = &im->job->dims;
    for (const sw_binding *at = dims->at; at < dims->at + dims->count; at++) {
        const json_t *fixed = json_object_get(im->program->fixed, at->name);
        if (!fixed)
            SW_PUSH(im->arena, *out, *at);
        else if (json_integer_value(fixed) != at->size)
            return sw_fail(im->err, SW_EINPUT,
                           "it was traced with %s=%" PRId64 "; plan the model again for another",
                           at->name, (int64_t)json_integer_value(fixed));
    }
    return SW_OK;
}

static sw_status import_program(importer *im)
{
    const sw_torch_program *program = im->program;
    sw_graph *graph = im->graph;
    sw_onnx_survey inputs;
    sw_bindings sizes = {0};
    if (im->job->values.count)
        return sw_fail(
            im->err, SW_EINPUT,
            "--value is only for ONNX; export the program with the number as a constant");
    SW_TRY(sw_onnx_survey_make(&inputs, im->arena, &program->signature, im->err));
    SW_TRY(free_sizes(&sizes, im));
    SW_TRY(sw_check_bindings(&inputs, &sizes, im->err));
    SW_TRY(each(im, program->guards, check_guard));
    SW_TRY(each(im, program->warnings, import_warning));
    SW_TRY(each(im, program->inputs, import_input));
    SW_TRY(each(im, program->stored, import_stored));
    SW_TRY(each(im, program->operators, import_operator));
    SW_TRY(each(im, program->outputs, import_output));
    sw_graph_compact(graph);
    return SW_OK;
}

sw_status sw_torch_import(sw_graph *graph, const sw_torch_program *program, const sw_job *job,
                          sw_error *err)
{
    sw_arena *scratch = sw_arena_child(graph->arena);
    importer im = {graph,     program,           job, scratch, err, sw_aten_list(scratch),
                   {scratch}, .calls = {scratch}};
    for (int i = 0; i < im.table.names.count; i++)
        sw_map_add_name(&im.names, im.table.names.at[i], NULL);
    const sw_status status = import_program(&im);
    sw_arena_free(scratch);
    SW_TRY_AT(status, err, "'%s'", program->path);
    return SW_OK;
}
