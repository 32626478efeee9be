/* Fuzzes the solver on IOPDDL instance files. */
/* Seeds: fuzz/seeds/instance-* */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_options *options = options_of((const char *[]){"time-limit", "1", "threads", "1", NULL});
    sw_error err = {0};
    char *text;
    accepted(sw_solve_file(&text, input_file(data, size), options, &err), &err);
    sw_string_free(text);
    sw_options_free(options);
    return 0;
}
