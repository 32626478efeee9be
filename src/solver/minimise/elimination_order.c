#include "solver/minimise/elimination_order.h"

#include <assert.h>

#include "base/map.h"

/* The most entries in a table derived from over two neighbours, whatever the bucket limit. */
#define LARGEST_WIDE_TABLE 2e6

/* A variable's priority; the lowest is eliminated first. Equal buckets rank equally and older
 * tables go before newer ones, so that repeated layers are eliminated in step, and a chain of them
 * by repeated squaring. */
typedef struct {
    int width;
    double steps;
    int newest_table;
    uint64_t signature;
    int variable, version;
} rank;

enum { TOO_WIDE = 4, HUB_MENTIONS = 64 };

typedef struct {
    sw_arena *arena;
    sw_elimination_order *order;
    const int *choices;
    double bucket_limit;
    uint64_t seed; /* randomises which variables are relaxed; or 0 */
    sw_scoped_list live;
    SW_VEC(bool) consumed;
    SW_VEC(int) * mentions; /* per variable, positions in `live` */
    int *version, *seen, visit;
    int *stale_changes; /* per variable, changes that its rank does not reflect */
    SW_VEC(rank) heap;
    sw_map derived, relaxed_kinds;
    SW_VEC(int) first_relaxed;
    sw_key key;
} orderer;

static bool precedes(const rank *a, const rank *b)
{
    if (a->width != b->width)
        return a->width < b->width;
    if (a->steps != b->steps)
        return a->steps < b->steps;
    if (a->newest_table != b->newest_table)
        return a->newest_table < b->newest_table;
    return a->signature != b->signature ? a->signature < b->signature : a->variable < b->variable;
}

static void heap_push(orderer *s, rank item)
{
    SW_PUSH(s->arena, s->heap, item);
    int at = s->heap.count - 1;
    for (; at && precedes(&item, &s->heap.at[(at - 1) / 2]); at = (at - 1) / 2)
        s->heap.at[at] = s->heap.at[(at - 1) / 2];
    s->heap.at[at] = item;
}

