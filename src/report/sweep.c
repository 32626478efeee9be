#include "report/sweep.h"

#include <math.h>

#include "base/units.h"
#include "report/figures.h"
#include "report/warnings.h"

static void write_json(sw_text *out, const sw_sweep *s, const sw_strings *warnings)
{
    sw_arena *arena = out->arena;
    json_t *root = sw_json_own(arena, json_object());
    sw_json_set(arena, root, "fewest_devices", json_integer(s->fewest));
    if (s->whole.budget.days > 0)
        sw_json_set(arena, root, "cheapest_devices",
                    s->cheapest ? json_integer(s->cheapest) : json_null());
    json_t *rows = sw_json_set(arena, root, "rows", json_array());
    for (const sw_sweep_row *r = s->rows.at; r < s->rows.at + s->rows.count; r++) {
        json_t *entry = sw_json_append(arena, rows, json_object());
        sw_json_set(arena, entry, "devices", json_integer(r->devices));
        sw_json_set(arena, entry, "fits", json_boolean(r->fits));
        sw_json_set(arena, entry, "peak_memory_bytes",
                    r->peak < 0x1p62 ? json_integer((json_int_t)llround(r->peak))
                                     : sw_json_number(r->peak));
        if (!r->fits)
            continue;
        sw_json_set(arena, entry, "mesh", sw_json_string(arena, r->mesh));
        sw_json_set(arena, entry, "step_time_s", sw_json_number(r->seconds));
        sw_add_throughput(arena, entry, &r->throughput);
        sw_json_set(arena, entry, "device_flops_per_s",
                    sw_json_number(r->throughput.flops / r->devices / r->seconds));
        sw_json_set(arena, entry, "utilization", sw_json_number(r->throughput.utilization));
    }
    sw_add_warnings(arena, root, warnings);
    sw_text_add(out, "%s", sw_json_text(arena, root, 2));
}

/* The columns that only some sweeps have. */
enum { MFU, DAYS, COST, OPTIONAL_COLUMNS };

static void write_row(sw_text *out, const sw_sweep_row *r, const bool *has)
{
    sw_arena *arena = out->arena;
    const sw_throughput *t = &r->throughput;
    const char *const cells[] = {sw_format(arena, "%.0f%%", 100 * t->mfu),
                                 sw_show_count(arena, t->days), sw_show_count(arena, t->cost)};
    sw_text_add(out, "\r%d\t\r%s\t", r->devices, sw_show_bytes(arena, r->peak));
    if (r->fits)
        sw_text_add(out, "\r%s\t\r%.0f\t\r%.3g T\t\r%.0f%%\t", sw_show_seconds(arena, r->seconds),
                    t->items_per_s, t->flops / r->devices / r->seconds / 1e12,
                    100 * t->utilization);
    else
        sw_text_add(out, "\t\t\t\t");
    for (int i = 0; i < OPTIONAL_COLUMNS; i++)
        if (has[i])
            sw_text_add(out, "\r%s\t", r->fits ? cells[i] : "");
    sw_text_add(out, "%s\n", r->fits ? r->mesh : "does not fit");
}

static void write_table(sw_text *out, const sw_sweep *s, const sw_strings *warnings)
{
    static const char *const titles[] = {"MFU", "Days", "Cost"};
    const sw_throughput *first = &s->rows.at->throughput;
    const bool has[] = {first->mfu > 0, first->days > 0, first->cost > 0};
    const double days = s->whole.budget.days;
    sw_text_add(out, "\rDevices\t\rMemory\t\rStep\t\r%s/s\t\rFLOP/s each\t\rUtilization\t",
                first->counts_tokens ? "Tokens" : "Samples");
    for (int i = 0; i < OPTIONAL_COLUMNS; i++)
        if (has[i])
            sw_text_add(out, "\r%s\t", titles[i]);
    sw_text_add(out, "Mesh\n");
    for (int i = 0; i < s->rows.count; i++)
        write_row(out, &s->rows.at[i], has);
    sw_text_add(out, "\nThe fewest devices that fit in %s each: %d\n",
                sw_show_bytes(out->arena, s->whole.cluster.memory_limit), s->fewest);
    if (s->cheapest)
        sw_text_add(out, "The cheapest of these that finishes in %g days: %d\n", days, s->cheapest);
    else if (days > 0)
        sw_text_add(out, "None of these finishes in %g days.\n", days);
    sw_write_warnings(out, warnings);
}

static sw_status refuse(sw_arena *arena, const sw_sweep *sweep, sw_error *err)
{
    const sw_cluster *cluster = &sweep->whole.cluster;
    return sw_fail(err, SW_EUNMET,
                   "nothing fits in %s, even on all of %s, where the smallest plan found needs "
                   "%s; sweep a larger cluster",
                   sw_show_bytes(arena, cluster->memory_limit), sw_cluster_text(arena, cluster),
                   sw_show_bytes(arena, sweep->rows.at[sweep->rows.count - 1].peak));
}

sw_status sw_write_sweep(sw_text *out, const sw_sweep *sweep, bool as_json, sw_error *err)
{
    const sw_strings warnings = sw_plan_warnings(out->arena, &sweep->whole);
    if (!sweep->fewest)
        return sw_refuse_with_warnings(refuse(out->arena, sweep, err), out->arena, &warnings, err);
    (as_json ? write_json : write_table)(out, sweep, &warnings);
    return SW_OK;
}
