/* load.c: a load's reading, off the loop, and its end. */
#include "base/file.h"
#include "base/log.h"
#include "config/config.h"
#include "front/adapters/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum { N_PEER_THREADS = 2 };

struct load *load_new(struct adapters *table, enum load_purpose purpose, const char *name)
{
    struct load *load = calloc(1, sizeof *load);

    if (!load || !(load->name = arena_copy(&load->arena, name, strlen(name)))) {
        free(load);
        return NULL;
    }

    load->table = table;
    load->purpose = purpose;
    load->stage = STAGE_PLACING;
    load->wanted_slot = ANY_SLOT;
    load->err = (struct tenon_error)ERROR_INIT;
    TAILQ_INSERT_TAIL(&table->loads, load, link);
    table_wake(table);
    return load;
}

/* When memory runs out, the load fails. */
const char *load_keep_text(struct load *load, const char *text)
{
    const char *kept = text ? arena_copy(&load->arena, text, strlen(text)) : NULL;

    if (text && !kept)
        error_set(&load->err, TENON_ENOMEM, "out of memory");
    return kept;
}

static int read_files(struct load *load, struct tenon_error *err)
{
    enum file_kind source = FILE_ABSENT;
    enum file_kind stored = FILE_ABSENT;
    int status = load->source ? file_classify(load->source, &source, err) : TENON_OK;

    if (status == TENON_OK && source == FILE_ABSENT && load->stored_path)
        status = file_classify(load->stored_path, &stored, err);
    if (status != TENON_OK)
        return status;

    if (stored != FILE_ABSENT)
        load->source = load->stored_path;
    if (!load->source)
        return fail(err, TENON_ENOTFOUND,
                    "no adapter of that name is configured, and the model has "
                    "no adapter_dir");

    /* Also for a path through a file, which open() would make a failure of ours. */
    if (source == FILE_ABSENT && stored == FILE_ABSENT)
        return fail(err, TENON_ENOTFOUND, "cannot open %s: %s", load->source, strerror(ENOENT));
    return adapter_copy_read(load->source, &load->copy, err);
}

static int stage_for_storing(struct load *load, struct tenon_error *err)
{
    const char *path = load->stored_path;
    const char *folder = arena_copy(&load->arena, path, (size_t)(strrchr(path, '/') - path));
    int status = folder ? file_make_folders(folder, err) : fail_memory(err);

    load->source = path;
    return status == TENON_OK ? adapter_copy_save(load->copy, path, &load->staged_path, err)
                              : status;
}

static int read_content(struct load *load, struct tenon_error *err)
{
    if (load->is_cancelled)
        return fail(err, TENON_ECANCELLED, "it was cancelled");

    int status = load->peer.url ? peer_fetch(&load->peer, &load->is_cancelled, &load->copy, err)
                                : read_files(load, err);
    if (status != TENON_OK)
        return status;

    struct digest_text found = adapter_digest_text(load->copy->digest);
    if (load->digest && strcasecmp(load->digest, found.text) != 0)
        return fail(err, TENON_EINVAL, "its digest is %s, not %.40s", found.text, load->digest);
    return load->peer.url ? stage_for_storing(load, err) : TENON_OK;
}

static void read_on_worker(struct job *job)
{
    struct load *load = (struct load *)job;
    struct tenon_error err = ERROR_INIT;

    if (read_content(load, &err) != TENON_OK)
        load->err = err;
}

static void after_reading(struct job *job)
{
    struct load *load = (struct load *)job;

    load->stage = STAGE_PLACING;
    table_wake(load->table);
}

/* One that has its copy, or has failed, goes on from the loop. */
void load_start(struct load *load)
{
    struct adapters *table = load->table;
    struct worker **worker = load->peer.url ? &table->peer_reader : &table->file_reader;
    unsigned n_threads = load->peer.url ? N_PEER_THREADS : 1;

    if (load->copy || load_has_failed(load) ||
        (!*worker && worker_new(table->host.base, n_threads, worker, &load->err) != TENON_OK))
        return;

    load->stage = STAGE_READING;
    load->job = (struct job){.work = read_on_worker, .done = after_reading};
    worker_run(*worker, &load->job);
}

void load_end(struct load *load)
{
    struct adapters *table = load->table;

    if (load->slot && load->slot->claimant == load)
        load->slot->claimant = NULL;
    load->stage = STAGE_ENDED;

    if (load_has_failed(load) && load->err.status != TENON_ECANCELLED) {
        table->stats.n_failed_loads++;
        log_warning("[%s] adapter %s was not loaded: %s", table->model->name, load->name,
                    load->err.message);
    }

    bindings_follow_load(load);
    table_wake(table);
}

void load_report_and_free(struct load *load)
{
    struct load_result result = {.copy = load->copy, .evicted = load->evicted};

    TAILQ_REMOVE(&load->table->loads, load, link);
    if (load_has_failed(load)) {
        error_wrap(&load->err, "adapter `%s`", load->name);
        result.error = &load->err;
    } else if (load->slot) {
        result.slot = (uint32_t)(load->slot - load->table->slots);
    }

    if (load->staged_path)
        unlink(load->staged_path);
    if (load->on_done)
        load->on_done(load->context, &result);

    free(load->staged_path);
    adapter_copy_unref(load->copy);
    arena_free(&load->arena);
    free(load);
}
