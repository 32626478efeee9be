/* Copies blocks of a tensor to and from dense matrices (im2col, for a convolution). A block is
 * copied line by line. A line is made of runs along one axis; the in-bounds elements of a run are
 * evenly spaced, and the same for all lines at the same window coordinates. */
#include "operand.h"

#include <string.h>

enum { LONGEST_LINE = 256 };

void sw_operand_make(sw_operand *o, const sw_nest *nest, int tensor, int down, int across)
{
    o->nest = nest;
    o->data = nest->tensor[tensor].data;
    o->tensor = tensor;
    o->element = nest->tensor[tensor].element;
    sw_walk_make(&o->batch, nest, 0, tensor);
    sw_walk_make(&o->down, nest, down, tensor);
    sw_walk_make(&o->across, nest, across, tensor);
    o->is_regular = o->down.count == 1 && o->across.count == 1;
    for (int w = 0; w < nest->window_count; w++)
        o->is_regular &= nest->window[w].tensor != tensor;
    o->is_plain = o->is_regular && o->element == SW_ELEMENT_F32;
}

typedef struct {
    int64_t at, offset, count; /* where in the line, and where in the tensor */
} segment;

typedef struct {
    sw_place start;
    int64_t at, count;
} run;

typedef struct {
    uint64_t end; /* of the coordinate, before it is divided */
    int64_t divisor, stride;
} window;

typedef struct {
    const sw_operand *operand;
    window window[SW_NEST_WINDOWS];
    bool divides;
    sw_place step;         /* along a run */
    int64_t spacing, jump; /* between a segment's elements: in the line, and in the tensor */
    int run_count, segment_count, hole_count;
    run run[LONGEST_LINE];
    segment segment[LONGEST_LINE];
    sw_range hole[LONGEST_LINE + 1]; /* to be cleared after the copy, where the spacing is 1 */
} line;

/* Adds the windows' offsets to `base`. Another tensor's window puts no bound on this one. */
static void start_line(line *l, const sw_operand *o, const sw_walk *walk, sw_place *base)
{
    const sw_nest *nest = o->nest;
    l->operand = o;
    l->step = walk->axis[walk->count - 1].step;
    l->spacing = 1;
    l->divides = false;
    for (int w = 0; w < SW_NEST_WINDOWS; w++) {
        l->window[w] = (window){1, 1, 0};
        if (w >= nest->window_count || nest->window[w].tensor != o->tensor)
            continue;
        int64_t divisor = nest->window[w].divisor;
        l->window[w] =
            (window){(uint64_t)(nest->window[w].bound * divisor), divisor, nest->window[w].stride};
        l->divides |= divisor != 1;
        base->coordinate[w] += nest->window[w].offset;
        for (int64_t unit = l->spacing; l->spacing * l->step.coordinate[w] % divisor;)
            l->spacing += unit;
    }
    l->jump = l->spacing * l->step.offset;
    for (int w = 0; w < SW_NEST_WINDOWS; w++)
        l->jump += l->spacing * l->step.coordinate[w] / l->window[w].divisor * l->window[w].stride;
}

/* Moves on to where every coordinate is a multiple of its divisor. Past `last` if there is none. */
static int64_t first_whole(const line *l, sw_place start, int64_t first, int64_t last)
{
    for (int64_t end = first + l->spacing; first < end; first++) {
        bool whole = true;
        SW_UNROLL
        for (int w = 0; w < SW_NEST_WINDOWS; w++)
            whole &=
                (start.coordinate[w] + first * l->step.coordinate[w]) % l->window[w].divisor == 0;
        if (whole)
            return first;
    }
    return last + 1;
}

/* Segments that line up in the tensor, as the rows of an image do, are copied as one. */
SW_INLINE void add_segment(line *l, segment s, int64_t earlier_end)
{
    if (s.at > earlier_end)
        l->hole[l->hole_count++] = (sw_range){earlier_end, s.at - earlier_end};
    segment *last = l->segment_count && l->spacing == 1 ? &l->segment[l->segment_count - 1] : NULL;
    if (last && s.offset - last->offset == (s.at - last->at) * l->jump)
        last->count = s.at + s.count - last->at;
    else
        l->segment[l->segment_count++] = s;
}

