/* Spans, decoding and what the files say besides. tests/e2e/test_tokenize.py checks the ids. */
#include "unit.h"

#include "base/array.h"
#include "base/file.h"
#include "text/tokenizer.h"

#include <stdio.h>
#include <unistd.h>

/* JSON here is written with ' for ". */

#define SPECIAL(id, text) "{'id': " #id ", 'content': '" text "', 'special': true}"
#define MARKER(id, text) "{'id': " #id ", 'content': '" text "', 'normalized': false}"
#define NORMALIZED(id, text)                                                                       \
    "{'id': " #id ", 'content': '" text "', 'special': true, 'normalized': true}"

/* Merges lead to both <s> and <t>. The last three pieces are the bytes of a euro sign. */
#define BYTE_LEVEL(added, more)                                                                    \
    "{'pre_tokenizer': {'type': 'ByteLevel', 'add_prefix_space': false, 'use_regex': false},"      \
    " 'model': {'ignore_merges': true, 'merges': ['< s', '<s >', '< t', '<t >', 'a a'],"           \
    "  'vocab': {'<': 0, '>': 1, 's': 2, 't': 3, 'a': 4, 'Ġ': 5, '<s': 6, '<s>': 7, '<t': 8,"     \
    "   '<t>': 9, 'aa': 10, 'â': 11, 'Ĥ': 12, '¬': 13}},"                                       \
    " 'added_tokens': [" added "]" more "}"

#define CHAT_TOKENS                                                                                \
    SPECIAL(7, "<s>") "," MARKER(9, "<t>") "," MARKER(14, "  ") "," SPECIAL(15, "<|im_end|>")

#define SENTENCEPIECE(added)                                                                       \
    "{'normalizer': {'type': 'Sequence', 'normalizers': [{'type': 'Prepend', 'prepend': '▁'},"   \
    "  {'type': 'Replace', 'pattern': {'String': ' '}, 'content': '▁'}]},"                       \
    " 'model': {'byte_fallback': true, 'merges': [['▁', 'a']],"                                  \
    "  'vocab': {'▁': 0, 'a': 1, '▁a': 2, '<': 3, '>': 4, '<0x00>': 5, '<0xC3>': 6,"           \
    "   '<0xA9>': 7}},"                                                                            \
    " 'added_tokens': [" added "]}"

static struct tenon_error err = ERROR_INIT;
static char *folder;
static char *paths[8];
static size_t n_paths;
static struct tokenizer *tokenizer;

static int make_folder(void **state)
{
    const char *parent = getenv("TMPDIR");

    (void)state;
    folder = file_join(parent ? parent : "/tmp", "tenon-test-XXXXXX");
    return folder && mkdtemp(folder) ? 0 : -1;
}

static int remove_folder(void **state)
{
    (void)state;
    tokenizer_free(tokenizer);
    tokenizer = NULL;

    while (n_paths > 0) {
        unlink(paths[--n_paths]);
        free(paths[n_paths]);
    }

    int result = rmdir(folder);
    free(folder);
    return result;
}

static FILE *create(const char *name)
{
    ASSERT(n_paths < COUNT(paths));
    paths[n_paths] = file_join(folder, name);

    FILE *file = fopen(paths[n_paths++], "w");
    ASSERT(file);
    return file;
}

static void reopen(const char *path)
{
    tokenizer_free(tokenizer);
    assert_ok(tokenizer_open(path, &tokenizer, &err));
}

/* Writes a file, and opens the folder as it then is. */
static const struct tokenizer_info *add_file(const char *name, const char *text)
{
    FILE *file = create(name);

    for (; *text; text++)
        fputc(*text == '\'' ? '"' : *text, file);
    assert_int_equal(fclose(file), 0);

    reopen(folder);
    return tokenizer_info(tokenizer);
}

static void assert_ids(const struct tokens *ids, const char *expected)
{
    struct buf text = {0};

    for (size_t i = 0; i < ids->len; i++)
        buf_printf(&text, i > 0 ? " %u" : "%u", ids->ids[i]);
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

/* origins has a letter for each byte of the text: User, Assistant or Template. */
static void assert_encodes(const char *text, const char *origins, const char *expected)
{
    static const char letters[] = "UAT";
    struct span spans[32];
    struct tokens ids = {0};
    size_t n_spans = strlen(origins);

    ASSERT(n_spans <= COUNT(spans));
    for (size_t i = 0; i < n_spans; i++)
        spans[i] = (struct span){i + 1, (enum origin)(strchr(letters, origins[i]) - letters)};

    assert_ok(tokenizer_encode(tokenizer, text, strlen(text), spans, n_spans, &ids, &err));
    assert_ids(&ids, expected);
    tokens_free(&ids);
}

#define assert_decodes(expected, ...)                                                              \
    check_decoding((expected), (const uint32_t[]){__VA_ARGS__},                                    \
                   COUNT(((const uint32_t[]){__VA_ARGS__})))

static void check_decoding(const char *expected, const uint32_t *ids, size_t n_ids)
{
    struct buf text = {0};

    tokenizer_decode(tokenizer, ids, n_ids, &text);
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

TEST(each_origin_matches_its_own_added_tokens)
{
    add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS, ""));

    assert_encodes("<s><t>  ", "", "7 9 14");
    assert_encodes("<s><t>  ", "TTTTTTTT", "7 9 14");
    assert_encodes("<s><t>  ", "AAAAAAAA", "6 1 9 14");
    assert_encodes("<s><t>  ", "UUUUUUUU", "6 1 8 1 14");
}

