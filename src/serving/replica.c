#include "serving/replica.h"

#include <math.h>
#include <string.h>

#include "cost/query.h"

#define EACH(type, name, list)                                                                     \
    for (const type *name = (list).at; name != (list).at + (list).count; name++)

/* Scans keep their state in float32, and sampling makes several passes over such logits. */
enum { STATE_BYTES = 4, LOGIT_BYTES = 4, SAMPLING_PASSES = 3, POPULARITIES = 16 };

static double part(int64_t size, int parts)
{
    return ceil((double)size / parts);
}

static double element_bytes(const sw_replica *r)
{
    return sw_dtype_bytes(r->model.decoder->dtype);
}

static sw_group devices_in_a_row(int count)
{
    return (sw_group){count > 1, {{1, count}}};
}

const char *sw_refuse_serving_layout(const sw_decoder *decoder, sw_serving_layout layout)
{
    EACH(sw_served_attention, at, decoder->attentions)
    {
        if (at->heads % layout.tp)
            return "tp must divide the attention heads";
        if (!at->latent && at->kv_heads % layout.tp && layout.tp % at->kv_heads)
            return "tp must divide the KV heads, or be a multiple of them";
    }
    if (layout.pp > decoder->layers)
        return "pp must be at most the number of layers";
    if (layout.dp * layout.tp % layout.ep)
        return "ep must divide dp x tp";
    if (!decoder->experts.count && layout.ep > 1)
        return "ep needs a model with experts";
    EACH(sw_served_experts, at, decoder->experts)
    if (at->experts < layout.ep)
        return "ep must be at most the number of experts";
    return NULL;
}

/* Checkpoints in fp8 and fp4 quantise the activations too, where the device can multiply those. */
static sw_kernel_query product_query(const sw_replica *r, const sw_storage_type *type, double flops)
{
    const sw_cluster *device = &r->device;
    const char *name = type ? type->name : "";
    const bool has_4 = device->matrix_flops_4 > 0 && device->matrix_flops_8 > 0,
               is_4 = has_4 && !strcmp(name, "nvfp4"),
               is_8 = is_4 || !strcmp(name, "fp8") || (has_4 && !strcmp(name, "mxfp4"));
    return (sw_kernel_query){SW_OP_MATMUL,
                             SW_MATRIX_UNIT,
                             .dtype = is_8 ? SW_FP8 : r->model.decoder->dtype,
                             .flops = flops *
                                      (is_4 ? device->matrix_flops_8 / device->matrix_flops_4 : 1),
                             .is_launched = true,
                             .is_burst = true};
}

static double read_bytes(const sw_replica *r, const sw_kernel_query *query, double bytes)
{
    const bool is_widened = query->dtype != SW_FP8 && bytes < element_bytes(r);
    return bytes + (is_widened ? r->model.engine->widening : 0);
}

static double depth_of(const sw_replica *r, const sw_served_product *at)
{
    return part(at->depth, at->split == SW_ROW_PRODUCT ? r->layout.tp : 1);
}

static double width_of(const sw_replica *r, const sw_served_product *at)
{
    return part(at->width, at->split == SW_COLUMN_PRODUCT ? r->layout.tp : 1);
}

static double product_seconds(const sw_replica *r, const sw_served_product *at, double tokens)
{
    const double depth = depth_of(r, at), width = width_of(r, at);
    sw_kernel_query query = product_query(r, at->type, 2 * tokens * depth * width);
    query.batch = 1;
    query.m = (int64_t)tokens;
    query.n = (int64_t)width;
    query.k = (int64_t)depth;
    query.bytes = depth * width * read_bytes(r, &query, at->bytes) +
                  tokens * (depth + width) * element_bytes(r);
    const double launches = query.dtype == SW_FP8 ? r->model.engine->quantising_kernels : 0;
    return (double)at->count *
           (sw_query_seconds(&r->device, &query) + launches * r->device.network.launch_latency);
}

/* An engine's own kernel reads its peers' memory: all of each one's tensor at once, or else a part
 * of each, twice. It needs them in one node, and large tensors go to NCCL. */
static double all_reduce_seconds(const sw_replica *r, double bytes)
{
    const sw_network *network = &r->device.network;
    const int size = r->layout.tp;
    const sw_group group = devices_in_a_row(size);
    if (size == 1)
        return 0;
    const double library = sw_all_reduce_seconds(network, &group, bytes),
                 latency = r->model.engine->all_reduce * network->launch_latency,
                 sent = (size - 1) * bytes / network->level[0].bandwidth;
    return sw_outermost_level(network, &group)
               ? library
               : fmin(library, fmin(latency + sent, 2 * latency + 2 * sent / size));
}

