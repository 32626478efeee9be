#include "spmd/local.h"

#include <string.h>

static void note_group(sw_arena *arena, sw_stage_program *stage, const sw_group *group)
{
    for (const sw_group *old = stage->groups.at; old < stage->groups.at + stage->groups.count;
         old++)
        if (old->count == group->count &&
            !memcmp(old->axis, group->axis, (size_t)group->count * sizeof *group->axis))
            return;
    SW_PUSH(arena, stage->groups, *group);
}

const sw_stage_program *sw_stage_programs(sw_arena *arena, const sw_program *program)
{
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    sw_stage_program *stages = SW_NEW(arena, sw_stage_program, sw_pipeline_stages(pipeline));
    for (int i = 0; i < sw_pipeline_stages(pipeline); i++)
        stages[i] =
            (sw_stage_program){program, i, sw_network_devices(program->network),
                               .slot = SW_NEW(arena, sw_code_block, sw_pipeline_slots(pipeline))};
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        sw_stage_program *stage = &stages[sw_chunk_stage(pipeline, at->chunk)];
        sw_code_block *block = at->pass == SW_START_PASS ? &stage->start
                               : at->pass == SW_UPDATE_PASS
                                   ? &stage->update
                                   : &stage->slot[sw_action_slot(at->chunk, at->pass)];
        SW_PUSH(arena, *block, at);
        if (sw_is_collective(at))
            note_group(arena, stage, &at->step->group);
        if (sw_is_ring(at)) {
            const sw_group ring = sw_ring_group(at->node, at->split);
            note_group(arena, stage, &ring);
        }
    }
    return stages;
}

int64_t sw_stage_block_count(const sw_stage_program *stage)
{
    const sw_sharding *sharding = stage->program->sharding;
    const sw_graph *graph = sharding->sgraph->graph;
    return sw_action_count(&sharding->pipeline, sw_graph_microbatches(graph), graph->loss != NULL) +
           2;
}

const sw_code_block *sw_stage_block_at(int *microbatch, const sw_stage_program *stage,
                                       int64_t index)
{
    const sw_sharding *sharding = stage->program->sharding;
    const sw_graph *graph = sharding->sgraph->graph;
    *microbatch = 0;
    if (index == 0 || index == sw_stage_block_count(stage) - 1)
        return index ? &stage->update : &stage->start;
    const sw_action action = sw_action_at(&sharding->pipeline, sw_graph_microbatches(graph),
                                          graph->loss != NULL, stage->stage, index - 1);
    *microbatch = action.microbatch;
    return &stage->slot[sw_action_slot(action.chunk, action.pass)];
}

sw_ranks sw_stage_group_ranks(sw_arena *arena, const sw_stage_program *stage, const sw_group *group,
                              int device)
{
    sw_ranks ranks = {0};
    for (int i = 0; i < sw_group_size(group); i++)
        SW_PUSH(arena, ranks, stage->stage * stage->devices + sw_group_member(group, device, i));
    return ranks;
}

static bool comes_before(const sw_rule *rule, int factor, int other)
{
    const int loop = rule->factor[factor].loop, others = rule->factor[other].loop;
    return loop != others ? loop < others : factor < other;
}

/* Fills in the view of an operand, and returns its factors as the operator then sees them. */
static sw_access unfold_view(sw_local_operand *view, const sw_rule *rule, int operand,
                             const sw_shape *extents)
{
    const sw_access *stored = &rule->operand[operand];
    sw_access seen = {stored->count};
    view->factors.rank = stored->count;
    for (int i = 0; i < stored->count; i++) {
        int place = 0;
        for (int j = 0; j < stored->count; j++)
            place += comes_before(rule, stored->factor[j], stored->factor[i]);
        view->factors.dim[i] = extents->dim[stored->factor[i]];
        view->order[place] = (uint8_t)i;
        view->is_transposed |= place != i;
        seen.factor[place] = stored->factor[i];
    }
    return seen;
}

