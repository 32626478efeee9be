/* Writes and reads the mesh, and the layouts of tensors and operators, in a plan file. */
#include "plan/file.h"

#include <math.h>
#include <string.h>

#include "base/map.h"
#include "layout/resharding.h"
#include "plan/chunked.h"
#include "plan/offload.h"

static json_t *layout_json(sw_arena *arena, const sw_node *node, const sw_layout *layout,
                           const sw_mesh *mesh)
{
    return sw_json_string(arena, sw_stored_layout_text(arena, node, layout, mesh));
}

/* A plan gives no layout to the tallies that end an operator's inputs. */
static int listed_inputs(const sw_node *node)
{
    int count = node->input_count;
    while (count && node->input[count - 1]->data.is_tally)
        count--;
    return count;
}

static void write_operator(sw_arena *arena, json_t *entry, const sw_node *node,
                           const sw_layout *split, const sw_mesh *mesh)
{
    json_t *inputs = sw_json_set(arena, entry, "inputs", json_array());
    for (int i = 0; i < listed_inputs(node); i++) {
        sw_layout layout = sw_split_value(node, i, split);
        sw_json_append(arena, inputs, layout_json(arena, node->input[i], &layout, mesh));
    }
    sw_layout layout = sw_split_value(node, SW_OUTPUT, split);
    sw_json_set(arena, entry, "output", layout_json(arena, node, &layout, mesh));
    if (split->is_ring)
        sw_json_set(arena, entry, "ring", json_true());
    if (split->is_wide)
        sw_json_set(arena, entry, "bf16", json_true());
}

/* The optimizer's layout defaults to the tensor's, and the gradient's to the optimizer's. */
static void write_tensor(sw_arena *arena, json_t *entry, const sw_node *node,
                         const sw_choice *choice, const sw_mesh *mesh)
{
    const sw_layout *optimizer = choice->optimizer ? choice->optimizer : choice->layout;
    sw_json_set(arena, entry, "layout", layout_json(arena, node, choice->layout, mesh));
    if (!sw_layout_equal(optimizer, choice->layout))
        sw_json_set(arena, entry, "optimizer", layout_json(arena, node, optimizer, mesh));
    if (choice->gradient && !sw_layout_equal(choice->gradient, optimizer))
        sw_json_set(arena, entry, "gradient", layout_json(arena, node, choice->gradient, mesh));
    if (choice->offload)
        sw_json_set(arena, entry, "offload", json_string(sw_offload_names[choice->offload]));
}

void sw_sharding_write(sw_arena *arena, json_t *root, const sw_sharding *sharding)
{
    sw_json_set(arena, root, "mesh", sw_json_string(arena, sw_mesh_text(arena, &sharding->mesh)));
    sw_pipeline_write(arena, root, sharding);
    sw_recomputation_write(arena, root, sharding);
    if (sw_sharding_is_chunked(sharding))
        sw_json_set(arena, root, "chunked_loss", json_true());
    json_t *tensors = sw_json_set(arena, root, "tensors", json_object());
    json_t *operators = sw_json_set(arena, root, "operators", json_object());
    for (int i = 0; i < sharding->sgraph->sites.count; i++) {
        const sw_site *site = &sharding->sgraph->sites.at[i];
        json_t *entry = sw_json_set(arena, site->is_operator ? operators : tensors,
                                    site->node->name, json_object());
        if (site->is_operator)
            write_operator(arena, entry, site->node, sharding->choice[i].layout, &sharding->mesh);
        else
            write_tensor(arena, entry, site->node, &sharding->choice[i], &sharding->mesh);
    }
}

typedef struct {
    sw_arena *arena;
    const sw_graph *graph;
    const sw_mesh *mesh;
    sw_error *err;
} reader;

/* Reads the layout under `key`. Leaves *out alone if the key is absent. */
static sw_status read_layout(const sw_layout **out, const reader *r, const sw_node *node,
                             const json_t *entry, const char *key, sw_presence presence)
{
    const char *text = NULL;
    sw_layout layout;
    SW_TRY(sw_json_get_string(&text, entry, key, presence, r->err));
    if (!text)
        return SW_OK;
    SW_TRY_AT(sw_stored_layout_parse(&layout, r->arena, node, text, r->mesh, r->err), r->err,
              "\"%s\"", key);
    *out = sw_layout_keep(r->arena, &layout);
    return SW_OK;
}

