#include "export/pytorch/program.h"

#include <inttypes.h>

#include "export/python/source.h"
#include "export/pytorch/functions.h"
#include "graph/footprint.h"
#include "passes/microbatch.h"
#include "report/words.h"

/* Of the calls that a program makes. The Python package refuses any other. */
enum { FORMAT = 1, ACTIONS_A_LINE = 4 };

typedef struct {
    const sw_plan *plan;
    const sw_program *program;
    const sw_graph *graph; /* of one micro-batch */
    sw_arena *arena;
    sw_declarations *d;
    sw_text *out;
} exporter;

/* Whether the weight is stored as --weights would store it, which is all that the program packs. */
static bool is_usual_storage(const sw_node *node)
{
    const sw_storage *own = &node->storage;
    return own->type->bits < 16 && own->rows == 1 && own->block >= own->type->least_block &&
           own->scale_bits == own->type->scale_bits && !node->transposed;
}

static sw_status check_graph(const sw_graph *graph, sw_error *err)
{
    SW_EACH_NODE (node, graph->nodes) {
        if (node->op && !node->op->phase[SW_FORWARD])
            return sw_fail(err, SW_EUNMET,
                           "node '%s': the operator %s has no rule, so the plan has no PyTorch "
                           "program; plan with --for torch, which runs the model's own code",
                           node->name, node->unknown_type);
        if (node->tie || node->packed_count)
            return sw_fail(err, SW_EUNMET,
                           "the ONNX file stores '%s' %s; for a PyTorch program, plan from the "
                           "module, its folder or a .pt2",
                           node->name, node->tie ? "twice" : "packed");
        if (node->storage.type && !is_usual_storage(node))
            return sw_fail(err, SW_EUNMET,
                           "a PyTorch program cannot store '%s' as the plan prices it; plan from "
                           "the module or its folder, with a --weights of 4 or 8 bits",
                           node->name);
    }
    return SW_OK;
}

static int stage_of(const exporter *e, const sw_value *value)
{
    return sw_chunk_stage(&e->program->sharding->pipeline, value->chunk);
}

/* The loss that --train added. One that the model computes has no single operator. */
static const sw_node *added_loss(const exporter *e)
{
    const sw_node *loss = e->graph->loss;
    return loss && !*loss->tensor ? loss : NULL;
}

static const char *function_name(sw_arena *arena, int slot, const char *prefix)
{
    return sw_format(arena, "%s%s_%d", prefix, sw_pass_words[slot % SW_MICROBATCH_PASSES],
                     slot / SW_MICROBATCH_PASSES);
}

static void write_actions(const exporter *e, sw_text *out, const sw_stage_lines *lines, int stage)
{
    const sw_pipeline *pipeline = &e->program->sharding->pipeline;
    const int microbatches = sw_graph_microbatches(e->graph);
    const bool trains = e->graph->loss != NULL;
    sw_text_add(out,
                "\n    # The schedule: a function, its chunk and its micro-batch.%s\n"
                "    actions = [",
                sw_pipeline_schedule(pipeline)->pairs_passes ? " Two in a list take turns." : "");
    for (int64_t i = 0; i < sw_action_count(pipeline, microbatches, trains); i++) {
        const sw_action action = sw_action_at(pipeline, microbatches, trains, stage, i);
        const int slot = sw_action_slot(action.chunk, action.pass);
        const bool is_last = action.microbatch + 1 == microbatches && lines->last[slot].count;
        sw_text_add(out, "%s%s(%s, %d, %d)%s,", i % ACTIONS_A_LINE ? " " : "\n        ",
                    sw_action_opens_pair(&action) ? "[" : "",
                    function_name(e->arena, slot, is_last ? "last_" : ""), action.chunk,
                    action.microbatch,
                    action.is_paired && action.pass != SW_FORWARD_PASS ? "]" : "");
    }
    sw_text_add(out, "\n    ]\n    return Stage(begin, actions, end)\n");
}

