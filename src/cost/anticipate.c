/* Fuses the unsplit graph once, and charges each operator the traffic and launches left to it. */
#include "cost/anticipate.h"

#include <math.h>

#include "cost/terms.h"
#include "cost/work.h"

/* Traffic is rounded to multiples of 1/GRAIN, so that equal layers get equal costs. */
#define GRAIN 32

/* The id of the node that pays for a fusion group's member; SW_NONE if the member makes a value on
 * demand, or recomputes one. */
static int charged_node(const sw_strategy_graph *sgraph, const sw_member *member)
{
    const sw_instruction *instruction = member->primitive->frame->instruction;
    const sw_site *site = &sgraph->sites.at[instruction->site];
    if (instruction->opcode == SW_COMPUTE && instruction->phase <= SW_FORWARD &&
        instruction->pass != SW_FORWARD_PASS)
        return SW_NONE;
    return site->is_operator &&
                   (instruction->opcode != SW_COMPUTE || instruction->node == site->node)
               ? site->node->id
               : SW_NONE;
}

static void charge(sw_strategy_graph *sgraph, const sw_task *task)
{
    const sw_fusion_group *group = task->kernel;
    bool is_launched = group->class == SW_CLASS_CONTRACT;
    double paid = 0; /* a matmul's cost already includes writing its result */
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++) {
        int id = charged_node(sgraph, m);
        paid += sw_member_unwritten_bytes(group, m);
        if (id == SW_NONE || m->primitive->statement->form == SW_CONTRACTION)
            continue;
        sw_fusion *own = &sgraph->info[id].fused[task->pass];
        double bytes = sw_member_bytes(group, m), covered = fmin(bytes, paid);
        paid -= covered;
        own->traffic += bytes - covered;
        own->launches += !is_launched;
        is_launched = true;
    }
}

const sw_strategy_graph *sw_anticipate_fusion(sw_arena *arena, const sw_strategy_graph *sgraph,
                                              const sw_cluster *cluster)
{
    const sw_graph *graph = sgraph->graph;
    const sw_layout whole = {0};
    sw_arena *scratch = sw_arena_child(arena);
    sw_strategy_graph *copy = sw_copy(arena, sgraph, 1, sizeof *sgraph);
    sw_sharding unsplit = {sgraph, .choice = SW_NEW(scratch, sw_choice, sgraph->sites.count)};
    copy->info = sw_copy(arena, sgraph->info, (size_t)graph->nodes.count, sizeof *sgraph->info);
    copy->expects_fusion = true;
    for (int site = 0; site < sgraph->sites.count; site++)
        unsplit.choice[site] = (sw_choice){
            &whole, &whole, sw_node_is_trained(graph, sgraph->sites.at[site].node) ? &whole : NULL};
    const sw_network alone = {1, {{.devices = 1}}};
    sw_program program = sw_program_make(scratch, &unsplit, &alone);
    sw_fused fused = sw_fuse(scratch, &program, sw_running_fusion(cluster));
    for (const sw_task *task = fused.tasks.at; task < fused.tasks.at + fused.tasks.count; task++)
        if (task->kernel && sw_pass_is_per_microbatch(task->pass))
            charge(copy, task);
    SW_EACH_NODE (node, graph->nodes)
        for (int pass = 0; pass < 2 && node->op; pass++) {
            double *traffic = &copy->info[node->id].fused[pass].traffic;
            const double unit = node->op->kind == SW_OP_EXPERTS ? sw_hidden_units(node, &whole)
                                                                : sw_forward_bytes(node, &whole);
            *traffic = fmax(*traffic - pass * sw_table_gradient_bytes(node, &whole), 0);
            *traffic = round(*traffic / unit * GRAIN) / GRAIN;
        }
    sw_arena_free(scratch);
    return copy;
}
