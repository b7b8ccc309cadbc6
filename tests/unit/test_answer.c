#include "base/array.h"
#include "base/utf8.h"
#include "random.h"
#include "text/answer_reader.h"
#include "unit.h"

#include <stdio.h>

/* A call in each format, written out by itself: NAME, then ARGUMENTS. */
static const struct style {
    const char *open;
    const char *middle;
    const char *close;
    const char *next; /* in place of close and open, between two calls */
} styles[] = {
    {"<tool_call>\n{\"name\": \"", "\", \"arguments\": ", "}\n</tool_call>",
     "}</tool_call>\n<tool_call>{ \"name\":\""},
    {"<tool_call>\n<function=", ">\n", "\n</tool_call>", "\n</tool_call>\n<tool_call>\n<function="},
    {"[TOOL_CALLS][{\"name\": \"", "\", \"arguments\": ", "}]", "}, {\"name\": \""},
    {"[TOOL_CALLS]", "[ARGS]", "", "[TOOL_CALLS]"},
    {"{\"name\": \"", "\", \"parameters\": ", "}", NULL},
};

enum { HERMES, XML, MISTRAL_LIST, MISTRAL, LLAMA, FIRST_SPECIAL_TOKEN = 100000 };

/* Each is nearly a marker, or is awkward in JSON. None begins or ends with white space. */
static const char *const words[] = {
    "a",  "b c", "𠜎", "龘", "<", "</think",  "<tool_", "[TOOL",       "x\ny",
    "\"", "\\",  "}",  "{",  "]", "a\t\x01z", "<think", "</parameter", "a\n</param",
};

static const struct think_markers think = {"<think>", "</think>"};

struct rig {
    uint64_t seed;
    const struct style *style;
    struct markup markup;
    struct toolset tools;
    struct buf output;   /* with stand-ins */
    struct buf expected; /* as describe() writes it */
};

static void rig_init(struct rig *rig, size_t style, bool has_special_markers, uint64_t seed)
{
    static const char schema[] =
        "{\"properties\": {\"s\": {\"type\": \"string\"}, \"n\": {\"type\": \"integer\"},"
        " \"l\": {\"$ref\": \"#/$defs/l\"}, \"o\": {\"type\": [\"string\", \"null\"]},"
        " \"b\": {\"type\": \"boolean\"}}, \"$defs\": {\"l\": {\"type\": \"array\"}}}";
    json_t *parameters = json_loads(schema, 0, NULL);
    struct buf probe = {0};

    *rig = (struct rig){.seed = seed, .style = &styles[style]};
    assert_non_null(toolset_add(&rig->tools, "get", parameters));
    assert_non_null(toolset_add(&rig->tools, "get_all", parameters));
    json_decref(parameters);

    buf_printf(&probe, "%s" PROBE_TOOL "%s", rig->style->open, rig->style->middle);
    const struct tool_format *format = tool_format_recognize(probe.data);
    assert_non_null(format);
    buf_free(&probe);

    markup_init(&rig->markup, format, &think);
    const char *markers[] = {think.start, think.end, format->markers[0], format->markers[1]};
    for (size_t i = 0; has_special_markers && i < COUNT(markers) && markers[i]; i++)
        markup_set_special(&rig->markup, markers[i], FIRST_SPECIAL_TOKEN + (uint32_t)i);
}

static void rig_clear(struct rig *rig)
{
    toolset_free(&rig->tools);
    buf_free(&rig->output);
    buf_free(&rig->expected);
}

static void write_markup(struct rig *rig, const char *text)
{
    const struct tool_format *format = rig->markup.format;
    const char *markers[] = {think.start, think.end, format->markers[0], format->markers[1]};

    while (*text) {
        size_t i = 0;

        while (i < rig->markup.n_special_tokens &&
               strncmp(text, markers[i], strlen(markers[i])) != 0)
            i++;

        bool is_marker = i < rig->markup.n_special_tokens;
        buf_append_char(&rig->output, is_marker ? (char)(FIRST_STAND_IN + i) : *text);
        text += is_marker ? strlen(markers[i]) : 1;
    }
}

static void append_words(struct buf *out, uint64_t *seed)
{
    for (uint32_t n = 1 + random_below(seed, 5); n > 0; n--)
        buf_append_text(out, words[random_below(seed, COUNT(words))]);
}

static void write_prose(struct rig *rig, const char *label)
{
    size_t start = rig->output.len;

    append_words(&rig->output, &rig->seed);
    buf_printf(&rig->expected, "(%s)%s", label, rig->output.data + start);
}

