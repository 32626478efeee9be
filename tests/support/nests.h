/* nests.h - random loop nests for the compiled routines, and plain ways to read them. */
#ifndef SW_TESTS_NESTS_H
#define SW_TESTS_NESTS_H

#include "base/random.h"
#include "cpu/codegen/toolchain.h"
#include "cpu/routines/abi.h"

#define TENSOR(index) (1U << (index))

typedef struct {
    sw_arena *arena;
    sw_random random;
    sw_nest nest;
    unsigned users[SW_NEST_AXES];
} drawn_nest;

int64_t draw_below(drawn_nest *d, int64_t limit);

/* Returns the new axis. */
int add_axis(drawn_nest *d, int loop, int64_t extent, unsigned users);

/* Up to two axes, with about `size` steps between them; now and then none. */
void add_loop(drawn_nest *d, int loop, int64_t size, unsigned users);

/* Lays the tensor's axes and windows out in a random order, and fills it with whole multiples of
 * `unit` from -4 to 4. It ends at a page that cannot be touched. */
void add_tensor(drawn_nest *d, int tensor, int element, double unit);
void set_element(const sw_nest *nest, int tensor, int64_t offset, double value);
double get_element(const sw_nest *nest, int tensor, int64_t offset);

int64_t loop_size(const sw_nest *nest, int loop);

/* Sets the loop's axes in `index` to its step'th position. */
void place_loop(int64_t *index, const sw_nest *nest, int loop, int64_t step);

/* -1 where a window reads as zero. */
int64_t offset_at(const sw_nest *nest, int tensor, const int64_t *index);

/* With a workspace of just the size that routine `name` asks for, full of NaN. */
sw_kernel_call call_for(drawn_nest *d, const sw_library *library, const char *name, int threads);

#endif
