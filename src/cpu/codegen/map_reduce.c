/* Writes elementwise and reduction kernels. Inside the outer loops come one or more passes over the
 * reduction loops, so that a later pass can use what an earlier one reduced, as in softmax. */
#include <string.h>

#include "cpu/codegen/nests.h"

typedef struct {
    sw_loop_nest nest;
    sw_writer_state *w;
    const sw_fusion_group *group;
    bool has_threads;
    int pass[SW_MOST_MEMBERS], count;

    /* A term that one pass reduces and the last needs again, such as softmax's exponentials, is
     * cached in a result's memory. These are the members that reduce it, reuse it and lend the
     * memory; or SW_NONE. */
    int cached_term, reused_by, cache_owner;
} map_reduce;

static const sw_statement *statement_of(const map_reduce *s, int member)
{
    return s->group->member[member].primitive->statement;
}

static bool accumulates(const map_reduce *s, int member)
{
    return statement_of(s, member)->combiner != SW_NO_COMBINER;
}

static bool walks_all(const map_reduce *s, int member)
{
    return sw_member_walks_all(&s->w->loops, &s->group->member[member]);
}

static bool is_root(const map_reduce *s, int member, int pass)
{
    return s->pass[member] == pass && walks_all(s, member) &&
           (accumulates(s, member) || sw_fusion_group_stores(s->group, &s->group->member[member]));
}

/* Whether two members compute the same term. Only a function call is worth caching. */
static bool have_same_term(const sw_member *a, const sw_member *b)
{
    const sw_statement *own = a->primitive->statement, *other = b->primitive->statement;
    bool is_same = a->primitive->frame->node == b->primitive->frame->node && a->count == b->count &&
                   !memcmp(a->axis, b->axis, (size_t)a->count) && strchr(own->formula, '_') &&
                   !strpbrk(own->formula, "KL") && !strcmp(own->formula, other->formula) &&
                   own->ref_count == other->ref_count &&
                   sw_statement_type(a->primitive) == SW_C_FLOAT;
    for (int i = 1; is_same && i < own->ref_count; i++)
        is_same = a->primitive->tensor[i] == b->primitive->tensor[i] &&
                  own->ref[i].slot == other->ref[i].slot && !own->ref[i].address_count &&
                  !other->ref[i].address_count;
    return is_same;
}

/* Whether a member's result can cache a term. One that overwrites an input of the kernel cannot. */
static bool can_cache(const map_reduce *s, int member)
{
    const sw_fusion_tensor *result = *s->group->member[member].primitive->tensor;
    bool can =
        is_root(s, member, s->count - 1) && !accumulates(s, member) && result->dtype == SW_F32;
    for (const sw_member *m = s->group->member; m < s->group->member + s->group->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++) {
            const sw_fusion_tensor *read = m->primitive->tensor[i];
            can &= !read || read == result || read->buffer != result->buffer;
        }
    return can;
}

static void find_cached_term(map_reduce *s)
{
    const int count = s->group->member_count;
    s->cached_term = s->reused_by = s->cache_owner = SW_NONE;
    for (int m = 0; m < count; m++)
        s->cache_owner = can_cache(s, m) ? m : s->cache_owner;
    for (int term = 0; term < count && s->cache_owner != SW_NONE; term++)
        for (int again = term + 1; again < count; again++)
            if (accumulates(s, term) && s->pass[term] < s->count - 1 && !accumulates(s, again) &&
                !sw_fusion_group_stores(s->group, &s->group->member[again]) &&
                have_same_term(&s->group->member[term], &s->group->member[again])) {
                s->cached_term = term;
                s->reused_by = again;
            }
}

typedef struct {
    uint64_t roots;
    sw_expression accumulator[SW_MOST_MEMBERS];
    const char *clauses; /* OpenMP's reduction clauses */
    bool has_float_accumulators, has_other_accumulators;
} pass;

static void start_accumulators(const map_reduce *s, pass *now)
{
    sw_writer_state *w = s->w;
    sw_text clauses = {.arena = w->arena};
    for (int m = 0; m < s->group->member_count; m++) {
        sw_combiner combiner = statement_of(s, m)->combiner;
        if (!(now->roots >> m & 1) || !accumulates(s, m))
            continue;
        sw_c_type type = sw_statement_type(s->group->member[m].primitive);
        if (type == SW_C_FLOAT && combiner == SW_SUM && !s->has_threads)
            type = SW_C_DOUBLE; /* a whole tensor has too many terms for a float */
        const char *identity =
            sw_identity_of(w, combiner, (*s->group->member[m].primitive->tensor)->dtype).text;
        now->has_float_accumulators |= type == SW_C_FLOAT;
        now->has_other_accumulators |= type == SW_C_DOUBLE || combiner == SW_PRODUCT;
        now->accumulator[m] = (sw_expression){
            s->nest.is_tiled ? sw_format(w->arena, "total%d[i%d - tile]", m, s->nest.vector_loop)
                             : sw_format(w->arena, "total%d", m),
            type};
        if (s->nest.is_tiled) {
            sw_write_line(w, "%s total%d[SW_TILE];", sw_c_type_names[type], m);
            sw_write_line(w, "for (int64_t i = 0; i < end - tile; i++)");
            sw_write_line(w, "    total%d[i] = %s;", m, identity);
        } else {
            sw_write_line(w, "%s total%d = %s;", sw_c_type_names[type], m, identity);
            sw_text_add(&clauses, " reduction(%s : total%d)",
                        (const char *[]){[SW_SUM] = "+", "*", "min", "max"}[combiner], m);
        }
    }
    now->clauses = sw_text_string(&clauses);
}

