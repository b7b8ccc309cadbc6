/* supervisor_parts.h: a supervisor's insides, for the files that make it up. Loop thread only. */
#ifndef FRONT_SUPERVISOR_PARTS_H
#define FRONT_SUPERVISOR_PARTS_H

#include "front/served_parts.h"
#include "front/supervisor.h"

/* A configuration, and a model for each of its entries. */
struct lineup {
    struct config *config;
    struct served **models;
    size_t len;
};

struct supervisor {
    struct served_host host;
    struct supervisor_owner owner;
    struct lineup present;
    LIST_HEAD(, served) all; /* also those that a reload has made or removed */

    struct lineup proposed; /* its config is NULL unless a reload is being prepared */
    bool is_reloading;      /* that, or engines are being replaced after the commit */
    struct tenon_error reload_error;

    TAILQ_HEAD(, supervisor_watch) watches;
    uint64_t n_rounds;
};

/* supervisor.c */

/* Keeps the present models whose names the configuration has, and makes the others. Release the
 * lineup after a failure too. */
int lineup_init(struct lineup *lineup, struct supervisor *supervisor, struct config *config,
                struct tenon_error *err);

/* Unloads and removes the models that `kept` does not have. */
void lineup_release(struct lineup *lineup, const struct lineup *kept);

/* reload.c */
void reload_advance(struct supervisor *supervisor);
void reload_cancel(struct supervisor *supervisor);

/* residency.c */

/* Starts the models that are wished for, in order, and unloads others to make room. */
void residency_advance(struct supervisor *supervisor);

#endif
