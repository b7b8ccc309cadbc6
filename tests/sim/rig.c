#include "rig.h"

#include "../unit/random.h"
#include "../unit/unit.h"
#include "base/clock.h"
#include "peer.h"

#include <stdio.h>

enum { MAX_STEPS = 200000 };

static uint64_t attempt_of(const struct rig *rig, const struct client *client)
{
    return (uint64_t)(client - rig->clients) + 1;
}

/* The longest start of its prompt that it could have had from a request with the same salt. Outputs
 * count too, so a whole prompt that it begins with may lead on. */
static uint32_t longest_shared(const struct rig *rig, const struct client *client)
{
    uint32_t longest = 0;

    for (const struct client *other = rig->clients; other < rig->clients + rig->n_clients;
         other++) {
        uint32_t n = 0;

        if (other == client || !digest_equal(other->salt, client->salt))
            continue;
        while (n < client->n_prompt && n < other->n_prompt && client->prompt[n] == other->prompt[n])
            n++;
        if (n == other->n_prompt)
            n = client->n_prompt;
        longest = n > longest ? n : longest;
    }
    return rig->policy.prefix_cache ? longest : 0;
}

static bool has_cause(const struct rig *rig, const struct client *client, int status)
{
    if (status == ERROR_DEADLINE)
        return client->deadline_ns != 0 && rig->now_ns >= client->deadline_ns;
    if (status == TENON_EINVAL)
        return peer_state(rig, client->handoff) != HANDOFF_UNKNOWN;
    if (status == TENON_ELIMIT)
        return client->n_prompt + client->record.params.max_tokens > rig->limits.max_context;
    if (status == TENON_EBUSY)
        return sched_counts(rig->sched).n_requests >= rig->limits.max_sequences + rig->policy.queue;
    return status == TENON_EUNAVAILABLE ? rig->draining : rig->aborting;
}

static void on_output(void *context, const struct output *output)
{
    struct rig *rig = context;
    struct client *client = &rig->clients[output->attempt - 1];

    EXPECT(rig, !client->ended, "a request got an output after its end");

    if (output->kind == OUTPUT_ACCEPTED) {
        EXPECT(rig, !client->accepted, "a request was accepted twice");
        client->accepted = true;
        return;
    }
    EXPECT(rig, !client->paused || rig->is_late || output->finish == FINISH_ERROR,
           "a paused request got a token");

    if (output->finish == FINISH_ERROR) {
        EXPECT(rig, has_cause(rig, client, output->status), output->message);
        snprintf(client->message, sizeof client->message, "%s", output->message);
        client->status = output->status;
        client->ended = true;
        return;
    }

    EXPECT(rig, client->accepted == (client->record.params.fields.len > 0),
           "a request with fields ran before it was accepted");
    assert_true(tokens_append(&client->record.trail, output->trail.ids, output->trail.len));
    client->n_accepted_drafts = output->n_accepted_drafts;
    client->digest = model_note_output(client->digest, output);
    if (output->kind == OUTPUT_TOKEN) {
        client->prompt[client->n_prompt + output->position] = output->token.id;
        client->n_tokens++;
    }
    client->n_cached = output->n_cached;
    client->ended = output->finish != FINISH_NONE && --client->n_choices_left == 0;

    if (client->ended) {
        uint32_t n_received =
            client->n_handoff_events[HANDOFF_DESTINATION_RESERVED] * client->n_transferable;

        EXPECT(rig, client->digest == client->solo_digest, "a request did not get its solo output");
        EXPECT(rig,
               client->n_cached <= longest_shared(rig, client) + n_received &&
                   client->n_cached < client->n_prompt,
               "a request was given pages that were not for it");
    }
}

static uint32_t count_last_events(const struct client *client)
{
    return client->n_events[EVENT_SESSION_CLOSED] + client->n_events[EVENT_SESSION_FAILED] +
           client->n_events[EVENT_SESSION_ABANDONED];
}

static void on_notice(void *context, const struct notice *notice)
{
    struct rig *rig = context;

    if (notice->session == 0)
        return;

    struct client *client = &rig->clients[notice->session - 1];
    EXPECT(rig, count_last_events(client) == 0 || notice->kind == EVENT_SESSION_REUSABLE,
           "a session got an event after its last");
    client->n_events[notice->kind]++;
}

