#include "passes/unrecognised.h"

#include <string.h>

#include "passes/pattern.h"

/* What a node's value comes from. Each pointer is to the latest such node, or is NULL. */
typedef struct {
    bool is_activation, is_weight;
    sw_node *any_ranking; /* by any path; the rest, only with no product or norm between */
    sw_node *scores;      /* a product of two activations */
    sw_node *softmax;     /* of those */
    sw_node *linear;      /* a product with a weight */
    sw_node *ranking;     /* a top-k of that: a router's choice */
    sw_node *matrices;    /* a weight's matrices, picked by an activation */
    sw_node *running;     /* a running sum of a product with a weight */
    int steps;            /* of an unrolled recurrence, whose state this is */
    bool routes;          /* it is a ranking that recognised experts follow */
} ancestry;

enum { STEPS_OF_A_SCAN = 8 };

typedef struct {
    sw_arena *arena;
    ancestry *of; /* these two are by node id */
    bool *is_listed;
    sw_unrecognised found;
} finder;

static sw_node *later(sw_node *a, sw_node *b)
{
    return !a || (b && b->id > a->id) ? b : a;
}

static void list_once(finder *f, sw_nodes *list, sw_node *node)
{
    if (node && !f->is_listed[node->id]) {
        f->is_listed[node->id] = true;
        SW_PUSH(f->arena, *list, node);
    }
}

static bool is_stack_of_matrices(const sw_node *node)
{
    int long_sides = 0;
    for (int d = 0; d < node->shape.rank; d++)
        long_sides += node->shape.dim[d] > 1;
    return long_sides >= 3;
}

/* A top-k is a sort, and a top-1 may be a comparison with the maximum. */
static bool ranks(const sw_node *node)
{
    return sw_node_is(node, "arg_sort") ||
           (sw_node_is(node, "equal") &&
            (sw_node_is(node->input[0], "reduce_max") || sw_node_is(node->input[1], "reduce_max")));
}

/* Whether a router's choice only weighs the result of a layer that ran without it. */
static bool masks_result(const finder *f, const ancestry *gate, const ancestry *result)
{
    if (!gate->ranking || gate->matrices || !result->linear ||
        result->linear == f->of[gate->ranking->id].linear)
        return false;
    const sw_node *seen = f->of[result->linear->id].any_ranking;
    return !seen || seen->id < gate->ranking->id;
}

/* Whether a product takes all the tokens that were ranked through each matrix of its weight. */
static bool runs_all_tokens(const sw_node *product, const sw_node *weight, const sw_node *ranking)
{
    const double rows =
        sw_node_flops(product) / product->op->work / (double)sw_shape_elements(&weight->shape);
    return is_stack_of_matrices(weight) && rows * (double)weight->shape.dim[0] ==
                                               (double)sw_shape_elements(&ranking->input[0]->shape);
}

static void check_pair(finder *f, const sw_node *node, int i)
{
    const ancestry *own = &f->of[node->input[i]->id], *other = &f->of[node->input[!i]->id];
    const bool is_product = node->op->kind == SW_OP_MATMUL;
    if (is_product && other->is_activation) {
        list_once(f, &f->found.softmaxes, own->softmax);
        list_once(f, &f->found.gathers, own->matrices);
    }
    if (masks_result(f, own, other) || (is_product && own->ranking && other->is_weight &&
                                        runs_all_tokens(node, node->input[!i], own->ranking)))
        list_once(f, &f->found.routers, own->ranking);
}

static void inherit(ancestry *own, const ancestry *input, const sw_node *node)
{
    own->is_activation |= input->is_activation;
    own->is_weight = (own->is_weight || input->is_weight) && !own->is_activation;
    own->any_ranking = later(own->any_ranking, input->any_ranking);
    if (node->op->unit != SW_VECTOR_UNIT || node->op->kind == SW_OP_NORM)
        return; /* a norm begins the next block */
    own->scores = later(own->scores, input->scores);
    own->softmax = later(own->softmax, input->softmax);
    own->linear = later(own->linear, input->linear);
    own->ranking = later(own->ranking, input->ranking);
    own->matrices = later(own->matrices, input->matrices);
    own->running = later(own->running, input->running);
}

/* A step is state * decay + news. Unlike an LSTM's, a scan's decay does not follow from its state.
 */
static int count_steps(const finder *f, const sw_node *sum)
{
    int steps = 0;
    for (int term = 0; term < 2; term++) {
        const sw_node *product = sw_node_unshaped(sum->input[term]);
        for (int i = 0; i < 2 && sw_node_is(product, "mul"); i++) {
            const sw_node *state = sw_node_unshaped(product->input[i]),
                          *gate = f->of[product->input[!i]->id].linear;
            if (!strcmp(state->module, sum->module) && (!gate || gate->id < state->id))
                steps = SW_MAX(steps, f->of[state->id].steps + 1);
        }
    }
    return steps;
}

/* A chunked scan takes the exponential of its decays' running sums. */
static void check_scan(finder *f, sw_node *node)
{
    ancestry *own = &f->of[node->id];
    if (own->linear && sw_node_is(node, "cumulative_sum"))
        own->running = node;
    if (own->is_activation && node->op->kind == SW_OP_ADD)
        own->steps = count_steps(f, node);
    if (own->steps == STEPS_OF_A_SCAN)
        list_once(f, &f->found.scans, node);
    if (sw_node_is(node, "exp"))
        list_once(f, &f->found.scans, own->running);
}

static void visit_operator(finder *f, sw_node *node)
{
    ancestry *own = &f->of[node->id];
    for (int i = 0; i < node->input_count; i++)
        inherit(own, &f->of[node->input[i]->id], node);
    if (own->scores && (node->op->kind == SW_OP_SOFTMAX || sw_node_is(node, "exp")))
        own->softmax = node;
    if (own->linear && ranks(node))
        own->ranking = own->any_ranking = node;
    if (node->op->routed && f->of[node->input[node->op->router]->id].ranking)
        f->of[f->of[node->input[node->op->router]->id].ranking->id].routes = true;
    check_scan(f, node);
    if (node->input_count < 2)
        return;
    const ancestry *first = &f->of[node->input[0]->id], *second = &f->of[node->input[1]->id];
    if (node->op->kind == SW_OP_LOOKUP && first->is_weight && second->is_activation &&
        is_stack_of_matrices(node->input[0]))
        own->matrices = node;
    if (node->op->kind == SW_OP_MATMUL && own->is_activation && !first->matrices &&
        !second->matrices)
        *(first->is_activation && second->is_activation ? &own->scores : &own->linear) = node;
    for (int i = 0; i < 2 && (node->op->kind == SW_OP_MATMUL || sw_node_is(node, "mul")); i++)
        check_pair(f, node, i);
}

sw_unrecognised sw_find_unrecognised(sw_arena *arena, const sw_graph *graph)
{
    finder f = {arena, SW_NEW(arena, ancestry, graph->nodes.count),
                SW_NEW(arena, bool, graph->nodes.count)};
    SW_EACH_NODE (node, graph->nodes)
        if (node->kind == SW_OPERATOR)
            visit_operator(&f, node);
        else
            f.of[node->id] = (ancestry){node->kind == SW_INPUT, node->kind == SW_PARAMETER};
    /* Such a router may also weigh shared experts, which do run on every token. */
    const sw_nodes routers = f.found.routers;
    f.found.routers = (sw_nodes){0};
    SW_EACH_NODE (router, routers)
        if (!f.of[router->id].routes)
            SW_PUSH(arena, f.found.routers, router);
    return f.found;
}
