/* The roles follow and lead of the target peer.
 *
 * A follower has all layers but the first. Each part "call" begins a link to it, and has zero for
 * the right digest of the weights.
 *
 * A leader has one later stage, or two with the setting "two". It loads an adapter, runs two
 * requests and moves a page of each group. After the last part, each of its orders succeeds and
 * gives zeros.
 */
#include "peer.h"

#include "engine/stages/chain.h"
#include "engine/stages/follower.h"

#include <event2/event.h>

enum { MAX_MOVED_BYTES = 64 << 10, MAX_STEPS = 1000 };

static struct staging {
    struct peer_engine engine;
    uint32_t timeout_ms;
    bool has_failed;

    /* Of a follower. */
    struct digest weights;
    bool is_right_call;
    bool is_linked;
    enum { OFFER_DUE, REPLY_DUE, BYTES_MAY_FOLLOW, NOTHING_DUE } due;
} staging;

/* A first stage takes its deadline between these two calls, and so calls each stage only once. */
static void on_notice(void *context, const struct notice *notice)
{
    (void)context;
    if (notice->kind == EVENT_TOPOLOGY_ASSEMBLING)
        staging.engine.settings.stage_timeout_ms = 0;
    if (notice->kind == EVENT_STAGE_CONNECTION_LOST)
        staging.is_linked = false;
}

static void beat(void *context)
{
    (void)context;
    staging.engine.settings.stage_timeout_ms = staging.timeout_ms;
}

static void give_up(void *context, const struct tenon_error *err)
{
    (void)context;
    log_error("%s", err->message);
    ASSERT(!"that no peer can end the engine");
}

static void on_change(void *context, bool after_break)
{
    (void)context;
    if (after_break && staging.engine.sched)
        sched_lose_pages(staging.engine.sched);
}

static struct stage_host start_stage(enum share share)
{
    struct peer_engine *engine = &staging.engine;

    staging = (struct staging){0};
    peer_engine_init(engine, share);
    staging.timeout_ms = engine->settings.stage_timeout_ms;
    script.protocol = STAGE_PROTOCOL;

    return (struct stage_host){
        .base = engine->base,
        .settings = &engine->settings,
        .setup = engine->setup,
        .instance = engine->instance,
        .origin = engine->origin,
        .sink = {on_notice, NULL},
        .beat = beat,
        .give_up = give_up,
        .on_change = on_change,
    };
}

static struct digest find_weights(const struct stage_host *host)
{
    static struct digest digests[N_SAMPLE_KINDS];
    struct digest *digest = &digests[staging.engine.kind];
    struct tenon_error err = ERROR_INIT;
    struct stage stage = {0};

    if (digest_equal(*digest, (struct digest){0})) {
        ASSERT(stage_init(&stage, host, &err) == TENON_OK);
        *digest = stage.weights;
        stage_clear(&stage);
    }
    return *digest;
}

static void complete_call(const struct piece *part, struct buf *frame)
{
    struct stage_call call;

    (void)part;
    if (staging.due != OFFER_DUE) {
        staging.due = REPLY_DUE;
        return;
    }

    script_blend(frame, offsetof(struct stage_call, weights), &staging.weights,
                 sizeof staging.weights);
    if (frame->len == sizeof call) {
        memcpy(&call, frame->data, sizeof call);
        staging.is_right_call = digest_equal(call.weights, staging.weights) &&
                                call.first_layer == staging.engine.settings.layers.first;
    }
}

static void check_answer(const struct buf *frame)
{
    struct stage_offer offer;
    struct stage_reply reply;

    if (staging.due == OFFER_DUE) {
        ASSERT(frame->len == sizeof offer);
        memcpy(&offer, frame->data, sizeof offer);
        ASSERT(stage_offer_is_sound(&offer, staging.engine.settings.layers.first));
        ASSERT(stage_offer_has_seat(&offer, staging.engine.setup->groups));
        ASSERT((offer.verdict == STAGE_JOINS) == staging.is_right_call);
        staging.is_linked = offer.verdict == STAGE_JOINS;
        staging.due = NOTHING_DUE;
    } else if (staging.due == REPLY_DUE) {
        ASSERT(frame->len == sizeof reply);
        memcpy(&reply, frame->data, sizeof reply);
        ASSERT(memchr(reply.message, '\0', sizeof reply.message));
        ASSERT(reply.status == TENON_OK || (reply.message[0] && reply.status != TENON_EINTERNAL));
        staging.has_failed |= reply.status != TENON_OK;
        staging.due = reply.status == TENON_OK ? BYTES_MAY_FOLLOW : NOTHING_DUE;
    } else {
        ASSERT(staging.due == BYTES_MAY_FOLLOW && frame->len > 0);
        staging.due = NOTHING_DUE;
    }
}

static bool is_call_next(void)
{
    return script_has_more() && input_is_named(&script.input->pieces[script.next_piece], "call");
}

