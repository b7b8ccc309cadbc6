#include "config/values.h"

#include "base/array.h"
#include "base/file.h"
#include "base/name.h"
#include "base/utf8.h"
#include "config/source.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    MAX_TEXT_BYTES = 4096,
    MAX_QUOTED_BYTES = 200,
    MAX_WORD_BYTES = 64,
    MAX_LIST_ITEMS = 1024,
    MAX_MEMORY_BYTES = 64 << 20,
};

bool value_is_made_of(const char *text, const char *characters)
{
    return text[0] != '\0' && text[strspn(text, characters)] == '\0';
}

static int store(struct reader *reader, void *field, const char *text)
{
    *(const char **)field = text;
    return text ? TENON_OK : fail_memory(reader->err);
}

size_t value_distance(const char *typed, const char *valid)
{
    size_t len = strnlen(valid, MAX_WORD_BYTES);
    size_t row[MAX_WORD_BYTES + 1];

    for (size_t j = 0; j <= len; j++)
        row[j] = j;

    /* A change costs as much as a drop and an add, so that what two words share decides: the
     * nearest to "context_length" is then "context". */
    for (size_t i = 0; typed[i] && i < MAX_WORD_BYTES; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < len; j++) {
            bool same = tolower((unsigned char)typed[i]) == valid[j];
            size_t cost = same ? diagonal : MIN(row[j], row[j + 1]) + 1;

            diagonal = row[j + 1];
            row[j + 1] = cost;
        }
    }
    return row[len];
}

int value_refuse(struct reader *reader, const struct key *key, const struct node *node,
                 const char *format, ...)
{
    char reason[512];
    va_list args;

    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);

    if (reader->secret)
        return fail(reader->err, TENON_EINVAL, "%s: %s is not valid: %s", node->origin, key->name,
                    reason);

    int len = (int)utf8_valid_len(node->text, strnlen(node->text, MAX_QUOTED_BYTES));

    return fail(reader->err, TENON_EINVAL, "%s: %s is '%.*s', but %s", node->origin, key->name, len,
                node->text, reason);
}

/* ${NAME} anywhere, or $NAME as the whole or as the start of a path. Taken as it stands, it would
 * make a folder of that name, or an API key that anyone can guess. */
static bool names_variable(const char *text)
{
    const char *brace = strstr(text, "${");
    size_t len = text[0] == '$' ? strspn(text + 1, CAPITALS "_" DIGITS) : 0;

    return (brace && strchr(brace, '}')) ||
           (len > 0 && !isdigit((unsigned char)text[1]) && strchr("/", text[1 + len]));
}

static int expect_text(struct reader *reader, const struct key *key, const struct node *node)
{
    const char *problem = NULL;

    if (node->kind == NODE_LIST)
        problem = "takes one value, not a list";
    else if (node->kind == NODE_MAP)
        problem = "takes a plain value, not keys; check for a space after a colon";
    else if (node->kind == NODE_EMPTY && node->text[0] == '~')
        problem = "has no value: in YAML, ~ alone means nothing, and ~/ is the home folder";
    else if (node->kind == NODE_EMPTY || node->text[0] == '\0')
        problem = "has no value; give it one, or leave it out";
    else if (names_variable(node->text))
        problem = "names an environment variable, and those are not expanded; write the value out";
    else if (strstr(node->text, "\u201C") == node->text ||
             strstr(node->text, "\u2018") == node->text)
        problem = "is in curly quotes; use straight ones";

    if (problem)
        return fail(reader->err, TENON_EINVAL, "%s: %s %s", node->origin, key->name, problem);
    if (strlen(node->text) > MAX_TEXT_BYTES)
        return fail(reader->err, TENON_EINVAL, "%s: %s is longer than %d bytes", node->origin,
                    key->name, MAX_TEXT_BYTES);

    for (const char *at = node->text; *at; at++) {
        if (iscntrl((unsigned char)*at))
            return value_refuse(reader, key, node, "it holds a line break or a control character");
    }
    return TENON_OK;
}

