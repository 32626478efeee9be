/* Fuzzes ONNX tensor files: every element of one that is accepted can be read.
 * tests/python/fuzz_seeds.py adds seeds. */
#include "fuzz.h"
#include "import/onnx/tensor.h"
#include "onnx_mutator.h"

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    return mutate_message(&sw_pb__tensor__descriptor, data, size, most, seed);
}

static sw_status read_tensor(sw_arena *arena, void *path, sw_error *err)
{
    sw_node *leaf;
    double *values, last;
    SW_TRY(sw_onnx_read_tensor(&leaf, &(sw_graph){.arena = arena}, path, err));
    SW_TRY(sw_node_values(&values, arena, leaf, err));
    const int64_t count = sw_shape_elements(&leaf->shape);
    require(!count || (sw_leaf_element(&last, leaf, count - 1) &&
                       (last == values[count - 1] || isnan(last))),
            "two ways of reading it disagree");
    return SW_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sw_arena *arena = sw_arena_root();
    sw_error err = {0};
    accepted(sw_arena_guard(arena, read_tensor, (void *)input_file(data, size), &err), &err);
    sw_arena_free(arena);
    return 0;
}
