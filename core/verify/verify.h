/* verify.h: the checks that a logit processor, a grammar, a drafter or a planner must pass.
 *
 * They run plugin code, so give each a process of its own.
 */
#ifndef VERIFY_VERIFY_H
#define VERIFY_VERIFY_H

#include "loader/library.h"

#include <tenon/strategy.h>

struct subject;

/* What a strategy that runs models needs around each open(). */
struct verify_target {
    void *self; /* NULL if there is none */
    int (*before_open)(void *self, struct tenon_error *err);
    int (*after_open)(void *self, struct tenon_error *err);
    uint32_t hidden_width;
};

struct verify_options {
    const struct tenon_vocabulary *vocabulary;
    struct text_list requests; /* JSON objects of the plugin's fields; with none, it guesses */
    struct verify_target target;
};

struct verify_check {
    const char *name; /* NULL ends a list */
    int (*run)(struct subject *subject, struct tenon_error *err);
    bool is_vital; /* if it fails, the later ones could only say the same */
};

/* NULL for a backend. */
const struct verify_check *verify_checks(uint32_t kind);

/* A failure's message is the finding. */
int verify_run(const struct verify_check *check, struct library *library,
               const struct verify_options *options, struct tenon_error *err);

/* What holds for every kind of plugin, backends too. */
int verify_description(struct library *library, struct tenon_error *err);

/* The request fields of a strategy, ending in NULL. There are none for other kinds. */
const char *const *verify_fields(const struct library *library);

#endif
