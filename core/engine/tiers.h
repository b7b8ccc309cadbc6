/* tiers.h: the scheduler's page store, made of the swap space and the disk tier. Loop thread only.
 */
#ifndef ENGINE_TIERS_H
#define ENGINE_TIERS_H

#include "engine/page_io.h"
#include "engine/settings.h"
#include "sched/sched.h"

struct event_base;
struct tiers;

struct tiers_host {
    struct event_base *base;
    struct page_io io; /* without its worker. Its context goes to on_restored() too. */
    struct digest identity;

    /* From the loop, for sched_restored(). */
    void (*on_restored)(void *context, uint64_t sequence, uint32_t n_pages);
};

/* A state_dir that cannot be used gets a warning, and is no error. */
int tiers_new(const struct tiers_host *host, const struct engine_settings *settings,
              struct tiers **out, struct tenon_error *err);

/* Every sequence must have been forgotten. First writes the pages that `sched` has cached,
 * unless that is NULL, to the disk tier. */
void tiers_free(struct tiers *tiers, const struct sched *sched);

const struct page_store *tiers_store(const struct tiers *tiers);

#endif