static const uint32_t *find_answer(void *context, uint32_t client)
{
    return ((struct rig *)context)->clients[client].solo_tokens;
}

struct rig *rig_new(void)
{
    struct rig *rig = calloc(1, sizeof *rig);

    ASSERT(rig);
    rig->n_pages = rig->n_window_pages = rig->n_slots = MAX_PAGES;
    rig->n_snapshots = 16;
    rig->limits = (struct tenon_limits){
        .max_rows = MAX_ROWS,
        .max_wanted_rows = MAX_ROWS,
        .max_sequences = 16,
        .max_context = CONTEXT,
        .n_pages = rig->pool_sizes,
    };
    rig->policy = (struct sched_policy){
        .queue = MAX_CLIENTS,
        .watermark_tokens = 8,
        .stream_gap_ms = 1000,
        .handoff_ms = 1000,
        .draft_tokens = 8,
        .prefix_cache = true,
    };
    rig->plugins.find_answer = find_answer;
    rig->plugins.context = rig;
    rig->plugins.now_ns = &rig->now_ns;
    rig->device.swap_ns = UINT64_MAX;
    rig->step_ns = rig->row_ns = NS_PER_MS;
    return rig;
}

void rig_start(struct rig *rig)
{
    struct tenon_error err = ERROR_INIT;
    struct sched_settings settings = {
        .limits = &rig->limits,
        .groups = rig->device.groups,
        .n_snapshots = rig->n_snapshots,
        .page_tokens = PAGE_TOKENS,
        .n_vocab = N_VOCAB,
        .doubling_position = 48, /* not quite what the device does, as in life */
        .identity = {rig->seed, 1},
        .policy = rig->policy,
        .vocabulary = &model_vocabulary,
        .store = &rig->device.store,
        .strategies = &rig->plugins.strategies,
        .hidden_width = 1,
        .stopwatch_ns = fake_plugins_now_ns,
        .device_picks = rig->device_picks,
        .sink = {on_output, on_notice, NULL, peer_on_handoff, peer_on_kv, rig},
    };

    rig->pool_sizes[0] = rig->n_pages;
    rig->pool_sizes[1] = rig->device.groups.window > 0 ? rig->n_window_pages : rig->n_slots;
    rig->pool_sizes[2] = rig->n_slots;

    device_init(&rig->device);
    fake_plugins_init(&rig->plugins);
    settings.rules = rig->plugins.source;
    assert_ok(sched_new(&settings, &rig->sched, &err));
}

struct client *rig_submit(struct rig *rig, const uint32_t *prompt, uint32_t n_prompt,
                          struct params params)
{
    return rig_submit_as(rig, HANDOFF_NONE, 0, prompt, n_prompt, params);
}

struct client *rig_submit_as(struct rig *rig, enum handoff_role role, uint64_t handoff,
                             const uint32_t *prompt, uint32_t n_prompt, struct params params)
{
    ASSERT(rig->n_clients < MAX_CLIENTS && n_prompt + params.max_tokens <= CONTEXT);

    struct client *client = &rig->clients[rig->n_clients++];
    struct submit submit = {.attempt = rig->n_clients,
                            .arrival = rig->n_clients,
                            .params = params,
                            .n_prompt = n_prompt,
                            .boundaries = rig->boundaries,
                            .role = role,
                            .handoff = {handoff, 0}};
    char index[16];

    rig->boundaries = (struct tokens){0};
    snprintf(index, sizeof index, "%u", rig->n_clients - 1);
    assert_true(rig->plugins.right_percent == 0 ||
                pairs_set(&submit.params.fields, "client", index));
    submit.params.logprobs = true;
    assert_true(params_copy(&client->record.params, &submit.params));
    assert_true(tokens_append(&submit.tokens, prompt, n_prompt));
    memcpy(client->prompt, prompt, n_prompt * sizeof *prompt);
    client->n_prompt = n_prompt;
    client->handoff = handoff;
    client->salt = params.salt;
    client->deadline_ns = params.deadline_ns;
    client->n_choices_left = params.n_beams > 0 ? params.n_beams : 1;
    client->solo_digest = model_solo_digest(&submit, client->solo_tokens);

    uint32_t n_before = sched_counts(rig->sched).n_requests;
    client->result = sched_take(rig->sched, &submit);
    EXPECT(rig, n_before < rig->limits.max_sequences + rig->policy.queue || client->ended,
           "the queue is past its bound");
    return client;
}

