/* Inside a kernel's outer loops come stages, each one pass over the combined loops, so that a later
 * stage can use what an earlier one combined. */
#include <string.h>

#include "cpu/codegen/nests.h"

typedef struct {
    sw_loop_nest nest;
    sw_writer_state *w;
    const sw_fusion_group *group;
    bool has_threads;
    int stage[SW_MOST_MEMBERS], count;

    /* A term that one stage combines and the last needs again, as softmax does its exponentials,
     * waits in the memory of a result. These are members, or SW_NONE. */
    int kept_term, kept_again, saved_under;
} stages;

static const sw_statement *statement_of(const stages *s, int member)
{
    return s->group->member[member].primitive->statement;
}

static bool accumulates(const stages *s, int member)
{
    return statement_of(s, member)->combiner != SW_NO_COMBINER;
}

static bool walks_all(const stages *s, int member)
{
    return sw_loops_of(&s->w->loops, &s->group->member[member], ~0U) ==
           (1U << s->w->loops.count) - 1;
}

static bool is_root(const stages *s, int member, int stage)
{
    return s->stage[member] == stage && walks_all(s, member) &&
           (accumulates(s, member) || sw_fusion_group_stores(s->group, &s->group->member[member]));
}

static void find_stages(stages *s)
{
    for (int m = 0; m < s->group->member_count; m++) {
        const sw_member *member = &s->group->member[m];
        for (int i = 1; i < statement_of(s, m)->ref_count; i++) {
            const sw_member *source =
                member->primitive->tensor[i]
                    ? sw_fusion_group_source(s->group, member, member->primitive->tensor[i])
                    : NULL;
            int from = source ? (int)(source - s->group->member) : SW_NONE;
            if (source)
                s->stage[m] = SW_MAX(s->stage[m], s->stage[from] + accumulates(s, from));
        }
        if (walks_all(s, m))
            s->count = SW_MAX(s->count, s->stage[m] + 1);
    }
}

/* Only a call is worth keeping. */
static bool have_one_term(const sw_member *a, const sw_member *b)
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

/* A result that is written over what the kernel reads cannot. */
static bool can_hold(const stages *s, int member)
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

static void find_kept_term(stages *s)
{
    const int count = s->group->member_count;
    s->kept_term = s->kept_again = s->saved_under = SW_NONE;
    for (int m = 0; m < count; m++)
        s->saved_under = can_hold(s, m) ? m : s->saved_under;
    for (int term = 0; term < count && s->saved_under != SW_NONE; term++)
        for (int again = term + 1; again < count; again++)
            if (accumulates(s, term) && s->stage[term] < s->count - 1 && !accumulates(s, again) &&
                !sw_fusion_group_stores(s->group, &s->group->member[again]) &&
                have_one_term(&s->group->member[term], &s->group->member[again])) {
                s->kept_term = term;
                s->kept_again = again;
            }
}

typedef struct {
    uint64_t roots;
    sw_expression total[SW_MOST_MEMBERS];
    const char *clauses; /* that let loops share the totals */
    bool has_float_totals, has_other_totals;
} stage;

static void start_totals(const stages *s, stage *now)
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
        now->has_float_totals |= type == SW_C_FLOAT;
        now->has_other_totals |= type == SW_C_DOUBLE || combiner == SW_PRODUCT;
        now->total[m] = (sw_expression){
            s->nest.is_tiled ? sw_format(w->arena, "total%d[i%d - tile]", m, s->nest.lane)
                             : sw_format(w->arena, "total%d", m),
            type};
        if (s->nest.is_tiled) {
            sw_write_line(w, "%s total%d[SW_TILE];", sw_c_type_names[type], m);
            sw_write_line(w, "for (int64_t i = 0; i < end - tile; i++)");
            sw_write_line(w, "    total%d[i] = %s;", m, sw_identity_text(combiner));
        } else {
            sw_write_line(w, "%s total%d = %s;", sw_c_type_names[type], m,
                          sw_identity_text(combiner));
            sw_text_add(&clauses, " reduction(%s : total%d)",
                        (const char *[]){[SW_SUM] = "+", "*", "min", "max"}[combiner], m);
        }
    }
    now->clauses = sw_text_string(&clauses);
}