int value_text(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    int status = expect_text(reader, key, node);

    return status != TENON_OK ? status : store(reader, field, node->text);
}

bool value_is_switch(const struct node *node)
{
    bool flag;

    return strcasecmp(node->text, "none") == 0 || strcasecmp(node->text, "auto") == 0 ||
           (isalpha((unsigned char)node->text[0]) && value_parse_bool(node->text, &flag));
}

int value_plugin_name(struct reader *reader, const struct key *key, const struct node *node,
                      void *field)
{
    int status = value_text(reader, key, node, field);
    bool is_backend = strcmp(key->name, "backend") == 0;

    if (status != TENON_OK || (is_backend && strcmp(node->text, "auto") == 0))
        return status;
    if (value_is_switch(node) || !value_is_made_of(node->text, NAME_CHARACTERS))
        return value_refuse(reader, key, node, "it must be %s%s",
                            is_backend ? "auto or a plugin's name, such as cpu" : "a plugin's name",
                            key->read_item ? ", or [] for none" : "");
    return TENON_OK;
}

/* Links are not followed: a file in the hub's cache has its name only as a link. */
int value_make_absolute(struct reader *reader, const struct node *node, void *field)
{
    const char *path = node->text;
    const char *base = reader->directory;
    char current[PATH_MAX];

    if (path[0] == '/')
        return store(reader, field, path);

    if (path[0] == '~' && (path[1] == '/' || path[1] == '\0')) {
        base = getenv("HOME");
        if (!base || base[0] != '/')
            return fail(reader->err, TENON_EINVAL,
                        "%s: the path begins with ~, but HOME is not set", node->origin);
        path += 1 + strspn(path + 1, "/");
    } else if (path[0] == '~') {
        return fail(reader->err, TENON_EINVAL,
                    "%s: only ~/ stands for a home folder; write the path out, or begin it with ./",
                    node->origin);
    } else if (!base && !(base = getcwd(current, sizeof current))) {
        return fail_errno(reader->err, "cannot find the current folder");
    }

    while (path[0] == '.' && (path[1] == '/' || path[1] == '\0'))
        path += 1 + strspn(path + 1, "/");

    bool joined = path[0] == '\0' || base[strlen(base) - 1] == '/';

    return store(reader, field,
                 arena_printf(reader->arena, "%s%s%s", base, joined ? "" : "/", path));
}

int value_path(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    int status = expect_text(reader, key, node);

    if (status != TENON_OK)
        return status;
    if (value_is_switch(node))
        return value_refuse(reader, key, node,
                            "it must be a path; for none, leave it out, and for a file of that "
                            "name, write ./%s",
                            reader->secret ? "NAME" : node->text);
    return value_make_absolute(reader, node, field);
}

int value_readable_path(struct reader *reader, const struct key *key, const struct node *node,
                        void *field)
{
    int status = value_path(reader, key, node, field);

    if (status != TENON_OK)
        return status;

    const char *path = *(const char **)field;
    const char *shown = reader->secret ? "the file" : path;

    ASSERT(path);
    if (file_is_directory(path))
        return value_refuse(reader, key, node, "that is a folder, not a file");
    if (access(path, R_OK) != 0)
        return value_refuse(reader, key, node, "%s cannot be read: %s", shown, strerror(errno));
    return TENON_OK;
}

int value_source(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    int status = value_path(reader, key, node, field);

    if (status != TENON_OK || !source_is_hub_name(node->text) || access(*(char **)field, F_OK) == 0)
        return status;

    /* A service may be started in a folder that is closed to it. */
    if (errno == ENOENT || errno == ENOTDIR || errno == EACCES)
        return store(reader, field, node->text);
    return value_refuse(reader, key, node, "cannot tell whether it is a file here: %s",
                        strerror(errno));
}

