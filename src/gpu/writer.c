#include "gpu/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "gpu/formula.h"

static const char truth[] = "tl.int1", whole[] = "tl.int64", single[] = "tl.float32",
                  twice[] = "tl.float64";

void sw_tile_line(sw_tile_writer *w, const char *format, ...)
{
    va_list values, again;
    va_start(values, format);
    va_copy(again, values);
    const size_t size = (size_t)vsnprintf(NULL, 0, format, values) + 1;
    char *line = sw_alloc(w->arena, size, 1);
    (void)vsnprintf(line, size, format, again);
    va_end(again);
    va_end(values);
    sw_text_add(&w->body, "%*s%s\n", 4 * (w->depth + 1), "", line);
    w->depth += sw_ends_with(line, ":");
}

void sw_tile_close(sw_tile_writer *w)
{
    w->depth--;
    while (w->variables.count && w->variables.at[w->variables.count - 1].depth > w->depth)
        w->variables.count--;
    for (int i = 0; i < SW_MOST_MEMBERS; i++)
        w->result[i].text = w->result_depth[i] > w->depth ? NULL : w->result[i].text;
}

const char *sw_tile_mask(unsigned sides)
{
    return (const char *[]){NULL, "in_rows", "in_columns", "in_tile"}[sides];
}

static sw_tile define(sw_tile_writer *w, const char *stem, sw_tile value)
{
    if (!strpbrk(value.text, " (-"))
        return value;
    for (int i = 0; i < w->variables.count; i++)
        if (!strcmp(w->variables.at[i].definition, value.text))
            return (sw_tile){w->variables.at[i].name, value.type, value.sides};
    const char *name = sw_format(w->arena, "%s_%d", stem, w->names++);
    SW_PUSH(w->arena, w->variables, (sw_tile_variable){value.text, name, w->depth});
    sw_tile_line(w, "%s = %s", name, value.text);
    return (sw_tile){name, value.type, value.sides};
}

/* Calls with one key share an argument, which is named after the key's first word. */
static const char *argument(sw_tile_writer *w, const char *key, const char *value,
                            const char *annotation)
{
    bool is_new;
    const int number = sw_map_add_name(&w->keys, key, &is_new);
    const char *name = sw_format(w->arena, "%.*s%d", (int)strcspn(key, " "), key, number);
    if (is_new) {
        SW_PUSH(w->arena, w->parameters, sw_format(w->arena, "%s%s", name, annotation));
        SW_PUSH(w->arena, w->kernel->numbers, value);
    }
    return name;
}

static const char *integer(sw_tile_writer *w, const char *key, int64_t value)
{
    return argument(w, key, sw_format(w->arena, "%" PRId64, value), "");
}

static const char *constant(sw_tile_writer *w, const char *key, const char *type, double value)
{
    if (type != single && type != twice)
        return integer(w, key, sw_to_integer(value));
    const char *text = sw_format(w->arena, "%.17g", isnan(value) ? NAN : value);
    return argument(w, key, strpbrk(text, ".en") ? text : sw_format(w->arena, "%s.0", text),
                    type == twice ? ": tl.float64" : "");
}

/* It is a tile too: the interpreter loses the type of a comparison of true scalars. */
static sw_tile scalar(sw_tile_writer *w, const char *name, const char *type)
{
    return define(w, "k",
                  (sw_tile){sw_format(w->arena, "tl.full((1, 1), %s, %s)", name, type), type});
}

static const char *key_for(const sw_tile_writer *w, const char *what, const sw_member *member,
                           int ref, int part)
{
    return sw_format(w->arena, "%s %d %d %d", what, (int)(member - w->loops.group->member), ref,
                     part);
}

static unsigned side_of(const sw_tile_writer *w, int loop)
{
    return w->column_loops >> loop & 1 ? SW_COLUMN_SIDE : SW_ROW_SIDE;
}

static unsigned loops_beside(const sw_tile_writer *w, int loop)
{
    return side_of(w, loop) == SW_COLUMN_SIDE ? w->column_loops
                                              : ~w->column_loops & ((1U << w->loops.count) - 1);
}

static const char *extent_of(sw_tile_writer *w, int loop)
{
    if (loops_beside(w, loop) == 1U << loop)
        return side_of(w, loop) == SW_ROW_SIDE ? "rows" : "columns";
    return integer(w, sw_format(w->arena, "n %d", loop), w->loops.extent[loop]);
}

