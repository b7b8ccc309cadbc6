/* blame.h: which library an engine's end is laid to, and whether and when to start another.
 *
 * Requests are judged by their roster. This does no I/O and reads no clock.
 */
#ifndef FRONT_BLAME_H
#define FRONT_BLAME_H

#include "front/stint.h"

enum { MAX_BLAMED = 8 };

/* A zeroed one holds nothing against anyone. */
struct blame {
    struct pairs left_out; /* libraries, each with how the last engine ended in it */
    struct blamed {
        struct digest library;
        uint32_t n_faults;
        uint64_t last_ns;
    } blamed[MAX_BLAMED];

    bool is_last_backend; /* none was found to follow it */
    uint32_t n_ends;      /* in a row, with no progress between */
    uint32_t patience_used;
};

/* What the engine's requests had come to. */
struct circumstances {
    bool made_progress; /* some request got further */
    bool was_proven;    /* it had computed something, or was not asked to */
    bool must_go_on;    /* it is not a first load, which is repeated only to leave a library out */
};

struct ruling {
    bool gives_up;
    uint32_t wait_ms; /* before the next engine */
};

void blame_clear(struct blame *blame);

/* Each takes a stint that has ended unasked. A crash in a drafter is no request's doing. */
bool blame_is_on_drafter(const struct stint *stint);
struct ruling blame_judge(struct blame *blame, const struct stint *stint,
                          const struct circumstances *circumstances, uint64_t now_ns);

/* Whether a library is one of the model's drafters. */
bool blame_is_drafter(const struct model_config *model, const char *library);

#endif
