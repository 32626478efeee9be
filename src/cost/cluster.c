#include "cost/cluster.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/units.h"
#include "cost/mixed.h"
#include "cost/presets.h"
#include "fuse/fused.h"

#define FORMAT "shardwright-cluster"
enum { VERSION = 1 };

/* The least rate catches a figure given in GB/s or TFLOP/s. */
#define LEAST_RATE 1e5
#define GREATEST_RATE 1e24
#define LONGEST_LATENCY 0.5

typedef struct {
    const char *key;
    size_t offset;
    double least, most;
    bool is_optional; /* and 0 if it is left out */
} field;

#define KERNELS(member) offsetof(sw_cluster, kernels.member)

static const field device_fields[] = {
    {"matrix_flops_16", offsetof(sw_cluster, matrix_flops_16), LEAST_RATE, GREATEST_RATE},
    {"matrix_flops_32", offsetof(sw_cluster, matrix_flops_32), LEAST_RATE, GREATEST_RATE},
    {"attention_flops_16", offsetof(sw_cluster, attention_flops_16), LEAST_RATE, GREATEST_RATE},
    {"attention_flops_32", offsetof(sw_cluster, attention_flops_32), LEAST_RATE, GREATEST_RATE},
    {"vector_flops", offsetof(sw_cluster, vector_flops), LEAST_RATE, GREATEST_RATE},
    {"memory_bytes_per_s", offsetof(sw_cluster, network.memory_bandwidth), LEAST_RATE,
     GREATEST_RATE},
    {"launch_latency_s", offsetof(sw_cluster, network.launch_latency), 0, LONGEST_LATENCY},
    {"matrix_flops_4", offsetof(sw_cluster, matrix_flops_4), LEAST_RATE, GREATEST_RATE, true},
    {"matrix_flops_8", offsetof(sw_cluster, matrix_flops_8), LEAST_RATE, GREATEST_RATE, true},
    {"matrix_stall", offsetof(sw_cluster, matrix_stall), 0, 1, true},
    {"extra_traffic", offsetof(sw_cluster, extra_traffic), 0, 100, true},
    {"triton_bandwidth", offsetof(sw_cluster, triton_bandwidth), 0, 1, true},
    {"overlap", offsetof(sw_cluster, overlap), 0, 1, true},
    {"tensor_overlap", offsetof(sw_cluster, tensor_overlap), 0, 1, true},
    {"burst_gain", offsetof(sw_cluster, burst_gain), 0, 10, true},
    {"peak_flops_16", offsetof(sw_cluster, peak_flops_16), LEAST_RATE, GREATEST_RATE, true},
    {"host_latency_s", offsetof(sw_cluster, host_latency), 0, LONGEST_LATENCY, true},
    {"host_experts_latency_s", offsetof(sw_cluster, host_experts_latency), 0, LONGEST_LATENCY,
     true},
    {"host_link_bytes_per_s", offsetof(sw_cluster, network.host.link), LEAST_RATE, GREATEST_RATE,
     true},
    {"host_update_bytes_per_s", offsetof(sw_cluster, network.host.update_rate), LEAST_RATE,
     GREATEST_RATE, true},
    {"matrix_tile", KERNELS(matrix_tile), 1, 4096, true},
    {"matrix_depth_latency_s", KERNELS(depth_latency), 0, LONGEST_LATENCY, true},
    {"quantise_latency_s", KERNELS(quantise_latency), 0, LONGEST_LATENCY, true},
    {"quantise_bytes", KERNELS(quantise_bytes), 0, 100, true},
    {"attention_latency_s", KERNELS(attention_latency), 0, LONGEST_LATENCY, true},
    {"decoding_latency_s", KERNELS(decoding_latency), 0, LONGEST_LATENCY, true},
    {"attention_stall", KERNELS(attention_stall), 0, 1, true},
    {"attention_row_keys", KERNELS(attention_row_keys), 0, 1e6, true},
    {"attention_softmax_width", KERNELS(attention_softmax), 0, 1e6, true},
    {"attention_idle_rows", KERNELS(attention_idle_rows), 0, 1e6, true},
    {"attention_backward_loss", KERNELS(attention_backward), 0, 100, true},
    {"grouped_latency_s", KERNELS(grouped_latency), 0, LONGEST_LATENCY, true},
    {"grouped_loss", KERNELS(grouped_loss), 0, 100, true},
    {"routing_bytes", KERNELS(routing_bytes), 0, 100, true},
    {"grouped_idle_rows", KERNELS(grouped_idle_rows), 0, 1e6, true},
    {NULL},
};