static rank heap_pop(orderer *s)
{
    rank *heap = s->heap.at, top = heap[0], last = heap[--s->heap.count];
    int at = 0;
    for (int child = 1; child < s->heap.count; at = child, child = 2 * at + 1) {
        child += child + 1 < s->heap.count && precedes(&heap[child + 1], &heap[child]);
        if (!precedes(&heap[child], &last))
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return top;
}

static int position_of(const sw_scoped_table *scoped, int variable)
{
    for (int i = 0; i < scoped->rank; i++)
        if (scoped->variable[i] == variable)
            return i;
    return -1;
}

static void enqueue(orderer *s, int variable)
{
    rank r = {.variable = variable, .version = ++s->version[variable]};
    int kept = 0, neighbours = 0;
    double entries = 1;
    s->seen[variable] = ++s->visit;
    s->stale_changes[variable] = 0;
    for (int i = 0; i < s->mentions[variable].count; i++) {
        int index = s->mentions[variable].at[i];
        assert(index >= 0 && index < s->live.count);
        const sw_scoped_table *scoped = &s->live.at[index];
        if (s->consumed.at[index])
            continue;
        s->mentions[variable].at[kept++] = index;
        r.newest_table = SW_MAX(r.newest_table, scoped->table);
        r.signature += sw_scramble((uint64_t)scoped->table * SW_MAX_SCOPE +
                                   (uint64_t)position_of(scoped, variable));
        for (const int *other = scoped->variable; other < scoped->variable + scoped->rank; other++)
            if (s->seen[*other] != s->visit) {
                s->seen[*other] = s->visit;
                entries *= s->choices[*other];
                neighbours++;
            }
    }
    s->mentions[variable].count = kept;
    r.steps = entries * s->choices[variable];
    r.width = SW_MIN(neighbours, TOO_WIDE - 1);
    if (neighbours > 2 &&
        (neighbours > SW_MAX_SCOPE || r.steps > s->bucket_limit || entries > LARGEST_WIDE_TABLE)) {
        r.width = TOO_WIDE;
        r.steps = -neighbours; /* relax the variable of highest degree first */
        if (s->seed)
            r.steps *= sw_random_unit(&(sw_random){s->seed + (uint64_t)variable});
    }
    heap_push(s, r);
}

/* Reranks a variable of high degree only now and then: doing so for each eliminated neighbour would
 * take quadratic time. */
static void note_change(orderer *s, int variable)
{
    if (++s->stale_changes[variable] * HUB_MENTIONS >= s->mentions[variable].count)
        enqueue(s, variable);
}

static void add_live(orderer *s, sw_scoped_table scoped)
{
    for (int i = 0; i < scoped.rank; i++)
        SW_PUSH(s->arena, s->mentions[scoped.variable[i]], s->live.count);
    SW_PUSH(s->arena, s->live, scoped);
    SW_PUSH(s->arena, s->consumed, false);
}

static sw_scoped_list take_bucket(orderer *s, int variable)
{
    sw_scoped_list bucket = {0};
    for (int i = 0; i < s->mentions[variable].count; i++) {
        int index = s->mentions[variable].at[i], at = bucket.count;
        sw_scoped_table scoped = s->live.at[index];
        s->consumed.at[index] = true;
        SW_PUSH(s->arena, bucket, scoped);
        for (; at; at--) {
            const sw_scoped_table *left = &bucket.at[at - 1];
            if (left->table < scoped.table ||
                (left->table == scoped.table &&
                 position_of(left, variable) >= position_of(&scoped, variable)))
                break;
            bucket.at[at] = *left;
        }
        bucket.at[at] = scoped;
    }
    return bucket;
}

/* The table left by minimising `variable` out of the sources' sum. Reuses an equal derivation. */
static sw_scoped_table derive(orderer *s, const sw_scoped_table *sources, int count, int variable,
                              int relaxed)
{
    sw_scoped_table result = {0};
    sw_key_add(&s->key, relaxed);
    for (const sw_scoped_table *source = sources; source < sources + count; source++) {
        sw_key_add(&s->key, source->table);
        for (const int *v = source->variable; v < source->variable + source->rank; v++) {
            if (*v != variable && position_of(&result, *v) < 0)
                result.variable[result.rank++] = *v;
            sw_key_add(&s->key, position_of(&result, *v));
        }
    }
    if (!count)
        sw_key_add(&s->key, s->choices[variable]);
    bool added;
    result.table = s->order->problem->tables.count + sw_key_finish(&s->key, &s->derived, &added);
    if (!added)
        return result;

    sw_derivation made = {.rank = result.rank,
                          .dropped_size = s->choices[variable],
                          .entries = 1,
                          .relaxed = relaxed};
    for (int i = 0; i < result.rank; i++) {
        made.size[i] = s->choices[result.variable[i]];
        made.entries *= (size_t)made.size[i];
    }
    for (const sw_scoped_table *source = sources; source < sources + count; source++) {
        sw_source reading = {.table = source->table};
        size_t stride = 1;
        for (int i = source->rank - 1; i >= 0;
             stride *= (size_t)s->choices[source->variable[i--]]) {
            int axis = position_of(&result, source->variable[i]);
            *(axis < 0 ? &reading.dropped_stride : &reading.stride[axis]) = stride;
        }
        SW_PUSH(s->arena, made.sources, reading);
    }
    s->order->steps += (double)made.entries * made.dropped_size;
    SW_PUSH(s->arena, s->order->derivations, made);
    return result;
}

static sw_elimination eliminate(orderer *s, const rank *r)
{
    sw_elimination step = {r->variable, take_bucket(s, r->variable), {0}, r->width == TOO_WIDE};
    if (!step.relaxed) {
        sw_scoped_table result =
            derive(s, step.bucket.at, step.bucket.count, r->variable, SW_NO_VARIABLE);
        SW_PUSH(s->arena, step.results, result);
    } else {
        bool added;
        int kind = sw_map_add(&s->relaxed_kinds, &r->signature, sizeof r->signature, &added);
        if (added)
            SW_PUSH(s->arena, s->first_relaxed, r->variable);
        for (int i = 0; i < step.bucket.count; i++) {
            sw_scoped_table result =
                derive(s, &step.bucket.at[i], 1, r->variable, s->first_relaxed.at[kind]);
            SW_PUSH(s->arena, step.results, result);
        }
        s->order->exact = s->order->exact && s->choices[r->variable] == 1;
    }
    for (int i = 0; i < step.results.count; i++)
        add_live(s, step.results.at[i]);
    for (int i = 0; i < step.results.count; i++)
        for (int j = 0; j < step.results.at[i].rank; j++)
            note_change(s, step.results.at[i].variable[j]);
    return step;
}

sw_elimination_order sw_elimination_order_make(sw_arena *arena, const sw_problem *problem,
                                               double bucket_limit, sw_random *random)
{
    int count = problem->choices.count;
    sw_elimination_order order = {problem, SW_NEW(arena, sw_elimination, count), .exact = true};
    orderer s = {arena,
                 &order,
                 problem->choices.at,
                 bucket_limit,
                 random ? sw_random_bits(random) : 0,
                 .stale_changes = SW_NEW(arena, int, count),
                 .mentions = sw_alloc(arena, (size_t)count, sizeof *s.mentions),
                 .version = SW_NEW(arena, int, count),
                 .seen = SW_NEW(arena, int, count),
                 .derived.arena = arena,
                 .relaxed_kinds.arena = arena,
                 .key.arena = arena};
    for (int i = 0; i < problem->terms.count; i++) {
        const sw_term *term = &problem->terms.at[i];
        add_live(&s, (sw_scoped_table){term->table,
                                       term->column_variable == SW_NO_VARIABLE ? 1 : 2,
                                       {term->row_variable, term->column_variable}});
    }
    for (int v = 0; v < count; v++)
        enqueue(&s, v);
    for (int done = 0; done < count;) {
        rank next = heap_pop(&s);
        if (next.version != s.version[next.variable])
            continue;
        if (s.stale_changes[next.variable])
            enqueue(&s, next.variable);
        else
            order.sequence[done++] = eliminate(&s, &next);
    }
    return order;
}
