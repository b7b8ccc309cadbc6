/* served.c: when a model loads and unloads, and what follows when its keeper gives up. */
#include "front/served_parts.h"

#include <stdio.h>
#include <stdlib.h>

#define RETRY_GAP_NS (30 * NS_PER_S)

static void tell(struct served *served, enum event_kind kind, const char *reason,
                 const char *message)
{
    struct notice notice = {
        .kind = kind, .model = served->model->name, .reason = reason, .message = message};

    events_emit(served->host->events, NULL, &notice);
}

int served_add_roster(struct served *served, struct tenon_error *err)
{
    struct roster_host host = {served->host, served, &served->last_attempt};
    struct roster *old = served->roster;

    if (roster_new(&host, served->config, &served->roster, err) != TENON_OK)
        return error_status(err);

    /* No new request will find what the old weights' engine has cached. */
    if (old) {
        kv_publisher_tell_cleared(old->publisher);
        old->publisher = NULL;
        old->is_cut_off = true;
    }
    served->roster->publisher = served->publisher;
    LIST_INSERT_HEAD(&served->rosters, served->roster, link);
    return TENON_OK;
}

int served_new(struct served_host *host, struct config *config, const struct model_config *model,
               struct served **out, struct tenon_error *err)
{
    struct served *served = calloc(1, sizeof *served);

    if (!served)
        return fail_memory(err);

    served->host = host;
    served->config = config_ref(config);
    served->model = model;
    served->error = served->setback = (struct tenon_error)ERROR_INIT;

    int status = kv_publisher_new(host->base, model, &served->publisher, err);

    if (status == TENON_OK)
        status = served_add_roster(served, err);
    if (status == TENON_OK)
        *out = served;
    else
        served_free(served);
    return status;
}

bool served_is_at_rest(const struct served *served)
{
    const struct roster *roster;

    LIST_FOREACH (roster, &served->rosters, link) {
        if (roster->n_views > 0)
            return false;
    }
    return !served->keeper && !served->candidate && LIST_EMPTY(&served->leaving) &&
           served->n_claims == 0;
}

void served_free(struct served *served)
{
    for (struct roster *next, *roster = LIST_FIRST(&served->rosters); roster; roster = next) {
        next = LIST_NEXT(roster, link);
        roster_free(roster);
    }

    kv_publisher_free(served->publisher);
    content_unref(served->content);
    config_free(served->config);
    free(served);
}

void served_retire(struct served *served, struct keeper **keeper)
{
    if (*keeper)
        LIST_INSERT_HEAD(&served->leaving, *keeper, link);
    *keeper = NULL;
}

static void forget_replacement(struct served *served)
{
    edition_unref(served->next);
    edition_unref(served->fallback);
    served->next = served->fallback = NULL;
}

static void become_failed(struct served *served, const struct tenon_error *err)
{
    served->error = *err;
    served->failed_ns = clock_now_ns();
    served->wish = WISH_NONE;
    if (served->shortage != SHORTAGE_HOPELESS)
        served->shortage = err->status == TENON_ENOMEM && served->host->n_keepers == 0
                               ? SHORTAGE_HOPELESS
                               : SHORTAGE_NONE;

    forget_replacement(served);
    roster_close(served->roster, err);
    host_poke(served->host->changed);
}

/* Takes the edition, which is NULL if memory has run out. */
static void start_keeper(struct served *served, struct edition *edition)
{
    struct stint_plan plan = {.edition = edition, .previous = served->content};
    struct tenon_error err = ERROR_INIT;

    served->n_ended_before = served->host->n_ended_keepers;
    served->keeper = edition ? keeper_new(served->host, &plan, &served->totals) : NULL;
    edition_unref(edition);

    if (served->keeper) {
        keeper_take_roster(served->keeper, served->roster);
    } else {
        (void)fail_memory(&err);
        become_failed(served, &err);
    }
}

void served_start(struct served *served)
{
    served->setback.status = TENON_OK;
    start_keeper(served, edition_new(served->config, served->model));
}

void served_wish(struct served *served, enum wish wish)
{
    if (served->keeper || served->next || served->wish >= wish ||
        served->host->stop_by_ns != NEVER_NS)
        return;

    if (served->wish == WISH_NONE) {
        tell(served, EVENT_MODEL_LOAD_REQUESTED, NULL, NULL);
        served->wish_number = ++served->host->last_wish;
        served->is_queue_told = false;
    }

    served->wish = wish;
    served->error.status = TENON_OK;
    host_poke(served->host->changed);
}

void served_tell_queued(struct served *served)
{
    if (!served->is_queue_told)
        tell(served, EVENT_MODEL_QUEUED, NULL, "it waits for room");
    served->is_queue_told = true;
}

void served_load(struct served *served)
{
    if (served->shortage == SHORTAGE_HOPELESS)
        served->shortage = SHORTAGE_NONE;
    served_wish(served, WISH_NOW);
}

