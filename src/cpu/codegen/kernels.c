/* Compiles a fused program's kernels, binds their arguments, and launches them. */
#include "cpu/codegen/kernels.h"

#include <inttypes.h>
#include <string.h>

#include "cpu/codegen/source.h"
#include "cpu/codegen/toolchain.h"

/* Translation units compile in parallel, but each parses the preamble again. */
enum { KERNELS_A_UNIT = 24, WORKSPACE_ALIGNMENT = 64 };

typedef struct {
    sw_kernel_fn *run;
    sw_workspace_fn *measure; /* or NULL */
    sw_kernel_call call;
    sw_source_code *code;
    void **data; /* call.data, writable */
} launch;

struct sw_kernels {
    const sw_fused *fused;
    sw_library *library;
    launch *launch; /* by task */
    sw_fault *fault;
    size_t workspace;
    sw_arena *workspace_arena;
    void *const *addresses;
    int threads;
    sw_any_fn *share;
};

static sw_strings write_units(sw_arena *arena, const sw_sources *sources)
{
    sw_strings units = {0};
    const int count = sources->first_task.count,
              unit_count = SW_MAX(1, (count + KERNELS_A_UNIT - 1) / KERNELS_A_UNIT);
    for (int unit = 0; unit < unit_count; unit++) {
        sw_text text = {.arena = arena};
        sw_text_add(&text, SW_UNIT_PREAMBLE);
        for (int function = unit; function < count; function += unit_count)
            sw_write_kernel(&text, &sources->code[sources->first_task.at[function]], function);
        SW_PUSH(arena, units, sw_text_string(&text));
    }
    return units;
}

static sw_status find_function(sw_any_fn **out, const sw_kernels *kernels, const char *name,
                               sw_error *err)
{
    *out = sw_library_function(kernels->library, name);
    return *out ? SW_OK : sw_fail(err, SW_EMACHINE, "the compiled kernels lack %s", name);
}

static void fill_addresses(const launch *l, void *const *addresses)
{
    sw_routine_args *routine_args = &l->code->routine_args;
    for (int i = 0; i < l->code->buffers.count; i++)
        l->data[i] = addresses[l->code->buffers.at[i]];
    for (int t = 0; l->code->routine && t < SW_NEST_TENSORS; t++)
        routine_args->nest.tensor[t].data =
            routine_args->buffer[t] == SW_NONE ? NULL : addresses[routine_args->buffer[t]];
}

static sw_status prepare(launch *out, sw_kernels *kernels, sw_arena *arena, sw_source_code *code,
                         int function, int threads, sw_error *err)
{
    void **data = SW_NEW(arena, void *, code->buffers.count);
    sw_any_fn *run, *measure = NULL;
    SW_TRY(find_function(&run, kernels, sw_format(arena, "kernel_%d", function), err));
    if (code->routine)
        SW_TRY(find_function(&measure, kernels, sw_format(arena, "kernel_%d_workspace", function),
                             err));
    *out = (launch){(sw_kernel_fn *)run,
                    (sw_workspace_fn *)measure,
                    {data, code->numbers.at, code->constants.at, code->spans.at,
                     &code->routine_args.nest, kernels->fault, NULL, threads},
                    code,
                    data};
    fill_addresses(out, kernels->addresses);
    return SW_OK;
}

static size_t workspace_of(const launch *l)
{
    const int copies = SW_MIN(l->call.threads, l->code->most_copies);
    return l->measure ? l->measure(l->call.nest, l->call.threads)
                      : (size_t)SW_MAX(copies - 1, 0) * l->code->copy_bytes;
}

/* Allocates the one workspace that all kernels share. A matmul's need depends on whether its
 * weights are prepacked. */
static void share_workspace(sw_kernels *kernels, sw_arena *arena)
{
    launch *end = kernels->launch + kernels->fused->tasks.count;
    sw_arena_free(kernels->workspace_arena);
    kernels->workspace_arena = sw_arena_child(arena);
    kernels->workspace = 0;
    for (const launch *l = kernels->launch; l < end; l++) {
        const size_t bytes = l->code ? workspace_of(l) : 0;
        kernels->workspace = SW_MAX(kernels->workspace, bytes);
    }
    char *workspace =
        sw_alloc(kernels->workspace_arena, kernels->workspace + WORKSPACE_ALIGNMENT, 1);
    workspace += -(uintptr_t)workspace % WORKSPACE_ALIGNMENT;
    for (launch *l = kernels->launch; l < end; l++)
        l->call.workspace = workspace;
}

/* By buffer, how many kernel references and instructions use it, not counting its load. */
static const int *count_uses(sw_arena *arena, const sw_fused *fused)
{
    int *uses = SW_NEW(arena, int, fused->buffers.count);
    for (const sw_task *task = fused->tasks.at; task < fused->tasks.at + fused->tasks.count;
         task++) {
        const sw_instruction *instruction = task->instruction;
        for (int i = 0; instruction && instruction->opcode != SW_LOAD && i < instruction->use_count;
             i++)
            if (fused->buffer_of[instruction->use[i].value] != SW_NONE)
                uses[fused->buffer_of[instruction->use[i].value]]++;
        for (int m = 0; task->kernel && m < task->kernel->member_count; m++) {
            const sw_primitive *p = task->kernel->member[m].primitive;
            for (int i = 0; i < p->statement->ref_count; i++)
                if (p->tensor[i] && p->tensor[i]->buffer != SW_NONE)
                    uses[p->tensor[i]->buffer]++;
        }
    }
    return uses;
}

