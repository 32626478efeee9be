/* Random operators by name. Each value is a function of the seed, the operator's name, the step
 * of training and the element's position, so every split gives the same. */
#include "base/random.h"
#include "ops/catalog/use.h"

/* Uniform numbers strictly between 0 and 1, also once they are rounded to float32. */
static sw_node *draw(sw_use *u, const sw_shape *shape, uint64_t stream)
{
    uint64_t seed = sw_scramble((uint64_t)sw_use_integer(u, "seed", 0, INT64_MAX)) + stream;
    for (const char *at = u->b->name; at && *at; at++)
        seed = sw_scramble(seed) + (unsigned char)*at;
    return SW_EXPRESS(u, "clip(A, 1e-30, 0.9999999403953552)",
                      sw_build_uniform(u->b, shape, (int64_t)(seed >> 1)));
}

/* Normal numbers come by Box and Muller's transform. */
static sw_node *distribute(sw_use *u)
{
    sw_shape shape = sw_use_list(u, "shape", -1, 1);
    sw_node *first = draw(u, &shape, 0);
    if (!sw_use_choice(u, "distribution", "uniform normal"))
        return first;
    return SW_EXPRESS(u, "mul(sqrt(mul(log(A), -2)), cos(mul(B, 6.283185307179586)))", first,
                      draw(u, &shape, 1));
}

static sw_node *gamma_numbers(sw_use *u)
{
    sw_draft all = {.input_count = 3,
                    .input = {&(sw_node){.name = "shape", .shape = sw_use_list(u, "shape", -1, 1)},
                              u->input[0], u->input[1]}};
    if (!sw_build_ok(u->b) || !sw_draft_broadcast(u->b, &all, 0))
        return NULL;
    return SW_EXPRESS(u, "mul(gamma_quantile(alpha, A), beta)", draw(u, &all.shape, 0));
}

sw_node *sw_use_dropout(sw_use *u, sw_node *x, sw_node **mask)
{
    if (!x || sw_use_number_in(u, "keep_prob", 0, 1) == 0)
        return sw_build_fail(u->b, "keep_prob must be above 0");
    sw_node *is_kept = SW_EXPRESS(u, "less(A, keep_prob)", draw(u, &x->shape, 0));
    if (mask)
        *mask = is_kept;
    return SW_EXPRESS(u, "where(A, div(B, keep_prob), 0)", is_kept, x);
}

static sw_node *dropout(sw_use *u)
{
    sw_node *mask = NULL, *y = sw_use_dropout(u, u->input[0], &mask);
    sw_use_also(u, mask);
    return y;
}

static sw_node *choose_with_mask(sw_use *u)
{
    sw_node *key = SW_EXPRESS(u, "where(mask, A, 0)", draw(u, &u->input[0]->shape, 0));
    return sw_use_choose(u, key, sw_use_integer(u, "count", 1, SW_MAX_ELEMENTS));
}

/* One float32 has too few bits to pick evenly among many classes, so two are joined. */
static sw_node *draw_finely(sw_use *u, int64_t count)
{
    sw_node *coarse = sw_build_cast(u->b, draw(u, SW_SIZES(count), 0), SW_F64);
    return SW_EXPRESS(u, "div(add(floor(mul(A, 256)), B), 256)", coarse,
                      sw_build_cast(u->b, draw(u, SW_SIZES(count), 1), SW_F64));
}

static sw_node *sample_candidates(sw_use *u)
{
    const int64_t count = sw_use_integer(u, "num_sampled", 1, SW_LARGEST_SETTING),
                  classes = sw_use_integer(u, "range_max", 1, SW_LARGEST_SETTING);
    const double expected = (double)count / (double)classes;
    sw_use_also(u, sw_build_fill(u->b, SW_F32, &u->input[0]->shape, expected));
    sw_use_also(u, sw_build_fill(u->b, SW_F32, SW_SIZES(count), expected));
    if (sw_use_flag(u, "unique"))
        return count > classes
                   ? sw_build_fail(u->b, "num_sampled is more than range_max")
                   : sw_build_arg_sort(u->b, draw(u, SW_SIZES(classes), 0), 0, count, false);
    return sw_build_cast(u->b, SW_EXPRESS(u, "mul(A, range_max)", draw_finely(u, count)), SW_I64);
}

/* clang-format off */
const sw_operator sw_named_random[] = {
    {"Dropout",    "x:f[4,6]", "keep_prob=0.5 seed=0", "x / keep_prob where it is kept and else 0, and the mask", NULL, dropout},
    {"Gamma",      "alpha:f[6] beta:f[6]", "shape:4,6 seed=0", "gamma numbers of shape alpha and scale beta", NULL, gamma_numbers},
    {"RandomChoiceWithMask", "mask:b[4,6]", "count=256 seed=0",
                   "[count, rank] coordinates of true elements, shuffled and then zeros; which rows are real", NULL, choose_with_mask},
    {"RandomDistribute GeneratorBase", "", "shape:4,6 distribution=uniform seed=0", "uniform numbers in (0, 1), or standard normal ones", NULL, distribute},
    {"UniformCandidateSampler", "true_classes:i[4,2]", "num_sampled:4 range_max:8 unique=0 seed=0",
                   "classes below range_max; the expected counts of the true classes, and of those", NULL, sample_candidates},
    {0},
};
/* clang-format on */
