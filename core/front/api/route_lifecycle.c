/* The routes that reload the settings, and load and unload models. Each answers when it is done. */
#include "base/clock.h"
#include "front/api/route.h"
#include "front/api/wire.h"

#include <string.h>
#include <strings.h>

#define MODELS_BELOW "/admin/models/"

static void reply_with_state(struct call *call, const struct served *model)
{
    buf_append_text(&call->reply, "{\"name\":");
    wire_text(&call->reply, served_name(model));
    buf_printf(&call->reply, ",\"state\":\"%s\"}", served_state_name(served_state(model)));
    call_reply(call, 200);
}

static void fail_reload(struct call *call, const struct tenon_error *err)
{
    problem_set(&call->problem, PROBLEM_INVALID, NULL, "%s", err->message);
    call_fail(call, &call->problem);
}

static void await_reload(void *context)
{
    struct call *call = context;
    const struct supervisor *supervisor = call->host->supervisor;
    struct tenon_error err = ERROR_INIT;
    int status = supervisor_check_reload(supervisor, &err);

    if (status == TENON_EBUSY) {
        call_await_change(call, await_reload);
        return;
    }
    if (status != TENON_OK) {
        fail_reload(call, &err);
        return;
    }

    buf_append_text(&call->reply, "{\"models\":[");
    for (size_t i = 0; i < supervisor_n_models(supervisor); i++) {
        wire_comma(&call->reply);
        buf_append_text(&call->reply, "{\"name\":");
        wire_text(&call->reply, served_name(supervisor_model(supervisor, i)));
        buf_printf(&call->reply, ",\"change\":\"%s\"}", supervisor_model_change(supervisor, i));
    }
    buf_append_text(&call->reply, "]}");
    call_reply(call, 200);
}

static void post_reload(struct call *call)
{
    struct tenon_error err = ERROR_INIT;

    if (supervisor_reload(call->host->supervisor, &err) == TENON_OK)
        await_reload(call);
    else
        fail_reload(call, &err);
}

static void await_load(void *context)
{
    struct call *call = context;
    struct tenon_error err = ERROR_INIT;
    int status = served_check_claim(call->view.served, &err);

    if (status == TENON_EBUSY) {
        call_await_change(call, await_load);
    } else if (status == TENON_OK) {
        reply_with_state(call, call->view.served);
    } else {
        problem_set_error(&call->problem, NULL, &err);
        call_fail(call, &call->problem);
    }
}

static void await_unload(void *context)
{
    struct call *call = context;

    if (served_state(call->view.served) == SERVED_UNLOADING)
        call_await_change(call, await_unload);
    else
        reply_with_state(call, call->view.served);
}

/* Without a claim, a load that waits for room could unload the model before this has answered. */
static void load(struct call *call, struct served *model)
{
    struct tenon_error ignored = ERROR_INIT;

    served_load(model);
    if (served_claim(model, &ignored) == TENON_OK)
        call->claimed = model;
    await_load(call);
}

static void unload(struct call *call, struct served *model)
{
    struct buf force = {0};
    bool is_given = http_query(call->request, "force", &force);
    bool is_forced = strcasecmp(buf_text(&force), "true") == 0;
    uint64_t grace_ms = is_forced ? 0 : served_config(model)->unload_grace_ms;

    if (is_given && !is_forced && strcasecmp(buf_text(&force), "false") != 0) {
        problem_set(&call->problem, PROBLEM_INVALID, "force", "`force` must be true or false");
        call_fail(call, &call->problem);
    } else {
        served_unload(model, "admin", clock_now_ns() + grace_ms * NS_PER_MS);
        await_unload(call);
    }
    buf_free(&force);
}

/* A name may hold slashes, so the verb is what follows the last. */
static void post_model(struct call *call)
{
    const char *name = http_path(call->request) + strlen(MODELS_BELOW);
    const char *verb = strrchr(name, '/');
    struct served *model = NULL;
    struct buf copy = {0};

    if (verb && (strcmp(verb, "/load") == 0 || strcmp(verb, "/unload") == 0)) {
        buf_append(&copy, name, (size_t)(verb - name));
        if (!(model = supervisor_find(call->host->supervisor, buf_text(&copy))))
            problem_set_no_model(&call->problem, buf_text(&copy));
        buf_free(&copy);
    } else {
        problem_set(&call->problem, PROBLEM_NO_ROUTE, NULL,
                    "the routes are " MODELS_BELOW "NAME/load and " MODELS_BELOW "NAME/unload");
    }

    if (!model) {
        call_fail(call, &call->problem);
        return;
    }

    served_view_take(model, &call->view);
    if (strcmp(verb, "/load") == 0)
        load(call, model);
    else
        unload(call, model);
}

const struct route lifecycle_routes[] = {
    {"POST", "/admin/reload", post_reload, ACCESS_ADMIN, NULL},
    {"POST", MODELS_BELOW, post_model, ACCESS_ADMIN, NULL},
    {0},
};
