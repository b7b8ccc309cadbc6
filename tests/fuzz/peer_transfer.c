/* The roles give and pull of the target peer.
 *
 * An input could not guess digests, so in a part "ask" zero stands for the right one. An ask with
 * no tokens is given those that it is for. A destination may have the setting "cached": how many of
 * the prompt's tokens it has computed before.
 */
#include "peer.h"

#include "engine/transfer/transfer.h"

#include <event2/event.h>
#include <sys/param.h>

static const struct digest ID = {1, 2};
static const struct digest SALT = {3, 4};

/* What a source's peer knows, and has seen. */
static struct giving {
    const struct peer_engine *engine;
    struct handoff_view hold;
    bool is_entitled; /* its ask names this hold, and no pages or tokens beyond it */
    uint64_t n_due_bytes;
    uint64_t n_page_bytes;
    bool has_verdict;
    uint32_t verdict;
} giving;

static bool export_page(void *context, uint32_t group, uint32_t page, void *out)
{
    const struct peer_engine *engine = context;
    struct tenon_error err = ERROR_INIT;

    ASSERT(backend_export_page(&engine->setup->backend, engine->instance, group, page, out, &err) ==
           TENON_OK);
    return true;
}

static bool import_page(void *context, uint32_t group, uint32_t page, const void *bytes)
{
    const struct peer_engine *engine = context;
    struct tenon_error err = ERROR_INIT;

    ASSERT(backend_import_page(&engine->setup->backend, engine->instance, group, page, bytes,
                               &err) == TENON_OK);
    return true;
}

/* await_transfers() looks after every turn of the loop. */
static void on_change(void *context)
{
    (void)context;
}

static void start_engine(struct peer_engine *engine)
{
    peer_engine_init(engine, WHOLE_MODEL);

    const struct setup *setup = engine->setup;
    peer_engine_start(engine, (struct paging){&setup->limits, setup->backend.info->page_tokens,
                                              setup->n_snapshots, setup->page_bytes});
}

static struct transfers *start_transfers(struct peer_engine *engine)
{
    const struct setup *setup = engine->setup;
    const struct transfers_host host = {
        .base = engine->base,
        .sched = engine->sched,
        .io = {NULL, setup->backend.info->page_tokens, groups_count(setup->groups),
               setup->page_bytes, export_page, import_page, engine},
        .origin = engine->origin,
        .secret = PEER_SECRET,
        .timeout_ms = engine->settings.policy.handoff_ms,
        .max_context = setup->limits.max_context,
        .callers_fd = engine->callers[0],
        .on_change = on_change,
    };
    struct tenon_error err = ERROR_INIT;
    struct transfers *set;

    script.protocol = "tenon-kv 2";
    ASSERT(transfers_new(&host, &set, &err) == TENON_OK);
    return set;
}

static void run_steps(struct peer_engine *engine)
{
    const struct backend *backend = &engine->setup->backend;
    struct tenon_error err = ERROR_INIT;
    const struct tenon_result *result;

    for (const struct tenon_batch *batch; (batch = peer_engine_plan(engine));) {
        ASSERT(backend_submit(backend, engine->instance, batch, &err) == TENON_OK);
        ASSERT(backend_wait(backend, engine->instance, &result, &err) == TENON_OK);
        sched_commit(engine->sched, result, engine->now_ns);
    }
}

static struct submit make_submit(struct peer_engine *engine, uint32_t n_prompt,
                                 enum handoff_role role)
{
    struct submit submit = peer_engine_request(engine, n_prompt);

    submit.role = role;
    submit.handoff = ID;
    submit.params.salt = SALT;
    return submit;
}

static void run_request(struct peer_engine *engine, struct submit submit)
{
    sched_take(engine->sched, &submit);
    submit_clear(&submit);
    run_steps(engine);
}

/* Takes the set. */
static void await_transfers(struct peer_engine *engine, struct transfers *set)
{
    for (transfers_advance(set); !TAILQ_EMPTY(&set->list); transfers_advance(set))
        event_base_loop(engine->base, EVLOOP_ONCE);

    ASSERT(set->n_bytes_out == 0 && set->n_started[0] + set->n_started[1] == 0);
    transfers_free(set);
}

