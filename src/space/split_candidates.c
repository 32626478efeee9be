#include "space/split_candidates.h"

#include "plan/sharding.h"

enum { MOST_MARKS = 32, MOST_PARTS = 4, MOST_SWEEPS = 8, MOST_STRIPES = 32 };

/* The `use` of a stripe's mark, which is offered beside the part that it lies in, not in its
 * place. */
enum { STRIPE = SW_AXIS_USES };

/* Marks are split candidates whose use is SW_SPLIT_BATCH or SW_SPLIT_WIDTH to say what they are, or
 * else SW_SPLIT_OTHER to say that they are worth offering. They spread from tensors to the factors
 * that walk them, and back. A tensor's are digits of its flat index. */
typedef struct {
    sw_arena *arena;
    sw_split_candidates *on_tensor, *on_factors; /* by node id */
    bool changed;
} marks;

static bool same_digit(sw_digit a, sw_digit b)
{
    return a.stride == b.stride && a.extent == b.extent;
}

static void mark(marks *m, sw_split_candidates *list, sw_split_candidate new_mark)
{
    for (const sw_split_candidate *old = list->at; old < list->at + list->count; old++)
        if (old->dim == new_mark.dim && old->use == new_mark.use &&
            (old->use == SW_SPLIT_OTHER ? same_digit(new_mark.digit, old->digit)
                                        : sw_digit_within(new_mark.digit, old->digit)))
            return;
    if (list->count < MOST_MARKS) {
        SW_PUSH(m->arena, *list, new_mark);
        m->changed = true;
    }
}

static sw_digit inside(sw_digit part, sw_digit whole)
{
    return (sw_digit){part.stride / whole.stride, part.extent};
}

static sw_digit outside(sw_digit part, sw_digit whole)
{
    return (sw_digit){part.stride * whole.stride, part.extent};
}

static void exchange(marks *m, const sw_node *node, int operand, int factor)
{
    sw_split_candidates *tensor = &m->on_tensor[sw_operand_node(node, operand)->id],
                        *own = &m->on_factors[node->id];
    sw_digit place = sw_access_digit(&node->rule, operand, factor);
    for (int i = 0; i < tensor->count; i++) {
        sw_split_candidate seen = tensor->at[i];
        if (sw_digit_within(seen.digit, place))
            mark(m, own, (sw_split_candidate){inside(seen.digit, place), factor, seen.use});
        else if (seen.use != SW_SPLIT_OTHER && sw_digit_within(place, seen.digit))
            mark(m, own, (sw_split_candidate){{1, place.extent}, factor, seen.use});
    }
    for (int i = 0; i < own->count; i++)
        if (own->at[i].dim == factor)
            mark(m, tensor,
                 (sw_split_candidate){outside(own->at[i].digit, place), 0, own->at[i].use});
}

static void spread(marks *m, const sw_node *node)
{
    for (int operand = 0; operand <= SW_OUTPUT && node->op; operand++)
        for (int i = 0; i < node->rule.operand[operand].count; i++)
            if (sw_rule_can_split(&node->rule, node->rule.operand[operand].factor[i]))
                exchange(m, node, operand, node->rule.operand[operand].factor[i]);
}

/* A stripe of a factor whose consecutive pieces would have unequal work, as in causal attention:
 * each stripe is sharded over all devices. For any other factor the extent is 0. */
static sw_split_candidate find_stripe(const sw_node *node, int factor)
{
    const int64_t size = node->rule.factor[factor].size;
    const sw_layout halves = {
        1, .cut = {sw_cut_of_factor(factor, (sw_digit){1, size}, (sw_axis){1, 2}, 0, 0)}};
    int64_t stripes = node->op->skew && node->op->skew(node, &halves) > 1 ? MOST_STRIPES : 1;
    while (stripes > 1 && (size % stripes || stripes * stripes > size))
        stripes--;
    return (sw_split_candidate){{1, stripes > 1 ? size / stripes : 0}, factor, STRIPE};
}

