/* shardwright.h - plan how to split a model across devices, and prove the plan right.
 *
 * 1. A function that can fail returns a status and, on failure, describes the cause in *err.
 *    Its result comes first, and is NULL on failure with nothing left to free.
 * 2. The library keeps no global state, and never prints or exits. Threads may share an object
 *    that they pass as const.
 * 3. Returned text is UTF-8, and is released with sw_string_free.
 * 4. A pointer may be NULL only where a comment says so, and in the functions that free.
 * 5. A function is named after its command. It reads the options that are that command's flags,
 *    and may ignore others, so one set of options can serve several calls.
 */
#ifndef SHARDWRIGHT_H
#define SHARDWRIGHT_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif
#ifdef __GNUC__
#pragma GCC visibility push(default)
#endif

/* The values are the command's exit statuses. */
typedef enum {
    SW_OK = 0,
    SW_EUNMET = 1,  /* the answer is no: nothing fits, or verification failed */
    SW_EINPUT = 2,  /* bad input or usage */
    SW_EMACHINE = 3 /* the machine failed us: memory, disk, the compiler or MPI */
} sw_status;

typedef struct {
    char message[4096]; /* cut short if need be */
} sw_error;

const char *sw_version(void);
void sw_string_free(char *string);

/* Options are the command's flags without their dashes: ("dim", "batch=8"), ("train", NULL).
 * -o, --plan, --to, --emit and --reshape are arguments of the functions instead. */
typedef struct sw_options sw_options;

sw_status sw_options_create(sw_options **out, sw_error *err);
sw_status sw_options_set(sw_options *options, const char *name, const char *value, sw_error *err);
void sw_options_free(sw_options *options);

/* Later versions may add members at the end. */
typedef struct {
    double share_done;  /* 0 where it is not known */
    double best;        /* a step's seconds, or a solution's cost; infinite until something fits */
    double lower_bound; /* 0 where none is known yet */
} sw_progress;

/* Called between the steps of a search or of sw_solve_file, on the calling thread. Returning false
 * ends it soon, as its time limit would. `report` may be NULL. */
typedef bool sw_progress_fn(void *context, const sw_progress *progress);
void sw_options_on_progress(sw_options *options, sw_progress_fn *report, void *context);

/* A model that is put together operator by operator, and saved as ONNX for the functions below.
 * Tensors go by name, and lists are separated by commas. A refused call changes nothing. */
typedef struct sw_model sw_model;

sw_status sw_model_create(sw_model **out, sw_error *err);
void sw_model_free(sw_model *model);

/* As in ("parameter", "fc.weight", "f32", "768,3072"); the other kinds are "input" and "constant".
 * `elements`, in row-major order, are copied. An input has NULL, and so may a parameter. */
sw_status sw_model_add_tensor(sw_model *model, const char *kind, const char *name,
                              const char *dtype, const char *shape, const void *elements,
                              sw_error *err);

/* As in ("TopK", "values,positions", "scores", "k=5 axis=1"). Later results may be left out, and
 * `inputs` and `settings` may be NULL. */
sw_status sw_model_add_operator(sw_model *model, const char *type, const char *results,
                                const char *inputs, const char *settings, sw_error *err);

/* Replaces `path` whole, or leaves it as it was. */
sw_status sw_model_save(const sw_model *model, const char *outputs, const char *path,
                        sw_error *err);

/* Describes the operators whose names match `glob`, or all if it is NULL. */
sw_status sw_ops(char **out, const char *glob, sw_error *err);

/* A priced plan. It owns its model and its cluster. */
typedef struct sw_plan sw_plan;

/* SW_EUNMET if nothing fits; the message then says what would. */
sw_status sw_plan_search(sw_plan **out, const char *model_path, const sw_options *options,
                         sw_error *err);

/* Reads a plan file and prices it. With a NULL `model_path`, the model is the one that the file
 * names. `options` may be NULL; sizes, loss or training given there must agree with the file. */
sw_status sw_plan_load(sw_plan **out, const char *path, const char *model_path,
                       const sw_options *options, sw_error *err);

/* The same, but the options may give other sizes, and a cluster with another number of devices.
 * The mesh's first axis takes that change. */