static void write_stage(const exporter *e, sw_text *out, sw_function_writer *w,
                        const sw_stage_lines *lines, int stage)
{
    const sw_pipeline *pipeline = &e->program->sharding->pipeline;
    sw_text body = {.arena = e->arena};
    sw_declarations_begin_stage(e->d);
    sw_write_function(&body, w, "begin", &lines->start);
    for (int slot = 0; slot < sw_pipeline_slots(pipeline); slot++)
        sw_note_reads(w->last_pass, lines, slot);
    for (int slot = 0; slot < sw_pipeline_slots(pipeline); slot++) {
        if (sw_chunk_stage(pipeline, slot / SW_MICROBATCH_PASSES) != stage ||
            slot % SW_MICROBATCH_PASSES >=
                sw_schedule_passes(sw_pipeline_schedule(pipeline), e->graph->loss != NULL))
            continue;
        sw_write_function(&body, w, function_name(e->arena, slot, ""), &lines->slot[slot]);
        if (lines->last[slot].count)
            sw_write_function(&body, w, function_name(e->arena, slot, "last_"), &lines->last[slot]);
    }
    sw_write_function(&body, w, "end", &lines->finish);
    write_actions(e, &body, lines, stage);
    sw_text_add(out, "\n\ndef %sstage_%d(rank):\n%s%s", e->d->gpu ? "fused_" : "", stage,
                sw_text_string(&e->d->stage.text), sw_text_string(&body));
}

/* The same stages with generated kernels, whose variables have the same names. */
static void write_fused_stages(const exporter *e, sw_text *out, const sw_function_writer *plain)
{
    const sw_fused fused = sw_plan_fusion(e->arena, e->plan, true);
    const sw_gpu_program gpu = sw_gpu_program_make(e->arena, &fused);
    const sw_stage_lines *lines = sw_program_lines(e->arena, &gpu.program);
    e->d->gpu = &gpu;
    e->d->program = &gpu.program;
    sw_function_writer w = sw_function_writer_make(e->d, plain->channels, plain->spliced);
    sw_function_writer_take_names(&w, plain, e->program->values.count);
    for (int stage = 0; stage < sw_pipeline_stages(&e->program->sharding->pipeline); stage++)
        write_stage(e, out, &w, &lines[stage], stage);
    e->d->gpu = NULL;
    e->d->program = e->program;
}

static const char *weight_keywords(const exporter *e, const sw_node *node, const sw_choice *choice)
{
    const bool is_orthogonalised =
        choice->optimizer && sw_node_optimizer(e->graph, node)->form == SW_ORTHOGONALISED;
    return sw_format(e->arena, "%s%s%s%s%s", node->transposed ? ", is_transposed=True" : "",
                     choice->offload ? ", is_on_host=True" : "",
                     is_orthogonalised ? ", is_orthogonalised=True" : "",
                     node->storage.type ? ", storage=" : "",
                     node->storage.type ? sw_declare_storage(e->d, node) : "");
}

static void write_parameters(const exporter *e)
{
    const sw_sharding *sharding = e->program->sharding;
    const int *chunk_of = sw_site_chunks(e->arena, sharding->sgraph, &sharding->pipeline);
    sw_text_add(e->out, "    parameters={\n");
    SW_EACH_NODE (node, e->graph->nodes) {
        if (node->kind != SW_PARAMETER)
            continue;
        const int site = sharding->sgraph->info[node->id].place;
        const sw_choice *choice = &sharding->choice[site];
        const sw_layout *own = choice->optimizer ? choice->optimizer : choice->layout;
        const sw_layout stored = node->transposed ? sw_layout_renumber(own, (int[]){1, 0}) : *own;
        const sw_shape shape = sw_stored_shape(node);
        const char *layout = sw_declare_layout(e->d, &stored, &shape);
        sw_text_add(e->out, "        %s: Weight(%d, %s, %s, \"%s\"%s),\n",
                    sw_python_string(e->arena, node->name),
                    sw_chunk_stage(&sharding->pipeline, chunk_of[site]), layout,
                    sw_running_dtype(e->d, node),
                    !choice->optimizer     ? "frozen"
                    : node->needs_gradient ? "trained"
                                           : "unused",
                    weight_keywords(e, node, choice));
    }
    sw_text_add(e->out, "    },\n");
}

