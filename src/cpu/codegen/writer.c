/* Writes a kernel's C expressions: arguments, index arithmetic, loads, formulas and stores. */
#include "cpu/codegen/writer.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

const char *const sw_c_type_names[] = {"int", "int64_t", "uint64_t", "float", "double"};

/* How a type is stored, and held in a variable. `limits` names its macros in stdint.h. */
static const struct {
    const char *stored, *limits, *narrow;
    sw_c_type held;
} elements[SW_DTYPE_COUNT] = {
    [SW_F32] = {"float", .held = SW_C_FLOAT},
    [SW_F64] = {"double", .held = SW_C_DOUBLE},
    [SW_F16] = {"uint16_t", NULL, "f16", SW_C_FLOAT},
    [SW_BF16] = {"uint16_t", NULL, "bf16", SW_C_FLOAT},
    [SW_BOOL] = {"uint8_t"},
    [SW_U8] = {"uint8_t", "0, UINT8_MAX"},
    [SW_I8] = {"int8_t", "INT8_MIN, INT8_MAX"},
    [SW_U16] = {"uint16_t", "0, UINT16_MAX"},
    [SW_I16] = {"int16_t", "INT16_MIN, INT16_MAX"},
    [SW_I32] = {"int32_t", "INT32_MIN, INT32_MAX"},
    [SW_U32] = {"uint32_t", "0, UINT32_MAX", .held = SW_C_INT64},
    [SW_I64] = {"int64_t", .held = SW_C_INT64},
    [SW_U64] = {"uint64_t", .held = SW_C_UINT64},
};

void sw_write_line(sw_writer_state *w, const char *format, ...)
{
    va_list values, again;
    va_start(values, format);
    va_copy(again, values);
    size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    char *line = sw_alloc(w->arena, size, 1);
    (void)vsnprintf(line, size, format, again);
    va_end(again);
    va_end(values);
    sw_text_add(&w->body, "%*s%s\n", *line == '#' ? 0 : 4 * (w->depth + 1), "", line);
}

void sw_open_scope(sw_writer_state *w, const char *line)
{
    sw_write_line(w, "%s%s{", line, *line ? " " : "");
    w->depth++;
}

void sw_close_scope(sw_writer_state *w)
{
    w->depth--;
    while (w->locals.count && w->locals.at[w->locals.count - 1].depth > w->depth)
        w->locals.count--;
    for (int i = 0; i < SW_MOST_MEMBERS; i++)
        w->result[i].text = w->result_depth[i] > w->depth ? NULL : w->result[i].text;
    sw_write_line(w, "}");
}

static sw_expression define(sw_writer_state *w, sw_c_type type, const char *text)
{
    bool is_name = !text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789")];
    if (is_name)
        return (sw_expression){text, type};
    const char *definition = sw_format(w->arena, "%s %s", sw_c_type_names[type], text);
    for (const sw_local *local = w->locals.at; local < w->locals.at + w->locals.count; local++)
        if (!strcmp(local->definition, definition))
            return (sw_expression){local->name, type};
    const char *name = sw_format(w->arena, "t%d", w->names++);
    SW_PUSH(w->arena, w->locals, (sw_local){definition, name, w->depth});
    sw_write_line(w, "const %s %s = %s;", sw_c_type_names[type], name, text);
    return (sw_expression){name, type};
}

/* True if the argument is new; the caller then declares it. */
static bool name_argument(const char **name, sw_writer_state *w, const char *key,
                          const char *fresh_name)
{
    bool is_new;
    int number = sw_map_add_name(&w->arguments, key, &is_new);
    if (is_new)
        SW_PUSH(w->arena, w->argument_names, fresh_name);
    *name = w->argument_names.at[number];
    return is_new;
}

static const char *number_named(sw_writer_state *w, const char *key, const char *name,
                                int64_t value)
{
    if (name_argument(&name, w, key, name)) {
        sw_text_add(&w->head, "    const int64_t %s = call->number[%d];\n", name,
                    w->code->numbers.count);
        SW_PUSH(w->arena, w->code->numbers, value);
    }
    return name;
}

const char *sw_number_argument(sw_writer_state *w, const char *key, int64_t value)
{
    return number_named(
        w, key, sw_format(w->arena, "%.*s%d", (int)strcspn(key, " "), key, w->code->numbers.count),
        value);
}

