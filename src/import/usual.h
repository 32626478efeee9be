/* usual.h - the job of a first plan, for which the user names only a model and a cluster.
 *
 * Only a size that is left out leads to an assumption. A job that binds them all is taken as it is.
 */
#ifndef SW_IMPORT_USUAL_H
#define SW_IMPORT_USUAL_H

#include "import/source.h"

/* Binds the sizes that the model has usual values for. Without a batch, the job also becomes a
 * usual step of training on so many devices, in `dtype` if that is given. Returns the flags that
 * would say the same; or NULL. */
const char *sw_assume_usual(sw_job *job, sw_arena *arena, const sw_model_source *source,
                            int devices, sw_dtype dtype);

#endif
