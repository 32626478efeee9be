/* Measures the matmul, convolution and attention routines on one thread. An argument picks the
 * cases whose names contain it.
 *
 * A time is the least CPU time of 21 runs. Each run follows one of a register tile that never
 * leaves the first-level cache, and the share is the median ratio of the two rates, which cancels
 * the load on a shared core. Weights rotate through more memory than the caches hold, as they do in
 * a model, and a matmul's results are stored with nothing fused. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "cpu/codegen/toolchain.h"
#include "cpu/routines/abi.h"
#include "cpu/runtime/measure.h"

enum { RUNS = 21, COLD_BYTES = 1 << 27, PEAK_ITERATIONS = 4096, PEAK_BYTES = 1 << 15 };

static const char unit[] =
    "#include \"multiply.h\"\n"
    "double peak(int turns, float *room) {\n"
    "    const sw_matrix left = {room, SW_TILE_ROWS, 96, 96, 1};\n"
    "    const sw_panels right = {.source.rows = left.columns, .packed = room};\n"
    "    for (int turn = 0; turn < turns; turn++)\n"
    "        sw_multiply(room, SW_PANEL, &left, &right, SW_PANEL, false);\n"
    "    return 2.0 * SW_TILE_ROWS * SW_PANEL * left.columns * turns;\n"
    "}\n"
    "static void store(const sw_kernel_call *call, const int64_t *index, const void *sums, int64_t "
    "n) {\n"
    "    float *restrict into = call->nest->tensor[2].data;\n"
    "    for (int a = 0; a < call->nest->axis_count; a++)\n"
    "        into += index[a] * call->nest->axis[a].stride[2];\n"
    "    for (int64_t i = 0; i < n; i++) into[i] = ((const float *)sums)[i] + 1;\n"
    "}\n"
    "void contract(const sw_kernel_call *call) { sw_contract(call, store); }\n";

typedef struct {
    const char *name;
    /* Each letter is an axis. Tensors list theirs in memory order. */
    const char *loops, *tensors, *letters;
    int64_t extent[7];
    int weight;        /* one more than the tensor that is cold, if any */
    int64_t stride;    /* of a convolution: y and x slide over Y and X, with taps i and j */
    bool causal, bf16; /* bf16 is the weight's type */
    bool changes;      /* as in training, so that the weight is not prepacked */
} example;

#define PRODUCT(tensors) "b,m,n,k", tensors, "bmnk"
#define CONVOLUTION "g,f,yx,cij", "gfcij,gcYX,gfyx", "gfcyxij"
#define FORWARD "h,r,k,d,w", "hrd,hkd,hkw,,-,hrw", "hrkdw"
#define BACKWARD "h,r,k,d,w", "hrd,hkd,hkw,,-,hrw,hrd,hkd,hkw,-,-,hrw", "hrkdw"

