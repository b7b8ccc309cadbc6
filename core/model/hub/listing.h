/* listing.h: what the hub says that a repository holds. */
#ifndef MODEL_HUB_LISTING_H
#define MODEL_HUB_LISTING_H

#include "model/hub/repo.h"

/* Fills in the newest commit of the main branch, and its files. */
int listing_fetch(struct repo *repo, struct tenon_error *err);

const struct repo_file *listing_find(const struct repo *repo, const char *name);

#endif
