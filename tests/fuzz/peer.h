/* peer.h: what the files of the target peer share. peer.c says what an input holds. */
#ifndef TESTS_FUZZ_PEER_H
#define TESTS_FUZZ_PEER_H

#include "fuzz.h"

#include "engine/identity.h"
#include "sample.h"
#include "sched/sched.h"

#define PEER_SECRET "the secret of a cluster that has one daemon"

/* Nothing connects to it: the stand-ins for connect() and for curl take its place. */
#define PEER_URL "http://127.0.0.1:1"

/* The other daemon. One thread at a time has it. */
extern struct script {
    const struct input *input;
    const json_t *settings;
    size_t next_piece;
    bool goes_on; /* past its last part, with zeros */

    /* The role sets these. The two calls are optional. */
    const char *protocol;
    void (*on_given)(const struct piece *part, struct buf *frame); /* which it may change */
    void (*on_sent)(const struct buf *frame);

    int far_end; /* of the latest link, or -1 */
} script;

bool script_has_more(void);

/* Makes `frame` the next one, for a reader that expects that length. False if there is none. */
bool script_take(size_t expected_len, struct buf *frame);

/* Leaves what the frame has from that offset on as its exclusive or with the bytes. */
void script_blend(struct buf *frame, size_t offset, const void *bytes, size_t len);

/* Appends the part "head", or else that text. */
void script_write_head(const char *usual, struct buf *out);

/* Calls an engine, as its front would pass that on. */
void script_call(int callers_fd);

/* peer_engine.c: as much of an engine as the readers need, on the CPU backend. */

enum share { WHOLE_MODEL, FIRST_LAYER, LATER_LAYERS, N_SHARES };

enum { PROMPT_TOKENS = 70, OUTPUT_TOKENS = 3 };

struct peer_engine {
    enum sample_kind kind;
    struct engine_settings settings;
    const struct setup *setup;
    struct page_origin origin;
    struct tenon_instance *instance;
    struct event_base *base;
    int callers[2]; /* the engine's end, and the front's */

    struct sched *sched;
    uint64_t now_ns;
    uint64_t n_attempts;
    unsigned n_failed;
    struct digest output; /* of every token and its logprob since this was last zeroed */
};

/* Loads each model's shares, once. It empties the scratch folder. */
void peer_engine_prepare(void);

/* With the model that the script's settings name. */
void peer_engine_init(struct peer_engine *engine, enum share share);

/* Checks that no page is left held. */
void peer_engine_clear(struct peer_engine *engine);

void peer_engine_start(struct peer_engine *engine, struct paging paging);

/* The prompt is that many of token 0. */
struct submit peer_engine_request(struct peer_engine *engine, uint32_t n_prompt);
const struct tenon_batch *peer_engine_plan(struct peer_engine *engine);

/* The roles. */
bool peer_fetch_adapter(void);
bool peer_follow(void);
bool peer_give(void);
bool peer_lead(void);
bool peer_pull(void);

#endif
