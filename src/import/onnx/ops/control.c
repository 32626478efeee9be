/* control.c - If, Loop and Scan, where the path taken is known on import. Loops are unrolled. An If
 * on data computes both of its branches. */
#include "import/onnx/compose.h"

#include <inttypes.h>

enum { MOST_ITERATIONS = 4096, TRIP_COUNT = 0, CONDITION = 1, FIRST_CARRIED = 2 };

static bool take_branch(sw_call *c, bool is_true, sw_node **results)
{
    sw_body body;
    return sw_call_open_body(c, &body, is_true ? "then_branch" : "else_branch") &&
           sw_call_has_count(c, "the branch's inputs", body.input_count, 0) &&
           sw_call_has_count(c, "the branch's outputs", body.output_count, c->output_count) &&
           sw_call_run_body(c, &body, NULL, results);
}

static void select_results(sw_call *c)
{
    sw_node **others = SW_NEW(c->scratch, sw_node *, c->output_count);
    if (!take_branch(c, true, c->output) || !take_branch(c, false, others))
        return;
    sw_node *condition = sw_call_reshape(c, c->input[0], NULL, 0);
    for (int i = 0; i < c->output_count && !sw_call_failed(c); i++) {
        sw_node *own = c->output[i], *other = others[i];
        if (own->dtype != other->dtype || !sw_shape_equal(&own->shape, &other->shape))
            sw_build_fail(c->b, "they give %s %s and %s %s", sw_dtype_name(own->dtype),
                          sw_shape_text(c->scratch, &own->shape), sw_dtype_name(other->dtype),
                          sw_shape_text(c->scratch, &other->shape));
        c->output[i] = SW_MAP(c->b, "where", condition, own, other);
    }
}

/* A branch that fails may be one that these sizes never take, so the file is not at fault. */
static sw_node *both_branches(sw_call *c)
{
    sw_graph *graph = c->b->graph;
    const char *way_on = sw_call_way_on(c, c->input[0]);
    select_results(c);
    if (c->b->status == SW_EINPUT) {
        const char *cause = sw_format(c->scratch, "%s", c->b->err->message);
        c->b->status = SW_OK;
        return sw_call_unsupported(c,
                                   "its condition, '%s', depends on data but must be known before "
                                   "running (%s), as its branches cannot both be computed: %s",
                                   c->node->input[0], way_on, cause);
    }
    SW_PUSH(graph->arena, graph->warnings,
            sw_format(graph->arena,
                      "Node '%s' (If) depends on data, so both of its branches are priced and run; "
                      "for only one, %s.",
                      c->b->name, way_on));
    return c->output[0];
}

static sw_node *branch(sw_call *c)
{
    if (c->pass_set >= 2 && sw_shape_elements(&c->input[0]->shape) == 1 &&
        !sw_call_deciding_values(c, c->input[0]) && !sw_call_failed(c))
        return both_branches(c);
    return take_branch(c, sw_call_scalar(c, "condition", 0, 0) != 0, c->output) ? c->output[0]
                                                                                : NULL;
}

/* Collects what one iteration gave for the scan outputs, which follow the loop-carried ones. */
static void collect(sw_call *c, sw_nodes *lists, sw_node *const *results, int count)
{
    for (int i = 0; i < count; i++)
        SW_PUSH(c->scratch, lists[i], results[i]);
}

static bool goes_on(sw_call *c, const sw_node *condition)
{
    const double *value = sw_call_deciding_values(c, condition);
    if (!value || sw_shape_elements(&condition->shape) != 1)
        sw_call_unsupported(c,
                            "its condition depends on data but must be known before running (%s)",
                            sw_call_way_on(c, condition));
    return !sw_call_failed(c) && value && *value != 0;
}