static const example examples[] = {
    {"product 128x3072x768", PRODUCT("mk,kn,mn"), {1, 128, 3072, 768}, 2},
    {"product 128x768x3072", PRODUCT("mk,kn,mn"), {1, 128, 768, 3072}, 2},
    {"product 128x768x768", PRODUCT("mk,kn,mn"), {1, 128, 768, 768}, 2},
    {"product 32x3072x768", PRODUCT("mk,kn,mn"), {1, 32, 3072, 768}, 2},
    {"product 1024x1024x1024", PRODUCT("mk,kn,mn"), {1, 1024, 1024, 1024}, 2},
    {"product 333x777x555", PRODUCT("mk,kn,mn"), {1, 333, 777, 555}, 2},
    {"product 128x3072x768, transposed, unpacked",
     PRODUCT("mk,nk,mn"),
     {1, 128, 3072, 768},
     2,
     .changes = true},
    {"product 1024x1024x256, unpacked",
     PRODUCT("mk,kn,mn"),
     {1, 1024, 1024, 256},
     2,
     .changes = true},
    {"product 768x768x1024, left transposed", PRODUCT("km,kn,mn"), {1, 768, 768, 1024}},
    {"product 128x3072x768, bf16", PRODUCT("mk,kn,mn"), {1, 128, 3072, 768}, 2, .bf16 = true},
    {"one row 3072x768", PRODUCT("mk,kn,mn"), {1, 1, 3072, 768}, 2},
    {"one row 3072x768, transposed, unpacked",
     PRODUCT("mk,nk,mn"),
     {1, 1, 3072, 768},
     2,
     .changes = true},
    {"batch of 20,000 4x4x4", PRODUCT("bmk,bkn,bmn"), {20000, 4, 4, 4}},
    {"batch of 512 27x27x64", PRODUCT("bmk,bnk,bmn"), {512, 27, 27, 64}},
    {"convolution 7x7/2, 3 to 64, 112x112", CONVOLUTION, {1, 64, 3, 112, 112, 7, 7}, 1, 2},
    {"convolution 3x3, 64 to 64, 56x56", CONVOLUTION, {1, 64, 64, 56, 56, 3, 3}, 1, 1},
    {"convolution 3x3, 128 to 128, 28x28", CONVOLUTION, {1, 128, 128, 28, 28, 3, 3}, 1, 1},
    {"convolution 3x3/2, 256 to 256, 14x14", CONVOLUTION, {1, 256, 256, 14, 14, 3, 3}, 1, 2},
    {"convolution 3x3, 256 to 256, 14x14", CONVOLUTION, {1, 256, 256, 14, 14, 3, 3}, 1, 1},
    {"convolution 3x3, 512 to 512, 7x7", CONVOLUTION, {1, 512, 512, 7, 7, 3, 3}, 1, 1},
    {"convolution 1x1, 64 to 256, 56x56", PRODUCT("mk,kn,mn"), {1, 256, 3136, 64}, 1},
    {"convolution 1x1, 256 to 1024, 14x14", PRODUCT("mk,kn,mn"), {1, 1024, 196, 256}, 1},
    {"convolution 1x1, 2048 to 512, 7x7", PRODUCT("mk,kn,mn"), {1, 512, 49, 2048}, 1},
    {"convolution 3x3, 128 groups, 56x56", CONVOLUTION, {128, 1, 1, 56, 56, 3, 3}, 0, 1},
    {"attention 12x128x64", FORWARD, {12, 128, 128, 64, 64}},
    {"attention 4x2048x64, causal", FORWARD, {4, 2048, 2048, 64, 64}, .causal = true},
    {"attention, one row, 12x1024x64", FORWARD, {12, 1, 1024, 64, 64}},
    {"attention backward 12x256x64, causal", BACKWARD, {12, 256, 256, 64, 64}, .causal = true},
    {"attention backward 2x2048x64, causal", BACKWARD, {2, 2048, 2048, 64, 64}, .causal = true},
};

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static char *aligned(sw_arena *arena, size_t bytes)
{
    char *start = sw_alloc(arena, bytes + 64, 1);
    return start + (64 - (uintptr_t)start % 64);
}

static int axis_of(const example *e, char letter)
{
    return (int)(strchr(e->letters, letter) - e->letters);
}

static void add_windows(sw_nest *nest, const example *e)
{
    nest->window_count = 2;
    nest->joined_columns = 1;
    for (int w = 0; w < 2; w++) {
        int point = axis_of(e, "yx"[w]), tap = axis_of(e, "ij"[w]);
        nest->axis[point].window_step[w] = e->stride;
        nest->axis[tap].window_step[w] = 1;
        nest->window[w].tensor = 1;
        nest->window[w].offset = -(e->extent[tap] / 2);
        nest->window[w].divisor = 1;
        nest->window[w].bound = e->extent[point] * e->stride;
    }
}

/* Returns how many copies there are, one after another. */
static int64_t add_tensor(sw_nest *nest, sw_arena *arena, const example *e, int t, const char *axes)
{
    int64_t count = 1;
    for (size_t i = strlen(axes); i--;) {
        int w = axes[i] == 'Y' ? 0 : axes[i] == 'X' ? 1 : -1;
        *(w < 0 ? &nest->axis[axis_of(e, axes[i])].stride[t] : &nest->window[w].stride) = count;
        count *= w < 0 ? e->extent[axis_of(e, axes[i])] : nest->window[w].bound;
    }
    bool cold = e->weight == t + 1;
    int64_t copies = cold ? SW_MIN(RUNS, COLD_BYTES / (4 * count + 1) + 1) : 1;
    float *data = (float *)aligned(arena, (size_t)(copies * count) * sizeof *data);
    sw_random random = {(uint64_t)t};
    for (int64_t i = 0; i < copies * count; i++)
        data[i] = (float)(sw_random_below(&random, 255) - 127) / 128;
    nest->tensor[t].data = data;
    nest->tensor[t].count = count;
    nest->tensor[t].element = cold && e->bf16 ? SW_ELEMENT_BF16 : SW_ELEMENT_F32;
    return copies;
}