static void find_segments(line *l, const sw_place *origin, int64_t length)
{
    int64_t end_so_far = 0;
    l->segment_count = l->hole_count = 0;
    for (int r = 0; r < l->run_count; r++) {
        sw_place start = sw_place_plus(l->run[r].start, origin, 1);
        int64_t first = 0, last = l->run[r].count - 1;
        SW_UNROLL
        for (int w = 0; w < SW_NEST_WINDOWS; w++) {
            int64_t c = start.coordinate[w], step = l->step.coordinate[w];
            uint64_t end = l->window[w].end;
            while (first <= last && (uint64_t)(c + first * step) >= end)
                first = step ? first + 1 : last + 1;
            while (first <= last && (uint64_t)(c + last * step) >= end)
                last--;
        }
        if (l->divides)
            first = first_whole(l, start, first, last);
        if (first > last)
            continue;
        segment s = {l->run[r].at + first, l->run[r].start.offset + first * l->step.offset,
                     (l->divides ? (last - first) / l->spacing : last - first) + 1};
        SW_UNROLL
        for (int w = 0; w < SW_NEST_WINDOWS; w++) {
            int64_t c = start.coordinate[w] + first * l->step.coordinate[w];
            s.offset += (l->divides ? c / l->window[w].divisor : c) * l->window[w].stride;
        }
        add_segment(l, s, end_so_far);
        end_so_far = s.at + s.count;
    }
    if (end_so_far < length)
        l->hole[l->hole_count++] = (sw_range){end_so_far, length - end_so_far};
}

/* Converts whole groups, and returns how many elements that was. */
static int64_t widen(float *restrict into, const uint16_t *from, int64_t count, int element)
{
    enum { GROUP = 2 * SW_LANES };
    int64_t i = 0;
    for (; element == SW_ELEMENT_BF16 && i + GROUP <= count; i += GROUP)
        for (int j = 0; j < GROUP; j++)
            into[i + j] = sw_from_bf16(from[i + j]);
    for (; element == SW_ELEMENT_F16 && i + GROUP <= count; i += GROUP)
        for (int j = 0; j < GROUP; j++)
            into[i + j] = sw_from_f16(from[i + j]);
    return i;
}

static void copy_line(float *into, const line *l, int64_t origin)
{
    const sw_operand *o = l->operand;
    const int64_t spacing = l->spacing, jump = l->jump;
    bool contiguous = spacing == 1 && jump == 1;
    for (const segment *s = l->segment; s < l->segment + l->segment_count; s++) {
        float *to = into + s->at;
        int64_t from = origin + s->offset, count = s->count, i = 0;
        const float *floats = o->data;
        if (o->element != SW_ELEMENT_F32) {
            if (contiguous && sw_fits_float(o->element))
                i = widen(to, (const uint16_t *)o->data + from, count, o->element);
            for (; i < count; i++)
                to[i * spacing] = (float)sw_element_load(o->element, o->data, from + i * jump);
        } else if (contiguous) {
            sw_copy_floats(to, floats + from, count);
        } else if (spacing == 1 && jump == 2) {
            sw_copy_every_other(to, floats + from, count);
        } else {
            for (; i < count; i++)
                to[i * spacing] = floats[from + i * jump];
        }
    }
}

static void copy_line_of_doubles(double *into, const line *l, int64_t origin)
{
    for (const segment *s = l->segment; s < l->segment + l->segment_count; s++)
        for (int64_t i = 0; i < s->count; i++)
            into[s->at + i * l->spacing] = sw_element_load(l->operand->element, l->operand->data,
                                                           origin + s->offset + i * l->jump);
}

/* Steps through a walk without dividing. */
typedef struct {
    const sw_walk *walk;
    sw_place place;
    int64_t index[SW_NEST_AXES];
} cursor;

static void cursor_start(cursor *c, const sw_walk *walk, int64_t step)
{
    c->walk = walk;
    c->place = (sw_place){0};
    for (int a = walk->count - 1; a >= 0; a--) {
        c->index[a] = a ? step % walk->axis[a].extent : step;
        step = a ? step / walk->axis[a].extent : 0;
        c->place = sw_place_plus(c->place, &walk->axis[a].step, c->index[a]);
    }
}

