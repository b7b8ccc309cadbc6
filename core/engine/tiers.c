#include "engine/tiers.h"

#include "base/file.h"
#include "engine/disk.h"
#include "engine/swap.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define ROUND_BYTES (64 * MIB_BYTES)

struct tiers {
    struct tiers_host host;
    struct page_store store;
    struct swap swap;
    struct disk *disk; /* or NULL */
    struct arena arena;
    LIST_HEAD(, transfer) transfers;
};

/* Pages on their way back into the pool. Each round, the worker reads some and the loop imports
 * them. */
struct transfer {
    struct job job;
    LIST_ENTRY(transfer) link;
    struct tiers *tiers;
    uint64_t sequence;
    bool forgotten;

    const struct swapped *swapped; /* from its page `first` on, or NULL for the disk tier */
    uint32_t first;
    struct digest *keys; /* these two from the sequence's start */
    uint32_t *tokens;

    struct group_page *pages;
    uint32_t n_pages;
    uint32_t n_done;

    char *bytes;
    size_t round_bytes;
    uint32_t n_read;
    bool read_failed;
    struct arena arena;
};

static void transfer_free(struct transfer *transfer)
{
    arena_free(&transfer->arena);
    free(transfer);
}

static struct kv_name name_of(const struct transfer *transfer, uint32_t at)
{
    size_t index = transfer->pages[at].index;

    return (struct kv_name){transfer->keys[index],
                            transfer->tokens + index * transfer->tiers->host.io.page_tokens};
}

static bool read_page(const struct transfer *transfer, uint32_t at, void *out, size_t len)
{
    if (transfer->swapped)
        return swap_read(transfer->swapped, transfer->first + at, out, len);

    struct kv_name name = name_of(transfer, at);
    return disk_read(transfer->tiers->disk, transfer->pages[at].group, &name, out);
}

static void read_round(struct job *job)
{
    struct transfer *transfer = (struct transfer *)job;
    const struct page_io *io = &transfer->tiers->host.io;
    size_t n_bytes = 0;

    transfer->n_read = 0;
    for (uint32_t at = transfer->n_done; at < transfer->n_pages; at++, transfer->n_read++) {
        size_t len = io->page_bytes[transfer->pages[at].group];

        if (n_bytes + len > transfer->round_bytes)
            break;

        transfer->read_failed = !read_page(transfer, at, transfer->bytes + n_bytes, len);
        if (transfer->read_failed)
            break;
        n_bytes += len;
    }
}

static void import_round(struct job *job)
{
    struct transfer *transfer = (struct transfer *)job;
    struct tiers *tiers = transfer->tiers;
    const struct page_io *io = &tiers->host.io;
    const char *bytes = transfer->bytes;
    bool ok = true;

    if (transfer->forgotten) {
        transfer_free(transfer);
        return;
    }
    if (transfer->read_failed && !transfer->swapped) {
        uint32_t at = transfer->n_done + transfer->n_read;

        disk_drop(tiers->disk, transfer->pages[at].group, name_of(transfer, at).key);
    }

    for (size_t i = 0; ok && i < transfer->n_read; i++) {
        const struct group_page *page = &transfer->pages[transfer->n_done];

        ok = io->import_page(io->context, page->group, page->page, bytes);
        bytes += io->page_bytes[page->group];
        transfer->n_done += ok;
    }

    if (ok && !transfer->read_failed && transfer->n_done < transfer->n_pages) {
        worker_run(io->worker, job);
        return;
    }

    LIST_REMOVE(transfer, link);
    tiers->host.on_restored(io->context, transfer->sequence, transfer->n_done);
    transfer_free(transfer);
}

static struct transfer *transfer_new(struct tiers *tiers, uint64_t sequence,
                                     const struct group_page *pages, uint32_t n_pages)
{
    const struct page_io *io = &tiers->host.io;
    struct transfer *transfer = calloc(1, sizeof *transfer);

    if (!transfer)
        return NULL;

    transfer->job = (struct job){.work = read_round, .done = import_round};
    transfer->tiers = tiers;
    transfer->sequence = sequence;
    transfer->n_pages = n_pages;
    transfer->round_bytes = MIN(page_io_bytes(io, pages, n_pages), ROUND_BYTES);
    for (uint32_t i = 0; i < n_pages; i++)
        transfer->round_bytes = MAX(transfer->round_bytes, io->page_bytes[pages[i].group]);

    transfer->pages = arena_copy(&transfer->arena, pages, n_pages * sizeof *pages);
    transfer->bytes = arena_alloc(&transfer->arena, transfer->round_bytes + 1, 1);
    return transfer;
}

/* Takes the transfer. */
static bool transfer_start(struct transfer *transfer, bool has_source)
{
    if (!has_source || !transfer->pages || !transfer->bytes) {
        transfer_free(transfer);
        return false;
    }

    LIST_INSERT_HEAD(&transfer->tiers->transfers, transfer, link);
    worker_run(transfer->tiers->host.io.worker, &transfer->job);
    return true;
}

