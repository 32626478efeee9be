/* engines.h - a service's file as a shell script that launches its engine, or as a web page.
 *
 * A script takes the model's name as its argument, so it holds only numbers and our own words.
 */
#ifndef SW_EXPORT_ENGINES_H
#define SW_EXPORT_ENGINES_H

#include "base/json.h"

bool sw_is_service(const json_t *document);
sw_status sw_export_service(sw_text *out, const json_t *document, const char *target,
                            sw_error *err);

#endif
