/* Each function here takes the nodes that it is given, and returns NULL if any of them is NULL or
 * memory runs out. So only the root is checked. */
#include "text/structure.h"

#include "base/array.h"

#include <string.h>

/* A parameter with a reference brings its own copy of the tool's schema. */
enum { MAX_COPIED_BYTES = 16 << 20 };

struct builder {
    const struct markup *markup;
    const struct toolset *tools;
    size_t n_copied_bytes;
    struct tenon_error *err;
    int status;
};

static json_t *with(json_t *list, json_t *node)
{
    if (json_array_append_new(list, node) == 0)
        return list;

    json_decref(list);
    return NULL;
}

static json_t *pair(json_t *first, json_t *second)
{
    return with(with(json_array(), first), second);
}

static json_t *sequence(json_t *list)
{
    return json_pack("{s:o}", "sequence", list);
}

static json_t *choice(json_t *list)
{
    return json_pack("{s:o}", "choice", list);
}

/* A `max` of 0 is no limit. */
static json_t *limit(uint32_t max)
{
    return max > 0 ? json_integer(max) : json_null();
}

static json_t *repeat(json_t *node, int min, uint32_t max)
{
    return json_pack("{s:o, s:i, s:o}", "repeat", node, "min", min, "max", limit(max));
}

static json_t *optional(json_t *node)
{
    return repeat(node, 0, 1);
}

static json_t *literal(const char *text)
{
    return json_pack("{s:s}", "literal", text);
}

static json_t *regex(const char *pattern)
{
    return json_pack("{s:s}", "regex", pattern);
}

static json_t *token(uint32_t id)
{
    return json_pack("{s:I}", "token", (json_int_t)id);
}

/* Adds a piece of the format to a list, with a token for each stand-in. */
static json_t *with_piece(json_t *list, const struct markup *markup, enum call_piece piece)
{
    for (const char *at = markup->pieces[piece]; *at;) {
        size_t len = 0;

        while (at[len] && markup_token(markup, at[len]) == TOKEN_NONE)
            len++;

        list = with(list, len > 0 ? json_pack("{s:s%}", "literal", at, len)
                                  : token(markup_token(markup, *at)));
        at += len > 0 ? len : 1;
    }
    return list;
}

/* Arguments. */

static bool has_reference(const json_t *schema)
{
    const char *key;
    json_t *value;

    for (size_t i = 0; i < json_array_size(schema); i++) {
        if (has_reference(json_array_get(schema, i)))
            return true;
    }

    json_object_foreach ((json_t *)schema, key, value) {
        if (strcmp(key, "$ref") == 0 || has_reference(value))
            return true;
    }
    return false;
}

/* A node for a part of a tool's schema. `until` may be NULL. */
static json_t *schema_node(struct builder *builder, const struct tool *tool, json_t *schema,
                           const char *until)
{
    json_t *root = schema != tool->parameters && has_reference(schema) ? tool->parameters : NULL;

    if (root && builder->status == TENON_OK) {
        builder->n_copied_bytes += json_dumpb(root, NULL, 0, JSON_COMPACT);
        if (builder->n_copied_bytes > MAX_COPIED_BYTES)
            builder->status = fail(builder->err, TENON_ELIMIT,
                                   "each parameter with a `$ref` takes a copy of its tool's "
                                   "schema, and at the tool `%s` those pass %d MiB",
                                   tool->name, MAX_COPIED_BYTES >> 20);
    }

    return json_pack("{s:s*, s:o, s:O*, s:b}", "until", until, "schema", schema, "root", root,
                     "lenient", !tool->is_strict);
}

/* A string is written bare, and any other value as JSON. */
static json_t *xml_value(struct builder *builder, const struct tool *tool, json_t *schema)
{
    if (builder->status != TENON_OK)
        return NULL;

    unsigned types = tool_schema_types(tool, schema);

    if (!json_is_object(schema))
        return json_pack("{s:s}", "until", XML_VALUE_END);
    if (types == TYPE_STRING)
        return schema_node(builder, tool, json_incref(schema), XML_VALUE_END);

    json_t *other = types & TYPE_STRING ? json_pack("{s:[O, {s:o}]}", "allOf", schema, "type",
                                                    tool_type_names(types & ~(unsigned)TYPE_STRING))
                                        : json_incref(schema);
    json_t *node = sequence(pair(schema_node(builder, tool, other, NULL), literal(XML_VALUE_END)));

    if (!(types & TYPE_STRING))
        return node;
    return choice(pair(schema_node(builder, tool, json_incref(schema), XML_VALUE_END), node));
}

