/* combiner.h - the reduction operators (sum, max, log-sum-exp...) that merge partial results across
 * devices. Each is associative and commutative. */
#ifndef SW_LAYOUT_COMBINER_H
#define SW_LAYOUT_COMBINER_H

typedef enum {
    SW_NO_COMBINER,
    SW_SUM,
    SW_PRODUCT,
    SW_MINIMUM,
    SW_MAXIMUM,
    SW_LOG_SUM_EXP,     /* largest value; sum of exp(value - largest) */
    SW_MOMENTS,         /* count; mean; sum of squared deviations */
    SW_SUM_PAIR,        /* two sums */
    SW_NONZERO_PRODUCT, /* product of the values that are not zero; count of those that are */
    SW_COMBINER_COUNT
} sw_combiner;

enum { SW_MAX_COMBINER_WIDTH = 3 };

typedef struct {
    const char *name;
    int width; /* values in one partial result, stored side by side */
    double identity[SW_MAX_COMBINER_WIDTH];
    void (*merge)(double *into, const double *other);
} sw_combiner_row;

extern const sw_combiner_row sw_combiners[SW_COMBINER_COUNT];

#endif
