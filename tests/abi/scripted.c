/* A backend that ignores the weights and says what a script tells it to. Ask for it by name.
 *
 * The environment variable TENON_SCRIPT names a file of words, which is read again for every batch:
 *  - Token ids are the output. The likeliest next token follows the longest start of this list that
 *    the sequence ends with. After the whole list, it begins again.
 *  - delay=MS makes each batch take that long.
 *  - hold=N keeps the Nth batch from ending until the script says otherwise.
 *  - nan=ID makes the logits after that token NaN.
 *  - fail, lose and crash make each batch fail, lose the device, or abort the process.
 *
 * Each batch appends the line "SEQUENCES ROWS" to the file of that name plus ".log".
 */
#include <tenon/backend.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PAGE_TOKENS = 16, MAX_SCRIPT = 4096, LIKELIEST_LOGIT = 50 };

struct page {
    uint32_t tokens[PAGE_TOKENS];
};

struct script {
    uint32_t tokens[MAX_SCRIPT];
    uint32_t len;
    uint32_t delay_ms;
    uint32_t held_batch;
    uint32_t nan_after;
    int32_t status;
};

struct tenon_device {
    struct tenon_device_info info;
};

struct tenon_instance {
    uint32_t n_vocab;
    uint32_t n_batches;
    bool lost;
    struct page *pages;
    float *logits;
    const float *outputs[1];
    struct tenon_result result;
};

static int32_t refuse(struct tenon_error *err, int32_t status, const char *message)
{
    snprintf(err->message, sizeof err->message, "%s", message);
    return err->status = status;
}

static int32_t open_device(const struct tenon_host *host, struct tenon_device **device,
                           struct tenon_error *err)
{
    static struct tenon_device only = {{
        .size = TENON_DEVICE_INFO_SIZE,
        .page_tokens = PAGE_TOKENS,
        .description = "a script",
        .numerics_id = "scripted/1",
        .free_bytes = UINT64_C(1) << 26,
    }};

    (void)host;
    *device = &only;
    return getenv("TENON_SCRIPT") ? TENON_OK
                                  : refuse(err, TENON_EUNAVAILABLE, "TENON_SCRIPT is not set");
}

static void close_device(struct tenon_device *device)
{
    (void)device;
}

static const struct tenon_device_info *describe(struct tenon_device *device)
{
    return &device->info;
}

static int32_t measure(struct tenon_device *device, const struct tenon_program *program,
                       const struct tenon_limits *limits, struct tenon_memory *memory,
                       struct tenon_error *err)
{
    (void)device, (void)limits, (void)err;
    for (uint32_t group = 0; group < program->n_cache_groups; group++)
        memory->page_bytes[group] = group == 0 ? sizeof(struct page) : 0;
    return TENON_OK;
}

static void unload(struct tenon_instance *instance)
{
    while (instance->lost)
        pause(); /* as a driver may, when its device is gone */

    free(instance->pages);
    free(instance->logits);
    free(instance);
}

static int32_t load(struct tenon_device *device, const struct tenon_program *program,
                    const struct tenon_limits *limits, struct tenon_instance **out,
                    struct tenon_error *err)
{
    struct tenon_instance *instance = calloc(1, sizeof *instance);

    (void)device;
    if (!instance)
        return refuse(err, TENON_ENOMEM, "out of memory");

    instance->n_vocab = program->values[program->outputs[0]]->width;
    instance->pages = calloc(limits->n_pages[0], sizeof(struct page));
    instance->logits = calloc((size_t)limits->max_wanted_rows * instance->n_vocab, sizeof(float));
    if (!instance->pages || !instance->logits) {
        unload(instance);
        return refuse(err, TENON_ENOMEM, "out of memory");
    }

    instance->outputs[0] = instance->logits;
    instance->result =
        (struct tenon_result){.size = TENON_RESULT_SIZE, .outputs = instance->outputs};
    *out = instance;
    return TENON_OK;
}

static void read_word(struct script *script, const char *word)
{
    const char *equals = strchr(word, '=');
    uint32_t number = (uint32_t)strtoul(equals ? equals + 1 : word, NULL, 10);

    if (strncmp(word, "delay=", 6) == 0)
        script->delay_ms = number;
    else if (strncmp(word, "hold=", 5) == 0)
        script->held_batch = number;
    else if (strncmp(word, "nan=", 4) == 0)
        script->nan_after = number;
    else if (strcmp(word, "fail") == 0)
        script->status = TENON_EINVAL;
    else if (strcmp(word, "lose") == 0)
        script->status = TENON_EDEVICE;
    else if (strcmp(word, "crash") == 0)
        abort();
    else if (script->len < MAX_SCRIPT)
        script->tokens[script->len++] = number;
}

