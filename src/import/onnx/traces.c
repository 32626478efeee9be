#include "import/onnx/traces.h"

#include <string.h>

/* As in "%add : [num_users=1] = call_function[target=torch.ops.aten.add.Tensor](args = (%x, %y)" */
#define CALL_KEY "pkg.torch.onnx.fx_node"
#define STACK_KEY "pkg.torch.onnx.stack_trace"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum { MOST_OPERANDS = 1024 }; /* pairing a node's is quadratic */

/* A parameter or a buffer, as the graph's signature lists it. */
typedef struct {
    const char *name, *mark;
    bool is_stored; /* as itself, or folded into another tensor */
} state;

typedef struct {
    sw_arena *arena, *scratch;
    const sw_pb_graph *graph;
    sw_map placeholders, state_names; /* both number the `states` */
    SW_VEC(state) states;
    sw_map values;      /* numbers the `origins` */
    sw_strings origins; /* the calls or placeholders that gave the graph's values */
    sw_map calls;       /* the calls that still have a node */
    sw_map kept_lines;  /* the stack traces at which a detach was recovered */
    sw_traces found;
} reader;

static bool add(sw_map *map, const char *name)
{
    bool added;
    sw_map_add_name(map, name, &added);
    return added;
}

static const char *metadata(const sw_pb_node *node, const char *key)
{
    const char *text = SW_METADATA(node, key);
    return text ? text : "";
}

static char *word_at(sw_arena *arena, const char *text)
{
    return sw_format(arena, "%.*s", (int)strspn(text, WORD), text);
}

static const char *call_name(sw_arena *arena, const sw_pb_node *node)
{
    const char *call = metadata(node, CALL_KEY);
    return *call == '%' ? word_at(arena, call + 1) : "";
}

static void add_value(reader *r, const char *name, const char *origin)
{
    if (add(&r->values, name))
        SW_PUSH(r->scratch, r->origins, origin);
}

/* The signature has lines such as "p_norm_weight: PARAMETER target='norm.weight'". */
static void read_signature(reader *r)
{
    const char *signature = SW_METADATA(r->graph, SW_SIGNATURE_KEY);
    sw_strings lines = sw_split(r->scratch, signature ? signature : "", '\n');
    for (int i = 0; i < lines.count; i++) {
        const char *placeholder = word_at(r->scratch, lines.at[i]);
        const char *kind = lines.at[i] + strlen(placeholder);
        const char *mark = sw_starts_with(kind, ": PARAMETER ") ? "PARAMETER"
                           : sw_starts_with(kind, ": BUFFER ")  ? "BUFFER"
                                                                : NULL;
        sw_strings quoted = sw_quoted_strings(r->scratch, kind);
        if (!mark || !quoted.count || sw_map_find_name(&r->state_names, quoted.at[0]) >= 0 ||
            !add(&r->placeholders, placeholder))
            continue;
        add(&r->state_names, quoted.at[0]);
        add_value(r, quoted.at[0], placeholder);
        SW_PUSH(r->scratch, r->states, (state){quoted.at[0], mark});
    }
}

static state *state_at(const reader *r, const sw_map *map, const char *key)
{
    const int number = sw_map_find_name(map, key);
    return number < 0 ? NULL : &r->states.at[number];
}

static void note_stored(const reader *r, const char *name)
{
    state *own = state_at(r, &r->state_names, name);
    if (own)
        own->is_stored = true;
}

static void index_graph(reader *r)
{
    const sw_pb_graph *graph = r->graph;
    for (size_t i = 0; i < graph->n_initializer; i++)
        note_stored(r, graph->initializer[i]->name);
    for (size_t i = 0; i < graph->n_input; i++) {
        const char *origin = SW_METADATA(graph->input[i], "pkg.torch.onnx.original_node_name");
        note_stored(r, graph->input[i]->name);
        add_value(r, graph->input[i]->name, origin ? origin : graph->input[i]->name);
    }
    for (size_t i = 0; i < graph->n_value_info; i++) {
        sw_strings sources =
            sw_quoted_strings(r->scratch, SW_METADATA(graph->value_info[i], SW_FOLDED_KEY));
        for (int s = 0; s < sources.count; s++)
            note_stored(r, sources.at[s]);
    }
    for (size_t n = 0; n < graph->n_node; n++) {
        const char *call = call_name(r->scratch, graph->node[n]);
        add(&r->calls, call);
        for (size_t i = 0; i < graph->node[n]->n_output; i++) {
            note_stored(r, graph->node[n]->output[i]);
            add_value(r, graph->node[n]->output[i], call);
        }
    }
}

/* A call's tensor arguments, and the origins of its node's inputs. Each is NULL once explained. */
typedef struct {
    int number;
    const sw_pb_node *node;
    sw_strings arguments;
    const char **inputs;
    int input_count;
} pairing;

/* Constants that the exporter made, and steps within the one call, stand for no argument. */
static pairing list_operands(const reader *r, sw_arena *arena, int number)
{
    const sw_pb_node *node = r->graph->node[number];
    const char *own = call_name(arena, node), *at = strstr(metadata(node, CALL_KEY), "(args = ");
    pairing p = {number, node, {0}, SW_NEW(arena, const char *, node->n_input), (int)node->n_input};
    while (at && (at = strchr(at, '%')) != NULL)
        SW_PUSH(arena, p.arguments, word_at(arena, ++at));
    for (int i = 0; i < p.input_count; i++) {
        const int value = *node->input[i] ? sw_map_find_name(&r->values, node->input[i]) : -1;
        p.inputs[i] = value < 0 || !strcmp(r->origins.at[value], own) ? NULL : r->origins.at[value];
    }
    return p;
}

