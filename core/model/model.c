#include "model/model.h"

#include "base/array.h"
#include "base/file.h"
#include "model/arch/arch.h"
#include "model/folder.h"
#include "model/safetensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_END_TOKENS = 1024 };

struct model {
    struct model_info info;
    char *path;
    const struct architecture *architecture;
    const char *gguf_architecture; /* as the file has it */
    struct hparams hparams;

    struct checkpoint checkpoint;
    struct gguf *gguf; /* the checkpoint borrows from one of these two */
    struct safetensors *safetensors;
};

static const char *const GGUF_END_TOKEN_KEYS[] = {
    "tokenizer.ggml.eos_token_id",
    "tokenizer.ggml.eot_token_id",
    "tokenizer.ggml.eom_token_id",
};

/* Keys under an architecture's name that have no bearing on the logits. */
static const char *const GGUF_REMARKS[] = {"pooling_type", "tensor_data_layout"};

static int read_hparams(struct model *model, struct metadata *metadata, uint32_t default_n_vocab)
{
    struct hparams *hparams = &model->hparams;

    if (model->architecture->build)
        metadata_expect_flag(metadata, SETTING("is_causal", "attention.causal"), true);
    for (size_t i = 0; i < COUNT(GGUF_REMARKS); i++)
        metadata_has(metadata, SETTING(NULL, GGUF_REMARKS[i]));

    hparams->n_vocab =
        metadata_count(metadata, SETTING("vocab_size", "vocab_size"), default_n_vocab);
    model->architecture->read(metadata, hparams);

    if (hparams->experts.n_experts == 0) {
        if (metadata_number(metadata, SETTING(NULL, "expert_count"), 0) != 0)
            metadata_fail(metadata, TENON_EUNSUPPORTED,
                          "mixtures of experts are not supported in the architecture %s",
                          metadata->prefix);
        metadata_expect_number(metadata, SETTING(NULL, "expert_used_count"), 0);
    }
    metadata_refuse_rest(metadata);
    return metadata->status;
}

static float read_sampling_value(struct metadata *metadata, struct setting setting, double neutral,
                                 double most)
{
    double value = metadata_number(metadata, setting, neutral);

    if (value < 0 || value > most)
        metadata_fail(metadata, TENON_EINVAL, "%s is %g, which is out of range",
                      metadata_name(metadata, setting), value);
    return (float)value;
}

static int read_sampling(struct metadata *metadata, struct model_info *info)
{
    /* Files turn top-k off with 0 or with -1. */
    double top_k = metadata_number(metadata, SETTING("top_k", "top_k"), 0);

    info->top_k = (uint32_t)fmin(fmax(top_k, 0), METADATA_MAX_COUNT);
    info->temperature = read_sampling_value(metadata, SETTING("temperature", "temp"), 1, INFINITY);
    info->top_p = read_sampling_value(metadata, SETTING("top_p", "top_p"), 1, 1);
    info->min_p = read_sampling_value(metadata, SETTING("min_p", "min_p"), 0, 1);
    return metadata->status;
}

/* An id outside the vocabulary is a left-over default, or -1 for none. It can never be picked. */
static int add_end_token(struct model *model, double id, struct tenon_error *err)
{
    struct tokens *tokens = &model->info.end_tokens;

    if (!(id >= 0 && id < model->hparams.n_vocab) || tokens_contain(tokens, (uint32_t)id))
        return TENON_OK;
    return tokens_push(tokens, (uint32_t)id) ? TENON_OK : fail_memory(err);
}

static int read_end_tokens(struct model *model, const json_t *config, struct tenon_error *err)
{
    const json_t *ids = jsonx_get(config, "eos_token_id");
    size_t count = json_is_array(ids) ? json_array_size(ids) : ids != NULL;
    int status = TENON_OK;

    if (count > MAX_END_TOKENS)
        return fail(err, TENON_ELIMIT, "eos_token_id has more than %d ids", MAX_END_TOKENS);

    for (size_t i = 0; i < count && status == TENON_OK; i++) {
        const json_t *id = json_is_array(ids) ? json_array_get(ids, i) : ids;

        if (!json_is_integer(id))
            return fail(err, TENON_EINVAL, "eos_token_id must be an id or a list of ids");
        status = add_end_token(model, json_number_value(id), err);
    }
    return status;
}

