/* batch.h: KV events in msgpack, as `[time, [events], rank]`. */
#ifndef FRONT_KV_BATCH_H
#define FRONT_KV_BATCH_H

#include "base/buf.h"
#include "engine/kv_log.h"
#include "front/adapters/adapters.h"

/* Both append. The changes must have a page of tokens for each that is stored. */
void kv_batch_write(struct buf *out, const struct kv_changes *changes,
                    const struct adapters *adapters);
void kv_batch_write_cleared(struct buf *out);

#endif
