#include "export/pytorch/functions.h"

#include <ctype.h>
#include <string.h>

#include "export/python/source.h"
#include "export/pytorch/kernels.h"

#define INDENT "        "

enum { LONGEST_NAME = 40 };

/* Python's own words, and the program's. Declarations are in capitals, and variables are not. */
static const char reserved[] =
    "and as assert async await break class continue def del elif else except finally for from "
    "global if import in is lambda nonlocal not or pass raise return try while with yield "
    "s saved held rank torch add add_into start inf nan operator own_call";

/* One function on its way out. */
typedef struct {
    sw_function_writer *w;
    sw_declarations *d;
    sw_arena *arena;
    const sw_program *program;
    sw_text *out;
    int before;         /* lines in earlier functions */
    const char *module; /* of the last comment */
} printer;

sw_function_writer sw_function_writer_make(sw_declarations *declarations,
                                           const sw_channels *channels, const sw_node *spliced)
{
    sw_arena *arena = declarations->arena;
    const sw_program *program = declarations->program;
    const int count = sw_line_values(program);
    const sw_strings words = sw_split(arena, reserved, ' ');
    sw_function_writer w = {declarations,
                            channels,
                            {.arena = arena},
                            SW_NEW(arena, const char *, count),
                            SW_NEW(arena, const char *, count),
                            spliced,
                            SW_NEW(arena, sw_pass_kind, count),
                            SW_NEW(arena, int, count),
                            SW_NEW(arena, int, count),
                            .reader_count = SW_NEW(arena, int, count),
                            .reader = SW_NEW(arena, const sw_instruction *, count),
                            .writer = SW_NEW(arena, const sw_instruction *, count)};
    for (int i = 0; i < words.count; i++)
        sw_map_add_name(&w.taken, words.at[i], NULL);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++)
            if (use->mode != SW_WRITE) {
                w.reader_count[use->value]++;
                w.reader[use->value] = at;
            } else {
                w.writer[use->value] = at;
            }
    return w;
}

void sw_function_writer_take_names(sw_function_writer *w, const sw_function_writer *other,
                                   int values)
{
    w->taken = other->taken;
    memcpy(w->name, other->name, (size_t)values * sizeof *w->name);
}

static const sw_value *value_of(const printer *p, int value)
{
    return p->program->values.at[value % p->program->values.count];
}

static const char *new_variable(printer *p, int value)
{
    const sw_value *own = value_of(p, value);
    const char *name = own->node->name;
    const bool is_gradient = own->part == SW_GRADIENT || own->part == SW_GRADIENT_TERM;
    char *stem =
        sw_format(p->arena, "%s%s%s",
                  is_gradient                                                     ? "d_"
                  : !isalpha((unsigned char)*name) || strlen(name) > LONGEST_NAME ? "v_"
                                                                                  : "",
                  name + SW_MAX((int)strlen(name) - LONGEST_NAME, 0),
                  own->part == SW_SUMMARY || value >= p->program->values.count ? "_statistics"
                  : own->part == SW_GRADIENT_SUMMARY                           ? "_slopes"
                                                                               : "");
    for (char *at = stem; *at; at++)
        *at = (char)((unsigned char)*at < 128 && isalnum((unsigned char)*at) ? tolower(*at) : '_');
    for (int copy = 1;; copy++) {
        bool is_new;
        name = copy > 1 ? sw_format(p->arena, "%s_v%d", stem, copy) : stem;
        sw_map_add_name(&p->w->taken, name, &is_new);
        if (is_new)
            return name;
    }
}

static const char *variable(printer *p, int value)
{
    return p->w->name[value] ? p->w->name[value] : (p->w->name[value] = new_variable(p, value));
}

