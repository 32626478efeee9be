/* Fuzzes the `pin` option, and propagation from the pins. Each line of the input is one pin. */
/* Seeds: fuzz/seeds/pins-* */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_options *options = options_of((const char *[]){"devices", "12", "mesh", "dp=2,tp=6",
                                                      "search", "propagate", "train", NULL, NULL});
    sw_plan *plan;
    sw_error err = {0};
    char *text = input_text(data, size), *rest;
    for (char *pin = strtok_r(text, "\n", &rest); pin; pin = strtok_r(NULL, "\n", &rest))
        accepted(sw_options_set(options, "pin", pin, &err), &err);
    if (accepted(sw_plan_search(&plan, SMALL_MODEL, options, &err), &err))
        use_and_free(plan);
    free(text);
    sw_options_free(options);
    return 0;
}