static double layers_seconds(const sw_replica *r, double tokens)
{
    const sw_decoder *d = r->model.decoder;
    const sw_network *network = &r->device.network;
    /* A norm also adds to the residual. Rotations and activations read what columns give, and write
     * what rows take. */
    double seconds = 0, elements = 4 * d->norm_elements;
    EACH(sw_served_product, at, d->products)
    {
        seconds += product_seconds(r, at, tokens);
        elements +=
            (double)at->count * (at->split == SW_ROW_PRODUCT ? depth_of(r, at) : width_of(r, at));
    }
    const double launches = (double)d->norms + (double)d->blocks * r->model.engine->small_kernels;
    return seconds + launches * network->launch_latency +
           tokens * elements * element_bytes(r) / network->memory_bandwidth +
           (double)d->blocks * all_reduce_seconds(r, tokens * (double)d->width * element_bytes(r));
}

/* The share of the experts that some token chooses, when their popularity follows a power law. */
static double chosen_share(const sw_served_experts *at, double tokens, double skew)
{
    double weight[POPULARITIES], total = 0, share = 0;
    for (int i = 0; i < POPULARITIES; i++)
        total += weight[i] = pow(i + 0.5, -skew);
    const double mean = (double)at->choices / (double)at->experts;
    for (int i = 0; i < POPULARITIES; i++)
        share += 1 - pow(1 - fmin(mean * POPULARITIES * weight[i] / total, 1), tokens);
    return fmax(share / POPULARITIES, mean);
}

/* The expected largest of `groups` counts, each of that mean, and with at most `most`. */
static double busiest(double mean, double most, int groups)
{
    const double deviations =
        fmax(sqrt(2 * log(groups)) - 0.6, 0); /* near that of so many normals */
    return fmin(mean + deviations * sqrt(mean * fmax(1 - mean / most, 0)), most);
}

/* Between replicas of attention, tokens go to all the devices or only to those that they chose. */
static double exchange_seconds(const sw_replica *r, const sw_served_experts *at, double tokens)
{
    const int devices = r->layout.dp * r->layout.tp;
    const sw_group group = devices_in_a_row(devices);
    const double bytes = tokens * (double)at->width * element_bytes(r),
                 wanted = 1 - pow(1 - 1.0 / r->layout.ep, (double)at->choices);
    if (r->layout.dp == 1)
        return 0;
    return 2 * fmin(sw_ring_seconds(&r->device.network, &group, bytes),
                    sw_exchange_seconds(&r->device.network, &group, bytes * wanted, true));
}

static double experts_seconds(const sw_replica *r, const sw_served_experts *at, double tokens)
{
    const int groups = r->layout.ep, slices = r->layout.dp * r->layout.tp / groups;
    const double own = part(at->experts, groups), all = tokens * (double)at->choices,
                 imbalance = groups > 1 ? fmax(r->model.imbalance, 1) : 1,
                 rows =
                     fmin(imbalance * busiest(all * own / (double)at->experts, all, groups), all),
                 used = fmin(
                     busiest(own * chosen_share(at, tokens, r->model.engine->skew), own, groups),
                     rows);
    sw_kernel_query query = product_query(r, at->type, 2 * rows * at->weights / slices);
    query.kind = SW_OP_EXPERTS;
    query.batch = (int64_t)own;
    query.span = rows / used;
    query.routed = rows * (double)at->width;
    query.bytes = used * at->weights * read_bytes(r, &query, at->bytes) / slices +
                  2 * query.routed * element_bytes(r);
    return (double)at->count *
           (r->model.engine->experts * sw_query_seconds(&r->device, &query) +
            r->model.engine->routing_kernels * r->device.network.launch_latency +
            exchange_seconds(r, at, tokens));
}

static double head_seconds(const sw_replica *r, double rows)
{
    const sw_served_product *head = &r->model.decoder->head;
    const sw_group group = devices_in_a_row(r->layout.tp);
    const double logits = rows * (double)head->width;
    if (!head->count)
        return 0;
    return product_seconds(r, head, rows) +
           (r->layout.tp > 1
                ? sw_ring_seconds(&r->device.network, &group, logits * element_bytes(r))
                : 0) +
           SAMPLING_PASSES * sw_stream_seconds(&r->device.network, logits * LOGIT_BYTES);
}

/* Within an octave, the grid's points are evenly spaced. */
static double grid_point(int index)
{
    return ldexp(1 + (double)(index % SW_GRID_STEPS) / SW_GRID_STEPS, index / SW_GRID_STEPS);
}

static double from_grid(const double *grid, double tokens)
{
    int octave;
    if (tokens < 1)
        return 0;
    const double place = (2 * frexp(tokens, &octave) - 1 + octave - 1) * SW_GRID_STEPS;
    if (place >= SW_GRID - 1)
        return grid[SW_GRID - 1] * tokens / grid_point(SW_GRID - 1);
    const int below = (int)place;
    return grid[below] + (place - below) * (grid[below + 1] - grid[below]);
}

