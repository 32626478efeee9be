/* Writes a Triton kernel's tiles, its passes over the columns, and its stores. */
#include <inttypes.h>
#include <string.h>

#include "gpu/writer.h"

enum { MOST_NAMES = 4 };

/* By combiner: the functions of the module `sw`. */
static const char *const combiner_names[] = {
    [SW_SUM] = "add", [SW_MINIMUM] = "min", [SW_MAXIMUM] = "max"};

typedef struct {
    sw_tile_writer w;
    const sw_fusion_group *group;
    int pass[SW_MOST_MEMBERS], passes;
} kernel_writer;

static sw_combiner combiner_of(const sw_member *member)
{
    return member->primitive->statement->combiner;
}

static bool scatters(const sw_member *member)
{
    return member->primitive->statement->ref->address_count > 0;
}

static bool reduces(const sw_member *member)
{
    return combiner_of(member) && !scatters(member);
}

/* An integer type has no infinity, so its limit stands in. */
static const char *identity_of(sw_arena *arena, const sw_member *member)
{
    const sw_dtype dtype = (*member->primitive->tensor)->dtype;
    const bool is_least = combiner_of(member) == SW_MAXIMUM, is_signed = sw_dtype_is_signed(dtype);
    if (combiner_of(member) == SW_SUM)
        return "0";
    if (strcmp(sw_tile_type(member), "tl.int64") != 0)
        return is_least ? "-float(\"inf\")" : "float(\"inf\")";
    const int64_t most =
        dtype == SW_BOOL ? 1
                         : (int64_t)(UINT64_MAX >> (64 - 8 * sw_dtype_bytes(dtype) + is_signed));
    return sw_format(arena, "%" PRId64, !is_least ? most : is_signed ? -most - 1 : 0);
}

static void write_row(sw_tile_writer *w, const char *tile)
{
    sw_tile_line(w, "row = %s.to(INDEX) * ROWS + tl.arange(0, ROWS)[:, None]", tile);
    sw_tile_line(w, "in_rows = row < rows");
}

static void write_column(sw_tile_writer *w, const char *first)
{
    sw_tile_line(w, "column = %s + tl.arange(0, COLUMNS)[None, :].to(INDEX)", first);
    sw_tile_line(w, "in_columns = column < columns");
    sw_tile_line(w, "in_tile = in_rows & in_columns");
}

/* Stores the results that have these sides, and returns their count. */
static int write_stores(kernel_writer *k, unsigned sides)
{
    sw_tile_writer *w = &k->w;
    sw_strings lines = {0};
    for (const sw_member *m = k->group->member; m < k->group->member + k->group->member_count;
         m++) {
        const bool is_full = sw_member_walks_all(&w->loops, m) && !reduces(m);
        if (!sw_fusion_group_stores(k->group, m) || is_full != (sides == SW_BOTH_SIDES))
            continue;
        const char *mask, *value = (scatters(m) ? sw_tile_term : sw_tile_result)(w, m).text,
                          *target = sw_tile_target(&mask, w, m, sides);
        SW_PUSH(w->arena, lines,
                scatters(m) ? sw_format(w->arena, "sw.scatter_%s(%s, %s, %s)",
                                        combiner_names[combiner_of(m)], target, value, mask)
                            : sw_format(w->arena, "tl.store(%s, %s, %s)", target, value, mask));
    }
    for (int i = 0; i < lines.count; i++)
        sw_tile_line(w, "%s", lines.at[i]);
    return lines.count;
}

static void write_map(kernel_writer *k)
{
    sw_tile_line(&k->w, "tiles = tl.cdiv(columns, COLUMNS)");
    write_row(&k->w, "(tl.program_id(0) // tiles)");
    write_column(&k->w, "(tl.program_id(0) % tiles).to(INDEX) * COLUMNS");
    write_stores(k, SW_BOTH_SIDES);
}

#define SW_EACH_REDUCTION(m, k, number)                                                            \
    for (int m = 0; (m) < (k)->group->member_count; (m)++)                                         \
        if ((k)->pass[m] == (number) && reduces(&(k)->group->member[m]))

static void start_totals(kernel_writer *k, int pass)
{
    SW_EACH_REDUCTION (m, k, pass)
        sw_tile_line(&k->w, "lanes%d = tl.full((ROWS, COLUMNS), %s, %s)", m,
                     identity_of(k->w.arena, &k->group->member[m]),
                     sw_tile_type(&k->group->member[m]));
}