static const char *held_key(printer *p, int value)
{
    const sw_value *own = value_of(p, value);
    const bool is_gradient = own->part == SW_GRADIENT || own->part == SW_GRADIENT_TERM;
    return sw_python_string(
        p->arena, own->node->kind != SW_PARAMETER
                      ? variable(p, value)
                      : sw_format(p->arena, "%s%s", own->node->name, is_gradient ? ".grad" : ""));
}

static const char *number_of(const printer *p, int value)
{
    const sw_value *own = value_of(p, value);
    return value < p->program->values.count && sw_is_literal(own)
               ? sw_constant_number(p->d, own->node)
               : NULL;
}

static const char *place_of(printer *p, int value)
{
    return sw_is_held(p->program, value) ? sw_format(p->arena, "held[%s]", held_key(p, value))
                                         : variable(p, value);
}

static const char *operand_of(printer *p, int value)
{
    const char *number = number_of(p, value);
    return number ? number : place_of(p, value);
}

/* An operand of anything but a kernel. The update is the last to read a gradient. */
static const char *tensor_of(printer *p, const sw_line *line, int value)
{
    if (number_of(p, value))
        return sw_whole_expression(p->d, value_of(p, value)->node);
    return line->at->pass == SW_UPDATE_PASS && sw_is_held(p->program, value) &&
                   line->at->cause != SW_FOR_NEXT_STEP
               ? sw_format(p->arena, "held.pop(%s)", held_key(p, value))
               : place_of(p, value);
}

static void finish(printer *p, int value)
{
    if (p->w->flight[value])
        sw_text_add(p->out, INDENT "%s = %s.finish(%s)\n", variable(p, value), p->w->flight[value],
                    variable(p, value));
    p->w->flight[value] = NULL;
}

static bool is_variable(const printer *p, int value)
{
    return !sw_is_held(p->program, value) && !number_of(p, value);
}

static void fetch_operands(printer *p, const sw_line *line)
{
    for (const int *value = line->read; value < line->read + line->read_count; value++) {
        if (!is_variable(p, *value))
            continue;
        if (p->w->first_line[*value] <= p->before)
            sw_text_add(p->out, INDENT "%s = saved.pop(\"%s\")\n", variable(p, *value),
                        variable(p, *value));
        p->w->first_line[*value] = p->w->lines;
        finish(p, *value);
    }
}

static void release(printer *p, sw_strings *dead, const sw_line *line, int value)
{
    const bool is_stored = line->kind == SW_LINE_STORE;
    if (p->w->last_line[value] > p->w->lines || !p->w->last_line[value] ||
        !(is_stored || is_variable(p, value)))
        return;
    p->w->last_line[value] = 0;
    finish(p, value);
    if (p->w->last_pass[value] > line->at->pass && !is_stored)
        sw_text_add(p->out, INDENT "saved[\"%s\"] = %s\n", variable(p, value), variable(p, value));
    SW_PUSH(p->arena, *dead, variable(p, value));
}

static void release_dead(printer *p, const sw_line *first, const sw_line *end)
{
    sw_strings dead = {0};
    for (const sw_line *line = first; line < end; line++) {
        for (int i = 0; i < line->read_count; i++)
            release(p, &dead, line, line->read[i]);
        for (int i = 0; i < line->write_count; i++)
            release(p, &dead, line, line->write[i]);
    }
    if (dead.count)
        sw_text_add(p->out, INDENT "del %s\n", sw_join(p->arena, &dead, ", "));
}

static const char *kernel_of(printer *p, const sw_instruction *at)
{
    const char *kernel = sw_declare_kernel(p->d, at->node, at->split);
    if (!sw_runs_in_chunks(p->program, at->node))
        return at->node == p->w->spliced ? sw_format(p->arena, "s.loss(%s)", kernel) : kernel;
    if (at->node->op->kind != SW_OP_MATMUL)
        return sw_format(p->arena, "s.chunked(%s)", kernel);
    sw_strings wanted = {0};
    for (int i = 0; i < at->node->input_count; i++)
        if (sw_node_gradient_inputs(at->node) & SW_OPERAND(i))
            SW_PUSH(p->arena, wanted, sw_format(p->arena, "%d", i));
    return sw_format(p->arena, "s.chunked(%s, %s)", kernel, sw_python_tuple(p->arena, &wanted));
}