static const field level_fields[] = {
    {"bytes_per_s", offsetof(sw_level, bandwidth), LEAST_RATE, GREATEST_RATE},
    {"latency_s", offsetof(sw_level, latency), 0, LONGEST_LATENCY},
    {"hop_latency_s", offsetof(sw_level, hop_latency), 0, LONGEST_LATENCY, true},
    {"switch_sum_bytes_per_s", offsetof(sw_level, switch_reduction), LEAST_RATE, GREATEST_RATE,
     true},
    {"ll_bytes_per_s", offsetof(sw_level, ll.bandwidth), LEAST_RATE, GREATEST_RATE, true},
    {"ll_hop_latency_s", offsetof(sw_level, ll.hop_latency), 0, LONGEST_LATENCY, true},
    {"ll128_bytes_per_s", offsetof(sw_level, ll128.bandwidth), LEAST_RATE, GREATEST_RATE, true},
    {"ll128_hop_latency_s", offsetof(sw_level, ll128.hop_latency), 0, LONGEST_LATENCY, true},
    {NULL},
};

/* A figure that a preset derives from another. Left out of a file, it changes in proportion; with
 * two bases, to the lower of the two results. A correction to its base is dropped instead, so that
 * a rate that a file gives is the rate that kernels run at. */
typedef struct {
    const char *key, *base;
    bool is_correction;
} dependence;

static const dependence device_dependences[] = {
    {"matrix_flops_8", "matrix_flops_16"},
    {"matrix_flops_4", "matrix_flops_8"},
    {"matrix_flops_32", "matrix_flops_16"},
    {"attention_flops_16", "matrix_flops_16"},
    {"attention_flops_32", "matrix_flops_32"},
    {"attention_flops_32", "attention_flops_16"},
    {"matrix_depth_latency_s", "launch_latency_s"},
    {"quantise_latency_s", "launch_latency_s"},
    {"attention_latency_s", "launch_latency_s"},
    {"decoding_latency_s", "launch_latency_s"},
    {"grouped_latency_s", "launch_latency_s"},
    {"burst_gain", "matrix_flops_8", true},
    {"burst_gain", "matrix_flops_16", true},
    {"burst_gain", "matrix_flops_32", true},
    {"burst_gain", "attention_flops_16", true},
    {"burst_gain", "attention_flops_32", true},
    {"quantise_bytes", "matrix_flops_8", true},
    {"attention_stall", "attention_flops_16", true},
    {"attention_row_keys", "attention_flops_16", true},
    {"attention_softmax_width", "attention_flops_16", true},
    {"attention_idle_rows", "attention_flops_16", true},
    {"attention_backward_loss", "attention_flops_16", true},
    {NULL},
};

static const dependence level_dependences[] = {
    {"hop_latency_s", "latency_s"},
    {"ll_hop_latency_s", "hop_latency_s"},
    {"ll128_hop_latency_s", "hop_latency_s"},
    {"switch_sum_bytes_per_s", "bytes_per_s"},
    {"ll_bytes_per_s", "bytes_per_s"},
    {"ll128_bytes_per_s", "bytes_per_s"},
    {NULL},
};

static const char *const topologies[] = {"switch", "mesh", "torus", NULL};