static bool is_in_strip(const pass *now, int member)
{
    return now->accumulator[member].text && now->accumulator[member].type == SW_C_FLOAT;
}

/* Writes the loop body. In strips, each lane of a float accumulator is a variable of its own. */
static void write_body(const map_reduce *s, const pass *now, bool in_strips)
{
    sw_writer_state *w = s->w;
    const sw_member *member = s->group->member;
    if (s->cached_term != SW_NONE && now->roots >> s->cache_owner & 1)
        sw_result_of(w, &member[s->reused_by]); /* before it is written over */
    for (int m = 0; m < s->group->member_count; m++) {
        if (now->roots >> m & 1 && !now->accumulator[m].text)
            sw_write_store(w, &member[m]);
        if (!now->accumulator[m].text)
            continue;
        const char *term = sw_term_of(w, &member[m]).text,
                   *accumulator = in_strips && is_in_strip(now, m)
                                      ? sw_format(w->arena, "place%d", m)
                                      : now->accumulator[m].text;
        if (m == s->cached_term)
            term = sw_format(w->arena, "%s = %s", sw_locate(w, &member[s->cache_owner], 0).element,
                             term);
        sw_write_line(w, "%s = %s;", accumulator,
                      sw_combination(w, statement_of(s, m)->combiner, accumulator, term));
    }
}

/* Every lane is written back, in use or not: the load after a masked store would stall. */
static void write_strip(const map_reduce *s, const pass *now, bool is_whole)
{
    sw_writer_state *w = s->w;
    sw_write_line(w, is_whole ? "SW_WHOLE_STRIP" : "SW_PART_OF_STRIP");
    sw_open_scope(w, sw_format(w->arena, "for (int lane = 0; lane < %s; lane++)",
                               is_whole ? "SW_STRIP" : "sw_strip_part(left)"));
    for (int m = 0; m < s->group->member_count; m++)
        if (is_in_strip(now, m))
            sw_write_line(w, "float place%d = strip%d[lane];", m, m);
    sw_open_scope(w, is_whole ? "" : "if (lane < left)");
    sw_write_line(w, "const int64_t i%d = start + lane;", s->nest.vector_loop);
    write_body(s, now, true);
    sw_close_scope(w);
    for (int m = 0; m < s->group->member_count; m++)
        if (is_in_strip(now, m))
            sw_write_line(w, "strip%d[lane] = place%d;", m, m);
    sw_close_scope(w);
}

static void write_strips(const map_reduce *s, const pass *now)
{
    static const char *const folds[] = {[SW_SUM] = "sum", NULL, "least", "greatest"};
    sw_writer_state *w = s->w;
    const char *extent = sw_extent_argument(w, s->nest.vector_loop);
    sw_open_scope(w, "");
    for (int m = 0; m < s->group->member_count; m++)
        if (is_in_strip(now, m)) {
            sw_write_line(w, "float strip%d[SW_STRIP];", m);
            sw_write_line(w, "sw_strip_fill(strip%d, %s);", m,
                          sw_identity_text(statement_of(s, m)->combiner));
        }
    sw_write_line(w, "int64_t start = 0;");
    sw_open_scope(w,
                  sw_format(w->arena, "for (; start + SW_STRIP <= %s; start += SW_STRIP)", extent));
    write_strip(s, now, true);
    sw_close_scope(w);
    sw_write_line(w, "const int left = (int)(%s - start);", extent);
    write_strip(s, now, false);
    for (int m = 0; m < s->group->member_count; m++)
        if (is_in_strip(now, m)) {
            const sw_combiner combiner = statement_of(s, m)->combiner;
            const char *fold = sw_format(w->arena, "sw_strip_%s(strip%d)", folds[combiner], m);
            sw_write_line(w, "total%d = %s;", m,
                          sw_combination(w, combiner, now->accumulator[m].text, fold));
        }
    sw_close_scope(w);
}

static bool slides_along_vector_loop(const map_reduce *s, const sw_member *member,
                                     const sw_ref *ref)
{
    const sw_loops *loops = &s->w->loops;
    bool slides = false;
    for (const sw_address *a = ref->address; a < ref->address + ref->address_count; a++) {
        const unsigned own = sw_loops_of(loops, member, a->term[0].factors | a->term[1].factors);
        if (a->by || a->divisor != 1)
            return false;
        slides |= !a->is_total && own >> s->nest.vector_loop & 1 && own & loops->reduced;
    }
    return slides;
}

/* Whether some reads have computed addresses, and all of those are windows that slide along the
 * vector loop. */
