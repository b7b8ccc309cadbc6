/* adapters.c: the table's life, and the one place from which it moves loads on and calls back. */
#include "config/config.h"
#include "front/adapters/table.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/param.h>

void table_wake(struct adapters *table)
{
    event_active(table->due, EV_TIMEOUT, 0);
}

static void advance(struct load *load)
{
    struct adapters *table = load->table;
    bool is_unwanted =
        load->purpose == LOAD_FOR_REQUESTS ? load->n_bindings == 0 : load->is_cancelled;

    if (load->is_stranded)
        load->err = table->stranding;
    else if (is_unwanted && !load_has_failed(load))
        error_set(&load->err, TENON_ECANCELLED, "it was cancelled");

    if (load_has_failed(load)) {
        load_end(load);
    } else if (load->purpose == LOAD_FOR_PEER) {
        struct known *known = names_find(table, load->name);

        if (known)
            adapter_copy_assign(&known->offered, load->copy);
        load_end(load);
    } else if (table->has_engine) {
        slots_place(load);
    }
}

/* A callback may start or cancel loads, but only this removes any. */
static void call_back(struct adapters *table)
{
    for (struct load *next, *load = TAILQ_FIRST(&table->loads); load; load = next) {
        next = TAILQ_NEXT(load, link);
        if (load->stage == STAGE_ENDED)
            load_report_and_free(load);
    }

    if (table->bindings_changed && !table->is_freed) {
        table->bindings_changed = false;
        table->host.on_change(table->host.context);
    }
}

static void on_due(evutil_socket_t fd, short what, void *context)
{
    struct adapters *table = context;
    struct load *load;

    (void)fd;
    (void)what;
    slots_tidy(table);
    TAILQ_FOREACH (load, &table->loads, link) {
        if (load->stage == STAGE_PLACING)
            advance(load);
    }

    table->is_calling_back = true;
    call_back(table);
    table->is_calling_back = false;

    if (table->is_freed)
        adapters_free(table);
}

int adapters_new(const struct adapters_host *host, const struct config *config,
                 const struct model_config *model, struct adapters **out, struct tenon_error *err)
{
    struct adapters *table = calloc(1, sizeof *table);

    if (!table || !(table->due = event_new(host->base, -1, 0, on_due, table))) {
        free(table);
        return fail_memory(err);
    }

    table->host = *host;
    table->n_slots = MIN(model->adapter_slots, MAX_ADAPTER_SLOTS);
    pthread_mutex_init(&table->names_lock, NULL);
    TAILQ_INIT(&table->loads);

    int status = adapters_reconfigure(table, config, model, err);
    if (status != TENON_OK) {
        adapters_free(table);
        return status;
    }
    *out = table;
    return TENON_OK;
}

int adapters_reconfigure(struct adapters *adapters, const struct config *config,
                         const struct model_config *model, struct tenon_error *err)
{
    int status = names_configure(adapters, model, err);
    if (status != TENON_OK)
        return status;

    struct config *before = adapters->config;

    adapters->config = config_ref((struct config *)config);
    adapters->model = model;
    config_free(before);
    table_wake(adapters);
    return TENON_OK;
}

static void end_loads(struct adapters *table)
{
    struct load *load;

    TAILQ_FOREACH (load, &table->loads, link)
        load->is_cancelled = true;
    worker_free(table->file_reader);
    worker_free(table->peer_reader);
    table->file_reader = table->peer_reader = NULL;

    TAILQ_FOREACH (load, &table->loads, link) {
        if (load->stage != STAGE_ENDED)
            error_set(&load->err, TENON_EUNAVAILABLE, "the model is gone");
        load->stage = STAGE_ENDED;
    }
    call_back(table);
}

void adapters_free(struct adapters *adapters)
{
    if (!adapters)
        return;

    adapters->is_freed = true;
    if (adapters->is_calling_back)
        return;

    adapters->is_calling_back = true;
    bindings_orphan(adapters);
    end_loads(adapters);

    for (uint32_t i = 0; i < adapters->n_slots; i++)
        adapter_copy_unref(adapters->slots[i].copy);
    names_clear(adapters);
    pthread_mutex_destroy(&adapters->names_lock);
    event_free(adapters->due);
    config_free(adapters->config);
    free(adapters);
}

struct adapters_stats adapters_stats(const struct adapters *adapters)
{
    struct adapters_stats stats = adapters->stats;
    const struct load *load;

    stats.n_slots = adapters->n_slots;
    for (uint32_t i = 0; i < adapters->n_slots; i++)
        stats.n_resident += adapters->slots[i].copy != NULL;
    TAILQ_FOREACH (load, &adapters->loads, link)
        stats.n_waiting += load->n_bindings;
    return stats;
}

const char *adapters_slot_name(const struct adapters *adapters, uint32_t index)
{
    const struct known *known = index < adapters->n_slots ? adapters->slots[index].known : NULL;

    return known ? known->name : NULL;
}

void adapters_list_busy(const struct adapters *adapters, struct buf *used, struct buf *awaited)
{
    const struct load *load;

    for (uint32_t i = 0; i < adapters->n_slots; i++) {
        if (adapters->slots[i].known && adapters->slots[i].n_bindings > 0)
            buf_printf(used, "%s%s", used->len > 0 ? "," : "", adapters->slots[i].known->name);
    }
    TAILQ_FOREACH (load, &adapters->loads, link) {
        if (load->n_bindings > 0)
            buf_printf(awaited, "%s%s", awaited->len > 0 ? "," : "", load->name);
    }
}

static json_t *describe_slot(const struct slot *slot, uint32_t index)
{
    return json_pack("{si ss? ss sI si sb}", "slot", (int)index, "name",
                     slot->known ? slot->known->name : NULL, "digest",
                     adapter_digest_text(slot->copy->digest).text, "bytes",
                     (json_int_t)slot->copy->n_bytes, "requests", (int)slot->n_bindings, "draining",
                     slot->claimant || !slot->known);
}

json_t *adapters_describe(const struct adapters *adapters)
{
    json_t *names = json_array();
    json_t *slots = json_array();
    bool ok = true;

    for (const struct known *known = adapters->known; known; known = known->next) {
        if (known->source)
            ok &= json_array_append_new(names, json_string(known->name)) == 0;
    }
    for (uint32_t i = 0; i < adapters->n_slots; i++) {
        if (adapters->slots[i].copy)
            ok &= json_array_append_new(slots, describe_slot(&adapters->slots[i], i)) == 0;
    }

    json_t *all = json_pack("{ss? so si so}", "active",
                            adapters->active ? adapters->active->name : NULL, "known", names,
                            "waiting", (int)adapters_stats(adapters).n_waiting, "slots", slots);
    if (ok)
        return all;

    json_decref(all);
    return NULL;
}
