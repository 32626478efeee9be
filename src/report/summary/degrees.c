/* A sharding in the words of a recipe: its degrees of parallelism, and its stage of ZeRO.
 *
 * A plan splits each operator on its own, so these are the degrees of the greatest share of work.
 */
#include <math.h>
#include <string.h>

#include "base/map.h"
#include "report/summary/summary.h"

enum { DATA, SEQUENCE, EXPERT, TENSOR, WAYS };
static const char *const way_words[WAYS] = {"data", "sequence", "expert", "tensor"};

enum { PRODUCTS, ATTENTION, EXPERTS, KINDS };
static const char *const kind_words[KINDS] = {"products", "attention", "experts"};

/* Above this share of the work, the commonest way stands for all of it. */
#define NEARLY_ALL 0.9

/* How much of something is done in each of several ways. */
typedef struct {
    sw_map ways;
    SW_VEC(double) amounts;
    double total, most;
    const char *commonest;
} tally;

static void count_way(tally *t, sw_arena *arena, const char *way, double amount)
{
    t->ways.arena = arena;
    const int index = sw_map_add_name(&t->ways, way, NULL);
    if (index == t->amounts.count)
        SW_PUSH(arena, t->amounts, 0);
    t->total += amount;
    if ((t->amounts.at[index] += amount) > t->most) {
        t->most = t->amounts.at[index];
        t->commonest = way;
    }
}

/* The operands that are weights, as bits. */
static unsigned weights_of(const sw_node *node)
{
    unsigned weights = 0;
    for (int i = 0; i < node->input_count; i++)
        weights |= node->input[i]->kind == SW_PARAMETER ? SW_OPERAND(i) : 0;
    return weights;
}

/* A cut of the result's rows is between samples as far as they go, and then within each. */
static void add_cut(double degrees[WAYS], const sw_node *node, const sw_cut *cut, int64_t batch)
{
    const unsigned users = sw_rule_users(&node->rule, cut->dim);
    if (cut->dim == sw_node_experts(node)) {
        degrees[EXPERT] *= cut->axis.size;
        return;
    }
    if (!(users & SW_OPERAND(SW_OUTPUT)) || (users & weights_of(node))) {
        degrees[TENSOR] *= cut->axis.size;
        return;
    }
    const double sample = (double)sw_shape_elements(&node->shape) / (double)batch,
                 span = (double)(sw_access_digit(&node->rule, SW_OUTPUT, cut->dim).stride *
                                 sw_digit_top(cut->digit)),
                 samples = fmin(fmax(floor(span / sample), 1), cut->axis.size);
    const bool is_of_heads = node->op->kind == SW_OP_ATTENTION &&
                             node->rule.factor[cut->dim].loop != node->op->ring.rows;
    degrees[DATA] *= samples;
    degrees[is_of_heads ? TENSOR : SEQUENCE] *= ceil(cut->axis.size / samples);
}

static const char *degree_words(sw_arena *arena, const sw_sharding *sharding, int site)
{
    const sw_layout *split = sharding->choice[site].layout;
    double degrees[WAYS] = {1, 1, 1, 1};
    sw_strings parts = {0};
    SW_EACH_CUT (cut, split)
        if (!cut->combiner)
            add_cut(degrees, sharding->sgraph->sites.at[site].node, cut,
                    sw_graph_batch(sharding->sgraph->graph));
    for (int way = 0; way < WAYS; way++)
        if (degrees[way] > 1)
            SW_PUSH(arena, parts,
                    sw_format(arena, "%s %.0f%s", way_words[way], degrees[way],
                              way == SEQUENCE && split->is_ring ? " in a ring" : ""));
    return sw_join(arena, &parts, " x ");
}

static int pieces(const sw_layout *layout)
{
    const sw_layout whole = sw_layout_completed(layout);
    const sw_group group = sw_layout_group(&whole);
    return sw_group_size(&group);
}

