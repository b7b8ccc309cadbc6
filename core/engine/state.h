/* state.h: an engine's own record, for the files that make up its process. */
#ifndef ENGINE_STATE_H
#define ENGINE_STATE_H

#include "engine/channel.h"
#include "engine/setup.h"
#include "engine/status.h"
#include "sched/sched.h"

#include <pthread.h>

struct engine {
    struct event_base *base;
    struct channel *channel;
    struct event *step_due;
    struct engine_status *status;
    bool failed;
    bool lacks_memory; /* which its exit status tells, in case no message can */

    /* A copy of COMMAND_LOAD, since plugins may read their settings at any time. */
    struct buf load_bytes;
    struct message load;

    struct setup setup;
    struct tenon_instance *instance;
    struct sched *sched;
    struct tiers *tiers;
    struct compiler *compiler;
    struct transfers *transfers; /* NULL with no cluster secret */
    struct chain *chain;         /* these two are NULL unless it is such a stage */
    struct follower *follower;
    struct dump *dump;                   /* or NULL */
    const struct tenon_batch *in_flight; /* between two turns of the loop, or NULL */

    /* Since the last EFFECT_STEP. */
    struct output *outputs;
    size_t n_outputs;
    size_t capacity;
    struct arena messages;
    struct kv_log kv_log;
    bool output_lost;

    pthread_mutex_t progress_lock;
    uint64_t progress_sent_ns;
};

/* engine.c. Here and below, a context is the engine. */
void engine_give_up(struct engine *engine, const struct tenon_error *err);
void engine_send_notice(void *context, const struct notice *notice);

/* Does nothing unless it is a stage. */
void engine_tell_stage(struct engine *engine, enum event_kind kind, const char *message);

/* load.c. Clear it whether or not it has been loaded. */
int load_model(struct engine *engine, const struct message *command, struct tenon_error *err);
void load_clear(struct engine *engine);

/* steps.c */
void steps_run(int fd, short what, void *context);
void steps_soon(struct engine *engine);
void steps_keep_output(void *context, const struct output *output);
void steps_keep_kv(void *context, const struct kv_event *event);

/* Ends the batch that is in flight, if one is. */
void steps_settle(struct engine *engine);

#endif
