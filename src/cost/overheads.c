#include "cost/overheads.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "cost/update.h"
#include "graph/footprint.h"
#include "layout/shard.h"

#define MIB (SW_GIB / 1024)

/* PyTorch gives cuBLAS 32 MiB on each of two threads, the forward's and the backward's. */
#define BLAS_WORKSPACES (2 * 32 * MIB)

/* NCCL's defaults: 32 channels, each with 4 MiB for Simple, 4.7 for LL128 and 0.5 for LL. */
#define COMMUNICATOR (32 * 9.2 * MIB)

/* DeepSpeed's default reduce_bucket_size. With overlap_comm it has two. */
#define DEEPSPEED_BUCKET_ELEMENTS 5e8

/* The allocator's slack, as shares of the largest block that it frees, and of the activations. The
 * first, and EAGER_MARGIN, are fitted to whole runs: see docs/accuracy/training.md. */
#define SPARE_SHARE 0.25
#define GAPS_SHARE 0.03

/* Eager operators save copies that the graph does not show: of a rotation, a transpose or a gather.
 * These are shares of the activations. The second is for a graph whose norms are spelled out, where
 * eager.h has counted most of them. */
#define EAGER_MARGIN 0.35
#define SPELLED_OUT_MARGIN 0.05

/* What a stage's overheads follow from. */
typedef struct {
    int chunk; /* any of its own */
    SW_VEC(const sw_group *) groups;
    double largest_block, queries;
    const sw_node *reduced; /* any parameter whose gradient it reduces; or NULL */
    double update_bytes, workspace;
    int first_update, last_update; /* tasks */
} stage_facts;

static bool same_group(const sw_group *a, const sw_group *b)
{
    return a->count == b->count && !memcmp(a->axis, b->axis, (size_t)a->count * sizeof *a->axis);
}

static void add_group(sw_arena *arena, stage_facts *stage, const sw_group *group)
{
    for (int i = 0; i < stage->groups.count; i++)
        if (same_group(stage->groups.at[i], group))
            return;
    SW_PUSH(arena, stage->groups, group);
}

static double shard_elements(const sw_value *value)
{
    return (double)sw_shard_elements(&value->layout, &value->node->shape);
}

/* For each element that a device updates. FSDP has widened its gradients already. */
static int update_bytes(const sw_graph *graph, const sw_node *node)
{
    const sw_stack *stack = &graph->stack;
    const int master = sw_master_bytes(graph, node);
    const bool widens = sw_stack_gradient_bytes(stack, node->dtype) < master &&
                        stack->value[SW_STACK_WEIGHTS] != SW_FSDP_WEIGHTS;
    return master * (widens + (stack->value[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE));
}

static void add_instruction(sw_arena *arena, stage_facts *stage, const sw_program *program,
                            const sw_instruction *at)
{
    const sw_value *result = sw_use_value(program, at, at->use_count - 1);
    if (sw_is_collective(at)) {
        add_group(arena, stage, &at->step->group);
        if (result->node->kind == SW_PARAMETER && sw_reshard_step_reduces(at->step->kind))
            stage->reduced = result->node;
    } else if (at->opcode == SW_UPDATE && !result->is_on_host) {
        const sw_graph *graph = program->sharding->sgraph->graph;
        stage->update_bytes += shard_elements(result) * update_bytes(graph, result->node);
        stage->workspace = fmax(stage->workspace, sw_update_workspace(graph, result->node));
    } else if (at->opcode == SW_COMPUTE && at->phase == SW_BACKWARD &&
               at->node->op->kind == SW_OP_ATTENTION) {
        const sw_layout queries = sw_split_value(at->node, 0, at->split);
        stage->queries =
            fmax(stage->queries, (double)sw_shard_elements(&queries, &at->node->input[0]->shape));
    }
}

static void add_block(stage_facts *stage, sw_memory_kind kind, double bytes)
{
    if (kind == SW_ACTIVATIONS || kind == SW_TEMPORARIES || kind == SW_INPUTS_AND_OUTPUTS)
        stage->largest_block = fmax(stage->largest_block, bytes);
}

static stage_facts *find_facts(sw_arena *arena, const sw_fused *fused)
{
    const sw_program *program = fused->program;
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    const bool is_chunked =
        program->sharding->sgraph->graph->stack.value[SW_STACK_LOSS] == SW_CHUNKED_LOSS;
    stage_facts *stages = SW_NEW(arena, stage_facts, sw_pipeline_stages(pipeline));
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        add_instruction(arena, &stages[sw_chunk_stage(pipeline, at->chunk)], program, at);
    for (int i = 0; i < fused->tasks.count; i++) {
        const sw_task *task = &fused->tasks.at[i];
        stage_facts *stage = &stages[sw_chunk_stage(pipeline, task->chunk)];
        stage->chunk = task->chunk;
        if (task->instruction && task->instruction->opcode == SW_UPDATE) {
            stage->first_update = stage->first_update ? stage->first_update : i;
            stage->last_update = i;
        }
    }
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++)
        if (!at->is_resident && at->value->node->kind != SW_PARAMETER)
            add_block(&stages[sw_chunk_stage(pipeline, at->chunk)], at->kind,
                      sw_buffer_most_bytes(at) /
                          (is_chunked && at->value->node->is_output ? SW_LOSS_CHUNKS : 1));
    for (const sw_memory_change *at = fused->changes.at;
         at < fused->changes.at + fused->changes.count; at++)
        if (at->task != SW_NONE && !at->is_after && at->kind == SW_ACTIVATIONS)
            add_block(&stages[sw_chunk_stage(pipeline, fused->tasks.at[at->task].chunk)], at->kind,
                      at->bytes);
    return stages;
}

