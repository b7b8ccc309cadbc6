#include "text/answer_parser.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

enum marker { THINK_START, THINK_END, CALL_START, N_MARKERS };

struct answer *answer_new(const struct markup *markup, const struct toolset *tools,
                          enum answer_start start)
{
    struct answer *answer = malloc(sizeof *answer);

    if (answer) {
        *answer = (struct answer){
            .markup = markup,
            .tools = tools,
            .state = start == START_IN_REASONING ? IN_REASONING : IN_TEXT,
            .may_think = start != START_IN_TEXT && markup->think_start[0],
            .follows_marker = start == START_IN_REASONING,
        };
    }
    return answer;
}

void answer_free(struct answer *answer)
{
    if (!answer)
        return;

    for (size_t i = 0; i < answer->n_parts; i++)
        buf_free(&answer->parts[i].text);

    free(answer->parts);
    buf_free(&answer->held);
    buf_free(&answer->call.head);
    buf_free(&answer->call.word);
    free(answer);
}

/* Parts. */

static struct part *open_part(const struct answer *answer)
{
    struct part *last = answer->n_parts > 0 ? &answer->parts[answer->n_parts - 1] : NULL;

    return last && !last->is_closed ? last : NULL;
}

void answer_close_part(struct answer *answer)
{
    struct part *part = open_part(answer);

    if (part)
        part->is_closed = true;
}

void answer_open_part(struct answer *answer, enum part_kind kind, const struct tool *tool)
{
    answer_close_part(answer);
    answer->may_think = false;

    if (array_reserve(answer->parts, answer->capacity, answer->n_parts + 1))
        answer->parts[answer->n_parts++] =
            (struct part){.kind = kind, .ordinal = answer->counts[kind]++, .tool = tool};
    else
        answer->failed = true;
}

static bool is_stand_in(char byte)
{
    return (unsigned char)byte >= FIRST_STAND_IN;
}

void answer_append(struct answer *answer, const char *bytes, size_t len)
{
    struct part *part = open_part(answer);

    for (size_t i = 0; part && i < len; i++) {
        if (!is_stand_in(bytes[i]))
            buf_append_char(&part->text, bytes[i]);
        answer->failed |= part->text.failed;
    }
}

/* Up to the last line break in the white space at the start, so that indentation stays. */
static size_t layout_len(const char *bytes, size_t len)
{
    size_t found = 0;

    for (size_t i = 0; i < len && answer_is_blank(bytes[i]); i++) {
        if (bytes[i] == '\n')
            found = i + 1;
    }
    return found;
}

void answer_say(struct answer *answer, const char *bytes, size_t len)
{
    enum part_kind kind = answer->state == IN_REASONING ? PART_REASONING : PART_TEXT;
    const struct part *part = open_part(answer);
    size_t start = answer->follows_marker ? layout_len(bytes, len) : 0;

    while (start < len && is_stand_in(bytes[start]))
        start++;
    if (start == len)
        return;

    if (!part || part->kind != kind)
        answer_open_part(answer, kind, NULL);
    answer->follows_marker = false;
    answer_append(answer, bytes + start, len - start);
}

/* Reasoning and text. */

static bool may_call(const struct answer *answer)
{
    const struct tool_format *format = answer->markup->format;

    if (!format || answer->tools->len == 0)
        return false;
    return !format->is_whole_message ||
           (answer->state == IN_TEXT && answer->counts[PART_TEXT] + answer->counts[PART_CALL] == 0);
}

/* NULL if it means nothing here. */
static const char *marker_text(const struct answer *answer, enum marker marker)
{
    const struct markup *markup = answer->markup;

    if (marker == THINK_START)
        return answer->may_think ? markup->think_start : NULL;
    if (marker == THINK_END)
        return answer->state == IN_REASONING ? markup->think_end : NULL;
    return may_call(answer) ? markup->pieces[CALL_OPEN] : NULL;
}

