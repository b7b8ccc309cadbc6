#include "engine/engine.h"

#include "base/array.h"
#include "base/clock.h"
#include "engine/channel.h"
#include "engine/dump.h"
#include "engine/identity.h"
#include "engine/setup.h"
#include "engine/status.h"
#include "engine/tiers.h"
#include "loader/call.h"
#include "model/summary.h"
#include "sched/sched.h"

#include <event2/event.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define PROGRESS_GAP_NS (100 * NS_PER_MS)

struct engine {
    struct event_base *base;
    struct channel *channel;
    struct event *step_due;
    struct engine_status *status;
    bool failed;

    struct setup setup;
    struct tenon_instance *instance;
    struct vocabulary vocabulary;
    struct sched *sched;
    struct tiers *tiers;
    struct dump *dump; /* or NULL */

    /* Since the last EFFECT_STEP. */
    struct output *outputs;
    size_t n_outputs;
    size_t capacity;
    struct arena messages;
    bool output_lost;

    pthread_mutex_t progress_lock;
    uint64_t progress_sent_ns;
};

static void give_up(struct engine *engine, const struct tenon_error *err)
{
    struct message message = {.type = EFFECT_FAILED, .failed = {err->status, err->message}};

    channel_send(engine->channel, &message);
    engine->failed = true;
    event_base_loopbreak(engine->base);
}

static void send_notice(void *context, const struct notice *notice)
{
    struct engine *engine = context;

    channel_send(engine->channel, &(struct message){.type = EFFECT_NOTICE, .notice = *notice});
}

/* On the backend's threads, while the loop's own waits in load() and so leaves the channel alone.
 */
static void send_progress(void *context, uint64_t read_bytes, uint64_t total_bytes)
{
    struct engine *engine = context;
    struct notice notice = {
        .kind = EVENT_MODEL_LOAD_PROGRESS,
        .progress_unit = "bytes",
        .progress_current = read_bytes,
        .progress_total = total_bytes,
    };

    pthread_mutex_lock(&engine->progress_lock);
    if (clock_now_ns() - engine->progress_sent_ns >= PROGRESS_GAP_NS) {
        engine->progress_sent_ns = clock_now_ns();
        send_notice(engine, &notice);
    }
    pthread_mutex_unlock(&engine->progress_lock);
}

static void keep_output(void *context, const struct output *output)
{
    struct engine *engine = context;

    if (!array_reserve(engine->outputs, engine->capacity, engine->n_outputs + 1)) {
        engine->output_lost = true;
        return;
    }

    struct output *kept = &engine->outputs[engine->n_outputs++];
    *kept = *output;
    if (output->message)
        kept->message = arena_copy(&engine->messages, output->message, strlen(output->message));
}

static int send_outputs(struct engine *engine, struct tenon_error *err)
{
    struct message message = {.type = EFFECT_STEP, .step = {engine->outputs, engine->n_outputs}};

    if (engine->output_lost)
        return fail_memory(err);

    if (engine->n_outputs > 0)
        channel_send(engine->channel, &message);
    engine->n_outputs = 0;
    arena_free(&engine->messages);
    return TENON_OK;
}

/* A timer, so that the loop reads commands between any two steps. */
static void step_soon(struct engine *engine)
{
    static const struct timeval at_once;

    evtimer_add(engine->step_due, &at_once);
}

static void step_at(struct engine *engine, uint64_t due_ns)
{
    uint64_t now_ns = clock_now_ns();
    uint64_t wait_ms = due_ns > now_ns ? (due_ns - now_ns) / NS_PER_MS + 1 : 0;
    struct timeval wait = {(time_t)(wait_ms / 1000), (long)(wait_ms % 1000) * 1000};

    if (due_ns != SCHED_NEVER)
        evtimer_add(engine->step_due, &wait);
}

