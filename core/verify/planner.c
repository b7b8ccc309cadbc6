#include "verify/planner.h"

#include "loader/planner.h"
#include "verify/subject.h"

#include <string.h>

enum { N_TICKS = 40, N_PASSES = 6, N_WORKERS = 3 };

enum script { SCRIPT_IDLE, SCRIPT_RISING, SCRIPT_SPLIT };

struct transcript {
    uint64_t times_ns[N_TICKS];
    uint32_t targets[N_TICKS][N_POOLS];
};

static struct tenon_pass make_pass(uint32_t index, double load, double now_ms)
{
    double n_prefilled = index % 2 ? 100 * load : 0;

    return (struct tenon_pass){
        .size = TENON_PASS_SIZE,
        .worker = index % N_WORKERS,
        .n_passes = index < 4 ? 1 : 100,
        .end_ms = now_ms,
        .wall_ms = 5 + n_prefilled / 40 + load / 10,
        .prefill_requests = n_prefilled > 0,
        .prefill_tokens = n_prefilled,
        .decode_requests = load,
        .decode_kv_tokens = 2000 * load,
        .queued_prefill_requests = load,
        .queued_prefill_tokens = 8000 * load,
        .kv_use = load / N_TICKS,
        .kv_pool_tokens = 100000,
    };
}

static int tick(struct planner *planner, enum script script, uint32_t index,
                struct transcript *transcript, struct tenon_error *err)
{
    uint64_t now_ns = transcript->times_ns[index] = planner->next_tick_ns;
    uint64_t duration_ns = now_ns - (index > 0 ? transcript->times_ns[index - 1] : 0);
    bool is_busy = script != SCRIPT_IDLE && duration_ns > 0;
    struct tenon_pass passes[N_PASSES];
    const struct tenon_pass *list[N_PASSES];
    struct tenon_traffic traffic = {TENON_TRAFFIC_SIZE, .duration_ms = (double)duration_ns / 1e6};
    struct tenon_pool pools[N_POOLS] = {
        [POOL_PREFILL] = {.size = TENON_POOL_SIZE},
        [POOL_DECODE] = {TENON_POOL_SIZE, N_WORKERS, N_WORKERS + index % 3, index % 3 / 2,
                         is_busy ? N_PASSES : 0, list},
    };

    for (uint32_t i = 0; i < N_PASSES; i++) {
        passes[i] = make_pass(i, index + 1, (double)now_ns / 1e6);
        list[i] = &passes[i];
    }

    if (script == SCRIPT_SPLIT)
        pools[POOL_PREFILL] = pools[POOL_DECODE];
    if (is_busy)
        traffic = (struct tenon_traffic){
            TENON_TRAFFIC_SIZE, 0, traffic.duration_ms, 10 * index, 2000, 200, 300, 20, 1, 0.25};
    return planner_tick(planner, now_ns, pools, &traffic, transcript->targets[index], err);
}

static int play(struct subject *subject, enum script script, struct transcript *transcript,
                struct tenon_error *err)
{
    const struct tenon_fleet fleet = {
        .size = TENON_FLEET_SIZE,
        .is_split = script == SCRIPT_SPLIT,
        .min_workers = 1,
        .max_workers = 64,
        .max_running = 32,
        .startup_ms = 30000,
        .ttft_target_ms = 2000,
        .itl_target_ms = 50,
    };
    struct planner planner;
    int status = planner_start(subject->library, &fleet, &planner, err);

    memset(transcript, 0, sizeof *transcript);
    for (uint32_t i = 0; status == TENON_OK && i < N_TICKS && planner.next_tick_ns != PLANNER_NEVER;
         i++)
        status = tick(&planner, script, i, transcript, err);

    planner_stop(&planner);
    return status;
}

static int check_idle(struct subject *subject, struct tenon_error *err)
{
    struct transcript transcript;
    int status = play(subject, SCRIPT_IDLE, &transcript, err);
    const char *key = host_unread_setting(&subject->library->host);

    if (status == TENON_OK && key)
        return finding(err, "open() never asked for the setting %s", key);
    return status;
}

static int check_split(struct subject *subject, struct tenon_error *err)
{
    struct transcript transcript;

    return play(subject, SCRIPT_SPLIT, &transcript, err);
}

/* Or two replays of one trace would differ. */
static int check_repeats(struct subject *subject, struct tenon_error *err)
{
    struct transcript first;
    struct transcript second;
    int status;

    if ((status = play(subject, SCRIPT_RISING, &first, err)) != TENON_OK ||
        (status = play(subject, SCRIPT_RISING, &second, err)) != TENON_OK)
        return status;
    if (memcmp(&first, &second, sizeof first) != 0)
        return finding(err, "it decided differently when it was opened again on the same ticks");
    return TENON_OK;
}

const struct verify_check PLANNER_CHECKS[] = {
    {"opens, and plans for an idle fleet", check_idle, true},
    {"plans for a split fleet", check_split, false},
    {"decides the same again under a rising load", check_repeats, false},
    {0},
};
