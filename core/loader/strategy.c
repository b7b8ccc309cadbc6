#include "loader/strategy.h"

#include "loader/library.h"

#include <string.h>
#include <sys/param.h>

static const char *const no_fields[] = {NULL};

/* The three tables begin alike, up to close(). */
_Static_assert(offsetof(struct tenon_grammar, close) == offsetof(struct tenon_processor, close) &&
                   offsetof(struct tenon_drafter, close) == offsetof(struct tenon_processor, close),
               "one member of the union stands for all");

static void copy_table(struct strategy *strategy, const struct library *library)
{
    uint32_t kind = library->plugin->kind;
    size_t known = kind == TENON_KIND_DRAFTER   ? TENON_DRAFTER_SIZE
                   : kind == TENON_KIND_GRAMMAR ? TENON_GRAMMAR_SIZE
                                                : TENON_PROCESSOR_SIZE;
    size_t size = MIN(*(const uint32_t *)library->interface, known);

    memcpy(&strategy->processor, library->interface, size - size % sizeof(void *));
    strategy->fields = strategy->processor.fields ? strategy->processor.fields : no_fields;
}

int strategy_take(struct library *library, const struct tenon_vocabulary *lexicon,
                  struct strategy *strategy, struct tenon_error *err)
{
    size_t n_fields = 0;
    int status;

    memset(strategy, 0, sizeof *strategy);
    strategy->name = library->name;
    strategy->path = library->path;
    copy_table(strategy, library);
    while (strategy->fields[n_fields])
        n_fields++;

    if (n_fields > MAX_STRATEGY_FIELDS)
        status = fail(err, TENON_ELIMIT, "it takes %zu request fields, and the limit is %d",
                      n_fields, MAX_STRATEGY_FIELDS);
    else
        status = STRATEGY_CALL(strategy, err,
                               processor.open(&library->host.abi, lexicon, &strategy->self, err));

    if (status != TENON_OK) {
        library_free(library);
        return status;
    }

    strategy->library = library;
    return TENON_OK;
}

void strategy_clear(struct strategy *strategy)
{
    if (strategy->library)
        STRATEGY_DO(strategy, strategy->processor.close(strategy->self));
    library_free(strategy->library);
    strategy->library = NULL;
}

int strategy_blame(const struct strategy *strategy, struct tenon_error *err)
{
    if (err->status == TENON_EINVAL)
        err->status = TENON_EINTERNAL;
    return error_wrap(err, "the %s plugin failed", strategy->name);
}

const struct strategy *strategy_find_taker(const struct strategy_set *set, const char *field)
{
    for (uint32_t i = set->len; i-- > 0;) {
        for (const char *const *name = set->items[i].fields; *name; name++) {
            if (strcmp(*name, field) == 0)
                return &set->items[i];
        }
    }
    return NULL;
}

void strategy_find_values(const struct strategy *strategy, const struct pairs *fields,
                          const char **values)
{
    for (size_t i = 0; strategy->fields[i]; i++)
        values[i] = pairs_get(fields, strategy->fields[i]);
}