static bool runs_nccl(const sw_cluster *cluster)
{
    return cluster->network.level[0].ll.bandwidth > 0;
}

/* What a stage holds for the whole step, if its activations take so many bytes at most. */
static sw_peak standing(const stage_facts *stage, double activations, const sw_fused *fused,
                        const sw_cluster *cluster)
{
    const int communicators =
        stage->groups.count + (sw_pipeline_stages(&fused->program->sharding->pipeline) > 1);
    sw_peak held = {0};
    held.by_kind[SW_WORKSPACES] =
        stage->queries * (double)sizeof(float) + (runs_nccl(cluster) ? BLAS_WORKSPACES : 0);
    held.by_kind[SW_COMMUNICATORS] = runs_nccl(cluster) ? round(communicators * COMMUNICATOR) : 0;
    held.by_kind[SW_SLACK] = round(SPARE_SHARE * stage->largest_block + GAPS_SHARE * activations);
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        held.bytes += held.by_kind[kind];
    return held;
}

static double deepspeed_buckets(const sw_graph *graph, const stage_facts *stage)
{
    return graph->stack.value[SW_STACK_WEIGHTS] == SW_DEEPSPEED_WEIGHTS && stage->reduced
               ? 2 * DEEPSPEED_BUCKET_ELEMENTS *
                     sw_stack_gradient_bytes(&graph->stack, stage->reduced->dtype)
               : 0;
}

/* A recomputed layer saves only what its policy says. */
static double margin_share(const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const sw_stack *stack = &sgraph->graph->stack;
    int operators = 0, saving = 0;
    bool is_counted = false;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_site *at = &sgraph->sites.at[site];
        if (!at->is_operator || at->layer == SW_NONE)
            continue;
        operators++;
        saving += sharding->choice[site].recompute == SW_RECOMPUTE_NONE;
        is_counted |= at->node->written_out.widened &&
                      stack->value[SW_STACK_ELEMENTWISE] == SW_EAGER_ELEMENTWISE;
    }
    return sw_stack_is_fused(stack)
               ? 0
               : (is_counted ? SPELLED_OUT_MARGIN : EAGER_MARGIN) * saving / SW_MAX(operators, 1);
}

void sw_note_overheads(sw_ledger *ledger, const sw_cluster *cluster)
{
    const sw_fused *fused = ledger->fused;
    const stage_facts *stages = find_facts(ledger->arena, fused);
    const sw_peak *peaks = sw_stage_peaks(ledger->arena, fused);
    const double margin = margin_share(fused->program->sharding);
    for (int i = 0; i < sw_pipeline_stages(&fused->program->sharding->pipeline); i++) {
        const stage_facts *stage = &stages[i];
        if (sw_chunk_stage(&fused->program->sharding->pipeline, stage->chunk) != i)
            continue; /* all its chunks are empty */
        sw_peak held = standing(stage, peaks[i].by_kind[SW_ACTIVATIONS], fused, cluster);
        held.by_kind[SW_BUCKETS] = deepspeed_buckets(ledger->graph, stage);
        held.by_kind[SW_EAGER_MARGIN] = margin * peaks[i].by_kind[SW_ACTIVATIONS];
        for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
            sw_ledger_keep(ledger, stage->chunk, (sw_memory_kind)kind, held.by_kind[kind]);
        sw_ledger_hold(ledger, stage->first_update, stage->last_update, SW_EVERY_POSITION,
                       SW_UPDATE_TEMPORARIES, stage->update_bytes + stage->workspace);
    }
}

sw_peak sw_uncounted_overheads(sw_arena *arena, const sw_fused *fused, const sw_peak *peak,
                               const sw_cluster *cluster)
{
    const sw_graph *graph = fused->program->sharding->sgraph->graph;
    if (!graph->loss || sw_counts_overheads(graph) || !runs_nccl(cluster))
        return (sw_peak){0};
    return standing(&find_facts(arena, fused)[peak->stage], peak->by_kind[SW_ACTIVATIONS], fused,
                    cluster);
}
