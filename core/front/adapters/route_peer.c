#include "front/adapters/route_peer.h"

#include "base/clock.h"
#include "front/adapters/commands.h"
#include "front/adapters/peer.h"
#include "front/api/gate.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

struct piece_request {
    struct signature signature;
    json_t *body;
    const char *name;
    uint64_t offset;
    struct adapters *adapters;
    struct load *load; /* while it is under way */
};

void route_adapter_fail(struct call *call, const struct tenon_error *err)
{
    if (err->status == TENON_ENOTFOUND)
        problem_set(&call->problem, PROBLEM_NO_MODEL, NULL, "%s", err->message);
    else
        problem_set_error(&call->problem, NULL, err);
    call_fail(call, &call->problem);
}

static void free_request(void *state)
{
    struct piece_request *asked = state;

    if (asked->load)
        adapters_cancel_load(asked->load);
    json_decref(asked->body);
    free(asked);
}

/* The copy is in memory, so this is as quick as any other reply of its size. */
static int write_piece(const struct piece_request *asked, const struct adapter_copy *copy,
                       struct buf *out, struct tenon_error *err)
{
    struct piece_head head = {copy->n_bytes, copy->digest};

    if (asked->offset >= copy->n_bytes)
        return fail(err, TENON_EINVAL, "`offset` is past the adapter's end");

    size_t len = MIN(copy->n_bytes - asked->offset, PEER_PIECE_BYTES);
    buf_append(out, &head, sizeof head);

    char *bytes = buf_extend(out, len);
    if (!bytes)
        return fail_memory(err);
    if (pread(copy->fd, bytes, len, (off_t)asked->offset) != (ssize_t)len)
        return fail_errno(err, "cannot read the copy of the adapter");

    if (asked->offset + len == copy->n_bytes)
        adapters_end_transfer(asked->adapters, asked->name);
    return TENON_OK;
}

static void on_read(void *context, const struct load_result *result)
{
    struct call *call = context;
    struct piece_request *asked = call->state;
    struct tenon_error err = ERROR_INIT;

    asked->load = NULL;
    if (result->error || write_piece(asked, result->copy, &call->reply, &err) != TENON_OK) {
        route_adapter_fail(call, result->error ? result->error : &err);
        return;
    }

    struct signature signature =
        signature_make(call->config->cluster_secret, &asked->signature, &call->reply);

    if (!signature.text[0]) {
        problem_set_memory(&call->problem);
        call_fail(call, &call->problem);
        return;
    }

    http_set_header(call->request, PEER_SIGNATURE_HEADER, signature.text);
    http_set_header(call->request, "Content-Type", "application/octet-stream");
    call_reply(call, 200);
}

/* As with other requests, any name will do for the only model. */
static struct served *find_model(const struct call *call, struct field field)
{
    const struct supervisor *supervisor = call->host->supervisor;
    const char *name = field_name(field_require(field));

    if (!name)
        return NULL;

    struct served *model = supervisor_n_models(supervisor) == 1 ? supervisor_model(supervisor, 0)
                                                                : supervisor_find(supervisor, name);
    if (!model)
        problem_set_no_model(field.problem, name);
    return model;
}

static void read_request(struct call *call, struct piece_request *asked)
{
    struct tenon_error err = ERROR_INIT;

    if (jsonx_parse(buf_text(&call->body), call->body.len, &asked->body, &err) != TENON_OK)
        problem_set_error(&call->problem, NULL, &err);

    struct field body = {.value = asked->body, .problem = &call->problem};
    int64_t time_s = field_integer(field_require(field_member(&body, "time")), 0, INT64_MAX, 0);

    if (llabs(time_s - (int64_t)(clock_unix_ms() / 1000)) > PEER_MAX_SKEW_S)
        problem_set(&call->problem, PROBLEM_FORBIDDEN, "time",
                    "the request is old, or the two clocks are more than %d s apart",
                    PEER_MAX_SKEW_S);

    asked->name = field_name(field_require(field_member(&body, "name")));
    asked->offset = (uint64_t)field_integer(field_member(&body, "offset"), 0, INT64_MAX, 0);

    struct served *model = find_model(call, field_member(&body, "model"));
    asked->adapters = model ? served_adapters(model) : NULL;
}

/* It needs no engine, so it does not go through call_run(), which would load the model. */
void route_peer_adapter(struct call *call)
{
    static const struct call_steps steps = {.free_state = free_request};
    struct piece_request *asked = calloc(1, sizeof *asked);
    struct tenon_error err = ERROR_INIT;

    call->steps = &steps;
    call->state = asked;

    if (!asked)
        problem_set_memory(&call->problem);
    else if (gate_admits_peer(call, &asked->signature))
        read_request(call, asked);

    if (!asked || call->problem.kind != PROBLEM_NONE) {
        call_fail(call, &call->problem);
        return;
    }

    struct load_command command = {
        .purpose = LOAD_FOR_PEER,
        .name = asked->name,
        .slot = ANY_SLOT,
        .continues_transfer = asked->offset > 0,
        .on_done = on_read,
        .context = call,
    };
    if (adapters_start_load(asked->adapters, &command, &asked->load, &err) != TENON_OK)
        route_adapter_fail(call, &err);
}
