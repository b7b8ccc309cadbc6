#include "text/tokenizer/bulk.h"

#include "base/array.h"
#include "base/file.h"
#include "base/utf8.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_FILE_BYTES ((size_t)256 << 20)

/* A string's value. It points into the file, unless it had escapes for jansson to read. */
struct string {
    const char *text;
    size_t len;
    json_t *unescaped;
};

void bulk_free(struct bulk *bulk)
{
    buf_free(&bulk->file);
}

/* The scanners below read text that ends in NUL. */

static const char *skip_blanks(const char *at)
{
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')
        at++;
    return at;
}

/* From an opening quote to the closing one, or to the NUL. */
static const char *find_quote(const char *at)
{
    for (at++; *at != '\0' && *at != '"'; at++)
        at += *at == '\\' && at[1] != '\0';
    return at;
}

/* From an opening bracket to the closing one, or to the NUL. */
static const char *find_close(const char *at, size_t *n_commas)
{
    size_t depth = 0;

    for (*n_commas = 0; *at != '\0'; at++) {
        if (*at == '"' && *(at = find_quote(at)) == '\0')
            break;

        *n_commas += *at == ',' && depth == 1;
        depth += *at == '{' || *at == '[';
        if ((*at == '}' || *at == ']') && --depth == 0)
            break;
    }
    return at;
}

/* The value of a member of the object at `at`, if that value opens with `open`. Or NULL. */
static const char *find_member(const char *at, const char *quoted_key, char open)
{
    size_t n_commas;

    if (!at || *at != '{')
        return NULL;

    for (at++; *at != '\0' && *at != '}'; at += *at != '\0') {
        if (*at == '"' && strncmp(at, quoted_key, strlen(quoted_key)) == 0) {
            const char *colon = skip_blanks(at + strlen(quoted_key));

            if (*colon == ':' && *skip_blanks(colon + 1) == open)
                return skip_blanks(colon + 1);
        }

        if (*at == '"')
            at = find_quote(at);
        else if (*at == '{' || *at == '[')
            at = find_close(at, &n_commas);
    }
    return NULL;
}

/* Copies the file but for what is inside the two, whose line ends stay for jansson to count. */
static void copy_rest(struct bulk *bulk, struct buf *rest)
{
    const char *at = buf_text(&bulk->file);
    const char *end = at + bulk->file.len;
    bool swap = bulk->vocab && bulk->merges && bulk->merges < bulk->vocab;
    const char *opens[] = {swap ? bulk->merges : bulk->vocab, swap ? bulk->vocab : bulk->merges};

    for (size_t i = 0; i < COUNT(opens); i++) {
        size_t n_commas;
        size_t n_lines = 0;

        if (!opens[i])
            continue;

        const char *close = find_close(opens[i], &n_commas);
        buf_append(rest, at, (size_t)(opens[i] + 1 - at));
        for (at = opens[i]; at < close; at++)
            n_lines += *at == '\n';

        char *lines = buf_extend(rest, n_lines);
        if (lines)
            memset(lines, '\n', n_lines);
        if (opens[i] == bulk->merges)
            bulk->max_merges = n_commas + 1;
    }
    buf_append(rest, at, (size_t)(end - at));
}

int bulk_read_file(struct bulk *bulk, const char *path, json_t **root, struct tenon_error *err)
{
    struct buf rest = {0};
    int status = file_read(path, MAX_FILE_BYTES, &bulk->file, err);

    if (status != TENON_OK)
        return status;

    const char *text = buf_text(&bulk->file);
    const char *start = skip_blanks(text + utf8_bom_len(text, bulk->file.len));
    const char *model = find_member(start, "\"model\"", '{');

    bulk->vocab = find_member(model, "\"vocab\"", '{');
    bulk->merges = find_member(model, "\"merges\"", '[');
    copy_rest(bulk, &rest);

    status = rest.failed ? fail_memory(err) : jsonx_parse(buf_text(&rest), rest.len, root, err);
    buf_free(&rest);
    return status == TENON_OK ? TENON_OK : error_wrap(err, "%s", path);
}

static int fail_syntax(const struct bulk *bulk, const char *at, const char *expected,
                       struct tenon_error *err)
{
    size_t line = 1;

    for (const char *before = bulk->file.data; before < at; before++)
        line += *before == '\n';
    return fail(err, TENON_EINVAL, "line %zu: expected %s", line, expected);
}

/* Moves past a character if it is the next one. */
static bool accept(const char **at, char character)
{
    *at = skip_blanks(*at);
    if (**at != character)
        return false;

    ++*at;
    return true;
}