static bool start_swap_in(void *context, uint64_t sequence, uint32_t first,
                          const struct group_page *pages, uint32_t n_pages)
{
    struct transfer *transfer = transfer_new(context, sequence, pages, n_pages);

    if (!transfer)
        return false;

    transfer->swapped = swap_find(&transfer->tiers->swap, sequence);
    transfer->first = first;
    return transfer_start(transfer, transfer->swapped);
}

static bool start_load(void *context, uint64_t sequence, const struct digest *keys,
                       const uint32_t *tokens, const struct group_page *pages, uint32_t n_pages)
{
    struct transfer *transfer = transfer_new(context, sequence, pages, n_pages);

    if (!transfer)
        return false;

    size_t n_keys = pages[n_pages - 1].index + 1;
    size_t n_tokens = n_keys * transfer->tiers->host.io.page_tokens;

    transfer->keys = arena_copy(&transfer->arena, keys, n_keys * sizeof *keys);
    transfer->tokens = arena_copy(&transfer->arena, tokens, n_tokens * sizeof *tokens);
    return transfer_start(transfer, transfer->keys && transfer->tokens);
}

static void forget(void *context, uint64_t sequence)
{
    struct tiers *tiers = context;
    struct transfer *transfer = LIST_FIRST(&tiers->transfers);

    while (transfer && transfer->sequence != sequence)
        transfer = LIST_NEXT(transfer, link);

    if (transfer) {
        LIST_REMOVE(transfer, link);
        transfer->forgotten = true;
    }
    swap_forget(&tiers->swap, sequence);
}

static uint64_t cost_of_swap(void *context, const struct group_page *pages, uint32_t n_pages)
{
    return swap_cost_ns(&((struct tiers *)context)->swap, pages, n_pages);
}

static bool save_to_swap(void *context, uint64_t sequence, const struct group_page *pages,
                         uint32_t n_pages)
{
    return swap_out(&((struct tiers *)context)->swap, sequence, pages, n_pages);
}

static void keep_on_disk(void *context, uint32_t group, const struct kv_name *name, uint32_t page)
{
    struct tiers *tiers = context;

    if (tiers->disk)
        disk_keep(tiers->disk, group, name, page);
}

static bool is_on_disk(void *context, uint32_t group, const struct kv_name *name)
{
    const struct tiers *tiers = context;

    return tiers->disk && disk_has(tiers->disk, group, name->key);
}

/* Each configured model has a folder, named by a hash since a model's name may be any text. */
static int use_state_dir(struct tiers *tiers, const struct engine_settings *settings,
                         struct tenon_error *err)
{
    const char *folder = arena_printf(&tiers->arena, "%s/kv/%016" PRIx64, settings->state_dir,
                                      digest_chain_text((struct digest){0}, settings->name).low);
    int status = folder ? file_make_folders(folder, err) : fail_memory(err);

    if (status != TENON_OK)
        return status;

    tiers->swap.folder = folder;
    if (!engine_has_disk_tier(settings))
        return TENON_OK;
    return disk_open(folder, settings->disk_cache_mib * MIB_BYTES, tiers->host.identity,
                     &tiers->host.io, &tiers->disk, err);
}

int tiers_new(const struct tiers_host *host, const struct engine_settings *settings,
              struct tiers **out, struct tenon_error *err)
{
    struct tiers *tiers = calloc(1, sizeof *tiers);

    if (!tiers)
        return fail_memory(err);

    tiers->host = *host;
    tiers->swap = (struct swap){
        .io = &tiers->host.io,
        .memory_room_bytes = settings->swap_mib * MIB_BYTES,
        .disk_room_bytes = settings->swap_disk_mib * MIB_BYTES,
    };
    tiers->store = (struct page_store){
        .context = tiers,
        .swap_cost_ns = cost_of_swap,
        .swap_out = save_to_swap,
        .keep = keep_on_disk,
        .has = is_on_disk,
        .swap_in = start_swap_in,
        .load = start_load,
        .forget = forget,
    };

    int status = worker_new(host->base, 1, &tiers->host.io.worker, err);
    if (status != TENON_OK) {
        free(tiers);
        return status;
    }

    if (settings->state_dir && use_state_dir(tiers, settings, err) != TENON_OK)
        log_warning("[%s] KV pages will not be kept on disk: %s", settings->name, err->message);
    *out = tiers;
    return TENON_OK;
}

void tiers_free(struct tiers *tiers, const struct sched *sched)
{
    if (!tiers)
        return;

    worker_free(tiers->host.io.worker);
    if (tiers->disk && sched)
        disk_flush(tiers->disk, sched);

    disk_free(tiers->disk);
    arena_free(&tiers->arena);
    free(tiers);
}

const struct page_store *tiers_store(const struct tiers *tiers)
{
    return &tiers->store;
}
