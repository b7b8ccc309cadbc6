#include "engine/plugins.h"

#include "base/array.h"
#include "loader/lexicon.h"
#include "loader/library.h"
#include "sched/stats.h"

#include <stdlib.h>
#include <string.h>

/* In the order in which they apply. */
static const char *const standard[] = {"penalties", "thinking", "watchdog", "grammar"};

struct opening {
    struct plugins *plugins;
    const struct engine_settings *settings;
    const struct notice_sink *sink;
    struct search search;
};

static int find_library(const struct opening *opening, const struct strategy_config *config,
                        struct library **library, struct tenon_error *err)
{
    const struct found_library *found = search_find(&opening->search, config->plugin);

    if (!found) {
        search_report_missing(&opening->search, config->plugin, opening->sink, err);
        return TENON_EUNAVAILABLE;
    }
    if (text_list_has(&opening->settings->left_out, found->path))
        return fail(err, TENON_EUNAVAILABLE, "it is left out, because it keeps crashing");
    return library_open(found, config->settings, opening->sink, library, err);
}

static struct strategy_set *set_for(struct strategies *strategies, uint32_t kind, bool drafts)
{
    if (drafts)
        return kind == TENON_KIND_DRAFTER ? &strategies->drafters : NULL;
    if (kind == TENON_KIND_GRAMMAR)
        return &strategies->grammars;
    return kind == TENON_KIND_LOGIT_PROCESSOR ? &strategies->processors : NULL;
}

static int take_taps(struct plugins *plugins, struct strategy *drafter, struct tenon_error *err)
{
    const uint32_t *layers = NULL;
    uint32_t n = 0;

    if (drafter->drafter.taps && drafter->drafter.observe)
        STRATEGY_DO(drafter, n = drafter->drafter.taps(drafter->self, &layers));
    if (n > MAX_TAPS - plugins->n_taps || (n > 0 && !layers))
        return fail(err, ERROR_BAD_SETTING, "drafters may tap at most %d layers in all", MAX_TAPS);

    drafter->first_tap = plugins->n_taps;
    drafter->n_taps = n;
    for (uint32_t i = 0; i < n; i++)
        plugins->taps[plugins->n_taps++] = layers[i];
    return TENON_OK;
}

static int open_one(struct opening *opening, const struct strategy_config *config, bool drafts,
                    struct tenon_error *err)
{
    struct strategies *strategies = &opening->plugins->strategies;
    uint32_t most = drafts ? MAX_DRAFTERS : MAX_STRATEGIES;
    struct library *library;

    int status = find_library(opening, config, &library, err);
    if (status != TENON_OK)
        return status;

    struct strategy_set *set = set_for(strategies, library->plugin->kind, drafts);
    if (!set)
        status = fail(err, ERROR_BAD_SETTING, "it is a %s, which does not go in `%s`",
                      library_kind_name(library->plugin->kind), drafts ? "drafters" : "processors");
    else if (set->len == most)
        status = fail(err, ERROR_BAD_SETTING, "a model may have at most %u of its kind", most);

    if (status != TENON_OK) {
        library_free(library);
        return status;
    }

    struct strategy *strategy = &set->items[set->len];
    if ((status = strategy_take(library, &strategies->lexicon, strategy, err)) != TENON_OK)
        return err->status = status == TENON_EINVAL ? ERROR_BAD_SETTING : status;
    set->len++;

    const char *unread = host_unread_setting(&library->host);
    if (unread)
        return fail(err, ERROR_BAD_SETTING, "it has no setting `%s`", unread);
    return drafts ? take_taps(opening->plugins, strategy, err) : TENON_OK;
}

enum role { STANDARD, PROCESSOR, DRAFTER };

static int open_or_miss(struct opening *opening, const struct strategy_config *config,
                        enum role role, struct tenon_error *err)
{
    struct buf *missing = &opening->plugins->missing;

    if (open_one(opening, config, role == DRAFTER, err) == TENON_OK)
        return TENON_OK;

    error_wrap(err, "the %s plugin", config->plugin);
    if (role == PROCESSOR || err->status == ERROR_BAD_SETTING)
        return config->origin ? error_wrap(err, "%s", config->origin) : error_status(err);

    buf_printf(missing, "%s%s", missing->len > 0 ? "; " : "without ", err->message);
    *err = (struct tenon_error)ERROR_INIT;
    return TENON_OK;
}

static const struct strategy_config *find_config(const struct strategy_list *list, const char *name)
{
    for (size_t i = 0; i < list->len; i++) {
        if (strcmp(list->items[i].plugin, name) == 0)
            return &list->items[i];
    }
    return NULL;
}

static int open_processors(struct opening *opening, struct tenon_error *err)
{
    const struct strategy_list *configured = &opening->settings->processors;
    const struct text_list standard_names = {(const char **)standard, COUNT(standard)};
    int status = TENON_OK;

    for (size_t i = 0; status == TENON_OK && i < COUNT(standard); i++) {
        const struct strategy_config *config = find_config(configured, standard[i]);
        const struct strategy_config plain = {.plugin = standard[i]};

        status =
            open_or_miss(opening, config ? config : &plain, config ? PROCESSOR : STANDARD, err);
    }

    for (size_t i = 0; status == TENON_OK && i < configured->len; i++) {
        const struct strategy_config *config = &configured->items[i];

        /* A trail names a processor by its name alone. */
        if (find_config(configured, config->plugin) != config)
            status = fail(err, ERROR_BAD_SETTING, "%s: the %s plugin is in `processors` twice",
                          config->origin, config->plugin);
        else if (!text_list_has(&standard_names, config->plugin))
            status = open_or_miss(opening, config, PROCESSOR, err);
    }
    return status;
}

int plugins_open(struct plugins *plugins, const struct engine_settings *settings,
                 const struct notice_sink *sink, struct tenon_error *err)
{
    struct opening opening = {.plugins = plugins, .settings = settings, .sink = sink};
    int status = search_run(&settings->plugin_path, &opening.search, err);

    if (status == TENON_OK)
        status = open_processors(&opening, err);
    for (size_t i = 0; status == TENON_OK && i < settings->drafters.len; i++)
        status = open_or_miss(&opening, &settings->drafters.items[i], DRAFTER, err);

    search_clear(&opening.search);
    return status;
}

static void clear_set(struct strategy_set *set)
{
    while (set->len > 0)
        strategy_clear(&set->items[--set->len]);
}

void plugins_clear(struct plugins *plugins)
{
    clear_set(&plugins->strategies.drafters);
    clear_set(&plugins->strategies.grammars);
    clear_set(&plugins->strategies.processors);
    lexicon_clear(&plugins->strategies.lexicon);
    buf_free(&plugins->missing);
}

static void list_fields(const struct strategy_set *set, struct text_list *fields)
{
    for (uint32_t i = 0; i < set->len; i++) {
        for (const char *const *field = set->items[i].fields; *field; field++) {
            if (!text_list_has(fields, *field))
                fields->items[fields->len++] = *field;
        }
    }
}

int plugins_list_fields(const struct plugins *plugins, struct text_list *fields,
                        struct tenon_error *err)
{
    const struct strategies *all = &plugins->strategies;
    size_t n_plugins = all->processors.len + all->grammars.len + all->drafters.len;

    fields->len = 0;
    fields->items = calloc(n_plugins * MAX_STRATEGY_FIELDS + 1, sizeof *fields->items);
    if (!fields->items)
        return fail_memory(err);

    list_fields(&all->processors, fields);
    list_fields(&all->grammars, fields);
    list_fields(&all->drafters, fields);
    return TENON_OK;
}
