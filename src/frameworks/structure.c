/* Finds a model's linear layers, embeddings and stack of layers, as frameworks see them. */
#include "frameworks/structure.h"

#include <string.h>

#include "base/map.h"
#include "passes/linears.h"

enum { ANY_TP_STYLE = (1 << SW_TP_STYLES) - 1 };

typedef SW_VEC(const sw_node *) node_list;

typedef struct {
    sw_arena *scratch;
    const sw_strategy_graph *sgraph;
    const sw_framework *framework;
    sw_model_structure *structure;
    node_list *readers; /* by node id */
    sw_map modules;
    SW_VEC(int) operator_counts; /* by module: the operators in it, at any depth */
} structure_builder;

const char *sw_name_family(sw_arena *arena, const char *name)
{
    sw_strings parts = sw_split(arena, name, '.');
    for (int i = 0; i < parts.count; i++)
        if (*parts.at[i] && !parts.at[i][strspn(parts.at[i], "0123456789")])
            parts.at[i] = "*";
    return sw_join(arena, &parts, ".");
}

static sw_module_role *role_of(const structure_builder *s, const sw_node *node)
{
    return &s->structure->role[s->sgraph->info[node->id].split];
}

static void count_operator(structure_builder *s, const sw_node *node)
{
    const char *module = node->module;
    for (size_t length = 1; module[length - 1]; length++)
        if (!module[length] || module[length] == '.') {
            const int number = sw_map_add(&s->modules, module, length, NULL);
            if (number == s->operator_counts.count)
                SW_PUSH(s->scratch, s->operator_counts, 0);
            s->operator_counts.at[number]++;
        }
    for (int i = 0; i < node->input_count; i++)
        SW_PUSH(s->scratch, s->readers[node->input[i]->id], node);
}

static bool has_factor(const sw_node *node, sw_role wanted)
{
    for (int f = 0; f < node->rule.count; f++)
        if (node->rule.factor[f].role == (int32_t)wanted)
            return true;
    return false;
}

int sw_unit_column_dim(const sw_node *node, const sw_module_role *role)
{
    return sw_linear_columns(node, role->weight) ^ node->input[role->weight]->transposed;
}

static const sw_node *find_bias(const structure_builder *s, const sw_node *matmul, int weight)
{
    const node_list *readers = &s->readers[matmul->id];
    if (readers->count != 1 || s->sgraph->info[matmul->id].place != SW_NONE)
        return NULL;
    const sw_node *sum = readers->at[0];
    if (sum->op->kind != SW_OP_ADD)
        return NULL;
    const sw_node *bias = sum->input[sum->input[0] == matmul];
    return bias->kind == SW_PARAMETER && bias->shape.rank == 1 &&
                   bias->shape.dim[0] ==
                       matmul->input[weight]->shape.dim[sw_linear_columns(matmul, weight)]
               ? sum
               : NULL;
}

/* A tied weight goes by the name of only one of the modules that read it. */
static bool is_member(const structure_builder *s, const sw_node *parameter, const char *module,
                      const char *suffix)
{
    return s->readers[parameter->id].count > 1
               ? sw_ends_with(parameter->name, suffix)
               : !strcmp(parameter->name, sw_format(s->scratch, "%s%s", module, suffix));
}

static bool is_own_module(const structure_builder *s, const sw_node *node, int weight,
                          const sw_node *sum)
{
    const int module = sw_map_find_name(&s->modules, node->module);
    return module >= 0 && module < s->operator_counts.count &&
           s->operator_counts.at[module] == 1 + (sum != NULL) &&
           is_member(s, node->input[weight], node->module, ".weight") &&
           (!sum || (!strcmp(sum->module, node->module) &&
                     is_member(s, sum->input[sum->input[0] == node], node->module, ".bias")));
}