static bool never_changes(const sw_fused *fused, const sw_buffer *buffer)
{
    const sw_node *node = buffer->value->node;
    return buffer->is_resident && buffer->value->part == SW_VALUE && !node->is_output &&
           (node->kind == SW_CONSTANT || node->kind == SW_PARAMETER) &&
           !sw_node_is_trained(fused->program->sharding->sgraph->graph, node);
}

static void pack_right(sw_nest *nest, sw_pack_fn *pack, sw_arena *arena)
{
    sw_arena *scratch = sw_arena_child(arena);
    float *packed = SW_NEW(scratch, float, nest->tensor[1].count);
    nest->tensor[1].is_packed = pack(nest, packed);
    if (nest->tensor[1].is_packed)
        memcpy(nest->tensor[1].data, packed, (size_t)nest->tensor[1].count * sizeof *packed);
    sw_arena_free(scratch);
}

void sw_kernels_pack_weights(sw_kernels *kernels, sw_arena *arena)
{
    const sw_fused *fused = kernels->fused;
    const int *uses = count_uses(arena, fused);
    for (int task = 0; task < fused->tasks.count; task++) {
        const char *routine =
            kernels->launch[task].run ? kernels->launch[task].code->routine : NULL;
        sw_any_fn *pack =
            routine ? sw_library_function(kernels->library, sw_format(arena, "%s_pack", routine))
                    : NULL;
        if (!pack)
            continue;
        sw_routine_args *d = &kernels->launch[task].code->routine_args;
        if (uses[d->buffer[1]] == 1 && d->nest.tensor[1].element == SW_ELEMENT_F32 &&
            never_changes(fused, &fused->buffers.at[d->buffer[1]]))
            pack_right(&d->nest, (sw_pack_fn *)pack, arena);
    }
    share_workspace(kernels, arena);
}

sw_status sw_kernels_make(sw_kernels **out, sw_arena *arena, const sw_fused *fused, int stage,
                          int device, void *const *addresses, int threads, sw_error *err)
{
    sw_kernels *kernels = SW_NEW(arena, sw_kernels, 1);
    sw_sources sources;
    *out = NULL;
    *kernels = (sw_kernels){fused,
                            NULL,
                            SW_NEW(arena, launch, fused->tasks.count),
                            SW_NEW(arena, sw_fault, 1),
                            .addresses = addresses,
                            threads};
    SW_TRY(sw_fused_sources(&sources, arena, fused, device, err));
    sw_strings units = write_units(arena, &sources);
    SW_TRY(sw_library_load(&kernels->library, arena, &units, err));
    for (int task = 0; task < fused->tasks.count; task++)
        if (sources.function[task] != SW_NONE &&
            (stage == SW_NONE || sw_chunk_stage(&fused->program->sharding->pipeline,
                                                fused->tasks.at[task].chunk) == stage))
            SW_TRY(prepare(&kernels->launch[task], kernels, arena, &sources.code[task],
                           sources.function[task], threads, err));
    SW_TRY(find_function(&kernels->share, kernels, "sw_share", err));
    share_workspace(kernels, arena);
    *out = kernels;
    return SW_OK;
}

void sw_kernels_bind(sw_kernels *kernels, void *const *addresses)
{
    kernels->addresses = addresses;
}

sw_status sw_kernels_launch(const sw_kernels *kernels, int task, sw_error *err)
{
    sw_fault *fault = kernels->fault;
    fault->happened = 0;
    fill_addresses(&kernels->launch[task], kernels->addresses);
    kernels->launch[task].run(&kernels->launch[task].call);
    if (!fault->happened)
        return SW_OK;
    const sw_node *node =
        kernels->fused->tasks.at[task].kernel->member[fault->site].primitive->frame->node;
    return sw_fail(err, SW_EINPUT,
                   "node '%s' (%s): index %.0f is out of range for a size of %" PRId64, node->name,
                   node->op->name, fault->index, fault->bound);
}

const sw_routine_args *sw_kernels_arguments(const sw_kernels *kernels, int task)
{
    fill_addresses(&kernels->launch[task], kernels->addresses);
    return &kernels->launch[task].code->routine_args;
}

void sw_kernels_call(const sw_kernels *kernels, int task, const sw_nest *nest)
{
    sw_kernel_call call = kernels->launch[task].call;
    call.nest = nest;
    kernels->launch[task].run(&call);
}

void sw_kernels_parallel_for(const sw_kernels *kernels, int64_t tasks, sw_task_fn *run,
                             const void *context)
{
    ((sw_share_fn *)kernels->share)(kernels->threads, tasks, run, context);
}

size_t sw_kernels_workspace(const sw_kernels *kernels)
{
    return kernels->workspace;
}

int sw_kernels_compiled(const sw_kernels *kernels)
{
    return sw_library_compiled(kernels->library);
}