/* `steps` must not pass the end of the last axis. */
SW_INLINE void cursor_advance(cursor *c, int64_t steps)
{
    for (int a = c->walk->count - 1; a >= 0; a--, steps = 1) {
        bool wraps = c->index[a] + steps == c->walk->axis[a].extent;
        steps = wraps ? -c->index[a] : steps;
        c->index[a] += steps;
        c->place = sw_place_plus(c->place, &c->walk->axis[a].step, steps);
        if (!wraps)
            return;
    }
}

static void find_runs(line *l, const sw_walk *walk, sw_place base, sw_range range)
{
    cursor c;
    cursor_start(&c, walk, range.first);
    l->run_count = 0;
    for (int64_t at = 0, count; at < range.count; at += count) {
        count = sw_least(walk->axis[walk->count - 1].extent - c.index[walk->count - 1],
                         range.count - at);
        l->run[l->run_count++] = (run){sw_place_plus(c.place, &base, 1), at, count};
        cursor_advance(&c, count);
    }
}

static void fill_line(char *into, size_t size, const line *l, int64_t origin, int64_t length)
{
    if (l->spacing != 1)
        memset(into, 0, (size_t)length * size);
    if (size == sizeof(float))
        copy_line((float *)into, l, origin);
    else
        copy_line_of_doubles((double *)into, l, origin);
    for (const sw_range *hole = l->hole; l->spacing == 1 && hole < l->hole + l->hole_count; hole++)
        if (hole->count == 1 && size == sizeof(float))
            ((float *)into)[hole->first] = 0;
        else
            memset(into + (size_t)hole->first * size, 0, (size_t)hole->count * size);
}

/* After how many steps the window coordinates repeat. */
static int64_t period_of(const sw_walk *walk)
{
    int64_t period = 1, size = 1;
    for (int a = walk->count - 1; a >= 0; a--) {
        size *= walk->axis[a].extent;
        period = sw_place_slides(&walk->axis[a].step) ? size : period;
    }
    return period;
}

/* Lines run across, or down if `transposed`, and follow each other without gaps. */
static void gather(void *into, size_t size, const sw_operand *o, const sw_block *block,
                   bool transposed)
{
    const sw_walk *outer = transposed ? &o->across : &o->down;
    const sw_walk *inner = transposed ? &o->down : &o->across;
    sw_range lines = transposed ? block->columns : block->rows;
    sw_range along = transposed ? block->rows : block->columns;
    int64_t period = period_of(outer);
    bool evenly =
        period * outer->axis[0].extent == outer->size; /* a period is a step of the first axis */
    bool moved = false;
    line l;
    sw_place base = sw_walk_place(&o->batch, block->batch);
    start_line(&l, o, inner, &base);
    for (int64_t at = 0; at < along.count; at += LONGEST_LINE) {
        int64_t length = sw_least(LONGEST_LINE, along.count - at);
        find_runs(&l, inner, base, (sw_range){along.first + at, length});
        cursor c;
        cursor_start(&c, outer, lines.first);
        for (int64_t phase = 0; phase < sw_least(period, lines.count); phase++) {
            sw_place origin = c.place;
            cursor_advance(&c, 1);
            if (moved || !phase)
                find_segments(&l, &origin, length);
            sw_place change = sw_place_plus(c.place, &origin, -1);
            moved = sw_place_slides(&change);
            int64_t offset = origin.offset;
            for (int64_t i = phase; i < lines.count;
                 i += period, offset += outer->axis[0].step.offset) {
                if (!evenly && i > phase)
                    offset = sw_walk_offset(outer, lines.first + i);
                fill_line((char *)into + (size_t)(i * along.count + at) * size, size, &l, offset,
                          length);
            }
        }
    }
}

/* Scores a direction to copy in: long runs of close elements copy fastest. */
static int64_t merit(const sw_operand *o, const sw_walk *walk, int64_t count)
{
    const sw_place *step = &walk->axis[walk->count - 1].step;
    int64_t jump = step->offset;
    for (int w = 0; w < o->nest->window_count; w++)
        jump += step->coordinate[w] * o->nest->window[w].stride;
    int64_t length = sw_least(sw_least(count, walk->axis[walk->count - 1].extent), 32);
    return length * (jump == 1 ? 8 : jump >= -4 && jump <= 4 ? 4 : 1);
}

