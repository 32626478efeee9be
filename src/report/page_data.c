/* Builds the JSON that the HTML report shows. Long lists are rows of values, whose columns
 * page/data.js names. */
#include <math.h>
#include <string.h>

#include "layout/notation.h"
#include "planner/store.h"
#include "report/figures.h"
#include "report/page.h"
#include "report/timeline.h"
#include "report/words.h"

/* These keep the page small whatever the stages and micro-batches. */
enum { MOST_SPANS = 60000, MOST_SAMPLES = 8000, FINEST_CURVE = 640, COARSEST_CURVE = 16 };

typedef struct {
    sw_arena *arena;
    const sw_plan *plan;
    sw_timed_step step;
} page_builder;

static json_t *new_row(const page_builder *r, json_t *list)
{
    return sw_json_append(r->arena, list, json_array());
}

static void put_text(const page_builder *r, json_t *row, const char *text)
{
    sw_json_append(r->arena, row, sw_json_string(r->arena, text));
}

static void put_number(const page_builder *r, json_t *row, double number)
{
    const bool is_whole = number == floor(number) && fabs(number) < 0x1p53;
    sw_json_append(r->arena, row,
                   is_whole ? json_integer((json_int_t)number) : sw_json_number(number));
}

static json_t *new_list(const page_builder *r, json_t *root, const char *key)
{
    return sw_json_set(r->arena, root, key, json_array());
}

static void add_words(const page_builder *r, json_t *list, const char *const *words, int count)
{
    for (int i = 0; i < count; i++)
        put_text(r, list, words[i]);
}

/* Each stage's time in a step, by pass and kind of task. */
static void add_times(const page_builder *r, json_t *list)
{
    for (int i = 0; i < r->step.phase_count; i++) {
        const sw_timed_phase *phase = &r->step.phases[i];
        SW_VEC(sw_timed_task) kinds = {0};
        for (const sw_timed_task *at = phase->tasks.at; at < phase->tasks.at + phase->tasks.count;
             at++) {
            int kind = 0;
            while (kind < kinds.count && strcmp(kinds.at[kind].kind, at->kind) != 0)
                kind++;
            if (kind == kinds.count)
                SW_PUSH(
                    r->arena, kinds,
                    (sw_timed_task){at->task, .kind = at->kind, .communicates = at->communicates});
            kinds.at[kind].seconds += at->seconds;
            kinds.at[kind].hidden += at->hidden;
        }
        for (int kind = 0; kind < kinds.count; kind++) {
            const sw_timed_task *sum = &kinds.at[kind];
            json_t *row = new_row(r, list);
            put_number(r, row, sw_chunk_stage(&r->plan->sharding.pipeline, sum->task->chunk));
            put_number(r, row, sum->task->pass);
            put_text(r, row, sum->kind);
            put_number(r, row, sum->communicates);
            put_number(r, row, sw_task_step_seconds(phase, sum));
        }
    }
}

typedef struct {
    double computing, communicating;
} site_time;

static site_time *time_sites(const page_builder *r)
{
    site_time *times = SW_NEW(r->arena, site_time, r->plan->sharding.sgraph->sites.count);
    for (const sw_timed_phase *phase = r->step.phases; phase < r->step.phases + r->step.phase_count;
         phase++)
        for (int i = 0; i < phase->tasks.count; i++) {
            const sw_timed_task *at = &phase->tasks.at[i];
            *(at->communicates ? &times[at->site].communicating : &times[at->site].computing) +=
                sw_task_step_seconds(phase, at);
        }
    return times;
}

