#include "serving/batching.h"

#include <math.h>

enum { NONE = -1, LONGEST_RUN = 64 };

typedef struct {
    int before, after; /* in its rank's queue, or among the running in the order of admission */
    int turn;          /* raised when it stops running, which voids its entry in the heap */
    double made;       /* tokens of its output, when it last started or stopped decoding */
    double since;      /* its rank's progress at that start */
    int64_t left;      /* tokens to prefill */
} state;

typedef struct {
    int first, last;
} list;

typedef struct {
    double progress;
    int request, turn;
} ending;

typedef struct {
    list waiting, running;
    int decoding, filling; /* the running ones decode, bar the last `filling` */
    int load;              /* requests that were routed here and have not ended */
    double progress;       /* tokens that a sequence would have got, had it always decoded */
    double positions, final_positions; /* summed over the running */
    SW_VEC(ending) endings;            /* a heap */
    bool decodes;                      /* in the step that is under way */
} rank;

typedef struct {
    sw_arena *arena;
    const sw_scheduler *how;
    sw_served_request *requests;
    state *of;
    rank *ranks;
    int count, issued, queued, ended; /* how many have an arrival, are routed, and are done */
    bool is_closed;
    double now, last_step;
    sw_batching_totals totals;
} simulation;

static void link_after(simulation *s, list *l, int before, int i)
{
    int *next = before == NONE ? &l->first : &s->of[before].after;
    s->of[i].before = before;
    s->of[i].after = *next;
    *(*next == NONE ? &l->last : &s->of[*next].before) = i;
    *next = i;
}

static void unlink_from(simulation *s, list *l, int i)
{
    const state *own = &s->of[i];
    *(own->before == NONE ? &l->first : &s->of[own->before].after) = own->after;
    *(own->after == NONE ? &l->last : &s->of[own->after].before) = own->before;
}

static void push_ending(simulation *s, rank *r, ending added)
{
    SW_PUSH(s->arena, r->endings, added);
    int at = r->endings.count - 1;
    for (; at && r->endings.at[(at - 1) / 2].progress > added.progress; at = (at - 1) / 2)
        r->endings.at[at] = r->endings.at[(at - 1) / 2];
    r->endings.at[at] = added;
}

