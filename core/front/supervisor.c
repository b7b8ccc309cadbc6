#include "front/supervisor.h"

#include <stdlib.h>

struct supervisor {
    struct served_host host;
    struct served_observer observer;
    struct config *config;
    struct served **models;
    size_t n_models;
};

int supervisor_new(struct event_base *base, struct events *events, struct config *config,
                   struct supervisor **out, struct tenon_error *err)
{
    struct supervisor *supervisor = calloc(1, sizeof *supervisor);

    if (!supervisor)
        return fail_memory(err);

    supervisor->config = config_ref(config);
    supervisor->host =
        (struct served_host){base, events, config, .observer = &supervisor->observer};
    *out = supervisor;
    return TENON_OK;
}

void supervisor_free(struct supervisor *supervisor)
{
    if (!supervisor)
        return;

    while (supervisor->n_models > 0)
        served_free(supervisor->models[--supervisor->n_models]);
    free(supervisor->models);
    config_free(supervisor->config);
    free(supervisor);
}

int supervisor_start(struct supervisor *supervisor,
                     void (*on_state)(void *context, struct served *served), void *context,
                     struct tenon_error *err)
{
    const struct config *config = supervisor->config;

    supervisor->host.on_state = on_state;
    supervisor->host.context = context;
    supervisor->models = calloc(config->n_models, sizeof(struct served *));
    if (!supervisor->models)
        return fail_memory(err);

    for (size_t i = 0; i < config->n_models; i++) {
        int status = served_new(&supervisor->host, &config->models[i], &supervisor->models[i], err);

        if (status != TENON_OK)
            return status;
        supervisor->n_models++;
    }
    return TENON_OK;
}

struct config *supervisor_config(const struct supervisor *supervisor)
{
    return supervisor->config;
}

struct events *supervisor_events(const struct supervisor *supervisor)
{
    return supervisor->host.events;
}

size_t supervisor_n_models(const struct supervisor *supervisor)
{
    return supervisor->n_models;
}

struct served *supervisor_model(const struct supervisor *supervisor, size_t index)
{
    return supervisor->models[index];
}

struct served *supervisor_find(const struct supervisor *supervisor, const char *name)
{
    for (size_t i = 0; i < supervisor->n_models; i++) {
        if (config_names_model(served_config(supervisor->models[i]), name))
            return supervisor->models[i];
    }
    return NULL;
}

void supervisor_observe(struct supervisor *supervisor, const struct served_observer *observer)
{
    supervisor->observer = observer ? *observer : (struct served_observer){0};
}
