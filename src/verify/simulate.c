#include "verify/simulate.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "graph/evaluation.h"

static int *find_last_uses(sw_arena *arena, const sw_program *program)
{
    int *last = SW_NEW(arena, int, program->values.count);
    for (int at = 0; at < program->code.count; at++)
        for (int i = 0; i < program->code.at[at].use_count; i++)
            if (program->code.at[at].use[i].mode != SW_REMOTE)
                last[program->code.at[at].use[i].value] = at;
    return last;
}

sw_simulation sw_simulation_make(sw_arena *arena, const sw_program *program, double *const *leaves)
{
    const sw_graph *graph = program->sharding->sgraph->graph;
    const size_t copies = (size_t)sw_graph_microbatches(graph) * (size_t)program->values.count;
    return (sw_simulation){arena,
                           program,
                           sw_stage_programs(arena, program),
                           leaves,
                           sw_network_devices(program->network),
                           sw_graph_microbatches(graph),
                           SW_NEW(arena, sw_spread, copies),
                           SW_NEW(arena, sw_spread, copies),
                           sw_graph_optimizer(graph),
                           .weights = SW_NEW(arena, int, graph->nodes.count),
                           find_last_uses(arena, program)};
}

int64_t *sw_shard_positions(sw_arena *arena, const sw_shard *shard, const sw_node *node,
                            int microbatch)
{
    sw_shard all = sw_shard_of(arena, &(sw_layout){0}, &sw_node_whole(node)->shape, 0),
             own = sw_shard_in_whole(arena, shard, node, microbatch);
    return sw_shard_intersect(arena, &own, &all).in_b;
}

static size_t copy_of(const sw_simulation *s, int value, int microbatch)
{
    return (size_t)microbatch * (size_t)s->program->values.count + (size_t)value;
}

sw_spread *sw_simulated(const sw_simulation *simulation, int value, int microbatch)
{
    const sw_value *own = simulation->program->values.at[value];
    if (own->over != SW_NONE)
        return sw_simulated(simulation, own->over, microbatch);
    return &simulation->values[copy_of(simulation, value, own->is_resident ? 0 : microbatch)];
}

static void release(sw_spread *spread)
{
    sw_arena_free(spread->arena);
    *spread = (sw_spread){0};
}

void sw_simulation_release(sw_simulation *simulation, const sw_instruction *instruction,
                           int microbatch)
{
    const sw_program *program = simulation->program;
    for (const sw_value_use *use = instruction->use;
         use < instruction->use + instruction->use_count; use++) {
        const sw_value *value = program->values.at[use->value];
        if (simulation->last_use[use->value] == instruction - program->code.at &&
            !value->is_resident && value->over == SW_NONE)
            release(sw_simulated(simulation, use->value, microbatch));
    }
}

/* An optimizer's state has a plane for a master copy, used or not, and one for each moment. */
static sw_spread allocate(const sw_simulation *s, const sw_value *value)
{
    const sw_shape shape = sw_value_shape(value);
    const int planes = value->part == SW_OPTIMIZER_STATE ? 1 + s->optimizer->moments : 1;
    sw_arena *arena = sw_arena_child(s->arena);
    sw_spread spread = {arena, SW_NEW(arena, sw_shard, s->devices),
                        SW_NEW(arena, double *, s->devices)};
    for (int device = 0; device < s->devices; device++) {
        spread.shard[device] = sw_shard_of(arena, &value->layout, &shape, device);
        spread.data[device] =
            SW_NEW(arena, double, planes *sw_shape_elements(&spread.shard[device].shape));
    }
    return spread;
}

static void add_ring_part(sw_spread *spread, int devices)
{
    spread->from_ring = SW_NEW(spread->arena, double *, devices);
    for (int device = 0; device < devices; device++)
        spread->from_ring[device] =
            SW_NEW(spread->arena, double, sw_shape_elements(&spread->shard[device].shape));
}

