/* device.h: a fake backend's pages, and a fake store for them that is late, and fails, as a seed
 * says. */
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

#include "model.h"
#include "sched/sched.h"

#include <tenon/picks.h>

enum {
    PAGE_TOKENS = 4,
    SEQUENCE_PAGES = CONTEXT / PAGE_TOKENS,
    MAX_PAGES = 256,
    MAX_LISTED = 2 * SEQUENCE_PAGES + 1,
    MAX_ROWS = 64,
    MAX_STORED = 128, /* sequences in swap, pages on disk, and restores under way */
};

/* A state is the first entry of its slot. */
struct page {
    uint64_t entries[PAGE_TOKENS];
};

struct saved {
    uint64_t sequence; /* 0 if the place is free */
    uint32_t n_pages;
    struct page pages[MAX_LISTED];
    struct group_page list[MAX_LISTED];
};

struct computed {
    struct tenon_result result;
    const float *outputs[2];
    float logits[MAX_ROWS * N_VOCAB];
    float hidden[MAX_ROWS];
    struct tenon_picked picked[MAX_ROWS];
    const struct tenon_picked *list[MAX_ROWS];
};

struct device {
    uint64_t dice;
    uint32_t failure_percent;
    uint64_t swap_ns; /* for any number of pages; UINT64_MAX turns swapping off */
    uint32_t n_disk_places;
    struct cache_groups groups;

    struct page_store store;
    uint64_t n_states_written;
    uint32_t last_picks[MAX_ROWS];
    struct page pages[MAX_CACHE_GROUPS][MAX_PAGES];
    struct saved swapped[MAX_STORED];
    struct saved restores[MAX_STORED];
    struct digest disk_keys[MAX_STORED];
    struct page disk_pages[MAX_STORED];
};

/* After the first five fields are set. */
void device_init(struct device *device);

/* Returns NULL, or how the batch breaks the rules. It is computed at once, in order with
 * the page copies. */
const char *device_compute(struct device *device, const struct sched *sched,
                           const struct tenon_batch *batch, struct computed *out);

/* Of its tables and slots, which a real device may read at any time until the batch ends. */
uint64_t device_digest_batch(const struct device *device, const struct tenon_batch *batch);

/* Ends one restore that is under way. False if there is none. */
bool device_finish_restore(struct device *device, struct sched *sched);

bool device_is_empty(const struct device *device);

#endif
