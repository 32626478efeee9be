/* agenda.h - what one rank does in a step, in order, and where each micro-batch's buffers lie.
 *
 * Rank r is device r % n of stage r / n. It runs its stage's start, turns and update.
 */
#ifndef SW_CPU_RUNTIME_AGENDA_H
#define SW_CPU_RUNTIME_AGENDA_H

#include "fuse/fused.h"

/* What runs once a step goes with the first micro-batch, or for the update with the last. */
typedef struct {
    int task, microbatch;
} sw_item;

typedef struct {
    const sw_fused *fused;
    int stages, stage, device, microbatches;
    SW_VEC(sw_item) items;
    void ***addresses; /* by micro-batch, then by buffer; NULL for another stage's buffer */
    int64_t memory_bytes;
} sw_agenda;

/* Gives every buffer a place in one allocation, which lives as long as the arena. */
sw_status sw_agenda_make(sw_agenda *out, sw_arena *arena, const sw_fused *fused, int rank,
                         sw_error *err);

static inline bool sw_agenda_has(const sw_agenda *agenda, int chunk)
{
    return chunk % agenda->stages == agenda->stage;
}

/* The rank of the first device of the chunk's stage. */
static inline int sw_agenda_first_rank(const sw_agenda *agenda, int chunk)
{
    return chunk % agenda->stages * sw_network_devices(agenda->fused->program->network);
}

/* The place and the size of this rank's shard of a value that has a buffer. */
void *sw_agenda_address(const sw_agenda *agenda, int value, int microbatch);
int64_t sw_agenda_bytes(const sw_agenda *agenda, int value);

#endif
