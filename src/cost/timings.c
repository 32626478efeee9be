#include "cost/timings.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "cost/nccl_tests.h"

#define FORMAT "shardwright-timings"
#define LONGEST_SECONDS 1e4
#define LARGEST_FILE ((size_t)1 << 28)

/* A node of more devices than this is a rack, whose fast links join several hosts. */
enum { LARGEST_HOST = 16 };

/* The fit predicts each one thousands of times. */
enum { MOST_TIMINGS = 100000 };

const char *const sw_timed_kind_names[] = {"matmul",         "attention",  "experts",
                                           "stream",         "all_reduce", "all_gather",
                                           "reduce_scatter", "all_to_all", NULL};

/* One row of a timings file. The first failure stands, and later reads give 1. */
typedef struct {
    sw_arena *arena;
    json_t *object;
    sw_strings keys; /* those asked for */
    sw_status status;
    sw_error *err;
} row;

static double read_size(row *r, const char *key, int64_t unless_given)
{
    int64_t size = unless_given;
    SW_PUSH(r->arena, r->keys, key);
    if (r->status == SW_OK)
        r->status = sw_json_get_integer(&size, r->object, key, 1, INT32_MAX,
                                        unless_given ? SW_OPTIONAL : SW_REQUIRED, r->err);
    return r->status == SW_OK ? (double)size : 1;
}

static double read_number(row *r, const char *key, double least, double most)
{
    double number = 1;
    SW_PUSH(r->arena, r->keys, key);
    if (r->status == SW_OK)
        r->status = sw_json_get_number(&number, r->object, key, least, most, SW_REQUIRED, r->err);
    return number;
}

static bool read_switch(row *r, const char *key)
{
    json_t *value = NULL;
    SW_PUSH(r->arena, r->keys, key);
    if (r->status == SW_OK)
        r->status = sw_json_get(&value, r->object, key, JSON_TRUE, SW_OPTIONAL, r->err);
    return json_is_true(value);
}

static sw_kernel_query read_kernel(row *r, sw_op_kind kind, sw_unit unit)
{
    sw_kernel_query query = {kind, unit, .dtype = SW_BF16, .is_launched = true};
    const char *name = NULL;
    SW_PUSH(r->arena, r->keys, "dtype");
    if (r->status == SW_OK)
        r->status = sw_json_get_string(&name, r->object, "dtype", SW_REQUIRED, r->err);
    if (r->status == SW_OK)
        r->status = sw_dtype_parse_float(&query.dtype, name, r->err);
    query.is_burst = !read_switch(r, "sustained");
    return query;
}

/* As in a plan, the tensors around a product in fp8 have 16 bits. */
static double element_bytes(const sw_kernel_query *query)
{
    return sw_dtype_bytes(query->dtype == SW_FP8 ? SW_BF16 : query->dtype);
}

static void read_matmul(sw_timing *out, row *r)
{
    sw_kernel_query *q = &out->kernel[out->kernel_count++];
    *q = read_kernel(r, SW_OP_MATMUL, SW_MATRIX_UNIT);
    const double m = read_size(r, "m", 0), n = read_size(r, "n", 0), k = read_size(r, "k", 0);
    q->batch = 1;
    q->m = (int64_t)m;
    q->n = (int64_t)n;
    q->k = (int64_t)k;
    q->flops = 2 * m * n * k;
    q->bytes = (m * k + k * n + m * n) * element_bytes(q);
    q->quantised = read_switch(r, "quantises") ? m * k : 0;
    out->sizes = sw_format(r->arena, "%.0f x %.0f x %.0f", m, n, k);
}

static void read_attention(sw_timing *out, row *r)
{
    sw_kernel_query *q = &out->kernel[out->kernel_count++];
    *q = read_kernel(r, SW_OP_ATTENTION, SW_ATTENTION_UNIT);
    const double batch = read_size(r, "batch", 0), heads = read_size(r, "heads", 0),
                 kv_heads = read_size(r, "kv_heads", 0), queries = read_size(r, "queries", 0),
                 keys = read_size(r, "keys", 0), width = read_size(r, "head_dim", 0),
                 seen = SW_MIN(keys, read_size(r, "window", INT32_MAX));
    const bool is_causal = read_switch(r, "causal");
    q->is_backward = read_switch(r, "backward");
    q->decoding = queries == 1 && !q->is_backward ? SW_STARTS_DECODING : 0;
    q->batch = (int64_t)(batch * kv_heads);
    q->m = (int64_t)ceil(queries * heads / kv_heads);
    q->n = (int64_t)(q->decoding ? seen : keys);
    q->k = (int64_t)(q->decoding ? 2 * width : width); /* a decode step reads keys and values */
    q->span = is_causal && queries > 1 ? seen * (1 - seen / keys / 2) : seen;
    q->flops = (q->is_backward ? 10 : 4) * batch * heads * queries * q->span * width;
    q->bytes = (q->is_backward ? 4 : 2) * batch * (heads * queries + kv_heads * keys) * width *
               element_bytes(q);
    out->sizes = sw_format(r->arena, "%.0f x %.0f by %.0f, %.0f/%.0f heads of %.0f%s%s", batch,
                           queries, keys, heads, kv_heads, width, is_causal ? ", causal" : "",
                           q->is_backward ? ", backward" : "");
}

