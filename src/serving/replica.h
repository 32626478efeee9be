/* replica.h - one copy of a decoder under an engine and a layout: its memory, and the time of any
 * step.
 *
 * 1. What depends only on a step's tokens is priced once, over a grid of them. Attention is priced
 *    for each step.
 * 2. Under a pipeline, as many batches are in flight as there are stages. Each is priced as an
 *    engine of its own, with its share of the cache, and with the time of all the stages.
 */
#ifndef SW_SERVING_REPLICA_H
#define SW_SERVING_REPLICA_H

#include "serving/batching.h"
#include "serving/decoder.h"
#include "serving/engine.h"

/* `dp` replicas of attention share the experts, which are dealt out to `ep` groups of devices. */
typedef struct {
    int dp, tp, pp, ep;
} sw_serving_layout;

static inline int sw_replica_devices(sw_serving_layout layout)
{
    return layout.dp * layout.tp * layout.pp;
}

/* What all layouts have in common. */
typedef struct {
    const sw_decoder *decoder;
    const sw_cluster *cluster;
    const sw_engine *engine;
    sw_dtype cache;
    double imbalance; /* of the experts' load; 0 is 1 */
    int64_t prefix;   /* tokens that all prompts start with */
    int drafts;       /* tokens that speculation proposes in each step */
} sw_served_model;

enum { SW_GRID_OCTAVES = 24, SW_GRID_STEPS = 4, SW_GRID = SW_GRID_OCTAVES * SW_GRID_STEPS + 1 };

typedef struct {
    sw_served_model model;
    sw_serving_layout layout;
    sw_cluster device; /* with only the rates of kernels as engines fuse them */
    double share;      /* of the layers, on the fullest stage */
    double weights;    /* bytes on the fullest device */

    /* Seconds, by tokens: of the layers, on one replica of attention; of the experts, for all those
     * replicas' tokens; and of the head. */
    double layers[SW_GRID], experts[SW_GRID], head[SW_GRID];
} sw_replica;

/* Why the layout does not suit the decoder; or NULL. */
const char *sw_refuse_serving_layout(const sw_decoder *decoder, sw_serving_layout layout);

void sw_replica_price(sw_replica *out, const sw_served_model *model, sw_serving_layout layout);

double sw_replica_step_seconds(const sw_replica *replica, const sw_step_work *work);

/* Bytes on the fullest device: of one sequence's cache, less the shared prefix; of a step's
 * temporaries; and of what is left for caches beside those, which may be negative. */
double sw_sequence_bytes(const sw_replica *replica, double positions);
double sw_temporary_bytes(const sw_replica *replica, int64_t tokens, int64_t sequences);
double sw_cache_room(const sw_replica *replica, int64_t tokens, int64_t sequences);

/* Over all layers, without replicas or pages. */
double sw_whole_cache_bytes(const sw_served_model *model, double positions);

/* To send a prompt's cache to another replica. */
double sw_transfer_seconds(const sw_replica *replica, double positions);

#endif
