/* content.h: whether two sets of files hold the same weights and tokenizer.
 *
 * What stat() says of the files, their stamp, settles most cases without reading them. A digest of
 * their bytes settles the rest. It is taken once, beside the first load, since by the time that it
 * is needed the files may have been overwritten.
 */
#ifndef FRONT_CONTENT_H
#define FRONT_CONTENT_H

#include "base/digest.h"
#include "base/error.h"

#include <stdatomic.h>

struct content;

/* Of a GGUF file with all its parts, or a model's folder. If `previous` is not NULL and holds the
 * same, the result has its id. Blocks, until `cancelled` is set at most. All of these are for any
 * thread. */
int content_open(const char *path, struct content *previous, const atomic_bool *cancelled,
                 struct content **out, struct tenon_error *err);
struct content *content_ref(struct content *content);
void content_unref(struct content *content);

/* Takes the digest, unless that is done. Blocks. */
void content_read(struct content *content, const atomic_bool *cancelled);

/* Never 0. Equal ids mean equal content. */
uint64_t content_id(const struct content *content);

/* Both tell whether the files are known to be untouched since content_open(). */
int content_check(const struct content *content, struct tenon_error *err);
bool content_is_current(const struct content *content);

/* Chains the stamp of any file, or of a model's folder. One that cannot be taken counts as changed.
 */
struct digest content_stamp(struct digest before, const char *path);

#endif