static json_t *xml_parameter(json_t *key, json_t *value)
{
    return sequence(
        with(with(with(pair(literal(XML_KEY_START), key), literal(">\n")), value), literal("\n")));
}

static json_t *xml_named_parameter(struct builder *builder, const struct tool *tool,
                                   const char *key, json_t *value)
{
    if (strpbrk(key, ">\n") && builder->status == TENON_OK)
        builder->status = fail(builder->err, TENON_EINVAL,
                               "this model cannot write the parameter `%.100s` of the tool `%s`",
                               key, tool->name);

    return xml_parameter(literal(key), value);
}

/* The names in `required`, as the keys of a new object. */
static json_t *required_set(const json_t *object)
{
    const json_t *list = json_object_get(object, "required");
    json_t *set = json_object();

    for (size_t i = 0; i < json_array_size(list); i++) {
        const char *key = json_string_value(json_array_get(list, i));

        if (key && json_object_set_new(set, key, json_true()) != 0) {
            json_decref(set);
            return NULL;
        }
    }
    return set;
}

/* Parameters are matched one by one, so the grammar never sees a rule about the whole object. */
static void refuse_object_rules(struct builder *builder, const struct tool *tool,
                                const json_t *object)
{
    static const char *const keywords[] = {
        "$ref",
        "allOf",
        "anyOf",
        "oneOf",
        "not",
        "if",
        "enum",
        "const",
        "minProperties",
        "maxProperties",
        "patternProperties",
        "propertyNames",
        "unevaluatedProperties",
        "dependencies",
        "dependentRequired",
        "dependentSchemas",
    };

    for (size_t i = 0; i < COUNT(keywords) && builder->status == TENON_OK; i++) {
        if (json_object_get(object, keywords[i]))
            builder->status = fail(builder->err, TENON_EINVAL,
                                   "the tool `%s` is strict, but this model's form of calls cannot "
                                   "be held to `%s` at the top of its parameters",
                                   tool->name, keywords[i]);
    }
}

/* In the schema's order. Other names are allowed only if it lists none. */
static json_t *xml_arguments(struct builder *builder, const struct tool *tool)
{
    const json_t *object = tool_object_schema(tool);
    json_t *properties = json_object_get(object, "properties");
    json_t *others = json_object_get(object, "additionalProperties");
    json_t *required = required_set(object);
    json_t *list = required ? json_array() : NULL;
    const char *key;
    json_t *schema;

    if (tool->is_strict)
        refuse_object_rules(builder, tool, object);

    json_object_foreach (properties, key, schema) {
        if (json_is_false(schema))
            continue;

        json_t *node = xml_named_parameter(builder, tool, key, xml_value(builder, tool, schema));
        list = with(list, json_object_del(required, key) == 0 ? node : optional(node));
    }

    json_t *other = xml_value(builder, tool, others);

    json_object_foreach (required, key, schema) {
        list = with(list, xml_named_parameter(builder, tool, key, json_incref(other)));
    }
    if (json_is_object(others) || (!properties && !json_is_false(others)))
        list = with(list, repeat(xml_parameter(regex("[^>\\n]+"), json_incref(other)), 0, 0));

    json_decref(other);
    json_decref(required);
    return sequence(with(list, literal(XML_ARGUMENTS_END)));
}

/* Calls. */

/* From a call's name to the end of its arguments. */
static json_t *any_tool(struct builder *builder)
{
    json_t *options = json_array();

    for (size_t i = 0; i < builder->tools->len; i++) {
        const struct tool *tool = &builder->tools->items[i];

        if (tool->is_excluded)
            continue;

        json_t *list = with(json_array(), literal(tool->name));
        json_t *arguments = builder->markup->format->has_xml_arguments
                                ? xml_arguments(builder, tool)
                                : schema_node(builder, tool, json_incref(tool->parameters), NULL);

        list = with(with_piece(list, builder->markup, CALL_AFTER_NAME), arguments);
        options = with(options, sequence(list));
    }
    return choice(options);
}

static json_t *with_call(json_t *list, const struct markup *markup, enum call_piece before,
                         json_t *tools)
{
    list = with(with_piece(list, markup, before), json_incref(tools));

    /* Models that write a list of calls learnt to give each an id. */
    if (markup->pieces[CALL_LIST_NEXT][0])
        list = with(list, regex("(, \"id\": \"[A-Za-z0-9]{1,32}\")?"));
    return with_piece(list, markup, CALL_AFTER_ARGUMENTS);
}