const char *sw_extent_argument(sw_writer_state *w, int loop)
{
    const char *name = sw_format(w->arena, "n%d", loop);
    return number_named(w, name, name, w->loops.extent[loop]);
}

static const char *constant_argument(sw_writer_state *w, const char *key, sw_c_type type,
                                     double value)
{
    const char *name;
    if (name_argument(&name, w, key, sw_format(w->arena, "k%d", w->code->constants.count))) {
        sw_text_add(&w->head, "    const %s %s = %scall->constant[%d]%s;\n", sw_c_type_names[type],
                    name,
                    type == SW_C_UINT64  ? "sw_to_u64("
                    : type < SW_C_FLOAT  ? "sw_to_i64("
                    : type == SW_C_FLOAT ? "(float)"
                                         : "",
                    w->code->constants.count, type < SW_C_FLOAT ? ")" : "");
        SW_PUSH(w->arena, w->code->constants, value);
    }
    return name;
}

/* The components of a statistic share a pointer. */
const char *sw_pointer_to(sw_writer_state *w, const sw_fusion_tensor *tensor)
{
    const sw_fusion_group *group = w->loops.group;
    const char *name;
    bool is_result = false;
    for (int i = 0; i < group->member_count; i++)
        is_result |= (*group->member[i].primitive->tensor)->buffer == tensor->buffer;
    if (name_argument(
            &name, w, sw_format(w->arena, "buffer %d", tensor->buffer),
            sw_format(w->arena, "%s%d", is_result ? "out" : "in", w->code->buffers.count))) {
        sw_text_add(&w->head, "    %s%s *restrict %s = call->data[%d];\n",
                    is_result ? "" : "const ", elements[tensor->dtype].stored, name,
                    w->code->buffers.count);
        SW_PUSH(w->arena, w->code->buffers, tensor->buffer);
    }
    return name;
}

static int number_of(const sw_writer_state *w, const sw_member *member)
{
    return (int)(member - w->loops.group->member);
}

static const char *bracketed(sw_writer_state *w, const char *text)
{
    return strchr(text, ' ') ? sw_format(w->arena, "(%s)", text) : text;
}

static const char *converted(sw_writer_state *w, sw_expression value, sw_c_type type)
{
    return value.type == type
               ? value.text
               : sw_format(w->arena, "(%s)%s", sw_c_type_names[type], bracketed(w, value.text));
}

/* The value as a tensor of this type would hold it, short of rounding to 16 bits. */
static sw_expression as_element(sw_writer_state *w, sw_expression value, sw_dtype dtype)
{
    const char *text = value.text, *stored = elements[dtype].stored;
    bool is_real = value.type >= SW_C_FLOAT;
    if (sw_dtype_is_float(dtype) || (!is_real && !elements[dtype].limits && dtype != SW_BOOL))
        text = converted(w, value, elements[dtype].held);
    else if (dtype == SW_BOOL)
        text = sw_format(w->arena, "%s != 0", bracketed(w, text));
    else if (!elements[dtype].limits)
        text = sw_format(w->arena, "sw_to_%s(%s)", dtype == SW_I64 ? "i64" : "u64", text);
    else
        text = is_real ? sw_format(w->arena, "(%s)sw_clamp(%s, %s)", stored, text,
                                   elements[dtype].limits)
                       : sw_format(w->arena, "(%s)%s", stored, bracketed(w, text));
    return (sw_expression){text, elements[dtype].held};
}

static const char *key_for(sw_writer_state *w, const char *what, const sw_member *member, int ref,
                           int part)
{
    return sw_format(w->arena, "%s %d %d %d", what, number_of(w, member), ref, part);
}

