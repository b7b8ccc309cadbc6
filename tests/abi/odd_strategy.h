/* What the odd processor, grammar and drafter share.
 *
 * Each is sound, until a request names a fault in the field that is named after its kind. The name
 * of its file picks how it meets the host: it ends in _older, _larger, _newer and so on.
 */
#ifndef TESTS_ODD_STRATEGY_H
#define TESTS_ODD_STRATEGY_H

#include <tenon/strategy.h>

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_HELD = 4096, FAULT_POSITION = 3 };

struct tenon_strategy {
    uint32_t n_vocab;
};

struct tenon_state {
    char fault[32];
    uint32_t n_vocab;
    uint32_t n_held;
    uint32_t n_notes;
    uint32_t n_calls;
    uint32_t tokens[MAX_HELD];
};

static char own_name[256];
static const char *own_features[3];
static void *own_table;

static inline bool is_named(const char *ending)
{
    size_t len = strlen(own_name);

    return len >= strlen(ending) && strcmp(own_name + len - strlen(ending), ending) == 0;
}

static inline bool has(const struct tenon_state *state, const char *fault)
{
    return strcmp(state->fault, fault) == 0;
}

/* Some tokens come first, so that a stream has begun. */
static inline bool has_now(const struct tenon_state *state, const char *fault)
{
    return state->n_held >= FAULT_POSITION && has(state, fault);
}

static inline int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

static inline void *copy_of(const void *bytes, size_t len)
{
    void *copy = malloc(len);

    if (!copy)
        abort();
    return memcpy(copy, bytes, len);
}

static inline struct tenon_state *state_new(const struct tenon_strategy *strategy,
                                            const char *value)
{
    struct tenon_state state = {.n_vocab = strategy->n_vocab};

    if (is_named("_trusts_values") && value[0] != '"')
        abort();
    if (sscanf(value, "\"%31[a-z_]\"", state.fault) != 1)
        state.fault[0] = '\0';
    return copy_of(&state, sizeof state);
}

static inline void state_hold(struct tenon_state *state, uint32_t token)
{
    if (state->n_held == MAX_HELD)
        abort();
    state->tokens[state->n_held++] = token;
}

static inline void state_end(struct tenon_state *state)
{
    free(state);
}

static inline void state_wind_back(struct tenon_state *state, uint32_t n_tokens)
{
    if (has(state, "crashes_winding_back"))
        abort();
    state->n_held -= has(state, "winds_back_one") ? 1 : n_tokens;
}

static inline int32_t state_clone(const struct tenon_state *state, struct tenon_state **copy,
                                  struct tenon_error *err)
{
    (void)err;
    *copy = copy_of(state, sizeof *state);
    if (has(state, "clones_the_start"))
        (*copy)->n_held = 0;
    return TENON_OK;
}

/* A letter that depends on all that it holds, and on whatever else a fault lets in. */
static inline uint32_t state_letter(struct tenon_state *state)
{
    static uint32_t n_shared_calls;
    uint32_t sum = state->n_held;

    for (uint32_t i = 0; i < state->n_held; i++)
        sum += state->tokens[i];
    if (has(state, "shares_a_counter"))
        sum += n_shared_calls++ / 50;
    if (has(state, "counts_calls"))
        sum += state->n_calls++;
    return 'a' + sum % 26;
}

static inline int32_t strategy_open(const struct tenon_host *host,
                                    const struct tenon_vocabulary *vocabulary,
                                    struct tenon_strategy **strategy, struct tenon_error *err)
{
    (void)host;
    if (is_named("_exact_size") && vocabulary->size != TENON_VOCABULARY_SIZE)
        return refuse(err, TENON_EUNSUPPORTED, "the vocabulary has the wrong size");

    *strategy = copy_of(&(struct tenon_strategy){vocabulary->n_tokens}, sizeof **strategy);
    return TENON_OK;
}

static inline void strategy_close(struct tenon_strategy *strategy)
{
    free(strategy);
}

static inline const void *extension(const char *id)
{
    return strcmp(id, own_features[0]) == 0 || is_named("_answers_all") ? own_table : NULL;
}

static inline void learn_own_name(void)
{
    Dl_info self;

    if (!dladdr(own_name, &self))
        abort();
    snprintf(own_name, sizeof own_name, "%s", strrchr(self.dli_fname, '/') + 1);
    own_name[strlen(own_name) - strlen(".so")] = '\0';
}

/* The table has 8 bytes to spare after its end. An older plugin's ends at least_size. */
static inline const struct tenon_plugin *offer(const struct tenon_host *host, uint32_t kind,
                                               const char *feature, void *table,
                                               uint32_t least_size)
{
    static const char *const future_feature[] = {"tenon.future/9", NULL};
    static struct {
        struct tenon_plugin known;
        uint64_t later;
    } plugin = {.later = 1};
    uint32_t *size = table;

    learn_own_name();
    own_features[0] = feature;
    own_features[1] = is_named("_boasts") ? "tenon.picks/1" : NULL;
    own_table = table;
    plugin.known = (struct tenon_plugin){
        .size = is_named("_larger") ? sizeof plugin : TENON_PLUGIN_SIZE,
        .abi = is_named("_follows_host") ? host->abi_max : 1u + is_named("_newer"),
        .kind = kind,
        .name = is_named("_misnamed") ? "other" : own_name,
        .version = "1",
        .features = own_features,
        .required_host_features = is_named("_needs_feature") ? future_feature : NULL,
        .extension = extension,
    };

    if (is_named("_larger"))
        *size += sizeof plugin.later;
    if (is_named("_cut_short"))
        *size = least_size - sizeof(void *);

    /* What lies past an older table is not the host's to call. */
    if (is_named("_older") && *size > least_size) {
        memset((char *)table + least_size, 0xFF, *size - least_size);
        *size = least_size;
    }
    return &plugin.known;
}

#endif
