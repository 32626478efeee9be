#include "spmd/lines.h"

#include "spmd/buckets.h"

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    bool *is_kept;                   /* by value: statistics that a forward phase gives */
    const sw_instruction **writer;   /* by value: the last to write its memory */
    const sw_instruction **follower; /* by value: the update's step that alone reads its memory */
    bool *is_early;                  /* by instruction: it joins the last micro-batch */
    bool *marks;                     /* for sw_overlap_lines */
} lister;

static int memory_of(const sw_program *program, int value)
{
    return program->values.at[value]->over == SW_NONE ? value : program->values.at[value]->over;
}

static int result_of(const sw_instruction *at)
{
    return at->use[at->use_count - 1].value;
}

/* Attention adds its statistics to the instruction's operands. */
static sw_line new_line(const lister *l, const sw_instruction *at)
{
    const int most = at->use_count + 1;
    int *values = SW_NEW(l->arena, int, 2 * most);
    return (sw_line){SW_LINE_RUN, at, .read = values, .write = values + most};
}

/* A line that only reads a value, or only writes one. */
static void add_single(const lister *l, sw_lines *lines, sw_line_kind kind,
                       const sw_instruction *at, int value)
{
    const bool writes = kind == SW_LINE_MASTER || kind == SW_LINE_ZERO;
    int *own = sw_copy(l->arena, &value, 1, sizeof value);
    SW_PUSH(l->arena, *lines,
            (sw_line){kind, at, .read_count = !writes, .write_count = writes, own, own});
}

static void add_forward(lister *l, sw_lines *lines, const sw_instruction *at)
{
    sw_line line = new_line(l, at);
    line.write[line.write_count++] = result_of(at);
    for (const sw_value_use *use = at->use; use < at->use + at->use_count - 1; use++)
        if (use->operand == SW_STATISTICS)
            line.write[line.write_count++] = use->value;
        else
            line.read[line.read_count++] = use->value;
    if (sw_adds_statistics(at))
        line.write[line.write_count++] = sw_attention_statistics(l->program, result_of(at));
    SW_PUSH(l->arena, *lines, line);
}

const sw_value_use *sw_slopes_use(const sw_instruction *at)
{
    const sw_value_use *last = &at->use[at->use_count - 1];
    return last->operand == SW_STATISTICS && at->phase == SW_BACKWARD ? last : NULL;
}

static void add_hand_over(const lister *l, sw_line *line, const sw_value_use *slopes)
{
    const sw_instruction *at = line->at;
    int *list = slopes->mode == SW_WRITE ? line->write : line->read,
        *count = slopes->mode == SW_WRITE ? &line->write_count : &line->read_count;
    list[(*count)++] = slopes->value;
    for (const sw_value_use *use = at->use; use < slopes; use++)
        if (use->operand == SW_STATISTICS && !l->is_kept[use->value])
            list[(*count)++] = use->value;
}

static sw_line backward_line(const lister *l, const sw_instruction *at, unsigned gradients,
                             unsigned operands)
{
    sw_line line = new_line(l, at);
    line.gradients = gradients;
    for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++) {
        const bool is_wanted = (use->is_gradient ? gradients | SW_OPERAND(SW_OUTPUT) : operands) &
                               SW_OPERAND(use->operand);
        if (!is_wanted || (use->operand == SW_STATISTICS && !l->is_kept[use->value]))
            continue;
        if (use->mode == SW_WRITE)
            line.write[line.write_count++] = use->value;
        else
            line.read[line.read_count++] = use->value;
        if (sw_adds_statistics(at) && use->operand == SW_OUTPUT && !use->is_gradient)
            line.read[line.read_count++] = sw_attention_statistics(l->program, use->value);
    }
    if (sw_slopes_use(at))
        add_hand_over(l, &line, sw_slopes_use(at));
    return line;
}

/* A product's two gradients are lines of their own, so that one may travel while the other is made.
 */
static void add_backward(lister *l, sw_lines *lines, const sw_instruction *at)
{
    const unsigned wanted = sw_written_gradients(at);
    if (at->node->op->kind != SW_OP_MATMUL) {
        SW_PUSH(l->arena, *lines, backward_line(l, at, wanted, ~0U));
        return;
    }
    const int first = at->node->input[0]->kind == SW_PARAMETER;
    for (int i = first; i < first + 2; i++)
        if (wanted & SW_OPERAND(i % 2))
            SW_PUSH(l->arena, *lines,
                    backward_line(l, at, SW_OPERAND(i % 2), at->node->op->reads[i % 2]));
}

