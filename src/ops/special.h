/* special.h - the special functions that libm lacks, in double, for the operators' formulas.
 *
 * Generated kernels include this too. Outside its domain each gives what SciPy's does. */
#ifndef SW_OPS_SPECIAL_H
#define SW_OPS_SPECIAL_H

#include <math.h>

#define SW_PI 3.14159265358979323846

/* Where a step of training reads a random stream. The odd factor sets the steps far apart. */
static inline long long sw_stream_position(double position, double step)
{
    return (long long)((unsigned long long)position +
                       (unsigned long long)step * 0xd1342543de82ef95U);
}

/* The Bernoulli number 2k, over 2k. The tails of three series are made of these. */
static inline double sw_bernoulli_over_index(int k)
{
    const double values[] = {1 / 12.0,  -1 / 120.0,     1 / 252.0, -1 / 240.0,
                             1 / 132.0, -691 / 32760.0, 1 / 12.0};
    return values[k - 1];
}

enum { SW_TAIL_TERMS = 7, SW_TAIL_START = 12, SW_MOST_TERMS = 100000 };

/* lgamma, without libm's write to the global signgam. */
static inline double sw_log_gamma(double x)
{
    if (x <= 0)
        return x == floor(x)
                   ? INFINITY
                   : log(SW_PI / fabs(sin(SW_PI * (x - nearbyint(x))))) - sw_log_gamma(1 - x);
    if (x < SW_TAIL_START)
        return x < 1 ? log(tgamma(x + 1)) - log(x) : log(tgamma(x));
    double tail = 0;
    for (int k = SW_TAIL_TERMS; k > 0; k--)
        tail = tail / (x * x) + sw_bernoulli_over_index(k) / (2 * k - 1);
    return (x - 0.5) * (log(x) - 1) + (log(2 * SW_PI) - 1) / 2 + tail / x;
}

static inline double sw_digamma(double x)
{
    if (x <= 0)
        return sw_digamma(1 - x) - SW_PI / tan(SW_PI * (x - nearbyint(x)));
    double below = 0, tail = 0;
    while (x < SW_TAIL_START)
        below += 1 / x++;
    for (int k = SW_TAIL_TERMS; k > 0; k--)
        tail = (tail + sw_bernoulli_over_index(k)) / (x * x);
    return log(x) - 0.5 / x - tail - below;
}

/* The Hurwitz zeta function, by the Euler-Maclaurin formula. */
static inline double sw_zeta(double x, double q)
{
    if (x == 1 || (x > 1 && q <= 0 && q == floor(q)))
        return INFINITY;
    if (!(x > 1 && q > -SW_MOST_TERMS) || (q < 0 && x != floor(x)))
        return NAN;
    double sum = 0;
    for (int n = 0; n < SW_TAIL_START || q < SW_TAIL_START; n++)
        sum += pow(q++, -x);
    double term = pow(q, -x);
    sum += term * (q / (x - 1) + 0.5);
    term *= x / q;
    for (int k = 1; k <= SW_TAIL_TERMS && term > 0; k++) {
        sum += term * sw_bernoulli_over_index(k);
        term *= (x + 2 * k - 1) * (x + 2 * k) / (q * q * (2 * k) * (2 * k + 1));
    }
    return sum;
}

/* The modified Bessel function of order 0 or 1, times e^-|x|. */
static inline double sw_bessel_ie(int order, double x)
{
    const double size = fabs(x);
    const int is_far = size > 20;
    double term = is_far ? 1 / sqrt(2 * SW_PI * size) : exp(-size) * (order ? size / 2 : 1),
           sum = term;
    for (int k = 1; k < (is_far ? 30 : 60) && fabs(term) > 1e-17 * sum; k++) {
        term *= is_far ? ((2 * k - 1) * (2 * k - 1) - 4 * order) / (8 * k * size)
                       : size * size / (4 * k * (k + order));
        sum += term;
    }
    return order && x < 0 ? -sum : sum;
}

static inline double sw_bessel_i(int order, double x)
{
    double half = exp(fabs(x) / 2); /* the whole overflows before the result does */
    return sw_bessel_ie(order, x) * half * half;
}

