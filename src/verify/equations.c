#include "verify/equations.h"

/* A whole factor this small may be a count that its operator relies on, such as a pair's halves. */
enum { LARGEST_COUNT = SW_MAX_INPUTS };

/* Norms of shorter rows are ill-conditioned. Other factors exceed 2, to differ from the mesh's
 * axes. */
enum { SHORTEST_ROW = 8, SHORTEST_FACTOR = 3, ENOUGH_DEVICES = 8, MOST_NUDGES = 8 };

typedef struct {
    sw_size *size;
    int64_t least;
} floor_size;

typedef struct {
    sw_arena *arena;
    sw_plan_sizes sizes;
    unsigned concessions;
    SW_VEC(floor_size) floors, sorted; /* the second must be met */
    sw_sizes axes, ranges, tables;
    SW_VEC(sw_cut_sizes) uneven;
} system_of_sizes;

/* Whether sizes other than the kept ones are tied to the node's attributes or to each other, and
 * not by products: as in a window or a slice. */
static bool computes_positions(const sw_node *node)
{
    for (int f = 0; f < node->rule.count; f++) {
        const int32_t role = node->rule.factor[f].role;
        if (role == SW_WINDOW || role == SW_PIECES ||
            (role == SW_WHOLE && sw_rule_users(&node->rule, f) == SW_OPERAND(SW_OUTPUT)))
            return true;
    }
    return node->op->reach != NULL;
}

static bool is_in_row(const sw_node *node, int factor)
{
    return node->op->statistics && !sw_op_routes_statistics(node->op) &&
           !sw_access_has(&node->rule.operand[SW_STATISTICS], factor);
}

/* Indices pick from the indexed factors; or, for a loss, from the row. */
static void relate_bounds(system_of_sizes *s, const sw_node *node, sw_node_sizes *own)
{
    sw_size *picked[SW_MAX_RANK];
    int count = 0, bounds = 0;
    for (; bounds < SW_MAX_INPUTS && node->attributes.bound[bounds]; bounds++)
        own->bound[bounds] = sw_size_new(s->arena, node->attributes.bound[bounds]);
    for (int f = 0; f < node->rule.count; f++)
        if (node->rule.factor[f].role == SW_INDEXED || is_in_row(node, f))
            picked[count++] = own->factor[f];
    sw_sizes_equate(s->arena, own->bound, bounds, picked, count);
    for (int i = 0; i < bounds && node->input[1]->kind != SW_INPUT; i++)
        if (s->concessions & SW_KEEP_TABLES)
            sw_size_pin(own->bound[i]);
        else

            SW_PUSH(s->arena, s->tables, own->bound[i]);
}

/* A sort keeps the number of its results, and enough elements to choose them from. Those may then
 * be fewer, as they must for a router over hundreds of experts. */
static void relate_sort(system_of_sizes *s, const sw_node *node, const sw_node_sizes *own)
{
    sw_size *sorted[SW_MAX_RANK];
    int count = 0;
    int64_t elements = 1, results = 1;
    for (int f = 0; f < node->rule.count; f++) {
        const unsigned users = sw_rule_users(&node->rule, f);
        if (users == SW_OPERAND(SW_OUTPUT) && node->rule.factor[f].role == SW_WHOLE) {
            sw_size_pin(own->factor[f]);
            results *= own->factor[f]->value;
        } else if (node->rule.factor[f].role == SW_WHOLE) {
            sorted[count++] = own->factor[f];
            elements *= own->factor[f]->value;
        }
    }
    sw_size *all = sw_size_new(s->arena, elements);
    sw_sizes_equate(s->arena, &all, 1, sorted, count);
    SW_PUSH(s->arena, s->ranges, all);
    SW_PUSH(s->arena, s->sorted, (floor_size){all, results + 1});
}

static void relate_operator(system_of_sizes *s, const sw_node *node, sw_node_sizes *of)
{
    const sw_rule *rule = &node->rule;
    const bool is_rigid = computes_positions(node);
    sw_node_sizes *own = &of[node->id];
    for (int f = 0; f < rule->count; f++) {
        const sw_factor *factor = &rule->factor[f];
        own->factor[f] = sw_size_new(s->arena, factor->size);
        if (factor->slides || (factor->role >= SW_WHOLE && node->op->kind != SW_OP_SORT &&
                               (is_rigid || factor->size <= LARGEST_COUNT)))
            sw_size_pin(own->factor[f]);
        if (factor->role != SW_KEPT &&
            !sw_dtype_is_float(node->dtype)) /* as an argmax's or a sort's */
            SW_PUSH(s->arena, s->ranges, own->factor[f]);
        SW_PUSH(s->arena, s->floors,
                (floor_size){own->factor[f], is_in_row(node, f) ? SHORTEST_ROW : SHORTEST_FACTOR});
    }
    for (int i = 0; i <= node->input_count; i++) {
        const int operand = i < node->input_count ? i : SW_OUTPUT;
        const sw_node *tensor = sw_operand_node(node, operand);
        sw_size *factors[SW_MAX_RANK];
        for (int k = 0; k < rule->operand[operand].count; k++)
            factors[k] = own->factor[rule->operand[operand].factor[k]];
        sw_sizes_equate(s->arena, of[tensor->id].dim, tensor->shape.rank, factors,
                        rule->operand[operand].count);
    }
    relate_bounds(s, node, own);
    if (node->op->kind == SW_OP_SORT)
        relate_sort(s, node, own);
}

