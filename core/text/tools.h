/* tools.h: the tools that a request offers, and which of them the model may or must call. */
#ifndef TEXT_TOOLS_H
#define TEXT_TOOLS_H

#include "base/json.h"

enum { MAX_TOOLS = 2048, MAX_TOOL_NAME_BYTES = 256 };

/* It owns its name and its schema. */
struct tool {
    char *name;         /* as the model writes it */
    json_t *parameters; /* the schema of an object */
    bool is_strict;     /* a schema that cannot be enforced in full is an error */
    bool is_excluded;   /* it is in the prompt, but may not be called now */

    /* For wire formats that have such tools. */
    size_t namespace_len; /* the name begins with its namespace... */
    size_t own_name_at;   /* ...and ends with its own */
    bool takes_text;      /* its one parameter is `input`, which the client gets by itself */
};

/* A zeroed one is empty. */
struct toolset {
    struct tool *items;
    size_t len;
    size_t capacity;
    json_t *indexes; /* from name to place among the items */
    bool must_call;
    uint32_t max_calls; /* in one answer; 0 is any number */
};

void toolset_free(struct toolset *tools);

/* Copies the name and the schema, which is NULL for no parameters. NULL if memory runs out. */
struct tool *toolset_add(struct toolset *tools, const char *name, const json_t *parameters);

/* Or NULL. */
struct tool *toolset_find(const struct toolset *tools, const char *name, size_t len);

/* Whether a name can be written as it is in every tool format. */
bool tool_name_is_plain(const char *name, size_t len);

/* The schema that lists a tool's parameters, which may be behind a reference. */
const json_t *tool_object_schema(const struct tool *tool);

enum value_type {
    TYPE_STRING = 1 << 0,
    TYPE_NUMBER = 1 << 1,
    TYPE_BOOLEAN = 1 << 2,
    TYPE_NULL = 1 << 3,
    TYPE_ARRAY = 1 << 4,
    TYPE_OBJECT = 1 << 5,
    TYPE_ANY = (1 << 6) - 1,
};

unsigned tool_value_type(const json_t *value);

/* The types that a part of the tool's schema allows. NULL allows any. */
unsigned tool_schema_types(const struct tool *tool, const json_t *schema);

/* Their names in JSON Schema, as a new list. */
json_t *tool_type_names(unsigned types);

#endif
