/* fuzz.h - what the libFuzzer targets share. They run in the repository's root. */
#ifndef SW_FUZZ_H
#define SW_FUZZ_H

#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shardwright.h"

#define SMALL_MODEL "examples/tiny/mlp/model.onnx"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds, const char *what)
{
    if (!holds) {
        (void)fprintf(stderr, "%s\n", what);
        abort();
    }
}

/* Any input may be refused, but with a message, and never as a failure of the machine. */
static inline bool accepted(sw_status status, const sw_error *err)
{
    require(status != SW_EMACHINE, err->message);
    require(status == SW_OK || *err->message, "a refusal has no message");
    return status == SW_OK;
}

/* A file in memory that holds the input until the next call, and that goes with the process. */
static inline const char *input_file(const uint8_t *data, size_t size)
{
    static int file = -1;
    static char path[32];
    if (file < 0) {
        (void)snprintf(path, sizeof path, "/shardwright-%d", (int)getpid());
        file = shm_open(path, O_RDWR | O_CREAT | O_EXCL, 0600);
        require(file >= 0 && !shm_unlink(path), "cannot make a file for the input");
        (void)snprintf(path, sizeof path, "/dev/fd/%d", file);
    }
    require(!ftruncate(file, (off_t)size) && pwrite(file, data, size, 0) == (ssize_t)size,
            "cannot write the input");
    return path;
}

/* The input as a string, which the caller frees. */
static inline char *input_text(const uint8_t *data, size_t size)
{
    char *text = calloc(size + 1, 1);
    require(text != NULL, "out of memory");
    return memcpy(text, data, size);
}

/* Options from names and values in turn, up to a NULL name. */
static inline sw_options *options_of(const char *const *pairs)
{
    sw_options *options;
    sw_error err = {0};
    require(sw_options_create(&options, &err) == SW_OK, err.message);
    for (; *pairs; pairs += 2)
        require(sw_options_set(options, pairs[0], pairs[1], &err) == SW_OK, err.message);
    return options;
}

/* Whatever is accepted as a plan can be described and exported. */
static inline void use_and_free(sw_plan *plan)
{
    static const char *const targets[] = {
        "html",     "trace",      "mindspore", "torch",      "transformers",  "jax",
        "megatron", "torchtitan", "deepspeed", "accelerate", "torch-program", NULL};
    sw_error err = {0};
    char *text;
    require(sw_plan_summary(&text, plan, NULL, &err) == SW_OK, err.message);
    sw_string_free(text);
    for (const char *const *target = targets; *target; target++)
        accepted(sw_plan_export(plan, *target, "/dev/null", &err), &err);
    sw_plan_free(plan);
}

#endif