static void write_arguments(struct rig *rig)
{
    struct buf text = {0};

    buf_append_text(&text, "\t ");
    append_words(&text, &rig->seed);
    buf_append_text(&text, "\n\n");

    json_t *arguments = json_pack("{s:s, s:i, s:[s]}", "s", text.data, "n", -7, "l", "]}");
    char *dumped = json_dumps(arguments, 0);

    if (rig->style == &styles[XML])
        buf_printf(&rig->output,
                   "<parameter=s>\n%s\n</parameter>\n<parameter=n>\n-7\n</parameter>\n"
                   "<parameter=l>\n[\"]}\"]\n</parameter>\n</function>",
                   text.data);
    else
        buf_append_text(&rig->output, dumped);
    buf_append_text(&rig->expected, dumped);

    free(dumped);
    json_decref(arguments);
    buf_free(&text);
}

static void write_answer(struct rig *rig)
{
    bool is_bare = !rig->style->next;
    uint32_t n_calls = random_below(&rig->seed, is_bare ? 2 : 4);

    if (random_below(&rig->seed, 2)) {
        write_markup(rig, "<think>\n");
        write_prose(rig, "reasoning");
        write_markup(rig, "\n</think>\n\n");
    }

    if (n_calls == 0 || (!is_bare && random_below(&rig->seed, 2))) {
        write_prose(rig, "text");
        write_markup(rig, n_calls > 0 ? "\n\n" : "");
    }

    for (uint32_t i = 0; i < n_calls; i++) {
        const char *name = rig->tools.items[random_below(&rig->seed, 2)].name;

        write_markup(rig, i == 0 ? rig->style->open : rig->style->next);
        write_markup(rig, name);
        write_markup(rig, rig->style->middle);
        buf_printf(&rig->expected, "(%s)", name);
        write_arguments(rig);
    }
    write_markup(rig, n_calls > 0 ? rig->style->close : "");
}

/* Pieces of calls in any order. */
static void write_nonsense(struct rig *rig)
{
    const struct style *style = rig->style;
    const char *pieces[] = {
        style->open,
        style->open,
        "get",
        "get",
        style->middle,
        "{",
        "}",
        style->close,
        "<think>",
        "</think>",
        "\n",
        "<parameter=s>",
        "<parameter=n>",
        "\n</parameter>",
        "</function>",
        "\"",
        "𠜎",
        " ",
        ",",
    };

    if (random_below(&rig->seed, 2)) {
        write_markup(rig, style->open);
        write_markup(rig, "get");
        write_markup(rig, style->middle);
    }
    for (uint32_t n = random_below(&rig->seed, 20); n > 0; n--)
        write_markup(rig, pieces[random_below(&rig->seed, COUNT(pieces))]);
}

static void describe(struct answer *answer, struct buf *out, bool *is_open)
{
    struct answer_event event;

    while (answer_next_event(answer, &event)) {
        const char *label = event.part->kind == PART_TEXT ? "text" : "reasoning";

        assert_true(event.begins != *is_open);
        assert_int_equal(utf8_valid_len(event.text, event.len), event.len);
        *is_open = !event.ends;

        if (event.begins)
            buf_printf(out, "(%s)", event.part->tool ? event.part->tool->name : label);
        buf_append(out, event.text, event.len);
    }
}

static void parse_whole(struct rig *rig, enum answer_start start, struct buf *out)
{
    struct answer *answer = answer_new(&rig->markup, &rig->tools, start);
    bool is_open = false;

    answer_feed(answer, buf_text(&rig->output), rig->output.len);
    answer_end(answer);
    describe(answer, out, &is_open);
    assert_false(is_open);
    answer_free(answer);
}

/* Adds the next few bytes to the vocabulary as a token, with no regard for characters. */
static uint32_t cut_token(struct rig *rig, struct vocabulary *vocabulary, size_t *at)
{
    const char *start = rig->output.data + *at;
    uint32_t special = markup_token(&rig->markup, *start);
    size_t limit = 1 + random_below(&rig->seed, 12);
    size_t len = 0;

    while (len < limit && start[len] && markup_token(&rig->markup, start[len]) == TOKEN_NONE)
        len++;
    *at += special != TOKEN_NONE ? 1 : len;
    if (special != TOKEN_NONE)
        return special;

    buf_append(&vocabulary->bytes, start, len);
    assert_true(tokens_push(&vocabulary->ends, (uint32_t)vocabulary->bytes.len));
    return (uint32_t)vocabulary->ends.len - 1;
}

