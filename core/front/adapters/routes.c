/* The routes by which operators load and activate adapters. */
#include "front/adapters/commands.h"
#include "front/adapters/peer.h"
#include "front/adapters/route_peer.h"
#include "front/api/route.h"

#include <stdlib.h>
#include <string.h>

struct order {
    json_t *body; /* the command's text lies in it */
    struct load_command command;
    struct load *load; /* while it is under way */
};

static const char *const ACTIVATE_FIELDS[] = {"model", "name", NULL};
static const char *const LOAD_FIELDS[] = {"model", "name", "slot", "source", "digest", NULL};
static const char *const PROMOTE_FIELDS[] = {
    "model", "name", "source", "digest", "peer", "peer_model", NULL,
};

static void free_order(void *state)
{
    struct order *order = state;

    if (order->load)
        adapters_cancel_load(order->load);
    json_decref(order->body);
    free(order);
}

/* A misspelt field would load other weights than those that were meant. */
static void refuse_other_fields(const struct field *body, const char *const *fields)
{
    const char *key;
    json_t *value;

    json_object_foreach (body->value, key, value) {
        const char *const *known = fields;

        while (*known && strcmp(*known, key) != 0)
            known++;
        if (!*known && !json_is_null(value))
            field_fail(field_member(body, key), PROBLEM_INVALID, "is not a field of this command");
    }
}

static void read_order(struct call *call, const struct field *body, enum load_purpose purpose,
                       const char *const *fields)
{
    struct order *order = call->state = calloc(1, sizeof *order);

    if (!order) {
        problem_set_memory(body->problem);
        return;
    }

    refuse_other_fields(body, fields);
    order->command = (struct load_command){
        .purpose = purpose,
        .name = field_name(field_require(field_member(body, "name"))),
        .slot = (int)field_integer(field_member(body, "slot"), 0, INT16_MAX, ANY_SLOT),
        .source = field_name(field_member(body, "source")),
        .peer = field_name(field_member(body, "peer")),
        .peer_model = field_name(field_member(body, "peer_model")),
        .digest = field_name(field_member(body, "digest")),
    };

    if (order->command.peer_model)
        field_require(field_member(body, "peer"));
    if (field_ok(*body))
        order->body = json_incref(body->value);
}

static void read_activate(struct call *call, const struct field *body)
{
    read_order(call, body, LOAD_AND_ACTIVATE, ACTIVATE_FIELDS);
}

static void read_load(struct call *call, const struct field *body)
{
    field_require(field_member(body, "slot"));
    read_order(call, body, LOAD_INTO_SLOT, LOAD_FIELDS);
}

static void read_promote(struct call *call, const struct field *body)
{
    read_order(call, body, LOAD_AND_ACTIVATE, PROMOTE_FIELDS);
}

static void take_and_reply(struct call *call, json_t *reply)
{
    jsonx_append(&call->reply, reply);
    json_decref(reply);
    call_reply(call, 200);
}

/* Since json_pack() would also make null of a text that it has no memory for. */
static json_t *text_or_null(const char *text)
{
    return text && text[0] ? json_string(text) : json_null();
}

static void activate(struct call *call)
{
    const char *name = ((struct order *)call->state)->command.name;
    struct tenon_error err = ERROR_INIT;

    if (adapters_activate(call->adapters, name, &err) == TENON_OK)
        take_and_reply(call, json_pack("{so}", "active", text_or_null(name)));
    else
        route_adapter_fail(call, &err);
}

static void on_loaded(void *context, const struct load_result *result)
{
    struct call *call = context;
    struct order *order = call->state;

    order->load = NULL;
    if (result->error) {
        route_adapter_fail(call, result->error);
        return;
    }

    take_and_reply(call, json_pack("{ss si so ss}", "name", order->command.name, "slot",
                                   (int)result->slot, "evicted", text_or_null(result->evicted),
                                   "digest", adapter_digest_text(result->copy->digest).text));
}

static void start_load(struct call *call)
{
    struct order *order = call->state;
    struct tenon_error err = ERROR_INIT;

    order->command.on_done = on_loaded;
    order->command.context = call;
    if (adapters_start_load(call->adapters, &order->command, &order->load, &err) != TENON_OK)
        route_adapter_fail(call, &err);
}

static void route_activate(struct call *call)
{
    static const struct call_steps steps = {read_activate, activate, .free_state = free_order};

    call_run(call, &steps);
}

static void route_load(struct call *call)
{
    static const struct call_steps steps = {read_load, start_load, .free_state = free_order};

    call_run(call, &steps);
}

static void route_promote(struct call *call)
{
    static const struct call_steps steps = {read_promote, start_load, .free_state = free_order};

    call_run(call, &steps);
}

const struct route adapter_routes[] = {
    {"POST", "/admin/adapters/activate", route_activate, .access = ACCESS_ADMIN},
    {"POST", "/admin/adapters/load", route_load, .access = ACCESS_ADMIN},
    {"POST", "/admin/adapters/promote", route_promote, .access = ACCESS_ADMIN},
    {"POST", PEER_ADAPTER_PATH, route_peer_adapter, .access = ACCESS_OPEN},
    {0},
};
