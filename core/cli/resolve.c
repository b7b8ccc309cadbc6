#include "cli/resolve.h"

#include "cli/progress.h"
#include "model/hub.h"

static bool show_progress(void *context, const char *file, uint64_t done_bytes,
                          uint64_t total_bytes)
{
    cli_progress_show(context, file, done_bytes, total_bytes);
    return true;
}

int cli_resolve_model(const char *source, bool refresh, char **path, struct tenon_error *err)
{
    struct cli_progress progress = {0};
    struct hub_options options = {
        .refresh = refresh,
        .on_progress = show_progress,
        .context = &progress,
    };
    int status = hub_resolve(source, &options, path, err);

    cli_progress_end(&progress);
    return status;
}
