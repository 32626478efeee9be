#include "spmd/buckets.h"

/* A small model's buckets are a share of it, so that it is never all gathered at once. */
enum { FEWEST_BUCKETS = 16 };

typedef struct {
    sw_arena *arena;
    const sw_program *program;
    double limit; /* elements of a bucket */
    sw_lines out;
    sw_lines filling, flying, waiting; /* reductions; and the lines that need their results */
    double elements;                   /* of `filling` */
    bool *is_blocked;                  /* by value: one of those lines is to write it */
} orderer;

static const sw_value *subject_of(const orderer *o, const sw_line *line)
{
    return sw_use_value(o->program, line->at, 0);
}

static double elements_of(const orderer *o, const sw_line *line)
{
    return (double)sw_shape_elements(&subject_of(o, line)->node->shape);
}

static bool moves_parameter(const orderer *o, const sw_line *line)
{
    return sw_line_is(line, SW_MOVE) && subject_of(o, line)->node->kind == SW_PARAMETER;
}

/* Local steps come first, and the collectives then start together. */
static void add_bucket(orderer *o, const sw_lines *bucket)
{
    bool joins = false;
    for (int is_collective = 0; is_collective < 2; is_collective++)
        for (const sw_line *line = bucket->at; line < bucket->at + bucket->count; line++)
            if (sw_is_collective(line->at) == is_collective) {
                SW_PUSH(o->arena, o->out, *line);
                o->out.at[o->out.count - 1].joins = joins;
                joins = is_collective;
            }
}

/* The lines that start ahead of their readers. */
typedef enum { WEIGHT_MOVES, WEIGHT_RELOADS, SAVED_RELOADS } prefetched;

/* A copy from the host first goes with the gather that reads it, and then a bucket further. */
static bool is_prefetched(const orderer *o, const sw_line *line, prefetched kind)
{
    const bool *is_local = o->is_blocked; /* which is clear until the reductions are placed */
    if (kind == WEIGHT_MOVES)
        return moves_parameter(o, line) && subject_of(o, line)->part == SW_VALUE &&
               (sw_is_held(o->program, *line->read) || is_local[*line->read]);
    return sw_line_is(line, SW_MOVE) && line->at->step->kind == SW_RELOAD &&
           line->at->cause != SW_FOR_NEXT_STEP &&
           moves_parameter(o, line) == (kind == WEIGHT_RELOADS);
}

/* Starts each bucket when the one before it is first needed. A saved tensor is a bucket. */
static sw_lines prefetch(orderer *o, sw_lines lines, prefetched kind)
{
    SW_VEC(sw_lines) buckets = {0};
    int *bucket_of = SW_NEW(o->arena, int, lines.count); /* from 1; 0 for other lines */
    bool *is_local = o->is_blocked;
    double elements = 0;
    for (int i = 0; i < lines.count; i++) {
        const sw_line *line = &lines.at[i];
        if (!is_prefetched(o, line, kind))
            continue;
        is_local[*line->write] = !sw_is_collective(line->at);
        if (!buckets.count || kind == SAVED_RELOADS || elements + elements_of(o, line) > o->limit) {
            SW_PUSH(o->arena, buckets, (sw_lines){0});
            elements = 0;
        }
        elements += elements_of(o, line);
        SW_PUSH(o->arena, buckets.at[buckets.count - 1], *line);
        bucket_of[i] = buckets.count;
    }
    if (!buckets.count)
        return lines;
    o->out = (sw_lines){0};
    for (int i = 0, started = 0; i < lines.count; i++) {
        while (started < SW_MIN(bucket_of[i] + 1, buckets.count))
            add_bucket(o, &buckets.at[started++]);
        if (!bucket_of[i])
            SW_PUSH(o->arena, o->out, lines.at[i]);
        else
            is_local[*lines.at[i].write] = false;
    }
    return o->out;
}

static void mark(orderer *o, const sw_line *line, bool is_blocked)
{
    for (int i = 0; i < line->write_count; i++)
        o->is_blocked[line->write[i]] = is_blocked;
}

static bool is_blocked(const orderer *o, const sw_line *line)
{
    for (int i = 0; i < line->read_count; i++)
        if (o->is_blocked[line->read[i]])
            return true;
    return false;
}

static void place(orderer *o, const sw_line *line)
{
    const bool reduces = moves_parameter(o, line) && sw_is_transfer(line->at) &&
                         line->at->step->kind != SW_RELOAD && subject_of(o, line)->part != SW_VALUE;
    sw_lines *list = is_blocked(o, line) ? &o->waiting : reduces ? &o->filling : &o->out;
    SW_PUSH(o->arena, *list, *line);
    mark(o, line, list != &o->out);
    o->elements += list == &o->filling ? elements_of(o, line) : 0;
}

/* Starts the bucket that was filling, and finishes the one before it. */
static void flush(orderer *o)
{
    const sw_lines waiting = o->waiting;
    add_bucket(o, &o->filling);
    for (int i = 0; i < o->flying.count; i++)
        mark(o, &o->flying.at[i], false);
    o->flying = o->filling;
    o->filling = o->waiting = (sw_lines){0};
    o->elements = 0;
    for (int i = 0; i < waiting.count; i++)
        place(o, &waiting.at[i]);
}

static void drain(orderer *o)
{
    while (o->filling.count || o->flying.count)
        flush(o);
}

static void defer_reductions(orderer *o, const sw_lines *lines)
{
    for (const sw_line *line = lines->at; line < lines->at + lines->count; line++) {
        const bool can_wait = !sw_line_is(line, SW_COMPUTE) && !sw_line_is(line, SW_KERNEL) &&
                              !sw_line_is(line, SW_SEND);
        if (!can_wait && is_blocked(o, line))
            drain(o);
        place(o, line);
        if (o->elements >= o->limit)
            flush(o);
    }
    drain(o);
}

static void hasten_input_gradients(sw_lines *lines)
{
    for (sw_line *line = lines->at; line + 2 < lines->at + lines->count; line++)
        if (line->gradients && line[1].gradients && line[1].at == line->at &&
            sw_line_is(&line[2], SW_MOVE) && *line[2].read == *line->write) {
            const sw_line second = line[1];
            line[1] = line[2];
            line[2] = second;
        }
}

sw_lines sw_overlap_lines(sw_arena *arena, const sw_program *program, const sw_lines *lines,
                          bool *marks)
{
    /* Two buckets are live at once, in the memory that the estimate gives to one. */
    const double limit =
        SW_MIN(SW_BUCKET_ELEMENTS / 2, program->sharding->sgraph->parameters / FEWEST_BUCKETS);
    orderer o = {arena, program, limit, .is_blocked = marks};
    sw_lines early = *lines;
    for (prefetched kind = WEIGHT_MOVES; kind <= SAVED_RELOADS; kind++)
        early = prefetch(&o, early, kind);
    o.out = (sw_lines){0};
    defer_reductions(&o, &early);
    hasten_input_gradients(&o.out);
    return o.out;
}
