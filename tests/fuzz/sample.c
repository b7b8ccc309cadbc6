#include "sample.h"

#include "scratch.h"

static const struct {
    const char *text;
    bool is_special;
} markers[] = {
    {"<|im_start|>", true},   {"<|im_end|>", true},     {"<think>", false},
    {"</think>", false},      {"<tool_call>", false},   {"</tool_call>", false},
    {"[TOOL_CALLS]", true},   {"[ARGS]", true},         {"<|fim_prefix|>", true},
    {"<|fim_middle|>", true}, {"<|fim_suffix|>", true},
};

void sample_write_tokenizer(void)
{
    struct buf json = {0};

    buf_append_text(&json, "{\"model\": {\"type\": \"BPE\", \"byte_fallback\": true, "
                           "\"merges\": [], \"vocab\": {");
    for (unsigned byte = 0; byte < 256; byte++)
        buf_printf(&json, "%s\"<0x%02X>\": %u", byte > 0 ? ", " : "", byte, byte);

    buf_append_text(&json, "}}, \"added_tokens\": [");
    for (size_t i = 0; i < COUNT(markers); i++)
        buf_printf(&json, "%s{\"id\": %zu, \"content\": \"%s\", \"special\": %s}",
                   i > 0 ? ", " : "", 256 + i, markers[i].text,
                   markers[i].is_special ? "true" : "false");
    buf_append_text(&json, "]}");

    scratch_append("tokenizer.json", json.data, json.len);
    buf_free(&json);
}

const struct tokenizer *sample_tokenizer(void)
{
    static struct tokenizer *tokenizer;
    struct tenon_error err = ERROR_INIT;

    if (!tokenizer) {
        sample_write_tokenizer();
        ASSERT(tokenizer_open(scratch_folder(), &tokenizer, &err) == TENON_OK);
        scratch_empty();
    }
    return tokenizer;
}
