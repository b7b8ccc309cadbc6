/* served_reload.c: one model's part in a reload. A candidate is built beside its keeper, and at the
 * commit takes its place, or is dropped.
 */
#include "config/kv_events.h"
#include "front/served_parts.h"

#include <string.h>
#include <sys/param.h>

static int start_candidate(struct served *served, struct config *config,
                           const struct model_config *model, struct tenon_error *err)
{
    const struct keeper *old = served->keeper;
    struct stint_plan plan = {
        .edition = edition_new(config, model),
        .previous = old ? old->edition->content : NULL,
        .needs_whole_context = served->host->n_keepers > 0,
    };

    /* Libraries that were left out get another chance, even if nothing has changed. */
    if (old && old->blame.left_out.len == 0)
        plan.unless = &old->edition->fingerprint;

    served->candidate = plan.edition ? keeper_new(served->host, &plan, &served->totals) : NULL;
    edition_unref(plan.edition);
    return served->candidate ? TENON_OK : fail_memory(err);
}

/* A model that is in memory goes on as it is, also when its files have been deleted. */
static bool only_lacks_files(const struct served *served)
{
    const struct edition *edition = served->candidate->edition;

    return !edition->is_read && served->keeper &&
           edition_asks_the_same(served->keeper->edition, edition->config, edition->model);
}

bool served_is_being_replaced(const struct served *served)
{
    return served->next || served->fallback || served_state(served) == SERVED_REPLACING;
}

int served_prepare(struct served *served, struct config *config, const struct model_config *model,
                   bool loads, struct tenon_error *err)
{
    if (!kv_events_have_same_addresses(served->model, model))
        return fail(err, TENON_EINVAL,
                    "%s: a change to kv_events or kv_events_replay needs a restart", model->origin);
    if (served_is_being_replaced(served))
        return TENON_EBUSY;

    if (!served->candidate && (loads || keeper_is_serving(served->keeper)) &&
        start_candidate(served, config, model, err) != TENON_OK)
        return error_status(err);

    const struct keeper *candidate = served->candidate;

    if (candidate && (candidate->state == KEEPER_LOADING || candidate->state == KEEPER_RECOVERING))
        return TENON_EBUSY;
    if (!candidate || candidate->state != KEEPER_ENDED ||
        (candidate->lacked_memory && candidate->edition->is_read))
        return TENON_OK;

    if (only_lacks_files(served))
        return TENON_OK;

    /* The caller would take TENON_EBUSY from a plugin for our own. */
    int status = candidate->error.status;
    return fail(err, status == TENON_EBUSY ? TENON_EUNAVAILABLE : status, "[%s] %s", model->name,
                candidate->error.message);
}

void served_abort(struct served *served)
{
    if (served->candidate)
        keeper_stop(served->candidate);
    served_retire(served, &served->candidate);
    host_poke(served->host->changed);
}

static bool has_same_weights(const struct served *served)
{
    return content_id(served->keeper->edition->content) ==
           content_id(served->candidate->edition->content);
}

/* Whether it only fits because a pool is far smaller than it would be without the old engine. */
static bool is_squeezed(const struct served *served)
{
    const struct stint *old = served->keeper->stint;
    const struct stint *new = served->candidate->stint;
    const struct model_config *model = new->edition->model;
    uint64_t wanted =
        model->kv_tokens > 0 ? model->kv_tokens : (uint64_t) new->context * model->max_running;

    return old && has_same_weights(served) &&
           strcmp(buf_text(&old->relay.device), buf_text(&new->relay.device)) == 0 &&
           (new->pool_tokens < MIN(wanted, old->pool_tokens) / 2 ||
            new->tail_bytes < MIN(new->wanted_tail_bytes, old->tail_bytes) / 2);
}

/* Its requests are left in the roster for the next engine, or finish on this one. */
static void dismiss_keeper(struct served *served, uint64_t deadline_ns)
{
    struct tenon_error err = ERROR_INIT;

    if (has_same_weights(served)) {
        keeper_stop(served->keeper);
    } else if (served_add_roster(served, &err) == TENON_OK) {
        served->keeper->is_outdated = true;
        keeper_unload(served->keeper, "replaced", deadline_ns);
    } else {
        roster_close(served->roster, &err);
        keeper_stop(served->keeper);
    }
    served_retire(served, &served->keeper);
}

static void promote_candidate(struct served *served)
{
    served->keeper = served->candidate;
    served->candidate = NULL;
    keeper_take_roster(served->keeper, served->roster);
}

static void commit_while_serving(struct served *served)
{
    struct keeper *candidate = served->candidate;

    if (!candidate->edition->is_read) {
        log_warning("[%s] it is kept as it is: %s", served_name(served), candidate->error.message);
        return;
    }

    served->setback.status = TENON_OK;
    if (candidate->state == KEEPER_UNNEEDED &&
        digest_equal(candidate->edition->fingerprint, served->keeper->edition->fingerprint)) {
        keeper_renew(served->keeper, candidate->edition);
        return;
    }

    served->change = CHANGE_REPLACED;
    if (candidate->state == KEEPER_READY && !is_squeezed(served)) {
        dismiss_keeper(served, NEVER_NS);
        promote_candidate(served);
    } else {
        served->next = edition_ref(candidate->edition);
        served->fallback = edition_ref(served->keeper->edition);
        dismiss_keeper(served, clock_now_ns() + served->model->unload_grace_ms * NS_PER_MS);
    }
}

static void commit_while_loading(struct served *served)
{
    if (edition_asks_the_same(served->keeper->edition, served->config, served->model))
        return;

    served->change = CHANGE_REPLACED;
    served->wish = MAX(served->wish, WISH_IF_ROOM);
    keeper_stop(served->keeper);
    served_retire(served, &served->keeper);
}

void served_commit(struct served *served, struct config *config, const struct model_config *model)
{
    bool is_due =
        served->is_new || served->model->load != LOAD_AT_START || served->error.status != TENON_OK;
    struct config *before = served->config;
    struct tenon_error err = ERROR_INIT;

    served->config = config_ref(config);
    served->model = model;
    config_free(before);
    if (adapters_reconfigure(served->roster->adapters, config, model, &err) != TENON_OK)
        log_error("[%s] its adapters stay as they were: %s", model->name, err.message);

    served->change = served->is_new ? CHANGE_ADDED : CHANGE_KEPT;
    served->error.status = TENON_OK;
    if (served->shortage == SHORTAGE_HOPELESS)
        served->shortage = SHORTAGE_NONE;

    if (keeper_is_serving(served->keeper))
        commit_while_serving(served);
    else if (served->keeper)
        commit_while_loading(served);
    else if (served->is_new && keeper_is_serving(served->candidate))
        promote_candidate(served);
    else if (is_due && model->load == LOAD_AT_START)
        served_wish(served, WISH_IF_ROOM);

    served->is_new = false;
    served_abort(served);
}
