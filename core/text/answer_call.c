/* The half of the parser that reads a call, in any of the formats of tool_format.h. */
#include "text/answer_parser.h"

#include "base/array.h"

#include <stdio.h>
#include <string.h>

static const char *skip_blanks(const char *text)
{
    while (answer_is_blank(*text))
        text++;
    return text;
}

static void expect(struct answer *answer, enum parser_state state, enum call_piece piece)
{
    answer->state = state;
    answer->call.expected = skip_blanks(answer->markup->pieces[piece]);
    buf_truncate(&answer->call.word, 0);
}

/* Whether the byte is white space or the next of the piece. */
static bool read_expected(struct call_parser *call, char byte)
{
    if (answer_is_blank(byte))
        return true;
    if (byte != *call->expected)
        return false;

    call->expected = skip_blanks(call->expected + 1);
    return true;
}

static void append_text(struct answer *answer, const char *text)
{
    answer_append(answer, text, strlen(text));
}

static void append_escaped(struct answer *answer, const char *bytes, size_t len)
{
    static const char letters[] = {
        ['\t'] = 't', ['\n'] = 'n', ['\r'] = 'r', ['"'] = '"', ['\\'] = '\\'};

    for (size_t i = 0; i < len; i++) {
        unsigned char byte = (unsigned char)bytes[i];
        char text[sizeof "\\u0000"] = {bytes[i]};

        if (byte < sizeof letters && letters[byte])
            snprintf(text, sizeof text, "\\%c", letters[byte]);
        else if (byte < ' ')
            snprintf(text, sizeof text, "\\u%04x", byte);
        append_text(answer, text);
    }
}

static void append_string(struct answer *answer, const struct buf *text)
{
    append_text(answer, "\"");
    append_escaped(answer, buf_text(text), text->len);
    append_text(answer, "\"");
}

/* The head. */

void answer_call_begin(struct answer *answer)
{
    struct call_parser *call = &answer->call;

    call->fallback = answer->state;
    buf_truncate(&call->head, 0);
    buf_append(&call->head, answer->held.data, answer->held.len);
    expect(answer, BEFORE_NAME, CALL_BEFORE_NAME);
}

static bool abandon_head(struct answer *answer)
{
    answer->state = answer->call.fallback;
    answer_say(answer, buf_text(&answer->call.head), answer->call.head.len);
    return false;
}

static bool keep_in_head(struct answer *answer, char byte)
{
    buf_append_char(&answer->call.head, byte);
    return true;
}

static bool read_before_name(struct answer *answer, char byte)
{
    if (*answer->call.expected == '\0' && !answer_is_blank(byte)) {
        answer->state = IN_NAME;
        return false;
    }
    return read_expected(&answer->call, byte) ? keep_in_head(answer, byte) : abandon_head(answer);
}

static bool read_name(struct answer *answer, char byte)
{
    struct call_parser *call = &answer->call;

    if (byte != answer->markup->pieces[CALL_AFTER_NAME][0]) {
        if (call->word.len == MAX_TOOL_NAME_BYTES || byte == '\n')
            return abandon_head(answer);
        buf_append_char(&call->word, byte);
        return keep_in_head(answer, byte);
    }

    call->tool = toolset_find(answer->tools, buf_text(&call->word), call->word.len);
    if (!call->tool)
        return abandon_head(answer);
    expect(answer, AFTER_NAME, CALL_AFTER_NAME);
    return false;
}

static void open_arguments(struct answer *answer, enum parser_state state)
{
    struct call_parser *call = &answer->call;

    answer_open_part(answer, PART_CALL, call->tool);
    append_text(answer, "{");
    answer->state = state;
    call->depth = 1;
    call->n_parameters = 0;
}

static bool read_after_name(struct answer *answer, char byte)
{
    if (!read_expected(&answer->call, byte))
        return abandon_head(answer);

    if (*answer->call.expected == '\0' && answer->markup->format->has_xml_arguments)
        open_arguments(answer, BETWEEN_PARAMETERS);
    else if (*answer->call.expected == '\0')
        answer->state = BEFORE_JSON;
    return keep_in_head(answer, byte);
}

static bool read_before_json(struct answer *answer, char byte)
{
    if (byte == '{')
        open_arguments(answer, IN_JSON);
    else if (!answer_is_blank(byte))
        return abandon_head(answer);
    return keep_in_head(answer, byte);
}

/* The arguments. */

static void close_arguments(struct answer *answer)
{
    answer_close_part(answer);
    answer->follows_marker = true;
    expect(answer, AFTER_ARGUMENTS, CALL_AFTER_ARGUMENTS);
}

static bool read_json(struct answer *answer, char byte)
{
    struct call_parser *call = &answer->call;

    answer_append(answer, &byte, 1);
    if (call->is_escaped)
        call->is_escaped = false;
    else if (byte == '"')
        call->in_string = !call->in_string;
    else if (call->in_string)
        call->is_escaped = byte == '\\';
    else if (byte == '{' || byte == '[')
        call->depth++;
    else if ((byte == '}' || byte == ']') && --call->depth == 0)
        close_arguments(answer);
    return true;
}

static bool is_start_of(const struct buf *start, const char *text)
{
    return start->len <= strlen(text) && memcmp(buf_text(start), text, start->len) == 0;
}

/* What is not a tag ends the call, and is text. */
static bool abandon_tag(struct answer *answer, const char *start)
{
    append_text(answer, "}");
    answer_close_part(answer);

    answer->state = IN_TEXT;
    answer_say(answer, start, strlen(start));
    answer_say(answer, buf_text(&answer->call.word), answer->call.word.len);
    return false;
}

