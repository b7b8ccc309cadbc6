#include "front/recorder.h"

#include "base/clock.h"
#include "base/file.h"
#include "base/worker.h"

#include <fcntl.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum {
    BLOCK_TOKENS = 512,
    KEY_BYTES = 32,
    ID_BITS = 53, /* what every reader of JSON keeps */
    MAX_WAITING_BYTES = 64 << 20,
};

struct recorder {
    struct worker *thread;
    uint8_t own_key[KEY_BYTES]; /* where there is no cluster secret */
    size_t waiting_bytes;
    bool is_failing; /* and has said so */
};

struct entry {
    struct job job; /* first, so that the job leads back here */
    struct recorder *recorder;
    char *path;
    uint8_t key[KEY_BYTES];
    uint64_t arrival_unix_ms;
    uint32_t n_output;
    struct tenon_error error;
    uint32_t n_prompt;
    uint32_t prompt[];
};

/* Not digest_chain(): with that, whoever has a trace might work back to the key, and test guesses.
 */
static bool chain(uint8_t key[KEY_BYTES], const void *bytes, size_t len)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool ok = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL) &&
              EVP_DigestUpdate(context, key, KEY_BYTES) && EVP_DigestUpdate(context, bytes, len) &&
              EVP_DigestFinal_ex(context, key, NULL);

    EVP_MD_CTX_free(context);
    return ok;
}

static void write_line(struct entry *entry, struct buf *line)
{
    buf_printf(line,
               "{\"timestamp\": %ju, \"input_length\": %u, \"output_length\": %u, \"hash_ids\": [",
               (uintmax_t)entry->arrival_unix_ms, entry->n_prompt, entry->n_output);

    for (uint32_t start = 0; start < entry->n_prompt; start += BLOCK_TOKENS) {
        size_t n_tokens = MIN(entry->n_prompt - start, BLOCK_TOKENS);
        uint64_t id;

        line->failed |= !chain(entry->key, entry->prompt + start, n_tokens * sizeof(uint32_t));
        memcpy(&id, entry->key, sizeof id);
        buf_printf(line, "%s%ju", start > 0 ? ", " : "", (uintmax_t)(id >> (64 - ID_BITS)));
    }
    buf_append_text(line, "]}\n");
}

/* The file is opened for each line, so it can be moved away at any time. */
static void append(struct job *job)
{
    struct entry *entry = (struct entry *)job;
    int fd = open(entry->path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0600);
    struct buf line = {0};

    if (fd < 0) {
        error_set_errno(&entry->error, "cannot open %s", entry->path);
        return;
    }

    off_t end = lseek(fd, 0, SEEK_END);

    /* Half a line, as a full disk leaves, would spoil the next too. */
    write_line(entry, &line);
    if (line.failed)
        (void)fail_memory(&entry->error);
    else if (file_write_fd(fd, entry->path, line.data, line.len, &entry->error) != TENON_OK &&
             end >= 0 && ftruncate(fd, end) != 0)
        error_wrap(&entry->error, "its last line may be cut short");

    buf_free(&line);
    close(fd);
}

static void report(struct recorder *recorder, const char *problem)
{
    if (problem && !recorder->is_failing)
        log_warning("requests are missing from the trace: %s", problem);
    recorder->is_failing = problem != NULL;
}

static size_t entry_bytes(uint32_t n_prompt)
{
    return sizeof(struct entry) + (size_t)n_prompt * sizeof(uint32_t);
}

static void on_appended(struct job *job)
{
    struct entry *entry = (struct entry *)job;

    report(entry->recorder, entry->error.status != TENON_OK ? entry->error.message : NULL);
    entry->recorder->waiting_bytes -= entry_bytes(entry->n_prompt);
    free(entry->path);
    free(entry);
}

static struct recorder *recorder_new(struct event_base *base)
{
    struct tenon_error err = ERROR_INIT;
    struct recorder *recorder = calloc(1, sizeof *recorder);

    if (recorder && RAND_bytes(recorder->own_key, KEY_BYTES) == 1 &&
        worker_new(base, 1, &recorder->thread, &err) == TENON_OK)
        return recorder;

    log_warning("a request is missing from the trace: its writer could not be started");
    free(recorder);
    return NULL;
}

/* Two prompts get the same ids only where they could share pages. */
static bool make_key(const struct recorder *recorder, const struct config *config,
                     const struct model_config *model, struct digest salt, uint8_t key[KEY_BYTES])
{
    static const char purpose[KEY_BYTES] = "tenon trace";
    const char *secret = config->cluster_secret;

    memcpy(key, secret ? (const void *)purpose : recorder->own_key, KEY_BYTES);
    return (!secret || chain(key, secret, strlen(secret))) &&
           chain(key, model->name, strlen(model->name)) && chain(key, &salt, sizeof salt);
}

void recorder_add(struct recorder **recorder, struct event_base *base, const struct config *config,
                  const struct model_config *model, const struct submit *record, uint32_t n_output,
                  uint64_t took_ns)
{
    if (!model->trace_file || (!*recorder && !(*recorder = recorder_new(base))))
        return;

    size_t n_bytes = entry_bytes(record->n_prompt);
    struct entry *entry =
        (*recorder)->waiting_bytes < MAX_WAITING_BYTES ? calloc(1, n_bytes) : NULL;

    if (!entry || !make_key(*recorder, config, model, record->params.salt, entry->key) ||
        !(entry->path = strdup(model->trace_file))) {
        report(*recorder, "too many are waiting to be written");
        free(entry);
        return;
    }

    entry->job = (struct job){.work = append, .done = on_appended};
    entry->recorder = *recorder;
    entry->arrival_unix_ms = clock_unix_ms() - took_ns / NS_PER_MS;
    entry->n_output = n_output;
    entry->error.size = TENON_ERROR_SIZE;
    entry->n_prompt = record->n_prompt;
    memcpy(entry->prompt, record->tokens.ids, record->n_prompt * sizeof(uint32_t));

    (*recorder)->waiting_bytes += n_bytes;
    worker_run((*recorder)->thread, &entry->job);
}

void recorder_free(struct recorder *recorder)
{
    if (recorder)
        worker_free(recorder->thread);
    free(recorder);
}
