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

#include <jansson.h>
#include <limits.h>

/* Such a failure says nothing of what the cache holds. */
static inline bool cache_is_breakdown(int status)
{
    return status == TENON_ENOMEM || status == TENON_EIO;
}

/* The path of something in FOLDER. */
int cache_path(const struct repo *repo, char path[PATH_MAX], struct tenon_error *err,
               const char *format, ...) PRINTF_LIKE(4);

/* The path of a file of repo->commit, and its size, or -1 if it is not there. */
int cache_find(const struct repo *repo, const char *name, char path[PATH_MAX], int64_t *size_bytes,
               struct tenon_error *err);

/* *out is NULL if the path has no JSON object that we may read. */
int cache_read_json(const char *path, json_t **out, struct tenon_error *err);

/* Opens a file for reading and appending, and creates it and its folders if need be. */
int cache_open(const char *path, int *fd, struct tenon_error *err);

/* Waits for the blob's lock. Close *fd to release it. */
int cache_lock(struct repo *repo, const char *hash, int *fd, struct tenon_error *err);

/* Puts a blob into the snapshot. */
int cache_link(const struct repo *repo, const struct repo_file *file, struct tenon_error *err);

/* Does nothing in a cache that we may only read. */
int cache_mark_absent(const struct repo *repo, const char *name, struct tenon_error *err);

/* Whether repo->commit has the file. If the cache does not know, *is_expected stays as it is. */
int cache_expects(const struct repo *repo, const char *name, bool *is_expected,
                  struct tenon_error *err);

/* TENON_ENOTFOUND if there is no valid ref. */
int cache_read_ref(const struct repo *repo, char commit[SHA1_DIGITS + 1], struct tenon_error *err);
int cache_write_ref(const struct repo *repo, struct tenon_error *err);

int cache_check_space(const struct repo *repo, uint64_t needed_bytes, struct tenon_error *err);

#endif
