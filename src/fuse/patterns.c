/* The fusion patterns, in the order in which they run. Each visits every group once, and greedily
 * merges the neighbour that saves the most bytes, for as long as it can. */
#include "fuse/merge.h"

enum { MOST_PROLOGUE = 20, CHEAP_FLOPS = 4 };

#define CLASS(name) (1U << SW_CLASS_##name)
#define MAPS (CLASS(ELEMENTWISE) | CLASS(BROADCAST))
#define COMBINING (CLASS(REDUCE) | CLASS(SCATTER))

typedef enum {
    ANY_EDGE = 0,
    INJECTIVE = 1,   /* the producer has a value for each point of its reader */
    SOLE_READER = 2, /* nothing else reads the producer */
    HAS_DEPTH_FORM = 4,
} condition;

typedef struct {
    const char *name;
    unsigned own, others; /* bit sets of classes: the visited group's, and its neighbours' */
    unsigned relations, conditions;
    int most_members; /* of the producer; 0 for no limit */
    void (*apply)(sw_fusion_graph *graph, sw_fusion_group *group,
                  int self); /* NULL for a greedy merge */
} pattern;

static void remove_alias(sw_fusion_graph *graph, sw_fusion_group *group, int self);
static void set_apart(sw_fusion_graph *graph, sw_fusion_group *group, int self);
static void fuse_into_all_readers(sw_fusion_graph *graph, sw_fusion_group *group, int self);
static void duplicate(sw_fusion_graph *graph, sw_fusion_group *group, int self);

enum { VIRTUAL_PATTERN, GROUPED_PATTERN, FIRST_MERGING_PATTERN };

/* Extents are arguments of a kernel, so the dynamic forms do not ask whether two are equal. */
static const pattern patterns[] = {
    [VIRTUAL_PATTERN] = {"virtual", CLASS(VIRTUAL), .apply = remove_alias},
    [GROUPED_PATTERN] = {"grouped product", ~CLASS(ROUTINE), .apply = set_apart},
    {"reshape", CLASS(RESHAPE), CLASS(RESHAPE) | MAPS, SW_PRODUCERS | SW_READERS},
    {"elementwise forward", CLASS(ELEMENTWISE), CLASS(ELEMENTWISE), SW_PRODUCERS,
     HAS_DEPTH_FORM | INJECTIVE},
    {"broadcast forward", MAPS, MAPS, SW_PRODUCERS, HAS_DEPTH_FORM | INJECTIVE},
    {"dynamic broadcast forward", MAPS, MAPS, SW_PRODUCERS, HAS_DEPTH_FORM},
    {"matmul epilogue", CLASS(CONTRACT), MAPS, SW_READERS},
    {"reduce forward", COMBINING, MAPS, SW_PRODUCERS, HAS_DEPTH_FORM | INJECTIVE | SOLE_READER,
     MOST_PROLOGUE},
    {"dynamic reduce forward", COMBINING, MAPS, SW_PRODUCERS, HAS_DEPTH_FORM | SOLE_READER,
     MOST_PROLOGUE},
    {"broadcast backward", MAPS, MAPS | CLASS(REDUCE), .most_members = MOST_PROLOGUE,
     .apply = fuse_into_all_readers},
    {"reduce epilogue", CLASS(REDUCE), MAPS | CLASS(REDUCE), SW_READERS},
    {"shared prologue", CLASS(REDUCE), MAPS, SW_PRODUCERS, ANY_EDGE, MOST_PROLOGUE},
    {"siblings", MAPS | CLASS(REDUCE), MAPS | CLASS(REDUCE), SW_SIBLINGS},
    {"isolated reshape", CLASS(RESHAPE), COMBINING | CLASS(CONTRACT), SW_PRODUCERS | SW_READERS},
    {"duplicate", MAPS, MAPS | COMBINING | CLASS(CONTRACT), .apply = duplicate},
};

const char *sw_pattern_name(int index)
{
    return index < SW_COUNT(patterns) ? patterns[index].name : NULL;
}

