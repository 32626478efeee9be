/* Unifies the axes of two fusion groups into one loop nest, and checks that it can run. */
#include <string.h>

#include "fuse/group.h"

enum { FIRST = 1, SECOND = 2, BOTH = FIRST | SECOND };

typedef struct {
    sw_fusion_candidate *candidate;
    int first_count;               /* of members */
    uint8_t side[2 * SW_MAX_RANK]; /* by axis: the groups that have it; 0 once unified away */
} overlay;

static bool split_axis(overlay *o, int axis, int64_t major)
{
    sw_fusion_group *group = &o->candidate->group;
    int minor = group->axis_count;
    if (minor == 2 * SW_MAX_RANK || group->size[axis] % major)
        return false;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++)
        if (m->count == SW_MAX_RANK - 1)
            return false;
    group->size[group->axis_count++] = group->size[axis] / major;
    group->size[axis] = major;
    o->side[minor] = o->side[axis];
    for (sw_member *m = group->member; m < group->member + group->member_count; m++) {
        const uint8_t *found = memchr(m->axis, axis, (size_t)m->count);
        if (!found)
            continue;
        size_t at = (size_t)(found - m->axis), after = (size_t)m->count++ - at;
        memmove(&m->axis[at + 1], &m->axis[at], after);
        memmove(&m->factor[at + 1], &m->factor[at], after);
        m->axis[at + 1] = (uint8_t)minor;
    }
    return true;
}

static bool unify_axes(overlay *o, int own, int other)
{
    const sw_fusion_group *group = &o->candidate->group;
    if (o->side[own] != FIRST || o->side[other] != SECOND)
        return own == other;
    o->side[own] = BOTH;
    o->side[other] = 0;
    for (sw_member *m = group->member + o->first_count; m < group->member + group->member_count;
         m++)
        for (int i = 0; i < m->count; i++)
            m->axis[i] = m->axis[i] == other ? (uint8_t)own : m->axis[i];
    return true;
}

/* Unifies axes, splitting some if need be, so that two members visit the same elements in step. */
static bool align(overlay *o, const sw_member *a, const sw_access *in_a, const sw_member *b,
                  const sw_access *in_b)
{
    const int64_t *size = o->candidate->size;
    sw_axis_list left = sw_member_order(a, in_a), right = sw_member_order(b, in_b);
    for (int i = 0; i < left.count && i < right.count; i++) {
        int own = left.axis[i], other = right.axis[i];
        if (size[own] != size[other]) {
            if (!split_axis(o, size[own] > size[other] ? own : other,
                            SW_MIN(size[own], size[other])))
                return false;
            left = sw_member_order(a, in_a);
            right = sw_member_order(b, in_b);
        }
        if (!unify_axes(o, own, other))
            return false;
    }
    return left.count == right.count;
}

static bool has_unmatched_axes(const overlay *o)
{
    size_t count = (size_t)o->candidate->group.axis_count;
    return memchr(o->side, FIRST, count) && memchr(o->side, SECOND, count);
}

static bool align_results(overlay *o, const sw_member *a, const sw_member *b)
{
    const sw_statement *producer = a->primitive->statement, *reader = b->primitive->statement;
    for (int i = 1; i < reader->ref_count; i++)
        if (b->primitive->tensor[i] == *a->primitive->tensor &&
            (reader->ref[i].address_count || producer->ref->address_count ||
             !align(o, a, &producer->ref->access, b, &reader->ref[i].access)))
            return false;
    return true;
}

/* Aligns members of one node, or that read one tensor. No data flows between them, so axes that
 * fail to align are just left apart. */
static void align_siblings(overlay *o, const sw_member *a, const sw_member *b)
{
    const sw_primitive *p = a->primitive, *q = b->primitive;
    if (p->frame->node == q->frame->node && p->frame->split == q->frame->split) {
        sw_access shared = sw_factors_access(p->statement->domain & q->statement->domain);
        align(o, a, &shared, b, &shared);
    }
    for (int i = 1; i < p->statement->ref_count; i++)
        for (int j = 1; j < q->statement->ref_count; j++)
            if (p->tensor[i] && p->tensor[i] == q->tensor[j] &&
                !p->statement->ref[i].address_count == !q->statement->ref[j].address_count) {
                const sw_ref *own = &p->statement->ref[i], *other = &q->statement->ref[j];
                /* Slices of one tensor line up if they iterate over the same dimensions of it. */
                bool is_alike =
                    !own->address_count ||
                    (own->access.count == other->access.count &&
                     sw_ref_walks(own) == sw_ref_walks(other) &&
                     !memcmp(own->access.factor, other->access.factor, own->access.count) &&
                     sw_shape_equal(&p->frame->factors, &q->frame->factors) &&
                     !(sw_access_factors(&own->access) & ~sw_ref_walks(own) &
                       (p->statement->domain | q->statement->domain)));
                if (is_alike)
                    align(o, a, &own->access, b, &other->access);
            }
}

