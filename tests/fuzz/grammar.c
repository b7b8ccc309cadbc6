/* The targets schema, regex and gbnf: a constraint in the part that has its field's name, and then
 * a walk through its masks. That keeps to the part "text" where they let it. */
#include "fuzz.h"

#include "loader/host.h"

#include <tenon/grammar.h>

#include <dlfcn.h>

static const char *const long_tokens[] = {
    "", "ab", "abc", " the", "\":", "\",\"", "\"}", "12", "true", "é", "\xa9\xc3", "\\u", "\n  ",
};

enum {
    N_TOKENS = 256 + COUNT(long_tokens),
    N_WORDS = TENON_MASK_WORDS(N_TOKENS),
    MAX_FIELDS = 64,
    MAX_WALK = 160,
};

static const struct tenon_grammar *grammar;
static struct tenon_strategy *strategy;
static struct host host;
static struct tenon_vocabulary vocabulary;

static void make_vocabulary(void)
{
    static struct buf bytes;
    static uint32_t offsets[N_TOKENS + 1];
    static uint8_t flags[N_TOKENS];

    for (uint32_t id = 0; id < N_TOKENS; id++) {
        if (id < 256)
            buf_append_char(&bytes, (char)id);
        else
            buf_append_text(&bytes, long_tokens[id - 256]);

        offsets[id + 1] = (uint32_t)bytes.len;
        flags[id] = offsets[id] == offsets[id + 1] ? TENON_TOKEN_SPECIAL : 0;
    }
    vocabulary =
        (struct tenon_vocabulary){TENON_VOCABULARY_SIZE, N_TOKENS,      bytes.data, offsets, flags,
                                  TENON_NO_TOKEN,        TENON_NO_TOKEN};
}

/* With low limits on work, since an input that meets one takes that long. */
static void open_plugin(void)
{
    static const struct setting settings[] = {
        {"max_compile_steps", "400000"}, {"max_mask_steps", "100000"}, {"cache_mib", "1"}, {0}};
    struct tenon_error err = ERROR_INIT;
    void *library = dlopen("tenon-plugins/grammar.so", RTLD_NOW);

    ASSERT(library);
    __typeof__(&tenon_plugin_entry) entry = dlsym(library, "tenon_plugin_entry");

    make_vocabulary();
    host_init(&host, "grammar", settings);
    grammar = entry(&host.abi, &err)->extension(TENON_GRAMMAR_ID);
}

static bool allows(const uint32_t *mask, uint32_t id)
{
    return mask[id / 32] >> id % 32 & 1;
}

/* The first that is allowed from `wish` on, in a ring, or TENON_NO_TOKEN. */
static uint32_t pick(const uint32_t *mask, uint32_t wish)
{
    for (uint32_t i = 0; i < N_TOKENS; i++) {
        if (allows(mask, (wish + i) % N_TOKENS))
            return (wish + i) % N_TOKENS;
    }
    return TENON_NO_TOKEN;
}

/* consume() and the mask must agree. */
static void try_token(struct tenon_state *state, const uint32_t *mask, uint32_t id)
{
    struct tenon_error err = ERROR_INIT;
    int status = grammar->consume(state, id, &err);

    ASSERT(status == TENON_ELIMIT || status == (allows(mask, id) ? TENON_OK : TENON_EINVAL));
    if (status == TENON_OK)
        grammar->wind_back(state, 1);
}

/* False if the walk ends here. */
static bool take_step(struct tenon_state *state, uint8_t wish, struct buf *written)
{
    struct tenon_error err = ERROR_INIT;
    uint32_t mask[N_WORDS];
    uint32_t forced[4];

    if (!target_succeeds(grammar->fill_mask(state, mask, &err), &err))
        return false;

    target_note(mask, sizeof mask);

    uint32_t id = pick(mask, wish);
    if (id == TENON_NO_TOKEN) {
        ASSERT(grammar->can_stop(state));
        return false;
    }

    try_token(state, mask, wish);
    try_token(state, mask, 256 + (wish + written->len) % COUNT(long_tokens));
    ASSERT(grammar->forced_tokens(state, forced, COUNT(forced)) <= COUNT(forced));

    bool is_consumed = target_succeeds(grammar->consume(state, id, &err), &err);
    ASSERT(is_consumed || err.status == TENON_ELIMIT || err.status == TENON_ENOMEM);
    if (is_consumed)
        buf_append(written, vocabulary.bytes + vocabulary.offsets[id],
                   vocabulary.offsets[id + 1] - vocabulary.offsets[id]);
    return is_consumed;
}

/* The other fields can name a token by its id, and so ask for any bytes. */
static void check_text(const char *field, const struct buf *written)
{
    if (strcmp(field, "regex") == 0)
        ASSERT(target_is_utf8(written));
    if (strcmp(field, "json_schema") == 0 || strcmp(field, "response_format") == 0)
        ASSERT(target_is_json(buf_text(written), written->len));
}

static void walk(struct tenon_rules *rules, struct bytes text, const char *field)
{
    struct tenon_error err = ERROR_INIT;
    struct tenon_state *state;
    struct tenon_state *copy;
    struct buf written = {0};

    if (!target_succeeds(grammar->begin(rules, &state, &err), &err))
        return;

    for (size_t i = 0; i < text.len && i < MAX_WALK; i++) {
        if (!take_step(state, (uint8_t)text.data[i], &written))
            break;
    }

    if (target_succeeds(grammar->clone(state, &copy, &err), &err)) {
        ASSERT(grammar->can_stop(copy) == grammar->can_stop(state));
        grammar->end(copy);
    }
    if (grammar->can_stop(state))
        check_text(field, &written);

    grammar->end(state);
    buf_free(&written);
}

/* Takes the value, which may be NULL. */
static bool constrain(const struct input *input, const char *field, json_t *value)
{
    const char *values[MAX_FIELDS] = {0};
    struct tenon_error err = ERROR_INIT;
    struct tenon_rules *rules = NULL;
    struct buf text = {0};

    if (!grammar)
        open_plugin();
    if (!value)
        return false;

    jsonx_append(&text, value);
    for (size_t i = 0; grammar->fields[i]; i++)
        values[i] = strcmp(grammar->fields[i], field) == 0 ? buf_text(&text) : NULL;

    bool is_taken =
        (strategy ||
         target_succeeds(grammar->open(&host.abi, &vocabulary, &strategy, &err), &err)) &&
        target_succeeds(grammar->compile(strategy, values, &rules, &err), &err);
    if (rules) {
        walk(rules, input_find(input, "text"), field);
        grammar->free_rules(rules);
    }

    /* Its cache would make the observer's next run differ from this one. */
    if (target_observer && strategy) {
        grammar->close(strategy);
        strategy = NULL;
    }

    buf_free(&text);
    json_decref(value);
    return is_taken;
}

static bool constrain_by_text(const struct input *input, const char *field)
{
    struct bytes part = input_find(input, field);

    return constrain(input, field, part.data ? jsonx_string(part.data, part.len) : NULL);
}

bool fuzz_regex(const struct input *input)
{
    return constrain_by_text(input, "regex");
}

bool fuzz_gbnf(const struct input *input)
{
    return constrain_by_text(input, "grammar");
}

bool fuzz_schema(const struct input *input)
{
    static const char *const fields[] = {"json_schema", "response_format", "structure",
                                         "structured_outputs"};
    bool is_taken = false;

    for (size_t i = 0; i < COUNT(fields); i++)
        is_taken |= constrain(input, fields[i], input_json(input, fields[i]));
    return is_taken;
}
