/* words.h - names for a plan's values, layouts and passes, as all reports print them. */
#ifndef SW_REPORT_WORDS_H
#define SW_REPORT_WORDS_H

#include "fuse/fused.h"

extern const char *const sw_memory_words[SW_MEMORY_KINDS], *const sw_pass_words[SW_PASSES];
extern const char *const sw_cause_words[SW_CAUSES]; /* each follows "because" */

/* "gradient of linear_3 in model.layers.0.mlp" */
const char *sw_value_words(sw_arena *arena, const sw_value *value);
const char *sw_node_words(sw_arena *arena, const sw_node *node);

/* A scalar's empty layout reads "()". */
const char *sw_layout_words(sw_arena *arena, const sw_node *node, const sw_layout *layout,
                            const sw_mesh *mesh);
const char *sw_value_layout_words(sw_arena *arena, const sw_value *value, const sw_mesh *mesh);

/* "dp,_  _,tp  ->  dp,tp" for an operator; "dp,_  optimizer dp+tp,_" for a placed tensor. */
const char *sw_choice_words(sw_arena *arena, const sw_site *site, const sw_choice *choice,
                            const sw_mesh *mesh);

/* "parameter", or the name of an operator. */
const char *sw_site_kind_words(const sw_site *site);

#endif
