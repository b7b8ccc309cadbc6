/* load.c: from an engine's first command to a scheduler that is ready, and back again. */
#include "base/clock.h"
#include "engine/compiler.h"
#include "engine/dump.h"
#include "engine/identity.h"
#include "engine/models/models.h"
#include "engine/stages/chain.h"
#include "engine/stages/follower.h"
#include "engine/state.h"
#include "engine/tiers.h"
#include "engine/transfer/transfers.h"
#include "model/summary.h"

#include <tenon/picks.h>

#include <stdio.h>
#include <stdlib.h>

#define PROGRESS_GAP_NS (100 * NS_PER_MS)

static void tell(struct engine *engine, enum event_kind kind, const char *message)
{
    engine_send_notice(engine, &(struct notice){.kind = kind, .message = message});
}

static bool quantizes(const struct engine *engine)
{
    return engine->setup.quantize_to != TENON_TYPE_F32;
}

/* On the backend's threads, while the loop's own waits in load() and so leaves the channel alone.
 */
static void send_progress(void *context, uint64_t read_bytes, uint64_t total_bytes)
{
    struct engine *engine = context;
    struct notice notice = {
        .kind = EVENT_MODEL_LOAD_PROGRESS,
        .progress_unit = "bytes",
        .progress_current = read_bytes,
        .progress_total = total_bytes,
    };

    pthread_mutex_lock(&engine->progress_lock);
    engine->status->n_beats++;

    if (!engine->status->n_pages[0] &&
        clock_now_ns() - engine->progress_sent_ns >= PROGRESS_GAP_NS) {
        engine->progress_sent_ns = clock_now_ns();
        engine_send_notice(engine, &notice);
        notice.kind = EVENT_MODEL_PREPARATION_PROGRESS;
        if (quantizes(engine))
            engine_send_notice(engine, &notice);
    }
    pthread_mutex_unlock(&engine->progress_lock);
}

/* A page that cannot be moved is recomputed, and a lost device shows in the next step. */
static bool export_page(void *context, uint32_t group, uint32_t page, void *out)
{
    struct engine *engine = context;
    const struct backend *backend = &engine->setup.backend;
    struct tenon_error err = ERROR_INIT;

    if (engine->chain)
        return chain_move_page(engine->chain, group, page, NULL, out, &err) == TENON_OK;
    return backend_export_page(backend, engine->instance, group, page, out, &err) == TENON_OK;
}

static bool import_page(void *context, uint32_t group, uint32_t page, const void *bytes)
{
    struct engine *engine = context;
    const struct backend *backend = &engine->setup.backend;
    struct tenon_error err = ERROR_INIT;

    if (engine->chain)
        return chain_move_page(engine->chain, group, page, bytes, NULL, &err) == TENON_OK;
    return backend_import_page(backend, engine->instance, group, page, bytes, &err) == TENON_OK;
}

static void on_restored(void *context, uint64_t sequence, uint32_t n_pages)
{
    struct engine *engine = context;

    sched_restored(engine->sched, sequence, n_pages);
    steps_soon(engine);
}

static void write_dump(void *context, const struct logit_dump *pick)
{
    dump_write(((struct engine *)context)->dump, pick);
}

static void on_compiled(void *context, const struct rules *rules)
{
    struct engine *engine = context;

    sched_compiled(engine->sched, rules);
    steps_soon(engine);
}

static struct paging paging_of(const struct engine *engine)
{
    const struct setup *setup = &engine->setup;

    if (engine->chain)
        return chain_paging(engine->chain);
    return (struct paging){&setup->limits, setup->backend.info->page_tokens, setup->n_snapshots,
                           setup->page_bytes};
}

static struct page_io make_page_io(struct engine *engine)
{
    return (struct page_io){
        .page_tokens = paging_of(engine).page_tokens,
        .n_groups = groups_count(engine->setup.groups),
        .page_bytes = paging_of(engine).page_bytes,
        .export_page = export_page,
        .import_page = import_page,
        .context = engine,
    };
}

static void on_transferred(void *context)
{
    steps_soon(context);
}

static int start_transfers(struct engine *engine, const struct engine_settings *settings,
                           struct page_origin origin, struct tenon_error *err)
{
    struct transfers_host host = {
        .base = engine->base,
        .sched = engine->sched,
        .io = make_page_io(engine),
        .origin = origin,
        .secret = settings->cluster_secret,
        .timeout_ms = settings->policy.handoff_ms,
        .max_context = paging_of(engine).limits->max_context,
        .callers_fd = ENGINE_CALLERS_FD,
        .on_change = on_transferred,
    };

