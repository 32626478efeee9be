#include "api/verifier.h"

#include "base/file.h"
#include "cpu/codegen/toolchain.h"
#include "verify/differences.h"
#include "verify/expected.h"
#include "verify/shrink.h"
#include "verify/symbolic.h"

enum { COMPILED_DEVICES = 2 }; /* the first has the largest shards, and the last the smallest */

static sw_status read_expected(sw_nodes *out, sw_arena *arena, const char *folder, int outputs,
                               sw_error *err)
{
    sw_graph *files = sw_copy(arena, &(sw_graph){.arena = arena}, 1, sizeof *files);
    if (sw_file_exists(sw_format(arena, "%s/output_%d.pb", folder, outputs)))
        return sw_fail(err, SW_EINPUT,
                       "%s has an output_%d.pb, but the model's outputs end before that", folder,
                       outputs);
    for (int i = 0; i < outputs; i++) {
        sw_node *tensor;
        SW_TRY(sw_onnx_read_tensor(&tensor, files, sw_format(arena, "%s/output_%d.pb", folder, i),
                                   err));
        SW_PUSH(arena, *out, tensor);
    }
    return SW_OK;
}

/* The inputs give the sizes, so a few samples can vouch for a plan of any batch. */
static sw_status check_expected(sw_verifier *v, sw_arena *arena, const sw_plan *plan, sw_error *err)
{
    const char *inputs = v->options->run.inputs;
    sw_model_source source = plan->source;
    sw_job job = {.attention = plan->job.attention,
                  .document = plan->job.document,
                  .pass_set = plan->job.pass_set,
                  .values = plan->job.values};
    const sw_feed *feed;
    sw_nodes expected = {0};
    sw_graph graph;
    SW_TRY(sw_feed_read(&feed, arena, inputs, err));
    SW_TRY(source.format->settle_feed(&source.model, arena, feed, source.model, err));
    SW_TRY(source.format->feed_sizes(&job.dims, arena, feed, source.model, err));
    SW_TRY(sw_source_graph(&graph, arena, &source, &job, err));
    SW_TRY(source.format->attach_feed(&graph, feed, source.model, err));
    SW_TRY(read_expected(&expected, arena, v->options->expect ? v->options->expect : inputs,
                         source.format->output_count(source.model), err));
    if (sw_verify_effort_of(&graph, 0, 0) == SW_TOO_LARGE)
        return sw_fail(err, SW_EINPUT, "%s is too large to compute in float64 on the inputs in %s",
                       source.path, inputs);
    v->done.expected_outputs = expected.count;
    return sw_check_outputs(&v->done.expected_error, arena, &graph, &expected, err);
}

sw_status sw_verifier_start(sw_verifier *out, sw_arena *arena, const sw_plan *plan,
                            const sw_options *options, sw_error *err)
{
    sw_library *routines;
    *out = (sw_verifier){
        arena, options, {.optimizer = plan->graph.loss ? sw_graph_optimizer(&plan->graph) : NULL}};
    /* If the routines alone cannot be built, the machine is at fault, and not a kernel. */
    const sw_status found = sw_library_load(&routines, arena, &(sw_strings){0}, err);
    if (found == SW_EINPUT)
        return found;
    out->done.no_compiler = found == SW_OK ? NULL : sw_format(arena, "%s", err->message);
    if (!options->run.inputs)
        return options->expect ? sw_fail(err, SW_EINPUT, "--expect needs --inputs") : SW_OK;
    sw_arena *scratch = sw_arena_child(arena);
    SW_TRY(check_expected(out, scratch, plan, err));
    sw_arena_free(scratch);
    return SW_OK;
}

static sw_status make_oracle(sw_oracle **out, sw_verifier *v, sw_arena *arena,
                             const sw_graph *graph, sw_error *err)
{
    const uint64_t seed = (uint64_t)v->options->plan.seed;
    *out = SW_NEW(arena, sw_oracle, 1);
    SW_TRY(sw_oracle_make(*out, arena, graph, seed, err));
    if (graph->loss)
        SW_TRY(sw_check_differences(&v->done.has_differences, arena, graph, *out, seed, err));
    return sw_oracle_add_step(*out, arena, graph, err);
}

/* A program that is small enough to compute. */
typedef struct {
    const sw_program *program;
    sw_oracle *oracle;
} subject;

static sw_verify_effort effort_of(const sw_graph *whole, const sw_sharding *sharding)
{
    return sw_verify_effort_of(whole, sw_mesh_devices(&sharding->mesh),
                               sw_graph_microbatches(sharding->sgraph->graph));
}

