#include "verify/verify.h"

#include <math.h>

#include "verify/simulate.h"
#include "verify/symbolic.h"
#include "verify/walk.h"

/* Float64 sums taken in another order differ by about 1e-16 of their terms. */
#define TOLERANCE 1e-8
/* Adam's step on a gradient near zero magnifies that, so what follows from an update has this. */
#define TOLERANCE_AFTER_UPDATE 1e-6
/* A tensor whose terms cancel is all rounding error, so it is judged on this scale at least. */
#define LEAST_SCALE 1e-5
/* Quick takes seconds, and slow minutes. Work is in multiply-adds. */
#define QUICK_BYTES 1.5e9
#define QUICK_WORK 4e9
#define MOST_BYTES 6e9
#define MOST_WORK 2e11
#define WORK_OF_AN_INSTRUCTION 1e4
enum { MOST_DEVICES = 256 };

static const double *expected_values(const sw_value *value, const sw_oracle *oracle)
{
    const int id = sw_node_whole(value->node)->id;
    return value->part == SW_VALUE      ? oracle->run.value[id]
           : value->part == SW_GRADIENT ? oracle->run.gradient[id]
           : value->part == SW_UPDATED  ? oracle->updated[id]
                                        : NULL;
}

static double scale_of(const double *values, int64_t count, double least)
{
    for (int64_t i = 0; i < count; i++)
        if (fabs(values[i]) < SW_MASK_SIZE && fabs(values[i]) > least)
            least = fabs(values[i]);
    return least;
}

static const char *describe(sw_arena *arena, const sw_value *value, int64_t position)
{
    const sw_node *node = sw_node_whole(value->node);
    sw_shape index = node->shape;
    for (int d = index.rank - 1; d >= 0; position /= node->shape.dim[d--])
        index.dim[d] = position % node->shape.dim[d];
    const char *part = value->part == SW_GRADIENT  ? "the gradient of "
                       : value->part == SW_UPDATED ? "the updated "
                                                   : "";
    return sw_format(arena, "%s'%s'%s differs at %s", part, node->name,
                     *node->module && node->op ? sw_format(arena, " in %s", node->module) : "",
                     sw_shape_text(arena, &index));
}

static sw_status compare(sw_verdict *verdict, const sw_simulation *simulation, int number,
                         int microbatch, const sw_oracle *oracle, sw_error *err)
{
    const sw_value *value = simulation->program->values.at[number];
    const sw_spread *spread = sw_simulated(simulation, number, microbatch);
    sw_arena *scratch = sw_arena_child(simulation->arena);
    const bool is_partial = sw_layout_combiner(&value->layout) ||
                            (value->part == SW_GRADIENT && sw_layout_has_halo(&value->layout));
    const double *expected = is_partial ? NULL : expected_values(value, oracle);
    const double tolerance =
        simulation->steps_taken || value->part == SW_UPDATED ? TOLERANCE_AFTER_UPDATE : TOLERANCE;
    double scale =
        scale_of(expected, expected ? sw_shape_elements(&sw_node_whole(value->node)->shape) : 0,
                 LEAST_SCALE * (value->part == SW_GRADIENT ? oracle->largest_gradient : 1));
    for (int device = 0; device < simulation->devices && expected; device++) {
        const int64_t *position =
            sw_shard_positions(scratch, &spread->shard[device], value->node, microbatch);
        for (int64_t i = 0, count = sw_shape_elements(&spread->shard[device].shape); i < count;
             i++) {
            double got = spread->data[device][i], want = expected[position[i]];
            double error = got == want || (isnan(got) && (isnan(want) || value->has_holes))
                               ? 0
                               : fabs(got - want) / fmax(scale, fabs(want));
            if (!(error <= tolerance))
                return sw_fail(err, SW_EUNMET,
                               "%s on device %d%s: %.9g, where the unsplit model has %.9g",
                               describe(scratch, value, position[i]), device,
                               simulation->steps_taken ? ", in the second step" : "", got, want);
            verdict->largest_error = SW_MAX(verdict->largest_error, error);
        }
    }
    sw_arena_free(scratch);
    return SW_OK;
}

typedef struct {
    sw_simulation simulation;
    const sw_oracle *oracle;

    sw_verdict *verdict;
    double *loss; /* by device, summed over the micro-batches so far */
} checker;

/* Of what is the same for all samples, a micro-batch gives only a term of the gradient. */
static bool is_comparable(const checker *c, const sw_instruction *instruction,
                          const sw_value *value)
{
    const sw_graph *graph = c->simulation.program->sharding->sgraph->graph;
    bool is_term =
        value->node->is_term || (!value->node->batch.axis.size && value->part == SW_GRADIENT);
    return !(graph->whole && is_term && sw_pass_is_per_microbatch(instruction->pass));
}

