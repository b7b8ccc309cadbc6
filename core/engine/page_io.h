/* page_io.h: what the swap space and the disk tier need of an engine. */
#ifndef ENGINE_PAGE_IO_H
#define ENGINE_PAGE_IO_H

#include "base/worker.h"

#include <stdbool.h>

#define MIB_BYTES (UINT64_C(1) << 20)

struct page_io {
    /* It has one thread, so a read sees every write that was asked for before it. */
    struct worker *worker;
    uint32_t page_tokens;
    size_t page_bytes;

    /* Copy a page out of the backend, and into it. Loop thread only. */
    bool (*export_page)(void *context, uint32_t page, void *out);
    bool (*import_page)(void *context, uint32_t page, const void *bytes);
    void *context;
};

#endif
