/* Writes a scatter kernel. Two updates of one element must run in order, so where the outer loops
 * are too few to share, threads split the work in one of two ways. If the result is small, each
 * reduces a range of the updates into a private copy. If not, each owns a range of its rows. */
#include "cpu/codegen/nests.h"

enum { UPDATES_FOR_A_COPY = 8, ENOUGH_OUTER_STEPS = 16, LEAST_OWNED_ROW = 32, TILE = 256 };

typedef struct {
    sw_loop_nest nest;
    sw_writer_state *w;
    const sw_member *member;
    sw_combiner combiner;
    const sw_fusion_tensor *tensor;
    uint64_t others; /* the other members that are stored */
    bool picks_rows; /* the index is constant along the vector loop */
    int64_t elements, rows;
    const char *result, *type, *count;
} scatter;

static scatter start(sw_writer_state *w)
{
    const sw_fusion_group *group = w->loops.group;
    scatter s = {sw_loop_nest_make(w), w, group->member, .rows = 1};
    while (!s.member->primitive->statement->combiner)
        s.member++;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++)
        s.others |= (uint64_t)(m != s.member && sw_fusion_group_stores(group, m))
                    << (m - group->member);
    const sw_dimensions dimensions =
        sw_ref_dimensions(&w->loops, s.member, s.member->primitive->statement->ref);
    for (int i = 0; i < dimensions.count; i++)
        s.rows *= dimensions.at[i].loop == SW_NONE ? dimensions.at[i].extent : 1;
    s.combiner = s.member->primitive->statement->combiner;
    s.tensor = *s.member->primitive->tensor;
    s.picks_rows =
        s.nest.is_tiled && !s.others && !(sw_picked_loops(w, s.member) >> s.nest.vector_loop & 1);
    s.elements = sw_dimensions_span(&dimensions, 0);
    s.result = sw_pointer_to(w, s.tensor);
    s.type = sw_stored_type(s.tensor->dtype);
    s.count = sw_number_argument(w, "count", s.elements);
    return s;
}

static bool has_few_outer_steps(const scatter *s)
{
    const sw_loops *loops = &s->w->loops;
    int64_t steps = s->nest.is_tiled ? (loops->extent[s->nest.vector_loop] + TILE - 1) / TILE : 1;
    for (int loop = 0; loop < loops->count; loop++)
        steps *= s->nest.inner >> loop & 1 ? 1 : loops->extent[loop];
    return steps < ENOUGH_OUTER_STEPS;
}

static void write_parts(const scatter *s)
{
    sw_writer_state *w = s->w;
    const bool needs_parts = w->loops.reduced && has_few_outer_steps(s);
    const double updates_each = sw_member_points(s->member) / (double)SW_MAX(s->elements, 1);
    if (needs_parts && s->tensor->width == 1) {
        w->code->most_copies = (int)SW_MIN(updates_each / UPDATES_FOR_A_COPY, INT16_MAX);
        w->code->copy_bytes = (size_t)(s->elements * sw_dtype_bytes(s->tensor->dtype));
    }
    const char *most = sw_number_argument(w, "copies", SW_MAX(w->code->most_copies, 1));
    const char *owns = sw_number_argument(
        w, "owns",
        needs_parts && s->picks_rows && w->loops.extent[s->nest.vector_loop] >= LEAST_OWNED_ROW);
    sw_write_line(w, "const int64_t copies = call->threads < %s ? call->threads : %s;", most, most);
    sw_write_line(w, "const int64_t owners = %s && copies == 1 ? call->threads : 1;", owns);
    sw_write_line(w, "%s *const first = %s, *const later = (%s *)call->workspace;", s->type,
                  s->result, s->type);
}

static void name_copy(const scatter *s, const char *name, const char *number)
{
    sw_write_line(s->w, "%s *restrict %s = %s ? later + (%s - 1) * %s : first;", s->type, name,
                  number, number, s->count);
}

static const char *element_of(const scatter *s, const char *array)
{
    return s->tensor->width == 1 ? sw_format(s->w->arena, "%s[i]", array)
                                 : sw_format(s->w->arena, "%s[i * %d + %d]", array,
                                             s->tensor->width, s->tensor->component);
}

