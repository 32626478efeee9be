/* Writes the loop headers and OpenMP clauses that map, reduction and scatter kernels share. */
#include "cpu/codegen/nests.h"

#include <string.h>

/* Less work than this is not worth waking the threads for. */
#define WORTH_THREADS 5e4

sw_loop_nest sw_loop_nest_make(sw_writer_state *w)
{
    const sw_loops *loops = &w->loops;
    sw_loop_nest n = {w, loops->group, loops->reduced, loops->count - 1};
    if (loops->count) {
        n.is_tiled = (loops->reduced || n.group->class == SW_CLASS_SCATTER) &&
                     !(loops->reduced >> n.vector_loop & 1);
        n.inner |= 1U << n.vector_loop;
    }
    return n;
}

static double work_of(const sw_fusion_group *group)
{
    double work = 0;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++)
        work += (1 + m->primitive->statement->work) * sw_member_points(m);
    return work;
}

const char *sw_thread_clauses(const sw_loop_nest *n)
{
    return sw_format(n->w->arena, "num_threads(call->threads) if (parallel : %s)",
                     sw_number_argument(n->w, "large", work_of(n->group) > WORTH_THREADS));
}

int sw_outer_loop_count(const sw_loop_nest *n)
{
    return n->w->loops.count - __builtin_popcount(n->inner) + n->is_tiled;
}

void sw_open_loop(const sw_loop_nest *n, int loop)
{
    sw_writer_state *w = n->w;
    if (n->is_tiled && loop == n->vector_loop)
        sw_open_scope(
            w, sw_format(w->arena, "for (int64_t i%d = tile; i%d < end; i%d++)", loop, loop, loop));
    else
        sw_open_scope(w, sw_format(w->arena, "for (int64_t i%d = 0; i%d < %s; i%d++)", loop, loop,
                                   sw_extent_argument(w, loop), loop));
}

void sw_open_outer_loops(const sw_loop_nest *n)
{
    sw_writer_state *w = n->w;
    for (int loop = 0; loop < w->loops.count; loop++)
        if (!(n->inner >> loop & 1))
            sw_open_loop(n, loop);
    if (!n->is_tiled)
        return;
    const char *extent = sw_extent_argument(w, n->vector_loop);
    sw_open_scope(
        w, sw_format(w->arena, "for (int64_t tile = 0; tile < %s; tile += SW_TILE)", extent));
    sw_write_line(w, "const int64_t end = tile + SW_TILE < %s ? tile + SW_TILE : %s;", extent,
                  extent);
}

void sw_close_scopes(sw_writer_state *w, int depth)
{
    while (w->depth > depth)
        sw_close_scope(w);
}

bool sw_can_vectorise(const sw_writer_state *w, int vector_loop)
{
    const sw_fusion_group *group = w->loops.group;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++)
        if (strchr(m->primitive->statement->formula, '@') &&
            sw_loops_of(&w->loops, m, ~0U) >> vector_loop & 1)
            return false;
    return true;
}
