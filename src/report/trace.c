/* Writes a step's timeline as a Chrome trace. A stage is a process. Its spans are events, with
 * their tasks nested in them, and its memory is a counter. */
#include <inttypes.h>
#include <math.h>

#include "layout/notation.h"
#include "report/page.h"
#include "report/timeline.h"
#include "report/words.h"

/* Past this many tasks, later micro-batches are shown without theirs. */
enum { MOST_TASKS = 100000 };

/* This many spans take about 200 MB, which is more than viewers open. */
enum { MOST_SPANS = 1 << 20 };

typedef struct {
    sw_text *out;
    const sw_timed_step *step;
    int stage;
} trace_writer;

static const char *quoted(sw_arena *arena, const char *text)
{
    return sw_json_inline(arena, sw_json_own(arena, sw_json_string(arena, text)));
}

/* Viewers keep whole nanoseconds, and drop an event that outlasts its parent by one. */
static int64_t nanoseconds(double seconds)
{
    return llround(fmin(fmax(seconds * 1e9, 0), 0x1p62));
}

static void add_microseconds(const trace_writer *t, const char *key, int64_t time)
{
    sw_text_add(t->out, ",\"%s\":%" PRId64 ".%03d", key, time / 1000, (int)(time % 1000));
}

static void open_event(const trace_writer *t, char phase, const char *quoted_name)
{
    sw_text_add(t->out, ",\n{\"ph\":\"%c\",\"pid\":%d,\"tid\":%d,\"name\":%s", phase, t->stage + 1,
                t->stage + 1, quoted_name);
}

static void open_slice(const trace_writer *t, const char *quoted_name, const char *category,
                       int64_t from, int64_t to)
{
    open_event(t, 'X', quoted_name);
    sw_text_add(t->out, ",\"cat\":\"%s\"", category);
    add_microseconds(t, "ts", from);
    add_microseconds(t, "dur", to - from);
}

static void add_memory(const trace_writer *t, const sw_held *held, int64_t time)
{
    open_event(t, 'C', "\"memory\"");
    add_microseconds(t, "ts", time);
    const sw_held shown = sw_held_within_peak(t->step, *held);
    sw_text_add(t->out, ",\"args\":{\"bytes\":%.0f}}", sw_held_total(&shown));
}

static void add_task(const trace_writer *t, const sw_timed_task *timed, int64_t from, int64_t to)
{
    sw_arena *scratch = sw_arena_child(t->out->arena);
    const sw_program *program = t->step->estimate->fused.program;
    const sw_instruction *at = timed->task->instruction;
    const sw_site *site = &t->step->sharding->sgraph->sites.at[timed->site];
    if (at && sw_is_collective(at)) {
        const char *axes = sw_group_text(scratch, &at->step->group, &t->step->sharding->mesh);
        open_slice(t, quoted(scratch, sw_format(scratch, "%s over %s", timed->kind, axes)),
                   "collective", from, to);
        sw_text_add(t->out, ",\"args\":{\"tensor\":%s,\"bytes\":%.0f,\"because\":\"%s\"}}",
                    quoted(scratch, sw_value_words(scratch, sw_use_value(program, at, 0))),
                    sw_instruction_bytes(program, at), sw_cause_words[at->cause]);
    } else {
        open_slice(t, quoted(scratch, at ? timed->kind : sw_site_kind_words(site)),
                   timed->communicates ? "collective" : "kernel", from, to);
        sw_text_add(t->out, ",\"args\":{\"node\":%s}}",
                    quoted(scratch, sw_node_words(scratch, site->node)));
    }
    sw_arena_free(scratch);
}

static const char *span_name(const trace_writer *t, const sw_timed_span *span)
{
    sw_text name = {.arena = t->out->arena};
    sw_text_add(&name, "\"%s", sw_pass_words[span->pass]);
    if (sw_pass_is_per_microbatch(span->pass) && t->step->microbatches > 1)
        sw_text_add(&name, " %d", span->microbatch);
    if (sw_pass_is_per_microbatch(span->pass) && t->step->sharding->pipeline.interleave > 1)
        sw_text_add(&name, ", chunk %d", span->chunk);
    if (span->beside.is_paired)
        sw_text_add(&name, ", with forward %d, chunk %d", span->beside.microbatch,
                    span->beside.chunk);
    sw_text_add(&name, "\"");
    return name.at;
}

/* A span starts no earlier than `after`, and its end is returned. */
static int64_t add_span(const trace_writer *t, const sw_timed_span *span, sw_held *held,
                        int64_t after, bool has_tasks)
{
    const int64_t start = SW_MAX(nanoseconds(span->start), after),
                  end = SW_MAX(nanoseconds(span->start + span->phase->seconds), start);
    int64_t from = start;
    double clock = span->start;
    sw_held most = *held; /* since the last sample */
    if (end > start) {
        open_slice(t, span_name(t, span), "pass", start, end);
        sw_text_add(t->out, "}");
    }
    for (int i = 0; i < span->phase->tasks.count; i++) {
        const sw_timed_task *task = &span->phase->tasks.at[i];
        const sw_held during = sw_held_pass(held, task, span->position);
        clock += task->seconds;
        const int64_t to = SW_MIN(nanoseconds(clock), end);
        most = sw_held_total(&during) > sw_held_total(&most) ? during : most;
        if (!has_tasks || to <= from)
            continue;
        add_task(t, task, from, to);
        add_memory(t, &most, from);
        most = *held;
        from = to;
    }
    add_memory(t, &most, from);
    return end;
}

sw_status sw_export_trace(sw_text *out, const sw_plan *plan, const char *path, sw_error *err)
{
    (void)path;
    const sw_timed_step step = sw_step_lay_out(out->arena, &plan->estimate);
    const int detailed = SW_MAX(MOST_TASKS / SW_MAX(plan->estimate.fused.tasks.count, 1), 1),
              devices = sw_mesh_devices(&plan->sharding.mesh);
    if (step.spans * step.stages > MOST_SPANS)
        return sw_fail(err, SW_EINPUT,
                       "the step's %" PRId64 " actions are more than a trace's limit of %d",
                       step.spans * step.stages, MOST_SPANS);
    sw_text_add(out, "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"
                     "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_sort_index\","
                     "\"args\":{\"sort_index\":0}}");
    for (int stage = 0; stage < step.stages; stage++) {
        const trace_writer t = {out, &step, stage};
        sw_held held = step.resident[stage];
        open_event(&t, 'M', "\"process_name\"");
        sw_text_add(out, ",\"args\":{\"name\":\"stage %d\"}}", stage);
        open_event(&t, 'M', "\"thread_name\"");
        sw_text_add(out, ",\"args\":{\"name\":\"device %d\"}}",
                    sw_pipeline_rank(&plan->sharding.pipeline, devices, stage, 0));
        for (int64_t i = 0, clock = 0; i < step.spans; i++) {
            const sw_timed_span span = sw_timed_span_at(&step, stage, i);
            clock = add_span(&t, &span, &held, clock, span.microbatch < detailed);
        }
    }
    sw_text_add(out, "\n]}\n");
    return SW_OK;
}
