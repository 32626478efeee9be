/* Fuzzes timings files and the output of nccl-tests: what is accepted is fitted, and the fit is a
 * cluster that reads back. */
/* Seeds: fuzz/seeds/timings-* */
#include "cost/cluster.h"
#include "fuzz.h"

static sw_status read_back(sw_arena *arena, void *text, sw_error *err)
{
    json_t *root;
    sw_cluster cluster;
    SW_TRY(sw_json_parse(&root, arena, (sw_bytes){text, strlen(text)}, "the fit", err));
    return sw_cluster_from_json(&cluster, arena, root, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_options *options = options_of(
        (const char *[]){"cluster", "h100:4x8", "measured", input_file(data, size), NULL});
    sw_error err = {0};
    char *text;
    if (accepted(sw_calibrate(&text, NULL, options, &err), &err)) {
        sw_arena *arena = sw_arena_root();
        require(sw_arena_guard(arena, read_back, text, &err) == SW_OK, err.message);
        sw_arena_free(arena);
        sw_string_free(text);
    }
    sw_options_free(options);
    return 0;
}
