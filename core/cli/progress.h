/* progress.h: progress on stderr, as a bar on a terminal and a line now and then elsewhere. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

struct cli_progress {
    uint64_t shown_ns;
    bool line_open;
};

void cli_progress_show(struct cli_progress *progress, const char *label, uint64_t done_bytes,
                       uint64_t total_bytes);
void cli_progress_count(struct cli_progress *progress, const char *things, uint64_t n_done,
                        uint64_t n_total);
void cli_progress_end(struct cli_progress *progress);

/* The same, driven by events: a listener whose context is a struct cli_progress. */
struct notice;
void cli_progress_listen(void *progress, const struct notice *notice);

#endif
