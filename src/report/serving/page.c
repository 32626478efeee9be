/* Plots each layout's throughput against its time per token, from a service's file. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/units.h"
#include "report/plot.h"
#include "report/serving/deployment.h"

typedef struct {
    const char *layout;
    int curve;
    int64_t tokens;
    double concurrency, first_token, per_token, throughput;
} point;

typedef SW_VEC(point) points;

static bool is_figure(double value)
{
    return value > 1e-12 && value < 1e15;
}

static sw_status read_points(points *out, sw_arena *arena, const json_t *document, sw_error *err)
{
    json_t *curves, *listed;
    SW_TRY(sw_json_get(&curves, document, "curves", JSON_ARRAY, SW_REQUIRED, err));
    for (size_t i = 0; i < json_array_size(curves); i++) {
        const json_t *curve = json_array_get(curves, i);
        point own = {.curve = (int)i};
        SW_TRY(sw_json_get_string(&own.layout, curve, "layout", SW_REQUIRED, err));
        SW_TRY(
            sw_json_get_integer(&own.tokens, curve, "max_tokens", 1, INT64_MAX, SW_REQUIRED, err));
        SW_TRY(sw_json_get(&listed, curve, "points", JSON_ARRAY, SW_REQUIRED, err));
        for (size_t k = 0; k < json_array_size(listed); k++) {
            double *const fields[] = {&own.concurrency, &own.first_token, &own.per_token,
                                      &own.throughput};
            for (size_t f = 0; f < SW_COUNT(fields); f++)
                *fields[f] = json_number_value(json_array_get(json_array_get(listed, k), f));
            if (is_figure(own.per_token) && is_figure(own.throughput))
                SW_PUSH(arena, *out, own);
        }
    }
    return SW_OK;
}

static int x_of(const sw_plot *plot, const point *at)
{
    return (int)sw_plot_x(plot, 1e3 * at->per_token);
}

static int y_of(const sw_plot *plot, const point *at)
{
    return (int)sw_plot_y(plot, at->throughput);
}

static void add_point(const sw_plot *plot, const point *at, int radius, const char *colour)
{
    sw_arena *arena = plot->out->arena;
    sw_text_add(plot->out, "<circle cx=\"%d\" cy=\"%d\" r=\"%d\" fill=\"var(--%s)\"><title>",
                x_of(plot, at), y_of(plot, at), radius, colour);
    sw_add_html_text(
        plot->out,
        sw_format(arena,
                  "%s, %.0f in flight%s: %s to the first token, %s a token, %.0f tokens a second a "
                  "device",
                  at->layout, at->concurrency,
                  at->tokens ? sw_format(arena, ", steps of %.0f tokens", (double)at->tokens) : "",
                  sw_show_seconds(arena, at->first_token), sw_show_seconds(arena, at->per_token),
                  at->throughput));
    sw_text_add(plot->out, "</title></circle>\n");
}

static void add_curves(const sw_plot *plot, const points *all)
{
    sw_text_add(plot->out, "<path fill=\"none\" stroke=\"var(--grey)\" stroke-opacity=\".5\" d=\"");
    for (int i = 0; i < all->count; i++)
        sw_text_add(plot->out, "%c%d %d", i && all->at[i - 1].curve == all->at[i].curve ? 'L' : 'M',
                    x_of(plot, &all->at[i]), y_of(plot, &all->at[i]));
    sw_text_add(plot->out, "\"/>\n");
    for (int i = 0; i < all->count; i++)
        add_point(plot, &all->at[i], 2, "grey");
}

static int by_latency(const void *left, const void *right)
{
    const point *a = left, *b = right;
    if (a->per_token != b->per_token)
        return a->per_token < b->per_token ? -1 : 1;
    return a->throughput != b->throughput ? (a->throughput > b->throughput ? -1 : 1)
                                          : a->curve - b->curve;
}

/* Among the points whose first token is in time. A layout is named where it takes over. */
static void add_frontier(const sw_plot *plot, points *all, double first_token)
{
    enum { LABEL_HEIGHT = 14 };
    sw_text path = {.arena = plot->out->arena};
    const point *last = NULL, *named = NULL;
    if (all->count)
        qsort(all->at, (size_t)all->count, sizeof *all->at, by_latency);
    for (int i = 0; i < all->count; i++) {
        const point *at = &all->at[i];
        if ((first_token > 0 && at->first_token > first_token) ||
            (last && at->throughput <= last->throughput))
            continue;
        sw_text_add(&path, "%c%d %d", last ? 'L' : 'M', x_of(plot, at), y_of(plot, at));
        add_point(plot, last = at, 4, "blue");
        if (named && (!strcmp(named->layout, at->layout) ||
                      y_of(plot, named) - y_of(plot, at) < LABEL_HEIGHT))
            continue;
        sw_text_add(plot->out, "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">", x_of(plot, at) - 8,
                    y_of(plot, at) - 4);
        sw_add_html_text(plot->out, (named = at)->layout);
        sw_text_add(plot->out, "</text>\n");
    }
    sw_text_add(plot->out,
                "<path id=\"frontier\" fill=\"none\" stroke=\"var(--blue)\" stroke-width=\"2\" "
                "pointer-events=\"none\" d=\"%s\"/>\n",
                sw_text_string(&path));
}