static bool reads_windows(const map_reduce *s)
{
    int addressed = 0, windows = 0;
    for (const sw_member *m = s->group->member; m < s->group->member + s->group->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++) {
            addressed += m->primitive->statement->ref[i].address_count > 0;
            windows += slides_along_vector_loop(s, m, &m->primitive->statement->ref[i]);
        }
    return windows && windows == addressed;
}

static void write_edge(const map_reduce *s, const pass *now, const char *step, const char *index)
{
    sw_writer_state *w = s->w;
    sw_strings conditions = {0};
    sw_open_scope(w, sw_format(w->arena, "for (; low < high; %s)", step));
    sw_write_line(w, "const int64_t i%d = %s;", s->nest.vector_loop, index);
    for (const sw_member *m = s->group->member; m < s->group->member + s->group->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++)
            if (m->primitive->statement->ref[i].address_count)
                SW_PUSH(w->arena, conditions, sw_locate(w, m, i).condition);
    sw_write_line(w, "if (%s)", sw_join(w->arena, &conditions, " && "));
    sw_write_line(w, "    break;");
    write_body(s, now, false);
    sw_close_scope(w);
}

/* Peels both ends of the vector loop, where a window may reach into padding. The rest needs no
 * bounds checks. */
static void write_windows(const map_reduce *s, const pass *now)
{
    sw_writer_state *w = s->w;
    const int vector_loop = s->nest.vector_loop;
    sw_open_scope(w, "");
    sw_write_line(w, "int64_t low = tile, high = end;");
    write_edge(s, now, "low++", "low");
    write_edge(s, now, "high--", "high - 1");
    sw_write_line(w, "#pragma omp simd");
    sw_open_scope(w, sw_format(w->arena, "for (int64_t i%d = low; i%d < high; i%d++)", vector_loop,
                               vector_loop, vector_loop));
    w->is_inside = true;
    write_body(s, now, false);
    w->is_inside = false;
}

static void write_inner_loops(const map_reduce *s, const pass *now)
{
    sw_writer_state *w = s->w;
    for (unsigned left = s->nest.inner; left; left &= left - 1) {
        const int loop = __builtin_ctz(left);
        const bool is_shared = !s->has_threads && left == s->nest.inner,
                   is_simd = loop == s->nest.vector_loop && sw_can_vectorise(w, loop);
        sw_hoist(w, now->roots, ~left);
        if (is_simd && !is_shared && !s->nest.is_tiled && now->has_float_accumulators &&
            !now->has_other_accumulators) {
            write_strips(s, now);
            return;
        }
        if (is_simd && s->nest.is_tiled && reads_windows(s)) {
            write_windows(s, now);
            return;
        }
        if (is_shared || is_simd)
            sw_write_line(w, "#pragma omp%s%s%s%s%s", is_shared ? " parallel for" : "",
                          is_simd ? " simd" : "", now->clauses, is_shared ? " " : "",
                          is_shared ? sw_thread_clauses(&s->nest) : "");
        sw_open_loop(&s->nest, loop);
    }
    write_body(s, now, false);
}

static void write_pass(const map_reduce *s, int number)
{
    sw_writer_state *w = s->w;
    const int depth = w->depth;
    pass now = {0};
    for (int m = 0; m < s->group->member_count; m++)
        now.roots |= (uint64_t)is_root(s, m, number) << m;
    if (!now.roots)
        return;
    start_accumulators(s, &now);
    write_inner_loops(s, &now);
    sw_close_scopes(w, depth);
    for (int m = 0; m < s->group->member_count; m++) {
        w->accumulator[m] = now.accumulator[m].text ? now.accumulator[m] : w->accumulator[m];
        w->is_written[m] |= now.roots >> m & 1 && !now.accumulator[m].text;
    }
    if (s->cached_term != SW_NONE && now.roots >> s->cached_term & 1)
        w->cached_in[s->reused_by] = &s->group->member[s->cache_owner];
}

/* Stores the results that have one value for each whole reduction. */
static void write_reduced_results(const map_reduce *s)
{
    bool is_open = !s->nest.is_tiled;
    for (int m = 0; m < s->group->member_count; m++) {
        if ((walks_all(s, m) && !accumulates(s, m)) ||
            !sw_fusion_group_stores(s->group, &s->group->member[m]))
            continue;
        if (!is_open)
            sw_open_loop(&s->nest, s->nest.vector_loop);
        is_open = true;
        sw_write_store(s->w, &s->group->member[m]);
    }
}

void sw_write_map_reduce(sw_writer_state *w)
{
    map_reduce s = {sw_loop_nest_make(w), w, w->loops.group};
    const int outer = sw_outer_loop_count(&s.nest);
    s.has_threads = outer > 0;
    s.count = sw_loops_passes(s.pass, &w->loops);
    find_cached_term(&s);
    if (outer)
        sw_write_line(w, "#pragma omp parallel for collapse(%d) %s", outer,
                      sw_thread_clauses(&s.nest));
    sw_open_outer_loops(&s.nest);
    for (int number = 0; number < s.count; number++)
        write_pass(&s, number);
    write_reduced_results(&s);
    sw_close_scopes(w, 0);
}