/* One instruction on one device. */
typedef struct {
    const sw_simulation *simulation;
    const sw_spread *spread; /* by use */
    int microbatch, device;
    sw_arena *scratch;
    sw_local_instruction local;
} execution;

static double *data_of(const execution *x, int use)
{
    return x->spread[use].data[x->device];
}

static int64_t count_of(const execution *x, int use)
{
    return sw_shape_elements(&x->local.operand[use].shape);
}

static const sw_node *node_of(const execution *x, int use)
{
    return sw_use_value(x->simulation->program, x->local.instruction, use)->node;
}

static void fill(double *values, int64_t count, double value)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

static void add_into(const execution *x, int sum, int term)
{
    double *to = data_of(x, sum), *from = data_of(x, term);
    for (int64_t i = 0, count = count_of(x, sum); i < count; i++)
        to[i] += from[i];
}

static void load(const execution *x)
{
    const sw_node *node = node_of(x, 0);
    const int64_t *position =
        sw_shard_positions(x->scratch, &x->spread->shard[x->device], node, x->microbatch);
    double *to = data_of(x, 0);
    for (int64_t i = 0, count = count_of(x, 0); i < count; i++)
        to[i] = x->simulation->leaves[sw_node_whole(node)->id][position[i]];
}

/* The flat offsets of a piece's elements, in the sender's shard and in the receiver's. */
static sw_shared_elements list_elements(sw_arena *arena, const sw_local_piece *piece,
                                        const sw_shape *to)
{
    sw_shared_elements all = {1, SW_NEW(arena, int64_t, 1), SW_NEW(arena, int64_t, 1)};
    for (int d = 0; d < to->rank; d++) {
        const sw_local_run *first = piece->runs[d].at, *end = first + piece->runs[d].count;
        int64_t length = 0;
        for (const sw_local_run *run = first; run < end; run++)
            length += run->length;
        sw_shared_elements more = {0, SW_NEW(arena, int64_t, all.count * length),
                                   SW_NEW(arena, int64_t, all.count * length)};
        for (int64_t i = 0; i < all.count; i++)
            for (const sw_local_run *run = first; run < end; run++)
                for (int64_t j = 0; j < run->length; j++, more.count++) {
                    more.in_a[more.count] = all.in_a[i] * piece->shape.dim[d] + run->from + j;
                    more.in_b[more.count] = all.in_b[i] * to->dim[d] + run->to + j;
                }
        all = more;
    }
    return all;
}

/* Leaves out the rows that the device with the experts does not use. */
static void drop_unused_rows(sw_shared_elements *both, const execution *x, int sender)
{
    const sw_instruction *at = x->local.instruction;
    const bool combines = at->step->kind == SW_COMBINE;
    const sw_routing routing =
        sw_routing_make(x->scratch, at->node, at->split, combines ? sender : x->device);
    const int64_t *gathered = combines ? both->in_a : both->in_b, count = both->count;
    both->count = 0;
    for (int64_t i = 0; i < count; i++)
        if (sw_routing_uses(&routing, data_of(x, 1) +
                                          gathered[i] / at->step->sparsity.row * routing.choices)) {
            both->in_a[both->count] = both->in_a[i];
            both->in_b[both->count++] = both->in_b[i];
        }
}

static void move(const execution *x)
{
    const sw_local_instruction *local = &x->local;
    const sw_reshard_step *step = local->instruction->step;
    const sw_combiner_row *combiner = &sw_combiners[local->combiner];
    const int result = local->instruction->use_count - 1;
    const bool reduces = sw_reshard_step_reduces(step->kind);
    double *to = data_of(x, result);
    if (reduces || !local->piece_count)
        sw_fill_identity(to, count_of(x, result), local->combiner);
    else
        fill(to, count_of(x, result), NAN);
    for (const sw_local_piece *piece = local->piece; piece < local->piece + local->piece_count;
         piece++) {
        const int sender = piece->rank % x->simulation->devices;
        const double *from = x->spread->data[sender];
        sw_shared_elements both = list_elements(x->scratch, piece, &local->operand[result].shape);
        if (step->sparsity.row)
            drop_unused_rows(&both, x, sender);
        for (int64_t j = 0; j < both.count; j += reduces ? combiner->width : 1)
            if (reduces)
                combiner->merge(&to[both.in_b[j]], &from[both.in_a[j]]);
            else
                to[both.in_b[j]] = from[both.in_a[j]];
    }
}