/* By id of the whole graph: the nodes whose first dimension is the batch, sample by sample. */
static const bool *find_samples(const exporter *e)
{
    const sw_graph *whole = &e->plan->graph, *one;
    const int64_t batch = sw_graph_batch(whole);
    bool *has_samples = SW_NEW(e->arena, bool, whole->nodes.count);
    if (batch < 2 || batch > SW_MAX_DEVICES ||
        sw_graph_microbatch(&one, e->arena, whole, (int)batch, &(sw_error){0}) != SW_OK)
        return has_samples;
    SW_EACH_NODE (node, one->nodes)
        has_samples[node->whole->id] |=
            node->batch.axis.size && !node->batch.dim && node->shape.dim[0] == 1;
    return has_samples;
}

static void write_inputs(const exporter *e, const bool *has_samples)
{
    sw_text_add(e->out, "    inputs={\n");
    SW_EACH_NODE (input, e->plan->graph.nodes) {
        sw_strings loads = {0};
        if (input->kind != SW_INPUT)
            continue;
        for (const sw_instruction *at = e->program->code.at;
             at < e->program->code.at + e->program->code.count; at++) {
            const sw_value *value = sw_use_value(e->program, at, 0);
            if (at->opcode == SW_LOAD && sw_node_whole(value->node) == input)
                SW_PUSH(e->arena, loads,
                        sw_format(e->arena, "(%d, %s)", stage_of(e, value),
                                  sw_declare_value_layout(e->d, value)));
        }
        sw_text_add(
            e->out, "        %s: Input(%s, %s, %s, %s, %s),\n",
            sw_python_string(e->arena, input->tensor), sw_python_shape(e->arena, &input->shape),
            sw_running_dtype(e->d, input), has_samples[input->id] ? "True" : "False",
            e->d->is_counted[input->id] ? "True" : "False", sw_python_tuple(e->arena, &loads));
    }
    sw_text_add(e->out, "    },\n");
}

static sw_status write_outputs(const exporter *e, const bool *has_samples, sw_error *err)
{
    sw_text_add(e->out, "    outputs=[\n");
    SW_EACH_NODE (node, e->graph->outputs) {
        const sw_value *value = NULL;
        for (int i = 0; i < e->program->values.count && !value; i++)
            if (e->program->values.at[i]->is_output && e->program->values.at[i]->node == node)
                value = e->program->values.at[i];
        if (!value)
            return sw_fail(err, SW_EUNMET, "no stage computes the output '%s'", node->tensor);
        const char *layout = sw_declare_value_layout(e->d, value);
        sw_text_add(e->out, "        Output(%s, %d, %s, %s, %s, %s, %s),\n",
                    sw_python_string(e->arena, node->tensor), stage_of(e, value), layout,
                    sw_running_dtype(e->d, node), sw_declare_microbatches(e->d, node),
                    has_samples[sw_node_whole(node)->id] ? "True" : "False",
                    node->is_term ? "True" : "False");
    }
    sw_text_add(e->out, "    ],\n");
    return SW_OK;
}

static void write_loss(const exporter *e)
{
    const sw_node *loss = e->graph->loss;
    int output = 0;
    if (!loss)
        return;
    while (e->graph->outputs.at[output] != loss)
        output++;
    sw_text_add(e->out, "    loss=Loss(%d", output);
    if (added_loss(e)) {
        const sw_sharding *sharding = e->program->sharding;
        const sw_shape factors = sw_rule_shape(&loss->rule);
        const char *name = e->plan->job.loss;
        sw_text_add(
            e->out, ", \"%s\", %s, %s", loss->op->name,
            sw_python_string(e->arena, name && loss->op->kind != SW_OP_LOSS
                                           ? name
                                           : e->graph->outputs.at[0]->tensor),
            sw_declare_layout(e->d, sharding->choice[sharding->sgraph->info[loss->id].split].layout,
                              &factors));
    }
    sw_text_add(e->out, "),\n");
}

