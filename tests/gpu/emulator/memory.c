/* memory.c: each allocation starts as NaN, and ends at a page that cannot be touched. */
#include "emulator.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <unistd.h>

#define CAPACITY_BYTES ((size_t)1 << 30)
#define ALIGNMENT 16 /* less than a card gives, to bring the end closer */

struct allocation {
    LIST_ENTRY(allocation) link;
    enum emu_place place;
    uint8_t *pages; /* with one more on each side */
    size_t pages_bytes;
    uint8_t *data;
    size_t n_bytes;
};

static LIST_HEAD(, allocation) allocations;

size_t emu_memory_left(void)
{
    size_t left = CAPACITY_BYTES;
    const struct allocation *at;

    LIST_FOREACH (at, &allocations, link)
        left -= at->place == EMU_ON_DEVICE ? at->n_bytes : 0;
    return left;
}

static void protect(const struct allocation *allocation, bool is_open)
{
    if (mprotect(allocation->pages, allocation->pages_bytes,
                 is_open ? PROT_READ | PROT_WRITE : PROT_NONE) != 0)
        emu_abort("mprotect failed");
}

void *emu_memory_new(enum emu_place place, size_t n_bytes)
{
    size_t page = sysconf(_SC_PAGESIZE);

    if (n_bytes > (place == EMU_ON_DEVICE ? emu_memory_left() : CAPACITY_BYTES))
        return NULL;

    struct allocation *new = malloc(sizeof(*new));
    size_t pages_bytes = (n_bytes + page - 1) / page * page;
    uint8_t *map =
        mmap(NULL, pages_bytes + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (!new || map == MAP_FAILED)
        emu_abort("the host is out of memory");

    *new = (struct allocation){
        .place = place,
        .pages = map + page,
        .pages_bytes = pages_bytes,
        .data = map + page + (pages_bytes - n_bytes) / ALIGNMENT * ALIGNMENT,
        .n_bytes = n_bytes,
    };
    LIST_INSERT_HEAD(&allocations, new, link);

    protect(new, true);
    memset(new->pages, 0xff, pages_bytes);
    protect(new, place == EMU_PINNED);
    return new->data;
}

/* Its addresses stay reserved, so that a stale pointer faults. */
void emu_memory_free(enum emu_place place, void *memory)
{
    struct allocation *at;

    LIST_FOREACH (at, &allocations, link) {
        if (at->data == memory && at->place == place) {
            protect(at, false);
            madvise(at->pages, at->pages_bytes, MADV_DONTNEED);
            LIST_REMOVE(at, link);
            free(at);
            return;
        }
    }
    emu_abort("%p is freed, but was not allocated so", memory);
}

enum emu_place emu_place_of(const void *memory, size_t n_bytes)
{
    const struct allocation *at;

    LIST_FOREACH (at, &allocations, link) {
        size_t offset = (uintptr_t)memory - (uintptr_t)at->data;

        if (offset <= at->n_bytes && n_bytes <= at->n_bytes - offset)
            return at->place;
    }
    return EMU_ELSEWHERE;
}

void emu_memory_open(bool is_open)
{
    const struct allocation *at;

    LIST_FOREACH (at, &allocations, link) {
        if (at->place == EMU_ON_DEVICE)
            protect(at, is_open);
    }
}
