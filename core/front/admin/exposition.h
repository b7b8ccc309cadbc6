/* exposition.h: Prometheus's text format. */
#ifndef FRONT_ADMIN_EXPOSITION_H
#define FRONT_ADMIN_EXPOSITION_H

#include "base/buf.h"

#include <stdint.h>

#define EXPOSITION_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Names and values in turn. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* The family that is being written. */
struct exposition {
    struct buf *out;
    const char *name;
    const char *model; /* each sample's first label, or NULL */
};

void exposition_begin(struct exposition *family, const char *name, const char *type,
                      const char *help);

/* `suffix` follows the family's name. `labels` may be NULL, and their values may be any bytes. */
void exposition_count(const struct exposition *family, const char *suffix,
                      const char *const *labels, uint64_t value);
void exposition_real(const struct exposition *family, const char *suffix, const char *const *labels,
                     double value);

#endif