static void read_script(struct script *script)
{
    const char *path = getenv("TENON_SCRIPT");
    FILE *file = path ? fopen(path, "re") : NULL;
    char word[64];

    *script = (struct script){.nan_after = UINT32_MAX};
    if (!file)
        return;
    while (fscanf(file, "%63s", word) == 1)
        read_word(script, word);
    fclose(file);
}

static void log_batch(const struct tenon_batch *batch)
{
    char path[4096];

    snprintf(path, sizeof path, "%s.log", getenv("TENON_SCRIPT"));
    FILE *file = fopen(path, "ae");
    if (file) {
        fprintf(file, "%u %u\n", batch->n_sequences, batch->n_rows);
        fclose(file);
    }
}

static uint32_t *slot(struct tenon_instance *instance, const struct tenon_sequence *sequence,
                      uint32_t position)
{
    return &instance->pages[sequence->pages[0][position / PAGE_TOKENS]]
                .tokens[position % PAGE_TOKENS];
}

static uint32_t next_token(struct tenon_instance *instance, const struct tenon_sequence *sequence,
                           uint32_t n_known, const struct script *script)
{
    for (uint32_t said = script->len < n_known ? script->len : n_known; said > 0; said--) {
        uint32_t i = 0;

        while (i < said && *slot(instance, sequence, n_known - said + i) == script->tokens[i])
            i++;
        if (i == said)
            return script->tokens[said % script->len];
    }
    return script->tokens[0];
}

static int32_t submit(struct tenon_instance *instance, const struct tenon_batch *batch,
                      struct tenon_error *err)
{
    struct script script;
    const uint32_t *token = batch->tokens;
    float *logits = instance->logits;

    read_script(&script);
    log_batch(batch);
    for (instance->n_batches++; script.held_batch == instance->n_batches; read_script(&script))
        usleep(1000);

    if (script.delay_ms > 0)
        usleep(script.delay_ms * 1000);
    instance->lost = script.status == TENON_EDEVICE;
    if (script.status != TENON_OK)
        return refuse(err, script.status, "the script says so");

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];

        for (uint32_t row = 0; row < sequence->n_rows; row++, token++) {
            *slot(instance, sequence, sequence->position + row) = *token;
            if (row < sequence->n_rows - sequence->n_wanted)
                continue;

            uint32_t next = next_token(instance, sequence, sequence->position + row + 1, &script);
            memset(logits, 0, instance->n_vocab * sizeof *logits);
            logits[next % instance->n_vocab] = *token == script.nan_after ? NAN : LIKELIEST_LOGIT;
            logits += instance->n_vocab;
        }
    }
    return TENON_OK;
}

static int32_t wait_for(struct tenon_instance *instance, const struct tenon_result **result,
                        struct tenon_error *err)
{
    (void)err;
    *result = &instance->result;
    return TENON_OK;
}

static int32_t export_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           void *out, struct tenon_error *err)
{
    (void)err;
    if (group == 0)
        memmove(out, &instance->pages[page], sizeof(struct page));
    return TENON_OK;
}

static int32_t import_page(struct tenon_instance *instance, uint32_t group, uint32_t page,
                           const void *bytes, struct tenon_error *err)
{
    (void)err;
    if (group == 0)
        memmove(&instance->pages[page], bytes, sizeof(struct page));
    return TENON_OK;
}

static int32_t copy_page(struct tenon_instance *instance, uint32_t group, uint32_t from,
                         uint32_t to, struct tenon_error *err)
{
    return group == 0 ? import_page(instance, 0, to, &instance->pages[from], err) : TENON_OK;
}

static const void *extension(const char *id)
{
    static const struct tenon_backend backend = {
        .size = TENON_BACKEND_SIZE,
        .device_kind = TENON_DEVICE_OTHER,
        .open = open_device,
        .close = close_device,
        .describe = describe,
        .measure = measure,
        .load = load,
        .unload = unload,
        .submit = submit,
        .wait = wait_for,
        .copy_page = copy_page,
        .export_page = export_page,
        .import_page = import_page,
    };

    return strcmp(id, TENON_BACKEND_ID) == 0 ? &backend : NULL;
}

const struct tenon_plugin *tenon_plugin_entry(const struct tenon_host *host,
                                              struct tenon_error *err)
{
    static const char *const features[] = {TENON_BACKEND_ID, NULL};
    static const struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = 1,
        .kind = TENON_KIND_BACKEND,
        .name = "scripted",
        .version = "1",
        .features = features,
        .extension = extension,
    };

    (void)host, (void)err;
    return &plugin;
}
