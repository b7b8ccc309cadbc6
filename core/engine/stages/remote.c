#include "engine/stages/remote.h"

#include "base/clock.h"

#include <event2/event.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/param.h>

enum { REDIAL_MS = 200 };

static void set_timer(struct event *timer, uint32_t ms)
{
    struct timeval wait = clock_timeval(ms);

    evtimer_add(timer, &wait);
}

static void tell(const struct remote *remote, enum event_kind kind, const char *what)
{
    struct tenon_error text = ERROR_INIT;

    error_set(&text, TENON_OK, "%s%s%s", remote->url, what ? ": " : "", what ? what : "");
    stage_tell(&remote->host->sink, kind, remote->offer.layers, text.message);
}

static void set_state(struct remote *remote, enum remote_state state, enum event_kind kind,
                      const char *what)
{
    remote->state = state;
    tell(remote, kind, what);
    remote->on_change(remote->context, remote);
}

static void close_link(struct remote *remote)
{
    if (remote->hangup)
        event_free(remote->hangup);
    remote->hangup = NULL;

    if (remote->has_link)
        link_clear(&remote->link);
    remote->has_link = false;
}

static bool open_link(struct remote *remote)
{
    close_link(remote);
    remote->has_link = true;
    if (link_init(&remote->link, STAGE_PROTOCOL, -1, remote->host->settings->stage_timeout_ms))
        return true;

    error_set(&remote->link.error, TENON_ENOMEM, "out of memory or descriptors");
    return false;
}

/* Or the front would take an engine that waits for a slow stage for one that hangs. */
static void wait_on_loop(struct remote *remote)
{
    remote->link.beat = remote->host->beat;
    remote->link.beat_context = remote->host->sink.context;
}

static bool is_linked(const struct remote *remote)
{
    return remote->state == REMOTE_LINKED || remote->state == REMOTE_LATE;
}

static void lose(struct remote *remote, const char *why)
{
    tell(remote, EVENT_STAGE_CONNECTION_LOST, why);
    close_link(remote);
    set_timer(remote->redial, 0);
    set_timer(remote->overdue, remote->host->settings->stage_timeout_ms);
    remote->was_refused = false;
    set_state(remote, REMOTE_LOST, EVENT_STAGE_DEGRADED, "it is being called again");
}

/* A stage says nothing unasked. */
static void on_hangup(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    lose(context, "the connection was lost");
}

static void on_overdue(evutil_socket_t fd, short what, void *context)
{
    (void)fd;
    (void)what;
    set_state(context, REMOTE_UNAVAILABLE, EVENT_STAGE_UNAVAILABLE,
              "it has not come back within stage_timeout_ms");
}

static bool has_room(const struct stage_offer *offer, const struct tenon_limits *used)
{
    for (uint32_t group = 0; group < MAX_CACHE_GROUPS; group++) {
        if (offer->n_pages[group] < used->n_pages[group])
            return false;
    }
    return offer->max_rows >= used->max_rows && offer->max_wanted_rows >= used->max_wanted_rows &&
           offer->max_sequences >= used->max_sequences && offer->max_context >= used->max_context &&
           offer->n_adapter_slots >= used->n_adapter_slots;
}

/* The link's error has TENON_EINVAL for a refusal that waiting will not mend. */
static void check_offer(struct remote *remote)
{
    const struct stage_offer *offer = &remote->new_offer;
    const struct stage_offer *first = &remote->offer;
    struct tenon_error *err = &remote->link.error;

    if (offer->verdict == STAGE_TAKEN)
        error_set(err, TENON_EUNAVAILABLE, "it serves a first stage that started later");
    else if (offer->verdict == STAGE_OTHER_MODEL)
        error_set(err, TENON_EINVAL, "it has another model, or other weights");
    else if (offer->verdict == STAGE_OTHER_LAYERS)
        error_set(err, TENON_EINVAL, "it has layers %u-%u, but layer %u comes next",
                  offer->layers.first, offer->layers.end - 1, remote->call.first_layer);
    else if (offer->verdict != STAGE_JOINS)
        error_set(err, TENON_EINVAL, "it refused");
    else if (!stage_offer_is_sound(offer, remote->call.first_layer) ||
             !stage_offer_has_seat(offer, remote->host->setup->groups))
        error_set(err, TENON_EINVAL, "it offers layers or limits that no stage can have");
    else if (remote->state != REMOTE_NEW &&
             (!digest_equal(offer->origin.model, first->origin.model) ||
              !digest_equal(offer->origin.build, first->origin.build) ||
              offer->layers.end != first->layers.end || !has_room(offer, remote->used)))
        error_set(err, TENON_EINVAL,
                  "it came back with other layers, another backend or less room: restart the first "
                  "stage to take that up");
}

