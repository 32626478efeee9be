/* latent.h - latent attention as servers run it.
 *
 * Each head's keys and values are one projection of a latent vector that all heads share, and the
 * keys end with a shared rotary part. A server caches just those two, side by side. To decode, it
 * moves the projection onto the query and the result, so that the cache is read as it is.
 */
#ifndef SW_PASSES_LATENT_H
#define SW_PASSES_LATENT_H

#include "ops/build.h"

/* The cached tensor, [batch, 1, positions, width]; NULL if the attention is not of this form. */
sw_node *sw_latent_cache(sw_builder *b, const sw_node *attention);

/* The same result, by an attention whose keys and values are both that tensor; or NULL likewise. */
sw_node *sw_absorb_latents(sw_builder *b, const sw_node *attention);

#endif