/* Offering stripes everywhere slows the search, so unless attention is much of the work, a plan
 * that wants them reshards before and after attention. */
static bool spreads_stripes(const sw_strategy_graph *sgraph)
{
    return 4 * sgraph->flops[SW_ATTENTION_UNIT] > sgraph->flops[SW_MATRIX_UNIT];
}

static void seed_stripes(marks *m, const sw_nodes *nodes)
{
    SW_EACH_NODE (node, *nodes)
        for (int f = 0; f < node->rule.count; f++)
            if (find_stripe(node, f).digit.extent)
                mark(m, &m->on_factors[node->id], find_stripe(node, f));
}

static void seed(marks *m, const sw_node *node)
{
    if (node->kind == SW_INPUT && node->shape.rank && node->shape.dim[0] > 1) {
        sw_digit batch = {sw_shape_span(&node->shape, 1, node->shape.rank), node->shape.dim[0]};
        mark(m, &m->on_tensor[node->id], (sw_split_candidate){batch, 0, SW_SPLIT_BATCH});
        mark(m, &m->on_tensor[node->id], (sw_split_candidate){batch, 0, SW_SPLIT_OTHER});
    }
    for (int f = 0; f < node->rule.count; f++) {
        sw_split_candidate whole = {{1, node->rule.factor[f].size}, f, SW_SPLIT_OTHER};
        bool is_heavy = node->op->unit != SW_VECTOR_UNIT;
        if (is_heavy && sw_rule_can_split(&node->rule, f))
            mark(m, &m->on_factors[node->id], whole);
        whole.use = SW_SPLIT_WIDTH;
        for (int i = 0;
             i < node->input_count && (is_heavy || node->rule.factor[f].role == SW_INDEXED); i++)
            if (node->input[i]->kind == SW_PARAMETER && sw_access_has(&node->rule.operand[i], f))
                mark(m, &m->on_factors[node->id], whole);
    }
}

static sw_axis_use use_of(const sw_split_candidates *known, int factor, sw_digit digit)
{
    sw_axis_use use = SW_SPLIT_OTHER;
    for (const sw_split_candidate *at = known->at; at < known->at + known->count; at++)
        if (at->dim == factor && sw_digit_within(digit, at->digit))
            use = SW_MIN(use, (sw_axis_use)at->use);
    return use;
}

static bool is_smallest_part(const sw_split_candidates *known, const sw_split_candidate *part)
{
    for (const sw_split_candidate *at = known->at; at < known->at + known->count; at++)
        if (at != part && at->dim == part->dim && at->use == SW_SPLIT_OTHER &&
            sw_digit_within(at->digit, part->digit))
            return false;
    return true;
}

/* Inserts a candidate in sorted order, so that equal layers have equal lists. */
static void offer(sw_arena *arena, sw_split_candidates *list, sw_split_candidate candidate)
{
    int at = 0;
    for (; at < list->count; at++) {
        sw_split_candidate *old = &list->at[at];
        if (old->dim == candidate.dim && same_digit(old->digit, candidate.digit)) {
            old->use = SW_MIN(old->use, candidate.use);
            return;
        }
        if (old->dim != candidate.dim ? old->dim > candidate.dim
            : old->digit.extent != candidate.digit.extent
                ? old->digit.extent < candidate.digit.extent
                : old->digit.stride < candidate.digit.stride)
            break;
    }
    SW_PUSH(arena, *list, candidate);
    for (int i = list->count - 1; i > at; i--)
        list->at[i] = list->at[i - 1];
    list->at[at] = candidate;
}

