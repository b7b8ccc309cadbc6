/* jinja.c: the way in from source text and JSON, and the way out to text and spans. */
#include "text/jinja/jinja.h"

#include "base/array.h"
#include "base/utf8.h"
#include "text/jinja/eval.h"
#include "text/jinja/unicode.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* The cap on steps grows with the input, so that a runaway template stops soon while a long
 * conversation has room, even in a template that compares each message with every other. */
enum {
    BASE_STEPS = 20 * 1000 * 1000,
    STEPS_PER_VALUE = 20 * 1000,
    STEPS_PER_BYTE = 100,
    MAX_STEPS = 1000 * 1000 * 1000,
};

struct jinja_template {
    struct vm vm; /* frozen; owns the ast */
    struct ast ast;
};

struct compilation {
    const char *source;
    size_t len;
    struct ast *ast;
};

static void compile(struct vm *vm, void *context)
{
    const struct compilation *compilation = context;

    vm->max_steps = MAX_STEPS;
    ast_parse(vm, compilation->source, compilation->len, compilation->ast);
    ast_check(vm, compilation->ast);
    vm_freeze(vm);
}

int jinja_compile(const char *source, size_t len, struct jinja_template **out,
                  struct tenon_error *err)
{
    *out = NULL;
    if (len > JINJA_MAX_SOURCE_BYTES)
        return fail(err, TENON_ELIMIT, "the template is larger than %zu MiB",
                    JINJA_MAX_SOURCE_BYTES >> 20);

    struct jinja_template *template = calloc(1, sizeof *template);
    if (!template)
        return fail_memory(err);

    struct compilation compilation = {.source = source, .len = len, .ast = &template->ast};
    int status = vm_protect(&template->vm, compile, &compilation, err);

    if (status == TENON_OK)
        *out = template;
    else
        jinja_free(template);
    return status;
}

void jinja_free(struct jinja_template *template)
{
    if (template)
        vm_free(&template->vm);
    free(template);
}

bool jinja_has_literal(const struct jinja_template *template, const char *text)
{
    for (size_t i = 0; i < dict_len(template->ast.literals); i++) {
        if (str_is(dict_key_at(template->ast.literals, i), text))
            return true;
    }
    return false;
}

/* A string's byte has its tag above its origin. Strings only ever copy that pair. */
enum { TAG_SHIFT = 2, ORIGIN_MASK = (1 << TAG_SHIFT) - 1 };

_Static_assert((int)ORIGIN_TEMPLATE <= ORIGIN_MASK && JINJA_MAX_TAG << TAG_SHIFT <= UINT8_MAX,
               "an origin and a tag share a byte");

struct rendering {
    const struct ast *ast;
    const struct jinja_input *input;
    struct value marks; /* a dict from address to index */
    uint64_t max_steps;
    struct value text;
};

static struct value address_of(const json_t *json)
{
    return value_int((int64_t)(uintptr_t)json);
}

static enum origin tagged(enum origin origin, uint8_t tag)
{
    return (enum origin)(origin | (unsigned)tag << TAG_SHIFT);
}

static struct value import_string(struct vm *vm, struct rendering *rendering, const char *bytes,
                                  size_t len, enum origin origin)
{
    if (utf8_valid_len(bytes, len) < len)
        vm_raise(vm, "a variable is not valid UTF-8");

    rendering->max_steps += (uint64_t)len * STEPS_PER_BYTE;
    return str_new(vm, bytes, len, origin);
}

static struct value import(struct vm *vm, struct rendering *rendering, json_t *json,
                           struct jinja_mark outer)
{
    struct value index = dict_get(vm, rendering->marks, address_of(json));
    struct jinja_mark mark = {.origin = outer.origin, .tag = outer.tag};
    struct value value = NONE;

    vm_enter(vm);
    rendering->max_steps += STEPS_PER_VALUE;
    if (index.type != VALUE_ABSENT)
        mark = rendering->input->marks[index.integer];

    enum origin origin = tagged(mark.origin, mark.tag);
    if (json_is_object(json)) {
        value = dict_new(vm);
        for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
            const char *key = json_object_iter_key(at);

            dict_set(vm, value, import_string(vm, rendering, key, strlen(key), origin),
                     import(vm, rendering, json_object_iter_value(at), mark));
        }
    } else if (json_is_array(json)) {
        value = LIST_EMPTY;
        for (size_t i = 0; i < json_array_size(json); i++)
            list_push(vm, &value, import(vm, rendering, json_array_get(json, i), mark));
    } else if (json_is_string(json)) {
        const char *text = json_string_value(json);
        size_t from = mark.tag_from;

        ASSERT(from <= json_string_length(json));
        value = import_string(vm, rendering, text + from, json_string_length(json) - from, origin);
        if (from > 0)
            value = str_concat(
                vm, import_string(vm, rendering, text, from, tagged(mark.origin, outer.tag)),
                value);
    } else if (json_is_integer(json)) {
        value = value_int(json_integer_value(json));
    } else if (json_is_real(json)) {
        value = value_float(json_real_value(json));
    } else if (json_is_boolean(json)) {
        value = value_bool(json_is_true(json));
    }

    vm_leave(vm);
    value.origin = mark.origin;
    return value;
}

