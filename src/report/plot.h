/* plot.h - a web page with one plot and one block of text. The plot's x is logarithmic, and its y
 * starts at zero. */
#ifndef SW_REPORT_PLOT_H
#define SW_REPORT_PLOT_H

#include "base/text.h"

typedef struct {
    sw_text *out;
    double least, most, top; /* of x; and of y */
} sw_plot;

/* Only the title may come from a user. */
typedef struct {
    const char *product, *title, *heading, *note, *x, *y;
} sw_plot_words;

/* Starts the page, up to the plot's axes. */
void sw_plot_start(const sw_plot *plot, const sw_plot_words *words);
double sw_plot_x(const sw_plot *plot, double value);
double sw_plot_y(const sw_plot *plot, double value);
void sw_plot_limit(const sw_plot *plot, double x, const char *label);
void sw_plot_finish(const sw_plot *plot, const char *text, const char *footer);

void sw_add_html_text(sw_text *out, const char *text);

#endif
