/* stint.h: one attempt to run a model, from fetching its files to the end of its engine.
 *
 * It decides nothing. Whenever its phase changes, it pokes the supervisor. Loop thread only.
 */
#ifndef FRONT_STINT_H
#define FRONT_STINT_H

#include "front/child.h"
#include "front/fetch.h"
#include "front/relay.h"

enum stint_phase {
    STINT_FETCHING,
    STINT_UNNEEDED, /* its edition has the fingerprint of plan.unless, so it started no engine */
    STINT_LOADING,
    STINT_READY,
    STINT_STOPPING,
    STINT_ENDED,
};

enum stint_fate {
    FATE_STOPPED, /* as it was told to */
    FATE_FAILED,  /* it said why */
    FATE_CRASHED, /* or hung */
    FATE_KILLED,  /* from outside, as when memory runs out, so what it was calling says nothing */
};

struct stint_plan {
    struct edition *edition;      /* is fetched, unless it has been read */
    struct content *previous;     /* to compare with, or NULL */
    const struct digest *unless;  /* or NULL */
    const struct pairs *left_out; /* libraries, each with the reason; or NULL */
    bool needs_whole_context;
};

struct stint {
    enum stint_phase phase;
    struct edition *edition;
    struct relay relay;

    /* Once it has been ready. */
    bool was_ready;
    uint32_t context;
    uint64_t pool_tokens;
    uint64_t tail_bytes; /* these two as in struct engine_status */
    uint64_t wanted_tail_bytes;
    bool takes_adapters;
    json_t *fields;
    struct buf why; /* that backend */

    /* Once it has ended. */
    enum stint_fate fate;
    struct tenon_error error;
    struct engine_status last;

    /* Whoever has its requests sets these, and gets all effects that are about them. */
    void (*on_effect)(void *context, const struct message *effect);
    void *effect_context;

    /* The rest is its own. */
    struct served_host *host;
    struct fetch *fetch;
    struct child *child;
    struct pairs left_out;
    bool needs_whole_context;
    bool has_unless;
    struct digest unless;
    uint32_t hang_timeout_ms;
    struct event *watch;
    uint64_t n_beats;
    uint32_t n_silent_looks;
    bool has_hung;
};

/* NULL when memory runs out. Any other failure is its end. */
struct stint *stint_new(struct served_host *host, const struct stint_plan *plan);

/* Once it has ended. */
void stint_free(struct stint *stint);

/* Takes up what may differ in an edition of the same fingerprint. */
void stint_renew(struct stint *stint, struct edition *edition);

/* Does nothing if the engine is gone. */
void stint_send(struct stint *stint, const struct message *command);

/* While it has requests, an engine that stays silent is killed. */
void stint_watch(struct stint *stint, bool has_requests);

/* One that is not ready yet has nothing to lose, and gets no grace. */
void stint_stop(struct stint *stint, unsigned grace_ms);

void stint_read_status(const struct stint *stint, struct engine_status *status);

#endif
