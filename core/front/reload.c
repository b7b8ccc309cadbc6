/* reload.c: every model prepares for the new settings, and then all of them commit, or none. */
#include "base/file.h"
#include "front/supervisor_parts.h"

#include <string.h>

static void drop_proposal(struct supervisor *supervisor)
{
    if (supervisor->proposed.config)
        lineup_release(&supervisor->proposed, &supervisor->present);
}

static void log_refusal(const struct tenon_error *err)
{
    log_error("the reload has changed nothing: %s", err->message);
}

static void abandon(struct supervisor *supervisor, const struct tenon_error *err)
{
    log_refusal(err);
    drop_proposal(supervisor);
    supervisor->reload_error = *err;
    supervisor->is_reloading = false;
}

/* An engine would only warn of it. One that is in force already holds up no other change. */
static int check_state_dir(const struct config *present, const struct config *proposed,
                           struct tenon_error *err)
{
    const char *folder = proposed->state_dir;

    if (!folder || (present->state_dir && strcmp(present->state_dir, folder) == 0) ||
        file_check_folder(folder, err) == TENON_OK)
        return TENON_OK;

    err->status = ERROR_BAD_SETTING;
    return error_wrap(err, "state_dir");
}

int supervisor_reload(struct supervisor *supervisor, struct tenon_error *err)
{
    struct config *config = NULL;
    int status = supervisor->host.stop_by_ns != NEVER_NS
                     ? fail(err, TENON_EUNAVAILABLE, "the server is stopping")
                     : supervisor->owner.read_config(supervisor->owner.context, &config, err);

    host_poke(supervisor->host.changed);
    if (status != TENON_OK) {
        log_refusal(err);
        return status;
    }

    drop_proposal(supervisor);
    supervisor->is_reloading = true;
    supervisor->reload_error.status = TENON_OK;

    status = check_state_dir(supervisor->present.config, config, err);
    if (status == TENON_OK)
        status = lineup_init(&supervisor->proposed, supervisor, config, err);
    if (status != TENON_OK)
        abandon(supervisor, err);
    config_free(config);
    return status;
}

void reload_cancel(struct supervisor *supervisor)
{
    drop_proposal(supervisor);
    if (supervisor->is_reloading)
        error_set(&supervisor->reload_error, TENON_EUNAVAILABLE, "the server is stopping");
    supervisor->is_reloading = false;
}

/* A model that is added is loaded first, so that a slip in its entry is found in time. Where the
 * limit might leave no room for it, it is queued after the commit instead. */
static int prepare_all(struct supervisor *supervisor, struct tenon_error *err)
{
    struct config *config = supervisor->proposed.config;
    size_t n_most = supervisor->present.len;
    int result = TENON_OK;

    for (size_t i = 0; i < supervisor->proposed.len; i++) {
        struct served *served = supervisor->proposed.models[i];
        bool loads = served->is_new && config->models[i].load == LOAD_AT_START &&
                     (config->max_loaded_models == 0 || ++n_most <= config->max_loaded_models);
        int status = served_prepare(served, config, &config->models[i], loads, err);

        if (status == TENON_EBUSY)
            result = status;
        else if (status != TENON_OK)
            return status;
    }
    return result;
}

static void commit(struct supervisor *supervisor)
{
    struct lineup old = supervisor->present;
    struct lineup *new = &supervisor->present;

    *new = supervisor->proposed;
    supervisor->proposed = (struct lineup){0};

    for (size_t i = 0; i < new->len; i++)
        served_commit(new->models[i], new->config, &new->config->models[i]);
    lineup_release(&old, new);

    if (supervisor->owner.on_commit)
        supervisor->owner.on_commit(supervisor->owner.context);
}

static void end_if_replaced(struct supervisor *supervisor)
{
    struct tenon_error *err = &supervisor->reload_error;

    for (size_t i = 0; i < supervisor->present.len; i++) {
        const struct served *served = supervisor->present.models[i];

        if (served_is_being_replaced(served))
            return;
        if (served->setback.status != TENON_OK && served->change == CHANGE_REPLACED)
            error_set(err, TENON_EUNAVAILABLE, "the rest is applied, but [%s] %s",
                      served_name(served), served->setback.message);
    }

    supervisor->is_reloading = false;
    if (err->status == TENON_OK)
        log_info("reloaded");
    else
        log_error("reloaded: %s", err->message);
}

void reload_advance(struct supervisor *supervisor)
{
    struct tenon_error err = ERROR_INIT;

    if (supervisor->proposed.config) {
        int status = prepare_all(supervisor, &err);

        if (status == TENON_OK)
            commit(supervisor);
        else if (status != TENON_EBUSY)
            abandon(supervisor, &err);
    }

    if (supervisor->is_reloading && !supervisor->proposed.config)
        end_if_replaced(supervisor);
}

int supervisor_check_reload(const struct supervisor *supervisor, struct tenon_error *err)
{
    if (supervisor->is_reloading)
        return TENON_EBUSY;

    *err = supervisor->reload_error;
    return err->status;
}

const char *supervisor_model_change(const struct supervisor *supervisor, size_t index)
{
    static const char *const names[] = {
        [CHANGE_KEPT] = "kept", [CHANGE_ADDED] = "added", [CHANGE_REPLACED] = "replaced"};

    return names[supervisor->present.models[index]->change];
}
