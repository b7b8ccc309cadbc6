#include "model/hub/blob.h"

#include "base/file.h"
#include "model/hub/cache.h"
#include "model/hub/client.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { HASH_CHUNK_BYTES = 1 << 20 };

/* A blob's .incomplete file, while we hold its lock. */
struct partial {
    struct repo *repo;
    const struct repo_file *file;
    char path[PATH_MAX];
    int fd;
    uint64_t earlier_bytes; /* of the files before this one, for progress */
};

/* Or -1. */
static int64_t stored_bytes(const struct repo *repo, const struct repo_file *file,
                            const char *suffix)
{
    struct tenon_error ignored = ERROR_INIT;
    char path[PATH_MAX];
    struct stat info;

    if (cache_path(repo, path, &ignored, "blobs/%s%s", file->hash, suffix) != TENON_OK ||
        stat(path, &info) != 0)
        return -1;
    return info.st_size;
}

static bool is_stored(const struct repo *repo, const struct repo_file *file)
{
    return stored_bytes(repo, file, "") == (int64_t)file->size_bytes;
}

/* In a cache that was copied, the snapshot may hold the file itself, and there may be no blob. */
static bool is_in_snapshot(const struct repo *repo, const struct repo_file *file)
{
    struct tenon_error ignored = ERROR_INIT;
    char path[PATH_MAX];
    int64_t size_bytes;

    return cache_find(repo, file->name, path, &size_bytes, &ignored) == TENON_OK &&
           size_bytes == (int64_t)file->size_bytes;
}

static uint64_t resumable_bytes(const struct repo *repo, const struct repo_file *file)
{
    int64_t size_bytes = stored_bytes(repo, file, ".incomplete");

    return size_bytes > 0 && size_bytes <= (int64_t)file->size_bytes ? (uint64_t)size_bytes : 0;
}

uint64_t blob_missing_bytes(const struct repo *repo, const struct repo_file *file)
{
    if (is_in_snapshot(repo, file) || is_stored(repo, file))
        return 0;
    return file->size_bytes - resumable_bytes(repo, file);
}

static int store_bytes(struct download *download, const char *bytes, size_t len,
                       struct tenon_error *err)
{
    struct partial *partial = download->context;

    if (download->have_bytes == 0 && ftruncate(partial->fd, 0) != 0)
        return fail_errno(err, "cannot write %s", partial->path);

    partial->repo->done_bytes = partial->earlier_bytes + download->have_bytes + len;
    return file_write_fd(partial->fd, partial->path, bytes, len, err);
}

static int receive(struct partial *partial, uint64_t have_bytes, struct tenon_error *err)
{
    struct repo *repo = partial->repo;
    struct buf url = {0};

    repo->done_bytes = partial->earlier_bytes + have_bytes;
    if (ftruncate(partial->fd, (off_t)have_bytes) != 0)
        return fail_errno(err, "cannot write %s", partial->path);
    if (have_bytes == partial->file->size_bytes)
        return TENON_OK;

    buf_printf(&url, "%s/%s/resolve/%s/", repo->environment.endpoint, repo->id, repo->commit);
    client_append_path(&url, partial->file->name);

    struct download download = {
        .url = url.data,
        .max_bytes = partial->file->size_bytes,
        .is_file = true,
        .have_bytes = have_bytes,
        .store = store_bytes,
        .context = partial,
    };
    int status = url.failed ? fail_memory(err) : client_get(repo->client, &download, err);

    buf_free(&url);
    return status;
}

static int hash_contents(struct partial *partial, EVP_MD_CTX *digest, char *chunk,
                         struct tenon_error *err)
{
    int status = TENON_OK;

    for (off_t at = 0; status == TENON_OK;) {
        ssize_t n = pread(partial->fd, chunk, HASH_CHUNK_BYTES, at);

        if (n == 0)
            break;
        if (n < 0)
            return fail_errno(err, "cannot read %s", partial->path);
        if (!EVP_DigestUpdate(digest, chunk, (size_t)n))
            return fail(err, TENON_EINTERNAL, "libcrypto cannot compute the checksum");

        at += n;
        status = repo_report(partial->repo, err);
    }
    return status;
}