static sw_tile index_of(sw_tile_writer *w, int loop)
{
    const unsigned loops = loops_beside(w, loop);
    const char *text = side_of(w, loop) == SW_ROW_SIDE ? "row" : "column";
    for (int inner = w->loops.count - 1; inner > loop; inner--)
        if (loops >> inner & 1)
            text = sw_format(w->arena, "%s // %s", text, extent_of(w, inner));
    if (loops & ((1U << loop) - 1))
        text = sw_format(w->arena, "%s %% %s", text, extent_of(w, loop));
    return define(w, "i", (sw_tile){text, "INDEX", side_of(w, loop)});
}

static sw_tile offset_of(sw_tile_writer *w, const sw_member *member, const sw_ref *ref, int number,
                         const sw_tile *indices)
{
    const sw_dimensions dimensions = sw_ref_dimensions(&w->loops, member, ref);
    sw_tile offset = {"0", "INDEX"};
    for (int i = 0; i < dimensions.count; i++) {
        const sw_dimension *d = &dimensions.at[i];
        sw_tile index = d->loop == SW_NONE ? indices[d->address] : index_of(w, d->loop);
        const char *extent = NULL;
        if (i || !d->is_whole_index)
            extent = d->loop == SW_NONE ? integer(w, key_for(w, "n", member, number, i), d->extent)
                                        : extent_of(w, d->loop);
        if (!d->is_whole_index)
            index.text =
                sw_format(w->arena, "%s // %s %% %s", index.text,
                          integer(w, key_for(w, "below", member, number, i), d->below), extent);
        offset.text = i ? sw_format(w->arena, "%s * %s + %s",
                                    sw_triton_operand(w->arena, offset.text), extent, index.text)
                        : index.text;
        offset.sides |= index.sides;
    }
    return offset;
}

static sw_tile flat_index(sw_tile_writer *w, const sw_member *member, sw_factors factors)
{
    const sw_ref index = sw_index_ref(0, factors);
    const sw_tile own = offset_of(w, member, &index, 0, (sw_tile[SW_MAX_SPATIAL]){0});
    return own.sides ? define(w, "i", own) : scalar(w, "0", "INDEX");
}

static sw_tile converted(sw_tile_writer *w, sw_tile value, const char *type)
{
    const char *own = sw_triton_operand(w->arena, value.text);
    if (value.type != type)
        value.text = type == truth ? sw_format(w->arena, "%s != 0", own)
                                   : sw_format(w->arena, "%s.to(%s)", own, type);
    return (sw_tile){value.text, type, value.sides};
}

static const char *held_type(sw_dtype dtype)
{
    return dtype == SW_BOOL            ? truth
           : !sw_dtype_is_float(dtype) ? whole
           : dtype == SW_F64           ? twice
                                       : single;
}

static sw_tile read_ref(sw_tile_writer *w, const sw_member *member, int number);

static sw_tile address_of(sw_strings *conditions, sw_tile_writer *w, const sw_member *member,
                          int ref, int number)
{
    const sw_statement *s = member->primitive->statement;
    const sw_address a = sw_member_address(member, &s->ref[ref], number, w->loops.device);
    sw_tile index = {"0", "INDEX"};
    for (int i = 1; a.by && i < s->ref_count; i++)
        if (s->ref[i].letter == a.by)
            index = converted(w, read_ref(w, member, i), whole);
    if (!a.by)
        index.text = integer(w, key_for(w, "first", member, ref, number), a.offset);
    for (int t = 0; t < 2 && !a.by; t++) {
        if (!a.term[t].factors)
            continue;
        const int64_t step = a.term[t].step;
        const sw_tile own = flat_index(w, member, a.term[t].factors);
        index.text = sw_format(w->arena, "%s %c %s", index.text, step == -1 ? '-' : '+', own.text);
        if (step != 1 && step != -1)
            index.text =
                sw_format(w->arena, "%s * %s", index.text,
                          integer(w, key_for(w, "step", member, ref, 2 * number + t), step));
        index.sides |= own.sides;
    }
    index = index.sides || a.by ? define(w, "at", index) : scalar(w, index.text, "INDEX");
    if (!a.is_total)
        SW_PUSH(w->arena, *conditions, sw_format(w->arena, "(%s >= 0)", index.text));
    if (a.divisor != 1) {
        const char *divisor = integer(w, key_for(w, "divisor", member, ref, number), a.divisor);
        SW_PUSH(w->arena, *conditions, sw_format(w->arena, "(%s %% %s == 0)", index.text, divisor));
        index.text = sw_format(w->arena, "%s // %s", index.text, divisor);
        index = define(w, "at", index);
    }
    if (!a.is_total && !a.by)
        SW_PUSH(w->arena, *conditions,
                sw_format(w->arena, "(%s < %s)", index.text,
                          integer(w, key_for(w, "bound", member, ref, number), a.bound)));
    return index;
}

/* A mask may have no side that its pointers lack, so an index that is 0 wherever it counts is added
 * to give them its shape. */