/* Fails only if the engine cannot go on. */
static int compute(struct engine *engine, const struct tenon_batch *batch, struct tenon_error *err)
{
    const struct backend *backend = &engine->setup.backend;
    const struct tenon_result *result;

    if (backend_submit(backend, engine->instance, batch, err) == TENON_OK &&
        backend_wait(backend, engine->instance, &result, err) == TENON_OK) {
        sched_commit(engine->sched, result->outputs[0], clock_now_ns());
        return TENON_OK;
    }

    if (error_wrap(err, "the %s backend failed", backend->library->name) == TENON_EDEVICE)
        return TENON_EDEVICE;

    /* Whatever the backend calls it, the clients made no mistake. */
    log_error("%s", err->message);
    err->status = TENON_EINTERNAL;
    sched_abort(engine->sched, err);
    return TENON_OK;
}

static void step(evutil_socket_t fd, short what, void *context)
{
    struct engine *engine = context;
    struct tenon_error err = ERROR_INIT;
    const struct tenon_batch *batch = sched_plan(engine->sched, clock_now_ns());

    (void)fd;
    (void)what;
    engine->status->n_beats++;
    engine->status->counts = sched_counts(engine->sched);
    if ((batch && compute(engine, batch, &err) != TENON_OK) ||
        send_outputs(engine, &err) != TENON_OK)
        give_up(engine, &err);
    else if (batch)
        step_soon(engine);
    else
        step_at(engine, sched_wake_ns(engine->sched));
}

/* A page that cannot be moved is recomputed, and a lost device shows in the next step. */
static bool export_page(void *context, uint32_t page, void *out)
{
    struct engine *engine = context;
    struct tenon_error err = ERROR_INIT;

    return backend_export_page(&engine->setup.backend, engine->instance, page, out, &err) ==
           TENON_OK;
}

static bool import_page(void *context, uint32_t page, const void *bytes)
{
    struct engine *engine = context;
    struct tenon_error err = ERROR_INIT;

    return backend_import_page(&engine->setup.backend, engine->instance, page, bytes, &err) ==
           TENON_OK;
}

static void on_restored(void *context, uint64_t sequence, uint32_t n_pages)
{
    struct engine *engine = context;

    sched_restored(engine->sched, sequence, n_pages);
    step_soon(engine);
}

static void write_dump(void *context, const struct logit_dump *pick)
{
    dump_write(((struct engine *)context)->dump, pick);
}

static int start_scheduler(struct engine *engine, const struct engine_settings *settings,
                           struct tenon_error *err)
{
    const struct setup *setup = &engine->setup;
    struct tiers_host host = {
        .base = engine->base,
        .io = {NULL, setup->backend.info->page_tokens, setup->page_bytes, export_page, import_page,
               engine},
        .identity =
            identity_make(setup, engine_has_disk_tier(settings) ? settings->state_dir : NULL),
        .on_restored = on_restored,
    };

    int status = tiers_new(&host, settings, &engine->tiers, err);
    if (status != TENON_OK)
        return status;

    struct sched_settings sched_settings = {
        .limits = &setup->limits,
        .page_tokens = host.io.page_tokens,
        .n_vocab = model_info(setup->model)->n_vocab,
        .doubling_position = summary_doubling_position(program_abi(setup->program)),
        .identity = host.identity,
        .policy = settings->policy,
        .vocabulary = &engine->vocabulary,
        .store = tiers_store(engine->tiers),
        .sink = {keep_output, send_notice, engine->dump ? write_dump : NULL, engine},
    };
    return sched_new(&sched_settings, &engine->sched, err);
}

static int load(struct engine *engine, const struct engine_settings *settings,
                struct tenon_error *err)
{
    struct program_options options = {.on_progress = send_progress, .context = engine};
    struct notice_sink sink = {send_notice, engine};
    struct setup *setup = &engine->setup;
    int status;

    log_configure(settings->log_level, settings->log_format);
    if (settings->logit_dump &&
        (status = dump_open(engine->base, settings->logit_dump, settings->name, &engine->dump,
                            err)) != TENON_OK)
        return status;
    if ((status = setup_init(setup, settings, &options, &sink, err)) != TENON_OK)
        return status;

    struct notice notice = {.kind = EVENT_RUNTIME_INITIALIZED,
                            .library = setup->backend.library->path};
    send_notice(engine, &notice);