static bool is_in_strip(const stage *now, int member)
{
    return now->total[member].text && now->total[member].type == SW_C_FLOAT;
}

/* In strips, a float total's place is in a variable of its own. */
static void write_point(const stages *s, const stage *now, bool in_strips)
{
    sw_writer_state *w = s->w;
    const sw_member *member = s->group->member;
    if (s->kept_term != SW_NONE && now->roots >> s->saved_under & 1)
        sw_result_of(w, &member[s->kept_again]); /* before it is written over */
    for (int m = 0; m < s->group->member_count; m++) {
        if (now->roots >> m & 1 && !now->total[m].text)
            sw_write_store(w, &member[m]);
        if (!now->total[m].text)
            continue;
        const char *term = sw_term_of(w, &member[m]).text,
                   *total = in_strips && is_in_strip(now, m) ? sw_format(w->arena, "place%d", m)
                                                             : now->total[m].text;
        if (m == s->kept_term)
            term = sw_format(w->arena, "%s = %s", sw_locate(w, &member[s->saved_under], 0).element,
                             term);
        sw_write_line(w, "%s = %s;", total,
                      sw_combination(w, statement_of(s, m)->combiner, total, term));
    }
}

/* Every place is written back, in use or not: the load after a masked store would stall. */
static void write_strip(const stages *s, const stage *now, bool is_whole)
{
    sw_writer_state *w = s->w;
    sw_write_line(w, is_whole ? "SW_WHOLE_STRIP" : "SW_PART_OF_STRIP");
    sw_open_scope(w, sw_format(w->arena, "for (int lane = 0; lane < %s; lane++)",
                               is_whole ? "SW_STRIP" : "sw_strip_part(left)"));
    for (int m = 0; m < s->group->member_count; m++)
        if (is_in_strip(now, m))
            sw_write_line(w, "float place%d = strip%d[lane];", m, m);
    sw_open_scope(w, is_whole ? "" : "if (lane < left)");
    sw_write_line(w, "const int64_t i%d = start + lane;", s->nest.lane);
    write_point(s, now, true);
    sw_close_scope(w);
    for (int m = 0; m < s->group->member_count; m++)
        if (is_in_strip(now, m))
            sw_write_line(w, "strip%d[lane] = place%d;", m, m);
    sw_close_scope(w);
}

static void write_strips(const stages *s, const stage *now)
{
    static const char *const folds[] = {[SW_SUM] = "sum", NULL, "least", "greatest"};
    sw_writer_state *w = s->w;
    const char *extent = sw_extent_argument(w, s->nest.lane);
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
                          sw_combination(w, combiner, now->total[m].text, fold));
        }
    sw_close_scope(w);
}

static bool slides_along_lane(const stages *s, const sw_member *member, const sw_ref *ref)
{
    const sw_loops *loops = &s->w->loops;
    bool slides = false;
    for (const sw_address *a = ref->address; a < ref->address + ref->address_count; a++) {
        const unsigned own = sw_loops_of(loops, member, a->term[0].factors | a->term[1].factors);
        if (a->by || a->divisor != 1)
            return false;
        slides |= !a->is_total && own >> s->nest.lane & 1 && own & loops->combined;
    }
    return slides;
}

/* Whether some reads have addresses, and all of those are windows that slide along the lane. */
static bool reads_windows(const stages *s)
{
    int addressed = 0, windows = 0;
    for (const sw_member *m = s->group->member; m < s->group->member + s->group->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++) {
            addressed += m->primitive->statement->ref[i].address_count > 0;
            windows += slides_along_lane(s, m, &m->primitive->statement->ref[i]);
        }
    return windows && windows == addressed;
}

