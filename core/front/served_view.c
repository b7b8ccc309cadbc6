/* served_view.c: a model as requests and observers see it. */
#include "front/report.h"
#include "front/served_parts.h"

#include <sys/param.h>

/* Within this time of a failure, requests are told of it. After that, one tries again. */
#define FAILURE_MEMORY_NS (10 * NS_PER_S)

const char *served_name(const struct served *served)
{
    return served->model->name;
}

const struct model_config *served_config(const struct served *served)
{
    return served->model;
}

int served_pass_caller(const struct served *served, int fd, struct tenon_error *err)
{
    const struct stint *stint = served->roster->stint;

    if (!stint || !stint->child)
        return fail(err, TENON_EUNAVAILABLE, "the model has no engine that could answer");
    if (!child_pass_caller(stint->child, fd))
        return fail_errno(err, "cannot pass the call to the engine");
    return TENON_OK;
}

const struct tenon_error *served_error(const struct served *served)
{
    return &served->error;
}

struct adapters *served_adapters(const struct served *served)
{
    return served->roster->adapters;
}

const struct served_text *served_text(const struct served *served)
{
    const struct offer *offer = served->roster->offer;

    return offer && (served->keeper || served->next) ? &offer->text : NULL;
}

enum served_state served_state(const struct served *served)
{
    if (served->keeper && served->keeper->state == KEEPER_READY)
        return SERVED_READY;
    if (served->keeper && served->keeper->state == KEEPER_RECOVERING)
        return SERVED_RECOVERING;
    if (served->keeper || served->next)
        return served_text(served) ? SERVED_REPLACING : SERVED_LOADING;
    if (served->error.status != TENON_OK)
        return SERVED_FAILED;
    if (!LIST_EMPTY(&served->leaving))
        return SERVED_UNLOADING;
    return served->wish != WISH_NONE ? SERVED_QUEUED : SERVED_UNLOADED;
}

const char *served_state_name(enum served_state state)
{
    static const char *const names[] = {
        [SERVED_UNLOADED] = "unloaded",     [SERVED_QUEUED] = "queued",
        [SERVED_LOADING] = "loading",       [SERVED_READY] = "ready",
        [SERVED_RECOVERING] = "recovering", [SERVED_REPLACING] = "replacing",
        [SERVED_UNLOADING] = "unloading",   [SERVED_FAILED] = "failed",
    };

    return names[state];
}

size_t served_capacity(const struct served *served)
{
    return (size_t)served->model->max_running + served->model->queue;
}

static size_t count_generations(const struct served *served)
{
    const struct roster *roster;
    size_t count = 0;

    LIST_FOREACH (roster, &served->rosters, link)
        count += roster->len;
    return count;
}

size_t served_room(const struct served *served)
{
    return served_capacity(served) - MIN(count_generations(served), served_capacity(served));
}

struct roster *served_find_roster(struct served *served, const struct served_text *text)
{
    const struct offer *offer = (const struct offer *)text;
    struct roster *roster;

    if (!offer)
        return served->roster;

    LIST_FOREACH (roster, &served->rosters, link) {
        if (roster->content_id == content_id(offer->edition->content))
            return roster;
    }
    return NULL;
}

void served_view_take(struct served *served, struct served_view *view)
{
    *view = (struct served_view){
        .served = served,
        .config = served->model,
        .text = served_text(served),
        .adapters = served->roster->adapters,
        .whole_config = config_ref(served->config),
        .roster = served->roster,
    };

    view->roster->n_views++;
    if (view->text)
        view->offer = offer_ref(view->roster->offer);
}

bool served_view_lease(struct served_view *view)
{
    struct served *served = view->served;

    view->is_leased = view->text && served_text(served) && view->roster == served->roster &&
                      view->roster->content_id == content_id(view->offer->edition->content);
    view->roster->n_leases += view->is_leased;
    return view->is_leased;
}

void served_view_clear(struct served_view *view)
{
    struct served *served = view->served;

    if (!served)
        return;

    if (view->is_leased)
        served->used_ns = clock_now_ns();
    view->roster->n_leases -= view->is_leased;
    view->roster->n_views--;
    if (view->is_leased || served->is_removed || view->roster != served->roster)
        host_poke(served->host->changed);

    offer_unref(view->offer);
    config_free(view->whole_config);
    *view = (struct served_view){0};
}

int served_claim(struct served *served, struct tenon_error *err)
{
    bool has_just_failed = served_state(served) == SERVED_FAILED &&
                           clock_now_ns() - served->failed_ns < FAILURE_MEMORY_NS;

    if (served->host->is_starting && served->wish == WISH_IF_ROOM)
        return fail(err, TENON_EUNAVAILABLE, "The model `%s` is still loading",
                    served_name(served));
    if (served->n_claims >= served_capacity(served))
        return fail(err, TENON_EBUSY, "the queue is full");

    served->n_claims++;
    if (!has_just_failed && !served->is_removed && served->host->stop_by_ns == NEVER_NS)
        served_wish(served, WISH_NOW);
    return TENON_OK;
}

void served_unclaim(struct served *served)
{
    if (!served)
        return;

    served->n_claims--;
    host_poke(served->host->changed);
}

int served_check_claim(const struct served *served, struct tenon_error *err)
{
    if (served->host->stop_by_ns != NEVER_NS)
        return fail(err, TENON_EUNAVAILABLE, "the server is stopping");
    if (served_text(served) || served->is_removed)
        return TENON_OK;
    if (served->keeper || served->next || served->wish != WISH_NONE)
        return TENON_EBUSY;

    if (served->error.status != TENON_OK)
        return fail(err, TENON_EUNAVAILABLE, "The model `%s` has failed: %s", served_name(served),
                    served->error.message);
    return fail(err, TENON_EUNAVAILABLE, "The load of the model `%s` was cancelled",
                served_name(served));
}

static void add_live_stats(struct sched_stats *sum, const struct keeper *keeper)
{
    struct engine_status status;

    if (keeper && keeper->stint) {
        stint_read_status(keeper->stint, &status);
        totals_add(sum, &status.stats);
    }
}

void served_report(const struct served *served, struct served_report *report)
{
    const struct stint *stint = served->roster->stint;
    const struct keeper *keeper;

    *report = (struct served_report){
        "",
        "",
        "",
        "",
        "",
        .n_requests = (uint32_t)count_generations(served) + served->n_claims,
        .n_crashes = served->totals.n_crashes,
    };

    if (stint && stint->child) {
        report->backend = buf_text(&stint->relay.backend);
        report->library = buf_text(&stint->relay.library);
        report->device = buf_text(&stint->relay.device);
        report->why = buf_text(&stint->why);
        report->degraded = served->setback.status != TENON_OK ? served->setback.message
                                                              : buf_text(&stint->relay.degraded);
        report->pid = child_pid(stint->child);
        report->context = stint->context;
        stint_read_status(stint, &report->engine);
    }

    report->engine.stats = served->totals.stats;
    add_live_stats(&report->engine.stats, served->keeper);
    LIST_FOREACH (keeper, &served->leaving, link)
        add_live_stats(&report->engine.stats, keeper);
}
