/* page.c: the report as HTML, with its plots as inline SVG. */
#include "base/array.h"
#include "base/clock.h"
#include "replay/report.h"

#include <math.h>
#include <string.h>
#include <sys/param.h>

/* In the units of the viewBox. */
enum { WIDTH = 900, HEIGHT = 190, LEFT = 58, RIGHT = 20, TOP = 10, BOTTOM = 24 };
enum { MAX_LINES = 4, Y_STEPS = 4, X_STEPS = 10 };

/* In place of a sum to divide by: the slice's length. */
#define PER_NS N_SUMS

struct line {
    const char *label; /* NULL ends a plot's lines */
    const char *style;
    enum sum over;
    enum sum under;
    bool only_if_split;
};

static const struct plot {
    const char *title;
    double scale;
    const char *target_key; /* in the report, or NULL */
    struct line lines[MAX_LINES + 1];
} plots[] = {
    {"Load, in requests a second", 1e9,
     .lines = {{"arrived", "a", SUM_ARRIVALS, PER_NS, false},
               {"completed within the targets", "b", SUM_WITHIN_TARGETS, PER_NS, false},
               {"rejected", "c", SUM_REJECTIONS, PER_NS, false}}},
    {"Workers", 1,
     .lines = {{"active", "a", SUM_ACTIVE_DECODE_NS, PER_NS, false},
               {"billed", "a thin", SUM_BILLED_DECODE_NS, PER_NS, false},
               {"prefill pool, active", "b", SUM_ACTIVE_PREFILL_NS, PER_NS, true},
               {"prefill pool, billed", "b thin", SUM_BILLED_PREFILL_NS, PER_NS, true}}},
    {"Time to the first token, in ms", 1e-6, "ttft_target_ms",
     .lines = {{"mean", "a", SUM_TTFT_NS, SUM_FIRST_TOKENS, false}}},
    {"Time between tokens, in ms", 1e-6, "itl_target_ms",
     .lines = {{"mean", "a", SUM_ITL_NS, SUM_LATER_TOKENS, false}}},
    {"Prompt tokens found in the cache, in percent", 100,
     .lines = {{"share", "a", SUM_CACHED_TOKENS, SUM_PREFILLED_TOKENS, false}}},
};

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" "
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
    "<style>\n"
    ":root { color-scheme: light dark }\n"
    "body { font: 15px system-ui, sans-serif; max-width: 920px; margin: 2em auto; padding: 0 1em "
    "}\n"
    "h1 { font-size: 1.4em; overflow-wrap: anywhere }\n"
    "h2 { display: inline; font-size: 1em; margin-right: 1em }\n"
    "pre { background: #8881; padding: 1em; overflow-x: auto; font-size: 13px }\n"
    "figure { margin: 1.5em 0 }\n"
    "span { margin-right: 1em; white-space: nowrap }\n"
    "span::before { content: ''; display: inline-block; width: 1.4em; margin-right: .4em;\n"
    "  vertical-align: middle; border-top: 2px solid var(--ink) }\n"
    "span.thin::before { border-top-style: dashed }\n"
    "text { font-size: 12px; fill: currentColor; opacity: .75 }\n"
    "path { fill: none; stroke: var(--ink, #8884); stroke-linejoin: round; stroke-linecap: round "
    "}\n"
    "path.a, path.b, path.c { stroke-width: 1.8 }\n"
    "path.thin { stroke-width: 1.2; stroke-dasharray: 4 4 }\n"
    ".a { --ink: #2f7ed8 } .b { --ink: #2a9d6f } .c { --ink: #d9534f }\n"
    "</style>\n";

struct canvas {
    const struct findings *findings;
    const struct plot *plot;
    bool is_split;
    size_t n_slices;
    double top; /* the value at the upper edge */
    struct buf *out;
};

static void write_escaped(struct buf *out, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text))
            buf_printf(out, "&#%d;", *text);
        else
            buf_append_char(out, *text);
    }
}

/* The least of 1, 2 and 5 times a power of ten that is no less. */
static double round_step(double least)
{
    double power = pow(10, floor(log10(least)));

    return least <= power       ? power
           : least <= 2 * power ? 2 * power
           : least <= 5 * power ? 5 * power
                                : 10 * power;
}

static double x_of(const struct canvas *canvas, double ns)
{
    return LEFT + (WIDTH - LEFT - RIGHT) * ns / (double)MAX(canvas->findings->duration_ns, 1);
}

static double y_of(const struct canvas *canvas, double value)
{
    return HEIGHT - BOTTOM - (HEIGHT - TOP - BOTTOM) * value / canvas->top;
}

/* NAN where there is nothing to take a mean of. */
static double value_of(const struct canvas *canvas, const struct line *line, size_t slice)
{
    const struct findings *findings = canvas->findings;
    const double *sums = findings->timeline.slices[slice].of;
    uint64_t slice_ns = timeline_slice_ns(&findings->timeline);
    double under = line->under == PER_NS
                       ? (double)MIN(slice_ns, findings->duration_ns - slice * slice_ns)
                       : sums[line->under];

    return under > 0 ? canvas->plot->scale * sums[line->over] / under : NAN;
}

