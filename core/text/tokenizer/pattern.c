#include "text/tokenizer/pattern.h"

#include "base/buf.h"

#include <stdlib.h>
#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

/* Unicode's White_Space, and all else. PCRE2's own \s also takes U+180E. */
#define SPACES                                                                                     \
    "\\t-\\r \\x{85}\\x{A0}\\x{1680}\\x{2000}-\\x{200A}\\x{2028}\\x{2029}\\x{202F}\\x{205F}"       \
    "\\x{3000}"
#define NON_SPACES                                                                                 \
    "\\x{0}-\\x{8}\\x{E}-\\x{1F}!-\\x{84}\\x{86}-\\x{9F}\\x{A1}-\\x{167F}\\x{1681}-\\x{1FFF}"      \
    "\\x{200B}-\\x{2027}\\x{202A}-\\x{202E}\\x{2030}-\\x{205E}\\x{2060}-\\x{2FFF}"                 \
    "\\x{3001}-\\x{10FFFF}"

enum {
    MAX_SOURCE_BYTES = 1 << 16,

    /* Address space for a JIT stack. Only the pages that a match touches are ever backed. */
    MIN_STACK_BYTES = 1 << 16,
    MAX_STACK_BYTES = 1 << 28,

    /* A match may backtrack over all of its text several times, but not without end. */
    BASE_STEPS = 1 << 20,
    STEPS_PER_BYTE = 32,
};

struct pattern {
    pcre2_code *code;
    bool jit;
};

struct matcher {
    pcre2_match_data *data;
    pcre2_match_context *context;
    pcre2_jit_stack *stack; /* NULL until a match outgrows the default */
};

/* The scanners below read source that ends in NUL. */

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Appends PCRE2's form of the escape at `at`, and returns its length, or 0 if there is none. */
static size_t translate_escape(struct buf *out, const char *at, bool in_class)
{
    char letter = at[1];

    if (letter == '\0' || strchr("bBhHwWQEKGRXC", letter))
        return 0;

    if (letter == 's') {
        buf_append_text(out, in_class ? SPACES : "[" SPACES "]");
    } else if (letter == 'S') {
        buf_append_text(out, in_class ? NON_SPACES : "[^" SPACES "]");
    } else if (letter == 'v') {
        buf_append_text(out, "\\x{B}");
    } else if (letter == 'u' && strspn(at + 2, "0123456789abcdefABCDEF") >= 4) {
        buf_printf(out, "\\x{%.4s}", at + 2);
        return strlen("\\u0000");
    } else if (strchr("pPx", letter) && at[2] == '{') {
        size_t name_len = strcspn(at + 3, "}");

        /* A bare script name would also take the characters that scripts share. */
        bool script = letter != 'x' && name_len > 2;

        if (at[3 + name_len] != '}')
            return 0;
        buf_printf(out, "\\%c{%s%.*s}", letter, script ? "sc:" : "", (int)name_len, at + 3);
        return name_len + strlen("\\p{}");
    } else {
        buf_append(out, at, 2);
    }
    return 2;
}

/* Nested and intersected classes, {,n}, a repeated {n,m}, and flags other than i. */
static bool reads_differently(const char *at, bool in_class)
{
    if (in_class)
        return at[0] == '[' || starts_with(at, "&&");
    if (starts_with(at, "(?"))
        return strcspn(at + 2, "mx") < strspn(at + 2, "imx-");
    return starts_with(at, "{,") || starts_with(at, "}+") || starts_with(at, "(*");
}

static int translate(const struct buf *source, struct buf *out, struct tenon_error *err)
{
    const char *at = buf_text(source);
    const char *end = at + source->len;
    bool in_class = false;

    while (at < end) {
        size_t len = 1;

        if (*at == '\\') {
            len = translate_escape(out, at, in_class);
        } else if (reads_differently(at, in_class)) {
            len = 0;
        } else {
            in_class = *at == '[' || (in_class && *at != ']');
            buf_append_char(out, *at);
        }

        if (len == 0)
            return fail(err, TENON_EUNSUPPORTED,
                        "the pattern \"%.200s\" has syntax that is not supported, at \"%.8s\"",
                        source->data, at);
        at += len;
    }
    return out->failed ? fail_memory(err) : TENON_OK;
}

static int compile(struct pattern *pattern, const struct buf *text, uint32_t options,
                   const char *source, struct tenon_error *err)
{
    pcre2_compile_context *context = pcre2_compile_context_create(NULL);
    PCRE2_UCHAR message[128];
    PCRE2_SIZE offset;
    int code;

    if (!context)
        return fail_memory(err);

    pcre2_set_newline(context, PCRE2_NEWLINE_LF);
    pattern->code = pcre2_compile((PCRE2_SPTR)buf_text(text), text->len, PCRE2_UTF | options, &code,
                                  &offset, context);
    pcre2_compile_context_free(context);

    if (!pattern->code) {
        if (code == PCRE2_ERROR_HEAP_FAILED)
            return fail_memory(err);
        pcre2_get_error_message(code, message, sizeof message);
        return fail(err, TENON_EINVAL, "the pattern \"%.200s\" is not valid: %s", source, message);
    }

    /* Where executable memory is forbidden, the interpreter gives the same matches. */
    pattern->jit = pcre2_jit_compile(pattern->code, PCRE2_JIT_COMPLETE) == 0;
    return TENON_OK;
}

