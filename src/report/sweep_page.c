#include "report/sweep_page.h"

#include <math.h>

#include "base/file.h"
#include "base/units.h"
#include "report/plot.h"
#include "report/sweep.h"

/* Without a price, in device-hours. */
static double cost_of(const sw_sweep_row *row)
{
    return row->throughput.cost > 0 ? row->throughput.cost
                                    : row->throughput.days * 24 * row->devices;
}

static sw_plot frame(sw_text *out, const sw_sweep *sweep)
{
    const double deadline = sweep->whole.budget.days;
    sw_plot p = {out, deadline > 0 ? deadline : INFINITY, deadline};
    for (const sw_sweep_row *r = sweep->rows.at; r < sweep->rows.at + sweep->rows.count; r++)
        if (r->fits) {
            p.least = fmin(p.least, r->throughput.days);
            p.most = fmax(p.most, r->throughput.days);
            p.top = fmax(p.top, 1.15 * cost_of(r));
        }
    p.least /= 1.5;
    p.most *= 1.5;
    return p;
}

static void add_sizes(const sw_plot *p, const sw_sweep *s)
{
    const double deadline = s->whole.budget.days;
    if (deadline > 0)
        sw_plot_limit(p, deadline, "deadline");
    for (const sw_sweep_row *r = s->rows.at; r < s->rows.at + s->rows.count; r++) {
        if (!r->fits)
            continue;
        const double x = sw_plot_x(p, r->throughput.days), y = sw_plot_y(p, cost_of(r));
        const bool is_late = deadline > 0 && r->throughput.days > deadline,
                   is_best = r->devices == s->cheapest;
        sw_text_add(p->out,
                    "<circle cx=\"%.1f\" cy=\"%.1f\" r=\"%d\" fill=\"var(--%s)\"/>"
                    "<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"middle\">%d</text>\n",
                    x, y, is_best ? 7 : 4,
                    is_best   ? "orange"
                    : is_late ? "grey"
                              : "blue",
                    x, y + ((r - s->rows.at) % 2 ? 20 : -11), r->devices);
    }
}

const char *sw_sweep_page(sw_arena *arena, const sw_sweep *sweep)
{
    sw_text out = {.arena = arena}, table = {.arena = arena};
    sw_error unused;
    const sw_plot p = frame(&out, sweep);
    (void)sw_write_sweep(&table, sweep, false, &unused);
    sw_plot_start(
        &p,
        &(sw_plot_words){
            "Shardwright sweep",
            sw_format(arena, "%s on %s: %s tokens", sw_path_name(sweep->whole.source.path),
                      sweep->whole.cluster.device,
                      sw_show_count(arena, sweep->whole.budget.tokens)),
            "Each size's cost and days",
            sw_format(arena, "A point is a number of devices.%s",
                      sweep->cheapest ? " The orange one is the cheapest that meets the deadline."
                                      : ""),
            "days", sweep->whole.budget.price > 0 ? "cost" : "device-hours"});
    add_sizes(&p, sweep);
    sw_plot_finish(&p, sw_align_columns(arena, sw_text_string(&table)),
                   "Every figure is a prediction, for a run that never stops.");
    return sw_text_string(&out);
}
