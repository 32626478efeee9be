#include "cost/streams.h"

#include <limits.h>
#include <math.h>

#include "cost/mixed.h"
#include "cost/overheads.h"
#include "cost/overlap.h"
#include "fuse/group.h"

/* A small model's bucket is this share of it, so that it is never all gathered at once. */
#define LARGEST_BUCKET_SHARE 0.125

/* Each level of the network has a queue, and so has each direction of the host's link. */
enum { TO_HOST = SW_MAX_LEVELS, FROM_HOST, QUEUES };

typedef struct transfer {
    sw_transfer cost;
    int level;
    int due;      /* the task that it must end before; the smallest is the most urgent */
    bool is_late; /* it belongs to the update */
    double left, exposed;
    struct transfer *next_issued, *next_due, *next_queued;
} transfer;

/* What starts just before a task, and what must have ended by then. Of the update's collectives,
 * what starts just after it, and what it needs. */
typedef struct {
    transfer *issued, *due, *late;
} events;

/* One pass of one chunk: its tasks, and their time with nothing of the update beside them. */
typedef struct {
    int first, end;
    double seconds, host_wait;
} phase;

struct sw_streams {
    sw_arena *arena;
    const sw_fused *fused;
    const sw_cluster *cluster;
    double *seconds;
    transfer **transfer_of; /* by task; NULL unless it is a collective */
    events *events;         /* by task */
    phase *phases;          /* by slot */
    const double *action_ends;
    const sw_action_cost *costs; /* by slot */

    double clock;
    transfer *head[QUEUES], *tail[QUEUES];
    int late_count; /* in the queues */
};

static void issue(sw_streams *s, transfer *t)
{
    transfer **at = &s->head[t->level];
    if (t->cost.seconds == 0)
        return;
    if (*at && s->tail[t->level]->due <= t->due)
        at = &s->tail[t->level]->next_queued;
    while (*at && (*at)->due <= t->due)
        at = &(*at)->next_queued;
    t->left = t->cost.seconds;
    t->next_queued = *at;
    s->tail[t->level] = *at ? s->tail[t->level] : t;
    *at = t;
    s->late_count += t->is_late;
}

/* Moves each level's first collective on, by `most` or until one ends, and returns by how much. */
static double advance(sw_streams *s, double most, bool is_beside_kernel)
{
    for (int level = 0; level < QUEUES; level++)
        most = s->head[level] ? fmin(most, s->head[level]->left) : most;
    s->clock += most;
    for (int level = 0; level < QUEUES; level++) {
        transfer *t = s->head[level];
        if (!t)
            continue;
        const double lost = is_beside_kernel ? (1 - t->cost.overlap) * most : 0;
        t->exposed += lost;
        s->clock += lost;
        t->left = t->left > most ? t->left - most : 0;
        if (t->left == 0) {
            s->head[level] = t->next_queued;
            s->late_count -= t->is_late;
        }
    }
    return most;
}

static void spend(sw_streams *s, double seconds, bool is_kernel)
{
    while (seconds > 0) {
        const double spent = advance(s, seconds, is_kernel);
        seconds = spent < seconds ? seconds - spent : 0;
    }
}

static void wait_for(sw_streams *s, transfer *t)
{
    while (t->left > 0)
        t->exposed += advance(s, INFINITY, false);
}

/* With `meets_update`, the pass makes or needs what the update's collectives carry. */
static void run_phase(sw_streams *s, const phase *p, bool meets_update)
{
    for (int task = p->first; task < p->end; task++) {
        const events *e = &s->events[task];
        const bool is_forward = s->fused->tasks.at[task].pass == SW_FORWARD_PASS;
        for (transfer *t = e->issued; t; t = t->next_issued)
            issue(s, t);
        for (transfer *t = e->due; t; t = t->next_due)
            wait_for(s, t);
        for (transfer *t = e->late; t && meets_update && is_forward; t = t->next_due)
            wait_for(s, t);
        if (!s->transfer_of[task])
            spend(s, s->seconds[task], true);
        for (transfer *t = e->late; t && meets_update && !is_forward; t = t->next_due)
            issue(s, t);
    }
    for (int task = p->first; task < p->end; task++)
        if (s->transfer_of[task])
            wait_for(s, s->transfer_of[task]);
}

