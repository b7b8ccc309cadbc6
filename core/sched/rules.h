/* rules.h: compiled grammars. The scheduler asks for them, and the engine compiles them meanwhile.
 */
#ifndef SCHED_RULES_H
#define SCHED_RULES_H

#include "loader/strategy.h"
#include "sched/params.h"

struct rules {
    bool is_done;                   /* until then the rest must not be read */
    const struct strategy *grammar; /* NULL if the fields ask for no constraint after all */
    struct tenon_rules *compiled;
    struct tenon_error error;
};

/* No call may call back into the scheduler. */
struct rules_source {
    void *context;

    /* Leaves *rules NULL if no grammar takes any of the fields. If they are not done,
     * sched_compiled() follows. */
    int (*ref)(void *context, const struct params *params, struct rules **rules,
               struct tenon_error *err);
    void (*unref)(void *context, struct rules *rules);
};

#endif