/* For each element of a transposed view, its offset in the shard. */
static const int64_t *view_offsets(sw_arena *arena, const sw_local_operand *view)
{
    const int64_t count = sw_shape_elements(&view->factors);
    int64_t *offset = SW_NEW(arena, int64_t, count), filled = 1;
    for (int d = 0; d < view->factors.rank && count; d++) {
        const int64_t extent = view->factors.dim[view->order[d]],
                      stride =
                          sw_shape_span(&view->factors, view->order[d] + 1, view->factors.rank);
        for (int64_t i = filled - 1; i >= 0; i--)
            for (int64_t j = extent - 1, base = offset[i]; j >= 0; j--)
                offset[i * extent + j] = base + j * stride;
        filled *= extent;
    }
    return offset;
}

/* A ring is simulated by what it delivers: a device reads each member's block of a circulated
 * operand, and adds to each one's gradient. `all` has the operand for all the keys. */
static void visit_blocks(const execution *x, int use, double *all)
{
    const sw_instruction *at = x->local.instruction;
    const sw_spread *blocks = &x->spread[use];
    const sw_group ring = sw_ring_group(at->node, at->split);
    const sw_shape *shape = &node_of(x, use)->shape;
    const sw_layout layout =
        sw_rule_project(&at->node->rule, at->use[use].operand, shape, at->split, SW_NO_COMBINER);
    const sw_shard seen = sw_shard_of(x->scratch, &layout, shape, x->device);
    for (int step = 0; step < sw_group_size(&ring); step++) {
        const int origin = sw_ring_origin(&ring, x->device, step);
        const sw_shared_elements both =
            sw_shard_intersect(x->scratch, &blocks->shard[origin], &seen);
        for (int64_t i = 0; i < both.count; i++)
            if (at->use[use].mode == SW_READ) {
                all[both.in_b[i]] = blocks->data[origin][both.in_a[i]];
            } else {
                blocks->data[origin][both.in_a[i]] += all[both.in_b[i]];
                blocks->from_ring[origin][both.in_a[i]] += step ? all[both.in_b[i]] : 0;
            }
    }
}

static double *all_blocks(const execution *x, int use)
{
    const sw_instruction *at = x->local.instruction;
    const sw_group ring = sw_ring_group(at->node, at->split);
    const int64_t count = count_of(x, use) * sw_group_size(&ring);
    double *all = SW_NEW(x->scratch, double, count);
    if (at->use[use].mode == SW_READ) {
        fill(all, count, NAN);
        visit_blocks(x, use, all);
    }
    return all;
}

