#include "text/jinja/lexer.h"

#include "base/utf8.h"
#include "text/jinja/unicode.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

static uint32_t count_lines(const char *bytes, size_t len)
{
    uint32_t n_lines = 0;

    for (size_t i = 0; i < len; i++)
        n_lines += bytes[i] == '\n';
    return n_lines;
}

void lexer_init(struct lexer *lexer, struct vm *vm, const char *source, size_t len)
{
    size_t valid_len = utf8_valid_len(source, len);
    size_t bom_len = utf8_bom_len(source, len);

    if (valid_len < len) {
        vm->line = 1 + count_lines(source, valid_len);
        vm_raise(vm, "the template is not valid UTF-8");
    }

    struct value text = str_new(vm, source + bom_len, len - bom_len, ORIGIN_TEMPLATE);
    struct value newline = str_new(vm, "\n", 1, ORIGIN_TEMPLATE);

    text = str_replace(vm, text, str_from(vm, "\r\n"), newline, -1);
    text = str_replace(vm, text, str_from(vm, "\r"), newline, -1);
    if (text.len > 0 && str_bytes(text)[text.len - 1] == '\n')
        text.len--;

    *lexer = (struct lexer){
        .vm = vm,
        .source = text,
        .bytes = str_terminated(vm, text),
        .tag_end = LEXEME_TEXT,
        .line = 1,
    };
}

/* Makes the current place the line of the next lexeme, and of any error. */
static void update_line(struct lexer *lexer)
{
    lexer->line += count_lines(lexer->bytes + lexer->counted, lexer->at - lexer->counted);
    lexer->counted = lexer->at;
    lexer->vm->line = lexer->line;
}

static struct lexeme make(const struct lexer *lexer, enum lexeme_kind kind, struct value value)
{
    return (struct lexeme){.kind = kind, .line = lexer->line, .value = value};
}

static bool take(struct lexer *lexer, const char *text)
{
    if (strncmp(lexer->bytes + lexer->at, text, strlen(text)) != 0)
        return false;
    lexer->at += strlen(text);
    return true;
}

static void skip_while(struct lexer *lexer, bool (*is_wanted)(int32_t))
{
    size_t next = lexer->at;

    while (next < lexer->source.len && is_wanted(str_next(lexer->source, &next)))
        lexer->at = next;
}

static void take_sign(struct lexer *lexer)
{
    lexer->at += lexer->bytes[lexer->at] == '-' || lexer->bytes[lexer->at] == '+';
}

/* Takes the end of a tag, and the white space that goes with it: all after a minus, and one newline
 * after a plain block or comment. */
static bool take_tag_end(struct lexer *lexer, const char *end, bool trims_newline)
{
    size_t start = lexer->at;
    bool minus = take(lexer, "-");
    bool plus = !minus && trims_newline && take(lexer, "+");

    if (!take(lexer, end)) {
        lexer->at = start;
        return false;
    }

    if (minus)
        skip_while(lexer, unicode_is_space);
    else if (trims_newline && !plus)
        take(lexer, "\n");
    return true;
}

/* Takes the whole of {% raw %} or {% endraw %}, or nothing. */
static bool take_raw_tag(struct lexer *lexer, const char *word)
{
    size_t start = lexer->at;

    if (take(lexer, "{%")) {
        take_sign(lexer);
        skip_while(lexer, unicode_is_space);
        if (take(lexer, word)) {
            skip_while(lexer, unicode_is_space);
            if (take_tag_end(lexer, "%}", strcmp(word, "endraw") == 0))
                return true;
        }
    }
    lexer->at = start;
    return false;
}

/* The text from start up to the tag at `tag`, less the white space that the tag removes. */
static struct value text_before_tag(const struct lexer *lexer, size_t start, size_t tag)
{
    struct value text = str_slice(lexer->source, start, tag);

    if (tag == lexer->source.len || lexer->bytes[tag + 2] == '+')
        return text;

    struct value stripped = str_strip(lexer->vm, text, ABSENT, SIDE_RIGHT);
    if (lexer->bytes[tag + 2] == '-')
        return stripped;
    if (lexer->bytes[tag + 1] == '{')
        return text;

    /* A block or a comment takes the indentation before it, if it is first on its line. */
    size_t line = tag;
    while (line > start + stripped.len && lexer->bytes[line - 1] != '\n')
        line--;
    if (line == 0 || lexer->bytes[line - 1] == '\n')
        return str_slice(lexer->source, start, line);
    return text;
}

