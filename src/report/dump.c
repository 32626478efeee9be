#include "report/dump.h"

#include "base/file.h"
#include "base/folder.h"
#include "import/source.h"
#include "layout/notation.h"
#include "passes/canonical.h"
#include "passes/prepare.h"
#include "report/words.h"

static void write_access(sw_text *out, const sw_access *access, const char *before)
{
    sw_text_add(out, "%s", before);
    for (int i = 0; i < access->count; i++)
        sw_text_add(out, "%c", 'a' + access->factor[i]);
}

/* "ac,cb->ab [8,16,4]": the factors of each operand, and their sizes. */
static void write_rule(sw_text *out, const sw_node *node)
{
    const sw_shape sizes = sw_rule_shape(&node->rule);
    for (int i = 0; i < node->input_count; i++)
        write_access(out, &node->rule.operand[i], i ? "," : "");
    write_access(out, &node->rule.operand[SW_OUTPUT], "->");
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

sw_status sw_dump_programs(sw_arena *arena, const char *folder, const sw_program *program,
                           sw_error *err)
{
    sw_text out = {.arena = sw_arena_child(arena)};
    const sw_instruction *first = program->code.at;
    for (const sw_instruction *at = first; at < first + program->code.count; at++) {
        if (at == first || at->pass != at[-1].pass || at->chunk != at[-1].chunk)
            sw_text_add(&out, "%s, chunk %d:\n", sw_pass_words[at->pass], at->chunk);
        write_instruction(&out, program, at);
    }
    SW_TRY(sw_file_replace(out.arena, sw_format(out.arena, "%s/program.txt", folder),
                           sw_text_string(&out), err));
    sw_arena_free(out.arena);
    return SW_OK;
}