/* Frozen: a file that names no patterns means these. */
static const char *const format_1_fusion[] = {"virtual",
                                              "reshape",
                                              "elementwise forward",
                                              "broadcast forward",
                                              "dynamic broadcast forward",
                                              "matmul epilogue",
                                              "reduce forward",
                                              "dynamic reduce forward",
                                              "broadcast backward",
                                              "reduce epilogue",
                                              "shared prologue",
                                              "siblings",
                                              "isolated reshape",
                                              "duplicate",
                                              NULL};

unsigned sw_cluster_fusion(const sw_cluster *cluster)
{
    unsigned patterns = 0;
    for (int i = 0; sw_pattern_name(i); i++)
        if (cluster->names_fusion ? cluster->fusion >> i & 1
                                  : sw_word_index(sw_pattern_name(i), format_1_fusion) >= 0)
            patterns |= 1U << i;
    return patterns;
}

static sw_status read_fusion(sw_cluster *cluster, sw_arena *arena, const json_t *root,
                             sw_error *err)
{
    sw_strings known = {0}, named = {0};
    SW_TRY(sw_json_get_strings(&named, arena, root, "fusion", err));
    if (!json_is_array(json_object_get(root, "fusion")))
        return SW_OK;
    for (int i = 0; !i || known.at[i - 1]; i++)
        SW_PUSH(arena, known, sw_pattern_name(i));
    cluster->names_fusion = true;
    cluster->fusion = 0;
    for (int i = 0; i < named.count; i++) {
        const int pattern = sw_word_index(named.at[i], known.at);
        if (pattern < 0)
            return sw_fail_unknown(err, "fusion pattern", named.at[i], known.at);
        cluster->fusion |= 1U << pattern;
    }
    return SW_OK;
}

static void write_fusion(sw_arena *arena, json_t *root, const sw_cluster *cluster)
{
    const unsigned patterns = sw_cluster_fusion(cluster);
    if (patterns == sw_cluster_fusion(&(sw_cluster){0}))
        return;
    json_t *names = sw_json_set(arena, root, "fusion", json_array());
    for (int i = 0; sw_pattern_name(i); i++)
        if (patterns >> i & 1)
            sw_json_append(arena, names, json_string(sw_pattern_name(i)));
}

static sw_status check_keys(sw_arena *arena, json_t *object, const char *other_keys,
                            const field *fields, sw_error *err)
{
    sw_strings known = sw_split(arena, other_keys, ',');
    for (const field *f = fields; f->key; f++)
        SW_PUSH(arena, known, f->key);
    SW_PUSH(arena, known, NULL);
    return sw_json_check_keys(object, known.at, err);
}

/* Rounds to the digits that a file keeps, so that a saved plan's estimate does not change on
 * loading. */
static double as_written(double number)
{
    char digits[32];
    snprintf(digits, sizeof digits, "%.*g", SW_JSON_DIGITS, number);
    return strtod(digits, NULL);
}

static sw_status read_fields(void *record, const field *fields, const json_t *object,
                             sw_presence presence, sw_error *err)
{
    for (const field *f = fields; f->key; f++) {
        double *number = (double *)((char *)record + f->offset);
        const json_t *given = json_object_get(object, f->key);
        if (f->is_optional && json_is_number(given) && json_number_value(given) == 0)
            *number = 0;
        else
            SW_TRY(sw_json_get_number(number, object, f->key, f->least, f->most,
                                      f->is_optional ? SW_OPTIONAL : presence, err));
        *number = as_written(*number);
    }
    return SW_OK;
}

static const field *find_field(const field *fields, const char *key)
{
    while (strcmp(fields->key, key) != 0)
        fields++;
    return fields;
}

static double figure_of(const void *record, const field *f)
{
    return *(const double *)((const char *)record + f->offset);
}

