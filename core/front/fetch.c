#include "front/fetch.h"

#include "base/worker.h"
#include "events/events.h"
#include "model/hub.h"

#include <event2/event.h>
#include <stdatomic.h>
#include <stdlib.h>

struct fetch {
    struct job job; /* first, so that a job leads back here */
    struct served_host host;
    const struct model_config *config;
    void (*on_done)(void *context, struct assets *assets, const struct tenon_error *err);
    void *context;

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
    char *path;
    struct assets assets;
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
        .model = fetch->config->name,
        .message = fetch->config->source,
    };

    if (fetch->downloading && fetch->download.id == 0)
        events_begin(fetch->host.events, &fetch->download, &notice);
}

static void report_progress(evutil_socket_t fd, short what, void *context)
{
    struct fetch *fetch = context;

    (void)fd;
    (void)what;
    begin_download_once(fetch);

    struct notice notice = {
        .kind = EVENT_MODEL_DOWNLOAD_PROGRESS,
        .model = fetch->config->name,
        .progress_unit = "bytes",
        .progress_current = fetch->done_bytes,
        .progress_total = fetch->total_bytes,
    };
    if (fetch->download.id != 0)
        events_emit(fetch->host.events, &fetch->download, &notice);
}

static void read_assets(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;

    fetch->status =
        assets_init(&fetch->assets, fetch->host.config, fetch->config, fetch->path, &fetch->err);
}

static void finish(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    bool ok = fetch->status == TENON_OK;

    if (!fetch->cancelled)
        fetch->on_done(fetch->context, ok ? &fetch->assets : NULL, ok ? NULL : &fetch->err);
}

static void resolve(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    struct hub_options options = {.on_progress = note_progress, .context = fetch};

    fetch->status = hub_resolve(fetch->config->source, &options, &fetch->path, &fetch->err);
}

static void after_resolving(struct job *job)
{
    struct fetch *fetch = (struct fetch *)job;
    bool ok = fetch->status == TENON_OK;
    struct notice notice = {
        .kind = ok ? EVENT_MODEL_DOWNLOAD_COMPLETED : EVENT_MODEL_DOWNLOAD_FAILED,
        .model = fetch->config->name,
        .reason = ok ? NULL : events_reason(fetch->status),
        .message = ok ? fetch->path : fetch->err.message,
    };

    event_del(fetch->progress_due);
    begin_download_once(fetch);
    if (fetch->status == TENON_ECANCELLED)
        notice.kind = EVENT_MODEL_DOWNLOAD_CANCELLED;
    events_end(fetch->host.events, &fetch->download, &notice);

    notice.kind = ok ? EVENT_MODEL_RESOLUTION_COMPLETED : EVENT_MODEL_RESOLUTION_FAILED;
    events_end(fetch->host.events, &fetch->resolution, &notice);

    if (ok && !fetch->cancelled) {
        fetch->job = (struct job){.work = read_assets, .done = finish};
        worker_run(fetch->worker, &fetch->job);
    } else {
        finish(job);
    }
}

int fetch_start(const struct served_host *host, const struct model_config *config,
                void (*on_done)(void *context, struct assets *assets,
                                const struct tenon_error *err),
                void *context, struct fetch **out, struct tenon_error *err)
{
    static const struct timeval progress_gap = {.tv_usec = 100000};
    struct fetch *fetch = calloc(1, sizeof *fetch);

    if (!fetch)
        return fail_memory(err);

    fetch->job = (struct job){.work = resolve, .done = after_resolving};
    fetch->host = *host;
    fetch->config = config;
    fetch->on_done = on_done;
    fetch->context = context;
    fetch->err = (struct tenon_error)ERROR_INIT;
    fetch->progress_due = event_new(host->base, -1, EV_PERSIST, report_progress, fetch);

    int status = fetch->progress_due && event_add(fetch->progress_due, &progress_gap) == 0
                     ? worker_new(host->base, 1, &fetch->worker, err)
                     : fail_memory(err);
    if (status != TENON_OK) {
        fetch_free(fetch);
        return status;
    }

    struct notice notice = {
        .kind = EVENT_MODEL_RESOLUTION_STARTED,
        .model = config->name,
        .message = config->source,
    };
    events_begin(host->events, &fetch->resolution, &notice);
    worker_run(fetch->worker, &fetch->job);
    *out = fetch;
    return TENON_OK;
}

void fetch_free(struct fetch *fetch)
{
    if (!fetch)
        return;

    fetch->cancelled = true;
    worker_free(fetch->worker);
    if (fetch->progress_due)
        event_free(fetch->progress_due);
    assets_clear(&fetch->assets);
    free(fetch->path);
    free(fetch);
}
