#include "fuzz.h"

#include "base/utf8.h"

#define MARK "--- "

/* Where the next part's first line begins, or `end`. */
static const char *find_mark(const char *at, const char *end)
{
    const char *found = memmem(at, (size_t)(end - at), "\n" MARK, strlen("\n" MARK));

    return found ? found + 1 : end;
}

void input_split(struct input *input, const void *data, size_t len)
{
    const char *at = data;

    input->n_pieces = 0;
    if (len < strlen(MARK) || memcmp(at, MARK, strlen(MARK)) != 0)
        return;

    for (const char *end = at + len; at < end && input->n_pieces < MAX_PIECES;) {
        const char *name = at + strlen(MARK);
        const char *line_end = memchr(name, '\n', (size_t)(end - name));

        if (!line_end)
            return;

        const char *body = line_end + 1;
        at = find_mark(body, end);
        input->pieces[input->n_pieces++] = (struct piece){
            {name, (size_t)(line_end - name)},
            {body, (size_t)(at - body) - (at < end)},
        };
    }
}

bool input_is_named(const struct piece *piece, const char *name)
{
    return piece->name.len == strlen(name) && memcmp(piece->name.data, name, strlen(name)) == 0;
}

struct bytes input_find(const struct input *input, const char *name)
{
    for (const struct piece *piece = input->pieces; piece < input->pieces + input->n_pieces;
         piece++) {
        if (input_is_named(piece, name))
            return piece->body;
    }
    return (struct bytes){0};
}

void input_text(const struct input *input, const char *name, struct buf *out)
{
    struct bytes part = input_find(input, name);

    if (part.data)
        utf8_append_repaired(out, part.data, part.len);
}

json_t *input_json(const struct input *input, const char *name)
{
    struct bytes part = input_find(input, name);
    struct tenon_error err = ERROR_INIT;
    json_t *value = NULL;

    if (part.data)
        target_leave(jsonx_parse(part.data, part.len, &value, &err), &err);
    return value;
}
