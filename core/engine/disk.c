#include "engine/disk.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "engine/page_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_UNWRITTEN_BYTES (512 * MIB_BYTES) /* past it, evicted pages are let go */
#define MAX_FLUSH_NS (5 * NS_PER_S)
#define WARNING_GAP_NS (60 * NS_PER_S)

enum { MAX_FILES = 1 << 22 };

struct disk {
    const struct page_io *io;
    struct page_folder folder;
    char *path;

    /* The pool's own map, with a file for each page. Tokens are compared when a file is read. */
    struct kv_pool index;

    bool direct; /* jobs run at once, not on the worker */
    uint64_t n_unwritten_bytes;
    uint64_t last_stamp_ns;
    uint64_t next_warning_ns;
};

enum chore_kind { CHORE_WRITE, CHORE_TOUCH, CHORE_REMOVE };

struct chore {
    struct job job;
    struct disk *disk;
    enum chore_kind kind;
    struct digest key;
    uint64_t stamp_ns;
    struct tenon_error err;
    uint32_t tokens[]; /* for a write, and then the page */
};

static struct kv_name index_name(struct digest key)
{
    static const uint32_t no_token;

    return (struct kv_name){key, &no_token};
}

static uint32_t find(const struct disk *disk, struct digest key)
{
    struct kv_name name = index_name(key);

    return kv_find(&disk->index, &name);
}

bool disk_has(const struct disk *disk, struct digest key)
{
    return find(disk, key) != KV_NONE;
}

/* As the most recently used, which may evict another. */
static void index_add(struct disk *disk, struct digest key)
{
    struct kv_name name = index_name(key);
    uint32_t entry = find(disk, key);

    if (entry != KV_NONE)
        kv_ref(&disk->index, entry);
    else
        entry = kv_publish(&disk->index, kv_take(&disk->index), &name);
    kv_unref(&disk->index, entry);
}

static void index_remove(struct disk *disk, struct digest key)
{
    uint32_t entry = find(disk, key);

    if (entry != KV_NONE)
        kv_discard(&disk->index, entry);
}

static void do_chore(struct job *job)
{
    struct chore *chore = (struct chore *)job;
    const struct page_folder *folder = &chore->disk->folder;
    struct kv_name name = {chore->key, chore->tokens};

    if (chore->kind == CHORE_WRITE)
        page_file_write(folder, &name, chore->tokens + folder->page_tokens, chore->stamp_ns,
                        &chore->err);
    else if (chore->kind == CHORE_TOUCH)
        page_file_touch(folder, chore->key, chore->stamp_ns);
    else
        page_file_remove(folder, chore->key);
}

static void end_chore(struct job *job)
{
    struct chore *chore = (struct chore *)job;
    struct disk *disk = chore->disk;

    if (chore->kind == CHORE_WRITE)
        disk->n_unwritten_bytes -= disk->folder.page_bytes;

    if (chore->err.status != TENON_OK) {
        index_remove(disk, chore->key);
        if (clock_now_ns() >= disk->next_warning_ns) {
            disk->next_warning_ns = clock_now_ns() + WARNING_GAP_NS;
            log_warning("KV pages are not being kept in %s: %s", disk->path, chore->err.message);
        }
    }
    free(chore);
}

static struct chore *chore_new(struct disk *disk, enum chore_kind kind, struct digest key)
{
    struct chore *chore =
        malloc(sizeof *chore + (kind == CHORE_WRITE ? page_file_bytes(&disk->folder) : 0));

    if (chore)
        *chore = (struct chore){{do_chore, end_chore, NULL}, disk, kind, key, 0, ERROR_INIT};
    return chore;
}

static void start_chore(struct chore *chore)
{
    if (chore->disk->direct) {
        do_chore(&chore->job);
        end_chore(&chore->job);
    } else {
        worker_run(chore->disk->io->worker, &chore->job);
    }
}

static void remove_file(struct disk *disk, struct digest key)
{
    struct chore *chore = chore_new(disk, CHORE_REMOVE, key);

    if (chore)
        start_chore(chore);
}

static void on_evict(void *disk, const struct kv_name *name, uint32_t entry)
{
    (void)entry;
    remove_file(disk, name->key);
}

void disk_drop(struct disk *disk, struct digest key)
{
    index_remove(disk, key);
    remove_file(disk, key);
}

static void keep_stamped(struct disk *disk, const struct kv_name *name, uint32_t page,
                         uint64_t stamp_ns)
{
    const struct page_io *io = disk->io;
    bool is_new = !disk_has(disk, name->key);

    if (is_new && disk->n_unwritten_bytes > MAX_UNWRITTEN_BYTES)
        return;

    struct chore *chore = chore_new(disk, is_new ? CHORE_WRITE : CHORE_TOUCH, name->key);
    if (!chore ||
        (is_new && !io->export_page(io->context, page, chore->tokens + io->page_tokens))) {
        free(chore);
        return;
    }

    if (is_new) {
        memcpy(chore->tokens, name->tokens, io->page_tokens * sizeof *chore->tokens);
        disk->n_unwritten_bytes += io->page_bytes;
    }
    chore->stamp_ns = stamp_ns;
    index_add(disk, name->key);
    start_chore(chore);
}

