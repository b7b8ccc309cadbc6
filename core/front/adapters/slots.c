/* slots.c: which slot a load gets, and keeping the engine's slots the same as the table's. */
#include "base/log.h"
#include "config/config.h"
#include "engine/protocol.h"
#include "front/adapters/table.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

/* An adapter is given up once this many engines in a row have ended while they were loading it. */
enum { MAX_LOST_ENGINES = 3 };

/* From the best to take to the worst. */
enum fitness { IS_FREE, HAS_OLDER_SELF, IS_IDLE, IS_CLAIMED_ALREADY, IS_DRAINING, IS_BUSY };

struct slot *slots_find(struct adapters *table, const struct known *known)
{
    for (uint32_t i = 0; known && i < table->n_slots; i++) {
        if (table->slots[i].known == known)
            return &table->slots[i];
    }
    return NULL;
}

/* What has the name now serves only the requests that are bound to it. */
void slots_retire_name(struct adapters *table, const struct known *known, const struct load *but)
{
    struct slot *slot = slots_find(table, known);
    struct load *load;

    if (slot)
        slot->known = NULL;

    TAILQ_FOREACH (load, &table->loads, link) {
        if (load != but && load->purpose == LOAD_FOR_REQUESTS &&
            strcmp(load->name, known->name) == 0)
            load->is_superseded = true;
    }
}

void slots_tidy(struct adapters *table)
{
    for (struct slot *slot = table->slots; slot < table->slots + table->n_slots; slot++) {
        if (!slot->known && slot->n_bindings == 0 && !slot->is_restoring)
            adapter_copy_assign(&slot->copy, NULL);
    }
}

static void send_copy(struct adapters *table, const struct slot *slot,
                      const struct adapter_copy *copy)
{
    struct message command = {
        .type = COMMAND_LOAD_ADAPTER,
        .adapter = {.slot = (uint32_t)(slot - table->slots),
                    .path = copy->path,
                    .digest = copy->digest},
    };

    table->host.send(table->host.context, &command);
}

static void store_from_peer(struct load *load)
{
    if (rename(load->staged_path, load->stored_path) != 0) {
        log_warning("[%s] adapter %s will be lost once it is evicted: cannot rename %s: %s",
                    load->table->model->name, load->name, load->staged_path, strerror(errno));
        unlink(load->stored_path); /* older weights must not come back under its name */
        return;
    }

    free(load->staged_path);
    load->staged_path = NULL;
}

/* Gives the load's name to its slot, which has its content. */
static int give_name(struct load *load)
{
    struct adapters *table = load->table;
    struct known *known = names_intern(table, load->name);

    if (!known ||
        (load->purpose != LOAD_FOR_REQUESTS && !names_set_source(table, known, load->source)))
        return fail_memory(&load->err);
    if (load->staged_path)
        store_from_peer(load);

    slots_retire_name(table, known, load);
    load->slot->known = known;
    known->fatal = (struct digest){0};
    if (load->purpose == LOAD_AND_ACTIVATE || known == table->active)
        names_set_active(table, known);
    return TENON_OK;
}

static void settle(struct load *load)
{
    load->slot->last_use = ++load->table->n_uses;
    if (!load->is_superseded)
        give_name(load);
    load_end(load);
}

static void commit(struct load *load)
{
    struct adapters *table = load->table;
    struct slot *slot = load->slot;

    if (slot->known && strcmp(slot->known->name, load->name) != 0) {
        load->evicted = slot->known->name;
        table->stats.n_evictions++;
    }
    table->stats.n_loads++;
    log_info("[%s] adapter %s is in slot %td%s%s", table->model->name, load->name,
             slot - table->slots, load->evicted ? ", in place of " : "",
             load->evicted ? load->evicted : "");

    slot->known = NULL;
    slot->n_lost_restores = 0;
    adapter_copy_assign(&slot->copy, load->copy);
    settle(load);
}

static enum fitness fitness_of(const struct slot *slot, const struct load *load)
{
    if (slot->n_bindings > 0 && slot == load->slot)
        return IS_CLAIMED_ALREADY;
    if (slot->n_bindings > 0)
        return slot->known ? IS_BUSY : IS_DRAINING;
    if (!slot->known)
        return IS_FREE;
    return !load->is_superseded && strcmp(slot->known->name, load->name) == 0 ? HAS_OLDER_SELF
                                                                              : IS_IDLE;
}

/* NULL while other loads have claimed all that would do. */
static struct slot *choose_slot(const struct load *load)
{
    struct adapters *table = load->table;
    struct slot *best = NULL;
    enum fitness best_fitness = IS_BUSY;

    for (struct slot *slot = table->slots; slot < table->slots + table->n_slots; slot++) {
        enum fitness fitness = fitness_of(slot, load);

        if ((slot->claimant && slot->claimant != load) ||
            (load->wanted_slot != ANY_SLOT && slot != &table->slots[load->wanted_slot]))
            continue;

        if (!best || fitness < best_fitness ||
            (fitness == best_fitness && fitness != IS_FREE && slot->last_use < best->last_use)) {
            best = slot;
            best_fitness = fitness;
        }
    }
    return best;
}

/* The slot that has this very content under this name, if the load may use it. */
static struct slot *find_resident(const struct load *load)
{
    struct slot *slot = slots_find(load->table, names_find(load->table, load->name));

    if (!slot || load->wanted_slot != ANY_SLOT || (slot->claimant && slot->claimant != load))
        return NULL;
    return digest_equal(slot->copy->digest, load->copy->digest) ? slot : NULL;
}

