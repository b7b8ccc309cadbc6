/* split.h: a GGUF file in parts, which are named NAME-00001-of-00003.gguf and so on.
 *
 * The first part has the model's keys. Any part may have tensors, and each says which part it is.
 */
#ifndef MODEL_SPLIT_H
#define MODEL_SPLIT_H

#include "model/gguf.h"

enum { SPLIT_MAX_PARTS = 1024 };

struct split {
    uint32_t index; /* from 0 */
    uint32_t n_parts;
    uint32_t n_tensors; /* in all parts */
};

/* What a name says: the first of one if it is not a part's. */
uint32_t split_index(const char *name);
uint32_t split_count(const char *name);

/* Makes a name that of another of its parts, which is as long. Any other name is left alone. */
void split_rename(char *name, uint32_t index);

/* What the keys of the file at `path` say, which must be what its name says if it is a part. */
int split_read(const struct gguf *gguf, const char *path, struct split *out,
               struct tenon_error *err);

#endif
