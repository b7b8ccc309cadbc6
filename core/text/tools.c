#include "text/tools.h"

#include "base/array.h"

#include <stdio.h>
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
    *tools = (struct toolset){0};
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
        !array_reserve(tools->items, tools->capacity, tools->len + 1)) {
        free(tool.name);
        json_decref(tool.parameters);
        return NULL;
    }

    tools->items[tools->len] = tool;
    return &tools->items[tools->len++];
}

struct tool *toolset_find(const struct toolset *tools, const char *name, size_t len)
{
    for (size_t i = 0; i < tools->len; i++) {
        if (strlen(tools->items[i].name) == len && memcmp(tools->items[i].name, name, len) == 0)
            return &tools->items[i];
    }
    return NULL;
}

bool tool_name_is_plain(const char *name, size_t len)
{
    for (size_t i = 0; i < len; i++) {
        if ((unsigned char)name[i] < ' ' || strchr("\"\\<>[", name[i]))
            return false;
    }
    return len > 0 && len <= MAX_TOOL_NAME_BYTES && name[0] != ' ';
}

/* Follows a reference such as "#/$defs/point", or gives NULL. */
static const json_t *resolve(const json_t *root, const char *reference)
{
    if (reference[0] != '#')
        return NULL;

    const char *at = reference + 1;
    while (root && *at == '/') {
        size_t len = strcspn(++at, "/");
        char key[MAX_KEY_BYTES];

        snprintf(key, sizeof key, "%.*s", (int)len, at);
        root = json_is_array(root) ? json_array_get(root, strtoul(key, NULL, 10))
                                   : json_object_get(root, key);
        at += len;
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
