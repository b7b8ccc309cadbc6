#include "events/recap.h"

enum { MAX_CHOICE_EVENTS = 256 };

static json_t *recap_of(json_t *recaps, const char *model)
{
    if (!json_object_get(recaps, model))
        json_object_set_new(recaps, model, json_object());
    return json_object_get(recaps, model);
}

/* A search that fails during a reload says nothing of the engine that still serves, so a try counts
 * only once its load is complete. */
static void update_choice(json_t *recap, enum event_kind kind, json_t *record)
{
    json_t *tried = json_object_get(recap, "tried");

    switch (kind) {
    case EVENT_RUNTIME_RESOLUTION_STARTED:
        json_object_set_new(recap, "tried", json_array());
        break;
    case EVENT_NATIVE_LIBRARY_LOADED:
    case EVENT_NATIVE_LIBRARY_REJECTED:
    case EVENT_NATIVE_LIBRARY_UNAVAILABLE:
    case EVENT_ABI_FAILED:
    case EVENT_RUNTIME_RESOLUTION_COMPLETED:
    case EVENT_RUNTIME_RESOLUTION_FAILED:
    case EVENT_BACKEND_DEVICE_SELECTED:
        if (json_array_size(tried) < MAX_CHOICE_EVENTS)
            json_array_append(tried, record);
        break;
    case EVENT_NATIVE_MODEL_LOAD_COMPLETED:
    case EVENT_MODEL_RECOVERY_COMPLETED:
    case EVENT_MODEL_AVAILABLE:
        if (tried)
            json_object_set(recap, "chosen", tried);
        break;
    case EVENT_MODEL_UNAVAILABLE:
        json_object_del(recap, "chosen");
        break;
    default:
        break;
    }
}

void recap_update(json_t *recaps, const char *model, enum event_kind kind, json_t *record)
{
    json_t *recap = recap_of(recaps, model);

    update_choice(recap, kind, record);
    if (json_object_get(record, "progress"))
        json_object_set(recap, "progress", record);
    else if (json_object_get(record, "duration_ms"))
        json_object_del(recap, "progress");
}

json_t *recap_backend_choice(const json_t *recaps, const char *model)
{
    const json_t *recap = json_object_get(recaps, model);
    json_t *chosen = json_object_get(recap, "chosen");

    return chosen ? chosen : json_object_get(recap, "tried");
}

json_t *recap_progress(const json_t *recaps, const char *model)
{
    return json_object_get(json_object_get(recaps, model), "progress");
}