static const sw_node *tensor_of(const sw_streams *s, int task)
{
    return sw_use_value(s->fused->program, s->fused->tasks.at[task].instruction, 0)->node;
}

static bool gathers(const sw_streams *s, int task)
{
    const sw_reshard_step_kind kind = s->fused->tasks.at[task].instruction->step->kind;
    return kind == SW_ALL_GATHER || kind == SW_RELOAD;
}

static bool is_bucketed(const sw_streams *s, int task)
{
    return s->transfer_of[task] && s->transfer_of[task]->cost.overlap > 0 &&
           tensor_of(s, task)->kind == SW_PARAMETER;
}

static void schedule(sw_streams *s, const phase *p, int task, int issued, int due)
{
    transfer *t = s->transfer_of[task];
    t->due = due;
    t->next_issued = s->events[issued].issued;
    s->events[issued].issued = t;
    if (due < p->end) {
        t->next_due = s->events[due].due;
        s->events[due].due = t;
    }
}

/* Frameworks gather and reduce a layer at a time. */
static double bucket_elements(const sw_strategy_graph *sgraph)
{
    const double usual = fmin(SW_BUCKET_ELEMENTS, LARGEST_BUCKET_SHARE * sgraph->parameters);
    return sw_stack_is_named(&sgraph->graph->stack)
               ? fmax(usual, sgraph->parameters / SW_MAX(sgraph->layers.count, 1))
               : usual;
}

/* The nearest collective of a parameter, earlier for a gather and later for a reduction, that has a
 * bucket of others between it and this one; or that end of the pass. */
static int a_bucket_away(const sw_streams *s, const phase *p, int task)
{
    const bool is_gather = gathers(s, task);
    const sw_node *last = tensor_of(s, task);
    double room = bucket_elements(s->fused->program->sharding->sgraph);
    for (int at = task; at >= p->first && at < p->end; at += is_gather ? -1 : 1) {
        if (!is_bucketed(s, at) || gathers(s, at) != is_gather || tensor_of(s, at) == last)
            continue;
        last = tensor_of(s, at);
        room -= (double)sw_shape_elements(&last->shape);
        if (room <= 0)
            return at;
    }
    return is_gather ? p->first : p->end;
}

/* The operator whose product a task makes; or NULL. */
static const sw_node *product_of(const sw_task *task)
{
    for (int m = 0; task->kernel && m < task->kernel->member_count; m++)
        if (task->kernel->member[m].primitive->statement->form == SW_CONTRACTION)
            return task->kernel->member[m].primitive->frame->node;
    return NULL;
}

/* The instructions that a task does some of, by number; NULL past the last. */
static const sw_instruction *instruction_at(const sw_task *task, int index)
{
    if (!task->kernel)
        return index ? NULL : task->instruction;
    return index < task->kernel->member_count
               ? task->kernel->member[index].primitive->frame->instruction
               : NULL;
}

static bool touches(const sw_fused *fused, int task, int buffer)
{
    const sw_instruction *at;
    for (int i = 0; (at = instruction_at(&fused->tasks.at[task], i)) != NULL; i++)
        for (int use = 0; use < at->use_count; use++)
            if (fused->buffer_of[at->use[use].value] == buffer)
                return true;
    return false;
}

/* No framework runs its experts beside a gather or a reduce-scatter of their tokens. */
static bool is_dense_product(const sw_task *task)
{
    return product_of(task) && product_of(task)->op->kind != SW_OP_EXPERTS;
}

/* Products that share an input, as Q, K and V do, count as one: frameworks fuse them. */
static void schedule_activation(sw_streams *s, const phase *p, int task)
{
    const sw_fused *fused = s->fused;
    const sw_instruction *at = fused->tasks.at[task].instruction;
    const int source = fused->buffer_of[at->use[0].value],
              result = fused->buffer_of[at->use[at->use_count - 1].value];
    int issued = task, due = task + 1;
    while (due < p->end && !touches(fused, due, result))
        due++;
    if (!gathers(s, task)) {
        const int maker = source == SW_NONE ? task : fused->buffers.at[source].first;
        issued = maker >= p->first && maker < task && is_dense_product(&fused->tasks.at[maker])
                     ? maker
                     : task;
    } else if (due < p->end && is_dense_product(&fused->tasks.at[due])) {
        for (int next = due; next < p->end; next++) {
            if (!product_of(&fused->tasks.at[next]))
                continue;
            if (!touches(fused, next, result))
                break;
            due = next + 1;
        }
    }
    schedule(s, p, task, issued, due);
}

