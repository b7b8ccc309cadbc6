/* The tests run in a scratch folder, with the file in its etc/ and HOME at its home/. */
#include "unit.h"

#include "base/array.h"
#include "base/file.h"
#include "config/config.h"

#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define FILE_NAME "etc/t.yaml"
#define MODEL "models:\n  - source: a/b\n"
#define SECRET "sk-hunter2hunter2"
#define LIST(...)                                                                                  \
    ((struct text_list){(const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__}))})

static char folder[PATH_MAX];
static struct buf example;
static struct config *config;
static struct tenon_error err = ERROR_INIT;

/* Good until the next call. */
static const char *in_folder(const char *name)
{
    static char path[2 * PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void write_bytes(const char *path, const char *bytes, size_t len)
{
    FILE *file = fopen(path, "wb");

    if (!file || fwrite(bytes, 1, len, file) != len || fclose(file) != 0)
        fail_msg("cannot write %s", path);
}

static void write_text(const char *path, const char *text)
{
    write_bytes(path, text, strlen(text));
}

static int load_sources(struct config_sources sources)
{
    config_free(config);
    return config_load(&sources, &config, &err);
}

static int load_bytes(const char *bytes, size_t len)
{
    write_bytes(FILE_NAME, bytes, len);
    return load_sources((struct config_sources){.file = FILE_NAME});
}

static int load(const char *text)
{
    return load_bytes(text, strlen(text));
}

static int load_set(const char *setting)
{
    return load_sources((struct config_sources){.model = "a/b", .sets = LIST(setting)});
}

TEST(everything_has_a_default)
{
    assert_ok(load("# nothing\n"));
    assert_int_equal(config->n_models, 0);

    assert_ok(load(MODEL));
    assert_int_equal(config->n_listen, 1);
    assert_string_equal(config->listen[0].host, "127.0.0.1");
    assert_int_equal(config->listen[0].port, 8420);
    assert_int_equal(config->log_level, TENON_LOG_INFO);
    assert_int_equal(config->log_format, LOG_TEXT);
    assert_int_equal(config->n_api_keys, 0);

    const struct model_config *model = config->models;

    assert_string_equal(model->backend, "auto");
    assert_int_equal(model->quantize, QUANTIZE_AUTO);
    assert_int_equal(model->threads + model->context + model->kv_tokens + model->step_tokens, 0);
    assert_int_equal(model->max_running, 32);
    assert_int_equal(model->queue, 256);
}

TEST(every_top_level_key_is_read)
{
    write_text("etc/app.key", "\xEF\xBB\xBF" SECRET "\r\n");
    assert_ok(load("listen: ['[::1]:0', unix:t.sock, 'localhost:65535']\n"
                   "state_dir: ~/état\n"
                   "plugin_path: [./p, /opt/p]\n"
                   "cors_origins: ['*', 'HTTP://Example.com:3000/']\n"
                   "log_level: error\n"
                   "log_format: json\n"
                   "peers: []\n"
                   "api_keys:\n"
                   "- {name: app, key_file: app.key, max_priority: normal}\n"
                   "- {key: 007, admin: yes}\n"));

    assert_int_equal(config->n_listen, 3);
    assert_string_equal(config->listen[0].host, "::1");
    assert_int_equal(config->listen[0].port, 0);
    assert_string_equal(config->listen[1].unix_path, in_folder("etc/t.sock"));
    assert_int_equal(config->listen[2].port, 65535);
    assert_string_equal(config->state_dir, in_folder("home/état"));
    assert_string_equal(config->plugin_path.items[0], in_folder("etc/p"));
    assert_string_equal(config->plugin_path.items[1], "/opt/p");
    assert_string_equal(config->cors_origins.items[1], "http://example.com:3000");
    assert_int_equal(config->log_level, TENON_LOG_ERROR);
    assert_int_equal(config->log_format, LOG_JSON);

    assert_string_equal(config->api_keys[0].key, SECRET);
    assert_int_equal(config->api_keys[0].max_priority, PRIORITY_NORMAL);
    assert_false(config->api_keys[0].admin);
    assert_string_equal(config->api_keys[1].name, "key-2");
    assert_string_equal(config->api_keys[1].key, "007");
    assert_int_equal(config->api_keys[1].max_priority, PRIORITY_CRITICAL);
    assert_true(config->api_keys[1].admin);
}

TEST(every_model_key_is_read)
{
    write_text("etc/chat.jinja", "");
    assert_ok(load(MODEL "    context: 32k\n"
                         "    name: 'no'\n"
                         "    backend: cpu\n"
                         "    quantize: Q4_0\n"
                         "    chat_template: chat.jinja\n"
                         "    threads: '3'\n"
                         "    kv_tokens: 65_536\n"
                         "    step_tokens: 128\n"
                         "    max_running: 4\n"
                         "    queue: 0\n"
                         "    drafters: []\n"
                         "    processors:\n"
                         "    adapters: []\n"));

    const struct model_config *model = config->models;

    assert_string_equal(model->name, "no");
    assert_string_equal(model->backend, "cpu");
    assert_int_equal(model->quantize, QUANTIZE_Q4_0);
    assert_string_equal(model->chat_template, in_folder("etc/chat.jinja"));
    assert_int_equal(model->threads, 3);
    assert_int_equal(model->context, 32768);
    assert_int_equal(model->kv_tokens, 65536);
    assert_int_equal(model->step_tokens, 128);
    assert_int_equal(model->max_running, 4);
    assert_int_equal(model->queue, 0);
    assert_string_equal(model->origin, FILE_NAME ":2");
    assert_string_equal(model->context_origin, FILE_NAME ":3");
}

TEST(a_source_is_a_path_if_it_looks_like_one_or_exists)
{
    static const struct {
        const char *typed;
        const char *path; /* NULL for a hub name */
        const char *name;
    } cases[] = {
        {"owner/Name-0.6B", NULL, "owner/Name-0.6B"},
        {"owner/name:q4/m.gguf", NULL, "owner/name:q4/m.gguf"},
        {"here/model", "etc/here/model", "model"},
        {"models/m.Q8_0.gguf", "etc/models/m.Q8_0.gguf", "m.Q8_0"},
        {"./owner/name/", "etc/owner/name/", "name"},
        {"~/modèle à moi.GGUF", "home/modèle à moi.GGUF", "modèle à moi"},
        {"a/b/c", "etc/a/b/c", "c"},
        {".", "etc", "etc"},
        {"here/model/..", "etc/here/model/..", "here"},
    };
    char text[256];

    assert_int_equal(mkdir("etc/here", 0700) | mkdir("etc/here/model", 0700), 0);
    for (size_t i = 0; i < COUNT(cases); i++) {
        snprintf(text, sizeof text, "models:\n- source: %s\n", cases[i].typed);
        assert_ok(load(text));
        assert_string_equal(config->models[0].source,
                            cases[i].path ? in_folder(cases[i].path) : cases[i].typed);
        assert_string_equal(config->models[0].name, cases[i].name);
    }
}

TEST(the_way_a_file_is_saved_does_not_matter)
{
    static const char *const texts[] = {
        "\xEF\xBB\xBFmodels:\r\n  - source: a/b\r\n    threads: 3\r\n",
        "models:\r  - source: a/b\r    threads: 3",
        "---\nmodels:\n- source:\ta/b \t# why\n  threads: 3\n...\n",
        "api_keys:\nmodels:\n  source: a/b\n  threads: 3\n---\n",
        "{\"models\": [{\"source\": \"a/b\", \"threads\": 3}]}",
    };
    static const unsigned short utf16[] = u"\uFEFFmodels: {source: a/b, name: é}\r\n";

    for (size_t i = 0; i < COUNT(texts); i++) {
        assert_ok(load(texts[i]));
        assert_string_equal(config->models[0].source, "a/b");
        assert_int_equal(config->models[0].threads, 3);
    }

    assert_ok(load_bytes((const char *)utf16, sizeof utf16 - sizeof utf16[0]));
    assert_string_equal(config->models[0].name, "é");
}

TEST(anchors_and_merges_share_settings)
{
    assert_ok(load("models:\n"
                   "- &small {source: a/b, threads: &n 3, context: 512}\n"
                   "- {context: 2k, <<: *small, name: long, queue: *n}\n"
                   "- c/d\n"));
    assert_int_equal(config->n_models, 3);
    assert_string_equal(config->models[1].source, "a/b");
    assert_int_equal(config->models[1].threads, 3);
    assert_int_equal(config->models[1].queue, 3);
    assert_int_equal(config->models[1].context, 2048);
    assert_int_equal(config->models[0].context, 512);
    assert_string_equal(config->models[2].source, "c/d");
}

TEST(a_mistake_gets_its_line_and_cause)
{
    static const char *const cases[][2] = {
        {"lisen: x", "t.yaml:1: unknown key 'lisen'; the nearest is 'listen'"},
        {MODEL "    context_length: 1",
         ":3: unknown key 'context_length'; the nearest is 'context'"},
        {MODEL "    Max-Running: 1", "the nearest is 'max_running'"},
        {MODEL "threads: 1", ":3: 'threads' belongs in an entry of models"},
        {MODEL "    quantize: q8", ":3: quantize is 'q8', but it must be auto, none, q8_0 or q4_0; "
                                   "the nearest is 'q8_0'"},
        {MODEL "    threads: -1", ":3: threads is '-1', but it must be a whole number from 1 to"},
        {MODEL "    context: x", "from 2 to 16777216, or auto"},
        {MODEL "    max_running: 0", ":3: max_running is '0'"},
        {MODEL "    context: 8.192", ":3: context is '8.192'"},
        {MODEL "    queue: 18446744073709551617", ":3: queue is"},
        {MODEL "    kv_tokens: 4194305k", ":3: kv_tokens is"},
        {MODEL "    threads:\n", ":3: threads has no value"},
        {MODEL "    threads: [1]", ":3: threads takes one value"},
        {MODEL "    backend: ../x", ":3: backend is '../x'"},
        {MODEL "    name: \"a\\0b\"", ":3: the text holds a NUL"},
        {MODEL "    name: “chat”", ":3: name is in curly quotes"},
        {MODEL "    name: caf\xE9\n#\n", ":3: invalid trailing UTF-8 octet; save the file as"},
        {MODEL "    chat_template: gone", "etc/gone cannot be read: No such file"},
        {MODEL "    source: c/d", ":3: duplicate key, already set at etc/t.yaml:2"},
        {MODEL "  - source: a/b", ":3: the model at etc/t.yaml:2 is already named 'a/b'"},
        {MODEL "  - name: x", ":3: this model needs a source"},
        {MODEL "---\nlisten: x", ":4: a second YAML document"},
        {MODEL "\tthreads: 1", "indent with spaces"},
        {"models:\n- source:a/b", ":2: put a space after the colon"},
        {"listen:\u00A0a:1\nlog_level: info", "the line before has a no-break space"},
        {"```yaml\n" MODEL "```", "remove the Markdown fences"},
        {"- a", ":1: expected keys and values at the top level"},
        {"state_dir: ~", "~/ is the home folder"},
        {"listen: [::1]:80", "put an IPv6 address in quotes"},
        {"listen: ::1:80", "it must be HOST:PORT"},
        {"listen: 8420", "it must be HOST:PORT"},
        {"listen: http://localhost:80", "it must be HOST:PORT"},
        {"listen: 127.0.0.256:80", "it must be HOST:PORT"},
        {"listen: localhost:65536", "the port must be"},
        {"listen: []", "listen has no address"},
        {"cors_origins: *", "in quotes"},
        {"cors_origins: example.com", "an origin, such as"},
        {"models: &a [*a]", "no anchor before it"},
        {"models: [[[[[[[[[[[[[[[[[[[[[[[[", ":1: nested more than 16 deep"},
        {"state_dir: ~ann/state", ":1: only ~/ stands for a home folder"},
        {"state_dir: $HOME/state", ":1: state_dir names an environment variable"},
        {"listen: unix:$XDG_RUNTIME_DIR/tenon.sock", ":1: listen names an environment variable"},
        {"state_dir: /srv/${USER}", ":1: state_dir names an environment variable"},
        {"api_keys:\n- key: $TENON_KEY", ":2: key names an environment variable"},
        {MODEL "    logit_dump: off", ":3: logit_dump is 'off', but it must be a path"},
        {"state_dir: None", "for a file of that name, write ./None"},
        {MODEL "    chat_template: auto", "must be a path; for none, leave it out"},
        {MODEL "    drafters: none",
         ":3: drafters is 'none', but it must be a plugin's name, or []"},
        {MODEL "    processors: [false]", "or [] for none"},
        {MODEL "    backend: off", "auto or a plugin's name"},
        {"stall_timeout_ms: 30k", ":1: stall_timeout_ms is '30k', but k means 1,024"},
        {"fleet: {transfer_mbit: 100K}", "write the number out"},
        {"fleet: {planner: {plugin: sla, hold_ms: 60k}}", "hold_ms is '60k', but k means 1,024"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        assert_fails(load(cases[i][0]), TENON_EINVAL, cases[i][1]);
    assert_fails(load(MODEL "    hang_timeout_ms: x"), TENON_EINVAL, "from 0 to 86400000");
    assert_null(strstr(err.message, "auto"));
    assert_fails(load_sources((struct config_sources){.file = "gone"}), TENON_ENOTFOUND, "gone");
}

TEST(strategies_keep_their_settings)
{
    assert_ok(load(MODEL));
    assert_int_equal(config->models->drafters.len, 1);
    assert_string_equal(config->models->drafters.items[0].plugin, "lookup");

    assert_ok(load(MODEL "    drafters: [lookup, {plugin: model, source: ./small, depth: 4}]\n"
                         "    processors: {plugin: ban, words: {a: [1, '2', x, true, ~]}}\n"));

    const struct strategy_config *drafters = config->models->drafters.items;

    assert_int_equal(config->models->drafters.len, 2);
    assert_null(drafters[0].settings[0].key);
    assert_string_equal(drafters[1].settings[0].value, in_folder("etc/small"));
    assert_string_equal(drafters[1].settings[1].key, "depth");
    assert_string_equal(drafters[1].settings[1].value, "4");
    assert_null(drafters[1].settings[2].key);
    assert_string_equal(config->models->processors.items[0].settings[0].value,
                        "{\"a\":[1,\"2\",\"x\",true,null]}");
}

TEST(a_path_for_a_plugin_starts_in_the_files_folder)
{
    assert_ok(load(MODEL "    processors: {plugin: a, word_file: w, out_dir: ~/o, words: ./w,\n"
                         "      to_file: off, in_dir: [a]}\n"
                         "    device: gpu.json\n"
                         "    backend: sim\n"
                         "  - {source: c/d, device: ~1, backend: auto, logit_dump: ./off}\n"));

    const struct setting *settings = config->models->processors.items[0].settings;

    assert_string_equal(settings[0].value, in_folder("etc/w"));
    assert_string_equal(settings[1].value, in_folder("home/o"));
    assert_string_equal(settings[2].value, "./w");
    assert_string_equal(settings[3].value, "false");
    assert_string_equal(settings[4].value, "[\"a\"]");
    assert_string_equal(config->models[0].device, in_folder("etc/gpu.json"));
    assert_string_equal(config->models[1].device, "~1");
    assert_string_equal(config->models[1].logit_dump, in_folder("etc/off"));
}

TEST(a_plugin_gets_one_spelling_of_a_flag_or_a_count_unless_it_is_quoted)
{
    static const char *const cases[][2] = {
        {"yes", "true"},
        {"True", "true"},
        {"OFF", "false"},
        {"'no'", "no"},
        {"32k", "32768"},
        {"1_000", "1000"},
        {"'32k'", "32k"},
        {"007", "007"},
        {"1", "1"},
        {"0.5", "0.5"},
        {"2kg", "2kg"},
        {"echo $A", "echo $A"},
        {"[No, 'No', 2K]", "[false,\"No\",2048]"},
    };
    char text[256];

    for (size_t i = 0; i < COUNT(cases); i++) {
        snprintf(text, sizeof text, MODEL "    drafters:\n    - plugin: a\n      x: %s",
                 cases[i][0]);
        assert_ok(load(text));
        assert_string_equal(config->models->drafters.items[0].settings[0].value, cases[i][1]);
    }
}

TEST(a_dollar_that_names_no_variable_is_text)
{
    assert_ok(load("api_keys: [{key: $2b$12$abc}, {key: $Ab3-x}]\nstate_dir: ./~$x"));
    assert_string_equal(config->api_keys[0].key, "$2b$12$abc");
    assert_string_equal(config->api_keys[1].key, "$Ab3-x");
    assert_string_equal(config->state_dir, in_folder("etc/~$x"));
}

static void append_items(struct buf *text, const char *before, const char *after, size_t n_items)
{
    for (size_t i = 0; i < n_items; i++)
        buf_printf(text, "%s%zu%s", before, i, after);
}

TEST(a_file_past_a_limit_is_told_the_limit)
{
    static const struct {
        const char *start;
        const char *before, *after; /* each item's number */
        size_t n_items;
        const char *words;
    } cases[] = {
        {"", "# comment ", "\n", 80000, "1048576"},
        {"models:\n", "- ", "\n", 50000, "more than 50000 values"},
        {"models:\n", "- ", "\n", 1025, ":2: models has more than 1024 items"},
        {"models:\n", "- &a", " x\n", 257, ":258: more than 256 anchors"},
        {"", "k", ": x\n", 65, "more than 64 keys"},
        {"state_dir: ", "", "", 1400, ":1: state_dir is longer than 4096 bytes"},
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct buf text = {0};

        buf_append_text(&text, cases[i].start);
        append_items(&text, cases[i].before, cases[i].after, cases[i].n_items);
        assert_int_not_equal(load(buf_text(&text)), TENON_OK);
        if (!strstr(err.message, cases[i].words))
            fail_msg("%s", err.message);
        buf_free(&text);
    }
}

TEST(aliases_cannot_make_a_short_file_take_gigabytes)
{
    struct buf text = {0};

    buf_printf(&text, "models:\n- &m\n  source: a/b\n  stages:\n  - &s a%04000d:1\n", 0);
    append_items(&text, "  - *s # ", "\n", 1000);
    append_items(&text, "- *m # ", "\n", 1000);
    assert_fails(load(buf_text(&text)), TENON_EINVAL, "at stages, the settings pass 64 MiB");

    buf_truncate(&text, 0);
    buf_append_text(&text, MODEL "    drafters:\n    - plugin: a\n      k: &a [x]\n");
    append_items(&text, "      k", ": &a [*a, *a, *a]\n", 20);
    assert_fails(load(buf_text(&text)), TENON_EINVAL, "is over 1 MiB");
    buf_free(&text);
}

TEST(peers_become_urls)
{
    assert_fails(load("peers: a:1"), TENON_EINVAL, "needs cluster_secret_file");
    write_text("etc/cluster", "0123456789abcdef\n");
    assert_ok(load("cluster_secret_file: cluster\npeers: [A.example:1, 'HTTPS://[::1]:8420/']"));
    assert_string_equal(config->peers.items[0], "http://a.example:1");
    assert_string_equal(config->peers.items[1], "https://[::1]:8420");
}

TEST(bad_strategies_adapters_and_peers_are_refused)
{
    static const char *const cases[][2] = {
        {"peers: [a]", ":1: peers is 'a', but it must be HOST:PORT"},
        {"peers: ['http://a:1/b']", "it must be HOST:PORT"},
        {"cluster_secret_file: f", "cannot be read"},
        {MODEL "    drafters:\n    - depth: 4", ":4: this entry of drafters needs `plugin: NAME`"},
        {MODEL "    drafters: [a, b, c, d, e]", "may have only 4"},
        {MODEL "    processors: [{plugin: ../x}]", "a plugin's name"},
        {MODEL "    processors: [{plugin: x, depth: }]", "depth has no value"},
        {MODEL "    adapters: {name: x}", "needs a name and a source"},
        {MODEL "    aliases: x\n    adapters: {name: x, source: .}", "already named 'x'"},
        {MODEL "    adapters: {name: x, source: mistyped}", "mistyped cannot be read"},
    };

    for (size_t i = 0; i < COUNT(cases); i++)
        assert_fails(load(cases[i][0]), TENON_EINVAL, cases[i][1]);
}

TEST(no_message_shows_a_key)
{
    static const char *const cases[][2] = {
        {"api_keys: [" SECRET "]", "such as `key: SECRET`"},
        {"api_keys: [{name: a, " SECRET "}]", "unknown key in api_keys"},
        {"api_keys: [{key:" SECRET "}]", "space after the colon"},
        {"api_keys: [{kye: " SECRET "}]", "'kye'; the nearest is 'key'"},
        {"api_keys: [{key_file: " SECRET "}]", "cannot be read"},
        {"api_keys: [{key: a, admin: " SECRET "}]", "true or false"},
        {"api_keys: [{key: " SECRET " b}]", "one word"},
        {"api_keys: [{key: *" SECRET "}]", "in quotes"},
        {"api_keys:\n- key: !" SECRET, "in quotes"},
        {"api_keys: [{key: '" SECRET, "not valid YAML"},
        {"api_keys: [{key: " SECRET "}, {key: " SECRET "}]", "the same key"},
        {"api_keys: [{key: " SECRET ", key_file: one.key}]", "not both"},
        {"api_keys: [{key_file: empty.key}]", "the file is empty"},
        {"api_keys: [{name: " SECRET "}]", "needs key or key_file"},
        {"api_keys: [{key: ''}]", "key has no value"},
        {"api_key: " SECRET, "the nearest is 'api_keys'"},
    };

    write_text("etc/one.key", SECRET);
    write_text("etc/empty.key", "\n");
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_fails(load(cases[i][0]), TENON_EINVAL, cases[i][1]);
        assert_null(strstr(err.message, "hunter2"));
    }
}

TEST(the_command_line_overrides_the_file)
{
    struct config_sources sources = {
        .file = FILE_NAME,
        .listen = LIST("unix:t.sock", "[::]:1"),
        .sets = LIST("queue=1", "queue=2", "state_dir=a #b=c", "cors_origins=[http://a, '*']"),
    };

    write_text(FILE_NAME, "log_level: debug\nlisten: a:1\n" MODEL "  - {source: c/d, queue: 9}\n");
    assert_ok(load_sources(sources));
    assert_int_equal(config->n_listen, 2);
    assert_string_equal(config->listen[0].unix_path, in_folder("t.sock"));
    assert_string_equal(config->state_dir, in_folder("a #b=c"));
    assert_int_equal(config->cors_origins.len, 2);
    assert_int_equal(config->models[0].queue, 2);
    assert_int_equal(config->models[1].queue, 2);

    sources.model = "m.gguf";
    assert_ok(load_sources(sources));
    assert_int_equal(config->log_level, TENON_LOG_DEBUG);
    assert_int_equal(config->n_models, 1);
    assert_string_equal(config->models[0].source, in_folder("m.gguf"));
    assert_int_equal(config->models[0].queue, 2);

    assert_ok(load_set("listen=[::1]:80"));
    assert_string_equal(config->listen[0].host, "::1");
    assert_ok(load_set("plugin_path="));
    assert_int_equal(config->plugin_path.len, 0);
}

TEST(a_bad_setting_on_the_command_line_is_named)
{
    assert_fails(load_set("thread=2"), TENON_EINVAL,
                 "the command line: unknown key 'thread'; the nearest is 'threads'");
    assert_fails(load_set("threads=many"), TENON_EINVAL, "the command line: threads is 'many'");
    assert_fails(load_set("threads="), TENON_EINVAL, "threads has no value");
    assert_fails(load_set("threads"), TENON_EINVAL, "KEY=VALUE");
    assert_fails(load_sources((struct config_sources){.sets = LIST("threads=2")}), TENON_EINVAL,
                 "there is none");
}

/* As it is, and with every commented setting turned on. */
TEST(the_example_file_loads)
{
    struct buf text = {0};

    assert_ok(load(buf_text(&example)));
    assert_string_equal(config->models[0].name, "chat");

    for (const char *line = buf_text(&example); *line;) {
        size_t len = strcspn(line, "\n") + 1;
        size_t indent = strspn(line, " ");
        size_t name_at = strspn(line, " #-");
        size_t name_len = strspn(line + name_at, "abcdefghijklmnopqrstuvwxyz_");
        size_t skipped = line[indent] == '#' && line[name_at + name_len] == ':' ? 2 : 0;

        buf_append(&text, line, indent);
        buf_append(&text, line + indent + skipped, len - indent - skipped);
        line += len;
    }

    write_text("etc/app.key", SECRET);
    write_text("etc/cluster.key", SECRET);
    write_text("etc/chat.jinja", "");
    assert_int_equal(mkdir("etc/adapters", 0700) | mkdir("etc/adapters/sql", 0700), 0);
    assert_ok(load(buf_text(&text)));
    assert_int_equal(config->api_keys[0].max_priority, PRIORITY_NORMAL);
    assert_non_null(config->models[0].chat_template);
    buf_free(&text);
}

TEST(a_damaged_file_loads_or_is_refused_with_a_line)
{
    static const char bytes[] = " \t\n:-[]{},&*<!'\"#|>?~k0\xC3";
    unsigned seed = 1;

    for (int i = 0; i < 3000; i++) {
        char text[] = "listen: [a:1, unix:s]\napi_keys: [{key: k, admin: on}]\nmodels:\n"
                      "- &a {source: a/b, context: 8k}\n- <<: [*a]\n  name: ~/b\n";

        for (int j = 0; j <= i % 3; j++) {
            size_t at = (size_t)rand_r(&seed) % (sizeof text - 1);

            text[at] = bytes[(size_t)rand_r(&seed) % (sizeof bytes - 1)];
        }
        if (load(text) != TENON_OK && strncmp(err.message, FILE_NAME ":", sizeof FILE_NAME) != 0)
            fail_msg("%s", err.message);
    }
}

static int set_up(void **state)
{
    const char *sources = getenv("srcdir");
    char *path = file_join(sources ? sources : ".", "etc/tenon.yaml");
    char scratch[] = "/tmp/tenon-test-XXXXXX";

    (void)state;
    assert_ok(file_read(path, 1 << 20, &example, &err));
    free(path);

    return !mkdtemp(scratch) || chdir(scratch) != 0 || !getcwd(folder, sizeof folder) ||
           mkdir("etc", 0700) != 0 || setenv("HOME", in_folder("home"), 1) != 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static int tear_down(void **state)
{
    (void)state;
    config_free(config);
    buf_free(&example);
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everything_has_a_default),
        cmocka_unit_test(every_top_level_key_is_read),
        cmocka_unit_test(every_model_key_is_read),
        cmocka_unit_test(a_source_is_a_path_if_it_looks_like_one_or_exists),
        cmocka_unit_test(the_way_a_file_is_saved_does_not_matter),
        cmocka_unit_test(anchors_and_merges_share_settings),
        cmocka_unit_test(a_mistake_gets_its_line_and_cause),
        cmocka_unit_test(strategies_keep_their_settings),
        cmocka_unit_test(a_path_for_a_plugin_starts_in_the_files_folder),
        cmocka_unit_test(a_plugin_gets_one_spelling_of_a_flag_or_a_count_unless_it_is_quoted),
        cmocka_unit_test(a_dollar_that_names_no_variable_is_text),
        cmocka_unit_test(a_file_past_a_limit_is_told_the_limit),
        cmocka_unit_test(aliases_cannot_make_a_short_file_take_gigabytes),
        cmocka_unit_test(peers_become_urls),
        cmocka_unit_test(bad_strategies_adapters_and_peers_are_refused),
        cmocka_unit_test(no_message_shows_a_key),
        cmocka_unit_test(the_command_line_overrides_the_file),
        cmocka_unit_test(a_bad_setting_on_the_command_line_is_named),
        cmocka_unit_test(the_example_file_loads),
        cmocka_unit_test(a_damaged_file_loads_or_is_refused_with_a_line),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
