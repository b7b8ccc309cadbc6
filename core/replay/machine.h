/* machine.h: what all simulated workers have in common: a backend, and a scheduler's settings. */
#ifndef REPLAY_MACHINE_H
#define REPLAY_MACHINE_H

#include "engine/setup.h"
#include "sched/sched.h"

#include <tenon/timing.h>

/* A token is a byte: the size of the vocabulary costs nothing that the profile does not have. */
enum { MACHINE_VOCAB = 256 };

/* It points into itself, so it stays where it is. */
struct machine {
    struct setup setup; /* only its backend and its limits */
    const struct tenon_timing *timing;
    const struct tenon_simulated *facts;
    struct sched_settings sched; /* all but the sink */
};

/* Clear it either way. */
int machine_open(struct machine *machine, const struct config *config, struct tenon_error *err);
void machine_clear(struct machine *machine);

int machine_load(const struct machine *machine, struct tenon_instance **instance,
                 struct tenon_error *err);

#endif