static int first_reader(const sw_streams *s, const phase *p, int task)
{
    const sw_instruction *at = s->fused->tasks.at[task].instruction;
    const int result = s->fused->buffer_of[at->use[at->use_count - 1].value];
    do
        task++;
    while (task < p->end && !touches(s->fused, task, result));
    return task;
}

/* Fusion may put a product off until after the next one. Its weight's bucket then gives that one's
 * nothing to run beside, so both count as one. */
static int start_of_gather(const sw_streams *s, const phase *p, int task)
{
    const int start = a_bucket_away(s, p, task);
    if (start == p->first || !is_bucketed(s, start))
        return start;
    return first_reader(s, p, start) > first_reader(s, p, task) ? a_bucket_away(s, p, start)
                                                                : start;
}

/* The copy of a saved tensor runs until the next such one starts, or from when the last was due. */
static void schedule_saved(sw_streams *s, const phase *p, int task)
{
    const int level = s->transfer_of[task]->level, step = level == TO_HOST ? 1 : -1;
    int other = task + step;
    while (other >= p->first && other < p->end &&
           !(s->transfer_of[other] && s->transfer_of[other]->level == level &&
             tensor_of(s, other)->kind != SW_PARAMETER))
        other += step;
    schedule(s, p, task, SW_MIN(task, SW_MAX(other, p->first)), SW_MAX(task, other));
}

/* From the last task back, so that each list of events is in the program's order. */
static void schedule_phase(sw_streams *s, const phase *p)
{
    for (int task = p->end - 1; task >= p->first; task--)
        if (!s->transfer_of[task])
            continue;
        else if (s->transfer_of[task]->cost.overlap == 0)
            schedule(s, p, task, task, task);
        else if (!is_bucketed(s, task) && s->transfer_of[task]->level >= TO_HOST)
            schedule_saved(s, p, task);
        else if (!is_bucketed(s, task))
            schedule_activation(s, p, task);
        else if (gathers(s, task))
            schedule(s, p, task, start_of_gather(s, p, task), task);
        else
            schedule(s, p, task, task, a_bucket_away(s, p, task));
}

/* A framework's host starts the pass's kernels and collectives one by one. Where that takes longer
 * than they do, each kernel waits for its share of the difference. */
static bool wait_for_host(sw_streams *s, phase *p)
{
    const sw_task *tasks = s->fused->tasks.at;
    double host = 0;
    int kernels = 0;
    for (int task = p->first; task < p->end; task++) {
        const sw_node *product = product_of(&tasks[task]);
        kernels += tasks[task].kernel != NULL;
        if (product && product->op->kind == SW_OP_EXPERTS)
            host += s->cluster->host_experts_latency;
        if (tasks[task].kernel || s->transfer_of[task])
            host += s->cluster->host_latency;
    }
    p->host_wait = kernels ? fmax(host - p->seconds, 0) : 0;
    for (int task = p->first; task < p->end; task++)
        s->seconds[task] += tasks[task].kernel ? p->host_wait / kernels : 0;
    return p->host_wait > 0;
}

static void time_phase(sw_streams *s, phase *p)
{
    for (int task = p->first; task < p->end; task++)
        if (s->transfer_of[task])
            s->transfer_of[task]->exposed = 0;
    s->clock = 0;
    run_phase(s, p, false);
    p->seconds = s->clock;
}

static transfer *new_transfer(const sw_streams *s, const sw_task *task)
{
    const sw_program *program = s->fused->program;
    const sw_instruction *at = task->instruction;
    const sw_value *from = sw_use_value(program, at, 0);
    const sw_cluster *devices =
        sw_chunk_devices(s->cluster, &program->sharding->pipeline, at->chunk);
    transfer made = {sw_transfer_of(devices, sw_chunk_network(program, at->chunk),
                                    program->sharding->sgraph, from->node, &from->layout, at->step),
                     at->step->kind == SW_OFFLOAD ? TO_HOST
                     : at->step->kind == SW_RELOAD
                         ? FROM_HOST
                         : sw_outermost_level(program->network, &at->step->group),
                     INT_MAX, task->pass == SW_UPDATE_PASS};
    if (sw_dispatches_ahead(at))
        made.cost.overlap = devices->overlap;
    return sw_copy(s->arena, &made, 1, sizeof made);
}

