/* A public function that fails, or runs out of memory anywhere, leaves nothing to free. */
#include <errno.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jansson.h>

#include "support/check.h"

/* The linker sends the library's allocations here. */
static struct {
    long made, held, failing;
} heap;

void *real_calloc(size_t count, size_t size) __asm__("__real_calloc");
void *real_realloc(void *old, size_t size) __asm__("__real_realloc");
int real_memalign(void **out, size_t align, size_t size) __asm__("__real_posix_memalign");
void real_free(void *block) __asm__("__real_free");
void *counted_calloc(size_t count, size_t size) __asm__("__wrap_calloc");
void *counted_malloc(size_t size) __asm__("__wrap_malloc");
void *counted_realloc(void *old, size_t size) __asm__("__wrap_realloc");
int counted_memalign(void **out, size_t align, size_t size) __asm__("__wrap_posix_memalign");
char *counted_strdup(const char *text) __asm__("__wrap_strdup");
void counted_free(void *block) __asm__("__wrap_free");

void *counted_calloc(size_t count, size_t size)
{
    if (++heap.made == heap.failing)
        return NULL;
    heap.held++;
    return real_calloc(count, size);
}

void *counted_malloc(size_t size)
{
    return counted_calloc(1, size);
}

void *counted_realloc(void *old, size_t size)
{
    return !old                          ? counted_malloc(size)
           : ++heap.made == heap.failing ? NULL
                                         : real_realloc(old, size);
}

int counted_memalign(void **out, size_t align, size_t size)
{
    if (++heap.made == heap.failing)
        return ENOMEM;
    heap.held++;
    return real_memalign(out, align, size);
}

