#include "peer.h"

#include "base/clock.h"
#include "engine/models/models.h"
#include "scratch.h"

#include <event2/event.h>
#include <sys/socket.h>
#include <unistd.h>

enum { LONG_MS = 60000 };

static const struct engine_settings SETTINGS = {
    .name = "model",
    .backend = "cpu",
    .quantize = QUANTIZE_NONE,
    .threads = 1,
    .context = SAMPLE_CONTEXT,
    .kv_tokens = 2 * SAMPLE_CONTEXT,
    .snapshot_mib = CONFIG_AUTO,
    .step_tokens = 64,
    .max_running = 2,
    .logit_rows = 4,
    .adapter_slots = 2,
    .policy = {.queue = 2, .stream_gap_ms = LONG_MS, .handoff_ms = LONG_MS, .prefix_cache = true},
    .stage_late_ms = LONG_MS,
    .stage_timeout_ms = LONG_MS,
    .cluster_secret = PEER_SECRET,
    .n_models = 1,
};

static const struct vocabulary vocabulary;

static struct prepared {
    struct engine_settings settings;
    struct setup setup;
    struct page_origin origin;
} prepared[N_SAMPLE_KINDS][N_SHARES];

static void prepare_share(struct prepared *share, struct layer_range layers, const char **plugins)
{
    struct tenon_error err = ERROR_INIT;

    share->settings = SETTINGS;
    share->settings.path = scratch_folder();
    share->settings.plugin_path = (struct text_list){plugins, 1};
    share->settings.layers = layers;

    if (setup_init(&share->setup, &share->settings, &vocabulary, &(struct program_options){0},
                   &(struct notice_sink){events_ignore, NULL}, &err) != TENON_OK ||
        program_read_weights(share->setup.program, &err) != TENON_OK)
        error_abort(err.message, __FILE__, __LINE__);
    share->origin = identity_origin(&share->setup);

    /* A process may have only one of these, and there are no drafters to use it. */
    models_free(share->setup.models);
    share->setup.models = NULL;
}

void peer_engine_prepare(void)
{
    static const struct layer_range layers[N_SHARES] = {
        [FIRST_LAYER] = {0, 1}, [LATER_LAYERS] = {1, SAMPLE_LAYERS}};
    static const char *plugins;

    if (plugins)
        return;

    plugins = realpath("tenon-plugins", NULL);
    ASSERT(plugins);
    for (int kind = 0; kind < N_SAMPLE_KINDS; kind++) {
        sample_write_model(kind);
        for (int share = 0; share < N_SHARES; share++)
            prepare_share(&prepared[kind][share], layers[share], &plugins);
        scratch_empty();
    }
}

static enum sample_kind choose_kind(void)
{
    const char *name = jsonx_get_text(script.settings, "model");

    if (name && strcmp(name, "windowed") == 0)
        return SAMPLE_WINDOWED;
    return name && strcmp(name, "recurrent") == 0 ? SAMPLE_RECURRENT : SAMPLE_PLAIN;
}

void peer_engine_init(struct peer_engine *engine, enum share share)
{
    enum sample_kind kind = choose_kind();
    const struct prepared *chosen = &prepared[kind][share];
    const struct setup *setup = &chosen->setup;
    struct tenon_error err = ERROR_INIT;

    *engine = (struct peer_engine){kind, chosen->settings, setup, chosen->origin,
                                   .base = event_base_new()};
    ASSERT(engine->base);
    ASSERT(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, engine->callers) == 0);
    ASSERT(backend_load(&setup->backend, setup->computed, &setup->limits, &engine->instance,
                        &err) == TENON_OK);
}

void peer_engine_clear(struct peer_engine *engine)
{
    if (engine->sched) {
        sched_cancel_all(engine->sched);
        struct sched_counts counts = sched_counts(engine->sched);

        ASSERT(counts.n_requests + counts.n_holds + counts.n_taken_seats == 0);
        for (uint32_t group = 0; group < groups_count(engine->setup->groups); group++)
            ASSERT(counts.n_free[group] + counts.n_cached[group] ==
                   sched_pool(engine->sched, group)->n_pages);
    }

    backend_unload(&engine->setup->backend, engine->instance);
    sched_free(engine->sched);
    event_base_free(engine->base);
    close(engine->callers[0]);
    close(engine->callers[1]);
}

static void on_output(void *context, const struct output *output)
{
    struct peer_engine *engine = context;
    const struct scored_token *token = &output->token;

    ASSERT(token->id < SAMPLE_VOCAB);
    ASSERT(output->finish != FINISH_ERROR || output->message[0]);

    engine->n_failed += output->finish == FINISH_ERROR;
    engine->output = digest_chain(engine->output, &token->id, sizeof token->id);
    engine->output = digest_chain(engine->output, &token->logprob, sizeof token->logprob);
}

static uint64_t refuse_swap(void *context, const struct group_page *pages, uint32_t n_pages)
{
    (void)context, (void)pages, (void)n_pages;
    return UINT64_MAX;
}

static bool is_on_disk(void *context, uint32_t group, const struct kv_name *name)
{
    (void)context, (void)group, (void)name;
    return false;
}

static void forget(void *context, uint64_t sequence)
{
    (void)context, (void)sequence;
}

void peer_engine_start(struct peer_engine *engine, struct paging paging)
{
    static const struct strategies no_strategies;
    static const struct page_store no_store = {
        .swap_cost_ns = refuse_swap, .has = is_on_disk, .forget = forget};
    const struct sched_settings settings = {
        .limits = paging.limits,
        .groups = engine->setup->groups,
        .n_snapshots = paging.n_snapshots,
        .page_tokens = paging.page_tokens,
        .n_vocab = SAMPLE_VOCAB,
        .doubling_position = SAMPLE_CONTEXT,
        .policy = engine->settings.policy,
        .vocabulary = &vocabulary,
        .store = &no_store,
        .strategies = &no_strategies,
        .sink = {on_output, events_ignore, .context = engine},
    };
    struct tenon_error err = ERROR_INIT;

    ASSERT(sched_new(&settings, &engine->sched, &err) == TENON_OK);
}

struct submit peer_engine_request(struct peer_engine *engine, uint32_t n_prompt)
{
    struct submit submit = {
        .attempt = ++engine->n_attempts,
        .arrival = engine->n_attempts,
        .params = {.sampling = {.seed = 1, .temperature = 1, .top_p = 0.9F},
                   .max_tokens = OUTPUT_TOKENS,
                   .logprobs = true,
                   .n_top_logprobs = 2},
        .n_prompt = n_prompt,
    };

    while (submit.tokens.len < n_prompt)
        ASSERT(tokens_push(&submit.tokens, 0));
    return submit;
}

const struct tenon_batch *peer_engine_plan(struct peer_engine *engine)
{
    return sched_plan(engine->sched, engine->now_ns += NS_PER_MS);
}