static void write_edge(const stages *s, const stage *now, const char *step, const char *index)
{
    sw_writer_state *w = s->w;
    sw_strings conditions = {0};
    sw_open_scope(w, sw_format(w->arena, "for (; low < high; %s)", step));
    sw_write_line(w, "const int64_t i%d = %s;", s->nest.lane, index);
    for (const sw_member *m = s->group->member; m < s->group->member + s->group->member_count; m++)
        for (int i = 1; i < m->primitive->statement->ref_count; i++)
            if (m->primitive->statement->ref[i].address_count)
                SW_PUSH(w->arena, conditions, sw_locate(w, m, i).condition);
    sw_write_line(w, "if (%s)", sw_join(w->arena, &conditions, " && "));
    sw_write_line(w, "    break;");
    write_point(s, now, false);
    sw_close_scope(w);
}

/* A window passes the tensor's edge only at the ends of the lane. The rest needs no checks. */
static void write_windows(const stages *s, const stage *now)
{
    sw_writer_state *w = s->w;
    const int lane = s->nest.lane;
    sw_open_scope(w, "");
    sw_write_line(w, "int64_t low = tile, high = end;");
    write_edge(s, now, "low++", "low");
    write_edge(s, now, "high--", "high - 1");
    sw_write_line(w, "#pragma omp simd");
    sw_open_scope(
        w, sw_format(w->arena, "for (int64_t i%d = low; i%d < high; i%d++)", lane, lane, lane));
    w->is_inside = true;
    write_point(s, now, false);
    w->is_inside = false;
}

static void write_inner_loops(const stages *s, const stage *now)
{
    sw_writer_state *w = s->w;
    for (unsigned left = s->nest.inner; left; left &= left - 1) {
        const int loop = __builtin_ctz(left);
        const bool is_shared = !s->has_threads && left == s->nest.inner,
                   is_simd = loop == s->nest.lane && sw_can_vectorise(w, loop);
        sw_hoist(w, now->roots, ~left);
        if (is_simd && !is_shared && !s->nest.is_tiled && now->has_float_totals &&
            !now->has_other_totals) {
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
    write_point(s, now, false);
}

static void write_stage(const stages *s, int number)
{
    sw_writer_state *w = s->w;
    const int depth = w->depth;
    stage now = {0};
    for (int m = 0; m < s->group->member_count; m++)
        now.roots |= (uint64_t)is_root(s, m, number) << m;
    if (!now.roots)
        return;
    start_totals(s, &now);
    write_inner_loops(s, &now);
    sw_close_scopes(w, depth);
    for (int m = 0; m < s->group->member_count; m++) {
        w->total[m] = now.total[m].text ? now.total[m] : w->total[m];
        w->is_written[m] |= now.roots >> m & 1 && !now.total[m].text;
    }
    if (s->kept_term != SW_NONE && now.roots >> s->kept_term & 1)
        w->holder[s->kept_again] = &s->group->member[s->saved_under];
}

/* The results that have one value for all the combined loops. */
static void write_summaries(const stages *s)
{
    bool is_open = !s->nest.is_tiled;
    for (int m = 0; m < s->group->member_count; m++) {
        if ((walks_all(s, m) && !accumulates(s, m)) ||
            !sw_fusion_group_stores(s->group, &s->group->member[m]))
            continue;
        if (!is_open)
            sw_open_loop(&s->nest, s->nest.lane);
        is_open = true;
        sw_write_store(s->w, &s->group->member[m]);
    }
}

void sw_write_stages(sw_writer_state *w)
{
    stages s = {sw_loop_nest_make(w), w, w->loops.group};
    const int outer = sw_outer_loop_count(&s.nest);
    s.has_threads = outer > 0;
    find_stages(&s);
    find_kept_term(&s);
    if (outer)
        sw_write_line(w, "#pragma omp parallel for collapse(%d) %s", outer,
                      sw_thread_clauses(&s.nest));
    sw_open_outer_loops(&s.nest);
    for (int number = 0; number < s.count; number++)
        write_stage(&s, number);
    write_summaries(&s);
    sw_close_scopes(w, 0);
}
