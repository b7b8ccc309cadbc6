#include "config/strategies.h"

#include "base/name.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* Aliases can make a short file stand for a vast tree. */
enum { MAX_SETTING_BYTES = 1 << 20, MAX_SETTING_DEPTH = 32 };

struct spelling {
    char digits[sizeof "18446744073709551615"];
};

/* So that no plugin has to know `yes`, `True`, `32k` or `1_000`. The result may lie in `room`. */
static const char *plain_spelling(const struct node *node, struct spelling *room)
{
    uint64_t count;
    bool flag;

    if (node->is_quoted)
        return node->text;
    if (isalpha((unsigned char)node->text[0]) && value_parse_bool(node->text, &flag))
        return flag ? "true" : "false";
    if (!strpbrk(node->text, "kK_") || !value_parse_count(node->text, &count))
        return node->text;

    snprintf(room->digits, sizeof room->digits, "%" PRIu64, count);
    return room->digits;
}

static void write_string(struct buf *out, const char *text)
{
    json_t *string = jsonx_text(text);

    jsonx_append(out, string);
    json_decref(string);
}

/* As a number or a boolean if `word` spells one. */
static void write_unquoted(struct buf *out, const char *word, const char *text)
{
    json_t *value;

    if (jsonx_load(word, strlen(word), JSON_DECODE_ANY, &value, NULL) == TENON_ENOMEM)
        out->failed = true;
    else if (json_is_number(value) || json_is_boolean(value))
        buf_append_text(out, word);
    else
        write_string(out, text);
    json_decref(value);
}

/* False if it is too large. */
static bool write_json(struct buf *out, const struct node *node, unsigned depth)
{
    if (out->len > MAX_SETTING_BYTES || depth > MAX_SETTING_DEPTH || out->failed)
        return false;

    struct spelling room;
    const char *text = plain_spelling(node, &room);

    if (node->kind == NODE_EMPTY) {
        buf_append_text(out, "null");
    } else if (node->kind == NODE_TEXT && !node->is_quoted) {
        write_unquoted(out, text, node->text);
    } else if (node->kind == NODE_TEXT) {
        write_string(out, node->text);
    } else {
        buf_append_char(out, node->kind == NODE_MAP ? '{' : '[');
        for (const struct node *item = node->first; item; item = item->next) {
            if (node->kind == NODE_MAP) {
                write_string(out, item->key->text);
                buf_append_char(out, ':');
            }
            if (!write_json(out, item, depth + 1))
                return false;
            buf_append_text(out, item->next ? "," : "");
        }
        buf_append_char(out, node->kind == NODE_MAP ? '}' : ']');
    }
    return true;
}

static int read_setting(struct reader *reader, const struct node *node, struct setting *setting)
{
    const struct key key = {.name = node->key->text};
    struct buf text = {0};

    setting->key = key.name;
    if (strcmp(key.name, "source") == 0)
        return value_source(reader, &key, node, &setting->value);
    if (node->kind == NODE_TEXT && !value_is_switch(node) &&
        (name_ends_with(key.name, "_file") || name_ends_with(key.name, "_dir")))
        return value_path(reader, &key, node, &setting->value);
    if (node->kind == NODE_EMPTY)
        return value_text(reader, &key, node, &setting->value);
    if (!node->is_quoted && value_check_unit(reader, &key, node) != TENON_OK)
        return error_status(reader->err);

    struct spelling room;
    bool is_whole = true;

    if (node->kind == NODE_TEXT)
        buf_append_text(&text, plain_spelling(node, &room));
    else
        is_whole = write_json(&text, node, 0);

    setting->value = text.failed ? NULL : arena_copy(reader->arena, buf_text(&text), text.len);
    buf_free(&text);
    if (!setting->value)
        return fail_memory(reader->err);
    if (!is_whole)
        return fail(
            reader->err, TENON_EINVAL,
            "%s: with its aliases written out, %s is over %d MiB or nested more than %d deep",
            node->origin, key.name, MAX_SETTING_BYTES >> 20, MAX_SETTING_DEPTH);
    return value_check_memory(reader, &key, node);
}

int strategies_read_setting(struct arena *arena, const char *key, const char *text,
                            struct setting *out, struct tenon_error *err)
{
    const struct node name = {.kind = NODE_TEXT, .origin = COMMAND_LINE, .text = key};
    const struct node node = {
        .kind = NODE_TEXT, .origin = COMMAND_LINE, .text = text, .key = &name};

    return read_setting(&(struct reader){.arena = arena, .err = err}, &node, out);
}

int value_strategy(struct reader *reader, const struct key *key, const struct node *node,
                   void *field)
{
    static const struct key plugin_key = {.name = "plugin"};
    struct strategy_config *strategy = field;
    struct setting *next = arena_alloc(reader->arena, node->len + 1, sizeof *next);

    if (!next)
        return fail_memory(reader->err);
    *strategy = (struct strategy_config){.settings = next, .origin = node->origin};
    if (node->kind != NODE_MAP)
        return value_plugin_name(reader, key, node, &strategy->plugin);

    for (const struct node *member = node->first; member; member = member->next) {
        int status = strcmp(member->key->text, plugin_key.name) == 0
                         ? value_plugin_name(reader, &plugin_key, member, &strategy->plugin)
                         : read_setting(reader, member, next++);

        if (status != TENON_OK)
            return status;
    }

    if (!strategy->plugin)
        return fail(reader->err, TENON_EINVAL, "%s: this entry of %s needs `plugin: NAME`",
                    node->origin, key->name);
    return TENON_OK;
}

int value_strategy_list(struct reader *reader, const struct key *key, const struct node *node,
                        void *field)
{
    struct strategy_list *list = field;

    list->items = value_array(reader, key, node, sizeof *list->items, &list->len);
    if (!list->items)
        return error_status(reader->err);
    if (list->len > key->max)
        return fail(reader->err, TENON_EINVAL, "%s: %s has %zu entries, but may have only %u",
                    node->origin, key->name, list->len, key->max);
    return TENON_OK;
}