static void localise_operator(sw_local_instruction *out, sw_local_operand *operands,
                              sw_arena *arena, int device)
{
    const sw_instruction *at = out->instruction;
    const sw_shape factors = sw_rule_shape(&at->node->rule);
    sw_node *node = sw_copy(arena, at->node, 1, sizeof *node);
    out->node = node;
    out->factors = sw_shard_of(arena, at->split, &factors, device);
    for (int i = 0; i < at->use_count; i++) {
        const int operand = at->use[i].operand;
        sw_shape extents = out->factors.shape;
        if (sw_ring_circulates(node, at->split, operand))
            extents.dim[sw_ring_keys(node)] = extents.dim[sw_ring_rows(node)];
        if (operand != SW_STATISTICS) /* only the operator itself reads those */
            node->rule.operand[operand] =
                unfold_view(&operands[i], &at->node->rule, operand, &extents);
    }
}

static void find_runs(sw_local_piece *piece, sw_arena *arena, const sw_shard *from,
                      const sw_shard *to, int dim)
{
    sw_local_run *last = NULL;
    for (int64_t i = 0, j = 0; i < from->shape.dim[dim] && j < to->shape.dim[dim];) {
        const int64_t sent = from->index[dim][i], wanted = to->index[dim][j];
        if (sent == wanted && last && last->from + last->length == i &&
            last->to + last->length == j) {
            last->length++;
        } else if (sent == wanted) {
            SW_PUSH(arena, piece->runs[dim], (sw_local_run){i, j, 1});
            last = &piece->runs[dim].at[piece->runs[dim].count - 1];
        }
        i += sent <= wanted;
        j += wanted <= sent;
    }
}

static void localise_move(sw_local_instruction *out, sw_arena *arena, const sw_stage_program *stage,
                          int device)
{
    const sw_instruction *at = out->instruction;
    const sw_reshard_step *step = at->step;
    const sw_value *from = sw_use_value(stage->program, at, 0),
                   *to = sw_use_value(stage->program, at, at->use_count - 1);
    const sw_shape shape = sw_value_shape(from);
    const sw_shard own = sw_shard_of(arena, &to->layout, &shape, device);
    const sw_ranks senders = sw_stage_group_ranks(
        arena, stage, sw_reshard_step_communicates(step->kind) ? &step->group : &(sw_group){0},
        device);
    sw_local_piece *pieces = SW_NEW(arena, sw_local_piece, senders.count);
    out->piece = pieces;
    out->combiner = sw_reshard_step_combiner(step, &from->layout);
    if (step->kind == SW_KEEP_ONCE && sw_group_member(&step->group, device, 0) != device)
        return;
    for (; out->piece_count < senders.count; out->piece_count++) {
        const int rank = senders.at[out->piece_count];
        const sw_shard sent = sw_shard_of(arena, &from->layout, &shape, rank % stage->devices);
        pieces[out->piece_count] = (sw_local_piece){rank, sent.shape};
        for (int d = 0; d < shape.rank; d++)
            find_runs(&pieces[out->piece_count], arena, &sent, &own, d);
    }
}

sw_local_instruction sw_localise(sw_arena *arena, const sw_stage_program *stage,
                                 const sw_instruction *instruction, int device)
{
    const sw_program *program = stage->program;
    sw_local_operand *operands = SW_NEW(arena, sw_local_operand, instruction->use_count);
    sw_local_instruction local = {instruction, operands, .peer = SW_NONE};
    for (int i = 0; i < instruction->use_count; i++) {
        const sw_value *value = sw_use_value(program, instruction, i);
        const sw_shape whole = sw_value_shape(value);
        operands[i].shape = operands[i].factors = sw_shard_shape(&value->layout, &whole, device);
    }
    if (instruction->opcode == SW_COMPUTE)
        localise_operator(&local, operands, arena, device);
    if (instruction->opcode == SW_MOVE)
        localise_move(&local, arena, stage, device);
    if (instruction->opcode == SW_SEND || instruction->opcode == SW_RECEIVE) {
        const int far =
            instruction->opcode == SW_SEND ? instruction->received : instruction->use->value;
        local.peer = sw_chunk_stage(&program->sharding->pipeline, program->values.at[far]->chunk) *
                         stage->devices +
                     device;
    }
    return local;
}
