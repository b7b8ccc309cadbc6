/* cache.h: a repository's folder in the cache that we share with huggingface_hub.
 *
 *     .locks/FOLDER/HASH.lock           held, by flock(), while that blob is written
 *     FOLDER/blobs/HASH                 a whole, checked file; HASH.incomplete until then
 *     FOLDER/snapshots/COMMIT/NAME      a relative link to a blob
 *     FOLDER/.no_exist/COMMIT/NAME      says that the commit has no such file
 *     FOLDER/trees/COMMIT.json          the commit's files, if huggingface_hub has listed them
 *     FOLDER/refs/main                  the commit in use
 */
#ifndef MODEL_HUB_CACHE_H
#define MODEL_HUB_CACHE_H

#include "model/hub/repo.h"

#include <limits.h>

/* The path of something in FOLDER. */
int cache_path(const struct repo *repo, char path[PATH_MAX], struct tenon_error *err,
               const char *format, ...) PRINTF_LIKE(4);

/* The path of a file of repo->commit, and its size, or -1 if it is not there. */
int cache_find(const struct repo *repo, const char *name, char path[PATH_MAX], int64_t *size_bytes,
               struct tenon_error *err);

/* Opens a file for reading and appending, and creates it and its folders if need be. */
int cache_open(const char *path, int *fd, struct tenon_error *err);

/* Waits for the blob's lock. Close *fd to release it. */
int cache_lock(struct repo *repo, const char *hash, int *fd, struct tenon_error *err);

/* Puts a blob into the snapshot. */
int cache_link(const struct repo *repo, const struct repo_file *file, struct tenon_error *err);

/* Only a hint for next time, so it cannot fail. */
void cache_mark_absent(const struct repo *repo, const char *name);

/* Whether repo->commit has the file, as far as the cache knows, or else `guess`. */
bool cache_expects(const struct repo *repo, const char *name, bool guess);

/* False if there is no valid ref. */
bool cache_read_ref(const struct repo *repo, char commit[SHA1_DIGITS + 1]);
int cache_write_ref(const struct repo *repo, struct tenon_error *err);

int cache_check_space(const struct repo *repo, uint64_t needed_bytes, struct tenon_error *err);

#endif
