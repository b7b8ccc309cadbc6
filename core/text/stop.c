/* One Knuth-Morris-Pratt automaton for each string, so that the cost does not grow with its length.
 */
#include "text/stop.h"

#include "base/arena.h"
#include "base/array.h"

#include <stdlib.h>

struct automaton {
    const char *bytes;
    size_t len;
    size_t matched;
    size_t *fallback; /* [n]: the longest proper prefix of the first n bytes that also ends them */
};

struct stop_matcher {
    struct arena arena;
    size_t held_len;
    size_t n_automata;
    struct automaton automata[];
};

bool stop_list_add(struct stop_list *list, const char *bytes, size_t len)
{
    struct buf item = {0};

    if (len == 0)
        return true;
    if (!array_reserve(list->items, list->capacity, list->len + 1))
        return false;

    buf_append(&item, bytes, len);
    if (!item.failed)
        list->items[list->len++] = item;
    return !item.failed;
}

void stop_list_free(struct stop_list *list)
{
    for (size_t i = 0; i < list->len; i++)
        buf_free(&list->items[i]);
    free(list->items);
    *list = (struct stop_list){0};
}

static size_t advance(const struct automaton *automaton, size_t matched, char byte)
{
    while (matched > 0 && automaton->bytes[matched] != byte)
        matched = automaton->fallback[matched];
    return matched + (automaton->bytes[matched] == byte);
}

struct stop_matcher *stop_matcher_new(const struct stop_list *list)
{
    struct stop_matcher *matcher =
        calloc(1, sizeof *matcher + list->len * sizeof(struct automaton));

    if (!matcher)
        return NULL;

    for (size_t i = 0; i < list->len; i++) {
        struct automaton *automaton = &matcher->automata[i];

        automaton->bytes = list->items[i].data;
        automaton->len = list->items[i].len;
        automaton->fallback = arena_alloc(&matcher->arena, automaton->len, sizeof(size_t));
        if (!automaton->fallback) {
            stop_matcher_free(matcher);
            return NULL;
        }

        for (size_t n = 2; n < automaton->len; n++)
            automaton->fallback[n] =
                advance(automaton, automaton->fallback[n - 1], automaton->bytes[n - 1]);
    }

    matcher->n_automata = list->len;
    return matcher;
}

void stop_matcher_free(struct stop_matcher *matcher)
{
    if (matcher)
        arena_free(&matcher->arena);
    free(matcher);
}

void stop_matcher_reset(struct stop_matcher *matcher)
{
    matcher->held_len = 0;
    for (size_t i = 0; i < matcher->n_automata; i++)
        matcher->automata[i].matched = 0;
}

void stop_matcher_copy(struct stop_matcher *to, const struct stop_matcher *from)
{
    to->held_len = from->held_len;
    for (size_t i = 0; i < from->n_automata; i++)
        to->automata[i].matched = from->automata[i].matched;
}

bool stop_matcher_feed(struct stop_matcher *matcher, const char *bytes, size_t len)
{
    for (size_t at = 0; at < len; at++) {
        size_t longest_match = 0;

        matcher->held_len = 0;
        for (size_t i = 0; i < matcher->n_automata; i++) {
            struct automaton *automaton = &matcher->automata[i];

            automaton->matched = advance(automaton, automaton->matched, bytes[at]);
            if (automaton->matched > matcher->held_len)
                matcher->held_len = automaton->matched;
            if (automaton->matched == automaton->len && automaton->len > longest_match)
                longest_match = automaton->len;
        }

        if (longest_match > 0) {
            matcher->held_len = longest_match + (len - at - 1);
            return true;
        }
    }
    return false;
}

size_t stop_matcher_held_len(const struct stop_matcher *matcher)
{
    return matcher->held_len;
}
