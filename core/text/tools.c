#include "text/tools.h"

#include "base/array.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* References can loop, and can make a small schema stand for a huge one. */
enum { MAX_SCHEMAS_VISITED = 256, MAX_KEY_BYTES = 256 };

static const struct {
    const char *name;
    enum value_type type;
} type_names[] = {
    {"string", TYPE_STRING},   {"number", TYPE_NUMBER}, {"integer", TYPE_NUMBER},
    {"boolean", TYPE_BOOLEAN}, {"null", TYPE_NULL},     {"array", TYPE_ARRAY},
    {"object", TYPE_OBJECT},
};

void toolset_free(struct toolset *tools)
{
    for (size_t i = 0; i < tools->len; i++) {
        free(tools->items[i].name);
        json_decref(tools->items[i].parameters);
    }

    free(tools->items);
    json_decref(tools->indexes);
    *tools = (struct toolset){0};
}

/* Makes room for the next tool, and files its name. */
static bool reserve_place(struct toolset *tools, const char *name)
{
    if (!tools->indexes)
        tools->indexes = json_object();

    return array_reserve(tools->items, tools->capacity, tools->len + 1) &&
           json_object_set_new_nocheck(tools->indexes, name,
                                       json_integer((json_int_t)tools->len)) == 0;
}

struct tool *toolset_add(struct toolset *tools, const char *name, const json_t *parameters)
{
    struct tool tool = {
        .name = strdup(name),
        .parameters = parameters ? json_copy((json_t *)parameters)
                                 : json_pack("{s:b}", "additionalProperties", false),
    };

    /* Whatever a schema leaves open, arguments are an object. */
    if (!tool.name || json_object_set_new(tool.parameters, "type", json_string("object")) != 0 ||
        !reserve_place(tools, name)) {
        free(tool.name);
        json_decref(tool.parameters);
        return NULL;
    }

    tools->items[tools->len] = tool;
    return &tools->items[tools->len++];
}

struct tool *toolset_find(const struct toolset *tools, const char *name, size_t len)
{
    char key[MAX_TOOL_NAME_BYTES + 1];

    if (len > MAX_TOOL_NAME_BYTES || memchr(name, '\0', len))
        return NULL;

    memcpy(key, name, len);
    key[len] = '\0';

    const json_t *index = json_object_get(tools->indexes, key);
    return index ? &tools->items[json_integer_value(index)] : NULL;
}

bool tool_name_is_plain(const char *name, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        if ((unsigned char)name[i] < ' ' || strchr("\"\\<>[", name[i]))
            return false;
    }
    return len > 0 && len <= MAX_TOOL_NAME_BYTES && name[0] != ' ';
}

/* Takes one character of a reference, in which %20 is a space. */
static char take_char(const char **at)
{
    const char *text = (*at)++;

    if (text[0] != '%' || !isxdigit((uint8_t)text[1]) || !isxdigit((uint8_t)text[2]))
        return text[0];

    *at += 2;
    return (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

/* Takes a reference up to its next slash, where ~1 is a slash and ~0 a tilde. False if the key is
 * too long. */
static bool take_key(const char **at, char key[MAX_KEY_BYTES])
{
    size_t len = 0;

    while (**at != '\0' && **at != '/') {
        char c = take_char(at);

        if (c == '~' && (**at == '0' || **at == '1'))
            c = *(*at)++ == '0' ? '~' : '/';
        if (len + 1 == MAX_KEY_BYTES)
            return false;
        key[len++] = c;
    }

    key[len] = '\0';
    return true;
}

/* Follows a reference such as "#/$defs/point", or gives NULL. */
static const json_t *resolve(const json_t *root, const char *reference)
{
    if (reference[0] != '#')
        return NULL;

    const char *at = reference + 1;
    while (root && *at == '/') {
        char key[MAX_KEY_BYTES];

        at++;
        if (!take_key(&at, key))
            return NULL;

        root = json_is_array(root) ? json_array_get(root, strtoul(key, NULL, 10))
                                   : json_object_get(root, key);
    }
    return *at == '\0' ? root : NULL;
}

const json_t *tool_object_schema(const struct tool *tool)
{
    const char *reference = jsonx_get_text(tool->parameters, "$ref");
    const json_t *target = reference ? resolve(tool->parameters, reference) : NULL;

    return target ? target : tool->parameters;
}

unsigned tool_value_type(const json_t *value)
{
    static const enum value_type types[] = {
        [JSON_OBJECT] = TYPE_OBJECT,  [JSON_ARRAY] = TYPE_ARRAY, [JSON_STRING] = TYPE_STRING,
        [JSON_INTEGER] = TYPE_NUMBER, [JSON_REAL] = TYPE_NUMBER, [JSON_TRUE] = TYPE_BOOLEAN,
        [JSON_FALSE] = TYPE_BOOLEAN,  [JSON_NULL] = TYPE_NULL,
    };

    return value ? types[json_typeof(value)] : TYPE_ANY;
}

static unsigned type_from_name(const json_t *name)
{
    for (size_t i = 0; json_is_string(name) && i < COUNT(type_names); i++) {
        if (strcmp(type_names[i].name, json_string_value(name)) == 0)
            return type_names[i].type;
    }
    return TYPE_ANY;
}

static unsigned types_of_list(const json_t *list, unsigned (*types_of)(const json_t *item))
{
    unsigned types = 0;

    for (size_t i = 0; i < json_array_size(list); i++)
        types |= types_of(json_array_get(list, i));
    return types ? types : TYPE_ANY;
}

static unsigned find_types(const json_t *root, const json_t *schema, size_t *n_visited)
{
    static const char *const unions[] = {"anyOf", "oneOf"};
    const json_t *all = json_object_get(schema, "allOf");
    const char *reference = jsonx_get_text(schema, "$ref");

    if (!json_is_object(schema) || ++*n_visited > MAX_SCHEMAS_VISITED)
        return TYPE_ANY;

    unsigned types = type_from_name(json_object_get(schema, "type")) &
                     types_of_list(json_object_get(schema, "type"), type_from_name) &
                     types_of_list(json_object_get(schema, "enum"), tool_value_type) &
                     tool_value_type(json_object_get(schema, "const"));

    if (reference)
        types &= find_types(root, resolve(root, reference), n_visited);
    for (size_t i = 0; i < json_array_size(all) && *n_visited <= MAX_SCHEMAS_VISITED; i++)
        types &= find_types(root, json_array_get(all, i), n_visited);

    for (size_t u = 0; u < COUNT(unions); u++) {
        const json_t *branches = json_object_get(schema, unions[u]);
        unsigned any = 0;

        for (size_t i = 0; i < json_array_size(branches) && any != TYPE_ANY; i++)
            any |= find_types(root, json_array_get(branches, i), n_visited);
        types &= any ? any : TYPE_ANY;
    }
    return types;
}

unsigned tool_schema_types(const struct tool *tool, const json_t *schema)
{
    size_t n_visited = 0;

    return find_types(tool->parameters, schema, &n_visited);
}

json_t *tool_type_names(unsigned types)
{
    json_t *names = json_array();

    for (size_t i = 0; i < COUNT(type_names); i++) {
        if ((types & type_names[i].type) &&
            json_array_append_new(names, json_string(type_names[i].name)) != 0) {
            json_decref(names);
            return NULL;
        }
    }
    return names;
}