static const char *offset_text(sw_writer_state *w, const sw_member *member, const sw_ref *ref,
                               int number, const char *const *indices)
{
    sw_dimensions dimensions = sw_ref_dimensions(&w->loops, member, ref);
    const char *text = "0";
    for (int i = 0; i < dimensions.count; i++) {
        const sw_dimension *d = &dimensions.at[i];
        const char *index = d->loop == SW_NONE ? indices[d->address]
                                               : sw_format(w->arena, "i%d", d->loop),
                   *extent = NULL;
        if (i || !d->is_whole_index)
            extent = d->loop == SW_NONE
                         ? sw_number_argument(w, key_for(w, "extent", member, number, i), d->extent)
                         : sw_extent_argument(w, d->loop);
        if (!d->is_whole_index)
            index = sw_format(
                w->arena, "%s / %s %% %s", index,
                sw_number_argument(w, key_for(w, "below", member, number, i), d->below), extent);
        text = i ? sw_format(w->arena, "%s * %s + %s", bracketed(w, text), extent, index) : index;
    }
    return text;
}

static const char *index_text(sw_writer_state *w, const sw_member *member, sw_factors factors)
{
    sw_ref index = sw_index_ref(0, factors);
    return offset_text(w, member, &index, 0, (const char *[SW_MAX_SPATIAL]){0});
}

static sw_expression read_ref(sw_writer_state *w, const sw_member *member, int number);

static int ref_lettered(const sw_statement *s, char letter)
{
    int ref = 1;
    while (s->ref[ref].letter != letter)
        ref++;
    return ref;
}

static const char *computed_index(sw_writer_state *w, const sw_member *member, int ref, int number)
{
    const sw_address own = sw_member_address(member, &member->primitive->statement->ref[ref],
                                             number, w->loops.device),
                     *address = &own;
    sw_text text = {.arena = w->arena};
    sw_text_add(&text, "%s",
                sw_number_argument(w, key_for(w, "start", member, ref, number), address->offset));
    for (int t = 0; t < 2; t++) {
        int64_t step = address->term[t].step;
        if (!address->term[t].factors)
            continue;
        sw_text_add(&text, " %c %s", step == -1 ? '-' : '+',
                    bracketed(w, index_text(w, member, address->term[t].factors)));
        if (step != 1 && step != -1)
            sw_text_add(
                &text, " * %s",
                sw_number_argument(w, key_for(w, "step", member, ref, 2 * number + t), step));
    }
    return define(w, SW_C_INT64, sw_text_string(&text)).text;
}

static const char *picked_index(sw_writer_state *w, const sw_member *member, char letter)
{
    sw_expression read = read_ref(w, member, ref_lettered(member->primitive->statement, letter));
    return define(w, SW_C_INT64, as_element(w, read, SW_I64).text).text;
}

const char *sw_picked_index(sw_writer_state *w, const sw_member *member)
{
    return picked_index(w, member, member->primitive->statement->ref->address->by);
}

/* Returns a computed index, and adds the conditions under which it is in bounds. */
static const char *address_text(sw_writer_state *w, const sw_member *member, int ref, int number,
                                sw_strings *conditions)
{
    const sw_statement *s = member->primitive->statement;
    const sw_address own = sw_member_address(member, &s->ref[ref], number, w->loops.device),
                     *address = &own;
    const char *index =
        address->by ? picked_index(w, member, address->by) : computed_index(w, member, ref, number);
    if (!address->is_total && (address->by || address->divisor != 1))
        SW_PUSH(w->arena, *conditions, sw_format(w->arena, "%s >= 0", index));
    if (address->divisor != 1) {
        const char *divisor =
            sw_number_argument(w, key_for(w, "divisor", member, ref, number), address->divisor);
        SW_PUSH(w->arena, *conditions, sw_format(w->arena, "%s %% %s == 0", index, divisor));
        index = define(w, SW_C_INT64, sw_format(w->arena, "%s / %s", index, divisor)).text;
    }
    if (!address->is_total && !address->by)
        SW_PUSH(w->arena, *conditions,
                sw_format(w->arena, "(uint64_t)%s < (uint64_t)%s", index,
                          sw_number_argument(w, key_for(w, "bound", member, ref, number),
                                             address->bound)));
    return index;
}

static const char *element_text(sw_writer_state *w, const sw_fusion_tensor *tensor,
                                const char *offset)
{
    if (tensor->width > 1)
        offset = sw_format(w->arena, "%s * %d + %d", bracketed(w, offset), tensor->width,
                           tensor->component);
    return sw_format(w->arena, "%s[%s]", sw_pointer_to(w, tensor), offset);
}