void served_unload(struct served *served, const char *reason, uint64_t deadline_ns)
{
    struct tenon_error err = ERROR_INIT;
    struct keeper *keeper;

    /* Requests that wait for a replacement have no engine to finish on. */
    if (!keeper_is_serving(served->keeper) && (served->keeper || served->next)) {
        error_set(&err, TENON_EUNAVAILABLE,
                  "the model was unloaded while its engine was being replaced");
        roster_close(served->roster, &err);
    }

    served->roster->is_cut_off = served->is_removed;
    served->wish = WISH_NONE;
    served->shortage = SHORTAGE_NONE;
    served->error.status = TENON_OK;
    forget_replacement(served);
    served_retire(served, &served->keeper);

    LIST_FOREACH (keeper, &served->leaving, link)
        keeper_unload(keeper, reason, deadline_ns);
    host_poke(served->host->changed);
}

static void fall_back(struct served *served, const struct tenon_error *err)
{
    error_set(&served->setback, err->status,
              "it has its old settings, since the new ones failed: %s", err->message);
    tell(served, EVENT_MODEL_DEGRADED, "reload_failed", served->setback.message);
    served->next = served->fallback;
    served->fallback = NULL;
}

static void after_giving_up(struct served *served)
{
    struct tenon_error err = served->keeper->error;

    /* One that had the memory may have left by the time that the failure is known. */
    bool had_company =
        served->host->n_keepers > 1 || served->host->n_ended_keepers > served->n_ended_before;

    keeper_free(served->keeper);
    served->keeper = NULL;

    if (served->fallback)
        fall_back(served, &err);
    else if (err.status == TENON_ENOMEM && served->wish == WISH_NOW && had_company &&
             served->shortage != SHORTAGE_HOPELESS)
        served->shortage = SHORTAGE_NEEDS_ROOM;
    else
        become_failed(served, &err);
}

static void report_capacity(struct served *served)
{
    const struct stint *stint = served->keeper->stint;
    struct capacity before = served->capacity;
    struct capacity now = {stint->pool_tokens, stint->context, (uint32_t)served_capacity(served)};
    char message[128];

    served->capacity = now;
    if (before.context == 0 ||
        (before.pool_tokens == now.pool_tokens && before.context == now.context &&
         before.n_requests == now.n_requests))
        return;

    snprintf(message, sizeof message, "%ju KV tokens, a context of %u, and %u requests",
             (uintmax_t)now.pool_tokens, now.context, now.n_requests);
    tell(served, EVENT_MODEL_CAPACITY_CHANGED, NULL, message);
}

static void while_ready(struct served *served)
{
    struct content *content = content_ref(served->keeper->edition->content);
    uint64_t idle_ns = served->model->idle_unload_ms * NS_PER_MS;

    content_unref(served->content);
    served->content = content;
    forget_replacement(served);
    report_capacity(served);

    if (served->wish != WISH_NONE || served->used_ns == 0)
        served->used_ns = clock_now_ns();
    served->wish = WISH_NONE;
    served->shortage = SHORTAGE_NONE;
    served->has_served = true;

    if (idle_ns > 0 && served->n_claims == 0 && !served->candidate &&
        !roster_is_busy(served->roster) && host_is_due(served->host, served->used_ns + idle_ns) &&
        !roster_awaits_peers(served->roster))
        served_unload(served, "idle", NEVER_NS);
}

static void advance_leaving(struct served *served)
{
    for (struct keeper *next, *keeper = LIST_FIRST(&served->leaving); keeper; keeper = next) {
        next = LIST_NEXT(keeper, link);
        keeper_advance(keeper);
        if (keeper->state != KEEPER_ENDED)
            continue;

        if (keeper->roster)
            roster_close(keeper->roster, &keeper->error);
        LIST_REMOVE(keeper, link);
        keeper_free(keeper);
    }

    for (struct roster *next, *roster = LIST_FIRST(&served->rosters); roster; roster = next) {
        next = LIST_NEXT(roster, link);
        if (roster != served->roster && roster->n_views == 0 && LIST_EMPTY(&served->leaving)) {
            LIST_REMOVE(roster, link);
            roster_free(roster);
        }
    }
}

void served_advance(struct served *served)
{
    advance_leaving(served);
    if (served->candidate)
        keeper_advance(served->candidate);
    if (served->keeper)
        keeper_advance(served->keeper);

    if (served->keeper && served->keeper->state == KEEPER_ENDED)
        after_giving_up(served);
    else if (served->keeper && served->keeper->state == KEEPER_READY)
        while_ready(served);

    if (served->next && LIST_EMPTY(&served->leaving)) {
        struct edition *next = served->next;

        served->next = NULL;
        start_keeper(served, next);
    }

    /* A load balancer sends nothing to a failed server, so no request would wake it. */
    if (served->error.status != TENON_OK && served->has_served &&
        served->model->load == LOAD_AT_START &&
        host_is_due(served->host, served->failed_ns + RETRY_GAP_NS))
        served_wish(served, WISH_IF_ROOM);
}
