/* Implements the search's sw_constraints callbacks for a framework. */
#include "frameworks/instance.h"

#include "frameworks/conform.h"
#include "frameworks/experts.h"
#include "frameworks/variants.h"
#include "graph/footprint.h"

static const sw_framework_constraints *downcast(const sw_constraints *callbacks)
{
    return (const sw_framework_constraints *)callbacks;
}

static sw_degrees_list list_degrees(const sw_configuration_lister *lister, int stages)
{
    const sw_network stage = sw_stage_network(lister->network, &(sw_pipeline){stages});
    const sw_framework *framework = downcast(lister->constraints)->framework;
    const sw_degrees_list dense =
        sw_list_degrees(lister->arena, framework, &stage, lister->mesh, lister->batch);
    return sw_add_expert_degrees(lister->arena, framework, &dense, lister->experts,
                                 stage.level[0].devices);
}

static void add_configurations(sw_configuration_lister *lister, int stages)
{
    const sw_degrees_list all = list_degrees(lister, stages);
    for (const sw_parallel_degrees *at = all.at; at < all.at + all.count; at++)
        sw_add_microbatches(lister, (sw_configuration){{stages, 1}, 1, sw_degrees_axes(at), *at},
                            sw_batch_axis(at).size, 1);
}

static void add_plain_configurations(sw_configuration_lister *lister, const sw_axes_list *meshes)
{
    const sw_degrees_list all = list_degrees(lister, 1);
    (void)meshes;
    for (const sw_parallel_degrees *at = all.at; at < all.at + all.count; at++) {
        const sw_axes axes = sw_degrees_axes(at);
        SW_PUSH(lister->arena, lister->list, (sw_configuration){{0}, 1, axes, *at, axes.count < 2});
    }
}

static const char *refuse_configuration(sw_arena *arena, const sw_constraints *self,
                                        const sw_configuration *config, int64_t batch)
{
    const sw_framework_constraints *own = downcast(self);
    const char *reason = sw_refuse_step(arena, own->framework, &config->degrees, &config->pipeline,
                                        config->microbatches, batch);
    reason = reason ? reason : sw_refuse_expert_degrees(own->framework, &config->degrees);
    return reason || !own->structure ? reason
                                     : sw_refuse_degrees(own, &config->degrees, &config->pipeline);
}

/* Below ZeRO stage 2, weights and gradients are split only by stage, along the tensor axis, and, if
 * they are stacks of matrices, by expert. */
static double least_memory(const sw_constraints *self, const sw_graph *graph,
                           const sw_configuration *config)
{
    const sw_parallel_degrees *degrees = &config->degrees;
    const int stages = sw_pipeline_stages(&config->pipeline),
              group = SW_MAX(degrees->experts * degrees->expert_tensor, 1);
    const sw_step_form form = sw_step_form_of(&config->pipeline, config->microbatches);
    double bytes = 0;
    if (downcast(self)->framework->zeros[form] >> 2)
        return 0;
    SW_EACH_NODE (node, graph->nodes) {
        if (node->kind != SW_PARAMETER)
            continue;
        const bool is_trained = sw_node_is_trained(graph, node);
        const double state = sw_state_bytes(graph, node);
        bytes += (double)sw_shape_elements(&node->shape) *
                 ((1.0 + is_trained) * sw_value_bytes(node) /
                      SW_MAX(degrees->tensor, node->shape.rank > 2 ? group : 1) +
                  is_trained * state / (degrees->data * degrees->tensor));
    }
    return bytes / stages;
}

static const sw_constraints *configure(sw_arena *arena, const sw_constraints *self,
                                       const sw_configuration *config)
{
    sw_framework_constraints *own = sw_copy(arena, downcast(self), 1, sizeof *own);
    own->degrees = config->degrees;
    own->form = sw_step_form_of(&config->pipeline, config->microbatches);
    return &own->callbacks;
}

static sw_problems list_variants(sw_arena *arena, const sw_tables *tables)
{
    const sw_variants variants = sw_list_variants(arena, tables->space);
    sw_problems all = {0};
    for (int i = 0; i < variants.count; i++)
        SW_PUSH(arena, all, sw_variant_problem(arena, tables, &variants.at[i]));
    return all;
}

static bool follow_baseline(sw_problem *out, sw_arena *arena, const sw_tables *tables,
                            const sw_baseline *baseline)
{
    const sw_parallel_degrees *degrees = &sw_constraints_of(tables->space)->degrees;
    const sw_variant variant = {degrees->data > 1 ? baseline->zero : 0,
                                (int)baseline->recompute,
                                degrees->tensor > 1 && baseline->splits_sequence,
                                degrees->tensor > 1,
                                baseline,
                                baseline->offloads};
    if (baseline->data_axes != tables->axes.data_axes ||
        baseline->context_axes != (degrees->context > 1) || degrees->shards < degrees->data ||
        !sw_variant_is_allowed(tables->space, &variant))
        return false;
    *out = sw_variant_problem(arena, tables, &variant);
    return true;
}

static sw_places cut_between_layers(sw_arena *arena, const sw_space *space, int chunks)
{
    const sw_model_structure *structure = sw_constraints_of(space)->structure;
    (void)chunks;
    return structure->layer_count ? (sw_places){structure->layer_count, structure->starts}
                                  : (sw_places){1, SW_NEW(arena, int, 1)};
}

static sw_mesh name_mesh(sw_arena *arena, const sw_tables *tables, const int *choice)
{
    (void)arena, (void)choice;
    return sw_degrees_mesh(&sw_constraints_of(tables->space)->degrees);
}

static sw_status check_sharding(sw_arena *scratch, const sw_space *space,
                                const sw_sharding *sharding, sw_error *err)
{
    sw_global_settings unused;
    return sw_check_sharding(&unused, scratch, space, sharding, err);
}

sw_framework_constraints *sw_framework_constraints_make(sw_arena *arena,
                                                        const sw_framework *framework)
{
    const sw_constraints callbacks = {
        .name = framework->name,
        .has_fixed_axes = true,
        .adapt_space = sw_space_for_framework,
        .add_configurations = add_configurations,
        .add_plain_configurations = add_plain_configurations,
        .refuse_configuration = refuse_configuration,
        .least_memory = least_memory,
        .configure = configure,
        .list_choices = sw_list_allowed,
        .forbid_refused = sw_forbid_refused,
        .list_variants = list_variants,
        .follow_baseline = follow_baseline,
        .list_places = cut_between_layers,
        .name_mesh = name_mesh,
        .check_sharding = check_sharding,
    };
    return sw_copy(arena, &(sw_framework_constraints){callbacks, framework}, 1,
                   sizeof(sw_framework_constraints));
}