static sw_status compute(const execution *x, sw_error *err)
{
    const sw_instruction *at = x->local.instruction;
    const sw_op *op = at->node->op;
    sw_node node = *x->local.node;
    sw_evaluation eval = {&node, x->scratch, err, x->local.factors};
    const int64_t **offset = SW_NEW(x->scratch, const int64_t *, at->use_count);
    double **seen = SW_NEW(x->scratch, double *, at->use_count);
    for (int i = 0; i < at->use_count; i++) {
        const sw_value_use *use = &at->use[i];
        if (sw_shape_elements(&x->local.operand[i].factors) != count_of(x, i))
            return sw_fail(
                err, SW_EUNMET,
                "node '%s' on device %d: its shard of '%s' is not the size that its split needs",
                at->node->name, x->device, node_of(x, i)->name);
        if (use->mode == SW_ADDEND) {
            add_into(x, i + 1, i);
            continue;
        }
        seen[i] = data_of(x, i);
        if (sw_ring_circulates(&node, at->split, use->operand)) {
            node.rule.operand[use->operand] = at->node->rule.operand[use->operand];
            seen[i] = all_blocks(x, i);
        } else if (x->local.operand[i].is_transposed) {
            offset[i] = view_offsets(x->scratch, &x->local.operand[i]);
            seen[i] = SW_NEW(x->scratch, double, count_of(x, i));
            for (int64_t j = 0, count = count_of(x, i); j < count; j++)
                seen[i][j] = data_of(x, i)[offset[i][j]];
        }
        (use->is_gradient ? eval.gradient : eval.value)[use->operand] = seen[i];
        if (use->mode == SW_WRITE && use->operand == SW_STATISTICS)
            sw_fill_identity(seen[i], count_of(x, i),
                             use->is_gradient ? op->gradient_statistics : op->statistics);
    }
    SW_TRY_AT(op->phase[at->phase](&eval), err, "node '%s' on device %d", at->node->name,
              x->device);
    for (int i = 0; i < at->use_count; i++)
        for (int64_t j = 0, count = count_of(x, i);
             offset[i] && at->use[i].mode == SW_WRITE && j < count; j++)
            data_of(x, i)[offset[i][j]] = seen[i][j];
    for (int i = 0; i < at->use_count; i++)
        if (at->use[i].mode == SW_WRITE && sw_ring_circulates(&node, at->split, at->use[i].operand))
            visit_blocks(x, i, seen[i]);
    return SW_OK;
}

/* As in a run, the step starts from the master copy if there is one, or else from the weights. */
static void update(const execution *x)
{
    enum { STATE, GRADIENT, TIED };
    const sw_simulation *s = x->simulation;
    const int result = x->local.instruction->use_count - 1;
    const int64_t *size = x->local.operand[STATE].shape.dim, count = count_of(x, result);
    const sw_node *node = node_of(x, result);
    double *state = data_of(x, STATE), *updated = data_of(x, result),
           *gradient = sw_copy(x->scratch, data_of(x, GRADIENT), (size_t)count, sizeof(double));
    for (int64_t i = 0; i < count && result > TIED; i++)
        gradient[i] += data_of(x, TIED)[i % size[1] * size[0] + i / size[1]];
    if (!sw_has_master_copy(node->dtype)) {
        const sw_spread *weights = sw_simulated(s, s->weights[node->id], 0);
        const sw_shared_elements both = sw_shard_intersect(x->scratch, &weights->shard[x->device],
                                                           &x->spread[STATE].shard[x->device]);
        fill(state, count, NAN);
        for (int64_t i = 0; i < both.count; i++)
            state[both.in_b[i]] = weights->data[x->device][both.in_a[i]];
    }
    s->optimizer->step_f64(state, state + count, gradient,
                           &(sw_descent){count, count, s->rate, s->steps_taken + 1});
    memcpy(updated, state, (size_t)count * sizeof *state);
}

static sw_status execute(const execution *x, sw_error *err)
{
    const sw_instruction *at = x->local.instruction;
    const int result = at->use_count - 1;
    for (int i = 0; i < result && at->opcode != SW_COMPUTE && at->opcode != SW_MOVE; i++)
        if (count_of(x, i) != count_of(x, result))
            return sw_fail(err, SW_EUNMET,
                           "on device %d, shards of '%s' that should be alike differ in size",
                           x->device, node_of(x, result)->name);
    switch (at->opcode) {
    case SW_LOAD:
        load(x);
        break;
    case SW_FILL:
        fill(data_of(x, 0), count_of(x, 0), at->fill);
        break;
    case SW_COMPUTE:
        return compute(x, err);
    case SW_MOVE:
        move(x);
        break;
    case SW_SEND:
        memcpy(data_of(x, 1), data_of(x, 0), (size_t)count_of(x, 0) * sizeof(double));
        break;
    case SW_RECEIVE:
    case SW_ALIAS:
    case SW_ADD:
        for (int i = 0; i < result; i++)
            add_into(x, result, i);
        break;
    case SW_UPDATE:
        update(x);
        break;
    case SW_KERNEL:
        return sw_fail(err, SW_EUNMET, "a fused program cannot be simulated");
    }
    return SW_OK;
}

