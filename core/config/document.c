/* The tree is built from libyaml's events. Its own loader has no limits, keeps duplicate keys and
 * lets an alias form a cycle. */
#include "config/document.h"

#include "base/array.h"

#include <string.h>
#include <yaml.h>

enum { MAX_DEPTH = 16, MAX_ANCHORS = 256, MAX_MAP_KEYS = 64, MAX_NODES = 50000 };

struct anchor {
    const char *name;
    const struct node *node;
};

struct parser {
    yaml_parser_t yaml;
    yaml_event_t event;
    struct arena *arena;
    const char *file;
    const char *bytes;
    size_t len;
    struct anchor anchors[MAX_ANCHORS];
    size_t n_anchors;
    size_t n_nodes;
    struct tenon_error *err;
};

/* Lines count from 0, as in libyaml's marks. */
static const char *origin_at(struct parser *parser, size_t line)
{
    if (!parser->file)
        return COMMAND_LINE;
    return arena_printf(parser->arena, "%s:%zu", parser->file, line + 1);
}

/* What is likely to be wrong on a line that does not parse. */
static const char *advice_for(const struct parser *parser, size_t line)
{
    static const struct {
        const char *seen;
        const char *advice;
    } mistakes[] = {
        {"\t", "; indent with spaces, not tabs"},
        {NO_BREAK_SPACE, "; this line has a no-break space in it"},
        {"```", "; remove the Markdown fences"},
        {"[::", "; put an IPv6 address in quotes"},
        {"\\", "; put text with a backslash in single quotes"},
        {"*", "; put text that begins with * in quotes"},
    };
    const char *at = parser->bytes;
    const char *end = at + parser->len;
    const char *before = at;
    const char *line_end;

    while ((line_end = memchr(at, '\n', (size_t)(end - at))) && line-- > 0) {
        before = at;
        at = line_end + 1;
    }

    size_t len = (size_t)((line_end ? line_end : end) - at);

    for (size_t i = 0; i < COUNT(mistakes); i++) {
        if (memmem(at, len, mistakes[i].seen, strlen(mistakes[i].seen)))
            return mistakes[i].advice;
    }

    /* After a colon it makes the line plain text, and the error comes on the next one. */
    if (memmem(before, (size_t)(at - before), NO_BREAK_SPACE, strlen(NO_BREAK_SPACE)))
        return "; the line before has a no-break space in it";
    return "";
}

static int fail_to_parse(struct parser *parser)
{
    const yaml_parser_t *yaml = &parser->yaml;
    size_t line = yaml->problem_mark.line;

    /* An error in the encoding has an offset and no mark. */
    if (yaml->error == YAML_READER_ERROR) {
        for (size_t i = 0; i < yaml->problem_offset && i < parser->len; i++)
            line += parser->bytes[i] == '\n';
    }

    const char *origin = origin_at(parser, line);

    if (!origin || yaml->error == YAML_MEMORY_ERROR)
        return fail_memory(parser->err);
    if (yaml->error == YAML_READER_ERROR)
        return fail(parser->err, TENON_EINVAL, "%s: %s; save the file as plain text in UTF-8",
                    origin, yaml->problem);
    if (yaml->context && yaml->context_mark.line != line)
        return fail(parser->err, TENON_EINVAL, "%s: not valid YAML: %s, %s from line %zu%s", origin,
                    yaml->problem, yaml->context, yaml->context_mark.line + 1,
                    advice_for(parser, line));
    return fail(parser->err, TENON_EINVAL, "%s: not valid YAML: %s, at column %zu%s", origin,
                yaml->problem, yaml->problem_mark.column + 1, advice_for(parser, line));
}

static int next_event(struct parser *parser)
{
    yaml_event_delete(&parser->event);
    return yaml_parser_parse(&parser->yaml, &parser->event) ? TENON_OK : fail_to_parse(parser);
}

static int refuse(struct parser *parser, const struct node *node, const char *reason)
{
    return fail(parser->err, TENON_EINVAL, "%s: %s", node->origin, reason);
}

