/* The routes that describe the server: its health and its models. */
#include "front/adapters/adapters.h"
#include "front/api/route.h"
#include "front/api/wire.h"

#include <inttypes.h>
#include <string.h>

#define MODELS_BELOW "/v1/models/"

static enum served_state overall_state(const struct call_host *host)
{
    if (supervisor_is_starting(host->supervisor))
        return SERVED_LOADING;

    /* One that is unloaded takes requests too. */
    for (size_t i = 0; i < supervisor_n_models(host->supervisor); i++) {
        if (served_state(supervisor_model(host->supervisor, i)) != SERVED_FAILED)
            return SERVED_READY;
    }
    return SERVED_FAILED;
}

static void get_health(struct call *call)
{
    const struct call_host *host = call->host;
    enum served_state state = overall_state(host);
    struct buf *out = &call->reply;

    buf_printf(out, "{\"status\":\"%s\",\"models\":[", served_state_name(state));
    for (size_t i = 0; i < supervisor_n_models(host->supervisor); i++) {
        const struct served *model = supervisor_model(host->supervisor, i);

        wire_comma(out);
        buf_append_text(out, "{\"name\":");
        wire_text(out, served_name(model));
        buf_printf(out, ",\"state\":\"%s\"", served_state_name(served_state(model)));

        /* The cause may name the operator's files, and this route needs no key. */
        if (served_state(model) == SERVED_FAILED && call->is_trusted) {
            buf_append_text(out, ",\"error\":");
            wire_text(out, served_error(model)->message);
        }
        buf_append_char(out, '}');
    }
    buf_append_text(out, "]}");

    call_reply(call, state == SERVED_READY ? 200 : 503);
}

static void get_live(struct call *call)
{
    buf_append_text(&call->reply, "{\"status\":\"live\"}");
    call_reply(call, 200);
}

/* `adapter` is NULL for the model itself. */
static void write_model(struct buf *out, const struct call_host *host, const struct served *model,
                        const char *adapter)
{
    buf_append_text(out, "{\"id\":");
    wire_text(out, adapter ? adapter : served_name(model));
    if (adapter) {
        buf_append_text(out, ",\"parent\":");
        wire_text(out, served_name(model));
    }

    buf_printf(out, ",\"object\":\"model\",\"created\":%" PRIu64 ",\"owned_by\":\"tenon\"",
               host->started_unix_s);
    buf_printf(out, ",\"state\":\"%s\"", served_state_name(served_state(model)));

    if (served_text(model))
        buf_printf(out, ",\"max_model_len\":%u", served_text(model)->context);
    buf_append_char(out, '}');
}

static void get_models(struct call *call)
{
    struct buf *out = &call->reply;

    buf_append_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < supervisor_n_models(call->host->supervisor); i++) {
        const struct served *model = supervisor_model(call->host->supervisor, i);
        const char *adapter;

        wire_comma(out);
        write_model(out, call->host, model, NULL);

        for (size_t n = 0; (adapter = adapters_name(served_adapters(model), n)); n++) {
            wire_comma(out);
            write_model(out, call->host, model, adapter);
        }
    }
    buf_append_text(out, "]}");

    call_reply(call, 200);
}

static void get_model(struct call *call)
{
    const char *name = http_path(call->request) + strlen(MODELS_BELOW);
    const struct supervisor *supervisor = call->host->supervisor;
    const struct served *model = supervisor_find(supervisor, name);
    const char *adapter = model ? NULL : name;

    for (size_t i = 0; !model && i < supervisor_n_models(supervisor); i++) {
        if (adapters_has(served_adapters(supervisor_model(supervisor, i)), name))
            model = supervisor_model(supervisor, i);
    }

    if (model) {
        write_model(&call->reply, call->host, model, adapter);
        call_reply(call, 200);
        return;
    }

    problem_set_no_model(&call->problem, name);
    call_fail(call, &call->problem);
}

const struct route model_routes[] = {
    {"GET", "/v1/models", get_models, ACCESS_KEY, NULL},
    {"GET", MODELS_BELOW, get_model, ACCESS_KEY, NULL},
    {"GET", "/health", get_health, ACCESS_OPEN, NULL},
    {"GET", "/health/live", get_live, ACCESS_OPEN, NULL},
    {0},
};
