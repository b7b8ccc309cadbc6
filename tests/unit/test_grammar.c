/* The grammar plugin leaves any depth of work by one jump. This takes that jump from everywhere. */
#include "base/array.h"
#include "loader/host.h"
#include "unit.h"

#include <tenon/grammar.h>

#include <dlfcn.h>
#include <stdio.h>

enum { N_TOKENS = 256, N_WORDS = TENON_MASK_WORDS(N_TOKENS), MAX_FIELDS = 64, MAX_CUTS = 500 };

static const struct sample {
    const char *field;
    const char *value;
    const char *text;
} samples[] = {
    {"json_schema",
     "{\"oneOf\": [{\"required\": [\"a\"]}, {\"required\": [\"b\"]}], \"properties\": {"
     "\"a\": {\"items\": {\"$ref\": \"#\"}, \"contains\": {\"required\": [\"b\"]}},"
     "\"b\": {\"format\": \"date\", \"multipleOf\": 0.5, \"maximum\": 12.5}},"
     "\"patternProperties\": {\"^x\\\\d\": {\"items\": {\"enum\": [1, 2], \"type\": \"integer\"},"
     "\"uniqueItems\": true}}}",
     "{\"a\": [{\"b\": 2.5}, {\"b\": \"2024-02-29\"}], \"x1\": [2, 1], \"\\u00e9\": null}"},
    {"grammar", "\"root ::= root [+] root | [(] root [)] | [0-9]{1,3}\"", "(1+22)+333+(4)"},
    {"structure", "{\"free\": [{\"trigger\": \"<a>\", \"then\": {\"until\": \"</a>\"}}]}",
     "é <<a>b</</a>."},
};

static const struct tenon_grammar *grammar;
static struct tenon_vocabulary vocabulary;

static int load(void **state)
{
    static char bytes[N_TOKENS];
    static uint32_t offsets[N_TOKENS + 1];
    static const uint8_t flags[N_TOKENS];
    static struct host host;
    struct tenon_error err = ERROR_INIT;
    void *library = dlopen("tenon-plugins/grammar.so", RTLD_NOW);

    for (uint32_t i = 0; i < N_TOKENS; i++) {
        bytes[i] = (char)i;
        offsets[i + 1] = i + 1;
    }
    vocabulary = (struct tenon_vocabulary){
        TENON_VOCABULARY_SIZE, N_TOKENS, bytes, offsets, flags, TENON_NO_TOKEN, TENON_NO_TOKEN};

    (void)state;
    if (!library)
        return -1;

    host_init(&host, "grammar", NULL);
    __typeof__(&tenon_plugin_entry) entry = dlsym(library, "tenon_plugin_entry");
    grammar = entry(&host.abi, &err)->extension(TENON_GRAMMAR_ID);
    return 0;
}

static struct tenon_strategy *open_with(const char *key, unsigned value)
{
    struct tenon_error err = ERROR_INIT;
    struct tenon_strategy *strategy;
    struct host host;
    char text[16];
    const struct setting settings[] = {{key, text}, {0}};

    snprintf(text, sizeof text, "%u", value);
    host_init(&host, "grammar", settings);
    assert_ok(grammar->open(&host.abi, &vocabulary, &strategy, &err));
    return strategy;
}

static int compile(struct tenon_strategy *strategy, const struct sample *sample,
                   struct tenon_rules **rules, struct tenon_error *err)
{
    const char *values[MAX_FIELDS] = {0};

    for (size_t i = 0; grammar->fields[i]; i++)
        values[i] = strcmp(grammar->fields[i], sample->field) == 0 ? sample->value : NULL;
    return grammar->compile(strategy, values, rules, err);
}

TEST(a_compilation_can_be_cut_short_anywhere)
{
    for (size_t i = 0; i < COUNT(samples); i++) {
        struct tenon_rules *rules = NULL;
        unsigned n_cuts = 0;

        for (unsigned limit = 1; !rules; limit += 1 + limit / 100, n_cuts++) {
            struct tenon_strategy *strategy = open_with("max_compile_steps", limit);
            struct tenon_error err = ERROR_INIT;
            int status = compile(strategy, &samples[i], &rules, &err);

            if (rules)
                grammar->free_rules(rules);
            else
                assert_fails(status, TENON_ELIMIT, "limit on work");
            grammar->close(strategy);
        }
        assert_true(n_cuts > 100);
    }
}

/* Writes a mask for each byte of the text, and gives how many calls were cut short. What a call
 * learned is kept, so trying again mostly gets further. It gives up at MAX_CUTS. */
static unsigned follow(const struct sample *sample, unsigned limit, uint32_t (*masks)[N_WORDS])
{
    struct tenon_strategy *strategy = open_with("max_mask_steps", limit);
    struct tenon_error err = ERROR_INIT;
    struct tenon_rules *rules;
    struct tenon_state *sequence;
    unsigned n_cuts = 0;

    assert_ok(compile(strategy, sample, &rules, &err));
    assert_ok(grammar->begin(rules, &sequence, &err));

    for (size_t at = 0; sample->text[at] && n_cuts < MAX_CUTS;) {
        int status = grammar->fill_mask(sequence, masks[at], &err);

        if (status == TENON_OK)
            status = grammar->consume(sequence, (uint8_t)sample->text[at], &err);
        if (status != TENON_OK)
            assert_fails(status, TENON_ELIMIT, "limit on work");

        at += status == TENON_OK;
        n_cuts += status != TENON_OK;
    }

    assert_true(n_cuts == MAX_CUTS || grammar->can_stop(sequence));
    grammar->end(sequence);
    grammar->free_rules(rules);
    grammar->close(strategy);
    return n_cuts;
}

TEST(a_mask_that_was_cut_short_spoils_no_later_one)
{
    for (size_t i = 0; i < COUNT(samples); i++) {
        uint32_t expected[128][N_WORDS] = {0};
        uint32_t masks[128][N_WORDS] = {0};
        unsigned n_recoveries = 0;

        assert_int_equal(follow(&samples[i], INT32_MAX, expected), 0);
        for (unsigned limit = 10; limit < 400; limit++) {
            unsigned n_cuts = follow(&samples[i], limit, masks);

            if (n_cuts < MAX_CUTS)
                assert_memory_equal(masks, expected, sizeof masks);
            n_recoveries += n_cuts > 0 && n_cuts < MAX_CUTS;
        }
        assert_true(n_recoveries > 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_compilation_can_be_cut_short_anywhere),
        cmocka_unit_test(a_mask_that_was_cut_short_spoils_no_later_one),
    };

    return cmocka_run_group_tests(tests, load, NULL);
}
