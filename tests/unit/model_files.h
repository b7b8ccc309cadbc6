/* model_files.h: a one-layer GPT-2 and Llama, written to a scratch folder for the model tests. */
#ifndef TESTS_MODEL_FILES_H
#define TESTS_MODEL_FILES_H

#include "unit.h"

#include "base/array.h"
#include "base/buf.h"
#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

enum { WIDTH = 32, N_VOCAB = 8, PATH_BYTES = 256 };

struct shape {
    const char *name;
    uint32_t n_rows; /* 0 for a vector */
    uint32_t n_columns;
};

static const struct shape LLAMA_SHAPES[] = {
    {"token_embd.weight", N_VOCAB, WIDTH}, {"rope_freqs.weight", 0, WIDTH / 4},
    {"blk.0.attn_norm.weight", 0, WIDTH},  {"blk.0.attn_q.weight", WIDTH, WIDTH},
    {"blk.0.attn_k.weight", WIDTH, WIDTH}, {"blk.0.attn_v.weight", WIDTH, WIDTH},
    {"blk.0.attn_v.bias", 0, WIDTH},       {"blk.0.attn_output.weight", WIDTH, WIDTH},
    {"blk.0.ffn_norm.weight", 0, WIDTH},   {"blk.0.ffn_gate.weight", 40, WIDTH},
    {"blk.0.ffn_up.weight", 40, WIDTH},    {"blk.0.ffn_down.weight", WIDTH, 40},
    {"output_norm.weight", 0, WIDTH},
};

static const struct shape GPT2_SHAPES[] = {
    {"wte.weight", N_VOCAB, WIDTH},
    {"wpe.weight", 16, WIDTH},
    {"h.0.ln_1.weight", 0, WIDTH},
    {"h.0.ln_1.bias", 0, WIDTH},
    {"h.0.attn.c_attn.weight", WIDTH, 3 * WIDTH},
    {"h.0.attn.c_attn.bias", 0, 3 * WIDTH},
    {"h.0.attn.c_proj.weight", WIDTH, WIDTH},
    {"h.0.attn.c_proj.bias", 0, WIDTH},
    {"h.0.ln_2.weight", 0, WIDTH},
    {"h.0.ln_2.bias", 0, WIDTH},
    {"h.0.mlp.c_fc.weight", WIDTH, 4 * WIDTH},
    {"h.0.mlp.c_fc.bias", 0, 4 * WIDTH},
    {"h.0.mlp.c_proj.weight", 4 * WIDTH, WIDTH},
    {"h.0.mlp.c_proj.bias", 0, WIDTH},
    {"ln_f.weight", 0, WIDTH},
    {"ln_f.bias", 0, WIDTH},
    {"lm_head.weight", N_VOCAB, WIDTH},
};

static const char GPT2_CONFIG[] =
    "{\"model_type\":\"gpt2\",\"n_embd\":32,\"n_head\":2,\"n_layer\":1,"
    "\"n_positions\":16,\"vocab_size\":8,\"eos_token_id\":[7,50256]}";

static struct {
    char folder[PATH_BYTES / 2];
    char gguf[PATH_BYTES];
    char safetensors[PATH_BYTES];
    char config[PATH_BYTES];
    char generation_config[PATH_BYTES];
} paths;

static void write_file(const char *path, const void *bytes, size_t len)
{
    struct tenon_error err = ERROR_INIT;

    unlink(path); /* some file systems flush a file that is truncated and written again */
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    assert_ok(file_write_fd(fd, path, bytes, len, &err));
    close(fd);
}

/* Element i of every tensor is i + 1. */
static void append_values(struct buf *data, const struct shape *shape)
{
    for (uint32_t i = 0; i < (shape->n_rows ? shape->n_rows : 1) * shape->n_columns; i++)
        buf_append(data, &(float){(float)i + 1}, sizeof(float));
}

static void append_u32(struct buf *out, uint32_t value)
{
    buf_append(out, &value, sizeof value);
}

static void append_u64(struct buf *out, uint64_t value)
{
    buf_append(out, &value, sizeof value);
}

static void append_string(struct buf *out, const char *text)
{
    append_u64(out, strlen(text));
    buf_append_text(out, text);
}

