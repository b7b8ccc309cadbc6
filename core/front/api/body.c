#include "front/api/body.h"

#include <sys/param.h>

enum {
    MAX_ITEMS = 4000000, /* the three bytes of "{}," are over 200 once parsed */
    MAX_ARGUMENT_ITEMS = 1000000,
    MAX_DEPTH = 1000, /* jansson takes 2,048, which leaves room to wrap a schema */
};

struct extent {
    size_t n_items; /* the brackets that open and the commas, outside of strings */
    size_t depth;
};

static struct extent measure(const char *json, size_t len)
{
    struct extent extent = {0};
    bool in_string = false;
    size_t depth = 0;

    for (size_t i = 0; i < len; i++) {
        char c = json[i];

        if (c == '\\') {
            i++;
        } else if (c == '"') {
            in_string = !in_string;
        } else if (!in_string) {
            bool opens = c == '[' || c == '{';

            depth += opens;
            depth -= depth > 0 && (c == ']' || c == '}');
            extent.n_items += opens || c == ',';
            extent.depth = MAX(extent.depth, depth);
        }
    }
    return extent;
}

bool body_count_arguments(const char *json, size_t len, size_t *n_items, struct problem *problem)
{
    *n_items += measure(json, len).n_items;
    if (*n_items > MAX_ARGUMENT_ITEMS)
        problem_set(problem, PROBLEM_INVALID, NULL,
                    "the arguments of the tool calls have more than %d JSON items",
                    MAX_ARGUMENT_ITEMS);
    return *n_items <= MAX_ARGUMENT_ITEMS;
}

json_t *body_parse(const struct buf *bytes, struct problem *problem)
{
    struct extent extent = measure(buf_text(bytes), bytes->len);
    struct tenon_error err = ERROR_INIT;
    json_t *body = NULL;

    if (bytes->failed)
        problem_set_memory(problem);
    else if (extent.depth > MAX_DEPTH)
        problem_set(problem, PROBLEM_INVALID, NULL, "the body's JSON is nested more than %d deep",
                    MAX_DEPTH);
    else if (extent.n_items > MAX_ITEMS)
        problem_set(problem, PROBLEM_INVALID, NULL, "the body has more than %d JSON items",
                    MAX_ITEMS);
    else if (jsonx_parse(buf_text(bytes), bytes->len, &body, &err) != TENON_OK)
        problem_set_error(problem, NULL, &err);
    else if (!json_is_object(body))
        problem_set(problem, PROBLEM_INVALID, NULL, "the body must be a JSON object");
    return body;
}