static int store_secret(struct reader *reader, const struct key *key, const struct node *node,
                        const char *text, size_t len, void *field)
{
    if (*(const char **)field)
        return fail(reader->err, TENON_EINVAL, "%s: give key or key_file, not both", node->origin);
    if (len == 0)
        return value_refuse(reader, key, node, "the file is empty");

    for (size_t i = 0; i < len; i++) {
        if ((uint8_t)text[i] <= ' ' || (uint8_t)text[i] > '~')
            return value_refuse(reader, key, node, "a key is one word of printable ASCII");
    }
    return store(reader, field, arena_copy(reader->arena, text, len));
}

int value_secret(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    int status = expect_text(reader, key, node);

    if (status != TENON_OK)
        return status;
    return store_secret(reader, key, node, node->text, strlen(node->text), field);
}

/* Even the path stays out of messages, in case it is a key under the wrong name. */
int value_secret_file(struct reader *reader, const struct key *key, const struct node *node,
                      void *field)
{
    struct buf file = {0};
    const char *path = NULL;
    int status = value_readable_path(reader, key, node, &path);

    if (status != TENON_OK)
        return status;

    status = file_read(path, MAX_TEXT_BYTES, &file, reader->err);
    if (status == TENON_OK) {
        const char *start = buf_text(&file);
        const char *end = start + file.len;

        start += utf8_bom_len(start, file.len);
        while (start < end && isspace((unsigned char)start[0]))
            start++;
        while (start < end && isspace((unsigned char)end[-1]))
            end--;
        status = store_secret(reader, key, node, start, (size_t)(end - start), field);
    } else {
        error_wrap(reader->err, "%s", node->origin);
    }
    buf_free(&file);
    return status;
}

bool value_parse_bool(const char *text, bool *out)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};

    for (size_t i = 0; i < COUNT(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *out = i % 2;
            return true;
        }
    }
    return false;
}

int value_bool(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    int status = expect_text(reader, key, node);

    if (status == TENON_OK && !value_parse_bool(node->text, field))
        return value_refuse(reader, key, node, "it must be true or false");
    return status;
}

/* Digits, which underscores may group, and then perhaps k for 1,024s. */
bool value_parse_count(const char *text, uint64_t *count)
{
    if (!isdigit((unsigned char)*text))
        return false;

    for (*count = 0; isdigit((unsigned char)*text) || *text == '_'; text++) {
        if (*text != '_' && (*count = *count * 10 + (uint64_t)(*text - '0')) > UINT32_MAX)
            return false;
    }
    if (*text == 'k' || *text == 'K') {
        *count *= 1024;
        text++;
    }
    return *text == '\0';
}

int value_check_unit(struct reader *reader, const struct key *key, const struct node *node)
{
    uint64_t count;

    if ((name_ends_with(key->name, "_ms") || name_ends_with(key->name, "_mbit")) &&
        strpbrk(node->text, "kK") && value_parse_count(node->text, &count))
        return value_refuse(reader, key, node,
                            "k means 1,024, which suits no time or rate; write the number out");
    return TENON_OK;
}

static int read_count(struct reader *reader, const struct key *key, const struct node *node,
                      void *field, const char *alternative)
{
    uint64_t count;
    int status = expect_text(reader, key, node);

    if (status != TENON_OK || (status = value_check_unit(reader, key, node)) != TENON_OK)
        return status;
    if (!value_parse_count(node->text, &count) || count < key->min || count > key->max)
        return value_refuse(reader, key, node, "it must be a whole number from %u to %u%s",
                            key->min, key->max, alternative);

    *(uint32_t *)field = (uint32_t)count;
    return TENON_OK;
}

int value_count(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    return read_count(reader, key, node, field, "");
}

