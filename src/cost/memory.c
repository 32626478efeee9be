#include "cost/memory.h"

#include <math.h>

#include "cost/eager.h"
#include "cost/fsdp.h"
#include "cost/lines_peak.h"
#include "cost/mixed.h"
#include "cost/overheads.h"
#include "cost/overlap.h"
#include "layout/shard.h"

/* By node: the most elements that a device has of any of its gradients. */
static const double *gradient_elements(sw_ledger *ledger)
{
    const sw_program *program = ledger->fused->program;
    double *most = SW_NEW(ledger->arena, double, ledger->graph->nodes.count);
    for (int i = 0; i < program->values.count; i++) {
        const sw_value *at = program->values.at[i];
        if (at->node->kind == SW_PARAMETER &&
            (at->part == SW_GRADIENT || at->part == SW_GRADIENT_TERM))
            most[at->node->id] =
                fmax(most[at->node->id], (double)sw_shard_elements(&at->layout, &at->node->shape));
    }
    return most;
}

/* No stack's pipeline reduces gradients before its last micro-batch, so they add up unsharded. */
static void note_state(sw_ledger *ledger)
{
    const sw_fused *fused = ledger->fused;
    const sw_stack *stack = &ledger->graph->stack;
    const double *unsharded = sw_pipeline_stages(&fused->program->sharding->pipeline) > 1
                                  ? gradient_elements(ledger)
                                  : NULL;
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++) {
        const sw_node *node = at->value->node;
        const sw_dtype dtype = node->dtype;
        if (at->kind == SW_GRADIENTS) {
            const double widening =
                             (double)sw_stack_gradient_bytes(stack, dtype) / sw_dtype_bytes(dtype),
                         own = (double)sw_shard_elements(at->layout, at->shape),
                         shards = unsharded && at->is_resident && own
                                      ? fmax(unsharded[node->id] / own, 1)
                                      : 1;
            sw_ledger_scale(ledger, at, widening * shards);
            /* Unless products add into the wider sum themselves, autograd's gradients lie beside
             * it. */
            if (at->is_resident && widening > 1 && !sw_stack_is_fused(stack))
                sw_ledger_keep(ledger, at->chunk, SW_BUCKETS, sw_buffer_most_bytes(at) * shards);
        }
    }
}

static const sw_buffer *logits_buffer(const sw_fused *fused, const sw_instruction *at, sw_mode mode)
{
    for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++)
        if (use->mode == mode &&
            fused->program->values.at[use->value]->node == at->node->input[0] &&
            fused->buffer_of[use->value] != SW_NONE)
            return &fused->buffers.at[fused->buffer_of[use->value]];
    return NULL;
}

/* The program holds the logits to the end, as an output, and makes one gradient of their size. A
 * stack frees them. PyTorch's own loss saves the log-probabilities, and makes two such gradients. A
 * fused loss writes its gradient over what it saved. */
static void note_loss(sw_ledger *ledger, const sw_instruction *gradient)
{
    const int *stack = ledger->graph->stack.value, task = sw_ledger_task(ledger, gradient),
              form = stack[SW_STACK_LOSS];
    const sw_buffer *logits = logits_buffer(ledger->fused, gradient, SW_READ),
                    *result = logits_buffer(ledger->fused, gradient, SW_WRITE);
    if (!logits || task == SW_NONE)
        return;
    if (form == SW_CHUNKED_LOSS) {
        sw_ledger_scale(ledger, logits, 1.0 / SW_LOSS_CHUNKS);
        if (result)
            sw_ledger_scale(ledger, result, 1.0 / SW_LOSS_CHUNKS);
        return;
    }
    const int last = logits->shape->rank - 1;
    const double bytes = sw_buffer_most_bytes(logits),
                 shards = (double)logits->shape->dim[last] /
                          (double)sw_shard_shape(logits->layout, logits->shape, 0).dim[last],
                 held = form == SW_WHOLE_LOSS ? round(bytes * shards) : bytes,
                 widened = held / logits->element_bytes * (double)sizeof(float);
    sw_ledger_hold(ledger, task + 1, logits->last, SW_EVERY_POSITION, logits->kind, -bytes);
    if (form == SW_NARROW_LOSS) {
        if (shards == 1 && stack[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE)
            sw_ledger_hold(ledger, task, task, SW_EVERY_POSITION, SW_TEMPORARIES, bytes);
        return;
    }
    sw_ledger_hold(ledger, logits->first, task, SW_EVERY_POSITION, SW_ACTIVATIONS, widened);
    sw_ledger_hold(ledger, logits->first, task, SW_EVERY_POSITION, logits->kind, -bytes);
    if (sw_stack_is_fused(&ledger->graph->stack)) {
        sw_ledger_hold(ledger, task, task, SW_EVERY_POSITION, SW_TEMPORARIES, held - bytes);
        return;
    }
    for (int copy = 0; copy < 2; copy++)
        sw_ledger_hold(ledger, task, task, SW_EVERY_POSITION, SW_TEMPORARIES,
                       widened - copy * bytes);
}

static void note_fp8_saves(sw_ledger *ledger)
{
    const sw_fused *fused = ledger->fused;
    const sw_sharding *sharding = fused->program->sharding;
    bool *is_read_wide = SW_NEW(ledger->arena, bool, ledger->graph->nodes.count);
    for (int i = 0; i < sharding->sgraph->links.count; i++) {
        const sw_link *link = &sharding->sgraph->links.at[i];
        is_read_wide[link->tensor->id] |= sharding->choice[link->to].layout->is_wide != 0;
    }
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++)
        if (at->kind == SW_ACTIVATIONS && at->value->part == SW_VALUE &&
            !is_read_wide[at->value->node->id] && at->value->node->is_saved_in_fp8)
            sw_ledger_scale(ledger, at, 0.5);
}

