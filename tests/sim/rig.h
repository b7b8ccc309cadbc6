/* rig.h: the real scheduler on a fake clock and a fake device, with the rules that it must always
 * keep.
 *
 * Every call checks those, and fails the test with the rig's seed.
 */
#ifndef SIM_RIG_H
#define SIM_RIG_H

#include "device.h"
#include "plugins.h"

enum { MAX_CLIENTS = 32, MAX_HANDOFF_ID = 6 };

#define EXPECT(rig, condition, what)                                                               \
    ((condition) ? (void)0 : fail_msg("seed %ju: %s", (uintmax_t)(rig)->seed, (what)))

/* One request. Its attempt and its arrival are its index plus one. */
struct client {
    uint32_t prompt[CONTEXT]; /* and then its output, if it is no beam search */
    uint32_t n_prompt;
    struct digest salt;
    uint64_t deadline_ns;
    uint64_t solo_digest;
    uint32_t solo_tokens[CONTEXT];
    struct submit record; /* with no tokens, which are above */

    enum command_result result;
    uint64_t handoff; /* its id, or 0 */
    uint32_t n_transferable;
    uint32_t n_handoff_events[HANDOFF_EXPIRED + 1];

    bool paused;
    bool ended;
    uint32_t n_choices_left;
    uint32_t n_tokens;
    uint32_t n_cached;
    uint32_t n_accepted_drafts;
    bool accepted;
    uint64_t digest;
    int status; /* of the error that ended it */
    char message[128];
    uint32_t n_events[N_EVENT_KINDS];
};

struct rig {
    uint64_t seed;
    uint32_t n_pages;
    uint32_t n_window_pages; /* these three matter only with the device's groups */
    uint32_t n_slots;
    uint32_t n_snapshots;
    struct tenon_limits limits;
    struct sched_policy policy;
    struct device device;
    struct fake_plugins plugins;
    bool device_picks;
    uint32_t drop_percent; /* of the batches that run ahead: their submit fails, but only late */
    uint64_t step_ns;      /* what a step costs, beside its rows */
    uint64_t row_ns;       /* what a row costs at position 0, and again for each 32 positions */

    struct sched *sched;
    uint32_t pool_sizes[MAX_CACHE_GROUPS];
    struct tokens boundaries; /* the next submit takes them */
    uint64_t now_ns;
    bool draining;
    bool aborting;
    const struct tenon_batch *in_flight;
    bool is_late; /* the batch that is ending was in flight while commands came */
    struct computed computed[2];
    uint64_t batch_digests[2];
    uint64_t n_submitted;
    uint64_t n_dropped;
    struct client clients[MAX_CLIENTS];
    uint64_t n_rows; /* computed so far */
    struct digest announced[MAX_PAGES];
    uint32_t n_announced;
    uint32_t n_clients;
};

/* Roomy and reliable. Change what is before `sched`, and then start it. */
struct rig *rig_new(void);
void rig_start(struct rig *rig);

/* Runs every request to its end, checks that nothing is left behind, and frees it. */
void rig_finish(struct rig *rig);

/* Takes what the params hold. */
struct client *rig_submit(struct rig *rig, const uint32_t *prompt, uint32_t n_prompt,
                          struct params params);
struct client *rig_submit_as(struct rig *rig, enum handoff_role role, uint64_t handoff,
                             const uint32_t *prompt, uint32_t n_prompt, struct params params);

/* Submits an ended client's record again, as a new client that is to get the rest of its output. */
struct client *rig_resume(struct rig *rig, const struct client *earlier);

void rig_cancel(struct rig *rig, struct client *client);
void rig_pause(struct rig *rig, struct client *client, bool paused);
void rig_drain(struct rig *rig, uint64_t grace_ns);

/* With a batch in flight, if there is any work. */
void rig_lose_pages(struct rig *rig);

/* Returns its number of rows. With `fails`, the backend reports an error. */
uint32_t rig_step(struct rig *rig, bool fails);

/* Until there is nothing to do. */
void rig_run(struct rig *rig);

#endif
