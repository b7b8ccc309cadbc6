/* A packed GGUF adapter is the file itself. A packed PEFT folder is its safetensors file, then its
 * configuration, then a struct trailer. */
#include "model/adapter/files.h"

#include "base/array.h"
#include "base/file.h"
#include "base/name.h"
#include "model/adapter/peft.h"
#include "model/gguf.h"
#include "model/naming.h"
#include "model/safetensors.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define CONFIG_NAME "adapter_config.json"
#define WEIGHTS_NAME "adapter_model.safetensors"
#define PICKLE_NAME "adapter_model.bin"
#define PACK_MAGIC "TenonLoRA pack1"

enum { MAX_CONFIG_BYTES = 1 << 20, CHUNK_BYTES = 1 << 20 };

struct trailer {
    uint64_t config_bytes;
    char magic[sizeof PACK_MAGIC];
};

static const struct factor_names PEFT_FACTORS = {".lora_A.weight", ".lora_B.weight"};
static const struct factor_names GGUF_FACTORS = {".weight.lora_a", ".weight.lora_b"};

static const struct {
    const char *part; /* of a tensor's name */
    const char *problem;
} FOREIGN_TENSORS[] = {
    {"lora_embedding_", "adapters on embeddings are not supported"},
    {"token_embd.", "adapters on embeddings are not supported"},
    {".experts.", "adapters on routed experts are not supported"},
    {"_exps.", "adapters on routed experts are not supported"},
    {"lora_magnitude", "DoRA is not supported"},
};

static int check_tensor(const struct adapter *adapter, const struct stored_tensor *tensor,
                        struct tenon_error *err)
{
    const struct stored_type *type = tensor->type;

    for (size_t i = 0; i < COUNT(FOREIGN_TENSORS); i++) {
        if (strstr(tensor->name, FOREIGN_TENSORS[i].part))
            return fail(err, TENON_EUNSUPPORTED, "tensor %.200s: %s", tensor->name,
                        FOREIGN_TENSORS[i].problem);
    }

    if (!type->supported || (type->block_width != 1 && type->id != TENON_TYPE_Q8_0))
        return fail(err, TENON_EUNSUPPORTED,
                    "tensor %.200s has type %s, but an adapter must be F32, F16, BF16 or Q8_0",
                    tensor->name, type->name);
    if (tensor->offset + tensor->n_bytes > adapter->weight_bytes)
        return fail(err, TENON_EINVAL, "tensor %.200s is cut short", tensor->name);
    return TENON_OK;
}

static int check_tensors(const struct adapter *adapter, struct tenon_error *err)
{
    const struct stored_table *table = &adapter->tensors;
    int status;

    if (table->count == 0)
        return fail(err, TENON_EINVAL, "it holds no tensors");
    if (adapter->weight_bytes > ADAPTER_MAX_BYTES - MAX_CONFIG_BYTES - sizeof(struct trailer))
        return fail(err, TENON_ELIMIT, "it is past the limit of %d GiB for an adapter",
                    (int)(ADAPTER_MAX_BYTES >> 30));

    /* The plainer causes come first. */
    for (size_t i = 0; i < table->count; i++) {
        if ((status = check_tensor(adapter, &table->tensors[i], err)) != TENON_OK)
            return status;
    }

    for (size_t i = 0; i < table->count; i++) {
        const char *name = table->tensors[i].name;

        if (!name_ends_with(name, adapter->factors->down) &&
            !name_ends_with(name, adapter->factors->up) && strcmp(name, PEFT_HEAD_COPY) != 0)
            return fail(err, TENON_EUNSUPPORTED,
                        "tensor %.200s is not a LoRA matrix, and an adapter cannot replace the "
                        "model's own weights",
                        name);
    }
    return TENON_OK;
}

static uint64_t file_bytes(const struct adapter *adapter)
{
    return adapter->tensors.count > 0 ? source_size(adapter->tensors.tensors[0].source) : 0;
}

