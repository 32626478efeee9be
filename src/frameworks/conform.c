/* Checks a whole plan against a framework's constraints, and names the first violation. */
#include "frameworks/conform.h"

#include <string.h>

#include "base/map.h"
#include "frameworks/experts.h"
#include "frameworks/instance.h"
#include "plan/offload.h"

typedef struct {
    sw_arena *arena;
    const sw_space *space;
    const sw_sharding *sharding;
    sw_error *err;
} checker;

sw_status sw_check_finetuning(const sw_framework *framework, const sw_job *job, unsigned offloads,
                              sw_arena *arena, sw_error *err)
{
    const char *flag =
        job->lora.rank ? "--lora"
        : job->weights ? "--weights"
        : framework->features & SW_NEEDS_TRAINING &&
                sw_optimizer_or_default(job->optimizer) != sw_optimizer_or_default(NULL)
            ? "--optimizer"
            : NULL;
    if (flag && !(framework->features & SW_HAS_FINETUNING))
        return sw_fail(err, SW_EINPUT,
                       "no export to %s carries %s; those to deepspeed and accelerate do, and so "
                       "does a plan's own program",
                       framework->name, flag);
    if (job->weights && job->weights->bits < 16 && strcmp(job->weights->name, "nf4") != 0 &&
        strcmp(job->weights->name, "fp4") != 0)
        return sw_fail(err, SW_EINPUT,
                       "an export to %s stores weights only in nf4 or fp4; a plan's own program "
                       "also has %s",
                       framework->name, job->weights->name);
    if (flag && sw_optimizer_or_default(job->optimizer)->form != SW_ELEMENTWISE_UPDATE)
        return sw_fail(err, SW_EINPUT,
                       "%s updates shards, and %s needs whole matrices; a plan's own program "
                       "gathers them",
                       framework->name, job->optimizer->name);
    if (offloads & ~framework->offloads)
        return sw_fail(err, SW_EINPUT, "an export to %s can offload %s%s", framework->name,
                       framework->offloads ? "only " : "nothing",
                       sw_offloads_text(arena, framework->offloads));
    return SW_OK;
}

sw_status sw_check_model(const sw_framework *framework, const sw_model_structure *structure,
                         const sw_graph *graph, sw_error *err)
{
    SW_EACH_NODE (node, graph->nodes) {
        if (node->attributes.in_fp8 && !(framework->features & SW_HAS_FP8))
            return sw_fail(err, SW_EINPUT, "'%s' is priced in fp8, which no export to %s turns on",
                           node->name, framework->name);
        if (node->kind == SW_PARAMETER && node->dtype == SW_F16 &&
            framework->features & SW_NEEDS_BF16)
            return sw_fail(err, SW_EINPUT, "%s does not train in f16; plan with --dtype bf16",
                           framework->name);
    }
    if (graph->stack.value[SW_STACK_MASTER] == SW_NO_MASTER &&
        framework->features & SW_NEEDS_TRAINING)
        return sw_fail(err, SW_EINPUT, "the plan has master=none, which no export to %s turns on",
                       framework->name);
    if (!graph->loss && framework->features & SW_NEEDS_TRAINING)
        return sw_fail(err, SW_EINPUT, "%s is for training, so the plan needs --train",
                       framework->name);
    if (framework->features & SW_NEEDS_MEGATRON_LAYOUT &&
        (!structure->is_transformer || !structure->tokens))
        return sw_fail(err, SW_EINPUT,
                       "%s trains language models of one stack of numbered layers, each with "
                       "fused attention, and this model is not one",
                       framework->name);
    return SW_OK;
}

static const char *name_of(const checker *c, const sw_node *node)
{
    return node->kind == SW_OPERATOR && *node->module
               ? sw_format(c->arena, "'%s' in %s", node->name, node->module)
               : sw_format(c->arena, "'%s'", node->name);
}

static const char *text_of(const checker *c, const sw_node *node, const sw_layout *layout)
{
    return sw_stored_layout_text(c->arena, node, layout, &c->sharding->mesh);
}