/* On the worker, but for the first time. It leaves any failure in the link. */
static void dial(struct job *job)
{
    struct remote *remote = (struct remote *)job;
    const struct engine_settings *settings = remote->host->settings;
    struct link *link = &remote->link;

    if (link_call(link, remote->url, settings->name, settings->cluster_secret) &&
        link_send(link, &remote->call, sizeof remote->call))
        link_receive(link, &remote->new_offer, sizeof remote->new_offer);
}

static int read_reply(struct remote *remote, void *out, size_t len, struct tenon_error *err)
{
    struct stage_reply reply;

    if (!link_receive(&remote->link, &reply, sizeof reply) ||
        (reply.status == TENON_OK && len > 0 && !link_receive(&remote->link, out, len)))
        return TENON_EUNAVAILABLE;
    if (reply.status != TENON_OK)
        return fail(err, TENON_EINTERNAL, "%.251s", reply.message);
    return TENON_OK;
}

/* It leaves any failure in the link, and so do the next two. */
static void give_adapter(struct remote *remote, const struct tokens *order)
{
    struct tenon_error err = ERROR_INIT;

    if (order->len > 0 && link_send(&remote->link, order->ids, order->len * sizeof *order->ids) &&
        read_reply(remote, NULL, 0, &err) == TENON_EINTERNAL)
        error_set(&remote->link.error, TENON_EINVAL, "it cannot load an adapter: %s", err.message);
}

static bool finish_call(struct remote *remote)
{
    struct link *link = &remote->link;

    if (!link_has_failed(link))
        check_offer(remote);
    for (uint32_t i = 0; i < remote->host->settings->adapter_slots; i++)
        give_adapter(remote, &remote->adapters[i]);
    if (link_has_failed(link))
        return false;

    remote->hangup = event_new(remote->host->base, link->fd, EV_READ, on_hangup, remote);
    if (!remote->hangup || event_add(remote->hangup, NULL) != 0)
        error_set(&link->error, TENON_ENOMEM, "out of memory");
    return !link_has_failed(link);
}

static void on_dialled(struct job *job)
{
    struct remote *remote = (struct remote *)job;

    if (!remote->redial)
        return; /* it is being cleared */

    wait_on_loop(remote);
    if (finish_call(remote)) {
        event_del(remote->overdue);
        tell(remote, EVENT_STAGE_CONNECTION_RECOVERED, NULL);
        set_state(remote, REMOTE_LINKED, EVENT_STAGE_READY, NULL);
        return;
    }

    if (remote->link.error.status == TENON_EINVAL && !remote->was_refused)
        tell(remote, EVENT_STAGE_FAILED, remote->link.error.message);
    remote->was_refused |= remote->link.error.status == TENON_EINVAL;
    close_link(remote);
    set_timer(remote->redial, REDIAL_MS);
}

static void on_redial(evutil_socket_t fd, short what, void *context)
{
    struct remote *remote = context;

    (void)fd;
    (void)what;
    remote->job = (struct job){.work = dial, .done = on_dialled};
    if (open_link(remote))
        worker_run(remote->worker, &remote->job);
    else
        set_timer(remote->redial, REDIAL_MS);
}