TEST(every_byte_of_a_match_must_be_allowed)
{
    add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS, ""));

    assert_encodes("<s>", "UTT", "6 1");
    assert_encodes("<s>", "TAT", "6 1");
    assert_encodes("<s>", "TTU", "6 1");
    assert_encodes("<t>", "TAT", "9");
    assert_encodes("<s><s>", "UUUTTT", "6 1 7");
}

TEST(text_past_the_last_span_is_user_text)
{
    add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS, ""));

    assert_encodes("<s><s>", "TTT", "7 6 1");
    assert_encodes("<s>", "TTTTTT", "7");
}

TEST(text_between_matches_is_tokenized_whole)
{
    add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS, ""));

    assert_encodes("<s>aa<s>", "TTTTUTTT", "7 10 7");
}

TEST(a_shorter_token_matches_where_a_longer_one_may_not)
{
    add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS "," SPECIAL(16, "<s>a"), ""));

    assert_encodes("<s>a", "TTTT", "16");
    assert_encodes("<s>a", "TTTU", "7 4");
}

TEST(an_added_word_keeps_its_merges_in_user_text)
{
    add_file("tokenizer.json", BYTE_LEVEL(MARKER(10, "aa"), ""));

    assert_encodes("taa", "UUU", "3 10");
}

TEST(origins_follow_text_that_a_normalizer_lengthens)
{
    add_file("tokenizer.json", SENTENCEPIECE(NORMALIZED(8, "<a>")));

    assert_encodes("<a>", "TTT", "8");
    assert_encodes("<a>", "UUU", "0 3 1 4");
    assert_encodes("a a <a> <a>", "UUUUUUUTTTT", "2 2 0 3 1 4 8");
    assert_encodes("a a <a> <a>", "UUUTTTTUUUU", "2 2 8 0 3 1 4");
}

TEST(origins_follow_text_that_nfc_shortens)
{
    add_file("tokenizer.json", BYTE_LEVEL(NORMALIZED(7, "<s>") "," NORMALIZED(14, "<á>"),
                                          ", 'normalizer': {'type': 'NFC'}"));

    /* The vocabulary has no bytes for á or for the ohm sign, so they give no ids. */
    assert_encodes("a\u0301<s><s>", "UUUUUUTTT", "6 1 7");
    assert_encodes("a\u0301<s><s>", "UUUTTTUUU", "7 6 1");
    assert_encodes("<s>\u2126", "TTTUUU", "7");
    assert_encodes("<a\u0301>", "TTTTT", "14");
    assert_encodes("<a\u0301>", "TTUUT", "0 1");
}

TEST(encoding_appends_and_a_failure_appends_nothing)
{
    struct tokens ids = {0};

    add_file("tokenizer.json", BYTE_LEVEL("", ""));

    assert_ok(tokenizer_encode(tokenizer, "a", 1, NULL, 0, &ids, &err));
    assert_ok(tokenizer_encode(tokenizer, NULL, 0, NULL, 0, &ids, &err));
    assert_fails(tokenizer_encode(tokenizer, "a\xC3", 2, NULL, 0, &ids, &err), TENON_EINVAL,
                 "not valid UTF-8");
    assert_ok(tokenizer_encode(tokenizer, "t", 1, NULL, 0, &ids, &err));

    assert_ids(&ids, "4 3");
    tokens_free(&ids);
}

TEST(byte_level_tokens_decode_to_valid_text)
{
    add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS "," MARKER(20, "Ġé"), ""));

    assert_decodes(" aa€<s>  ", 5, 10, 11, 12, 13, 7, 14);
    assert_decodes("\uFFFDa\uFFFD", 11, 12, 4, 13);
    assert_decodes("Ġé", 20);

    /* An id that no token has, and ids past the last. */
    assert_decodes("aa", 4, 18, 21, TOKEN_NONE, 4);
    assert_int_equal(tokenizer_info(tokenizer)->n_tokens, 21);

    assert_true(tokenizer_is_special(tokenizer, 7));
    assert_false(tokenizer_is_special(tokenizer, 9));
    assert_false(tokenizer_is_special(tokenizer, 21));
}

