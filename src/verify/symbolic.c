#include "verify/symbolic.h"

#include "base/map.h"
#include "base/random.h"
#include "verify/coverage.h"
#include "verify/typing.h"
#include "verify/walk.h"

/* A sum of gradient terms is known by the sum of a random number for each. */
typedef uint64_t terms;

typedef struct {
    const sw_instruction *writer;
    terms terms;
    bool is_updated; /* it comes from the optimizer */
} fact;

typedef struct {
    terms complete;
    int weights; /* the value that holds a parameter between steps */
    int updates, write_backs, outputs;
} node_fact;

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    const sw_graph *graph;
    fact *of;        /* by value */
    node_fact *node; /* by id */
    sw_key key;
    sw_map checked_steps;
    const sw_value *culprit;
} prover;

static terms term_from(const sw_node *reader)
{
    return sw_scramble((uint64_t)reader->id + 2);
}

#define SEED_TERM sw_scramble(1)

static void expect_terms(prover *p)
{
    SW_EACH_NODE (node, p->graph->nodes)
        for (int i = 0; i < node->input_count && node->needs_gradient; i++)
            if (node->input[i]->needs_gradient && node->op->differentiable & SW_OPERAND(i))
                p->node[node->input[i]->id].complete += term_from(node);
    if (p->graph->loss)
        p->node[p->graph->loss->id].complete += SEED_TERM;
}

static const sw_value *value_at(prover *p, const sw_instruction *at, int use)
{
    return p->culprit = sw_use_value(p->program, at, use);
}

static fact *fact_at(const prover *p, const sw_instruction *at, int use)
{
    return &p->of[at->use[use].value];
}

static bool is_gradient(const sw_value *value)
{
    return value->part == SW_GRADIENT || value->part == SW_GRADIENT_TERM;
}

static bool is_same_tensor(const sw_value *a, const sw_value *b)
{
    return a->node == b->node && (a->part == b->part || (is_gradient(a) && is_gradient(b)));
}

static int stage_of(const prover *p, int chunk)
{
    return sw_chunk_stage(&p->program->sharding->pipeline, chunk);
}

/* What a micro-batch makes is gone by the update, and stays in its chunk, unless it is resident. */
static const char *check_reads(prover *p, const sw_instruction *at)
{
    for (int i = 0; i < at->use_count; i++) {
        const sw_value *value = value_at(p, at, i);
        const sw_instruction *writer = fact_at(p, at, i)->writer;
        if (at->use[i].mode == SW_WRITE ? writer != NULL : !writer)
            return writer ? "it is written twice" : "it is read before it is written";
        if (at->use[i].mode == SW_WRITE || at->use[i].mode == SW_REMOTE)
            continue;
        if (stage_of(p, value->chunk) != stage_of(p, at->chunk))
            return "it is on another stage";
        if (p->program->has_loop && !value->is_resident &&
            sw_pass_is_per_microbatch(writer->pass) &&
            (!sw_pass_is_per_microbatch(at->pass) || value->chunk != at->chunk))
            return "it does not outlast its micro-batch's passes through its chunk";
    }
    return NULL;
}

static int root_of(const prover *p, int value)
{
    const int over = p->program->values.at[value]->over;
    return over == SW_NONE ? value : over;
}

/* A sum that starts from a resident one must take its place, or the next micro-batch loses it. */
static const char *check_accumulation(const prover *p, const sw_instruction *at, int addend,
                                      int sum)
{
    const sw_value *old = sw_use_value(p->program, at, addend);
    const bool must_last =
        p->program->has_loop && old->is_resident && sw_pass_is_per_microbatch(at->pass);
    return must_last && root_of(p, at->use[sum].value) != root_of(p, at->use[addend].value)
               ? "micro-batches do not add it up in one place"
               : NULL;
}

static const char *check_operator(prover *p, const sw_instruction *at)
{
    const char *fault = sw_check_split(at->node, at->split);
    for (int i = 0; i < at->use_count && !fault; i++) {
        const sw_value_use *use = &at->use[i];
        fault = sw_check_operand(at->node, at->split, use, value_at(p, at, i), at->phase);
        if (fault || !use->is_gradient || use->operand == SW_STATISTICS)
            continue;
        if (use->operand == SW_OUTPUT && fact_at(p, at, i)->terms != p->node[at->node->id].complete)
            return "it does not have exactly one term from each reader";
        if (use->mode == SW_ADDEND) {
            fact_at(p, at, i + 1)->terms = fact_at(p, at, i)->terms;
            fault = check_accumulation(p, at, i, i + 1);
        }
        if (use->mode == SW_WRITE)
            fact_at(p, at, i)->terms += term_from(at->node);
    }
    return fault;
}