static void equate(const system_of_sizes *s, sw_size *a, sw_size *b)
{
    sw_sizes_equate(s->arena, &a, 1, &b, 1);
}

static void relate_to_whole(system_of_sizes *s, const sw_node *node, sw_node_sizes *own)
{
    sw_size *const *whole = s->sizes.whole[node->whole->id].dim;
    for (int d = 0; d < node->shape.rank; d++) {
        if (!node->batch.axis.size || d != node->batch.dim) {
            equate(s, own->dim[d], whole[d]);
            continue;
        }
        own->batch = sw_size_carve(s->arena, whole[d], node->batch.digit);
        equate(s, own->batch.extent, s->sizes.microbatches);
        sw_sizes_equate(s->arena, &own->dim[d], 1,
                        (sw_size *[]){own->batch.above, own->batch.stride}, 2);
    }
}

/* Whether the node may be a range, as of positions, computed or written out. */
static bool may_count(const sw_node *node)
{
    return node->op ? !node->input_count
                    : node->kind == SW_CONSTANT && !sw_dtype_is_float(node->dtype) &&
                          !node->data.uniform;
}

static sw_node_sizes *relate_graph(system_of_sizes *s, const sw_graph *graph)
{
    sw_node_sizes *of = SW_NEW(s->arena, sw_node_sizes, graph->nodes.count);
    SW_EACH_NODE (node, graph->nodes) {
        for (int d = 0; d < node->shape.rank; d++)
            of[node->id].dim[d] = sw_size_new(s->arena, node->shape.dim[d]);
        for (int d = 0; d < node->shape.rank && may_count(node); d++)
            SW_PUSH(s->arena, s->ranges, of[node->id].dim[d]);
        if (node->whole && s->sizes.whole)

            relate_to_whole(s, node, &of[node->id]);
        if (node->op)
            relate_operator(s, node, of);
    }
    SW_EACH_NODE (node, graph->nodes)
        for (int d = 0; d < 2 && node->tie; d++)
            equate(s, of[node->id].dim[d], of[node->tie->id].dim[1 - d]);
    return of;
}

static sw_carving carve_axis(system_of_sizes *s, sw_axis axis)
{
    const sw_carving carved =
        sw_size_carve(s->arena, s->sizes.devices, (sw_digit){axis.step, axis.size});
    SW_PUSH(s->arena, s->axes, carved.extent);
    return carved;
}

/* A cut that divides has a digit as large as its axis, so the two are one unknown. */
static const sw_cut_sizes *relate_layout(system_of_sizes *s, const sw_layout *layout,
                                         sw_size *const *dims, bool stays_even)
{
    sw_cut_sizes *cuts = SW_NEW(s->arena, sw_cut_sizes, layout ? layout->count : 0);
    for (int i = 0; layout && i < layout->count; i++) {
        const sw_cut *cut = &layout->cut[i];
        cuts[i].axis = carve_axis(s, cut->axis);
        if (cut->combiner)
            continue;
        cuts[i].digit = sw_size_carve(s->arena, dims[cut->dim], cut->digit);
        if (!sw_cut_is_even(cut))
            SW_PUSH(s->arena, s->uneven, cuts[i]);
        else if (stays_even)
            equate(s, cuts[i].digit.extent, cuts[i].axis.extent);
    }
    return cuts;
}

static void make_smallest(const system_of_sizes *s, sw_size *size)
{
    const sw_sizes atoms = sw_size_atoms(s->arena, size);
    for (int i = 0; i < atoms.count; i++)
        if (!atoms.at[i]->is_pinned)
            atoms.at[i]->shrunken = 2 + atoms.at[i]->value % 2;
}

static bool has_vanished(const sw_size *size)
{
    return size->value > 1 && sw_size_shrunken(size) == 1;
}