static struct value read_raw(struct lexer *lexer)
{
    size_t start = lexer->at;

    for (; lexer->at < lexer->source.len; lexer->at++) {
        size_t tag = lexer->at;

        if (take_raw_tag(lexer, "endraw"))
            return text_before_tag(lexer, start, tag);
    }
    vm_raise(lexer->vm, "{%% raw %%} has no {%% endraw %%}");
}

static void skip_comment(struct lexer *lexer)
{
    take_sign(lexer);
    for (; lexer->at < lexer->source.len; lexer->at++) {
        if (take_tag_end(lexer, "#}", true))
            return;
    }
    vm_raise(lexer->vm, "a comment is not closed");
}

static bool at_tag(const struct lexer *lexer)
{
    const char *at = lexer->bytes + lexer->at;

    return at[0] == '{' && (at[1] == '{' || at[1] == '%' || at[1] == '#');
}

static struct lexeme next_outside_tag(struct lexer *lexer)
{
    for (;;) {
        size_t start = lexer->at;

        update_line(lexer);
        if (start == lexer->source.len)
            return make(lexer, LEXEME_END_OF_SOURCE, STR_EMPTY);

        if (!at_tag(lexer)) {
            while (lexer->at < lexer->source.len && !at_tag(lexer))
                lexer->at++;
            return make(lexer, LEXEME_TEXT, text_before_tag(lexer, start, lexer->at));
        }

        if (take_raw_tag(lexer, "raw"))
            return make(lexer, LEXEME_TEXT, read_raw(lexer));
        if (take(lexer, "{#")) {
            skip_comment(lexer);
            continue;
        }

        bool is_block = lexer->bytes[start + 1] == '%';
        lexer->at += 2;
        take_sign(lexer);
        lexer->tag_end = is_block ? LEXEME_BLOCK_END : LEXEME_PRINT_END;
        return make(lexer, is_block ? LEXEME_BLOCK_BEGIN : LEXEME_PRINT_BEGIN,
                    str_slice(lexer->source, start, lexer->at));
    }
}

static int digit_value(char c)
{
    if (!isxdigit((unsigned char)c))
        return 16;
    return isdigit((unsigned char)c) ? c - '0' : tolower((unsigned char)c) - 'a' + 10;
}

static int32_t read_code(struct lexer *lexer, int base, int min_digits, int max_digits)
{
    int64_t code = 0;
    int n_digits = 0;

    for (; n_digits < max_digits && digit_value(lexer->bytes[lexer->at]) < base; n_digits++)
        code = code * base + digit_value(lexer->bytes[lexer->at++]);

    if (n_digits < min_digits || code > 0x10FFFF)
        vm_raise(lexer->vm, "a string has a broken escape");
    return (int32_t)code;
}

/* Reads what follows a backslash. If Python knows no such escape, the backslash stands. */
static int32_t read_escape(struct lexer *lexer)
{
    static const char letters[] = "abfnrtv\\'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
    const char *letter = memchr(letters, lexer->bytes[lexer->at], sizeof letters - 1);

    if (letter) {
        lexer->at++;
        return meanings[letter - letters];
    }
    if (digit_value(lexer->bytes[lexer->at]) < 8)
        return read_code(lexer, 8, 1, 3);
    if (take(lexer, "x"))
        return read_code(lexer, 16, 2, 2);
    if (take(lexer, "u"))
        return read_code(lexer, 16, 4, 4);
    if (take(lexer, "U"))
        return read_code(lexer, 16, 8, 8);
    if (take(lexer, "N"))
        vm_raise(lexer->vm, "the escape \\N is not supported");
    return '\\';
}

static struct value read_string(struct lexer *lexer)
{
    const char quote[] = {lexer->bytes[lexer->at++], '\0'};
    struct value string = STR_EMPTY;

    while (!take(lexer, quote)) {
        if (lexer->at == lexer->source.len)
            vm_raise(lexer->vm, "a string is not closed");
        if (take(lexer, "\\\n"))
            continue;

        int32_t c = take(lexer, "\\") ? read_escape(lexer) : str_next(lexer->source, &lexer->at);
        str_append_char(lexer->vm, &string, c, ORIGIN_TEMPLATE);
    }
    return string;
}

