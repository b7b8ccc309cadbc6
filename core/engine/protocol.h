/* protocol.h: commands from the front to an engine, and effects back.
 *
 * Both ends are one build of one program, so the encoding is the machine's own and has no version.
 */
#ifndef ENGINE_PROTOCOL_H
#define ENGINE_PROTOCOL_H

#include "engine/kv_log.h"
#include "engine/settings.h"
#include "events/events.h"
#include "sched/message.h"
#include "text/vocabulary.h"

/* How an engine is started. The end of its input tells it to stop. */
#define ENGINE_ARGUMENT "--engine"
enum {
    ENGINE_SOCKET_FD = 3,
    ENGINE_STATUS_FD,  /* a struct engine_status */
    ENGINE_CALLERS_FD, /* brings the sockets of peers that call it */
    ENGINE_END_FD,
};

enum message_type {
    COMMAND_LOAD, /* the first command, and sent once */
    COMMAND_SUBMIT,
    COMMAND_CANCEL,
    COMMAND_PAUSE,
    COMMAND_RESUME,
    COMMAND_DRAIN,
    COMMAND_LOAD_ADAPTER, /* it is done before any later command is read */

    EFFECT_NOTICE,
    EFFECT_READY,
    EFFECT_FAILED, /* the engine is about to exit */
    EFFECT_STEP,
    EFFECT_KV,             /* before the outputs of the same step */
    EFFECT_ADAPTER_LOADED, /* one for each such command, also if it failed */
};

struct message {
    enum message_type type;
    union {
        struct {
            struct engine_settings settings;
            struct vocabulary vocabulary;
        } load;
        struct submit submit;
        struct {
            uint64_t attempt;      /* to cancel, pause or resume */
            struct digest handoff; /* as in its submit */
        };
        uint64_t drain_deadline_ns;
        struct {
            uint32_t slot;        /* from 0 */
            const char *path;     /* of a PEFT folder or a GGUF adapter */
            struct digest digest; /* that its content must still have */
            int status;           /* these two in the effect */
            const char *message;
        } adapter;

        struct notice notice;
        struct {
            uint32_t context;
            bool takes_adapters;
            struct text_list fields; /* those of a request that its strategies take */
        } ready;
        struct {
            int status;
            const char *message;
        } failed;
        struct {
            struct output *outputs;
            size_t n_outputs;
        } step;
        struct kv_changes kv;
    };
};

/* Appends the message, which it leaves as it is. */
void protocol_encode(const struct message *message, struct buf *out);

/* The message's text points into `bytes`. Its lists are its own, and may be taken from it. Clear it
 * whether or not this succeeds. */
int protocol_decode(const char *bytes, size_t len, struct message *message,
                    struct tenon_error *err);

/* Only for a decoded message. */
void protocol_clear(struct message *message);

#endif
