/* source.h: an open file of weights.
 *
 * It is read with pread and never mapped, so a file that is cut or overwritten while it is open
 * gives an error, where a mapping would give SIGBUS or wrong weights.
 */
#ifndef MODEL_SOURCE_H
#define MODEL_SOURCE_H

#include "base/error.h"

struct source;

/* Refuses what stands in for a file that was never downloaded: a Git LFS pointer or a web page. */
int source_open(const char *path, struct source **out, struct tenon_error *err);
void source_free(struct source *source);

const char *source_path(const struct source *source);
uint64_t source_size(const struct source *source);

/* Reads exactly len bytes. Any thread. */
int source_read(const struct source *source, uint64_t offset, void *out, size_t len,
                struct tenon_error *err);

#endif