static int new_node(struct parser *parser, struct node **out)
{
    struct node *node = arena_alloc(parser->arena, 1, sizeof *node);
    const char *origin = origin_at(parser, parser->event.start_mark.line);

    if (!node || !origin)
        return fail_memory(parser->err);
    if (++parser->n_nodes > MAX_NODES)
        return fail(parser->err, TENON_EINVAL, "%s: more than %d values", origin, MAX_NODES);

    *node = (struct node){.origin = origin, .text = ""};
    *out = node;
    return TENON_OK;
}

static const struct node *find_member(const struct node *map, const char *name)
{
    const struct node *member = map->first;

    while (member && strcmp(member->key->text, name) != 0)
        member = member->next;
    return member;
}

static int add_member(struct parser *parser, struct node *map, struct node *member)
{
    struct node **end = &map->first;

    if (++map->len > MAX_MAP_KEYS)
        return fail(parser->err, TENON_EINVAL, "%s: more than %d keys together", map->origin,
                    MAX_MAP_KEYS);

    while (*end)
        end = &(*end)->next;
    member->next = NULL;
    *end = member;
    return TENON_OK;
}

/* `<<: *defaults` adds the keys that the map does not have. */
static int merge_into(struct parser *parser, struct node *map, const struct node *merged)
{
    const struct node *from = merged->kind == NODE_LIST ? merged->first : merged;

    for (; from; from = from->next) {
        if (from->kind != NODE_MAP)
            return refuse(parser, merged, "<< takes a set of keys, or a list of them");

        for (const struct node *member = from->first; member; member = member->next) {
            struct node *copy;

            if (find_member(map, member->key->text))
                continue;

            int status = new_node(parser, &copy);
            if (status != TENON_OK)
                return status;

            *copy = *member;
            if ((status = add_member(parser, map, copy)) != TENON_OK)
                return status;
        }
    }
    return TENON_OK;
}

static int read_node(struct parser *parser, unsigned depth, struct node **out);

static int read_map(struct parser *parser, unsigned depth, struct node *map)
{
    const struct node *merged = NULL;
    int status;

    map->kind = NODE_MAP;
    while ((status = next_event(parser)) == TENON_OK) {
        struct node *key;
        struct node *value;

        if (parser->event.type == YAML_MAPPING_END_EVENT)
            return merged ? merge_into(parser, map, merged) : TENON_OK;

        if ((status = read_node(parser, depth + 1, &key)) != TENON_OK ||
            (status = next_event(parser)) != TENON_OK ||
            (status = read_node(parser, depth + 1, &value)) != TENON_OK)
            break;
        if (key->kind != NODE_TEXT)
            return refuse(parser, key, "expected a name before the colon");

        bool is_merge = strcmp(key->text, "<<") == 0;
        const struct node *earlier = is_merge ? merged : find_member(map, key->text);

        if (earlier)
            return fail(parser->err, TENON_EINVAL, "%s: duplicate key, already set at %s",
                        key->origin, earlier->key->origin);

        value->key = key;
        if (is_merge)
            merged = value;
        else if ((status = add_member(parser, map, value)) != TENON_OK)
            break;
    }
    return status;
}

static int read_list(struct parser *parser, unsigned depth, struct node *list)
{
    struct node **end = &list->first;
    int status;

    list->kind = NODE_LIST;
    while ((status = next_event(parser)) == TENON_OK &&
           parser->event.type != YAML_SEQUENCE_END_EVENT &&
           (status = read_node(parser, depth + 1, end)) == TENON_OK) {
        end = &(*end)->next;
        list->len++;
    }
    return status;
}

static int read_scalar(struct parser *parser, struct node *node)
{
    static const char *const nulls[] = {"", "~", "null", "Null", "NULL"};
    const yaml_event_t *event = &parser->event;
    const char *tag = (const char *)event->data.scalar.tag;

    if (tag && strncmp(tag, "tag:yaml.org,", strlen("tag:yaml.org,")) != 0)
        return refuse(parser, node,
                      "YAML tags are not read; put text that begins with ! in quotes");

    node->text = arena_copy(parser->arena, event->data.scalar.value, event->data.scalar.length);
    if (!node->text)
        return fail_memory(parser->err);
    if (strlen(node->text) != event->data.scalar.length)
        return refuse(parser, node, "the text holds a NUL");

    node->kind = NODE_TEXT;
    node->is_quoted = !event->data.scalar.plain_implicit;
    for (size_t i = 0; event->data.scalar.plain_implicit && i < COUNT(nulls); i++) {
        if (strcmp(node->text, nulls[i]) == 0)
            node->kind = NODE_EMPTY;
    }
    return TENON_OK;
}