/* All that follows CALL_OPEN: one call, or a list of them. */
static json_t *after_open(struct builder *builder)
{
    const struct markup *markup = builder->markup;
    json_t *tools = any_tool(builder);
    json_t *list = with_call(json_array(), markup, CALL_BEFORE_NAME, tools);
    uint32_t max_calls = builder->tools->max_calls;

    if (markup->pieces[CALL_LIST_NEXT][0] && max_calls != 1) {
        json_t *next = sequence(with_call(json_array(), markup, CALL_LIST_NEXT, tools));

        list = with(list, repeat(next, 0, max_calls > 0 ? max_calls - 1 : 0));
    }

    json_decref(tools);
    return sequence(with_piece(list, markup, CALL_LIST_END));
}

static bool opens_once(const struct builder *builder)
{
    const struct markup *markup = builder->markup;

    return builder->tools->max_calls == 1 || markup->format->is_whole_message ||
           markup->pieces[CALL_LIST_NEXT][0];
}

static json_t *calls_alone(struct builder *builder)
{
    const struct markup *markup = builder->markup;
    json_t *list = json_array();

    if (markup->prelude_token != TOKEN_NONE)
        list = with(list, optional(token(markup->prelude_token)));
    list = with(with_piece(list, markup, CALL_OPEN), after_open(builder));

    if (opens_once(builder))
        return sequence(list);
    if (markup->format->gap)
        list = with(list, optional(literal(markup->format->gap)));
    return repeat(sequence(list), 1, builder->tools->max_calls);
}

static json_t *text_with_calls(struct builder *builder)
{
    const char *open = builder->markup->pieces[CALL_OPEN];
    uint32_t special = markup_token(builder->markup, open[0]);
    json_t *trigger = special != TOKEN_NONE ? json_integer(special) : json_string(open);

    return json_pack("{s:[{s:o, s:o}], s:o}", "free", "trigger", trigger, "then",
                     after_open(builder), "max",
                     limit(opens_once(builder) ? 1 : builder->tools->max_calls));
}

/* Any text that begins neither with white space nor with `start`, which is ASCII. */
static json_t *text_without_start(const char *start)
{
    struct buf pattern = {0};
    size_t len = strlen(start);

    for (size_t i = 0; i < len; i++) {
        buf_printf(&pattern, "(?:[^\\x%02x%s][\\s\\S]*", start[i], i == 0 ? " \\t\\r\\n" : "");
        if (i + 1 < len)
            buf_printf(&pattern, "|\\x%02x", start[i]);
    }
    for (size_t i = 0; i < len; i++)
        buf_append_text(&pattern, ")?");

    json_t *node = pattern.failed ? NULL : regex(buf_text(&pattern));
    buf_free(&pattern);
    return node;
}

static json_t *after_blanks(json_t *node, const char *pattern)
{
    return sequence(pair(regex(pattern), node));
}

static json_t *formatted(const struct answer_shape *shape)
{
    return json_pack("{s:O}", "schema", shape->schema);
}

static json_t *content(struct builder *builder, const struct answer_shape *shape)
{
    const struct markup *markup = builder->markup;

    if (builder->tools->len == 0)
        return formatted(shape);
    if (builder->tools->must_call)
        return calls_alone(builder);
    if (shape->schema)
        return choice(pair(calls_alone(builder), formatted(shape)));
    if (!markup->format->is_whole_message)
        return text_with_calls(builder);

    json_t *text = text_without_start(markup->pieces[CALL_OPEN]);
    return after_blanks(choice(pair(calls_alone(builder), text)), "[ \\t\\r\\n]*");
}

int structure_make(const struct answer_shape *shape, json_t **out, struct tenon_error *err)
{
    struct builder builder = {.markup = shape->markup, .tools = shape->tools, .err = err};
    const char *think_end = shape->markup->think_end;
    json_t *node = content(&builder, shape);

    /* Free text has room for reasoning as it is. */
    if (shape->begins_with_reasoning && !json_object_get(node, "free") &&
        markup_token(shape->markup, think_end[0]) == TOKEN_NONE)
        node =
            sequence(pair(json_pack("{s:s}", "until", think_end), after_blanks(node, "\\n{0,2}")));

    if (!node && builder.status == TENON_OK)
        builder.status = fail_memory(err);
    if (builder.status != TENON_OK)
        json_decref(node);

    *out = builder.status == TENON_OK ? node : NULL;
    return builder.status;
}
