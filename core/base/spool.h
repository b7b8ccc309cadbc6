/* spool.h: writing to a descriptor without ever waiting for its reader. Any thread. */
#ifndef BASE_SPOOL_H
#define BASE_SPOOL_H

#include <stdbool.h>
#include <stddef.h>

struct spool;

/* It lasts as long as the process, since its thread may be stuck in a write. The descriptor's flags
 * stay as they are: other processes share them. NULL if memory runs out. */
struct spool *spool_new(int fd, size_t max_queued_bytes);

/* Writes what can be written now, and queues the rest. False if it had to drop the bytes. */
bool spool_write(struct spool *spool, const char *bytes, size_t len);

/* Waits until the queue is empty, or the time is up. */
void spool_flush(struct spool *spool, unsigned timeout_ms);

#endif
