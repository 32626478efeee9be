/* group.h - statements that will run as one kernel, over one nest of loops.
 *
 * 1. An area's axes refine the factors of all its members, so that a value passes from one member
 *    to the next at the same point of the loops, whatever views lay between.
 * 2. Some member walks every axis. All that combine do, and over the same axes; a member that walks
 *    only the others runs once for each of their results.
 * 3. Any other member is evaluated where it is needed, perhaps many times, and is never stored.
 */
#ifndef SW_FUSE_GROUP_H
#define SW_FUSE_GROUP_H

#include "fuse/fused.h"
#include "graph/lowering.h"

enum { SW_MOST_MEMBERS = 40 };

/* The loops that an instruction's statements share. */
typedef struct {
    const sw_instruction *instruction;
    const sw_node *node;
    const sw_layout *split;
    sw_shape factors, extents; /* whole, and on the first device */
} sw_frame;

/* A tensor that is written once: a value, one component of a statistic, or a temporary. */
typedef struct sw_fusion_tensor {
    int value; /* SW_NONE for a temporary */
    int component, width;
    sw_dtype dtype;
    double bytes;                  /* on the first device */
    int rank;                      /* of its sizes above 1 */
    bool is_needed;                /* after the step */
    bool is_copied;                /* each kernel that reads it computes it */
    struct sw_fusion_tensor *same; /* the cell whose memory this is, by another name; or NULL */
    sw_fusion_group *producer;
    SW_VEC(sw_fusion_group *) readers;
    int buffer;
} sw_fusion_tensor;

typedef struct {
    const sw_statement *statement;
    const sw_frame *frame;
    sw_fusion_tensor **tensor; /* by reference; NULL for an index or the number 1 */
    int number;                /* in the order of the program */
} sw_primitive;

typedef struct {
    const sw_primitive *primitive;
    int pattern; /* that brought it in; or SW_NONE */
    int count;   /* its axes, factor by factor and major first */
    uint8_t axis[SW_MAX_RANK], factor[SW_MAX_RANK];
} sw_member;

/* An area has the highest class of its members. */
typedef enum {
    SW_CLASS_VIRTUAL,
    SW_CLASS_RESHAPE,
    SW_CLASS_ELEMENTWISE,
    SW_CLASS_BROADCAST,
    SW_CLASS_REDUCE,
    SW_CLASS_SCATTER,
    SW_CLASS_CONTRACT,
    SW_CLASS_ROUTINE, /* or, with no members, an instruction for the runtime */
    SW_CLASSES
} sw_class;

extern const char *const sw_class_names[SW_CLASSES];

struct sw_fusion_group {
    sw_fusion_group *merged_into;
    const sw_instruction *instruction; /* the one that it began as */
    int position;                      /* areas can run in ascending order of this */
    sw_class class;
    int axis_count, member_count;
    unsigned combined; /* axes, as bits */
    int64_t *size;
    sw_member *member; /* each after those whose results it reads */
};

/* An area that is being tried. */
typedef struct {
    sw_fusion_group group;
    int64_t size[2 * SW_MAX_RANK];
    sw_member member[SW_MOST_MEMBERS];
} sw_trial;

typedef struct {
    int count;
    uint8_t axis[SW_MAX_RANK];
} sw_axis_list;

sw_fusion_group *sw_fusion_group_of(sw_fusion_group *merged);
void sw_fusion_group_begin(sw_fusion_group *group, sw_arena *arena, const sw_primitive *primitive);
void sw_fusion_group_keep(sw_fusion_group *group, sw_arena *arena, const sw_trial *trial);

/* Lays the loops of `first`, which reads nothing of `second`, over those. False if they differ. */
bool sw_fusion_group_overlay(sw_trial *out, const sw_fusion_group *first,
                             const sw_fusion_group *second);

/* Whether an overlay can run as one kernel. `parts` is the areas that it stands for, up to a NULL.
 */
bool sw_trial_is_sound(sw_trial *trial, const sw_fusion_group *const *parts);

/* Whether anything outside the `parts` needs the cell. */
bool sw_fusion_tensor_escapes(const sw_fusion_tensor *tensor, const sw_fusion_group *const *parts);
bool sw_fusion_group_stores(const sw_fusion_group *group, const sw_member *member);

/* The member before `reader` that computes the cell; or NULL. */
const sw_member *sw_fusion_group_source(const sw_fusion_group *group, const sw_member *reader,
                                        const sw_fusion_tensor *tensor);

unsigned sw_member_axes(const sw_member *member, sw_factors factors);

/* The member's axes for these factors, in their order. */
sw_axis_list sw_member_order(const sw_member *member, const sw_access *access);

/* From outermost to innermost, as the largest tensor in memory lies. */
sw_axis_list sw_fusion_group_order(const sw_fusion_group *group);

/* On the first device: the points of a member's domain, and the bytes that it adds to the traffic.
 */
double sw_member_points(const sw_member *member);
double sw_member_bytes(const sw_fusion_group *group, const sw_member *member);

#endif
