/* copy.h: an adapter's content, in a file that has no name and so never changes or outlives us.
 *
 * Whoever makes one may hand it to the loop's thread, which alone counts references from then on.
 */
#ifndef FRONT_ADAPTERS_COPY_H
#define FRONT_ADAPTERS_COPY_H

#include "base/digest.h"
#include "base/error.h"

struct adapter_copy {
    size_t n_references;
    int fd;
    char path[64]; /* by which an engine opens it */
    uint64_t n_bytes;
    struct digest digest;
};

struct digest_text {
    char text[33];
};

struct digest_text adapter_digest_text(struct digest digest);

/* Of a PEFT folder or a file. Blocks. */
int adapter_copy_read(const char *path, struct adapter_copy **out, struct tenon_error *err);

/* Or start with an empty one, write a packed adapter to its fd, and check that, which blocks. */
int adapter_copy_new(struct adapter_copy **out, struct tenon_error *err);
int adapter_copy_check(struct adapter_copy *copy, struct tenon_error *err);

/* Writes it to a new file whose name is `prefix` and some letters, and which the caller renames or
 * removes. Blocks. */
int adapter_copy_save(const struct adapter_copy *copy, const char *prefix, char **path,
                      struct tenon_error *err);

/* Both take NULL. */
struct adapter_copy *adapter_copy_ref(struct adapter_copy *copy);
void adapter_copy_unref(struct adapter_copy *copy);

/* Makes *holder refer to `copy` instead. */
void adapter_copy_assign(struct adapter_copy **holder, struct adapter_copy *copy);

#endif