/* Opens loops over the elements of each `copy` from `first` on. */
static void open_copies(const scatter *s, int first)
{
    sw_writer_state *w = s->w;
    sw_open_scope(
        w, sw_format(w->arena, "for (int64_t number = %d; number < copies; number++)", first));
    name_copy(s, "copy", "number");
    sw_write_line(w, "#pragma omp parallel for simd %s", sw_thread_clauses(&s->nest));
    sw_open_scope(w, sw_format(w->arena, "for (int64_t i = 0; i < %s; i++)", s->count));
}

static void open_thread_range(const scatter *s, int loop)
{
    const char *extent = sw_extent_argument(s->w, loop);
    sw_write_line(s->w, "const int64_t stop = %s * (number + 1) / copies;", extent);
    sw_open_scope(s->w, sw_format(s->w->arena,
                                  "for (int64_t i%d = %s * number / copies; i%d < stop; i%d++)",
                                  loop, extent, loop, loop));
}

/* The hardware prefetcher does not reach far enough while it also waits for rows of the result. */
static void prefetch_updates(const scatter *s)
{
    sw_writer_state *w = s->w;
    const sw_fusion_group *group = s->nest.group;
    sw_open_scope(w, "");
    sw_write_line(w, "const int64_t i%d = tile;", s->nest.vector_loop);
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++)
            if (sw_ref_streams(&w->loops, m, i, (1U << w->loops.count) - 1)) {
                const char *first = sw_locate(w, m, i).element;
                sw_write_line(w, "sw_fetch_beyond(&%s, (end - tile) * sizeof %s);", first, first);
            }
    sw_close_scope(w);
}

static void write_update(const scatter *s)
{
    sw_writer_state *w = s->w;
    for (int m = 0; m < s->nest.group->member_count; m++)
        if (s->others >> m & 1)
            sw_write_store(w, &s->nest.group->member[m]);
    const sw_expression term = sw_term_of(w, s->member);
    const sw_element at = sw_locate(w, s->member, 0);
    if (at.condition && !s->picks_rows)
        sw_open_scope(w, sw_format(w->arena, "if (%s)", at.condition));
    sw_write_accumulation(w, at.element, s->tensor->dtype, s->combiner, term);
}

static void write_updates(const scatter *s)
{
    sw_writer_state *w = s->w;
    const sw_loop_nest *n = &s->nest;
    const uint64_t roots = s->others | UINT64_C(1) << (s->member - n->group->member);
    sw_write_line(w, "#pragma omp parallel for collapse(%d) %s", 1 + sw_outer_loop_count(n),
                  sw_thread_clauses(n));
    sw_open_scope(w, "for (int64_t part = 0; part < copies * owners; part++)");
    sw_open_outer_loops(n);
    sw_write_line(w, "const int64_t number = part %% copies, owner = part / copies;");
    name_copy(s, s->result, "number");
    if (s->picks_rows) {
        const char *rows = sw_number_argument(w, "rows", s->rows);
        sw_write_line(w,
                      "const int64_t low = %s * owner / owners, high = %s * (owner + 1) / owners;",
                      rows, rows);
    }
    for (unsigned left = n->inner; left; left &= left - 1) {
        const int loop = __builtin_ctz(left);
        sw_hoist(w, roots, ~left);
        if (loop == n->vector_loop && s->picks_rows) {
            const char *index = sw_picked_index(w, s->member);
            sw_open_scope(w, sw_format(w->arena, "if (%s >= low && %s < high)", index, index));
            prefetch_updates(s);
        }
        if (loop == n->vector_loop && n->is_tiled && sw_can_vectorise(w, loop))
            sw_write_line(w, "#pragma omp simd");
        if (left == n->inner && w->loops.reduced)
            open_thread_range(s, loop);
        else
            sw_open_loop(n, loop);
    }
    write_update(s);
}

void sw_write_scatter(sw_writer_state *w)
{
    const scatter s = start(w);
    write_parts(&s);
    open_copies(&s, 0);
    sw_write_element(w, element_of(&s, "copy"), s.tensor->dtype,
                     sw_identity_of(w, s.combiner, s.tensor->dtype));
    sw_close_scopes(w, 0);
    write_updates(&s);
    sw_close_scopes(w, 0);
    open_copies(&s, 1);
    sw_write_accumulation(w, element_of(&s, "first"), s.tensor->dtype, s.combiner,
                          sw_loaded(w, element_of(&s, "copy"), s.tensor->dtype));
    sw_close_scopes(w, 0);
}
