#include "loader/backend.h"

#include "loader/call.h"

#include <tenon/picks.h>

enum { MAX_PAGE_TOKENS = 65536 };

/* Evaluates to the checked status of a call through the backend's table. */
#define CALL(backend, err, call)                                                                   \
    (call_begin((backend)->library->path, (err)), call_end((backend)->table->call, (err)))

static int open_device(struct backend *backend, struct tenon_error *err)
{
    int status = CALL(backend, err, open(&backend->library->host.abi, &backend->device, err));

    if (status != TENON_OK) {
        backend->device = NULL;
        return status;
    }

    call_enter(backend->library->path);
    const struct tenon_device_info *info = backend->table->describe(backend->device);
    call_leave();

    if (!info || !TENON_HAS(info, struct tenon_device_info, max_in_flight) || !info->description ||
        !info->numerics_id || info->page_tokens == 0 || info->page_tokens > MAX_PAGE_TOKENS)
        return fail(err, TENON_EINVAL, "its struct tenon_device_info is incomplete");

    backend->info = info;
    return TENON_OK;
}

int backend_take(struct library *library, const struct notice_sink *sink, struct backend *backend,
                 struct tenon_error *err)
{
    *backend = (struct backend){.library = library, .table = library->interface};

    int status = open_device(backend, err);
    if (status == TENON_OK)
        return TENON_OK;

    struct notice notice = {
        .kind = EVENT_NATIVE_LIBRARY_UNAVAILABLE,
        .library = library->path,
        .reason = status == TENON_EUNAVAILABLE ? "missing_device" : events_reason(status),
        .message = err->message,
    };
    sink->emit(sink->context, &notice);
    backend_clear(backend);
    return status;
}

void backend_clear(struct backend *backend)
{
    if (backend->device) {
        call_enter(backend->library->path);
        backend->table->close(backend->device);
        call_leave();
    }
    library_free(backend->library);
    *backend = (struct backend){0};
}

const void *backend_feature(const struct backend *backend, const char *id)
{
    call_enter(backend->library->path);
    const void *table = backend->library->plugin->extension(id);
    call_leave();
    return table;
}

int backend_measure(const struct backend *backend, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_memory *memory,
                    struct tenon_error *err)
{
    return CALL(backend, err, measure(backend->device, program, limits, memory, err));
}

int backend_load(const struct backend *backend, const struct tenon_program *program,
                 const struct tenon_limits *limits, struct tenon_instance **instance,
                 struct tenon_error *err)
{
    int status = CALL(backend, err, load(backend->device, program, limits, instance, err));

    if (status != TENON_OK)
        *instance = NULL;
    return status;
}

void backend_unload(const struct backend *backend, struct tenon_instance *instance)
{
    if (instance) {
        call_enter(backend->library->path);
        backend->table->unload(instance);
        call_leave();
    }
}

int backend_submit(const struct backend *backend, struct tenon_instance *instance,
                   const struct tenon_batch *batch, struct tenon_error *err)
{
    return CALL(backend, err, submit(instance, batch, err));
}

int backend_wait(const struct backend *backend, struct tenon_instance *instance,
                 const struct tenon_result **result, struct tenon_error *err)
{
    *result = NULL;

    int status = CALL(backend, err, wait(instance, result, err));
    if (status != TENON_OK)
        return status;

    if (!*result || !TENON_HAS(*result, struct tenon_result, outputs) || !(*result)->outputs)
        return fail(err, TENON_EINTERNAL, "the backend gave no result");
    return TENON_OK;
}

static bool is_answered(const struct tenon_pick *pick, const struct tenon_picked *picked)
{
    if (!picked || !TENON_HAS(picked, struct tenon_picked, row))
        return false;
    if ((pick->work & TENON_PICK_ROW) && !picked->row)
        return false;
    return !(pick->work & TENON_PICK_SCORE) || pick->n_top == 0 ||
           picked->token == TENON_NO_TOKEN || (picked->top && picked->top_logits);
}

int backend_check_result(const struct tenon_batch *batch, uint32_t n_outputs,
                         const struct tenon_result *result, struct tenon_error *err)
{
    uint32_t n_wanted = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++)
        n_wanted += batch->sequences[i]->n_wanted;

    for (uint32_t i = batch->picks || n_wanted == 0; i < n_outputs; i++) {
        if (!result->outputs[i])
            return fail(err, TENON_EINTERNAL, "its result lacks output %u", i);
    }

    for (uint32_t i = 0; batch->picks && i < n_wanted; i++) {
        if (!TENON_HAS(result, struct tenon_result, picked) || !result->picked ||
            !is_answered(batch->picks[i], result->picked[i]))
            return fail(err, TENON_EINTERNAL, "its result lacks the pick for row %u", i);
    }
    return TENON_OK;
}

int backend_export_page(const struct backend *backend, struct tenon_instance *instance,
                        uint32_t group, uint32_t page, void *out, struct tenon_error *err)
{
    return CALL(backend, err, export_page(instance, group, page, out, err));
}

int backend_import_page(const struct backend *backend, struct tenon_instance *instance,
                        uint32_t group, uint32_t page, const void *bytes, struct tenon_error *err)
{
    return CALL(backend, err, import_page(instance, group, page, bytes, err));
}
