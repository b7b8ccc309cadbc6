/* loops.h: whether an output has begun to go round in circles.
 *
 * Saying a thing once is no fault, so a loop starts where the repeating does: at its second copy.
 */
#ifndef LOGITS_LOOPS_H
#define LOGITS_LOOPS_H

#include "values.h"

/* These bound the work for one token. A span is a pattern's size times its count. */
enum { MAX_PATTERN = 512, MAX_SPAN = 4096 };

struct loop_rules {
    uint32_t min_pattern; /* in tokens */
    uint32_t max_pattern;
    uint32_t min_count;   /* of exact copies */
    uint32_t extra_count; /* more copies, if they are not exact */
    float max_difference; /* the share of a near-copy's tokens that may differ */
    uint32_t min_words;   /* in a pattern that is not exact, so that counting is no loop */
    uint32_t max_number;  /* this many tokens of digits are one number, however alike */
};

void loop_rules_read(struct reader *reader, const struct tenon_host *host,
                     struct loop_rules *rules);

/* Refuses sizes that do not go together. */
void loop_rules_check(struct reader *reader, const struct loop_rules *rules);

/* The output so far. Set the vocabulary, and leave the rest zeroed. */
struct trail {
    const struct tenon_vocabulary *vocabulary;
    struct stack tokens;
    struct stack symbols; /* the same, with each run of digits as one */
};

bool trail_push(struct trail *trail, uint32_t token);
void trail_wind_back(struct trail *trail, uint32_t n_tokens);

/* Overwrites *copy, which can be cleared either way. */
bool trail_copy(struct trail *copy, const struct trail *trail);
void trail_clear(struct trail *trail);

/* Whether the token at a position ends a sentence, or is a marker, which is as good. */
bool trail_ends_sentence(const struct trail *trail, uint32_t position);

/* Whether the trail ends in a loop. *start is where that starts. If there is none, it is where the
 * earliest repeat starts that may yet become one, or else the trail's length. */
bool trail_find_loop(const struct trail *trail, const struct loop_rules *rules, uint32_t *start);

#endif