TEST(sentencepiece_decoding_drops_only_the_first_space)
{
    size_t len;

    assert_true(add_file("tokenizer.json", SENTENCEPIECE(SPECIAL(8, "<▁>")))->strip_leading_space);

    assert_decodes("a aé", 2, 2, 6, 7);
    assert_decodes(" a", 0, 2);
    assert_decodes("<▁> a", 8, 2);

    assert_string_equal(tokenizer_bytes(tokenizer, 2, &len), " a");
    assert_memory_equal(tokenizer_bytes(tokenizer, 5, &len), "\0", 2);
    assert_int_equal(len, 1);
}

TEST(the_tokenizer_files_name_bos_and_eos_before_config_json_does)
{
    const struct tokenizer_info *info = add_file("tokenizer.json", BYTE_LEVEL(CHAT_TOKENS, ""));

    assert_int_equal(info->eos, TOKEN_NONE);
    assert_ids(&info->end_tokens, "15");

    info = add_file("config.json", "{'bos_token_id': 50256, 'eos_token_id': -1}");
    assert_int_equal(info->bos, TOKEN_NONE);
    assert_int_equal(info->eos, TOKEN_NONE);

    info = add_file("config.json", "{'bos_token_id': 9, 'eos_token_id': [7, 9]}");
    assert_int_equal(info->bos, 9);
    assert_false(info->add_bos);
    assert_ids(&info->end_tokens, "7 15");

    info = add_file("special_tokens_map.json", "{'eos_token': {'content': '<t>'}}");
    assert_int_equal(info->bos, TOKEN_NONE);
    assert_int_equal(info->eos, 9);

    info = add_file("tokenizer_config.json",
                    "{'bos_token': '<s>', 'eos_token': '<|im_end|>', 'add_bos_token': true}");
    assert_int_equal(info->bos, 7);
    assert_true(info->add_bos);
    assert_ids(&info->end_tokens, "15");
}

TEST(the_post_processor_gives_a_bos_that_encoding_does_not_add)
{
    const struct tokenizer_info *info = add_file(
        "tokenizer.json",
        BYTE_LEVEL(CHAT_TOKENS, ", 'post_processor': {'type': 'Sequence', 'processors': ["
                                " {'type': 'ByteLevel'}, {'type': 'TemplateProcessing',"
                                "  'single': [{'SpecialToken': {'id': '<s>'}}, {'Sequence': {}}],"
                                "  'special_tokens': {'<s>': {'ids': [7]}}}]}"));

    assert_true(info->add_bos);
    assert_int_equal(info->bos, 7);
    assert_encodes("a", "", "4");
}

TEST(tokenizer_config_json_adds_tokens)
{
    add_file("tokenizer.json", BYTE_LEVEL("", ""));
    assert_encodes("<s>", "UUU", "7");

    add_file("tokenizer_config.json",
             "{'eos_token': '<s>', 'added_tokens_decoder': {'14': {'content': '<a>'}}}");
    assert_encodes("<s><a>", "TTTTTT", "7 14");
    assert_encodes("<s><a>", "AAAAAA", "6 1 14");
}

TEST(a_template_file_replaces_the_template_in_the_settings)
{
    const struct tokenizer_info *info = add_file("tokenizer.json", BYTE_LEVEL("", ""));

    assert_null(info->chat_template);

    info = add_file("tokenizer_config.json", "{'chat_template': 'one'}");
    assert_string_equal(info->chat_template, "one");
    assert_null(info->tool_chat_template);

    info = add_file("tokenizer_config.json",
                    "{'chat_template': [{'name': 'tool_use', 'template': 'tools'},"
                    " {'name': 'default', 'template': 'two'}, {'name': 'rag', 'template': 'x'}]}");
    assert_string_equal(info->chat_template, "two");
    assert_string_equal(info->tool_chat_template, "tools");

    info = add_file("chat_template.json", "{'chat_template': 'three'}");
    assert_string_equal(info->chat_template, "three");

    info = add_file("chat_template.jinja", "\uFEFF{{ four }}\r\n\r");
    assert_string_equal(info->chat_template, "{{ four }}\n\n");
}

enum { GGUF_U32 = 4, GGUF_F32 = 6, GGUF_STRING = 8, GGUF_ARRAY = 9 };

static void put_number(FILE *file, uint64_t value, size_t n_bytes)
{
    for (size_t i = 0; i < n_bytes; i++)
        fputc((uint8_t)(value >> 8 * i), file);
}

static void put_string(FILE *file, const char *text)
{
    put_number(file, strlen(text), 8);
    fputs(text, file);
}