static sw_tile locate(sw_strings *conditions, sw_tile_writer *w, const sw_member *member,
                      int number)
{
    const sw_ref *ref = &member->primitive->statement->ref[number];
    sw_tile indices[SW_MAX_SPATIAL];
    for (int i = 0; i < ref->address_count; i++)
        indices[i] = address_of(conditions, w, member, number, i);
    sw_tile offset = offset_of(w, member, ref, number, indices);
    for (int i = 0; i < ref->address_count; i++)
        if (indices[i].sides & ~offset.sides) {
            offset.text = sw_format(w->arena, "%s + 0 * %s", offset.text, indices[i].text);
            offset.sides |= indices[i].sides;
        }
    return offset;
}

static const char *mask_of(sw_tile_writer *w, sw_strings *conditions, unsigned sides)
{
    if (sides)
        SW_PUSH(w->arena, *conditions, sw_tile_mask(sides));
    return conditions->count ? sw_join(w->arena, conditions, " & ") : NULL;
}

static const char *pointers(sw_tile_writer *w, const char *name, sw_tile offset)
{
    offset = strcmp(offset.text, "0") != 0 ? define(w, "offset", offset) : scalar(w, "0", "INDEX");
    return sw_format(w->arena, "%s + %s", name, offset.text);
}

static const char *read_pointer(sw_tile_writer *w, const sw_fusion_tensor *tensor)
{
    int number = 0;
    while (number < w->kernel->reads.count && w->kernel->reads.at[number] != tensor)
        number++;
    if (number == w->kernel->reads.count)
        SW_PUSH(w->arena, w->kernel->reads, tensor);
    return sw_format(w->arena, "in%d", number);
}

static const char *result_pointer(const sw_tile_writer *w, const sw_member *member)
{
    for (int i = 0; i < w->kernel->results.count; i++)
        if (w->kernel->results.at[i].tensor == *member->primitive->tensor)
            return sw_format(w->arena, "out%d", i);
    return NULL;
}

static sw_tile number_of(sw_tile_writer *w, const sw_node *node)
{
    const char *key = sw_format(w->arena, "constant of %d", node->id),
               *type = held_type(node->dtype);
    uint64_t bits;
    return scalar(w,
                  type == whole && sw_constant_bits(&bits, node, 0)
                      ? integer(w, key, (int64_t)bits)
                      : constant(w, key, type, sw_constant_at(node, 0)),
                  type);
}

static sw_tile read_ref(sw_tile_writer *w, const sw_member *member, int number)
{
    const sw_ref *ref = &member->primitive->statement->ref[number];
    const sw_fusion_tensor *tensor = member->primitive->tensor[number];
    const sw_member *source =
        tensor ? sw_fusion_group_source(w->loops.group, member, tensor) : NULL;
    if (source)
        return sw_tile_result(w, source);
    if (ref->slot == SW_INDEX_SLOT)
        return flat_index(w, member, sw_access_factors(&ref->access));
    const sw_node *known = tensor && tensor->value != SW_NONE ? w->numbers[tensor->value] : NULL;
    const char *type = tensor ? held_type(tensor->dtype) : whole;
    sw_tile value = !tensor ? scalar(w, "1", whole) : known ? number_of(w, known) : (sw_tile){0};
    if (value.text && !ref->address_count)
        return value;
    sw_strings conditions = {0};
    const sw_tile offset = locate(&conditions, w, member, number);
    const char *absent =
                   ref->absent == 0 || !conditions.count
                       ? "0"
                       : constant(w, key_for(w, "absent", member, number, 0), type, ref->absent),
               *mask = mask_of(w, &conditions, offset.sides);
    if (value.text && mask)
        value.text = sw_format(w->arena, "tl.where(%s, %s, %s)", mask, value.text,
                               scalar(w, absent, type).text);
    if (!value.text)
        value.text = sw_format(w->arena, "tl.load(%s%s).to(%s)",
                               pointers(w, read_pointer(w, tensor), offset),
                               mask ? sw_format(w->arena, ", %s, %s", mask, absent) : "", type);
    return define(w, "x", (sw_tile){value.text, type, offset.sides});
}

static bool is_uniform(const sw_statement *s)
{
    return sw_starts_with(s->formula, "sw_uniform");
}

/* C takes indices through doubles, which most GPUs are slow at. */
const char *sw_tile_type(const sw_member *member)
{
    const sw_primitive *p = member->primitive;
    const sw_statement *s = p->statement;
    const sw_c_type type = sw_statement_type(p);
    bool is_index = !strpbrk(s->formula, "/.") &&
                    (strpbrk(s->formula, "$@") || !strchr(s->formula, '(')) &&
                    s->constant[0] == (double)sw_to_integer(s->constant[0]) &&
                    s->constant[1] == (double)sw_to_integer(s->constant[1]);
    for (int i = 0; i < s->ref_count; i++)
        is_index &= !p->tensor[i] || !sw_dtype_is_float(p->tensor[i]->dtype);
    return is_index || is_uniform(s) || type < SW_C_FLOAT ? whole
           : type == SW_C_FLOAT                           ? single
                                                          : twice;
}

