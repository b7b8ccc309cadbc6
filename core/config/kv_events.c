#include "config/kv_events.h"

#include <arpa/inet.h>
#include <string.h>

static int check_address(const struct config *config, const struct model_config *model,
                         const char *key, const struct listen_address *address,
                         struct tenon_error *err)
{
    struct in_addr v4;
    struct in6_addr v6;
    bool is_loopback;

    if (!address->text)
        return TENON_OK;

    if (address->host && inet_pton(AF_INET, address->host, &v4) == 1)
        is_loopback = ntohl(v4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    else if (address->host && inet_pton(AF_INET6, address->host, &v6) == 1)
        is_loopback = IN6_IS_ADDR_LOOPBACK(&v6);
    else
        return fail(err, TENON_EINVAL,
                    "%s: %s must be an IP address and a port, such as 127.0.0.1:5557",
                    model->origin, key);

    if (!is_loopback && !config->allow_unauthenticated)
        return fail(err, TENON_EINVAL,
                    "%s: %s would show prompts to anyone who can reach %s, with no key: use a "
                    "loopback address, or set allow_unauthenticated to true",
                    model->origin, key, address->text);
    return TENON_OK;
}

int kv_events_check_addresses(const struct config *config, const struct model_config *model,
                              struct tenon_error *err)
{
    if (model->kv_events_replay.text && !model->kv_events.text)
        return fail(err, TENON_EINVAL, "%s: kv_events_replay needs kv_events", model->origin);

    if (check_address(config, model, "kv_events", &model->kv_events, err) != TENON_OK)
        return error_status(err);
    return check_address(config, model, "kv_events_replay", &model->kv_events_replay, err);
}

static bool is_same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool kv_events_have_same_addresses(const struct model_config *a, const struct model_config *b)
{
    return is_same(a->kv_events.text, b->kv_events.text) &&
           is_same(a->kv_events_replay.text, b->kv_events_replay.text);
}
