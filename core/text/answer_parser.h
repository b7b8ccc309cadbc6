/* answer_parser.h: what the two halves of the parser share. answer.c keeps the parts and reads
 * reasoning and text, and answer_call.c reads calls. */
#ifndef TEXT_ANSWER_PARSER_H
#define TEXT_ANSWER_PARSER_H

#include "text/answer.h"

enum parser_state {
    IN_TEXT,
    IN_REASONING,

    /* A call's head, which may yet turn out to be text. */
    BEFORE_NAME,
    IN_NAME,
    AFTER_NAME,
    BEFORE_JSON,

    IN_JSON,
    BETWEEN_PARAMETERS,
    IN_KEY,
    BEFORE_VALUE,
    IN_VALUE,

    AFTER_ARGUMENTS,
    IN_LIST,
};

struct call_parser {
    enum parser_state fallback; /* where a head that goes wrong belongs */
    struct buf head;
    const char *expected; /* the rest of a piece of the format */
    struct buf word;      /* a name, a tag, a key, or a value that may not be a string */
    const struct tool *tool;

    size_t depth;
    bool in_string;
    bool is_escaped;

    size_t n_parameters;
    unsigned types; /* that the value may have */
};

struct answer {
    const struct markup *markup;
    const struct toolset *tools;

    struct part *parts;
    size_t n_parts;
    size_t capacity;
    size_t counts[PART_CALL + 1];
    bool failed;

    enum parser_state state;
    bool may_think;
    bool follows_marker; /* so line breaks are layout, not text */
    struct buf held;     /* white space, and then the start of a marker */
    size_t n_blank;
    struct call_parser call;

    /* How far events have been taken. */
    size_t n_parts_taken;
    size_t n_bytes_taken;
    bool has_taken_start;
};

static inline bool answer_is_blank(char byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r' || byte == '\n';
}

/* Closes any open part, and adds one. tool is NULL but for a call. */
void answer_open_part(struct answer *answer, enum part_kind kind, const struct tool *tool);
void answer_close_part(struct answer *answer);

/* To the last part, less any stand-ins. */
void answer_append(struct answer *answer, const char *bytes, size_t len);

/* As reasoning or as text, whichever the state is. */
void answer_say(struct answer *answer, const char *bytes, size_t len);

/* What is held opens a call. */
void answer_call_begin(struct answer *answer);

/* False if the byte is to be read again, in the state that this has set. */
bool answer_call_read(struct answer *answer, char byte);

/* The output ends in a call. */
void answer_call_cut(struct answer *answer);

#endif