static void measure(sw_arena *arena, const sw_library *library, const example *e)
{
    sw_strings loops = sw_split(arena, e->loops, ','), tensors = sw_split(arena, e->tensors, ',');
    sw_nest nest = {(int)strlen(e->letters), .setting = {0.125, e->causal}};
    bool attends = tensors.count > 3, backward = tensors.count > 6;
    double flops = 2;
    for (int a = 0; a < nest.axis_count; a++) {
        nest.axis[a].extent = e->extent[a];
        flops *= attends && e->letters[a] == 'w' ? (backward ? 5 : 2) : (double)e->extent[a];
        while (!strchr(loops.at[nest.axis[a].loop], e->letters[a]))
            nest.axis[a].loop++;
    }
    flops /= e->causal ? 2 : 1;
    if (e->stride)
        add_windows(&nest, e);
    int64_t copies = 1;
    for (int t = 0; t < tensors.count; t++)
        copies *= *tensors.at[t] == '-' ? 1 : add_tensor(&nest, arena, e, t, tensors.at[t]);

    int cold = SW_MAX(e->weight - 1, 0);
    if (cold == 1 && !e->changes) /* the order of random numbers does not matter */
        nest.tensor[cold].is_packed = ((sw_pack_fn *)sw_library_function(
            library, "sw_contract_pack"))(&nest, SW_NEW(arena, float, nest.tensor[cold].count));

    const char *name = backward ? "sw_attend_backward" : attends ? "sw_attend" : "sw_contract";
    size_t bytes = ((sw_workspace_fn *)sw_library_function(
        library, sw_format(arena, "%s_workspace", name)))(&nest, 1);
    sw_kernel_fn *run = (sw_kernel_fn *)sw_library_function(library, attends ? name : "contract");
    double (*peak)(int, float *) = (double (*)(int, float *))sw_library_function(library, "peak");
    sw_kernel_call call = {.nest = &nest, .workspace = aligned(arena, bytes), .threads = 1};
    float *weights = nest.tensor[cold].data;
    float *zeros = (float *)aligned(arena, PEAK_BYTES);
    double time = 1e9, shares[RUNS];
    for (int i = 0; i < RUNS; i++) {
        nest.tensor[cold].data = weights + i % copies * nest.tensor[cold].count;
        double start = now(), peak_flops = peak(PEAK_ITERATIONS, zeros), middle = now();
        run(&call);
        double taken = now() - middle;
        time = fmin(time, taken);
        shares[i] = flops / taken / (peak_flops / (middle - start));
    }
    printf("%-44s %8.3f %8.1f %6.0f%%\n", e->name, time * 1e3, flops / time * 1e-9,
           100 * sw_median_seconds(shares, RUNS));
}

static sw_status measure_all(sw_arena *arena, void *filter, sw_error *err)
{
    sw_library *library;
    SW_TRY(sw_library_load(&library, arena, &(sw_strings){(const char *[]){unit}, 1}, err));
    printf("%-44s %8s %8s %7s\n", "", "ms", "GFLOP/s", "of tile");
    for (const example *e = examples; e < examples + SW_COUNT(examples); e++) {
        sw_arena *scratch = sw_arena_child(arena);
        if (strstr(e->name, filter))
            measure(scratch, library, e);
        sw_arena_free(scratch);
    }
    return SW_OK;
}

int main(int argc, char **argv)
{
    sw_arena *arena = sw_arena_root();
    sw_error err;
    sw_status status = sw_arena_guard(arena, measure_all, argc > 1 ? argv[1] : "", &err);
    if (status != SW_OK)
        fprintf(stderr, "%s\n", err.message);
    sw_arena_free(arena);
    return (int)status;
}
