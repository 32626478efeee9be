#include "report/plot.h"

#include <math.h>

#include "base/units.h"
#include "report/page.h"

enum { WIDTH = 900, HEIGHT = 380, LEFT = 70, RIGHT = 20, TOP = 24, BOTTOM = 44 };

void sw_add_html_text(sw_text *out, const char *text)
{
    for (; *text; text++)
        if (*text == '<' || *text == '&')
            sw_text_add(out, "&#%d;", *text);
        else
            sw_text_add_bytes(out, text, 1);
}

double sw_plot_x(const sw_plot *p, double value)
{
    return LEFT + (WIDTH - LEFT - RIGHT) * log(value / p->least) / log(p->most / p->least);
}

double sw_plot_y(const sw_plot *p, double value)
{
    return TOP + (HEIGHT - TOP - BOTTOM) * (1 - value / p->top);
}

/* The least of 1, 2 and 5 times a power of ten that is above `value`. */
static double round_above(double value)
{
    const double power = pow(10, floor(log10(value * 1.001))), leading = value * 1.001 / power;
    return power * (leading < 2 ? 2 : leading < 5 ? 5 : 10);
}

static const char *tick_text(const sw_plot *p, double value)
{
    return value < 1000 ? sw_format(p->out->arena, "%g", value)
                        : sw_show_count(p->out->arena, value);
}

static void add_axes(const sw_plot *p, const sw_plot_words *words)
{
    enum { MOST_TICKS = 40 };
    const double step = round_above(p->top / 6);
    double tick = round_above(p->least);
    for (int i = 0; i < MOST_TICKS && tick < p->most; i++) {
        sw_text_add(p->out,
                    "<path class=\"grid\" d=\"M%.1f %dV%d\"/>"
                    "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                    sw_plot_x(p, tick), TOP, HEIGHT - BOTTOM, sw_plot_x(p, tick),
                    HEIGHT - BOTTOM + 16, tick_text(p, tick));
        tick = round_above(tick);
    }
    for (int i = 0; i < MOST_TICKS && i * step < p->top; i++)
        sw_text_add(p->out,
                    "<path class=\"grid\" d=\"M%d %.1fH%d\"/>"
                    "<text x=\"%d\" y=\"%.1f\" dy=\"4\" text-anchor=\"end\">%s</text>\n",
                    LEFT, sw_plot_y(p, i * step), WIDTH - RIGHT, LEFT - 8, sw_plot_y(p, i * step),
                    tick_text(p, i * step));
    sw_text_add(p->out,
                "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>"
                "<text x=\"%d\" y=\"12\">%s</text>\n",
                (LEFT + WIDTH - RIGHT) / 2, HEIGHT - 6, words->x, LEFT, words->y);
}

void sw_plot_start(const sw_plot *p, const sw_plot_words *words)
{
    sw_text_add(p->out,
                "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
                "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                "<title>%s</title>\n<style>\n%s</style>\n"
                "<header><div><p class=\"product\">%s</p><h1>",
                words->product, sw_page_file("page.css"), words->product);
    sw_add_html_text(p->out, words->title);
    sw_text_add(
        p->out,
        "</h1></div></header>\n<main>\n<section class=\"chart\"><h2>%s</h2>\n"
        "<p class=\"note\">%s</p>\n"
        "<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"The table below, as a plot\">\n",
        words->heading, words->note, WIDTH, HEIGHT);
    add_axes(p, words);
}

void sw_plot_limit(const sw_plot *p, double x, const char *label)
{
    sw_text_add(p->out,
                "<path class=\"limit\" d=\"M%.1f %dV%d\"/>"
                "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%s</text>\n",
                sw_plot_x(p, x), TOP, HEIGHT - BOTTOM, sw_plot_x(p, x), TOP - 5, label);
}

void sw_plot_finish(const sw_plot *p, const char *text, const char *footer)
{
    sw_text_add(p->out, "</svg></section>\n<section class=\"scroll\"><pre>");
    sw_add_html_text(p->out, text);
    sw_text_add(p->out, "</pre></section>\n</main>\n<footer>%s</footer>\n</html>\n", footer);
}
