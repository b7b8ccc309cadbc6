/* compiler.h: grammars, compiled off the loop and cached by content. Loop thread only. */
#ifndef ENGINE_COMPILER_H
#define ENGINE_COMPILER_H

#include "sched/rules.h"

struct compiler;
struct event_base;

struct compiler_host {
    struct event_base *base;
    const struct strategy_set *grammars;
    struct digest secret; /* so that nobody can make two requests' keys collide */
    void (*on_done)(void *context, const struct rules *rules);
    void *context;
};

int compiler_new(const struct compiler_host *host, struct compiler **out, struct tenon_error *err);

/* After every request has ended. Waits for what is being compiled, and tells nobody of it. */
void compiler_free(struct compiler *compiler);

struct rules_source compiler_source(struct compiler *compiler);

#endif
