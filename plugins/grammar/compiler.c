#include "grammar/compiler.h"

#include "grammar/gbnf.h"
#include "grammar/regular/regex.h"

#include <stdlib.h>
#include <string.h>

static const json_t *parse(struct compiler *compiler, const char *text, size_t len)
{
    json_error_t error;

    RESERVE(compiler->syntax->work, compiler->documents, 1);
    json_t *json = json_loadb(text, len, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);

    if (!json)
        REFUSE(compiler, "invalid JSON at line %d, column %d: %s", error.line, error.column,
               error.text);
    compiler->documents.at[compiler->documents.len++] = json;
    return json;
}

static void constrain(struct compiler *compiler, uint32_t node)
{
    if (compiler->has_constraint)
        REFUSE(compiler, "the request already has another constraint");

    compiler->has_constraint = true;
    compiler->root = node;
}

/* Clients that have a field for everything send these for no constraint. */
static bool is_absent(const json_t *value)
{
    return !value || json_is_null(value) || (json_is_string(value) && !json_string_length(value));
}

static void read_schema(struct compiler *compiler, const json_t *value)
{
    struct schema *schema = &compiler->schema;

    if (json_is_string(value))
        value = parse(compiler, json_string_value(value), json_string_length(value));
    constrain(compiler, schema_node(schema, schema_read(schema, value, NULL, false)));
}

static void read_any_object(struct compiler *compiler, const json_t *value)
{
    struct schema *schema = &compiler->schema;

    if (!json_is_false(value))
        constrain(compiler, schema_node(schema, term_types(schema, TYPE_OBJECT)));
}

uint32_t compile_regex(struct compiler *compiler, const json_t *pattern)
{
    uint32_t expr = EXPR_NONE;

    if (!json_is_string(pattern))
        REFUSE(compiler, "a regular expression must be a string");

    const char *problem = regex_parse(compiler->syntax->exprs, json_string_value(pattern),
                                      json_string_length(pattern), 0, &expr);
    if (problem)
        REFUSE(compiler, "%s", problem);
    return node_text(compiler->syntax, expr, SPELLING_RAW);
}

static void read_regex(struct compiler *compiler, const json_t *value)
{
    constrain(compiler, compile_regex(compiler, value));
}

static void read_choice(struct compiler *compiler, const json_t *list)
{
    struct exprs *exprs = compiler->syntax->exprs;
    id_vector texts = {0};

    for (size_t i = 0; json_is_string(json_array_get(list, i)); i++) {
        const json_t *text = json_array_get(list, i);

        PUSH_SCRAP(exprs->work, texts,
                   expr_literal(exprs, json_string_value(text), json_string_length(text)));
    }

    if (texts.len == 0 || texts.len < json_array_size(list))
        REFUSE(compiler, "the choices must be a list of one or more strings");
    constrain(compiler, node_text(compiler->syntax, expr_any_of(exprs, &texts), SPELLING_RAW));
}

static void read_gbnf(struct compiler *compiler, const json_t *text)
{
    if (!json_is_string(text))
        REFUSE(compiler, "a grammar must be a string");
    constrain(compiler, gbnf_read(compiler->syntax, compiler->slices, json_string_value(text),
                                  json_string_length(text)));
}

static void read_structure(struct compiler *compiler, const json_t *value)
{
    constrain(compiler, compile_structure(compiler, value));
}

static void read_response_format(struct compiler *compiler, const json_t *format)
{
    const char *type = json_string_value(json_object_get(format, "type"));
    const json_t *described = json_object_get(format, "json_schema");
    const json_t *schema = json_object_get(is_absent(described) ? format : described, "schema");

    if (type && strcmp(type, "text") == 0)
        return;
    if (!type || (strcmp(type, "json_object") != 0 && strcmp(type, "json_schema") != 0))
        REFUSE(compiler, "its `type` must be text, json_object or json_schema");

    if (!is_absent(schema))
        read_schema(compiler, schema);
    else if (strcmp(type, "json_object") == 0)
        read_any_object(compiler, format);
    else
        REFUSE(compiler, "it needs `json_schema`, with a `schema` in it");
}

typedef void field_reader(struct compiler *compiler, const json_t *value);

static void read_structured_outputs(struct compiler *compiler, const json_t *object)
{
    static const struct {
        const char *name;
        field_reader *read;
    } kinds[] = {
        {"json", read_schema},   {"json_object", read_any_object}, {"regex", read_regex},
        {"choice", read_choice}, {"grammar", read_gbnf},
    };
    const char *name;
    const json_t *value;

    if (!json_is_object(object))
        REFUSE(compiler, "it must be an object");

    json_object_foreach ((json_t *)object, name, value) {
        size_t i = 0;

        while (i < COUNT(kinds) && strcmp(kinds[i].name, name) != 0)
            i++;
        if (i < COUNT(kinds) && !is_absent(value))
            kinds[i].read(compiler, value);
        else if (!is_absent(value) && !json_is_false(value))
            work_fail(compiler->syntax->work, TENON_EUNSUPPORTED, "`%.80s` is not supported", name);
    }
}

/* The two lists are in the same order. */
const char *const compiler_fields[N_FIELDS + 1] = {
    "response_format",    "json_schema", "guided_json", "regex",          "guided_regex",
    "guided_choice",      "grammar",     "ebnf",        "guided_grammar", "structure",
    "structured_outputs",
};

static field_reader *const readers[N_FIELDS] = {
    read_response_format,
    read_schema,
    read_schema,
    read_regex,
    read_regex,
    read_choice,
    read_gbnf,
    read_gbnf,
    read_gbnf,
    read_structure,
    read_structured_outputs,
};

void compiler_run(struct compiler *compiler, const char *const *values)
{
    const char *constraining = NULL;

    schema_init(&compiler->schema, compiler->syntax, compiler->max_indent);

    for (size_t i = 0; i < N_FIELDS; i++) {
        compiler->field = compiler_fields[i];
        const json_t *value = values[i] ? parse(compiler, values[i], strlen(values[i])) : NULL;

        if (!is_absent(value))
            readers[i](compiler, value);
        if (compiler->has_constraint && !constraining)
            constraining = compiler->field;
    }

    compiler->field = constraining;
    if (compiler->has_constraint) {
        schema_finish(&compiler->schema);
        syntax_finish(compiler->syntax, compiler->root);
    }
}

void compiler_clear(struct compiler *compiler)
{
    for (uint32_t i = 0; i < compiler->documents.len; i++)
        json_decref(compiler->documents.at[i]);
    free(compiler->documents.at);
    schema_clear(&compiler->schema);
}
