/* drafter.h: a plugin that guesses the next tokens, so that one step can yield several.
 *
 * The host keeps a guess only if it is the token that it would have picked anyway. So a drafter
 * changes the speed and never the output, and it may depend on anything that it likes.
 */
#ifndef TENON_DRAFTER_H
#define TENON_DRAFTER_H

#include <tenon/strategy.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_DRAFTER_ID "tenon.drafter/1"

/* One sequence's part in a call of propose(). All that it points to is the host's. */
struct tenon_draft {
    uint32_t size;
    uint32_t n_tokens;
    struct tenon_state *state;
    const uint32_t *tokens; /* [n_tokens]: the prompt, and the output so far */

    /* How many of those were there, and the same, when this state was last asked. It is not asked
     * at every step, and after a rollback this is less than it saw. */
    uint32_t n_unchanged;

    /* The drafter writes up to max_proposed tokens and sets n_proposed, which comes as 0. If it
     * can, it gives each a score: the chance that it is right, if those before it are. */
    uint32_t max_proposed;
    uint32_t *proposed;
    float *scores; /* they come as 1 */
    uint32_t n_proposed;
};
#define TENON_DRAFT_SIZE TENON_SIZE(struct tenon_draft, n_proposed)

/* The residual stream after each of some layers, for rows of one sequence that were just computed.
 * There are none for rows that came from a cache, a swap or another daemon. Rows may come again,
 * and then replace all from their position on. */
struct tenon_hidden {
    uint32_t size;
    uint32_t position; /* of the first row */
    uint32_t n_rows;   /* rejected drafts are left out */
    uint32_t width;
    const uint32_t *tokens;   /* [n_rows] */
    const float *const *taps; /* one for each tapped layer: [n_rows, width] */
};
#define TENON_HIDDEN_SIZE TENON_SIZE(struct tenon_hidden, taps)

struct tenon_drafter {
    uint32_t size;
    uint32_t reserved;
    const char *const *fields; /* those of a request that it takes, ending in NULL; or NULL */

    /* Reads its settings, before the model is loaded. Both may block. */
    int32_t (*open)(const struct tenon_host *host, const struct tenon_vocabulary *vocabulary,
                    struct tenon_strategy **strategy, struct tenon_error *err);
    void (*close)(struct tenon_strategy *strategy);

    /* Leaves *state NULL for a request that it will not draft for. TENON_EINVAL refuses the
     * request, with a message that should name the field. After any other failure it goes on
     * undrafted. */
    int32_t (*begin)(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err);

    /* `tokens` is the prompt and all of the output. */
    void (*end)(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens);

    /* At most once a step, for the whole batch. It may run a model (tenon/models.h). If it fails,
     * the step goes on without its drafts, and a token past the vocabulary ends a draft. */
    int32_t (*propose)(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err);

    /* Both or neither. taps() is called once, after open(), and returns the count of *layers, which
     * are its own and numbered from 0. observe() follows each step, before any propose(), and
     * may run a model too. */
    uint32_t (*taps)(struct tenon_strategy *strategy, const uint32_t **layers);
    void (*observe)(struct tenon_state *state, const struct tenon_hidden *hidden);
};
#define TENON_DRAFTER_SIZE TENON_SIZE(struct tenon_drafter, observe)

#ifdef __cplusplus
}
#endif

#endif
