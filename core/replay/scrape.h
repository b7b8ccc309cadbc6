/* scrape.h: the metrics of the workers behind some addresses. It blocks; any one thread. */
#ifndef REPLAY_SCRAPE_H
#define REPLAY_SCRAPE_H

#include "loader/planner.h"

/* Each is summed over the labels that are not asked for. */
enum figure {
    /* Counters. */
    FIGURE_ENDED,
    FIGURE_PROMPT_TOKENS,
    FIGURE_CACHED_TOKENS,
    FIGURE_OUTPUT_TOKENS,
    FIGURE_STEPS,
    FIGURE_ROWS,
    FIGURE_COMPUTING_S,
    FIGURE_VERIFIED_DRAFTS,
    FIGURE_ACCEPTED_DRAFTS,
    FIGURE_FIRST_TOKENS,
    FIGURE_TTFT_S,
    FIGURE_LATER_TOKENS,
    FIGURE_ITL_S,
    N_COUNTERS,

    FIGURE_STARTED_S = N_COUNTERS,
    FIGURE_MODELS,
    FIGURE_READY,
    FIGURE_UNLOADING,
    FIGURE_RUNNING,
    FIGURE_WAITING,
    FIGURE_USED_PAGES,
    FIGURE_PAGES,
    FIGURE_PAGE_TOKENS,
    N_FIGURES,
};

struct sample {
    char endpoint[80];   /* IP:PORT */
    const char *address; /* as it was configured */
    enum pool_kind pool;
    char problem[160]; /* empty if it answered */
    double figures[N_FIGURES];
    uint32_t worker; /* for the caller to number */
};

/* A zeroed list is empty. */
struct samples {
    struct sample *items;
    size_t len;
    size_t capacity;
};

/* A name stands for each IP address that it has. Only the first model's figures count, unless its
 * name is empty. False when memory runs out. */
bool scrape_fleet(const struct config *config, struct samples *samples);

#endif