sw_streams *sw_run_streams(double *seconds, sw_arena *arena, const sw_fused *fused,
                           const sw_cluster *cluster)
{
    const int count = fused->tasks.count,
              slots = sw_pipeline_slots(&fused->program->sharding->pipeline);
    sw_streams *s = SW_NEW(arena, sw_streams, 1);
    *s = (sw_streams){arena,
                      fused,
                      cluster,
                      NULL,
                      SW_NEW(arena, transfer *, count),
                      SW_NEW(arena, events, count),
                      SW_NEW(arena, phase, slots)};
    s->seconds = seconds;
    for (int i = 0; i < count; i++) {
        const sw_task *task = &fused->tasks.at[i];
        if (task->instruction && sw_is_transfer(task->instruction)) {
            s->transfer_of[i] = new_transfer(s, task);
            seconds[i] = s->transfer_of[i]->cost.seconds;
        }
        if (sw_pass_is_per_microbatch(task->pass)) {
            phase *p = &s->phases[sw_action_slot(task->chunk, task->pass)];
            *p = (phase){p->end ? p->first : i, i + 1};
        }
    }
    for (phase *p = s->phases; p < s->phases + slots; p++) {
        schedule_phase(s, p);
        time_phase(s, p);
        if (sw_counts_overheads(fused->program->sharding->sgraph->graph) && wait_for_host(s, p))
            time_phase(s, p);
        for (int task = p->first; task < p->end; task++)
            seconds[task] = s->transfer_of[task] ? s->transfer_of[task]->exposed : seconds[task];
    }
    return s;
}

double sw_host_wait(const sw_streams *s, int stage)
{
    const sw_pipeline *pipeline = &s->fused->program->sharding->pipeline;
    double seconds = 0;
    for (int slot = 0; slot < sw_pipeline_slots(pipeline); slot++)
        if (sw_chunk_stage(pipeline, slot / SW_MICROBATCH_PASSES) == stage)
            seconds += s->phases[slot].host_wait;
    return seconds;
}

static int stage_of(const sw_streams *s, int task)
{
    return sw_chunk_stage(&s->fused->program->sharding->pipeline, s->fused->tasks.at[task].chunk);
}

/* Whether a stage runs a task's last micro-batch after that of one later in the program. */
static bool is_put_off(const sw_streams *s, const int64_t *last_actions, int task, int later)
{
    const sw_task *a = &s->fused->tasks.at[task], *b = &s->fused->tasks.at[later];
    return stage_of(s, task) == stage_of(s, later) &&
           last_actions[sw_action_slot(a->chunk, a->pass)] >
               last_actions[sw_action_slot(b->chunk, b->pass)];
}

static void note_user(int *users, const sw_streams *s, const int64_t *last_actions,
                      const sw_instruction *at, int task)
{
    const bool is_backward = at->pass != SW_FORWARD_PASS;
    for (int use = 0; use < at->use_count && at->opcode != SW_LOAD; use++) {
        int *user = &users[2 * sw_use_value(s->fused->program, at, use)->node->id + is_backward];
        if (!*user || (is_backward && !is_put_off(s, last_actions, *user - 1, task)))
            *user = task + 1;
    }
}

/* By node: the first task of the forward pass that uses it, and the last of the later passes. Both
 * are plus 1. */
static int *find_users(const sw_streams *s)
{
    const sw_fused *fused = s->fused;
    const sw_sharding *sharding = fused->program->sharding;
    const int64_t *last_actions = sw_last_actions(s->arena, &sharding->pipeline,
                                                  sw_graph_microbatches(sharding->sgraph->graph));
    int *users = SW_NEW(s->arena, int, 2 * (size_t)sharding->sgraph->graph->nodes.count);
    for (int task = 0; task < fused->tasks.count; task++) {
        const sw_task *own = &fused->tasks.at[task];
        const sw_instruction *at, *last = NULL;
        for (int i = 0; (at = instruction_at(own, i)) != NULL; i++, last = at)
            if (at != last && at->pass == own->pass && sw_pass_is_per_microbatch(at->pass))
                note_user(users, s, last_actions, at, task);
    }
    return users;
}

