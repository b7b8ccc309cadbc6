/* safetensors.h: the tensor table of a Hugging Face folder, in one file or in shards. */
#ifndef MODEL_SAFETENSORS_H
#define MODEL_SAFETENSORS_H

#include "model/stored.h"

struct safetensors;

/* Whether the folder has weights that safetensors_open would look at. */
int safetensors_look_in(const char *folder, bool *is_there, struct tenon_error *err);

/* Fills an empty table, which then borrows from *out. FP8 and NVFP4 weights are joined with their
 * scales, as in scaled.h. */
int safetensors_open(const char *folder, struct stored_table *table, struct safetensors **out,
                     struct tenon_error *err);

/* One file, of any name, with its tensors as they are. */
int safetensors_open_file(const char *path, struct stored_table *table, struct safetensors **out,
                          struct tenon_error *err);
void safetensors_free(struct safetensors *files);

#endif
