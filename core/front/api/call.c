#include "front/api/call.h"

#include <stdlib.h>
#include <string.h>

enum { SMALL_BODY_BYTES = 64 << 10 };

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

struct served *call_host_find(const struct call_host *host, const char *name, size_t len)
{
    for (size_t i = 0; i < host->n_models; i++) {
        const char *known = served_name(host->models[i]);

        if (strlen(known) == len && memcmp(known, name, len) == 0)
            return host->models[i];
    }
    return NULL;
}

/* A call that a worker has is freed when it comes back. */
static void call_end(struct call *call)
{
    call->request = NULL;
    if (call->is_on_worker) {
        atomic_store(&call->is_abandoned, true);
        return;
    }

    if (call->state)
        call->steps->free_state(call->state);
    LIST_REMOVE(call, link);
    json_decref(call->body);
    buf_free(&call->raw_body);
    buf_free(&call->reply);
    free(call);
}

static void on_close(void *context)
{
    call_end(context);
}

static void on_silence(void *context)
{
    struct call *call = context;

    call->dialect->write_keep_alive(&call->reply);
    call_stream_send(call);
}

struct call *call_new(struct call_host *host, struct http_request *request,
                      const struct dialect *dialect)
{
    struct call *call = calloc(1, sizeof *call);

    if (!call)
        return NULL;

    call->host = host;
    call->request = request;
    call->dialect = dialect;
    LIST_INSERT_HEAD(&host->calls, call, link);
    http_watch(request, &(struct http_watcher){on_close, on_silence, call});
    return call;
}

static void send_to_worker(struct call *call, void (*work)(struct job *job),
                           void (*done)(struct job *job))
{
    call->job = (struct job){.work = work, .done = done};
    call->is_on_worker = true;
    worker_run(call->worker, &call->job);
}

/* Returns the call if it is to go on, and otherwise ends it. */
static struct call *take_from_worker(struct job *job)
{
    struct call *call = (struct call *)job;

    call->is_on_worker = false;
    if (!call->request)
        call_end(call);
    else if (call->problem.kind != PROBLEM_NONE)
        call_fail(call, &call->problem);
    else
        return call;
    return NULL;
}

static void prepare(struct job *job)
{
    struct call *call = (struct call *)job;
    struct field body = {.value = call->body, .problem = &call->problem};

    if (!atomic_load(&call->is_abandoned))
        call->steps->prepare(call, &body);
    if (call->reply.failed)
        problem_set_memory(&call->problem);

    json_decref(call->body);
    call->body = NULL;
}

static void on_prepared(struct job *job)
{
    struct call *call = take_from_worker(job);

    if (call && call->steps->start)
        call->steps->start(call);
    else if (call)
        call_reply(call, 200);
}

static struct served *choose_model(struct call *call)
{
    const struct call_host *host = call->host;
    struct field body = {.value = call->body, .problem = &call->problem};
    struct field field = field_member(&body, "model");
    const json_t *name = field_string(field);
    struct served *model;

    /* Local clients send whatever name they were set up with. */
    if (host->n_models == 1)
        return host->models[0];

    if (!name) {
        field_fail(field, PROBLEM_INVALID, "is required: /v1/models lists the names");
        return NULL;
    }

    model = call_host_find(host, json_string_value(name), json_string_length(name));
    if (!model)
        problem_set_no_model(&call->problem, json_string_value(name));
    return model;
}

static void check_ready(const struct served *model, struct problem *problem)
{
    if (served_state(model) == SERVED_LOADING)
        problem_set(problem, PROBLEM_UNAVAILABLE, NULL, "The model `%s` is still loading",
                    served_name(model));
    else if (served_state(model) == SERVED_FAILED)
        problem_set(problem, PROBLEM_UNAVAILABLE, NULL, "The model `%s` has failed: %s",
                    served_name(model), served_error(model)->message);
}

static void on_parsed(struct job *job)
{
    struct call *call = take_from_worker(job);

    if (!call)
        return;

    call->model = choose_model(call);
    if (call->model)
        check_ready(call->model, &call->problem);
    if (call->problem.kind != PROBLEM_NONE) {
        call_fail(call, &call->problem);
        return;
    }

    call->text = served_text(call->model);
    send_to_worker(call, prepare, on_prepared);
}

static void parse(struct job *job)
{
    struct call *call = (struct call *)job;
    struct tenon_error err = ERROR_INIT;

    if (atomic_load(&call->is_abandoned))
        return;

    if (call->raw_body.failed)
        problem_set_memory(&call->problem);
    else if (jsonx_parse(buf_text(&call->raw_body), call->raw_body.len, &call->body, &err))
        problem_set_error(&call->problem, NULL, &err);
    else if (!json_is_object(call->body))
        problem_set(&call->problem, PROBLEM_INVALID, NULL, "the body must be a JSON object");
    buf_free(&call->raw_body);
}

void call_run(struct call *call, const struct call_steps *steps)
{
    const struct call_host *host = call->host;

    http_take_body(call->request, &call->raw_body);
    call->steps = steps;
    call->worker = call->raw_body.len <= SMALL_BODY_BYTES ? host->small_bodies : host->large_bodies;
    send_to_worker(call, parse, on_parsed);
}

void call_reply(struct call *call, int status)
{
    http_reply(call->request, status, status == 204 ? NULL : &call->reply);
    call_end(call);
}

void call_fail(struct call *call, const struct problem *problem)
{
    struct buf out = {0}; /* a worker may be writing call->reply */

    if (call->is_streaming) {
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
