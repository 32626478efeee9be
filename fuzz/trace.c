/* Fuzzes traces of requests: one that is accepted is in order, from 0, with lengths in range. */
/* Seeds: examples/trace.csv fuzz/seeds/trace.jsonl */
#include <math.h>

#include "fuzz.h"
#include "serving/trace.h"

static sw_status read_trace(sw_arena *arena, void *path, sw_error *err)
{
    sw_trace trace;
    SW_TRY(sw_trace_read(&trace, arena, path, err));
    for (int i = 0; i < trace.requests.count; i++) {
        const sw_served_request *at = &trace.requests.at[i];
        require(isfinite(at->arrival) && (i ? at->arrival >= at[-1].arrival : at->arrival == 0),
                "a time is out of order");
        require(at->prompt >= 1 && at->output >= 1 &&
                    SW_MAX(at->prompt, at->output) <= SW_MOST_TOKENS,
                "a length is out of range");
    }
    return SW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    accepted(sw_arena_guard(arena, read_trace, (void *)input_file(data, size), &err), &err);
    sw_arena_free(arena);
    return 0;
}