static int64_t first_offset(const sw_operand *o, const sw_block *block)
{
    return sw_walk_offset(&o->batch, block->batch) +
           block->rows.first * o->down.axis[0].step.offset +
           block->columns.first * o->across.axis[0].step.offset;
}

sw_upcoming sw_operand_upcoming(const sw_operand *o, const sw_block *block, int64_t turns)
{
    int64_t down = o->down.axis[0].step.offset, across = o->across.axis[0].step.offset;
    int64_t size = o->element == SW_ELEMENT_F32 ? 4 : 2;
    int64_t lines = across == 1 ? block->rows.count : block->columns.count;
    int64_t length = size * (across == 1 ? block->columns.count : block->rows.count);
    if (!o->is_regular || (across != 1 && down != 1) || length < SW_CACHE_LINE || lines <= 0)
        return (sw_upcoming){0};
    const char *start = (const char *)o->data + size * first_offset(o, block);
    int64_t skew = (int64_t)((uintptr_t)start % SW_CACHE_LINE);
    length = sw_round_up(length + skew, SW_CACHE_LINE);
    return (sw_upcoming){start - skew, lines, length, size * (across == 1 ? down : across),
                         sw_parts(lines * SW_WHOLE_LINE, turns)};
}

static sw_matrix in_place(const sw_operand *o, const sw_block *block)
{
    int64_t down = o->down.axis[0].step.offset, across = o->across.axis[0].step.offset;
    int64_t offset = first_offset(o, block);
    return (sw_matrix){(const float *)o->data + offset, block->rows.count, block->columns.count,
                       down, across};
}

sw_matrix sw_operand_read(const sw_operand *o, const sw_block *block, float *stage)
{
    if (o->is_plain)
        return in_place(o, block);
    int64_t rows = block->rows.count, columns = block->columns.count;
    bool transposed = merit(o, &o->down, rows) > merit(o, &o->across, columns);
    gather(stage, sizeof *stage, o, block, transposed);
    return (sw_matrix){stage, rows, columns, transposed ? 1 : columns, transposed ? rows : 1};
}

sw_matrix sw_operand_read_rows(const sw_operand *o, const sw_block *block, float *stage)
{
    if (o->is_plain) {
        sw_matrix source = in_place(o, block);
        if (source.across == 1)
            return source;
        sw_matrix_copy(stage, source.columns, &source);
    } else {
        gather(stage, sizeof *stage, o, block, false);
    }
    return (sw_matrix){stage, block->rows.count, block->columns.count, block->columns.count, 1};
}

void sw_operand_read_doubles(const sw_operand *o, const sw_block *block, double *into)
{
    gather(into, sizeof *into, o, block, false);
}

void sw_operand_write(const sw_operand *o, const sw_block *block, const float *from, int64_t stride,
                      bool add)
{
    int64_t base = sw_walk_offset(&o->batch, block->batch), count = block->columns.count;
    bool contiguous =
        o->element == SW_ELEMENT_F32 && o->across.count == 1 && o->across.axis[0].step.offset == 1;
    const int64_t whole = contiguous ? count / SW_LANES * SW_LANES : 0;
    for (int64_t r = 0; r < block->rows.count; r++, from += stride) {
        const int64_t row = base + sw_walk_offset(&o->down, block->rows.first + r);
        float *const to = whole ? (float *)o->data + row + block->columns.first : NULL;
        for (int64_t c = 0; c < whole; c += SW_LANES) {
            sw_vector part = SW_VECTOR_AT(from + c);
            SW_PIN(part);
            if (add)
                part += SW_VECTOR_AT(to + c);
            SW_VECTOR_AT(to + c) = part;
        }
        for (int64_t c = whole; c < count; c++) {
            int64_t at = row + sw_walk_offset(&o->across, block->columns.first + c);
            sw_element_store(o->element, o->data, at,
                             add ? from[c] + sw_element_load(o->element, o->data, at) : from[c]);
        }
    }
}
