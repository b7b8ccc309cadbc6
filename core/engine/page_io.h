/* page_io.h: what the swap space and the disk tier need of an engine. */
#ifndef ENGINE_PAGE_IO_H
#define ENGINE_PAGE_IO_H

#include "base/worker.h"
#include "sched/groups.h"

#define MIB_BYTES (UINT64_C(1) << 20)

struct page_io {
    /* It has one thread, so a read sees every write that was asked for before it. */
    struct worker *worker;
    uint32_t page_tokens;
    uint32_t n_groups;
    const uint64_t *page_bytes; /* by group; any may be 0 */

    /* Copy a page or a state slot out of the backend, and into it. Loop thread only. */
    bool (*export_page)(void *context, uint32_t group, uint32_t page, void *out);
    bool (*import_page)(void *context, uint32_t group, uint32_t page, const void *bytes);
    void *context;
};

static inline uint64_t page_io_bytes(const struct page_io *io, const struct group_page *pages,
                                     uint32_t n_pages)
{
    uint64_t n_bytes = 0;

    for (uint32_t i = 0; i < n_pages; i++)
        n_bytes += io->page_bytes[pages[i].group];
    return n_bytes;
}

#endif