static sw_status check_sites(const checker *c)
{
    const sw_strategy_graph *sgraph = c->space->sgraph;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_choice *choice = &c->sharding->choice[site];
        const sw_node *node = sgraph->sites.at[site].node;
        const char *reason = sw_refuse_choice(c->space, site, choice);
        if (!reason)
            continue;
        const sw_layout layout = sgraph->sites.at[site].is_operator
                                     ? sw_split_value(node, SW_OUTPUT, choice->layout)
                                     : *choice->layout;
        return sw_fail(c->err, SW_EUNMET, "%s, laid out as %s: %s", name_of(c, node),
                       text_of(c, node, &layout), reason);
    }
    return SW_OK;
}

static sw_status check_links(const checker *c)
{
    const sw_strategy_graph *sgraph = c->space->sgraph;
    for (int i = sgraph->links.count - 1; i >= 0; i--) { /* links run against the forward pass */
        const sw_link *link = &sgraph->links.at[i];
        const sw_choice *from = &c->sharding->choice[link->from],
                        *to = &c->sharding->choice[link->to];
        sw_converter converter;
        const char *reason = sw_refuse_link(&converter, c->space, link, from, to);
        if (!reason)
            continue;
        const sw_port made = sw_link_source(sgraph, link, from),
                      read = sw_link_target(sgraph, link, to);
        return sw_fail(c->err, SW_EUNMET, "%s goes from %s to %s for %s: %s",
                       name_of(c, link->tensor), text_of(c, link->tensor, &made.value),
                       text_of(c, link->tensor, &read.value),
                       link->operand == SW_TO_FANOUT ? "its readers"
                                                     : name_of(c, sgraph->sites.at[link->to].node),
                       reason);
    }
    return SW_OK;
}

static sw_status check_cuts(const checker *c)
{
    const sw_pipeline *pipeline = &c->sharding->pipeline;
    for (int i = 0; i < sw_pipeline_chunks(pipeline) - 1; i++)
        if (sw_stack_position(sw_constraints_of(c->space)->structure, pipeline->starts[i]) < 1)
            return sw_fail(c->err, SW_EUNMET,
                           "a stage begins at %s: stages can meet only between layers that hand on "
                           "one tensor",
                           name_of(c, c->space->sgraph->sites.at[pipeline->starts[i]].node));
    for (int chunk = 1; chunk < sw_pipeline_chunks(pipeline) - 1; chunk++)
        if (pipeline->starts[chunk - 1] == pipeline->starts[chunk])
            return sw_fail(c->err, SW_EUNMET, "chunk %d is empty: each needs a layer", chunk);
    return SW_OK;
}

static sw_status check_policies(const checker *c)
{
    const sw_strings *layers = &c->space->sgraph->layers;
    const int *policies = sw_layer_policies(c->arena, c->sharding);
    for (int layer = 0; layer < layers->count; layer++)
        if (policies[layer] == SW_MIXED_POLICIES)
            return sw_fail(c->err, SW_EUNMET,
                           "%s recomputes only some operators: a layer must have one policy",
                           layers->at[layer]);
    return SW_OK;
}

static sw_status find_zero(int *out, const checker *c)
{
    const sw_strategy_graph *sgraph = c->space->sgraph;
    const sw_node *first = NULL;
    *out = 0;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_node *node = sgraph->sites.at[site].node;
        const sw_framework_constraints own = sw_constraints_at(c->space, site);
        const int stage = node->kind == SW_PARAMETER
                              ? sw_zero_stage(&own, node, &c->sharding->choice[site])
                              : SW_NONE;
        if (stage == SW_NONE)
            continue;
        if (first && stage != *out)
            return sw_fail(c->err, SW_EUNMET,
                           "%s is at ZeRO stage %d, and %s at %d: all parameters must be at one",
                           name_of(c, node), stage, name_of(c, first), *out);
        first = first ? first : node;
        *out = stage;
    }
    return SW_OK;
}

