#include "import/usual.h"

#include <inttypes.h>
#include <string.h>

/* A step has so many tokens for each device, up to the 16M with which Llama 3 405B was trained. */
enum { DEVICE_TOKENS = 8192, MOST_TOKENS = 1 << 24, DEVICE_SAMPLES = 32 };

static int64_t bound_size(const sw_bindings *dims, const char *name)
{
    for (int i = 0; name && i < dims->count; i++)
        if (!strcmp(dims->at[i].name, name))
            return dims->at[i].size;
    return 0;
}

static void bind(sw_job *job, sw_strings *flags, sw_arena *arena, sw_binding size)
{
    SW_PUSH(arena, job->dims, size);
    SW_PUSH(arena, *flags,
            sw_format(arena, "--dim %s=%" PRId64, sw_shell_word(arena, size.name), size.size));
}

static void assume_training(sw_job *job, sw_strings *flags, sw_arena *arena,
                            const sw_usual_job *usual, sw_dtype dtype)
{
    if (!job->dtype && dtype) {
        job->dtype = dtype;
        SW_PUSH(arena, *flags, sw_format(arena, "--dtype %s", sw_dtype_name(dtype)));
    }
    if (!job->train) {
        job->train = true;
        SW_PUSH(arena, *flags, "--train");
    }
    if (!job->loss && usual->gives_logits) {
        job->loss = "cross-entropy";
        SW_PUSH(arena, *flags, "--loss cross-entropy");
    }
}

const char *sw_assume_usual(sw_job *job, sw_arena *arena, const sw_model_source *source,
                            int devices, sw_dtype dtype)
{
    const char *batch = sw_source_size_name(source, 0);
    sw_usual_job usual = {0};
    sw_strings flags = {0};
    if (!batch || !source->format->usual_job(&usual, arena, source->model))
        return NULL;
    const char *sequence = sw_source_size_name(source, 1);
    const bool has_batch = bound_size(&job->dims, batch);
    const int64_t given = bound_size(&job->dims, sequence),
                  length = given ? given : SW_MAX(bound_size(&usual.sizes, sequence), usual.length),
                  tokens = SW_MIN((int64_t)devices * DEVICE_TOKENS, MOST_TOKENS),
                  samples = length > 0 ? tokens / length : (int64_t)devices * DEVICE_SAMPLES;
    if (!has_batch)
        bind(job, &flags, arena, (sw_binding){batch, SW_MAX(samples, 1)});
    for (int i = 0; i < usual.sizes.count; i++)
        if (!bound_size(&job->dims, usual.sizes.at[i].name))
            bind(job, &flags, arena, usual.sizes.at[i]);
    if (!has_batch)
        assume_training(job, &flags, arena, &usual, dtype);
    return flags.count ? sw_join(arena, &flags, " ") : NULL;
}