/* A layer of gated experts: two grouped products, and the activation between them. */
static void read_experts(sw_timing *out, row *r)
{
    sw_kernel_query q = read_kernel(r, SW_OP_EXPERTS, SW_MATRIX_UNIT);
    const double rows = read_size(r, "rows", 0), experts = read_size(r, "experts", 0),
                 hidden = read_size(r, "hidden", 0), inner = read_size(r, "inner", 0),
                 tokens = read_size(r, "tokens", 0);
    q.batch = (int64_t)experts;
    q.span = rows / experts;
    q.routed = rows * hidden;
    q.quantised = q.routed / 2;
    for (int matrices = 2; matrices > 0; matrices--) {
        q.flops = 2 * matrices * rows * hidden * inner;
        q.bytes = (matrices * inner * (SW_MIN(rows, experts) * hidden + rows) + tokens * hidden) *
                  element_bytes(&q);
        out->kernel[out->kernel_count++] = q;
    }
    out->kernel[out->kernel_count++] = (sw_kernel_query){
        .dtype = SW_F32, .bytes = 3 * rows * inner * element_bytes(&q), .is_launched = true};
    out->sizes =
        sw_format(r->arena, "%.0f rows, %.0f experts of %.0f x %.0f", rows, experts, hidden, inner);
}

sw_timing sw_collective_timing(sw_arena *arena, sw_timed_kind kind, int ranks, int hosts,
                               double bytes, double seconds)
{
    return (sw_timing){kind,
                       sw_format(arena, "%s, %d ranks on %s", sw_show_bytes(arena, bytes), ranks,
                                 sw_show_counted(arena, hosts, "host")),
                       seconds,
                       .bytes = bytes,
                       .ranks = ranks,
                       .hosts = hosts};
}

sw_status sw_timings_add(sw_timings *timings, sw_arena *arena, sw_timing timing, sw_error *err)
{
    if (timings->rows.count == MOST_TIMINGS)
        return sw_fail(err, SW_EINPUT, "there are more than the limit of %d timings", MOST_TIMINGS);
    SW_PUSH(arena, timings->rows, timing);
    return SW_OK;
}

static sw_status read_row(sw_timing *out, sw_arena *arena, json_t *object, sw_error *err)
{
    row r = {arena, object, .err = err};
    const char *name;
    SW_TRY(sw_json_get_string(&name, object, "kind", SW_REQUIRED, err));
    const int kind = sw_word_index(name, sw_timed_kind_names);
    if (kind < 0)
        return sw_fail_unknown(err, "kind", name, sw_timed_kind_names);
    *out = (sw_timing){(sw_timed_kind)kind,
                       .seconds = read_number(&r, "seconds", 1e-9, LONGEST_SECONDS)};
    if (kind == SW_TIMED_MATMUL)
        read_matmul(out, &r);
    else if (kind == SW_TIMED_ATTENTION)
        read_attention(out, &r);
    else if (kind == SW_TIMED_EXPERTS)
        read_experts(out, &r);
    else
        out->bytes = read_number(&r, "bytes", 1, 0x1p62);
    if (kind == SW_TIMED_STREAM)
        out->sizes = sw_show_bytes(arena, out->bytes);
    if (kind >= SW_TIMED_ALL_REDUCE) {
        const int ranks = (int)read_size(&r, "ranks", 0), hosts = (int)read_size(&r, "hosts", 1);
        *out = sw_collective_timing(arena, out->kind, ranks, hosts, out->bytes, out->seconds);
    }
    SW_TRY(r.status);
    SW_PUSH(arena, r.keys, "kind");
    SW_PUSH(arena, r.keys, NULL);
    return sw_json_check_keys(object, r.keys.at, err);
}