int remote_join(struct remote *remote, uint64_t deadline_ns, struct tenon_error *err)
{
    const struct stage_host *host = remote->host;

    remote->adapters = calloc(host->settings->adapter_slots + 1, sizeof *remote->adapters);
    remote->redial = evtimer_new(host->base, on_redial, remote);
    remote->overdue = evtimer_new(host->base, on_overdue, remote);
    if (!remote->adapters || !remote->redial || !remote->overdue)
        return fail_memory(err);
    if (worker_new(host->base, 1, &remote->worker, err) != TENON_OK)
        return error_status(err);

    for (;; poll(NULL, 0, REDIAL_MS)) {
        host->beat(host->sink.context);
        if (open_link(remote)) {
            wait_on_loop(remote);
            dial(&remote->job);
        }
        if (finish_call(remote))
            break;

        bool is_refused = remote->link.error.status == TENON_EINVAL;
        if (is_refused || clock_now_ns() >= deadline_ns) {
            tell(remote, is_refused ? EVENT_STAGE_FAILED : EVENT_STAGE_UNAVAILABLE,
                 remote->link.error.message);
            *err = remote->link.error;
            return error_wrap(err, "stage %s", remote->url);
        }
    }

    remote->offer = remote->new_offer;
    remote->state = REMOTE_LINKED;
    tell(remote, EVENT_STAGE_CONNECTION_ESTABLISHED, NULL);
    return TENON_OK;
}

void remote_clear(struct remote *remote)
{
    if (remote->redial)
        event_free(remote->redial);
    if (remote->overdue)
        event_free(remote->overdue);
    remote->redial = NULL;

    if (remote->has_link)
        link_cancel(&remote->link);
    worker_free(remote->worker);
    close_link(remote);

    for (uint32_t i = 0; remote->adapters && i < remote->host->settings->adapter_slots; i++)
        tokens_free(&remote->adapters[i]);
    free(remote->adapters);
}

void remote_order(struct remote *remote, const struct tokens *order, const void *bytes, size_t len)
{
    if (is_linked(remote) &&
        link_send(&remote->link, order->ids, order->len * sizeof *order->ids) && len > 0)
        link_send(&remote->link, bytes, len);
}

static void wait_for_reply(struct remote *remote)
{
    const struct stage_host *host = remote->host;
    const struct engine_settings *settings = host->settings;
    struct pollfd reply = {.fd = remote->link.fd, .events = POLLIN};
    uint64_t start_ns = clock_now_ns();

    while (!link_has_failed(&remote->link) &&
           poll(&reply, 1, (int)MIN(LINK_BEAT_MS, settings->stage_late_ms)) <= 0) {
        uint64_t waited_ms = (clock_now_ns() - start_ns) / NS_PER_MS;

        host->beat(host->sink.context);
        if (waited_ms >= settings->stage_timeout_ms)
            error_set(&remote->link.error, TENON_EUNAVAILABLE,
                      "it was silent for stage_timeout_ms");
        else if (waited_ms >= settings->stage_late_ms && remote->state == REMOTE_LINKED)
            set_state(remote, REMOTE_LATE, EVENT_STAGE_DEGRADED, "its reply is late");
    }
}

int remote_await(struct remote *remote, void *out, size_t len, struct tenon_error *err)
{
    int status = TENON_EUNAVAILABLE;

    if (is_linked(remote)) {
        wait_for_reply(remote);
        status = read_reply(remote, out, len, err);

        if (status == TENON_EUNAVAILABLE)
            lose(remote, remote->link.error.message);
        else if (remote->state == REMOTE_LATE)
            set_state(remote, REMOTE_LINKED, EVENT_STAGE_READY, NULL);
    }

    if (status == TENON_EUNAVAILABLE)
        error_set(err, status, "it is not connected");
    return status == TENON_OK ? status : error_wrap(err, "stage %s", remote->url);
}

void remote_load_adapter(struct remote *remote, uint32_t slot, struct tokens *order)
{
    tokens_free(&remote->adapters[slot]);
    remote->adapters[slot] = *order;
    *order = (struct tokens){0};

    if (!is_linked(remote))
        return;

    give_adapter(remote, &remote->adapters[slot]);
    if (link_has_failed(&remote->link))
        lose(remote, remote->link.error.message);
}