/* As a generation gives it: with the text held back by a stop string that never quite occurs. */
static void parse_in_tokens(struct rig *rig, struct buf *out)
{
    struct vocabulary vocabulary = {0};
    struct stop_list stops = {0};
    struct text_stream stream;
    struct answer_reader reader;
    struct buf text = {0};
    bool is_open = false;

    for (size_t i = random_below(&rig->seed, (uint32_t)rig->output.len + 1); i < rig->output.len;
         i++)
        buf_append(&text, &rig->output.data[i],
                   markup_token(&rig->markup, rig->output.data[i]) == TOKEN_NONE);
    buf_append_text(&text, "never");
    assert_true(stop_list_add(&stops, text.data, text.len));

    assert_true(text_stream_init(&stream, &stops, false));
    assert_true(answer_reader_init(&reader, &rig->markup, &rig->tools, START_IN_EITHER, &vocabulary,
                                   false));

    for (size_t at = 0, len; at < rig->output.len;) {
        uint32_t id = cut_token(rig, &vocabulary, &at);
        const char *bytes = vocabulary_bytes(&vocabulary, id, &len);

        buf_truncate(&text, 0);
        text_stream_feed(&stream, bytes, len, &text);
        if (at == rig->output.len)
            text_stream_end(&stream, &text);

        answer_reader_add_token(&reader, id);
        assert_true(answer_reader_add_text(&reader, text.data, text.len, at == rig->output.len));
        describe(reader.answer, out, &is_open);
    }

    answer_reader_clear(&reader);
    text_stream_clear(&stream);
    stop_list_free(&stops);
    vocabulary_clear(&vocabulary);
    buf_free(&text);
}

static void check_cuts(bool is_well_formed)
{
    for (uint64_t seed = 0; seed < 2000 * COUNT(styles); seed++) {
        struct rig rig;
        struct buf parsed = {0};

        rig_init(&rig, seed % COUNT(styles), seed % 2, seed);
        if (is_well_formed) {
            write_answer(&rig);
        } else {
            write_nonsense(&rig);
            parse_whole(&rig, START_IN_EITHER, &rig.expected);
        }

        for (int i = 0; i < 3; i++) {
            parse_in_tokens(&rig, &parsed);
            assert_string_equal(buf_text(&parsed), buf_text(&rig.expected));
            buf_free(&parsed);
        }
        rig_clear(&rig);
    }
}

static void an_answer_comes_back_as_it_was_written_however_it_is_cut(void **state)
{
    (void)state;
    check_cuts(true);
}

static void nonsense_is_parsed_alike_however_it_is_cut(void **state)
{
    (void)state;
    check_cuts(false);
}

#define CALL(arguments) "<tool_call>\n{\"name\": \"get\", \"arguments\": " arguments
#define XML_CALL(key, value)                                                                       \
    "<tool_call>\n<function=get>\n<parameter=" key ">\n" value "\n</parameter>\n</function>"

