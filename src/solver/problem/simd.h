/* simd.h - marks a function to be compiled once for each SIMD width. Additions, products and
 * comparisons round alike at every width, so all the clones give the same result. */
#ifndef SW_SOLVER_PROBLEM_SIMD_H
#define SW_SOLVER_PROBLEM_SIMD_H

#if defined(__x86_64__) && defined(__gnu_linux__) && !defined(__clang__) &&                        \
    !defined(__SANITIZE_THREAD__)
#define SW_SIMD_CLONES __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define SW_SIMD_CLONES
#endif

/* For the helpers of an SW_SIMD_CLONES function, which must be compiled into each clone. */
#define SW_INLINE static inline __attribute__((always_inline))

#endif
