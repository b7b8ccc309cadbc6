/* places.h: the values within schema documents, with the way to each, and references among them. */
#ifndef GRAMMAR_PLACES_H
#define GRAMMAR_PLACES_H

#include "grammar/table.h"

#include <jansson.h>

#define NO_PLACE 0

enum draft { DRAFT_4 = 4, DRAFT_6 = 6, DRAFT_7 = 7, DRAFT_2019 = 2019, DRAFT_2020 = 2020 };

struct place {
    uint32_t key[4];
    const json_t *json;
    const char *name; /* NULL in an array, and for a document */
    uint32_t index;
    uint32_t parent;
    uint16_t draft;
    bool is_lenient; /* what cannot be enforced is passed over */

    /* For the reader of keywords. */
    bool is_being_read;
    bool is_read;
    uint32_t term;
};

struct places {
    struct work *work;
    struct table table;
};

void places_init(struct places *places, struct work *work);
void places_clear(struct places *places);

/* Valid until the next place is made. */
static inline struct place *place_at(const struct places *places, uint32_t id)
{
    return (struct place *)places->table.items + id;
}

/* A document's references lead into `outer`, unless that is NO_PLACE. */
uint32_t place_document(struct places *places, const json_t *json, uint32_t outer, bool is_lenient);

/* Each gives NO_PLACE if there is none. */
uint32_t place_member(struct places *places, uint32_t object, const char *name);
uint32_t place_item(struct places *places, uint32_t array, size_t index);
uint32_t place_referred(struct places *places, uint32_t from, const char *reference);

/* Fails the work with a message that names the place and its path. */
_Noreturn void place_fail(struct places *places, uint32_t id, int32_t status, const char *problem);

#endif
