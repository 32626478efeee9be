/* doubts.h - warns of what an imported graph may have wrong. */
#ifndef SW_IMPORT_ONNX_DOUBTS_H
#define SW_IMPORT_ONNX_DOUBTS_H

#include "import/onnx/survey.h"

/* Ends a warning of what only an earlier set of passes gets wrong. */
#define SW_PLAN_AGAIN "; this plan is from an earlier release, so plan again"

/* Adds the graph's warnings. Every value has been imported, and the graph is not yet compacted. */
void sw_note_doubts(sw_graph *graph, const sw_onnx_survey *survey, const sw_job *job);

#endif