/* Only a low-precision parameter has a master copy in the optimizer. Any other is updated in place,
 * so its optimizer layout must be reachable without communication. */
static sw_status check_update(const reader *r, const sw_node *node, const sw_choice *choice)
{
    if (!choice->optimizer || sw_dtype_precise(node->dtype) != node->dtype)
        return SW_OK;
    const sw_network any = {1, {{sw_mesh_devices(r->mesh), 1, 1}}, INFINITY};
    const sw_tensor_spec spec = {&any, &node->shape, 1};
    const sw_layout *from = choice->layout;
    sw_resharding resharding;
    sw_resharding_find(&resharding, &spec, from, choice->optimizer);
    for (int i = 0; i < resharding.count; from = &resharding.step[i++].to)
        if (sw_reshard_step_bytes(&resharding.step[i], &spec, from) > 0)
            return sw_fail(r->err, SW_EINPUT,
                           "a device would update a part that it does not hold; \"optimizer\" must "
                           "only split \"layout\" further");
    return SW_OK;
}

static sw_status read_tensor(sw_choice *out, const reader *r, const sw_node *node, json_t *entry)
{
    bool is_trained = sw_node_is_trained(r->graph, node);
    SW_TRY(sw_json_check_keys(
        entry, (const char *[]){"layout", "gradient", "optimizer", "offload", NULL}, r->err));
    SW_TRY(read_layout(&out->layout, r, node, entry, "layout", SW_REQUIRED));
    out->optimizer = out->layout;
    SW_TRY(read_layout(&out->optimizer, r, node, entry, "optimizer", SW_OPTIONAL));
    out->gradient = is_trained ? out->optimizer : out->layout;
    SW_TRY(read_layout(&out->gradient, r, node, entry, "gradient", SW_OPTIONAL));
    if (sw_layout_combiner(out->layout) || sw_layout_combiner(out->optimizer) ||
        sw_layout_combiner(out->gradient) > SW_SUM)
        return sw_fail(r->err, SW_EINPUT, "only its gradient may be partial, and only as a sum");
    out->optimizer = is_trained ? out->optimizer : NULL;
    out->gradient = node->needs_gradient ? out->gradient : NULL;
    return check_update(r, node, out);
}

/* An operator's split, from the layouts given for its operands. Each factor takes its cuts from the
 * first operand that has it, starting with the output. */
static sw_layout infer_split(const sw_node *node, const sw_layout *const *given)
{
    sw_layout split = {0};
    unsigned settled = 0;
    for (int operand = SW_OUTPUT; operand >= 0; operand--) {
        if (!given[operand])
            continue;
        sw_layout lifted = sw_rule_lift(&node->rule, operand,
                                        &sw_operand_node(node, operand)->shape, given[operand]);
        SW_EACH_CUT (cut, &lifted)
            if (!(settled >> cut->dim & 1))
                sw_layout_append(&split, *cut);
        SW_EACH_CUT (cut, given[operand])
            if (cut->combiner == SW_SUM && operand != SW_OUTPUT && sw_node_passes_sums(node))
                sw_layout_append(&split, *cut);
        for (int i = 0; i < node->rule.operand[operand].count; i++)
            settled |= 1U << node->rule.operand[operand].factor[i];
    }
    sw_layout_tidy(&split);
    return split;
}

