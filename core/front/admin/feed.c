/* feed.c: /admin/events. A subscriber is only a cursor into the history, so it costs no memory of
 * its own, and replaying is the same as keeping up. */
#include "front/admin/parts.h"

#include "events/events.h"
#include "events/history.h"
#include "front/api/gate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_SUBSCRIBERS = 128, CHUNK_BYTES = 16 << 10, MAX_CURSOR_DIGITS = 18 };

struct subscriber {
    LIST_ENTRY(subscriber) link;
    struct subscription subscription;
    struct call *call;
    const struct events *events;

    bool wants[N_EVENT_KINDS];
    uint64_t cursor;  /* the last event that it has been sent or spared */
    uint64_t excused; /* what had been forgotten up to here was gone before it came */
    bool is_cut_off;
};

static uint64_t last_forgotten(const struct subscriber *subscriber)
{
    uint64_t last = 0;

    for (int kind = 0; kind < N_EVENT_KINDS; kind++) {
        uint64_t sequence = history_last_forgotten(subscriber->events->history, kind);

        if (subscriber->wants[kind] && sequence > last)
            last = sequence;
    }
    return last;
}

static void cut_off(struct subscriber *subscriber)
{
    subscriber->is_cut_off = true;
    http_drop(subscriber->call->request);
}

static void catch_up(void *context)
{
    struct subscriber *subscriber = context;
    struct call *call = subscriber->call;
    const struct history_entry *entry;
    uint64_t forgotten = last_forgotten(subscriber);

    if (!subscriber->is_cut_off && forgotten > subscriber->cursor &&
        forgotten > subscriber->excused) {
        call->host->admin->n_cut_off++;
        cut_off(subscriber);
    }

    while (!subscriber->is_cut_off && !http_stream_is_lagging(call->request) &&
           (entry = history_next(subscriber->events->history, subscriber->cursor))) {
        subscriber->cursor = entry->sequence;
        if (subscriber->wants[entry->kind])
            buf_printf(&call->reply, "id: %" PRIu64 "\ndata: %s\n\n", entry->sequence, entry->json);
        if (call->reply.len >= CHUNK_BYTES)
            call_stream_send(call);
    }
    call_stream_send(call);
}

static void subscriber_free(void *state)
{
    struct subscriber *subscriber = state;

    LIST_REMOVE(subscriber, link);
    LIST_REMOVE(&subscriber->subscription, link);
    free(subscriber);
}

static bool want_family(struct subscriber *subscriber, const char *name, size_t len)
{
    bool is_known = false;

    for (int kind = 0; kind < N_EVENT_KINDS; kind++) {
        const char *family = events_family_name(kind);

        if (strlen(family) == len && strncmp(family, name, len) == 0)
            is_known = subscriber->wants[kind] = true;
    }
    return is_known;
}

static void read_families(struct subscriber *subscriber, struct call *call)
{
    struct buf list = {0};
    bool is_given = http_query(call->request, "family", &list);

    for (int kind = 0; kind < N_EVENT_KINDS; kind++)
        subscriber->wants[kind] = !is_given;

    for (const char *name = buf_text(&list); is_given; name++) {
        size_t len = strcspn(name, ",");

        if (!want_family(subscriber, name, len))
            problem_set(&call->problem, PROBLEM_INVALID, "family",
                        "there is no family of events named '%.*s'", (int)len, name);
        name += len;
        is_given = *name == ',';
    }
    buf_free(&list);
}

/* The header comes first, since a browser that reconnects repeats the query that it began with. */
static void read_cursor(struct subscriber *subscriber, struct call *call)
{
    const char *text = http_header(call->request, "Last-Event-ID");
    struct buf query = {0};

    if (!text || !text[0])
        text = http_query(call->request, "cursor", &query) ? buf_text(&query) : NULL;

    size_t n_digits = text ? strspn(text, "0123456789") : 0;

    if (!text)
        subscriber->cursor = subscriber->events->last_sequence;
    else if (n_digits > 0 && n_digits <= MAX_CURSOR_DIGITS && text[n_digits] == '\0')
        subscriber->cursor = strtoull(text, NULL, 10);
    else
        problem_set(&call->problem, PROBLEM_INVALID, "cursor",
                    "the cursor must be an event's sequence number, or 0, not '%.40s'", text);
    buf_free(&query);
}