static void find_unit(const structure_builder *s, const sw_node *node)
{
    const int weight = sw_linear_weight(node);
    const bool is_matmul = node->op->kind == SW_OP_MATMUL;
    if (weight == SW_NONE)
        return;
    const sw_node *sum = is_matmul ? find_bias(s, node, weight) : NULL;
    if (s->framework->features & SW_NEEDS_MODULES && !is_own_module(s, node, weight, sum))
        return;
    sw_module_role *role = role_of(s, node);
    *role =
        (sw_module_role){is_matmul ? SW_LINEAR : SW_LOOKUP, (uint8_t)weight, ANY_TP_STYLE, !sum};
    if (is_matmul && s->framework->features & SW_NEEDS_LAYERS_ALIKE &&
        sw_unit_column_dim(node, role))
        role->tp_styles = 1 << SW_UNSPLIT;
    if (sum) {
        *role_of(s, sum) = (sw_module_role){SW_BIAS, .ends_unit = true};
        s->structure->bias[s->sgraph->info[node->id].split] = s->sgraph->info[sum->id].split;
    }
}

/* The nearest linear layers behind a choice of experts. */
static void mark_routers(const structure_builder *s, const sw_node *node, bool *is_seen)
{
    if (s->sgraph->info[node->id].split == SW_NONE || is_seen[node->id])
        return;
    is_seen[node->id] = true;
    if (role_of(s, node)->kind == SW_LINEAR || role_of(s, node)->kind == SW_LOOKUP)
        role_of(s, node)->routes = true;
    for (int i = 0; i < node->input_count && !role_of(s, node)->routes; i++)
        mark_routers(s, node->input[i], is_seen);
}

static bool reads_only_routers(const structure_builder *s, const sw_node *node)
{
    bool reads_one = false;
    for (int i = 0; i < node->input_count; i++) {
        if (s->sgraph->info[node->input[i]->id].split == SW_NONE)
            continue;
        if (!role_of(s, node->input[i])->routes)
            return false;
        reads_one = true;
    }
    return reads_one;
}

/* What routes is no unit: it follows its tokens. So does a gate of one column. */
static void find_experts(const structure_builder *s)
{
    const sw_strategy_graph *sgraph = s->sgraph;
    bool *is_seen = SW_NEW(s->scratch, bool, sgraph->graph->nodes.count);
    SW_EACH_NODE (node, sgraph->graph->nodes) {
        if (sgraph->info[node->id].split == SW_NONE || node->op->kind != SW_OP_EXPERTS)
            continue;
        role_of(s, node)->kind = SW_EXPERTS;
        mark_routers(s, node->input[node->op->router], is_seen);
        for (int i = 0; i < node->input_count; i++)
            if (node->input[i]->kind == SW_PARAMETER)
                s->structure->role[sgraph->info[node->input[i]->id].place] =
                    (sw_module_role){SW_EXPERTS, (uint8_t)i};
    }
    SW_EACH_NODE (node, sgraph->graph->nodes) {
        const int site = sgraph->info[node->id].split;
        if (site == SW_NONE || role_of(s, node)->kind == SW_EXPERTS)
            continue;
        const bool is_gate = role_of(s, node)->kind == SW_LINEAR && node->shape.rank &&
                             node->shape.dim[node->shape.rank - 1] == 1 &&
                             sgraph->sites.at[site].layer != SW_NONE;
        if (role_of(s, node)->routes || is_gate || reads_only_routers(s, node)) {
            *role_of(s, node) = (sw_module_role){SW_FOLLOWER, .routes = true};
            s->structure->bias[site] = SW_NONE;
        }
    }
}

/* The one operator whose result a node reads; or NULL. */
static const sw_node *only_source(const structure_builder *s, const sw_node *node)
{
    const sw_node *source = NULL;
    int count = 0;
    for (int i = 0; i < node->input_count; i++)
        if (s->sgraph->info[node->input[i]->id].split != SW_NONE) {
            source = node->input[i];
            count++;
        }
    return count == 1 ? source : NULL;
}