static void add_plain(lister *l, sw_lines *lines, const sw_instruction *at)
{
    sw_line line = new_line(l, at);
    const bool updates = at->opcode == SW_UPDATE;
    for (const sw_value_use *use = at->use + updates; use < at->use + at->use_count - updates;
         use++)
        if (use->mode == SW_WRITE)
            line.write[line.write_count++] = use->value;
        else if (use->mode != SW_REMOTE)
            line.read[line.read_count++] = use->value;
    SW_PUSH(l->arena, *lines, line);
    if (at->opcode == SW_MOVE && sw_is_held(l->program, *line.write))
        add_single(l, lines, SW_LINE_STORE, at, *line.write);
}

/* The optimizer's own, and what makes a trained parameter's weights: see add_weights. */
static bool is_left_out(const lister *l, const sw_instruction *at)
{
    const sw_value *first = sw_use_value(l->program, at, 0);
    if (at->opcode == SW_LOAD)
        return sw_node_is_trained(l->program->sharding->sgraph->graph, first->node);
    if (at->opcode == SW_MOVE)
        return at->cause == SW_FOR_STATISTICS || at->cause == SW_FOR_NEXT_STEP;
    return at->opcode == SW_COMPUTE && at->phase != SW_FORWARD && at->phase != SW_BACKWARD;
}

static void add_lines(lister *l, sw_lines *lines, const sw_instruction *at, bool is_last)
{
    if (is_left_out(l, at))
        return;
    if (at->opcode == SW_COMPUTE)
        (at->phase == SW_FORWARD ? add_forward : add_backward)(l, lines, at);
    else
        add_plain(l, lines, at);
    for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++) {
        const int memory = memory_of(l->program, use->value);
        if (use->mode != SW_WRITE)
            continue;
        if (l->program->values.at[use->value]->is_output)
            add_single(l, lines, SW_LINE_OUTPUT, at, use->value);
        if (is_last && l->writer[memory] == at && l->follower[memory] &&
            !l->is_early[l->follower[memory] - l->program->code.at]) {
            l->is_early[l->follower[memory] - l->program->code.at] = true;
            add_lines(l, lines, l->follower[memory], true);
        }
    }
}

static sw_lines list_block(lister *l, const sw_code_block *block, bool is_last)
{
    sw_lines lines = {0};
    for (int i = 0; i < block->count; i++)
        if (!l->is_early[block->at[i] - l->program->code.at])
            add_lines(l, &lines, block->at[i], is_last);
    return sw_overlap_lines(l->arena, l->program, &lines, l->marks);
}

static sw_lines list_start(lister *l, const sw_stage_program *stage)
{
    const sw_pipeline *pipeline = &l->program->sharding->pipeline;
    sw_lines lines = {0};
    for (const sw_instruction *const *at = stage->update.at;
         at < stage->update.at + stage->update.count; at++)
        if ((*at)->opcode == SW_UPDATE)
            add_single(l, &lines, SW_LINE_MASTER, *at, result_of(*at));
        else if ((*at)->opcode == SW_MOVE && (*at)->cause == SW_FOR_NEXT_STEP)
            add_plain(l, &lines, *at);
    lines = sw_overlap_lines(l->arena, l->program, &lines, l->marks);
    for (int i = 0; i < stage->start.count; i++)
        add_lines(l, &lines, stage->start.at[i], false);
    for (int value = 0; value < l->program->values.count; value++) {
        const sw_instruction *writer = l->writer[value];
        if (!l->program->has_loop && sw_is_held(l->program, value) && writer &&
            writer->pass == SW_BACKWARD_PASS &&
            sw_chunk_stage(pipeline, writer->chunk) == stage->stage)
            add_single(l, &lines, SW_LINE_ZERO, writer, value);
    }
    return lines;
}

/* A weight pass may be put off until after a backward pass that comes later in the program. */
static bool runs_before(const int64_t *last_actions, const sw_instruction *at,
                        const sw_instruction *earlier)
{
    return earlier && sw_pass_is_per_microbatch(earlier->pass) &&
           sw_pass_is_per_microbatch(at->pass) &&
           last_actions[sw_action_slot(at->chunk, at->pass)] <
               last_actions[sw_action_slot(earlier->chunk, earlier->pass)];
}

