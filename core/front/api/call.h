/* call.h: one request, from its route to the end of its reply.
 *
 * A call frees itself when its reply ends or its client leaves. Loop thread only, except where a
 * step is said to run on a worker, which then has the call to itself.
 */
#ifndef FRONT_API_CALL_H
#define FRONT_API_CALL_H

#include "base/digest.h"
#include "base/worker.h"
#include "front/api/field.h"
#include "front/api/http.h"
#include "front/supervisor.h"

#include <stdatomic.h>
#include <sys/queue.h>

struct admin;
struct call;

/* What all calls share. */
struct call_host {
    struct event_base *base;
    struct supervisor *supervisor;
    struct admin *admin;
    uint64_t started_unix_s;

    /* Two, so that short requests never wait behind a long one. */
    struct worker *small_bodies;
    struct worker *large_bodies;

    LIST_HEAD(, call) calls;
    size_t held_bytes; /* the sum of theirs, and of the replies that clients have yet to read */
};

/* How a family of routes reports a problem and keeps a stream alive. */
struct dialect {
    void (*write_problem)(struct buf *out, const struct problem *problem);
    void (*write_problem_event)(struct buf *out, const struct problem *problem);
    void (*write_keep_alive)(struct buf *out);
};

/* What a route does with a body that is for a model. */
struct call_steps {
    /* On a worker. Reads the body into call->state or call->reply. */
    void (*prepare)(struct call *call, const struct field *body);

    /* Next, unless there is a problem. Without it, call->reply is sent. */
    void (*start)(struct call *call);

    /* Optional. */
    void (*on_caught_up)(void *state);
    void (*free_state)(void *state);

    /* Optional, in place of the dialect's: for a stream whose events depend on those before. */
    void (*write_keep_alive)(struct buf *out, void *state);
    void (*write_problem_event)(struct buf *out, void *state, const struct problem *problem);
};

struct call {
    struct job job; /* first, so that a job is its call */
    LIST_ENTRY(call) link;
    struct call_host *host;
    const struct dialect *dialect;
    struct http_request *request; /* NULL once the reply has ended */
    struct config *config;        /* as it was when the call arrived; a worker may read it */
    uint64_t arrived_ns;

    struct digest cache_scope; /* calls share cached pages and drafts only within one */
    enum priority max_priority;
    bool is_trusted; /* it has a valid key, or needs none */
    bool is_streaming;

    /* From call_run() on. */
    bool is_on_worker;
    atomic_bool is_body_taken; /* by the worker, or by the loop if the call ends first */
    const struct call_steps *steps;
    struct buf body;
    struct served_view *models; /* for the worker to choose from */
    size_t n_models;
    struct served_view view; /* the chosen one, which the next four repeat */
    struct served *model;
    const struct model_config *model_config;
    const struct served_text *text;
    struct adapters *adapters;
    struct served *claimed; /* since it had to wait for that model, or NULL */
    struct supervisor_watch watch;
    struct problem problem;
    void *state;

    struct buf reply;  /* what is sent next */
    size_t held_bytes; /* of a reply that is not streamed, and not yet whole */
};

int call_host_start(struct call_host *host, struct tenon_error *err);

/* Ends the reply of each open call with this problem. */
void call_host_fail_all(struct call_host *host, const struct problem *problem);

/* After the HTTP server is freed. */
void call_host_clear(struct call_host *host);

/* NULL when memory runs out. */
struct call *call_new(struct call_host *host, struct http_request *request,
                      const struct dialect *dialect);

/* Parses the body, finds its model, waits for that to load, and takes the steps. `prepare` is taken
 * again, with the state freed, if the model has been unloaded or replaced meanwhile. */
void call_run(struct call *call, const struct call_steps *steps);

/* Calls back once, with the call, when the supervisor has changed, unless the call ends first. */
void call_await_change(struct call *call, void (*on_change)(void *call));

/* Changes held_bytes, and sets call->problem if that grows past a limit. */
void call_hold(struct call *call, size_t held_bytes);

/* Each of these three ends the call. The first two send call->reply. */
void call_reply(struct call *call, int status);
void call_stream_end(struct call *call);
void call_fail(struct call *call, const struct problem *problem);

void call_stream_start(struct call *call);

/* Sends call->reply, and empties it. */
void call_stream_send(struct call *call);

#endif
