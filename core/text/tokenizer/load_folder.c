/* load_folder.c: a tokenizer from a Hugging Face folder, whose files each say a part. */
#include "base/array.h"
#include "base/file.h"
#include "base/utf8.h"
#include "text/tokenizer/fields.h"
#include "text/tokenizer/load.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_TEMPLATE_BYTES = 1 << 24 };

struct loader {
    struct tokenizer *tokenizer;
    const char *folder;
    struct bulk bulk;
    struct added_list added;
};

typedef int stage_fn(struct loader *loader, const json_t *root, struct tenon_error *err);

static int read_model(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    json_t *added = NULL;
    int status;

    if ((status = load_pieces(tokenizer, root, &loader->bulk, err)) != TENON_OK ||
        (status = field_get(root, "added_tokens", JSON_ARRAY, &added, err)) != TENON_OK)
        return status;

    for (size_t i = 0; i < json_array_size(added); i++) {
        const json_t *token = json_array_get(added, i);
        json_t *id;

        if (field_need(token, "id", JSON_INTEGER, &id, err) != TENON_OK ||
            load_list_added(tokenizer, &loader->added, json_integer_value(id), token, err) !=
                TENON_OK)
            return error_wrap(err, "added_tokens[%zu]", i);
    }

    for (enum steps steps = 0; status == TENON_OK && steps <= STEPS_DECODER; steps++)
        status = load_steps(tokenizer, root, steps, err);
    return status;
}

/* Some folders list tokens here that their tokenizer.json lacks. */
static int read_more_added(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    json_t *added = NULL;
    int status = field_get(root, "added_tokens_decoder", JSON_OBJECT, &added, err);
    const char *key;
    json_t *token;

    json_object_foreach (added, key, token) {
        char *end;
        json_int_t id = strtoll(key, &end, 10);

        if (end == key || *end != '\0')
            return fail(err, TENON_EINVAL, "added_tokens_decoder: \"%.80s\" is not an id", key);
        if (load_list_added(loader->tokenizer, &loader->added, id, token, err) != TENON_OK)
            return error_wrap(err, "added_tokens_decoder");
    }
    return status;
}

/* Takes a spelling, or an object with one. *id is TOKEN_NONE if the vocabulary lacks it. */
static int name_token(struct loader *loader, const char *key, const json_t *value, uint32_t *id,
                      struct tenon_error *err)
{
    const json_t *name = json_is_object(value) ? jsonx_get(value, "content") : value;

    if (!json_is_string(name))
        return fail(err, TENON_EINVAL, "\"%s\" must give a token's text", key);

    *id = vocab_find(&loader->tokenizer->vocab, json_string_value(name), json_string_length(name));
    return *id == TOKEN_NONE ? TENON_OK : load_list_named(&loader->added, *id, name, err);
}

static int read_names(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    static const char *const list_key = "additional_special_tokens";
    struct tokenizer_info *info = &loader->tokenizer->info;
    uint32_t unused;
    const struct {
        const char *key;
        uint32_t *id;
    } names[] = {
        {"bos_token", &info->bos},
        {"eos_token", &info->eos},
        {"unk_token", &unused},
        {"pad_token", &unused},
    };
    json_t *list = NULL;
    int status = field_get(root, list_key, JSON_ARRAY, &list, err);

    for (size_t i = 0; status == TENON_OK && i < COUNT(names); i++) {
        const json_t *value = jsonx_get(root, names[i].key);
        uint32_t id = TOKEN_NONE;

        if (value)
            status = name_token(loader, names[i].key, value, &id, err);

        /* The first file to name a token settles it. */
        if (names[i].id != &unused && *names[i].id == TOKEN_NONE)
            *names[i].id = id;
    }

    for (size_t i = 0; status == TENON_OK && i < json_array_size(list); i++)
        status = name_token(loader, list_key, json_array_get(list, i), &unused, err);
    return status;
}

/* Either one text, or a list of named ones. */
static int read_templates(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    struct tokenizer *tokenizer = loader->tokenizer;
    struct tokenizer_info *info = &tokenizer->info;
    const json_t *value = jsonx_get(root, "chat_template");
    int status = TENON_OK;

    if (json_is_string(value))
        return tokenizer_set_template(tokenizer, &info->chat_template, json_string_value(value),
                                      err);
    if (value && !json_is_array(value))
        return fail(err, TENON_EINVAL, "\"chat_template\" must be a string or a list");

    for (size_t i = 0; status == TENON_OK && i < json_array_size(value); i++) {
        const char *name = jsonx_get_text(json_array_get(value, i), "name");
        const char *text = jsonx_get_text(json_array_get(value, i), "template");

        if (!name || !text)
            return fail(err, TENON_EINVAL, "chat_template[%zu] needs a name and a template", i);

        if (strcmp(name, "default") == 0)
            status = tokenizer_set_template(tokenizer, &info->chat_template, text, err);
        else if (strcmp(name, "tool_use") == 0)
            status = tokenizer_set_template(tokenizer, &info->tool_chat_template, text, err);
    }
    return status;
}

static int read_settings(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    bool add_bos = false;
    int status;

    if ((status = read_more_added(loader, root, err)) != TENON_OK ||
        (status = read_names(loader, root, err)) != TENON_OK ||
        (status = field_get_bool(root, "add_bos_token", &add_bos, err)) != TENON_OK)
        return status;

    /* Some tokenizer classes go by this, and the rest by the post-processor. */
    if (add_bos)
        loader->tokenizer->info.add_bos = true;
    return read_templates(loader, root, err);
}

static int read_merges(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    int status = load_added(loader->tokenizer, &loader->added, err);

    (void)root;
    if (status != TENON_OK)
        return status;
    return bulk_read_merges(&loader->bulk, &loader->tokenizer->bpe, err);
}

