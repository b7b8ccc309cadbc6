/* stop.h: finding stop strings in a stream of bytes, however it is cut into tokens. */
#ifndef TEXT_STOP_H
#define TEXT_STOP_H

#include "base/buf.h"

/* A zeroed list is empty. */
struct stop_list {
    struct buf *items;
    size_t len;
    size_t capacity;
};

/* An empty string is left out. False when memory runs out. */
bool stop_list_add(struct stop_list *list, const char *bytes, size_t len);
void stop_list_free(struct stop_list *list);

struct stop_matcher;

/* Borrows the list's strings. NULL when memory runs out. */
struct stop_matcher *stop_matcher_new(const struct stop_list *list);
void stop_matcher_free(struct stop_matcher *matcher);

void stop_matcher_reset(struct stop_matcher *matcher);

/* Puts `to` where `from` is. Both are for the same list. */
void stop_matcher_copy(struct stop_matcher *to, const struct stop_matcher *from);

/* Returns true once a stop string is complete. The match is the one that ends first, and of those
 * the longest. Feed it nothing after that. */
bool stop_matcher_feed(struct stop_matcher *matcher, const char *bytes, size_t len);

/* How many of the last bytes fed are not yet known to come before a stop string. After a match,
 * that is the match and all that followed it. */
size_t stop_matcher_held_len(const struct stop_matcher *matcher);

#endif
