/* absent.c: publisher.h, for a build without ZeroMQ. */
#include "front/kv/publisher.h"

int kv_publisher_check(const struct model_config *model, struct tenon_error *err)
{
    if (!model->kv_events.text)
        return TENON_OK;
    return fail(err, TENON_EINVAL,
                "%s: kv_events needs ZeroMQ and msgpack-c, and this tenon was built without them: "
                "install both, and configure it --with-zeromq",
                model->origin);
}

int kv_publisher_new(struct event_base *base, const struct model_config *model,
                     struct kv_publisher **out, struct tenon_error *err)
{
    (void)base;
    *out = NULL;
    return kv_publisher_check(model, err);
}

void kv_publisher_free(struct kv_publisher *publisher)
{
    (void)publisher;
}

void kv_publisher_tell(struct kv_publisher *publisher, const struct kv_changes *changes,
                       const struct adapters *adapters)
{
    (void)publisher;
    (void)changes;
    (void)adapters;
}

void kv_publisher_tell_cleared(struct kv_publisher *publisher)
{
    (void)publisher;
}