sw_element sw_locate(sw_writer_state *w, const sw_member *member, int number)
{
    const sw_ref *ref = &member->primitive->statement->ref[number];
    const sw_fusion_tensor *tensor = member->primitive->tensor[number];
    const char *indices[SW_MAX_SPATIAL];
    sw_strings conditions = {0};
    for (int i = 0; i < ref->address_count; i++)
        indices[i] = address_text(w, member, number, i, &conditions);
    return (sw_element){
        tensor ? element_text(w, tensor, offset_text(w, member, ref, number, indices)) : "1",
        conditions.count ? sw_join(w->arena, &conditions, " && ") : NULL};
}

sw_expression sw_loaded(sw_writer_state *w, const char *element, sw_dtype dtype)
{
    return (sw_expression){elements[dtype].narrow ? sw_format(w->arena, "sw_from_%s(%s)",
                                                              elements[dtype].narrow, element)
                                                  : element,
                           elements[dtype].held};
}

static sw_expression read_ref(sw_writer_state *w, const sw_member *member, int number)
{
    const sw_ref *ref = &member->primitive->statement->ref[number];
    const sw_fusion_tensor *tensor = member->primitive->tensor[number];
    const sw_member *source =
        tensor && number ? sw_fusion_group_source(w->loops.group, member, tensor) : NULL;
    if (source)
        return sw_result_of(w, source);
    if (ref->slot == SW_INDEX_SLOT)
        return define(w, SW_C_INT64, index_text(w, member, sw_access_factors(&ref->access)));
    sw_element at = sw_locate(w, member, number);
    sw_expression value = sw_loaded(w, at.element, tensor ? tensor->dtype : SW_I32);
    if (at.condition && !w->is_inside)
        value.text = sw_format(w->arena, "%s ? %s : %s", at.condition, value.text,
                               ref->absent == 0
                                   ? "0"
                                   : constant_argument(w, key_for(w, "absent", member, number, 0),
                                                       value.type, ref->absent));
    return define(w, value.type, value.text);
}

static const char *span_argument(sw_writer_state *w, const sw_member *member)
{
    const char *name;
    if (name_argument(&name, w, key_for(w, "span", member, 0, 0),
                      sw_format(w->arena, "&call->span[%d]", w->code->spans.count)))
        SW_PUSH(w->arena, w->code->spans, sw_member_span(member, w->loops.device));
    return name;
}

/* Beside a uint64, a signed integer keeps its sign: it may be an index or an exponent. */
static const char *operand_text(sw_writer_state *w, sw_expression value, sw_c_type type)
{
    return converted(w, value, type == SW_C_UINT64 && value.type != type ? SW_C_INT64 : type);
}

sw_expression sw_term_of(sw_writer_state *w, const sw_member *member)
{
    const sw_statement *s = member->primitive->statement;
    const sw_c_type type = sw_statement_type(member->primitive);
    sw_text text = {.arena = w->arena};
    bool has_point = false;
    for (const char *at = s->formula; *at; at++) {
        if (*at == 'K' || *at == 'L')
            sw_text_add(&text, "%s",
                        constant_argument(w, key_for(w, "constant", member, 0, *at), type,
                                          s->constant[*at - 'K']));
        else if (isupper((unsigned char)*at))
            sw_text_add(&text, "%s",
                        operand_text(w, read_ref(w, member, ref_lettered(s, *at)), type));
        else if (*at == '@')
            sw_text_add(&text, "call, %d", number_of(w, member));
        else if (*at == '$')
            sw_text_add(&text, "%s", span_argument(w, member));
        else
            sw_text_add(&text, "%c", *at);
        has_point |= *at == '.';
        if (has_point && !isdigit((unsigned char)at[1])) {
            sw_text_add(&text, "%s", type == SW_C_FLOAT ? "f" : "");
            has_point = false;
        }
    }
    return (sw_expression){sw_text_string(&text), type};
}

sw_expression sw_result_of(sw_writer_state *w, const sw_member *member)
{
    int number = number_of(w, member);
    if (w->result[number].text)
        return w->result[number];
    sw_expression value;
    if (w->is_written[number] || w->cached_in[number]) {
        value = read_ref(w, w->cached_in[number] ? w->cached_in[number] : member, 0);
    } else {
        value = as_element(
            w, w->accumulator[number].text ? w->accumulator[number] : sw_term_of(w, member),
            (*member->primitive->tensor)->dtype);
        value = define(w, value.type, value.text);
    }
    w->result_depth[number] = w->depth;
    return w->result[number] = value;
}