/* A part of an axis that no cut or factor has to itself can go. */
static void drop_devices(const system_of_sizes *s)
{
    const sw_sizes atoms = sw_size_atoms(s->arena, s->sizes.devices);
    for (int i = 0; i < atoms.count && sw_size_shrunken(s->sizes.devices) > ENOUGH_DEVICES; i++) {
        const int64_t before = atoms.at[i]->shrunken;
        bool is_needed = atoms.at[i]->is_pinned;
        atoms.at[i]->shrunken = 1;
        for (int j = 0; j < s->axes.count && !is_needed; j++)
            is_needed = has_vanished(s->axes.at[j]);
        for (int j = 0; j < s->floors.count && !is_needed; j++)
            is_needed = has_vanished(s->floors.at[j].size);
        atoms.at[i]->shrunken = is_needed ? before : 1;
    }
}

static void raise_to(sw_size *size, int64_t least)
{
    while (sw_size_shrunken(size) < least && sw_size_grow(size))
        continue;
}

static bool divides(const sw_cut_sizes *cut)
{
    return sw_size_shrunken(cut->digit.extent) % sw_size_shrunken(cut->axis.extent) == 0;
}

/* Moves each free atom of a cut that now divides off the factors that it shares with the axis. */
static void nudge(const system_of_sizes *s, const sw_cut_sizes *cut)
{
    const sw_sizes atoms = sw_size_atoms(s->arena, cut->digit.extent);
    for (int i = 0; i < atoms.count && divides(cut); i++)
        if (sw_gcd(atoms.at[i]->shrunken, sw_size_shrunken(cut->axis.extent)) > 1)
            sw_size_grow(atoms.at[i]);
}

/* A table still holds each range that it held. */
static void lengthen_table(const system_of_sizes *s, sw_size *table)
{
    for (int i = 0; i < s->ranges.count; i++)
        if (s->ranges.at[i]->value <= table->value)
            raise_to(table, sw_size_shrunken(s->ranges.at[i]));
}

static void choose_values(const system_of_sizes *s, const sw_graph *whole, int microbatches)
{

    SW_EACH_NODE (node, whole->nodes)
        for (int d = 0; d < node->shape.rank; d++)
            make_smallest(s, s->sizes.whole[node->id].dim[d]);
    make_smallest(s, s->sizes.devices);
    drop_devices(s);
    for (int i = 0; i < s->sorted.count; i++)
        raise_to(s->sorted.at[i].size, s->sorted.at[i].least);

    for (const sw_cut_sizes *cut = s->uneven.at; cut < s->uneven.at + s->uneven.count; cut++)
        while (divides(cut) && sw_size_shrunken(cut->digit.extent) == cut->digit.extent->value &&
               sw_size_grow(cut->axis.extent))
            continue; /* the factor cannot grow, so the axis does */
    sw_size_pin(s->sizes.devices);
    raise_to(s->sizes.microbatches, microbatches);
    sw_size_pin(s->sizes.microbatches);
    for (int i = 0; i < s->floors.count; i++)
        raise_to(s->floors.at[i].size, s->floors.at[i].least);
    for (int round = 0; round < MOST_NUDGES; round++) {
        for (int i = 0; i < s->uneven.count; i++)
            nudge(s, &s->uneven.at[i]);

        for (int i = 0; i < s->tables.count; i++)
            lengthen_table(s, s->tables.at[i]);
    }
}

sw_plan_sizes sw_plan_sizes_solve(sw_arena *arena, const sw_sharding *sharding, int microbatches,
                                  unsigned concessions)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const sw_graph *graph = sgraph->graph, *whole = graph->whole ? graph->whole : graph;
    system_of_sizes s = {arena, .concessions = concessions};
    s.sizes.devices = sw_size_new(arena, sw_mesh_devices(&sharding->mesh));
    s.sizes.microbatches = sw_size_new(arena, sw_graph_microbatches(graph));
    s.sizes.whole = relate_graph(&s, whole);
    s.sizes.micro = graph->whole ? relate_graph(&s, graph) : s.sizes.whole;
    s.sizes.choice = sw_alloc(arena, (size_t)sgraph->sites.count, sizeof *s.sizes.choice);
    for (int i = 0; i < sharding->mesh.count; i++)
        s.sizes.mesh[i] = carve_axis(&s, sw_mesh_axis(&sharding->mesh, i));
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_choice *choice = &sharding->choice[site];
        const sw_layout *layouts[] = {choice->layout, choice->gradient, choice->optimizer};
        const sw_site *at = &sgraph->sites.at[site];
        sw_node_sizes *own = &s.sizes.micro[at->node->id];
        if (choice->layout->is_ring)
            equate(&s, own->factor[sw_ring_rows(at->node)], own->factor[sw_ring_keys(at->node)]);
        for (int i = 0; i < SW_COUNT(layouts); i++)
            s.sizes.choice[site][i] =
                relate_layout(&s, layouts[i], at->is_operator ? own->factor : own->dim,
                              at->node->kind != SW_PARAMETER || !(concessions & SW_FREE_STORAGE));
    }
    choose_values(&s, whole, microbatches);
    return s.sizes;
}
