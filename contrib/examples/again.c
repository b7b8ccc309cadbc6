/* A drafter. It guesses that what followed the last token before will follow it again.
 *
 *     cc -shared -fPIC $(pkg-config --cflags tenon) again.c -o again.so
 */
#include <tenon/drafter.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct tenon_strategy {
    uint32_t reach; /* how many tokens it looks back: the setting `reach` */
};

static int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

static int32_t open_strategy(const struct tenon_host *host,
                             const struct tenon_vocabulary *vocabulary, struct tenon_strategy **out,
                             struct tenon_error *err)
{
    const struct tenon_settings *settings = host->extension(host, TENON_SETTINGS_ID);
    const char *text = settings ? settings->get(host, "reach") : NULL;
    char *rest;
    long reach = strtol(text ? text : "1000", &rest, 10);

    (void)vocabulary;
    if (*rest || reach < 1 || reach > 1000000)
        return refuse(err, TENON_EINVAL, "`reach` must be a whole number from 1 to 1000000");

    *out = malloc(sizeof **out);
    if (!*out)
        return refuse(err, TENON_ENOMEM, "out of memory");
    (*out)->reach = reach;
    return TENON_OK;
}

static void close_strategy(struct tenon_strategy *strategy)
{
    free(strategy);
}

/* It keeps nothing for a sequence, but only those that have a state are drafted for. */
static int32_t begin(struct tenon_strategy *strategy, const struct tenon_request *request,
                     struct tenon_state **state, struct tenon_error *err)
{
    (void)request, (void)err;
    *state = (struct tenon_state *)strategy;
    return TENON_OK;
}

static void end(struct tenon_state *state, const uint32_t *tokens, uint32_t n_tokens)
{
    (void)state, (void)tokens, (void)n_tokens;
}

static void guess(struct tenon_draft *draft, uint32_t reach)
{
    uint32_t last = draft->n_tokens - 1;

    for (uint32_t back = 1; back <= last && back <= reach; back++) {
        if (draft->tokens[last - back] == draft->tokens[last]) {
            draft->n_proposed = back < draft->max_proposed ? back : draft->max_proposed;
            memcpy(draft->proposed, &draft->tokens[last - back + 1],
                   draft->n_proposed * sizeof *draft->proposed);
            return;
        }
    }
}

static int32_t propose(struct tenon_strategy *strategy, struct tenon_draft *const *drafts,
                       uint32_t n_drafts, struct tenon_error *err)
{
    (void)err;
    for (uint32_t i = 0; i < n_drafts; i++)
        guess(drafts[i], strategy->reach);
    return TENON_OK;
}

static const void *extension(const char *id)
{
    static const struct tenon_drafter drafter = {
        .size = TENON_DRAFTER_SIZE,
        .open = open_strategy,
        .close = close_strategy,
        .begin = begin,
        .end = end,
        .propose = propose,
    };

    return strcmp(id, TENON_DRAFTER_ID) == 0 ? &drafter : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_DRAFTER_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_DRAFTER,
        .name = "again",
        .version = "1.0",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
