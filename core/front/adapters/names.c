/* names.c: the names that requests may give, where each is read from, and which is active. */
#include "config/config.h"
#include "front/adapters/table.h"

#include <stdlib.h>
#include <string.h>

struct known *names_find(const struct adapters *table, const char *name)
{
    for (struct known *known = table->known; known; known = known->next) {
        if (known->source && strcmp(known->name, name) == 0)
            return known;
    }
    return NULL;
}

bool adapters_has(struct adapters *adapters, const char *name)
{
    pthread_mutex_lock(&adapters->names_lock);
    bool found = names_find(adapters, name) != NULL;
    pthread_mutex_unlock(&adapters->names_lock);
    return found;
}

const char *adapters_name(const struct adapters *adapters, size_t index)
{
    for (const struct known *known = adapters->known; known; known = known->next) {
        if (known->source && index-- == 0)
            return known->name;
    }
    return NULL;
}

struct known *names_intern(struct adapters *table, const char *name)
{
    struct known **link = &table->known;

    while (*link && strcmp((*link)->name, name) != 0)
        link = &(*link)->next;
    if (*link)
        return *link;

    struct known *known = calloc(1, sizeof *known + strlen(name) + 1);
    if (!known)
        return NULL;
    memcpy(known->name, name, strlen(name) + 1);

    pthread_mutex_lock(&table->names_lock);
    *link = known;
    pthread_mutex_unlock(&table->names_lock);
    return known;
}

static bool replace_text(char **holder, const char *text)
{
    char *copy = text ? strdup(text) : NULL;

    if (text && !copy)
        return false;

    free(*holder);
    *holder = copy;
    return true;
}

bool names_set_source(struct adapters *table, struct known *known, const char *source)
{
    pthread_mutex_lock(&table->names_lock);
    bool ok = replace_text(&known->source, source);
    pthread_mutex_unlock(&table->names_lock);
    return ok;
}

void names_set_active(struct adapters *table, struct known *known)
{
    const struct slot *slot = known ? slots_find(table, known) : NULL;

    table->active = known;
    adapter_copy_assign(&table->active_copy, slot ? slot->copy : NULL);
}

static const char *source_in(const struct model_config *model, const char *name)
{
    for (size_t i = 0; i < model->adapters.len; i++) {
        if (strcmp(model->adapters.items[i].name, name) == 0)
            return model->adapters.items[i].source;
    }
    return NULL;
}

static const char *active_in(const struct model_config *model)
{
    for (size_t i = 0; model && i < model->adapters.len; i++) {
        if (model->adapters.items[i].active)
            return model->adapters.items[i].name;
    }
    return NULL;
}

static bool same_text(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

/* Only what the configuration has changed overrides what commands have done. */
int names_configure(struct adapters *table, const struct model_config *model,
                    struct tenon_error *err)
{
    for (size_t i = 0; i < model->adapters.len; i++) {
        if (!names_intern(table, model->adapters.items[i].name))
            return fail_memory(err);
    }

    for (struct known *known = table->known; known; known = known->next) {
        const char *source = source_in(model, known->name);

        known->fatal = (struct digest){0}; /* every reload gives it another chance */
        if (same_text(source, known->configured_source))
            continue;
        if (!names_set_source(table, known, source) ||
            !replace_text(&known->configured_source, source))
            return fail_memory(err);

        slots_retire_name(table, known, NULL);
        if (known == table->active)
            names_set_active(table, source ? known : NULL);
    }

    const char *active = active_in(model);
    if (!same_text(active, active_in(table->model)))
        names_set_active(table, active ? names_find(table, active) : NULL);
    return TENON_OK;
}

void adapters_forget_commands(struct adapters *adapters)
{
    const char *active = active_in(adapters->model);

    for (struct known *known = adapters->known; known; known = known->next) {
        if (!names_set_source(adapters, known, known->configured_source))
            names_set_source(adapters, known, NULL);
        slots_retire_name(adapters, known, NULL);
        known->fatal = (struct digest){0};
    }
    names_set_active(adapters, active ? names_find(adapters, active) : NULL);
}

void names_clear(struct adapters *table)
{
    adapter_copy_unref(table->active_copy);

    for (struct known *next, *known = table->known; known; known = next) {
        next = known->next;
        adapter_copy_unref(known->offered);
        free(known->source);
        free(known->configured_source);
        free(known);
    }
}
