/* swap.h: the pages of preempted sequences, in host memory, or past that in files with no name,
 * which no exit can leave behind. Loop thread only, unless a function says otherwise.
 */
#ifndef ENGINE_SWAP_H
#define ENGINE_SWAP_H

#include "engine/page_io.h"

#include <sys/queue.h>

struct swapped;

/* Fill in the first four fields. The io and the folder must outlive the worker. */
struct swap {
    const struct page_io *io;
    const char *folder; /* or NULL */
    uint64_t memory_room_bytes;
    uint64_t disk_room_bytes;

    uint64_t n_unwritten_bytes;
    LIST_HEAD(, swapped) entries;
};

/* As struct page_store says. */
uint64_t swap_cost_ns(const struct swap *swap, const struct group_page *pages, uint32_t n_pages);
bool swap_out(struct swap *swap, uint64_t sequence, const struct group_page *pages,
              uint32_t n_pages);
void swap_forget(struct swap *swap, uint64_t sequence);

/* NULL if there is none. It stays valid for the jobs that the worker got before swap_forget(). */
const struct swapped *swap_find(const struct swap *swap, uint64_t sequence);

/* On the worker. `index` counts in the list that swap_out() had. */
bool swap_read(const struct swapped *swapped, uint32_t index, void *out, size_t len);

#endif