static int choose_architecture(struct model *model, const char *name, struct tenon_error *err)
{
    return model->architecture ? TENON_OK : arch_find(name, &model->architecture, err);
}

static int read_config(struct model *model, const json_t *config, struct tenon_error *err)
{
    /* A checkpoint that also takes images keeps the language model's settings apart. */
    const json_t *text = jsonx_get(config, "text_config");
    struct metadata metadata = {.json = json_is_object(text) ? text : config, .err = err};
    const char *name = jsonx_get_text(config, "model_type");
    int status;

    if (!name)
        return fail(err, TENON_EINVAL, "model_type is missing");

    if ((status = choose_architecture(model, name, err)) != TENON_OK ||
        (status = folder_check_config(config, err)) != TENON_OK ||
        (status = folder_check_config(text, err)) != TENON_OK ||
        (status = read_hparams(model, &metadata, model->architecture->default_n_vocab)) !=
            TENON_OK ||
        (status = read_end_tokens(model, config, err)) != TENON_OK)
        return status;

    metadata.json = config;
    model->hparams.tied =
        metadata_flag(&metadata, SETTING("tie_word_embeddings", NULL), model->hparams.tied);
    return metadata.status == TENON_OK ? read_end_tokens(model, text, err) : metadata.status;
}

static int read_generation_config(struct model *model, const json_t *config,
                                  struct tenon_error *err)
{
    struct metadata metadata = {.json = config, .err = err};
    int status = read_sampling(&metadata, &model->info);

    /* Its end tokens take the place of those in config.json. */
    if (jsonx_get(config, "eos_token_id"))
        tokens_free(&model->info.end_tokens);
    return status == TENON_OK ? read_end_tokens(model, config, err) : status;
}

static int read_json_file(struct model *model, const char *name, bool required,
                          int (*read)(struct model *, const json_t *, struct tenon_error *),
                          struct tenon_error *err)
{
    char *path = file_join(model->path, name);
    json_t *object = NULL;

    if (!path)
        return fail_memory(err);

    int status = jsonx_read_object(path, &object, err);
    if (status == TENON_ENOTFOUND && !required)
        status = TENON_OK;
    if (status == TENON_OK && read(model, object, err) != TENON_OK)
        status = error_wrap(err, "%s", path);

    json_decref(object);
    free(path);
    return status;
}

static int open_folder(struct model *model, struct tenon_error *err)
{
    int status;

    if ((status = folder_check_files(model->path, err)) != TENON_OK ||
        (status = read_json_file(model, "config.json", true, read_config, err)) != TENON_OK ||
        (status = read_json_file(model, "generation_config.json", false, read_generation_config,
                                 err)) != TENON_OK)
        return status;
    return safetensors_open(model->path, &model->checkpoint.tensors, &model->safetensors, err);
}

static int find_gguf_architecture(struct model *model, struct tenon_error *err)
{
    const char *name = NULL;
    const char *kind = "model";
    int status;

    if ((status = gguf_get_text(model->gguf, "general.architecture", &name, err)) != TENON_OK ||
        (status = gguf_get_text(model->gguf, "general.type", &kind, err)) != TENON_OK)
        return status;

    if (strcmp(kind, "adapter") == 0)
        return fail(err, TENON_EUNSUPPORTED, "this is an adapter, not a whole model");
    if (!name)
        return fail(err, TENON_EINVAL, "key general.architecture is missing");
    model->gguf_architecture = name;
    return choose_architecture(model, name, err);
}

static int read_gguf(struct model *model, struct tenon_error *err)
{
    struct stored_table *tensors = &model->checkpoint.tensors;
    int status;

    if ((status = find_gguf_architecture(model, err)) != TENON_OK ||
        (status = gguf_read_tensors(model->gguf, tensors, err)) != TENON_OK)
        return status;
    if (tensors->count == 0)
        return fail(err, TENON_EINVAL, "it holds no weights: a vocabulary alone can only tokenize");

    /* Few files state the vocabulary's size. A bad token table is reported when it is bound. */
    const struct stored_tensor *table = stored_find(tensors, "token_embd.weight");
    uint32_t n_rows = table ? (uint32_t)fmin(fmax((double)table->shape[0], 1), UINT32_MAX) : 1;

    struct metadata shape = {.gguf = model->gguf, .prefix = model->gguf_architecture, .err = err};
    struct metadata sampling = {.gguf = model->gguf, .prefix = "general.sampling", .err = err};
    if ((status = read_hparams(model, &shape, n_rows)) != TENON_OK ||
        (status = read_sampling(&sampling, &model->info)) != TENON_OK)
        return status;

    for (size_t i = 0; i < COUNT(GGUF_END_TOKEN_KEYS) && status == TENON_OK; i++) {
        double id = -1;

        if ((status = gguf_get_number(model->gguf, GGUF_END_TOKEN_KEYS[i], &id, err)) == TENON_OK)
            status = add_end_token(model, id, err);
    }
    return status;
}

