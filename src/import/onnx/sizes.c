#include "import/onnx/sizes.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "import/onnx/tensor.h"

enum { DEEPEST_EXPRESSION = 64, MOST_SYMBOLIC_SIZES = 4096 };

/* Expressions are as SymPy prints them. One that cannot be worked out has the value NaN. */
typedef struct {
    const char *at;
    const sw_bindings *dims;
    int depth;
} parser;

static double bound_size(const sw_bindings *dims, const char *name, size_t length)
{
    for (int i = dims->count - 1; i >= 0; i--)
        if (!strncmp(dims->at[i].name, name, length) && !dims->at[i].name[length])
            return (double)dims->at[i].size;
    return NAN;
}

static bool take(parser *p, const char *token)
{
    p->at += strspn(p->at, " ");
    if (!sw_starts_with(p->at, token))
        return false;
    p->at += strlen(token);
    return true;
}

static size_t word_length(const char *text)
{
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

static double divide(double x, double y)
{
    return x / y;
}

static double floor_divide(double x, double y)
{
    return floor(x / y);
}

static double ceil_divide(double x, double y)
{
    return ceil(x / y);
}

static double modulo(double x, double y)
{
    return x - y * floor(x / y);
}

static const struct {
    const char *opening;
    double (*of_one)(double);
    double (*of_two)(double, double);
} functions[] = {
    {"(", NULL, NULL},
    {"floor(", floor, NULL},
    {"ceiling(", ceil, NULL},
    {"CeilToInt(", ceil, NULL},
    {"FloorToInt(", floor, NULL},
    {"TruncToInt(", trunc, NULL},
    {"ToFloat(", NULL, NULL},
    {"IntTrueDiv(", NULL, divide},
    {"FloatTrueDiv(", NULL, divide},
    {"Max(", NULL, fmax},
    {"max(", NULL, fmax},
    {"Min(", NULL, fmin},
    {"min(", NULL, fmin},
    {"Mod(", NULL, modulo},
    {"PythonMod(", NULL, modulo},
    {"FloorDiv(", NULL, floor_divide},
    {"CeilDiv(", NULL, ceil_divide},
};

static double parse_sum(parser *p);

static double parse_atom(parser *p)
{
    for (int f = 0; f < SW_COUNT(functions); f++) {
        if (!take(p, functions[f].opening))
            continue;
        double value = parse_sum(p);
        while (functions[f].of_two && !isnan(value) && take(p, ",")) {
            double other = parse_sum(p);
            value = isnan(other) ? NAN : functions[f].of_two(value, other);
        }
        return !take(p, ")") ? NAN : functions[f].of_one ? functions[f].of_one(value) : value;
    }
    if (isdigit((unsigned char)*p->at)) {
        char *end;
        const uintmax_t number = strtoumax(p->at, &end, 10);
        double fraction = 0, place = 1;
        for (end += *end == '.'; isdigit((unsigned char)*end); end++)
            fraction += (*end - '0') / (place *= 10);
        p->at = end;
        return number == UINTMAX_MAX ? NAN : (double)number + fraction;
    }
    size_t length = word_length(p->at);
    p->at += length;
    return length ? bound_size(p->dims, p->at - length, length) : NAN;
}

static double parse_power(parser *p)
{
    if (p->depth == DEEPEST_EXPRESSION)
        return NAN;
    p->depth++;
    double value = take(p, "-") ? -parse_power(p) : parse_atom(p);
    if (!isnan(value) && take(p, "**")) {
        double exponent = parse_power(p);
        value = isnan(exponent) ? NAN : pow(value, exponent);
    }
    p->depth--;
    return value;
}

static double parse_product(parser *p)
{
    for (double value = parse_power(p);;)
        if (take(p, "*"))
            value *= parse_power(p);
        else if (take(p, "//"))
            value = floor_divide(value, parse_power(p));
        else if (take(p, "/"))
            value /= parse_power(p);
        else if (take(p, "%"))
            value = modulo(value, parse_power(p));
        else
            return value;
}

static double parse_sum(parser *p)
{
    for (double value = parse_product(p);;)
        if (take(p, "+"))
            value += parse_product(p);
        else if (take(p, "-"))
            value -= parse_product(p);
        else
            return value;
}

double sw_size_value(const char *text, const sw_bindings *dims)
{
    parser p = {text, dims, 0};
    double bound = bound_size(dims, text, strlen(text));
    if (!isnan(bound))
        return bound;
    double value = parse_sum(&p);
    return *p.at ? NAN : value;
}

/* NULL for a fixed size. A size with neither value nor name goes by its tensor and position. */
static const char *size_name(sw_arena *arena, const sw_onnx_value *value, size_t d)
{
    const sw_pb_dimension *dim = sw_pb_declared_shape(value->info)->dim[d];
    if (dim->has_dim_value && dim->dim_value >= 0)
        return NULL;
    bool named = *dim->dim_param && strcmp(dim->dim_param, "?") != 0;
    return named ? dim->dim_param : sw_format(arena, "%s.%zu", value->name, d);
}

const char *sw_onnx_size_name(const sw_onnx_model *model, int axis)
{
    const sw_pb_graph *graph = model->graph;
    const sw_pb_shape *shape = sw_pb_declared_shape(graph->n_input ? graph->input[0] : NULL);
    const sw_pb_dimension *dim = shape && (size_t)axis < shape->n_dim ? shape->dim[axis] : NULL;
    return dim && *dim->dim_param && strcmp(dim->dim_param, "?") != 0 ? dim->dim_param : NULL;
}

/* The sizes to bind: those of the inputs, bar any that are expressions over the others. */
static sw_strings free_sizes(const sw_onnx_survey *survey)
{
    sw_arena *arena = survey->arena;
    sw_map seen = {.arena = arena};
    sw_strings all = {0}, names = {0};
    sw_bindings words = {0};
    for (int i = 0; i < survey->inputs.count; i++) {
        const sw_pb_shape *shape = sw_pb_declared_shape(survey->inputs.at[i]->info);
        for (size_t d = 0; shape && d < shape->n_dim; d++) {
            const char *name = size_name(arena, survey->inputs.at[i], d);
            bool added = false;
            if (name)
                sw_map_add_name(&seen, name, &added);
            if (added)
                SW_PUSH(arena, all, name);
            if (added && !name[word_length(name)])
                SW_PUSH(arena, words, (sw_binding){name, 1});
        }
    }
    if (all.count > MOST_SYMBOLIC_SIZES)
        return all; /* to be refused */
    for (int i = 0; i < all.count; i++)
        if (!all.at[i][word_length(all.at[i])] || isnan(sw_size_value(all.at[i], &words)))
            SW_PUSH(arena, names, all.at[i]);
    return names;
}

bool sw_bind_sizes(sw_bindings *dims, sw_arena *arena, const sw_onnx_survey *survey,
                   const sw_onnx_value *input, const sw_shape *shape)
{
    const sw_pb_shape *declared = sw_pb_declared_shape(input->info);
    for (size_t d = 0; declared && d < declared->n_dim; d++) {
        const char *name = size_name(arena, input, d);
        if (!name || !isnan(bound_size(dims, name, strlen(name))))
            continue;
        if (!shape)
            return false;
        sw_strings names = free_sizes(survey);
        for (int n = 0; n < names.count; n++)
            if (!strcmp(names.at[n], name))
                SW_PUSH(arena, *dims, (sw_binding){name, shape->dim[d]});
    }
    return true;
}

sw_status sw_check_bindings(const sw_onnx_survey *survey, const sw_bindings *dims, sw_error *err)
{
    sw_strings names = free_sizes(survey), unbound = {0};
    if (names.count > MOST_SYMBOLIC_SIZES)
        return sw_fail(err, SW_EINPUT, "its %d symbolic sizes are more than the limit of %d",
                       names.count, MOST_SYMBOLIC_SIZES);
    SW_PUSH(survey->arena, names, NULL);
    names.count--;
    for (int i = 0; i < dims->count; i++) {
        bool known = false;
        for (int n = 0; n < names.count; n++)
            known |= !strcmp(names.at[n], dims->at[i].name);
        if (!names.count)
            return sw_fail(err, SW_EINPUT,
                           "unknown size '%s': the model has no symbolic sizes, so leave out --dim",
                           dims->at[i].name);
        if (!known)
            return sw_fail_unknown(err, "size", dims->at[i].name, names.at);
        if (dims->at[i].size < 1)
            return sw_fail(err, SW_EINPUT, "size '%s' must be at least 1, not %" PRId64,
                           dims->at[i].name, dims->at[i].size);
    }
    sw_text flags = {.arena = survey->arena};
    for (int n = 0; n < names.count; n++) {
        if (!isnan(bound_size(dims, names.at[n], strlen(names.at[n]))))
            continue;
        const char *quote = strpbrk(names.at[n], " *()[]<>|&;$?") ? "'" : "";
        SW_PUSH(survey->arena, unbound, names.at[n]);
        sw_text_add(&flags, " --dim %s%s=N%s", quote, names.at[n], quote);
    }
    if (unbound.count)
        return sw_fail(err, SW_EINPUT, "unbound size%s: %s; add%s", unbound.count > 1 ? "s" : "",
                       sw_join(survey->arena, &unbound, ", "), flags.at);
    return SW_OK;
}

sw_status sw_declared_type(sw_dtype *dtype, sw_shape *shape, sw_arena *scratch,
                           const sw_onnx_value *value, const sw_bindings *dims, sw_error *err)
{
    const sw_pb_shape *declared = sw_pb_declared_shape(value->info);
    if (!declared)
        return sw_fail(err, SW_EINPUT, "the file gives it no tensor shape");
    SW_TRY(sw_check_element_type(value->info->type->tensor_type->elem_type, err));
    *dtype = sw_held_type(value->info->type->tensor_type->elem_type);
    int64_t *sizes = SW_NEW(scratch, int64_t, declared->n_dim);
    for (size_t d = 0; d < declared->n_dim; d++) {
        const char *name = size_name(scratch, value, d);
        double size = name ? sw_size_value(name, dims) : 0;
        if (size != floor(size))
            return sw_fail(err, SW_EINPUT, "the size '%s' does not follow from those of the inputs",
                           name);
        sizes[d] = name ? sw_to_integer(size) : declared->dim[d]->dim_value;
    }
    return sw_shape_from_sizes(shape, sizes, declared->n_dim, err);
}
