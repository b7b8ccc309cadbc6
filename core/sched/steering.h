/* steering.h: one sequence's processors and grammar together, and the checks on their answers. */
#ifndef SCHED_STEERING_H
#define SCHED_STEERING_H

#include "sched/constraint.h"

struct steering {
    struct constraint constraint;
    uint32_t needs; /* of all the processors */
    uint32_t n_processors;
    struct processor_state {
        const struct strategy *plugin;
        struct tenon_state *state;
        uint32_t needs;
    } processors[MAX_STRATEGIES];
};

/* What the processors made of a token. A stop comes before a rollback, and the first of each
 * counts.
 */
struct ruling {
    enum finish finish;
    char reason[48];
    uint32_t n_open;
    uint32_t n_taken_back; /* not 0 for a rollback */
    const struct processor_state *author;
    uint64_t note;
};

/* What a strategy is told of a request. `values` is [MAX_STRATEGY_FIELDS]. */
struct tenon_request steering_describe(const struct request *request, const struct strategy *plugin,
                                       const char **values);

/* Leaves *out NULL for a request that nothing steers. */
int steering_new(const struct sched *sched, const struct request *request, struct steering **out,
                 struct tenon_error *err);
int steering_clone(const struct steering *steering, struct steering **out, struct tenon_error *err);
void steering_free(struct steering *steering);

/* Makes sched->edit the changes for the pick at that position of the output. `steering` may be
 * NULL, and `raw` too if it does not need logits. */
int steering_edit(struct sched *sched, const struct request *request, struct steering *steering,
                  uint32_t position, const float *raw, struct tenon_error *err);

/* Adds a token that does not end the request by itself. If it fails, nothing was added. */
int steering_accept(const struct sched *sched, const struct request *request,
                    struct steering *steering, uint32_t token, float logprob, struct ruling *ruling,
                    struct tenon_error *err);
void steering_wind_back(struct steering *steering, uint32_t n_tokens);
void steering_recall(const struct processor_state *processor, uint64_t note);

#endif