/* `expected` is for the error. The caller releases string->unescaped. */
static int read_string(const struct bulk *bulk, const char **at, struct string *string,
                       const char *expected, struct tenon_error *err)
{
    const char *open = skip_blanks(*at);
    const char *close = *open == '"' ? find_quote(open) : open;

    if (*close != '"')
        return fail_syntax(bulk, open, expected, err);

    string->text = open + 1;
    string->len = (size_t)(close - string->text);
    *at = close + 1;

    if (utf8_valid_len(string->text, string->len) != string->len)
        return fail_syntax(bulk, open, "valid UTF-8", err);
    if (!memchr(string->text, '\\', string->len))
        return TENON_OK;

    int status = jsonx_parse(open, string->len + 2, &string->unescaped, err);
    if (status != TENON_OK)
        return status == TENON_EINVAL ? fail_syntax(bulk, open, "a valid escape", err) : status;

    string->text = json_string_value(string->unescaped);
    string->len = json_string_length(string->unescaped);
    return TENON_OK;
}

static int read_id(const char **at, const struct string *piece, uint32_t *id,
                   struct tenon_error *err)
{
    const char *start = skip_blanks(*at);
    char *end = NULL;
    unsigned long value = isdigit((uint8_t)*start) ? strtoul(start, &end, 10) : VOCAB_MAX_TOKENS;

    if (value >= VOCAB_MAX_TOKENS || *end == '.' || *end == 'e' || *end == 'E')
        return fail(err, TENON_EINVAL, "the id of \"%.*s\" must be an integer from 0 to %d",
                    piece->len < 80 ? (int)piece->len : 80, piece->text, VOCAB_MAX_TOKENS - 1);

    *id = (uint32_t)value;
    *at = end;
    return TENON_OK;
}

static int read_piece(const struct bulk *bulk, const char **at, struct vocab *vocab,
                      struct tenon_error *err)
{
    struct string piece = {0};
    uint32_t id;
    int status = read_string(bulk, at, &piece, "a token", err);

    if (status == TENON_OK && !accept(at, ':'))
        status = fail_syntax(bulk, *at, "a colon", err);
    if (status == TENON_OK && (status = read_id(at, &piece, &id, err)) == TENON_OK)
        status = vocab_add(vocab, id, piece.text, piece.len, err);

    json_decref(piece.unescaped);
    return status;
}

int bulk_read_vocab(const struct bulk *bulk, struct vocab *vocab, struct tenon_error *err)
{
    if (!bulk->vocab)
        return fail(err, TENON_EINVAL, "\"vocab\" must be an object");

    const char *at = bulk->vocab + 1;
    if (accept(&at, '}'))
        return fail(err, TENON_EINVAL, "the vocabulary is empty");

    do {
        int status = read_piece(bulk, &at, vocab, err);

        if (status != TENON_OK)
            return status;
    } while (accept(&at, ','));
    return accept(&at, '}') ? TENON_OK : fail_syntax(bulk, at, "a comma", err);
}

/* Either "left right" or ["left", "right"]. */
static int read_merge(const struct bulk *bulk, const char **at, struct bpe *bpe,
                      struct tenon_error *err)
{
    static const char expected[] = "a merge, as a string or a pair of strings";
    struct string left = {0};
    struct string right = {0};
    bool is_pair = accept(at, '[');
    int status = read_string(bulk, at, &left, expected, err);

    if (status == TENON_OK && is_pair) {
        status = accept(at, ',') ? read_string(bulk, at, &right, expected, err)
                                 : fail_syntax(bulk, *at, expected, err);
        if (status == TENON_OK && !accept(at, ']'))
            status = fail_syntax(bulk, *at, expected, err);
    }

    if (status == TENON_OK)
        status = is_pair ? bpe_add_merge(bpe, left.text, left.len, right.text, right.len, err)
                         : bpe_add_merge_line(bpe, left.text, left.len, err);

    json_decref(left.unescaped);
    json_decref(right.unescaped);
    return status;
}

int bulk_read_merges(const struct bulk *bulk, struct bpe *bpe, struct tenon_error *err)
{
    if (!bulk->merges)
        return fail(err, TENON_EINVAL, "\"merges\" must be a list");

    const char *at = bulk->merges + 1;
    int status = bpe_reserve_merges(bpe, bulk->max_merges, err);
    if (status != TENON_OK || accept(&at, ']'))
        return status;

    do {
        if ((status = read_merge(bulk, &at, bpe, err)) != TENON_OK)
            return status;
    } while (accept(&at, ','));
    return accept(&at, ']') ? TENON_OK : fail_syntax(bulk, at, "a comma", err);
}
