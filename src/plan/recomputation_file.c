/* Writes and reads the key "recompute" of a plan file. A layer has a policy, or a list of the
 * operators that it runs again. */

#include "plan/file.h"

void sw_recomputation_write(sw_arena *arena, json_t *root, const sw_sharding *sharding)
{
    const sw_strategy_graph *sgraph = sharding->sgraph;
    const int *policies = sw_layer_policies(arena, sharding);
    json_t *layers = sw_json_own(arena, json_object());
    for (const sw_site *site = sgraph->sites.at; site < sgraph->sites.at + sgraph->sites.count;
         site++) {
        if (!site->is_operator || !sharding->choice[site - sgraph->sites.at].recompute)
            continue;
        const char *layer = sgraph->layers.at[site->layer];
        json_t *list = json_object_get(layers, layer);
        if (policies[site->layer] == SW_MIXED_POLICIES)
            sw_json_append(arena, list ? list : sw_json_set(arena, layers, layer, json_array()),
                           sw_json_string(arena, site->node->name));
        else
            sw_json_set(arena, layers, layer,
                        json_string(sw_recompute_names[policies[site->layer]]));
    }
    if (json_object_size(layers))
        sw_json_set(arena, root, "recompute", json_incref(layers));
}

static sw_status read_operators(sw_sharding *out, sw_arena *arena, const sw_map *ids,
                                const json_t *entries, int layer, sw_error *err)
{
    const sw_strategy_graph *sgraph = out->sgraph;
    sw_strings names = {0};
    SW_TRY(sw_json_get_strings(&names, arena, entries, sgraph->layers.at[layer], err));
    for (int i = 0; i < names.count; i++) {
        const int id = sw_map_find_name(ids, names.at[i]),
                  site = id < 0 ? SW_NONE : sgraph->info[id].split;
        if (site == SW_NONE || sgraph->sites.at[site].layer != layer)
            return sw_fail(err, SW_EINPUT, "'%s' is not one of the layer's \"operators\"",
                           names.at[i]);
        out->choice[site].recompute = SW_RECOMPUTE_FULL;
    }
    return SW_OK;
}

static sw_status read_policy(int *out, const json_t *entries, const char *layer, sw_error *err)
{
    const char *word = sw_recompute_names[SW_RECOMPUTE_NONE];
    SW_TRY(sw_json_get_string(&word, entries, layer, SW_OPTIONAL, err));
    *out = sw_word_index(word, sw_recompute_names);
    return *out < 0 ? sw_fail_unknown(err, "recomputation", word, sw_recompute_names) : SW_OK;
}

static sw_status read_layers(sw_sharding *out, sw_arena *arena, json_t *entries, sw_error *err)
{
    const sw_strategy_graph *sgraph = out->sgraph;
    const sw_map ids = sw_graph_names(arena, sgraph->graph);
    const char **names = SW_NEW(arena, const char *, sgraph->layers.count + 1);
    int *policies = SW_NEW(arena, int, sgraph->layers.count);
    for (int layer = 0; layer < sgraph->layers.count; layer++) {
        names[layer] = sgraph->layers.at[layer];
        policies[layer] = SW_MIXED_POLICIES;
        SW_TRY_AT(json_is_array(json_object_get(entries, names[layer]))
                      ? read_operators(out, arena, &ids, entries, layer, err)
                      : read_policy(&policies[layer], entries, names[layer], err),
                  err, "'%s'", names[layer]);
    }
    SW_TRY(sw_json_check_keys(entries, names, err));
    sw_set_recomputation(out, policies);
    sw_tidy_recomputation(arena, out);
    return SW_OK;
}

sw_status sw_recomputation_read(sw_sharding *out, sw_arena *arena, const json_t *root,
                                sw_error *err)
{
    json_t *layers = NULL;
    SW_TRY(sw_json_get(&layers, root, "recompute", JSON_OBJECT, SW_OPTIONAL, err));
    if (layers)
        SW_TRY_AT(read_layers(out, arena, layers, err), err, "\"recompute\"");
    return SW_OK;
}
