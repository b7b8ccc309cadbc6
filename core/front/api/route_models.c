/* The routes that describe the server: its health and its models. */
#include "front/api/routes.h"
#include "front/api/wire.h"

#include <inttypes.h>
#include <string.h>

static const char *const state_names[] = {
    [SERVED_LOADING] = "loading",
    [SERVED_READY] = "ready",
    [SERVED_FAILED] = "failed",
};

static enum served_state overall_state(const struct call_host *host)
{
    enum served_state state = SERVED_FAILED;

    for (size_t i = 0; i < host->n_models; i++) {
        if (served_state(host->models[i]) == SERVED_LOADING)
            return SERVED_LOADING;
        if (served_state(host->models[i]) == SERVED_READY)
            state = SERVED_READY;
    }
    return state;
}

void route_health(struct call *call)
{
    const struct call_host *host = call->host;
    enum served_state state = overall_state(host);
    struct buf *out = &call->reply;

    buf_printf(out, "{\"status\":\"%s\",\"models\":[", state_names[state]);
    for (size_t i = 0; i < host->n_models; i++) {
        const struct served *model = host->models[i];

        wire_comma(out);
        buf_append_text(out, "{\"name\":");
        wire_text(out, served_name(model));
        buf_printf(out, ",\"state\":\"%s\"", state_names[served_state(model)]);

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

void route_live(struct call *call)
{
    buf_append_text(&call->reply, "{\"status\":\"live\"}");
    call_reply(call, 200);
}

static void write_model(struct buf *out, const struct call_host *host, const struct served *model)
{
    buf_append_text(out, "{\"id\":");
    wire_text(out, served_name(model));
    buf_printf(out, ",\"object\":\"model\",\"created\":%" PRIu64 ",\"owned_by\":\"tenon\"",
               host->started_unix_s);
    buf_printf(out, ",\"state\":\"%s\"", state_names[served_state(model)]);

    if (served_text(model))
        buf_printf(out, ",\"max_model_len\":%u", served_text(model)->context);
    buf_append_char(out, '}');
}

void route_models(struct call *call)
{
    struct buf *out = &call->reply;

    buf_append_text(out, "{\"object\":\"list\",\"data\":[");
    for (size_t i = 0; i < call->host->n_models; i++) {
        wire_comma(out);
        write_model(out, call->host, call->host->models[i]);
    }
    buf_append_text(out, "]}");

    call_reply(call, 200);
}

void route_model(struct call *call)
{
    const char *name = http_path(call->request) + strlen(MODEL_PATH_PREFIX);

    for (size_t i = 0; i < call->host->n_models; i++) {
        if (strcmp(served_name(call->host->models[i]), name) == 0) {
            write_model(&call->reply, call->host, call->host->models[i]);
            call_reply(call, 200);
            return;
        }
    }

    problem_set_no_model(&call->problem, name);
    call_fail(call, &call->problem);
}