static void add_sites(const page_builder *r, json_t *list)
{
    const sw_sharding *sharding = &r->plan->sharding;
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const int *chunks = sw_site_chunks(r->arena, sgraph, &sharding->pipeline);
    const int *policies = sw_layer_policies(r->arena, sharding);
    const site_time *times = time_sites(r);
    for (int i = 0; i < sgraph->sites.count; i++) {
        const sw_site *site = &sgraph->sites.at[i];
        const sw_node *node = site->node;
        const sw_choice *choice = &sharding->choice[i];
        const sw_shape shape = sw_stored_shape(node);
        const bool is_counted = node->kind == SW_PARAMETER && sgraph->info[node->id].place == i &&
                                !(node->tie && node->tie->id < node->id);
        json_t *row = new_row(r, list);
        put_text(r, row, node->name);
        put_text(r, row, node->module);
        put_text(r, row, sw_site_kind_words(site));
        put_text(r, row, sw_shape_text(r->arena, &shape));
        put_text(r, row, sw_choice_words(r->arena, site, choice, &sharding->mesh));
        put_number(r, row, sw_chunk_stage(&r->plan->sharding.pipeline, chunks[i]));
        put_text(r, row,
                 !choice->recompute ? ""
                 : policies[site->layer] == SW_MIXED_POLICIES
                     ? "partial"
                     : sw_recompute_names[choice->recompute]);
        put_number(r, row, is_counted ? (double)sw_parameter_count(node) : 0);
        put_number(r, row, times[i].computing);
        put_number(r, row, times[i].communicating);
    }
}

static void add_collective(const page_builder *r, json_t *row, const sw_timed_task *timed,
                           const sw_timed_phase *phase)
{
    const sw_program *program = r->plan->estimate.fused.program;
    const sw_mesh *mesh = &r->plan->sharding.mesh;
    const sw_instruction *at = timed->task->instruction;
    const sw_value *from = sw_use_value(program, at, 0),
                   *to = sw_use_value(program, at, at->use_count - 1);
    put_number(r, row, at->site);
    put_number(r, row, at->pass);
    put_text(r, row, timed->kind);
    put_text(r, row, sw_group_text(r->arena, &at->step->group, mesh));
    put_text(r, row, sw_value_words(r->arena, from));
    put_text(r, row, sw_value_layout_words(r->arena, from, mesh));
    put_text(r, row, sw_value_layout_words(r->arena, to, mesh));
    put_number(r, row, at->cause);
    put_number(r, row, phase->runs);
    put_number(r, row, sw_instruction_bytes(program, at) * phase->runs);
    put_number(r, row, sw_task_step_seconds(phase, timed));
}

static void add_collectives(const page_builder *r, json_t *list)
{
    for (const sw_timed_phase *phase = r->step.phases; phase < r->step.phases + r->step.phase_count;
         phase++)
        for (int i = 0; i < phase->tasks.count; i++) {
            const sw_timed_task *at = &phase->tasks.at[i];
            if (at->task->instruction && sw_is_collective(at->task->instruction))
                add_collective(r, new_row(r, list), at, phase);
        }
}

/* A stage's spans. Of too long a schedule, only the two ends, as its middle repeats; a null marks
 * the gap. */
static void add_spans(const page_builder *r, json_t *list, int stage)
{
    const int64_t at_each_end = SW_MAX(MOST_SPANS / 2 / r->step.stages, 2);
    for (int64_t i = 0; i < r->step.spans; i++) {
        if (i == at_each_end && i < r->step.spans - at_each_end) {
            sw_json_append(r->arena, list, json_null());
            i = r->step.spans - at_each_end;
        }
        const sw_timed_span span = sw_timed_span_at(&r->step, stage, i);
        if (span.phase->seconds == 0)
            continue;
        json_t *row = new_row(r, list);
        put_number(r, row, span.pass);
        put_number(r, row, span.chunk);
        put_number(r, row, span.microbatch);
        put_number(r, row, span.start);
        put_number(r, row, span.phase->seconds);
        put_number(r, row, span.phase->communicating);
        if (span.beside.is_paired) {
            put_number(r, row, span.beside.chunk);
            put_number(r, row, span.beside.microbatch);
        }
    }
}

