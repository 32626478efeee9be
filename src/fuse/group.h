/* group.h - a fusion group: statements (its members) that run as one kernel, in one loop nest.
 *
 * 1. A group's axes refine the factors of all its members, so that a value passes from one member
 *    to the next at the same point of the loops, whatever views lay between.
 * 2. Some member iterates over every axis. Every reduction does, and all reduce the same axes. A
 *    member that iterates over only the unreduced axes runs once for each reduced result.
 * 3. Any other member is inlined where it is needed, perhaps many times, and is never stored. */
#ifndef SW_FUSE_GROUP_H
#define SW_FUSE_GROUP_H

#include "fuse/fused.h"
#include "graph/lowering.h"

enum { SW_MOST_MEMBERS = 40 };

/* The iteration space that an instruction's statements share. */
typedef struct {
    const sw_instruction *instruction;
    const sw_node *node;
    const sw_layout *split;
    sw_shape factors, extents; /* global sizes, and those on the first device */
    double share;    /* of the points that the device works on: experts skip the tokens of others */
    bool is_library; /* see fuse/library.h */
} sw_frame;

/* A tensor in SSA form: a program value, one component of a statistic, or a temporary. */
typedef struct sw_fusion_tensor {
    int value; /* SW_NONE for a temporary */
    int component, width;
    sw_dtype dtype;
    double bytes;                  /* on the first device */
    int rank;                      /* counting only sizes above 1 */
    bool is_live_out;              /* needed after the step */
    bool is_duplicated;            /* recomputed by each kernel that reads it */
    struct sw_fusion_tensor *same; /* the tensor that this one aliases; or NULL */
    sw_fusion_group *producer;
    SW_VEC(sw_fusion_group *) readers;
    int buffer;
} sw_fusion_tensor;

typedef struct {
    const sw_statement *statement;
    const sw_frame *frame;
    sw_fusion_tensor **tensor; /* by reference; NULL for an index or the number 1 */
    int number;                /* in program order */
} sw_primitive;

typedef struct {
    const sw_primitive *primitive;
    int pattern; /* the fusion pattern that added it; or SW_NONE */
    int count;   /* of its axes, listed factor by factor, major first */
    uint8_t axis[SW_MAX_RANK], factor[SW_MAX_RANK];
} sw_member;

/* The kind of a statement. A fusion group has the highest class of its members. */
typedef enum {
    SW_CLASS_VIRTUAL,
    SW_CLASS_RESHAPE,
    SW_CLASS_ELEMENTWISE,
    SW_CLASS_BROADCAST,
    SW_CLASS_REDUCE,
    SW_CLASS_SCATTER,
    SW_CLASS_CONTRACT,
    SW_CLASS_GROUPED, /* an expert's product, alone, for the routine that sorts the choices */
    SW_CLASS_ROUTINE, /* or, with no members, an instruction for the runtime */
    SW_CLASSES
} sw_class;

extern const char *const sw_class_names[SW_CLASSES];

struct sw_fusion_group {
    sw_fusion_group *merged_into;
    const sw_instruction *instruction; /* that of its first statement, before any merge */
    int position;                      /* ascending positions are a valid execution order */
    sw_class class;
    int axis_count, member_count;
    unsigned reduced; /* the reduction axes, as a bit set */
    int64_t *size;
    sw_member *member; /* each after those whose results it reads */
};

/* A candidate fusion group, with its own storage so that trying a merge allocates nothing. */
typedef struct {
    sw_fusion_group group;
    int64_t size[2 * SW_MAX_RANK];
    sw_member member[SW_MOST_MEMBERS];
} sw_fusion_candidate;

typedef struct {
    int count;
    uint8_t axis[SW_MAX_RANK];
} sw_axis_list;

/* The reference of a contraction in floats that picks a matrix from a stack, by one index and in no
 * other way; or SW_NONE. */
int sw_stack_ref(const sw_primitive *primitive);

/* The group that this one has ended up in, as in union-find. */
sw_fusion_group *sw_fusion_group_of(sw_fusion_group *merged);
void sw_fusion_group_begin(sw_fusion_group *group, sw_arena *arena, const sw_primitive *primitive);
void sw_fusion_group_keep(sw_fusion_group *group, sw_arena *arena,
                          const sw_fusion_candidate *candidate);

/* Builds one loop nest for two groups; false if there is none. `first` must not read `second`. */
bool sw_fusion_group_overlay(sw_fusion_candidate *out, const sw_fusion_group *first,
                             const sw_fusion_group *second);

/* Whether a candidate can run as one kernel. `parts` lists the groups merged in it, up to a
 * NULL. */
bool sw_candidate_is_legal(sw_fusion_candidate *candidate, const sw_fusion_group *const *parts);

/* Whether anything outside the groups in `parts` needs the tensor. */
bool sw_fusion_tensor_escapes(const sw_fusion_tensor *tensor, const sw_fusion_group *const *parts);
/* Whether the kernel writes the member's result to memory. */
bool sw_fusion_group_stores(const sw_fusion_group *group, const sw_member *member);

/* The member before `reader` that computes the tensor; or NULL. */
const sw_member *sw_fusion_group_source(const sw_fusion_group *group, const sw_member *reader,
                                        const sw_fusion_tensor *tensor);

unsigned sw_member_axes(const sw_member *member, sw_factors factors);

/* The member's axes for these factors, in their order. */
sw_axis_list sw_member_order(const sw_member *member, const sw_access *access);

/* The loop order, outermost first. It follows the memory order of the group's largest tensor. */
sw_axis_list sw_fusion_group_order(const sw_fusion_group *group);

/* For the first device: a member's iteration count, and the bytes that it adds to the kernel's
 * memory traffic. */
double sw_member_points(const sw_member *member);
double sw_member_bytes(const sw_fusion_group *group, const sw_member *member);

#endif
