/* variants.h - the search space that a framework allows.
 *
 * The cost tables hold all that the framework allows at each site and link, so they bound every
 * plan that it can express. No table can say that a setting, such as the ZeRO stage, must be the
 * same throughout. Each *variant* fixes those settings, and is solved separately.
 */
#ifndef SW_FRAMEWORKS_VARIANTS_H
#define SW_FRAMEWORKS_VARIANTS_H

#include "frameworks/constraints.h"
#include "space/tables.h"

/* The same space, with classes that agree on their module roles, and with the outputs as sites if
 * the framework returns them. Its constraints have no parallel degrees or step form yet. */
const sw_space *sw_space_for_framework(sw_arena *arena, const sw_space *space);

/* A site's allowed choices, for the cost tables. A site that has none keeps one, which
 * sw_forbid_refused then forbids. */
sw_option_list sw_list_allowed(sw_arena *arena, const sw_space *space, int site,
                               const sw_axes *axes);
void sw_forbid_refused(sw_tables *tables);

/* The settings that a variant fixes. SW_NONE leaves the choice to each site. */
typedef struct {
    int zero, recompute, splits_sequence;
    bool splits_layers;          /* every matmul in a layer is tensor-parallel */
    const sw_baseline *baseline; /* whose form of context parallelism to keep to; or NULL */
    unsigned offloads;
} sw_variant;

typedef SW_VEC(sw_variant) sw_variants;

bool sw_variant_is_allowed(const sw_space *space, const sw_variant *variant);

/* The variants to solve. Those that save the most memory come last. */
sw_variants sw_list_variants(sw_arena *arena, const sw_space *space);

sw_problem sw_variant_problem(sw_arena *arena, const sw_tables *tables, const sw_variant *variant);

#endif
