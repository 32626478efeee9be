/* Fuzzes plan files: one that loads can be described and exported. */
/* Seeds: tests/data/plan-v1*.json */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_plan *plan;
    sw_error err = {0};
    if (accepted(sw_plan_load(&plan, input_file(data, size), SMALL_MODEL, NULL, &err), &err))
        use_and_free(plan);
    return 0;
}
