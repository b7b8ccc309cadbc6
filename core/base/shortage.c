#include "base/shortage.h"

#include <event2/event.h>
#include <jansson.h>
#include <openssl/crypto.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RESERVE_BYTES = 4 << 20 };

/* It is never touched, so it counts only against the limits at which malloc() fails. */
static void *_Atomic reserve;
static bool ends_on_denial;

static _Thread_local unsigned n_denials;
static _Thread_local enum { PARSE_NONE, PARSE_UNDER_WAY, PARSE_STARVED } parse;

static void fill_reserve(void)
{
    void *none = NULL;

    if (reserve)
        return;

    void *fresh =
        mmap(NULL, RESERVE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (fresh != MAP_FAILED && !atomic_compare_exchange_strong(&reserve, &none, fresh))
        munmap(fresh, RESERVE_BYTES);
}

static void *draw_on_reserve(void *old, size_t size)
{
    void *held = atomic_exchange(&reserve, NULL);

    if (held)
        munmap(held, RESERVE_BYTES);
    return realloc(old, size);
}

static void *reallocate(void *old, size_t size)
{
    void *block = realloc(old, size);

    if (!block)
        return size > 0 ? draw_on_reserve(old, size) : NULL;

    fill_reserve();
    return block;
}

static void *allocate(size_t size)
{
    return reallocate(NULL, size);
}

static void *reallocate_for_crypto(void *old, size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return reallocate(old, size);
}

static void *allocate_for_crypto(size_t size, const char *file, int line)
{
    return reallocate_for_crypto(NULL, size, file, line);
}

static void free_for_crypto(void *block, const char *file, int line)
{
    (void)file, (void)line;
    free(block);
}

/* If the reserve is not enough, a parser may have lost a byte of a string. It then gets no block
 * for that string, and so gives up. */
static void *allocate_for_json(size_t size)
{
    void *block = parse == PARSE_STARVED ? NULL : malloc(size);

    if (block)
        return block;
    if (parse == PARSE_NONE && ends_on_denial)
        _exit(EXIT_NO_MEMORY);

    n_denials++;
    if (parse == PARSE_UNDER_WAY && !(block = draw_on_reserve(NULL, size)))
        parse = PARSE_STARVED;
    return block;
}

void shortage_prepare(void)
{
    event_set_mem_functions(allocate, reallocate, free);
    CRYPTO_set_mem_functions(allocate_for_crypto, reallocate_for_crypto, free_for_crypto);
    json_set_alloc_funcs(allocate_for_json, free);
    fill_reserve();
}

void shortage_end_on_denial(void)
{
    ends_on_denial = true;
}

unsigned shortage_n_denials(void)
{
    return n_denials;
}

void shortage_begin_parse(void)
{
    parse = PARSE_UNDER_WAY;
}

void shortage_end_parse(void)
{
    parse = PARSE_NONE;
}
