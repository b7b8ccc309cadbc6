/* identity.h: the root of every page's key, which names all that its bits depend on beside its
 * tokens. */
#ifndef ENGINE_IDENTITY_H
#define ENGINE_IDENTITY_H

#include "base/digest.h"
#include "engine/setup.h"

/* What two daemons must have in common to use each other's pages. */
struct page_origin {
    struct digest model;
    struct digest build; /* of Tenon and the backend, with the pages' layout */
};

/* Call it once the weights have been read. */
struct page_origin identity_origin(const struct setup *setup);

/* It begins with a secret, so that nobody can craft
 * prompts whose keys collide. That is kept in state_dir, or lasts for this run if that is NULL or
 * cannot hold it. */
struct digest identity_make(struct page_origin origin, const char *state_dir);

#endif
