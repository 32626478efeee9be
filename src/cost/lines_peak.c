#include "cost/lines_peak.h"

#include <math.h>
#include <string.h>

#include "cost/mixed.h"
#include "cost/scratch.h"
#include "cost/update.h"

/* For the kernels' small tables and temporaries, so that the figure is not below the program's. */
#define MARGIN 0.003

/* Memory that several variables may name. Number 0 is none. */
typedef struct {
    double bytes;
    int users;
} storage;

typedef struct {
    int storage, sent;
    double unpacked; /* bytes of the copy that finishing its collective makes */
    int last_line;
} variable;

/* What a function does to the bytes in use: at its highest, and by its end. */
typedef struct {
    double rise, change;
} profile;

/* The same, for each of a function's turns: it has one more than the times that it yields. */
typedef SW_VEC(profile) turns;

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    const bool *is_precise;
    variable *variables;     /* by value */
    sw_pass_kind *last_pass; /* by value: see sw_note_reads */
    SW_VEC(storage) storages;
    profile own;
    /* Storages: of the saved tensor that is on its way to the host; and, for a loss in chunks, of
     * the head's inputs until the loss reads them, and then of their gradients. */
    int offloading, of_head[2];
} tracer;

static double bytes_of(const tracer *t, int value)
{
    const sw_value *own = t->program->values.at[value % t->program->values.count];
    const sw_node *node = own->node;
    if ((node->kind == SW_CONSTANT && sw_node_whole(node)->data.uniform) ||
        (sw_runs_in_chunks(t->program, node) && node->op->kind != SW_OP_LOSS))
        return 0;
    return sw_line_value_bytes(t->program, value) *
           sw_dtype_bytes(sw_line_dtype(t->is_precise, node)) / sw_dtype_bytes(node->dtype);
}

static void touch(tracer *t, double bytes)
{
    t->own.rise = fmax(t->own.rise, t->own.change + bytes);
}

static int allocate(tracer *t, double bytes)
{
    SW_PUSH(t->arena, t->storages, (storage){bytes, 1});
    t->own.change += bytes;
    touch(t, 0);
    return t->storages.count - 1;
}

static int share(tracer *t, int number)
{
    t->storages.at[number].users++;
    return number;
}

static void release(tracer *t, int *number)
{
    if (*number && !--t->storages.at[*number].users)
        t->own.change -= t->storages.at[*number].bytes;
    *number = 0;
}

static variable *variable_of(const tracer *t, int value)
{
    const bool is_over =
        sw_is_held(t->program, value) && t->program->values.at[value]->over != SW_NONE;
    return &t->variables[is_over ? t->program->values.at[value]->over : value];
}

static void finish_collective(tracer *t, variable *v)
{
    touch(t, v->unpacked);
    v->unpacked = 0;
    release(t, &v->sent);
}

/* Whether the shards of `part` lie one after another in that of `whole`. */
static bool is_in_blocks(const sw_value *whole, const sw_value *part)
{
    const sw_shape shape = sw_value_shape(whole), large = sw_shard_shape(&whole->layout, &shape, 0),
                   small = sw_shard_shape(&part->layout, &shape, 0);
    int dim = 0;
    while (dim < shape.rank && large.dim[dim] == 1)
        dim++;
    return dim == shape.rank || (large.dim[dim] % small.dim[dim] == 0 &&
                                 !memcmp(large.dim + dim + 1, small.dim + dim + 1,
                                         (size_t)(shape.rank - dim - 1) * sizeof *shape.dim));
}

static void trace_move(tracer *t, const sw_line *line)
{
    const sw_value *from = t->program->values.at[*line->read],
                   *to = t->program->values.at[*line->write];
    const sw_reshard_step_kind kind = line->at->step->kind;
    const double sent = bytes_of(t, *line->read), made = bytes_of(t, *line->write);
    const int source = variable_of(t, *line->read)->storage;
    variable *result = &t->variables[*line->write];
    if (line->at->cause == SW_FOR_SAVING) {
        release(t, &t->offloading);
        t->offloading = share(t, source);
        return;
    }
    if (sw_is_host_copy(line->at)) {
        *result = (variable){allocate(t, made), share(t, source), 0, result->last_line};
        return;
    }
    if (kind == SW_ALL_REDUCE) {
        result->storage =
            line->at->cause == SW_FOR_OPTIMIZER ? share(t, source) : allocate(t, made);
        return;
    }
    const bool packs =
                   kind != SW_ALL_GATHER && !(kind == SW_REDUCE_SCATTER && is_in_blocks(from, to)),
               unpacks =
                   kind != SW_REDUCE_SCATTER && !(kind == SW_ALL_GATHER && is_in_blocks(to, from));
    if (sw_is_collective(line->at))
        result->sent = packs ? allocate(t, sent) : share(t, source);
    result->storage = allocate(t, made);
    result->unpacked = unpacks ? made : 0;
}

