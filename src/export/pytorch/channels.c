#include "export/pytorch/channels.h"

#include "base/map.h"

sw_channels sw_find_channels(sw_arena *arena, const sw_program *program)
{
    const sw_pipeline *pipeline = &program->sharding->pipeline;
    sw_channels found = {.channel_of = SW_NEW(arena, int, program->values.count),
                         .place_of = SW_NEW(arena, int, program->values.count)};
    sw_map ends = {.arena = arena};
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        if (at->opcode != SW_SEND)
            continue;
        const int key[] = {at->chunk, program->values.at[at->received]->chunk, (int)at->pass},
                  number = sw_map_add(&ends, key, sizeof key, NULL);
        if (number >= found.all.count || !found.all.at)
            SW_PUSH(
                arena, found.all,
                (sw_channel){sw_chunk_stage(pipeline, key[0]), sw_chunk_stage(pipeline, key[1])});
        found.channel_of[at->received] = number;
        found.place_of[at->received] = found.all.at[number].messages.count;
        SW_PUSH(arena, found.all.at[number].messages, at->received);
    }
    return found;
}
