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
    struct page_folder folders[MAX_CACHE_GROUPS]; /* one folder, as each group's files see it */
    char *path;

    /* The pool's own map, with a file for each page. Tokens are compared when a file is read. */
    struct kv_pool index;
    uint64_t *file_bytes; /* by entry */
    uint64_t n_bytes;
    uint64_t max_bytes;

    bool direct; /* jobs run at once, not on the worker */
    uint64_t n_unwritten_bytes;
    uint64_t last_stamp_ns;
    uint64_t next_warning_ns;
};

enum chore_kind { CHORE_WRITE, CHORE_TOUCH, CHORE_REMOVE };

struct chore {
    struct job job;
    struct disk *disk;
    const struct page_folder *folder;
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

/* Pages of different groups have the same key, but their files must not. */
static struct digest file_key(uint32_t group, struct digest key)
{
    return group > 0 ? digest_chain(key, &group, sizeof group) : key;
}

bool disk_has(const struct disk *disk, uint32_t group, struct digest key)
{
    return find(disk, file_key(group, key)) != KV_NONE;
}

static void index_remove(struct disk *disk, struct digest key)
{
    uint32_t entry = find(disk, key);

    if (entry != KV_NONE) {
        disk->n_bytes -= disk->file_bytes[entry];
        kv_discard(&disk->index, entry);
    }
}

static void do_chore(struct job *job)
{
    struct chore *chore = (struct chore *)job;
    const struct page_folder *folder = chore->folder;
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
        disk->n_unwritten_bytes -= chore->folder->page_bytes;

    if (chore->err.status != TENON_OK) {
        index_remove(disk, chore->key);
        if (clock_now_ns() >= disk->next_warning_ns) {
            disk->next_warning_ns = clock_now_ns() + WARNING_GAP_NS;
            log_warning("KV pages are not being kept in %s: %s", disk->path, chore->err.message);
        }
    }
    free(chore);
}

static struct chore *chore_new(struct disk *disk, const struct page_folder *folder,
                               enum chore_kind kind, struct digest key)
{
    struct chore *chore =
        malloc(sizeof *chore + (kind == CHORE_WRITE ? page_file_bytes(folder) : 0));

    if (chore)
        *chore =
            (struct chore){{do_chore, end_chore, NULL}, disk, folder, kind, key, 0, ERROR_INIT};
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
    struct chore *chore = chore_new(disk, disk->folders, CHORE_REMOVE, key);

    index_remove(disk, key);
    if (chore)
        start_chore(chore);
}

void disk_drop(struct disk *disk, uint32_t group, struct digest key)
{
    remove_file(disk, file_key(group, key));
}

/* As the most recently used, which may evict others. */
static void index_add(struct disk *disk, struct digest key, uint64_t n_bytes)
{
    struct kv_pool *index = &disk->index;
    struct kv_name name = index_name(key);

    index_remove(disk, key);
    while (index->n_free == 0 || disk->n_bytes + n_bytes > disk->max_bytes)
        remove_file(disk, index->pages[index->oldest - 1].key);

    uint32_t entry = kv_publish(index, kv_take(index), &name);

    kv_unref(index, entry);
    disk->file_bytes[entry] = n_bytes;
    disk->n_bytes += n_bytes;
}

static void keep_stamped(struct disk *disk, uint32_t group, const struct kv_name *name,
                         uint32_t page, uint64_t stamp_ns)
{
    const struct page_io *io = disk->io;
    const struct page_folder *folder = &disk->folders[group];
    struct digest key = file_key(group, name->key);
    bool is_new = find(disk, key) == KV_NONE;

    if (is_new && disk->n_unwritten_bytes > MAX_UNWRITTEN_BYTES)
        return;

    struct chore *chore = chore_new(disk, folder, is_new ? CHORE_WRITE : CHORE_TOUCH, key);
    if (!chore ||
        (is_new && !io->export_page(io->context, group, page, chore->tokens + io->page_tokens))) {
        free(chore);
        return;
    }

    if (is_new) {
        memcpy(chore->tokens, name->tokens, io->page_tokens * sizeof *chore->tokens);
        disk->n_unwritten_bytes += folder->page_bytes;
    }
    chore->stamp_ns = stamp_ns;
    index_add(disk, key, page_file_bytes(folder));
    start_chore(chore);
}

/* Stamps rise even within a millisecond, since leaves come just before their roots and must go
 * first. */
void disk_keep(struct disk *disk, uint32_t group, const struct kv_name *name, uint32_t page)
{
    disk->last_stamp_ns = MAX(disk->last_stamp_ns + 1, clock_unix_ms() * NS_PER_MS);
    keep_stamped(disk, group, name, page, disk->last_stamp_ns);
}

bool disk_read(const struct disk *disk, uint32_t group, const struct kv_name *name, void *out)
{
    struct kv_name file = {file_key(group, name->key), name->tokens};

    return page_file_read(&disk->folders[group], &file, out);
}

/* Of one group. */
struct flush {
    struct disk *disk;
    uint32_t group;
    uint64_t max_files;
    uint64_t n_files;
    uint64_t deadline_ns;
};

/* Roots come first here, so that they are there if time runs out, and so stamps fall. */
static bool flush_page(void *context, const struct kv_name *name, uint32_t page)
{
    struct flush *flush = context;
    struct disk *disk = flush->disk;

    if (flush->n_files == flush->max_files)
        return false;

    keep_stamped(disk, flush->group, name, page,
                 disk->last_stamp_ns + disk->index.n_pages - flush->n_files++);
    return clock_now_ns() < flush->deadline_ns;
}

/* A prefix is no use without some of each group. So each gets an equal part of the room and the
 * time that are left, and the full group, which can use any amount, goes last. */
void disk_flush(struct disk *disk, const struct sched *sched)
{
    uint64_t end_ns = clock_now_ns() + MAX_FLUSH_NS;
    uint64_t room_bytes = disk->max_bytes;
    uint64_t room_files = disk->index.n_pages;

    disk->direct = true;
    disk->last_stamp_ns = MAX(disk->last_stamp_ns, clock_unix_ms() * NS_PER_MS);

    for (uint32_t n_left = disk->io->n_groups; n_left > 0; n_left--) {
        uint64_t file_bytes = page_file_bytes(&disk->folders[n_left - 1]);
        uint64_t now_ns = MIN(clock_now_ns(), end_ns);
        struct flush flush = {
            .disk = disk,
            .group = n_left - 1,
            .max_files = howmany(MIN(room_bytes / file_bytes, room_files), n_left),
            .deadline_ns = now_ns + (end_ns - now_ns) / n_left,
        };

        kv_visit_cached(sched_pool(sched, flush.group), flush_page, &flush);
        room_bytes -= flush.n_files * file_bytes;
        room_files -= flush.n_files;
    }
}

struct found_file {
    uint64_t stamp_ns;
    struct digest key;
    uint64_t n_bytes;
};

static int compare_stamps(const void *left, const void *right)
{
    const struct found_file *a = left;
    const struct found_file *b = right;

    return (a->stamp_ns > b->stamp_ns) - (a->stamp_ns < b->stamp_ns);
}

static bool is_file_size(const struct disk *disk, uint64_t n_bytes)
{
    for (uint32_t group = 0; group < disk->io->n_groups; group++) {
        if (n_bytes == page_file_bytes(&disk->folders[group]))
            return true;
    }
    return false;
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
            fstatat(disk->folders->fd, entry->d_name, &info, AT_SYMLINK_NOFOLLOW) != 0)
            continue;

