/* Fuzzes the values of flags, given as lines of NAME VALUE. An input that starts with "train" is
 * planned, and any other is served. */
/* Seeds: fuzz/seeds/options-* */
#include "base/error.h"
#include "fuzz.h"

#define DECODER "examples/tiny/llama-dynamic/model.onnx"

/* None of these names a file. */
static const char *const names[] = {"cache",  "concurrency", "days",      "document",  "dtype",
                                    "for",    "host-memory", "imbalance", "itl",       "lora",
                                    "memory", "offload",     "optimizer", "prefix",    "price",
                                    "rate",   "recipe",      "seed",      "speculate", "tokens",
                                    "ttft",   "weights",     NULL};

/* A load takes seconds to simulate. Beside a batch it is parsed, and then refused. */
static const char *const to_serve[] = {"cluster",  "h100:2", "dim", "batch=2", "dim", "sequence=16",
                                       "generate", "8",      "for", "vllm",    NULL};
static const char *const to_train[] = {"cluster", "h100:2", "train", NULL, NULL};

static void set_lines(sw_options *options, char *text)
{
    char *rest;
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *value = line + strcspn(line, " ");
        sw_error err = {0};
        if (*value)
            *value++ = 0;
        if (sw_word_index(line, names) >= 0)
            accepted(sw_options_set(options, line, value, &err), &err);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *text = input_text(data, size), *screen;
    const bool trains = !strncmp(text, "train", strlen("train"));
    sw_options *options = options_of(trains ? to_train : to_serve);
    sw_plan *plan;
    sw_error err = {0};
    set_lines(options, text);
    if (trains && accepted(sw_plan_search(&plan, SMALL_MODEL, options, &err), &err))
        use_and_free(plan);
    if (!trains && accepted(sw_serve_file(&screen, DECODER, options, &err), &err))
        sw_string_free(screen);
    free(text);
    sw_options_free(options);
    return 0;
}
