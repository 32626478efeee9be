/* folder.h - the folder of a run's results, which appear only once all of them are written. */
#ifndef SW_BASE_FOLDER_H
#define SW_BASE_FOLDER_H

#include "base/text.h"

typedef struct sw_folder sw_folder;

/* Makes the folder if need be, and checks that it can be written to. */
sw_status sw_folder_prepare(sw_arena *scratch, const char *path, sw_error *err);

/* Starts a set of results. Files still unpublished when the arena is freed are removed. */
sw_status sw_folder_open(sw_folder **out, sw_arena *arena, const char *path, sw_error *err);

/* The temporary path at which to write `name` until it is published. A companion file whose name
 * adds ".data" is published with it. */
const char *sw_folder_add(sw_folder *folder, const char *name);

/* Moves the files into place. The first file added is the last to appear. */
sw_status sw_folder_publish(sw_folder *folder, sw_error *err);

/* After publishing, removes the files PREFIX0.pb, PREFIX1.pb... that an earlier run left, so that
 * results never mix. */
void sw_folder_drop_older(const sw_folder *folder, const char *prefix);

#endif
