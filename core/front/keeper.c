#include "front/keeper.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* For an engine to save its cache and exit. */
enum { MIN_STOP_GRACE_MS = 1000, MAX_STOP_GRACE_MS = 10000 };

enum { REOPEN_GAP_MS = 100 };

void totals_add(struct sched_stats *sum, const struct sched_stats *more)
{
    uint64_t counts[2][sizeof *sum / sizeof(uint64_t)];

    memcpy(counts[0], sum, sizeof *sum);
    memcpy(counts[1], more, sizeof *more);
    for (size_t i = 0; i < sizeof *sum / sizeof(uint64_t); i++)
        counts[0][i] += counts[1][i];
    memcpy(sum, counts[0], sizeof *sum);
}

static struct notice about(const struct keeper *keeper, enum event_kind kind, const char *reason)
{
    return (struct notice){.kind = kind, .model = keeper->edition->model->name, .reason = reason};
}

static struct notice about_failure(const struct keeper *keeper, enum event_kind kind,
                                   const struct tenon_error *err)
{
    struct notice notice = about(keeper, kind, events_reason(err->status));

    notice.message = err->message;
    return notice;
}

static void tell(struct keeper *keeper, const struct operation *operation, struct notice notice)
{
    events_emit(keeper->host->events, operation, &notice);
}

static void begin(struct keeper *keeper, struct operation *operation, struct notice notice)
{
    events_begin(keeper->host->events, operation, &notice);
}

static void finish(struct keeper *keeper, struct operation *operation, struct notice notice)
{
    events_end(keeper->host->events, operation, &notice);
}

static void enter(struct keeper *keeper, enum keeper_state state)
{
    keeper->state = state;
    host_poke(keeper->host->changed);
}

/* `err` is NULL if all went well. */
static void end(struct keeper *keeper, const struct tenon_error *err)
{
    if (err) {
        finish(keeper, &keeper->recovery, about_failure(keeper, EVENT_MODEL_RECOVERY_FAILED, err));
        finish(keeper, &keeper->draining,
               about(keeper, EVENT_SESSION_DRAINING_COMPLETED, "failed"));
        finish(keeper, &keeper->unloading, about_failure(keeper, EVENT_UNLOAD_FAILED, err));
    }
    finish(keeper, &keeper->unloading, about(keeper, EVENT_UNLOAD_COMPLETED, NULL));
    enter(keeper, KEEPER_ENDED);
}

static void give_up(struct keeper *keeper, const struct tenon_error *err)
{
    keeper->error = *err;
    end(keeper, err);
}

static void set_edition(struct keeper *keeper, struct edition *edition)
{
    edition_ref(edition);
    edition_unref(keeper->edition);
    keeper->edition = edition;
}

/* Files that have been touched are read again, and may yet prove to hold the same. */
static void restart(struct keeper *keeper)
{
    struct edition *old = keeper->edition;
    struct tenon_error err = ERROR_INIT;
    struct stint_plan plan = {
        .edition = old->is_read && content_is_current(old->content)
                       ? edition_ref(old)
                       : edition_new(old->config, old->model),
        .previous = old->content,
        .left_out = &keeper->blame.left_out,
        .needs_whole_context = keeper->needs_whole_context,
    };

    keeper->stint = plan.edition ? stint_new(keeper->host, &plan) : NULL;
    edition_unref(plan.edition);
    if (!keeper->stint) {
        (void)fail_memory(&err);
        give_up(keeper, &err);
    }
}

static void open_roster(struct keeper *keeper)
{
    struct offer *offer = offer_new(keeper->edition, keeper->stint->context, keeper->stint->fields);

    keeper->reopen_ns = offer ? 0 : clock_now_ns() + REOPEN_GAP_MS * NS_PER_MS;
    if (offer)
        roster_open(keeper->roster, offer);
    else
        host_poke(keeper->host->changed);
    offer_unref(offer);
}

static void serve(struct keeper *keeper)
{
    struct roster *roster = keeper->roster;
    struct tenon_error err = ERROR_INIT;
    bool has_other_weights =
        roster->content_id != 0 && roster->content_id != content_id(keeper->edition->content);

    if (has_other_weights && roster->offer) {
        error_set(&err, TENON_EUNAVAILABLE,
                  "the engine was lost, and the model's files now hold other weights or another "
                  "tokenizer, on which the request cannot go on");
        roster_close(roster, &err);
    }
    if (has_other_weights)
        adapters_forget_commands(roster->adapters);

    open_roster(keeper);
    roster_attach(roster, keeper->stint);
    if (!keeper->is_leaving)
        tell(keeper, NULL, about(keeper, EVENT_MODEL_AVAILABLE, NULL));
}