/* The value whose memory a line's result shares; or SW_NONE. */
static int aliased(const tracer *t, const sw_line *line, int result)
{
    const sw_instruction *at = line->at;
    if (line->kind != SW_LINE_RUN || line->read_count != 1 ||
        bytes_of(t, result) != bytes_of(t, *line->read))
        return SW_NONE;
    return at->opcode == SW_ALIAS || at->opcode == SW_ADD ||
                   (line->gradients && at->node->op->kind == SW_OP_ADD)
               ? *line->read
               : SW_NONE;
}

/* The loss makes the head's gradients, and the head's backward lines only hand them on. */
static void trace_chunks(tracer *t, const sw_line *line)
{
    const sw_sharding *sharding = t->program->sharding;
    const int site = sharding->sgraph->head;
    const sw_node *head = sharding->sgraph->sites.at[site].node;
    const bool is_loss = line->at->node->op->kind == SW_OP_LOSS && !line->gradients;
    int made[2] = {0};
    for (int i = 0; i < 2; i++) {
        if (line->at->node == head && !line->gradients)
            t->of_head[i] = share(t, variable_of(t, line->read[i])->storage);
        if (line->at->node == head && line->gradients & SW_OPERAND(i))
            release(t, &t->of_head[i]);
        if (is_loss && sw_node_gradient_inputs(head) & SW_OPERAND(i))
            made[i] = allocate(t, sw_operand_bytes(head, sharding->choice[site].layout, i));
    }
    if (!is_loss)
        return;
    touch(t, sw_chunk_scratch_bytes(t->program));
    for (int i = 0; i < 2; i++) {
        release(t, &t->of_head[i]);
        t->of_head[i] = made[i];
    }
}

static void trace_results(tracer *t, const sw_line *line)
{
    const bool is_chunked =
        sw_line_is(line, SW_COMPUTE) && sw_runs_in_chunks(t->program, line->at->node);
    if (is_chunked)
        trace_chunks(t, line);
    for (const int *value = line->write; value < line->write + line->write_count; value++) {
        variable *own = variable_of(t, *value);
        const int other = aliased(t, line, *value);
        if (!own->storage)
            own->storage = other == SW_NONE ? allocate(t, bytes_of(t, *value))
                                            : share(t, variable_of(t, other)->storage);
    }
    if (!sw_line_is(line, SW_COMPUTE))
        return;
    touch(t, is_chunked ? 0 : sw_scratch_bytes(t->program, line));
    for (const sw_value_use *use = line->at->use; use < line->at->use + line->at->use_count; use++)
        if (use->mode == SW_ADDEND && line->gradients & SW_OPERAND(use->operand) &&
            !sw_is_held(t->program, use->value))
            touch(t, bytes_of(t, use->value));
}

/* New weights become held memory, and a gradient is added to it. */
static void trace_store(tracer *t, const sw_line *line)
{
    variable *own = &t->variables[*line->read], *held = variable_of(t, *line->read);
    if (line->at->cause != SW_FOR_NEXT_STEP)
        finish_collective(t, own);
    if (own == held)
        return;
    if (held->storage)
        release(t, &own->storage);
    else
        *held = *own;
    *own = (variable){0};
}

static void release_if_dead(tracer *t, const sw_line *line, int number, int value)
{
    variable *own = variable_of(t, value);
    const bool is_popped = line->at->cause == SW_FOR_OPTIMIZER && sw_line_is(line, SW_MOVE) &&
                           line->at->pass == SW_UPDATE_PASS && value == *line->read;
    if (sw_is_held(t->program, value)
            ? !is_popped
            : own->last_line != number || t->last_pass[value] > line->at->pass)
        return;
    finish_collective(t, own);
    release(t, &own->storage);
}

static void end_turn(tracer *t, turns *all)
{
    SW_PUSH(t->arena, *all, t->own);
    t->own = (profile){0};
}

static turns trace(tracer *t, const sw_lines *lines)
{
    turns all = {0};
    SW_VEC(int) sending = {0};
    for (int i = 0; i < lines->count; i++) {
        const sw_line *line = &lines->at[i];
        for (int k = 0; k < line->read_count; k++)
            t->variables[line->read[k]].last_line = i;
        for (int k = 0; k < line->write_count; k++)
            t->variables[line->write[k]].last_line = i;
    }
    for (int i = 0; i < lines->count; i++) {
        const sw_line *line = &lines->at[i];
        if (line->kind == SW_LINE_STORE) {
            trace_store(t, line);
            continue;
        }
        for (int k = 0; k < line->read_count; k++)
            finish_collective(t, variable_of(t, line->read[k]));
        if (sw_line_is(line, SW_MOVE))
            trace_move(t, line);
        else if (sw_line_is(line, SW_UPDATE)) /* the gradient waits for the optimizer */
            share(t, variable_of(t, *line->read)->storage);
        else if (sw_line_is(line, SW_SEND))
            SW_PUSH(t->arena, sending, share(t, variable_of(t, *line->read)->storage));
        else
            trace_results(t, line);
        if (line->kind == SW_LINE_RUN && sw_yields_turn(t->program, line->at))
            end_turn(t, &all);
        for (int k = 0; k < line->read_count; k++)
            release_if_dead(t, line, i, line->read[k]);
        for (int k = 0; k < line->write_count; k++)
            release_if_dead(t, line, i, line->write[k]);
    }
    release(t, &t->offloading);
    for (int i = 0; i < sending.count; i++)
        release(t, &sending.at[i]);
    end_turn(t, &all);
    return all;
}

