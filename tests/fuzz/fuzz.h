/* fuzz.h: the fuzz targets, and the input that they take.
 *
 * An input is a list of parts, such as the files of a folder. Each begins with a line "--- NAME",
 * and the line break before that line belongs to neither part.
 */
#ifndef TESTS_FUZZ_FUZZ_H
#define TESTS_FUZZ_FUZZ_H

#include "base/array.h"
#include "base/json.h"

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_PIECES = 16 };

struct bytes {
    const char *data;
    size_t len;
};

struct piece {
    struct bytes name;
    struct bytes body;
};

/* It borrows the bytes that it was split from. */
struct input {
    struct piece pieces[MAX_PIECES];
    size_t n_pieces;
};

void input_split(struct input *input, const void *data, size_t len);

bool input_is_named(const struct piece *piece, const char *name);

/* The first part of that name. Its data is NULL if there is none. */
struct bytes input_find(const struct input *input, const char *name);

/* Appends the part as valid UTF-8. */
void input_text(const struct input *input, const char *name, struct buf *out);

/* NULL unless the part is JSON. */
json_t *input_json(const struct input *input, const char *name);

/* Each tells whether the parser took the input, and aborts if a promise is broken. */
struct target {
    const char *name;
    bool (*run)(const struct input *input);
};

extern const struct target targets[]; /* ends with a NULL name */

bool target_run(const struct target *target, const void *data, size_t len);

/* Whether the call gives TENON_OK. A failure must say why, and must not blame Tenon itself. */
#define target_succeeds(call, err) (target_enter(), target_leave((call), (err)))

void target_enter(void);
bool target_leave(int status, const struct tenon_error *err);

/* A result that two runs of an input must agree on. */
void target_note(const void *bytes, size_t len);

/* While there is one, it gets those three calls, and judges the failures. */
extern const struct target_observer {
    void (*enter)(void);
    void (*leave)(int status, const struct tenon_error *err);
    void (*note)(const void *bytes, size_t len);
} * target_observer;

/* While it is set, curl reaches this Unix socket, whatever its URL says. */
extern const char *target_peer_socket;

bool target_is_utf8(const struct buf *text);
bool target_is_json(const char *text, size_t len);

bool fuzz_admin(const struct input *input);
bool fuzz_answer(const struct input *input);
bool fuzz_disk(const struct input *input);
bool fuzz_frames(const struct input *input);
bool fuzz_gbnf(const struct input *input);
bool fuzz_gguf(const struct input *input);
bool fuzz_jinja(const struct input *input);
bool fuzz_peer(const struct input *input);
bool fuzz_regex(const struct input *input);
bool fuzz_request(const struct input *input);
bool fuzz_safetensors(const struct input *input);
bool fuzz_schema(const struct input *input);
bool fuzz_tokenizer(const struct input *input);

#endif
