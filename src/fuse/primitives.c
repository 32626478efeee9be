/* Lowers a program's instructions to statements, and links them into the fusion graph. */
#include "fuse/primitives.h"

#include "fuse/library.h"
#include "layout/shard.h"

static void make_tensors(sw_fusion_graph *graph, int number)
{
    const sw_value *value = graph->program->values.at[number];
    sw_shape shape = sw_value_shape(value);
    bool is_summary = value->part == SW_SUMMARY || value->part == SW_GRADIENT_SUMMARY;
    int width = is_summary ? (int)shape.dim[shape.rank - 1] : 1;
    double bytes = (double)sw_shard_elements(&value->layout, &shape) * value->element_bytes / width;
    int rank = 0;
    for (int d = 0; d < shape.rank - is_summary; d++)
        rank += shape.dim[d] > 1;
    graph->tensors[number] = SW_NEW(graph->arena, sw_fusion_tensor, width);
    for (int i = 0; i < width; i++)
        graph->tensors[number][i] = (sw_fusion_tensor){number,
                                                       i,
                                                       width,
                                                       sw_value_dtype(value),
                                                       bytes * value->share,
                                                       rank,
                                                       value->is_resident || value->is_output,
                                                       .buffer = SW_NONE};
}

static sw_fusion_group *add_group(sw_fusion_graph *graph, const sw_instruction *instruction)
{
    sw_fusion_group *group = SW_NEW(graph->arena, sw_fusion_group, 1);
    *group = (sw_fusion_group){NULL, instruction, graph->groups.count, SW_CLASS_ROUTINE};
    SW_PUSH(graph->arena, graph->groups, group);
    return group;
}

static void connect(sw_fusion_graph *graph, sw_fusion_group *group, sw_fusion_tensor *tensor,
                    bool writes)
{
    if (writes)
        tensor->producer = group;
    else
        SW_PUSH(graph->arena, tensor->readers, group);
}

static void add_instruction(sw_fusion_graph *graph, const sw_instruction *instruction)
{
    sw_fusion_group *group = add_group(graph, instruction);
    for (const sw_value_use *use = instruction->use;
         use < instruction->use + instruction->use_count; use++)
        for (int i = 0; i < graph->tensors[use->value]->width && use->mode != SW_REMOTE; i++)
            connect(graph, group, &graph->tensors[use->value][i], use->mode == SW_WRITE);
}

/* A library may read operands that its statements do not. */
static void add_library_reads(sw_fusion_graph *graph, const sw_instruction *instruction, int first)
{
    if (first == graph->groups.count) {
        add_instruction(graph, instruction);
        return;
    }
    for (const sw_value_use *use = instruction->use;
         use < instruction->use + instruction->use_count; use++)
        if (use->mode != SW_WRITE && graph->tensors[use->value]->width == 1)
            connect(graph, graph->groups.at[first], graph->tensors[use->value], false);
}

static void add_statements(sw_fusion_graph *graph, const sw_lowering *l, sw_frame *frame,
                           sw_fusion_tensor *const *slots)
{
    const int first = graph->groups.count;
    frame->is_library =
        graph->has_libraries && sw_is_for_library(graph->program, frame->instruction, l);
    sw_fusion_tensor *temporaries = SW_NEW(graph->arena, sw_fusion_tensor, l->temporaries.count);
    for (int i = 0; i < l->temporaries.count; i++) {
        const sw_temporary *t = &l->temporaries.at[i];
        temporaries[i] = (sw_fusion_tensor){
            SW_NONE, 0, 1, t->dtype, sw_dtype_bytes(t->dtype), t->access.count, .buffer = SW_NONE};
        temporaries[i].bytes *= frame->share;
        for (int f = 0; f < t->access.count; f++)
            temporaries[i].bytes *= (double)frame->extents.dim[t->access.factor[f]];
    }
    for (const sw_statement *s = l->statements.at; s < l->statements.at + l->statements.count;
         s++) {
        sw_fusion_group *group = add_group(graph, frame->instruction);
        sw_primitive *primitive = SW_NEW(graph->arena, sw_primitive, 1);
        *primitive = (sw_primitive){
            s, frame, SW_NEW(graph->arena, sw_fusion_tensor *, s->ref_count), group->position};
        for (int i = 0; i < s->ref_count; i++) {
            int slot = s->ref[i].slot;
            if (slot < 0)
                continue;
            primitive->tensor[i] = slot < SW_TEMPORARIES_SLOT
                                       ? slots[slot] + s->ref[i].component
                                       : &temporaries[slot - SW_TEMPORARIES_SLOT];
            connect(graph, group, primitive->tensor[i], i < s->result_count);
        }
        sw_fusion_group_begin(group, graph->arena, primitive);
    }
    if (frame->is_library)
        add_library_reads(graph, frame->instruction, first);
}

