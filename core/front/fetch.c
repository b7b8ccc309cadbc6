#include "front/fetch.h"

#include "base/worker.h"
#include "model/hub.h"

#include <stdlib.h>
#include <string.h>

enum { PROGRESS_GAP_MS = 100 };

struct fetch {
    struct job job; /* first, so that a job leads back here */
    struct served_host *host;
    struct edition *edition;
    struct content *previous;
    fetch_done_fn *on_done;
    void *context;
    bool is_working;

    struct worker *worker;
    struct event *progress_due;
    struct operation resolution;
    struct operation download;

    /* The worker writes these, and the loop reads them while it runs. */
    atomic_bool downloading;
    _Atomic uint64_t done_bytes;
    _Atomic uint64_t total_bytes;
    atomic_bool cancelled; /* the other way round */

    /* The worker's, until its job is done. */
    int status;
    struct tenon_error err;
    struct digest sources;
};

static bool note_progress(void *context, const char *file, uint64_t done_bytes,
                          uint64_t total_bytes)
{
    struct fetch *fetch = context;

    (void)file;
    fetch->total_bytes = total_bytes;
    fetch->done_bytes = done_bytes;
    fetch->downloading = true;
    return !fetch->cancelled;
}

static void begin_download_once(struct fetch *fetch)
{
    struct notice notice = {
        .kind = EVENT_MODEL_DOWNLOAD_STARTED,
        .model = fetch->edition->model->name,
        .message = fetch->edition->model->source,
    };

    if (fetch->downloading && fetch->download.id == 0)
        events_begin(fetch->host->events, &fetch->download, &notice);
}

static void report_progress(evutil_socket_t fd, short what, void *context)
{
    struct fetch *fetch = context;

    (void)fd;
    (void)what;
    begin_download_once(fetch);

    struct notice notice = {
        .kind = EVENT_MODEL_DOWNLOAD_PROGRESS,
        .model = fetch->edition->model->name,
        .progress_unit = "bytes",
        .progress_current = fetch->done_bytes,
        .progress_total = fetch->total_bytes,
    };
    if (fetch->download.id != 0)
        events_emit(fetch->host->events, &fetch->download, &notice);
}

static void fetch_free(struct fetch *fetch)
{
    worker_free(fetch->worker);
    if (fetch->progress_due)
        event_free(fetch->progress_due);
    edition_unref(fetch->edition);
    content_unref(fetch->previous);

    fetch->host->n_fetches--;
    host_poke(fetch->host->changed);
    free(fetch);
}

static void run_job(struct fetch *fetch, void (*work)(struct job *job),
                    void (*done)(struct job *job))
{
    fetch->job = (struct job){.work = work, .done = done};
    fetch->is_working = true;
    worker_run(fetch->worker, &fetch->job);
}

/* Its owner may keep it for as long as an engine lives, and an edition holds files open. */
static void rest(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;

    fetch->is_working = false;
    worker_free(fetch->worker);
    fetch->worker = NULL;
    edition_unref(fetch->edition);
    fetch->edition = NULL;
    if (fetch->cancelled)
        fetch_free(fetch);
}

static void take_digest(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;

    content_read(fetch->edition->content, &fetch->cancelled);
}

static void read_edition(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;

    fetch->status = edition_read(fetch->edition, fetch->previous, fetch->sources, &fetch->cancelled,
                                 &fetch->err);
}

static void finish(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    bool ok = fetch->status == TENON_OK;

    if (!fetch->cancelled)
        fetch->on_done(fetch->context, ok ? NULL : &fetch->err);

    if (ok && !fetch->cancelled)
        run_job(fetch, take_digest, rest);
    else
        rest(job);
}

/* A strategy finds its model in the cache. If it is not there, that is the strategy's to report:
 * without a drafter the model can still serve. */
static void resolve_sources(struct fetch *fetch, const struct strategy_list *list,
                            const struct hub_options *options)
{
    for (size_t i = 0; i < list->len; i++) {
        for (const struct setting *setting = list->items[i].settings; setting->key; setting++) {
            struct tenon_error err = ERROR_INIT;
            char *path = NULL;

            if (strcmp(setting->key, "source") != 0 || fetch->status != TENON_OK)
                continue;

            if (hub_resolve(setting->value, options, &path, &err) == TENON_OK)
                fetch->sources = content_stamp(fetch->sources, path);
            else if (fetch->cancelled)
                fetch->status = fail(&fetch->err, TENON_ECANCELLED, "%s", err.message);
            else if (setting->value[0] != '/')
                log_warning("[%s] %s: %s", fetch->edition->model->name, list->items[i].plugin,
                            err.message);
            free(path);
        }
    }
}

static void resolve(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    const struct model_config *model = fetch->edition->model;
    struct hub_options options = {.on_progress = note_progress, .context = fetch};

    fetch->status = hub_resolve(model->source, &options, &fetch->edition->path, &fetch->err);
    resolve_sources(fetch, &model->drafters, &options);
    resolve_sources(fetch, &model->processors, &options);
}

static void after_resolving(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    bool ok = fetch->status == TENON_OK;
    struct notice notice = {
        .kind = ok ? EVENT_MODEL_DOWNLOAD_COMPLETED : EVENT_MODEL_DOWNLOAD_FAILED,
        .model = fetch->edition->model->name,
        .reason = ok ? NULL : events_reason(fetch->status),
        .message = ok ? fetch->edition->path : fetch->err.message,
    };

    event_del(fetch->progress_due);
    begin_download_once(fetch);
    if (fetch->status == TENON_ECANCELLED)
        notice.kind = EVENT_MODEL_DOWNLOAD_CANCELLED;
    events_end(fetch->host->events, &fetch->download, &notice);

    notice.kind = ok ? EVENT_MODEL_RESOLUTION_COMPLETED : EVENT_MODEL_RESOLUTION_FAILED;
    events_end(fetch->host->events, &fetch->resolution, &notice);

    if (ok && !fetch->cancelled)
        run_job(fetch, read_edition, finish);
    else
        finish(job);
}

int fetch_start(struct served_host *host, struct edition *edition, struct content *previous,
                fetch_done_fn *on_done, void *context, struct fetch **out, struct tenon_error *err)
{
    struct fetch *fetch = calloc(1, sizeof *fetch);

    if (!fetch)
        return fail_memory(err);

    host->n_fetches++;
    fetch->host = host;
    fetch->edition = edition_ref(edition);
    fetch->previous = content_ref(previous);
    fetch->on_done = on_done;
    fetch->context = context;
    fetch->err = (struct tenon_error)ERROR_INIT;
    fetch->progress_due = event_new(host->base, -1, EV_PERSIST, report_progress, fetch);

    int status =
        fetch->progress_due ? worker_new(host->base, 1, &fetch->worker, err) : fail_memory(err);
    if (status != TENON_OK) {
        fetch_free(fetch);
        return status;
    }

    struct notice notice = {
        .kind = EVENT_MODEL_RESOLUTION_STARTED,
        .model = edition->model->name,
        .message = edition->model->source,
    };
    events_begin(host->events, &fetch->resolution, &notice);
    host_poke_in(fetch->progress_due, PROGRESS_GAP_MS);
    run_job(fetch, resolve, after_resolving);
    *out = fetch;
    return TENON_OK;
}

void fetch_cancel(struct fetch *fetch)
{
    if (!fetch)
        return;

    fetch->cancelled = true;
    if (!fetch->is_working)
        fetch_free(fetch);
}
