#include "report/dump.h"

#include "base/file.h"
#include "base/folder.h"
#include "import/source.h"
#include "layout/notation.h"
#include "passes/canonical.h"
#include "passes/prepare.h"
#include "report/words.h"
#include "spmd/local.h"

/* "ac,cb->ab [8,16,4]": the factors of each operand, and their sizes. */
static void write_rule(sw_text *out, const sw_node *node)
{
    const sw_shape sizes = sw_rule_shape(&node->rule);
    for (int i = 0; i < node->input_count; i++)
        sw_write_access(out, &node->rule.operand[i], i ? "," : "");
    sw_write_access(out, &node->rule.operand[SW_OUTPUT], "->");
    sw_text_add(out, " %s", sw_shape_text(out->arena, &sizes));
}

static void write_node(sw_text *out, const sw_node *node)
{
    sw_text_add(out, "%%%d = %s", node->id,
                sw_site_kind_words(&(sw_site){node, node->kind == SW_OPERATOR}));
    for (int i = 0; i < node->input_count; i++)
        sw_text_add(out, "%s%%%d", i ? ", " : " ", node->input[i]->id);
    sw_text_add(out, " : %s%s  ", sw_dtype_name(node->dtype),
                sw_shape_text(out->arena, &node->shape));
    if (node->kind == SW_OPERATOR)
        write_rule(out, node);
    sw_text_add(out, "  # %s%s%s\n", sw_node_words(out->arena, node),
                node->needs_gradient ? "; has a gradient" : "", node->frozen ? "; frozen" : "");
}

/* Between passes a graph has dead nodes and no order, so its canonical copy is written, as far as
 * the last output. */
static sw_status dump_graph(sw_arena *arena, const char *folder, int number, const char *pass,
                            const sw_graph *graph, sw_error *err)
{
    sw_text out = {.arena = arena};
    sw_graph copy;
    int last = 0;
    sw_graph_canonical(&copy, arena, graph);
    SW_EACH_NODE (output, copy.outputs)
        last = SW_MAX(last, output->id);
    for (int id = 0; id <= last; id++)
        write_node(&out, copy.nodes.at[id]);
    SW_EACH_NODE (output, copy.outputs)
        sw_text_add(&out, "%s %%%d\n", output == copy.loss ? "loss" : "output", output->id);
    return sw_file_replace(arena, sw_format(arena, "%s/%02d-%s.txt", folder, number, pass),
                           sw_text_string(&out), err);
}

sw_status sw_dump_graphs(sw_arena *arena, const char *folder, const char *model_path,
                         const sw_job *job, sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_model_source source;
    sw_graph graph;
    SW_TRY(sw_folder_prepare(scratch, folder, err));
    SW_TRY(sw_source_open(&source, scratch, model_path, err));
    SW_TRY(sw_source_import(&graph, scratch, &source, job, err));
    SW_TRY(dump_graph(scratch, folder, 0, "import", &graph, err));
    for (int i = 0; sw_pass_name(i); i++) {
        SW_TRY_AT(sw_graph_run_pass(&graph, i, job, err), err, "%s", model_path);
        SW_TRY(dump_graph(scratch, folder, i + 1, sw_pass_name(i), &graph, err));
    }
    sw_arena_free(scratch);
    return SW_OK;
}

static const char *opcode_words(sw_arena *arena, const sw_instruction *at)
{
    static const char *const opcodes[] = {
        [SW_LOAD] = "load",     [SW_FILL] = "fill", [SW_ALIAS] = "alias",    [SW_ADD] = "add",
        [SW_UPDATE] = "update", [SW_SEND] = "send", [SW_RECEIVE] = "receive"};
    static const char *const phases[SW_PHASES] = {".statistics", "", ".gradient_statistics",
                                                  ".gradient"};
    if (at->opcode == SW_COMPUTE)
        return sw_format(arena, "%s%s", at->node->op->name, phases[at->phase]);
    return at->opcode == SW_MOVE ? sw_reshard_step_names[at->step->kind] : opcodes[at->opcode];
}

static void write_uses(sw_text *out, const sw_instruction *at, bool written)
{
    for (const sw_value_use *use = at->use; use < at->use + at->use_count; use++)
        if ((use->mode == SW_WRITE) == written)
            sw_text_add(out, " %s%%%d", use->mode == SW_ADDEND ? "+" : "", use->value);
}

