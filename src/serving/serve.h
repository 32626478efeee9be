/* serve.h - chooses the batch and the mesh to serve a decoder with, and finds the largest batch. */
#ifndef SW_SERVING_SERVE_H
#define SW_SERVING_SERVE_H

#include "serving/steps.h"

typedef struct {
    sw_service_request request;
    sw_service service; /* it may not fit */
    int64_t largest;    /* the largest batch that fits; or 0 */
} sw_serving;

enum { SW_LARGEST_SERVED_BATCH = 1 << 20 };

sw_status sw_serving_plan(sw_serving *out, sw_arena *arena, const char *model_path,
                          const sw_plan_options *options, const sw_serve_options *goal,
                          sw_error *err);

/* The throughput. Each prompt gives one token in its prefill, and the others in decode steps. */
double sw_tokens_a_second(const sw_service_request *request, const sw_service *service);

#endif