static bool is_shown(const struct canvas *canvas, const struct line *line)
{
    return canvas->is_split || !line->only_if_split;
}

static void write_axes(const struct canvas *canvas, double step)
{
    static const struct {
        const char *name;
        double ns;
    } units[] = {{"h", 3600e9}, {"min", 60e9}, {"s", 1e9}, {"ms", 1e6}};
    double duration_ns = fmax((double)canvas->findings->duration_ns, 1e6);
    size_t unit = 0;

    for (unsigned i = 0; i * step <= canvas->top * 1.001; i++) {
        double y = y_of(canvas, i * step);

        buf_printf(
            canvas->out,
            "<path d=\"M%d %.1fH%d\"/><text x=\"%d\" y=\"%.1f\" text-anchor=\"end\">%g</text>",
            LEFT, y, WIDTH - RIGHT, LEFT - 8, y + 4, i * step);
    }

    while (unit + 1 < COUNT(units) && duration_ns < 5 * units[unit].ns)
        unit++;

    double gap = round_step(duration_ns / units[unit].ns / X_STEPS);
    for (unsigned i = 0; i * gap * units[unit].ns <= duration_ns; i++)
        buf_printf(canvas->out, "<text x=\"%.1f\" y=\"%d\" text-anchor=\"middle\">%g %s</text>",
                   x_of(canvas, i * gap * units[unit].ns), HEIGHT - 6, i * gap, units[unit].name);
}

static void write_line(const struct canvas *canvas, const struct line *line)
{
    double slice_ns = (double)timeline_slice_ns(&canvas->findings->timeline);
    double duration_ns = (double)canvas->findings->duration_ns;
    bool is_joined = false;

    buf_printf(canvas->out, "\n<path class=\"%s\" d=\"", line->style);
    for (size_t i = 0; i < canvas->n_slices; i++) {
        double value = value_of(canvas, line, i);
        double middle_ns = fmin(((double)i + 0.5) * slice_ns, duration_ns);

        /* h0 makes a point that stands alone show as a dot. */
        if (!isnan(value))
            buf_printf(canvas->out, "%c%.1f %.1f%s", is_joined ? 'L' : 'M', x_of(canvas, middle_ns),
                       y_of(canvas, value), is_joined ? "" : "h0");
        is_joined = !isnan(value);
    }
    buf_append_text(canvas->out, "\"/>");
}

static void write_plot(struct canvas *canvas, double target)
{
    const struct plot *plot = canvas->plot;
    struct buf *out = canvas->out;
    double highest = target;

    buf_printf(out, "<figure>\n<figcaption><h2>%s</h2>", plot->title);
    for (const struct line *line = plot->lines; line->label; line++) {
        if (is_shown(canvas, line))
            buf_printf(out, " <span class=\"%s\">%s</span>", line->style, line->label);
        for (size_t i = 0; i < canvas->n_slices; i++)
            highest = fmax(highest, value_of(canvas, line, i));
    }
    buf_printf(out, "%s</figcaption>\n<svg viewBox=\"0 0 %d %d\" role=\"img\" aria-label=\"%s\">\n",
               target > 0 ? " <span class=\"c thin\">target</span>" : "", WIDTH, HEIGHT,
               plot->title);

    double step = highest > 0 ? round_step(highest / Y_STEPS) : 1;
    canvas->top = step * fmax(ceil(highest / step - 1e-6), 1);
    write_axes(canvas, step);

    if (target > 0)
        buf_printf(out, "<path class=\"c thin\" d=\"M%d %.1fH%d\"/>", LEFT, y_of(canvas, target),
                   WIDTH - RIGHT);
    for (const struct line *line = plot->lines; line->label; line++) {
        if (is_shown(canvas, line))
            write_line(canvas, line);
    }
    buf_append_text(out, "\n</svg>\n</figure>\n");
}

void report_write_page(const json_t *report, const struct findings *findings, const char *title,
                       struct buf *out)
{
    uint64_t slice_ns = timeline_slice_ns(&findings->timeline);
    struct canvas canvas = {
        .findings = findings,
        .is_split = report_number(report, "prefill_workers") > 0,
        .out = out,

        /* A last sliver would turn one request into a spike. */
        .n_slices = MIN(MAX((findings->duration_ns + slice_ns / 2) / slice_ns, 1), MAX_SLICES),
    };
    struct buf summary = {0};

    report_write_summary(report, &summary);
    out->failed |= summary.failed;

    buf_printf(out, "%s<title>Replay of ", head);
    write_escaped(out, title);
    buf_append_text(out, "</title>\n<h1>Replay of ");
    write_escaped(out, title);
    buf_append_text(out, "</h1>\n<pre>");
    write_escaped(out, buf_text(&summary));
    buf_printf(out, "</pre>\n<p>Each point is the mean over %.3g s.</p>\n",
               (double)slice_ns / (double)NS_PER_S);
    buf_free(&summary);

    for (canvas.plot = plots; canvas.plot < plots + COUNT(plots); canvas.plot++)
        write_plot(&canvas,
                   canvas.plot->target_key ? report_number(report, canvas.plot->target_key) : 0);
    buf_append_text(out, "</html>\n");
}
