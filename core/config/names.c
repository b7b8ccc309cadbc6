#include "config/names.h"

#include "base/json.h"
#include "base/utf8.h"
#include "config/source.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const char *default_name(struct arena *arena, const char *source)
{
    char resolved[PATH_MAX];

    if (source[0] != '/')
        return source;

    char *path = arena_copy(arena, source, strlen(source));
    if (!path)
        return NULL;

    const char *base = basename(path);

    if (strcmp(base, "..") == 0 && realpath(source, resolved))
        base = basename(resolved);

    size_t len = strlen(base);
    size_t suffix_len = strlen(".gguf");
    struct buf name = {0};

    /* A file's name need not be UTF-8, but a model's goes into JSON. */
    utf8_append_repaired(&name, base,
                         source_ends_in_gguf(base) && len > suffix_len ? len - suffix_len : len);
    base = name.failed ? NULL : arena_copy(arena, buf_text(&name), name.len);
    buf_free(&name);
    return base;
}

/* A request's `model` may be any of these. NULL past the last. */
static const char *nth_name(const struct model_config *model, size_t n)
{
    if (n-- == 0)
        return model->name;
    if (n < model->aliases.len)
        return model->aliases.items[n];

    n -= model->aliases.len;
    return n < model->adapters.len ? model->adapters.items[n].name : NULL;
}

static int check_names(const struct config *config, struct tenon_error *err)
{
    json_t *owners = json_object();
    int status = TENON_OK;

    for (size_t i = 0; i < config->n_models; i++) {
        const struct model_config *model = &config->models[i];
        const char *name;

        for (size_t n = 0; status == TENON_OK && (name = nth_name(model, n)); n++) {
            const json_t *owner = json_object_get(owners, name);

            if (utf8_valid_len(name, strlen(name)) != strlen(name))
                status =
                    fail(err, TENON_EINVAL, "%s: the model's name is not UTF-8", model->origin);
            else if (owner)
                status =
                    fail(err, TENON_EINVAL,
                         "%s: the model at %s is already named '%s'; give each model, alias "
                         "and adapter its own name",
                         model->origin, config->models[json_integer_value(owner)].origin, name);
            else if (json_object_set_new(owners, name, json_integer((json_int_t)i)) != 0)
                status = fail_memory(err);
        }
    }
    json_decref(owners);
    return status;
}

int names_complete(struct config *config, struct tenon_error *err)
{
    for (size_t i = 0; i < config->n_models; i++) {
        struct model_config *model = &config->models[i];

        if (!model->name && !(model->name = default_name(&config->arena, model->source)))
            return fail_memory(err);
    }
    return check_names(config, err);
}

bool config_names_model(const struct model_config *model, const char *name)
{
    for (size_t i = 0; i <= model->aliases.len; i++) {
        if (strcmp(nth_name(model, i), name) == 0)
            return true;
    }
    return false;
}
