#include "solver/iopddl/answer.h"

/* The JSON is written by hand, since Jansson has no integers of 128 bits. */
void sw_write_solution(sw_text *out, const sw_answer *answer, int nodes, bool as_json)
{
    const char *cost = sw_total_text(out->arena, answer->cost),
               *bound = sw_total_text(out->arena, answer->bound);
    /* In whole numbers, since "%f" follows the locale. */
    int gap = answer->cost ? (int)((answer->cost - answer->bound) * 100000 / answer->cost) : 0;
    if (as_json)
        sw_text_add(out, "{\"cost\": %s, \"lower_bound\": %s, \"solution\": ", cost, bound);
    else
        sw_text_add(out, "Cost\t\r%s\nLower bound\t\r%s\nGap\t\r%d.%03d%%\n", cost, bound,
                    gap / 1000, gap % 1000);
    sw_text_add(out, "[");
    for (int v = 0; v < nodes; v++)
        sw_text_add(out, "%s%d", v ? ", " : "", answer->choice[v]);
    sw_text_add(out, as_json ? "]}\n" : "]\n");
}