static void write_groups(const exporter *e)
{
    const sw_stage_program *stages = sw_stage_programs(e->arena, e->program);
    sw_map seen = {.arena = e->arena};
    sw_strings groups = {0};
    for (int stage = 0; stage < sw_pipeline_stages(&e->program->sharding->pipeline); stage++)
        for (int i = 0; i < stages[stage].groups.count; i++) {
            bool is_new;
            const char *axes = sw_declare_axes(e->d, &stages[stage].groups.at[i]);
            sw_map_add_name(&seen, axes, &is_new);
            if (is_new)
                SW_PUSH(e->arena, groups, axes);
        }
    sw_text_add(e->out, "    groups=[%s],\n", sw_join(e->arena, &groups, ", "));
}

static void write_channels(const exporter *e, const sw_channels *channels)
{
    sw_text_add(e->out, "    channels=[\n");
    for (const sw_channel *own = channels->all.at; own < channels->all.at + channels->all.count;
         own++) {
        sw_strings messages = {0};
        for (int i = 0; i < own->messages.count; i++) {
            const sw_value *value = e->program->values.at[own->messages.at[i]];
            SW_PUSH(e->arena, messages,
                    sw_format(e->arena, "(%s, %s)", sw_declare_value_layout(e->d, value),
                              value->node->storage.type ? "torch.uint8"
                                                        : sw_running_dtype(e->d, value->node)));
        }
        sw_text_add(e->out, "        Channel(%d, %d, %s),\n", own->from, own->to,
                    sw_python_tuple(e->arena, &messages));
    }
    sw_text_add(e->out, "    ],\n");
}

static void write_tracked(const exporter *e, const sw_function_writer *w)
{
    sw_text_add(e->out, "    tracked=[\n");
    for (int i = 0; i < w->tracked.count; i++) {
        const sw_running *running = w->tracked.at[i]->running;
        const char *name[SW_RUNNING_STATISTICS];
        for (int which = 0; which < SW_RUNNING_STATISTICS; which++)
            name[which] = sw_python_string(e->arena, running->leaf[which]->tensor);
        sw_text_add(e->out, "        (%s, %s, %s),\n", name[0], name[1],
                    sw_python_float(e->arena, 1 - running->momentum));
    }
    sw_text_add(e->out, "    ],\n");
}

static void write_settings(const exporter *e)
{
    const sw_plan *plan = e->plan;
    const sw_model_format *format = plan->source.format;
    const char *interface = format->interface ? format->interface(plan->source.model) : NULL;
    const int stages = sw_pipeline_stages(&plan->sharding.pipeline);
    sw_strings names = {0}, fused_names = {0}, sizes = {0};
    bool draws = false, has_wide_products = false;
    SW_EACH_NODE (node, e->graph->nodes) {
        draws |= node->data.counts_steps || node->attributes.dropout > 0;
        has_wide_products |= node->op && node->op->unit == SW_MATRIX_UNIT && node->dtype == SW_F32;
    }
    for (int stage = 0; stage < stages; stage++) {
        SW_PUSH(e->arena, names, sw_format(e->arena, "stage_%d", stage));
        SW_PUSH(e->arena, fused_names, sw_format(e->arena, "fused_stage_%d", stage));
    }
    for (const sw_binding *at = plan->job.dims.at; at < plan->job.dims.at + plan->job.dims.count;
         at++)
        SW_PUSH(
            e->arena, sizes,
            sw_format(e->arena, "%s: %" PRId64, sw_python_string(e->arena, at->name), at->size));
    sw_text_add(e->out,
                "    format=%d,\n    stages=[%s],\n    devices=%d,\n    microbatches=%d,\n"
                "    sizes={%s},\n    dtype=\"%s\",\n    uses_tf32=%s,\n    draws=%s,\n"
                "    interface=%s,\n",
                FORMAT, sw_join(e->arena, &names, ", "), sw_network_devices(e->program->network),
                sw_graph_microbatches(e->graph), sw_join(e->arena, &sizes, ", "),
                plan->job.dtype ? sw_dtype_name(plan->job.dtype) : "",
                has_wide_products && sw_cluster_assumes_tf32(&plan->cluster) ? "True" : "False",
                draws ? "True" : "False",
                interface ? sw_python_string(e->arena, interface) : "None");
    sw_text_add(e->out, "    fused_stages=[%s],\n", sw_join(e->arena, &fused_names, ", "));
    if (plan->sharding.pipeline.stride)
        sw_text_add(e->out, "    stride=%d,\n", plan->sharding.pipeline.stride);
    if (plan->job.lora.rank)
        sw_text_add(e->out, "    lora=%d,\n", (int)plan->job.lora.rank);
    if (plan->job.optimizer)
        sw_text_add(e->out, "    optimizer=\"%s\",\n", plan->job.optimizer->name);
}

