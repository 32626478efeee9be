#include "passes/prepare.h"

#include "passes/adapters.h"
#include "passes/compound.h"
#include "passes/documents.h"
#include "passes/linears.h"
#include "passes/loss.h"
#include "passes/stored.h"
#include "passes/views.h"

static void retype(sw_graph *graph, sw_dtype dtype)
{
    for (int id = 0, count = graph->nodes.count; id < count; id++) {
        sw_node *node = graph->nodes.at[id];
        sw_error unused;
        if (sw_node_uncast(node) != node)
            sw_node_become(node, sw_build_copy(&(sw_builder){graph, &unused}, node->input[0]));
        if (sw_dtype_is_float(node->dtype))
            node->dtype = dtype;
    }
}

static sw_status freeze(sw_graph *graph, const char *glob, sw_error *err)
{
    const char *full = sw_graph_glob(graph, glob, ".*", graph->arena);
    bool found = false;
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_PARAMETER && sw_node_matches(node, full, graph->arena)) {
            found = node->frozen = true;
            if (node->tie)
                node->tie->frozen = true;
        }
    return found ? SW_OK : sw_fail(err, SW_EINPUT, "--freeze '%s' matches no parameter", glob);
}

static bool is_product(const sw_node *node)
{
    return node->op && node->op->unit == SW_MATRIX_UNIT;
}

static void mark_biases(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < 2 && node->op && node->op->kind == SW_OP_ADD; i++)
            node->adds_bias |=
                is_product(node->input[i]) && node->input[1 - i]->kind == SW_PARAMETER;
}

/* Frameworks leave the layer that gives an output in 16 bits. */
static void narrow_linear_layers(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        if (sw_node_is(node, "matmul") || (node->op && node->op->kind == SW_OP_EXPERTS))
            for (int i = 0; i < node->input_count; i++)
                node->attributes.in_fp8 |=
                    node->input[i]->kind == SW_PARAMETER && !sw_is_adapter(node->input[i]);
    for (int i = 0; i < graph->outputs.count - graph->cache_outputs; i++)
        if (sw_head_of(graph->outputs.at[i]))
            sw_head_of(graph->outputs.at[i])->attributes.in_fp8 = false;
    bool *is_quantised = SW_NEW(graph->arena, bool, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0;
             i < node->input_count && node->attributes.in_fp8 && sw_node_is(node, "matmul"); i++)
            if (node->input[i]->kind != SW_PARAMETER) {
                node->attributes.shares_input = is_quantised[node->input[i]->id];
                is_quantised[node->input[i]->id] = true;
            }
}

/* A product in fp8 saves its input as it quantised it. */
static void mark_fp8_saves(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes) {
        node->is_saved_in_fp8 = node->kind == SW_OPERATOR && !node->is_output &&
                                !(sw_node_gradient_reads(node) & SW_OPERAND(SW_OUTPUT));
        for (int i = 0; i < node->input_count; i++)
            node->input[i]->is_saved_in_fp8 &= node->attributes.in_fp8;
    }
}

/* A fused gated activation, such as SwiGLU, saves only its two inputs. */
static void mark_fused_gates(sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        for (int i = 0; i < node->input_count && sw_node_is(node, "mul"); i++) {
            sw_node *gate = node->input[i];
            gate->is_always_recomputed |= sw_node_is(gate, "silu") || sw_node_is(gate, "gelu") ||
                                          sw_node_is(gate, "gelu_tanh");
        }
}

/* A graph on its way through the passes. */
typedef struct {
    sw_graph *graph;
    const sw_job *job;
    sw_error *err;
} rewrite;

static sw_status compounds_pass(const rewrite *r)
{
    sw_recognise_compounds(r->graph, sw_job_pass_set(r->job));
    return SW_OK;
}

static sw_status attention_pass(const rewrite *r)
{
    if (r->job->document)
        SW_TRY(sw_pack_documents(r->graph, r->job->document, r->err));
    return r->job->attention == SW_FUSED_ATTENTION
               ? SW_OK
               : sw_write_out_attention(r->graph, r->job->attention == SW_RECOMPUTED_ATTENTION,
                                        r->err);
}

static sw_status dtype_pass(const rewrite *r)
{
    if (r->job->dtype)
        retype(r->graph, sw_job_tensor_dtype(r->job));
    return SW_OK;
}

static sw_status training_pass(const rewrite *r)
{
    r->graph->optimizer = r->job->optimizer;
    r->graph->stack = r->job->stack;
    if (r->job->train)
        SW_TRY(sw_add_loss(r->graph, r->job->loss, r->err));
    for (int i = 0; i < r->job->freeze.count; i++)
        SW_TRY(freeze(r->graph, r->job->freeze.at[i], r->err));
    sw_graph_compact(r->graph);
    return SW_OK;
}

static sw_status views_pass(const rewrite *r)
{
    sw_fold_views(r->graph);
    return SW_OK;
}

static sw_status weights_pass(const rewrite *r)
{
    sw_mark_hidden_matrices(r->graph);
    if (r->job->lora.rank)
        SW_TRY(sw_add_adapters(r->graph, &r->job->lora, r->err));
    return sw_store_weights(r->graph, r->job->weights, r->err);
}

static sw_status marks_pass(const rewrite *r)
{
    mark_biases(r->graph);
    SW_EACH_NODE (node, r->graph->nodes) {
        if (node->op && node->op->routed)
            node->attributes.imbalance = r->job->imbalance;
        if (node->op && node->op->unit != SW_VECTOR_UNIT)
            node->attributes.in_burst = !r->job->train;
    }
    if (r->job->dtype == SW_FP8)
        narrow_linear_layers(r->graph);
    sw_graph_mark_gradients(r->graph);
    if (r->job->dtype == SW_FP8 && sw_stack_is_named(&r->job->stack) &&
        r->job->stack.value[SW_STACK_WEIGHTS] != SW_FSDP_WEIGHTS) /* which saves bf16 */
        mark_fp8_saves(r->graph);
    if (sw_stack_is_fused(&r->job->stack))
        mark_fused_gates(r->graph);
    if (r->graph->loss && !r->graph->loss->needs_gradient)
        return sw_fail(
            r->err, SW_EINPUT,
            "there is nothing to train: the loss depends on no parameter that is not frozen");
    return SW_OK;
}

static const struct {
    const char *name;
    sw_status (*run)(const rewrite *r);
    int since; /* the first set that has it */
} passes[] = {
    {"compounds", compounds_pass, 1}, {"attention", attention_pass, 1},
    {"dtype", dtype_pass, 1},         {"training", training_pass, 1},
    {"views", views_pass, 1},         {"weights", weights_pass, 1},
    {"marks", marks_pass, 1},
};

const char *sw_pass_name(int index)
{
    return index < SW_COUNT(passes) ? passes[index].name : NULL;
}

sw_status sw_graph_run_pass(sw_graph *graph, int index, const sw_job *job, sw_error *err)
{
    return passes[index].since <= sw_job_pass_set(job)
               ? passes[index].run(&(rewrite){graph, job, err})
               : SW_OK;
}

sw_status sw_graph_prepare(sw_graph *graph, const sw_job *job, sw_error *err)
{
    for (int i = 0; i < SW_COUNT(passes); i++)
        SW_TRY(sw_graph_run_pass(graph, i, job, err));
    return SW_OK;
}
