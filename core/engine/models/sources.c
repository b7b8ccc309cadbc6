#include "engine/models/sources.h"

#include "base/array.h"
#include "base/file.h"
#include "model/gguf.h"
#include "model/hub.h"
#include "model/safetensors.h"
#include "model/weight.h"
#include "text/tokenizer.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* Tokens with text that only one of two vocabularies has. Models of one family differ in a few. */
enum { MAX_UNSHARED_TOKENS = 128 };

struct tensor_file {
    struct tensor_file *next;
    char *path;
    struct gguf *gguf; /* the table borrows from one of these two */
    struct safetensors *safetensors;
    struct stored_table table;

    struct weight_progress progress;
    struct tenon_tensor **tensors;
    size_t n_tensors;
    size_t capacity;
};

/* Only the front downloads. A path that leads nowhere is a mistake in the settings, while a hub
 * that could not be reached is nobody's, and the target can be served without the plugin. */
static int resolve(const char *source, char **path, struct tenon_error *err)
{
    int status = hub_resolve(source, &(struct hub_options){.offline = true}, path, err);

    if (status != TENON_ENOTFOUND)
        return status;
    if (source[0] == '/' || source[0] == '.')
        return err->status = TENON_EINVAL;
    return error_wrap(err, "run tenon pull %s", source);
}

static int compare_vocabularies(const struct tenon_vocabulary *target,
                                const struct tokenizer *tokenizer, struct tenon_error *err)
{
    uint32_t n_unshared = 0;

    for (uint32_t id = 0; id < MAX(target->n_tokens, tokenizer_info(tokenizer)->n_tokens); id++) {
        size_t target_len =
            id < target->n_tokens ? target->offsets[id + 1] - target->offsets[id] : 0;
        size_t len;
        const char *bytes = tokenizer_bytes(tokenizer, id, &len);

        if (len > 0 && tokenizer_is_special(tokenizer, id))
            len = 0;

        if (len == 0 || target_len == 0)
            n_unshared += len != target_len;
        else if (len != target_len || memcmp(bytes, target->bytes + target->offsets[id], len) != 0)
            return fail(err, TENON_EINVAL, "token %u stands for different text", id);
    }

    if (n_unshared > MAX_UNSHARED_TOKENS)
        return fail(err, TENON_EINVAL, "%u tokens are in only one of them", n_unshared);
    return TENON_OK;
}

static int check_vocabulary(const struct models *set, const char *source, const char *path,
                            struct tenon_error *err)
{
    struct tokenizer *tokenizer = NULL;
    int status = tokenizer_open(path, &tokenizer, err);

    if (status == TENON_OK &&
        compare_vocabularies(set->target.vocabulary, tokenizer, err) != TENON_OK)
        status =
            error_wrap(err, "%s does not have the vocabulary of the model that is served", source);

    tokenizer_free(tokenizer);
    return status;
}

/* The folder of a head that stands alone has none. */
static bool has_tokenizer(const struct model *model, const struct head_kind *head)
{
    return !head || !head_stands_alone(head) || model_info(model)->is_gguf;
}

int sources_open_model(const struct models *set, const char *source, const struct head_kind *head,
                       struct model **out, struct tenon_error *err)
{
    char *path = NULL;
    int status = resolve(source, &path, err);

    if (status == TENON_OK)
        status = head ? head_open_source(head, path, out, err) : model_open(path, out, err);
    if (status == TENON_OK && has_tokenizer(*out, head))
        status = check_vocabulary(set, source, path, err);

    free(path);
    return status;
}

int sources_lend_target(struct models *set, struct tenon_error *err)
{
    const struct model_info *info = model_info(set->target.model);
    struct program_options options = {
        .quantize_to = models_choose_type(set->target.backend, info->is_gguf, set->target.quantize),
    };

    if (set->lent_program)
        return TENON_OK;

    int status = model_program(set->target.model, &options, &set->lent_program, err);
    if (status != TENON_OK)
        return status;

    set->lent = (struct tenon_target){
        .size = TENON_TARGET_SIZE,
        .n_layers = info->n_layers,
        .embedding = program_token_table(set->lent_program),
        .head = program_head(set->lent_program),
        .program = program_abi(set->lent_program),
    };
    return TENON_OK;
}

