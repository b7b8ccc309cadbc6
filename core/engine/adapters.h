/* adapters.h: an engine's side of loading an adapter into a slot. */
#ifndef ENGINE_ADAPTERS_H
#define ENGINE_ADAPTERS_H

#include "engine/channel.h"
#include "engine/setup.h"

#include <tenon/lora.h>

struct chain;

bool adapters_are_taken_by(const struct backend *backend);

int adapters_fill_slot(const struct setup *setup, struct tenon_instance *instance, uint32_t slot,
                       const struct tenon_adapter *deltas, struct tenon_error *err);

/* Does a COMMAND_LOAD_ADAPTER, and sends its effect. No batch may be in flight. A failure leaves
 * the slot as it was, and the engine sound. `chain` is NULL for a whole model. */
void adapters_do_load(const struct setup *setup, struct tenon_instance *instance,
                      struct chain *chain, const struct message *command, struct channel *channel);

#endif
