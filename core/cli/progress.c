#include "cli/progress.h"

#include "base/clock.h"
#include "base/log.h"
#include "events/events.h"

#include <unistd.h>

/* The total is shown as so many of the unit. */
static void show_progress(struct cli_progress *progress, const char *label, uint64_t done,
                          uint64_t total, double unit, const char *unit_name)
{
    static const char bar[] = "####################";
    const int bar_width = (int)sizeof bar - 1;
    bool terminal = isatty(STDERR_FILENO);
    uint64_t now_ns = clock_now_ns();
    uint64_t gap_ns = terminal ? 100 * NS_PER_MS : 2 * NS_PER_S;
    bool complete = done >= total;

    if (total == 0)
        return; /* the files are not known yet */
    if (progress->shown_ns != 0 && now_ns - progress->shown_ns < gap_ns && !(complete && terminal))
        return;
    progress->shown_ns = now_ns;

    double share = complete ? 1 : (double)done / (double)total;
    struct buf name = {0};
    struct buf line = {0};

    log_append_escaped(&name, label);
    if (terminal)
        buf_printf(&line, "\r\033[K[%-*.*s] ", bar_width, (int)(share * bar_width), bar);
    buf_printf(&line, "%3.0f%% of %.0f %s  %.40s%s", share * 100, (double)total / unit, unit_name,
               buf_text(&name), terminal ? "" : "\n");
    log_write_bytes(buf_text(&line), line.len);

    progress->line_open = terminal;
    buf_free(&line);
    buf_free(&name);
}

void cli_progress_show(struct cli_progress *progress, const char *label, uint64_t done_bytes,
                       uint64_t total_bytes)
{
    show_progress(progress, label, done_bytes, total_bytes, 1e6, "MB");
}

void cli_progress_count(struct cli_progress *progress, const char *things, uint64_t n_done,
                        uint64_t n_total)
{
    show_progress(progress, "", n_done, n_total, 1, things);
}

void cli_progress_end(struct cli_progress *progress)
{
    if (progress->line_open)
        log_write_bytes("\n", 1);
    *progress = (struct cli_progress){0};
}

void cli_progress_listen(void *progress, const struct notice *notice)
{
    if (notice->kind == EVENT_MODEL_DOWNLOAD_PROGRESS)
        cli_progress_show(progress, notice->model, notice->progress_current,
                          notice->progress_total);
    else
        cli_progress_end(progress);
}