/* Rescales what `record` still has from `preset`, now that `object` has been read over it. */
static void follow_bases(void *record, const void *preset, const field *fields,
                         const dependence *dependences, const json_t *object)
{
    for (const dependence *d = dependences; d->key; d++) {
        const field *own = find_field(fields, d->key), *base = find_field(fields, d->base);
        double *figure = (double *)((char *)record + own->offset);
        if (json_object_get(object, d->key))
            continue;
        if (d->is_correction && json_object_get(object, d->base))
            *figure = 0;
        if (d->is_correction || *figure == 0 || figure_of(preset, base) == 0 ||
            figure_of(record, base) == figure_of(preset, base))
            continue;
        double scaled = figure_of(preset, own) * figure_of(record, base) / figure_of(preset, base);
        scaled = as_written(fmin(fmax(scaled, own->least), own->most)); /* so a saved plan loads */
        *figure = *figure == figure_of(preset, own) ? scaled : fmin(*figure, scaled);
    }
}

static void write_fields(sw_arena *arena, json_t *object, const field *fields, const void *record)
{
    for (const field *f = fields; f->key; f++) {
        double number = figure_of(record, f);
        if (number != 0 || !f->is_optional)
            sw_json_set(arena, object, f->key, sw_json_number(number));
    }
}

static sw_status read_size(double *out, const json_t *root, const char *key, sw_presence presence,
                           sw_error *err)
{
    const char *text = json_string_value(json_object_get(root, key));
    if (text)
        SW_TRY_AT(sw_parse_bytes(out, text, err), err, "'%s'", key);
    else
        SW_TRY(sw_json_get_number(out, root, key, 1, 0x1p62, presence, err));
    *out = floor(*out);
    return SW_OK;
}

static sw_status read_topology(sw_level *level, const json_t *object, sw_error *err)
{
    const char *name = topologies[level->topology];
    SW_TRY(sw_json_get_string(&name, object, "topology", SW_OPTIONAL, err));
    int index = sw_word_index(name, topologies);
    if (index < 0)
        return sw_fail_unknown(err, "topology", name, topologies);
    int64_t links = index == (int)level->topology ? level->links : 0;
    SW_TRY(sw_json_get_integer(&links, object, "links", 1, SW_MAX_DEVICES,
                               links || index == SW_SWITCH ? SW_OPTIONAL : SW_REQUIRED, err));
    if (index == SW_SWITCH && links)
        return sw_fail(err, SW_EINPUT, "'links' needs the topology \"mesh\" or \"torus\"");
    if (index == SW_TORUS && links != 2 && links != 4 && links != 6)
        return sw_fail(err, SW_EINPUT, "'links' of a torus must be 2, 4 or 6: two a dimension");
    if (index != (int)level->topology) { /* a device keeps its total, over the new links */
        const double scale = SW_MAX(level->links, 1) / (double)SW_MAX(links, 1);
        level->bandwidth *= scale;
        level->ll.bandwidth *= scale;
        level->ll128.bandwidth *= scale;
        level->switch_reduction = 0;
    }
    level->topology = (sw_topology)index;
    level->links = (int)links;
    return SW_OK;
}

/* `level` starts as the preset's, or as zeros. `inner` is the devices of each thing it joins. */
static sw_status read_level(sw_level *level, sw_arena *arena, json_t *object, int inner,
                            sw_error *err)
{
    int64_t count = 0;
    SW_TRY(check_keys(arena, object, "count,topology,links", level_fields, err));
    SW_TRY(read_topology(level, object, err));
    SW_TRY(
        sw_json_get_integer(&count, object, "count", 1, SW_MAX_DEVICES / inner, SW_REQUIRED, err));
    level->devices = inner * (int)count;
    const sw_level preset = *level;
    SW_TRY(read_fields(level, level_fields, object,
                       level->bandwidth > 0 ? SW_OPTIONAL : SW_REQUIRED, err));
    follow_bases(level, &preset, level_fields, level_dependences, object);
    return SW_OK;
}

