#include "report/explain.h"

#include <math.h>

#include "base/units.h"
#include "layout/notation.h"
#include "report/words.h"
#include "space/runner_up.h"

typedef SW_VEC(const sw_instruction *) instructions;

static void write_collective(sw_text *out, const sw_plan *plan, const sw_instruction *at)
{
    sw_arena *arena = out->arena;
    const sw_mesh *mesh = &plan->sharding.mesh;
    const sw_value *from = sw_use_value(&plan->program, at, 0),
                   *to = sw_use_value(&plan->program, at, at->use_count - 1);
    sw_text_add(out, "  %s: %s over %s, %s, %s%s\n", sw_pass_words[at->pass],
                sw_reshard_step_names[at->step->kind], sw_group_text(arena, &at->step->group, mesh),
                sw_show_bytes(arena, sw_instruction_bytes(&plan->program, at)),
                sw_show_seconds(arena, at->step->seconds),
                sw_yields_turn(&plan->program, at) ? ", beside the paired action's kernels" : "");
    sw_text_add(out, "    %s:  %s  ->  %s\n", sw_value_words(arena, from),
                sw_value_layout_words(arena, from, mesh), sw_value_layout_words(arena, to, mesh));
    sw_text_add(out, "    because %s\n", sw_cause_words[at->cause]);
}

static void write_host_copy(sw_text *out, const sw_plan *plan, const sw_instruction *at)
{
    sw_text_add(out, "  %s: %s %s the host, %s\n", sw_pass_words[at->pass],
                sw_value_words(out->arena, sw_use_value(&plan->program, at, 0)),
                at->step->kind == SW_OFFLOAD ? "to" : "from",
                sw_show_seconds(out->arena, at->step->seconds));
}

static void write_ring(sw_text *out, const sw_plan *plan, const sw_instruction *at)
{
    sw_arena *arena = out->arena;
    const sw_group ring = sw_ring_group(at->node, at->split);
    sw_text_add(out,
                "  %s: ring over %s, %s, %s not hidden by the kernels\n    keys and values%s\n",
                sw_pass_words[at->pass], sw_group_text(arena, &ring, &plan->sharding.mesh),
                sw_show_bytes(arena, sw_instruction_bytes(&plan->program, at)),
                sw_show_seconds(arena, sw_ring_wait_seconds(&plan->program, at, &plan->cluster)),
                at->phase == SW_BACKWARD ? ", and their gradients" : "");
}

static void write_send(sw_text *out, const sw_plan *plan, const sw_instruction *at)
{
    const sw_pipeline *pipeline = &plan->sharding.pipeline;
    sw_text_add(out, "  %s: send from stage %d to %d, %s\n    %s\n", sw_pass_words[at->pass],
                sw_chunk_stage(pipeline, at->chunk),
                sw_chunk_stage(pipeline, plan->program.values.at[at->received]->chunk),
                sw_show_bytes(out->arena, sw_instruction_bytes(&plan->program, at)),
                sw_value_words(out->arena, sw_use_value(&plan->program, at, 0)));
}

static void write_runner_up(sw_text *out, const sw_plan *plan, const sw_space *space, int site)
{
    sw_arena *scratch = sw_arena_child(out->arena);
    sw_runner_up runner_up =
        sw_find_runner_up(scratch, space, &plan->cluster, &plan->sharding, site);
    if (runner_up.choice.layout)
        sw_text_add(out, "  next best: %s  (%c%s, %c%s)\n",
                    sw_choice_words(scratch, &space->sgraph->sites.at[site], &runner_up.choice,
                                    &plan->sharding.mesh),
                    runner_up.change.cost < 0 ? '-' : '+',
                    sw_show_seconds(scratch, fabs(runner_up.change.cost)),
                    runner_up.change.memory < 0 ? '-' : '+',
                    sw_show_bytes(scratch, fabs(runner_up.change.memory)));
    sw_arena_free(scratch);
}

static void write_site(sw_text *out, const sw_plan *plan, const sw_space *space, int number,
                       const instructions *own)
{
    const sw_site *site = &space->sgraph->sites.at[number];
    const sw_node *node = site->node;
    sw_shape shape = sw_stored_shape(node);
    double computing = 0;
    bool communicates = false;
    for (int i = 0; i < own->count; i++) {
        communicates |= sw_is_collective(own->at[i]) || sw_is_ring(own->at[i]);
        computing += sw_is_transfer(own->at[i])
                         ? 0
                         : sw_instruction_seconds(&plan->program, own->at[i], &plan->cluster) -
                               sw_ring_wait_seconds(&plan->program, own->at[i], &plan->cluster);
    }
    sw_text_add(
        out, "%s%s: %s %s%s%s\n  %s\n", out->length ? "\n" : "", sw_node_words(out->arena, node),
        sw_site_kind_words(site), sw_shape_text(out->arena, &shape),
        computing > 0 ? ", kernels take " : "",
        computing > 0 ? sw_show_seconds(out->arena, computing) : "",
        sw_choice_words(out->arena, site, &plan->sharding.choice[number], &plan->sharding.mesh));
    for (int i = 0; i < own->count; i++)
        if (sw_is_host_copy(own->at[i]))
            write_host_copy(out, plan, own->at[i]);
        else if (sw_is_collective(own->at[i]))
            write_collective(out, plan, own->at[i]);
        else if (sw_is_ring(own->at[i]))
            write_ring(out, plan, own->at[i]);
        else if (own->at[i]->opcode == SW_SEND)
            write_send(out, plan, own->at[i]);
    if (communicates)
        write_runner_up(out, plan, space, number);
}

sw_status sw_write_explanation(sw_text *out, const sw_plan *plan, const char *glob, sw_error *err)
{
    const sw_program *program = &plan->program;
    const sw_strategy_graph staged = sw_strategy_graph_in_pipeline(plan->sharding.sgraph,
                                                                   &plan->sharding.pipeline),
                            *sgraph = &staged;
    sw_space space = sw_space_make(out->arena, sgraph, NULL);
    instructions *by_site = SW_NEW(out->arena, instructions, sgraph->sites.count);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        SW_PUSH(out->arena, by_site[at->site], at);
    const char *full = glob ? sw_graph_glob(sgraph->graph, glob, ".*", out->arena) : NULL;
    for (int site = 0; site < sgraph->sites.count; site++)
        if (!full || sw_node_matches(sgraph->sites.at[site].node, full, out->arena))
            write_site(out, plan, &space, site, &by_site[site]);
    if (!out->length)
        return sw_fail(err, SW_EINPUT,
                       "no operator or parameter matches '%s'; leave it out to list them all",
                       glob);
    return SW_OK;
}
