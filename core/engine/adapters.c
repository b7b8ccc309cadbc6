#include "engine/adapters.h"

#include "engine/stages/chain.h"
#include "loader/call.h"
#include "model/adapter.h"

static const struct tenon_lora *find_feature(const struct backend *backend)
{
    const struct tenon_lora *lora = backend_feature(backend, TENON_LORA_ID);

    return lora && TENON_HAS(lora, struct tenon_lora, load_adapter) && lora->load_adapter ? lora
                                                                                          : NULL;
}

bool adapters_are_taken_by(const struct backend *backend)
{
    return find_feature(backend) != NULL;
}

int adapters_fill_slot(const struct setup *setup, struct tenon_instance *instance, uint32_t slot,
                       const struct tenon_adapter *deltas, struct tenon_error *err)
{
    const struct library *library = setup->backend.library;
    const struct tenon_lora *lora = find_feature(&setup->backend);

    if (!lora || slot >= setup->limits.n_adapter_slots)
        return fail(err, TENON_EUNSUPPORTED, "the %s backend has no adapter slot %u", library->name,
                    slot);

    call_begin(library->path, err);
    return call_end(lora->load_adapter(instance, slot, deltas, err), err);
}

static int load(const struct setup *setup, struct tenon_instance *instance, struct chain *chain,
                const struct message *command, struct adapter **adapter, struct tenon_error *err)
{
    const struct tenon_adapter *deltas;
    uint32_t slot = command->adapter.slot;
    struct digest digest;
    int status;

    if ((status = adapter_open(command->adapter.path, adapter, err)) != TENON_OK ||
        (status = adapter_pack(*adapter, -1, &digest, err)) != TENON_OK)
        return status;
    if (!digest_equal(digest, command->adapter.digest))
        return fail(err, TENON_EIO, "%s has changed", command->adapter.path);

    if ((status = adapter_deltas(*adapter, setup->model, setup->program, &deltas, err)) != TENON_OK)
        return status;
    return chain ? chain_load_adapter(chain, slot, deltas, err)
                 : adapters_fill_slot(setup, instance, slot, deltas, err);
}

void adapters_do_load(const struct setup *setup, struct tenon_instance *instance,
                      struct chain *chain, const struct message *command, struct channel *channel)
{
    struct message effect = {.type = EFFECT_ADAPTER_LOADED, .adapter = command->adapter};
    struct tenon_error err = ERROR_INIT;
    struct adapter *adapter = NULL;

    effect.adapter.status = load(setup, instance, chain, command, &adapter, &err);
    effect.adapter.message = effect.adapter.status == TENON_OK ? "" : err.message;

    adapter_free(adapter);
    channel_send(channel, &effect);
}
