#include "engine/models/stand.h"

#include "loader/resolve.h"

#include <sys/param.h>

enum { MAX_SEQUENCES = 8, MAX_ROWS = 64, MAX_CONTEXT = 256 };

int stand_init(struct stand *stand, const char *path, const struct tenon_vocabulary *vocabulary,
               struct tenon_error *err)
{
    struct backend_query query = {.name = "cpu"};
    struct notice_sink sink = {events_ignore, NULL};
    int status;

    stand->target = (struct models_target){
        .backend = &stand->backend,
        .path = path,
        .vocabulary = vocabulary,
        .limits = &stand->limits,
        .quantize = QUANTIZE_AUTO,
    };
    if ((status = resolve_backend(&query, &sink, &stand->backend, err)) != TENON_OK ||
        (status = model_open(path, &stand->target.model, err)) != TENON_OK)
        return status;

    stand->n_pages = MAX_SEQUENCES * howmany(MAX_CONTEXT, stand->backend.info->page_tokens);
    stand->limits = (struct tenon_limits){
        .size = TENON_LIMITS_SIZE,
        .max_rows = MAX_ROWS,
        .max_wanted_rows = MAX_ROWS,
        .max_sequences = MAX_SEQUENCES,
        .max_context = MAX_CONTEXT,
        .n_pages = &stand->n_pages,
    };
    return TENON_OK;
}

void stand_clear(struct stand *stand)
{
    models_free(stand->models);
    model_free(stand->target.model);
    backend_clear(&stand->backend);
}

int stand_renew(struct stand *stand, struct tenon_error *err)
{
    models_free(stand->models);
    stand->models = NULL;
    return models_new(&stand->target, &stand->models, err);
}

int stand_load(struct stand *stand, struct tenon_error *err)
{
    models_plan(stand->models);
    return models_load(stand->models, err);
}