/* Experts write only their own tokens' rows if a combine is all that reads them. */
static const char *compact_argument(const printer *p, const sw_line *line)
{
    const sw_instruction *reader = p->w->reader[*line->write];
    return p->w->reader_count[*line->write] == 1 && reader->opcode == SW_MOVE &&
                   reader->step->kind == SW_COMBINE && line->at->node->op->routed
               ? ", compact=True"
               : "";
}

static void print_forward(printer *p, const sw_line *line)
{
    const sw_node *node = line->at->node;
    sw_strings inputs = {0}, results = {0};
    for (int i = 0; i < line->read_count; i++)
        SW_PUSH(p->arena, inputs, operand_of(p, line->read[i]));
    for (int i = 0; i < line->write_count; i++)
        SW_PUSH(p->arena, results, place_of(p, line->write[i]));
    sw_text_add(p->out, INDENT "%s = %s(%s%s)\n", sw_join(p->arena, &results, ", "),
                kernel_of(p, line->at), sw_join(p->arena, &inputs, ", "),
                compact_argument(p, line));
    if (node->running && node->running->leaf[SW_RUNNING_MEAN] &&
        node->running->leaf[SW_RUNNING_VARIANCE] && line->at->pass == SW_FORWARD_PASS) {
        sw_text_add(p->out, INDENT "s.track(%d, %s, %s)\n", p->w->tracked.count,
                    kernel_of(p, line->at), place_of(p, line->write[1]));
        SW_PUSH(p->arena, p->w->tracked, node);
    }
}

static bool writes(const sw_line *line, int value)
{
    for (int i = 0; i < line->write_count; i++)
        if (line->write[i] == value)
            return true;
    return false;
}

static bool reads(const sw_line *line, int value)
{
    for (int i = 0; i < line->read_count; i++)
        if (line->read[i] == value)
            return true;
    return false;
}

static void print_sum(printer *p, int result, const char *term)
{
    const char *place = place_of(p, result);
    if (sw_is_held(p->program, result))
        sw_text_add(p->out, INDENT "add_into(%s, %s)\n", place, term);
    else
        sw_text_add(p->out, INDENT "%s = add(%s, %s)\n", place, place, term);
}

/* Whether a product adds its gradient into the addend's own memory, which another product made. */
static bool adds_in_place(const printer *p, const sw_line *line, const sw_value_use *result)
{
    if (result == line->at->use || result[-1].mode != SW_ADDEND ||
        line->at->node->op->kind != SW_OP_MATMUL || sw_is_held(p->program, result->value))
        return false;
    const int addend = result[-1].value;
    const sw_instruction *writer = p->w->writer[addend];
    return p->w->reader_count[addend] == 1 && !sw_is_held(p->program, addend) &&
           writer->opcode == SW_COMPUTE && writer->node->op->kind == SW_OP_MATMUL;
}