static int read_gguf(struct adapter *adapter, struct tenon_error *err)
{
    const struct gguf *gguf = adapter->gguf;
    const char **architecture = &adapter->gguf_architecture;
    const char *kind = "model";
    const char *method = "";
    uint32_t n_parts = 1;
    int status;

    if ((status = gguf_get_text(gguf, "general.type", &kind, err)) != TENON_OK ||
        (status = gguf_get_text(gguf, "general.architecture", architecture, err)) != TENON_OK ||
        (status = gguf_get_text(gguf, "adapter.type", &method, err)) != TENON_OK ||
        (status = gguf_get_u32(gguf, "split.count", &n_parts, err)) != TENON_OK ||
        (status = gguf_get_number(gguf, "adapter.lora.alpha", &adapter->gguf_alpha, err)) !=
            TENON_OK)
        return status;

    if (strcmp(kind, "adapter") != 0)
        return fail(err, TENON_EINVAL, "this is a %.40s, not an adapter", kind);
    if (strcmp(method, "lora") != 0)
        return fail(err, TENON_EUNSUPPORTED, "adapter.type is \"%.40s\", not \"lora\"", method);
    if (!*architecture)
        return fail(err, TENON_EINVAL, "key general.architecture is missing");
    if (gguf_has(gguf, "adapter.alora.invocation_tokens"))
        return fail(err, TENON_EUNSUPPORTED, "activated LoRA (aLoRA) is not supported");
    if (n_parts > 1)
        return fail(err, TENON_EUNSUPPORTED,
                    "an adapter must be one file, and this is split into %u: merge the parts",
                    n_parts);

    status = gguf_read_tensors(adapter->gguf, &adapter->tensors, err);
    adapter->factors = &GGUF_FACTORS;
    adapter->weight_bytes = file_bytes(adapter);
    return status;
}

static int open_gguf(struct adapter *adapter, const char *path, struct tenon_error *err)
{
    if (name_ends_with(path, ".safetensors") || name_ends_with(path, ".json"))
        return fail(err, TENON_EINVAL, "%s is only part of a PEFT adapter: name its folder", path);

    int status = gguf_open(path, &adapter->gguf, err);
    if (status == TENON_OK && read_gguf(adapter, err) != TENON_OK)
        return error_wrap(err, "%s", path);
    return status;
}

/* The configuration's text has been read. */
static int open_peft(struct adapter *adapter, const char *path, const char *weights_path,
                     struct tenon_error *err)
{
    const struct buf *text = &adapter->config_text;

    if (peft_config_new(buf_text(text), text->len, &adapter->config, err) != TENON_OK)
        return error_wrap(err, "%s: " CONFIG_NAME, path);

    adapter->factors = &PEFT_FACTORS;
    return safetensors_open_file(weights_path, &adapter->tensors, &adapter->safetensors, err);
}

static int open_folder(struct adapter *adapter, const char *path, struct tenon_error *err)
{
    const char *config = arena_printf(&adapter->arena, "%s/" CONFIG_NAME, path);
    const char *weights = arena_printf(&adapter->arena, "%s/" WEIGHTS_NAME, path);
    const char *pickle = arena_printf(&adapter->arena, "%s/" PICKLE_NAME, path);

    if (!config || !weights || !pickle)
        return fail_memory(err);

    int status = file_read(config, MAX_CONFIG_BYTES, &adapter->config_text, err);
    if (status == TENON_ENOTFOUND)
        return fail(err, TENON_EINVAL, "%s has no " CONFIG_NAME ", so it is no PEFT adapter", path);
    if (status != TENON_OK)
        return status;

    if (file_exists(pickle) && !file_exists(weights))
        return fail(err, TENON_EUNSUPPORTED,
                    "%s has only " PICKLE_NAME ", which is a Python pickle: save it again with "
                    "safe_serialization=True",
                    path);

    if ((status = open_peft(adapter, path, weights, err)) != TENON_OK)
        return status;

    adapter->weight_bytes = file_bytes(adapter);
    return TENON_OK;
}

