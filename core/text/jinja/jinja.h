/* jinja.h: Jinja templates, rendered as Jinja2 renders them for Hugging Face transformers.
 *
 * A compiled template never changes, so any number of threads may render it at once.
 */
#ifndef TEXT_JINJA_JINJA_H
#define TEXT_JINJA_JINJA_H

#include "base/json.h"
#include "text/span.h"

#define JINJA_MAX_SOURCE_BYTES ((size_t)4 << 20)

struct jinja_template;

enum { JINJA_MAX_TAG = 63 };

/* Gives an origin and a tag to one JSON value among the variables, found by its address, and to all
 * that it holds unless that has a mark of its own. What has no mark is ORIGIN_USER, with no tag. */
struct jinja_mark {
    const json_t *value;
    enum origin origin;
    uint8_t tag;     /* to find its strings in the output by, or 0 */
    size_t tag_from; /* of a string: the bytes before keep the tag of what holds it */
};

/* From a byte with some tag to the last with that tag before a byte with another. */
struct jinja_stretch {
    size_t start;
    size_t end;
    enum origin origin; /* of the first */
};

struct jinja_input {
    const json_t *variables; /* an object */
    const struct jinja_mark *marks;
    size_t n_marks;
};

/* A zeroed output is empty. */
struct jinja_output {
    struct buf text; /* valid UTF-8 */
    struct span *spans;
    size_t n_spans;
    struct jinja_stretch *stretches;
    size_t n_stretches;
};

/* Errors begin with the template's line. A fault in the template, or its refusal of the input, is
 * TENON_EINVAL, and a cap that is passed TENON_ELIMIT. */
int jinja_compile(const char *source, size_t len, struct jinja_template **out,
                  struct tenon_error *err);
int jinja_render(const struct jinja_template *template, const struct jinja_input *input,
                 struct jinja_output *out, struct tenon_error *err);

/* Whether some string literal in the template's code is exactly `text`. */
bool jinja_has_literal(const struct jinja_template *template, const char *text);

void jinja_free(struct jinja_template *template);

/* Keeps the first len bytes, and their spans and stretches. */
void jinja_output_truncate(struct jinja_output *output, size_t len);

/* Drops the white space at the end, as Python's rstrip() does. */
void jinja_output_trim(struct jinja_output *output);

void jinja_output_free(struct jinja_output *output);

#endif
