/* publisher.h: tells routers what one model's prefix cache holds, as vLLM's KV events on ZeroMQ.
 *
 * It outlives engines, so subscribers stay connected and the numbering goes on. Loop thread only.
 * A build without ZeroMQ has absent.c in place of publisher.c.
 */
#ifndef FRONT_KV_PUBLISHER_H
#define FRONT_KV_PUBLISHER_H

#include "config/config.h"

struct adapters;
struct event_base;
struct kv_changes;
struct kv_publisher;

/* Whether this build can publish for the model, if its settings ask for that. */
int kv_publisher_check(const struct model_config *model, struct tenon_error *err);

/* Binds the model's addresses. *out is NULL if it has none, and the rest take that. */
int kv_publisher_new(struct event_base *base, const struct model_config *model,
                     struct kv_publisher **out, struct tenon_error *err);
void kv_publisher_free(struct kv_publisher *publisher);

/* One batch. The adapters give the slots their names. */
void kv_publisher_tell(struct kv_publisher *publisher, const struct kv_changes *changes,
                       const struct adapters *adapters);

/* Says that the cache is empty, unless that was the last thing said. */
void kv_publisher_tell_cleared(struct kv_publisher *publisher);

#endif