/* Removes an alias: its readers read its source instead, and nothing is left to run. */
static void remove_alias(sw_fusion_graph *graph, sw_fusion_group *group, int self)
{
    sw_fusion_tensor *alias = group->member->primitive->tensor[0],
                     *source = group->member->primitive->tensor[1];
    (void)self;
    if (group->member->primitive->frame->is_library)
        return;
    alias->same = source;
    source->is_live_out |= alias->is_live_out;
    group->merged_into = source->producer;
    for (int r = 0; r < alias->readers.count; r++) {
        sw_fusion_group *reader = alias->readers.at[r];
        SW_PUSH(graph->arena, source->readers, reader);
        for (int i = 0; reader->member_count && i < reader->member->primitive->statement->ref_count;
             i++)
            if (reader->member->primitive->tensor[i] == alias)
                reader->member->primitive->tensor[i] = source;
    }
}

static void set_apart(sw_fusion_graph *graph, sw_fusion_group *group, int self)
{
    (void)graph, (void)self;
    if (sw_stack_ref(group->member->primitive) != SW_NONE)
        group->class = SW_CLASS_GROUPED;
}

static double points_of(const sw_fusion_group *group)
{
    double points = 1;
    for (int axis = 0; axis < group->axis_count; axis++)
        points *= (double)group->size[axis];
    return points;
}

static bool qualifies(const pattern *p, const sw_fusion_group *producer,
                      const sw_fusion_group *reader)
{
    return !(p->most_members && producer->member_count > p->most_members) &&
           !(p->conditions & INJECTIVE && points_of(producer) != points_of(reader)) &&
           !(p->conditions & SOLE_READER &&
             sw_fusion_group_neighbours(producer, SW_READERS).count > 1);
}

static bool is_one_to_one(const sw_fusion_group *producer, const sw_fusion_group *reader)
{
    return sw_fusion_group_neighbours(reader, SW_PRODUCERS).count == 1 &&
           sw_fusion_group_neighbours(producer, SW_READERS).count == 1;
}

static bool try_pair(sw_merger *merger, sw_fusion_group *group, sw_fusion_group *other)
{
    bool is_first = group->position < other->position;
    return sw_merger_try(merger, is_first ? group : other, is_first ? &other : &group, 1) &&
           !sw_candidate_repeats_work(&merger->candidate);
}

/* Merges the neighbour that saves the most bytes, and returns the merged group, or NULL. The depth
 * form of a pattern takes only a producer and a reader that have no other reader and producer. */
static sw_fusion_group *fuse_best_neighbour(sw_fusion_graph *graph, sw_fusion_group *group,
                                            int self, bool is_depth)
{
    const pattern *p = &patterns[self];
    sw_neighbours all = sw_fusion_group_neighbours(group, p->relations);
    sw_merger merger;
    int count = 0;
    for (int i = 0; i < all.count; i++) {
        const sw_fusion_group *first = all.at[i]->position < group->position ? all.at[i] : group,
                              *second = first == group ? all.at[i] : group;
        if (p->others >> all.at[i]->class & 1 && qualifies(p, first, second) &&
            (!is_depth || is_one_to_one(first, second)))
            all.at[count++] = all.at[i];
    }
    sw_fusion_group *best = count == 1 ? all.at[0] : NULL;
    double most_saved = 0;
    for (int i = 0; i < count && count > 1; i++) {
        double saved = try_pair(&merger, group, all.at[i]) ? sw_merger_bytes_saved(&merger) : -1;
        best = saved >= most_saved ? all.at[i] : best;
        most_saved = SW_MAX(most_saved, saved);
    }
    return best && try_pair(&merger, group, best) ? sw_merger_commit(graph->arena, &merger, self)
                                                  : NULL;
}

static bool all_readers_qualify(const pattern *p, const sw_fusion_group *group,
                                const sw_neighbours *readers)
{
    bool qualify = readers->is_complete && readers->count > 0;
    for (int i = 0; i < readers->count; i++)
        qualify = qualify && p->others >> readers->at[i]->class & 1 &&
                  sw_in_same_pass(group, readers->at[i]);
    for (int i = 0; i < group->member_count; i++)
        qualify = qualify && !(*group->member[i].primitive->tensor)->is_live_out;
    return qualify;
}