char *counted_strdup(const char *text)
{
    char *copy = counted_malloc(strlen(text) + 1);
    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

void counted_free(void *block)
{
    heap.held -= block != NULL;
    real_free(block);
}

/* Jansson's parser takes a failed allocation for bad syntax, so its own are only counted. */
static void *unfailing_malloc(size_t size)
{
    heap.held++;
    return real_calloc(1, size);
}

#define MODEL "examples/tiny/mlp/model.onnx"
#define DECODER "examples/tiny/llama-dynamic/model.onnx"
#define PLAN "tests/data/plan-v1.json"
#define PINNED "cluster=cpu:2 mesh=tp=2 pin=0.weight=tp,_"

/* From "NAME=VALUE NAME ...". */
static sw_status make_options(sw_options **out, const char *settings, sw_error *err)
{
    char words[256], *rest;
    (void)snprintf(words, sizeof words, "%s", settings);
    sw_status status = sw_options_create(out, err);
    for (char *name = strtok_r(words, " ", &rest); name && status == SW_OK;
         name = strtok_r(NULL, " ", &rest)) {
        char *equals = strchr(name, '=');
        if (equals)
            *equals = 0;
        status = sw_options_set(*out, name, equals ? equals + 1 : NULL, err);
    }
    return status;
}

/* Results start as rubbish, which a failure must clear. */
typedef struct {
    const sw_options *options;
    const sw_plan *given;
    const char *folder, *target;
    sw_plan *plan;
    char *text;
    sw_error *err;
} call;

static sw_status set_options(call *c)
{
    sw_options *options = (sw_options *)c;
    sw_status status =
        make_options(&options, PINNED " dim=batch=8 train freeze=* threads=2", c->err);
    sw_options_free(options);
    return status;
}

static sw_status build_model(call *c)
{
    sw_model *model = (sw_model *)c;
    sw_status status = sw_model_create(&model, c->err);
    if (status == SW_OK)
        status = sw_model_add_tensor(model, "parameter", "w", "f32", "2", (float[]){1, 2}, c->err);
    if (status == SW_OK)
        status = sw_model_add_tensor(model, "input", "x", "f32", "3,2", NULL, c->err);
    if (status == SW_OK)
        status = sw_model_add_operator(model, "Add", "y", "x,w", NULL, c->err);
    if (status == SW_OK)
        status = sw_model_save(model, "y", "/dev/null", c->err);
    sw_model_free(model);
    return status;
}

#define CALL(name, function, ...)                                                                  \
    static sw_status name(call *c)                                                                 \
    {                                                                                              \
        return function(__VA_ARGS__, c->err);                                                      \
    }
CALL(search, sw_plan_search, &c->plan, MODEL, c->options)
CALL(load, sw_plan_load, &c->plan, PLAN, NULL, NULL)
CALL(estimate, sw_plan_price, &c->plan, PLAN, NULL, c->options)
CALL(save, sw_plan_save, c->given, "/dev/null")
CALL(export, sw_plan_export, c->given, c->target, "/dev/null")
CALL(summary, sw_plan_summary, &c->text, c->given, c->options)
CALL(explain, sw_plan_explain, &c->text, c->given, NULL, c->options)
CALL(kernels, sw_plan_kernels, &c->text, c->given, c->folder)
CALL(triton_kernels, sw_plan_kernels_for, &c->text, c->given, "triton", c->folder)
CALL(verify_plan, sw_plan_verify, &c->text, c->given, c->options)
CALL(verify, sw_verify_file, &c->text, MODEL, c->options)
CALL(serve, sw_serve_file, &c->text, DECODER, c->options)
CALL(export_file, sw_export_file, "tests/data/service-v1.json", c->target, "/dev/null")
CALL(sweep, sw_sweep_file, &c->text, MODEL, c->options)
CALL(run, sw_run_file, &c->text, MODEL, NULL, c->options)
CALL(calibrate, sw_calibrate, &c->text, NULL, c->options)
CALL(solve, sw_solve_file, &c->text, "tests/data/problem.json", c->options)
CALL(reshard, sw_reshard, &c->text, "8,8", "tp,_", "64", "_", c->options)
CALL(operators, sw_ops, &c->text, "Top*")

typedef struct {
    sw_status (*make)(call *c);
    enum { NOTHING, A_PLAN, TEXT } result;
    const char *settings;
    int tries;          /* spread over its allocations, unless SW_EVERY_ALLOCATION is set */
    const char *target; /* of an export */
    sw_status status;
    bool may_settle; /* for the best answer so far */
    bool is_slow;    /* so that only its first allocations fail */
} row;

static const row rows[] = {
    {set_options, NOTHING, "", 60},
    {build_model, NOTHING, "", 60},
    {search, A_PLAN, PINNED, 60},
    {search, A_PLAN, PINNED " memory=100KiB", 15, .status = SW_EUNMET},
    {search, A_PLAN, "cluster=cpu:2 train search=recursive", 10},
    {search, A_PLAN, PINNED " search=propagate", 10},
    {search, A_PLAN, "cluster=cpu:2 train recipe=pp=2", 3},
    {search, A_PLAN, PINNED " for=torch", 10},
    {load, A_PLAN, "", 60},
    {estimate, A_PLAN, "cluster=h100:8", 20},
    {save, NOTHING, "", 60},
    {export, NOTHING, "", 20, "iopddl"},
    {export, NOTHING, "", 20, "html"},
    {export, NOTHING, "", 10, "torch"},
    {export, NOTHING, "", 10, "jax"},
    {export, NOTHING, "", 20, "trace"},
    {export, NOTHING, "", 20, "onnx"},
    {export, NOTHING, "", 20, "mindspore"},
    {summary, TEXT, "", 60},
    {summary, TEXT, "json", 60},
    {explain, TEXT, "", 60},
    {explain, TEXT, "rounds", 20},
    {kernels, TEXT, "", 20},
    {triton_kernels, TEXT, "", 20},
    {verify_plan, TEXT, "", 10},
    {verify, TEXT, "devices=2", 3},
    {serve, TEXT, "cluster=cpu:1 memory=2MiB dim=sequence=4 generate=2", 3},
    {serve, TEXT, "cluster=cpu:2 dim=sequence=4 generate=2 rate=1 output=/dev/null", 5},
    {export_file, NOTHING, "", 10, "vllm"},
    {export_file, NOTHING, "", 10, "html"},
    {sweep, TEXT, "cluster=cpu:2", 10},
    {run, TEXT, "inputs=examples/tiny/mlp/test_data_set_0 threads=1", 10},
    {calibrate, TEXT, "threads=1", 3, .is_slow = true},
    {solve, TEXT, "", 60, .may_settle = true},
    {reshard, TEXT, PINNED, 60},
    {operators, TEXT, "", 20},
};

static sw_status attempt(const row *r, call c, long failing)
{
    const long held = heap.held;
    c.plan = r->result == A_PLAN ? (sw_plan *)&c : NULL;
    c.text = r->result == TEXT ? (char *)&c : NULL;
    heap.made = 0;
    heap.failing = failing;
    sw_status status = r->make(&c);
    heap.failing = 0;
    assert_int_equal(c.plan || c.text, status == SW_OK && r->result != NOTHING);
    sw_plan_free(c.plan);
    sw_string_free(c.text);
    if (heap.held != held)
        fail_msg("row %td leaks when allocation %ld fails", r - rows, failing);
    return status;
}

static void exhaust(const row *r, const sw_plan *plan, const char *folder)
{
    const bool fails_each = getenv("SW_EVERY_ALLOCATION"); /* NOLINT(concurrency-mt-unsafe) */
    sw_error err;
    sw_options *options;
    CHECK_OK(make_options(&options, r->settings, &err));
    CHECK_OK(sw_options_set(options, "outputs", folder, &err));
    const call c = {options, plan, folder, r->target, .err = &err};
    /* A first run may fill the compile cache. */
    const bool compiles = r->make == run || r->make == verify || r->make == verify_plan;
    for (int i = compiles ? 0 : 1; i < 2 && (fails_each || !r->is_slow); i++)
        CHECK_FAILS(attempt(r, c, 0), r->status, "Any one of these fits");
    const long needed = fails_each || !r->is_slow ? heap.made : r->tries,
               step = fails_each ? 1 : (needed + r->tries - 1) / r->tries;
    assert_true(needed > 0);
    for (long failing = needed; failing > 0; failing -= step) {
        const sw_status status = attempt(r, c, failing);
        if (status == SW_OK ? !r->may_settle
                            : status != SW_EMACHINE || !strstr(err.message, "out of memory"))
            fail_msg("row %td hides that allocation %ld failed", r - rows, failing);
    }
    sw_options_free(options);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place)
{
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void running_out_of_memory_leaves_nothing_to_free(void **state)
{
    char folder[] = "/tmp/shardwright-test-XXXXXX";
    sw_error err;
    sw_options *options;
    sw_plan *plan;
    (void)state;
    assert_non_null(mkdtemp(folder));
    CHECK_OK(make_options(&options, PINNED " for=torch", &err));
    CHECK_OK(sw_plan_search(&plan, MODEL, options, &err));
    for (const row *r = rows; r < rows + SW_COUNT(rows); r++)
        exhaust(r, plan, folder);
    sw_plan_free(plan);
    sw_options_free(options);
    /* NOLINTNEXTLINE(concurrency-mt-unsafe) */
    assert_int_equal(nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS), 0);
}

static bool give_up(void *context, const sw_progress *progress)
{
    assert_true(progress->share_done <= 1 && progress->best > progress->lower_bound);
    ++*(int *)context;
    return false;
}

static bool go_on(void *context, const sw_progress *progress)
{
    return !give_up(context, progress);
}

static void the_progress_callback_can_end_a_search(void **state)
{
    sw_error err;
    sw_options *options;
    int steps[2] = {0};
    (void)state;
    CHECK_OK(make_options(&options, "cluster=cpu:8 train", &err));
    for (int i = 0; i < 2; i++) {
        sw_plan *plan;
        sw_options_on_progress(options, i ? go_on : give_up, &steps[i]);
        CHECK_OK(sw_plan_search(&plan, MODEL, options, &err));
        sw_plan_free(plan);
    }
    assert_in_range(steps[0], 1, steps[1] / 2);
    sw_options_free(options);
}

static void bad_input_leaves_nothing_to_free(void **state)
{
    sw_error err;
    sw_options *options;
    sw_plan *plan;
    char *text;
    long held = heap.held;
    (void)state;
    CHECK_OK(make_options(&options, PINNED, &err));
    CHECK_FAILS(sw_options_set(options, "clustre", "cpu:2", &err), SW_EINPUT, "cluster");
    CHECK_FAILS(sw_options_set(options, "train", "yes", &err), SW_EINPUT, "takes no value");
    CHECK_FAILS(sw_plan_search(&plan, PLAN, options, &err), SW_EINPUT, "not an ONNX model");
    assert_null(plan);
    CHECK_FAILS(sw_plan_load(&plan, PLAN, "examples/tiny/dlrm/model.onnx", NULL, &err), SW_EINPUT,
                "another model");
    assert_null(plan);
    CHECK_FAILS(sw_verify_file(&text, "absent.onnx", options, &err), SW_EINPUT, "absent.onnx");
    assert_null(text);
    sw_options_free(options);
    assert_int_equal(heap.held, held);
}

static void a_plan_outlives_its_options(void **state)
{
    sw_error err;
    sw_options *options;
    sw_plan *plan;
    char *text;
    (void)state;
    CHECK_OK(make_options(&options, PINNED, &err));
    CHECK_OK(sw_plan_search(&plan, MODEL, options, &err));
    sw_options_free(options);
    CHECK_OK(sw_plan_summary(&text, plan, NULL, &err));
    assert_non_null(strstr(text, "Mesh tp=2 on 2 cpu"));
    sw_string_free(text);
    sw_plan_free(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(running_out_of_memory_leaves_nothing_to_free),
        cmocka_unit_test(the_progress_callback_can_end_a_search),
        cmocka_unit_test(bad_input_leaves_nothing_to_free),
        cmocka_unit_test(a_plan_outlives_its_options),
    };
    json_set_alloc_funcs(unfailing_malloc, counted_free);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
