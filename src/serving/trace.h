/* trace.h - reads a trace of requests, in CSV or JSON Lines. docs/guides/serving.md has the form.
 */
#ifndef SW_SERVING_TRACE_H
#define SW_SERVING_TRACE_H

#include "base/text.h"
#include "serving/batching.h"

enum { SW_MOST_TRACED = 20000000, SW_MOST_TOKENS = 100000000 };

/* With times, the requests are in their order, from 0. */
typedef struct {
    SW_VEC(sw_served_request) requests;
    bool has_times;
} sw_trace;

sw_status sw_trace_read(sw_trace *out, sw_arena *arena, const char *path, sw_error *err);

#endif
