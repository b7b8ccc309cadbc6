/* Random traffic, drawn from a seed. `test_traffic N` runs N seeds, and `test_traffic N FIRST` runs
 * them from FIRST on, which replays one that failed. */
#include "../unit/random.h"
#include "../unit/unit.h"
#include "base/clock.h"
#include "peer.h"

#include <stdio.h>
#include <sys/param.h>

enum { N_STEMS = 3, QUICK_SEEDS = 4000, N_MODEL_KINDS = 4 };

static uint64_t first_seed;
static uint64_t n_seeds = QUICK_SEEDS;

static bool chance(uint64_t *dice, uint32_t percent)
{
    return random_below(dice, 100) < percent;
}

static uint32_t between(uint64_t *dice, uint32_t low, uint32_t high)
{
    return low + random_below(dice, high - low + 1);
}

/* The kind of model has a bit for a window, and one for a state. Seeds in a row differ otherwise.
 */
static uint32_t model_kind(uint64_t seed)
{
    return seed / 12 % N_MODEL_KINDS;
}

static void draw_groups(struct rig *rig, uint64_t *dice)
{
    struct cache_groups *groups = &rig->device.groups;

    if (model_kind(rig->seed) & 1)
        groups->window = between(dice, 1, chance(dice, 85) ? 24 : 2 * CONTEXT);
    groups->is_recurrent = model_kind(rig->seed) & 2;

    uint32_t seat_pages = groups_span(*groups, 1, PAGE_TOKENS, CONTEXT) + 1;
    rig->n_window_pages = seat_pages + between(dice, 0, chance(dice, 30) ? seat_pages : 200);
    rig->n_slots = between(dice, 2, chance(dice, 30) ? 6 : 60);
    rig->n_snapshots = between(dice, 0, chance(dice, 40) ? 4 : 40);
}

static struct rig *draw_rig(uint64_t *dice, uint64_t seed)
{
    struct rig *rig = rig_new();

    rig->seed = rig->device.dice = seed;
    rig->n_pages = SEQUENCE_PAGES + between(dice, 0, chance(dice, 70) ? 12 : 80);
    rig->limits.max_rows = between(dice, 1, MAX_ROWS);
    rig->limits.max_wanted_rows = between(dice, 1, rig->limits.max_rows);
    rig->limits.max_sequences = between(dice, 1, 10);

    rig->policy.queue = chance(dice, 20) ? between(dice, 0, 4) : MAX_CLIENTS;
    rig->policy.watermark_tokens = between(dice, 0, chance(dice, 70) ? 6 : 60);
    rig->policy.stream_gap_ms = between(dice, 1, 100);
    rig->policy.resume_safe_ms = between(dice, 0, 200);
    rig->policy.prefix_cache = chance(dice, 85);

    rig->device.failure_percent = chance(dice, 50) ? between(dice, 1, 30) : 0;
    rig->device.swap_ns = chance(dice, 75) ? between(dice, 0, 30) * NS_PER_MS : UINT64_MAX;
    rig->device.n_disk_places = chance(dice, 60) ? between(dice, 1, MAX_STORED) : 0;

    rig->plugins.dice = seed;
    rig->plugins.right_percent = chance(dice, 50) ? between(dice, 1, 100) : 0;
    rig->policy.draft_tokens = between(dice, 0, 12);
    rig->policy.draft_control = chance(dice, 50);
    rig->policy.run_ahead = chance(dice, 80);
    rig->device_picks = chance(dice, 50);
    rig->policy.handoff_ms = between(dice, 1, 2000);
    rig->drop_percent = chance(dice, 50) ? 5 : 0;
    draw_groups(rig, dice);
    rig_start(rig);
    return rig;
}

static void set_field(struct params *params, const char *name, uint32_t value)
{
    char text[16];

    snprintf(text, sizeof text, "%u", value);
    assert_true(pairs_set(&params->fields, name, text));
}

static void draw_strategies(uint64_t *dice, struct params *params)
{
    uint32_t needs = TENON_NEEDS_LOGITS | TENON_NEEDS_LOGPROB;

    if (params->n_beams == 0)
        needs |= TENON_NEEDS_VERDICTS;
    if (chance(dice, 60))
        set_field(params, "nudge", between(dice, 0, needs));
    if (chance(dice, 60))
        set_field(params, "ladder", between(dice, 1, 40));
    params->thinking = (enum thinking)between(dice, THINKING_OFF, THINKING_ON);
}

static struct params draw_params(uint64_t *dice, uint32_t room, uint64_t now_ns)
{
    struct params params = {.sampling = {.seed = *dice, .top_p = 0.9F}, .length_penalty = 1};

