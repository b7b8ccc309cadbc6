/* worker.h: slow work, off an event loop. Call these from the loop's thread. */
#ifndef BASE_WORKER_H
#define BASE_WORKER_H

#include "base/error.h"

struct event_base;
struct worker;

/* Embed it in the job's own struct, which must live until done() is called. */
struct job {
    void (*work)(struct job *job); /* on a worker thread */
    void (*done)(struct job *job); /* then on the loop's thread, exactly once */
    struct job *next;
};

/* Jobs start in the order given. */
int worker_new(struct event_base *base, unsigned n_threads, struct worker **out,
               struct tenon_error *err);

/* Finishes every job first, done() included. */
void worker_free(struct worker *worker);

void worker_run(struct worker *worker, struct job *job);

#endif