static sw_status read_document(sw_timings *timings, sw_arena *arena, json_t *root, sw_error *err)
{
    static const char *const keys[] = {"format",       "version", "device", "devices",
                                       "memory_bytes", "timings", NULL};
    json_t *rows;
    SW_TRY(sw_json_check_format(root, FORMAT, 1, err));
    SW_TRY(sw_json_check_keys(root, keys, err));
    SW_TRY(sw_json_get_string(&timings->device, root, "device", SW_OPTIONAL, err));
    SW_TRY(
        sw_json_get_number(&timings->memory, root, "memory_bytes", 1e6, 0x1p62, SW_OPTIONAL, err));
    SW_TRY(sw_json_get_integer(&timings->devices, root, "devices", 1, SW_MAX_DEVICES, SW_OPTIONAL,
                               err));
    SW_TRY(sw_json_get(&rows, root, "timings", JSON_ARRAY, SW_REQUIRED, err));
    if (!json_array_size(rows))
        return sw_fail(err, SW_EINPUT, "'timings' is empty");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        sw_timing timing;
        SW_TRY_AT(read_row(&timing, arena, json_array_get(rows, i), err), err, "timings[%zu]", i);
        SW_TRY(sw_timings_add(timings, arena, timing, err));
    }
    return SW_OK;
}

sw_status sw_timings_read(sw_timings *timings, sw_arena *arena, const char *path, sw_error *err)
{
    sw_bytes bytes;
    json_t *root;
    SW_TRY(sw_file_read(&bytes, arena, path, LARGEST_FILE, err));
    SW_TRY(sw_decode_text(&bytes, arena, path, "a file of timings", err));
    const char *text = (const char *)bytes.at;
    const char first = text[strspn(text, " \t\r\n")];
    if (first && first != '{' && !strstr(text, "\"" FORMAT "\""))
        return sw_read_nccl_tests(timings, arena, text, path, err);
    SW_TRY(sw_json_parse(&root, arena, bytes, path, err));
    SW_TRY_AT(read_document(timings, arena, root, err), err, "%s", path);
    return SW_OK;
}

int sw_timing_nodes(const sw_network *network, const sw_timing *timing)
{
    const int node = network->level[0].devices;
    return node > LARGEST_HOST ? (timing->ranks - 1) / node + 1 : timing->hosts;
}

sw_status sw_timings_check(const sw_timings *timings, sw_arena *scratch, const sw_cluster *cluster,
                           sw_error *err)
{
    const sw_network *network = &cluster->network;
    const int node = network->level[0].devices,
              most_nodes = network->level[network->level_count > 1].devices / node;
    for (const sw_timing *t = timings->rows.at; t < timings->rows.at + timings->rows.count; t++) {
        if (t->kind < SW_TIMED_ALL_REDUCE)
            continue;
        const int nodes = sw_timing_nodes(network, t);
        if (t->ranks < 2 || t->ranks % nodes)
            return sw_fail(err, SW_EINPUT,
                           "%s of %s: a collective needs two ranks, and as many on each node",
                           sw_timed_kind_names[t->kind], t->sizes);
        if (nodes > most_nodes || t->ranks / nodes > node)
            return sw_fail(err, SW_EINPUT, "%s of %s: the cluster has only %s",
                           sw_timed_kind_names[t->kind], t->sizes,
                           sw_cluster_text(scratch, cluster));
    }
    return SW_OK;
}

static double collective_seconds(const sw_network *whole, const sw_timing *timing)
{
    const sw_group all = {1, {{1, timing->ranks}}};
    const int nodes = sw_timing_nodes(whole, timing);
    sw_network used = *whole;
    used.level_count = nodes > 1 ? 2 : 1;
    used.level[0].devices = timing->ranks / nodes;
    used.level[1].devices = timing->ranks;
    return timing->kind == SW_TIMED_ALL_TO_ALL ? sw_fetch_seconds(&used, &all, &all, timing->bytes)
           : timing->kind == SW_TIMED_ALL_REDUCE ? sw_all_reduce_seconds(&used, &all, timing->bytes)
                                                 : sw_ring_seconds(&used, &all, timing->bytes);
}

double sw_timing_predicted(const sw_cluster *cluster, const sw_timing *timing)
{
    if (timing->kind >= SW_TIMED_ALL_REDUCE)
        return collective_seconds(&cluster->network, timing);
    if (timing->kind == SW_TIMED_STREAM)
        return sw_stream_seconds(&cluster->network, timing->bytes);
    double seconds = 0;
    for (int i = 0; i < timing->kernel_count; i++)
        seconds += sw_query_seconds(cluster, &timing->kernel[i]);
    return seconds;
}
