#include "front/admin/admin.h"

#include "base/clock.h"
#include "events/events.h"
#include "front/admin/parts.h"
#include "front/api/route.h"

#include <stdlib.h>

const struct route admin_routes[] = {
    {"GET", "/", page_get, ACCESS_OPEN, NULL},
    {"GET", "/page/", page_get, ACCESS_OPEN, NULL},
    {"GET", "/metrics", metrics_get, ACCESS_OPEN, NULL},
    {"GET", "/admin/status", status_get, ACCESS_ADMIN, NULL},
    {"GET", "/admin/events", feed_get, ACCESS_ADMIN, NULL},
    {0},
};

int admin_start(struct call_host *host, struct tenon_error *err)
{
    host->admin = calloc(1, sizeof *host->admin);
    if (!host->admin)
        return fail_memory(err);

    struct served_observer observer = tallies_observer(&host->admin->tallies);

    host->admin->started_ns = clock_now_ns();
    supervisor_observe(host->supervisor, &observer);
    return events_remember(supervisor_events(host->supervisor), err);
}

void admin_follow_config(struct call_host *host)
{
    feed_check_access(host->admin, supervisor_config(host->supervisor));
}

void admin_drain(struct call_host *host)
{
    if (host->admin)
        feed_end_all(host->admin);
}

void admin_clear(struct call_host *host)
{
    if (!host->admin)
        return;

    supervisor_observe(host->supervisor, NULL);
    events_forget(supervisor_events(host->supervisor));
    tallies_clear(&host->admin->tallies);
    free(host->admin);
    host->admin = NULL;
}
