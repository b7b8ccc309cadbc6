#include "text/jinja/dict.h"

#include "text/jinja/list.h"
#include "text/jinja/str.h"
#include "text/jinja/value.h"

#include <string.h>
#include <xxhash.h>

enum { MAX_UNINDEXED = 8 };

#define NOT_FOUND SIZE_MAX

/* Open addressing, at most half full. A slot holds an entry's index plus one, or 0. */
struct index {
    struct object object;
    size_t n_slots; /* a power of two */
    uint32_t slots[];
};

enum { ENTRIES, INDEX, N_PARTS };

struct dict {
    struct object object;
    struct value parts[N_PARTS]; /* ENTRIES is a list: key, value, key, value... */
};

static struct value *parts_of(struct value dict)
{
    return ((struct dict *)dict.object)->parts;
}

struct value dict_new(struct vm *vm)
{
    struct dict *dict = vm_new(vm, sizeof *dict, 0);

    dict->object.held = dict->parts;
    dict->object.n_held = N_PARTS;
    dict->parts[ENTRIES] = LIST_EMPTY;
    return (struct value){.type = VALUE_DICT, .object = &dict->object};
}

size_t dict_len(struct value dict)
{
    return dict.type == VALUE_ABSENT ? 0 : parts_of(dict)[ENTRIES].len / 2;
}

struct value dict_key_at(struct value dict, size_t index)
{
    return list_at(parts_of(dict)[ENTRIES], 2 * index);
}

struct value dict_value_at(struct value dict, size_t index)
{
    return list_at(parts_of(dict)[ENTRIES], 2 * index + 1);
}

/* Equal values hash alike, so 1, 1.0 and true are one key. The seed is the index's address, which
 * a client cannot know, and so cannot pick keys that collide. */
static uint64_t hash(struct vm *vm, struct value key, uint64_t seed)
{
    if (key.type == VALUE_STRING) {
        vm_step_bytes(vm, key.len);
        return XXH3_64bits_withSeed(str_bytes(key), key.len, seed);
    }
    if (value_is_number(key)) {
        double real = value_real(key) + 0.0; /* -0.0 becomes 0.0 */

        return XXH3_64bits_withSeed(&real, sizeof real, seed);
    }
    if (key.type == VALUE_TUPLE) {
        vm_enter(vm);
        for (size_t i = 0; i < key.len; i++)
            seed = hash(vm, list_at(key, i), seed);
        vm_leave(vm);
    }
    return seed;
}

/* The slot that holds key, or the empty one where it belongs. */
static uint32_t *find_slot(struct vm *vm, struct value dict, struct value key)
{
    struct index *index = (struct index *)parts_of(dict)[INDEX].object;

    for (uint64_t at = hash(vm, key, (uintptr_t)index);; at++) {
        uint32_t *slot = &index->slots[at & (index->n_slots - 1)];

        if (*slot == 0 || value_equal(vm, dict_key_at(dict, *slot - 1), key))
            return slot;
    }
}

static size_t find(struct vm *vm, struct value dict, struct value key)
{
    size_t len = dict_len(dict);

    if (len > MAX_UNINDEXED) {
        uint32_t slot = *find_slot(vm, dict, key);

        return slot == 0 ? NOT_FOUND : slot - 1;
    }

    for (size_t i = 0; i < len; i++) {
        const struct value *known = &parts_of(dict)[ENTRIES].object->held[2 * i];

        /* Most keys are strings, and most strings differ in length. */
        if ((key.type != VALUE_STRING || known->len == key.len) && value_equal(vm, *known, key))
            return i;
    }
    return NOT_FOUND;
}

struct value dict_get(struct vm *vm, struct value dict, struct value key)
{
    size_t at = find(vm, dict, key);

    return at == NOT_FOUND ? ABSENT : dict_value_at(dict, at);
}

static void index_last_entry(struct vm *vm, struct value dict)
{
    struct index *index = (struct index *)parts_of(dict)[INDEX].object;
    size_t len = dict_len(dict);
    size_t first = len - 1;

    if (!index || 2 * len > index->n_slots) {
        size_t n_slots = index ? 2 * index->n_slots : 4 * MAX_UNINDEXED;

        index = vm_new(vm, sizeof *index, n_slots * sizeof(uint32_t));
        index->n_slots = n_slots;
        memset(index->slots, 0, n_slots * sizeof(uint32_t));
        vm_store(vm, &parts_of(dict)[INDEX],
                 (struct value){.type = VALUE_INTERNAL, .object = &index->object});
        first = 0;
    }

    for (size_t i = first; i < len; i++)
        *find_slot(vm, dict, dict_key_at(dict, i)) = (uint32_t)i + 1;
}

void dict_set(struct vm *vm, struct value dict, struct value key, struct value value)
{
    struct value *entries = &parts_of(dict)[ENTRIES];

    value_need_hashable(vm, key);

    size_t at = find(vm, dict, key);
    if (at != NOT_FOUND) {
        list_set(vm, *entries, 2 * at + 1, value);
        return;
    }

    list_push_held(vm, entries, key);
    list_push_held(vm, entries, value);
    if (dict_len(dict) > MAX_UNINDEXED)
        index_last_entry(vm, dict);
}

struct value dict_view(struct vm *vm, struct value dict, enum value_type type)
{
    struct value view = {.type = type};

    for (size_t i = 0; i < dict_len(dict); i++) {
        struct value key = dict_key_at(dict, i);
        struct value value = dict_value_at(dict, i);

        if (type == VALUE_ITEMS)
            list_push(vm, &view, list_pair(vm, key, value));
        else
            list_push(vm, &view, type == VALUE_KEYS ? key : value);
    }
    return view;
}