static sw_split_candidates operator_candidates(sw_arena *arena, const sw_node *node,
                                               const sw_split_candidates *known)
{
    sw_split_candidates list = {0};
    for (int f = 0; f < node->rule.count; f++) {
        sw_digit whole = {1, node->rule.factor[f].size};
        int most = list.count + 1 + MOST_PARTS;
        if (!sw_rule_can_split(&node->rule, f))
            continue;
        offer(arena, &list, (sw_split_candidate){whole, f, (int32_t)use_of(known, f, whole)});
        for (const sw_split_candidate *at = known->at;
             at < known->at + known->count && list.count < most; at++)
            if (at->dim == f &&
                (at->use == STRIPE || (at->use == SW_SPLIT_OTHER && is_smallest_part(known, at))))
                offer(arena, &list,
                      (sw_split_candidate){at->digit, f, (int32_t)use_of(known, f, at->digit)});
    }
    return list;
}

static void offer_to_tensor(sw_arena *arena, sw_split_candidates *list, const sw_node *user,
                            int operand, const sw_split_candidates *offered)
{
    const sw_shape *shape = &sw_operand_node(user, operand)->shape;
    for (const sw_split_candidate *at = offered->at; at < offered->at + offered->count; at++) {
        if (!sw_access_has(&user->rule.operand[operand], at->dim))
            continue;
        sw_digit flat = outside(at->digit, sw_access_digit(&user->rule, operand, at->dim));
        for (int d = 0; d < shape->rank; d++) {
            sw_digit dimension = {sw_shape_span(shape, d + 1, shape->rank), shape->dim[d]};
            if (sw_digit_within(flat, dimension))
                offer(arena, list, (sw_split_candidate){inside(flat, dimension), d, at->use});
        }
    }
}

/* A parameter can be stored in shards that no consumer wants, as under FSDP. */
static void offer_largest_dimension(sw_arena *arena, sw_split_candidates *list,
                                    const sw_shape *shape)
{
    int largest = 0;
    for (int d = 0; d < shape->rank; d++)
        largest = shape->dim[d] > shape->dim[largest] ? d : largest;
    if (sw_shape_elements(shape) > 1)
        offer(arena, list, (sw_split_candidate){{1, shape->dim[largest]}, largest, SW_SPLIT_OTHER});
}

static marks find_marks(sw_arena *arena, const sw_strategy_graph *sgraph)
{
    const sw_nodes *nodes = &sgraph->graph->nodes;
    marks m = {arena, SW_NEW(arena, sw_split_candidates, nodes->count),
               SW_NEW(arena, sw_split_candidates, nodes->count)};
    SW_EACH_NODE (node, *nodes)
        seed(&m, node);
    if (spreads_stripes(sgraph))
        seed_stripes(&m, nodes);
    for (int sweep = 0; sweep < MOST_SWEEPS && m.changed; sweep++) {
        m.changed = false;
        /* Twice at each node, so that a mark crosses it whichever operand it came by. */
        for (int i = 0; i < 2 * nodes->count; i++)
            spread(&m, nodes->at[sweep % 2 ? nodes->count - 1 - i / 2 : i / 2]);
    }
    seed_stripes(&m, nodes);
    return m;
}

sw_split_candidates *sw_find_split_candidates(sw_arena *arena, const sw_strategy_graph *sgraph)
{
    sw_arena *scratch = sw_arena_child(arena);
    marks m = find_marks(scratch, sgraph);
    sw_split_candidates *lists = SW_NEW(arena, sw_split_candidates, sgraph->sites.count);
    for (int i = 0; i < sgraph->sites.count; i++) {
        const sw_node *node = sgraph->sites.at[i].node;
        if (sgraph->sites.at[i].is_operator)
            lists[i] = operator_candidates(arena, node, &m.on_factors[node->id]);
        else if (node->kind == SW_PARAMETER)
            offer_largest_dimension(arena, &lists[i], &node->shape);
    }
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        if (link->from_placed)
            offer_to_tensor(arena, &lists[link->from], sgraph->sites.at[link->to].node,
                            link->operand, &lists[link->to]);
        else if (link->operand == SW_TO_FANOUT)
            offer_to_tensor(arena, &lists[link->to], link->tensor, SW_OUTPUT, &lists[link->from]);
    sw_arena_free(scratch);
    return lists;
}