static sw_status read_levels(sw_network *network, sw_arena *arena, const json_t *list,
                             sw_error *err)
{
    if (json_array_size(list) < 1 || json_array_size(list) > SW_MAX_LEVELS)
        return sw_fail(err, SW_EINPUT, "'levels' must have from 1 to %d entries", SW_MAX_LEVELS);
    network->level_count = (int)json_array_size(list);
    for (int i = 0; i < network->level_count; i++)
        SW_TRY_AT(read_level(&network->level[i], arena, json_array_get(list, (size_t)i),
                             i ? network->level[i - 1].devices : 1, err),
                  err, "levels[%d]", i);
    return SW_OK;
}

/* One node has no use for the links between nodes. */
static void drop_idle_levels(sw_network *network)
{
    while (network->level_count > 1 &&
           network->level[network->level_count - 2].devices == sw_network_devices(network))
        network->level_count--;
    for (int i = network->level_count; i < SW_MAX_LEVELS; i++)
        network->level[i] = (sw_level){0};
}

static sw_status read_alike(sw_cluster *out, sw_arena *arena, json_t *root, sw_error *err)
{
    const char *preset = NULL;
    json_t *levels = NULL;
    *out = (sw_cluster){0};
    /* A part need not repeat the format of its file. */
    if (!json_is_object(root) || json_object_get(root, "format") ||
        json_object_get(root, "version"))
        SW_TRY(sw_json_check_format(root, FORMAT, VERSION, err));
    SW_TRY(check_keys(arena, root,
                      "format,version,preset,device,memory_limit,host_memory,fusion,levels",
                      device_fields, err));
    SW_TRY(sw_json_get_string(&preset, root, "preset", SW_OPTIONAL, err));
    if (preset)
        SW_TRY_AT(sw_preset_parse(out, arena, preset, err), err, "preset '%s'", preset);
    sw_presence presence = preset ? SW_OPTIONAL : SW_REQUIRED;
    SW_TRY(sw_json_get_string(&out->device, root, "device", presence, err));
    out->device = sw_format(arena, "%s", out->device);
    SW_TRY(read_size(&out->memory_limit, root, "memory_limit", presence, err));
    SW_TRY(read_size(&out->network.host.memory, root, "host_memory", SW_OPTIONAL, err));
    const sw_cluster inherited = *out;
    SW_TRY(read_fields(out, device_fields, root, presence, err));
    follow_bases(out, &inherited, device_fields, device_dependences, root);
    SW_TRY(read_fusion(out, arena, root, err));
    SW_TRY(sw_json_get(&levels, root, "levels", JSON_ARRAY, presence, err));
    if (levels)
        SW_TRY(read_levels(&out->network, arena, levels, err));
    out->network.host.devices = out->network.level->devices;
    return SW_OK;
}

/* With its idle levels. */
static sw_status read_cluster(sw_cluster *out, sw_arena *arena, json_t *root, sw_error *err)
{
    json_t *list = NULL;
    SW_TRY(sw_json_check_format(root, FORMAT, VERSION, err));
    SW_TRY(sw_json_get(&list, root, "parts", JSON_ARRAY, SW_OPTIONAL, err));
    if (!list)
        return read_alike(out, arena, root, err);
    SW_TRY(sw_json_check_keys(root, (const char *[]){"format", "version", "parts", NULL}, err));
    const int count = (int)SW_MIN(json_array_size(list), SW_MOST_PARTS + 1);
    sw_cluster *parts = SW_NEW(arena, sw_cluster, count);
    for (int i = 0; i < count; i++)
        SW_TRY_AT(read_alike(&parts[i], arena, json_array_get(list, (size_t)i), err), err,
                  "parts[%d]", i);
    return sw_cluster_join(out, arena, parts, count, err);
}

