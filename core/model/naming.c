#include "model/naming.h"

#include "base/error.h"
#include "base/name.h"

#include <stdio.h>
#include <string.h>

static const struct module_name *find_module(const struct naming *naming, const char *name)
{
    for (;; naming = naming->base) {
        ASSERT(naming != NULL);
        for (const struct module_name *entry = naming->modules; entry && entry->gguf; entry++) {
            if (strcmp(entry->gguf, name) == 0)
                return entry;
        }
    }
}

/* The usual trunk, then none, then the others, then NULL. */
static const char *find_trunk(const struct naming *naming, enum module_place place, size_t variant)
{
    if (variant < 2)
        return variant == 0 && place != MODULE_AT_TOP ? naming->trunk : "";
    return naming->other_trunks ? naming->other_trunks[variant - 2] : NULL;
}

static void name_in_gguf(const struct module_name *entry, uint32_t layer,
                         char name[MODULE_NAME_BYTES])
{
    if (entry->place == MODULE_IN_LAYER || entry->place == MODULE_BESIDE_LAYER)
        snprintf(name, MODULE_NAME_BYTES, "blk.%u.%s", layer, entry->gguf);
    else
        snprintf(name, MODULE_NAME_BYTES, "%s", entry->gguf);
}

bool naming_module(const struct naming *naming, bool is_gguf, struct module module, size_t variant,
                   char name[MODULE_NAME_BYTES])
{
    const struct module_name *entry = find_module(naming, module.name);
    const char *trunk = find_trunk(naming, entry->place, variant);
    const char *own = entry->safetensors;

    if (!trunk || (is_gguf && variant > 0))
        return false;

    if (is_gguf) {
        name_in_gguf(entry, module.layer, name);
    } else if (module.expert > 0) {
        const char *last = strrchr(own, '.');

        snprintf(name, MODULE_NAME_BYTES, "%s%s%u.%.*s.%u%s", trunk, naming->layers, module.layer,
                 (int)(last - own), own, module.expert - 1, last);
    } else if (entry->place == MODULE_IN_LAYER) {
        snprintf(name, MODULE_NAME_BYTES, "%s%s%u.%s", trunk, naming->layers, module.layer, own);
    } else {
        snprintf(name, MODULE_NAME_BYTES, "%s%s", trunk, own);
    }
    return true;
}

bool naming_passes_over(const struct naming *naming, const char *tensor_name)
{
    for (const char *const *start = naming->other_parts; start && *start; start++) {
        if (strncmp(tensor_name, *start, strlen(*start)) == 0)
            return true;
    }
    for (const char *const *end = naming->buffers; end && *end; end++) {
        if (name_ends_with(tensor_name, *end))
            return true;
    }
    return naming->base && naming_passes_over(naming->base, tensor_name);
}

uint64_t naming_stored_row(struct module module, uint64_t row)
{
    uint64_t run_rows = module.n_groups > 1 ? module.n_rows / module.n_groups : module.n_rows;

    return (row / run_rows * module.n_parts + module.part) * run_rows + row % run_rows;
}
