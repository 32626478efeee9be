#include "verify/simulate.h"

#include <math.h>
#include <string.h>

#include "graph/evaluation.h"

sw_simulation sw_simulation_make(sw_arena *arena, const sw_program *program, double *const *leaves)
{
    return (sw_simulation){arena, program, leaves, sw_network_devices(program->network),
                           SW_NEW(arena, sw_spread, program->values.count)};
}

int64_t *sw_shard_positions(sw_arena *arena, const sw_shard *shard, const sw_node *node,
                            int microbatch)
{
    sw_shard all = sw_shard_of(arena, &(sw_layout){0}, &sw_node_whole(node)->shape, 0),
             own = sw_shard_in_whole(arena, shard, node, microbatch);
    return sw_shard_intersect(arena, &own, &all).in_b;
}

static void allocate(sw_simulation *s, int number)
{
    const sw_value *value = s->program->values.at[number];
    sw_shape shape = sw_value_shape(value);
    sw_arena *arena = sw_arena_child(s->arena);
    sw_spread spread = {arena, SW_NEW(arena, sw_shard, s->devices),
                        SW_NEW(arena, double *, s->devices)};
    for (int device = 0; device < s->devices; device++) {
        spread.shard[device] = sw_shard_of(arena, &value->layout, &shape, device);
        spread.data[device] = SW_NEW(arena, double, sw_shape_elements(&spread.shard[device].shape));
    }
    s->value[number] = spread;
}

/* One instruction on one device. */
typedef struct {
    const sw_simulation *simulation;
    const sw_instruction *instruction;
    sw_arena *scratch;
    int device;
} turn;

static const sw_spread *spread_of(const turn *t, int use)
{
    return &t->simulation->value[t->instruction->use[use].value];
}

static double *data_of(const turn *t, int use)
{
    return spread_of(t, use)->data[t->device];
}

static int64_t count_of(const turn *t, int use)
{
    return sw_shape_elements(&spread_of(t, use)->shard[t->device].shape);
}

static const sw_value *value_of(const turn *t, int use)
{
    return sw_use_value(t->simulation->program, t->instruction, use);
}

static void fill(double *values, int64_t count, double value)
{
    for (int64_t i = 0; i < count; i++)
        values[i] = value;
}

static void add_into(const turn *t, int sum, int term)
{
    double *to = data_of(t, sum), *from = data_of(t, term);
    for (int64_t i = 0, count = count_of(t, sum); i < count; i++)
        to[i] += from[i];
}

static void load(const turn *t)
{
    const sw_node *node = value_of(t, 0)->node;
    const int64_t *position = sw_shard_positions(t->scratch, &spread_of(t, 0)->shard[t->device],
                                                 node, t->simulation->microbatch);
    double *to = data_of(t, 0);
    for (int64_t i = 0, count = count_of(t, 0); i < count; i++)
        to[i] = t->simulation->leaves[sw_node_whole(node)->id][position[i]];
}

/* Leaves out the rows that the device with the experts does not use. */
static void drop_unused_rows(sw_shared_elements *both, const turn *t, int sender)
{
    const sw_instruction *at = t->instruction;
    const bool combines = at->step->kind == SW_COMBINE;
    const sw_routing routing =
        sw_routing_make(t->scratch, at->node, at->split, combines ? sender : t->device);
    const int64_t *gathered = combines ? both->in_a : both->in_b, count = both->count;
    both->count = 0;
    for (int64_t i = 0; i < count; i++)
        if (sw_routing_uses(&routing, data_of(t, 1) +
                                          gathered[i] / at->step->sparsity.row * routing.choices)) {
            both->in_a[both->count] = both->in_a[i];
            both->in_b[both->count++] = both->in_b[i];
        }
}

