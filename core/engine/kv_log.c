#include "engine/kv_log.h"

#include "base/array.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

struct cached {
    struct digest key; /* first, so that a key alone can be looked for */
    uint64_t hash;
};

static int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct digest));
}

static struct cached *find(struct kv_log *log, const struct digest *key)
{
    struct cached **found = tfind(key, &log->hashes, compare_keys);

    return found ? *found : NULL;
}

static bool add_stored(struct kv_log *log, const struct kv_event *event, struct kv_change *change)
{
    const struct cached *parent = event->parent ? find(log, event->parent) : NULL;
    struct digest before = parent ? (struct digest){.low = parent->hash} : event->salt;
    size_t n_tokens = log->changes.page_tokens;
    uint64_t hash = digest_chain(before, event->tokens, n_tokens * sizeof *event->tokens).low;
    struct cached *entry = malloc(sizeof *entry);

    if (!entry)
        return false;

    *entry = (struct cached){event->key, hash != 0 ? hash : 1};
    *change = (struct kv_change){entry->hash, parent ? parent->hash : 0, event->adapter_slot, true};

    struct cached **placed = tsearch(entry, &log->hashes, compare_keys);
    if (!placed || *placed != entry) {
        free(entry);
        return false;
    }
    return tokens_append(&log->changes.tokens, event->tokens, n_tokens);
}

static bool add_removed(struct kv_log *log, const struct kv_event *event, struct kv_change *change)
{
    struct cached *entry = find(log, &event->key);

    if (!entry)
        return false;

    *change = (struct kv_change){.hash = entry->hash};
    tdelete(entry, &log->hashes, compare_keys);
    free(entry);
    return true;
}

bool kv_log_add(struct kv_log *log, const struct kv_event *event)
{
    struct kv_changes *changes = &log->changes;

    if (!array_reserve(changes->items, log->capacity, changes->len + 1) ||
        !(event->is_stored ? add_stored : add_removed)(log, event, &changes->items[changes->len]))
        return false;

    changes->len++;
    return true;
}

void kv_log_restart(struct kv_log *log)
{
    log->changes.len = 0;
    log->changes.tokens.len = 0;
}

void kv_log_clear(struct kv_log *log)
{
    tdestroy(log->hashes, free);
    kv_changes_clear(&log->changes);
    *log = (struct kv_log){0};
}

void kv_changes_clear(struct kv_changes *changes)
{
    free(changes->items);
    tokens_free(&changes->tokens);
}