    return host.secret && !engine->follower ? transfers_new(&host, &engine->transfers, err)
                                            : TENON_OK;
}

static int start_scheduler(struct engine *engine, const struct engine_settings *settings,
                           struct digest identity, struct tenon_error *err)
{
    const struct setup *setup = &engine->setup;
    const struct tenon_device_info *device = setup->backend.info;
    struct paging paging = paging_of(engine);
    struct tiers_host tiers = {
        .base = engine->base,
        .io = make_page_io(engine),
        .identity = identity,
        .on_restored = on_restored,
    };
    struct compiler_host compiler = {engine->base, &setup->plugins.strategies.grammars, identity,
                                     on_compiled, engine};
    int status;

    if ((status = tiers_new(&tiers, settings, &engine->tiers, err)) != TENON_OK ||
        (status = compiler_new(&compiler, &engine->compiler, err)) != TENON_OK)
        return status;

    struct sched_settings sched = {
        .limits = paging.limits,
        .groups = setup->groups,
        .n_snapshots = paging.n_snapshots,
        .page_tokens = paging.page_tokens,
        .n_vocab = model_info(setup->model)->n_vocab,
        .doubling_position = summary_doubling_position(program_abi(setup->program)),
        .identity = identity,
        .policy = settings->policy,
        .vocabulary = &engine->load.load.vocabulary,
        .store = tiers_store(engine->tiers),
        .strategies = &setup->plugins.strategies,
        .rules = compiler_source(engine->compiler),
        .hidden_width = model_info(setup->model)->width,
        .device_picks = !engine->chain && backend_feature(&setup->backend, TENON_PICKS_ID) != NULL,
        .stopwatch_ns = clock_now_ns,
        .transfer.bytes_per_token = paging.page_bytes[0] / paging.page_tokens,
        .sink = {.output = steps_keep_output,
                 .notice = engine_send_notice,
                 .dump = engine->dump ? write_dump : NULL,
                 .kv = settings->tells_kv ? steps_keep_kv : NULL,
                 .context = engine},
    };

    engine->kv_log.changes.page_tokens = paging.page_tokens;

    /* The front admits max_running plus queue, however many of them can run. */
    sched.policy.queue += settings->max_running - paging.limits->max_sequences;
    sched.policy.run_ahead &= device->max_in_flight > 1;
    return sched_new(&sched, &engine->sched, err);
}

static void publish_status(struct engine *engine)
{
    const struct setup *setup = &engine->setup;
    const struct strategy_set *drafters = &setup->plugins.strategies.drafters;
    struct engine_status *status = engine->status;
    struct paging paging = paging_of(engine);

    status->page_tokens = paging.page_tokens;
    status->groups = setup->groups;
    status->n_snapshots = paging.n_snapshots;
    status->weight_bytes = setup->memory.weight_bytes;
    status->scratch_bytes = setup->memory.scratch_bytes;
    status->pool_bytes = setup_pool_bytes(setup, 0);
    status->tail_bytes = setup_pool_bytes(setup, 1);
    status->wanted_tail_bytes = setup->wanted_tail_bytes;

    for (uint32_t group = 0; group < groups_count(setup->groups); group++)
        status->counts.n_free[group] = status->n_pages[group] = paging.limits->n_pages[group];

    for (uint32_t i = 0; i < drafters->len; i++)
        snprintf(status->drafter_names[i], sizeof status->drafter_names[i], "%s",
                 drafters->items[i].name);
    if (setup->plugins.strategies.grammars.len > 0)
        snprintf(status->drafter_names[MAX_DRAFTERS], sizeof status->drafter_names[0], "grammar");
}

static int load_weights(struct engine *engine, const struct engine_settings *settings,
                        struct tenon_error *err)
{
    struct setup *setup = &engine->setup;

    tell(engine, EVENT_MODEL_LOAD_PHASE_CHANGED, "weights");
    engine_tell_stage(engine, EVENT_STAGE_LOADING, NULL);
    if (quantizes(engine))
        tell(engine, EVENT_MODEL_PREPARATION_STARTED, "quantizing the weights as they are read");

    if (backend_load(&setup->backend, setup->computed, &setup->limits, &engine->instance, err) !=
        TENON_OK)
        return error_wrap(err, "the %s backend cannot load %s", setup->backend.library->name,
                          settings->path);

    if (quantizes(engine))
        tell(engine, EVENT_MODEL_PREPARATION_COMPLETED, NULL);
    tell(engine, EVENT_NATIVE_MODEL_LOADED, NULL);
    publish_status(engine);
    return TENON_OK;
}

static void beat(void *context)
{
    ((struct engine *)context)->status->n_beats++;
}