static sw_frame *make_frame(sw_fusion_graph *graph, const sw_instruction *instruction,
                            const sw_node *node, const sw_layout *split, sw_shape factors)
{
    sw_frame *frame = SW_NEW(graph->arena, sw_frame, 1);
    *frame = (sw_frame){instruction, node, split, factors, sw_shard_shape(split, &factors, 0)};
    frame->share = instruction->opcode == SW_COMPUTE ? sw_routed_share(node, &frame->extents) : 1;
    return frame;
}

/* Accumulates an operand's gradient: the phase writes a temporary instead, and one more statement
 * adds that to the gradient so far. */
static void add_addend(sw_lowering *l, int operand)
{
    sw_ref sum = sw_gradient_ref(l, 0, operand), addend = sw_lettered(sum, 'A');
    sw_ref term = sw_temporary_ref(l, 'T', 0, l->node->input[operand]->dtype);
    term.access = l->temporaries.at[l->temporaries.count - 1].access = sum.access;
    for (sw_statement *s = l->statements.at; s < l->statements.at + l->statements.count; s++)
        for (int i = 0; i < s->result_count; i++)
            s->ref[i].slot = s->ref[i].slot == sum.slot ? term.slot : s->ref[i].slot;
    addend.slot = SW_ADDENDS_SLOT + operand;
    SW_LET(l, "A + T", sum, addend, term);
}

static void lower_phase(sw_fusion_graph *graph, const sw_instruction *instruction)
{
    const sw_node *node = instruction->node;
    const sw_value_use *end = instruction->use + instruction->use_count;
    sw_lowering l = {graph->arena, node, instruction->phase, .is_ring = sw_is_ring(instruction)};
    sw_fusion_tensor *slots[SW_TEMPORARIES_SLOT] = {0};
    for (const sw_value_use *use = instruction->use; use < end; use++) {
        slots[use->mode == SW_ADDEND ? SW_ADDENDS_SLOT + use->operand
              : use->is_gradient     ? SW_GRADIENTS_SLOT + use->operand
                                     : use->operand] = graph->tensors[use->value];
    }
    l.wanted = sw_written_gradients(instruction);
    l.has_statistics_gradient = slots[SW_GRADIENTS_SLOT + SW_STATISTICS] != NULL;
    node->op->lower(&l);
    for (const sw_value_use *use = instruction->use; use < end; use++)
        if (use->mode == SW_ADDEND)
            add_addend(&l, use->operand);
    add_statements(
        graph, &l,
        make_frame(graph, instruction, node, instruction->split, sw_rule_shape(&node->rule)),
        slots);
}

/* A fill, a sum or an alias loops over its result's own dimensions. */
static void lower_plain(sw_fusion_graph *graph, const sw_instruction *instruction)
{
    static const char *const formulas[] = {"K", "A", "A + B"};
    const int reads = instruction->use_count - 1;
    const sw_value *result = sw_use_value(graph->program, instruction, reads);
    sw_lowering l = {graph->arena};
    sw_fusion_tensor *slots[SW_TEMPORARIES_SLOT] = {0};
    sw_ref refs[3];
    sw_factors dimensions = 0;
    for (int d = 0; d < result->node->shape.rank; d++)
        dimensions |= (unsigned)(result->node->shape.dim[d] > 1) << d;
    for (int i = 0; i <= reads; i++) {
        slots[i] = graph->tensors[instruction->use[i ? i - 1 : reads].value];
        refs[i] = (sw_ref){i, (char)('A' + i - 1), .access = sw_factors_access(dimensions)};
    }
    sw_lower(&l, (sw_statement){formulas[reads], .constant = {instruction->fill}}, refs, reads + 1);
    add_statements(
        graph, &l,
        make_frame(graph, instruction, result->node, &result->layout, result->node->shape), slots);
}

sw_fusion_graph sw_lower_program(sw_arena *arena, const sw_program *program, bool has_libraries)
{
    sw_fusion_graph graph = {
        arena, program, SW_NEW(arena, sw_fusion_tensor *, program->values.count), has_libraries};
    for (int i = 0; i < program->values.count; i++)
        make_tensors(&graph, i);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++)
        if (at->opcode == SW_COMPUTE)
            lower_phase(&graph, at);
        else if (at->opcode == SW_FILL || at->opcode == SW_ADD || at->opcode == SW_ALIAS)
            lower_plain(&graph, at);
        else if (at->opcode != SW_LOAD)
            add_instruction(&graph, at);
    return graph;
}
