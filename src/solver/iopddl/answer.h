/* answer.h - the solver's answer to a contest instance, with its bound. */
#ifndef SW_SOLVER_IOPDDL_ANSWER_H
#define SW_SOLVER_IOPDDL_ANSWER_H

#include "base/text.h"
#include "solver/iopddl/contest.h"

void sw_write_solution(sw_text *out, const sw_answer *answer, int nodes, bool as_json);

#endif
