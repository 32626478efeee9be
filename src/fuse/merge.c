/* Finds a fusion group's neighbours, and checks, scores and commits merges. */
#include "fuse/merge.h"

#include <limits.h>
#include <math.h>

enum { FARTHEST_SIBLING = 24, MOST_READERS_SEEN = 64, NEGLIGIBLE_FLOPS = 4 };
enum { BITS_OF_A_NOMINAL_SIZE = 6 };

static void add_neighbour(sw_neighbours *list, const sw_fusion_group *group, sw_fusion_group *found)
{
    found = sw_fusion_group_of(found);
    int at = 0;
    while (at < list->count && list->at[at]->position < found->position)
        at++;
    if (found == group || (at < list->count && list->at[at] == found))
        return;
    if (list->count == SW_MOST_NEIGHBOURS) {
        list->is_complete = false;
        return;
    }
    for (int i = list->count++; i > at; i--)
        list->at[i] = list->at[i - 1];
    list->at[at] = found;
}

static void add_siblings(sw_neighbours *list, const sw_fusion_group *group,
                         const sw_fusion_tensor *tensor)
{
    for (int i = 0; i < tensor->readers.count && tensor->readers.count <= MOST_READERS_SEEN; i++) {
        int distance = sw_fusion_group_of(tensor->readers.at[i])->position - group->position;
        if (distance > 0 && distance <= FARTHEST_SIBLING)
            add_neighbour(list, group, tensor->readers.at[i]);
    }
}

sw_neighbours sw_fusion_group_neighbours(const sw_fusion_group *group, unsigned relations)
{
    sw_neighbours list;
    list.count = 0;
    list.is_complete = true;
    for (const sw_member *member = group->member; member < group->member + group->member_count;
         member++) {
        const sw_primitive *p = member->primitive;
        for (int i = 0;
             relations & SW_READERS && i < SW_MIN((*p->tensor)->readers.count, MOST_READERS_SEEN);
             i++)
            add_neighbour(&list, group, (*p->tensor)->readers.at[i]);
        list.is_complete &= (*p->tensor)->readers.count <= MOST_READERS_SEEN;
        for (int i = 1; i < p->statement->ref_count; i++) {
            if (relations & SW_PRODUCERS && p->tensor[i] && p->tensor[i]->producer)
                add_neighbour(&list, group, p->tensor[i]->producer);
            if (relations & SW_SIBLINGS && p->tensor[i])
                add_siblings(&list, group, p->tensor[i]);
        }
    }
    return list;
}

static bool is_part(const sw_merger *merger, const sw_fusion_group *group)
{
    sw_fusion_group *const *part = merger->parts;
    while (*part && *part != group)
        part++;
    return *part != NULL;
}

/* The merged group must run after all its producers and before all its readers. */
static bool find_position(sw_merger *merger)
{
    int after = -1, before = INT_MAX;
    for (const sw_member *m = merger->candidate.member;
         m < merger->candidate.member + merger->candidate.group.member_count; m++) {
        const sw_fusion_tensor *result = *m->primitive->tensor;
        if (result->readers.count > MOST_READERS_SEEN)
            before = SW_MIN(before, sw_fusion_group_of(result->producer)->position + 1);
        for (int i = 0; i < result->readers.count && result->readers.count <= MOST_READERS_SEEN;
             i++)
            if (!is_part(merger, sw_fusion_group_of(result->readers.at[i])))
                before = SW_MIN(before, sw_fusion_group_of(result->readers.at[i])->position);
        for (int i = 1; i < m->primitive->statement->ref_count; i++) {
            const sw_fusion_tensor *read = m->primitive->tensor[i];
            if (read && read->producer && !is_part(merger, sw_fusion_group_of(read->producer)))
                after = SW_MAX(after, sw_fusion_group_of(read->producer)->position);
        }
    }
    merger->position = SW_NONE;
    for (sw_fusion_group *const *part = merger->parts; *part; part++)
        if (after < (*part)->position && (*part)->position < before)
            merger->position = (*part)->position;
    return merger->position != SW_NONE;
}