static void accumulate(kernel_writer *k, int m, const char *term, const char *mask)
{
    const sw_member *member = &k->group->member[m];
    const char *own =
        sw_format(k->w.arena, "tl.where(%s, %s, %s)", mask, term, identity_of(k->w.arena, member));
    if (combiner_of(member) == SW_SUM)
        sw_tile_line(&k->w, "lanes%d += %s", m, own);
    else
        sw_tile_line(&k->w, "lanes%d = sw.%simum(lanes%d, %s)", m,
                     combiner_names[combiner_of(member)], m, own);
}

static void write_pass(kernel_writer *k, int pass, const char *range)
{
    sw_tile_writer *w = &k->w;
    sw_tile_line(w, "for start in range(%s, COLUMNS):", range);
    write_column(w, "start");
    SW_EACH_REDUCTION (m, k, pass)
        accumulate(k, m, sw_tile_term(w, &k->group->member[m]).text, "in_columns");
    if (pass == k->passes - 1)
        write_stores(k, SW_BOTH_SIDES);
    sw_tile_close(w);
}

static void finish_totals(kernel_writer *k, int pass)
{
    SW_EACH_REDUCTION (m, k, pass) {
        const sw_member *member = &k->group->member[m];
        const char *name = sw_format(k->w.arena, "total%d", m);
        sw_tile_line(&k->w, "%s = sw.%s_rows(lanes%d)", name, combiner_names[combiner_of(member)],
                     m);
        k->w.total[m] = (sw_tile){name, sw_tile_type(member), SW_ROW_SIDE};
    }
}

/* Where one tile has the whole row, the compiler drops the loops, and loads each value once. */
static void write_rows(kernel_writer *k)
{
    write_row(&k->w, "tl.program_id(0)");
    for (int pass = 0; pass < k->passes; pass++) {
        start_totals(k, pass);
        write_pass(k, pass, "0, COLUMNS if IS_WHOLE else columns");
        finish_totals(k, pass);
    }
    write_stores(k, SW_ROW_SIDE);
}

/* One launch leaves each program's totals in `parts`, and a second adds them up. */
static void write_sums(kernel_writer *k)
{
    sw_tile_writer *w = &k->w;
    int sum = 0;
    write_row(w, "tl.program_id(0)");
    start_totals(k, 0);
    sw_tile_line(w, "if READS_PARTS:");
    sw_tile_line(w, "for start in range(0, shares, COLUMNS):");
    sw_tile_line(w, "share = start + tl.arange(0, COLUMNS)[None, :]");
    sw_tile_line(w, "is_share = in_rows & (share < shares)");
    SW_EACH_REDUCTION (m, k, 0)
        accumulate(k, m,
                   sw_format(w->arena,
                             "tl.load(parts + (%d * shares + share) * rows + row, is_share)",
                             sum++),
                   "is_share");
    sw_tile_close(w);
    sw_tile_close(w);
    sw_tile_line(w, "else:");
    sw_tile_line(w, "first = tl.program_id(1).to(INDEX) * span");
    write_pass(k, 0, "first, tl.minimum(first + span, columns)");
    sw_tile_close(w);
    finish_totals(k, 0);
    sw_tile_line(w, "if WRITES_PARTS:");
    sum = 0;
    SW_EACH_REDUCTION (m, k, 0)
        sw_tile_line(
            w, "tl.store(parts + (%d * shares + tl.program_id(1)) * rows + row, total%d, in_rows)",
            sum++, m);
    sw_tile_close(w);
    sw_tile_line(w, "else:");
    if (!write_stores(k, SW_ROW_SIDE))
        sw_tile_line(w, "pass");
    sw_tile_close(w);
}

static bool runs_across(const sw_tile_writer *w, const sw_member *member, int ref)
{
    const sw_loops *loops = &w->loops;
    if (!sw_ref_streams(loops, member, ref, (1U << loops->count) - 1) || !w->column_loops)
        return false;
    const sw_dimensions own =
        sw_ref_dimensions(loops, member, &member->primitive->statement->ref[ref]);
    return !(w->column_loops >> own.at[own.count - 1].loop & 1);
}