static void print_backward(printer *p, const sw_line *line)
{
    const sw_instruction *at = line->at;
    const char *operand[SW_OPERANDS] = {0}, *seed = NULL, *method = "backward", *handed = "";
    const sw_value_use *slopes = sw_slopes_use(at);
    sw_strings inputs = {0}, wanted = {0}, results = {0};
    for (const sw_value_use *use = at->use; use < at->use + at->use_count && use != slopes; use++)
        if (use->mode == SW_WRITE && line->gradients & SW_OPERAND(use->operand)) {
            const bool is_held = sw_is_held(p->program, use->value) || adds_in_place(p, line, use);
            if (adds_in_place(p, line, use))
                sw_text_add(p->out, INDENT "%s = %s.contiguous()\n", variable(p, use->value),
                            variable(p, use[-1].value));
            SW_PUSH(p->arena, wanted,
                    sw_format(p->arena, "%d: %s", use->operand,
                              is_held ? place_of(p, use->value) : "None"));
            if (!is_held)
                SW_PUSH(p->arena, results, variable(p, use->value));
        } else if (use->mode == SW_READ && reads(line, use->value)) {
            *(use->is_gradient ? &seed : &operand[use->operand]) = operand_of(p, use->value);
            if (sw_adds_statistics(at) && use->operand == SW_OUTPUT && !use->is_gradient)
                operand[SW_STATISTICS] =
                    variable(p, sw_attention_statistics(p->program, use->value));
        }
    for (int i = 0; i < at->node->input_count; i++)
        SW_PUSH(p->arena, inputs, operand[i] ? operand[i] : "None");
    if (slopes && slopes->mode == SW_READ) {
        method = "backward_weights";
        handed = sw_format(p->arena, ", slopes=%s", variable(p, slopes->value));
    } else if (slopes) {
        method = "backward_tokens";
        for (const sw_value_use *use = slopes; use >= at->use; use--)
            if (use->operand == SW_STATISTICS && writes(line, use->value))
                SW_PUSH(p->arena, results, variable(p, use->value));
    }
    sw_text_add(
        p->out, INDENT "%s%s%s.%s(%s, %s, {%s}%s%s%s%s%s%s)\n",
        results.count ? sw_python_tuple(p->arena, &results) : "", results.count ? " = " : "",
        kernel_of(p, at), method, seed, sw_python_tuple(p->arena, &inputs),
        sw_join(p->arena, &wanted, ", "), operand[SW_OUTPUT] ? ", output=" : "",
        operand[SW_OUTPUT] ? operand[SW_OUTPUT] : "", operand[SW_STATISTICS] ? ", statistics=" : "",
        operand[SW_STATISTICS] ? operand[SW_STATISTICS] : "", handed, compact_argument(p, line));
    for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++)
        if (use->mode == SW_ADDEND && line->gradients & SW_OPERAND(use->operand) &&
            !sw_is_held(p->program, use->value) && !adds_in_place(p, line, use + 1))
            print_sum(p, use[1].value, variable(p, use->value));
}

/* A held gradient is written where it lies. */
static void print_kernel(printer *p, const sw_line *line)
{
    sw_strings inputs = {0}, held = {0}, results = {0};
    for (int i = 0; i < line->read_count; i++)
        SW_PUSH(p->arena, inputs, place_of(p, line->read[i]));
    for (int i = 0; i < line->write_count; i++) {
        const int value = line->write[i];
        if (sw_is_held(p->program, value) && value_of(p, value)->part != SW_VALUE)
            SW_PUSH(p->arena, held, sw_format(p->arena, "%d: %s", i, place_of(p, value)));
        else
            SW_PUSH(p->arena, results, place_of(p, value));
    }
    if (held.count)
        SW_PUSH(p->arena, inputs, sw_format(p->arena, "into={%s}", sw_join(p->arena, &held, ", ")));
    sw_text_add(p->out, INDENT "%s%s%s(%s)\n",
                results.count ? sw_python_tuple(p->arena, &results) : "",
                results.count ? " = " : "", sw_declare_fused(p->d, line->at),
                sw_join(p->arena, &inputs, ", "));
}

/* Held memory is added to, and already has its own earlier value. */
static void print_addition(printer *p, const sw_line *line)
{
    const char *first = tensor_of(p, line, line->read[line->read_count - 1]);
    if (!sw_is_held(p->program, *line->write)) {
        sw_text_add(p->out, INDENT "%s = %s\n", variable(p, *line->write),
                    line->read_count > 1
                        ? sw_format(p->arena, "add(%s, %s)", place_of(p, *line->read), first)
                        : first);
        return;
    }
    print_sum(p, *line->write, first);
    if (line->read_count > 1 && !sw_is_held(p->program, *line->read))
        print_sum(p, *line->write, variable(p, *line->read));
}

