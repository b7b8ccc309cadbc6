/* table.h: the state that this folder's files share.
 *
 * A binding has a slot, or waits for a load, or has failed. A load reads its content, claims a
 * slot, waits for that to drain, and has the engine fill it. A claimed slot takes no new bindings,
 * so it does drain. Until the engine has answered, the slot still holds what it did.
 */
#ifndef FRONT_ADAPTERS_TABLE_H
#define FRONT_ADAPTERS_TABLE_H

#include "base/arena.h"
#include "base/worker.h"
#include "front/adapters/commands.h"
#include "front/adapters/peer.h"

#include <pthread.h>
#include <sys/queue.h>

enum { MAX_ADAPTER_SLOTS = 256 };

/* A name that was configured or loaded. It lasts as long as the table. */
struct known {
    struct known *next;
    char *source;                 /* whence it was last loaded; NULL if the name is withdrawn */
    char *configured_source;      /* or NULL */
    struct adapter_copy *offered; /* what a peer is being sent, or NULL */
    struct digest fatal;          /* content that requests may not bring back, or zero */
    char name[];
};

struct slot {
    struct adapter_copy *copy; /* NULL if it is empty */
    struct known *known;       /* NULL if it only serves the bindings that it has */
    uint32_t n_bindings;
    uint64_t last_use;
    bool is_restoring;        /* a new engine has not yet answered */
    uint32_t n_lost_restores; /* in a row: engines that ended while they were filling it */
    struct load *claimant;
};

enum load_stage { STAGE_READING, STAGE_PLACING, STAGE_SENT, STAGE_ENDED };

struct load {
    struct job job; /* first, so that a job is its load */
    TAILQ_ENTRY(load) link;
    struct adapters *table;
    enum load_purpose purpose;
    enum load_stage stage;
    int wanted_slot;
    struct arena arena;
    const char *name;
    const char *digest; /* that it must have, or NULL */
    atomic_bool is_cancelled;
    bool is_stranded; /* it was cancelled for the table's `stranding`, and is to tell of that */

    /* While it is reading, these are the worker's. */
    const char *source;
    const char *stored_path; /* or NULL; where a peer's weights of this name go, or may lie */
    struct peer_source peer; /* if it has a URL */
    char *staged_path;       /* to become stored_path, if all goes well */
    struct adapter_copy *copy;
    struct tenon_error err;

    struct slot *slot;
    uint32_t n_lost_engines; /* that ended while they were loading it */
    uint32_t n_bindings;
    bool is_superseded; /* its name has passed to other content */
    const char *evicted;

    void (*on_done)(void *context, const struct load_result *result);
    void *context;
};

struct adapter_binding {
    LIST_ENTRY(adapter_binding) link;
    struct adapters *table; /* NULL once that is gone */
    size_t n_references;
    struct slot *slot;
    struct load *load;
    struct tenon_error err;
};

struct adapters {
    struct adapters_host host;
    struct config *config;
    const struct model_config *model;

    pthread_mutex_t
        names_lock; /* held to change the list or a source, and to read them elsewhere */
    struct known *known;
    struct known *active;
    struct adapter_copy *active_copy; /* so that eviction does not change what is active */

    bool has_engine;
    struct tenon_error stranding; /* why there last was none to wait for */
    uint32_t n_slots;
    struct slot slots[MAX_ADAPTER_SLOTS];
    uint64_t n_uses;

    TAILQ_HEAD(, load) loads; /* the oldest chooses first */
    LIST_HEAD(, adapter_binding) bindings;
    bool bindings_changed;

    /* Made when first needed. Two, so that a slow peer holds up no file. */
    struct worker *file_reader;
    struct worker *peer_reader;

    struct event *due;
    bool is_calling_back;
    bool is_freed; /* by one of those callbacks */
    struct adapters_stats stats;
};

/* adapters.c. What waits is looked at again when the loop next runs. */
void table_wake(struct adapters *table);

/* names.c. The first finds no name that is withdrawn. */
struct known *names_find(const struct adapters *table, const char *name);
struct known *names_intern(struct adapters *table, const char *name);
bool names_set_source(struct adapters *table, struct known *known, const char *source);
int names_configure(struct adapters *table, const struct model_config *model,
                    struct tenon_error *err);
void names_set_active(struct adapters *table, struct known *known);
void names_clear(struct adapters *table);

/* bindings.c */
void bindings_follow_load(struct load *load);
void bindings_evacuate(struct adapters *table, struct slot *slot);
void bindings_fail(struct adapters *table, const struct slot *slot, const struct tenon_error *err);
void bindings_orphan(struct adapters *table);

/* slots.c */
struct slot *slots_find(struct adapters *table, const struct known *known);
void slots_retire_name(struct adapters *table, const struct known *known, const struct load *but);
void slots_tidy(struct adapters *table);
void slots_place(struct load *load);

/* load.c. A new load is in the table's list, and is to be started or ended. */
struct load *load_new(struct adapters *table, enum load_purpose purpose, const char *name);
const char *load_keep_text(struct load *load, const char *text);
void load_start(struct load *load);
void load_end(struct load *load);
void load_report_and_free(struct load *load);

static inline bool load_has_failed(const struct load *load)
{
    return load->err.status != TENON_OK;
}

#endif
