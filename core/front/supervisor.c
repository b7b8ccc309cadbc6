/* supervisor.c: the set of models, and the round in which all of them take their steps. */
#include "front/recorder.h"
#include "front/supervisor_parts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

static struct served *find_by_name(const struct lineup *lineup, const char *name)
{
    for (size_t i = 0; i < lineup->len; i++) {
        if (strcmp(served_name(lineup->models[i]), name) == 0)
            return lineup->models[i];
    }
    return NULL;
}

int lineup_init(struct lineup *lineup, struct supervisor *supervisor, struct config *config,
                struct tenon_error *err)
{
    *lineup =
        (struct lineup){config_ref(config), calloc(config->n_models, sizeof(struct served *)), 0};
    if (!lineup->models)
        return fail_memory(err);

    for (size_t i = 0; i < config->n_models; i++) {
        struct served *served = find_by_name(&supervisor->present, config->models[i].name);

        if (!served) {
            if (served_new(&supervisor->host, config, &config->models[i], &served, err) != TENON_OK)
                return error_status(err);

            served->is_new = lineup != &supervisor->present;
            LIST_INSERT_HEAD(&supervisor->all, served, link);
        }
        lineup->models[lineup->len++] = served;
    }
    return TENON_OK;
}

void lineup_release(struct lineup *lineup, const struct lineup *kept)
{
    for (size_t i = 0; i < lineup->len; i++) {
        struct served *served = lineup->models[i];

        served_abort(served);
        if (find_by_name(kept, served_name(served)) != served) {
            served->is_removed = true;
            served_unload(served, "removed",
                          clock_now_ns() + served->model->unload_grace_ms * NS_PER_MS);
        }
    }

    free(lineup->models);
    config_free(lineup->config);
    *lineup = (struct lineup){0};
}

static void end_start_if_done(struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->present.len; i++) {
        if (supervisor->present.models[i]->wish == WISH_IF_ROOM)
            return;
    }
    supervisor->host.is_starting = false;
}

/* A watch that is set again from its own callback waits for the next round. */
static void call_watches(struct supervisor *supervisor)
{
    uint64_t round = ++supervisor->n_rounds;
    struct supervisor_watch *watch;

    while ((watch = TAILQ_FIRST(&supervisor->watches)) && watch->round <= round) {
        supervisor_unwatch(supervisor, watch);
        watch->on_change(watch->context);
    }
}

static void take_steps(evutil_socket_t fd, short what, void *context)
{
    struct supervisor *supervisor = context;

    (void)fd;
    (void)what;
    supervisor->host.wake_ns = NEVER_NS;

    for (struct served *next, *served = LIST_FIRST(&supervisor->all); served; served = next) {
        next = LIST_NEXT(served, link);
        served_advance(served);
        if (served->is_removed && served_is_at_rest(served)) {
            LIST_REMOVE(served, link);
            served_free(served);
        }
    }

    reload_advance(supervisor);
    residency_advance(supervisor);
    end_start_if_done(supervisor);

    if (supervisor->owner.on_change)
        supervisor->owner.on_change(supervisor->owner.context);
    call_watches(supervisor);
    host_poke_at(supervisor->host.changed, supervisor->host.wake_ns);
}

int supervisor_new(struct event_base *base, struct events *events, struct config *config,
                   struct supervisor **out, struct tenon_error *err)
{
    struct supervisor *supervisor = calloc(1, sizeof *supervisor);
    struct event *changed = supervisor ? evtimer_new(base, take_steps, supervisor) : NULL;

    if (!changed) {
        free(supervisor);
        return fail_memory(err);
    }

    supervisor->host = (struct served_host){.base = base,
                                            .events = events,
                                            .changed = changed,
                                            .is_starting = true,
                                            .stop_by_ns = NEVER_NS};
    supervisor->reload_error = (struct tenon_error)ERROR_INIT;
    TAILQ_INIT(&supervisor->watches);

    int status = lineup_init(&supervisor->present, supervisor, config, err);
    if (status == TENON_OK)
        *out = supervisor;
    else
        supervisor_free(supervisor);
    return status;
}

void supervisor_free(struct supervisor *supervisor)
{
    struct served *served;

    if (!supervisor)
        return;

    supervisor->owner = (struct supervisor_owner){0};
    reload_cancel(supervisor);
    LIST_FOREACH (served, &supervisor->all, link)
        served_unload(served, "stopping", 0);
    lineup_release(&supervisor->present, &supervisor->proposed);

    while (!LIST_EMPTY(&supervisor->all) || supervisor->host.n_fetches > 0)
        event_base_loop(supervisor->host.base, EVLOOP_ONCE);

    recorder_free(supervisor->host.recorder);
    event_free(supervisor->host.changed);
    free(supervisor);
}

void supervisor_start(struct supervisor *supervisor, const struct supervisor_owner *owner)
{
    supervisor->owner = *owner;
    for (size_t i = 0; i < supervisor->present.len; i++) {
        struct served *served = supervisor->present.models[i];

        if (served->model->load == LOAD_AT_START)
            served_wish(served, WISH_IF_ROOM);
    }
    host_poke(supervisor->host.changed);
}

bool supervisor_is_starting(const struct supervisor *supervisor)
{
    return supervisor->host.is_starting;
}

void supervisor_drain(struct supervisor *supervisor, uint64_t deadline_ns)
{
    struct served *served;

    supervisor->host.stop_by_ns = MIN(supervisor->host.stop_by_ns, deadline_ns);
    reload_cancel(supervisor);
    LIST_FOREACH (served, &supervisor->all, link)
        served_unload(served, "stopping", NEVER_NS);
}

bool supervisor_awaits_peers(const struct supervisor *supervisor)
{
    for (size_t i = 0; i < supervisor->present.len; i++) {
        if (roster_awaits_peers(supervisor->present.models[i]->roster))
            return true;
    }
    return false;
}

void supervisor_watch(struct supervisor *supervisor, struct supervisor_watch *watch)
{
    ASSERT(watch->round == 0);
    watch->round = supervisor->n_rounds + 1;
    TAILQ_INSERT_TAIL(&supervisor->watches, watch, link);

    if (watch->due_ns != 0 && watch->due_ns < supervisor->host.wake_ns) {
        supervisor->host.wake_ns = watch->due_ns;
        host_poke_at(supervisor->host.changed, watch->due_ns);
    }
}

void supervisor_unwatch(struct supervisor *supervisor, struct supervisor_watch *watch)
{
    if (watch->round != 0)
        TAILQ_REMOVE(&supervisor->watches, watch, link);
    watch->round = 0;
}

struct config *supervisor_config(const struct supervisor *supervisor)
{
    return supervisor->present.config;
}

struct events *supervisor_events(const struct supervisor *supervisor)
{
    return supervisor->host.events;
}

size_t supervisor_n_models(const struct supervisor *supervisor)
{
    return supervisor->present.len;
}

struct served *supervisor_model(const struct supervisor *supervisor, size_t index)
{
    return supervisor->present.models[index];
}

struct served *supervisor_find(const struct supervisor *supervisor, const char *name)
{
    for (size_t i = 0; i < supervisor->present.len; i++) {
        if (config_names_model(served_config(supervisor->present.models[i]), name))
            return supervisor->present.models[i];
    }
    return NULL;
}

void supervisor_observe(struct supervisor *supervisor, const struct served_observer *observer)
{
    supervisor->host.observer = observer ? *observer : (struct served_observer){0};
}