/* Only the variables that the template names are read. They hide the functions of the same name. */
static struct value import_globals(struct vm *vm, struct rendering *rendering)
{
    const struct jinja_input *input = rendering->input;
    struct value symbols = rendering->ast->symbols;
    struct value scope = scope_new(vm, ABSENT);
    const struct jinja_mark unmarked = {.origin = ORIGIN_USER};

    rendering->marks = dict_new(vm);
    for (size_t i = 0; i < input->n_marks; i++)
        dict_set(vm, rendering->marks, address_of(input->marks[i].value), value_int((int64_t)i));

    for (uint32_t symbol = 0; symbol < dict_len(symbols); symbol++) {
        struct value name = dict_key_at(symbols, symbol);
        json_t *json = json_object_get(input->variables, str_terminated(vm, name));
        const struct builtin *function = builtin_find(global_functions, name);

        if (json)
            scope_set(vm, scope, symbol, import(vm, rendering, json, unmarked));
        else if (function)
            scope_set(vm, scope, symbol, function_bind(vm, function, ABSENT));
    }
    return scope;
}

static void render(struct vm *vm, void *context)
{
    struct rendering *rendering = context;

    vm->max_steps = MAX_STEPS;
    struct value globals = import_globals(vm, rendering);

    /* The lists that were outgrown on the way can go. */
    vm_retain(globals);
    vm_drain(vm, 0);

    vm->n_steps = 0;
    vm->max_steps = rendering->max_steps < MAX_STEPS ? rendering->max_steps : MAX_STEPS;
    eval_body(vm, rendering->ast->body, scope_new(vm, globals), &rendering->text);
}

static bool export_stretches(const uint8_t *origins, size_t len, struct jinja_output *out)
{
    size_t capacity = 0;
    unsigned last_tag = 0;

    for (size_t at = 0; at < len; at++) {
        unsigned tag = origins[at] >> TAG_SHIFT;

        if (tag == 0)
            continue;
        if (tag != last_tag) {
            if (!array_reserve(out->stretches, capacity, out->n_stretches + 1))
                return false;
            out->stretches[out->n_stretches++] =
                (struct jinja_stretch){.start = at, .origin = origins[at] & ORIGIN_MASK};
        }
        out->stretches[out->n_stretches - 1].end = at + 1;
        last_tag = tag;
    }
    return true;
}

static bool export(struct value text, struct jinja_output *out)
{
    const uint8_t *origins = str_origins(text);
    size_t capacity = 0;

    for (size_t end = 1; end <= text.len; end++) {
        enum origin origin = origins[end - 1] & ORIGIN_MASK;

        if (end < text.len && (origins[end] & ORIGIN_MASK) == origin)
            continue;
        if (!array_reserve(out->spans, capacity, out->n_spans + 1))
            return false;
        out->spans[out->n_spans++] = (struct span){.end = end, .origin = origin};
    }

    buf_append(&out->text, str_bytes(text), text.len);
    return !out->text.failed && export_stretches(origins, text.len, out);
}

int jinja_render(const struct jinja_template *template, const struct jinja_input *input,
                 struct jinja_output *out, struct tenon_error *err)
{
    struct vm vm = {0};
    struct rendering rendering = {
        .ast = &template->ast,
        .input = input,
        .max_steps = BASE_STEPS,
        .text = STR_EMPTY,
    };
    int status = vm_protect(&vm, render, &rendering, err);

    *out = (struct jinja_output){0};
    if (status == TENON_OK && !export(rendering.text, out)) {
        jinja_output_free(out);
        status = fail_memory(err);
    }

    vm_free(&vm);
    return status;
}

void jinja_output_truncate(struct jinja_output *output, size_t len)
{
    buf_truncate(&output->text, len);

    while (output->n_spans > 1 && output->spans[output->n_spans - 2].end >= len)
        output->n_spans--;
    if (len == 0)
        output->n_spans = 0;
    if (output->n_spans > 0)
        output->spans[output->n_spans - 1].end = output->text.len;

    while (output->n_stretches > 0 && output->stretches[output->n_stretches - 1].start >= len)
        output->n_stretches--;
    if (output->n_stretches > 0 && output->stretches[output->n_stretches - 1].end > len)
        output->stretches[output->n_stretches - 1].end = len;
}

void jinja_output_trim(struct jinja_output *output)
{
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)output->text.data;
    size_t len = output->text.len;

    for (size_t start = len; start-- > 0;) {
        int32_t c;

        /* This fails inside a character. */
        if (utf8proc_iterate(bytes + start, (utf8proc_ssize_t)(len - start), &c) < 0)
            continue;
        if (!unicode_is_space(c))
            break;
        len = start;
    }
    jinja_output_truncate(output, len);
}

void jinja_output_free(struct jinja_output *output)
{
    buf_free(&output->text);
    free(output->spans);
    free(output->stretches);
    *output = (struct jinja_output){0};
}
