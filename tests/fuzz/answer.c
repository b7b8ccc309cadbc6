/* The target answer: the part "output" as a model wrote it, whole and a character at a time.
 *
 * The part "call" shows the format, as a prompt does, and "schema" is that of the tools `get` and
 * `get_all`. With a part "special", markers are special tokens.
 */
#include "fuzz.h"

#include "base/utf8.h"
#include "text/answer.h"

static const struct think_markers think = {"<think>", "</think>"};

/* Swaps each marker that is a special token for its stand-in. */
static void spell(const char *const *markers, size_t n_markers, const struct buf *text,
                  struct buf *out)
{
    for (size_t at = 0; at < text->len;) {
        size_t i = 0;

        while (i < n_markers && strncmp(text->data + at, markers[i], strlen(markers[i])) != 0)
            i++;

        buf_append_char(out, i < n_markers ? (char)(FIRST_STAND_IN + i) : text->data[at]);
        at += i < n_markers ? strlen(markers[i]) : 1;
    }
}

static void read_output(const struct input *input, const struct tool_format *format,
                        struct markup *markup, struct buf *out)
{
    const char *markers[] = {think.start, think.end, format->markers[0], format->markers[1]};
    struct buf text = {0};
    uint32_t n = 0;

    markup_init(markup, format, &think);
    for (; input_find(input, "special").data && n < COUNT(markers) && markers[n]; n++)
        markup_set_special(markup, markers[n], n);

    input_text(input, "output", &text);
    spell(markers, n, &text, out);
    buf_free(&text);
}

static void take_events(struct answer *answer, struct buf *story)
{
    for (struct answer_event event; answer_next_event(answer, &event);) {
        if (event.begins)
            buf_printf(story, "(%d %s)", event.part->kind,
                       event.part->tool ? event.part->tool->name : "");
        if (event.len > 0) {
            ASSERT(utf8_valid_len(event.text, event.len) == event.len);
            buf_append(story, event.text, event.len);
        }
    }
}

/* Appends what a stream would have told, and says whether there were calls. */
static bool read_answer(const struct markup *markup, const struct toolset *tools,
                        enum answer_start start, const struct buf *output, bool is_whole,
                        struct buf *story)
{
    struct answer *answer = answer_new(markup, tools, start);

    ASSERT(answer);
    for (size_t at = 0, end; at < output->len; at = end) {
        end = is_whole ? output->len : at + 1;
        while (end < output->len && (output->data[end] & 0xC0) == 0x80)
            end++;

        answer_feed(answer, output->data + at, end - at);
        take_events(answer, story);
    }
    answer_end(answer);
    take_events(answer, story);
    ASSERT(!answer_has_failed(answer));

    /* Arguments that the model wrote as JSON are passed on as they are. */
    const struct part *part;
    for (size_t i = 0; (part = answer_part(answer, i)); i++) {
        if (part->kind == PART_CALL && !part->is_cut && markup->format->has_xml_arguments)
            ASSERT(target_is_json(part->text.data, part->text.len));
    }

    bool has_calls = answer_has_whole_calls(answer);
    answer_free(answer);
    return has_calls;
}

static bool read_in_two_ways(const struct markup *markup, const struct toolset *tools,
                             enum answer_start start, const struct buf *output)
{
    struct buf whole = {0};
    struct buf in_pieces = {0};

    bool has_calls = read_answer(markup, tools, start, output, true, &whole);
    read_answer(markup, tools, start, output, false, &in_pieces);
    ASSERT(whole.len == in_pieces.len &&
           memcmp(buf_text(&whole), buf_text(&in_pieces), whole.len) == 0);

    buf_free(&whole);
    buf_free(&in_pieces);
    return has_calls;
}

bool fuzz_answer(const struct input *input)
{
    struct buf call = {0};

    input_text(input, "call", &call);
    const struct tool_format *format = tool_format_recognize(buf_text(&call));
    buf_free(&call);
    if (!format)
        return false;

    json_t *schema = input_json(input, "schema");
    struct toolset tools = {0};
    struct markup markup;
    struct buf output = {0};
    bool has_calls = false;

    ASSERT(toolset_add(&tools, "get", json_is_object(schema) ? schema : NULL) &&
           toolset_add(&tools, "get_all", NULL));
    read_output(input, format, &markup, &output);
    for (enum answer_start start = START_IN_TEXT; start <= START_IN_REASONING; start++)
        has_calls |= read_in_two_ways(&markup, &tools, start, &output);

    buf_free(&output);
    toolset_free(&tools);
    json_decref(schema);
    return has_calls;
}
