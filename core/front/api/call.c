#include "front/api/call.h"

#include "base/clock.h"
#include "base/shortage.h"
#include "front/adapters/adapters.h"
#include "front/api/body.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    SMALL_BODY_BYTES = 64 << 10,
    MAX_REPLY_BYTES = 256 << 20,
    MAX_HELD_BYTES = 1 << 30, /* of all calls together */
};

int call_host_start(struct call_host *host, struct tenon_error *err)
{
    int status = worker_new(host->base, 1, &host->small_bodies, err);

    return status == TENON_OK ? worker_new(host->base, 1, &host->large_bodies, err) : status;
}

void call_host_fail_all(struct call_host *host, const struct problem *problem)
{
    for (struct call *next, *call = LIST_FIRST(&host->calls); call; call = next) {
        next = LIST_NEXT(call, link);
        if (call->request)
            call_fail(call, problem);
    }
}

void call_host_clear(struct call_host *host)
{
    worker_free(host->small_bodies);
    worker_free(host->large_bodies);
    ASSERT(LIST_EMPTY(&host->calls));
}

static void drop_views(struct call *call)
{
    for (size_t i = 0; i < call->n_models; i++)
        served_view_clear(&call->models[i]);
    free(call->models);
    call->models = NULL;
    call->n_models = 0;
}

static void drop_preparation(struct call *call)
{
    if (call->state)
        call->steps->free_state(call->state);
    call->state = NULL;
    buf_free(&call->reply);

    served_view_clear(&call->view);
    call->model = NULL;
    call->text = NULL;
    served_unclaim(call->claimed);
    call->claimed = NULL;
}

/* A call that a worker has is freed when it comes back. */
static void call_end(struct call *call)
{
    call->request = NULL;
    if (call->is_on_worker) {
        if (!atomic_exchange(&call->is_body_taken, true))
            buf_free(&call->body);
        return;
    }

    supervisor_unwatch(call->host->supervisor, &call->watch);
    drop_preparation(call);
    LIST_REMOVE(call, link);
    config_free(call->config);
    buf_free(&call->body);
    free(call);
}

static void on_close(void *context)
{
    call_end(context);
}

static void on_silence(void *context)
{
    struct call *call = context;

    if (call->steps && call->steps->write_keep_alive)
        call->steps->write_keep_alive(&call->reply, call->state);
    else
        call->dialect->write_keep_alive(&call->reply);
    call_stream_send(call);
}

static void on_caught_up(void *context)
{
    struct call *call = context;

    if (call->steps->on_caught_up)
        call->steps->on_caught_up(call->state);
}

struct call *call_new(struct call_host *host, struct http_request *request,
                      const struct dialect *dialect)
{
    struct call *call = calloc(1, sizeof *call);

    if (!call)
        return NULL;

    call->host = host;
    call->config = config_ref(supervisor_config(host->supervisor));
    call->request = request;
    call->arrived_ns = clock_now_ns();
    call->dialect = dialect;
    LIST_INSERT_HEAD(&host->calls, call, link);
    http_watch(request, &(struct http_watcher){on_close, on_silence, call, on_caught_up});
    return call;
}

/* By its own name, or else by that of an adapter. Commands can give two models' adapters one name.
 */
static struct served_view *find_model(const struct call *call, struct field field, const char *name)
{
    struct served_view *found = NULL;

    for (size_t i = 0; i < call->n_models; i++) {
        if (config_names_model(call->models[i].config, name))
            return &call->models[i];
    }

    for (size_t i = 0; i < call->n_models; i++) {
        if (!adapters_has(call->models[i].adapters, name))
            continue;
        if (found)
            field_fail(field, PROBLEM_INVALID,
                       "is an adapter of several models: give one of those, and `adapter`");
        found = &call->models[i];
    }
    return found;
}

static struct served_view *choose_model(const struct call *call, const struct field *body)
{
    struct field field = field_member(body, "model");
    const char *name = json_string_value(field_string(field));

    /* Local clients send whatever name they were set up with. */
    if (call->n_models == 1)
        return &call->models[0];

    if (!name) {
        field_fail(field, PROBLEM_INVALID, "is required: /v1/models lists the names");
        return NULL;
    }

    struct served_view *model = field_equals(field, name) ? find_model(call, field, name) : NULL;
    if (!model)
        problem_set_no_model(body->problem, name);
    return model;
}

/* For the wait until its model is loaded. The route reads the field again, and judges it. */
static uint64_t find_deadline_ns(const struct call *call, const struct field *body)
{
    json_int_t asked_ms = json_integer_value(json_object_get(body->value, "timeout_ms"));
    uint64_t limit_ms = call->model_config->request_timeout_ms;

    if (asked_ms > 0 && (limit_ms == 0 || (uint64_t)asked_ms < limit_ms))
        limit_ms = MIN((uint64_t)asked_ms, UINT32_MAX);
    return limit_ms > 0 ? call->arrived_ns + limit_ms * NS_PER_MS : NEVER_NS;
}

/* Any other problem may have followed from that. */
static void blame_memory(struct call *call)
{
    call->problem.kind = PROBLEM_NONE;
    problem_set_memory(&call->problem);
}

/* One job from bytes to tokens, so that bodies never wait as trees, which are many times larger. */
static void prepare(struct job *job)
{
    struct call *call = (struct call *)job;
    struct field body = {.problem = &call->problem};
    unsigned n_denials = shortage_n_denials();

    if (atomic_exchange(&call->is_body_taken, true))
        return;
    body.value = body_parse(&call->body, &call->problem);

    struct served_view *model = choose_model(call, &body);
    if (model) {
        call->view = *model;
        call->model = model->served;
        call->model_config = model->config;
        call->text = model->text;
        call->adapters = model->adapters;
        call->watch.due_ns = find_deadline_ns(call, &body);
        *model = (struct served_view){0};
    }

    if (call->text && field_ok(body))
        call->steps->prepare(call, &body);
    if (call->reply.failed || shortage_n_denials() != n_denials)
        blame_memory(call);
    json_decref(body.value);
}