static bool renumber(overlay *o)
{
    sw_fusion_group *group = &o->candidate->group;
    uint8_t number[2 * SW_MAX_RANK] = {0};
    int count = 0;
    for (int axis = 0; axis < group->axis_count; axis++)
        if (o->side[axis]) {
            group->size[count] = group->size[axis];
            number[axis] = (uint8_t)count++;
        }
    group->axis_count = count;
    for (sw_member *m = group->member; m < group->member + group->member_count; m++)
        for (int i = 0; i < m->count; i++)
            m->axis[i] = number[m->axis[i]];
    return count < SW_MAX_RANK;
}

bool sw_fusion_group_overlay(sw_fusion_candidate *out, const sw_fusion_group *first,
                             const sw_fusion_group *second)
{
    const sw_frame *own = first->member->primitive->frame,
                   *other = second->member->primitive->frame;
    if (own != other && (own->is_library || other->is_library))
        return false;
    overlay o = {out, first->member_count};
    out->group = (sw_fusion_group){.class = SW_MAX(first->class, second->class),
                                   .axis_count = first->axis_count + second->axis_count,
                                   .member_count = first->member_count + second->member_count,
                                   .size = out->size,
                                   .member = out->member};
    if (out->group.member_count > SW_MOST_MEMBERS)
        return false;
    sw_member *middle = out->member + first->member_count, *end = middle + second->member_count;
    memcpy(out->member, first->member, (size_t)first->member_count * sizeof(sw_member));
    memcpy(middle, second->member, (size_t)second->member_count * sizeof(sw_member));
    for (int axis = 0; axis < out->group.axis_count; axis++) {
        o.side[axis] = axis < first->axis_count ? FIRST : SECOND;
        out->size[axis] =
            axis < first->axis_count ? first->size[axis] : second->size[axis - first->axis_count];
    }
    for (sw_member *b = middle; b < end; b++)
        for (int i = 0; i < b->count; i++)
            b->axis[i] += (uint8_t)first->axis_count;
    for (const sw_member *b = middle; b < end; b++)
        for (const sw_member *a = out->member; a < middle; a++)
            if (!align_results(&o, a, b))
                return false;
    for (const sw_member *b = middle; b < end && has_unmatched_axes(&o); b++)
        for (const sw_member *a = out->member; a < middle; a++)
            align_siblings(&o, a, b);
    return renumber(&o);
}

/* A matmul reads its operands from memory, and its epilogue sees only complete sums. */
static bool fits_matmul(const sw_fusion_group *group, const sw_member *member)
{
    const sw_primitive *p = member->primitive;
    if (!p->statement->combiner)
        return !(sw_member_axes(member, ~0U) & group->reduced);
    return !sw_fusion_group_source(group, member, p->tensor[1]) &&
           !sw_fusion_group_source(group, member, p->tensor[2]);
}

bool sw_candidate_is_legal(sw_fusion_candidate *candidate, const sw_fusion_group *const *parts)
{
    sw_fusion_group *group = &candidate->group;
    const sw_member *end = group->member + group->member_count;
    unsigned all = (1U << group->axis_count) - 1;
    int combiners = 0, whole = 0;
    for (const sw_member *m = group->member; m < end; m++) {
        const sw_statement *s = m->primitive->statement;
        unsigned axes = sw_member_axes(m, ~0U),
                 reduced = axes & ~sw_member_axes(m, sw_ref_walks(s->ref));
        whole += axes == all;
        if (s->combiner && (axes != all || (combiners++ && reduced != group->reduced)))
            return false;
        group->reduced = s->combiner ? reduced : group->reduced;
    }
    if (!whole || (combiners > 1 && group->class != SW_CLASS_REDUCE))
        return false;
    for (const sw_member *m = group->member; m < end; m++) {
        const sw_primitive *p = m->primitive;
        unsigned axes = sw_member_axes(m, ~0U);
        bool may_store =
            axes == all || (axes == (all & ~group->reduced) && group->class != SW_CLASS_SCATTER);
        if ((!may_store && sw_fusion_tensor_escapes(*p->tensor, parts)) ||
            (group->class == SW_CLASS_CONTRACT && !fits_matmul(group, m)))
            return false;
    }
    return true;
}