int value_count_or_auto(struct reader *reader, const struct key *key, const struct node *node,
                        void *field)
{
    if (strcasecmp(node->text, "auto") != 0)
        return read_count(reader, key, node, field, ", or auto");

    *(uint32_t *)field = key->min > 0 ? 0 : CONFIG_AUTO;
    return TENON_OK;
}

int value_factor(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    int status = expect_text(reader, key, node);
    char *end;

    if (status != TENON_OK)
        return status;

    double factor = *(double *)field = strtod(node->text, &end);
    if (*end != '\0' || !(factor >= 1.0 / key->max && factor <= key->max))
        return value_refuse(reader, key, node, "it must be a number from %g to %u", 1.0 / key->max,
                            key->max);
    return TENON_OK;
}

int value_choice(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    const char *nearest = key->choices[0];
    struct buf all = {0};
    int status = expect_text(reader, key, node);

    if (status != TENON_OK)
        return status;

    for (unsigned i = 0; key->choices[i]; i++) {
        if (strcasecmp(node->text, key->choices[i]) == 0) {
            *(unsigned *)field = key->min + i;
            return TENON_OK;
        }
    }

    for (const char *const *choice = key->choices; *choice; choice++) {
        if (value_distance(node->text, *choice) < value_distance(node->text, nearest))
            nearest = *choice;
        buf_printf(&all, "%s%s", all.len == 0 ? "" : choice[1] ? ", " : " or ", *choice);
    }
    status = value_refuse(reader, key, node, "it must be %s; the nearest is '%s'", buf_text(&all),
                          nearest);
    buf_free(&all);
    return status;
}

int value_layers(struct reader *reader, const struct key *key, const struct node *node, void *field)
{
    const char *text = NULL;
    int status = value_text(reader, key, node, &text);

    if (status != TENON_OK)
        return status;

    char *rest;
    unsigned long first = strtoul(text, &rest, 10);
    unsigned long last =
        *rest == '-' && isdigit((unsigned char)rest[1]) ? strtoul(rest + 1, &rest, 10) : first;

    if (!isdigit((unsigned char)*text) || *rest != '\0' || first > last || last > UINT16_MAX)
        return value_refuse(reader, key, node, "it must be FIRST-LAST, such as 0-15");

    *(struct layer_range *)field = (struct layer_range){(uint32_t)first, (uint32_t)last + 1};
    return TENON_OK;
}

int value_check_memory(struct reader *reader, const struct key *key, const struct node *node)
{
    if (reader->arena->n_bytes <= MAX_MEMORY_BYTES)
        return TENON_OK;
    return fail(reader->err, TENON_EINVAL,
                "%s: at %s, the settings pass %d MiB with their aliases written out", node->origin,
                key->name, MAX_MEMORY_BYTES >> 20);
}

void *value_array(struct reader *reader, const struct key *key, const struct node *node,
                  size_t item_bytes, size_t *len)
{
    const struct node *item = node->kind == NODE_LIST ? node->first : node;

    *len = node->kind == NODE_LIST ? node->len : node->kind != NODE_EMPTY;
    if (*len > MAX_LIST_ITEMS) {
        error_set(reader->err, TENON_EINVAL, "%s: %s has more than %d items", node->origin,
                  key->name, MAX_LIST_ITEMS);
        return NULL;
    }

    char *items = arena_alloc(reader->arena, *len + 1, item_bytes);

    if (!items) {
        (void)fail_memory(reader->err);
        return NULL;
    }
    for (size_t i = 0; i < *len; i++, item = item->next) {
        if (key->read_item(reader, key, item, items + i * item_bytes) != TENON_OK ||
            value_check_memory(reader, key, item) != TENON_OK)
            return NULL;
    }
    return items;
}

int value_text_list(struct reader *reader, const struct key *key, const struct node *node,
                    void *field)
{
    struct text_list *list = field;

    list->items = value_array(reader, key, node, sizeof *list->items, &list->len);
    return list->items ? TENON_OK : error_status(reader->err);
}