/* The engine itself reports the drafters that it lacks. */
static void report_backends_left_out(struct keeper *keeper)
{
    const struct pairs *left_out = &keeper->blame.left_out;

    for (size_t i = 0; i < left_out->len; i++) {
        struct notice notice = {
            .kind = EVENT_MODEL_DEGRADED,
            .library = left_out->items[i].name,
            .reason = "backend_left_out",
            .message = left_out->items[i].text,
        };

        if (!blame_is_drafter(keeper->edition->model, notice.library))
            relay_notice(&keeper->stint->relay, notice);
    }
}

static void become_ready(struct keeper *keeper)
{
    set_edition(keeper, keeper->stint->edition);
    keeper->was_ready = true;
    keeper->needs_whole_context = false;
    enter(keeper, KEEPER_READY);

    report_backends_left_out(keeper);
    finish(keeper, &keeper->recovery, about(keeper, EVENT_MODEL_RECOVERY_COMPLETED, NULL));
    if (keeper->roster)
        serve(keeper);
}

static struct ruling judge(struct keeper *keeper)
{
    const struct stint *stint = keeper->stint;
    struct roster *roster = keeper->roster && keeper->roster->stint ? keeper->roster : NULL;
    bool is_adapter = roster && adapters_accuse(roster->adapters, stint->last.filling_slot);
    struct circumstances circumstances = {
        .made_progress = roster && roster->made_progress,
        .was_proven = roster ? is_adapter || roster_has_proven_engine(roster) : stint->was_ready,
        .must_go_on = keeper->was_ready || stint->was_ready,
    };
    struct ruling ruling = blame_judge(&keeper->blame, stint, &circumstances, clock_now_ns());

    /* With the guilty one gone, the others need not wait. */
    if (roster && !is_adapter && !blame_is_on_drafter(stint) &&
        roster_accuse(roster, &stint->error))
        ruling = (struct ruling){0};
    if (roster)
        roster_detach(roster, EVENT_SESSION_FAILED, "engine_lost");
    return ruling;
}

static void recover(struct keeper *keeper)
{
    const struct stint *stint = keeper->stint;
    struct ruling ruling = judge(keeper);

    if (keeper->state == KEEPER_READY) {
        if (keeper->roster && !keeper->is_leaving)
            tell(keeper, NULL, about_failure(keeper, EVENT_MODEL_UNAVAILABLE, &stint->error));
        begin(keeper, &keeper->recovery, about(keeper, EVENT_MODEL_RECOVERY_STARTED, NULL));
        enter(keeper, KEEPER_RECOVERING);
    }

    keeper->restart_ns = clock_now_ns() + ruling.wait_ms * NS_PER_MS;
    keeper->lacked_memory = stint->error.status == TENON_ENOMEM || stint->fate == FATE_KILLED;
    if (ruling.gives_up)
        give_up(keeper, &stint->error);
}

static void bury_stint(struct keeper *keeper)
{
    struct stint *stint = keeper->stint;
    bool has_crashed = stint->fate == FATE_CRASHED || stint->fate == FATE_KILLED;

    totals_add(&keeper->totals->stats, &stint->last.stats);
    keeper->totals->n_crashes += has_crashed;

    if (keeper->state == KEEPER_STOPPING)
        end(keeper, has_crashed ? &stint->error : NULL);
    else
        recover(keeper);

    stint_free(stint);
    keeper->stint = NULL;
}

static unsigned stop_grace_ms(const struct keeper *keeper)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t left_ms = (MAX(keeper->host->stop_by_ns, now_ns) - now_ns) / NS_PER_MS;

    return (unsigned)MIN(MAX(left_ms, MIN_STOP_GRACE_MS), MAX_STOP_GRACE_MS);
}

void keeper_stop(struct keeper *keeper)
{
    if (keeper->roster) {
        roster_tell(keeper->roster, EVENT_SESSION_RESET, "moved");
        roster_detach(keeper->roster, EVENT_SESSION_CLOSED, "moved");
    }
    keeper->roster = NULL;
    keeper->is_leaving = true;

    if (keeper->state == KEEPER_ENDED)
        return;

    finish(keeper, &keeper->recovery, about(keeper, EVENT_MODEL_RECOVERY_FAILED, "cancelled"));
    if (keeper->stint) {
        stint_stop(keeper->stint, stop_grace_ms(keeper));
        enter(keeper, KEEPER_STOPPING);
    } else {
        end(keeper, NULL);
    }
}

