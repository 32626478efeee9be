/* Words the error for a model that does not fit in memory. */
#include "report/refusal.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "report/words.h"

enum { LARGEST_SHOWN = 5 };

static int by_falling_size(const void *left, const void *right)
{
    const sw_buffer *a = left, *b = right;
    if (sw_buffer_most_bytes(a) != sw_buffer_most_bytes(b))
        return sw_buffer_most_bytes(a) < sw_buffer_most_bytes(b) ? 1 : -1;
    return a->value->node != b->value->node ? a->value->node->id - b->value->node->id
                                            : (int)a->value->part - (int)b->value->part;
}

static void list_largest(sw_text *out, const sw_plan *plan)
{
    const sw_fused *fused = &plan->estimate.fused;
    sw_buffer *held = SW_NEW(out->arena, sw_buffer, fused->buffers.count);
    int count = 0;
    for (const sw_buffer *at = fused->buffers.at; at < fused->buffers.at + fused->buffers.count;
         at++)
        if (sw_chunk_stage(&plan->sharding.pipeline, at->chunk) == plan->estimate.peak.stage &&
            at->first <= plan->estimate.peak.task && plan->estimate.peak.task <= at->last)
            held[count++] = *at;
    qsort(held, (size_t)count, sizeof *held, by_falling_size);
    sw_text_add(out, "Its largest tensors, on one device:\n");
    for (int i = 0; i < SW_MIN(count, LARGEST_SHOWN); i++)
        sw_text_add(out, "  \t\r%s\t%s\t%s\n",
                    sw_show_bytes(out->arena, sw_buffer_most_bytes(&held[i])),
                    sw_value_words(out->arena, held[i].value),
                    sw_value_layout_words(out->arena, held[i].value, &plan->sharding.mesh));
}

static const char *advice_text(sw_arena *arena, const sw_advice *advice, bool trains)
{
    sw_text out = {.arena = arena};
    for (const sw_change *at = advice->at; at < advice->at + advice->count; at++)
        sw_text_add(&out, "  %s\t\r%s%s\t%s\n", at->text, at->is_first_fit ? "at most " : "",
                    sw_show_seconds(arena, at->seconds),
                    !at->alters_result ? "a step"
                    : trains           ? "a step, but changes the training"
                                       : "a step, but changes the results");
    char *text = sw_format(arena, "%s", sw_align_columns(arena, sw_text_string(&out)));
    text[SW_MAX(strlen(text), 1) - 1] = '\0';
    return text;
}

sw_status sw_fail_to_fit(const sw_plan *plan, const sw_strings *pins, const sw_advice *advice,
                         sw_error *err)
{
    sw_arena *arena = plan->arena;
    const sw_peak *peak = &plan->estimate.peak;
    sw_text why = {.arena = arena};
    sw_text_add(&why, "no plan %s in %s on %s. The smallest found needs %s, on the mesh %s:\n",
                plan->origin.bound == INFINITY ? "fits" : "was found that fits",
                sw_show_bytes(arena, plan->estimate.memory_limit),
                sw_cluster_text(arena, &plan->cluster), sw_show_bytes(arena, peak->bytes),
                sw_sharding_mesh_text(arena, &plan->sharding));
    for (int kind = 0; kind < SW_MEMORY_KINDS; kind++)
        if (peak->by_kind[kind] > 0)
            sw_text_add(&why, "  \t\r%s\t%s\n", sw_show_bytes(arena, peak->by_kind[kind]),
                        sw_memory_words[kind]);
    if (plan->estimate.host.bytes > 0)
        sw_text_add(&why, "On each host it needs %s, of %s.\n",
                    sw_show_bytes(arena, plan->estimate.host.bytes),
                    sw_show_bytes(arena, plan->estimate.host.limit));
    list_largest(&why, plan);
    if (pins->count)
        sw_text_add(&why, "It obeys --pin '%s'.\n", sw_join(arena, pins, "' --pin '"));
    /* Long names must not crowd out the advice. */
    return sw_fail(err, SW_EUNMET, "%.3000sAny one of these fits:\n%s",
                   sw_align_columns(arena, sw_text_string(&why)),
                   advice_text(arena, advice, plan->job.train));
}
