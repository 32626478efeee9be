#include "planner/recipe.h"

#include "base/units.h"
#include "plan/sharding.h"

const char *const sw_attention_names[] = {"fused", "stored", "recomputed", NULL};

static const char *const context_names[] = {"gather", "ring", "all-to-all", NULL};

static const char *const cut_names[] = {"default", "balanced", "even", NULL};

const char *const sw_recipe_keys[] = {
    "dp",   "tp",         "pp",         "cp",        "ep",          "etp",      "zero",
    "sp",   "microbatch", "interleave", "recompute", "attention",   "schedule", "context",
    "cuts", "gradients",  "master",     "loss",      "elementwise", NULL};

static const char *const *words_for(sw_arena *arena, int key)
{
    return key == SW_KEY_RECOMPUTE   ? sw_recompute_names
           : key == SW_KEY_ATTENTION ? sw_attention_names
           : key == SW_KEY_CONTEXT   ? context_names
           : key == SW_KEY_CUTS      ? cut_names
           : key >= SW_KEY_STACK     ? sw_stack_values[key - SW_KEY_STACK]
           : key == SW_KEY_SCHEDULE  ? sw_schedule_names(arena)
                                     : NULL;
}

static sw_status parse_value(int *out, sw_arena *arena, int key, const char *text, sw_error *err)
{
    int64_t number;
    if (words_for(arena, key)) {
        *out = sw_word_index(text, words_for(arena, key));
        return *out < 0 ? sw_fail_unknown(err, "value", text, words_for(arena, key)) : SW_OK;
    }
    SW_TRY(sw_parse_integer(&number, text, key != SW_KEY_ZERO && key != SW_KEY_SP,
                            key == SW_KEY_ZERO ? 3
                            : key == SW_KEY_SP ? 1
                                               : SW_MAX_DEVICES,
                            err));
    *out = (int)number;
    return SW_OK;
}

bool sw_recipe_names_stack(const sw_recipe *recipe)
{
    for (int key = SW_KEY_STACK; key < SW_RECIPE_KEYS; key++)
        if (recipe->value[key] > 0)
            return true;
    return false;
}

sw_status sw_recipe_parse(sw_recipe *out, sw_arena *arena, const char *text, sw_error *err)
{
    const sw_strings entries = sw_split(arena, text, ',');
    unsigned given = 0;
    for (int key = 0; key < SW_RECIPE_KEYS; key++)
        out->value[key] = key < SW_KEY_ETP ? 1 : SW_NONE;
    for (int i = 0; i < entries.count; i++) {
        const sw_strings sides = sw_split(arena, entries.at[i], '=');
        if (sides.count != 2)
            return sw_fail(err, SW_EINPUT, "'%s' is not KEY=VALUE, such as tp=8", entries.at[i]);
        const int key = sw_word_index(sides.at[0], sw_recipe_keys);
        if (key < 0)
            return sw_fail_unknown(err, "key", sides.at[0], sw_recipe_keys);
        if (given >> key & 1)
            return sw_fail(err, SW_EINPUT, "%s is given twice", sw_recipe_keys[key]);
        given |= 1U << key;
        SW_TRY_AT(parse_value(&out->value[key], arena, key, sides.at[1], err), err, "%s",
                  sw_recipe_keys[key]);
    }
    /* A recipe that names a stack describes a framework's run, and those deal layers evenly. */
    if (out->value[SW_KEY_CUTS] < 1 && sw_recipe_names_stack(out))
        out->value[SW_KEY_CUTS] = SW_EVEN_CUTS;
    return SW_OK;
}

const char *sw_recipe_text(sw_arena *arena, const sw_recipe *recipe)
{
    const int *value = recipe->value;
    sw_strings entries = {0};
    for (int key = 0; key < SW_RECIPE_KEYS; key++) {
        bool is_idle =
            (key == SW_KEY_ZERO && value[SW_KEY_DP] * value[SW_KEY_CP] == 1) ||
            (key == SW_KEY_SP && value[SW_KEY_TP] == 1) ||
            ((key == SW_KEY_INTERLEAVE || key == SW_KEY_CUTS) && value[SW_KEY_PP] == 1) ||
            (key > SW_KEY_RECOMPUTE && value[key] < 1);
        if (value[key] != SW_NONE && !is_idle &&
            (key == SW_KEY_DP || key >= SW_KEY_ETP || value[key] > 1))
            SW_PUSH(arena, entries,
                    words_for(arena, key)
                        ? sw_format(arena, "%s=%s", sw_recipe_keys[key],
                                    words_for(arena, key)[value[key]])
                        : sw_format(arena, "%s=%d", sw_recipe_keys[key], value[key]));
    }
    return sw_join(arena, &entries, ",");
}
