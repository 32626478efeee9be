/* Describes a kernel's loops and tensors as the sw_nest that the routines in cpu/routines take. */
#include "cpu/codegen/describe.h"

static sw_routine_args start(const sw_loops *loops)
{
    sw_routine_args d = {.nest.axis_count = loops->count, .run_loop = SW_NONE};
    for (int t = 0; t < SW_NEST_TENSORS; t++)
        d.buffer[t] = SW_NONE;
    for (int loop = 0; loop < loops->count; loop++)
        d.nest.axis[loop].extent = loops->extent[loop];
    return d;
}

static void add_windows(sw_nest *nest, const sw_loops *loops, const sw_member *member,
                        const sw_ref *ref, int tensor)
{
    for (int w = 0; w < ref->address_count; w++) {
        const sw_address own = sw_member_address(member, ref, w, loops->device), *address = &own;
        nest->window_count++;
        nest->window[w].tensor = tensor;
        nest->window[w].offset = address->offset;
        nest->window[w].divisor = address->divisor;
        nest->window[w].bound = address->bound;
        for (int t = 0; t < 2; t++) {
            sw_ref index = sw_index_ref(0, address->term[t].factors);
            sw_dimensions term = sw_ref_dimensions(loops, member, &index);
            for (int i = 0; i < term.count; i++)
                nest->axis[term.at[i].loop].window_step[w] +=
                    address->term[t].step * sw_dimensions_span(&term, i + 1);
        }
    }
}

static void add_tensor(sw_routine_args *d, const sw_loops *loops, const sw_member *member, int ref,
                       int tensor)
{
    const sw_primitive *p = member->primitive;
    sw_dimensions dimensions = sw_ref_dimensions(loops, member, &p->statement->ref[ref]);
    d->buffer[tensor] = p->tensor[ref]->buffer;
    d->nest.tensor[tensor].count = sw_dimensions_span(&dimensions, 0);
    d->nest.tensor[tensor].element = (int)p->tensor[ref]->dtype;
    add_windows(&d->nest, loops, member, &p->statement->ref[ref], tensor);
    for (int i = 0; i < dimensions.count; i++) {
        const sw_dimension *at = &dimensions.at[i];
        *(at->loop == SW_NONE ? &d->nest.window[at->address].stride
                              : &d->nest.axis[at->loop].stride[tensor]) =
            sw_dimensions_span(&dimensions, i + 1);
    }
}

/* Makes a ring's nest that of one step. A block's keys lie together in the circulated tensors. In a
 * mask they lie apart, so their loop gets an axis for each run of digits between the ring's cuts.
 */
static void keep_one_block(sw_routine_args *d, const sw_node *node)
{
    sw_nest *nest = &d->nest;
    const sw_span *span = &nest->span;
    int keys = 0;
    while (nest->axis[keys].loop != node->op->ring.keys)
        keys++;
    int64_t top = nest->axis[keys].extent, held = top, in_block[SW_NEST_TENSORS] = {0};
    for (int i = 0; i < span->count; i++)
        held /= span->digit[i].extent;
    for (int t = 0; t < 2 * SW_ATTENTION_GRADIENTS; t++) {
        const bool circulates = node->op->ring.circulated & SW_OPERAND(t % SW_ATTENTION_GRADIENTS);
        (circulates ? in_block : d->key_stride)[t] = nest->axis[keys].stride[t];
        nest->tensor[t].count /= circulates ? top / held : 1;
        for (int a = 0; a < nest->axis_count && circulates; a++)
            nest->axis[a].stride[t] /= nest->axis[a].stride[t] > in_block[t] ? top / held : 1;
    }
    for (nest->axis_count--; keys < nest->axis_count; keys++)
        nest->axis[keys] = nest->axis[keys + 1];
    for (int i = 0; i <= span->count; i++) {
        const int64_t step = i < span->count ? span->digit[i].stride * span->digit[i].extent : 1,
                      extent = top / step;
        top = i < span->count ? span->digit[i].stride : 1;
        held /= extent;
        if (extent == 1)
            continue;
        const int a = nest->axis_count++;
        nest->axis[a].extent = extent;
        nest->axis[a].loop = node->op->ring.keys;
        for (int t = 0; t < SW_NEST_TENSORS; t++)
            nest->axis[a].stride[t] = d->key_stride[t] * step + in_block[t] * held;
    }
}

sw_routine_args sw_describe_routine(const sw_loops *loops)
{
    const sw_member *member = loops->group->member;
    const sw_statement *s = member->primitive->statement;
    sw_routine_args d = start(loops);
    for (int i = 0; i < member->count; i++)
        d.nest.axis[i].loop = member->primitive->frame->node->rule.factor[member->factor[i]].loop;
    for (int i = 0; i < s->ref_count; i++)
        add_tensor(&d, loops, member, i, s->ref[i].letter - 'A');
    for (int i = 0; i < SW_COUNT(s->constant); i++)
        d.nest.setting[i] = s->constant[i];
    d.nest.span = sw_member_span(member, loops->device);
    if (sw_kernel_ring(loops->group))
        keep_one_block(&d, member->primitive->frame->node);
    return d;
}

/* Whether the window has one tap, starts at the tensor's edge and never leaves it. */
static bool is_only_a_stride(const sw_nest *nest, int w)
{
    int sliding = 0;
    bool is_inside = nest->window[w].offset == 0 && nest->window[w].divisor == 1;
    for (int a = 0; a < nest->axis_count; a++) {
        const int64_t step = nest->axis[a].window_step[w];
        sliding += step != 0;
        is_inside &= step >= 0 && step * (nest->axis[a].extent - 1) < nest->window[w].bound;
    }
    return is_inside && sliding <= 1;
}

