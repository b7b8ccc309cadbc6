/* identity.h: the root of every page's key, which names all that its bits depend on beside its
 * tokens. */
#ifndef ENGINE_IDENTITY_H
#define ENGINE_IDENTITY_H

#include "base/digest.h"
#include "engine/setup.h"

/* Call it once the weights have been read. It begins with a secret, so that nobody can craft
 * prompts whose keys collide. That is kept in state_dir, or lasts for this run if that is NULL or
 * cannot hold it. */
struct digest identity_make(const struct setup *setup, const char *state_dir);

#endif