static double weight_bytes(const sw_replica *r)
{
    const sw_decoder *d = r->model.decoder;
    const double table = d->table_bytes / r->layout.tp,
                 head = depth_of(r, &d->head) * width_of(r, &d->head) * d->head.bytes;
    double layers = d->other_bytes;
    EACH(sw_served_product, at, d->products)
    layers += (double)at->count * depth_of(r, at) * width_of(r, at) * at->bytes;
    EACH(sw_served_experts, at, d->experts)
    layers += (double)at->count * part(at->experts, r->layout.ep) * at->weights * at->bytes *
              r->layout.ep / (r->layout.dp * r->layout.tp);
    return r->share * layers + (r->layout.pp > 1 || d->is_tied ? fmax(table, head) : table + head);
}

void sw_replica_price(sw_replica *out, const sw_served_model *model, sw_serving_layout layout)
{
    const sw_decoder *d = model->decoder;
    *out = (sw_replica){*model, layout, *model->cluster,
                        part(d->layers, layout.pp) / (double)d->layers};
    out->device.kernels.quantise_bytes = 0; /* engines quantise in the kernel before */
    out->device.extra_traffic = 0;
    out->weights = weight_bytes(out);
    for (int i = 0; i < SW_GRID; i++) {
        out->layers[i] = layers_seconds(out, grid_point(i));
        out->head[i] = head_seconds(out, grid_point(i));
        EACH(sw_served_experts, at, d->experts)
        out->experts[i] += experts_seconds(out, at, grid_point(i));
    }
}

/* The keys that a query sees in the mean, where it would see `span` under a plain causal mask. */
static double visible(const sw_served_attention *at, double span)
{
    span = at->window ? fmin(span, (double)at->window) : span;
    return at->chunk ? fmin(span, (double)at->chunk / 2) : span;
}

/* Of a position. A latent cache is whole on every device. */
static double cached_elements(const sw_served_attention *at, int tp)
{
    return at->latent ? (double)at->latent
                      : part(at->kv_heads, tp) * (double)(at->depth + at->width);
}

static double attention_seconds(const sw_replica *r, const sw_served_attention *at,
                                const sw_step_work *work)
{
    const double heads = (double)at->heads / r->layout.tp, wide = (double)(at->depth + at->width),
                 cached = cached_elements(at, r->layout.tp);
    sw_kernel_query query = {SW_OP_ATTENTION, SW_ATTENTION_UNIT, .is_launched = true,
                             .is_burst = true};
    double seconds = 0;
    if (work->prefilled > 0) {
        query.dtype = r->model.decoder->dtype;
        query.span = visible(at, work->span);
        query.batch = (int64_t)heads;
        query.m = (int64_t)work->prefilled;
        query.n = (int64_t)(2 * query.span) + 1;
        query.k = at->depth;
        query.flops = 2 * heads * work->prefilled * query.span * wide;
        query.bytes =
            (work->prefilled * (heads * wide + cached) + query.span * cached) * element_bytes(r);
        seconds += sw_query_seconds(&r->device, &query);
    }
    if (work->decoded > 0) {
        const double keys = work->decoded * visible(at, work->context);
        query.decoding = SW_STARTS_DECODING;
        query.dtype = r->model.cache;
        query.batch = 1;
        query.n = (int64_t)keys;
        query.k = (int64_t)cached;
        query.flops = 2 * heads * keys * (1 + r->model.drafts) * (at->latent ? 2 * cached : wide);
        seconds += sw_query_seconds(&r->device, &query);
    }
    return (double)at->count * seconds;
}

/* A prefill reads a query, a key and a value and writes a result; a decode step, the whole state.
 */
static double scan_seconds(const sw_replica *r, const sw_served_scan *at, const sw_step_work *work)
{
    const double width = part(at->width, r->layout.tp);
    const sw_kernel_query query = {SW_OP_SCAN,
                                   (sw_unit)at->unit,
                                   .dtype = r->model.decoder->dtype,
                                   .flops = work->prefilled * at->flops / r->layout.tp,
                                   .bytes = 4 * work->prefilled * width * element_bytes(r),
                                   .is_launched = true,
                                   .is_burst = true};
    const double states =
        work->decoded * (2 + r->model.drafts) * width * (double)at->depth * STATE_BYTES;
    return (double)at->count * ((work->prefilled > 0 ? sw_query_seconds(&r->device, &query) : 0) +
                                (states > 0 ? sw_stream_seconds(&r->device.network, states) : 0));
}