static sw_status check_operands(const reader *r, const sw_node *node, const sw_layout *const *given,
                                const sw_layout *split)
{
    for (int operand = 0; operand <= SW_OUTPUT; operand++) {
        sw_layout implied = given[operand] ? sw_split_value(node, operand, split) : (sw_layout){0};
        if (!given[operand])
            continue;
        /* Layouts are compared as text, since a window's input may be cut unevenly over two axes at
         * once. */
        const sw_node *tensor = sw_operand_node(node, operand);
        if (!strcmp(sw_stored_layout_text(r->arena, tensor, &implied, r->mesh),
                    sw_stored_layout_text(r->arena, tensor, given[operand], r->mesh)))
            continue;
        return sw_fail(r->err, SW_EINPUT,
                       "no split of this %s has these layouts: %s is '%s', where the others imply "
                       "'%s'. Give only \"inputs\" or only \"output\" to have the rest worked out",
                       node->op->name,
                       operand == SW_OUTPUT
                           ? "the output"
                           : sw_format(r->arena, "input %d ('%s')", operand, tensor->name),
                       sw_stored_layout_text(r->arena, tensor, given[operand], r->mesh),
                       sw_stored_layout_text(r->arena, tensor, &implied, r->mesh));
    }
    return SW_OK;
}

static sw_status read_operator(sw_choice *out, const reader *r, const sw_node *node, json_t *entry)
{
    const sw_layout *given[SW_OPERANDS] = {0};
    sw_strings inputs = {0};
    SW_TRY(sw_json_check_keys(entry, (const char *[]){"inputs", "output", "ring", "bf16", NULL},
                              r->err));
    SW_TRY(sw_json_get_strings(&inputs, r->arena, entry, "inputs", r->err));
    SW_TRY(read_layout(&given[SW_OUTPUT], r, node, entry, "output",
                       inputs.count ? SW_OPTIONAL : SW_REQUIRED));
    if (inputs.count && inputs.count != listed_inputs(node))
        return sw_fail(r->err, SW_EINPUT, "it has %d inputs, not %d", listed_inputs(node),
                       inputs.count);
    for (int i = 0; i < inputs.count; i++) {
        sw_layout *layout = SW_NEW(r->arena, sw_layout, 1);
        SW_TRY_AT(
            sw_stored_layout_parse(layout, r->arena, node->input[i], inputs.at[i], r->mesh, r->err),
            r->err, "input %d", i);
        given[i] = layout;
    }
    sw_layout split = infer_split(node, given);
    const json_t *ring = json_object_get(entry, "ring");
    const bool is_ring = json_is_true(ring);
    if (ring && !json_is_boolean(ring))
        return sw_fail(r->err, SW_EINPUT, "\"ring\" must be true or false");
    if (is_ring && sw_refuse_ring(node, &split))
        return sw_fail(r->err, SW_EINPUT, "\"ring\": %s", sw_refuse_ring(node, &split));
    split.is_ring = is_ring;
    const json_t *wide = json_object_get(entry, "bf16");
    if (wide && (!json_is_boolean(wide) || !node->attributes.in_fp8))
        return sw_fail(r->err, SW_EINPUT,
                       "\"bf16\" is true or false, and only for a product in fp8");
    split.is_wide = json_is_true(wide);
    out->layout = sw_layout_keep(r->arena, &split);
    return check_operands(r, node, given, &split);
}

static sw_status read_offload(sw_sharding *out, int site, const json_t *entry, sw_error *err)
{
    const char *word = sw_offload_names[SW_ON_DEVICE];
    SW_TRY(sw_json_get_string(&word, entry, "offload", SW_OPTIONAL, err));
    const int level = sw_word_index(word, sw_offload_names);
    if (level < 0)
        return sw_fail_unknown(err, "offload", word, sw_offload_names);
    out->choice[site].offload = (sw_offload)level;
    if (sw_offload_levels(out->sgraph, site, &out->choice[site], SW_HOST_ALL) >> level & 1)
        return SW_OK;
    return sw_fail(err, SW_EINPUT, "\"offload\" cannot be \"%s\" %s", word,
                   sw_offload_levels(out->sgraph, site, NULL, SW_HOST_ALL) >> level & 1
                       ? "unless all that is on the host has the optimizer's layout"
                       : "for this tensor, or with this optimizer");
}