static int check_placeable(struct load *load)
{
    const struct adapters *table = load->table;
    const struct known *known = names_find(table, load->name);
    bool is_barred = load->purpose == LOAD_FOR_REQUESTS && known &&
                     digest_equal(known->fatal, load->copy->digest);

    if (table->n_slots == 0)
        return fail(&load->err, TENON_EUNSUPPORTED, "%s",
                    table->model->adapter_slots == 0 ? "adapter_slots is 0"
                                                     : "the model's backend takes no adapters");
    if (load->wanted_slot >= (int)table->n_slots)
        return fail(&load->err, TENON_EINVAL, "there is no slot %d: the slots are 0 to %u",
                    load->wanted_slot, table->n_slots - 1);
    if (load->n_lost_engines >= MAX_LOST_ENGINES || is_barred)
        return fail(&load->err, TENON_EUNAVAILABLE, "%d engines ended while they were loading it",
                    MAX_LOST_ENGINES);
    return TENON_OK;
}

/* It chooses again each time, since another slot may have drained before the one that it claimed.
 */
void slots_place(struct load *load)
{
    if (check_placeable(load) != TENON_OK) {
        load_end(load);
        return;
    }

    struct slot *resident = find_resident(load);
    struct slot *slot = resident ? resident : choose_slot(load);

    if (load->slot && load->slot != slot) {
        load->slot->claimant = NULL;
        table_wake(load->table);
    }
    load->slot = slot;

    if (resident) {
        settle(load);
    } else if (slot) {
        slot->claimant = load;
        if (slot->n_bindings > 0 || slot->is_restoring)
            return;

        load->stage = STAGE_SENT;
        send_copy(load->table, slot, load->copy);
    }
}

void adapters_on_effect(struct adapters *adapters, const struct message *effect)
{
    if (effect->adapter.slot >= adapters->n_slots)
        return;

    struct slot *slot = &adapters->slots[effect->adapter.slot];
    struct load *load = slot->claimant;
    int status = effect->adapter.status;
    const char *message = effect->adapter.message ? effect->adapter.message : "";

    if (slot->is_restoring) {
        slot->is_restoring = false;
        slot->n_lost_restores = 0;
        adapters->bindings_changed = true;
        if (status != TENON_OK) {
            log_warning("[%s] the adapter in slot %u was not restored: %s", adapters->model->name,
                        effect->adapter.slot, message);
            bindings_evacuate(adapters, slot);
        }
    } else if (load && load->stage == STAGE_SENT && status == TENON_OK) {
        commit(load);
    } else if (load && load->stage == STAGE_SENT) {
        error_set(&load->err, status, "%s", message);
        load_end(load);
    }
    table_wake(adapters);
}

bool adapters_await_engine(const struct adapters *adapters)
{
    for (uint32_t i = 0; i < adapters->n_slots; i++) {
        const struct slot *slot = &adapters->slots[i];

        if (slot->is_restoring || (slot->claimant && slot->claimant->stage == STAGE_SENT))
            return true;
    }
    return false;
}

static void give_up_restoring(struct adapters *table, struct slot *slot)
{
    struct tenon_error err = ERROR_INIT;

    error_set(&err, TENON_EUNAVAILABLE,
              "The adapter `%s` cannot be loaded: %d engines ended while they were loading it",
              slot->known ? slot->known->name : "(replaced)", MAX_LOST_ENGINES);
    log_error("[%s] %s", table->model->name, err.message);
    table->stats.n_failed_loads++;
    bindings_fail(table, slot, &err);

    if (slot->known)
        slot->known->fatal = slot->copy->digest;
    slot->known = NULL;
    adapter_copy_assign(&slot->copy, NULL);
}

/* It fails when it is next placed. Later requests are spared the same crashes. */
static void give_up_loading(const struct load *load)
{
    struct known *known = names_find(load->table, load->name);

    if (known && load->purpose == LOAD_FOR_REQUESTS && !load->is_superseded)
        known->fatal = load->copy->digest;
}

bool adapters_accuse(struct adapters *adapters, uint32_t filling_slot)
{
    if (filling_slot == 0 || filling_slot > adapters->n_slots)
        return false;

    struct slot *slot = &adapters->slots[filling_slot - 1];
    struct load *load = slot->claimant;

    if (slot->is_restoring) {
        if (++slot->n_lost_restores >= MAX_LOST_ENGINES)
            give_up_restoring(adapters, slot);
        return true;
    }
    if (!load || load->stage != STAGE_SENT)
        return false;

    if (++load->n_lost_engines >= MAX_LOST_ENGINES)
        give_up_loading(load);
    return true;
}

void adapters_engine_stopped(struct adapters *adapters)
{
    struct load *load;

    adapters->has_engine = false;
    for (uint32_t i = 0; i < adapters->n_slots; i++)
        adapters->slots[i].is_restoring = false;

    TAILQ_FOREACH (load, &adapters->loads, link) {
        if (load->stage == STAGE_SENT)
            load->stage = STAGE_PLACING;
    }
    table_wake(adapters);
}

void adapters_engine_started(struct adapters *adapters, uint32_t n_slots)
{
    uint32_t n_before = adapters->n_slots;

    adapters_engine_stopped(adapters);
    slots_tidy(adapters);
    adapters->has_engine = true;
    adapters->n_slots = MIN(n_slots, MAX_ADAPTER_SLOTS);

    for (uint32_t i = 0; i < n_before; i++) {
        struct slot *slot = &adapters->slots[i];

        if (!slot->copy)
            continue;

        slot->is_restoring = i < adapters->n_slots;
        if (slot->is_restoring)
            send_copy(adapters, slot, slot->copy);
        else
            bindings_evacuate(adapters, slot);
    }
}