static unsigned loops_of_ref(const sw_writer_state *w, const sw_member *member, int number)
{
    const sw_statement *s = member->primitive->statement;
    const sw_ref *ref = &s->ref[number];
    unsigned loops = sw_loops_of(&w->loops, member, sw_ref_depends(ref));
    for (int i = 0; i < ref->address_count; i++)
        loops |=
            ref->address[i].by ? loops_of_ref(w, member, ref_lettered(s, ref->address[i].by)) : 0;
    return loops;
}

unsigned sw_picked_loops(const sw_writer_state *w, const sw_member *member)
{
    const sw_statement *s = member->primitive->statement;
    return loops_of_ref(w, member, ref_lettered(s, s->ref->address->by));
}

void sw_hoist(sw_writer_state *w, uint64_t roots, unsigned bound)
{
    const sw_fusion_group *group = w->loops.group;
    for (int number = group->member_count - 1; number >= 0; number--) {
        const sw_member *member = &group->member[number];
        const sw_primitive *p = member->primitive;
        if (!(roots >> number & 1) || w->accumulator[number].text || w->is_written[number] ||
            w->cached_in[number])
            continue;
        for (int i = 1; i < p->statement->ref_count; i++) {
            const sw_member *source =
                p->tensor[i] ? sw_fusion_group_source(group, member, p->tensor[i]) : NULL;
            if (!(loops_of_ref(w, member, i) & ~bound))
                read_ref(w, member, i);
            else if (source)
                roots |= UINT64_C(1) << number_of(w, source);
        }
    }
}

const char *sw_combination(sw_writer_state *w, sw_combiner combiner, const char *accumulator,
                           const char *term)
{
    if (combiner == SW_SUM || combiner == SW_PRODUCT)
        return sw_format(w->arena, "%s %c %s", accumulator, combiner == SW_SUM ? '+' : '*',
                         bracketed(w, term));
    term = bracketed(w, term);
    return sw_format(w->arena, "%s %c %s ? %s : %s", term, combiner == SW_MINIMUM ? '<' : '>',
                     accumulator, term, accumulator);
}

const char *sw_identity_text(sw_combiner combiner)
{
    return (const char *[]){[SW_SUM] = "0", "1", "INFINITY", "-INFINITY"}[combiner];
}

/* An integer type has no infinity, so its limit stands in. */
sw_expression sw_identity_of(sw_writer_state *w, sw_combiner combiner, sw_dtype dtype)
{
    const sw_expression identity = {sw_identity_text(combiner), SW_C_FLOAT};
    if (dtype == SW_BOOL)
        return (sw_expression){*sw_combiners[combiner].identity > 0 ? "1" : "0", SW_C_INT};
    return sw_dtype_is_float(dtype) ? identity : as_element(w, identity, dtype);
}

const char *sw_stored_type(sw_dtype dtype)
{
    return elements[dtype].stored;
}

static void write_assignment(sw_writer_state *w, const char *element, sw_dtype dtype,
                             const char *held)
{
    if (elements[dtype].narrow)
        sw_write_line(w, "%s = sw_to_%s(%s);", element, elements[dtype].narrow, held);
    else
        sw_write_line(w, "%s = %s;", element, held);
}

void sw_write_element(sw_writer_state *w, const char *element, sw_dtype dtype, sw_expression value)
{
    write_assignment(w, element, dtype, as_element(w, value, dtype).text);
}

void sw_write_accumulation(sw_writer_state *w, const char *element, sw_dtype dtype,
                           sw_combiner combiner, sw_expression term)
{
    term = define(w, term.type, term.text);
    term.text = sw_combination(w, combiner, converted(w, sw_loaded(w, element, dtype), term.type),
                               term.text);
    sw_write_element(w, element, dtype, term);
}

void sw_write_store(sw_writer_state *w, const sw_member *member)
{
    const sw_dtype dtype = (*member->primitive->tensor)->dtype;
    const sw_expression value = sw_result_of(w, member);
    write_assignment(w, sw_locate(w, member, 0).element, dtype, value.text);
}