static double number_at(const json_t *document, const char *object, const char *key)
{
    return json_number_value(json_object_get(json_object_get(document, object), key));
}

sw_status sw_write_service_page(sw_text *out, const json_t *document, sw_error *err)
{
    const char *name, *summary;
    points all = {0};
    SW_TRY(sw_json_get_string(&name, json_object_get(document, "model"), "name", SW_REQUIRED, err));
    SW_TRY(sw_json_get_string(&summary, document, "summary", SW_REQUIRED, err));
    SW_TRY_AT(read_points(&all, out->arena, document, err), err, "'curves'");
    const double limit = number_at(document, "limits", "time_per_token_s");
    const point chosen = {"The plan",
                          0,
                          0,
                          number_at(document, "figures", "batch"),
                          number_at(document, "figures", "time_to_first_token_s"),
                          number_at(document, "figures", "time_per_token_s"),
                          number_at(document, "figures", "tokens_per_s") /
                              number_at(document, "figures", "devices")};
    if (!is_figure(chosen.per_token) || !is_figure(chosen.throughput))
        return sw_fail(err, SW_EINPUT, "its 'figures' have no time per token to plot");
    sw_plot plot = {out, chosen.per_token, fmax(chosen.per_token, is_figure(limit) ? limit : 0),
                    chosen.throughput};
    for (int i = 0; i < all.count; i++)
        plot =
            (sw_plot){out, fmin(plot.least, all.at[i].per_token),
                      fmax(plot.most, all.at[i].per_token), fmax(plot.top, all.at[i].throughput)};
    plot = (sw_plot){out, 1e3 * plot.least / 1.5, 1e3 * plot.most * 1.1, 1.1 * plot.top};
    sw_plot_start(&plot,
                  &(sw_plot_words){"Shardwright service", name, "Throughput against latency",
                                   "A grey line is one replica of a layout, under ever more "
                                   "requests. The blue frontier has the best of those "
                                   "whose first token is in time, and the orange point is the "
                                   "plan. Point at one for its figures.",
                                   "time per token, ms", "tokens a second, for each device"});
    add_curves(&plot, &all);
    add_frontier(&plot, &all, number_at(document, "limits", "time_to_first_token_s"));
    if (is_figure(limit))
        sw_plot_limit(&plot, 1e3 * limit, "limit");
    add_point(&plot, &chosen, 7, "orange");
    sw_plot_finish(&plot, summary, "Every figure is a prediction.");
    return SW_OK;
}