static void survey(lister *l)
{
    const sw_program *program = l->program;
    const int64_t *last_actions =
        sw_last_actions(l->arena, &program->sharding->pipeline,
                        sw_graph_microbatches(program->sharding->sgraph->graph));
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++) {
            const sw_instruction **writer = &l->writer[memory_of(program, use->value)];
            if (use->mode == SW_WRITE && !runs_before(last_actions, at, *writer))
                *writer = at;
            if (at->opcode == SW_COMPUTE && at->phase == SW_FORWARD)
                l->is_kept[use->value] |= use->operand == SW_STATISTICS;
        }
        if (at->opcode == SW_UPDATE || (at->opcode == SW_MOVE && at->cause == SW_FOR_OPTIMIZER))
            l->follower[memory_of(program, at->use[at->opcode == SW_UPDATE].value)] = at;
    }
}

static bool reduces_gradients(const sw_stage_program *stage)
{
    for (int i = 0; i < stage->update.count; i++)
        if (sw_is_transfer(stage->update.at[i]) && stage->update.at[i]->cause == SW_FOR_OPTIMIZER)
            return true;
    return false;
}

const sw_stage_lines *sw_program_lines(sw_arena *arena, const sw_program *program)
{
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    const sw_stage_program *stages = sw_stage_programs(arena, program);
    const bool repeats = sw_graph_microbatches(program->sharding->sgraph->graph) > 1;
    sw_stage_lines *all = SW_NEW(arena, sw_stage_lines, sw_pipeline_stages(pipeline));
    lister l = {arena,
                program,
                SW_NEW(arena, bool, program->values.count),
                SW_NEW(arena, const sw_instruction *, program->values.count),
                SW_NEW(arena, const sw_instruction *, program->values.count),
                SW_NEW(arena, bool, program->code.count),
                SW_NEW(arena, bool, sw_line_values(program))};
    survey(&l);
    for (int stage = 0; stage < sw_pipeline_stages(pipeline); stage++) {
        sw_stage_lines *own = &all[stage];
        const bool reduces = reduces_gradients(&stages[stage]);
        own->start = list_start(&l, &stages[stage]);
        own->slot = SW_NEW(arena, sw_lines, sw_pipeline_slots(pipeline));
        own->last = SW_NEW(arena, sw_lines, sw_pipeline_slots(pipeline));
        for (int slot = 0; slot < sw_pipeline_slots(pipeline); slot++) {
            const sw_code_block *block = &stages[stage].slot[slot];
            const bool differs = reduces && slot % SW_MICROBATCH_PASSES != SW_FORWARD_PASS;
            own->slot[slot] = list_block(&l, block, differs && !repeats);
            if (differs && repeats)
                own->last[slot] = list_block(&l, block, true);
        }
        own->finish = list_block(&l, &stages[stage].update, false);
    }
    return all;
}

void sw_note_reads(sw_pass_kind *last_pass, const sw_stage_lines *lines, int slot)
{
    const sw_lines *own = &lines->slot[slot];
    for (const sw_line *line = own->at; line < own->at + own->count; line++)
        for (int i = 0; i < line->read_count; i++)
            last_pass[line->read[i]] = (sw_pass_kind)(slot % SW_MICROBATCH_PASSES);
}

bool sw_is_number(const sw_node *node)
{
    node = sw_node_whole(node);
    return node->kind == SW_CONSTANT && !node->data.is_tally && !node->data.counts_steps &&
           !node->data.path && sw_node_has_values(node) &&
           (node->data.uniform || sw_shape_elements(&node->shape) == 1);
}

bool *sw_find_precise(sw_arena *arena, const sw_program *program)
{
    const sw_graph *own = program->sharding->sgraph->graph, *graph = own->whole ? own->whole : own;
    bool *is_precise = SW_NEW(arena, bool, graph->nodes.count),
         *varies = SW_NEW(arena, bool, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        bool *is_varied = &varies[node->id];
        *is_varied = node->kind == SW_PARAMETER ||
                     (node->kind == SW_INPUT && sw_dtype_is_float(node->dtype));
        for (int i = 0; i < node->input_count; i++)
            *is_varied |= varies[node->input[i]->id];
        for (int i = 0; i < node->input_count; i++)
            is_precise[node->input[i]->id] |= !*is_varied;
        is_precise[node->id] = node->kind != SW_PARAMETER && sw_shape_elements(&node->shape) == 1;
    }
    return is_precise;
}