/* A pointwise convolution is a plain matmul, so its windows become strides. */
static void flatten_windows(sw_nest *nest)
{
    for (int w = 0; w < nest->window_count; w++)
        if (!is_only_a_stride(nest, w))
            return;
    for (int w = 0; w < nest->window_count; w++)
        for (int a = 0; a < nest->axis_count; a++)
            nest->axis[a].stride[nest->window[w].tensor] +=
                nest->axis[a].window_step[w] * nest->window[w].stride;
    nest->window_count = 0;
}

static bool has_buffer(const sw_routine_args *d, int buffer)
{
    bool has = false;
    for (int t = 0; t < SW_NEST_TENSORS; t++)
        has |= d->buffer[t] == buffer;
    return has;
}

/* Adds the tensors that the epilogue reads or writes once for each sum, so that the matmul can
 * prefetch them. */
static void add_epilogue_tensors(sw_routine_args *d, const sw_loops *loops)
{
    const sw_fusion_group *group = loops->group;
    const unsigned kept = ((1U << loops->count) - 1) & ~loops->reduced;
    int tensor = 2;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++)
        for (int i = 0; i < m->primitive->statement->ref_count && tensor < SW_NEST_TENSORS; i++)
            if (sw_ref_streams(loops, m, i, kept) &&
                !has_buffer(d, m->primitive->tensor[i]->buffer))
                add_tensor(d, loops, m, i, tensor++);
}

/* The operand that has the result's innermost loop becomes the right one, with the columns (N). */
sw_routine_args sw_describe_product(const sw_loops *loops, const sw_member *product)
{
    const sw_ref *ref = product->primitive->statement->ref;
    const unsigned has[] = {0, sw_loops_of(loops, product, sw_ref_depends(&ref[1])),
                            sw_loops_of(loops, product, sw_ref_depends(&ref[2]))};
    sw_routine_args d = start(loops);
    for (int loop = 0; loop < loops->count; loop++)
        d.run_loop = (loops->reduced | (has[1] & has[2])) >> loop & 1 ? d.run_loop : loop;
    int wide = has[1] >> d.run_loop & 1 ? 1 : 2, tall = 3 - wide;
    for (int loop = 0; loop < loops->count; loop++)
        d.nest.axis[loop].loop = loops->reduced >> loop & 1 ? SW_CONTRACT_DEPTH
                                 : !(has[tall] >> loop & 1) ? SW_CONTRACT_COLUMNS
                                 : has[wide] >> loop & 1    ? SW_CONTRACT_BATCH
                                                            : SW_CONTRACT_ROWS;
    add_tensor(&d, loops, product, tall, 0);
    add_tensor(&d, loops, product, wide, 1);
    flatten_windows(&d.nest);
    add_epilogue_tensors(&d, loops);
    for (int loop = d.run_loop;
         loops->continuing >> loop & 1 && d.nest.axis[loop - 1].loop == SW_CONTRACT_COLUMNS; loop--)
        d.nest.joined_columns++;
    return d;
}

/* The far side is the result's; or, for a stack's gradient, that along which the stack runs. */
sw_routine_args sw_describe_grouped(const sw_loops *loops)
{
    enum { NEAR, STACK, FAR, EXPERT_NUMBERS };
    const sw_member *member = loops->group->member;
    const sw_ref *ref = member->primitive->statement->ref;
    const int stack = sw_stack_ref(member->primitive);
    const sw_dimensions matrix = sw_ref_dimensions(loops, member, &ref[stack]);
    const int innermost = matrix.count ? matrix.at[matrix.count - 1].loop : SW_NONE;
    const unsigned in_stack = sw_loops_of(loops, member, sw_ref_walks(&ref[stack])),
                   in_first = sw_loops_of(loops, member, sw_ref_walks(&ref[1]));
    const int far = stack ? 0 : innermost != SW_NONE && in_first >> innermost & 1 ? 1 : 2;
    const unsigned in_far = sw_loops_of(loops, member, sw_ref_walks(&ref[far]));
    sw_routine_args d = start(loops);
    for (int loop = 0; loop < loops->count; loop++)
        d.nest.axis[loop].loop = !(in_stack >> loop & 1) ? SW_GROUPED_CHOICES
                                 : in_far >> loop & 1    ? SW_GROUPED_FAR
                                                         : SW_GROUPED_NEAR;
    add_tensor(&d, loops, member, 3 - stack - far, NEAR);
    add_tensor(&d, loops, member, stack, STACK);
    add_tensor(&d, loops, member, far, FAR);
    add_tensor(&d, loops, member, 3, EXPERT_NUMBERS);
    d.nest.window_count = 0;
    d.nest.window[0].bound = 1;
    for (int i = 0; i < matrix.count; i++)
        d.nest.window[0].bound *= matrix.at[i].loop == SW_NONE ? matrix.at[i].extent : 1;
    return d;
}

sw_span sw_member_span(const sw_member *member, int device)
{
    const sw_holding held = sw_member_holding(member, device);
    sw_span span = {held.count};
    for (int i = 0; i < held.count; i++) {
        span.digit[i].stride = held.range[i].digit.stride;
        span.digit[i].extent = held.range[i].digit.extent;
        span.digit[i].first = held.range[i].first;
        span.digit[i].count = held.range[i].end - held.range[i].first;
    }
    return span;
}
