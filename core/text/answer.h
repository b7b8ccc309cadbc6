/* answer.h: a model's output, split into reasoning, text and calls to tools as it arrives.
 *
 * It is read a byte at a time, so the parts are the same however it was cut.
 */
#ifndef TEXT_ANSWER_H
#define TEXT_ANSWER_H

#include "text/markup.h"
#include "text/tools.h"

enum part_kind { PART_REASONING, PART_TEXT, PART_CALL };

struct part {
    enum part_kind kind;
    size_t ordinal;          /* among the parts of its kind */
    const struct tool *tool; /* of a call */
    struct buf text;         /* of a call, its arguments: a JSON object, unless it is cut */
    bool is_closed;
    bool is_cut; /* the output ended in it */
};

/* News of one part. Parts follow one another: each ends before the next begins. */
struct answer_event {
    const struct part *part;
    size_t index;
    bool begins;
    const char *text; /* whole characters, or none */
    size_t len;
    bool ends;
};

/* Where the prompt leaves off. */
enum answer_start { START_IN_TEXT, START_IN_EITHER, START_IN_REASONING };

struct answer;

/* Borrows both. With no tools, nothing is a call. NULL when memory runs out. */
struct answer *answer_new(const struct markup *markup, const struct toolset *tools,
                          enum answer_start start);
void answer_free(struct answer *answer);

/* Whole characters, and the stand-ins of markup.h. What begins as a call and goes wrong before its
 * arguments is text. */
void answer_feed(struct answer *answer, const char *bytes, size_t len);
void answer_end(struct answer *answer);

/* Whether memory has run out. */
bool answer_has_failed(const struct answer *answer);

bool answer_is_reasoning(const struct answer *answer);

/* The next of what has not been taken yet. It is valid until more is fed. */
bool answer_next_event(struct answer *answer, struct answer_event *event);

/* NULL past the last. */
const struct part *answer_part(const struct answer *answer, size_t index);
size_t answer_count(const struct answer *answer, enum part_kind kind);

/* Whether it has calls, and none is cut. */
bool answer_has_whole_calls(const struct answer *answer);

#endif
