/* Fuzzes ONNX import: a model that is accepted can be planned and estimated, and evaluated if it is
 * small. tests/python/fuzz_seeds.py adds a model for each operator to the seeds. */
/* Seeds: examples/tiny/resnet-legacy/model.onnx */
#include "fuzz.h"
#include "graph.h"
#include "onnx_mutator.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return mutate_message(&sw_pb__model__descriptor, data, size, most, seed);
}

static sw_status read_model(sw_arena *arena, void *path, sw_error *err)
{
    const sw_onnx_model *model;
    sw_graph graph = {.arena = arena};
    SW_TRY(sw_onnx_read(&model, arena, path, err));
    sw_job job = {bind_sizes(arena, model)};
    SW_TRY(sw_onnx_import(&graph, model, &job, err));
    return use_graph(arena, &graph, job, err);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    accepted(sw_arena_guard(arena, read_model, (void *)input_file(data, size), &err), &err);
    sw_arena_free(arena);
    return 0;
}
