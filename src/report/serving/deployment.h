/* deployment.h - an engine's plan as a screen, as figures, and as a file. */
#ifndef SW_REPORT_SERVING_DEPLOYMENT_H
#define SW_REPORT_SERVING_DEPLOYMENT_H

#include "serving/deployment.h"

#define SW_SERVICE_FORMAT "shardwright-service"

enum { SW_SERVICE_VERSION = 1 };

/* Fails with SW_EUNMET, and the nearest, if nothing fits or meets the limits. */
sw_status sw_write_deployment(sw_text *out, const sw_deployment_search *search, bool as_json,
                              sw_error *err);

/* The arena owns it. */
json_t *sw_deployment_document(sw_arena *arena, const sw_deployment_search *search);

/* Such a document as a web page, with each layout's throughput against its latency. */
sw_status sw_write_service_page(sw_text *out, const json_t *document, sw_error *err);

#endif
