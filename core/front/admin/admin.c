#include "front/admin/admin.h"

#include "front/api/route.h"

const struct route admin_routes[] = {
    {0},
};

int admin_start(struct call_host *host, struct tenon_error *err)
{
    (void)host;
    (void)err;
    return TENON_OK;
}

void admin_drain(struct call_host *host)
{
    (void)host;
}

void admin_clear(struct call_host *host)
{
    (void)host;
}