/* Latent attention projects down, normalises, and projects up again. Only the way up is split by
 * head: the way down has whole weights, and follows its tokens. */
static void find_latents(const structure_builder *s)
{
    SW_EACH_NODE (node, s->sgraph->graph->nodes) {
        if (s->sgraph->info[node->id].split == SW_NONE || role_of(s, node)->kind != SW_LINEAR)
            continue;
        bool is_normed = false;
        const sw_node *down = only_source(s, node);
        for (; down && role_of(s, down)->kind == SW_FOLLOWER && !role_of(s, down)->is_latent;
             down = only_source(s, down))
            is_normed |= down->op->kind == SW_OP_NORM;
        if (down && is_normed && role_of(s, down)->kind == SW_LINEAR &&
            s->sgraph->sites.at[s->sgraph->info[down->id].split].layer != SW_NONE) {
            *role_of(s, down) = (sw_module_role){SW_FOLLOWER, .is_latent = true};
            s->structure->has_latents = true;
        }
    }
}

/* Fills in what a site's role says of its consumers, whose roles must be known already. */
static void describe_readers(const structure_builder *s, int number)
{
    const sw_site *site = &s->sgraph->sites.at[number];
    const int bias = s->structure->bias[number];
    const sw_node *node = bias == SW_NONE ? site->node : s->sgraph->sites.at[bias].node;
    const node_list *readers = &s->readers[node->id];
    sw_module_role *role = &s->structure->role[number];
    bool is_of_loss = site->is_operator && sw_shape_elements(&node->shape) == 1;
    role->feeds_slices = role->feeds_linears = !node->is_output;
    for (int i = 0; i < readers->count; i++) {
        const sw_node *reader = readers->at[i];
        role->feeds_slices &= reader->input_count == 1 && has_factor(reader, SW_PIECES);
        role->feeds_linears &= role_of(s, reader)->kind == SW_LINEAR;
        role->feeds_a_linear |= role_of(s, reader)->kind == SW_LINEAR;
        role->feeds_loss |= reader->op->kind == SW_OP_LOSS;
        is_of_loss &= role_of(s, reader)->kind == SW_LOSS;
    }
    if (is_of_loss && role->kind == SW_FOLLOWER)
        role->kind = SW_LOSS;
    role->is_output = site->node->is_output &&
                      (!site->is_operator || s->sgraph->info[site->node->id].place == SW_NONE);
    role->is_lone_copy = node->tie && s->sgraph->info[node->id].tie == SW_NONE;
}

/* Megatron splits every matmul in a layer, and outside of them just the vocabulary. */
static void fix_tp_styles(const structure_builder *s)
{
    const sw_strategy_graph *sgraph = s->sgraph;
    int64_t table = 0;
    for (int pass = 0; pass < 2; pass++)
        for (int site = 0; site < sgraph->sites.count; site++) {
            sw_module_role *role = &s->structure->role[site];
            if (role->kind != SW_LINEAR && role->kind != SW_LOOKUP)
                continue;
            const int64_t size =
                sw_shape_elements(&sgraph->sites.at[site].node->input[role->weight]->shape);
            if (role->kind == SW_LINEAR && sgraph->sites.at[site].layer != SW_NONE)
                role->tp_styles = 1 << SW_BY_COLUMN | 1 << SW_BY_ROW;
            else
                role->tp_styles = 1 << (size != table             ? SW_UNSPLIT
                                        : role->kind == SW_LOOKUP ? SW_BY_ROW
                                                                  : SW_BY_COLUMN);
            table = role->kind == SW_LOOKUP && !table ? size : table;
        }
}

static void mark_source(const structure_builder *s, const sw_node *node)
{
    const int place = s->sgraph->info[node->id].place;
    if (s->sgraph->info[node->id].split == SW_NONE)
        return;
    if (place != SW_NONE)
        s->structure->role[place].is_in_attention = true;
    role_of(s, node)->is_in_attention =
        role_of(s, node)->kind == SW_FOLLOWER && !role_of(s, node)->is_latent;
}