static int open_gguf(struct model *model, struct tenon_error *err)
{
    int status = gguf_open(model->path, &model->gguf, err);

    if (status == TENON_OK && read_gguf(model, err) != TENON_OK)
        return error_wrap(err, "%s", model->path);
    return status;
}

static int describe(struct model *model, struct tenon_error *err)
{
    struct checkpoint *checkpoint = &model->checkpoint;
    struct model_info *info = &model->info;

    checkpoint->naming = model->architecture->naming;
    checkpoint->is_gguf = model->gguf != NULL;
    checkpoint->first_draft_layer = model->hparams.n_layers;
    checkpoint->n_draft_layers = model->hparams.n_draft_layers;

    info->architecture = model->architecture->name;
    info->n_vocab = model->hparams.n_vocab;
    info->n_layers = model->hparams.n_layers;
    info->width = model->hparams.width;
    info->max_context = model->hparams.max_context;
    info->is_gguf = checkpoint->is_gguf;

    for (size_t i = 0; i < checkpoint->tensors.count; i++) {
        const struct stored_tensor *tensor = &checkpoint->tensors.tensors[i];

        if (!checkpoint_is_weight(checkpoint, tensor))
            continue;
        if (!tensor->type->supported) {
            stored_refuse_type(tensor->name, tensor->type->name, err);
            return error_wrap(err, "%s", source_path(tensor->source));
        }
        info->n_parameters += tensor->n_elements;
    }
    return TENON_OK;
}

int model_open(const char *path, struct model **out, struct tenon_error *err)
{
    return model_open_as(path, NULL, out, err);
}

int model_open_as(const char *path, const struct architecture *architecture, struct model **out,
                  struct tenon_error *err)
{
    struct model *model = calloc(1, sizeof *model);
    enum file_kind kind;
    int status;

    if (!model)
        return fail_memory(err);

    model->architecture = architecture;
    if (!(model->path = strdup(path)))
        status = fail_memory(err);
    else if ((status = file_classify(path, &kind, err)) == TENON_OK)
        status = kind == FILE_FOLDER ? open_folder(model, err) : open_gguf(model, err);

    if (status != TENON_OK || (status = describe(model, err)) != TENON_OK) {
        model_free(model);
        return status;
    }
    *out = model;
    return TENON_OK;
}

void model_free(struct model *model)
{
    if (!model)
        return;

    stored_free(&model->checkpoint.tensors);
    safetensors_free(model->safetensors);
    gguf_free(model->gguf);
    tokens_free(&model->info.end_tokens);
    free(model->path);
    free(model);
}

const struct model_info *model_info(const struct model *model)
{
    return &model->info;
}

struct model_layout model_layout(const struct model *model)
{
    return (struct model_layout){model->architecture, &model->hparams, &model->checkpoint};
}

static int check_layers(const struct model *model, struct layer_list list, const char *verb,
                        struct tenon_error *err)
{
    for (size_t i = 0; i < list.count; i++) {
        if (list.layers[i] >= model->info.n_layers)
            return fail(err, TENON_EINVAL, "cannot %s layer %u: the layers of %s are 0 to %u", verb,
                        list.layers[i], model->path, model->info.n_layers - 1);
    }
    return TENON_OK;
}

int model_program(struct model *model, const struct program_options *options, struct program **out,
                  struct tenon_error *err)
{
    int status;

    if ((status = check_layers(model, options->taps, "tap", err)) != TENON_OK ||
        (status = check_layers(model, options->skipped, "skip", err)) != TENON_OK)
        return status;

    struct program *program = build_start(&model->checkpoint, options, err);
    if (!program)
        return fail_memory(err);

    if (build_finish(program, model->architecture->build(program, &model->hparams)) != TENON_OK) {
        program_free(program);
        return error_wrap(err, "%s", model->path);
    }
    *out = program;
    return TENON_OK;
}