/* A memory curve: the step in equal slices of time, each with the most that is held in it. */
typedef struct {
    sw_held *slice;
    int count;
    double step_seconds;
} curve;

static void hold(curve *c, const sw_held *held, double from, double to)
{
    const double scale = c->step_seconds > 0 ? c->count / c->step_seconds : 0;
    const int last = (int)fmin(to * scale, c->count - 1);
    for (int i = (int)fmin(fmax(from * scale, 0), last); i <= last; i++)
        if (sw_held_total(held) > sw_held_total(&c->slice[i]))
            c->slice[i] = *held;
}

static void add_curve(const page_builder *r, json_t *list, int stage)
{
    const int count = SW_MAX(SW_MIN(MOST_SAMPLES / r->step.stages, FINEST_CURVE), COARSEST_CURVE);
    curve c = {SW_NEW(r->arena, sw_held, count), count, r->plan->estimate.seconds};
    sw_held held = r->step.resident[stage];
    double clock = 0;
    for (int64_t i = 0; i < r->step.spans; i++) {
        const sw_timed_span span = sw_timed_span_at(&r->step, stage, i);
        hold(&c, &held, clock, span.start);
        clock = span.start;
        for (int t = 0; t < span.phase->tasks.count; t++) {
            const sw_timed_task *task = &span.phase->tasks.at[t];
            const sw_held during = sw_held_pass(&held, task, span.position);
            hold(&c, &during, clock, clock + task->seconds);
            clock += task->seconds;
        }
    }
    hold(&c, &held, clock, c.step_seconds);
    for (int i = 0; i < count; i++) {
        json_t *row = new_row(r, list);
        const sw_held shown = sw_held_within_peak(&r->step, c.slice[i]);
        for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
            put_number(r, row, shown.bytes[kind]);
    }
}

json_t *sw_report_data(sw_arena *arena, const sw_plan *plan, const char *path)
{
    const json_t *document = sw_plan_document(arena, plan, sw_plan_figures(arena, plan), path);
    const page_builder r = {arena, plan, sw_step_lay_out(arena, &plan->estimate)};
    static const char *const copied[] = {"model", "figures", "pipeline"};
    json_t *root = sw_json_own(arena, json_object());
    for (int i = 0; i < SW_COUNT(copied); i++)
        if (json_object_get(document, copied[i]))
            sw_json_set(arena, root, copied[i], json_incref(json_object_get(document, copied[i])));
    sw_cluster alike = plan->cluster; /* the page shows a mixed one's slowest links */
    alike.parts = NULL;
    sw_json_set(arena, root, "cluster", sw_cluster_to_json(arena, &alike));
    sw_json_set(arena, root, "scheduleTitle",
                json_string(sw_pipeline_schedule(&plan->sharding.pipeline)->title));
    if (plan->origin.recorded)
        sw_json_set(arena, root, "recorded", json_deep_copy(plan->origin.recorded));
    add_words(&r, new_list(&r, root, "passes"), sw_pass_words, SW_PASSES);
    add_words(&r, new_list(&r, root, "memoryKinds"), sw_memory_words, SW_MEMORY_KINDS);
    add_words(&r, new_list(&r, root, "causes"), sw_cause_words, SW_CAUSES);
    json_t *peak = new_list(&r, root, "peak");
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        put_number(&r, peak, plan->estimate.peak.by_kind[kind]);
    sw_json_set(arena, root, "fullestStage", json_integer(plan->estimate.peak.stage));
    add_times(&r, new_list(&r, root, "times"));
    add_sites(&r, new_list(&r, root, "sites"));
    add_collectives(&r, new_list(&r, root, "collectives"));
    json_t *spans = new_list(&r, root, "spans"), *curves = new_list(&r, root, "curves");
    for (int stage = 0; stage < r.step.stages; stage++) {
        add_spans(&r, new_row(&r, spans), stage);
        add_curve(&r, new_row(&r, curves), stage);
    }
    return root;
}
