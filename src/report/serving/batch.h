/* batch.h - a decoder's latency, throughput and memory, as a screen or as JSON. */
#ifndef SW_REPORT_SERVING_BATCH_H
#define SW_REPORT_SERVING_BATCH_H

#include "serving/serve.h"

/* SW_EUNMET if the batch does not fit. */
sw_status sw_write_serving(sw_text *out, const sw_serving *serving, bool as_json, sw_error *err);

#endif
