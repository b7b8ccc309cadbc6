/* kv_log.h: what has entered and left the prefix cache since the front was last told.
 *
 * A page's key in the cache begins at a secret. Routers get a hash that does not, so that the same
 * tokens, salt and adapter have the same hash on every worker.
 */
#ifndef ENGINE_KV_LOG_H
#define ENGINE_KV_LOG_H

#include "sched/message.h"

struct kv_change {
    uint64_t hash;   /* never 0 */
    uint64_t parent; /* 0 for a prompt's first page, and for a removal */
    uint32_t adapter_slot;
    uint32_t is_stored;
};

struct kv_changes {
    struct kv_change *items; /* in the order in which they happened */
    size_t len;
    struct tokens tokens; /* those of each stored page in turn */
    uint32_t page_tokens;
};

/* It begins zeroed, but for changes.page_tokens. */
struct kv_log {
    struct kv_changes changes;
    size_t capacity;
    void *hashes; /* of the pages in the cache, by key, for tsearch() */
};

/* False when memory runs out, after which the log is wrong. */
bool kv_log_add(struct kv_log *log, const struct kv_event *event);

/* Once the changes have been sent. */
void kv_log_restart(struct kv_log *log);

void kv_log_clear(struct kv_log *log);
void kv_changes_clear(struct kv_changes *changes);

#endif