static void hand_to_worker(struct call *call);

static void fail_with_error(struct call *call, const struct tenon_error *err)
{
    problem_set_error(&call->problem, NULL, err);
    call_fail(call, &call->problem);
}

void call_await_change(struct call *call, void (*on_change)(void *call))
{
    call->watch.on_change = on_change;
    call->watch.context = call;
    supervisor_watch(call->host->supervisor, &call->watch);
}

static void await_model(void *context)
{
    struct call *call = context;
    struct tenon_error err = ERROR_INIT;
    int status = served_check_claim(call->claimed, &err);

    if (status == TENON_OK) {
        hand_to_worker(call);
    } else if (status != TENON_EBUSY) {
        fail_with_error(call, &err);
    } else if (clock_now_ns() < call->watch.due_ns) {
        call_await_change(call, await_model);
    } else {
        problem_set(&call->problem, PROBLEM_TIMEOUT, NULL,
                    "the timeout passed while the request was waiting for its model to load");
        call_fail(call, &call->problem);
    }
}

static void claim_model(struct call *call)
{
    struct served *model = call->model;
    struct tenon_error err = ERROR_INIT;

    drop_preparation(call);
    if (served_claim(model, &err) == TENON_OK) {
        call->claimed = model;
        await_model(call);
    } else {
        fail_with_error(call, &err);
    }
}

static void take_next_step(struct call *call)
{
    buf_free(&call->body);
    served_unclaim(call->claimed);
    call->claimed = NULL;

    if (call->steps->start)
        call->steps->start(call);
    else
        call_reply(call, 200);
}

static void on_prepared(struct job *job)
{
    struct call *call = (struct call *)job;

    call->is_on_worker = false;
    drop_views(call);

    if (!call->request)
        call_end(call);
    else if (call->problem.kind != PROBLEM_NONE)
        call_fail(call, &call->problem);
    else if (served_view_lease(&call->view))
        take_next_step(call);
    else
        claim_model(call);
}

static void hand_to_worker(struct call *call)
{
    const struct call_host *host = call->host;
    size_t n_models = supervisor_n_models(host->supervisor);

    call->models = calloc(n_models, sizeof *call->models);
    if (!call->models) {
        problem_set_memory(&call->problem);
        call_fail(call, &call->problem);
        return;
    }

    call->n_models = n_models;
    for (size_t i = 0; i < n_models; i++)
        served_view_take(supervisor_model(host->supervisor, i), &call->models[i]);

    call->job = (struct job){.work = prepare, .done = on_prepared};
    call->is_body_taken = false;
    call->is_on_worker = true;
    worker_run(call->body.len <= SMALL_BODY_BYTES ? host->small_bodies : host->large_bodies,
               &call->job);
}

void call_run(struct call *call, const struct call_steps *steps)
{
    http_take_body(call->request, &call->body);
    call->steps = steps;
    hand_to_worker(call);
}

/* Small replies always go, so that clients that hoard large ones shut no others out. */
static bool check_room(struct call *call, size_t n_bytes)
{
    if (n_bytes <= SMALL_BODY_BYTES ||
        call->host->held_bytes - call->held_bytes + n_bytes <= MAX_HELD_BYTES)
        return true;

    problem_set(&call->problem, PROBLEM_UNAVAILABLE, NULL,
                "the replies that are not streamed are too large together: the limit is %d MiB",
                MAX_HELD_BYTES >> 20);
    return false;
}

void call_hold(struct call *call, size_t held_bytes)
{
    if (held_bytes > MAX_REPLY_BYTES)
        problem_set(&call->problem, PROBLEM_INVALID, "stream",
                    "a reply that is not streamed may take at most %d MiB: set `stream`, or ask "
                    "for fewer choices, tokens or logprobs",
                    MAX_REPLY_BYTES >> 20);
    else if (held_bytes > call->held_bytes)
        check_room(call, held_bytes);

    call->host->held_bytes = call->host->held_bytes - call->held_bytes + held_bytes;
    call->held_bytes = held_bytes;
}

void call_reply(struct call *call, int status)
{
    if (call->reply.failed)
        blame_memory(call);
    if (call->reply.failed || !check_room(call, call->reply.len)) {
        call_fail(call, &call->problem);
        return;
    }

    http_charge(call->request, &call->host->held_bytes, call->reply.len);
    http_reply(call->request, status, status == 204 ? NULL : &call->reply);
    call_end(call);
}

void call_fail(struct call *call, const struct problem *problem)
{
    struct buf out = {0}; /* a worker may be writing call->reply */

    if (call->is_streaming) {
        if (call->steps && call->steps->write_problem_event)
            call->steps->write_problem_event(&out, call->state, problem);
        else
            call->dialect->write_problem_event(&out, problem);
        http_stream_send(call->request, &out);
        http_stream_end(call->request);
    } else {
        if (problem->kind == PROBLEM_BUSY)
            http_set_header(call->request, "Retry-After", "1");
        call->dialect->write_problem(&out, problem);
        http_reply(call->request, problem_http_status(problem), &out);
    }

    buf_free(&out);
    call_end(call);
}

void call_stream_start(struct call *call)
{
    call->is_streaming = true;
    http_stream_start(call->request);
}

void call_stream_send(struct call *call)
{
    http_stream_send(call->request, &call->reply);
    buf_truncate(&call->reply, 0);
}

void call_stream_end(struct call *call)
{
    call_stream_send(call);
    http_stream_end(call->request);
    call_end(call);
}