/* Appends digits, without the single underscores that may separate them. */
static void read_digits(struct lexer *lexer, int base, struct value *digits)
{
    for (;;) {
        size_t at = lexer->at + (lexer->bytes[lexer->at] == '_');

        if (digit_value(lexer->bytes[at]) >= base)
            return;
        str_append_char(lexer->vm, digits, lexer->bytes[at], ORIGIN_TEMPLATE);
        lexer->at = at + 1;
    }
}

/* Appends one of `marks`, maybe a sign, and digits, if that is what comes next. */
static bool read_float_part(struct lexer *lexer, const char *marks, struct value *digits)
{
    const char *at = lexer->bytes + lexer->at;

    if (*at == '\0' || !strchr(marks, *at))
        return false;

    size_t len = *at != '.' && (at[1] == '+' || at[1] == '-') ? 2 : 1;
    if (digit_value(at[len]) >= 10)
        return false;

    str_append_bytes(lexer->vm, digits, at, len, ORIGIN_TEMPLATE);
    lexer->at += len;
    read_digits(lexer, 10, digits);
    return true;
}

static struct value read_number(struct lexer *lexer)
{
    const char *start = lexer->bytes + lexer->at;
    int prefix = start[0] == '0' ? tolower((unsigned char)start[1]) : 0;
    int base = prefix == 'x' ? 16 : prefix == 'o' ? 8 : prefix == 'b' ? 2 : 10;
    struct value digits = STR_EMPTY;
    bool is_float = false;

    lexer->at += base == 10 ? 0 : 2;
    read_digits(lexer, base, &digits);

    /* In `pairs.0.1` the numbers are two indexes. */
    if (base == 10 && start[-1] != '.') {
        is_float = read_float_part(lexer, ".", &digits);
        is_float |= read_float_part(lexer, "eE", &digits);
    }

    const char *text = str_terminated(lexer->vm, digits);
    errno = 0;
    struct value number =
        is_float ? value_float(strtod(text, NULL)) : value_int(strtoll(text, NULL, base));

    if (!is_float && errno == ERANGE)
        vm_raise_as(lexer->vm, TENON_ELIMIT, "an integer needs more than 64 bits");
    if (digits.len == 0 || (!is_float && base == 10 && *text == '0' && number.integer != 0))
        vm_raise(lexer->vm, "a number is malformed");

    number.origin = ORIGIN_TEMPLATE;
    return number;
}

static void read_punctuation(struct lexer *lexer)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">=", NULL};
    size_t start = lexer->at;

    for (const char *const *pair = pairs; *pair; pair++) {
        if (take(lexer, *pair))
            return;
    }

    /* The parser refuses what is not an operator, and brackets that do not match. */
    int32_t c = str_next(lexer->source, &lexer->at);
    if (c == '(' || c == '[' || c == '{')
        lexer->n_open_brackets++;
    else if ((c == ')' || c == ']' || c == '}') && lexer->n_open_brackets-- == 0)
        vm_raise(lexer->vm, "unexpected '%c'", lexer->bytes[start]);
}

static struct lexeme next_inside_tag(struct lexer *lexer)
{
    enum lexeme_kind kind = lexer->tag_end;
    const char *end = kind == LEXEME_BLOCK_END ? "%}" : "}}";

    skip_while(lexer, unicode_is_space);
    update_line(lexer);

    size_t start = lexer->at;
    if (start == lexer->source.len)
        return make(lexer, LEXEME_END_OF_SOURCE, STR_EMPTY);

    if (lexer->n_open_brackets == 0 && take_tag_end(lexer, end, kind == LEXEME_BLOCK_END)) {
        lexer->tag_end = LEXEME_TEXT;
        return make(lexer, kind, str_from(lexer->vm, end));
    }

    if (lexer->bytes[start] == '\'' || lexer->bytes[start] == '"')
        return make(lexer, LEXEME_STRING, read_string(lexer));
    if (digit_value(lexer->bytes[start]) < 10)
        return make(lexer, LEXEME_NUMBER, read_number(lexer));

    skip_while(lexer, unicode_is_word);
    kind = lexer->at > start ? LEXEME_NAME : LEXEME_PUNCTUATION;
    if (kind == LEXEME_PUNCTUATION)
        read_punctuation(lexer);
    return make(lexer, kind, str_slice(lexer->source, start, lexer->at));
}

struct lexeme lexer_next(struct lexer *lexer)
{
    return lexer->tag_end == LEXEME_TEXT ? next_outside_tag(lexer) : next_inside_tag(lexer);
}
