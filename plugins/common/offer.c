#include "offer.h"

#include "error.h"

#include <tenon/drafter.h>
#include <tenon/grammar.h>
#include <tenon/planner.h>
#include <tenon/processor.h>

#include <string.h>

static const char *const feature_of[] = {
    [TENON_KIND_DRAFTER] = TENON_DRAFTER_ID,
    [TENON_KIND_LOGIT_PROCESSOR] = TENON_PROCESSOR_ID,
    [TENON_KIND_GRAMMAR] = TENON_GRAMMAR_ID,
    [TENON_KIND_PLANNER] = TENON_PLANNER_ID,
};

static const char *features[2];
static const void *offered;

static const void *extension(const char *id)
{
    return strcmp(id, features[0]) == 0 ? offered : NULL;
}

const struct tenon_plugin *offer_to(const struct tenon_host *host, const char *name,
                                    enum tenon_plugin_kind kind, const void *table,
                                    const char *const *needs, struct tenon_error *err)
{
    static struct tenon_plugin plugin;

    if (host->abi_min > TENON_ABI_MAJOR || host->abi_max < TENON_ABI_MAJOR) {
        plugin_set_error(err, TENON_EUNSUPPORTED, "it speaks ABI %d, but the host speaks %u to %u",
                         TENON_ABI_MAJOR, host->abi_min, host->abi_max);
        return NULL;
    }

    /* Other threads may be reading the first answer. */
    if (offered)
        return &plugin;

    features[0] = feature_of[kind];
    offered = table;
    plugin = (struct tenon_plugin){
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = kind,
        .name = name,
        .version = PACKAGE_VERSION,
        .features = features,
        .required_host_features = needs,
        .extension = extension,
    };
    return &plugin;
}
