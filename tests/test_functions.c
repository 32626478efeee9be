/* Tests the vectorised maths and conversions of cpu/routines against libm and the reference's
 * rounding, on each instruction set. */
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/codegen/toolchain.h"
#include "graph/dtype.h"
#include "support/check.h"

static const char unit[] =
    "#include \"kernel.h\"\n"
    "#define MAP(name, type, formula) void map_##name(const type *in, type *out, int count) { \\\n"
    "    _Pragma(\"omp simd\") for (int i = 0; i < count; i++) { type x = in[i]; out[i] = formula; "
    "} }\n"
    "MAP(exp, float, exp(x)) MAP(log, float, log(x)) MAP(log1p, float, log1p(x))\n"
    "MAP(tanh, float, tanh(x)) MAP(erf, float, erf(x)) MAP(erfc, float, erfc(x))\n"
    "MAP(f16, float, sw_from_f16(sw_to_f16(x))) MAP(bf16, float, sw_from_bf16(sw_to_bf16(x)))\n"
    "MAP(widen, float, sw_from_f16((uint16_t)x))\n"
    "MAP(clamp, float, fmin(fmax(x, -1), fmin(2.0f, x)))\n"
    "MAP(kind, float, isnan(x) + 2 * isinf(x))\n"
    "MAP(logistic, float, logistic(x)) MAP(cdf, float, normal_cdf(x))\n"
    "MAP(below, float, exp_below(-fabs(x), 0)) MAP(hidden, float, exp_below(x, -INFINITY))\n"
    "MAP(doubles, double, exp(x) + erfc(x))\n"
    "int64_t to_i64(double x) { return sw_to_i64(x); }\n"
    "uint64_t to_u64(double x) { return sw_to_u64(x); }\n";

enum { PATHS = 3, BATCH = 1 << 12, SAMPLES = 1 << 17 };

static sw_library *load(sw_arena *arena, int path)
{
    sw_library *library;
    sw_error err;
    /* NOLINTNEXTLINE(concurrency-mt-unsafe): the test has one thread */
    setenv("SHARDWRIGHT_ISA", (const char *[PATHS]){"avx512", "avx2", "portable"}[path], 1);
    CHECK_OK(sw_library_load(&library, arena, &(sw_strings){(const char *[]){unit}, 1}, &err));
    return library;
}

static double round_to_f16(double x)
{
    return sw_dtype_round(SW_F16, x);
}

static double round_to_bf16(double x)
{
    return sw_dtype_round(SW_BF16, x);
}

static double clamp(double x)
{
    return isnan(x) ? -1 : fmin(x, 2);
}

static double kind(double x)
{
    return isnan(x) ? 1 : isinf(x) ? 2 : 0;
}

static double logistic(double x)
{
    return 1 / (1 + exp(-x));
}

static double normal_cdf(double x)
{
    return erfc(-x / sqrt(2)) / 2;
}

static double falling(double x)
{
    return exp(-fabs(x));
}

typedef struct {
    const char *name;
    double (*exact)(double);
    double units;  /* in the last place, as functions.h promises */
    double margin; /* or else, the absolute error */
} function;

static const function functions[] = {
    {"map_exp", exp, 1.5},
    {"map_log", log, 2},
    {"map_log1p", log1p, 2},
    {"map_tanh", tanh, 3},
    {"map_erf", erf, 4},
    {"map_erfc", erfc, 6},
    {"map_f16", round_to_f16},
    {"map_bf16", round_to_bf16},
    {"map_clamp", clamp},
    {"map_kind", kind},
    {"map_logistic", logistic, .margin = 0x1p-22},
    {"map_cdf", normal_cdf, .margin = 0x1p-22},
    {"map_below", falling, .margin = 0x1p-22},
};

typedef void map_fn(const float *in, float *out, int count);

static void check_batch(const sw_library *library, const function *f, const float *in, int count)
{
    float out[BATCH];
    ((map_fn *)sw_library_function(library, f->name))(in, out, count);
    for (int i = 0; i < count; i++) {
        double want = f->exact(in[i]);
        bool right =
            isnan(want) ? isnan(out[i])
            : isinf((float)want)
                ? out[i] == (float)want
                : fabs(out[i] - want) <=
                          f->units * ldexp(1, SW_MAX(ilogb(want), -126) - 23) + f->margin &&
                      !signbit(out[i]) == !signbit(want);
        if (!right)
            fail_msg("%s(%.9g) is %.9g, not %.9g", f->name, in[i], out[i], want);
    }
}

