#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "ops/catalog/use.h"

const sw_operator *sw_operator_at(int index)
{
    static const sw_operator *const families[] = {
        sw_named_maps,   sw_named_shapes, sw_named_reductions, sw_named_indexing,
        sw_named_layers, sw_named_images, sw_named_matrices,   sw_named_random};
    for (int i = 0; i < SW_COUNT(families); i++)
        for (const sw_operator *op = families[i]; op->names; op++)
            if (index-- == 0)
                return op;
    return NULL;
}

static bool is_named(const sw_operator *op, const char *name)
{
    for (const char *at = op->names; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (!strncmp(at, name, length) && !name[length])
            return true;
        at += length;
    }
    return false;
}

const sw_operator *sw_operator_find(sw_builder *b, const char *name)
{
    const sw_operator *op;
    for (int i = 0; (op = sw_operator_at(i)); i++)
        if (is_named(op, name))
            return op;
    sw_strings known = {0};
    sw_error cause;
    for (int i = 0; (op = sw_operator_at(i)); i++) {
        sw_strings names = sw_split(b->graph->arena, op->names, ' ');
        for (int n = 0; n < names.count; n++)
            SW_PUSH(b->graph->arena, known, names.at[n]);
    }
    SW_PUSH(b->graph->arena, known, NULL);
    sw_error_unknown(&cause, "operator", name, known.at);
    sw_build_fail(b, "%s", cause.message);
    return NULL;
}

typedef struct {
    const char *name;
    char kind;
    bool has_fixed_rank, is_optional, repeats;
    sw_shape example;
} slot;

typedef SW_VEC(slot) slots;

static slots slots_of(sw_arena *arena, const sw_operator *op)
{
    sw_strings words = sw_split(arena, op->inputs, ' ');
    slots all = {0};
    for (int i = 0; i < words.count; i++) {
        const char *word = words.at[i], *colon = strchr(word, ':');
        slot s = {sw_format(arena, "%.*s", (int)(colon - word), word),
                  (char)tolower((unsigned char)colon[1]), isupper((unsigned char)colon[1]),
                  sw_ends_with(word, "?"), sw_ends_with(word, "+")};
        for (char *at = strchr(word, '['); isdigit((unsigned char)at[1]);)
            sw_shape_append(&s.example, strtol(at + 1, &at, 10));
        SW_PUSH(arena, all, s);
    }
    return all;
}

sw_node *sw_use_input(const sw_use *u, const char *name)
{
    slots all = slots_of(u->arena, u->op);
    for (int i = 0; i < SW_MIN(all.count, u->input_count); i++)
        if (!strcmp(all.at[i].name, name))
            return u->input[i];
    return NULL;
}

/* What the kind asks for, if the type is not that. */
static const char *unmet_kind(char kind, sw_dtype dtype)
{
    bool is_float = sw_dtype_is_float(dtype), is_bool = dtype == SW_BOOL;
    return kind == 'f' && !is_float                                ? "a float"
           : kind == 'n' && is_bool                                ? "a number"
           : kind == 'b' && !is_bool                               ? "bool"
           : (kind == 'i' || kind == 'z') && (is_float || is_bool) ? "an integer"
                                                                   : NULL;
}

static void check_input(sw_use *u, const slot *s, const sw_node *x)
{
    const char *need = unmet_kind(s->kind, x->dtype);
    if (s->kind != 'i' && s->kind != 'b') {
        u->dtype = u->dtype ? u->dtype : x->dtype;
        need = need || u->dtype == x->dtype ? need : sw_dtype_name(u->dtype);
    }
    if (need)
        sw_build_fail(u->b, "its %s, '%s', is %s but must be %s", s->name, x->name,
                      sw_dtype_name(x->dtype), need);
    if (s->has_fixed_rank && x->shape.rank != s->example.rank)
        sw_build_fail(u->b, "its %s, '%s', has %d dimensions but needs %d", s->name, x->name,
                      x->shape.rank, s->example.rank);
    if (!sw_shape_elements(&x->shape))
        sw_build_fail(u->b, "its %s, '%s', has no elements", s->name, x->name);
}

static void check_inputs(sw_use *u)
{
    slots all = slots_of(u->arena, u->op);
    int least = 0, most = all.count;
    for (int i = 0; i < all.count; i++) {
        least += !all.at[i].is_optional;
        most = all.at[i].repeats ? INT32_MAX : most;
    }
    if (u->input_count < least || u->input_count > most)
        sw_build_fail(u->b, "it has %d inputs, but takes (%s)", u->input_count,
                      sw_operator_signature(u->arena, u->op));
    for (int i = 0; i < u->input_count && all.count; i++)
        check_input(u, &all.at[SW_MIN(i, all.count - 1)], u->input[i]);
    u->dtype = u->dtype ? u->dtype : SW_F32;
}