/* The state that the optimizer holds, and the most that its step takes beside that. */
static profile optimizer_bytes(const sw_program *program, int stage)
{
    profile sum = {0};
    for (int value = 0; value < program->values.count; value++) {
        const sw_value *own = program->values.at[value];
        if (own->part != SW_OPTIMIZER_STATE || own->over != SW_NONE ||
            sw_chunk_stage(&program->sharding->pipeline, own->chunk) != stage)
            continue;
        sum.change += sw_line_value_bytes(program, value);
        sum.rise = fmax(sum.rise, sw_update_workspace(program->sharding->sgraph->graph, own->node));
    }
    return sum;
}

/* Runs two functions by turns. The second may have none. */
static void follow(profile *total, turns first, turns second)
{
    for (int i = 0; i < 2 * SW_MAX(first.count, second.count); i++) {
        const turns *own = i % 2 ? &second : &first;
        const profile next = i / 2 < own->count ? own->at[i / 2] : (profile){0};
        total->rise = fmax(total->rise, total->change + next.rise);
        total->change += next.change;
    }
}

/* Only the first and the last micro-batch are traced. The first forward pass waits for the weights,
 * and the last backward pass reduces the gradients; those between do neither. */
static double stage_peak(tracer *t, const sw_stage_lines *lines, int stage)
{
    const sw_pipeline *pipeline = &t->program->sharding->pipeline;
    const int slots = sw_pipeline_slots(pipeline),
              microbatches = sw_graph_microbatches(t->program->sharding->sgraph->graph);
    const profile optimizer = optimizer_bytes(t->program, stage);
    profile total = {.change = optimizer.change};
    turns *first = SW_NEW(t->arena, turns, slots), *last = SW_NEW(t->arena, turns, slots),
          paired = {0};
    follow(&total, trace(t, &lines->start), paired);
    for (int slot = 0; slot < slots; slot++)
        sw_note_reads(t->last_pass, lines, slot);
    for (int slot = 0; slot < slots && microbatches > 1; slot++)
        first[slot] = trace(t, &lines->slot[slot]);
    for (int slot = 0; slot < slots; slot++)
        last[slot] = trace(t, lines->last[slot].count ? &lines->last[slot] : &lines->slot[slot]);
    for (int64_t i = 0; i < sw_action_count(pipeline, microbatches, true); i++) {
        const sw_action action = sw_action_at(pipeline, microbatches, true, stage, i);
        const bool is_as_last = action.microbatch + 1 == microbatches ||
                                (action.microbatch && action.pass == SW_FORWARD_PASS);
        const turns own = (is_as_last ? last : first)[sw_action_slot(action.chunk, action.pass)];
        if (!sw_action_opens_pair(&action))
            follow(&total, own, paired);
        paired = sw_action_opens_pair(&action) ? own : (turns){0};
    }
    follow(&total, trace(t, &lines->finish), paired);
    return fmax(total.rise, total.change + optimizer.rise);
}

bool sw_runs_as_lines(const sw_graph *graph, const sw_cluster *cluster)
{
    return graph->loss && cluster->matrix_flops_16 > cluster->matrix_flops_32 &&
           !memcmp(&graph->stack, &(sw_stack){0}, sizeof graph->stack);
}

double *sw_lines_bytes(sw_arena *arena, const sw_program *program)
{
    sw_arena *scratch = sw_arena_child(arena);
    const sw_stage_lines *lines = sw_program_lines(scratch, program);
    tracer t = {scratch, program, sw_find_precise(scratch, program),
                SW_NEW(scratch, variable, sw_line_values(program)),
                SW_NEW(scratch, sw_pass_kind, sw_line_values(program))};
    SW_PUSH(scratch, t.storages, (storage){0});
    const int stages = sw_pipeline_stages(&program->sharding->pipeline);
    double *bytes = SW_NEW(arena, double, stages);
    for (int stage = 0; stage < stages; stage++)
        bytes[stage] = round(stage_peak(&t, &lines[stage], stage) * (1 + MARGIN));
    sw_arena_free(scratch);
    return bytes;
}

sw_peak sw_lines_peak(double bytes, sw_peak fused)
{
    /* The fused program holds every output to the end, and these lines only the loss. */
    static const sw_memory_kind order[] = {SW_INPUTS_AND_OUTPUTS, SW_TEMPORARIES, SW_ACTIVATIONS,
                                           SW_GRADIENTS};
    double excess = fused.bytes - bytes;
    for (int i = excess < 0; i < SW_COUNT(order); i++) {
        const double taken = fmin(excess, fused.by_kind[order[i]]);
        fused.by_kind[order[i]] -= taken;
        fused.bytes -= taken;
        excess -= taken;
    }
    return fused;
}