/* The loop takes one turn for the socket, one for its greeting, and one for each order. */
static void serve_link(void)
{
    struct peer_engine *engine = &staging.engine;

    staging.due = OFFER_DUE;
    script_call(engine->callers[1]);
    event_base_loop(engine->base, EVLOOP_ONCE);
    event_base_loop(engine->base, EVLOOP_ONCE);
    staging.has_failed |= !staging.is_linked;

    while (staging.is_linked && script_has_more() && !is_call_next()) {
        event_base_loop(engine->base, EVLOOP_ONCE);
        ASSERT(!staging.is_linked || staging.due != REPLY_DUE);
        staging.has_failed |= !staging.is_linked;
    }

    /* The first stage leaves. */
    size_t next_piece = script.next_piece;

    script.next_piece = script.input->n_pieces;
    if (staging.is_linked)
        event_base_loop(engine->base, EVLOOP_ONCE);
    ASSERT(!staging.is_linked);
    script.next_piece = next_piece;
}

bool peer_follow(void)
{
    const struct stage_host host = start_stage(LATER_LAYERS);
    struct tenon_error err = ERROR_INIT;
    struct follower *follower;

    staging.weights = find_weights(&host);
    script.on_given = complete_call;
    script.on_sent = check_answer;

    ASSERT(follower_new(&host, staging.engine.callers[0], &follower, &err) == TENON_OK);
    while (is_call_next())
        serve_link();

    follower_free(follower);
    peer_engine_clear(&staging.engine);
    return !staging.has_failed;
}

/* It takes one turn of the loop to call, and one for the answer. With another stage, whose socket
 * is at its end, that would be lost meanwhile. */
static bool mend(const struct chain *chain)
{
    if (chain_is_mending(chain) && staging.engine.settings.stages.len == 1 && script_has_more()) {
        event_base_loop(staging.engine.base, EVLOOP_ONCE);
        event_base_loop(staging.engine.base, EVLOOP_ONCE);
    }
    return !chain_is_mending(chain);
}

static void run_requests(struct chain *chain)
{
    struct peer_engine *engine = &staging.engine;
    const struct tenon_batch *batch;

    for (uint32_t n_prompt = PROMPT_TOKENS; engine->n_attempts < 2; n_prompt /= 2) {
        struct submit submit = peer_engine_request(engine, n_prompt);

        sched_take(engine->sched, &submit);
        submit_clear(&submit);
    }

    for (int n_steps = 0; mend(chain) && (batch = peer_engine_plan(engine)); n_steps++) {
        struct tenon_error err = ERROR_INIT;
        const float *logits;
        int status = chain_compute(chain, batch, &logits, &err);

        ASSERT(n_steps < MAX_STEPS && (status == TENON_OK || err.message[0]));
        if (status == TENON_OK)
            sched_commit(engine->sched, &(struct tenon_result){.outputs = &logits}, engine->now_ns);
        else if (status == TENON_EUNAVAILABLE && chain_is_mending(chain))
            sched_lose_pages(engine->sched);
        else
            sched_abort(engine->sched, &err);
    }

    /* No offer that was taken may leave a request waiting for ever. */
    ASSERT(chain_is_mending(chain) || sched_counts(engine->sched).n_requests == 0);
    staging.has_failed |= chain_is_mending(chain) || engine->n_failed > 0;
}

static void move_pages(struct chain *chain)
{
    struct paging paging = chain_paging(chain);

    for (uint32_t group = 0; group < groups_count(staging.engine.setup->groups); group++) {
        uint32_t last = paging.limits->n_pages[group] - 1;
        struct tenon_error err = ERROR_INIT;

        if (paging.page_bytes[group] > MAX_MOVED_BYTES)
            continue;

        char *page = malloc(paging.page_bytes[group] + (paging.page_bytes[group] == 0));

        ASSERT(page);
        staging.has_failed |= chain_move_page(chain, group, last, NULL, page, &err) != TENON_OK ||
                              chain_move_page(chain, group, last, page, NULL, &err) != TENON_OK;
        free(page);
    }
}

static void use_chain(struct chain *chain)
{
    const struct tenon_adapter adapter = {.size = TENON_ADAPTER_SIZE};
    const struct tenon_limits *own = &staging.engine.setup->limits;
    const struct tenon_limits *used = chain_paging(chain).limits;
    struct tenon_error err = ERROR_INIT;

    ASSERT(used->max_rows <= own->max_rows && used->max_wanted_rows <= own->max_wanted_rows);
    ASSERT(used->max_sequences <= own->max_sequences && used->max_context <= own->max_context);

    script.goes_on = true;
    peer_engine_start(&staging.engine, chain_paging(chain));
    staging.has_failed = !target_succeeds(chain_load_adapter(chain, 0, &adapter, &err), &err);
    run_requests(chain);
    move_pages(chain);
}

bool peer_lead(void)
{
    static const char *urls[] = {PEER_URL, PEER_URL};
    const struct stage_host host = start_stage(FIRST_LAYER);
    struct tenon_error err = ERROR_INIT;
    struct chain *chain = NULL;

    staging.engine.settings.stages =
        (struct text_list){urls, json_is_true(jsonx_get(script.settings, "two")) ? 2 : 1};
    if (target_succeeds(chain_new(&host, &chain, &err), &err))
        use_chain(chain);

    bool is_taken = chain && !staging.has_failed;

    if (staging.engine.sched)
        sched_cancel_all(staging.engine.sched);
    chain_free(chain);
    peer_engine_clear(&staging.engine);
    return is_taken;
}
