/* recurrent.c - RNN, GRU and LSTM, unrolled over time. The input is projected once, for all
 * steps together. */
#include "import/onnx/compose.h"

#include <inttypes.h>

enum { MOST_STEPS = 4096, MOST_ACTIVATIONS = 3 };
enum { INPUT, WEIGHTS, RECURRENCE, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };
enum { FORWARD, REVERSE, BIDIRECTIONAL };
enum { RNN = 1, GRU = 3, LSTM = 4 }; /* their gates */

/* One direction. States are [batch, width]. */
typedef struct {
    sw_call *c;
    int64_t width;
    const char *activation[MOST_ACTIVATIONS];
    sw_node *recurrence, *recurrent_bias, *peepholes;
    sw_node *hidden, *cell;
} layer;

static sw_node *gates(const layer *l, sw_node *x, int first, int count)
{
    return x ? sw_build_slice(l->c->b, x, x->shape.rank - 1, first * l->width, count * l->width, 1)
             : NULL;
}

static sw_node *activate(const layer *l, int which, sw_node *x)
{
    double limit = sw_call_float(l->c, "clip", 0);
    return SW_MAP(l->c->b, l->activation[which],
                  limit > 0 ? sw_call_clip(l->c, x, -limit, limit) : x);
}

static sw_node *recur(const layer *l, sw_node *state, int first, int count)
{
    sw_node *product = sw_build_matmul(l->c->b, state, gates(l, l->recurrence, first, count));
    return sw_call_add_any(l->c, product, gates(l, l->recurrent_bias, first, count));
}

static void step_rnn(layer *l, sw_node *x)
{
    l->hidden = activate(l, 0, SW_MAP(l->c->b, "add", x, recur(l, l->hidden, 0, 1)));
}

static void step_gru(layer *l, sw_node *x)
{
    enum { UPDATE, RESET, CANDIDATE };
    sw_builder *b = l->c->b;
    sw_node *both = gates(l, x, UPDATE, 2);
    both = activate(l, 0, SW_MAP(b, "add", both, recur(l, l->hidden, UPDATE, 2)));
    sw_node *update = gates(l, both, UPDATE, 1), *reset = gates(l, both, RESET, 1);
    sw_node *recalled = sw_call_int(l->c, "linear_before_reset", 0)
                            ? SW_MAP(b, "mul", reset, recur(l, l->hidden, CANDIDATE, 1))
                            : recur(l, SW_MAP(b, "mul", reset, l->hidden), CANDIDATE, 1);
    sw_node *candidate = activate(l, 1, SW_MAP(b, "add", gates(l, x, CANDIDATE, 1), recalled));
    sw_node *kept = SW_MAP(b, "mul", update, SW_MAP(b, "sub", l->hidden, candidate));
    l->hidden = SW_MAP(b, "add", candidate, kept);
}

static sw_node *lstm_gate(const layer *l, sw_node *sums, int gate)
{
    sw_node *x = gates(l, sums, gate, 1), *peephole = gates(l, l->peepholes, gate, 1);
    return activate(
        l, 0,
        sw_call_add_any(l->c, x, peephole ? SW_MAP(l->c->b, "mul", l->cell, peephole) : NULL));
}

static void step_lstm(layer *l, sw_node *x)
{
    enum { IN, OUT, FORGET, CANDIDATE };
    sw_builder *b = l->c->b;
    sw_node *sums = SW_MAP(b, "add", x, recur(l, l->hidden, 0, LSTM)), *in = lstm_gate(l, sums, IN);
    sw_node *forget = sw_call_int(l->c, "input_forget", 0) ? sw_call_onto(l->c, "sub", 1, in)
                                                           : lstm_gate(l, sums, FORGET);
    sw_node *added = SW_MAP(b, "mul", in, activate(l, 1, gates(l, sums, CANDIDATE, 1)));
    l->cell = SW_MAP(b, "add", added, SW_MAP(b, "mul", forget, l->cell));
    sw_node *out = lstm_gate(l, sums, OUT);
    l->hidden = SW_MAP(b, "mul", out, SW_MAP(b, l->activation[2], l->cell));
}

static void read_activations(layer *l, int direction)
{
    static const char *const known[] = {"sigmoid", "tanh", "relu", "softplus", NULL};
    int kind = l->c->row->variant, count = kind == RNN ? 1 : kind - 1;
    const sw_pb_attribute *given = sw_call_attribute(l->c, "activations", SW_ATTRIBUTE_STRINGS);
    for (int i = 0; i < count; i++) {
        int place = direction * count + i;
        const char *name = given && (size_t)place < given->n_strings ? given->strings[place]
                           : i || kind == RNN                        ? "tanh"
                                                                     : "sigmoid";
        int choice = sw_word_index(name, known);
        if (choice < 0)
            sw_call_unsupported(l->c, "the activation '%s' is not supported", name);
        l->activation[i] = known[SW_MAX(choice, 0)];
    }
}

static int batch_first(sw_call *c)
{
    return sw_call_int(c, "layout", 0) != 0;
}

static sw_node *of_direction(sw_call *c, int input, int axis, int direction)
{
    return c->input[input] ? sw_call_pick(c, c->input[input], axis, direction) : NULL;
}

