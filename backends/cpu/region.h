/* region.h: zeroed memory on huge pages, where the kernel has them. It costs nothing until it is
 * touched. */
#ifndef CPU_REGION_H
#define CPU_REGION_H

#include "common/common.h"

struct region {
    uint8_t *data;
    void *mapping;
    size_t mapped_bytes;
};

int region_map(struct region *region, size_t n_bytes, const char *purpose, struct tenon_error *err);
void region_unmap(struct region *region);

#endif
