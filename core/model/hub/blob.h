/* blob.h: downloading files into the snapshot of repo->commit. */
#ifndef MODEL_HUB_BLOB_H
#define MODEL_HUB_BLOB_H

#include "model/hub/repo.h"

/* How much of the file has yet to arrive. */
uint64_t blob_missing_bytes(const struct repo *repo, const struct repo_file *file);

/* Resumes, checks and links it. Does nothing if it is there already. */
int blob_fetch(struct repo *repo, const struct repo_file *file, struct tenon_error *err);

#endif
