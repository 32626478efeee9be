#include "space/blocks.h"

/* A cut must be the narrowest within this many operators: half a transformer layer has about
 * eight. */
enum { CUT_WINDOW = 8 };

/* By node id: the last site that reads it; or 0. */
static int *find_last_readers(sw_arena *arena, const sw_strategy_graph *sgraph)
{
    int *last = SW_NEW(arena, int, sgraph->graph->nodes.count);
    for (const sw_link *link = sgraph->links.at; link < sgraph->links.at + sgraph->links.count;
         link++)
        if (link->operand >= 0)
            last[link->tensor->id] = SW_MAX(last[link->tensor->id], link->to);
    return last;
}

/* By site: the bytes of results made before it and read from there on. */
static double *live_bytes(sw_arena *arena, const sw_strategy_graph *sgraph)
{
    double *bytes = SW_NEW(arena, double, sgraph->sites.count + 1);
    const int *last_reader = find_last_readers(arena, sgraph);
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

sw_places sw_narrow_places(sw_arena *arena, const sw_strategy_graph *sgraph, int chunks)
{
    const double *bytes = live_bytes(arena, sgraph);
    int *operators = SW_NEW(arena, int, sgraph->sites.count + 1), count = 0, narrow = 0;
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sgraph->sites.at[site].is_operator)
            operators[count++] = site;
    const int reach = SW_MIN(count / chunks / 2, CUT_WINDOW);
    int *places = SW_NEW(arena, int, count);
    for (int i = 0; i < count; i++) {
        bool is_narrow = true;
        for (int near = SW_MAX(i - reach, 1); near <= SW_MIN(i + reach, count - 1); near++)
            is_narrow &= bytes[operators[i]] <= bytes[operators[near]];
        if (is_narrow || !i)
            places[narrow++] = operators[i];
    }
    return narrow >= chunks ? (sw_places){narrow, places}
                            : (sw_places){SW_MAX(count, 1), operators};
}

sw_places sw_places_with_cuts(sw_arena *arena, sw_places places, const sw_pipeline *pipeline)
{
    const int cuts = sw_pipeline_chunks(pipeline) - 1;
    int *sites = SW_NEW(arena, int, places.count + cuts), count = 0;
    for (int i = 0, cut = 0; i < places.count || cut < cuts;) {
        const bool is_cut =
            i == places.count || (cut < cuts && pipeline->starts[cut] < places.site[i]);
        const int site = is_cut ? pipeline->starts[cut++] : places.site[i++];
        if (!count || sites[count - 1] != site)
            sites[count++] = site;
    }
    return (sw_places){count, sites};
}

int *sw_ends_at(sw_arena *arena, const sw_places *places, const sw_pipeline *pipeline)
{
    const int chunks = sw_pipeline_chunks(pipeline);
    int *ends = SW_NEW(arena, int, chunks);
    for (int chunk = 0, block = 0; chunk < chunks; ends[chunk++] = block)
        while (block < places->count &&
               (chunk + 1 == chunks || places->site[block] < pipeline->starts[chunk]))
            block++;
    return ends;
}

const int *sw_starts_at(sw_arena *arena, const sw_places *places, const int *ends, int chunks)
{
    int *starts = SW_NEW(arena, int, chunks);
    for (int chunk = 0; chunk + 1 < chunks; chunk++)
        starts[chunk] = places->site[ends[chunk]];
    return starts;
}

/* The last choices that a class of sites or links was timed under. */
typedef struct {
    sw_choice ends[2];
    sw_load load;
    double result_bytes;
} memo;

typedef struct {
    sw_arena *arena;
    const sw_cluster *cluster;
    const sw_sharding *sharding;
    const sw_space *space;
    const int *block_of; /* by site */
    sw_blocks blocks;
} summer;

static bool is_same_choice(const sw_choice *a, const sw_choice *b)
{
    return a->layout == b->layout && a->gradient == b->gradient && a->optimizer == b->optimizer &&
           a->recompute == b->recompute && a->offload == b->offload &&
           a->is_chunked == b->is_chunked;
}

static double result_bytes(const sw_strategy_graph *sgraph, const sw_node *node,
                           const sw_choice *choice)
{
    const sw_link any = {node, sgraph->info[node->id].split};
    const sw_port made = sw_link_source(sgraph, &any, choice);
    return sw_shard_bytes(node, &made.value);
}

static void add_sites(summer *s, sw_arena *scratch)
{
    const sw_strategy_graph *sgraph = s->sharding->sgraph;
    memo *memos = SW_NEW(scratch, memo, s->space ? s->space->sites.sample.count : 1);
    const int *last_reader = find_last_readers(scratch, sgraph);
    double *change = SW_NEW(scratch, double, s->blocks.count + 1), live = 0;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_site *at = &sgraph->sites.at[site];
        const sw_choice *choice = &s->sharding->choice[site];
        memo *own = &memos[s->space ? s->space->sites.of[site] : 0];
        if (!s->space || !is_same_choice(own->ends, choice))
            *own = (memo){{*choice},
                          sw_site_load(s->cluster, sgraph, site, choice),
                          at->is_operator ? result_bytes(sgraph, at->node, choice) : 0};
        sw_add_load(&s->blocks.at[s->block_of[site]].load, &own->load, 1);
        if (last_reader[at->node->id]) {
            change[s->block_of[site] + 1] += own->result_bytes;
            change[s->block_of[last_reader[at->node->id]] + 1] -= own->result_bytes;
        }
    }
    for (int block = 0; block < s->blocks.count; block++)
        s->blocks.at[block].received = fmax(live += change[block], 0);
}

