#include "import/onnx/ties.h"

#include "base/map.h"
#include "base/random.h"
#include "import/onnx/tensor.h"

/* Larger matrices, and those in other files, are compared at SAMPLES places. */
enum { MOST_COMPARED = 1 << 20, SAMPLES = 1024, PROBES = 4 };

/* A fingerprint that is equal for equal matrices, and quick to take. */
typedef struct {
    int64_t rows, columns;
    double probe[PROBES];
} fingerprint;

/* Element `index` of the matrix, or of its transpose. */
static bool element(double *out, const sw_node *matrix, int64_t index, bool transposed)
{
    int64_t rows = matrix->shape.dim[0], columns = matrix->shape.dim[1];
    return sw_leaf_element(out, matrix, transposed ? index % rows * columns + index / rows : index);
}

static bool take_fingerprint(fingerprint *out, const sw_node *matrix, bool transposed)
{
    sw_random random = {0};
    *out = (fingerprint){matrix->shape.dim[transposed], matrix->shape.dim[!transposed], {0}};
    for (int i = 0; i < PROBES; i++)
        if (!element(&out->probe[i], matrix, sw_random_below(&random, out->rows * out->columns),
                     transposed))
            return false;
    return true;
}

/* Matrices that are constant or symmetric are equal by their initialisation, not by a tie. */
static bool is_transposed_copy(const sw_node *matrix, const sw_node *copy)
{
    int64_t count = sw_shape_elements(&matrix->shape);
    bool whole = count <= (matrix->data.path || copy->data.path ? SAMPLES : MOST_COMPARED);
    bool differs_untransposed = false;
    sw_random random = {0};
    for (int64_t i = 0; i < (whole ? count : SAMPLES); i++) {
        int64_t index = whole ? i : sw_random_below(&random, count);
        double original, turned, straight;
        if (!element(&original, matrix, index, false) || !element(&turned, copy, index, true) ||
            !element(&straight, copy, index, false) || original != turned)
            return false;
        differs_untransposed |= original != straight;
    }
    return differs_untransposed;
}

void sw_find_ties(sw_graph *graph, sw_arena *scratch)
{
    sw_map seen = {.arena = scratch};
    sw_nodes first_with = {0};
    SW_EACH_NODE (node, graph->nodes) {
        fingerprint straight, turned;
        if (node->kind != SW_PARAMETER || node->shape.rank != 2 || node->data.uniform ||
            !take_fingerprint(&straight, node, false) || !take_fingerprint(&turned, node, true))
            continue;
        int number = sw_map_find(&seen, &turned, sizeof turned);
        sw_node *other = number >= 0 && number < first_with.count ? first_with.at[number] : NULL;
        if (other && !other->tie && other->dtype == node->dtype &&
            is_transposed_copy(other, node)) {
            other->tie = node;
            node->tie = other;
        } else if (sw_map_add(&seen, &straight, sizeof straight, NULL) == first_with.count) {
            SW_PUSH(scratch, first_with, node);
        }
    }
}