static sw_node *first_state(const layer *l, int input, int direction)
{
    const sw_node *x = l->c->input[INPUT];
    sw_shape shape = {2, {x->shape.dim[!batch_first(l->c)], l->width}};
    return l->c->input[input] ? of_direction(l->c, input, batch_first(l->c), direction)
                              : sw_build_fill(l->c->b, x->dtype, &shape, 0);
}

/* Past its length, a sample keeps its state and gives zeros. */
static sw_node *take_step(layer *l, sw_node *x, int64_t time)
{
    sw_call *c = l->c;
    layer before = *l;
    (c->row->variant == RNN ? step_rnn : c->row->variant == GRU ? step_gru : step_lstm)(l, x);
    if (!c->input[LENGTHS])
        return l->hidden;
    sw_node *active =
        sw_call_with(c, "greater", sw_call_along(c, c->input[LENGTHS], 0, 2), (double)time);
    l->hidden = SW_MAP(c->b, "where", active, l->hidden, before.hidden);
    l->cell = l->cell ? SW_MAP(c->b, "where", active, l->cell, before.cell) : NULL;
    return sw_call_keep(c, active, l->hidden, 0);
}

/* Returns every step's result, along the input's axis of time. */
static sw_node *run_direction(layer *l, int direction, bool backwards)
{
    sw_call *c = l->c;
    int kind = c->row->variant, time_axis = batch_first(c);
    int steps = (int)c->input[INPUT]->shape.dim[time_axis];
    sw_node *biases = of_direction(c, BIASES, 0, direction);
    sw_node *weights = sw_call_swap(c, of_direction(c, WEIGHTS, 0, direction), 0, 1);
    sw_node *projected = sw_build_matmul(c->b, c->input[INPUT], weights);
    projected = sw_call_add_any(c, projected, gates(l, biases, 0, kind));
    read_activations(l, direction);
    l->recurrence = sw_call_swap(c, of_direction(c, RECURRENCE, 0, direction), 0, 1);
    l->recurrent_bias = gates(l, biases, kind, kind);
    l->peepholes = of_direction(c, PEEPHOLES, 0, direction);
    l->hidden = first_state(l, FIRST_HIDDEN, direction);
    l->cell = kind == LSTM ? first_state(l, FIRST_CELL, direction) : NULL;
    sw_nodes results = {SW_NEW(c->scratch, sw_node *, steps), steps, steps};
    for (int i = 0; i < steps; i++) {
        int time = backwards ? steps - 1 - i : i;
        results.at[time] = take_step(l, sw_call_pick(c, projected, time_axis, time), time);
    }
    return sw_call_stack(c, &results, time_axis);
}

static bool shapes_fit(sw_call *c, int64_t direction_count, int64_t width)
{
    const int64_t *size = c->input[INPUT]->shape.dim, rows = c->row->variant * width;
    int64_t batch = size[!batch_first(c)], steps = size[batch_first(c)];
    SW_INPUT_OF_SHAPE(c, WEIGHTS, direction_count, rows, size[2]);
    SW_INPUT_OF_SHAPE(c, RECURRENCE, direction_count, rows, width);
    SW_INPUT_OF_SHAPE(c, BIASES, direction_count, 2 * rows);
    SW_INPUT_OF_SHAPE(c, LENGTHS, batch);
    SW_INPUT_OF_SHAPE(c, PEEPHOLES, direction_count, 3 * width);
    for (int i = FIRST_HIDDEN; i <= FIRST_CELL; i++)
        SW_INPUT_OF_SHAPE(c, i, batch_first(c) ? batch : direction_count,
                          batch_first(c) ? direction_count : batch, width);
    if (steps < 1 || steps > MOST_STEPS)
        sw_call_unsupported(c, "only 1 to %d steps are supported, not %" PRId64, MOST_STEPS, steps);
    return !sw_call_failed(c) && sw_call_types_agree(c, 0, LENGTHS);
}

static sw_node *recurrent(sw_call *c)
{
    static const char *const directions[] = {"forward", "reverse", "bidirectional", NULL};
    int direction = sw_call_choice(c, "direction", directions),
        direction_count = 1 + (direction == BIDIRECTIONAL);
    layer l = {c, c->input[RECURRENCE]->shape.dim[2]};
    if (!sw_call_has_rank(c, INPUT, 3, 3) || !sw_call_has_rank(c, RECURRENCE, 3, 3) ||
        !shapes_fit(c, direction_count, l.width))
        return NULL;
    sw_nodes sequences = {0}, hidden = {0}, cells = {0};
    for (int d = 0; d < direction_count; d++) {
        sw_node *sequence = run_direction(&l, d, d || direction == REVERSE);
        SW_PUSH(c->scratch, sequences, sequence);
        SW_PUSH(c->scratch, hidden, l.hidden);
        SW_PUSH(c->scratch, cells, l.cell);
    }
    c->output[1] = sw_call_stack(c, &hidden, batch_first(c));
    c->output[2] = l.cell ? sw_call_stack(c, &cells, batch_first(c)) : NULL;
    return sw_call_stack(c, &sequences, 1 + batch_first(c));
}

#define RECURRENT "activations clip direction hidden_size layout "

const sw_onnx_row sw_onnx_recurrent_rows[] = {
    {"GRU", recurrent, 3, 6, RECURRENT "linear_before_reset", .variant = GRU},
    {"LSTM", recurrent, 3, 8, RECURRENT "input_forget", .variant = LSTM},
    {"RNN", recurrent, 3, 6, RECURRENT, .variant = RNN},
    {0},
};
