/* strategy.h: the open processors, grammars and drafters of one model. Main thread only. */
#ifndef LOADER_STRATEGY_H
#define LOADER_STRATEGY_H

#include "base/pairs.h"
#include "loader/call.h"

#include <tenon/drafter.h>
#include <tenon/grammar.h>
#include <tenon/processor.h>

enum {
    MAX_STRATEGIES = 16, /* of one kind */
    MAX_STRATEGY_FIELDS = 64,
    MAX_TAPS = 32,
    MAX_ROLLBACKS = 64, /* of one request */
    KNOWN_NEEDS = TENON_NEEDS_LOGITS | TENON_NEEDS_LOGPROB | TENON_NEEDS_VERDICTS,
};

struct library;

struct strategy {
    const char *name;
    const char *path;
    struct tenon_strategy *self;
    const char *const *fields; /* never NULL */

    /* A copy of the plugin's, where functions that it is too old to have are NULL. */
    union {
        struct tenon_processor processor;
        struct tenon_grammar grammar;
        struct tenon_drafter drafter;
    };

    uint32_t first_tap; /* a drafter's, among the program's taps */
    uint32_t n_taps;
    struct library *library;
};

struct strategy_set {
    struct strategy items[MAX_STRATEGIES];
    uint32_t len;
};

/* A zeroed one has no plugins. */
struct strategies {
    struct tenon_vocabulary lexicon;
    struct strategy_set processors; /* in the order in which they apply */
    struct strategy_set grammars;
    struct strategy_set drafters;
};

/* Evaluates to the checked status of a call such as processor.adjust(...). */
#define STRATEGY_CALL(strategy, err, call)                                                         \
    (call_begin((strategy)->path, (err)), call_end((strategy)->call, (err)))

/* For a call that cannot fail. */
#define STRATEGY_DO(strategy, statement)                                                           \
    do {                                                                                           \
        call_enter((strategy)->path);                                                              \
        statement;                                                                                 \
        call_leave();                                                                              \
    } while (0)

/* Opens a library of one of the three kinds. It takes the library, also when it fails. */
int strategy_take(struct library *library, const struct tenon_vocabulary *lexicon,
                  struct strategy *strategy, struct tenon_error *err);
void strategy_clear(struct strategy *strategy);

/* Wraps the error of a call for a request that it has taken. Whatever it calls that failure, the
 * client made no mistake. */
int strategy_blame(const struct strategy *strategy, struct tenon_error *err);

/* The last of the set that declares the field, so that a configured plugin can replace a standard
 * one. Or NULL. */
const struct strategy *strategy_find_taker(const struct strategy_set *set, const char *field);

/* Looks up each of its fields. `values` is [MAX_STRATEGY_FIELDS]. */
void strategy_find_values(const struct strategy *strategy, const struct pairs *fields,
                          const char **values);

#endif