/* A model's settings often keep their class's default ids, which may fit no token of its own. */
static uint32_t usable_id(const struct loader *loader, const json_t *value)
{
    if (json_is_array(value))
        value = json_array_get(value, 0);

    json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    return id >= 0 && (size_t)id < loader->tokenizer->vocab.n_tokens ? (uint32_t)id : TOKEN_NONE;
}

static int read_model_ids(struct loader *loader, const json_t *root, struct tenon_error *err)
{
    struct tokenizer_info *info = &loader->tokenizer->info;

    (void)err;
    if (info->eos != TOKEN_NONE)
        return TENON_OK;

    /* Tokenizer files that name an eos and no bos, as Qwen's do, mean that there is none. */
    info->eos = usable_id(loader, jsonx_get(root, "eos_token_id"));
    if (info->bos == TOKEN_NONE)
        info->bos = usable_id(loader, jsonx_get(root, "bos_token_id"));
    return TENON_OK;
}

enum file { TOKENIZER, SETTINGS, NAMES, TEMPLATE, MODEL_SETTINGS, N_FILES };

static const char *const file_names[N_FILES] = {
    [TOKENIZER] = "tokenizer.json",      [SETTINGS] = "tokenizer_config.json",
    [NAMES] = "special_tokens_map.json", [TEMPLATE] = "chat_template.json",
    [MODEL_SETTINGS] = "config.json",
};

/* A stage whose file is absent is left out. */
static const struct {
    enum file file;
    stage_fn *run;
} stages[] = {
    {TOKENIZER, read_model},  {SETTINGS, read_settings},  {NAMES, read_names},
    {TOKENIZER, read_merges}, {TEMPLATE, read_templates}, {MODEL_SETTINGS, read_model_ids},
};

/* *path, which the caller frees, is NULL if the folder has no such file. */
static int find_file(const struct loader *loader, const char *name, char **path,
                     struct tenon_error *err)
{
    enum file_kind kind;

    if (!(*path = file_join(loader->folder, name)))
        return fail_memory(err);

    int status = file_classify(*path, &kind, err);
    if (kind == FILE_ABSENT) {
        free(*path);
        *path = NULL;
    }
    return status;
}

static int fail_no_tokenizer(const struct loader *loader, struct tenon_error *err)
{
    static const char *const others[] = {"tokenizer.model", "tekken.json", "vocab.json"};

    for (size_t i = 0; i < COUNT(others); i++) {
        char *path;
        int status = find_file(loader, others[i], &path, err);

        if (status != TENON_OK)
            return status;
        if (!path)
            continue;

        free(path);
        return fail(err, TENON_EUNSUPPORTED,
                    "%s has no tokenizer.json, and its %s is not supported; saving the tokenizer "
                    "with transformers writes one",
                    loader->folder, others[i]);
    }
    return fail(err, TENON_ENOTFOUND, "%s has no tokenizer.json", loader->folder);
}

static int read_json_files(struct loader *loader, struct tenon_error *err)
{
    char *paths[N_FILES] = {0};
    json_t *roots[N_FILES] = {0};
    int status = TENON_OK;

    for (size_t i = 0; status == TENON_OK && i < N_FILES; i++) {
        status = find_file(loader, file_names[i], &paths[i], err);
        if (paths[i] && i == TOKENIZER)
            status = bulk_read_file(&loader->bulk, paths[i], &roots[i], err);
        else if (paths[i])
            status = jsonx_read_object(paths[i], &roots[i], err);
    }

    if (status == TENON_OK && !roots[TOKENIZER])
        status = fail_no_tokenizer(loader, err);

    for (size_t i = 0; status == TENON_OK && i < COUNT(stages); i++) {
        enum file file = stages[i].file;

        if (roots[file] && (status = stages[i].run(loader, roots[file], err)) != TENON_OK)
            error_wrap(err, "%s", paths[file]);
    }

    for (size_t i = 0; i < N_FILES; i++) {
        json_decref(roots[i]);
        free(paths[i]);
    }
    return status;
}

/* Python reads the file as text, and so sees every line end as \n. */
static void unify_line_ends(struct buf *text)
{
    size_t len = 0;

    for (size_t i = 0; i < text->len; i++) {
        if (text->data[i] != '\r')
            text->data[len++] = text->data[i];
        else if (text->data[i + 1] != '\n')
            text->data[len++] = '\n';
    }
    buf_truncate(text, len);
}

static int read_template_file(struct loader *loader, const char *name, const char **template,
                              struct tenon_error *err)
{
    struct buf text = {0};
    char *path;
    int status = find_file(loader, name, &path, err);

    if (path && (status = file_read(path, MAX_TEMPLATE_BYTES, &text, err)) == TENON_OK) {
        buf_drop(&text, utf8_bom_len(text.data, text.len));
        unify_line_ends(&text);
        status = tokenizer_set_template(loader->tokenizer, template, buf_text(&text), err);
    }

    buf_free(&text);
    free(path);
    return status;
}

int tokenizer_load_folder(struct tokenizer *tokenizer, const char *folder, struct tenon_error *err)
{
    struct loader loader = {.tokenizer = tokenizer, .folder = folder};
    struct tokenizer_info *info = &tokenizer->info;
    int status = read_json_files(&loader, err);

    if (status == TENON_OK)
        status = read_template_file(&loader, "chat_template.jinja", &info->chat_template, err);
    if (status == TENON_OK)
        status = read_template_file(&loader, "additional_chat_templates/tool_use.jinja",
                                    &info->tool_chat_template, err);

    bulk_free(&loader.bulk);
    free(loader.added.by_id);
    return status;
}