static void move(const turn *t)
{
    const sw_reshard_step *step = t->instruction->step;
    const sw_spread *from = spread_of(t, 0);
    const int result = t->instruction->use_count - 1;
    const bool reduces = sw_reshard_step_reduces(step->kind);
    const sw_combiner combiner = sw_reshard_step_combiner(step, &value_of(t, 0)->layout);
    double *to = data_of(t, result);
    bool yields =
        step->kind == SW_KEEP_ONCE && sw_group_member(&step->group, t->device, 0) != t->device;
    if (reduces || yields)
        sw_fill_identity(to, count_of(t, result), combiner);
    else
        fill(to, count_of(t, result), NAN);
    int senders = yields                                     ? 0
                  : sw_reshard_step_communicates(step->kind) ? sw_group_size(&step->group)
                                                             : 1;
    for (int i = 0; i < senders; i++) {
        int sender = senders == 1 ? t->device : sw_group_member(&step->group, t->device, i);
        sw_shared_elements both = sw_shard_intersect(t->scratch, &from->shard[sender],
                                                     &spread_of(t, result)->shard[t->device]);
        if (step->sparsity.row)
            drop_unused_rows(&both, t, sender);
        for (int64_t j = 0; j < both.count; j += reduces ? sw_combiners[combiner].width : 1)
            if (reduces)
                sw_combiners[combiner].merge(&to[both.in_b[j]], &from->data[sender][both.in_a[j]]);
            else
                to[both.in_b[j]] = from->data[sender][both.in_a[j]];
    }
}

static sw_status compute(const turn *t, sw_error *err)
{
    const sw_instruction *instruction = t->instruction;
    const sw_op *op = instruction->node->op;
    sw_evaluation eval =
        sw_evaluation_make(t->scratch, instruction->node, instruction->split, t->device, err);
    for (int i = 0; i < instruction->use_count; i++) {
        const sw_value_use *use = &instruction->use[i];
        if (use->mode == SW_ADDEND)
            add_into(t, i + 1, i);
        else
            (use->is_gradient ? eval.gradient : eval.value)[use->operand] = data_of(t, i);
        if (use->mode == SW_WRITE && use->operand == SW_STATISTICS)
            sw_fill_identity(data_of(t, i), count_of(t, i),
                             use->is_gradient ? op->gradient_statistics : op->statistics);
    }
    SW_TRY_AT(op->phase[instruction->phase](&eval), err, "node '%s' on device %d",
              instruction->node->name, t->device);
    return SW_OK;
}

static void update(const turn *t)
{
    enum { STATE, GRADIENT, TIED };
    int result = t->instruction->use_count - 1;
    const int64_t *size = spread_of(t, STATE)->shard[t->device].shape.dim;
    const double *state = data_of(t, STATE), *gradient = data_of(t, GRADIENT),
                 *tied = result > TIED ? data_of(t, TIED) : NULL;
    double *updated = data_of(t, result);
    for (int64_t i = 0, count = count_of(t, result); i < count; i++)
        updated[i] =
            state[i] - SW_SIMULATED_RATE *
                           (gradient[i] + (tied ? tied[i % size[1] * size[0] + i / size[1]] : 0));
}

static sw_status take_turn(const turn *t, sw_error *err)
{
    switch (t->instruction->opcode) {
    case SW_LOAD:
        load(t);
        break;
    case SW_FILL:
        fill(data_of(t, 0), count_of(t, 0), t->instruction->fill);
        break;
    case SW_COMPUTE:
        return compute(t, err);
    case SW_MOVE:
        move(t);
        break;
    case SW_SEND:
        break;
    case SW_RECEIVE:
    case SW_ALIAS:
    case SW_ADD:
        for (int i = 0; i < t->instruction->use_count - 1; i++)
            add_into(t, t->instruction->use_count - 1, i);
        break;
    case SW_UPDATE:
        update(t);
        break;
    }
    return SW_OK;
}

sw_status sw_simulate(sw_simulation *simulation, const sw_instruction *instruction, sw_error *err)
{
    sw_status status = SW_OK;
    for (int i = 0; i < instruction->use_count; i++)
        if (instruction->use[i].mode == SW_WRITE)
            allocate(simulation, instruction->use[i].value);
    for (int device = 0; device < simulation->devices && status == SW_OK; device++) {
        turn t = {simulation, instruction, sw_arena_child(simulation->arena), device};
        status = take_turn(&t, err);
        sw_arena_free(t.scratch);
    }
    for (int i = 0; i < instruction->use_count; i++) {
        const sw_value *value = sw_use_value(simulation->program, instruction, i);
        if (instruction->use[i].mode == SW_WRITE && value->is_resident && value->over != SW_NONE) {
            /* It shares the accumulator's memory, and so do all the sums before it. */
            sw_spread *own = &simulation->value[instruction->use[i].value],
                      *first = &simulation->value[value->over];
            for (int device = 0; device < simulation->devices; device++)
                memcpy(first->data[device], own->data[device],
                       (size_t)sw_shape_elements(&own->shard[device].shape) * sizeof(double));
            sw_arena_free(own->arena);
            *own = (sw_spread){NULL, first->shard, first->data};
        }
    }
    return status;
}