    if (backend_load(&setup->backend, program_abi(setup->program), &setup->limits,
                     &engine->instance, err) != TENON_OK)
        return error_wrap(err, "the %s backend cannot load %s", setup->backend.library->name,
                          settings->path);

    if ((status = start_scheduler(engine, settings, err)) != TENON_OK)
        return status;

    channel_send(engine->channel, &(struct message){.type = EFFECT_READY,
                                                    .ready.context = setup->limits.max_context});
    return TENON_OK;
}

static void on_command(void *context, struct message *message)
{
    struct engine *engine = context;
    struct tenon_error err = ERROR_INIT;

    ASSERT((message->type == COMMAND_LOAD) == !engine->sched);

    switch (message->type) {
    case COMMAND_LOAD:
        engine->vocabulary = message->load.vocabulary;
        message->load.vocabulary = (struct vocabulary){0};
        if (load(engine, &message->load.settings, &err) != TENON_OK)
            give_up(engine, &err);
        return;
    case COMMAND_SUBMIT:
        sched_take(engine->sched, &message->submit);
        break;
    case COMMAND_CANCEL:
        sched_cancel(engine->sched, message->attempt);
        break;
    case COMMAND_PAUSE:
    case COMMAND_RESUME:
        sched_pause(engine->sched, message->attempt, message->type == COMMAND_PAUSE);
        break;
    default:
        ASSERT(message->type == COMMAND_DRAIN);
        sched_drain(engine->sched, message->drain_deadline_ns);
    }
    step_soon(engine);
}

static void on_close(void *context, const struct tenon_error *err)
{
    struct engine *engine = context;

    if (err)
        give_up(engine, err);
    event_base_loopbreak(engine->base);
}

static int join_front(struct engine *engine, struct tenon_error *err)
{
    struct channel_handler handler = {on_command, on_close, engine};
    struct engine_status *status =
        mmap(NULL, sizeof *status, PROT_READ | PROT_WRITE, MAP_SHARED, ENGINE_STATUS_FD, 0);

    if (status == MAP_FAILED)
        return fail(err, TENON_EINVAL, ENGINE_ARGUMENT " is for Tenon's own use");
    engine->status = status;
    call_record_in(&status->called);
    fcntl(ENGINE_SOCKET_FD, F_SETFD, FD_CLOEXEC);
    fcntl(ENGINE_STATUS_FD, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_NAME, "tenon-engine");
    signal(SIGXFSZ, SIG_IGN); /* a limit on files' sizes is a full disk, and no reason to die */

    engine->base = event_base_new();
    engine->step_due = engine->base ? evtimer_new(engine->base, step, engine) : NULL;
    if (!engine->step_due)
        return fail_memory(err);
    return channel_new(engine->base, ENGINE_SOCKET_FD, &handler, &engine->channel, err);
}

/* The socket stays open until the process ends, which is how the front knows that it has. */
static void engine_clear(struct engine *engine)
{
    if (engine->sched)
        sched_cancel_all(engine->sched);
    tiers_free(engine->tiers, engine->sched && !engine->failed ? sched_pool(engine->sched) : NULL);
    sched_free(engine->sched);
    dump_free(engine->dump);

    backend_unload(&engine->setup.backend, engine->instance);
    setup_clear(&engine->setup);
    vocabulary_clear(&engine->vocabulary);
    free(engine->outputs);
    arena_free(&engine->messages);

    channel_free(engine->channel);
    if (engine->step_due)
        event_free(engine->step_due);
    if (engine->base)
        event_base_free(engine->base);
}

int engine_main(void)
{
    struct engine engine = {.progress_lock = PTHREAD_MUTEX_INITIALIZER};
    struct tenon_error err = ERROR_INIT;

    if (join_front(&engine, &err) == TENON_OK) {
        event_base_dispatch(engine.base);
        channel_flush(engine.channel);
    } else {
        log_error("%s", err.message);
        engine.failed = true;
    }

    engine_clear(&engine);
    return engine.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