static void declare_settings(sw_use *u)
{
    sw_strings words = sw_split(u->arena, u->op->settings, ' ');
    for (int i = 0; i < words.count; i++) {
        const char *word = words.at[i];
        int length = (int)strcspn(word, "=:");
        SW_PUSH(u->arena, u->settings,
                (sw_named_setting){sw_format(u->arena, "%.*s", length, word), word + length + 1,
                                   word[length] == ':'});
    }
}

static void take_setting(sw_use *u, const char *word)
{
    int length = (int)strcspn(word, "=");
    sw_named_setting *setting = sw_use_setting(u, sw_format(u->arena, "%.*s", length, word));
    if (!word[length])
        sw_build_fail(u->b, "the setting '%s' is not NAME=VALUE", word);
    else if (!setting)
        sw_build_fail(u->b, "it has no setting '%.*s'; it takes (%s)", length, word,
                      sw_operator_signature(u->arena, u->op));
    else if (setting->is_given)
        sw_build_fail(u->b, "%s is set twice", setting->name);
    else
        *setting = (sw_named_setting){setting->name, word + length + 1, .is_given = true};
}

static void build(sw_use *u)
{
    SW_PUSH(u->arena, u->results, NULL);
    sw_node *first = u->op->build ? u->op->build(u) : sw_use_express(u, u->op->meaning, NULL);
    u->results.at[0] = first;
    for (int i = 0; i < u->results.count && sw_build_ok(u->b); i++)
        if (!sw_shape_elements(&u->results.at[i]->shape))
            sw_build_fail(u->b, "its result, of shape %s, has no elements",
                          sw_build_shape_text(u->b, &u->results.at[i]->shape));
}

sw_use sw_operator_apply(sw_builder *b, const sw_operator *op, const sw_nodes *inputs,
                         const char *settings)
{
    sw_use u = {b, b->graph->arena, op, inputs->at, inputs->count};
    if (!sw_build_ok(b))
        return u;
    check_inputs(&u);
    declare_settings(&u);
    sw_strings words = sw_split(u.arena, settings, ' ');
    for (int i = 0; i < words.count; i++)
        if (*words.at[i])
            take_setting(&u, words.at[i]);
    for (int i = 0; i < u.settings.count; i++)
        if (u.settings.at[i].is_required)
            sw_build_fail(b, "it needs a setting such as %s=%s", u.settings.at[i].name,
                          u.settings.at[i].value);
    if (sw_build_ok(b))
        build(&u);
    return u;
}

sw_use sw_operator_example(sw_builder *b, const sw_operator *op)
{
    sw_arena *arena = b->graph->arena;
    slots all = slots_of(arena, op);
    sw_nodes inputs = {0};
    for (int i = 0; i < all.count; i++)
        for (int copy = 0; copy <= all.at[i].repeats; copy++) {
            const slot *s = &all.at[i];
            sw_dtype dtype = s->kind == 'b' ? SW_BOOL : strchr("iz", s->kind) ? SW_I64 : SW_F32;
            SW_PUSH(
                arena, inputs,
                sw_build_leaf(b, dtype == SW_F32 ? SW_PARAMETER : SW_INPUT, dtype, &s->example));
            inputs.at[inputs.count - 1]->tensor = s->name;
        }
    char *settings = sw_format(arena, "%s", op->settings);
    for (char *colon; (colon = strchr(settings, ':'));)
        *colon = '=';
    return sw_operator_apply(b, op, &inputs, settings);
}

const char *sw_operator_signature(sw_arena *arena, const sw_operator *op)
{
    slots all = slots_of(arena, op);
    sw_use u = {.arena = arena, .op = op};
    sw_text text = {.arena = arena};
    declare_settings(&u);
    for (int i = 0; i < all.count; i++)
        sw_text_add(&text, "%s%s%s", i ? ", " : "", all.at[i].name,
                    all.at[i].repeats       ? "..."
                    : all.at[i].is_optional ? "?"
                                            : "");
    for (int i = 0; i < u.settings.count; i++) {
        const sw_named_setting *s = &u.settings.at[i];
        sw_text_add(&text, "%s%s=%s",
                    i           ? " "
                    : all.count ? "; "
                                : "",
                    s->name, s->is_required ? "?" : s->value);
    }
    return sw_text_string(&text);
}