    params.sampling.temperature = chance(dice, 50);
    params.priority = (enum priority)between(dice, 0, N_PRIORITIES - 1);
    params.max_tokens = between(dice, 0, room);
    params.min_tokens = between(dice, 0, 8);
    params.ignore_eos = chance(dice, 60);
    params.salt.low = chance(dice, 15);
    assert_true(stop_list_add(&params.stop_strings, "ab", chance(dice, 25) ? 2 : 0));

    if (chance(dice, 10))
        params.deadline_ns = now_ns + between(dice, 1, 1500) * NS_PER_MS;
    if (chance(dice, 10)) {
        params.n_beams = between(dice, 1, 4);
        params.max_tokens = between(dice, 1, 10);
        params.length_penalty = (float)between(dice, 0, 4) / 2;
    } else {
        params.prompt_logprobs = chance(dice, 15);
    }
    return params;
}

/* Mostly in order and within the prompt, but the scheduler must not count on that. */
static void draw_boundaries(struct rig *rig, uint64_t *dice, uint32_t n_prompt)
{
    for (uint32_t at = between(dice, 0, 30); at < n_prompt + 8; at += between(dice, 0, 20))
        assert_true(tokens_push(&rig->boundaries, chance(dice, 3) ? (uint32_t)*dice : at));
}

/* Prompts begin with part of one of a few stems, which differ only in their first page, or with an
 * earlier prompt and its answer. */
static void arrive(struct rig *rig, uint64_t *dice)
{
    uint32_t prompt[CONTEXT];
    uint32_t n_prompt = between(dice, 1, 60);
    uint32_t n_stem = chance(dice, 50) ? n_prompt : between(dice, 0, n_prompt);
    uint64_t stem = rig->seed;

    for (uint32_t i = 0; i < n_prompt; i++)
        prompt[i] = random_below(i < n_stem ? &stem : dice, N_VOCAB);
    prompt[0] = random_below(dice, N_STEMS);

    if (rig->n_clients > 0 && chance(dice, 25)) {
        const struct client *earlier = &rig->clients[random_below(dice, rig->n_clients)];

        memcpy(prompt, earlier->prompt,
               MIN(n_prompt, earlier->n_prompt + earlier->n_tokens) * sizeof *prompt);
    }
    draw_boundaries(rig, dice, n_prompt);

    struct params params = draw_params(dice, CONTEXT - n_prompt, rig->now_ns);
    if (rig->seed % 3 > 0 && chance(dice, 50))
        draw_strategies(dice, &params);

    if (rig->seed % 4 > 1 && chance(dice, 60))
        rig_submit_as(rig, (enum handoff_role)between(dice, HANDOFF_SOURCE, HANDOFF_DESTINATION),
                      between(dice, 1, MAX_HANDOFF_ID), prompt, n_prompt, params);
    else
        rig_submit(rig, prompt, n_prompt, params);
}

/* As if its engine had died, and the front had given its record to another. */
static bool move(struct rig *rig, struct client *client)
{
    if (client->ended || client->n_tokens == 0 || rig->n_clients == MAX_CLIENTS)
        return false;

    rig_cancel(rig, client);
    rig_resume(rig, client);
    return true;
}

/* How often the traffic has reached each state. */
struct reached {
    uint64_t n_events[N_EVENT_KINDS];
    uint64_t n_moves;
    uint64_t n_rollbacks;
    uint64_t n_steps_ahead;
    uint64_t n_dropped;
    uint64_t n_deep_drafts;
    uint64_t n_handoff_events[HANDOFF_EXPIRED + 1];
    uint64_t n_applied[CANCEL_DESTINATION + 1];
};

/* With so few ids, commands also come twice, too early, and for the other role. */
static void command_handoff(struct rig *rig, uint64_t *dice, struct reached *reached)
{
    enum peer_command command = chance(dice, 75)
                                    ? ACTIVATE_DESTINATION
                                    : (enum peer_command)between(dice, 0, CANCEL_DESTINATION);
    uint64_t id = between(dice, 1, MAX_HANDOFF_ID);
    uint32_t n_pages = chance(dice, 70) ? UINT32_MAX : between(dice, 0, 8);

    reached->n_applied[command] += peer_command(rig, command, id, n_pages) == RESULT_APPLIED;
}