static sw_strings span_of(sw_tile_writer *w, const sw_member *member)
{
    const sw_holding held = sw_member_holding(member, w->loops.device);
    sw_strings digits = {0};
    for (int i = 0; i < held.count; i++) {
        static const char *const names[] = {"stride", "extent", "first", "count"};
        const sw_digit_range *own = &held.range[i];
        const int64_t values[] = {own->digit.stride, own->digit.extent, own->first,
                                  own->end - own->first};
        sw_strings parts = {0};
        for (int part = 0; part < SW_COUNT(names); part++)
            SW_PUSH(w->arena, parts,
                    integer(w, key_for(w, names[part], member, -1, i), values[part]));
        SW_PUSH(w->arena, digits, sw_join(w->arena, &parts, ", "));
    }
    return digits;
}

/* Random numbers are the plain program's, and not the CPU's. */
sw_tile sw_tile_term(sw_tile_writer *w, const sw_member *member)
{
    const sw_statement *s = member->primitive->statement;
    const char *formula = is_uniform(s) ? "sw_uniform(A, B, C + K)" : s->formula;
    const sw_strings span = span_of(w, member);
    sw_triton_formula with = {w->arena, sw_tile_type(member), .span = &span};
    unsigned sides = 0;
    bool is_truth;
    for (int i = 1; i < s->ref_count; i++)
        if (strchr(formula, s->ref[i].letter)) {
            const sw_tile own = converted(w, read_ref(w, member, i), with.type);
            with.letter[s->ref[i].letter - 'A'] = sw_triton_operand(w->arena, own.text);
            sides |= own.sides;
        }
    for (int i = 0; i < 2; i++) {
        const char *key = key_for(w, "constant", member, 0, i);
        if (strchr(formula, 'K' + i))
            with.letter['K' - 'A' + i] =
                scalar(w,
                       is_uniform(s)
                           ? integer(w, key, member->primitive->frame->node->attributes.start)
                           : constant(w, key, with.type, s->constant[i]),
                       with.type)
                    .text;
    }
    with.mask = sw_tile_mask(sides);
    const char *text = sw_triton_expression(&is_truth, &with, formula);
    w->kernel->checks |= with.checks;
    const sw_tile term = {text, is_truth ? truth : is_uniform(s) ? single : with.type, sides};
    return s->combiner ? converted(w, term, with.type) : term;
}

static const char *stem_of(const sw_member *member)
{
    const sw_frame *frame = member->primitive->frame;
    return frame->instruction->opcode == SW_COMPUTE ? frame->node->op->name : "sum";
}

/* A stored result is rounded at once, so that all its readers see the same. */
sw_tile sw_tile_result(sw_tile_writer *w, const sw_member *member)
{
    const int number = (int)(member - w->loops.group->member);
    const sw_dtype dtype = (*member->primitive->tensor)->dtype;
    const char *pointer = result_pointer(w, member), *type = held_type(dtype);
    if (w->result[number].text)
        return w->result[number];
    sw_tile value =
        converted(w, w->total[number].text ? w->total[number] : sw_tile_term(w, member), type);
    if (type == whole && sw_dtype_bytes(dtype) < 8)
        value.text =
            sw_format(w->arena, "%s.to(tl.%sint%d).to(%s)", sw_triton_operand(w->arena, value.text),
                      dtype == SW_U8 ? "u" : "", 8 * sw_dtype_bytes(dtype), whole);
    if (type == single && pointer)
        value.text = sw_format(w->arena, "sw.rounded(%s, %s)", value.text, pointer);
    w->result_depth[number] = w->depth;
    return w->result[number] = define(w, stem_of(member), value);
}

const char *sw_tile_target(const char **mask, sw_tile_writer *w, const sw_member *member,
                           unsigned sides)
{
    sw_strings conditions = {0};
    sw_tile offset = locate(&conditions, w, member, 0);
    if (sides & ~offset.sides & SW_ROW_SIDE)
        offset.text = sw_format(w->arena, "%s + 0 * row", offset.text);
    if (sides & ~offset.sides & SW_COLUMN_SIDE)
        offset.text = sw_format(w->arena, "%s + 0 * column", offset.text);
    *mask = mask_of(w, &conditions, sides);
    return pointers(w, result_pointer(w, member), offset);
}