/* The gradient of an input that a row passes through is the output's own, in the same memory. */
static const char *check_alias(prover *p, const sw_instruction *at)
{
    const sw_value *from = value_at(p, at, 0);
    const sw_node *node = from->node;
    const sw_layout *split = p->program->sharding->choice[at->site].layout;
    const char *fault = sw_check_operand(node, split, &(sw_value_use){0, SW_READ, SW_OUTPUT, true},
                                         from, SW_BACKWARD);
    if (fault || fact_at(p, at, 0)->terms != p->node[node->id].complete)
        return fault ? fault : "it does not have exactly one term from each reader";
    const sw_value *to = value_at(p, at, 1);
    fact_at(p, at, 1)->terms = term_from(node);
    for (int i = 0; i < node->input_count; i++)
        if (node->op->transparent & SW_OPERAND(i) &&
            sw_shape_elements(&to->node->shape) == sw_shape_elements(&node->shape) &&
            !sw_check_operand(node, split, &(sw_value_use){0, SW_WRITE, (uint8_t)i, true}, to,
                              SW_BACKWARD))
            return NULL;
    return "it is not the gradient of its reader's output";
}

static bool is_new_step(prover *p, const sw_reshard_step *step, const sw_value *from,
                        const sw_shape *shape)
{
    bool is_new;
    sw_key_add(&p->key, 2 * step->kind + is_gradient(from));
    sw_key_add(&p->key, step->group.count * (SW_MAX_RANK + 1) + shape->rank);
    sw_key_add_bytes(&p->key, step->group.axis, (size_t)step->group.count * sizeof(sw_axis));
    sw_key_add_bytes(&p->key, shape->dim, (size_t)shape->rank * sizeof *shape->dim);
    sw_key_add_bytes(&p->key, &from->layout, sw_layout_key_size(&from->layout));
    sw_key_add_bytes(&p->key, &step->to, sw_layout_key_size(&step->to));
    sw_key_finish(&p->key, &p->checked_steps, &is_new);
    return is_new;
}

static const char *check_move(prover *p, const sw_instruction *at)
{
    const sw_value *to = value_at(p, at, at->use_count - 1), *from = value_at(p, at, 0);
    const sw_shape shape = sw_value_shape(from);
    *fact_at(p, at, at->use_count - 1) = *fact_at(p, at, 0);
    if (!is_same_tensor(from, to) || !sw_layout_equal(&to->layout, &at->step->to))
        return "the result is not what the step makes";
    return is_new_step(p, at->step, from, &shape)
               ? sw_check_reshard_step(p->arena, at->step, &from->layout, &shape, is_gradient(from))
               : NULL;
}

/* A receive and a sum keep the tensor and its layout. */
static const char *check_copy(prover *p, const sw_instruction *at)
{
    const int result = at->use_count - 1;
    const sw_value *to = value_at(p, at, result);
    for (int i = 0; i < result; i++) {
        const sw_value *from = value_at(p, at, i);
        if (!is_same_tensor(from, to) || !sw_layout_equal(&from->layout, &to->layout))
            return "its operands are not one tensor in one layout";
        fact_at(p, at, result)->terms += fact_at(p, at, i)->terms;
    }
    return at->opcode == SW_ADD ? check_accumulation(p, at, 0, result) : NULL;
}

static const char *check_update(prover *p, const sw_instruction *at)
{
    enum { STATE, GRADIENT, TIED };
    const int result = at->use_count - 1;
    const sw_value *updated = value_at(p, at, result);
    const sw_node *node = updated->node;
    const sw_layout turned =
        result > TIED ? sw_layout_renumber(&updated->layout, (const int[SW_MAX_RANK]){1, 0})
                      : (sw_layout){0};
    node_fact *own = &p->node[node->id];
    if ((result > TIED) != (node->tie && sw_node_is_trained(p->graph, node->tie)))
        return "it does not have the gradients of both its tied copies, or has a copy's that is "
               "frozen";
    for (int i = 0; i < result; i++) {
        const sw_value *value = value_at(p, at, i);
        const sw_node *expected = i == TIED ? node->tie : node;
        if (value->node != expected ||
            (i == STATE ? value->part != SW_OPTIMIZER_STATE : !is_gradient(value)))
            return "the optimizer reads another tensor in its place";
        if (sw_layout_combiner(&value->layout) ||
            !sw_layout_equal(&value->layout, i == TIED ? &turned : &updated->layout))
            return "it is still partial, or not laid out as the optimizer's state is";
        if (i != STATE && fact_at(p, at, i)->terms != p->node[expected->id].complete)
            return "it does not have exactly one term from each reader";
    }
    p->culprit = updated;
    if (!sw_has_master_copy(node->dtype) &&
        !sw_group_covers(p->arena, &(sw_group){0}, &p->program->values.at[own->weights]->layout,
                         &updated->layout, &node->shape))
        return "a device updates a part that it does not hold";
    own->updates++;
    fact_at(p, at, result)->is_updated = true;
    return NULL;
}