/* Stamps rise even within a millisecond, since leaves come just before their roots and must go
 * first. */
void disk_keep(struct disk *disk, const struct kv_name *name, uint32_t page)
{
    disk->last_stamp_ns = MAX(disk->last_stamp_ns + 1, clock_unix_ms() * NS_PER_MS);
    keep_stamped(disk, name, page, disk->last_stamp_ns);
}

bool disk_read(const struct disk *disk, const struct kv_name *name, void *out)
{
    return page_file_read(&disk->folder, name, out);
}

struct flush {
    struct disk *disk;
    uint32_t n_left;
    uint64_t deadline_ns;
};

/* Roots come first here, so that they are there if time runs out, and so stamps fall. */
static bool flush_page(void *context, const struct kv_name *name, uint32_t page)
{
    struct flush *flush = context;

    keep_stamped(flush->disk, name, page, flush->disk->last_stamp_ns + flush->n_left);
    return --flush->n_left > 0 && clock_now_ns() < flush->deadline_ns;
}

void disk_flush(struct disk *disk, const struct kv_pool *pool)
{
    struct flush flush = {disk, disk->index.n_pages, clock_now_ns() + MAX_FLUSH_NS};

    disk->direct = true;
    disk->last_stamp_ns = MAX(disk->last_stamp_ns, clock_unix_ms() * NS_PER_MS);
    kv_visit_cached(pool, flush_page, &flush);
}

struct found_file {
    uint64_t stamp_ns;
    struct digest key;
};

static int compare_stamps(const void *left, const void *right)
{
    const struct found_file *a = left;
    const struct found_file *b = right;

    return (a->stamp_ns > b->stamp_ns) - (a->stamp_ns < b->stamp_ns);
}

/* A page's file of another size is torn, or for another model. Files with other names are left
 * alone. */
static int list_files(struct disk *disk, struct tenon_error *err)
{
    DIR *folder = opendir(disk->path);
    struct found_file *files = NULL;
    size_t capacity = 0;
    size_t n = 0;
    bool ok = true;

    if (!folder)
        return fail_errno(err, "cannot read %s", disk->path);

    for (struct dirent *entry; ok && (entry = readdir(folder));) {
        struct digest key;
        struct stat info;

        if (!page_file_parse_name(entry->d_name, &key) ||
            fstatat(disk->folder.fd, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;

        if ((uint64_t)info.st_size != page_file_bytes(&disk->folder))
            page_file_remove(&disk->folder, key);
        else if ((ok = array_reserve(files, capacity, n + 1)))
            files[n++] = (struct found_file){
                (uint64_t)info.st_mtim.tv_sec * NS_PER_S + (uint64_t)info.st_mtim.tv_nsec, key};
    }
    closedir(folder);

    if (n > 0)
        qsort(files, n, sizeof *files, compare_stamps);
    for (size_t i = 0; i < n; i++)
        index_add(disk, files[i].key);
    free(files);
    return ok ? TENON_OK : fail_memory(err);
}

static int disk_init(struct disk *disk, uint64_t max_bytes, struct tenon_error *err)
{
    uint64_t max_files = MIN(max_bytes / page_file_bytes(&disk->folder), MAX_FILES);
    int status;

    if (max_files == 0)
        return fail(err, TENON_ELIMIT, "disk_cache_mib has no room for one page");
    if (!disk->path || !kv_init(&disk->index, (uint32_t)max_files, 1))
        return fail_memory(err);
    disk->index.caches = true;
    disk->index.on_evict = on_evict;
    disk->index.context = disk;

    if ((status = file_make_folders(disk->path, err)) != TENON_OK)
        return status;
    if ((disk->folder.fd = open(disk->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_errno(err, "cannot open %s", disk->path);

    disk->direct = true;
    status = list_files(disk, err);
    disk->direct = false;
    return status;
}

int disk_open(const char *path, uint64_t max_bytes, struct digest identity,
              const struct page_io *io, struct disk **out, struct tenon_error *err)
{
    struct disk *disk = calloc(1, sizeof *disk);

    if (!disk)
        return fail_memory(err);

    disk->io = io;
    disk->path = strdup(path);
    disk->folder = (struct page_folder){
        .fd = -1,
        .identity = digest_chain_text(identity, "page file"),
        .page_tokens = io->page_tokens,
        .page_bytes = io->page_bytes,
    };

    int status = disk_init(disk, max_bytes, err);
    if (status == TENON_OK)
        *out = disk;
    else
        disk_free(disk);
    return status;
}

void disk_free(struct disk *disk)
{
    if (!disk)
        return;

    if (disk->folder.fd >= 0)
        close(disk->folder.fd);
    kv_clear(&disk->index);
    free(disk->path);
    free(disk);
}