static sw_status shrink(subject *out, sw_verified_plan *row, sw_verifier *v, sw_arena *arena,
                        const sw_plan *plan, unsigned concessions, sw_error *err)
{
    sw_shrunken_plan *small = SW_NEW(arena, sw_shrunken_plan, 1);
    SW_TRY(sw_plan_shrink(small, arena, &plan->sharding, &plan->cluster.network, concessions, err));
    if (effort_of(small->graph, &small->sharding) == SW_TOO_LARGE)
        return sw_fail(
            err, SW_EINPUT,
            "it is too large even when shrunken; plan it at smaller sizes, and verify that");
    SW_TRY(make_oracle(&out->oracle, v, arena, small->graph, err));
    const sw_program program = sw_program_make(arena, &small->sharding, &small->network);
    out->program = sw_copy(arena, &program, 1, sizeof program);
    row->shrunken_mesh = sw_sharding_mesh_text(v->arena, &small->sharding);
    row->shrunken_parameters = (double)sw_graph_parameters(small->graph);
    return SW_OK;
}

/* The plan itself if that is quick; or else a shrunken one; or else the plan itself, slowly; or
 * else none, with the reason in `err`. */
static sw_status choose_subject(subject *out, sw_verified_plan *row, sw_verifier *v,
                                sw_arena *arena, const sw_plan *plan, sw_error *err)
{
    const sw_verify_effort effort = effort_of(&plan->graph, &plan->sharding);
    sw_status status = SW_EINPUT;
    for (unsigned concessions = 0;
         concessions < SW_CONCESSIONS && effort != SW_QUICK && status == SW_EINPUT; concessions++)
        status = shrink(out, row, v, arena, plan, concessions, err);
    if (status != SW_EINPUT)
        return status;
    if (effort == SW_TOO_LARGE) {
        *out = (subject){0};
        return SW_OK;
    }
    if (!v->oracle)
        SW_TRY(make_oracle(&v->oracle, v, v->arena, &plan->graph, err));
    v->done.invented = v->oracle->invented;
    *out = (subject){&plan->program, v->oracle};
    return SW_OK;
}

static sw_status check_subject(sw_verified_plan *row, sw_arena *arena, const subject *s,
                               const sw_plan *plan, bool compiles, sw_error *err)
{
    SW_TRY(sw_program_simulate(&row->numbers, arena, s->program, s->oracle, err));
    if (!compiles)
        return SW_OK;
    const sw_fused fused = sw_fuse(arena, s->program, sw_cpu_fusion(&plan->cluster));
    return sw_check_kernels(&row->kernels, arena, &fused, s->oracle, COMPILED_DEVICES, err);
}

sw_status sw_verifier_check(sw_verifier *v, const sw_plan *plan, const sw_verify_task *task,
                            sw_error *err)
{
    const char *label = task->label;
    sw_arena *scratch = sw_arena_child(v->arena);
    sw_verified_plan row = {label, sw_sharding_mesh_text(v->arena, &plan->sharding),
                            sw_program_split_share(&plan->program, scratch),
                            sw_program_split_flops_share(&plan->program, scratch),
                            plan->program.code.count};
    subject s = {0};
    SW_EACH_NODE (node, plan->graph.nodes)
        if (node->unknown_type)
            return sw_fail(err, SW_EINPUT,
                           "%s: node '%s': operator %s has %s, so it cannot be evaluated",
                           plan->source.path, node->name, node->unknown_type,
                           sw_node_is_unruled(node) ? "no rule" : "only an equation for a rule");
    SW_TRY_AT(sw_program_prove(scratch, &plan->program, err), err, "%s, on the mesh %s, is wrong",
              label, row.mesh);
    SW_TRY_AT(choose_subject(&s, &row, v, scratch, plan, err), err, "%s", plan->source.path);
    if (!s.program && task->needs_numbers)
        return sw_fail_at(
            err, SW_EINPUT,
            "%s: the layouts and the schedule are proved, but no numbers could be compared",
            plan->source.path);
    if (!s.program) {
        v->done.only_proved++;
        sw_arena_free(scratch);
        return SW_OK;
    }
    const sw_status status =
        check_subject(&row, scratch, &s, plan, task->compiles && !v->done.no_compiler, err);
    if (status == SW_EUNMET)
        return sw_fail_at(err, status, "%s, %s %s, is wrong", label,
                          row.shrunken_mesh ? "shrunken to the mesh" : "on the mesh",
                          row.shrunken_mesh ? row.shrunken_mesh : row.mesh);
    SW_PUSH(v->arena, v->done.plans, row);
    sw_arena_free(scratch);
    return status;
}
