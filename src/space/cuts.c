/* Chooses where a pipeline's chunks begin, to balance their time. */
#include "space/cuts.h"

#include <math.h>

/* A cut must be the narrowest within this many operators: half a transformer layer has about
 * eight. */
enum { CUT_WINDOW = 8, BISECTIONS = 60 };

static int runs_within(const double *sums, int count, double most)
{
    int runs = 1;
    for (int first = 0, end = 1; end <= count; end++)
        if (sums[end] - sums[first] > most) {
            if (sums[end] - sums[end - 1] > most)
                return count + 1;
            first = end - 1;
            runs++;
        }
    return runs;
}

int *sw_partition(sw_arena *arena, const double *loads, int count, int parts)
{
    const size_t row = (size_t)count + 1;
    double *sums = SW_NEW(arena, double, row), too_little = 0;
    for (int i = 0; i < count; i++)
        sums[i + 1] = sums[i] + loads[i];
    double most = sums[count];
    for (int i = 0; i < BISECTIONS; i++) {
        double middle = (too_little + most) / 2;
        *(runs_within(sums, count, middle) <= parts ? &most : &too_little) = middle;
    }
    /* By part and end: the least sum of squares up to there, and where that part begins. */
    double *squares = SW_NEW(arena, double, (size_t)(parts + 1) * row);
    int *begin = SW_NEW(arena, int, (size_t)(parts + 1) * row), *ends = SW_NEW(arena, int, parts);
    for (size_t at = 1; at < (size_t)(parts + 1) * row; at++) {
        const int end = (int)(at % row);
        squares[at] = INFINITY;
        for (int first = end - 1; at >= row && first >= 0 && sums[end] - sums[first] <= most;
             first--) {
            double total = squares[at - row - (size_t)(end - first)] +
                           (sums[end] - sums[first]) * (sums[end] - sums[first]);
            begin[at] = total < squares[at] ? first : begin[at];
            squares[at] = fmin(squares[at], total);
        }
    }
    for (int part = parts, end = count; part > 0; end = begin[(size_t)part-- * row + (size_t)end])
        ends[part - 1] = end;
    return ends;
}

/* By site: the bytes of results made before it and read from there on. */
static double *live_bytes(sw_arena *arena, const sw_strategy_graph *sgraph)
{
    double *bytes = SW_NEW(arena, double, sgraph->sites.count + 1);
    int *last_reader = SW_NEW(arena, int, sgraph->graph->nodes.count);
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        if (link->operand >= 0)
            last_reader[link->tensor->id] = SW_MAX(last_reader[link->tensor->id], link->to);
    SW_EACH_NODE (node, sgraph->graph->nodes)
        if (sgraph->info[node->id].split != SW_NONE && last_reader[node->id]) {
            double size = (double)sw_shape_elements(&node->shape) * sw_dtype_bytes(node->dtype);
            bytes[sgraph->info[node->id].split + 1] += size;
            bytes[last_reader[node->id] + 1] -= size;
        }
    for (int site = 0; site < sgraph->sites.count; site++)
        bytes[site + 1] += bytes[site];
    return bytes;
}

const int *sw_balance_chunks(sw_arena *arena, const sw_strategy_graph *sgraph,
                             const double *seconds, int chunks)
{
    const double *bytes = live_bytes(arena, sgraph);
    int *operators = SW_NEW(arena, int, sgraph->sites.count), count = 0;
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].is_operator)
            operators[count++] = site;
    for (int reach = SW_MIN(count / chunks / 2, CUT_WINDOW); reach >= 0; reach = reach ? 0 : -1) {
        int *starts = SW_NEW(arena, int, count + 1), blocks = 0;
        double *loads = SW_NEW(arena, double, count);
        for (int i = 0, site = 0; i < count; i++) {
            bool is_narrow = true;
            for (int near = SW_MAX(i - reach, 1); near <= SW_MIN(i + reach, count - 1); near++)
                is_narrow &= bytes[operators[i]] <= bytes[operators[near]];
            if (is_narrow || !i)
                starts[blocks++] = operators[i];
            for (; site <= operators[i]; site++)
                loads[blocks - 1] += seconds[site];
        }
        if (blocks < chunks)
            continue;
        int *ends = sw_partition(arena, loads, blocks, chunks);
        for (int chunk = 0; chunk < chunks; chunk++)
            ends[chunk] = starts[ends[chunk]];
        return ends;
    }
    return NULL;
}

const int *sw_balance_layers(sw_arena *arena, const sw_strategy_graph *sgraph,
                             const double *seconds, int chunks, const int *starts, int count)
{
    if (count < chunks)
        return NULL;
    double *loads = SW_NEW(arena, double, count);
    for (int site = 0, layer = 0; site < sgraph->sites.count; site++) {
        layer += layer + 1 < count && site == starts[layer + 1];
        loads[layer] += seconds[site];
    }
    int *ends = sw_partition(arena, loads, count, chunks);
    for (int chunk = 0; chunk < chunks - 1; chunk++)
        ends[chunk] = starts[ends[chunk]];
    return ends;
}

const int *sw_deal_layers(sw_arena *arena, const sw_strategy_graph *sgraph, int chunks)
{
    const int layers = sgraph->layers.count, ends = layers % chunks ? 1 : 0;
    if (!layers)
        return NULL;
    /* By layer, its first operator; and then the first operator after them all. */
    int *first = SW_NEW(arena, int, layers + 1), *starts = SW_NEW(arena, int, chunks),
        previous = sgraph->sites.count;
    for (int site = sgraph->sites.count - 1; site >= 0; site--) {
        const sw_site *at = &sgraph->sites.at[site];
        if (!at->is_operator)
            continue;
        previous = site;
        if (at->layer != SW_NONE || !first[layers - 1])
            first[at->layer == SW_NONE ? layers : at->layer] = site;
    }
    for (int chunk = 1; chunk < chunks; chunk++) {
        const int64_t slots = (int64_t)chunk * (layers + 2 * ends);
        const int start = first[SW_MIN(SW_MAX((slots + chunks / 2) / chunks - ends, 0), layers)];
        if (start <= previous)
            return NULL;
        previous = starts[chunk - 1] = start;
    }
    return starts;
}
