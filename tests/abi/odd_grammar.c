/* A grammar with the fault that "odd_grammar" names. Without one, it allows one letter at a time,
 * and twelve in all. See odd_strategy.h.
 */
#include "odd_strategy.h"

#include <tenon/grammar.h>

enum { N_LETTERS = 12 };

/* Until the test has opened and closed the pipe that lies beside its script. */
static void wait_for_test(void)
{
    char path[4096];

    snprintf(path, sizeof path, "%s.pipe", getenv("TENON_SCRIPT"));

    FILE *pipe = fopen(path, "r");
    if (!pipe || fgetc(pipe) != EOF)
        abort();
    fclose(pipe);
}

static int32_t compile(struct tenon_strategy *strategy, const char *const *values,
                       struct tenon_rules **rules, struct tenon_error *err)
{
    (void)err;
    if (values[0] && strcmp(values[0], "\"compiles_slowly\"") == 0)
        wait_for_test();
    if (values[0])
        *rules = (struct tenon_rules *)state_new(strategy, values[0]);
    return TENON_OK;
}

static void free_rules(struct tenon_rules *rules)
{
    free(rules);
}

static int32_t begin(struct tenon_rules *rules, struct tenon_state **state, struct tenon_error *err)
{
    (void)err;
    *state = copy_of(rules, sizeof **state);
    return TENON_OK;
}

static int32_t can_stop(struct tenon_state *state)
{
    return state->n_held >= N_LETTERS;
}

static int32_t fill_mask(struct tenon_state *state, uint32_t *allowed, struct tenon_error *err)
{
    uint32_t n_words = TENON_MASK_WORDS(state->n_vocab);
    uint32_t letter = state_letter(state);

    if (has_now(state, "fails"))
        return refuse(err, TENON_ELIMIT, "as it was told to");

    n_words += has_now(state, "writes_past_mask");
    n_words -= has_now(state, "leaves_a_word");
    memset(allowed, 0, n_words * sizeof *allowed);
    if (!can_stop(state) && !has_now(state, "empty_mask"))
        allowed[letter / 32] |= UINT32_C(1) << letter % 32;
    return TENON_OK;
}

static int32_t consume(struct tenon_state *state, uint32_t token, struct tenon_error *err)
{
    bool fits = !can_stop(state) && token == state_letter(state);

    if ((fits && !has_now(state, "refuses_the_allowed")) || has(state, "takes_anything")) {
        state_hold(state, token);
        return TENON_OK;
    }

    if (has(state, "keeps_the_refused"))
        state_hold(state, token);
    return refuse(err, TENON_EINVAL, "not that one");
}

static uint32_t forced_tokens(struct tenon_state *state, uint32_t *tokens, uint32_t max_tokens)
{
    if (max_tokens == 0 || can_stop(state))
        return 0;

    tokens[0] = has(state, "forces_past_vocabulary") ? state->n_vocab : state_letter(state);
    return has(state, "forces_too_many") ? max_tokens + 1 : 1;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const fields[] = {"odd_grammar", NULL};
    static struct {
        struct tenon_grammar known;
        uint64_t later;
    } table = {.later = 1};

    (void)err;
    table.known = (struct tenon_grammar){
        .size = TENON_GRAMMAR_SIZE,
        .fields = fields,
        .open = strategy_open,
        .close = strategy_close,
        .compile = compile,
        .free_rules = free_rules,
        .begin = begin,
        .end = state_end,
        .fill_mask = fill_mask,
        .consume = consume,
        .wind_back = state_wind_back,
        .clone = state_clone,
        .can_stop = can_stop,
        .forced_tokens = forced_tokens,
    };
    return offer(host, TENON_KIND_GRAMMAR, TENON_GRAMMAR_ID, &table,
                 TENON_SIZE(struct tenon_grammar, can_stop));
}
