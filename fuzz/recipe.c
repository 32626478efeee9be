/* Fuzzes the text of the `recipe` option, and the search under a recipe that is accepted. */
/* Seeds: fuzz/seeds/recipe-* */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_options *options = options_of((const char *[]){"cluster", "a100:2x2", "train", NULL, NULL});
    sw_plan *plan;
    sw_error err = {0};
    char *text = input_text(data, size);
    if (accepted(sw_options_set(options, "recipe", text, &err), &err) &&
        accepted(sw_plan_search(&plan, SMALL_MODEL, options, &err), &err))
        use_and_free(plan);
    free(text);
    sw_options_free(options);
    return 0;
}
