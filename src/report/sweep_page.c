#include "report/sweep_page.h"

#include <math.h>

#include "base/file.h"
#include "base/units.h"
#include "report/page.h"
#include "report/sweep.h"

enum { WIDTH = 900, HEIGHT = 380, LEFT = 70, RIGHT = 20, TOP = 24, BOTTOM = 44 };

/* Days run along a logarithmic axis, and cost up from zero. */
typedef struct {
    sw_text *out;
    const sw_sweep *sweep;
    double fewest_days, most_days, top;
} plot;

static void add_escaped(sw_text *out, const char *text)
{
    for (; *text; text++)
        if (*text == '<' || *text == '&')
            sw_text_add(out, "&#%d;", *text);
        else
            sw_text_add_bytes(out, text, 1);
}

/* Without a price, in device-hours. */
static double cost_of(const sw_sweep_row *row)
{
    return row->throughput.cost > 0 ? row->throughput.cost
                                    : row->throughput.days * 24 * row->devices;
}

static double x_of(const plot *p, double days)
{
    return LEFT +
           (WIDTH - LEFT - RIGHT) * log(days / p->fewest_days) / log(p->most_days / p->fewest_days);
}

static double y_of(const plot *p, double cost)
{
    return TOP + (HEIGHT - TOP - BOTTOM) * (1 - cost / p->top);
}

static plot frame(sw_text *out, const sw_sweep *sweep)
{
    const double deadline = sweep->whole.budget.days;
    plot p = {out, sweep, deadline > 0 ? deadline : INFINITY, deadline};
    for (const sw_sweep_row *r = sweep->rows.at; r < sweep->rows.at + sweep->rows.count; r++)
        if (r->fits) {
            p.fewest_days = fmin(p.fewest_days, r->throughput.days);
            p.most_days = fmax(p.most_days, r->throughput.days);
            p.top = fmax(p.top, 1.15 * cost_of(r));
        }
    p.fewest_days /= 1.5;
    p.most_days *= 1.5;
    return p;
}

/* The least of 1, 2 and 5 times a power of ten that is above `value`. */
static double round_above(double value)
{
    const double power = pow(10, floor(log10(value * 1.001))), leading = value * 1.001 / power;
    return power * (leading < 2 ? 2 : leading < 5 ? 5 : 10);
}

static const char *tick_text(const plot *p, double value)
{
    return value < 1000 ? sw_format(p->out->arena, "%g", value)
                        : sw_show_count(p->out->arena, value);
}

static void add_axes(const plot *p)
{
    enum { MOST_TICKS = 40 };
    const double step = round_above(p->top / 6);
    double days = round_above(p->fewest_days);
    for (int i = 0; i < MOST_TICKS && days < p->most_days; i++) {
        sw_text_add(p->out,
                    "<path class=\"grid\" d=\"M%.1f %dV%d\"/>"
                    "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                    x_of(p, days), TOP, HEIGHT - BOTTOM, x_of(p, days), HEIGHT - BOTTOM + 16,
                    tick_text(p, days));
        days = round_above(days);
    }
    for (int i = 0; i < MOST_TICKS && i * step < p->top; i++)
        sw_text_add(p->out,
                    "<path class=\"grid\" d=\"M%d %.1fH%d\"/>"
                    "<text x=\"%d\" y=\"%.1f\" dy=\"4\" text-anchor=\"end\">%s</text>\n",
                    LEFT, y_of(p, i * step), WIDTH - RIGHT, LEFT - 8, y_of(p, i * step),
                    tick_text(p, i * step));
    sw_text_add(p->out,
                "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">days</text>"
                "<text x=\"%d\" y=\"12\">%s</text>\n",
                (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6, LEFT,
                p->sweep->whole.budget.price > 0 ? "cost" : "device-hours");
}

static void add_sizes(const plot *p)
{
    const sw_sweep *s = p->sweep;
    const double deadline = s->whole.budget.days;
    if (deadline > 0)
        sw_text_add(p->out,
                    "<path class=\"limit\" d=\"M%.1f %dV%d\"/>"
                    "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">deadline</text>\n",
                    x_of(p, deadline), TOP, HEIGHT - BOTTOM, x_of(p, deadline), TOP - 5);
    for (const sw_sweep_row *r = s->rows.at; r < s->rows.at + s->rows.count; r++) {
        if (!r->fits)
            continue;
        const double x = x_of(p, r->throughput.days), y = y_of(p, cost_of(r));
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
    const plot p = frame(&out, sweep);
    (void)sw_write_sweep(&table, sweep, false, &unused);
    sw_text_add(&out,
                "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                "<title>Shardwright sweep</title>\n<style>\n%s</style>\n"
                "<header><div><p class=\"product\">Shardwright sweep</p><h1>",
                sw_page_file("page.css"));
    add_escaped(&out, sw_format(arena, "%s on %s: %s tokens",
                                sw_path_name(sweep->whole.source.path), sweep->whole.cluster.device,
                                sw_show_count(arena, sweep->whole.budget.tokens)));
    sw_text_add(
        &out,
        "</h1></div></header>\n<main>\n<section class=\"chart\"><h2>Each size's cost and "
        "days</h2>\n"
        "<p class=\"note\">A point is a number of devices.%s</p>\n"
        "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"The table below, as a plot\">\n",
        sweep->cheapest ? " The orange one is the cheapest that meets the deadline." : "", WIDTH,
        HEIGHT);
    add_axes(&p);
    add_sizes(&p);
    sw_text_add(&out, "</svg></section>\n<section class=\"scroll\"><pre>");
    add_escaped(&out, sw_align_columns(arena, sw_text_string(&table)));
    sw_text_add(&out, "</pre></section>\n</main>\n<footer>Every figure is a prediction, for a run "
                      "that never stops.</footer>\n</html>\n");
    return sw_text_string(&out);
}