static void pop_ending(rank *r)
{
    ending *heap = r->endings.at;
    const ending moved = heap[--r->endings.count];
    int at = 0;
    for (int child = 1; child < r->endings.count; at = child, child = 2 * at + 1) {
        child += child + 1 < r->endings.count && heap[child + 1].progress < heap[child].progress;
        if (heap[child].progress >= moved.progress)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moved;
}

static const ending *next_ending(const simulation *s, rank *r)
{
    while (r->endings.count && r->endings.at->turn != s->of[r->endings.at->request].turn)
        pop_ending(r);
    return r->endings.count ? r->endings.at : NULL;
}

static double bytes_of(const simulation *s, int sequences, double positions)
{
    return sequences ? sequences * s->how->sequence_bytes(s->how->prices, positions / sequences)
                     : 0;
}

static double cached_after(const simulation *s, const rank *r, int64_t steps)
{
    return bytes_of(s, r->decoding + r->filling,
                    r->positions + (double)steps * s->how->gain * r->decoding);
}

static void stop(simulation *s, rank *r, int i, bool was_decoding)
{
    state *own = &s->of[i];
    own->made += was_decoding ? r->progress - own->since : 0;
    own->turn++;
    *(was_decoding ? &r->decoding : &r->filling) -= 1;
    r->positions -= s->requests[i].prompt + own->made;
    r->final_positions -= (double)s->requests[i].prompt + s->requests[i].output;
    unlink_from(s, &r->running, i);
}

static void finish(simulation *s, rank *r, int i, bool was_decoding)
{
    stop(s, r, i, was_decoding);
    r->load--;
    s->ended++;
    s->requests[i].last = s->now;
    if (s->is_closed && s->issued < s->count)
        s->requests[s->issued++].arrival = s->now;
}

static int64_t prefill_of(const simulation *s, int i)
{
    const int64_t length = s->requests[i].prompt + (int64_t)s->of[i].made;
    return length - SW_MIN(s->how->prefix, length - 1);
}

static bool preempt(simulation *s, rank *r)
{
    bool any = false;
    for (; r->decoding + r->filling > 1 && cached_after(s, r, 1) > s->how->room; any = true) {
        const int i = r->running.last;
        stop(s, r, i, !r->filling);
        s->of[i].left = prefill_of(s, i);
        link_after(s, &r->waiting, NONE, i);
        s->totals.preemptions++;
    }
    return any;
}

static bool admit(simulation *s, rank *r)
{
    const int i = r->waiting.first, running = r->decoding + r->filling;
    if (i == NONE || running >= s->how->most_sequences)
        return false;
    const double positions = r->positions + s->requests[i].prompt + s->of[i].made,
                 final = r->final_positions + s->requests[i].prompt + s->requests[i].output,
                 soon = positions + (running + 1) * s->how->gain;
    if (running &&
        bytes_of(s, running + 1, fmax(soon, positions + s->how->reserved * (final - positions))) >
            s->how->room)
        return false;
    unlink_from(s, &r->waiting, i);
    link_after(s, &r->running, r->running.last, i);
    r->filling++;
    r->positions = positions;
    r->final_positions = final;
    return true;
}

static void start_decoding(simulation *s, rank *r, int i)
{
    state *own = &s->of[i];
    r->filling--;
    r->decoding++;
    own->since = r->progress;
    push_ending(s, r, (ending){r->progress + s->requests[i].output - own->made, i, own->turn});
}

/* Chooses a rank's next step, and adds it to `work`. Returns the steps that could be just like it.
 */
static int64_t schedule(simulation *s, rank *r, sw_step_work *work)
{
    const sw_scheduler *how = s->how;
    const bool has_preempted = preempt(s, r);
    int64_t budget = how->most_tokens - (how->mixes ? (int64_t)r->decoding * (1 + how->drafts) : 0);
    double tokens = 0, pairs = 0, prompts = 0;
    for (bool goes_on = r->filling; budget > 0 && (goes_on || (!has_preempted && admit(s, r)));
         goes_on = false) {
        const int i = r->running.last;
        state *own = &s->of[i];
        if (!own->left && r->filling == 1) { /* its cache was handed over */
            start_decoding(s, r, i);
            continue;
        }
        const int64_t chunk = SW_MIN(own->left, budget);
        own->left -= chunk;
        budget -= chunk;
        tokens += (double)chunk;
        pairs += (double)chunk *
                 (s->requests[i].prompt + own->made - (double)own->left - (double)chunk / 2);
        prompts += !own->left;
    }
    r->decodes = r->decoding && (how->mixes || tokens == 0);
    s->totals.most_cached = fmax(s->totals.most_cached, cached_after(s, r, 0));
    if (tokens > work->prefilled) {
        work->prefilled = tokens;
        work->span = pairs / tokens;
        work->prompts = prompts;
    }
    if (r->decodes && r->decoding > work->decoded) {
        work->decoded = r->decoding;
        work->context = r->positions / (r->decoding + r->filling);
    }
    work->all_prefilled += tokens;
    work->all_decoded += r->decodes ? r->decoding : 0;
    if (tokens > 0 || has_preempted)
        return 1;
    if (!r->decoding)
        return LONGEST_RUN;
    int64_t steps =
        (int64_t)fmin(ceil((next_ending(s, r)->progress - r->progress) / how->gain), LONGEST_RUN);
    while (steps > 1 && cached_after(s, r, steps) > how->room)
        steps /= 2;
    return SW_MAX(steps, 1);
}

static void complete(simulation *s, rank *r, int64_t steps)
{
    if (r->decodes) {
        r->progress += (double)steps * s->how->gain;
        r->positions += (double)steps * s->how->gain * r->decoding;
    }
    for (const ending *at; (at = next_ending(s, r)) && at->progress <= r->progress + 1e-6;)
        finish(s, r, at->request, true);
    int i = r->running.last;
    for (int k = 1; k < r->filling; k++)
        i = s->of[i].before;
    for (int next; r->filling && !s->of[i].left; i = next) {
        next = s->of[i].after;
        if (s->of[i].made == 0)
            s->requests[i].first = s->now;
        s->of[i].made++;
        r->positions++;
        if (s->of[i].made >= s->requests[i].output)
            finish(s, r, i, false);
        else
            start_decoding(s, r, i);
    }
}

/* When the next request can first be scheduled. An engine that is busy has steps lined up. */
static double next_due(const simulation *s)
{
    if (s->queued == s->issued)
        return INFINITY;
    const sw_served_request *next = &s->requests[s->queued];
    return next->arrival + s->how->delay + s->how->delay_per_token * next->prompt +
           s->how->lag * s->last_step;
}

static void route_arrivals(simulation *s)
{
    while (next_due(s) <= s->now) {
        const int i = s->queued++;
        rank *least = s->ranks;
        for (rank *r = s->ranks + 1; r < s->ranks + s->how->ranks; r++)
            least = r->load < least->load ? r : least;
        least->load++;
        s->totals.residence += s->now - s->requests[i].arrival;
        s->of[i].made = s->how->is_handed_caches;
        s->of[i].left = s->how->is_handed_caches ? 0 : prefill_of(s, i);
        s->requests[i].first = s->requests[i].arrival;
        link_after(s, &least->waiting, least->waiting.last, i);
    }
}

static void take_steps(simulation *s)
{
    sw_step_work work = {0};
    int64_t steps = LONGEST_RUN;
    for (rank *r = s->ranks; r < s->ranks + s->how->ranks; r++) {
        const int64_t own = schedule(s, r, &work);
        steps = SW_MIN(steps, own);
    }
    double seconds = s->how->step_seconds(s->how->prices, &work);
    if (work.all_prefilled == 0)
        s->last_step = seconds;
    steps = (int64_t)fmax(fmin((double)steps, ceil((next_due(s) - s->now) / seconds)), 1);
    if (steps > 1) {
        work.context += (double)(steps - 1) * s->how->gain / 2;
        seconds = (double)steps * s->how->step_seconds(s->how->prices, &work);
    }
    s->now += seconds;
    s->totals.residence += seconds * (s->queued - s->ended);
    for (rank *r = s->ranks; r < s->ranks + s->how->ranks; r++)
        complete(s, r, steps);
}

sw_batching_totals sw_simulate_batching(sw_arena *parent, const sw_scheduler *scheduler,
                                        sw_served_request *requests, int count, int concurrency)
{
    sw_arena *arena = sw_arena_child(parent);
    simulation s = {arena,
                    scheduler,
                    requests,
                    SW_NEW(arena, state, count),
                    SW_NEW(arena, rank, scheduler->ranks),
                    count,
                    concurrency ? SW_MIN(concurrency, count) : count,
                    .is_closed = concurrency};
    for (int i = 0; i < scheduler->ranks; i++)
        s.ranks[i].waiting = s.ranks[i].running = (list){NONE, NONE};
    for (int i = 0; i < s.issued && concurrency; i++)
        requests[i].arrival = 0;
    while (s.ended < count) {
        if (s.queued == s.ended) {
            s.last_step = 0;
            s.now = fmax(s.now, next_due(&s));
        }
        route_arrivals(&s);
        take_steps(&s);
    }
    sw_arena_free(arena);
    return s.totals;
}