static void fuse_into_all_readers(sw_fusion_graph *graph, sw_fusion_group *group, int self)
{
    sw_neighbours readers = sw_fusion_group_neighbours(group, SW_READERS);
    sw_merger merger;
    if (group->member_count <= patterns[self].most_members &&
        all_readers_qualify(&patterns[self], group, &readers) &&
        sw_merger_try(&merger, group, readers.at, readers.count) &&
        !sw_candidate_repeats_work(&merger.candidate))
        sw_merger_commit(graph->arena, &merger, self);
}

static bool try_copy(sw_fusion_candidate *candidate, const sw_fusion_group *group,
                     const sw_fusion_group *reader)
{
    return sw_fusion_group_overlay(candidate, group, reader) &&
           sw_candidate_is_legal(candidate, (const sw_fusion_group *[]){reader, NULL}) &&
           !sw_candidate_repeats_work(candidate) &&
           (candidate->group.axis_count > group->axis_count ||
            group->member->primitive->statement->work <= CHEAP_FLOPS);
}

static double bytes_saved_by_copies(const sw_fusion_group *group, const sw_neighbours *readers)
{
    const sw_primitive *p = group->member->primitive;
    double saved = sw_nominal_bytes(*p->tensor);
    for (int i = 1; i < p->statement->ref_count; i++)
        saved -= p->tensor[i] ? (readers->count - 1) * sw_nominal_bytes(p->tensor[i]) : 0;
    for (int i = 0; i < readers->count; i++)
        saved += sw_bytes_reused(group, readers->at[i]);
    return saved;
}

/* A cheap statement with several readers is computed in each of them, if that moves fewer bytes. */
static void duplicate(sw_fusion_graph *graph, sw_fusion_group *group, int self)
{
    const sw_primitive *p = group->member->primitive;
    sw_neighbours readers = sw_fusion_group_neighbours(group, SW_READERS);
    sw_fusion_candidate candidate;
    if (group->member_count > 1 || readers.count < 2 ||
        !all_readers_qualify(&patterns[self], group, &readers))
        return;
    (*p->tensor)->is_duplicated = bytes_saved_by_copies(group, &readers) > 0;
    for (int i = 0; i < readers.count && (*p->tensor)->is_duplicated; i++)
        (*p->tensor)->is_duplicated = try_copy(&candidate, group, readers.at[i]);
    for (int r = 0; r < readers.count && (*p->tensor)->is_duplicated; r++) {
        try_copy(&candidate, group, readers.at[r]);
        candidate.member[0].pattern = self;
        sw_fusion_group_keep(readers.at[r], graph->arena, &candidate);
        group->merged_into = readers.at[0];
        for (int i = 1; i < p->statement->ref_count; i++)
            if (p->tensor[i])
                SW_PUSH(graph->arena, p->tensor[i]->readers, readers.at[r]);
    }
}

static void visit(sw_fusion_graph *graph, sw_fusion_group *group, int self, bool is_depth)
{
    const pattern *p = &patterns[self];
    if (p->apply)
        p->apply(graph, group, self);
    while (!p->apply && group && p->own >> group->class & 1)
        group = fuse_best_neighbour(graph, group, self, is_depth);
}

static void sweep(sw_fusion_graph *graph, int self, bool is_depth, int first, int end)
{
    for (int i = SW_MAX(first, 0); i < SW_MIN(end, graph->groups.count); i++)
        if (!graph->groups.at[i]->merged_into &&
            patterns[self].own >> graph->groups.at[i]->class & 1)
            visit(graph, graph->groups.at[i], self, is_depth);
}

/* Each pattern's sweep trails the one before it by a distance that no merge spans, so that a large
 * program passes through the cache once. */
void sw_merge_groups(sw_fusion_graph *graph, unsigned chosen)
{
    const int lag = SW_FARTHEST_MERGE + 1;
    for (int self = 0; self < FIRST_MERGING_PATTERN; self++) /* these need groups as they began */
        if (chosen >> self & 1)
            sweep(graph, self, false, 0, graph->groups.count);
    for (int front = 0; front < graph->groups.count + 2 * SW_COUNT(patterns) * lag; front += lag)
        for (int self = FIRST_MERGING_PATTERN, first = front; self < SW_COUNT(patterns); self++)
            for (int is_depth = (patterns[self].conditions & HAS_DEPTH_FORM) != 0;
                 is_depth >= 0 && chosen >> self & 1; is_depth--, first -= lag)
                sweep(graph, self, is_depth, first, first + lag);
}
