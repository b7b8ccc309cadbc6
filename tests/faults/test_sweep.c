/* Fails the Nth allocation or I/O call while a configuration is read, and while the inputs of the
 * fuzzers' corpus are loaded and used. tests/e2e/test_faults.py does so to the whole daemon. */
#include "../fuzz/fuzz.h"
#include "../fuzz/scratch.h"
#include "../unit/unit.h"
#include "base/file.h"
#include "base/shortage.h"
#include "config/config.h"
#include "inject.h"
#include "sweep.h"

#include <glob.h>
#include <stdio.h>

enum { MAX_INPUT_BYTES = 1 << 20 };

static const char CONFIG[] =
    "listen: [127.0.0.1:0, 'unix:socket']\n"
    "state_dir: state\n"
    "api_keys: [{name: app, key_file: secret, admin: yes}]\n"
    "peers: [Other.invalid:8420]\n"
    "cluster_secret_file: secret\n"
    "models:\n"
    "  - &first\n"
    "    source: weights/one.gguf\n"
    "    context: 8k\n"
    "    chat_template: secret\n"
    "    adapters: [{name: sql, source: secret}]\n"
    "    processors: [{plugin: penalties, logit_bias: [[1, false], [3k, 0.30000000000000004]]}]\n"
    "  - {<<: *first, name: two, source: owner/two, adapters: [], aliases: [second]}\n";

static void note_text(const char *text)
{
    ASSERT(text);
    target_note(text, strlen(text) + 1);
}

static void note_config(const struct config *config)
{
    note_text(config->listen[1].unix_path);
    note_text(config->state_dir);
    note_text(config->api_keys[0].key);
    note_text(config->peers.items[0]);
    note_text(config->cluster_secret);
    note_text(config->models[0].adapters.items[0].source);
    note_text(config->models[1].aliases.items[0]);

    for (const struct model_config *m = config->models; m < config->models + 2; m++) {
        note_text(m->name);
        note_text(m->source);
        note_text(m->chat_template);
        note_text(m->origin);
        note_text(m->processors.items[0].settings[0].value);
        note_text(m->drafters.items[0].plugin);
        target_note(&m->context, sizeof m->context);
    }
}

static void read_config(const void *path)
{
    static const char *sets[] = {"drafters=[{plugin: lookup}]"};
    const struct config_sources sources = {.file = path, .sets = {sets, COUNT(sets)}};
    struct tenon_error err = ERROR_INIT;
    struct config *config = NULL;

    if (target_succeeds(config_load(&sources, &config, &err), &err))
        note_config(config);
    config_free(config);
}

static void check_counts(const char *name, struct sweep_counts counts)
{
    print_message("%s: %zu calls failed in turn\n", name, counts.n_points);
    assert_int_equal(counts.n_faults, 0);
    assert_true(counts.n_points > 10);
}

TEST(any_call_may_fail_while_a_configuration_is_read)
{
    static const char secret[] = "0123456789abcdef0123456789abcdef\n";
    struct path path = scratch_path("tenon.yaml");
    struct tenon_error err = ERROR_INIT;
    struct sweep_counts counts = {0};
    struct config *config;

    scratch_append("secret", secret, strlen(secret));
    scratch_append("tenon.yaml", CONFIG, strlen(CONFIG));
    assert_ok(config_load(&(struct config_sources){.file = path.text}, &config, &err));
    config_free(config);

    sweep_run("config", read_config, path.text, &counts);
    scratch_empty();
    check_counts("config", counts);
}

struct replay {
    const struct target *target;
    struct buf input;
};

static void replay(const void *context)
{
    const struct replay *what = context;

    target_run(what->target, buf_text(&what->input), what->input.len);
}

static void sweep_corpus(const char *name)
{
    const struct target *target = targets;
    const char *root = getenv("srcdir");
    struct tenon_error err = ERROR_INIT;
    struct sweep_counts counts = {0};
    char pattern[PATH_MAX];
    glob_t found;

    while (strcmp(target->name, name) != 0)
        target++;
    snprintf(pattern, sizeof pattern, "%s/tests/fuzz/corpus/%s/*", root ? root : ".", name);
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);

    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct replay what = {.target = target};

        assert_ok(file_read(found.gl_pathv[i], MAX_INPUT_BYTES, &what.input, &err));
        sweep_run(strrchr(found.gl_pathv[i], '/') + 1, replay, &what, &counts);
        buf_free(&what.input);
    }

    globfree(&found);
    check_counts(name, counts);
}

TEST(any_call_may_fail_while_a_model_or_an_adapter_is_loaded)
{
    sweep_corpus("gguf");
    sweep_corpus("safetensors");
}

TEST(any_call_may_fail_while_a_tokenizer_is_loaded_and_used)
{
    sweep_corpus("tokenizer");
}

TEST(any_call_may_fail_while_a_template_is_compiled_and_rendered)
{
    sweep_corpus("jinja");
}

static void *allocate_surely(size_t size)
{
    bool was_paused = inject_pause(true);
    void *block = malloc(size);

    inject_pause(was_paused);
    return block;
}

/* An engine ends if jansson is denied memory in a plugin, so none has to survive that. */
TEST(any_call_may_fail_while_a_grammar_is_compiled_and_followed)
{
    json_set_alloc_funcs(allocate_surely, free);
    sweep_corpus("schema");
    sweep_corpus("regex");
    sweep_corpus("gbnf");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_call_may_fail_while_a_configuration_is_read),
        cmocka_unit_test(any_call_may_fail_while_a_model_or_an_adapter_is_loaded),
        cmocka_unit_test(any_call_may_fail_while_a_tokenizer_is_loaded_and_used),
        cmocka_unit_test(any_call_may_fail_while_a_template_is_compiled_and_rendered),
        cmocka_unit_test(any_call_may_fail_while_a_grammar_is_compiled_and_followed),
    };

    shortage_prepare();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