static void run_seed(uint64_t seed, struct reached *reached)
{
    uint64_t dice = seed * UINT64_C(0x9E3779B97F4A7C15);
    struct rig *rig = draw_rig(&dice, seed);
    uint32_t n_clients = between(&dice, 1, MAX_CLIENTS);
    uint32_t arrival_percent = between(&dice, 3, 60);

    for (uint32_t n_after = between(&dice, 0, 300); rig->n_clients < n_clients || n_after-- > 0;) {
        struct client *someone = &rig->clients[random_below(&dice, rig->n_clients)];

        while (rig->n_clients < n_clients && chance(&dice, arrival_percent))
            arrive(rig, &dice);
        if (rig->n_clients > 0 && chance(&dice, 2))
            rig_cancel(rig, someone);
        if (rig->n_clients > 0 && chance(&dice, 10))
            rig_pause(rig, someone, chance(&dice, 40));
        if (rig->n_clients > 0 && chance(&dice, 15))
            reached->n_moves += move(rig, someone);
        if (chance(&dice, 70))
            command_handoff(rig, &dice, reached);
        if (chance(&dice, 20))
            fake_plugins_finish_compile(&rig->plugins, rig->sched);
        if (chance(&dice, 40))
            device_finish_restore(&rig->device, rig->sched);
        if (random_below(&dice, 400) == 0)
            rig_lose_pages(rig);
        if (random_below(&dice, 1200) == 0)
            rig_drain(rig, between(&dice, 0, 300) * NS_PER_MS);

        if (rig_step(rig, random_below(&dice, 300) == 0) == 0)
            rig->now_ns += 5 * NS_PER_MS;
    }

    rig_run(rig);
    for (uint32_t i = 0; i < rig->n_clients; i++) {
        for (int kind = 0; kind < N_EVENT_KINDS; kind++)
            reached->n_events[kind] += rig->clients[i].n_events[kind];
        for (int kind = 0; kind <= HANDOFF_EXPIRED; kind++)
            reached->n_handoff_events[kind] += rig->clients[i].n_handoff_events[kind];
    }

    const struct sched_stats *stats = sched_stats(rig->sched);
    reached->n_rollbacks += stats->n_rollbacks;
    reached->n_steps_ahead += stats->n_steps_ahead;
    reached->n_dropped += rig->n_dropped;
    reached->n_deep_drafts += stats->drafts[0].n_accepted[3];
    rig_finish(rig);
}

static void expect_reached(const char *what, uint64_t count)
{
    print_message("%9ju %s\n", (uintmax_t)count, what);
    assert_true(n_seeds < QUICK_SEEDS || count >= 100);
}

/* The traffic must reach every state, or passing would mean little. */
static void expect_all_reached(const struct reached *reached)
{
    for (int kind = EVENT_SESSION_REQUESTED; kind <= EVENT_SESSION_RECLAIMED; kind++)
        expect_reached(events_kind_name(kind), reached->n_events[kind]);
    expect_reached("records moved", reached->n_moves);
    expect_reached("rollbacks", reached->n_rollbacks);
    expect_reached("steps run ahead", reached->n_steps_ahead);
    expect_reached("such steps dropped", reached->n_dropped);
    expect_reached("fourth drafts accepted", reached->n_deep_drafts);
    expect_reached("sources held", reached->n_handoff_events[HANDOFF_SOURCE_HELD]);
    expect_reached("destinations reserved",
                   reached->n_handoff_events[HANDOFF_DESTINATION_RESERVED]);
    expect_reached("handoffs expired", reached->n_handoff_events[HANDOFF_EXPIRED]);
    expect_reached("sources released", reached->n_applied[RELEASE_SOURCE]);
    expect_reached("sources cancelled", reached->n_applied[CANCEL_SOURCE]);
    expect_reached("destinations activated", reached->n_applied[ACTIVATE_DESTINATION]);
    expect_reached("destinations cancelled", reached->n_applied[CANCEL_DESTINATION]);
}

TEST(every_request_ends_once_with_its_solo_output_and_nothing_leaks)
{
    static const char *const names[N_MODEL_KINDS] = {"plain", "windowed", "recurrent", "mixed"};
    struct reached reached[N_MODEL_KINDS] = {0};

    for (uint64_t seed = first_seed; seed < first_seed + n_seeds; seed++)
        run_seed(seed, &reached[model_kind(seed)]);

    for (int kind = 0; kind < N_MODEL_KINDS; kind++) {
        print_message("%s models:\n", names[kind]);
        expect_all_reached(&reached[kind]);
    }
}

/* Each once found a fault that the first seeds do not. */
TEST(rare_states_stay_mended)
{
    static const uint64_t seeds[] = {
        11847, /* an idle beam has the run slot that a destination needs */
        32753, /* a rollback to the prompt finds its own pages */
    };

    for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++)
        run_seed(seeds[i], &(struct reached){0});
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_ends_once_with_its_solo_output_and_nothing_leaks),
        cmocka_unit_test(rare_states_stay_mended),
    };

    if (argc > 1)
        n_seeds = strtoull(argv[1], NULL, 10);
    if (argc > 2)
        first_seed = strtoull(argv[2], NULL, 10);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