/* A cursor from the future was made before the daemon last started. */
static void write_any_gap(struct subscriber *subscriber)
{
    struct call *call = subscriber->call;
    bool is_from_before = subscriber->cursor > subscriber->events->last_sequence;

    subscriber->excused = last_forgotten(subscriber);
    if (is_from_before)
        subscriber->cursor = 0;
    else if (subscriber->cursor == 0 || subscriber->cursor >= subscriber->excused)
        return;

    json_t *gap = json_pack("{sI ss ss ss so}", "sequence", (json_int_t)subscriber->cursor,
                            "family", "stream", "kind", "gap", "reason",
                            is_from_before ? "unknown_cursor" : "cursor_too_old", "state",
                            status_describe(call->host));

    buf_append_text(&call->reply, "event: gap\ndata: ");
    jsonx_append(&call->reply, gap);
    buf_append_text(&call->reply, "\n\n");
    json_decref(gap);
}

static void write_comment(struct buf *out)
{
    buf_append_text(out, ":\n\n");
}

/* Every frame is an event, and the only problem that a stream meets is that the daemon stops. */
static void write_no_problem(struct buf *out, const struct problem *problem)
{
    (void)out;
    (void)problem;
}

static void check_room(struct call *call)
{
    const struct subscriber *other;
    size_t count = 0;

    LIST_FOREACH (other, &call->host->admin->subscribers, link)
        count++;
    if (count >= MAX_SUBSCRIBERS)
        problem_set(&call->problem, PROBLEM_BUSY, NULL, "there are %zu subscribers already", count);
}

void feed_get(struct call *call)
{
    static const struct dialect streaming = {.write_problem_event = write_no_problem,
                                             .write_keep_alive = write_comment};
    static const struct call_steps steps = {.on_caught_up = catch_up,
                                            .free_state = subscriber_free};
    struct events *events = supervisor_events(call->host->supervisor);
    struct subscriber asked = {.call = call, .events = events};
    struct subscriber *subscriber = NULL;

    read_families(&asked, call);
    read_cursor(&asked, call);
    check_room(call);

    if (call->problem.kind == PROBLEM_NONE && strcmp(http_method(call->request), "HEAD") == 0) {
        http_set_header(call->request, "Content-Type", "text/event-stream");
        call_reply(call, 200);
        return;
    }
    if (call->problem.kind != PROBLEM_NONE || !(subscriber = malloc(sizeof *subscriber))) {
        problem_set_memory(&call->problem);
        call_fail(call, &call->problem);
        return;
    }

    *subscriber = asked;
    subscriber->subscription = (struct subscription){.on_event = catch_up, .context = subscriber};
    LIST_INSERT_HEAD(&events->subscriptions, &subscriber->subscription, link);
    LIST_INSERT_HEAD(&call->host->admin->subscribers, subscriber, link);

    call->dialect = &streaming;
    call->steps = &steps;
    call->state = subscriber;
    http_stream_set_endless(call->request);
    call_stream_start(call);

    /* Some proxies hold the headers back until there is a body. */
    write_comment(&call->reply);
    write_any_gap(subscriber);
    catch_up(subscriber);
}

/* Not ended, since a reader takes a proper end to mean that the daemon has stopped. */
void feed_check_access(struct admin *admin, const struct config *config)
{
    struct subscriber *subscriber;

    LIST_FOREACH (subscriber, &admin->subscribers, link) {
        if (!subscriber->is_cut_off && !gate_admits_admin(config, subscriber->call->request))
            cut_off(subscriber);
    }
}

void feed_end_all(struct admin *admin)
{
    for (struct subscriber *next, *each = LIST_FIRST(&admin->subscribers); each; each = next) {
        next = LIST_NEXT(each, link);
        call_stream_end(each->call);
    }
}