/* Only finished nodes have anchors, so there are no cycles. The copy shares their children. */
static int read_alias(struct parser *parser, struct node *node)
{
    for (size_t i = parser->n_anchors; i-- > 0;) {
        const struct node *target = parser->anchors[i].node;

        if (strcmp(parser->anchors[i].name, (const char *)parser->event.data.alias.anchor) == 0) {
            node->kind = target->kind;
            node->text = target->text;
            node->is_quoted = target->is_quoted;
            node->first = target->first;
            node->len = target->len;
            return TENON_OK;
        }
    }
    return refuse(parser, node,
                  "this alias has no anchor before it; put text that begins with * in quotes");
}

static const yaml_char_t *anchor_of(const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return event->data.scalar.anchor;
    case YAML_SEQUENCE_START_EVENT:
        return event->data.sequence_start.anchor;
    case YAML_MAPPING_START_EVENT:
        return event->data.mapping_start.anchor;
    default:
        return NULL;
    }
}

/* From the current event, to the node's last. */
static int read_node(struct parser *parser, unsigned depth, struct node **out)
{
    const char *anchor = (const char *)anchor_of(&parser->event);
    int status = new_node(parser, out);

    if (status != TENON_OK)
        return status;
    if (depth > MAX_DEPTH)
        return fail(parser->err, TENON_EINVAL, "%s: nested more than %d deep", (*out)->origin,
                    MAX_DEPTH);
    if (anchor && !(anchor = arena_copy(parser->arena, anchor, strlen(anchor))))
        return fail_memory(parser->err);

    if (parser->event.type == YAML_MAPPING_START_EVENT)
        status = read_map(parser, depth, *out);
    else if (parser->event.type == YAML_SEQUENCE_START_EVENT)
        status = read_list(parser, depth, *out);
    else if (parser->event.type == YAML_ALIAS_EVENT)
        status = read_alias(parser, *out);
    else
        status = read_scalar(parser, *out);

    if (status != TENON_OK || !anchor)
        return status;
    if (parser->n_anchors == MAX_ANCHORS)
        return fail(parser->err, TENON_EINVAL, "%s: more than %d anchors", (*out)->origin,
                    MAX_ANCHORS);

    parser->anchors[parser->n_anchors++] = (struct anchor){anchor, *out};
    return TENON_OK;
}

/* Empty documents do not count: people leave a stray "---" at either end. */
static int read_stream(struct parser *parser, struct node **root)
{
    int status = new_node(parser, root);

    while (status == TENON_OK && (status = next_event(parser)) == TENON_OK &&
           parser->event.type != YAML_STREAM_END_EVENT) {
        struct node *node;

        if (parser->event.type != YAML_DOCUMENT_START_EVENT)
            continue;
        if ((status = next_event(parser)) != TENON_OK ||
            (status = read_node(parser, 0, &node)) != TENON_OK || node->kind == NODE_EMPTY)
            continue;
        if ((*root)->kind != NODE_EMPTY)
            return refuse(parser, node, "a second YAML document; remove the --- before it");
        *root = node;
    }
    return status;
}

int document_parse(struct arena *arena, const char *file, const char *bytes, size_t len,
                   struct node **root, struct tenon_error *err)
{
    struct parser parser = {.arena = arena, .file = file, .bytes = bytes, .len = len, .err = err};

    if (!yaml_parser_initialize(&parser.yaml))
        return fail_memory(err);
    yaml_parser_set_input_string(&parser.yaml, (const unsigned char *)bytes, len);

    int status = read_stream(&parser, root);

    yaml_event_delete(&parser.event);
    yaml_parser_delete(&parser.yaml);
    return status;
}