static void complete_ask(const struct piece *part, struct buf *frame)
{
    const struct setup *setup = giving.engine->setup;
    size_t page_len = setup->backend.info->page_tokens * sizeof(uint32_t);
    struct ask right = {ID, SALT, giving.engine->origin, .layout = {0}};
    struct ask given;

    if (giving.has_verdict || !input_is_named(part, "ask") || frame->len < sizeof given)
        return;

    memcpy(&given, frame->data, sizeof given);
    if (frame->len == sizeof given && given.end_page > 0 && given.end_page <= SAMPLE_CONTEXT)
        memset(buf_extend(frame, given.end_page * page_len), 0, given.end_page * page_len);

    for (uint32_t i = 0; i < giving.hold.list_len; i++) {
        struct group_page page = giving.hold.list[i];
        uint32_t place[] = {page.group, page.index};

        if (page.index >= given.first_page && page.index < given.end_page) {
            right.layout = digest_chain(right.layout, place, sizeof place);
            giving.n_due_bytes += setup->page_bytes[page.group];
        }
    }

    giving.is_entitled = given.first_page <= given.end_page &&
                         given.end_page <= giving.hold.n_pages &&
                         frame->len == sizeof given + given.end_page * page_len;
    for (size_t i = 0; i < frame->len; i++)
        giving.is_entitled &=
            frame->data[i] == 0 || (i >= offsetof(struct ask, first_page) && i < sizeof given);
    script_blend(frame, 0, &right, sizeof right);
}

static void check_given(const struct buf *frame)
{
    if (giving.has_verdict) {
        ASSERT(giving.verdict == VERDICT_SENDING);
        giving.n_page_bytes += frame->len;
        return;
    }

    ASSERT(frame->len == sizeof giving.verdict);
    memcpy(&giving.verdict, frame->data, frame->len);
    giving.has_verdict = true;
    ASSERT(giving.verdict < N_VERDICTS &&
           (giving.verdict == VERDICT_SENDING) == giving.is_entitled);
}

/* What the pages hold makes no difference to a source, so it computes nothing. */
static void make_hold(struct peer_engine *engine)
{
    static const float zeros[SAMPLE_VOCAB];
    struct submit submit = make_submit(engine, PROMPT_TOKENS, HANDOFF_SOURCE);
    const float *logits = zeros;

    submit.params.max_tokens = 1;
    sched_take(engine->sched, &submit);
    submit_clear(&submit);
    while (peer_engine_plan(engine))
        sched_commit(engine->sched, &(struct tenon_result){.outputs = &logits}, engine->now_ns);
}

bool peer_give(void)
{
    struct peer_engine engine;

    start_engine(&engine);
    make_hold(&engine);
    giving = (struct giving){&engine, .hold = sched_view_handoff(engine.sched, ID)};
    ASSERT(giving.hold.state == SOURCE_HELD && giving.hold.n_pages > 0);

    struct transfers *set = start_transfers(&engine);

    script.on_given = complete_ask;
    script.on_sent = check_given;
    script_call(engine.callers[1]);
    event_base_loop(engine.base, EVLOOP_ONCE);
    await_transfers(&engine, set);

    bool is_released = sched_view_handoff(engine.sched, ID).state != SOURCE_HELD;
    bool has_sent = giving.has_verdict && giving.verdict == VERDICT_SENDING;

    ASSERT(has_sent ? giving.n_page_bytes == giving.n_due_bytes : !is_released);
    peer_engine_clear(&engine);
    return is_released;
}

/* What the request gives with no peer. */
static struct digest output_alone(enum sample_kind kind)
{
    static struct digest outputs[N_SAMPLE_KINDS];
    struct peer_engine engine;

    if (digest_equal(outputs[kind], (struct digest){0})) {
        start_engine(&engine);
        run_request(&engine, make_submit(&engine, PROMPT_TOKENS, HANDOFF_NONE));
        outputs[kind] = engine.output;
        peer_engine_clear(&engine);
    }
    return outputs[kind];
}

bool peer_pull(void)
{
    json_int_t n_cached = json_integer_value(jsonx_get(script.settings, "cached"));
    struct peer_engine engine;

    start_engine(&engine);
    if (n_cached > 0)
        run_request(&engine,
                    make_submit(&engine, (uint32_t)MIN(n_cached, PROMPT_TOKENS), HANDOFF_NONE));
    engine.output = (struct digest){0};

    struct transfers *set = start_transfers(&engine);
    struct submit submit = make_submit(&engine, PROMPT_TOKENS, HANDOFF_DESTINATION);

    ASSERT(pairs_set(&submit.source, "url", PEER_URL) && pairs_set(&submit.source, "model", "m"));
    ASSERT(transfers_expect(set, &submit));
    run_request(&engine, submit);

    struct handoff_view view = sched_view_handoff(engine.sched, ID);
    uint32_t n_missing =
        (view.n_pages - view.first_missing) * engine.setup->backend.info->page_tokens;

    ASSERT(view.state == DESTINATION_RESERVED);
    await_transfers(&engine, set);
    run_steps(&engine);

    /* Whatever the source did, the request ends. Only pages that were taken can change it. */
    uint64_t n_received = sched_stats(engine.sched)->n_received_tokens;

    ASSERT(sched_counts(engine.sched).n_requests == 0 && n_received <= n_missing);
    ASSERT(n_received > 0 || digest_equal(engine.output, output_alone(engine.kind)));

    peer_engine_clear(&engine);
    return n_received == n_missing && engine.n_failed == 0;
}