static void note_sharing(summer *s, const sw_link *link)
{
    const sw_choice *weight = &s->sharding->choice[link->from];
    const int owner = s->block_of[link->from], reader = s->block_of[link->to];
    const bool is_tie = link->operand == SW_TO_TIE;
    if (link->tensor->kind != SW_PARAMETER || owner == reader)
        return;
    const sw_layout *gradient = is_tie ? weight->optimizer : weight->gradient;
    SW_PUSH(s->arena, s->blocks.shared,
            (sw_shared_weight){owner, reader,
                               is_tie ? 0 : sw_shard_bytes(link->tensor, weight->layout),
                               gradient ? sw_shard_bytes(link->tensor, gradient) : 0});
}

/* A link's load goes to its consumer. */
static void add_links(summer *s, sw_arena *scratch)
{
    const sw_strategy_graph *sgraph = s->sharding->sgraph;
    memo *memos = SW_NEW(scratch, memo, s->space ? s->space->links.sample.count : 1);
    for (int number = 0; number < sgraph->links.count; number++) {
        const sw_link *link = &sgraph->links.at[number];
        const sw_choice *from = &s->sharding->choice[link->from],
                        *to = &s->sharding->choice[link->to];
        memo *own = &memos[s->space ? s->space->links.of[number] : 0];
        if (!s->space || !is_same_choice(own->ends, from) || !is_same_choice(own->ends + 1, to))
            *own = (memo){{*from, *to}, sw_link_load(s->cluster, sgraph, link, from, to)};
        sw_add_load(&s->blocks.at[s->block_of[link->to]].load, &own->load, 1);
        note_sharing(s, link);
    }
}

static sw_blocks sum_blocks(sw_arena *arena, const sw_cluster *cluster, const sw_sharding *sharding,
                            const sw_places *places, const sw_space *space)
{
    sw_arena *scratch = sw_arena_child(arena);
    const sw_pipeline cut_everywhere = {places->count, .starts = places->site + 1};
    summer s = {arena,
                cluster,
                sharding,
                space,
                sw_site_chunks(scratch, sharding->sgraph, &cut_everywhere),
                {places->count, SW_NEW(arena, sw_model_block, places->count)}};
    add_sites(&s, scratch);
    add_links(&s, scratch);
    sw_arena_free(scratch);
    return s.blocks;
}

static sw_pace total_of(const sw_blocks *blocks)
{
    sw_pace total = {0};
    for (int i = 0; i < blocks->count; i++) {
        total.work += sw_block_seconds(&blocks->at[i]);
        for (int kind = 0; kind < SW_WORK_KINDS; kind++)
            total.traffic += blocks->at[i].load.traffic[kind];
    }
    return total;
}

sw_blocks sw_blocks_make(sw_arena *arena, const sw_cluster *cluster, const sw_sharding *sharding,
                         const sw_places *places, const sw_space *space)
{
    const sw_pipeline *pipeline = &sharding->pipeline;
    const sw_cluster slowest = sw_stage_cluster(cluster, pipeline);
    sw_blocks blocks = sum_blocks(arena, &slowest, sharding, places, space);
    if (!cluster->parts)
        return blocks;
    const sw_pace base = total_of(&blocks);
    sw_pace *paces = SW_NEW(arena, sw_pace, sw_pipeline_stages(pipeline));
    for (int stage = 0; stage < sw_pipeline_stages(pipeline); stage++) {
        const sw_cluster *devices = sw_stage_devices(cluster, pipeline, stage);
        paces[stage] = stage ? paces[stage - 1] : (sw_pace){1, 1};
        if (devices == (stage ? sw_stage_devices(cluster, pipeline, stage - 1) : cluster))
            continue;
        sw_cluster own = *devices;
        own.network = sw_own_network(&cluster->network, pipeline, stage);
        const sw_blocks there =
            sum_blocks(arena, &own, sharding, &(sw_places){1, places->site}, space);
        const sw_pace total = total_of(&there);
        paces[stage] = (sw_pace){base.work > 0 ? total.work / base.work : 1,
                                 base.traffic > 0 ? total.traffic / base.traffic : 1};
    }
    blocks.paces = paces;
    return blocks;
}

sw_blocks sw_blocks_even(sw_arena *arena, const sw_blocks *blocks, int count, int stages)
{
    sw_blocks even = {count, SW_NEW(arena, sw_model_block, count)};
    sw_model_block share = {0};
    /* Cuts lie all along the model, so most cannot be at a narrow place near one end. */
    share.received = blocks->count > 1 ? INFINITY : 0;
    for (int i = 0; i < blocks->count; i++) {
        sw_add_load(&share.load, &blocks->at[i].load, 1.0 / count);
        if (i && 4 * i >= blocks->count && 4 * i <= 3 * blocks->count)
            share.received = fmin(share.received, blocks->at[i].received);
    }
    for (int i = 0; i < count; i++)
        even.at[i] = share;
    /* Each stage takes as long as the others if its share of the work suits its pace. */
    sw_pace *paces = blocks->paces ? SW_NEW(arena, sw_pace, stages) : NULL, mean = {0, INFINITY};
    for (int stage = 0; stage < stages && paces; stage++)
        mean = (sw_pace){mean.work + 1 / blocks->paces[stage].work / stages,
                         fmin(mean.traffic, blocks->paces[stage].traffic)};
    for (int stage = 0; stage < stages && paces; stage++)
        paces[stage] = (sw_pace){1 / mean.work, mean.traffic};
    even.paces = paces;
    return even;
}
