/* processor.h: a plugin that changes which token is picked, and may stop or roll back the output.
 *
 * A state must depend on nothing but its request, the tokens that it holds and the notes that it
 * was given: not on a clock, on other requests, or on calls of adjust(). The host relies on that to
 * rebuild it after a crash, and to try out drafts.
 */
#ifndef TENON_PROCESSOR_H
#define TENON_PROCESSOR_H

#include <tenon/strategy.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_PROCESSOR_ID "tenon.processor/1"

/* What a state needs. With none of them, a row of logits can stay on its GPU. */
enum tenon_need {
    TENON_NEEDS_LOGITS = 1,   /* adjust() reads or writes the row itself */
    TENON_NEEDS_LOGPROB = 2,  /* accept() is told how likely its token was */
    TENON_NEEDS_VERDICTS = 4, /* accept() may stop the output, or roll it back */
};

/* Changes to the next pick. It comes empty, and what it points to is the plugin's own, which must
 * stay until the plugin's next call. They apply after any changes to the row itself. */
struct tenon_edit {
    uint32_t size;
    uint32_t n_biases;
    const uint32_t *biased;  /* [n_biases] tokens; one may come twice */
    const float *biases;     /* [n_biases], each added to its token's logit; -INFINITY bans it */
    const uint32_t *allowed; /* a mask, or NULL to allow all */

    /* The token to pick, whatever other processors do, unless the grammar or min_tokens rule it
     * out. The first processor to force one wins. It comes as TENON_NO_TOKEN. */
    uint32_t forced;
};
#define TENON_EDIT_SIZE TENON_SIZE(struct tenon_edit, forced)

enum tenon_verdict_kind {
    TENON_GO_ON = 0,
    TENON_STOP = 1,      /* the output ends with this token */
    TENON_ROLL_BACK = 2, /* the last n_tokens go, this one among them */
};

/* It comes zeroed but for its size, and counts only with TENON_NEEDS_VERDICTS. */
struct tenon_verdict {
    uint32_t size;
    uint32_t kind; /* enum tenon_verdict_kind */

    /* With TENON_GO_ON: how many of the last tokens a later verdict might still take back. They are
     * not sent to the client yet, and a rollback stops short of what has been sent. */
    uint32_t n_open;

    /* With TENON_ROLL_BACK. Every state is wound back, and this one then gets the note in recall().
     * Unless the note changes a pick, the same tokens come again, and the 65th rollback fails the
     * request. A state that is rebuilt gets its notes where the output went on from them. */
    uint32_t n_tokens;
    uint64_t note;

    /* With TENON_STOP: a code of up to 47 bytes for the client, such as "repetition", which must
     * stay until the plugin's next call. NULL gives the plugin's name. */
    const char *reason;
};
#define TENON_VERDICT_SIZE TENON_SIZE(struct tenon_verdict, reason)

struct tenon_processor {
    uint32_t size;
    uint32_t reserved;
    const char *const *fields; /* those of a request that it takes, ending in NULL; or NULL */

    /* Reads its settings. Both may block. */
    int32_t (*open)(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary,
                    struct tenon_strategy **strategy, struct tenon_error *err);
    void (*close)(struct tenon_strategy *strategy);

    /* Leaves *state NULL for a request that does not use it, which then costs nothing more.
     * *needs comes as 0, and takes bits of enum tenon_need. TENON_EINVAL refuses the request, with
     * a message that should name the field. */
    int32_t (*begin)(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, uint32_t *needs, struct tenon_error *err);
    void (*end)(struct tenon_state *state);

    /* Before each pick, and perhaps more than once. `logits` is NULL without TENON_NEEDS_LOGITS.
     * Otherwise it is the row as the processors before left it, with -INFINITY for each token that
     * the grammar or min_tokens rule out. */
    int32_t (*adjust)(struct tenon_state *state, float *logits, struct tenon_edit *edit,
                      struct tenon_error *err);

    /* Adds a token of output, other than one that ends it. It may be a draft, which is then wound
     * back and its verdict ignored. `logprob` is that of the raw logits, and the same when a state
     * is rebuilt, or 0 without TENON_NEEDS_LOGPROB. */
    int32_t (*accept)(struct tenon_state *state, uint32_t token, float logprob,
                      struct tenon_verdict *verdict, struct tenon_error *err);

    /* Forgets the last n_tokens, of which it holds at least that many. Notes stay. */
    void (*wind_back)(struct tenon_state *state, uint32_t n_tokens);

    int32_t (*clone)(const struct tenon_state *state, struct tenon_state **copy,
                     struct tenon_error *err);

    /* Hands it the note of one of its verdicts. NULL if it never rolls back. */
    void (*recall)(struct tenon_state *state, uint64_t note);
};
#define TENON_PROCESSOR_SIZE TENON_SIZE(struct tenon_processor, recall)

#ifdef __cplusplus
}
#endif

#endif
