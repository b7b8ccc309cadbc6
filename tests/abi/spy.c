/* A drafter that stands in front of another, and writes down its drafts. Its settings:
 *  - library: the other's file. That one reads its own settings from among these.
 *  - file: gets a line of JSON for each draft: {"n_tokens", "tokens", "scores"}.
 */
#include "drafters/common.h"

#include <dlfcn.h>
#include <stdio.h>

static void *library;
static const struct tenon_drafter *inner;
static FILE *file;

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    const struct tenon_plugin *(*entry)(const struct tenon_host *, struct tenon_error *);
    const char *library_path = setting_text(host, "library");
    const char *path = setting_text(host, "file");

    if (!library_path || !path || !(library = dlopen(library_path, RTLD_NOW | RTLD_LOCAL)) ||
        !(file = fopen(path, "ae")))
        return fail(err, TENON_EINVAL, "it needs a library, and a file that it can write");

    *(void **)&entry = dlsym(library, "tenon_plugin_entry");
    inner = entry(host, err)->extension(TENON_DRAFTER_ID);
    return inner->open(host, vocabulary, out, err);
}

static void close_strategy(struct tenon_strategy *strategy)
{
    inner->close(strategy);
    fclose(file);
    dlclose(library);
}

static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err)
{
    return inner->begin(strategy, request, state, err);
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    inner->end(state, tokens, n_tokens);
}

static void write_draft(const struct tenon_draft *draft)
{
    fprintf(file, "{\"n_tokens\":%u,\"tokens\":[", draft->n_tokens);
    for (uint32_t i = 0; i < draft->n_proposed; i++)
        fprintf(file, "%s%u", i > 0 ? "," : "", draft->proposed[i]);

    fputs("],\"scores\":[", file);
    for (uint32_t i = 0; i < draft->n_proposed; i++)
        fprintf(file, "%s%.9g", i > 0 ? "," : "", draft->scores[i]);
    fputs("]}\n", file);
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    int32_t status = inner->propose(strategy, drafts, n_drafts, err);

    for (uint32_t i = 0; status == TENON_OK && i < n_drafts; i++)
        write_draft(drafts[i]);
    fflush(file);
    return status;
}

static uint32_t taps(struct tenon_strategy *strategy, const uint32_t **layers)
{
    return inner->taps ? inner->taps(strategy, layers) : 0;
}

static void observe(struct tenon_state *state, const struct tenon_hidden *hidden)
{
    inner->observe(state, hidden);
}

const char DRAFTER_NAME[] = "spy";
const char *const DRAFTER_NEEDS[] = {NULL};
const struct tenon_drafter DRAFTER_TABLE = {
    .size = TENON_DRAFTER_SIZE,
    .open = open_strategy,
    .close = close_strategy,
    .begin = begin,
    .end = end,
    .propose = propose,
    .taps = taps,
    .observe = observe,
};