static sw_node *loop(sw_call *c)
{
    double most = sw_call_scalar(c, "trip count", TRIP_COUNT, MOST_ITERATIONS + 1);
    sw_body body;
    if (!sw_call_open_body(c, &body, "body"))
        return NULL;
    int carried = body.input_count - FIRST_CARRIED, listed = c->output_count - carried;
    if (carried < 0 || listed < 0 || body.output_count != c->output_count + 1 ||
        !sw_call_has_inputs(c, FIRST_CARRIED, body.input_count))
        return sw_build_fail(c->b, "its body's inputs and outputs do not match its own");
    sw_node **state = SW_NEW(c->scratch, sw_node *, body.input_count);
    sw_node **results = SW_NEW(c->scratch, sw_node *, body.output_count);
    sw_nodes *lists = SW_NEW(c->scratch, sw_nodes, listed);
    for (int i = CONDITION; i < body.input_count; i++)
        state[i] = c->input[i] ? c->input[i] : sw_build_scalar(c->b, SW_BOOL, 1);
    for (int iteration = 0;
         iteration < most && (!c->input[CONDITION] || goes_on(c, state[CONDITION])); iteration++) {
        if (iteration == MOST_ITERATIONS)
            return sw_call_unsupported(c, "loops of over %d turns are not supported",
                                       MOST_ITERATIONS);
        state[TRIP_COUNT] = sw_build_scalar(c->b, SW_I64, iteration);
        if (!sw_call_run_body(c, &body, state, results))
            return NULL;
        for (int i = 0; i <= carried; i++)
            state[CONDITION + i] = results[i];
        collect(c, lists, results + 1 + carried, listed);
    }
    if (listed && !lists->count)
        return sw_call_unsupported(c, "it takes no turn, so what it would collect has no shape");
    for (int i = 0; i < c->output_count; i++)
        c->output[i] =
            i < carried ? state[FIRST_CARRIED + i] : sw_call_stack(c, &lists[i - carried], 0);
    return c->output[0];
}

static int64_t listed_for(sw_call *c, const char *name, int position)
{
    sw_integers list = sw_call_integers(c, name, SW_NO_INPUT);
    return position < list.count ? list.at[position] : 0;
}

static int scanned_axis(sw_call *c, int input, int position)
{
    return sw_call_axis(c, listed_for(c, "scan_input_axes", position), c->input[input]->shape.rank);
}

static sw_node *scanned_slice(sw_call *c, int input, int position, int64_t iteration,
                              int64_t iterations)
{
    int axis = scanned_axis(c, input, position);
    if (sw_call_failed(c) || c->input[input]->shape.dim[axis] != iterations)
        return sw_build_fail(c->b, "its scanned inputs differ in length");
    bool backwards = listed_for(c, "scan_input_directions", position);
    return sw_call_pick(c, c->input[input], axis,
                        backwards ? iterations - 1 - iteration : iteration);
}

static sw_node *scanned_result(sw_call *c, const sw_nodes *list, int position)
{
    int axis =
        sw_call_axis(c, listed_for(c, "scan_output_axes", position), list->at[0]->shape.rank + 1);
    sw_node *y = sw_call_stack(c, list, axis);
    return listed_for(c, "scan_output_directions", position)
               ? sw_build_slice(c->b, y, axis, list->count - 1, list->count, -1)
               : y;
}

static sw_node *scan(sw_call *c)
{
    int64_t scanned = sw_call_int(c, "num_scan_inputs", 0);
    sw_body body;
    if (c->model->opset < 9)
        return sw_call_unsupported(c, "its form before opset 9 is not supported");
    if (!sw_call_open_body(c, &body, "body"))
        return NULL;
    if (scanned < 1 || scanned > body.input_count || body.output_count != c->output_count ||
        body.input_count - scanned > c->output_count || !sw_call_has_inputs(c, 0, body.input_count))
        return sw_build_fail(c->b, "its body's inputs and outputs do not match its own");
    int carried = body.input_count - (int)scanned, listed = c->output_count - carried;
    int64_t iterations = c->input[carried]->shape.dim[scanned_axis(c, carried, 0)];
    if (iterations < 1 || iterations > MOST_ITERATIONS)
        return sw_call_unsupported(c, "a scan of %" PRId64 " turns is not supported", iterations);
    sw_node **state = sw_copy(c->scratch, c->input, (size_t)body.input_count, sizeof(sw_node *));
    sw_nodes *lists = SW_NEW(c->scratch, sw_nodes, listed);
    for (int64_t iteration = 0; iteration < iterations; iteration++) {
        for (int i = carried; i < body.input_count; i++)
            state[i] = scanned_slice(c, i, i - carried, iteration, iterations);
        if (!sw_call_run_body(c, &body, state, c->output))
            return NULL;
        for (int i = 0; i < carried; i++)
            state[i] = c->output[i];
        collect(c, lists, c->output + carried, listed);
    }
    for (int i = 0; i < listed; i++)
        c->output[carried + i] = scanned_result(c, &lists[i], i);
    return c->output[0];
}

/* What a body reads from outside counts among the inputs. */
#define WITH_CAPTURES (SW_ANY_COUNT - 1)

const sw_onnx_row sw_onnx_control_rows[] = {
    {"If", branch, 1, WITH_CAPTURES, "then_branch else_branch", SW_OPERAND(0)},
    {"Loop", loop, 0, WITH_CAPTURES, "body", SW_OPERAND(TRIP_COUNT) | SW_OPERAND(CONDITION)},
    {"Scan", scan, 0, WITH_CAPTURES,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
    {0},
};
