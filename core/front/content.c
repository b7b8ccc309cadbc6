#include "front/content.h"

#include "base/array.h"
#include "base/file.h"
#include "model/split.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { CHUNK_BYTES = 1 << 20 };

struct stamp {
    struct digest digest;
    uint64_t n_bytes;
};

struct content {
    atomic_uint n_refs;
    uint64_t id;
    char *path;
    struct stamp stamp;

    pthread_mutex_t lock; /* held while the files are read; guards the rest */
    bool has_digest;
    struct digest digest;
};

struct reading {
    const atomic_bool *cancelled;
    char *chunk;
    struct digest digest;
};

static int is_model_file(const struct dirent *entry)
{
    static const char *const patterns[] = {
        "*.safetensors",           "*.safetensors.index.json", "config.json",
        "generation_config.json",  "tokenizer.json",           "tokenizer_config.json",
        "special_tokens_map.json",
    };

    for (size_t i = 0; i < COUNT(patterns); i++) {
        if (fnmatch(patterns[i], entry->d_name, FNM_PERIOD) == 0)
            return true;
    }
    return false;
}

typedef bool visitor(void *context, const char *file);

static bool visit_parts(const char *path, visitor *visit, void *context)
{
    char *part = strdup(path);
    bool ok = part != NULL;

    for (uint32_t i = 0; ok && i < split_count(path); i++) {
        split_rename(part, i);
        ok = visit(context, part);
    }
    free(part);
    return ok;
}

/* In the order of their names. False as soon as a visit is, and then errno tells why. */
static bool visit_files(const char *path, visitor *visit, void *context)
{
    struct dirent **entries;
    int n = scandir(path, &entries, is_model_file, alphasort);
    bool ok = true;

    if (n < 0)
        return (errno == ENOTDIR || errno == ENOENT) && visit_parts(path, visit, context);

    for (int i = 0; i < n; i++) {
        char *file = file_join(path, entries[i]->d_name);

        ok = ok && file && visit(context, file);
        free(file);
        free(entries[i]);
    }
    free(entries);
    return ok;
}

/* The change time is among the facts because a copy can be given its original's other times. */
static bool stamp_file(void *context, const char *file)
{
    struct stamp *stamp = context;
    struct stat about;

    if (stat(file, &about) != 0)
        return errno == ENOTDIR || errno == ENOENT;

    const uint64_t facts[] = {
        about.st_dev,
        about.st_ino,
        (uint64_t)about.st_size,
        (uint64_t)about.st_mtim.tv_sec,
        (uint64_t)about.st_mtim.tv_nsec,
        (uint64_t)about.st_ctim.tv_sec,
        (uint64_t)about.st_ctim.tv_nsec,
    };
    stamp->digest = digest_chain(stamp->digest, facts, sizeof facts);
    stamp->n_bytes += (uint64_t)about.st_size;
    return true;
}

static int stamp_files(struct digest before, const char *path, struct stamp *stamp,
                       struct tenon_error *err)
{
    *stamp = (struct stamp){.digest = digest_chain_text(before, path)};
    return visit_files(path, stamp_file, stamp) ? TENON_OK
                                                : fail_errno(err, "cannot open %s", path);
}

struct digest content_stamp(struct digest before, const char *path)
{
    struct tenon_error ignored = ERROR_INIT;
    struct stamp stamp;

    stamp_files(before, path, &stamp, &ignored);
    return stamp.digest;
}

int content_check(const struct content *content, struct tenon_error *err)
{
    struct stamp stamp;
    int status = stamp_files((struct digest){0}, content->path, &stamp, err);

    if (status == TENON_OK && !digest_equal(stamp.digest, content->stamp.digest))
        return fail(err, TENON_EIO, "%s changed while it was being read", content->path);
    return status;
}

bool content_is_current(const struct content *content)
{
    return content_check(content, &(struct tenon_error)ERROR_INIT) == TENON_OK;
}

static bool read_file(void *context, const char *file)
{
    struct reading *reading = context;
    int fd = open(file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    ssize_t n = -1;

    if (fd < 0)
        return false;

    while (!*reading->cancelled && (n = read(fd, reading->chunk, CHUNK_BYTES)) > 0)
        reading->digest = digest_chain(reading->digest, reading->chunk, (size_t)n);
    close(fd);
    return n == 0;
}

void content_read(struct content *content, const atomic_bool *cancelled)
{
    struct reading reading = {.cancelled = cancelled, .chunk = malloc(CHUNK_BYTES)};

    pthread_mutex_lock(&content->lock);
    if (!content->has_digest && reading.chunk && content_is_current(content)) {
        content->has_digest =
            visit_files(content->path, read_file, &reading) && content_is_current(content);
        content->digest = reading.digest;
    }
    pthread_mutex_unlock(&content->lock);
    free(reading.chunk);
}

static bool find_digest(struct content *content, const atomic_bool *cancelled, struct digest *out)
{
    content_read(content, cancelled);

    pthread_mutex_lock(&content->lock);
    bool found = content->has_digest;
    *out = content->digest;
    pthread_mutex_unlock(&content->lock);
    return found;
}

static bool holds_the_same(struct content *a, struct content *b, const atomic_bool *cancelled)
{
    struct digest digests[2];

    return a->stamp.n_bytes == b->stamp.n_bytes && find_digest(a, cancelled, &digests[0]) &&
           find_digest(b, cancelled, &digests[1]) && digest_equal(digests[0], digests[1]);
}

int content_open(const char *path, struct content *previous, const atomic_bool *cancelled,
                 struct content **out, struct tenon_error *err)
{
    static _Atomic uint64_t last_id;
    struct stamp stamp;
    int status = stamp_files((struct digest){0}, path, &stamp, err);

    if (status != TENON_OK)
        return status;
    if (previous && digest_equal(stamp.digest, previous->stamp.digest)) {
        *out = content_ref(previous);
        return TENON_OK;
    }

    struct content *content = calloc(1, sizeof *content);
    if (!content || !(content->path = strdup(path))) {
        free(content);
        return fail_memory(err);
    }

    pthread_mutex_init(&content->lock, NULL);
    content->n_refs = 1;
    content->stamp = stamp;
    content->id =
        previous && holds_the_same(previous, content, cancelled) ? previous->id : ++last_id;
    *out = content;
    return TENON_OK;
}

struct content *content_ref(struct content *content)
{
    if (content)
        content->n_refs++;
    return content;
}

void content_unref(struct content *content)
{
    if (!content || --content->n_refs > 0)
        return;

    pthread_mutex_destroy(&content->lock);
    free(content->path);
    free(content);
}

uint64_t content_id(const struct content *content)
{
    return content->id;
}
