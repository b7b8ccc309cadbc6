#include "grammar/table.h"

#include <stdlib.h>
#include <string.h>

enum { KEY_BYTES = 4 * sizeof(uint32_t), FIRST_SLOTS = 256, STEPS_PER_ITEM = 4 };

static uint32_t *find_slot(const struct table *table, const uint32_t *key)
{
    uint64_t hash = ((uint64_t)key[0] << 32 | key[1]) * 0x9E3779B97F4A7C15U;

    hash = (hash ^ hash >> 29 ^ ((uint64_t)key[2] << 32 | key[3])) * 0xBF58476D1CE4E5B9U;
    hash = (hash ^ hash >> 32) * 0x94D049BB133111EBU;

    for (uint32_t at = hash >> 32;; at++) {
        uint32_t *slot = &table->slots[at & (table->n_slots - 1)];

        if (*slot == 0 || memcmp(table_item(table, *slot - 1), key, KEY_BYTES) == 0)
            return slot;
    }
}

void table_truncate(struct table *table, uint32_t len)
{
    table->len = len;
    if (!table->slots)
        return;

    memset(table->slots, 0, table->n_slots * sizeof *table->slots);
    for (uint32_t id = 0; id < len; id++)
        *find_slot(table, table_item(table, id)) = id + 1;
}

static void grow(struct work *work, struct table *table)
{
    if (table->n_slots > UINT32_MAX / 8)
        work_fail(work, TENON_ENOMEM, "out of memory");

    uint32_t n_slots = table->n_slots ? 2 * table->n_slots : FIRST_SLOTS;

    table->items = work_resize(work, table->items, n_slots / 2 * table->item_size);
    table->slots = work_resize(work, table->slots, n_slots * sizeof *table->slots);
    table->n_slots = n_slots;
    table_truncate(table, table->len);
}

uint32_t table_intern(struct work *work, struct table *table, uint32_t a, uint32_t b, uint32_t c,
                      uint32_t d)
{
    const uint32_t key[] = {a, b, c, d};

    work_spend(work, 1);
    if (table->len >= table->n_slots / 2)
        grow(work, table);

    uint32_t *slot = find_slot(table, key);
    if (*slot == 0) {
        char *item = table_item(table, table->len);

        work_spend(work, STEPS_PER_ITEM);
        memcpy(item, key, KEY_BYTES);
        memset(item + KEY_BYTES, 0, table->item_size - KEY_BYTES);
        *slot = ++table->len;
    }
    return *slot - 1;
}

void table_clear(struct table *table)
{
    free(table->items);
    free(table->slots);
    *table = (struct table){.item_size = table->item_size};
}
