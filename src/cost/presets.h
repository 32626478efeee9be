/* presets.h - clusters named after a device. docs/reference/clusters.md has the figures' sources.
 */
#ifndef SW_COST_PRESETS_H
#define SW_COST_PRESETS_H

#include "cost/cluster.h"

/* The share of a device's memory that is held back, for the allocator and the communication
 * library. */
#define SW_MEMORY_RESERVE 0.05

/* DEVICE:N or DEVICE:NODESxN. The result has two levels, even for one node. */
sw_status sw_preset_parse(sw_cluster *out, sw_arena *arena, const char *spec, sw_error *err);

/* Ends with a NULL. */
const char *const *sw_preset_names(sw_arena *arena);

/* The preset whose name's words are all in a driver's name for a device, as those of "h100-pcie"
 * are in "NVIDIA H100 PCIe"; of several, the longest. NULL if there is none. */
const char *sw_preset_named_in(sw_arena *arena, const char *device);

/* A warning if the cluster has a preset's device and links, in a node larger than the preset's own
 * or over PCIe; or NULL. */
const char *sw_preset_doubt(sw_arena *arena, const sw_cluster *cluster);

/* Whether some device is named after a preset whose rates in 16 bits are only those of f16. */
bool sw_lacks_bf16(sw_arena *arena, const sw_cluster *cluster);

/* Whether the cluster's hosts have the memory that its preset guesses. */
bool sw_has_usual_host(sw_arena *arena, const sw_cluster *cluster);

#endif
