/* talk.h: a conversation with one model, whose answers stream to stdout. */
#ifndef CLI_TALK_H
#define CLI_TALK_H

#include "cli/cli.h"
#include "cli/progress.h"
#include "events/events.h"
#include "front/generation.h"
#include "front/supervisor.h"

struct talk_settings {
    const char *system; /* or NULL */
    float temperature;  /* below 0 leaves it to the model */
    uint32_t max_tokens;
    uint64_t seed;
};

/* A zeroed one can be cleared. */
struct talk {
    struct talk_settings settings;
    struct event_base *base;
    struct event *interrupt;
    struct events events;
    struct cli_progress progress;
    struct supervisor *supervisor;
    struct served_view model;
    json_t *messages;

    /* The answer under way. */
    struct generation *generation;
    struct buf answer;
    enum finish finish;
    struct tenon_error error;
};

/* Blocks until the configuration's first model is ready. */
int talk_init(struct talk *talk, struct config *config, const struct talk_settings *settings,
              struct tenon_error *err);
void talk_clear(struct talk *talk);

/* Blocks until the answer ends. Ctrl-C ends it early, with TENON_ECANCELLED. A model with no chat
 * template continues the text instead, and remembers nothing. */
int talk_say(struct talk *talk, const char *text, size_t len, struct tenon_error *err);

void talk_forget(struct talk *talk);

#endif