static void drain(struct keeper *keeper)
{
    struct roster *roster = keeper->roster;
    struct tenon_error err = ERROR_INIT;
    bool has_only_holds = !roster_is_busy(roster) && roster_awaits_peers(roster);
    bool is_forced = roster_is_busy(roster) || has_only_holds;

    /* It is the engine that lets them expire, and there may be no deadline here. */
    if (has_only_holds)
        stint_watch(roster->stint, true);
    if (is_forced && !host_is_due(keeper->host, keeper->drain_deadline_ns))
        return;

    if (is_forced) {
        tell(keeper, &keeper->unloading, about(keeper, EVENT_FORCED_UNLOAD, NULL));
        roster_tell(roster, EVENT_SESSION_RECLAIMED, "forced_unload");
        error_set(&err, TENON_EUNAVAILABLE, "the model was %s before the request had finished",
                  keeper->is_outdated ? "replaced by one with other weights or another tokenizer"
                                      : "unloaded");
    } else {
        roster_detach(roster, EVENT_SESSION_ABANDONED, NULL);
        error_set(&err, TENON_EUNAVAILABLE, "the model is not loaded");
    }

    roster_close(roster, &err);
    finish(keeper, &keeper->draining,
           about(keeper, EVENT_SESSION_DRAINING_COMPLETED, is_forced ? "forced" : NULL));
    keeper_stop(keeper);
}

void keeper_unload(struct keeper *keeper, const char *reason, uint64_t deadline_ns)
{
    bool is_shutdown = keeper->host->stop_by_ns != NEVER_NS;
    struct message command = {.type = COMMAND_DRAIN, .drain_deadline_ns = keeper->host->stop_by_ns};

    keeper->drain_deadline_ns = MIN(keeper->drain_deadline_ns, deadline_ns);
    host_poke(keeper->host->changed);

    if (!keeper_is_serving(keeper) || !keeper->roster) {
        keeper_stop(keeper);
        return;
    }

    if (!keeper->is_leaving) {
        struct notice request = about(keeper, EVENT_UNLOAD_REQUESTED, reason);

        request.message = reason; /* the text log shows no codes */
        keeper->is_leaving = true;
        tell(keeper, NULL, request);
        begin(keeper, &keeper->unloading, about(keeper, EVENT_UNLOAD_STARTED, reason));
        begin(keeper, &keeper->draining, about(keeper, EVENT_SESSION_DRAINING_STARTED, reason));
        if (!is_shutdown)
            roster_tell(keeper->roster, EVENT_SESSION_DRAINING, NULL);
    }

    /* The engine then ends the requests itself, and can tell each how far it had come. */
    if (is_shutdown && keeper->state == KEEPER_READY)
        stint_send(keeper->stint, &command);
}

void keeper_advance(struct keeper *keeper)
{
    bool awaits_engine = keeper->state == KEEPER_LOADING || keeper->state == KEEPER_RECOVERING;

    if (keeper->stint && keeper->stint->phase == STINT_ENDED)
        bury_stint(keeper);
    else if (awaits_engine && keeper->stint && keeper->stint->phase == STINT_READY)
        become_ready(keeper);
    else if (awaits_engine && keeper->stint && keeper->stint->phase == STINT_UNNEEDED)
        enter(keeper, KEEPER_UNNEEDED);

    if (keeper->stint && keeper->reopen_ns != 0 && keeper->state == KEEPER_READY &&
        !keeper->is_leaving && host_is_due(keeper->host, keeper->reopen_ns))
        open_roster(keeper);
    if (keeper->draining.id != 0)
        drain(keeper);
    if (!keeper->stint && keeper->state != KEEPER_ENDED &&
        host_is_due(keeper->host, keeper->restart_ns))
        restart(keeper);
}

bool keeper_is_serving(const struct keeper *keeper)
{
    return keeper && (keeper->state == KEEPER_READY || keeper->state == KEEPER_RECOVERING);
}

void keeper_take_roster(struct keeper *keeper, struct roster *roster)
{
    keeper->roster = roster;
    if (keeper->state == KEEPER_READY)
        serve(keeper);
}

void keeper_renew(struct keeper *keeper, struct edition *edition)
{
    set_edition(keeper, edition);
    if (keeper->stint)
        stint_renew(keeper->stint, edition);
    if (keeper->stint && keeper->state == KEEPER_READY)
        open_roster(keeper);
}

struct keeper *keeper_new(struct served_host *host, const struct stint_plan *plan,
                          struct totals *totals)
{
    struct keeper *keeper = calloc(1, sizeof *keeper);

    if (!keeper || !(keeper->stint = stint_new(host, plan))) {
        free(keeper);
        return NULL;
    }

    host->n_keepers++;
    keeper->host = host;
    keeper->totals = totals;
    keeper->edition = edition_ref(plan->edition);
    keeper->error = (struct tenon_error)ERROR_INIT;
    keeper->needs_whole_context = plan->needs_whole_context;
    keeper->drain_deadline_ns = NEVER_NS;
    return keeper;
}

void keeper_free(struct keeper *keeper)
{
    ASSERT(keeper->state == KEEPER_ENDED && !keeper->stint);

    keeper->host->n_keepers--;
    keeper->host->n_ended_keepers++;
    blame_clear(&keeper->blame);
    edition_unref(keeper->edition);
    free(keeper);
}