static void describe(kernel_writer *k)
{
    sw_tile_writer *w = &k->w;
    sw_triton_kernel *kernel = w->kernel;
    const sw_loops *loops = &w->loops;
    bool sums_floats = true;
    w->column_loops = k->group->class == SW_CLASS_REDUCE ? loops->reduced : 1U << loops->count >> 1;
    for (int loop = 0; loop < loops->count; loop++)
        *(w->column_loops >> loop & 1 ? &kernel->columns : &kernel->rows) *= loops->extent[loop];
    for (const sw_member *m = k->group->member; m < k->group->member + k->group->member_count;
         m++) {
        const sw_statement *s = m->primitive->statement;
        const sw_dimensions dimensions = sw_ref_dimensions(loops, m, s->ref);
        kernel->sums += reduces(m);
        sums_floats &= !reduces(m) || !strcmp(sw_tile_type(m), "tl.float32");
        for (int i = 0; i < s->ref_count; i++)
            kernel->is_across |= runs_across(w, m, i);
        if (sw_fusion_group_stores(k->group, m))
            SW_PUSH(w->arena, kernel->results,
                    (sw_triton_result){*m->primitive->tensor, sw_dimensions_span(&dimensions, 0),
                                       scatters(m) ? s->combiner : SW_NO_COMBINER});
    }
    kernel->form = !kernel->sums                   ? SW_TRITON_MAP
                   : k->passes == 1 && sums_floats ? SW_TRITON_SUMS
                                                   : SW_TRITON_ROWS;
}

/* Profilers show it. */
static const char *name_of(sw_arena *arena, const sw_fusion_group *group)
{
    sw_strings words = {0};
    bool is_gradient = false;
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++) {
        const sw_instruction *at = m->primitive->frame->instruction;
        const char *word = at->opcode == SW_COMPUTE ? at->node->op->name : "add";
        bool is_new = words.count < MOST_NAMES;
        is_gradient |= at->opcode != SW_COMPUTE || at->phase > SW_FORWARD;
        for (int i = 0; i < words.count; i++)
            is_new &= strcmp(words.at[i], word) != 0;
        if (is_new)
            SW_PUSH(arena, words, word);
    }
    return sw_format(arena, "%s_%s", sw_join(arena, &words, "_"),
                     is_gradient ? "gradient" : "forward");
}

static const char *signature_of(const sw_tile_writer *w)
{
    static const char *const additions[] = {
        [SW_TRITON_MAP] = "",
        [SW_TRITON_ROWS] = "\n    IS_WHOLE: tl.constexpr,",
        [SW_TRITON_SUMS] =
            "\n    parts, shares, span, READS_PARTS: tl.constexpr, WRITES_PARTS: tl.constexpr,"};
    sw_text text = {.arena = w->arena};
    sw_text_add(&text, "@triton.jit\ndef %s(\n   ", w->kernel->name);
    for (int i = 0; i < w->kernel->reads.count; i++)
        sw_text_add(&text, " in%d,", i);
    for (int i = 0; i < w->kernel->results.count; i++)
        sw_text_add(&text, " out%d,", i);
    sw_text_add(&text, "\n    rows, columns,");
    for (int i = 0; i < w->parameters.count; i++)
        sw_text_add(&text, " %s,", w->parameters.at[i]);
    sw_text_add(&text,
                "%s\n    INDEX: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,\n):\n",
                additions[w->kernel->form]);
    return sw_text_string(&text);
}

sw_triton_kernel sw_triton_kernel_of(sw_arena *arena, const sw_fusion_group *group,
                                     const sw_node *const *numbers, int device)
{
    static void (*const write[])(kernel_writer *) = {write_map, write_rows, write_sums};
    sw_triton_kernel kernel = {name_of(arena, group), .rows = 1, .columns = 1};
    kernel_writer k = {{arena, sw_loops_make(group, device), .numbers = numbers, &kernel,
                        .body.arena = arena, .keys.arena = arena},
                       group};
    k.passes = sw_loops_passes(k.pass, &k.w.loops);
    describe(&k);
    write[kernel.form](&k);
    kernel.source = sw_format(arena, "%s%s", signature_of(&k.w), sw_text_string(&k.w.body));
    return kernel;
}

sw_group sw_triton_varying_axes(const sw_fusion_group *group)
{
    sw_group axes = {0};
    for (const sw_member *m = group->member; m < group->member + group->member_count; m++) {
        const sw_frame *frame = m->primitive->frame;
        int64_t parts[SW_MAX_RANK];
        memcpy(parts, frame->extents.dim, sizeof parts);
        SW_EACH_CUT (cut, frame->split)
            parts[cut->dim] *= cut->combiner ? 1 : cut->axis.size;
        SW_EACH_CUT (cut, frame->split)
            if (!cut->combiner && (parts[cut->dim] != frame->factors.dim[cut->dim] ||
                                   m->primitive->statement->span >> cut->dim & 1))
                sw_group_add(&axes, cut->axis);
    }
    return axes;
}
