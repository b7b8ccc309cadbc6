#include "common.h"

#include "common/offer.h"

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    return offer_to(host, DRAFTER_NAME, TENON_KIND_DRAFTER, &DRAFTER_TABLE, DRAFTER_NEEDS, err);
}