/* Runs a stage's actions again, with the update's collectives beside them. Returns how much later
 * the stage then is. */
static double replay(sw_streams *s, int stage, bool reduces)
{
    const sw_sharding *sharding = s->fused->program->sharding;
    const sw_pipeline *pipeline = &sharding->pipeline;
    const int microbatches = sw_graph_microbatches(sharding->sgraph->graph),
              met = reduces ? microbatches - 1 : 0;
    double planned = s->clock = 0;
    for (int64_t i = 0; i < sw_action_count(pipeline, microbatches, true); i++) {
        const sw_action action = sw_action_at(pipeline, microbatches, true, stage, i);
        const int slot = sw_action_slot(action.chunk, action.pass);
        const bool meets_update =
            (action.pass != SW_FORWARD_PASS) == reduces && action.microbatch == met;
        if (!reduces && !s->late_count)
            break;
        planned = s->action_ends[(int64_t)action.microbatch * sw_pipeline_slots(pipeline) + slot];
        if (!isfinite(planned)) /* the schedule deadlocks */
            break;
        const bool is_start = i == 0 && stage == 0; /* which is kernels; other gaps are idle */
        const double hidden =
            action.is_paired ? s->costs[slot].overlap * s->costs[slot].hideable : 0;
        spend(s, planned + hidden - s->phases[slot].seconds - s->clock, is_start);
        s->clock -= hidden;
        if (s->late_count || meets_update)
            run_phase(s, &s->phases[slot], meets_update);
        else
            s->clock += s->phases[slot].seconds;
    }
    while (s->late_count)
        advance(s, INFINITY, false);
    return fmax(s->clock - planned, 0);
}

/* The update's gathers or reductions on one stage. They share the delay that
 * they cause in proportion to their time. */
static void overlap_late(sw_streams *s, int stage, bool reduces, const int *tasks, int count)
{
    double alone = 0;
    for (int i = 0; i < count; i++)
        alone += s->transfer_of[tasks[i]]->cost.seconds;
    if (alone == 0)
        return;
    for (int slot = SW_FORWARD_PASS;
         !reduces && slot < sw_pipeline_slots(&s->fused->program->sharding->pipeline);
         slot += SW_MICROBATCH_PASSES) {
        const phase *p = &s->phases[slot];
        for (int task = p->first; task < p->end && stage_of(s, p->first) == stage; task++)
            for (transfer *t = s->events[task].late; t; t = t->next_due)
                issue(s, t);
    }
    const double delay = replay(s, stage, reduces);
    for (int i = 0; i < count; i++)
        s->seconds[tasks[i]] = delay * s->transfer_of[tasks[i]]->cost.seconds / alone;
}

void sw_overlap_update(sw_streams *s, const double *action_ends, const sw_action_cost *costs)
{
    typedef SW_VEC(int) task_list;
    const int stages = sw_pipeline_stages(&s->fused->program->sharding->pipeline);
    task_list *lists = SW_NEW(s->arena, task_list, 2 * (size_t)stages);
    const int *users = NULL;
    s->action_ends = action_ends;
    s->costs = costs;
    for (int task = s->fused->tasks.count - 1; task >= 0; task--) {
        transfer *t = s->transfer_of[task];
        if (!t || !t->is_late || !is_bucketed(s, task))
            continue;
        users = users ? users : find_users(s);
        const int reduces = s->fused->tasks.at[task].instruction->cause != SW_FOR_NEXT_STEP,
                  user = users[2 * tensor_of(s, task)->id + reduces] - 1;
        if (user == SW_NONE || stage_of(s, user) != stage_of(s, task))
            continue;
        t->next_due = s->events[user].late;
        s->events[user].late = t;
        SW_PUSH(s->arena, lists[2 * stage_of(s, task) + reduces], task);
    }
    for (int i = 0; i < 2 * stages; i++)
        overlap_late(s, i / 2, i % 2, lists[i].at, lists[i].count);
}