static void print_load(printer *p, const sw_line *line)
{
    const sw_value *value = value_of(p, *line->write);
    const sw_node *node = value->node;
    const char *number = line->at->opcode == SW_LOAD ? sw_constant_number(p->d, node)
                                                     : sw_python_float(p->arena, line->at->fill);
    if (number_of(p, *line->write))
        return;
    sw_text_add(p->out, INDENT "%s = ", place_of(p, *line->write));
    if (line->kind == SW_LINE_MASTER ||
        (line->at->opcode == SW_LOAD && node->kind == SW_PARAMETER)) {
        sw_text_add(p->out, "s.parameter(%s)\n", sw_python_string(p->arena, node->name));
        return;
    }
    const char *layout = sw_declare_value_layout(p->d, value);
    if (number) {
        sw_text_add(p->out, "rank.%s(%s, %s, %s%s)\n",
                    line->at->opcode == SW_LOAD ? "uniform" : "full", layout, number,
                    sw_running_dtype(p->d, node), value->is_on_host ? ", on_host=True" : "");
        return;
    }
    const char *whole = sw_whole_expression(p->d, node);
    sw_text_add(p->out, "s.load(%s, %s, %s, %s)\n", whole, layout, sw_running_dtype(p->d, node),
                sw_declare_microbatches(p->d, node));
}

static void print_moves(printer *p, const sw_line *first, const sw_line *end, const sw_line *next)
{
    sw_strings pairs = {0}, results = {0};
    for (const sw_line *line = first; line < end; line++) {
        const int result = *line->write;
        const bool is_own = line->at->pass == SW_UPDATE_PASS && line->at->cause == SW_FOR_OPTIMIZER;
        const char *move = sw_declare_move(p->d, line->at, is_own),
                   *source = tensor_of(p, line, *line->read);
        const bool is_needed_now = end == first + 1 && (!next || reads(next, result)) &&
                                   line->at->cause != SW_FOR_NEXT_STEP;
        if (line->at->cause == SW_FOR_SAVING) {
            sw_text_add(p->out, INDENT "%s = s.offload(%s)\n", variable(p, result), source);
            return;
        }
        if (line->read_count > 1)
            source = sw_format(p->arena, "%s, %s", source, tensor_of(p, line, line->read[1]));
        const bool yields = sw_yields_turn(p->program, line->at);
        if (yields || sw_dispatches_ahead(line->at)) {
            sw_text_add(p->out, INDENT "%s = %s.start(%s)\n%s", variable(p, result), move, source,
                        yields ? INDENT "yield\n" : "");
            p->w->flight[result] = move;
            return;
        }
        if (is_needed_now || !sw_is_transfer(line->at) || line->read_count > 1) {
            sw_text_add(p->out, INDENT "%s = %s(%s)\n", variable(p, result), move, source);
            return;
        }
        p->w->flight[result] = move;
        SW_PUSH(p->arena, pairs, sw_format(p->arena, INDENT "    (%s, %s),\n", move, source));
        SW_PUSH(p->arena, results, variable(p, result));
    }
    sw_text_add(p->out, INDENT "%s = start(\n%s" INDENT ")\n", sw_python_tuple(p->arena, &results),
                sw_join(p->arena, &pairs, ""));
}

/* Weights are waited for when a kernel first needs them. */
static void print_store(printer *p, const sw_line *line)
{
    const int value = *line->read;
    if (line->at->cause != SW_FOR_NEXT_STEP) {
        finish(p, value);
        print_sum(p, value, variable(p, value));
        return;
    }
    sw_text_add(p->out, INDENT "held.expect(%s, %s, %s)\n", held_key(p, value),
                p->w->flight[value] ? p->w->flight[value] : "None", variable(p, value));
    p->w->flight[value] = NULL;
}

