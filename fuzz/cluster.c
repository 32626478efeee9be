/* Fuzzes cluster files, and texts such as h100:8+a100:8: one that is accepted reads back the same,
 * and gives every collective a time. */
/* Seeds: fuzz/seeds/cluster-* */
/* Seeds: tests/data/cluster-v1.json examples/cluster.json examples/h100-500w.json */
#include <math.h>

#include "cost/cluster.h"
#include "fuzz.h"

static sw_status read_cluster(sw_arena *arena, void *path, sw_error *err)
{
    sw_cluster cluster, again;
    SW_TRY(sw_cluster_parse(&cluster, arena, path, err));
    json_t *written = sw_json_own(arena, sw_cluster_to_json(arena, &cluster));
    require(sw_cluster_from_json(&again, arena, written, err) == SW_OK, err->message);
    require(json_equal(written, sw_json_own(arena, sw_cluster_to_json(arena, &again))),
            "it reads back as another cluster");
    const int devices = sw_network_devices(&cluster.network);
    for (int step = 1; step < SW_MIN(devices, 64); step++) {
        if (devices % step)
            continue;
        const sw_group group = {1, {{step, devices / step}}};
        const double seconds = sw_ring_seconds(&cluster.network, &group, 1e6) +
                               sw_all_reduce_seconds(&cluster.network, &group, 1e6) +
                               sw_exchange_seconds(&cluster.network, &group, 1e6, true);
        require(seconds > 0 && isfinite(seconds), "a collective has no time");
    }
    return SW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    char *text = input_text(data, size);
    const char *spec = *text && !strpbrk(text, "{/.") ? text : input_file(data, size);
    accepted(sw_arena_guard(arena, read_cluster, (void *)spec, &err), &err);
    free(text);
    sw_arena_free(arena);
    return 0;
}