static void awkward_outputs_have_the_right_parts(void **state)
{
    static const struct {
        size_t style;
        enum answer_start start;
        const char *output;
        const char *parts;
    } cases[] = {
        {HERMES, START_IN_EITHER, " a <think>b</think> \n", "(text) a <think>b</think> \n"},
        {HERMES, START_IN_EITHER, "<think>\n\n</think>\n\n  b", "(text)  b"},
        {HERMES, START_IN_TEXT, "<think>a", "(text)<think>a"},
        {HERMES, START_IN_REASONING, "<think>a</think>b", "(reasoning)a(text)b"},
        {HERMES, START_IN_REASONING, "a </thi", "(reasoning)a </thi"},
        {HERMES, START_IN_REASONING, "a\n" CALL("{}}\n</tool_call>\n"), "(reasoning)a(get){}"},
        {HERMES, START_IN_TEXT, CALL("{}}\n</tool_call>\nb"), "(get){}(text)b"},
        {HERMES, START_IN_TEXT, CALL("{\"s\": \"</tool_call>"), "(get){\"s\": \"</tool_call>"},
        {HERMES, START_IN_TEXT, "a <tool_call> b", "(text)a <tool_call> b"},
        {HERMES, START_IN_TEXT, "<tool_call>{\"name\": \"no\"",
         "(text)<tool_call>{\"name\": \"no\""},
        {LLAMA, START_IN_TEXT, "{\"name\": \"get\", \"a\": 1}",
         "(text){\"name\": \"get\", \"a\": 1}"},
        {LLAMA, START_IN_TEXT, "a {\"name\": \"get\", \"parameters\": {}}",
         "(text)a {\"name\": \"get\", \"parameters\": {}}"},
        {XML, START_IN_TEXT, "<tool_call>\n<function=get>\n</function>", "(get){}"},
        {XML, START_IN_TEXT, XML_CALL("s", "007"), "(get){\"s\": \"007\"}"},
        {XML, START_IN_TEXT, XML_CALL("s", "7"), "(get){\"s\": \"7\"}"},
        {XML, START_IN_TEXT, XML_CALL("s", ""), "(get){\"s\": \"\"}"},
        {XML, START_IN_TEXT, XML_CALL("o", "7"), "(get){\"o\": \"7\"}"},
        {XML, START_IN_TEXT, XML_CALL("o", "null"), "(get){\"o\": null}"},
        {XML, START_IN_TEXT, XML_CALL("b", "True"), "(get){\"b\": true}"},
        {XML, START_IN_TEXT, XML_CALL("n", "many"), "(get){\"n\": \"many\"}"},
        {XML, START_IN_TEXT, XML_CALL("x", "12345678901234567890"),
         "(get){\"x\": 12345678901234567890}"},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct rig rig;
        struct buf parsed = {0};

        rig_init(&rig, cases[i].style, false, 0);
        buf_append_text(&rig.output, cases[i].output);
        parse_whole(&rig, cases[i].start, &parsed);
        assert_string_equal(buf_text(&parsed), cases[i].parts);

        buf_free(&parsed);
        rig_clear(&rig);
    }
}

static void the_spelling_of_a_special_marker_is_text(void **state)
{
    struct rig rig;
    struct buf parsed = {0};

    (void)state;
    rig_init(&rig, MISTRAL, true, 0);
    buf_append_text(&rig.output, "<think>a</think>[TOOL_CALLS]get[ARGS]{}");
    parse_whole(&rig, START_IN_EITHER, &parsed);
    assert_string_equal(buf_text(&parsed), "(text)<think>a</think>[TOOL_CALLS]get[ARGS]{}");

    buf_free(&parsed);
    rig_clear(&rig);
}

static void a_reference_with_escapes_gives_its_targets_type(void **state)
{
    json_t *parameters = json_pack("{s:{s:{s:s}}}", "$defs", "a/b~c d%", "type", "string");
    json_t *schema = json_pack("{s:s}", "$ref", "#/%24defs/a~1b~0c%20d%");
    struct toolset tools = {0};
    const struct tool *tool = toolset_add(&tools, "get", parameters);

    (void)state;
    assert_non_null(tool);
    assert_int_equal(tool_schema_types(tool, schema), TYPE_STRING);

    toolset_free(&tools);
    json_decref(schema);
    json_decref(parameters);
}

static void a_tool_is_found_only_by_its_whole_name(void **state)
{
    struct toolset tools = {0};
    char name[MAX_TOOL_NAME_BYTES + 2];

    (void)state;
    assert_null(toolset_find(&tools, "a", 1));
    for (int i = 0; i < MAX_TOOLS; i++) {
        snprintf(name, sizeof name, "%0*d", MAX_TOOL_NAME_BYTES, i);
        assert_non_null(toolset_add(&tools, name, NULL));
    }

    for (int i = 0; i < MAX_TOOLS; i++) {
        snprintf(name, sizeof name, "%0*d0", MAX_TOOL_NAME_BYTES, i);
        assert_ptr_equal(toolset_find(&tools, name, MAX_TOOL_NAME_BYTES), &tools.items[i]);
        assert_null(toolset_find(&tools, name, MAX_TOOL_NAME_BYTES - 1));
        assert_null(toolset_find(&tools, name, MAX_TOOL_NAME_BYTES + 1));
    }
    toolset_free(&tools);

    assert_non_null(toolset_add(&tools, "a", NULL));
    assert_null(toolset_find(&tools, "a\0b", 3));
    toolset_free(&tools);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_answer_comes_back_as_it_was_written_however_it_is_cut),
        cmocka_unit_test(nonsense_is_parsed_alike_however_it_is_cut),
        cmocka_unit_test(awkward_outputs_have_the_right_parts),
        cmocka_unit_test(the_spelling_of_a_special_marker_is_text),
        cmocka_unit_test(a_reference_with_escapes_gives_its_targets_type),
        cmocka_unit_test(a_tool_is_found_only_by_its_whole_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