/* The last micro-batch's term of the loss becomes the total. */
static bool completes_loss(checker *c, int number, int microbatch)
{
    const sw_graph *graph = c->simulation.program->sharding->sgraph->graph;
    const sw_value *value = c->simulation.program->values.at[number];
    bool is_last = microbatch == graph->microbatches - 1;
    if (value->node != graph->loss || !value->is_output)
        return false;
    for (int device = 0; device < c->simulation.devices; device++) {
        double *own = sw_simulated(&c->simulation, number, microbatch)->data[device];
        c->loss[device] += *own;
        *own = is_last ? c->loss[device] : *own;
    }
    return is_last;
}

static sw_status check_instruction(void *context, const sw_stage_program *stage,
                                   const sw_instruction *instruction, int microbatch, sw_error *err)
{
    checker *c = context;
    const sw_program *program = stage->program;
    const bool is_counted = microbatch == 0 && !c->simulation.steps_taken;
    if (sw_simulate(&c->simulation, instruction, microbatch, err) != SW_OK)
        return SW_EUNMET; /* the unsplit model had no such trouble */
    c->verdict->collectives +=
        is_counted && (sw_is_collective(instruction) || sw_is_ring(instruction) ||
                       instruction->opcode == SW_SEND);
    c->verdict->gradients += is_counted && instruction->opcode == SW_UPDATE;
    if (instruction->opcode == SW_UPDATE)
        SW_TRY(compare(c->verdict, &c->simulation, instruction->use[1].value, microbatch, c->oracle,
                       err));
    for (const sw_value_use *use = instruction->use;
         use < instruction->use + instruction->use_count; use++) {
        const sw_value *value = program->values.at[use->value];
        if (use->mode == SW_WRITE &&
            (is_comparable(c, instruction, value) || completes_loss(c, use->value, microbatch)))
            SW_TRY(compare(c->verdict, &c->simulation, use->value, microbatch, c->oracle, err));
        c->verdict->outputs += is_counted && use->mode == SW_WRITE && value->is_output;
    }
    sw_simulation_release(&c->simulation, instruction, microbatch);
    return SW_OK;
}

static sw_status run(sw_verdict *out, sw_arena *arena, const sw_program *program,
                     const sw_oracle *oracle, sw_error *err)
{
    checker c = {sw_simulation_make(arena, program, oracle->run.value), oracle, out};
    c.simulation.rate = SW_VERIFIED_RATE;

    for (; c.oracle; c.oracle = c.oracle->next, c.simulation.steps_taken++) {
        c.loss = SW_NEW(arena, double, c.simulation.devices);
        SW_TRY(sw_walk_step(arena, c.simulation.stages, check_instruction, &c, err));
    }
    return SW_OK;
}

sw_status sw_program_simulate(sw_verdict *out, sw_arena *scratch, const sw_program *program,
                              const sw_oracle *oracle, sw_error *err)
{
    sw_arena *arena = sw_arena_child(scratch);
    *out = (sw_verdict){0};
    sw_status status = run(out, arena, program, oracle, err);
    sw_arena_free(arena);
    return status;
}

sw_status sw_program_verify(sw_verdict *out, sw_arena *scratch, const sw_program *program,
                            const sw_oracle *oracle, sw_error *err)
{
    SW_TRY(sw_program_prove(scratch, program, err));
    return sw_program_simulate(out, scratch, program, oracle, err);
}

/* A plan may replicate anything, but a typical one holds each tensor on half of the devices. */
sw_verify_effort sw_verify_effort_of(const sw_graph *graph, int devices, int microbatches)
{
    double elements = 0, largest = 0, points = 0, copies = 1 + devices / 2.0;
    SW_EACH_NODE (node, graph->nodes) {
        sw_shape extents = sw_rule_shape(&node->rule);
        double own = (double)sw_shape_elements(&node->shape);
        elements += own * (node->needs_gradient ? 2 + (node->kind == SW_PARAMETER) : 1);
        largest = SW_MAX(largest, own);
        points += node->op ? sw_node_points(node, &extents) : 0;
    }
    /* The largest tensor also has index tables, and copies in two layouts. */
    double bytes =
        sizeof(double) * (elements * (copies + (graph->loss ? 2 : 0)) + largest * (6 + devices));
    const double work =
        (graph->loss ? 6 : 1) *
        (points * copies + WORK_OF_AN_INSTRUCTION * graph->nodes.count * devices * microbatches);
    if (bytes > MOST_BYTES || work > MOST_WORK || devices > MOST_DEVICES)
        return SW_TOO_LARGE;
    return bytes > QUICK_BYTES || work > QUICK_WORK ? SW_SLOW : SW_QUICK;
}