bool sw_merger_try(sw_merger *out, sw_fusion_group *first, sw_fusion_group *const *others,
                   int count)
{
    sw_fusion_candidate so_far;
    out->parts[0] = first;
    for (int i = 0; i < count; i++) {
        sw_fusion_group *other = out->parts[i + 1] = others[i];
        if (i) {
            so_far = out->candidate;
            so_far.group.size = so_far.size;
            so_far.group.member = so_far.member;
        }
        if (!sw_in_same_pass(first, other) ||
            other->position - first->position > SW_FARTHEST_MERGE ||
            !sw_fusion_group_overlay(&out->candidate, i ? &so_far.group : first, other))
            return false;
    }
    out->parts[count + 1] = NULL;
    return find_position(out) &&
           sw_candidate_is_legal(&out->candidate, (const sw_fusion_group *const *)out->parts);
}

double sw_nominal_bytes(const sw_fusion_tensor *tensor)
{
    return ldexp(sw_dtype_bytes(tensor->dtype), BITS_OF_A_NOMINAL_SIZE * tensor->rank);
}

static bool touches(const sw_member *member, const sw_member *end, const sw_fusion_tensor *tensor)
{
    for (; member < end; member++)
        for (int i = 0; i < member->primitive->statement->ref_count; i++)
            if (member->primitive->tensor[i] == tensor)
                return true;
    return false;
}

double sw_bytes_reused(const sw_fusion_group *first, const sw_fusion_group *reader)
{
    double bytes = 0;
    for (const sw_member *m = reader->member; m < reader->member + reader->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++) {
            const sw_fusion_tensor *tensor = m->primitive->tensor[i];
            if (tensor && !touches(reader->member, m, tensor) &&
                touches(first->member, first->member + first->member_count, tensor))
                bytes += sw_nominal_bytes(tensor);
        }
    return bytes;
}

double sw_merger_bytes_saved(const sw_merger *merger)
{
    const sw_fusion_group *first = merger->parts[0];
    double saved = 0;
    for (sw_fusion_group *const *part = merger->parts + 1; *part; part++)
        saved += sw_bytes_reused(first, *part);
    for (const sw_member *m = first->member; m < first->member + first->member_count; m++)
        if (sw_fusion_group_stores(first, m) &&
            !sw_fusion_tensor_escapes(*m->primitive->tensor,
                                      (const sw_fusion_group *const *)merger->parts))
            saved += sw_nominal_bytes(*m->primitive->tensor);
    return saved;
}

bool sw_candidate_repeats_work(const sw_fusion_candidate *candidate)
{
    const sw_fusion_group *group = &candidate->group;
    unsigned all = (1U << group->axis_count) - 1, partly = 0;
    for (int i = 0; i < group->member_count; i++)
        partly |= sw_member_axes(&group->member[i], ~0U) ^ all;
    if (!partly)
        return false;
    int innermost = sw_fusion_group_order(group).axis[group->axis_count - 1];
    double flops = 0;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++) {
        unsigned axes = sw_member_axes(m, ~0U);
        if (axes != all && axes != (all & ~group->reduced) && axes >> innermost & 1)
            flops += m->primitive->statement->work;
    }
    return flops > NEGLIGIBLE_FLOPS;
}

sw_fusion_group *sw_merger_commit(sw_arena *arena, sw_merger *merger, int pattern)
{
    sw_fusion_group *survivor = merger->parts[0];
    sw_member *members = merger->candidate.member;
    for (int i = survivor->member_count; i < merger->candidate.group.member_count; i++)
        members[i].pattern = members[i].pattern == SW_NONE ? pattern : members[i].pattern;
    for (sw_fusion_group *const *part = merger->parts; *part; part++)
        survivor = (*part)->position == merger->position ? *part : survivor;
    for (sw_fusion_group *const *part = merger->parts; *part; part++)
        (*part)->merged_into = *part == survivor ? NULL : survivor;
    sw_fusion_group_keep(survivor, arena, &merger->candidate);
    return survivor;
}