/* An input that is one of the arguments needs no explaining. Equal places pair first, since a
 * tensor may be read both as itself and detached. */
static void drop_unchanged(pairing *p)
{
    for (int anywhere = 0; anywhere < 2; anywhere++)
        for (int i = 0; i < p->input_count; i++)
            for (int a = 0; a < p->arguments.count && p->inputs[i]; a++)
                if ((anywhere || a == i) && p->arguments.at[a] &&
                    !strcmp(p->arguments.at[a], p->inputs[i]))
                    p->inputs[i] = p->arguments.at[a] = NULL;
}

static const char *last_part(const char *name)
{
    const char *dot = strrchr(name, '.');
    return dot ? dot + 1 : name;
}

static const state *missing_state(const reader *r, const char *argument)
{
    const state *own = argument ? state_at(r, &r->placeholders, argument) : NULL;
    return own && !own->is_stored ? own : NULL;
}

/* Pairs stored inputs with arguments that the file lacks: a bias with a bias, then in order. */
static void find_merged(reader *r, pairing *p)
{
    for (int any_role = 0; any_role < 2; any_role++)
        for (int i = 0; i < p->input_count; i++)
            for (int a = 0; a < p->arguments.count && p->inputs[i]; a++) {
                const state *read = state_at(r, &r->placeholders, p->inputs[i]);
                const state *meant = missing_state(r, p->arguments.at[a]);
                if (!read || !meant ||
                    (!any_role && strcmp(last_part(read->name), last_part(meant->name)) != 0))
                    continue;
                SW_PUSH(r->arena, r->found.reads,
                        (sw_traced_read){p->number, i, sw_format(r->arena, "%s", meant->name),
                                         meant->mark});
                p->inputs[i] = p->arguments.at[a] = NULL;
            }
}

/* Calls are named for their operators: detach, detach_1, detach_ and so on. */
static bool is_detach(const char *call)
{
    return sw_starts_with(call, "detach") && !call[6 + strspn(call + 6, "_0123456789")];
}

static void note_detach(reader *r, const pairing *p, int input)
{
    SW_PUSH(r->arena, r->found.reads, (sw_traced_read){p->number, input});
    add(&r->kept_lines, metadata(p->node, STACK_KEY));
}

/* The inputs that are left stand for the calls that were dropped: all of them for detaches, or
 * else one for each, in order. */
static void find_detached(reader *r, pairing *p, sw_arena *scratch)
{
    sw_strings dropped = {0};
    int detaches = 0, left = 0;
    for (int a = 0; a < p->arguments.count; a++) {
        const char *argument = p->arguments.at[a];
        if (argument && sw_map_find_name(&r->calls, argument) < 0 &&
            sw_map_find_name(&r->placeholders, argument) < 0) {
            SW_PUSH(scratch, dropped, argument);
            detaches += is_detach(argument);
        }
    }
    for (int i = 0; i < p->input_count; i++)
        left += p->inputs[i] != NULL;
    for (int i = 0, next = 0; i < p->input_count && detaches; i++)
        if (p->inputs[i] &&
            (left == dropped.count ? is_detach(dropped.at[next++]) : detaches == dropped.count))
            note_detach(r, p, i);
}

static void read_node(reader *r, int number)
{
    sw_arena *scratch = sw_arena_child(r->scratch);
    pairing p = list_operands(r, scratch, number);
    if (p.input_count == 1 && strstr(metadata(p.node, CALL_KEY), "[target=torch.ops.aten.detach")) {
        note_detach(r, &p, 0);
    } else if (SW_MAX(p.input_count, p.arguments.count) <= MOST_OPERANDS) {
        drop_unchanged(&p);
        find_merged(r, &p);
        find_detached(r, &p, scratch);
    }
    sw_arena_free(scratch);
}

/* The last line of a stack trace is the source of the call itself. */
static void find_lost_detaches(reader *r)
{
    for (size_t n = 0; n < r->graph->n_node; n++) {
        const char *stack = metadata(r->graph->node[n], STACK_KEY), *line = strrchr(stack, '\n');
        if (line && strstr(line, ".detach(") && sw_map_find_name(&r->kept_lines, stack) < 0)
            SW_PUSH(r->arena, r->found.lost_detaches, (int)n);
    }
}

const sw_traces *sw_find_traces(sw_arena *arena, const sw_pb_graph *graph)
{
    bool quotes_calls = false;
    for (size_t n = 0; n < graph->n_node && !quotes_calls; n++)
        quotes_calls = *metadata(graph->node[n], CALL_KEY);
    if (!quotes_calls)
        return SW_NEW(arena, sw_traces, 1);
    sw_arena *scratch = sw_arena_child(arena);
    const sw_map empty = {.arena = scratch};
    reader r = {arena, scratch,         graph,          empty,
                empty, .values = empty, .calls = empty, .kept_lines = empty};
    read_signature(&r);
    index_graph(&r);
    for (size_t n = 0; n < graph->n_node; n++)
        read_node(&r, (int)n);
    find_lost_detaches(&r);
    sw_arena_free(scratch);
    return sw_copy(arena, &r.found, 1, sizeof r.found);
}

/* Such a block is traced as a module of generated code, which has no file. */
bool sw_traced_in_block(const sw_pb_node *node)
{
    return sw_starts_with(metadata(node, STACK_KEY), "File \"<eval_with_key>");
}

bool sw_traced_with_parameter(const sw_pb_node *node)
{
    return strstr(metadata(node, CALL_KEY), "%p_") != NULL;
}