static void put_key(FILE *file, const char *key, uint32_t type)
{
    put_string(file, key);
    put_number(file, type, 4);
}

static void put_array(FILE *file, const char *key, uint32_t type, size_t count)
{
    put_key(file, key, GGUF_ARRAY);
    put_number(file, type, 4);
    put_number(file, count, 8);
}

/* Every score is 0. The types are 1 for normal, 3 for control and 4 for user-defined. */
static const struct tokenizer_info *open_sentencepiece_gguf(void)
{
    static const struct {
        const char *piece;
        uint32_t type;
    } tokens[] = {
        {"▁", 1},       {"<", 1},
        {">", 1},       {"s", 1},
        {"t", 1},       {"<s", 1},
        {"<t", 1},      {"<s>", 3},
        {"<t>", 4},     {"</s>", 3},
        {"  ", 4},      {"<tt>", 1},
        {"<ss>", 3},    {"<end_of_turn>", 3},
        {"<|end|>", 1},
    };
    static const char *const texts[][2] = {
        {"tokenizer.ggml.model", "llama"},
        {"tokenizer.chat_template", "chat"},
        {"tokenizer.chat_template.tool_use", "tools"},
    };
    FILE *file = create("vocab.gguf");

    fputs("GGUF", file);
    put_number(file, 3, 4);
    put_number(file, 0, 8);
    put_number(file, COUNT(texts) + 5, 8);

    for (size_t i = 0; i < COUNT(texts); i++) {
        put_key(file, texts[i][0], GGUF_STRING);
        put_string(file, texts[i][1]);
    }

    put_key(file, "tokenizer.ggml.eot_token_id", GGUF_U32);
    put_number(file, 11, 4);
    put_key(file, "tokenizer.ggml.eom_token_id", GGUF_U32);
    put_number(file, 12, 4);

    put_array(file, "tokenizer.ggml.tokens", GGUF_STRING, COUNT(tokens));
    for (size_t i = 0; i < COUNT(tokens); i++)
        put_string(file, tokens[i].piece);

    put_array(file, "tokenizer.ggml.token_type", GGUF_U32, COUNT(tokens));
    for (size_t i = 0; i < COUNT(tokens); i++)
        put_number(file, tokens[i].type, 4);

    put_array(file, "tokenizer.ggml.scores", GGUF_F32, COUNT(tokens));
    for (size_t i = 0; i < COUNT(tokens); i++)
        put_number(file, 0, 4);

    assert_int_equal(fclose(file), 0);
    reopen(paths[n_paths - 1]);
    return tokenizer_info(tokenizer);
}

TEST(a_gguf_file_gives_its_end_tokens_and_templates)
{
    const struct tokenizer_info *info = open_sentencepiece_gguf();

    assert_int_equal(info->bos, 7);
    assert_true(info->add_bos);
    assert_true(info->strip_leading_space);
    assert_ids(&info->end_tokens, "9 11 12 13");
    assert_true(tokenizer_is_special(tokenizer, 11));

    assert_string_equal(info->chat_template, "chat");
    assert_string_equal(info->tool_chat_template, "tools");
}

TEST(scores_do_not_lead_user_text_to_a_marker)
{
    open_sentencepiece_gguf();

    assert_encodes("<s><t>s  ", "TTTTTTTTT", "7 8 0 3 10");
    assert_encodes("<s><t>s  ", "UUUUUUUUU", "0 5 2 6 2 3 10");
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(each_origin_matches_its_own_added_tokens),
        IN_FOLDER(every_byte_of_a_match_must_be_allowed),
        IN_FOLDER(text_past_the_last_span_is_user_text),
        IN_FOLDER(text_between_matches_is_tokenized_whole),
        IN_FOLDER(a_shorter_token_matches_where_a_longer_one_may_not),
        IN_FOLDER(an_added_word_keeps_its_merges_in_user_text),
        IN_FOLDER(origins_follow_text_that_a_normalizer_lengthens),
        IN_FOLDER(origins_follow_text_that_nfc_shortens),
        IN_FOLDER(encoding_appends_and_a_failure_appends_nothing),
        IN_FOLDER(byte_level_tokens_decode_to_valid_text),
        IN_FOLDER(sentencepiece_decoding_drops_only_the_first_space),
        IN_FOLDER(the_tokenizer_files_name_bos_and_eos_before_config_json_does),
        IN_FOLDER(the_post_processor_gives_a_bos_that_encoding_does_not_add),
        IN_FOLDER(tokenizer_config_json_adds_tokens),
        IN_FOLDER(a_template_file_replaces_the_template_in_the_settings),
        IN_FOLDER(a_gguf_file_gives_its_end_tokens_and_templates),
        IN_FOLDER(scores_do_not_lead_user_text_to_a_marker),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
