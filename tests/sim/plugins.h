/* plugins.h: a processor, a grammar that is slow to compile, and a drafter that is often right. */
#ifndef SIM_PLUGINS_H
#define SIM_PLUGINS_H

#include "sched/sched.h"
#include "steer.h"

enum { MAX_RULES = 64 };

struct fake_plugins {
    uint64_t dice;
    uint32_t right_percent; /* of the drafter's tokens; 0 leaves it out */

    /* The prompt and solo output of the client that the request field "client" names. */
    const uint32_t *(*find_answer)(void *context, uint32_t client);
    void *context;
    uint64_t propose_ns; /* what each call of the drafter takes */
    uint64_t *now_ns;

    struct strategies strategies;
    struct rules_source source;
    struct rules rules[MAX_RULES];
    uint32_t lengths[MAX_RULES];
    bool is_held[MAX_RULES];
    int n_states;
    uint32_t n_proposals;
    const char *fault; /* how the scheduler broke the ABI's rules, if it has */
};

/* After the fields before `strategies` are set. There is one at a time. */
void fake_plugins_init(struct fake_plugins *plugins);

uint64_t fake_plugins_now_ns(void);

/* False if no grammar is being compiled. */
bool fake_plugins_finish_compile(struct fake_plugins *plugins, struct sched *sched);

bool fake_plugins_are_idle(const struct fake_plugins *plugins);

#endif
