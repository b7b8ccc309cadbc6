/* commands.h: what operators and peers ask of a model's adapters. Loop thread only. */
#ifndef FRONT_ADAPTERS_COMMANDS_H
#define FRONT_ADAPTERS_COMMANDS_H

#include "front/adapters/adapters.h"
#include "front/adapters/copy.h"

enum { ANY_SLOT = -1 };

/* An adapter on its way from its source. */
struct load;

enum load_purpose {
    LOAD_FOR_REQUESTS, /* the table's own */
    LOAD_INTO_SLOT,
    LOAD_AND_ACTIVATE,
    LOAD_FOR_PEER, /* it takes no slot */
};

/* Valid during the callback. */
struct load_result {
    const struct tenon_error *error; /* or NULL, and then the rest are set */
    const struct adapter_copy *copy;
    uint32_t slot;
    const char *evicted; /* or NULL */
};

/* All of its text is as a request gave it. */
struct load_command {
    enum load_purpose purpose;
    const char *name;
    int slot;

    /* Each may be NULL. */
    const char *source; /* within adapter_dir, or the peer's name for the adapter */
    const char *peer;
    const char *peer_model;
    const char *digest; /* that the content must have */

    bool continues_transfer; /* a peer is to get the content that it has begun on */

    /* Once, from the loop, unless the command is cancelled. */
    void (*on_done)(void *context, const struct load_result *result);
    void *context;
};

/* Refuses a file or a host that the configuration does not allow. */
int adapters_start_load(struct adapters *adapters, const struct load_command *command,
                        struct load **out, struct tenon_error *err);

/* One that the engine already has goes on to its end. */
void adapters_cancel_load(struct load *load);

/* Lets go of what a peer was being sent. */
void adapters_end_transfer(struct adapters *adapters, const char *name);

/* It must be resident. "" leaves none active. */
int adapters_activate(struct adapters *adapters, const char *name, struct tenon_error *err);

#endif