static void close_file(struct tensor_file *file)
{
    for (size_t i = 0; i < file->n_tensors; i++)
        weight_free(file->tensors[i]);
    free(file->tensors);

    stored_free(&file->table);
    safetensors_free(file->safetensors);
    gguf_free(file->gguf);
    free(file->path);
    free(file);
}

static int read_table(struct tensor_file *file, struct tenon_error *err)
{
    enum file_kind kind;
    int status = file_classify(file->path, &kind, err);

    if (status != TENON_OK)
        return status;
    if (kind == FILE_FOLDER)
        return safetensors_open(file->path, &file->table, &file->safetensors, err);

    status = gguf_open(file->path, &file->gguf, err);
    if (status == TENON_OK && gguf_read_tensors(file->gguf, &file->table, err) != TENON_OK)
        return error_wrap(err, "%s", file->path);
    return status;
}

static int open_file(struct models *set, const char *path, struct tensor_file **out,
                     struct tenon_error *err)
{
    for (*out = set->tensor_files; *out; *out = (*out)->next) {
        if (strcmp((*out)->path, path) == 0)
            return TENON_OK;
    }

    struct tensor_file *file = calloc(1, sizeof *file);
    if (!file)
        return fail_memory(err);

    int status = (file->path = strdup(path)) ? read_table(file, err) : fail_memory(err);
    if (status != TENON_OK) {
        close_file(file);
        return status;
    }

    file->next = set->tensor_files;
    *out = set->tensor_files = file;
    return TENON_OK;
}

static int view_tensor(const struct models *set, const struct tensor_file *file, const char *name,
                       struct weight_view *view, struct tenon_error *err)
{
    const struct stored_tensor *stored = stored_find(&file->table, name);

    if (!stored)
        return fail(err, TENON_ENOTFOUND, "%s has no tensor %s", file->path, name);
    if (!stored->type->supported)
        return stored_refuse_type(name, stored->type->name, err);

    bool is_float = stored->type->block_width == 1;
    if (stored->n_dims != 2 && !(stored->n_dims == 1 && is_float))
        return fail(err, TENON_EUNSUPPORTED, "tensor %s is not a matrix, nor a vector of floats",
                    name);

    *view = (struct weight_view){.stored = stored, .n_rows = 1, .n_columns = stored->shape[0]};
    if (stored->n_dims == 1)
        return TENON_OK;

    enum tenon_type chosen =
        models_choose_type(set->target.backend, file->gguf != NULL, set->target.quantize);

    view->n_rows = stored->shape[0];
    view->n_columns = stored->shape[1];
    view->type = weight_pick_type(view, chosen);
    return TENON_OK;
}

int sources_find_tensor(struct models *set, const char *source, const char *name,
                        const struct tenon_tensor **out, struct tenon_error *err)
{
    struct tensor_file *file = NULL;
    struct weight_view view;
    char *path = NULL;
    int status = source ? resolve(source, &path, err) : TENON_OK;

    if (status == TENON_OK)
        status = open_file(set, path ? path : set->target.path, &file, err);
    free(path);

    if (status != TENON_OK || (status = view_tensor(set, file, name, &view, err)) != TENON_OK)
        return status;

    if (!array_reserve(file->tensors, file->capacity, file->n_tensors + 1) ||
        !(file->tensors[file->n_tensors] = weight_new(&view, &file->progress)))
        return fail_memory(err);

    *out = file->tensors[file->n_tensors++];
    return TENON_OK;
}

void sources_close_tensors(struct models *set)
{
    while (set->tensor_files) {
        struct tensor_file *file = set->tensor_files;

        set->tensor_files = file->next;
        close_file(file);
    }
}
