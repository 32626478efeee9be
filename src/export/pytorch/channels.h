/* channels.h - a PyTorch program's messages between chunks. Those from one chunk to another in one
 * pass share a channel, which delivers them in the order that they were sent. */
#ifndef SW_EXPORT_PYTORCH_CHANNELS_H
#define SW_EXPORT_PYTORCH_CHANNELS_H

#include "spmd/program.h"

typedef struct {
    int from, to;         /* stages */
    SW_VEC(int) messages; /* the values that are received, in order */
} sw_channel;

typedef struct {
    SW_VEC(sw_channel) all;
    int *channel_of, *place_of; /* by received value */
} sw_channels;

sw_channels sw_find_channels(sw_arena *arena, const sw_program *program);

#endif
