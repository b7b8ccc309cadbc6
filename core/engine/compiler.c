#include "engine/compiler.h"

#include "base/worker.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

enum {
    N_THREADS = 2, /* so that one large schema does not hold up the small ones */
    MAX_UNUSED = 32,
};

struct entry {
    struct job job;
    struct rules rules;
    struct compiler *compiler;
    TAILQ_ENTRY(entry) link;
    struct digest key;
    atomic_uint n_users;

    /* The worker's, until it is done. */
    struct pairs fields;
    bool was_skipped;
    struct rules found[2]; /* a second is an error, but only the loop may free it */
};

struct compiler {
    struct compiler_host host;
    struct worker *worker;
    TAILQ_HEAD(entries, entry) entries; /* the most recently used first */
};

static void free_compiled(const struct rules *rules)
{
    if (rules->grammar)
        STRATEGY_DO(rules->grammar, rules->grammar->grammar.free_rules(rules->compiled));
}

static void drop(struct entry *entry)
{
    TAILQ_REMOVE(&entry->compiler->entries, entry, link);
    free_compiled(&entry->rules);
    pairs_free(&entry->fields);
    free(entry);
}

/* A failure is not kept, since it may have been for want of memory. */
static void trim(struct compiler *compiler)
{
    unsigned n_unused = 0;

    for (struct entry *next, *entry = TAILQ_FIRST(&compiler->entries); entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (entry->n_users == 0 && entry->rules.is_done &&
            (entry->rules.error.status != TENON_OK || ++n_unused > MAX_UNUSED))
            drop(entry);
    }
}

static bool find_values(const struct entry *entry, const struct strategy *plugin,
                        const char **values)
{
    bool has_any = false;

    strategy_find_values(plugin, &entry->fields, values);
    for (size_t i = 0; plugin->fields[i]; i++) {
        if (strategy_find_taker(entry->compiler->host.grammars, plugin->fields[i]) != plugin)
            values[i] = NULL;
        has_any |= values[i] != NULL;
    }
    return has_any;
}

static void compile(struct job *job)
{
    struct entry *entry = (struct entry *)job;
    const struct strategy_set *grammars = entry->compiler->host.grammars;
    struct tenon_error *err = &entry->found[0].error;
    struct rules *next = entry->found;

    *err = (struct tenon_error)ERROR_INIT;
    entry->was_skipped = entry->n_users == 0;

    for (uint32_t i = 0; !entry->was_skipped && i < grammars->len && !entry->found[1].grammar;
         i++) {
        const struct strategy *plugin = &grammars->items[i];
        const char *values[MAX_STRATEGY_FIELDS];

        if (!find_values(entry, plugin, values))
            continue;
        if (call_check(plugin->grammar.compile(plugin->self, values, &next->compiled, err), err) !=
            TENON_OK)
            return;

        *err = (struct tenon_error)ERROR_INIT;
        if (next->compiled)
            (next++)->grammar = plugin;
    }

    if (entry->found[1].grammar)
        error_set(err, TENON_EINVAL,
                  "the request has constraints for both the %s and the %s plugin",
                  entry->found[0].grammar->name, entry->found[1].grammar->name);
}

static void finish(struct job *job)
{
    struct entry *entry = (struct entry *)job;
    struct compiler *compiler = entry->compiler;

    /* All who wanted it had left when its turn came. */
    if (entry->was_skipped) {
        if (entry->n_users > 0)
            worker_run(compiler->worker, job);
        else
            drop(entry);
        return;
    }

    free_compiled(&entry->found[1]);
    pairs_free(&entry->fields);
    entry->rules = entry->found[0];
    entry->rules.is_done = true;

    if (entry->n_users++ > 0)
        compiler->host.on_done(compiler->host.context, &entry->rules);
    entry->n_users--;
    trim(compiler);
}

static struct entry *start(struct compiler *compiler, struct digest key, const struct pairs *fields)
{
    struct entry *entry = calloc(1, sizeof *entry);

    if (!entry)
        return NULL;

    entry->job = (struct job){.work = compile, .done = finish};
    entry->compiler = compiler;
    entry->key = key;
    entry->n_users = 1;
    TAILQ_INSERT_HEAD(&compiler->entries, entry, link);

    if (!pairs_set_all(&entry->fields, fields)) {
        drop(entry);
        return NULL;
    }
    worker_run(compiler->worker, &entry->job);
    return entry;
}

/* Salted, since the time to an answer tells whether someone has sent that schema before. */
static bool make_key(const struct compiler *compiler, const struct params *params,
                     struct digest *key)
{
    bool has_any = false;

    *key = digest_chain(compiler->host.secret, &params->salt, sizeof params->salt);
    for (size_t i = 0; i < params->fields.len; i++) {
        const struct pair *field = &params->fields.items[i];

        if (strategy_find_taker(compiler->host.grammars, field->name)) {
            *key = digest_chain_text(digest_chain_text(*key, field->name), field->text);
            has_any = true;
        }
    }
    return has_any;
}

static int ref(void *context, const struct params *params, struct rules **rules,
               struct tenon_error *err)
{
    struct compiler *compiler = context;
    struct entry *entry = TAILQ_FIRST(&compiler->entries);
    struct digest key;

    if (!make_key(compiler, params, &key))
        return TENON_OK;

    while (entry && !digest_equal(entry->key, key))
        entry = TAILQ_NEXT(entry, link);

    if (entry) {
        entry->n_users++;
        TAILQ_REMOVE(&compiler->entries, entry, link);
        TAILQ_INSERT_HEAD(&compiler->entries, entry, link);
    } else if (!(entry = start(compiler, key, &params->fields))) {
        return fail_memory(err);
    }

    *rules = &entry->rules;
    return TENON_OK;
}

static void unref(void *context, struct rules *rules)
{
    struct entry *entry = (struct entry *)((char *)rules - offsetof(struct entry, rules));

    if (--entry->n_users == 0)
        trim(context);
}

int compiler_new(const struct compiler_host *host, struct compiler **out, struct tenon_error *err)
{
    struct compiler *compiler = calloc(1, sizeof *compiler);

    if (!compiler)
        return fail_memory(err);

    compiler->host = *host;
    TAILQ_INIT(&compiler->entries);
    *out = compiler;
    return worker_new(host->base, N_THREADS, &compiler->worker, err);
}

void compiler_free(struct compiler *compiler)
{
    if (!compiler)
        return;

    worker_free(compiler->worker);
    for (struct entry *next, *entry = TAILQ_FIRST(&compiler->entries); entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        drop(entry);
    }
    free(compiler);
}

struct rules_source compiler_source(struct compiler *compiler)
{
    return (struct rules_source){compiler, ref, unref};
}