static const char header[] =
    "# A plan of Shardwright, as one program for every rank. Under torchrun, "
    "`parallelize(model)`\n"
    "# below does what shardwright.torch.parallelize does, at the plan's sizes. It runs on the\n"
    "# version of the package that wrote it.\n"
    "#\n"
    "# Each stage is here twice: with PyTorch's own operators, and `fused`, with Triton kernels.\n"
    "# A kernel is declared with its rule, as in einsum, and the split of the rule's factors.\n"
    "# Cut(dim, axis, stride, extent) deals out `index // stride % extent` along a mesh axis.\n";

static const char imports[] =
    "from math import inf, nan\n\nimport torch\n\n"
    "from shardwright.torch._program import (\n"
    "    Axis, Call, Channel, Constant, Cut, Exchange, Fused, Input, Layout, Loss, Move, Output,\n"
    "    Program, Source, Stage, Storage, Weight, Widening, add, add_into, attach, operator,\n"
    "    own_call, start,\n)\n\n";

sw_status sw_export_torch_program(sw_text *out, const sw_plan *plan, const char *path,
                                  sw_error *err)
{
    sw_arena *arena = out->arena;
    const sw_program *program = &plan->program;
    sw_declarations d = sw_declarations_make(arena, program, err);
    sw_text stages = {.arena = arena}, settings = {.arena = arena};
    const exporter e = {plan, program, program->sharding->sgraph->graph, arena, &d, &settings};
    (void)path;
    SW_TRY(check_graph(e.graph, err));
    const sw_channels channels = sw_find_channels(arena, program);
    const sw_stage_lines *lines = sw_program_lines(arena, program);
    const bool *has_samples = find_samples(&e);
    sw_function_writer w = sw_function_writer_make(&d, &channels, added_loss(&e));
    for (int stage = 0; stage < sw_pipeline_stages(&plan->sharding.pipeline); stage++)
        write_stage(&e, &stages, &w, &lines[stage], stage);
    write_fused_stages(&e, &stages, &w);
    SW_TRY(d.status);
    write_settings(&e);
    write_groups(&e);
    write_channels(&e, &channels);
    write_inputs(&e, has_samples);
    SW_TRY(write_outputs(&e, has_samples, err));
    write_loss(&e);
    write_tracked(&e, &w);
    write_parameters(&e);
    /* In the first two lines, Python would take an axis such as decoding=2 for an encoding. */
    sw_text_add(out,
                "%s# The mesh is %s.\n\n%s%s%s\n\nPROGRAM = Program(\n%s)\n\n\n"
                "def parallelize(model, weights=None, kernels=None):\n"
                "    return attach(model, PROGRAM, weights, kernels=kernels)\n",
                header, sw_python_comment(arena, sw_sharding_mesh_text(arena, &plan->sharding)),
                imports, sw_text_string(&d.file.text), sw_text_string(&stages),
                sw_text_string(&settings));
    return SW_OK;
}