/* Readers come first, so each mark is handed up to the projections. A mask and sinks are left
 * out. */
static void mark_attentions(const structure_builder *s)
{
    for (int site = s->sgraph->sites.count - 1; site >= 0; site--) {
        const sw_site *at = &s->sgraph->sites.at[site];
        const bool attends = at->is_operator && at->node->op->kind == SW_OP_ATTENTION;
        s->structure->role[site].is_in_attention |= attends;
        if (at->is_operator && s->structure->role[site].is_in_attention)
            for (int i = 0; i < (attends ? 3 : at->node->input_count); i++)
                mark_source(s, at->node->input[i]);
    }
}

static bool are_siblings(const char *a, const char *b)
{
    const char *dot = strrchr(a, '.'), *other = strrchr(b, '.');
    return dot && other ? dot - a == other - b && !strncmp(a, b, (size_t)(dot - a)) : dot == other;
}

static void find_longest_run(sw_model_structure *structure, const sw_strings *layers)
{
    for (int first = 0, end = 1; end <= layers->count; end++) {
        first = are_siblings(layers->at[first], layers->at[end - 1]) ? first : end - 1;
        if (end - first > structure->layer_count) {
            structure->first_layer = first;
            structure->layer_count = end - first;
        }
    }
}

/* By site: -1 before the stack, a layer's place within it, and its length after it. NULL if the
 * operators do not come in that order. */
static int *find_places(const structure_builder *s)
{
    const sw_model_structure *structure = s->structure;
    int *place = SW_NEW(s->scratch, int, s->sgraph->sites.count), at = -1;
    for (int site = 0; site < s->sgraph->sites.count; site++) {
        const int own = s->sgraph->sites.at[site].layer - structure->first_layer;
        const bool is_within = own >= 0 && own < structure->layer_count;
        if (!s->sgraph->sites.at[site].is_operator)
            continue;
        if (is_within && own == at + 1)
            structure->starts[++at] = site;
        else if (!is_within && at == structure->layer_count - 1)
            at++;
        else if (is_within ? own != at : at >= 0 && at < structure->layer_count)
            return NULL;
        place[site] = at;
    }
    return place;
}

static bool is_a_chain(const structure_builder *s, const int *place)
{
    const int count = s->structure->layer_count;
    const sw_node **boundary = SW_NEW(s->scratch, const sw_node *, count + 1);
    SW_EACH_NODE (node, s->sgraph->graph->nodes) {
        const node_list *readers = &s->readers[node->id];
        const int made = s->sgraph->info[node->id].split;
        if (made != SW_NONE && node->is_output && place[made] < count - 1)
            return false;
        for (int i = 0; i < readers->count && (made != SW_NONE || node->kind == SW_PARAMETER);
             i++) {
            const int to = place[s->sgraph->info[readers->at[i]->id].split],
                      from =
                          place[made != SW_NONE ? made : s->sgraph->info[readers->at[0]->id].split];
            /* A stage can hand what it receives only to a layer, and holds only layers' weights. */
            if (s->framework->features & SW_NEEDS_MODULES && !*readers->at[i]->module && to >= 0 &&
                to < count && (made == SW_NONE ? to < count - 1 : to > 0 && from != to))
                return false;
            if (from == to || (made == SW_NONE && from == -1 && to == count))
                continue;
            if (made == SW_NONE || to != from + 1 || (boundary[to] && boundary[to] != node))
                return false;
            boundary[to] = node;
        }
    }
    return true;
}

/* The key and value heads: queries, keys and the result share only these and the batch. */
static int64_t count_heads(const sw_node *attention, int64_t batch)
{
    const unsigned all = SW_OPERAND(0) | SW_OPERAND(1) | SW_OPERAND(SW_OUTPUT);
    int64_t shared = 1;
    for (int f = 0; f < attention->rule.count; f++)
        if ((sw_rule_users(&attention->rule, f) & all) == all)
            shared *= attention->rule.factor[f].size;
    return shared / batch;
}

