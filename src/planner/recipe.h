/* recipe.h - parses and prints a recipe: parallel degrees and switches as the user writes them,
 * such as dp=4,tp=8,pp=2,zero=1. */
#ifndef SW_PLANNER_RECIPE_H
#define SW_PLANNER_RECIPE_H

#include "base/text.h"
#include "graph/stack.h"

typedef enum {
    SW_KEY_DP,
    SW_KEY_TP,
    SW_KEY_PP,
    SW_KEY_CP,
    SW_KEY_EP,
    SW_KEY_ETP,  /* SW_NONE stands for tp */
    SW_KEY_ZERO, /* this and the rest are SW_NONE where the search is to choose */
    SW_KEY_SP,
    SW_KEY_MICROBATCH,
    SW_KEY_INTERLEAVE,
    SW_KEY_RECOMPUTE,
    SW_KEY_ATTENTION,
    SW_KEY_SCHEDULE,
    SW_KEY_CONTEXT,
    SW_KEY_CUTS,
    SW_KEY_STACK, /* the first of the keys of an sw_stack */
    SW_RECIPE_KEYS = SW_KEY_STACK + SW_STACK_WEIGHTS
} sw_recipe_key;

enum { SW_BALANCED_CUTS = 1, SW_EVEN_CUTS };

typedef struct {
    int value[SW_RECIPE_KEYS];
} sw_recipe;

extern const char *const sw_recipe_keys[], *const sw_attention_names[];

sw_status sw_recipe_parse(sw_recipe *out, sw_arena *arena, const char *text, sw_error *err);

bool sw_recipe_names_stack(const sw_recipe *recipe);

/* The recipe as text, without the keys that have no effect or have their default. */
const char *sw_recipe_text(sw_arena *arena, const sw_recipe *recipe);

#endif
