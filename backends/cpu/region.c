#include "region.h"

#include <sys/mman.h>

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

int region_map(struct region *region, size_t n_bytes, const char *purpose, struct tenon_error *err)
{
    size_t mapped_bytes = round_up(n_bytes, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES;
    uint8_t *mapping = mmap(NULL, mapped_bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (mapping == MAP_FAILED)
        return fail(err, TENON_ENOMEM, "out of memory: cannot map %zu MiB for %s", n_bytes >> 20,
                    purpose);

    region->mapping = mapping;
    region->mapped_bytes = mapped_bytes;
    region->data = mapping + (-(uintptr_t)mapping & (HUGE_PAGE_BYTES - 1));

    /* Only advice. A region under one huge page stays on small ones. */
    if (n_bytes >= HUGE_PAGE_BYTES)
        madvise(mapping, mapped_bytes, MADV_HUGEPAGE);
    return TENON_OK;
}

void region_unmap(struct region *region)
{
    if (region->mapping)
        munmap(region->mapping, region->mapped_bytes);
    *region = (struct region){0};
}