static void give_up(void *context, const struct tenon_error *err)
{
    engine_give_up(context, err);
}

static void on_chain_change(void *context, bool after_break)
{
    struct engine *engine = context;

    if (after_break)
        sched_lose_pages(engine->sched);
    steps_soon(engine);
}

/* The first stage's `origin` becomes that of the whole chain. */
static int start_stage(struct engine *engine, const struct engine_settings *settings,
                       struct page_origin *origin, struct tenon_error *err)
{
    struct stage_host host = {
        .base = engine->base,
        .settings = settings,
        .setup = &engine->setup,
        .instance = engine->instance,
        .origin = *origin,
        .sink = {engine_send_notice, engine},
        .beat = beat,
        .give_up = give_up,
        .on_change = on_chain_change,
    };

    engine_tell_stage(engine, EVENT_STAGE_READY, NULL);
    if (settings->layers.first > 0)
        return follower_new(&host, ENGINE_CALLERS_FD, &engine->follower, err);

    int status = chain_new(&host, &engine->chain, err);
    if (status == TENON_OK)
        *origin = chain_origin(engine->chain);
    publish_status(engine);
    return status;
}

static int start_serving(struct engine *engine, const struct engine_settings *settings,
                         struct page_origin origin, struct tenon_error *err)
{
    struct setup *setup = &engine->setup;
    const struct tenon_limits *limits = paging_of(engine).limits;
    struct message ready = {
        .type = EFFECT_READY,
        .ready = {.context = limits->max_context, .takes_adapters = limits->n_adapter_slots > 0},
    };
    int status;

    struct digest identity =
        identity_make(origin, engine_has_disk_tier(settings) ? settings->state_dir : NULL);

    tell(engine, EVENT_MODEL_LOAD_PHASE_CHANGED, "serving layer");
    tell(engine, EVENT_RUST_BACKEND_INITIALIZATION_STARTED, NULL);

    if ((status = models_load(setup->models, err)) != TENON_OK ||
        (status = start_scheduler(engine, settings, identity, err)) != TENON_OK ||
        (status = start_transfers(engine, settings, origin, err)) != TENON_OK ||
        (status = plugins_list_fields(&setup->plugins, &ready.ready.fields, err)) != TENON_OK)
        return status;

    channel_send(engine->channel, &ready);
    free(ready.ready.fields.items);
    return TENON_OK;
}

int load_model(struct engine *engine, const struct message *command, struct tenon_error *err)
{
    const struct engine_settings *settings = &engine->load.load.settings;
    struct program_options options = {.on_progress = send_progress, .context = engine};
    struct notice_sink sink = {engine_send_notice, engine};
    struct buf *bytes = &engine->load_bytes;
    int status;

    protocol_encode(command, bytes);
    if (bytes->failed || protocol_decode(bytes->data, bytes->len, &engine->load, err) != TENON_OK)
        return fail_memory(err);

    log_configure(settings->log_level, settings->log_format);
    log_stop_blocking();
    engine_tell_stage(engine, EVENT_STAGE_STARTING, NULL);
    if (settings->logit_dump &&
        (status = dump_open(engine->base, settings->logit_dump, settings->name, &engine->dump,
                            err)) != TENON_OK)
        return status;

    if ((status = setup_init(&engine->setup, settings, &engine->load.load.vocabulary, &options,
                             &sink, err)) != TENON_OK)
        return status;

    engine_send_notice(engine, &(struct notice){.kind = EVENT_RUNTIME_INITIALIZED,
                                                .library = engine->setup.backend.library->path});

    if ((status = load_weights(engine, settings, err)) != TENON_OK)
        return status;

    /* Before a drafter's model reads any of the same weights again. */
    struct page_origin origin = identity_origin(&engine->setup);

    if (settings->layers.end > 0 &&
        (status = start_stage(engine, settings, &origin, err)) != TENON_OK)
        return status;
    return start_serving(engine, settings, origin, err);
}

/* The scheduler goes after the backend, since a batch that is in flight points into it. */
void load_clear(struct engine *engine)
{
    transfers_free(engine->transfers);
    if (engine->sched)
        sched_cancel_all(engine->sched);
    compiler_free(engine->compiler);
    tiers_free(engine->tiers, engine->failed ? NULL : engine->sched);
    dump_free(engine->dump);
    chain_free(engine->chain);
    follower_free(engine->follower);

    backend_unload(&engine->setup.backend, engine->instance);
    sched_free(engine->sched);
    setup_clear(&engine->setup);

    protocol_clear(&engine->load);
    buf_free(&engine->load_bytes);
}
