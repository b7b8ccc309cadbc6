/* adapters.h: an engine's side of loading an adapter into a slot. */
#ifndef ENGINE_ADAPTERS_H
#define ENGINE_ADAPTERS_H

#include "engine/channel.h"
#include "engine/setup.h"

bool adapters_are_taken_by(const struct backend *backend);

/* Does a COMMAND_LOAD_ADAPTER, and sends its effect. No batch may be in flight. A failure leaves
 * the slot as it was, and the engine sound. */
void adapters_do_load(const struct setup *setup, struct tenon_instance *instance,
                      const struct message *command, struct channel *channel);

#endif