static bool ties_ends(const structure_builder *s, const int *place)
{
    SW_EACH_NODE (node, s->sgraph->graph->nodes) {
        const node_list *readers = &s->readers[node->id];
        if (node->kind == SW_PARAMETER && readers->count &&
            (node->tie || place[s->sgraph->info[readers->at[0]->id].split] !=
                              place[s->sgraph->info[readers->at[readers->count - 1]->id].split]))
            return true;
    }
    return false;
}

static void find_stack(const structure_builder *s, sw_arena *arena)
{
    const sw_strategy_graph *sgraph = s->sgraph;
    sw_model_structure *structure = s->structure;
    const char *first = sgraph->layers.count ? sgraph->layers.at[0] : "";
    structure->has_named_layers = sw_map_find_name(&s->modules, first) >= 0;
    if (!structure->has_named_layers)
        return;
    find_longest_run(structure, &sgraph->layers);
    structure->starts = SW_NEW(arena, int, structure->layer_count);
    const int *place = find_places(s);
    if (!place || !is_a_chain(s, place)) {
        structure->layer_count = 0;
        return;
    }
    structure->has_tied_ends = ties_ends(s, place);
    int attending = 0;
    for (int site = 0; site < sgraph->sites.count; site++) {
        const sw_node *node = sgraph->sites.at[site].node;
        if (!sgraph->sites.at[site].is_operator || place[site] != attending ||
            node->op->kind != SW_OP_ATTENTION)
            continue;
        const int64_t heads = count_heads(node, sw_graph_batch(sgraph->graph));
        structure->heads = attending++ ? SW_MIN(structure->heads, heads) : heads;
    }
    structure->is_transformer = attending == sgraph->layers.count;
}

static const sw_node *find_tokens(const sw_graph *graph)
{
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_INPUT)
            return node->shape.rank == 2 && !sw_dtype_is_float(node->dtype) ? node : NULL;
    return NULL;
}

int sw_stack_position(const sw_model_structure *structure, int site)
{
    for (int i = 0; i < structure->layer_count; i++)
        if (structure->starts[i] == site)
            return i;
    return SW_NONE;
}

const sw_model_structure *sw_model_structure_make(sw_arena *arena, const sw_strategy_graph *sgraph,
                                                  const sw_framework *framework)
{
    const sw_site *sites = sgraph->sites.at;
    sw_arena *scratch = sw_arena_child(arena);
    sw_model_structure *structure = SW_NEW(arena, sw_model_structure, 1);
    structure_builder s = {scratch,
                           sgraph,
                           framework,
                           structure,
                           SW_NEW(scratch, node_list, sgraph->graph->nodes.count),
                           {.arena = scratch}};
    structure->role = SW_NEW(arena, sw_module_role, sgraph->sites.count);
    structure->bias = SW_NEW(arena, int, sgraph->sites.count);
    for (int site = 0; site < sgraph->sites.count; site++) {
        structure->bias[site] = SW_NONE;
        if (sites[site].is_operator)
            count_operator(&s, sites[site].node);
    }
    for (int site = 0; site < sgraph->sites.count; site++)
        if (sites[site].is_operator)
            find_unit(&s, sites[site].node);
    if (framework->features & SW_NEEDS_MEGATRON_LAYOUT)
        find_latents(&s);
    if (framework->features & SW_HAS_EXPERTS)
        find_experts(&s);
    for (int site = sgraph->sites.count - 1; site >= 0; site--)
        describe_readers(&s, site);
    if (framework->features & SW_NEEDS_MEGATRON_LAYOUT)
        fix_tp_styles(&s);
    if (framework->features & SW_HAS_SHARED_KV_HEADS || structure->has_latents)
        mark_attentions(&s);
    find_stack(&s, arena);
    structure->tokens = find_tokens(sgraph->graph);
    sw_arena_free(scratch);
    return structure;
}
