/* engine.c: the engine's process, and the commands that reach it. */
#include "engine/engine.h"

#include "base/shortage.h"
#include "engine/adapters.h"
#include "engine/stages/stage.h"
#include "engine/state.h"
#include "engine/transfer/transfers.h"

#include <errno.h>
#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>

void engine_give_up(struct engine *engine, const struct tenon_error *err)
{
    struct message message = {.type = EFFECT_FAILED, .failed = {err->status, err->message}};

    engine_tell_stage(engine, EVENT_STAGE_FAILED, err->message);
    channel_send(engine->channel, &message);
    engine->failed = true;
    engine->lacks_memory = err->status == TENON_ENOMEM;
    event_base_loopbreak(engine->base);
}

void engine_send_notice(void *context, const struct notice *notice)
{
    struct engine *engine = context;

    channel_send(engine->channel, &(struct message){.type = EFFECT_NOTICE, .notice = *notice});
}

void engine_tell_stage(struct engine *engine, enum event_kind kind, const char *message)
{
    struct layer_range layers = engine->load.load.settings.layers;

    if (layers.end > 0)
        stage_tell(&(struct notice_sink){engine_send_notice, engine}, kind, layers, message);
}

/* A router that tries again may send a handoff that is still under way. That one, and any whose
 * pages cannot be asked for, is an ordinary request. */
static void take_submit(struct engine *engine, struct submit *submit)
{
    if (engine->follower) {
        steps_keep_output(
            engine,
            &(struct output){
                .attempt = submit->attempt,
                .kind = OUTPUT_END,
                .finish = FINISH_ERROR,
                .status = TENON_EUNAVAILABLE,
                .message = "this daemon has only later layers of the model: ask its first stage",
            });
        return;
    }

    if (submit->role != HANDOFF_NONE &&
        (!engine->transfers ||
         sched_view_handoff(engine->sched, submit->handoff).state != HANDOFF_UNKNOWN ||
         (submit->role == HANDOFF_DESTINATION && !transfers_expect(engine->transfers, submit))))
        submit->role = HANDOFF_NONE;
    sched_take(engine->sched, submit);
}

/* A hold outlives its request, but only the reply that is now lost could have named it. */
static void cancel(struct engine *engine, const struct message *command)
{
    if (sched_view_handoff(engine->sched, command->handoff).attempt == command->attempt)
        sched_cancel_source(engine->sched, command->handoff);
    sched_cancel(engine->sched, command->attempt);
}

static void on_command(void *context, struct message *message)
{
    struct engine *engine = context;
    struct tenon_error err = ERROR_INIT;

    if (engine->failed)
        return;
    ASSERT((message->type == COMMAND_LOAD) == !engine->sched);

    switch (message->type) {
    case COMMAND_LOAD:
        if (load_model(engine, message, &err) != TENON_OK)
            engine_give_up(engine, &err);
        return;
    case COMMAND_SUBMIT:
        take_submit(engine, &message->submit);
        break;
    case COMMAND_CANCEL:
        cancel(engine, message);
        break;
    case COMMAND_PAUSE:
    case COMMAND_RESUME:
        sched_pause(engine->sched, message->attempt, message->type == COMMAND_PAUSE);
        break;
    case COMMAND_LOAD_ADAPTER:
        steps_settle(engine);
        engine->status->filling_slot = message->adapter.slot + 1;
        adapters_do_load(&engine->setup, engine->instance, engine->chain, message, engine->channel);
        engine->status->filling_slot = 0;
        break;
    default:
        ASSERT(message->type == COMMAND_DRAIN);
        sched_drain(engine->sched, message->drain_deadline_ns);
    }
    steps_soon(engine);
}

static void on_close(void *context, const struct tenon_error *err)
{
    struct engine *engine = context;

    if (err)
        engine_give_up(engine, err);
    event_base_loopbreak(engine->base);
}

static int join_front(struct engine *engine, struct tenon_error *err)
{
    struct channel_handler handler = {on_command, on_close, engine};
    struct engine_status *status =
        mmap(NULL, sizeof *status, PROT_READ | PROT_WRITE, MAP_SHARED, ENGINE_STATUS_FD, 0);

    if (status == MAP_FAILED && errno == ENOMEM)
        return fail_memory(err);
    if (status == MAP_FAILED)
        return fail(err, TENON_EINVAL, ENGINE_ARGUMENT " is for Tenon's own use");
    engine->status = status;
    call_record_in(&status->called);
    for (int fd = ENGINE_SOCKET_FD; fd < ENGINE_END_FD; fd++)
        fcntl(fd, F_SETFD, FD_CLOEXEC);
    prctl(PR_SET_NAME, "tenon-engine");
    signal(SIGXFSZ, SIG_IGN); /* a limit on files' sizes is a full disk, and no reason to die */

    engine->base = event_base_new();
    engine->step_due = engine->base ? evtimer_new(engine->base, steps_run, engine) : NULL;
    if (!engine->step_due)
        return fail_memory(err);
    return channel_new(engine->base, ENGINE_SOCKET_FD, &handler, &engine->channel, err);
}

/* The socket stays open until the process ends, which is how the front knows that it has. */
static void engine_clear(struct engine *engine)
{
    if (!engine->failed)
        engine_tell_stage(engine, EVENT_STAGE_STOPPING, NULL);
    load_clear(engine);
    if (!engine->failed) {
        engine_tell_stage(engine, EVENT_STAGE_STOPPED, NULL);
        channel_flush(engine->channel);
    }

    free(engine->outputs);
    kv_log_clear(&engine->kv_log);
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

    shortage_end_on_denial();
    if (join_front(&engine, &err) == TENON_OK) {
        event_base_dispatch(engine.base);
        channel_flush(engine.channel);
    } else {
        log_error("%s", err.message);
        engine.failed = true;
        engine.lacks_memory = err.status == TENON_ENOMEM;
    }

    engine_clear(&engine);
    if (engine.lacks_memory)
        return EXIT_NO_MEMORY;
    return engine.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