sw_status sw_cluster_from_json(sw_cluster *out, sw_arena *arena, json_t *root, sw_error *err)
{
    SW_TRY(read_cluster(out, arena, root, err));
    drop_idle_levels(&out->network);
    return SW_OK;
}

json_t *sw_cluster_to_json(sw_arena *arena, const sw_cluster *cluster)
{
    const sw_network *network = &cluster->network;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "format", json_string(FORMAT));
    sw_json_set(arena, root, "version", json_integer(VERSION));
    if (cluster->parts) {
        json_t *parts = sw_json_set(arena, root, "parts", json_array());
        for (int i = 0; i < network->part_count; i++)
            sw_json_append(arena, parts, sw_cluster_to_json(arena, &cluster->parts[i]));
        return json_incref(root);
    }
    sw_json_set(arena, root, "device", sw_json_string(arena, cluster->device));
    sw_json_set(arena, root, "memory_limit", json_integer((json_int_t)cluster->memory_limit));
    if (network->host.memory > 0)
        sw_json_set(arena, root, "host_memory", json_integer((json_int_t)network->host.memory));
    write_fields(arena, root, device_fields, cluster);
    write_fusion(arena, root, cluster);
    json_t *levels = sw_json_set(arena, root, "levels", json_array());
    for (int i = 0, inner = 1; i < network->level_count; inner = network->level[i++].devices) {
        json_t *level = sw_json_append(arena, levels, json_object());
        sw_json_set(arena, level, "count", json_integer(network->level[i].devices / inner));
        write_fields(arena, level, level_fields, &network->level[i]);
        if (network->level[i].topology != SW_SWITCH) {
            sw_json_set(arena, level, "topology",
                        json_string(topologies[network->level[i].topology]));
            sw_json_set(arena, level, "links", json_integer(network->level[i].links));
        }
    }
    return json_incref(root);
}

/* A missing file whose name has no folder or extension is more likely a mistyped preset. */
static bool names_file(const char *spec)
{
    return strchr(spec, '/') || (!strchr(spec, ':') && (strchr(spec, '.') || sw_file_exists(spec)));
}

static sw_status parse_one(sw_cluster *out, sw_arena *arena, const char *spec, sw_error *err)
{
    if (names_file(spec)) {
        json_t *root;
        SW_TRY(sw_json_read(&root, arena, spec, err));
        SW_TRY_AT(read_cluster(out, arena, root, err), err, "%s", spec);
        return SW_OK;
    }
    SW_TRY_AT(sw_preset_parse(out, arena, spec, err), err, "cluster '%s'", spec);
    return SW_OK;
}

sw_status sw_cluster_parse(sw_cluster *out, sw_arena *arena, const char *spec, sw_error *err)
{
    if (!strchr(spec, '+') || sw_file_exists(spec)) {
        SW_TRY(parse_one(out, arena, spec, err));
        drop_idle_levels(&out->network);
        return SW_OK;
    }
    const sw_strings specs = sw_split(arena, spec, '+');
    sw_cluster *parts = SW_NEW(arena, sw_cluster, specs.count);
    for (int i = 0; i < specs.count; i++)
        SW_TRY(parse_one(&parts[i], arena, specs.at[i], err));
    SW_TRY_AT(sw_cluster_join(out, arena, parts, specs.count, err), err, "cluster '%s'", spec);
    return SW_OK;
}

const char *sw_cluster_text(sw_arena *arena, const sw_cluster *cluster)
{
    sw_strings parts = {0};
    for (int i = 0; i < cluster->network.part_count; i++)
        SW_PUSH(arena, parts, sw_cluster_text(arena, &cluster->parts[i]));
    if (parts.count)
        return sw_join(arena, &parts, " and ");
    int each = cluster->network.level[0].devices;
    int nodes = sw_network_devices(&cluster->network) / each;
    return nodes == 1 ? sw_format(arena, "%d %s", each, cluster->device)
                      : sw_format(arena, "%d nodes of %d %s", nodes, each, cluster->device);
}