sw_status sw_plan_price(sw_plan **out, const char *path, const char *model_path,
                        const sw_options *options, sw_error *err);

/* Replaces `path` whole, or leaves it as it was. */
sw_status sw_plan_save(const sw_plan *plan, const char *path, sw_error *err);
void sw_plan_free(sw_plan *plan);

/* Writes the plan for another tool, replacing `path` likewise. The targets are those of the
 * command's `export --to`; "html" is the report. A plan that the target cannot express is refused.
 */
sw_status sw_plan_export(const sw_plan *plan, const char *target, const char *path, sw_error *err);

/* One screen for people; or with the option "json", one JSON object. `options` may be NULL, here
 * and in the next two. */
sw_status sw_plan_summary(char **out, const sw_plan *plan, const sw_options *options,
                          sw_error *err);

/* Layouts and collectives of the operators that match `glob`, or of all if it is NULL. */
sw_status sw_plan_explain(char **out, const sw_plan *plan, const char *glob,
                          const sw_options *options, sw_error *err);

/* Proves the plan's program, and runs it on simulated devices beside the unsplit model, under the
 * options "seed", "inputs" and "expect". SW_EUNMET names what is wrong first. */
sw_status sw_plan_verify(char **out, const sw_plan *plan, const sw_options *options, sw_error *err);

/* The fused kernels, each with its operators. Unless `folder` is NULL, also writes them there as C.
 */
sw_status sw_plan_kernels(char **out, const sw_plan *plan, const char *folder, sw_error *err);

/* The same for a target: "c", which NULL stands for, or "triton". */
sw_status sw_plan_kernels_for(char **out, const sw_plan *plan, const char *target,
                              const char *folder, sw_error *err);

/* Verifies the best plan and several random ones on the options' cluster. */
sw_status sw_verify_file(char **out, const char *model_path, const sw_options *options,
                         sw_error *err);

/* Plans a decoder's service: a static batch, or an engine under a load, whose file the option
 * "output" names. SW_EUNMET if nothing fits or meets the limits. With the option "json", the text
 * is one JSON object. */
sw_status sw_serve_file(char **out, const char *model_path, const sw_options *options,
                        sw_error *err);

/* Exports the file of a plan, or of a service, as sw_plan_export does. A service's targets are its
 * engine and "html". */
sw_status sw_export_file(const char *plan_path, const char *target, const char *path,
                         sw_error *err);

/* Plans on ever more of the options' cluster. SW_EUNMET if nothing fits; "json" is as above. */
sw_status sw_sweep_file(char **out, const char *model_path, const sw_options *options,
                        sw_error *err);

/* The route between two layouts and its cost. Shapes are written "8,1024"; `to_shape` is NULL
 * unless the route crosses a reshape. The options give the mesh, cluster and dtype. */
sw_status sw_reshard(char **out, const char *shape, const char *from, const char *to_shape,
                     const char *to, const sw_options *options, sw_error *err);

/* Runs a model on CPUs, on one device if `plan_path` is NULL. Under mpirun or srun every rank makes
 * the call and gets the same status, but all except one get an empty text or message. MPI is
 * initialised and finalised, unless the caller has initialised it; if that was for a single thread,
 * the kernels use one. After a failure of the machine, exit without MPI_Finalize: the launcher then
 * stops the other ranks. Without a launcher, the ranks are started from the shardwright command
 * that was installed with the library. */
sw_status sw_run_file(char **out, const char *model_path, const char *plan_path,
                      const sw_options *options, sw_error *err);

/* Measures this machine, or those of the ranks as above, and writes a cluster file. With the
 * option "measured" or "step", it fits a cluster to those timings instead. With a NULL `path`, the
 * text is the file's. */
sw_status sw_calibrate(char **out, const char *path, const sw_options *options, sw_error *err);

/* Solves a problem in the format of the IOPDDL contest. SW_EUNMET if it is infeasible, or if
 * reading it was cut short. */
sw_status sw_solve_file(char **out, const char *path, const sw_options *options, sw_error *err);

#ifdef __GNUC__
#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif

#endif
