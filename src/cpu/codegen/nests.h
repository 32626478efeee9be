/* nests.h - the loops of a kernel that calls no routine.
 *
 * The outer loops are shared among threads, and the innermost, the lane, is vectorised. If the lane
 * is not combined, a tile of it runs inside the loops that are, so that memory is read in order.
 */
#ifndef SW_CPU_CODEGEN_NESTS_H
#define SW_CPU_CODEGEN_NESTS_H

#include "cpu/codegen/writer.h"

typedef struct {
    sw_writer_state *w;
    const sw_fusion_group *group;
    unsigned inner; /* the combined loops, and the lane */
    int lane;
    bool is_tiled;
} sw_loop_nest;

sw_loop_nest sw_loop_nest_make(sw_writer_state *w);

/* They wake the threads only if there is enough work. */
const char *sw_thread_clauses(const sw_loop_nest *n);

/* Those that are not inner, and the one over tiles. */
int sw_outer_loop_count(const sw_loop_nest *n);
void sw_open_outer_loops(const sw_loop_nest *n);
void sw_open_loop(const sw_loop_nest *n, int loop);
void sw_close_scopes(sw_writer_state *w, int depth);

/* A check that can fault must run in order. */
bool sw_can_vectorise(const sw_writer_state *w, int lane);

void sw_write_stages(sw_writer_state *w);
void sw_write_scatter(sw_writer_state *w);

#endif
