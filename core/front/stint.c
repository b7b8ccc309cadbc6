#include "front/stint.h"

#include <stdlib.h>
#include <string.h>

enum {
    EXIT_GRACE_MS = 300, /* for one that has said that it will exit */

    /* Silence is counted in looks, so that a front which was itself stopped blames no one. */
    N_LOOKS = 8,
};

static void tell(struct stint *stint, enum event_kind kind)
{
    relay_notice(&stint->relay, (struct notice){.kind = kind});
}

static void enter(struct stint *stint, enum stint_phase phase)
{
    stint->phase = phase;
    host_poke(stint->host->changed);
}

static void end(struct stint *stint, enum stint_fate fate)
{
    stint->fate = fate;
    stint_watch(stint, false);
    relay_fail(&stint->relay, &stint->error);
    enter(stint, STINT_ENDED);
}

static void look_for_beats(evutil_socket_t fd, short what, void *context)
{
    struct stint *stint = context;
    struct engine_status status;

    (void)fd;
    (void)what;
    stint_read_status(stint, &status);
    stint->n_silent_looks = status.n_beats == stint->n_beats ? stint->n_silent_looks + 1 : 0;
    stint->n_beats = status.n_beats;

    if (stint->n_silent_looks >= N_LOOKS && stint->hang_timeout_ms > 0) {
        stint->has_hung = true;
        child_stop(stint->child, 0);
    }
}

void stint_watch(struct stint *stint, bool has_requests)
{
    if (!has_requests || !stint->child || stint->hang_timeout_ms == 0) {
        event_del(stint->watch);
    } else if (!evtimer_pending(stint->watch, NULL)) {
        stint->n_silent_looks = 0;
        host_poke_in(stint->watch, stint->hang_timeout_ms / N_LOOKS + 1);
    }
}

static void explain_choice(struct stint *stint)
{
    bool is_named = strcmp(stint->edition->model->backend, "auto") != 0;

    buf_append_text(&stint->why, is_named ? "the configuration names it"
                                          : "it is the first that works, with GPUs before the CPU");
    if (stint->relay.passed_over.len > 0)
        buf_printf(&stint->why, "; passed over %s", buf_text(&stint->relay.passed_over));
}

static void become_ready(struct stint *stint, const struct message *ready)
{
    struct engine_status status;
    bool ok = (stint->fields = json_array()) != NULL;

    for (size_t i = 0; ok && i < ready->ready.fields.len; i++) {
        const char *name = ready->ready.fields.items[i];

        ok = json_array_append_new(stint->fields, jsonx_text(name)) == 0;
    }

    if (!ok)
        (void)fail_memory(&stint->error);
    else
        content_check(stint->edition->content, &stint->error);
    if (stint->error.status != TENON_OK) {
        child_stop(stint->child, 0);
        return;
    }

    stint_read_status(stint, &status);
    stint->was_ready = true;
    stint->context = ready->ready.context;
    stint->pool_tokens = (uint64_t)status.n_pages[0] * status.page_tokens;
    stint->tail_bytes = status.tail_bytes;
    stint->wanted_tail_bytes = status.wanted_tail_bytes;
    stint->takes_adapters = ready->ready.takes_adapters;
    explain_choice(stint);

    stint_watch(stint, false);
    tell(stint, EVENT_NATIVE_MODEL_LOAD_COMPLETED);
    enter(stint, STINT_READY);
}

static void on_effect(void *context, struct message *effect)
{
    struct stint *stint = context;
    bool is_notice = effect->type == EFFECT_NOTICE;

    if (effect->type == EFFECT_FAILED) {
        if (stint->error.status == TENON_OK)
            error_set(&stint->error, effect->failed.status, "%s", effect->failed.message);
        child_stop(stint->child, EXIT_GRACE_MS);
    } else if (effect->type == EFFECT_READY) {
        if (stint->phase == STINT_LOADING)
            become_ready(stint, effect);
    } else if (is_notice && effect->notice.session == 0) {
        relay_notice(&stint->relay, effect->notice);
    } else if (stint->on_effect) {
        stint->on_effect(stint->effect_context, effect);
    }
}

static enum stint_fate report_crash(struct stint *stint, const struct child_end *how)
{
    const char *library = how->called.library;
    struct notice notice = {
        .kind = EVENT_RUNTIME_CRASHED,
        .library = library[0] ? library : NULL,
        .reason = stint->has_hung ? "hang" : how->reason,
        .message = stint->error.message,
    };

    if (stint->has_hung)
        error_set(&stint->error, TENON_EINTERNAL, "the engine was silent for %u ms, and %s",
                  stint->hang_timeout_ms, how->description);
    else
        error_set(&stint->error, TENON_EINTERNAL, "the engine %s", how->description);

    relay_notice(&stint->relay, notice);
    return strcmp(notice.reason, "SIGKILL") == 0 ? FATE_KILLED : FATE_CRASHED;
}

