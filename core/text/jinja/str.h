/* str.h: strings of valid UTF-8 in which every byte remembers its origin.
 *
 * A string is a window on a store. Slices share the store, and a string that ends where its store
 * does grows in place, so `ns.text = ns.text + more` in a loop takes linear time. Bytes never move
 * or change once written. Offsets are in bytes unless they are called indexes.
 */
#ifndef TEXT_JINJA_STR_H
#define TEXT_JINJA_STR_H

#include "text/jinja/vm.h"

#define STR_EMPTY ((struct value){.type = VALUE_STRING})
#define STR_NOT_FOUND SIZE_MAX

/* For "%.*s" in a message. */
#define STR_FORMAT(string) (int)(string).len, str_bytes(string)

enum sides { SIDE_LEFT = 1, SIDE_RIGHT = 2, SIDE_BOTH = 3 };

struct value str_new(struct vm *vm, const char *bytes, size_t len, enum origin origin);

/* Text of the engine's own making is ORIGIN_USER: it can be no part of a control token. */
struct value str_from(struct vm *vm, const char *text);

/* Not followed by a NUL. */
const char *str_bytes(struct value string);
const uint8_t *str_origins(struct value string);

/* A copy with a NUL after it, which lasts as long as any new value. */
const char *str_terminated(struct vm *vm, struct value string);

void str_append(struct vm *vm, struct value *string, struct value more);
void str_append_bytes(struct vm *vm, struct value *string, const char *bytes, size_t len,
                      enum origin origin);
void str_append_text(struct vm *vm, struct value *string, const char *text);
void str_append_char(struct vm *vm, struct value *string, int32_t c, enum origin origin);
void str_append_repeated(struct vm *vm, struct value *string, struct value more, int64_t count);

/* For numbers and escapes: the result must be short. */
void str_printf(struct vm *vm, struct value *string, enum origin origin, const char *format, ...)
    PRINTF_LIKE(4);

struct value str_concat(struct vm *vm, struct value left, struct value right);
struct value str_slice(struct value string, size_t from, size_t to);

/* Whether value is a string, and holds exactly text. */
bool str_is(struct value value, const char *text);

/* Each returns the character after, or before, *offset, and moves past it. */
int32_t str_next(struct value string, size_t *offset);
int32_t str_previous(struct value string, size_t *offset);

size_t str_count_chars(struct vm *vm, struct value string);

/* Where a character begins. A negative index counts from the end; one out of range is clamped. */
size_t str_offset(struct vm *vm, struct value string, int64_t index);

size_t str_find(struct vm *vm, struct value string, struct value needle, size_t from);
size_t str_find_last(struct vm *vm, struct value string, struct value needle);

/* Strips white space if `chars` is not a string. */
struct value str_strip(struct vm *vm, struct value string, struct value chars, enum sides sides);

/* A negative count replaces all. */
struct value str_replace(struct vm *vm, struct value string, struct value old, struct value new,
                         int64_t count);

#endif