struct client *rig_resume(struct rig *rig, const struct client *earlier)
{
    const struct submit *record = &earlier->record;
    struct client *client = &rig->clients[rig->n_clients++];
    struct submit submit = {
        .attempt = rig->n_clients,
        .arrival = attempt_of(rig, earlier),
        .n_prompt = earlier->n_prompt,
        .resumed = true,
    };

    *client = *earlier;
    client->ended = client->paused = client->accepted = false;
    client->record.trail = (struct tokens){0};
    client->handoff = 0;
    memset(client->n_handoff_events, 0, sizeof client->n_handoff_events);
    memset(client->n_events, 0, sizeof client->n_events);

    assert_true(
        params_copy(&client->record.params, &record->params) &&
        params_copy(&submit.params, &record->params) &&
        tokens_append(&client->record.trail, record->trail.ids, record->trail.len) &&
        tokens_append(&submit.trail, record->trail.ids, record->trail.len) &&
        tokens_append(&submit.tokens, earlier->prompt, earlier->n_prompt + earlier->n_tokens));
    sched_take(rig->sched, &submit);
    return client;
}

void rig_cancel(struct rig *rig, struct client *client)
{
    sched_cancel(rig->sched, attempt_of(rig, client));
    EXPECT(rig, client->ended || client->n_events[EVENT_SESSION_ABANDONED] == 1,
           "a cancelled request was not freed at once");
    client->ended = true;
}

void rig_pause(struct rig *rig, struct client *client, bool paused)
{
    sched_pause(rig->sched, attempt_of(rig, client), paused);
    client->paused = paused;
}

void rig_drain(struct rig *rig, uint64_t grace_ns)
{
    rig->draining = true;
    sched_drain(rig->sched, rig->now_ns + grace_ns);
}

static void check_after_planning(const struct rig *rig, const struct tenon_batch *batch)
{
    struct sched_counts counts = sched_counts(rig->sched);
    uint32_t n_wanted = 0;

    EXPECT(rig, counts.n_booked_pages <= counts.n_free[0] + counts.n_cached[0],
           "more pages are booked than there are");
    EXPECT(rig, counts.n_running <= rig->limits.max_sequences, "too many sequences are running");
    EXPECT(rig, sched_wake_ns(rig->sched) > rig->now_ns, "a deadline has passed unnoticed");

    for (const struct client *client = rig->clients; client < rig->clients + rig->n_clients;
         client++)
        EXPECT(rig,
               client->ended || client->deadline_ns == 0 ||
                   client->deadline_ns >= sched_wake_ns(rig->sched),
               "the scheduler would sleep through a deadline");

    for (uint32_t i = 0; batch && i < batch->n_sequences; i++)
        n_wanted += batch->sequences[i]->n_wanted;
    EXPECT(rig,
           !batch ||
               (batch->n_rows <= rig->limits.max_rows && n_wanted <= rig->limits.max_wanted_rows),
           "a batch is past its budget");
    peer_check(rig);
}

static void submit_batch(struct rig *rig, const struct tenon_batch *batch)
{
    size_t place = rig->n_submitted++ % 2;
    const char *fault = device_compute(&rig->device, rig->sched, batch, &rig->computed[place]);

    EXPECT(rig, !fault, fault);
    rig->batch_digests[place] = device_digest_batch(&rig->device, batch);
}

static void run_ahead(struct rig *rig)
{
    if (!(rig->in_flight = sched_plan_ahead(rig->sched, rig->now_ns)))
        return;

    submit_batch(rig, rig->in_flight);
    if (random_below(&rig->device.dice, 100) < rig->drop_percent) {
        sched_drop_ahead(rig->sched);
        rig->in_flight = NULL;
        rig->n_dropped++;
    }
}

/* Between steps nothing is lent, so nothing is held but for a seat. */
static void check_tail_pools(const struct rig *rig)
{
    struct sched_counts counts = sched_counts(rig->sched);
    uint32_t n_snapshots = rig->policy.prefix_cache ? rig->n_snapshots : 0;

    for (uint32_t group = 1; group < groups_count(rig->device.groups); group++) {
        uint32_t span =
            groups_span(rig->device.groups, group, PAGE_TOKENS, rig->limits.max_context);
        uint32_t n_held = rig->pool_sizes[group] - counts.n_free[group] - counts.n_cached[group];

        EXPECT(rig, rig->in_flight || n_held <= counts.n_taken_seats * (span + 1),
               "a window's page or a slot has leaked");
        EXPECT(rig, counts.n_cached[group] <= n_snapshots * span,
               "snapshots are past their budget");
    }
}