static sw_status find_recompute(int *out, const checker *c)
{
    const sw_strategy_graph *sgraph = c->space->sgraph;
    *out = SW_NONE;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const int layer = sgraph->sites.at[site].layer,
                  policy = (int)c->sharding->choice[site].recompute;
        if (layer == SW_NONE)
            continue;
        if (*out != SW_NONE && policy != *out)
            return sw_fail(c->err, SW_EUNMET,
                           "the recomputation of %s is %s, and of %s %s: all layers must have one",
                           sgraph->layers.at[layer], sw_recompute_names[policy],
                           sgraph->layers.at[0], sw_recompute_names[*out]);
        *out = policy;
    }
    return SW_OK;
}

/* A parameter on the host takes its state along. Of what is saved, only layers' inputs go. */
static sw_status find_offloads(sw_global_settings *globals, const checker *c)
{
    const sw_strategy_graph *sgraph = c->space->sgraph;
    const unsigned used = sw_sharding_offloads(c->sharding);
    globals->offloads = used & SW_HOST_PARAMETERS ? used & ~SW_HOST_OPTIMIZER : used;
    const char *reason = sw_refuse_offloads(sw_constraints_of(c->space), globals->offloads,
                                            globals->zero, globals->recompute);
    if (reason)
        return sw_fail(c->err, SW_EUNMET, "%s", reason);
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_choice *choice = &c->sharding->choice[site];
        if (choice->offload != sw_most_offload(sgraph, site, choice, globals->offloads))
            return sw_fail(c->err, SW_EUNMET, "%s is offloaded less than others: all must be alike",
                           name_of(c, sgraph->sites.at[site].node));
    }
    return SW_OK;
}

static sw_status check_styles(sw_global_settings *globals, const checker *c)
{
    const sw_framework_constraints *constraints = sw_constraints_of(c->space);
    const sw_styled_units units = sw_list_styles(c->arena, c->space, c->sharding);
    const sw_styled_unit **first = SW_NEW(c->arena, const sw_styled_unit *, units.count),
                         *reducer = NULL;
    sw_map families = {.arena = c->arena};
    for (const sw_styled_unit *unit = units.at; unit < units.at + units.count; unit++) {
        const sw_styled_unit *other = unit;
        globals->splits_sequence |= unit->style.output == SW_IN_SEQUENCE;
        if (sw_framework_has(constraints, SW_NEEDS_MEGATRON_LAYOUT) &&
            unit->style.tp_style == SW_BY_ROW) {
            reducer = reducer ? reducer : unit;
            other = reducer->style.output != unit->style.output ? reducer : unit;
        } else if (sw_framework_has(constraints, SW_NEEDS_LAYERS_ALIKE)) {
            const char *family = sw_name_family(c->arena, unit->node->module);
            const int number = sw_map_add_name(&families, family, NULL);
            other = first[number] = first[number] ? first[number] : unit;
        }
        if (memcmp(&other->style, &unit->style, sizeof unit->style) != 0)
            return sw_fail(c->err, SW_EUNMET, "%s is not split as %s is: all layers must be alike",
                           name_of(c, unit->node), name_of(c, other->node));
    }
    return SW_OK;
}

sw_status sw_check_sharding(sw_global_settings *out, sw_arena *scratch, const sw_space *space,
                            const sw_sharding *sharding, sw_error *err)
{
    const checker c = {scratch, space, sharding, err};
    const sw_framework_constraints *constraints = sw_constraints_of(space);
    const sw_graph *graph = space->sgraph->graph;
    const int microbatches = sw_graph_microbatches(graph);
    const char *reason =
        sw_refuse_step(scratch, constraints->framework, &constraints->degrees, &sharding->pipeline,
                       microbatches, sw_graph_batch(graph) * microbatches);
    reason =
        reason ? reason : sw_refuse_expert_degrees(constraints->framework, &constraints->degrees);
    *out = (sw_global_settings){SW_NONE, SW_NONE};
    if (reason)
        return sw_fail(err, SW_EUNMET, "%s", reason);
    SW_TRY(check_policies(&c));
    SW_TRY(check_sites(&c));
    SW_TRY(check_links(&c));
    SW_TRY(check_cuts(&c));
    reason = sw_refuse_degrees(constraints, &constraints->degrees, &sharding->pipeline);
    if (reason)
        return sw_fail(err, SW_EUNMET, "%s", reason);
    if (!sw_framework_has(constraints, SW_HAS_MIXED_ZERO))
        SW_TRY(find_zero(&out->zero, &c));
    if (!sw_framework_has(constraints, SW_HAS_MIXED_RECOMPUTE))
        SW_TRY(find_recompute(&out->recompute, &c));
    SW_TRY(find_offloads(out, &c));
    return check_styles(out, &c);
}