static void functions_keep_their_bounds(void **state)
{
    static const float edges[] = {
        0,        -0.0f,    INFINITY,     -INFINITY,    NAN,         1,
        -1,       FLT_MAX,  -FLT_MAX,     FLT_MIN,      0x1p-149f,   88.7228f,
        88.7229f, -103.9f,  -104.1f,      65504,        65519.996f,  65520,
        0x1p-25f, 0x3p-25f, 1 + 0x1p-11f, 1 + 0x3p-11f, 1 + 0x1p-8f, 1 + 0x3p-8f};
    for (int path = 0; path < PATHS; path++) {
        const sw_library *library = load(*state, path);
        for (const function *f = functions; f < functions + SW_COUNT(functions); f++) {
            float in[BATCH];
            uint32_t bits = (uint32_t)path;
            check_batch(library, f, edges, SW_COUNT(edges));
            for (int i = 0; i < BATCH; i++)
                in[i] = (float)i / 257 - 5;
            check_batch(library, f, in, BATCH);
            for (int64_t done = 0; done < SAMPLES; done += BATCH) {
                for (int i = 0; i < BATCH; i++, bits += 0x9e3779b1)
                    memcpy(&in[i], &bits, sizeof bits);
                check_batch(library, f, in, BATCH);
            }
        }
    }
}

/* Weights such as softmax's may multiply something huge, so being small is not enough. */
static void weights_far_down_are_zero(void **state)
{
    static const char *const names[] = {"map_logistic", "map_cdf", "map_below", "map_hidden"};
    const float in[] = {-INFINITY, -FLT_MAX, -1e10f, -100};
    for (int path = 0; path < PATHS; path++)
        for (int f = 0; f < SW_COUNT(names); f++) {
            float out[SW_COUNT(in)];
            const int count = f == SW_COUNT(names) - 1 ? 1 : SW_COUNT(in);
            ((map_fn *)sw_library_function(load(*state, path), names[f]))(in, out, count);
            for (int i = 0; i < count; i++)
                assert_true(out[i] == 0);
        }
}

static void every_half_widens_exactly(void **state)
{
    enum { HALVES = 1 << 16 };
    float *in = SW_NEW(*state, float, HALVES), *out = SW_NEW(*state, float, HALVES);
    for (int i = 0; i < HALVES; i++)
        in[i] = (float)i;
    for (int path = 0; path < PATHS; path++) {
        ((map_fn *)sw_library_function(load(*state, path), "map_widen"))(in, out, HALVES);
        for (int i = 0; i < HALVES; i++) {
            double want = sw_dtype_load(SW_F16, &(uint16_t){(uint16_t)i}, 0);
            assert_true(isnan(want) ? isnan(out[i]) : out[i] == want);
        }
    }
}

static void doubles_keep_their_precision(void **state)
{
    double in = 0.1, out;
    ((void (*)(const double *, double *, int))sw_library_function(load(*state, 0), "map_doubles"))(
        &in, &out, 1);
    assert_true(fabs(out - (exp(in) + erfc(in))) < 1e-15);
}

static void integers_saturate(void **state)
{
    static const struct {
        double from;
        int64_t i64;
        uint64_t u64;
    } cases[] = {{2.9, 2, 2},
                 {-2.9, -2, 0},
                 {NAN, 0, 0},
                 {INFINITY, INT64_MAX, UINT64_MAX},
                 {-INFINITY, INT64_MIN, 0},
                 {-0x1p63, INT64_MIN, 0},
                 {0x1p63, INT64_MAX, UINT64_C(1) << 63},
                 {0x1p64, INT64_MAX, UINT64_MAX}};
    const sw_library *library = load(*state, 0);
    for (int i = 0; i < SW_COUNT(cases); i++) {
        double from = cases[i].from;
        assert_int_equal(((int64_t(*)(double))sw_library_function(library, "to_i64"))(from),
                         cases[i].i64);
        assert_int_equal(((uint64_t(*)(double))sw_library_function(library, "to_u64"))(from),
                         cases[i].u64);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ARENA_TEST(functions_keep_their_bounds), ARENA_TEST(weights_far_down_are_zero),
        ARENA_TEST(every_half_widens_exactly),   ARENA_TEST(doubles_keep_their_precision),
        ARENA_TEST(integers_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