void rig_lose_pages(struct rig *rig)
{
    if (!rig->in_flight)
        check_after_planning(rig, sched_plan(rig->sched, rig->now_ns));

    memset(rig->device.pages, 0, sizeof rig->device.pages);
    sched_lose_pages(rig->sched);
    rig->in_flight = NULL;
}

uint32_t rig_step(struct rig *rig, bool fails)
{
    const struct tenon_batch *batch = rig->in_flight;
    struct tenon_error err = ERROR_INIT;

    rig->is_late = batch != NULL;
    if (!batch) {
        batch = sched_plan(rig->sched, rig->now_ns);
        check_after_planning(rig, batch);
        if (!batch)
            return 0;
        submit_batch(rig, batch);
    }

    size_t place = (rig->n_submitted - 1) % 2;
    uint32_t n_rows = batch->n_rows;

    run_ahead(rig);
    EXPECT(rig, rig->batch_digests[place] == device_digest_batch(&rig->device, batch),
           "a batch has changed while it was in flight");

    rig->n_rows += n_rows;
    rig->now_ns += rig->step_ns;
    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *rows = batch->sequences[i];

        rig->now_ns += rig->row_ns * rows->n_rows * (64 + 2 * rows->position + rows->n_rows) / 64;
    }

    rig->aborting = fails;
    if (fails) {
        error_set(&err, TENON_EINTERNAL, "the step failed");
        sched_abort(rig->sched, &err);
    } else {
        sched_commit(rig->sched, &rig->computed[place].result, rig->now_ns);
    }
    rig->aborting = rig->is_late = false;
    EXPECT(rig, !rig->plugins.fault, rig->plugins.fault);
    check_tail_pools(rig);
    return n_rows;
}

static bool wait_for_expiry(struct rig *rig)
{
    if (!peer_is_awaited(rig))
        return false;

    EXPECT(rig, sched_wake_ns(rig->sched) != SCHED_NEVER, "a handoff would never expire");
    rig->now_ns = sched_wake_ns(rig->sched);
    return true;
}

void rig_run(struct rig *rig)
{
    for (int n = 0; rig_step(rig, false) > 0 || device_finish_restore(&rig->device, rig->sched) ||
                    fake_plugins_finish_compile(&rig->plugins, rig->sched) || wait_for_expiry(rig);
         n++)
        EXPECT(rig, n < MAX_STEPS, "it goes round in circles");

    for (const struct client *client = rig->clients; client < rig->clients + rig->n_clients;
         client++)
        EXPECT(rig, client->ended || client->paused, "it has stopped with work left");
}

void rig_finish(struct rig *rig)
{
    /* First with the slow readers still there, which must hold up nobody. */
    rig_run(rig);
    for (uint32_t i = 0; i < rig->n_clients; i++)
        rig_pause(rig, &rig->clients[i], false);
    rig_run(rig);

    for (const struct client *client = rig->clients; client < rig->clients + rig->n_clients;
         client++)
        EXPECT(rig, count_last_events(client) == client->n_events[EVENT_SESSION_REQUESTED],
               "a session did not end exactly once");

    struct sched_counts counts = sched_counts(rig->sched);
    EXPECT(rig, counts.n_requests == 0 && counts.n_running == 0, "a request is left");
    EXPECT(rig, counts.n_free[0] + counts.n_cached[0] == rig->n_pages, "a page has leaked");
    EXPECT(rig, counts.n_taken_seats == 0, "a seat has leaked");
    check_tail_pools(rig);
    EXPECT(rig, counts.n_booked_pages == 0, "a booking has leaked");
    EXPECT(rig, rig->policy.prefix_cache || counts.n_cached[0] == 0, "pages are cached unasked");
    EXPECT(rig, device_is_empty(&rig->device), "swapped pages have leaked");
    EXPECT(rig, fake_plugins_are_idle(&rig->plugins), "a strategy's state has leaked");

    for (uint32_t i = 0; i < rig->n_clients; i++)
        submit_clear(&rig->clients[i].record);
    sched_free(rig->sched);
    free(rig);
}