int pattern_new(const char *source, size_t len, bool literal, struct pattern **out,
                struct tenon_error *err)
{
    struct buf text = {0};
    struct buf translated = {0};
    int status;

    *out = NULL;
    if (len > MAX_SOURCE_BYTES)
        return fail(err, TENON_ELIMIT, "a pattern has %zu bytes, and the limit is %d", len,
                    MAX_SOURCE_BYTES);

    struct pattern *pattern = calloc(1, sizeof *pattern);
    buf_append(&text, source, len);

    if (!pattern || text.failed)
        status = fail_memory(err);
    else if (literal)
        status = compile(pattern, &text, PCRE2_LITERAL, buf_text(&text), err);
    else if ((status = translate(&text, &translated, err)) == TENON_OK)
        status = compile(pattern, &translated, PCRE2_UCP | PCRE2_MULTILINE, buf_text(&text), err);

    if (status == TENON_OK)
        *out = pattern;
    else
        pattern_free(pattern);

    buf_free(&text);
    buf_free(&translated);
    return status;
}

void pattern_free(struct pattern *pattern)
{
    if (pattern)
        pcre2_code_free(pattern->code);
    free(pattern);
}

struct matcher *matcher_new(void)
{
    struct matcher *matcher = calloc(1, sizeof *matcher);

    if (matcher && (matcher->data = pcre2_match_data_create(1, NULL)) &&
        (matcher->context = pcre2_match_context_create(NULL)))
        return matcher;

    matcher_free(matcher);
    return NULL;
}

void matcher_free(struct matcher *matcher)
{
    if (!matcher)
        return;

    pcre2_match_data_free(matcher->data);
    pcre2_match_context_free(matcher->context);
    pcre2_jit_stack_free(matcher->stack);
    free(matcher);
}

static int run(const struct pattern_search *search, struct matcher *matcher, size_t from)
{
    const pcre2_code *code = search->pattern->code;
    PCRE2_SPTR text = (PCRE2_SPTR)search->text;
    uint64_t steps = BASE_STEPS + (uint64_t)STEPS_PER_BYTE * search->len;

    pcre2_set_match_limit(matcher->context, steps < UINT32_MAX ? (uint32_t)steps : UINT32_MAX);

    /* Checking the UTF-8 for every match would take quadratic time. */
    if (!search->pattern->jit)
        return pcre2_match(code, text, search->len, from, PCRE2_NO_UTF_CHECK, matcher->data,
                           matcher->context);
    return pcre2_jit_match(code, text, search->len, from, 0, matcher->data, matcher->context);
}

static int match_from(struct pattern_search *search, struct matcher *matcher, size_t from,
                      struct tenon_error *err)
{
    int result = run(search, matcher, from);

    if (result == PCRE2_ERROR_JIT_STACKLIMIT && !matcher->stack) {
        if (!(matcher->stack = pcre2_jit_stack_create(MIN_STACK_BYTES, MAX_STACK_BYTES, NULL)))
            return fail_memory(err);
        pcre2_jit_stack_assign(matcher->context, NULL, matcher->stack);
        result = run(search, matcher, from);
    }

    search->found = result >= 0;
    if (search->found) {
        const PCRE2_SIZE *bounds = pcre2_get_ovector_pointer(matcher->data);

        search->start = bounds[0];
        search->end = bounds[1];
    } else if (result == PCRE2_ERROR_NOMEMORY) {
        return fail_memory(err);
    } else if (result != PCRE2_ERROR_NOMATCH) {
        PCRE2_UCHAR message[128];

        pcre2_get_error_message(result, message, sizeof message);
        return fail(err, TENON_ELIMIT, "the tokenizer's pattern cannot split this text: %s",
                    message);
    }
    return TENON_OK;
}

int pattern_next(struct pattern_search *search, struct matcher *matcher, struct tenon_error *err)
{
    bool after_match = search->found;
    size_t from = search->end;

    if (after_match && from == search->len) {
        search->found = false;
        return TENON_OK;
    }

    int status = match_from(search, matcher, from, err);
    if (status != TENON_OK || !search->found || !after_match || search->end > from)
        return status;

    do
        from++;
    while (from < search->len && (search->text[from] & 0xC0) == 0x80);
    return match_from(search, matcher, from, err);
}