/* Reads the file back, so that the sum covers what earlier runs left too. */
static int check_hash(struct partial *partial, bool *matches, struct tenon_error *err)
{
    const struct repo_file *file = partial->file;
    bool is_git = strlen(file->hash) == SHA1_DIGITS;
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    char *chunk = malloc(HASH_CHUNK_BYTES);
    unsigned char sum[EVP_MAX_MD_SIZE];
    unsigned sum_bytes = 0;
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    int status;

    /* Git hashes a header, with its NUL, before the contents. */
    char header[32];
    size_t header_bytes =
        (size_t)snprintf(header, sizeof header, "blob %" PRIu64, file->size_bytes);

    if (!digest || !chunk)
        status = fail_memory(err);
    else if (!EVP_DigestInit_ex(digest, is_git ? EVP_sha1() : EVP_sha256(), NULL) ||
             !EVP_DigestUpdate(digest, header, is_git ? header_bytes + 1 : 0) ||
             ((status = hash_contents(partial, digest, chunk, err)) == TENON_OK &&
              !EVP_DigestFinal_ex(digest, sum, &sum_bytes)))
        status = fail(err, TENON_EINTERNAL, "libcrypto cannot compute the checksum");

    for (size_t i = 0; i < sum_bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", sum[i]);
    *matches = strcmp(text, file->hash) == 0;

    free(chunk);
    EVP_MD_CTX_free(digest);
    return status;
}

static int receive_checked(struct partial *partial, struct tenon_error *err)
{
    uint64_t have_bytes = resumable_bytes(partial->repo, partial->file);

    for (;; have_bytes = 0) {
        bool matches;
        int status = receive(partial, have_bytes, err);

        if (status != TENON_OK || (status = check_hash(partial, &matches, err)) != TENON_OK ||
            matches)
            return status;

        /* If we resumed, the fault may be in the old part. */
        if (have_bytes == 0) {
            unlink(partial->path);
            return fail(err, TENON_EIO,
                        "the checksum does not match the hub's, so the download was discarded");
        }
    }
}

static int download_locked(struct repo *repo, const struct repo_file *file, struct tenon_error *err)
{
    struct partial partial = {.repo = repo, .file = file, .earlier_bytes = repo->done_bytes};
    char path[PATH_MAX];
    int status = cache_path(repo, path, err, "blobs/%s", file->hash);

    if (status != TENON_OK ||
        (status = cache_path(repo, partial.path, err, "blobs/%s.incomplete", file->hash)) !=
            TENON_OK ||
        (status = cache_open(partial.path, &partial.fd, err)) != TENON_OK)
        return status;

    /* A blob is never checked again, so it must be on the disk before it has its name. */
    status = receive_checked(&partial, err);
    if (status == TENON_OK && fdatasync(partial.fd) != 0) {
        status = fail_errno(err, "cannot write %s", path);

        /* Linux tells of it only once, and a later check would read the bytes from memory. */
        unlink(partial.path);
    }
    if (status == TENON_OK && rename(partial.path, path) != 0)
        status = fail_errno(err, "cannot write %s", path);
    close(partial.fd);
    return status;
}

static int download(struct repo *repo, const struct repo_file *file, struct tenon_error *err)
{
    int lock;
    int status = cache_lock(repo, file->hash, &lock, err);

    if (status != TENON_OK)
        return status;

    /* Whoever held the lock may have fetched it. */
    if (!is_stored(repo, file))
        status = download_locked(repo, file, err);
    close(lock);
    return status;
}

int blob_fetch(struct repo *repo, const struct repo_file *file, struct tenon_error *err)
{
    uint64_t end_bytes = repo->done_bytes + file->size_bytes;

    repo->current_file = file->name;
    if (!is_in_snapshot(repo, file)) {
        if ((!is_stored(repo, file) && download(repo, file, err) != TENON_OK) ||
            cache_link(repo, file, err) != TENON_OK)
            return error_wrap(err, "%s", file->name);
    }
    repo->done_bytes = end_bytes;
    return TENON_OK;
}