static const char *check_leaf(prover *p, const sw_instruction *at)
{
    const sw_value *value = value_at(p, at, 0);
    if (at->opcode == SW_LOAD) {
        if (value->part == SW_VALUE)
            p->node[value->node->id].weights = at->use->value;
        return value->node->op || sw_layout_combiner(&value->layout)
                   ? "only a leaf is loaded, and never as a partial result"
                   : NULL;
    }
    if (at->fill == 0)
        return p->program->has_loop && at->pass != SW_START_PASS
                   ? "it is zeroed after the step has begun"
                   : NULL;
    fact_at(p, at, 0)->terms = SEED_TERM;
    return at->fill == 1 && value->node == p->graph->loss && !value->layout.count
               ? NULL
               : "only the loss's gradient starts at one, and on every device";
}

static const char *check_instruction(prover *p, const sw_instruction *at)
{
    switch (at->opcode) {
    case SW_LOAD:
    case SW_FILL:
        return check_leaf(p, at);
    case SW_COMPUTE:
        return check_operator(p, at);
    case SW_MOVE:
        return check_move(p, at);
    case SW_ALIAS:
        return check_alias(p, at);
    case SW_ADD:
    case SW_RECEIVE:
        return check_copy(p, at);
    case SW_UPDATE:
        return check_update(p, at);
    case SW_SEND:
        return is_same_tensor(value_at(p, at, 0), p->program->values.at[at->received])
                   ? NULL
                   : "it is sent as another tensor";
    case SW_KERNEL:
        return "it is fused already";
    }
    return NULL;
}

static const char *note_writes(prover *p, const sw_instruction *at)
{
    for (int i = 0; i < at->use_count; i++) {
        const sw_value *value = value_at(p, at, i);
        node_fact *own = &p->node[value->node->id];
        if (at->use[i].mode != SW_WRITE)
            continue;
        fact_at(p, at, i)->writer = at;
        own->outputs += value->is_output;
        if (value->is_output && sw_layout_combiner(&value->layout))
            return "an output is left partial";
        if (value->over != SW_NONE &&
            !sw_layout_equal(&value->layout, &p->program->values.at[value->over]->layout))
            return "it is written over a copy in another layout";
        own->write_backs += fact_at(p, at, i)->is_updated && value->over == own->weights;
    }
    return NULL;
}

static sw_status fail_at(const prover *p, const sw_instruction *at, const char *fault,
                         sw_error *err)
{
    const sw_value *value = p->culprit;
    const char *place = at->opcode == SW_COMPUTE  ? sw_format(p->arena, "node '%s'", at->node->name)
                        : at->opcode == SW_MOVE   ? sw_reshard_step_names[at->step->kind]
                        : at->opcode == SW_UPDATE ? "update"
                                                  : "instruction";
    if (!value)
        return sw_fail(err, SW_EUNMET, "at the %s: %s", place, fault);
    return sw_fail(err, SW_EUNMET, "%s'%s', at the %s on stage %d: %s",
                   is_gradient(value)          ? "the gradient of "
                   : value->part == SW_UPDATED ? "the updated "
                                               : "",
                   value->node->name, place, stage_of(p, at->chunk), fault);
}

static sw_status check_ends(const prover *p, sw_error *err)
{
    SW_EACH_NODE (node, p->graph->nodes) {
        const node_fact *own = &p->node[node->id];
        const int due = sw_node_is_trained(p->graph, node);
        if (own->updates != due)
            return sw_fail(err, SW_EUNMET, "'%s' is updated %d times, not %d", node->name,
                           own->updates, due);
        if (own->write_backs != due)
            return sw_fail(err, SW_EUNMET, "the next step does not read the updated '%s'",
                           node->name);
        if (node->is_output && node->op && !own->outputs)
            return sw_fail(err, SW_EUNMET, "the output '%s' is never made", node->name);
    }
    return SW_OK;
}

static sw_status prove(prover *p, sw_error *err)
{
    const sw_program *program = p->program;
    expect_terms(p);
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        const char *fault = check_reads(p, at);
        fault = fault ? fault : check_instruction(p, at);
        fault = fault ? fault : note_writes(p, at);
        if (fault)
            return fail_at(p, at, fault, err);
    }
    SW_TRY(check_ends(p, err));
    return sw_walk_step(p->arena, sw_stage_programs(p->arena, program), NULL, NULL, err);
}

sw_status sw_program_prove(sw_arena *scratch, const sw_program *program, sw_error *err)
{
    const sw_graph *graph = program->sharding->sgraph->graph;
    sw_arena *arena = sw_arena_child(scratch);
    prover p = {arena,
                program,
                graph,
                SW_NEW(arena, fact, program->values.count),
                SW_NEW(arena, node_fact, graph->nodes.count),
                {.arena = arena},
                {.arena = arena}};
    const sw_status status = prove(&p, err);
    sw_arena_free(arena);
    return status;
}
