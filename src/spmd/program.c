#include "plan/chunked.h"
#include "spmd/emit.h"

sw_shape sw_value_shape(const sw_value *value)
{
    const sw_node *node = value->node;
    if (value->part == SW_SUMMARY && node->op->ring.statistics)
        return sw_statistics_shape(node, node->op->ring.statistics);
    if (value->part == SW_SUMMARY || value->part == SW_GRADIENT_SUMMARY)
        return sw_statistics_shape(node, value->part == SW_SUMMARY ? node->op->statistics
                                                                   : node->op->gradient_statistics);
    return node->shape;
}

sw_dtype sw_value_dtype(const sw_value *value)
{
    const sw_node *node = value->node;
    if (value->part == SW_SUMMARY || value->part == SW_GRADIENT_SUMMARY)
        return sw_statistic_dtype(node);
    return value->part == SW_OPTIMIZER_STATE ? sw_dtype_precise(node->dtype) : node->dtype;
}

bool sw_pairs_take_turns(const sw_program *program)
{
    return sw_pipeline_schedule(&program->sharding->pipeline)->pairs_passes &&
           program->sharding->sgraph->graph->stack.value[SW_STACK_WEIGHTS] != SW_FSDP_WEIGHTS;
}

bool sw_yields_turn(const sw_program *program, const sw_instruction *instruction)
{
    if (instruction->opcode != SW_MOVE || instruction->pass > SW_BACKWARD_PASS ||
        !sw_pairs_take_turns(program))
        return false;
    const sw_reshard_step_kind kind = instruction->step->kind;
    return (kind == SW_ALL_TO_ALL || kind == SW_DISPATCH || kind == SW_COMBINE) &&
           sw_use_value(program, instruction, 0)->node->kind != SW_PARAMETER;
}

static int *order_by_chunk(sw_arena *arena, const int *chunk_of, int sites, int chunks)
{
    int *order = SW_NEW(arena, int, sites), *next = SW_NEW(arena, int, chunks + 1);
    for (int site = 0; site < sites; site++)
        next[chunk_of[site] + 1]++;
    for (int chunk = 0; chunk < chunks; chunk++)
        next[chunk + 1] += next[chunk];
    for (int site = 0; site < sites; site++)
        order[next[chunk_of[site]]++] = site;
    return order;
}

static sw_instruction make_send(sw_arena *arena, const sw_program *program,
                                const sw_instruction *receive)
{
    const sw_value_use sent = {receive->use[0].value, SW_READ};
    return (sw_instruction){SW_SEND,
                            receive->pass,
                            receive->site,
                            program->values.at[sent.value]->chunk,
                            1,
                            sw_copy(arena, &sent, 1, sizeof sent),
                            .received = receive->use[1].value};
}

/* Puts the start first, and adds each send: as soon as its value is made, or in a pass that runs
 * once, just before it is received. */
static void insert_sends(sw_arena *arena, sw_program *program)
{
    const sw_program written = *program;
    const sw_instruction *end = written.code.at + written.code.count;
    typedef SW_VEC(const sw_instruction *) receives;
    receives *of_value = SW_NEW(arena, receives, program->values.count);
    program->code.at = NULL;
    program->code.count = program->code.capacity = 0;
    for (const sw_instruction *at = written.code.at; at < end; at++)
        if (at->opcode == SW_RECEIVE && sw_pass_is_per_microbatch(at->pass))
            SW_PUSH(arena, of_value[at->use->value], at);
    for (int is_start = 1; is_start >= 0; is_start--)
        for (const sw_instruction *at = written.code.at; at < end; at++) {
            if (at->opcode == SW_RECEIVE && !sw_pass_is_per_microbatch(at->pass) &&
                (at->pass == SW_START_PASS) == is_start)
                SW_PUSH(arena, program->code, make_send(arena, program, at));
            if ((at->pass == SW_START_PASS) == is_start)
                SW_PUSH(arena, program->code, *at);
            for (const sw_value_use *use = at->use; use < at->use + at->use_count && !is_start;
                 use++)
                for (int i = 0; use->mode == SW_WRITE && i < of_value[use->value].count; i++)
                    SW_PUSH(arena, program->code,
                            make_send(arena, program, of_value[use->value].at[i]));
        }
}

sw_program sw_program_make(sw_arena *arena, const sw_sharding *sharding, const sw_network *network)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const sw_network stage = sw_stage_network(network, &sharding->pipeline);
    sw_network *own = SW_NEW(arena, sw_network, sw_pipeline_stages(&sharding->pipeline));
    for (int i = 0; i < sw_pipeline_stages(&sharding->pipeline); i++)
        own[i] = sw_own_network(network, &sharding->pipeline, i);
    sw_emitter e = {arena,
                    {sharding, sw_copy(arena, &stage, 1, sizeof stage), own},
                    sgraph,
                    sharding->choice,
                    .key.arena = arena,
                    .demanded.arena = arena};
    e.has_loop = e.program.has_loop = sgraph->graph->whole || sharding->pipeline.stages > 1;
    e.program.chunks_logits = (sw_sharding_is_chunked(sharding) ||
                               sgraph->graph->stack.value[SW_STACK_LOSS] == SW_CHUNKED_LOSS) &&
                              sw_sharding_can_chunk(sharding);
    e.chunk_of = sw_site_chunks(arena, sgraph, &sharding->pipeline);
    e.order = order_by_chunk(arena, e.chunk_of, sgraph->sites.count,
                             sw_pipeline_chunks(&sharding->pipeline));
    e.node = SW_NEW(arena, sw_emitted_node, sgraph->graph->nodes.count);
    e.link = SW_NEW(arena, sw_link_values, sgraph->links.count);
    for (int i = 0; i < sgraph->graph->nodes.count; i++)
        e.node[i] = (sw_emitted_node){SW_NONE, SW_NONE, SW_NONE, SW_NONE, SW_NONE};
    for (int i = 0; i < sgraph->links.count; i++)
        e.link[i] = (sw_link_values){SW_NONE, SW_NONE, SW_NONE, SW_NONE};
    sw_emit_forward(&e);
    sw_emit_backward(&e);
    sw_emit_update(&e);
    insert_sends(arena, &e.program);
    return e.program;
}

/* By node id: whether an operator's work is divided between devices. */
static const bool *find_split(const sw_program *program, sw_arena *scratch)
{
    bool *is_split = SW_NEW(scratch, bool, program->sharding->sgraph->graph->nodes.count);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        if (at->opcode == SW_COMPUTE && sw_layout_completed(at->split).count)
            is_split[at->node->id] = true;
    return is_split;
}

double sw_program_split_share(const sw_program *program, sw_arena *scratch)
{
    const bool *is_split = find_split(program, scratch);
    double split = 0, operators = 0;
    SW_EACH_NODE (node, program->sharding->sgraph->graph->nodes) {
        operators += node->kind == SW_OPERATOR;
        split += is_split[node->id];
    }
    return split / SW_MAX(operators, 1);
}

double sw_program_split_flops_share(const sw_program *program, sw_arena *scratch)
{
    const bool *is_split = find_split(program, scratch);
    double split = 0, flops = 0;
    SW_EACH_NODE (node, program->sharding->sgraph->graph->nodes) {
        flops += sw_node_flops(node);
        split += is_split[node->id] ? sw_node_flops(node) : 0;
    }
    return flops > 0 ? split / flops : 0;
}
