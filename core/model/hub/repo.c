#include "model/hub/repo.h"

#include "base/clock.h"

#include <limits.h>
#include <string.h>
#include <time.h>

enum { MAX_NAME_BYTES = 1024, REPORT_MS = 50 };

bool repo_is_hash(const char *text, size_t n_digits)
{
    return text && strspn(text, "0123456789abcdef") == n_digits && text[n_digits] == '\0';
}

bool repo_is_file_name(const char *name)
{
    if (!name || strlen(name) > MAX_NAME_BYTES)
        return false;

    for (const char *at = name; *at; at++) {
        if ((uint8_t)*at < ' ' || *at == '\\')
            return false;
    }

    for (const char *part = name;; part++) {
        size_t len = strcspn(part, "/");

        /* The first test catches "", "." and "..". */
        if (strspn(part, ".") >= len || len > NAME_MAX)
            return false;
        part += len;
        if (*part == '\0')
            return true;
    }
}

int repo_report(struct repo *repo, struct tenon_error *err)
{
    const struct hub_options *options = repo->options;

    if (!repo->reports_progress || !options->on_progress ||
        options->on_progress(options->context, repo->current_file,
                             repo->total_bytes > 0 ? repo->done_bytes : 0, repo->total_bytes))
        return TENON_OK;
    return fail(err, TENON_ECANCELLED, "the download was cancelled");
}

int repo_pause(struct repo *repo, unsigned duration_ms, struct tenon_error *err)
{
    int status = TENON_OK;

    for (unsigned ms = 0; status == TENON_OK && ms < duration_ms; ms += REPORT_MS) {
        nanosleep(&(struct timespec){.tv_nsec = REPORT_MS * NS_PER_MS}, NULL);
        status = repo_report(repo, err);
    }
    return status;
}
