/* bindings.c: from a request's name for an adapter to one content, and the slot that has it. */
#include "front/adapters/table.h"
#include "sched/params.h"

#include <stdlib.h>
#include <string.h>

static void take_slot(struct adapter_binding *binding, struct slot *slot)
{
    binding->slot = slot;
    slot->n_bindings++;
    slot->last_use = ++binding->table->n_uses;
}

static void wait_for(struct adapter_binding *binding, struct load *load)
{
    binding->load = load;
    if (load)
        load->n_bindings++;
    else
        error_set(&binding->err, TENON_ENOMEM, "out of memory");
}

static void let_go(struct adapter_binding *binding)
{
    if (binding->slot) {
        binding->slot->n_bindings--;
        binding->slot->last_use = ++binding->table->n_uses;
    }
    if (binding->load)
        binding->load->n_bindings--;

    binding->slot = NULL;
    binding->load = NULL;
}

/* Without a copy, it reads the source. */
static struct load *promote(struct adapters *table, const char *name, const char *source,
                            struct adapter_copy *copy)
{
    struct load *load = load_new(table, LOAD_FOR_REQUESTS, name);

    if (!load)
        return NULL;

    load->source = load_keep_text(load, source);
    load->copy = adapter_copy_ref(copy);
    load_start(load);
    return load;
}

/* A command that has yet to choose a slot may be slow to, as with a peer that does not answer. */
static struct load *find_load(struct adapters *table, const char *name)
{
    struct load *load;

    TAILQ_FOREACH (load, &table->loads, link) {
        if (load->stage != STAGE_ENDED && !load->is_superseded && !load->is_cancelled &&
            (load->purpose == LOAD_FOR_REQUESTS || load->slot) && strcmp(load->name, name) == 0)
            return load;
    }
    return NULL;
}

static void resolve(struct adapter_binding *binding, const struct known *known)
{
    struct adapters *table = binding->table;
    struct slot *slot = slots_find(table, known);

    if (slot && !slot->claimant) {
        take_slot(binding, slot);
        return;
    }

    struct load *load = find_load(table, known->name);
    struct adapter_copy *copy = known == table->active ? table->active_copy : NULL;

    if (!load)
        load = promote(table, known->name, known->source, slot ? slot->copy : copy);
    wait_for(binding, load);
}

int adapters_bind(struct adapters *adapters, const char *name, struct adapter_binding **out,
                  struct tenon_error *err)
{
    const struct known *known = name ? names_find(adapters, name) : adapters->active;

    *out = NULL;
    if (!known && name && name[0])
        return fail(err, TENON_ENOTFOUND,
                    "The adapter `%.200s` does not exist: /v1/models lists the names", name);
    if (!known)
        return TENON_OK;

    struct adapter_binding *binding = malloc(sizeof *binding);
    if (!binding)
        return fail_memory(err);

    *binding = (struct adapter_binding){.table = adapters, .n_references = 1, .err = ERROR_INIT};
    LIST_INSERT_HEAD(&adapters->bindings, binding, link);
    resolve(binding, known);
    *out = binding;
    return TENON_OK;
}

struct adapter_binding *adapter_binding_ref(struct adapter_binding *binding)
{
    if (binding)
        binding->n_references++;
    return binding;
}

void adapter_binding_unref(struct adapter_binding *binding)
{
    if (!binding || --binding->n_references > 0)
        return;

    if (binding->table) {
        let_go(binding);
        LIST_REMOVE(binding, link);
        table_wake(binding->table);
    }
    free(binding);
}

int adapter_binding_apply(const struct adapter_binding *binding, struct params *params,
                          struct tenon_error *err)
{
    if (!binding)
        return TENON_OK;
    if (binding->err.status != TENON_OK)
        return fail(err, TENON_EUNAVAILABLE, "%s", binding->err.message);

    const struct slot *slot = binding->slot;
    if (!slot || slot->is_restoring || !binding->table->has_engine)
        return fail(err, TENON_EBUSY, "the adapter is not in its slot yet");

    /* Apart from the bytes that a request's own cache_salt is chained with. */
    struct digest before = {~params->salt.low, params->salt.high};

    params->salt = digest_chain(before, &slot->copy->digest, sizeof slot->copy->digest);
    params->adapter_slot = (uint32_t)(slot - binding->table->slots) + 1;
    return TENON_OK;
}

/* The load has ended. Those that waited for a command that failed get what it would have replaced.
 */
void bindings_follow_load(struct load *load)
{
    struct adapters *table = load->table;
    const struct known *known = names_find(table, load->name);
    struct adapter_binding *binding;

    LIST_FOREACH (binding, &table->bindings, link) {
        if (binding->load != load)
            continue;

        let_go(binding);
        table->bindings_changed = true;

        if (!load_has_failed(load))
            take_slot(binding, load->slot);
        else if (load->purpose != LOAD_FOR_REQUESTS && known)
            resolve(binding, known);
        else
            error_set(&binding->err, TENON_EUNAVAILABLE, "The adapter `%s` cannot be loaded: %s",
                      load->name, load->err.message);
    }
}

/* A new engine lacks the slot, or would not fill it. Its bindings look for another. */
void bindings_evacuate(struct adapters *table, struct slot *slot)
{
    struct adapter_binding *binding;
    struct load *load = NULL;

    if (slot->n_bindings > 0)
        load = promote(table, slot->known ? slot->known->name : "(replaced)", NULL, slot->copy);
    if (load)
        load->is_superseded = !slot->known;

    LIST_FOREACH (binding, &table->bindings, link) {
        if (binding->slot == slot) {
            let_go(binding);
            wait_for(binding, load);
        }
    }

    slot->known = NULL;
    adapter_copy_assign(&slot->copy, NULL);
    table->bindings_changed = true;
}

void bindings_fail(struct adapters *table, const struct slot *slot, const struct tenon_error *err)
{
    struct adapter_binding *binding;

    LIST_FOREACH (binding, &table->bindings, link) {
        if (binding->slot == slot) {
            let_go(binding);
            binding->err = *err;
        }
    }
    table->bindings_changed = true;
}

void bindings_orphan(struct adapters *table)
{
    for (struct adapter_binding *binding; (binding = LIST_FIRST(&table->bindings));) {
        let_go(binding);
        LIST_REMOVE(binding, link);
        binding->table = NULL;
        error_set(&binding->err, TENON_EUNAVAILABLE, "the model is gone");
    }
}
