/* choices.h - lists the shardings that a site may take on a mesh.
 *
 * A choice gives each mesh axis one use: split something, replicate, defer a sum, or ZeRO. Where
 * attention's queries are split, a list or a draw may also make that a ring.
 */
#ifndef SW_SPACE_CHOICES_H
#define SW_SPACE_CHOICES_H

#include "base/random.h"
#include "plan/sharding.h"
#include "space/meshes.h"
#include "space/space.h"

typedef struct {
    sw_choice choice;
    unsigned uses[SW_MOST_AXES]; /* for each axis, the sw_axis_uses that lead here, as bits */
} sw_option;

typedef SW_VEC(sw_option) sw_option_list;

/* A site's distinct choices; the first replicates all that it may. With `every`, also those that
 * cannot pay. */
sw_option_list sw_list_choices(sw_arena *arena, const sw_space *space, int site,
                               const sw_axes *axes, bool every);

/* Adds each option again, at each level of offloading that the space allows it. */
void sw_add_offloads(sw_arena *arena, sw_option_list *options, const sw_space *space, int site);

/* A random legal choice, biased towards those that split. */
sw_choice sw_draw_choice(sw_arena *arena, const sw_space *space, int site, const sw_axes *axes,
                         sw_random *random);

/* What the site may do with any one axis; the first is to replicate. */
sw_split_candidates sw_list_uses(sw_arena *arena, const sw_space *space, int site);

/* The choice with one use for each of any number of axes, from major to minor; false if they do
 * not go together. */
bool sw_make_choice(sw_choice *out, sw_arena *arena, const sw_space *space, int site,
                    const sw_split_candidate *const *use, const sw_axis *axis, int count);

/* Names a mesh axis after the use with the most seconds: "dp", "tp" or "sp", and then "dp2" and so
 * on. `taken` counts the names given so far. Both arrays are by use. */
const char *sw_axis_name(sw_arena *arena, const double *seconds, int *taken);

#endif