/* Autograd retains its graph for the weight pass, and with it all that the forward pass saved. */
static void note_retained_graph(sw_ledger *ledger)
{
    sw_fused *fused = ledger->fused;
    const sw_task *tasks = fused->tasks.at;
    int *end = SW_NEW(ledger->arena, int, sw_pipeline_chunks(&fused->program->sharding->pipeline));
    for (int i = 0; i < fused->tasks.count; i++)
        if (tasks[i].pass == SW_WEIGHT_PASS)
            end[tasks[i].chunk] = i;
    for (sw_memory_change *at = fused->changes.at; at < fused->changes.at + fused->changes.count;
         at++)
        if (at->is_after && at->kind == SW_ACTIVATIONS && tasks[at->task].pass == SW_BACKWARD_PASS)
            at->task = SW_MAX(at->task, end[tasks[at->task].chunk]);
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++)
        if (at->kind == SW_ACTIVATIONS && tasks[at->last].pass == SW_BACKWARD_PASS &&
            end[at->chunk]) {
            const double bytes = sw_buffer_most_bytes(at);
            sw_ledger_after(ledger, at->last, SW_EVERY_POSITION, at->kind, bytes);
            sw_ledger_after(ledger, end[at->chunk], SW_EVERY_POSITION, at->kind, -bytes);
        }
}

static void note_stack(sw_arena *arena, sw_fused *fused, const sw_cluster *cluster)
{
    const sw_program *program = fused->program;
    sw_ledger ledger = sw_ledger_open(arena, fused);
    const int *stack = ledger.graph->stack.value;
    (stack[SW_STACK_WEIGHTS] == SW_FSDP_WEIGHTS ? sw_note_fsdp : note_state)(&ledger);
    if (stack[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE)
        sw_note_eager(&ledger);
    note_fp8_saves(&ledger);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        if (stack[SW_STACK_LOSS] && at->opcode == SW_COMPUTE && at->phase == SW_BACKWARD &&
            at->node->op->kind == SW_OP_LOSS)
            note_loss(&ledger, at);
    if (stack[SW_STACK_WEIGHTS] == SW_FSDP_WEIGHTS)
        note_retained_graph(&ledger);
    if (sw_counts_overheads(ledger.graph))
        sw_note_overheads(&ledger, cluster);
}

const sw_peak *sw_stack_peaks(sw_arena *arena, sw_fused *fused, const sw_cluster *cluster)
{
    const sw_program *program = fused->program;
    const sw_stack *stack = &program->sharding->sgraph->graph->stack;
    const int stages = sw_pipeline_stages(&program->sharding->pipeline);
    if (sw_stack_is_named(stack))
        note_stack(arena, fused, cluster);
    sw_peak *peaks = sw_copy(arena, sw_stage_peaks(arena, fused), (size_t)stages, sizeof *peaks);
    const double *lines = sw_runs_as_lines(program->sharding->sgraph->graph, cluster)
                              ? sw_lines_bytes(arena, program)
                              : NULL,
                 buckets = lines || stack->value[SW_STACK_WEIGHTS]
                               ? 0
                               : round(sw_overlap_bytes(cluster, program));
    for (int stage = 0; stage < stages; stage++) {
        peaks[stage] = lines ? sw_lines_peak(lines[stage], peaks[stage]) : peaks[stage];
        peaks[stage].stage = stage;
        peaks[stage].bytes += buckets;
        peaks[stage].by_kind[SW_BUCKETS] += buckets;
    }
    return peaks;
}

const sw_peak *sw_tightest_peak(const sw_peak *peaks, const sw_cluster *cluster,
                                const sw_pipeline *pipeline)
{
    const sw_peak *tightest = peaks;
    for (int stage = 1; stage < sw_pipeline_stages(pipeline); stage++) {
        const double own = sw_stage_devices(cluster, pipeline, stage)->memory_limit,
                     other = sw_stage_devices(cluster, pipeline, tightest->stage)->memory_limit;
        if (peaks[stage].bytes - tightest->bytes > (own == other ? 0 : own - other))
            tightest = &peaks[stage];
    }
    return tightest;
}