/* What is cut more finely than the weight that its reader multiplies with. */
static const char *zero_words(const sw_sharding *sharding, const sw_link *link)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const sw_choice *stored = &sharding->choice[link->from];
    const sw_layout read = sw_split_value(sgraph->sites.at[link->to].node, link->operand,
                                          sharding->choice[link->to].layout);
    if (pieces(stored->layout) > pieces(&read))
        return sgraph->graph->loss ? "ZeRO-3 (FSDP)" : "weights gathered as they are used";
    if (!stored->optimizer || pieces(stored->optimizer) <= pieces(&read))
        return "";
    return pieces(stored->gradient) > pieces(&read) ? "ZeRO-2" : "ZeRO-1";
}

static const char *share_words(sw_arena *arena, const tally *t, const char *what)
{
    return t->most >= NEARLY_ALL * t->total
               ? ""
               : sw_format(arena, " in %.0f%% of the %s", 100 * t->most / t->total, what);
}

static void write_zero(sw_text *out, const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    tally stages = {0};
    for (const sw_link *at = sgraph->links.at; at < sgraph->links.at + sgraph->links.count; at++)
        if (at->tensor->kind == SW_PARAMETER && at->operand >= 0)
            count_way(&stages, out->arena, zero_words(sharding, at),
                      (double)sw_shape_elements(&at->tensor->shape));
    if (stages.commonest && *stages.commonest)
        sw_text_add(out, ", with %s%s", stages.commonest,
                    share_words(out->arena, &stages, "weights"));
}

static int kind_of(const sw_node *node)
{
    return node->op->kind == SW_OP_ATTENTION                      ? ATTENTION
           : sw_node_experts(node) != SW_NO_FACTOR                ? EXPERTS
           : node->op->unit == SW_MATRIX_UNIT && weights_of(node) ? PRODUCTS
                                                                  : KINDS;
}

/* Attention's tensor parallelism is by its heads, whatever the products around it do. */
static const char *own_words(sw_arena *arena, int kind, const char *way)
{
    const char *tensor = kind == ATTENTION ? strstr(way, way_words[TENSOR]) : NULL;
    return tensor ? sw_format(arena, "%.*sheads%s", (int)(tensor - way), way,
                              tensor + strlen(way_words[TENSOR]))
           : *way ? way
                  : "not split";
}

void sw_write_degrees(sw_text *out, const sw_plan *plan)
{
    sw_arena *arena = out->arena;
    const sw_sharding *sharding = &plan->sharding;
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const int stages = sw_pipeline_stages(&sharding->pipeline);
    tally work[KINDS] = {0};
    sw_strings parts = {0};
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_node *node = sgraph->sites.at[site].node;
        if (sgraph->sites.at[site].is_operator && kind_of(node) != KINDS)
            count_way(&work[kind_of(node)], arena, degree_words(arena, sharding, site),
                      sw_node_flops(node));
    }
    const char *main_way = work[PRODUCTS].commonest ? work[PRODUCTS].commonest : "";
    if (stages > 1)
        SW_PUSH(arena, parts, sw_format(arena, "pipeline %d", stages));
    if (*main_way)
        SW_PUSH(arena, parts,
                sw_format(arena, "%s%s", main_way, share_words(arena, &work[PRODUCTS], "work")));
    sw_text_add(out, "On %s: %s", sw_cluster_text(arena, &plan->cluster),
                parts.count                         ? sw_join(arena, &parts, " x ")
                : sw_sharding_devices(sharding) > 1 ? "split as the layouts below say"
                                                    : "nothing to split");
    write_zero(out, sharding);
    sw_text_add(out, "\n");
    for (int kind = ATTENTION; kind < KINDS; kind++)
        if (work[kind].commonest && strcmp(work[kind].commonest, main_way) != 0)
            sw_text_add(out, "In %s: %s%s\n", kind_words[kind],
                        own_words(arena, kind, work[kind].commonest),
                        share_words(arena, &work[kind], "work"));
}