/* The inverse of erf by Newton's method, on the logarithm of the tail where that is small. */
static inline double sw_erf_inverse(double y)
{
    const double size = fabs(y);
    if (!(size < 1))
        return size == 1 ? y * INFINITY : NAN;
    double x = size < 0.5 ? size : sqrt(-log(1 - size));
    for (int step = 0; step < 6; step++) {
        double slope = 2 / sqrt(SW_PI) * exp(-x * x), tail = erfc(x);
        x += (size < 0.5 ? size - erf(x) : tail * log(tail / (1 - size))) / slope;
    }
    return y < 0 ? -x : x;
}

static inline double sw_gamma_density(double a, double x)
{
    return exp((a == 1 ? 0 : (a - 1) * log(x)) - x - sw_log_gamma(a));
}

/* The regularised incomplete gamma functions, and the lower one's slope along `a`. */
typedef struct {
    double lower, upper, slope;
} sw_gamma_parts;

/* A series below the mean and a continued fraction above it, each with its derivative. */
static inline sw_gamma_parts sw_incomplete_gamma(double a, double x)
{
    if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || a == INFINITY)))
        return (sw_gamma_parts){NAN, NAN, NAN};
    if (x == 0 || a == INFINITY)
        return (sw_gamma_parts){0, 1, 0};
    if (a == 0 || x == INFINITY)
        return (sw_gamma_parts){1, 0, 0};
    const double scale = exp(a * log(x) - x - sw_log_gamma(a)), growth = log(x) - sw_digamma(a);
    const int terms = (int)fmin(100 + 10 * sqrt(a), (double)SW_MOST_TERMS);
    if (x < a + 1) {
        double term = 1 / a, sum = term, harmonic = term, slope = -term * term;
        for (int n = 1; n < terms && term > 1e-17 * sum; n++) {
            term *= x / (a + n);
            harmonic += 1 / (a + n);
            sum += term;
            slope -= term * harmonic;
        }
        return (sw_gamma_parts){scale * sum, 1 - scale * sum, scale * (sum * growth + slope)};
    }
    double fraction = x + 2 * terms + 1 - a, slope = -1;
    for (int n = terms; n > 0; n--) {
        double part = n * (a - n) / fraction;
        slope = (n - part * slope) / fraction - 1;
        fraction = x + 2 * n - 1 - a + part;
    }
    double upper = scale / fraction;
    return (sw_gamma_parts){1 - upper, upper, upper * (slope / fraction - growth)};
}

static inline double sw_gamma_lower(double a, double x)
{
    return sw_incomplete_gamma(a, x).lower;
}

static inline double sw_gamma_upper(double a, double x)
{
    return sw_incomplete_gamma(a, x).upper;
}

static inline double sw_gamma_slope(double a, double x)
{
    return sw_incomplete_gamma(a, x).slope;
}

/* Where the lower function reaches `p`. Its logarithm is concave in log x, so Newton's method
 * cannot fail from below; the start is where the first term of the series would reach `p`. */
static inline double sw_gamma_quantile(double a, double p)
{
    if (!(a > 0 && p > 0 && p < 1))
        return a > 0 && p == 0 ? 0 : a > 0 && p == 1 ? INFINITY : NAN;
    double x = fmax(exp((log(p) + sw_log_gamma(a + 1)) / a), a - sqrt(-2 * a * log(p))), step = 1;
    for (int n = 0; n < 100 && x > 0 && step > 1e-13; n++) {
        double lower = sw_gamma_lower(a, x);
        step = log(p / lower) * lower / (x * sw_gamma_density(a, x));
        x *= exp(step);
    }
    return x;
}

static inline double sw_common_divisor(double a, double b)
{
    while (fabs(b) > 0) {
        double rest = fmod(a, b);
        a = b;
        b = rest;
    }
    return fabs(a);
}

static inline unsigned long long sw_whole_divisor(unsigned long long a, unsigned long long b)
{
    while (b) {
        const unsigned long long rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* Modulo 2^64. */
static inline unsigned long long sw_whole_power(unsigned long long base, unsigned long long power)
{
    unsigned long long product = 1;
    for (; power; power >>= 1, base *= base)
        product *= power & 1 ? base : 1;
    return product;
}

#endif
