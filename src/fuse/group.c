/* Classifies a fusion group, orders its loops, and counts its memory traffic. */
#include "fuse/group.h"

#include <assert.h>

const char *const sw_class_names[SW_CLASSES] = {"virtual",   "reshape", "elementwise",
                                                "broadcast", "reduce",  "scatter",
                                                "contract",  "grouped", "routine"};

sw_fusion_group *sw_fusion_group_of(sw_fusion_group *merged)
{
    while (merged->merged_into) {
        if (merged->merged_into->merged_into)
            merged->merged_into = merged->merged_into->merged_into;
        merged = merged->merged_into;
    }
    return merged;
}

static bool has_one_stride(const sw_ref *ref, const sw_address *address)
{
    sw_factors left = address->target;
    for (int i = 0; i < ref->access.count; i++)
        if (1U << ref->access.factor[i] == (left & -left))
            left &= left - 1;
        else if (left && left != address->target)
            return false;
    return !left;
}

/* The matmul routine (sw_contract) takes one stride for each window, and no data-dependent
 * address. */
static bool has_plain_windows(const sw_ref *ref)
{
    for (const sw_address *address = ref->address; address < ref->address + ref->address_count;
         address++)
        if (!has_one_stride(ref, address) || address->by)
            return false;
    return true;
}

int sw_stack_ref(const sw_primitive *primitive)
{
    const sw_statement *s = primitive->statement;
    int found = SW_NONE;
    if (s->form != SW_CONTRACTION || s->ref_count != 4)
        return SW_NONE;
    for (int i = 0; i < 3; i++) {
        const sw_ref *ref = &s->ref[i];
        if (sw_dtype_precise(primitive->tensor[i]->dtype) != SW_F32 ||
            !sw_dtype_is_float(primitive->tensor[i]->dtype) ||
            (ref->address_count && (found != SW_NONE || ref->address_count > 1 ||
                                    !ref->address->by || !has_one_stride(ref, ref->address))))
            return SW_NONE;
        found = ref->address_count ? i : found;
    }
    return found;
}

static bool is_matrix_product(const sw_statement *s)
{
    if (s->form != SW_CONTRACTION)
        return false;
    sw_factors shared = sw_ref_depends(&s->ref[1]) & sw_ref_depends(&s->ref[2]);
    return sw_ref_walks(s->ref) & ~shared && has_plain_windows(&s->ref[1]) &&
           has_plain_windows(&s->ref[2]);
}

static sw_class classify(const sw_primitive *primitive)
{
    const sw_statement *s = primitive->statement;
    const sw_instruction *instruction = primitive->frame->instruction;
    if (instruction->opcode == SW_ALIAS)
        return SW_CLASS_VIRTUAL;
    if (s->form == SW_ROUTINE)
        return SW_CLASS_ROUTINE;
    if (s->combiner)
        return s->ref->address_count  ? SW_CLASS_SCATTER
               : is_matrix_product(s) ? SW_CLASS_CONTRACT
                                      : SW_CLASS_REDUCE;
    for (int i = 1; i < s->ref_count; i++)
        if (primitive->tensor[i] && !s->ref[i].address_count &&
            sw_ref_walks(&s->ref[i]) != s->domain)
            return SW_CLASS_BROADCAST;
    return instruction->opcode == SW_COMPUTE && instruction->node->op->is_view
               ? SW_CLASS_RESHAPE
               : SW_CLASS_ELEMENTWISE;
}

void sw_fusion_group_begin(sw_fusion_group *group, sw_arena *arena, const sw_primitive *primitive)
{
    const sw_statement *s = primitive->statement;
    sw_access domain = sw_factors_access(s->domain);
    sw_member *member = group->member = SW_NEW(arena, sw_member, 1);
    *member = (sw_member){primitive, SW_NONE, domain.count};
    group->class = classify(primitive);
    group->member_count = 1;
    group->axis_count = domain.count;
    group->size = SW_NEW(arena, int64_t, domain.count);
    for (int i = 0; i < domain.count; i++) {
        member->axis[i] = (uint8_t)i;
        member->factor[i] = domain.factor[i];
        group->size[i] = primitive->frame->factors.dim[domain.factor[i]];
    }
    group->reduced = s->combiner ? sw_member_axes(member, s->domain & ~sw_ref_walks(s->ref)) : 0;
}

void sw_fusion_group_keep(sw_fusion_group *group, sw_arena *arena,
                          const sw_fusion_candidate *candidate)
{
    group->class = candidate->group.class;
    group->reduced = candidate->group.reduced;
    group->axis_count = candidate->group.axis_count;
    group->member_count = candidate->group.member_count;
    group->size = sw_copy(arena, candidate->size, (size_t)group->axis_count, sizeof *group->size);
    group->member =
        sw_copy(arena, candidate->member, (size_t)group->member_count, sizeof *group->member);
    /* Sort the members into program order, so that the kernel's source does not depend on the order
     * of merging. */
    for (sw_member *next = group->member + 1; next < group->member + group->member_count; next++) {
        sw_member moving = *next, *at = next;
        for (; at > group->member && at[-1].primitive->number > moving.primitive->number; at--)
            *at = at[-1];
        *at = moving;
    }
}