/* The data axes are the major ones along which the most operators split the batch. */
static int find_data_degree(const sw_space *space, const sw_sharding *sharding)
{
    const int devices = sw_mesh_devices(&sharding->mesh);
    int operators = 0;
    for (int site = 0; site < space->sgraph->sites.count; site++)
        operators += space->sgraph->sites.at[site].is_operator;
    for (int data = devices; data > 1; data--) {
        int agreeing = 0;
        for (int site = 0; site < space->sgraph->sites.count && devices % data == 0; site++)
            agreeing += space->sgraph->sites.at[site].is_operator &&
                        sw_splits_batch(space, site, sharding->choice[site].layout,
                                        (sw_axis){devices / data, data});
        if (2 * agreeing > operators)
            return data;
    }
    return 1;
}

/* The context axis is the major part of the `rest`, along which the first attention splits its
 * queries. */
static int find_context_degree(const sw_sharding *sharding, int rest)
{
    for (int site = 0; site < sharding->sgraph->sites.count; site++) {
        const sw_site *at = &sharding->sgraph->sites.at[site];
        if (!at->is_operator || at->node->op->kind != SW_OP_ATTENTION)
            continue;
        for (int context = rest; context > 1; context--)
            if (rest % context == 0 && sw_splits_context(at->node, sharding->choice[site].layout,
                                                         (sw_axis){rest / context, context}))
                return context;
        break;
    }
    return 1;
}

/* ZeRO's degree: the minor devices over which the largest parameter that has ZeRO is sharded. */
static int find_shards(const sw_sharding *sharding, const sw_framework_constraints *constraints)
{
    const sw_parallel_degrees *degrees = &constraints->degrees;
    int64_t largest = 0;
    int shards = degrees->data;
    for (int site = 0; site < sharding->sgraph->sites.count; site++) {
        const sw_node *node = sharding->sgraph->sites.at[site].node;
        const sw_choice *choice = &sharding->choice[site];
        const sw_layout along = sw_layout_along(
            choice->optimizer ? choice->optimizer : choice->layout, sw_data_axis(degrees));
        const sw_group group = sw_layout_group(&along);
        if (node->kind == SW_PARAMETER && constraints->structure->role[site].kind != SW_EXPERTS &&
            along.count && degrees->data % sw_group_size(&group) == 0 &&
            sw_shape_elements(&node->shape) > largest) {
            largest = sw_shape_elements(&node->shape);
            shards = sw_group_size(&group);
        }
    }
    return shards;
}

sw_space sw_space_of_sharding(sw_arena *arena, const sw_sharding *sharding,
                              const sw_framework *framework)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    sw_framework_constraints *constraints = sw_framework_constraints_make(arena, framework);
    const sw_space space = {sgraph, .candidates = sw_find_split_candidates(arena, sgraph),
                            .constraints = &constraints->callbacks};
    const int devices = sw_mesh_devices(&sharding->mesh),
              replicas = find_data_degree(&space, sharding),
              context = framework->features & SW_HAS_CONTEXT_PARALLEL
                            ? find_context_degree(sharding, devices / replicas)
                            : 1,
              data = replicas * context;
    *constraints = (sw_framework_constraints){
        constraints->callbacks,
        framework,
        sw_model_structure_make(arena, sgraph, framework),
        {data, data, devices / replicas / context, context},
        sw_step_form_of(&sharding->pipeline, sw_graph_microbatches(sgraph->graph))};
    constraints->degrees.shards = find_shards(sharding, constraints);
    if (framework->features & SW_HAS_EXPERTS)
        sw_find_expert_degrees(&constraints->degrees, sharding);
    return space;
}
