/* adapters.h: one model's adapters, and which of its engine's slots holds which.
 *
 * The table outlives engines, and keeps a private copy of every resident adapter, so a new engine
 * gets the same content whatever has become of the files. Loop thread only, but for adapters_has().
 */
#ifndef FRONT_ADAPTERS_ADAPTERS_H
#define FRONT_ADAPTERS_ADAPTERS_H

#include "base/json.h"

#include <stdbool.h>

struct adapters;
struct config;
struct event_base;
struct message;
struct model_config;
struct params;

/* One request's hold on an adapter's content. While it exists, its slot is not overwritten. */
struct adapter_binding;

struct adapters_host {
    struct event_base *base;

    /* To the current engine. Called only between adapters_engine_started() and _stopped(). */
    void (*send)(void *context, const struct message *command);

    /* Bindings that were waiting may be ready now, or have failed. It is called from the loop,
     * never from within a function of this header. */
    void (*on_change)(void *context);
    void *context;
};

/* Both keep a reference to the configuration, and read no file. Reconfiguring leaves resident
 * adapters in place, unless the source that was configured for one has changed or gone. */
int adapters_new(const struct adapters_host *host, const struct config *config,
                 const struct model_config *model, struct adapters **out, struct tenon_error *err);
int adapters_reconfigure(struct adapters *adapters, const struct config *config,
                         const struct model_config *model, struct tenon_error *err);

/* Commands under way end with an error. Bindings fail, and must still be released. */
void adapters_free(struct adapters *adapters);

/* A new engine is ready, with or without a stop before it. Every binding waits until its adapter
 * has been restored. n_slots is 0 if the backend takes no adapters. */
void adapters_engine_started(struct adapters *adapters, uint32_t n_slots);
void adapters_engine_stopped(struct adapters *adapters);

/* Before the stop of an engine that has ended unasked, with the filling_slot of its status: whether
 * it was loading an adapter. One that keeps ending engines gets no slot, and its bindings fail. */
bool adapters_accuse(struct adapters *adapters, uint32_t filling_slot);

/* After a stop that no engine is about to follow: commands that need one end with that error. */
void adapters_fail_commands(struct adapters *adapters, const struct tenon_error *err);

/* Before an engine with other weights starts: only what is configured remains. */
void adapters_forget_commands(struct adapters *adapters);

/* Whether the engine owes an answer. */
bool adapters_await_engine(const struct adapters *adapters);

/* An EFFECT_ADAPTER_LOADED, of the current engine only. */
void adapters_on_effect(struct adapters *adapters, const struct message *effect);

/* Whether a request may name it. Any thread. */
bool adapters_has(struct adapters *adapters, const char *name);

/* Those names, by index, until the loop next runs. NULL after the last. */
const char *adapters_name(const struct adapters *adapters, size_t index);

/* The name of what a slot holds, counting from 0, or NULL. Until the loop next runs. */
const char *adapters_slot_name(const struct adapters *adapters, uint32_t index);

/* Appends names, with commas between: of those that requests are using, and are waiting for. */
void adapters_list_busy(const struct adapters *adapters, struct buf *used, struct buf *awaited);

/* A NULL name takes the active adapter, and "" the bare model. *out is NULL if that is no adapter.
 * Fails with TENON_ENOTFOUND for a name that it does not have. */
int adapters_bind(struct adapters *adapters, const char *name, struct adapter_binding **out,
                  struct tenon_error *err);

/* These three take NULL, which is always ready. */
struct adapter_binding *adapter_binding_ref(struct adapter_binding *binding);
void adapter_binding_unref(struct adapter_binding *binding);

/* Call it before each submit, on a copy of the params as the request gave them: it sets the slot,
 * and chains the content's digest into the salt. TENON_EBUSY means wait for on_change(), and any
 * other failure is the request's end. */
int adapter_binding_apply(const struct adapter_binding *binding, struct params *params,
                          struct tenon_error *err);

struct adapters_stats {
    uint64_t n_slots;
    uint64_t n_resident;
    uint64_t n_waiting; /* requests whose adapter has no slot yet */
    uint64_t n_loads;
    uint64_t n_failed_loads;
    uint64_t n_evictions;
};

struct adapters_stats adapters_stats(const struct adapters *adapters);

/* {"active": name or null, "known": [names], "waiting": n, "slots": [{"slot", "name", "digest",
 * "bytes", "requests", "draining"}]}, with only the slots that hold something. A slot whose name
 * has passed to newer weights has a null one. NULL when memory runs out. */
json_t *adapters_describe(const struct adapters *adapters);

#endif