bool sw_fusion_tensor_escapes(const sw_fusion_tensor *tensor, const sw_fusion_group *const *parts)
{
    for (int i = 0; i < tensor->readers.count && !tensor->is_duplicated; i++) {
        const sw_fusion_group *reader = tensor->readers.at[i], *const *part = parts;
        while (reader->merged_into)
            reader = reader->merged_into;
        while (*part && *part != reader)
            part++;
        if (!*part)
            return true;
    }
    return tensor->is_live_out;
}

bool sw_fusion_group_stores(const sw_fusion_group *group, const sw_member *member)
{
    const sw_statement *s = member->primitive->statement;
    return s->form == SW_ROUTINE || s->ref->address_count ||
           sw_fusion_tensor_escapes(*member->primitive->tensor,
                                    (const sw_fusion_group *[]){group, NULL});
}

const sw_member *sw_fusion_group_source(const sw_fusion_group *group, const sw_member *reader,
                                        const sw_fusion_tensor *tensor)
{
    for (const sw_member *member = group->member; member < reader; member++)
        if (*member->primitive->tensor == tensor)
            return member;
    return NULL;
}

unsigned sw_member_axes(const sw_member *member, sw_factors factors)
{
    unsigned axes = 0;
    for (int i = 0; i < member->count; i++)
        axes |= (factors >> member->factor[i] & 1) << member->axis[i];
    return axes;
}

sw_axis_list sw_member_order(const sw_member *member, const sw_access *access)
{
    sw_axis_list list = {0};
    for (int f = 0; f < access->count; f++)
        for (int i = 0; i < member->count; i++)
            if (member->factor[i] == access->factor[f])
                list.axis[list.count++] = member->axis[i];
    return list;
}

sw_axis_list sw_fusion_group_order(const sw_fusion_group *group)
{
    sw_axis_list lead = {0}, order = {0};
    unsigned led = 0;
    for (const sw_member *member = group->member; member < group->member + group->member_count;
         member++) {
        const sw_primitive *p = member->primitive;
        bool is_product = group->class == SW_CLASS_CONTRACT && p->statement->combiner;
        for (int i = 0; i < (is_product ? 1 : p->statement->ref_count); i++) {
            sw_axis_list own = sw_member_order(member, &p->statement->ref[i].access);
            if (p->tensor[i] && own.count + (i == 0) > lead.count &&
                (i ? !sw_fusion_group_source(group, member, p->tensor[i])
                   : sw_fusion_group_stores(group, member)))
                lead = own;
        }
    }
    for (int i = 0; i < lead.count; i++)
        led |= 1U << lead.axis[i];
    for (int axis = 0; axis < group->axis_count; axis++)
        if (!(led >> axis & 1))
            order.axis[order.count++] = (uint8_t)axis;
    for (int i = 0; i < lead.count; i++)
        order.axis[order.count++] = lead.axis[i];
    return order;
}

double sw_member_points(const sw_member *member)
{
    const sw_primitive *p = member->primitive;
    double points = 1;
    for (int f = 0; f < p->frame->extents.rank; f++)
        points *= p->statement->domain >> f & 1 ? (double)p->frame->extents.dim[f] : 1;
    return points;
}

/* A gather or a scatter touches only the elements that it addresses. */
static double bytes_touched(const sw_member *member, int ref)
{
    const sw_fusion_tensor *tensor = member->primitive->tensor[ref];
    if (!member->primitive->statement->ref[ref].address_count)
        return tensor->bytes;
    return SW_MIN(tensor->bytes, sw_member_points(member) * sw_dtype_bytes(tensor->dtype));
}

/* Bytes that earlier references in the kernel have touched are taken to be still in the cache. */
static double bytes_read(const sw_fusion_group *group, const sw_member *reader, int ref)
{
    const sw_fusion_tensor *tensor = reader->primitive->tensor[ref];
    double unread = tensor->bytes;
    for (const sw_member *member = group->member; member <= reader && unread > 0; member++)
        for (int i = 0; i < (member == reader ? ref : member->primitive->statement->ref_count); i++)
            if (member->primitive->tensor[i] == tensor)
                unread -= bytes_touched(member, i);
    return SW_MAX(0, SW_MIN(unread, bytes_touched(reader, ref)));
}

double sw_member_bytes(const sw_fusion_group *group, const sw_member *member)
{
    const sw_primitive *p = member->primitive;
    assert(*p->tensor); /* a result is always a tensor */
    double bytes = p->statement->ref->address_count ? 2 * bytes_touched(member, 0) : 0;
    for (int i = 0; i < p->statement->ref_count; i++)
        if (p->tensor[i])
            bytes += i >= p->statement->result_count         ? bytes_read(group, member, i)
                     : sw_fusion_group_stores(group, member) ? p->tensor[i]->bytes
                                                             : 0;
    return bytes;
}
