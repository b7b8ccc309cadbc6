/* parts.h: what the files of this folder share. Loop thread only. */
#ifndef FRONT_ADMIN_PARTS_H
#define FRONT_ADMIN_PARTS_H

#include "front/adapters/adapters.h"
#include "front/admin/tally.h"
#include "front/api/call.h"
#include "front/report.h"

struct admin {
    uint64_t started_ns;
    struct tallies tallies;
    LIST_HEAD(, subscriber) subscribers;
    uint64_t n_cut_off;
};

struct pool_reading {
    uint64_t n_pages; /* 0 if the model has no such group */
    uint64_t n_used;
    uint64_t n_cached;
    uint64_t n_free;
};

/* One model at one moment, so that all that is said of it agrees. */
struct reading {
    struct served *served;
    const struct tally *tally;
    struct served_report report;
    struct adapters_stats adapters;

    uint64_t n_running;
    uint64_t n_waiting;
    struct pool_reading full;
    struct pool_reading windowed;
    struct pool_reading recurrent;
};

void reading_take(struct reading *reading, const struct call_host *host, size_t model_index);

/* The name of the drafter whose figures are at that index, or NULL. */
const char *reading_drafter(const struct reading *reading, size_t index);

/* What /admin/status says. NULL when memory runs out. */
json_t *status_describe(const struct call_host *host);

/* Cuts off each stream of events that could not be opened under these settings. */
void feed_check_access(struct admin *admin, const struct config *config);

/* Ends every stream of events. */
void feed_end_all(struct admin *admin);

void feed_get(struct call *call);
void metrics_get(struct call *call);
void page_get(struct call *call);
void status_get(struct call *call);

#endif