static void on_engine_end(void *context, const struct child_end *how,
                          const struct engine_status *last)
{
    struct stint *stint = context;
    bool was_told = stint->phase == STINT_STOPPING;

    stint->child = NULL;
    stint->last = *last;

    if (stint->error.status == TENON_OK && !(was_told && how->clean)) {
        end(stint, report_crash(stint, how));
    } else {
        tell(stint, EVENT_RUNTIME_STOPPED);
        end(stint, was_told ? FATE_STOPPED : FATE_FAILED);
    }
}

static void start_engine(struct stint *stint)
{
    const struct assets *assets = &stint->edition->assets;
    struct child_handler handler = {on_effect, on_engine_end, stint};
    struct message load = {.type = COMMAND_LOAD, .load = {assets->settings, assets->vocabulary}};
    const char **left_out = calloc(stint->left_out.len + 1, sizeof *left_out);

    tell(stint, EVENT_MODEL_LOAD_STARTED);
    if ((left_out ? child_start(stint->host->base, &handler, &stint->child, &stint->error)
                  : fail_memory(&stint->error)) != TENON_OK) {
        free(left_out);
        end(stint, FATE_FAILED);
        return;
    }

    for (size_t i = 0; i < stint->left_out.len; i++)
        left_out[i] = stint->left_out.items[i].name;
    load.load.settings.left_out = (struct text_list){left_out, stint->left_out.len};
    load.load.settings.needs_whole_context = stint->needs_whole_context;

    relay_notice(&stint->relay, (struct notice){.kind = EVENT_RUNTIME_RESOLUTION_STARTED,
                                                .message = assets->settings.backend});
    child_send(stint->child, &load);
    free(left_out);

    stint_watch(stint, true);
    enter(stint, STINT_LOADING);
}

static void on_fetched(void *context, const struct tenon_error *err)
{
    struct stint *stint = context;

    if (err) {
        stint->error = *err;
        end(stint, FATE_FAILED);
    } else if (stint->has_unless && digest_equal(stint->unless, stint->edition->fingerprint)) {
        enter(stint, STINT_UNNEEDED);
    } else {
        start_engine(stint);
    }
}

struct stint *stint_new(struct served_host *host, const struct stint_plan *plan)
{
    struct stint *stint = calloc(1, sizeof *stint);

    if (!stint)
        return NULL;

    stint->host = host;
    stint->edition = edition_ref(plan->edition);
    stint->relay = (struct relay){.events = host->events, .model = plan->edition->model->name};
    stint->error = (struct tenon_error)ERROR_INIT;
    stint->hang_timeout_ms = plan->edition->model->hang_timeout_ms;
    stint->needs_whole_context = plan->needs_whole_context;
    stint->has_unless = plan->unless != NULL;
    stint->unless = plan->unless ? *plan->unless : (struct digest){0};
    stint->watch = event_new(host->base, -1, EV_PERSIST, look_for_beats, stint);

    if (!stint->watch || (plan->left_out && !pairs_set_all(&stint->left_out, plan->left_out))) {
        stint_free(stint);
        return NULL;
    }

    /* With `unless`, it is not a load until it proves to be needed. */
    if (!plan->unless)
        tell(stint, EVENT_MODEL_LOAD_STARTED);

    if (plan->edition->is_read)
        start_engine(stint);
    else if (fetch_start(host, plan->edition, plan->previous, on_fetched, stint, &stint->fetch,
                         &stint->error) != TENON_OK)
        end(stint, FATE_FAILED);
    return stint;
}

void stint_free(struct stint *stint)
{
    ASSERT(!stint->child);

    fetch_cancel(stint->fetch);
    if (stint->watch)
        event_free(stint->watch);
    relay_clear(&stint->relay);
    json_decref(stint->fields);
    buf_free(&stint->why);
    pairs_free(&stint->left_out);
    edition_unref(stint->edition);
    free(stint);
}

void stint_renew(struct stint *stint, struct edition *edition)
{
    bool is_watched = evtimer_pending(stint->watch, NULL);

    /* A fetch is still writing to the one that it has. */
    if (stint->phase == STINT_FETCHING)
        return;

    edition_ref(edition);
    edition_unref(stint->edition);
    stint->edition = edition;
    stint->relay.model = edition->model->name;
    stint->hang_timeout_ms = edition->model->hang_timeout_ms;

    stint_watch(stint, false);
    stint_watch(stint, is_watched);
}

void stint_send(struct stint *stint, const struct message *command)
{
    if (stint->child)
        child_send(stint->child, command);
}

void stint_stop(struct stint *stint, unsigned grace_ms)
{
    if (stint->phase == STINT_ENDED)
        return;
    if (!stint->was_ready)
        error_set(&stint->error, TENON_ECANCELLED, "the load was cancelled");

    if (!stint->child) {
        fetch_cancel(stint->fetch);
        stint->fetch = NULL;
        end(stint, FATE_STOPPED);
        return;
    }

    if (stint->phase != STINT_STOPPING)
        tell(stint, EVENT_RUNTIME_STOPPING);
    stint_watch(stint, false);
    child_stop(stint->child, stint->was_ready ? grace_ms : 0);
    enter(stint, STINT_STOPPING);
}

void stint_read_status(const struct stint *stint, struct engine_status *status)
{
    if (stint->child)
        child_read_status(stint->child, status);
    else
        *status = stint->last;
}
