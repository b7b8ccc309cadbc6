/* field.h: typed reading of a request's JSON, with problems that name the field.
 *
 * A value that is absent or null gives the fallback. So does a bad one, which sets the problem.
 */
#ifndef FRONT_API_FIELD_H
#define FRONT_API_FIELD_H

#include "base/json.h"
#include "base/tokens.h"
#include "front/api/problem.h"

/* A value and the way to it. It borrows its parent. */
struct field {
    json_t *value; /* NULL if absent or null */
    struct problem *problem;
    const struct field *parent; /* NULL for the body */
    const char *key;            /* NULL for an item of a list */
    size_t index;
};

struct field field_member(const struct field *object, const char *key);
struct field field_item(const struct field *list, size_t index);

bool field_ok(struct field field);

/* The message is the field's name and then the text, as in "`n` must be positive". */
void field_fail(struct field field, enum problem_kind kind, const char *format, ...) PRINTF_LIKE(3);

/* Fails if it is absent, and returns it either way. */
struct field field_require(struct field field);

/* Each gives NULL as its fallback. */
json_t *field_string(struct field field);
json_t *field_list(struct field field);
json_t *field_object(struct field field);
const char *field_name(struct field field); /* a string with no NUL in it */

bool field_bool(struct field field, bool fallback);
double field_number(struct field field, double min, double max, double fallback);

/* It takes 3.0 for 3. With a max of INT64_MAX, larger numbers give that. */
int64_t field_integer(struct field field, int64_t min, int64_t max, int64_t fallback);

/* The index of a string among `names`, which ends in NULL. */
int field_choice(struct field field, const char *const *names, int fallback);

/* Appends a list of ids, each below n_vocab. */
void field_token_ids(struct field field, uint32_t n_vocab, struct tokens *out);

/* Whether it is this string, with no NUL and more after it. */
bool field_equals(struct field field, const char *text);

#endif