static sw_status read_site(sw_sharding *out, const reader *r, int number, json_t *entry)
{
    const sw_site *site = &out->sgraph->sites.at[number];
    sw_choice *choice = &out->choice[number];
    SW_TRY((site->is_operator ? read_operator : read_tensor)(choice, r, site->node, entry));
    SW_TRY(sw_check_blocks(site, choice->layout, r->err));
    return read_offload(out, number, entry, r->err);
}

static sw_status read_chunked(sw_sharding *out, const json_t *root, sw_error *err)
{
    json_t *chunked = NULL;
    SW_TRY(sw_json_get(&chunked, root, "chunked_loss", JSON_TRUE, SW_OPTIONAL, err));
    if (json_is_true(chunked) && !sw_sharding_can_chunk(out))
        return sw_fail(err, SW_EINPUT,
                       "\"chunked_loss\" needs --loss cross-entropy on a linear head, whose logits "
                       "reach the loss on the same stage and in the same layout");
    sw_set_chunked(out, json_is_true(chunked));
    return SW_OK;
}

static sw_status mark_named(bool *named, const reader *r, json_t *entries, const char *kind)
{
    const sw_map ids = sw_graph_names(r->arena, r->graph);
    for (void *at = json_object_iter(entries); at; at = json_object_iter_next(entries, at)) {
        const char *name = json_object_iter_key(at);
        int id = sw_map_find_name(&ids, name);
        if (id < 0)
            return sw_fail(r->err, SW_EINPUT,
                           "the model has no %s '%s'; was the plan made for another model?", kind,
                           name);
        named[id] = true;
    }
    return SW_OK;
}

sw_status sw_sharding_read(sw_sharding *out, sw_arena *arena, const sw_graph *graph,
                           const json_t *root, sw_error *err)
{
    int64_t microbatches = 1;
    SW_TRY(sw_json_get_integer(&microbatches, root, "microbatches", 1, SW_MAX_DEVICES, SW_OPTIONAL,
                               err));
    SW_TRY_AT(sw_graph_microbatch(&graph, arena, graph, (int)microbatches, err), err,
              "\"microbatches\"");
    reader r = {arena, graph, &out->mesh, err};
    bool *placed = SW_NEW(arena, bool, graph->nodes.count),
         *split = SW_NEW(arena, bool, graph->nodes.count);
    const char *mesh;
    json_t *tensors, *operators;
    SW_TRY(sw_json_get_string(&mesh, root, "mesh", SW_REQUIRED, err));
    SW_TRY_AT(sw_mesh_parse(&out->mesh, arena, mesh, err), err, "\"mesh\"");
    SW_TRY(sw_json_get(&tensors, root, "tensors", JSON_OBJECT, SW_REQUIRED, err));
    SW_TRY(sw_json_get(&operators, root, "operators", JSON_OBJECT, SW_REQUIRED, err));
    SW_TRY(mark_named(placed, &r, tensors, "tensor"));
    SW_TRY(mark_named(split, &r, operators, "operator"));
    out->sgraph = sw_strategy_graph_make(arena, graph, placed);
    out->choice = SW_NEW(arena, sw_choice, out->sgraph->sites.count);
    for (int i = 0; i < out->sgraph->sites.count; i++) {
        const sw_site *site = &out->sgraph->sites.at[i];
        const char *kind = site->is_operator ? "operator" : "tensor";
        json_t *entry = json_object_get(site->is_operator ? operators : tensors, site->node->name);
        if (!entry)
            return sw_fail(err, SW_EINPUT,
                           "%s '%s' has no entry; was the plan made for another model?", kind,
                           site->node->name);
        SW_TRY_AT(read_site(out, &r, i, entry), err, "%s '%s'", kind, site->node->name);
    }
    SW_EACH_NODE (node, graph->nodes)
        if (split[node->id] && out->sgraph->info[node->id].split == SW_NONE)
            return sw_fail(err, SW_EINPUT,
                           "'%s' takes the layout that each reader wants; to fix one, list it "
                           "under \"tensors\" too",
                           node->name);
    SW_TRY(sw_pipeline_read(out, arena, root, err));
    SW_TRY(read_chunked(out, root, err));
    return sw_recomputation_read(out, arena, root, err);
}
