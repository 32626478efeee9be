/* instance.h - a framework as the search's constraints: it fills in the callbacks of
 * space/constraints.h. */
#ifndef SW_FRAMEWORKS_INSTANCE_H
#define SW_FRAMEWORKS_INSTANCE_H

#include "frameworks/constraints.h"

/* The result knows no model and no configuration yet. */
sw_framework_constraints *sw_framework_constraints_make(sw_arena *arena,
                                                        const sw_framework *framework);

#endif
