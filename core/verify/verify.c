#include "verify/verify.h"

#include "verify/drafter.h"
#include "verify/planner.h"
#include "verify/trials.h"
#include "verify/walk.h"

#include <tenon/backend.h>

#include <dlfcn.h>
#include <string.h>

/* verify_run() has found the requests by now. */
static int check_settings(struct subject *subject, struct tenon_error *err)
{
    const char *key = host_unread_setting(&subject->library->host);

    return key ? finding(err, "open() never asked for the setting %s", key) : TENON_OK;
}

#define OPENS "opens, and acts on a request", check_settings, true
#define ODD_VALUES "takes or refuses values of any type", trials_check_odd_values, false
#define ANSWERS "answers within range"
#define LATER_HOST "works with the larger structs of a later host"

static const struct verify_check WALKER_CHECKS[] = {
    {OPENS},
    {ODD_VALUES},
    {ANSWERS, walk_plainly, true},
    {"answers the same again, beside other states", walk_beside_another, true},
    {"answers the same however often it is asked", walk_looking_more_or_less, true},
    {"winds back", walk_winding_back, false},
    {"clones", walk_cloning, false},
    {"can be rebuilt from a request's record", walk_rebuilding, false},
    {LATER_HOST, walk_with_later_host, false},
    {0},
};

static const struct verify_check DRAFTER_CHECKS[] = {
    {OPENS},
    {ODD_VALUES},
    {ANSWERS, drafter_check_alone, true},
    {"drafts for a batch", drafter_check_batches, false},
    {"drafts after a rollback", drafter_check_rollbacks, false},
    {LATER_HOST, drafter_check_later_host, false},
    {0},
};

const struct verify_check *verify_checks(uint32_t kind)
{
    if (kind == TENON_KIND_LOGIT_PROCESSOR || kind == TENON_KIND_GRAMMAR)
        return WALKER_CHECKS;
    if (kind == TENON_KIND_PLANNER)
        return PLANNER_CHECKS;
    return kind == TENON_KIND_DRAFTER ? DRAFTER_CHECKS : NULL;
}

int verify_run(const struct verify_check *check, struct library *library,
               const struct verify_options *options, struct tenon_error *err)
{
    if (library->plugin->kind == TENON_KIND_PLANNER)
        return check->run(&(struct subject){.library = library}, err);

    struct subject subject;
    int status = subject_init(&subject, library, options, err);

    if (status == TENON_OK)
        status = trials_find(&subject, err);
    if (status == TENON_OK)
        status = check->run(&subject, err);

    /* After a finding, a crash in close() would hide it. */
    if (status == TENON_OK)
        subject_clear(&subject);
    return status;
}

const char *const *verify_fields(const struct library *library)
{
    static const char *const none[] = {NULL};
    const struct tenon_processor *table = library->interface;

    bool is_strategy =
        verify_checks(library->plugin->kind) && library->plugin->kind != TENON_KIND_PLANNER;

    return is_strategy && table->fields ? table->fields : none;
}

static int check_features(const struct library *library, struct tenon_error *err)
{
    const struct tenon_plugin *plugin = library->plugin;
    bool lists_its_kind = false;

    for (const char *const *id = plugin->features; *id; id++) {
        const void *table = plugin->extension(*id);

        if (!table)
            return finding(err, "it lists the feature %s, and extension() gives none", *id);
        lists_its_kind |= table == library->interface;
    }

    if (!lists_its_kind)
        return finding(err, "`features` does not list the feature of its kind");
    if (plugin->extension("tenon.unheard-of/1"))
        return finding(err, "extension() must give NULL for a feature that it does not know");
    return TENON_OK;
}

static int check_sizes(const struct library *library, struct tenon_error *err)
{
    const struct tenon_plugin *plugin = library->plugin;
    const uint32_t *table = library->interface;

    /* A later header may end in a 32-bit field, but those that we know are pointers. */
    if (plugin->size % sizeof(uint32_t) != 0 || table[0] % sizeof(uint32_t) != 0)
        return finding(err, "a `size` is not the end of a field: use the TENON_*_SIZE macros");
    if (plugin->reserved != 0 || (plugin->kind != TENON_KIND_BACKEND && table[1] != 0))
        return finding(err, "a field named `reserved` is not 0");
    return TENON_OK;
}

/* It must keep to the version that it was built for, and not take the newest that is offered. */
static int check_later_host(struct library *library, struct tenon_error *err)
{
    const struct tenon_plugin *(*entry)(const struct tenon_host *, struct tenon_error *);
    uint32_t abi = library->plugin->abi;

    *(void **)&entry = dlsym(library->handle, "tenon_plugin_entry");
    library->host.abi.abi_max += 100;
    library->host.abi.version = "100.0.0";

    const struct tenon_plugin *plugin = entry(&library->host.abi, err);
    if (!plugin)
        return finding(err, "it refuses a later host that still speaks ABI %u", abi);
    if (plugin->abi == library->host.abi.abi_max)
        return finding(err, "it claims whichever ABI is the host's newest");
    return TENON_OK;
}

int verify_description(struct library *library, struct tenon_error *err)
{
    if (strcmp(library->plugin->name, library->name) != 0)
        return finding(err, "it calls itself %s, so its file must be %s.so", library->plugin->name,
                       library->plugin->name);

    if (check_features(library, err) != TENON_OK || check_sizes(library, err) != TENON_OK)
        return error_status(err);
    return check_later_host(library, err);
}