static bool read_between_parameters(struct answer *answer, char byte)
{
    struct buf *tag = &answer->call.word;

    if (tag->len == 0 && answer_is_blank(byte))
        return true;

    buf_append_char(tag, byte);
    if (!is_start_of(tag, XML_KEY_START) && !is_start_of(tag, XML_ARGUMENTS_END)) {
        buf_truncate(tag, tag->len - 1);
        return abandon_tag(answer, "");
    }

    if (strcmp(buf_text(tag), XML_KEY_START) == 0) {
        answer->state = IN_KEY;
        buf_truncate(tag, 0);
    } else if (strcmp(buf_text(tag), XML_ARGUMENTS_END) == 0) {
        append_text(answer, "}");
        close_arguments(answer);
    }
    return true;
}

static bool read_key(struct answer *answer, char byte)
{
    struct call_parser *call = &answer->call;

    if (byte == '\n')
        return abandon_tag(answer, XML_KEY_START);
    if (byte != '>') {
        buf_append_char(&call->word, byte);
        return true;
    }

    const json_t *object = tool_object_schema(call->tool);
    const json_t *schema =
        json_object_get(json_object_get(object, "properties"), buf_text(&call->word));
    call->types = tool_schema_types(
        call->tool, schema ? schema : json_object_get(object, "additionalProperties"));

    append_text(answer, call->n_parameters++ > 0 ? ", " : "");
    append_string(answer, &call->word);
    append_text(answer, call->types == TYPE_STRING ? ": \"" : ": ");

    buf_truncate(&call->word, 0);
    answer->state = BEFORE_VALUE;
    return true;
}

static bool read_before_value(struct answer *answer, char byte)
{
    answer->state = IN_VALUE;
    return byte == '\n';
}

/* Templates print past values with Python's words, and models follow them. */
static const char *json_word(const struct buf *text)
{
    static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};

    for (size_t i = 0; i < COUNT(words); i++) {
        if (text->len == strlen(words[i][0]) && is_start_of(text, words[i][0]))
            return words[i][1];
    }
    return NULL;
}

/* It is JSON if it reads as another type that the schema allows, and otherwise a string. */
static void append_value(struct answer *answer, const struct buf *text, unsigned types)
{
    const char *word = types & TYPE_STRING ? NULL : json_word(text);
    const char *source = word ? word : buf_text(text);
    size_t len = word ? strlen(word) : text->len;
    const size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL;
    json_t *value;

    if (jsonx_load(source, len, flags, &value, NULL) == TENON_ENOMEM)
        answer->failed = true;
    else if (value && (tool_value_type(value) & types & ~(unsigned)TYPE_STRING))
        answer_append(answer, source, len);
    else
        append_string(answer, text);
    json_decref(value);
}

/* Only a string can leave before it is whole. */
static void release_value(struct answer *answer, size_t len)
{
    if (answer->call.types == TYPE_STRING)
        append_escaped(answer, answer->held.data, len);
    else
        buf_append(&answer->call.word, answer->held.data, len);
    buf_drop(&answer->held, len);
}

static bool read_value(struct answer *answer, char byte)
{
    struct call_parser *call = &answer->call;

    buf_append_char(&answer->held, byte);
    while (!is_start_of(&answer->held, XML_VALUE_END))
        release_value(answer, 1);
    if (answer->held.len < strlen(XML_VALUE_END))
        return true;

    if (call->types == TYPE_STRING)
        append_text(answer, "\"");
    else
        append_value(answer, &call->word, call->types);

    buf_truncate(&answer->held, 0);
    buf_truncate(&call->word, 0);
    answer->state = BETWEEN_PARAMETERS;
    return true;
}

/* The tail. The call stands, whatever is missing here. */

static bool read_after_arguments(struct answer *answer, char byte)
{
    bool is_list = answer->markup->pieces[CALL_LIST_END][0] != '\0';

    if (*answer->call.expected != '\0' && read_expected(&answer->call, byte))
        return true;

    answer->state = is_list ? IN_LIST : IN_TEXT;
    return false;
}

static bool read_list(struct answer *answer, char byte)
{
    if (answer_is_blank(byte))
        return true;

    if (byte == answer->markup->pieces[CALL_LIST_NEXT][0]) {
        answer->call.fallback = IN_TEXT;
        buf_truncate(&answer->call.head, 0);
        expect(answer, BEFORE_NAME, CALL_LIST_NEXT);
        return false;
    }

    answer->state = IN_TEXT;
    return byte == answer->markup->pieces[CALL_LIST_END][0];
}

bool answer_call_read(struct answer *answer, char byte)
{
    static bool (*const readers[])(struct answer *, char) = {
        [BEFORE_NAME] = read_before_name,
        [IN_NAME] = read_name,
        [AFTER_NAME] = read_after_name,
        [BEFORE_JSON] = read_before_json,
        [IN_JSON] = read_json,
        [BETWEEN_PARAMETERS] = read_between_parameters,
        [IN_KEY] = read_key,
        [BEFORE_VALUE] = read_before_value,
        [IN_VALUE] = read_value,
        [AFTER_ARGUMENTS] = read_after_arguments,
        [IN_LIST] = read_list,
    };

    return readers[answer->state](answer, byte);
}

void answer_call_cut(struct answer *answer)
{
    if (answer->state <= BEFORE_JSON) {
        abandon_head(answer);
    } else if (answer->state == IN_VALUE) {
        release_value(answer, answer->held.len);
        answer_append(answer, buf_text(&answer->call.word), answer->call.word.len);
    }
}