/* The first marker that begins with what is held after its white space, or N_MARKERS. */
static enum marker find_marker(const struct answer *answer)
{
    const char *start = buf_text(&answer->held) + answer->n_blank;
    size_t len = answer->held.len - answer->n_blank;
    enum marker marker = THINK_START;

    for (; marker < N_MARKERS; marker++) {
        const char *text = marker_text(answer, marker);

        if (text && len <= strlen(text) && memcmp(text, start, len) == 0)
            break;
    }
    return marker;
}

static void take_marker(struct answer *answer, enum marker marker)
{
    if (marker == CALL_START) {
        answer_call_begin(answer);
    } else {
        answer_close_part(answer);
        answer->state = marker == THINK_START ? IN_REASONING : IN_TEXT;
        answer->may_think = false;
        answer->follows_marker = true;
    }

    buf_truncate(&answer->held, 0);
    answer->n_blank = 0;
}

/* White space waits for what follows it, since before a marker it is only layout. */
static void read_prose(struct answer *answer, char byte)
{
    struct buf *held = &answer->held;

    buf_append_char(held, byte);
    while (held->len > 0) {
        while (answer->n_blank < held->len && answer_is_blank(held->data[answer->n_blank]))
            answer->n_blank++;

        size_t len = held->len - answer->n_blank;
        enum marker marker = find_marker(answer);

        if (marker < N_MARKERS && len == strlen(marker_text(answer, marker)))
            take_marker(answer, marker);
        if (marker < N_MARKERS || (len == 0 && answer->follows_marker))
            return;

        size_t n_safe = answer->n_blank + (len > 0);
        answer_say(answer, held->data, n_safe);
        buf_drop(held, n_safe);
        answer->n_blank = 0;
    }
}

static bool is_in_call(const struct answer *answer)
{
    return answer->state != IN_TEXT && answer->state != IN_REASONING;
}

void answer_feed(struct answer *answer, const char *bytes, size_t len)
{
    for (size_t i = 0; i < len;) {
        if (!is_in_call(answer))
            read_prose(answer, bytes[i++]);
        else if (answer_call_read(answer, bytes[i]))
            i++;
    }
}

void answer_end(struct answer *answer)
{
    if (is_in_call(answer))
        answer_call_cut(answer);
    else if (answer->n_blank < answer->held.len || !answer->follows_marker)
        answer_say(answer, buf_text(&answer->held), answer->held.len);

    struct part *part = open_part(answer);
    if (part)
        part->is_closed = part->is_cut = true;
}

bool answer_has_failed(const struct answer *answer)
{
    return answer->failed || answer->held.failed || answer->call.head.failed ||
           answer->call.word.failed;
}

bool answer_is_reasoning(const struct answer *answer)
{
    return answer->state == IN_REASONING;
}

/* The result. */

bool answer_next_event(struct answer *answer, struct answer_event *event)
{
    const struct part *part = answer_part(answer, answer->n_parts_taken);

    if (!part)
        return false;

    *event = (struct answer_event){
        .part = part,
        .index = answer->n_parts_taken,
        .begins = !answer->has_taken_start,
        .text = buf_text(&part->text) + answer->n_bytes_taken,
        .len = part->text.len - answer->n_bytes_taken,
        .ends = part->is_closed,
    };

    answer->n_parts_taken += event->ends;
    answer->n_bytes_taken = event->ends ? 0 : part->text.len;
    answer->has_taken_start = !event->ends;
    return event->begins || event->len > 0 || event->ends;
}

const struct part *answer_part(const struct answer *answer, size_t index)
{
    return index < answer->n_parts ? &answer->parts[index] : NULL;
}

size_t answer_count(const struct answer *answer, enum part_kind kind)
{
    return answer->counts[kind];
}

bool answer_has_whole_calls(const struct answer *answer)
{
    if (answer->counts[PART_CALL] == 0)
        return false;

    const struct part *last = &answer->parts[answer->n_parts - 1];
    return last->kind != PART_CALL || !last->is_cut;
}
