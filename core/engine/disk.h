/* disk.h: the disk tier: evicted pages and snapshots in a folder of capped size, which outlasts the
 * engine.
 *
 * Whatever goes wrong with it is a miss. Loop thread only, unless a function says otherwise.
 */
#ifndef ENGINE_DISK_H
#define ENGINE_DISK_H

#include "engine/page_io.h"
#include "sched/sched.h"

struct disk;

/* Makes the folder if need be, and blocks while it lists what is there. Borrows io. */
int disk_open(const char *path, uint64_t max_bytes, struct digest identity,
              const struct page_io *io, struct disk **out, struct tenon_error *err);

/* Only once the worker has ended. disk_flush() blocks for a few seconds at most, while it writes
 * the cached pages. */
void disk_flush(struct disk *disk, const struct sched *sched);
void disk_free(struct disk *disk);

bool disk_has(const struct disk *disk, uint32_t group, struct digest key);
void disk_keep(struct disk *disk, uint32_t group, const struct kv_name *name, uint32_t page);

/* On the worker. After a failure, call disk_drop() from the loop. */
bool disk_read(const struct disk *disk, uint32_t group, const struct kv_name *name, void *out);
void disk_drop(struct disk *disk, uint32_t group, struct digest key);

#endif
