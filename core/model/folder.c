#include "model/folder.h"

#include "base/array.h"
#include "model/safetensors.h"
#include "model/schemes.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

/* The first that matches explains why the folder is not a model. */
static const struct {
    const char *pattern;
    const char *advice;
} LOOKALIKES[] = {
    {"*.gguf", "name the GGUF file itself, not its folder"},
    {"adapter_config.json", "this is an adapter, not a whole model"},
    {"pytorch_model*.bin", "pickled weights can run code and are not read; save the model as "
                           "safetensors with transformers, or convert it to GGUF"},
    {"model-*-of-*.safetensors", "shards need config.json and model.safetensors.index.json"},
    {"*.safetensors", "a model needs config.json, and its weights named model.safetensors"},
};

/* Finds the matching name that sorts first, so that messages do not vary. */
static bool find_name(DIR *directory, const char *pattern, char name[NAME_MAX + 1])
{
    const struct dirent *entry;

    name[0] = '\0';
    rewinddir(directory);
    while ((entry = readdir(directory))) {
        if (fnmatch(pattern, entry->d_name, 0) == 0 &&
            (name[0] == '\0' || strcmp(entry->d_name, name) < 0))
            snprintf(name, NAME_MAX + 1, "%s", entry->d_name);
    }
    return name[0] != '\0';
}

static int explain(DIR *directory, const char *folder, const char *missing, struct tenon_error *err)
{
    char name[NAME_MAX + 1];

    for (size_t i = 0; i < COUNT(LOOKALIKES); i++) {
        if (find_name(directory, LOOKALIKES[i].pattern, name))
            return fail(err, TENON_EUNSUPPORTED, "%s has %s but no %s: %s", folder, name, missing,
                        LOOKALIKES[i].advice);
    }
    return fail(err, TENON_ENOTFOUND,
                "%s has no %s: a model is a GGUF file or a Hugging Face folder", folder, missing);
}

int folder_check_files(const char *folder, struct tenon_error *err)
{
    char name[NAME_MAX + 1];
    DIR *directory = opendir(folder);
    bool has_weights;
    int status;

    if (!directory)
        return fail_errno(err, "cannot open %s", folder);

    if (!find_name(directory, "config.json", name))
        status = explain(directory, folder, "config.json", err);
    else if ((status = safetensors_look_in(folder, &has_weights, err)) == TENON_OK && !has_weights)
        status = explain(directory, folder, "model.safetensors", err);

    closedir(directory);
    return status;
}

int folder_check_config(const json_t *config, struct tenon_error *err)
{
    const char *class_name =
        json_string_value(json_array_get(jsonx_get(config, "architectures"), 0));
    struct scheme scheme;
    int status = scheme_read(config, &scheme, err);

    if (status != TENON_OK)
        return status;

    /* Classifiers and the like are named LlamaForSequenceClassification, and so on. Models that
     * also see are named ForConditionalGeneration. */
    if (class_name && strstr(class_name, "For") && !strstr(class_name, "ForCausalLM") &&
        !strstr(class_name, "ForConditionalGeneration"))
        return fail(err, TENON_EUNSUPPORTED,
                    "%.100s is not supported: only models that generate text are", class_name);

    if (jsonx_get(jsonx_get(config, "auto_map"), "AutoModelForCausalLM"))
        return fail(err, TENON_EUNSUPPORTED,
                    "auto_map names the model's own Python code, which is not run; if that code "
                    "computes the standard architecture, remove auto_map");

    if (json_object_size(jsonx_get(config, "per_layer_config")) > 0)
        return fail(err, TENON_EUNSUPPORTED, "per_layer_config is not supported");
    return TENON_OK;
}
