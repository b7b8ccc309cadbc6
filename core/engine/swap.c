#include "engine/swap.h"

#include "base/file.h"
#include "base/log.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Pages on their way to disk wait in memory, beside the memory that swapping is given. */
#define MAX_UNWRITTEN_BYTES (1024 * MIB_BYTES)

/* Out and in again: about 1 GB/s through freshly mapped memory, and 200 MB/s through a disk. */
enum { MEMORY_NS_PER_BYTE = 1, DISK_NS_PER_BYTE = 5 };

struct swapped {
    struct job writing;
    struct job freeing;
    LIST_ENTRY(swapped) link;
    struct swap *swap;
    uint64_t sequence;
    uint64_t n_bytes;
    uint32_t n_pages;
    bool on_disk;

    /* The worker's, from swap_out() on. After a failed write there is neither. */
    char *bytes;
    int fd;

    uint64_t starts[]; /* of each page among the bytes, and then their end */
};

#define SWAPPED_OF(job, member) ((struct swapped *)((char *)(job)-offsetof(struct swapped, member)))

static bool fits_on_disk(const struct swap *swap, uint64_t n_bytes)
{
    return swap->folder && n_bytes <= swap->disk_room_bytes &&
           swap->n_unwritten_bytes + n_bytes <= MAX_UNWRITTEN_BYTES;
}

uint64_t swap_cost_ns(const struct swap *swap, const struct group_page *pages, uint32_t n_pages)
{
    uint64_t n_bytes = page_io_bytes(swap->io, pages, n_pages);

    if (n_bytes <= swap->memory_room_bytes)
        return n_bytes * MEMORY_NS_PER_BYTE;
    return fits_on_disk(swap, n_bytes) ? n_bytes * DISK_NS_PER_BYTE : UINT64_MAX;
}

static int open_nameless(const char *folder)
{
    char *path = file_join(folder, "swap-XXXXXX");
    int fd = path ? mkostemp(path, O_CLOEXEC) : -1;

    if (fd >= 0)
        unlink(path);
    free(path);
    return fd;
}

static void release_storage(struct swapped *swapped)
{
    if (swapped->fd >= 0)
        close(swapped->fd);
    swapped->fd = -1;
    free(swapped->bytes);
    swapped->bytes = NULL;
}

static void write_file(struct job *job)
{
    struct swapped *swapped = SWAPPED_OF(job, writing);
    const char *folder = swapped->swap->folder;
    struct tenon_error err = ERROR_INIT;

    swapped->fd = open_nameless(folder);
    int status = swapped->fd < 0
                     ? fail_errno(&err, "cannot create a file")
                     : file_write_fd(swapped->fd, "a file", swapped->bytes, swapped->n_bytes, &err);

    if (status != TENON_OK) {
        log_warning("a request will be recomputed, since swapping to %s failed: %s", folder,
                    err.message);
        release_storage(swapped);
    }
    free(swapped->bytes);
    swapped->bytes = NULL;
}

static void end_writing(struct job *job)
{
    struct swapped *swapped = SWAPPED_OF(job, writing);

    swapped->swap->n_unwritten_bytes -= swapped->n_bytes;
}

static void release(struct job *job)
{
    release_storage(SWAPPED_OF(job, freeing));
}

static uint64_t *room_of(const struct swapped *swapped)
{
    return swapped->on_disk ? &swapped->swap->disk_room_bytes : &swapped->swap->memory_room_bytes;
}

static void end_freeing(struct job *job)
{
    struct swapped *swapped = SWAPPED_OF(job, freeing);

    *room_of(swapped) += swapped->n_bytes;
    free(swapped);
}

bool swap_out(struct swap *swap, uint64_t sequence, const struct group_page *pages,
              uint32_t n_pages)
{
    const struct page_io *io = swap->io;
    uint64_t n_bytes = page_io_bytes(io, pages, n_pages);
    struct swapped *swapped = calloc(1, sizeof *swapped + (n_pages + 1) * sizeof *swapped->starts);
    char *bytes = malloc(n_bytes + 1);
    bool ok = swapped && bytes && swap_cost_ns(swap, pages, n_pages) != UINT64_MAX;

    for (uint32_t i = 0; ok && i < n_pages; i++) {
        ok =
            io->export_page(io->context, pages[i].group, pages[i].page, bytes + swapped->starts[i]);
        swapped->starts[i + 1] = swapped->starts[i] + io->page_bytes[pages[i].group];
    }
    if (!ok) {
        free(swapped);
        free(bytes);
        return false;
    }

    *swapped = (struct swapped){
        .writing = {.work = write_file, .done = end_writing},
        .freeing = {.work = release, .done = end_freeing},
        .swap = swap,
        .sequence = sequence,
        .n_bytes = n_bytes,
        .n_pages = n_pages,
        .on_disk = n_bytes > swap->memory_room_bytes,
        .bytes = bytes,
        .fd = -1,
    };
    *room_of(swapped) -= n_bytes;
    LIST_INSERT_HEAD(&swap->entries, swapped, link);

    if (swapped->on_disk) {
        swap->n_unwritten_bytes += n_bytes;
        worker_run(io->worker, &swapped->writing);
    }
    return true;
}

static struct swapped *find(const struct swap *swap, uint64_t sequence)
{
    struct swapped *swapped = LIST_FIRST(&swap->entries);

    while (swapped && swapped->sequence != sequence)
        swapped = LIST_NEXT(swapped, link);
    return swapped;
}

const struct swapped *swap_find(const struct swap *swap, uint64_t sequence)
{
    return find(swap, sequence);
}

void swap_forget(struct swap *swap, uint64_t sequence)
{
    struct swapped *swapped = find(swap, sequence);

    if (swapped) {
        LIST_REMOVE(swapped, link);
        worker_run(swap->io->worker, &swapped->freeing);
    }
}

bool swap_read(const struct swapped *swapped, uint32_t index, void *out, size_t len)
{
    ASSERT(index < swapped->n_pages && swapped->starts[index + 1] - swapped->starts[index] == len);

    uint64_t offset = swapped->starts[index];

    if (!swapped->bytes)
        return swapped->fd >= 0 && pread(swapped->fd, out, len, (off_t)offset) == (ssize_t)len;

    memcpy(out, swapped->bytes + offset, len);
    return true;
}
