#include "engine/stages/follower.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/worker.h"
#include "engine/adapters.h"
#include "engine/stages/parcel.h"

#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct follower {
    struct job greeting; /* first, so that a job is its follower */
    struct stage stage;

    /* Callers are greeted one at a time and on the worker, so a slow one holds up no order. */
    struct event *called; /* NULL once it is being freed */
    struct worker *worker;
    bool is_greeting;
    struct link caller;
    struct stage_call call;

    struct event *ordered; /* NULL unless it has a link */
    struct link link;
    uint64_t leader_since_unix_ms;
    bool was_linked;

    struct parcel parcel;
    struct buf order;
    struct buf bytes; /* hidden states, or a page */
};

/* The bytes that follow a reply. */
struct answer {
    const void *bytes;
    size_t len;
};

static void tell(const struct follower *follower, enum event_kind kind, const char *message)
{
    stage_tell(&follower->stage.host.sink, kind, follower->stage.host.settings->layers, message);
}

static void unlink_leader(struct follower *follower)
{
    if (!follower->ordered)
        return;

    event_free(follower->ordered);
    follower->ordered = NULL;
    link_clear(&follower->link);
}

static void lose_leader(struct follower *follower, const char *why)
{
    tell(follower, EVENT_STAGE_CONNECTION_LOST, why);
    tell(follower, EVENT_STAGE_DEGRADED, "it has no first stage");
    unlink_leader(follower);
}

/* Nothing after such an order could be trusted to be in step. */
static int refuse_order(struct follower *follower, struct tenon_error *err)
{
    error_set(&follower->link.error, TENON_EINVAL, "the first stage sent a malformed order");
    *err = follower->link.error;
    return TENON_EINVAL;
}

/* Room for len bytes, which it reads if `is_sent`. NULL if the link has failed. */
static void *take_bytes(struct follower *follower, size_t len, bool is_sent)
{
    buf_truncate(&follower->bytes, 0);
    char *space = buf_extend(&follower->bytes, len);

    if (!space) {
        buf_free(&follower->bytes);
        error_set(&follower->link.error, TENON_ENOMEM, "out of memory");
    }
    return space && (!is_sent || link_receive(&follower->link, space, len)) ? space : NULL;
}

static int compute(struct follower *follower, struct words words, struct answer *answer,
                   struct tenon_error *err)
{
    const struct stage_host *host = &follower->stage.host;
    const float *output = NULL;

    if (!parcel_read(&follower->parcel, words))
        return refuse_order(follower, err);

    struct tenon_batch batch = follower->parcel.batch;
    struct layer_range before = {0, host->settings->layers.first};
    const float *hidden = take_bytes(follower, stage_output_bytes(host, before, &batch), true);

    batch.inputs = &hidden;
    int status = hidden ? stage_compute(&follower->stage, &batch, &output, err) : TENON_EIO;

    *answer = (struct answer){output, stage_output_bytes(host, host->settings->layers, &batch)};
    return status;
}

static int move_page(struct follower *follower, struct words words, bool imports,
                     struct answer *answer, struct tenon_error *err)
{
    const struct stage *stage = &follower->stage;

    if (words.len != 2 || words.next[0] >= MAX_CACHE_GROUPS ||
        words.next[1] >= stage->n_pages[words.next[0]])
        return refuse_order(follower, err);

    uint32_t group = words.next[0];
    char *bytes = take_bytes(follower, stage->page_bytes[group], imports);
    if (!bytes)
        return TENON_EIO;

    *answer = (struct answer){bytes, imports ? 0 : stage->page_bytes[group]};
    return stage_move_page(stage, group, words.next[1], imports ? bytes : NULL,
                           imports ? NULL : bytes, err);
}

static int load_adapter(struct follower *follower, struct words words, struct tenon_error *err)
{
    const struct setup *setup = follower->stage.host.setup;
    const uint32_t *slot = words_take(&words, 1);
    struct arena arena = {0};
    const struct tenon_adapter *adapter = parcel_read_adapter(words, setup->computed, &arena);
    int status = slot && adapter
                     ? adapters_fill_slot(setup, follower->stage.host.instance, *slot, adapter, err)
                     : refuse_order(follower, err);

    arena_free(&arena);
    return status;
}

static int obey(struct follower *follower, struct answer *answer, struct tenon_error *err)
{
    struct words words = {(const void *)follower->order.data, follower->order.len / 4};
    const uint32_t *kind = words_take(&words, 1);

    switch (kind ? *kind : UINT32_MAX) {
    case ORDER_COMPUTE:
        return compute(follower, words, answer, err);
    case ORDER_EXPORT_PAGE:
    case ORDER_IMPORT_PAGE:
        return move_page(follower, words, *kind == ORDER_IMPORT_PAGE, answer, err);
    case ORDER_LOAD_ADAPTER:
        return load_adapter(follower, words, err);
    default:
        return refuse_order(follower, err);
    }
}

static void on_ordered(evutil_socket_t fd, short what, void *context)
{
    struct follower *follower = context;
    struct link *link = &follower->link;
    struct tenon_error err = ERROR_INIT;
    struct stage_reply reply = {0};
    struct answer answer = {0};

    (void)fd;
    (void)what;
    if (link_receive_some(link, &follower->order, MAX_ORDER_BYTES))
        reply.status = obey(follower, &answer, &err);
    buf_free(&follower->order);

    /* The first stage then waits for this one to come back, and recomputes. */
    if (reply.status == TENON_EDEVICE) {
        follower->stage.host.give_up(follower->stage.host.sink.context, &err);
        return;
    }

    snprintf(reply.message, sizeof reply.message, "%.251s", err.message);
    if (!link_send(link, &reply, sizeof reply) ||
        (reply.status == TENON_OK && answer.len > 0 && !link_send(link, answer.bytes, answer.len)))
        lose_leader(follower, link->error.message);
}