static void write_instruction(sw_text *out, const sw_program *program, const sw_instruction *at)
{
    const sw_mesh *mesh = &program->sharding->mesh;
    const sw_value *last = sw_use_value(program, at, at->use_count - 1);
    write_uses(out, at, true);
    sw_text_add(out, "%s %s", at->opcode == SW_SEND ? "" : " =", opcode_words(out->arena, at));
    write_uses(out, at, false);
    if (sw_is_collective(at))
        sw_text_add(out, " over %s", sw_group_text(out->arena, &at->step->group, mesh));
    sw_text_add(out, " : %s  # %s\n", sw_value_layout_words(out->arena, last, mesh),
                sw_value_words(out->arena, last));
}

static void write_program(sw_text *out, const sw_program *program)
{
    const sw_instruction *first = program->code.at;
    for (const sw_instruction *at = first; at < first + program->code.count; at++) {
        if (at == first || at->pass != at[-1].pass || at->chunk != at[-1].chunk)
            sw_text_add(out, "%s, chunk %d:\n", sw_pass_words[at->pass], at->chunk);
        write_instruction(out, program, at);
    }
}

static void write_local_operand(sw_text *out, sw_arena *scratch, const sw_value_use *use,
                                const sw_local_operand *operand)
{
    sw_text_add(out, " %s%%%d%s", use->mode == SW_WRITE ? "-> " : "", use->value,
                sw_shape_text(scratch, &operand->shape));
    if (!sw_shape_equal(&operand->shape, &operand->factors))
        sw_text_add(out, ".reshape%s", sw_shape_text(scratch, &operand->factors));
    for (int i = 0; i < operand->factors.rank && operand->is_transposed; i++)
        sw_text_add(out, "%s%d%s", i ? "," : ".transpose(", operand->order[i],
                    i + 1 < operand->factors.rank ? "" : ")");
}

static void write_local_block(sw_text *out, const sw_stage_program *stage,
                              const sw_code_block *block)
{
    for (int i = 0; i < block->count; i++) {
        const sw_instruction *at = block->at[i];
        sw_arena *scratch = sw_arena_child(out->arena);
        const sw_local_instruction local = sw_localise(scratch, stage, at, 0);
        if (!i)
            sw_text_add(out, "rank %d, %s, chunk %d:\n", stage->stage * stage->devices,
                        sw_pass_words[at->pass], at->chunk);
        sw_text_add(out, " %s", opcode_words(scratch, at));
        for (int use = 0; use < at->use_count; use++)
            write_local_operand(out, scratch, &at->use[use], &local.operand[use]);
        for (int piece = 0; piece < local.piece_count && sw_is_collective(at); piece++)
            sw_text_add(out, "%s %d", piece ? "" : " with ranks", local.piece[piece].rank);
        if (local.peer != SW_NONE)
            sw_text_add(out, " with rank %d", local.peer);
        sw_text_add(out, "\n");
        sw_arena_free(scratch);
    }
}

static void write_local(sw_text *out, const sw_program *program)
{
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    const sw_stage_program *stages = sw_stage_programs(out->arena, program);
    for (const sw_stage_program *stage = stages; stage < stages + sw_pipeline_stages(pipeline);
         stage++) {
        write_local_block(out, stage, &stage->start);
        for (int slot = 0; slot < sw_pipeline_slots(pipeline); slot++)
            write_local_block(out, stage, &stage->slot[slot]);
        write_local_block(out, stage, &stage->update);
    }
}

sw_status sw_dump_programs(sw_arena *arena, const char *folder, const sw_program *program,
                           sw_error *err)
{
    sw_arena *scratch = sw_arena_child(arena);
    sw_text whole = {.arena = scratch}, local = {.arena = scratch};
    write_program(&whole, program);
    write_local(&local, program);
    SW_TRY(sw_file_replace(scratch, sw_format(scratch, "%s/program.txt", folder),
                           sw_text_string(&whole), err));
    SW_TRY(sw_file_replace(scratch, sw_format(scratch, "%s/local.txt", folder),
                           sw_text_string(&local), err));
    sw_arena_free(scratch);
    return SW_OK;
}
