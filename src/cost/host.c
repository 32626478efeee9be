#include "cost/host.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "cost/mixed.h"
#include "graph/footprint.h"
#include "layout/shard.h"

/* Bytes a second that a copy from pinned memory reaches, on 16 lanes. */
#define PCIE_3 12e9
#define PCIE_4 24e9
#define PCIE_5 48e9

/* Bytes a second that an optimizer moves: on two server sockets, and on a desktop's two channels.
 */
#define SERVER 100e9
#define DESKTOP 40e9

/* The share of its memory that the system and the data loaders leave. */
#define FREE_SHARE 0.875

/* Round figures for the machines that such devices are sold in. A larger node than `most` devices
 * has a host for each so many. */
static const struct {
    const char *devices;
    double gib_each, link, update_rate;
    int most;
} hosts[] = {
    {" a100 a100-40gb ", 128, PCIE_4, SERVER, 8},
    {" h100 h200 h800 h20 b200 b300 mi300x mi325x mi355x ", 224, PCIE_5, 2 * SERVER, 8},
    {" h100-pcie h100-nvl rtx-pro-6000 ", 128, PCIE_5, SERVER, 8},
    {" l40s rtx-6000-ada ", 64, PCIE_4, SERVER, 8},
    {" l4 a10g ", 48, PCIE_4, SERVER / 2, 8},
    {" v100 t4 ", 48, PCIE_3, SERVER / 2, 8},
    {" rtx-4090 ", 64, PCIE_4, DESKTOP, 8},
    {" rtx-5090 ", 64, PCIE_5, DESKTOP, 8},
    {" gh200 ", 440, 300e9, 3 * SERVER, 1},
    {" gb200 gb300 ", 220, 150e9, 3 * SERVER, 2},
};

static bool lists(const char *names, const char *name)
{
    for (const char *at = names; (at = strstr(at + 1, name)) != NULL;)
        if (at[-1] == ' ' && at[strlen(name)] == ' ')
            return true;
    return false;
}

sw_host sw_usual_host(const char *preset, int devices)
{
    for (int i = 0; i < SW_COUNT(hosts); i++)
        if (lists(hosts[i].devices, preset))
            return (sw_host){floor(FREE_SHARE * hosts[i].gib_each * devices) * SW_GIB,
                             hosts[i].link,
                             hosts[i].update_rate * ceil((double)devices / hosts[i].most), devices};
    return (sw_host){.devices = devices};
}

/* Beside its state, a trained parameter has pinned buffers for its weights and its gradient, and
 * that gradient again in the master's type. */
static double parameter_bytes(const sw_graph *graph, const sw_node *node, const sw_choice *choice)
{
    if (!choice->optimizer)
        return (double)sw_shard_elements(choice->layout, &node->shape) * sw_value_bytes(node);
    const int own = sw_dtype_bytes(node->dtype), master = sw_master_bytes(graph, node);
    return (double)sw_shard_elements(choice->optimizer, &node->shape) *
           (sw_state_bytes(graph, node) + 2 * own + (master > own ? master : 0));
}

/* `saved` is by chunk, for one micro-batch. That is freed by its last pass at the latest. */
static double most_saved(const sw_sharding *sharding, const double *saved, int stage)
{
    const sw_pipeline *pipeline = &sharding->pipeline;
    const int microbatches = sw_graph_microbatches(sharding->sgraph->graph),
              last = sw_schedule_passes(sw_pipeline_schedule(pipeline), true) - 1;
    double now = 0, most = 0;
    for (int64_t i = 0; i < sw_action_count(pipeline, microbatches, true); i++) {
        const sw_action action = sw_action_at(pipeline, microbatches, true, stage, i);
        now +=
            ((action.pass == SW_FORWARD_PASS) - ((int)action.pass == last)) * saved[action.chunk];
        most = fmax(most, now);
    }
    return most;
}

sw_host_use sw_host_memory(sw_arena *scratch, const sw_program *program, const sw_cluster *cluster)
{
    const sw_sharding *sharding = program->sharding;
    const sw_pipeline *pipeline = &sharding->pipeline;
    const sw_graph *graph = sharding->sgraph->graph;
    const int stages = sw_pipeline_stages(pipeline), chunks = sw_pipeline_chunks(pipeline);
    double *held = SW_NEW(scratch, double, stages), *saved = SW_NEW(scratch, double, chunks);
    bool saves = false;
    for (const sw_instruction *at = program->code.at; at < program->code.at + program->code.count;
         at++) {
        const sw_value *value = sw_use_value(program, at, at->use_count - 1);
        const sw_node *node = value->node;
        if (!value->is_on_host)
            continue;
        if (node->kind != SW_PARAMETER) {
            saved[at->chunk] +=
                (double)sw_shard_elements(&value->layout, &node->shape) * value->element_bytes;
            saves = true;
        } else if (at->opcode == (sw_node_is_trained(graph, node) ? SW_UPDATE : SW_LOAD)) {
            held[sw_chunk_stage(pipeline, at->chunk)] += parameter_bytes(
                graph, node, &sharding->choice[sharding->sgraph->info[node->id].place]);
        }
    }
    for (int stage = 0; stage < stages && saves; stage++)
        held[stage] += most_saved(sharding, saved, stage);
    sw_host_use most = {0, cluster->network.host.memory};
    for (int stage = 0; stage < stages; stage++) {
        const sw_host *host = &sw_stage_devices(cluster, pipeline, stage)->network.host;
        const sw_host_use own = {round(held[stage] * host->devices), host->memory};
        if (own.bytes > 0 && own.bytes - own.limit >= most.bytes - most.limit)
            most = own;
    }
    return most;
}

sw_status sw_check_host(const sw_cluster *cluster, sw_error *err)
{
    const sw_host *host = &cluster->network.host;
    if (host->memory > 0 && host->link > 0 && host->update_rate > 0)
        return SW_OK;
    return sw_fail(err, SW_EINPUT,
                   "nothing is known of the hosts of %s; to offload, give a cluster file with "
                   "host_memory, host_link_bytes_per_s and host_update_bytes_per_s",
                   cluster->device);
}
