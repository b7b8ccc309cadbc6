#include "engine/dump.h"

#include "base/file.h"
#include "base/log.h"
#include "base/worker.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct dump {
    struct worker *worker;
    int fd;
    struct buf model; /* as JSON */
    bool has_failed;  /* the worker's */
};

struct line {
    struct job job;
    struct dump *dump;
    struct logit_dump pick;
};

static void append_candidates(struct buf *out, const char *key, const struct candidate *list,
                              uint32_t n)
{
    buf_printf(out, ",\"%s\":[", key);
    for (uint32_t i = 0; i < n; i++)
        buf_printf(out, "%s{\"token\":%u,\"logprob\":%.9g}", i > 0 ? "," : "", list[i].id,
                   list[i].logprob);
    buf_append_char(out, ']');
}

static void write_line(struct job *job)
{
    const struct line *line = (struct line *)job;
    const struct logit_dump *pick = &line->pick;
    struct dump *dump = line->dump;
    struct tenon_error err = ERROR_INIT;
    struct buf text = {0};

    buf_printf(&text, "{\"model\":%s,\"session\":%ju,\"position\":%u,\"picked\":%u",
               buf_text(&dump->model), (uintmax_t)pick->attempt, pick->position, pick->picked);
    append_candidates(&text, "before", pick->before, pick->n_before);
    append_candidates(&text, "after", pick->after, pick->n_after);
    buf_append_text(&text, "}\n");

    if (!dump->has_failed && !text.failed &&
        file_write_fd(dump->fd, "the logit dump", text.data, text.len, &err) != TENON_OK) {
        log_warning("%s", err.message);
        dump->has_failed = true;
    }
    buf_free(&text);
}

static void free_line(struct job *job)
{
    free(job);
}

void dump_write(struct dump *dump, const struct logit_dump *pick)
{
    struct line *line = malloc(sizeof *line);

    if (line) {
        *line = (struct line){{.work = write_line, .done = free_line}, dump, *pick};
        worker_run(dump->worker, &line->job);
    }
}

int dump_open(struct event_base *base, const char *path, const char *model, struct dump **out,
              struct tenon_error *err)
{
    struct dump *dump = calloc(1, sizeof *dump);
    int status;

    if (!dump)
        return fail_memory(err);

    json_t *name = jsonx_text(model);
    jsonx_append(&dump->model, name);
    json_decref(name);

    dump->fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (dump->fd < 0)
        status = fail(err, ERROR_BAD_SETTING, "logit_dump: cannot open %s: %m", path);
    else
        status = dump->model.failed ? fail_memory(err) : worker_new(base, 1, &dump->worker, err);

    if (status == TENON_OK)
        *out = dump;
    else
        dump_free(dump);
    return status;
}

void dump_free(struct dump *dump)
{
    if (!dump)
        return;

    worker_free(dump->worker);
    if (dump->fd >= 0)
        close(dump->fd);
    buf_free(&dump->model);
    free(dump);
}