static void append_gguf_keys(struct buf *out)
{
    enum { TYPE_U32 = 4, TYPE_STRING = 8, TYPE_ARRAY = 9 };
    static const struct {
        const char *key;
        uint32_t value;
    } numbers[] = {
        {"general.alignment", 32},         {"general.sampling.top_k", 20},
        {"llama.block_count", 1},          {"llama.context_length", 16},
        {"llama.embedding_length", WIDTH}, {"llama.feed_forward_length", 40},
        {"llama.attention.head_count", 2}, {"llama.attention.sliding_window", 4},
        {"llama.rope.scaling.factor", 2},  {"tokenizer.ggml.eos_token_id", 7},
    };

    append_u64(out, COUNT(numbers) + 3);
    for (size_t i = 0; i < COUNT(numbers); i++) {
        append_string(out, numbers[i].key);
        append_u32(out, TYPE_U32);
        append_u32(out, numbers[i].value);
    }

    append_string(out, "general.architecture");
    append_u32(out, TYPE_STRING);
    append_string(out, "llama");

    append_string(out, "llama.rope.scaling.type");
    append_u32(out, TYPE_STRING);
    append_string(out, "yarn");

    append_string(out, "general.nested");
    append_u32(out, TYPE_ARRAY);
    append_u32(out, TYPE_ARRAY);
    append_u64(out, 1);
    append_u32(out, TYPE_STRING);
    append_u64(out, 2);
    append_string(out, "one");
    append_string(out, "two");
}

/* Both return the length of the header. */
static size_t make_llama_gguf(struct buf *out, uint32_t version)
{
    struct buf data = {0};

    buf_append_text(out, "GGUF");
    append_u32(out, version);
    append_u64(out, COUNT(LLAMA_SHAPES));
    append_gguf_keys(out);

    for (const struct shape *s = LLAMA_SHAPES; s < LLAMA_SHAPES + COUNT(LLAMA_SHAPES); s++) {
        append_string(out, s->name);
        append_u32(out, s->n_rows ? 2 : 1);
        append_u64(out, s->n_columns);
        if (s->n_rows)
            append_u64(out, s->n_rows);
        append_u32(out, 0);
        append_u64(out, data.len);
        append_values(&data, s);
    }

    size_t header_len = out->len;
    while (out->len % 32 != 0)
        buf_append_char(out, 0);
    buf_append(out, data.data, data.len);
    buf_free(&data);
    return header_len;
}

static size_t make_safetensors(struct buf *out, const struct shape *shapes, size_t count)
{
    struct buf header = {0};
    struct buf data = {0};

    for (const struct shape *s = shapes; s < shapes + count; s++) {
        buf_printf(&header, "%c\"%s\":{\"dtype\":\"F32\",\"shape\":[", header.len ? ',' : '{',
                   s->name);
        if (s->n_rows)
            buf_printf(&header, "%u,%s", s->n_rows, strstr(s->name, "conv1d") ? "1," : "");
        buf_printf(&header, "%u],\"data_offsets\":[%zu,", s->n_columns, data.len);
        append_values(&data, s);
        buf_printf(&header, "%zu]}", data.len);
    }
    buf_append_char(&header, '}');

    append_u64(out, header.len);
    buf_append(out, header.data, header.len);
    size_t header_len = out->len;
    buf_append(out, data.data, data.len);

    buf_free(&header);
    buf_free(&data);
    return header_len;
}

static size_t make_gpt2_safetensors(struct buf *out)
{
    return make_safetensors(out, GPT2_SHAPES, COUNT(GPT2_SHAPES));
}

static int write_models(void **state)
{
    const char *scratch = getenv("TMPDIR");
    struct buf gguf = {0};
    struct buf safetensors = {0};

    (void)state;
    snprintf(paths.folder, sizeof paths.folder, "%s/tenon-XXXXXX", scratch ? scratch : "/tmp");
    assert_non_null(mkdtemp(paths.folder));
    snprintf(paths.gguf, PATH_BYTES, "%s/model.gguf", paths.folder);
    snprintf(paths.safetensors, PATH_BYTES, "%s/model.safetensors", paths.folder);
    snprintf(paths.config, PATH_BYTES, "%s/config.json", paths.folder);
    snprintf(paths.generation_config, PATH_BYTES, "%s/generation_config.json", paths.folder);

    make_llama_gguf(&gguf, 3);
    make_gpt2_safetensors(&safetensors);
    write_file(paths.gguf, gguf.data, gguf.len);
    write_file(paths.safetensors, safetensors.data, safetensors.len);
    write_file(paths.config, GPT2_CONFIG, strlen(GPT2_CONFIG));

    buf_free(&gguf);
    buf_free(&safetensors);
    return 0;
}

static int remove_models(void **state)
{
    (void)state;
    unlink(paths.gguf);
    unlink(paths.safetensors);
    unlink(paths.config);
    unlink(paths.generation_config);
    return rmdir(paths.folder);
}

#define MODEL_TEST(name) cmocka_unit_test_setup_teardown(name, write_models, remove_models)

#endif
