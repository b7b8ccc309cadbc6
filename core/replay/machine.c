#include "replay/machine.h"

#include "front/assets.h"
#include "loader/resolve.h"

#include <tenon/picks.h>

#include <sys/param.h>

enum { BYTES_PER_MEGABIT = 125000 };

static uint64_t no_room_to_swap(void *context, const struct group_page *pages, uint32_t n_pages)
{
    (void)context;
    (void)pages;
    (void)n_pages;
    return UINT64_MAX;
}

static bool not_on_disk(void *context, uint32_t group, const struct kv_name *name)
{
    (void)context;
    (void)group;
    (void)name;
    return false;
}

static int open_backend(struct machine *machine, const struct config *config,
                        struct tenon_error *err)
{
    const struct notice_sink sink = {events_ignore, NULL};
    struct setup *setup = &machine->setup;
    struct backend_query query = {
        .name = "sim",
        .plugin_path = config->plugin_path,
        .settings = setup->backend_settings,
    };

    if (config->fleet.profile)
        setup->backend_settings[0] = (struct setting){"device", config->fleet.profile};

    int status = resolve_backend(&query, &sink, &setup->backend, err);
    if (status != TENON_OK)
        return status;

    const struct tenon_timing *timing = backend_feature(&setup->backend, TENON_TIMING_ID);
    if (!timing || !TENON_HAS(timing, struct tenon_timing, step_ns) || !timing->describe ||
        !timing->stop_sleeping || !timing->step_ns ||
        !backend_feature(&setup->backend, TENON_PICKS_ID))
        return fail(err, TENON_EUNSUPPORTED, "%s lacks %s or %s", setup->backend.library->path,
                    TENON_TIMING_ID, TENON_PICKS_ID);

    const struct tenon_simulated *facts = timing->describe(setup->backend.device);
    if (!facts || !TENON_HAS(facts, struct tenon_simulated, doubling_position) ||
        facts->context == 0 || facts->kv_tokens == 0 || !(facts->doubling_position > 0))
        return fail(err, TENON_EINVAL, "%s: its struct tenon_simulated is incomplete",
                    setup->backend.library->path);

    timing->stop_sleeping(setup->backend.device);
    machine->timing = timing;
    machine->facts = facts;
    return TENON_OK;
}

static void choose_limits(struct machine *machine, struct engine_settings *settings)
{
    struct setup *setup = &machine->setup;
    uint32_t page_tokens = setup->backend.info->page_tokens;
    uint64_t context = settings->context > 0 ? settings->context : machine->facts->context;
    uint64_t kv_tokens = settings->kv_tokens > 0
                             ? settings->kv_tokens
                             : MIN(machine->facts->kv_tokens, context * settings->max_running);

    setup->n_pages[0] = (uint32_t)howmany(kv_tokens, page_tokens);
    settings->context = (uint32_t)MIN(context, (uint64_t)setup->n_pages[0] * page_tokens);
    setup_choose_limits(setup, settings);
}

int machine_open(struct machine *machine, const struct config *config, struct tenon_error *err)
{
    static const struct page_store no_store = {.swap_cost_ns = no_room_to_swap, .has = not_on_disk};
    static const struct strategies no_strategies;
    static const struct vocabulary no_text;

    struct engine_settings settings = assets_settings(config, &config->models[0], NULL);
    int status = open_backend(machine, config, err);

    if (status != TENON_OK)
        return status;

    choose_limits(machine, &settings);
    machine->sched = (struct sched_settings){
        .limits = &machine->setup.limits,
        .page_tokens = machine->setup.backend.info->page_tokens,
        .n_vocab = MACHINE_VOCAB,
        .doubling_position = machine->facts->doubling_position,
        .policy = settings.policy,
        .vocabulary = &no_text,
        .store = &no_store,
        .strategies = &no_strategies,
        .device_picks = true,
        .transfer = {.bytes_per_token = machine->facts->kv_bytes_per_token,
                     .bytes_per_s = (uint64_t)config->fleet.transfer_mbit * BYTES_PER_MEGABIT},
        .sink.notice = events_ignore,
    };

    /* As in an engine. */
    machine->sched.policy.queue += settings.max_running - machine->setup.limits.max_sequences;
    return TENON_OK;
}

void machine_clear(struct machine *machine)
{
    backend_clear(&machine->setup.backend);
}

int machine_load(const struct machine *machine, struct tenon_instance **instance,
                 struct tenon_error *err)
{
    const struct tenon_value logits = {
        .size = TENON_VALUE_SIZE,
        .width = MACHINE_VOCAB,
        .rows = TENON_ROWS_WANTED,
    };
    const struct tenon_cache_group pages = {.size = TENON_CACHE_GROUP_SIZE};
    const struct tenon_program program = {
        .size = TENON_PROGRAM_SIZE,
        .n_values = 1,
        .n_cache_groups = 1,
        .n_outputs = 1,
        .values = (const struct tenon_value *[]){&logits},
        .cache_groups = (const struct tenon_cache_group *[]){&pages},
        .outputs = (const uint32_t[]){0},
    };

    return backend_load(&machine->setup.backend, &program, &machine->setup.limits, instance, err);
}
