/* tool_format.h: the ways in which models write a call to a tool. */
#ifndef TEXT_TOOL_FORMAT_H
#define TEXT_TOOL_FORMAT_H

#include <stdbool.h>
#include <stddef.h>

/* A call is `open before_name NAME after_name ARGUMENTS after_arguments`. A grammar holds the model
 * to these texts as they are, and the parser takes any white space in them. */
enum call_piece {
    CALL_OPEN,
    CALL_BEFORE_NAME,
    CALL_AFTER_NAME,
    CALL_AFTER_ARGUMENTS,

    /* If all the calls are one list: what is in place of the first two pieces for each later call,
     * and what follows the last. */
    CALL_LIST_NEXT,
    CALL_LIST_END,

    N_CALL_PIECES,
};

/* Arguments that are not a JSON object: `<parameter=KEY>\nVALUE\n</parameter>\n` for each. */
#define XML_KEY_START "<parameter="
#define XML_VALUE_END "\n</parameter>"
#define XML_ARGUMENTS_END "</function>"

/* The name of the tool that a template is tried with. */
#define PROBE_TOOL "probe"

enum { MAX_FORMAT_MARKERS = 2 };

struct tool_format {
    const char *sign;                  /* in a rendered call to PROBE_TOOL, less white space */
    const char *pieces[N_CALL_PIECES]; /* NULL is empty */
    const char *markers[MAX_FORMAT_MARKERS]; /* parts of the pieces that may be special tokens */
    const char *gap;                         /* between two calls, or NULL */
    const char *prelude;                     /* a special token that may come first, or NULL */
    bool has_xml_arguments;
    bool is_whole_message; /* a call has no marker, so it counts only as the start of an answer */
    size_t id_len;         /* the template wants ids of so many letters and digits, or 0 */
};

/* The format of a prompt in which PROBE_TOOL was called, or NULL. */
const struct tool_format *tool_format_recognize(const char *prompt);

#endif