static enum stage_verdict judge(const struct follower *follower, const struct stage_call *call)
{
    const struct stage_host *host = &follower->stage.host;

    if (!digest_equal(call->weights, follower->stage.weights))
        return STAGE_OTHER_MODEL;
    if (call->first_layer != host->settings->layers.first)
        return STAGE_OTHER_LAYERS;
    return follower->ordered && call->since_unix_ms < follower->leader_since_unix_ms ? STAGE_TAKEN
                                                                                     : STAGE_JOINS;
}

static struct stage_offer make_offer(const struct stage *stage, enum stage_verdict verdict)
{
    const struct tenon_limits *limits = &stage->limits;
    struct stage_offer offer = {
        .origin = stage->host.origin,
        .layers = stage->host.settings->layers,
        .verdict = verdict,
        .max_rows = limits->max_rows,
        .max_wanted_rows = limits->max_wanted_rows,
        .max_sequences = limits->max_sequences,
        .max_context = limits->max_context,
        .n_snapshots = stage->n_snapshots,
        .n_adapter_slots = limits->n_adapter_slots,
    };

    memcpy(offer.page_bytes, stage->page_bytes, sizeof offer.page_bytes);
    memcpy(offer.n_pages, stage->n_pages, sizeof offer.n_pages);
    return offer;
}

/* A stage that cannot hear its first one is of no use, and a new engine may do better. */
static void watch(struct follower *follower, struct event *event)
{
    const struct stage_host *host = &follower->stage.host;
    struct tenon_error err = ERROR_INIT;

    if (event_add(event, NULL) != 0) {
        error_set_errno(&err, "cannot watch for the first stage");
        host->give_up(host->sink.context, &err);
    }
}

/* Takes the link if it returns true. */
static bool join(struct follower *follower, struct link *link, const struct stage_call *call)
{
    const struct stage_host *host = &follower->stage.host;

    if (link_has_failed(link)) {
        log_warning("refusing a first stage that has called: %s", link->error.message);
        return false;
    }

    struct stage_offer offer = make_offer(&follower->stage, judge(follower, call));
    if (!link_send(link, &offer, sizeof offer) || offer.verdict != STAGE_JOINS)
        return false;

    struct event *ordered =
        event_new(host->base, link->fd, EV_READ | EV_PERSIST, on_ordered, follower);
    if (!ordered)
        return false;
    if (follower->ordered)
        lose_leader(follower, "a newer first stage has called");

    follower->link = *link;
    follower->link.timeout_ms = host->settings->stage_timeout_ms;
    follower->ordered = ordered;
    follower->leader_since_unix_ms = call->since_unix_ms;
    watch(follower, ordered);

    tell(follower,
         follower->was_linked ? EVENT_STAGE_CONNECTION_RECOVERED
                              : EVENT_STAGE_CONNECTION_ESTABLISHED,
         NULL);
    if (follower->was_linked)
        tell(follower, EVENT_STAGE_READY, NULL);
    return follower->was_linked = true;
}

static void greet(struct job *job)
{
    struct follower *follower = (struct follower *)job;

    if (link_answer(&follower->caller, follower->stage.host.settings->cluster_secret))
        link_receive(&follower->caller, &follower->call, sizeof follower->call);
}

static void on_greeted(struct job *job)
{
    struct follower *follower = (struct follower *)job;

    follower->is_greeting = false;
    if (!follower->called || !join(follower, &follower->caller, &follower->call))
        link_clear(&follower->caller);
    if (follower->called)
        watch(follower, follower->called);
}

static void on_called(evutil_socket_t fd, short what, void *context)
{
    struct follower *follower = context;
    int caller = descriptor_receive(fd);

    (void)what;
    if (caller == DESCRIPTOR_END)
        event_del(follower->called);
    if (caller < 0)
        return;

    if (!link_init(&follower->caller, STAGE_PROTOCOL, caller, LINK_GREETING_MS)) {
        link_clear(&follower->caller);
        return;
    }

    event_del(follower->called);
    follower->is_greeting = true;
    follower->greeting = (struct job){.work = greet, .done = on_greeted};
    worker_run(follower->worker, &follower->greeting);
}

int follower_new(const struct stage_host *host, int callers_fd, struct follower **out,
                 struct tenon_error *err)
{
    struct follower *follower = calloc(1, sizeof *follower);

    if (!follower)
        return fail_memory(err);

    int status = stage_init(&follower->stage, host, err);

    if (status == TENON_OK)
        status = worker_new(host->base, 1, &follower->worker, err);

    follower->called = event_new(host->base, callers_fd, EV_READ | EV_PERSIST, on_called, follower);
    if (status == TENON_OK &&
        (!follower->called || event_add(follower->called, NULL) != 0 ||
         !parcel_init(&follower->parcel, host->setup, &follower->stage.limits, STAGE_PAGE_TOKENS)))
        status = fail_memory(err);

    if (status == TENON_OK)
        *out = follower;
    else
        follower_free(follower);
    return status;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;

    unlink_leader(follower);
    if (follower->called)
        event_free(follower->called);
    follower->called = NULL;

    if (follower->is_greeting)
        link_cancel(&follower->caller);
    worker_free(follower->worker);

    parcel_clear(&follower->parcel);
    stage_clear(&follower->stage);
    buf_free(&follower->bytes);
    free(follower);
}