        if (!is_file_size(disk, (uint64_t)info.st_size))
            page_file_remove(disk->folders, key);
        else if ((ok = array_reserve(files, capacity, n + 1)))
            files[n++] = (struct found_file){(uint64_t)info.st_mtim.tv_sec * NS_PER_S +
                                                 (uint64_t)info.st_mtim.tv_nsec,
                                             key, (uint64_t)info.st_size};
    }
    closedir(folder);

    if (n > 0)
        qsort(files, n, sizeof *files, compare_stamps);
    for (size_t i = 0; i < n; i++)
        index_add(disk, files[i].key, files[i].n_bytes);
    free(files);
    return ok ? TENON_OK : fail_memory(err);
}

static int disk_init(struct disk *disk, struct tenon_error *err)
{
    uint64_t max_files = 0;
    int status;

    for (uint32_t group = 0; group < disk->io->n_groups; group++) {
        uint64_t n_fitting = disk->max_bytes / page_file_bytes(&disk->folders[group]);

        if (n_fitting == 0)
            return fail(err, TENON_ELIMIT, "disk_cache_mib has no room for one %s",
                        group > 0 ? "snapshot" : "page");
        max_files = MAX(max_files, MIN(n_fitting, MAX_FILES));
    }

    disk->file_bytes = calloc(max_files + 1, sizeof *disk->file_bytes);
    if (!disk->path || !disk->file_bytes || !kv_init(&disk->index, (uint32_t)max_files, 1))
        return fail_memory(err);
    disk->index.caches = true;

    if ((status = file_make_folders(disk->path, err)) != TENON_OK)
        return status;
    if ((disk->folders->fd = open(disk->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC)) < 0)
        return fail_errno(err, "cannot open %s", disk->path);
    for (uint32_t group = 1; group < disk->io->n_groups; group++)
        disk->folders[group].fd = disk->folders->fd;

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
    disk->max_bytes = max_bytes;
    for (uint32_t group = 0; group < io->n_groups; group++)
        disk->folders[group] = (struct page_folder){
            .fd = -1,
            .identity = digest_chain_text(identity, "page file"),
            .page_tokens = io->page_tokens,
            .page_bytes = io->page_bytes[group],
        };

    int status = disk_init(disk, err);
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

    if (disk->folders->fd >= 0)
        close(disk->folders->fd);
    free(disk->file_bytes);
    kv_clear(&disk->index);
    free(disk->path);
    free(disk);
}