/* A draft is taken to be one more layer and the head, as with MTP or EAGLE. */
static double drafting_seconds(const sw_replica *r, const sw_step_work *work)
{
    const double layers =
        from_grid(r->layers, work->decoded) + from_grid(r->experts, work->all_decoded);
    return r->model.drafts *
           (layers / (double)r->model.decoder->layers + from_grid(r->head, work->decoded));
}

double sw_replica_step_seconds(const sw_replica *r, const sw_step_work *work)
{
    const sw_decoder *d = r->model.decoder;
    const sw_engine *engine = r->model.engine;
    const double each = 1 + r->model.drafts, tokens = work->prefilled + each * work->decoded;
    double layers = from_grid(r->layers, tokens) +
                    from_grid(r->experts, work->all_prefilled + each * work->all_decoded);
    EACH(sw_served_attention, at, d->attentions)
    layers += attention_seconds(r, at, work);
    EACH(sw_served_scan, at, d->scans)
    layers += scan_seconds(r, at, work);
    /* Outside a graph, the kernels run no faster than the host starts them. */
    if (tokens > (double)engine->graph_tokens || (work->prefilled > 0 && !engine->graphs_prefills))
        layers = fmax(layers, (double)(d->layers + (d->experts.count ? d->layers : 0)) *
                                  engine->eager_layer);
    double seconds = r->layout.pp * r->share * layers +
                     from_grid(r->head, work->prompts + each * work->decoded) + engine->step +
                     engine->sequence * (work->prompts + work->decoded);
    if (r->layout.pp > 1) {
        const sw_group stages = {1, {{r->layout.dp * r->layout.tp, r->layout.pp}}};
        const double bytes = 2 * tokens * (double)d->width * element_bytes(r) / r->layout.tp;
        seconds +=
            (r->layout.pp - 1) * sw_exchange_seconds(&r->device.network, &stages, bytes, false);
    }
    return seconds + (r->model.drafts ? drafting_seconds(r, work) : 0);
}

/* `shared` positions of a full layer are not the sequence's own. A last page is half full. */
static double cache_bytes(const sw_served_model *model, int tp, double positions, double shared,
                          double page)
{
    double bytes = 0;
    EACH(sw_served_attention, at, model->decoder->attentions)
    {
        const double reach = (double)(at->window ? at->window : at->chunk),
                     own = reach > 0 ? fmin(positions, reach) : positions - shared;
        bytes += at->shares_cache ? 0
                                  : (double)at->count * (own + (page - 1) / 2) *
                                        cached_elements(at, tp) * sw_dtype_bytes(model->cache);
    }
    EACH(sw_served_scan, at, model->decoder->scans)
    bytes += (double)(at->count * at->depth) * part(at->width, tp) * STATE_BYTES;
    return bytes;
}

double sw_sequence_bytes(const sw_replica *r, double positions)
{
    return r->share * cache_bytes(&r->model, r->layout.tp, positions,
                                  fmin((double)r->model.prefix, positions),
                                  (double)r->model.engine->page);
}

double sw_whole_cache_bytes(const sw_served_model *model, double positions)
{
    return cache_bytes(model, 1, positions, 0, 1);
}

/* The residual and two copies of it, the widest result with its activation, and the logits. */
double sw_temporary_bytes(const sw_replica *r, int64_t tokens, int64_t sequences)
{
    const sw_decoder *d = r->model.decoder;
    double widest = 0;
    EACH(sw_served_product, at, d->products)
    widest = fmax(widest, 1.5 * width_of(r, at));
    EACH(sw_served_experts, at, d->experts)
    {
        const double rows = (double)(r->layout.dp * at->choices) / r->layout.ep,
                     hidden = at->weights / (double)at->width * r->layout.ep /
                              (r->layout.dp * r->layout.tp);
        widest = fmax(widest, rows * ((double)at->width + hidden));
    }
    return (double)tokens * (3 * (double)d->width + widest) * element_bytes(r) +
           (double)(sequences * (1 + r->model.drafts) * d->head.width) *
               (LOGIT_BYTES + element_bytes(r));
}

double sw_cache_room(const sw_replica *r, int64_t tokens, int64_t sequences)
{
    const double prefix = r->model.prefix ? r->share * cache_bytes(&r->model, r->layout.tp,
                                                                   (double)r->model.prefix, 0, 1)
                                          : 0;
    return (1 - r->model.engine->held_back) * r->device.memory_limit - r->weights -
           sw_temporary_bytes(r, tokens, sequences) - prefix;
}

double sw_transfer_seconds(const sw_replica *r, double positions)
{
    const sw_group all = devices_in_a_row(sw_network_devices(&r->device.network));
    return sw_exchange_seconds(&r->device.network, &all, sw_sequence_bytes(r, positions), false);
}