/* Leaves config_text empty unless the file is a packed folder. */
static int read_packed_config(struct adapter *adapter, const struct source *file,
                              struct tenon_error *err)
{
    struct trailer trailer;

    if (source_size(file) < sizeof trailer)
        return TENON_OK;

    uint64_t end = source_size(file) - sizeof trailer;
    int status = source_read(file, end, &trailer, sizeof trailer, err);

    if (status != TENON_OK || memcmp(trailer.magic, PACK_MAGIC, sizeof PACK_MAGIC) != 0)
        return status;
    if (trailer.config_bytes == 0 || trailer.config_bytes > MIN(end, MAX_CONFIG_BYTES))
        return fail(err, TENON_EINVAL, "%s is damaged at its end", source_path(file));

    char *text = buf_extend(&adapter->config_text, trailer.config_bytes);
    if (!text)
        return fail_memory(err);

    adapter->weight_bytes = end - trailer.config_bytes;
    return source_read(file, adapter->weight_bytes, text, trailer.config_bytes, err);
}

static int open_file(struct adapter *adapter, const char *path, struct tenon_error *err)
{
    struct source *file = NULL;
    int status = source_open(path, &file, err);

    if (status == TENON_OK)
        status = read_packed_config(adapter, file, err);
    source_free(file);

    if (status != TENON_OK)
        return status;
    return adapter->config_text.len > 0 ? open_peft(adapter, path, path, err)
                                        : open_gguf(adapter, path, err);
}

int adapter_open(const char *path, struct adapter **out, struct tenon_error *err)
{
    struct adapter *adapter = calloc(1, sizeof *adapter);
    enum file_kind kind;

    if (!adapter)
        return fail_memory(err);

    int status = file_classify(path, &kind, err);
    if (status == TENON_OK)
        status =
            kind == FILE_FOLDER ? open_folder(adapter, path, err) : open_file(adapter, path, err);
    if (status == TENON_OK && check_tensors(adapter, err) != TENON_OK)
        status = error_wrap(err, "%s", path);

    if (status != TENON_OK) {
        adapter_free(adapter);
        return status;
    }
    *out = adapter;
    return TENON_OK;
}

void adapter_free(struct adapter *adapter)
{
    if (!adapter)
        return;

    stored_free(&adapter->tensors);
    gguf_free(adapter->gguf);
    safetensors_free(adapter->safetensors);
    peft_config_free(adapter->config);
    buf_free(&adapter->config_text);
    arena_free(&adapter->arena);
    free(adapter);
}

static int pack_bytes(int fd, const void *bytes, size_t len, struct digest *digest,
                      struct tenon_error *err)
{
    *digest = digest_chain(*digest, bytes, len);
    return fd < 0 ? TENON_OK : file_write_fd(fd, "a copy of the adapter", bytes, len, err);
}

int adapter_pack(const struct adapter *adapter, int fd, struct digest *digest,
                 struct tenon_error *err)
{
    const struct source *source = adapter->tensors.tensors[0].source;
    const struct buf *config = &adapter->config_text;
    struct trailer trailer = {config->len, PACK_MAGIC};
    char *chunk = malloc(CHUNK_BYTES);
    int status = chunk ? TENON_OK : fail_memory(err);

    *digest = (struct digest){0};
    for (uint64_t at = 0; at < adapter->weight_bytes && status == TENON_OK; at += CHUNK_BYTES) {
        size_t len = MIN(adapter->weight_bytes - at, CHUNK_BYTES);

        if ((status = source_read(source, at, chunk, len, err)) == TENON_OK)
            status = pack_bytes(fd, chunk, len, digest, err);
    }
    free(chunk);

    if (status != TENON_OK || adapter->gguf ||
        (status = pack_bytes(fd, config->data, config->len, digest, err)) != TENON_OK)
        return status;
    return pack_bytes(fd, &trailer, sizeof trailer, digest, err);
}
