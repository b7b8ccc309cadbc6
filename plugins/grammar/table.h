/* table.h: gives each distinct key of four words an id, counting from 0, and an item.
 *
 * Expressions, nodes, stacks and parser states are all such keys, so that equal ones have equal ids
 * and whatever was learned about one is learned once.
 */
#ifndef GRAMMAR_TABLE_H
#define GRAMMAR_TABLE_H

#include "grammar/work.h"

struct table {
    char *items; /* each begins with its key; adding one may move them all */
    size_t item_size;
    uint32_t len;
    uint32_t n_slots;
    uint32_t *slots; /* an id plus 1, or 0 */
};

/* The item of a table that only remembers an answer. */
struct memo {
    uint32_t key[4];
    uint32_t value;
    bool is_known;
};

#define TABLE_OF(type) ((struct table){.item_size = sizeof(type)})

/* A new item is zero after its key, and its id is the table's former length. */
uint32_t table_intern(struct work *work, struct table *table, uint32_t a, uint32_t b, uint32_t c,
                      uint32_t d);

void table_truncate(struct table *table, uint32_t len);
void table_clear(struct table *table);

static inline void *table_item(const struct table *table, uint32_t id)
{
    return table->items + id * table->item_size;
}

static inline size_t table_bytes(const struct table *table)
{
    return table->len * (table->item_size + 2 * sizeof *table->slots);
}

#endif
