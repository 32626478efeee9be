/* nests.h - writes the loop nest of a kernel that calls no routine.
 *
 * The outer loops are shared among threads, and the innermost is vectorised. If that is not a
 * reduction loop, a tile of it runs inside the reduction loops, so that memory is read in order. */
#ifndef SW_CPU_CODEGEN_NESTS_H
#define SW_CPU_CODEGEN_NESTS_H

#include "cpu/codegen/writer.h"

typedef struct {
    sw_writer_state *w;
    const sw_fusion_group *group;
    unsigned inner; /* the reduction loops and the vector loop, as a bit set */
    int vector_loop;
    bool is_tiled;
} sw_loop_nest;

sw_loop_nest sw_loop_nest_make(sw_writer_state *w);

/* OpenMP clauses that wake the threads only if there is enough work. */
const char *sw_thread_clauses(const sw_loop_nest *n);

/* The outer loops are those not in `inner`, and the loop over tiles. */
int sw_outer_loop_count(const sw_loop_nest *n);
void sw_open_outer_loops(const sw_loop_nest *n);
void sw_open_loop(const sw_loop_nest *n, int loop);
void sw_close_scopes(sw_writer_state *w, int depth);

/* False if the loop has a bounds check, which can fault and so must run in order. */
bool sw_can_vectorise(const sw_writer_state *w, int vector_loop);

void sw_write_map_reduce(sw_writer_state *w);
void sw_write_scatter(sw_writer_state *w);

#endif