/* A value that is written over another takes its place, so the two must have the same shards. */
static sw_status store(sw_simulation *s, int number, int microbatch, sw_spread made, sw_error *err)
{
    const sw_value *value = s->program->values.at[number];
    sw_spread *place = sw_simulated(s, number, microbatch);
    if (value->over != SW_NONE &&
        !sw_layout_equal(&value->layout, &s->program->values.at[value->over]->layout))
        return sw_fail(err, SW_EUNMET, "'%s' is written over its own copy in another layout",
                       value->node->name);
    for (int device = 0; s->rounds && s->rounds[number] && device < s->devices; device++)
        for (int64_t i = 0, count = sw_shape_elements(&made.shard[device].shape); i < count; i++)
            made.data[device][i] = sw_dtype_round(sw_value_dtype(value), made.data[device][i]);
    release(place);
    *place = made;
    return SW_OK;
}

/* Whether the instruction loads what an earlier step has left in place. */
static bool is_kept_from_before(sw_simulation *s, const sw_instruction *at)
{
    const sw_value *value = sw_use_value(s->program, at, 0);
    if (at->opcode != SW_LOAD || value->node->kind != SW_PARAMETER)
        return false;
    if (value->part == SW_VALUE)
        s->weights[value->node->id] = at->use->value;
    return s->steps_taken > 0;
}

sw_status sw_simulate(sw_simulation *simulation, const sw_instruction *instruction, int microbatch,
                      sw_error *err)
{
    const sw_program *program = simulation->program;
    const sw_stage_program *stage =
        &simulation->stages[sw_chunk_stage(&program->sharding->pipeline, instruction->chunk)];
    sw_spread spread[3 * SW_OPERANDS] = {0};
    assert(instruction->use_count > 0);
    if (is_kept_from_before(simulation, instruction))
        return SW_OK;
    for (int i = 0; i < instruction->use_count; i++) {
        const sw_value_use *use = &instruction->use[i];
        const sw_value *value = program->values.at[use->value];
        const bool is_here =
            sw_chunk_stage(&program->sharding->pipeline, value->chunk) == stage->stage;
        spread[i] =
            use->mode == SW_WRITE ? allocate(simulation, value)
            : use->mode == SW_REMOTE
                ? simulation->in_flight[copy_of(simulation, instruction->use[1].value, microbatch)]
            : is_here ? *sw_simulated(simulation, use->value, microbatch)
                      : (sw_spread){0};
        if (!spread[i].data)
            return sw_fail(err, SW_EUNMET, "stage %d reads '%s' where it does not have it",
                           stage->stage, value->node->name);
        if (sw_is_ring(instruction) && use->mode == SW_WRITE && use->is_gradient)
            add_ring_part(&spread[i], simulation->devices);
    }
    if (instruction->opcode == SW_SEND)
        spread[1] = simulation->in_flight[copy_of(simulation, instruction->received, microbatch)] =
            allocate(simulation, sw_use_value(program, instruction, 0));
    for (int device = 0; device < simulation->devices; device++) {
        execution x = {simulation, spread, microbatch, device, sw_arena_child(simulation->arena)};
        x.local = sw_localise(x.scratch, stage, instruction, device);
        SW_TRY(execute(&x, err));
        sw_arena_free(x.scratch);
    }
    if (instruction->opcode == SW_RECEIVE)
        release(&simulation->in_flight[copy_of(simulation, instruction->use[1].value, microbatch)]);
    for (int i = 0; i < instruction->use_count; i++)
        if (instruction->use[i].mode == SW_WRITE)
            SW_TRY(store(simulation, instruction->use[i].value, microbatch, spread[i], err));
    return SW_OK;
}
