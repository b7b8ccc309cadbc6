/* plugin.c: the entry point, and the settings. */
#include "common/offer.h"
#include "common/settings.h"
#include "grammar/compiler.h"
#include "grammar/rules.h"

#include <stdlib.h>

static const struct setting {
    const char *key;
    size_t offset;
    uint32_t fallback;
    uint32_t min, max;
} settings[] = {
    {"max_indent", offsetof(struct tenon_strategy, max_indent), 64, 0, 4096},
    {"max_compile_steps", offsetof(struct tenon_strategy, max_compile_steps), 20000000, 1,
     INT32_MAX},
    {"max_mask_steps", offsetof(struct tenon_strategy, max_mask_steps), 4000000, 1, INT32_MAX},
    {"cache_mib", offsetof(struct tenon_strategy, cache_mib), 16, 1, 1024},
};

static int32_t read_settings(const struct tenon_host *host, struct tenon_strategy *strategy,
                             struct tenon_error *err)
{
    int32_t status = TENON_OK;

    for (size_t i = 0; status == TENON_OK && i < COUNT(settings); i++) {
        const struct setting *setting = &settings[i];
        uint32_t *value = (uint32_t *)((char *)strategy + setting->offset);

        *value = setting->fallback;
        status = setting_count(host, setting->key, setting->min, setting->max, value, err);
    }
    return status;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    slices_clear(&strategy->slices);
    free(strategy);
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    struct tenon_strategy *strategy = calloc(1, sizeof *strategy);

    if (!strategy)
        return fail_memory(err);

    int32_t status = read_settings(host, strategy, err);
    if (status == TENON_OK)
        status = slices_init(&strategy->slices, vocabulary, err);

    if (status == TENON_OK)
        *out = strategy;
    else
        close_strategy(strategy);
    return status;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const struct tenon_grammar table = {
        .size = TENON_GRAMMAR_SIZE,
        .fields = compiler_fields,
        .open = open_strategy,
        .close = close_strategy,
        .compile = rules_compile,
        .free_rules = rules_free,
        .begin = state_begin,
        .end = state_end,
        .fill_mask = state_fill_mask,
        .consume = state_consume,
        .wind_back = state_wind_back,
        .clone = state_clone,
        .can_stop = state_can_stop,
        .forced_tokens = state_forced_tokens,
    };

    return offer_to(host, "grammar", TENON_KIND_GRAMMAR, &table, NULL, err);
}