static void print_outputs(printer *p, const sw_line *line)
{
    const sw_graph *graph = p->program->sharding->sgraph->graph;
    for (int i = 0; i < graph->outputs.count; i++)
        if (graph->outputs.at[i] == value_of(p, *line->read)->node)
            sw_text_add(p->out, INDENT "s.output(%d, %s)\n", i, tensor_of(p, line, *line->read));
}

static void print_message(printer *p, const sw_line *line)
{
    const sw_channels *channels = p->w->channels;
    if (line->at->opcode == SW_SEND) {
        sw_text_add(p->out, INDENT "s.send(%d, %s)\n", channels->channel_of[line->at->received],
                    tensor_of(p, line, *line->read));
        return;
    }
    sw_text_add(p->out, INDENT "%s = s.receive(%d, %d)\n", place_of(p, *line->write),
                channels->channel_of[*line->write], channels->place_of[*line->write]);
}

static void print_line(printer *p, const sw_line *line)
{
    const sw_instruction *at = line->at;
    if (line->kind == SW_LINE_STORE)
        print_store(p, line);
    else if (line->kind == SW_LINE_OUTPUT)
        print_outputs(p, line);
    else if (line->kind != SW_LINE_RUN || at->opcode == SW_LOAD || at->opcode == SW_FILL)
        print_load(p, line);
    else if (at->opcode == SW_COMPUTE)
        (at->phase == SW_FORWARD ? print_forward : print_backward)(p, line);
    else if (at->opcode == SW_KERNEL)
        print_kernel(p, line);
    else if (at->opcode == SW_ADD || at->opcode == SW_ALIAS)
        print_addition(p, line);
    else if (at->opcode == SW_UPDATE)
        sw_text_add(p->out, INDENT "s.deliver(%s, %s)\n",
                    sw_python_string(p->arena, value_of(p, *line->read)->node->name),
                    tensor_of(p, line, *line->read));
    else
        print_message(p, line);
}

static void print_module(printer *p, const sw_line *line)
{
    const sw_fusion_group *group = sw_line_is(line, SW_KERNEL) ? line->at->kernel : NULL;
    const sw_node *node = group ? group->member[group->member_count - 1].primitive->frame->node
                          : sw_line_is(line, SW_COMPUTE) ? line->at->node
                                                         : NULL;
    if (!node || !strcmp(node->module, p->module))
        return;
    p->module = node->module;
    sw_text_add(p->out, INDENT "# %s\n",
                *p->module ? sw_python_comment(p->arena, p->module) : "(the model's own code)");
}

void sw_write_function(sw_text *out, sw_function_writer *w, const char *name, const sw_lines *lines)
{
    sw_declarations *d = w->declarations;
    printer p = {w, d, d->arena, d->program, out, w->lines, "\n"};
    const sw_line *end = lines->at + lines->count;
    for (const sw_line *line = lines->at; line < end; line++) {
        const int number = p.before + 1 + (int)(line - lines->at);
        for (int i = 0; i < line->read_count; i++)
            w->last_line[line->read[i]] = number;
        for (int i = 0; i < line->write_count; i++)
            w->last_line[line->write[i]] = w->first_line[line->write[i]] = number;
    }
    sw_text_add(out, "\n    def %s(s, held, saved):\n", name);
    const size_t length = out->length;
    for (const sw_line *line = lines->at, *next; line < end; line = next) {
        for (next = line + 1; next < end && next->joins;)
            next++;
        w->lines += (int)(next - line);
        print_module(&p, line);
        for (const sw_line *own = line; own < next; own++)
            fetch_operands(&p, own);
        if (sw_line_is(line, SW_MOVE))
            print_moves(&p, line, next, next < end ? next : NULL);
        else
            print_line(&p, line);
        release_dead(&p, line, next);
    }
    if (out->length == length)
        sw_text_add(out, INDENT "pass\n");
}
