/* request.h: a request's life in the scheduler, from its submit to its one end. */
#ifndef SCHED_REQUEST_H
#define SCHED_REQUEST_H

#include "sched/state.h"

/* Takes the submit's params if it succeeds. Its strategies may then still end it. */
int request_add(struct sched *sched, struct submit *submit, struct tenon_error *err);

/* Begins its strategies and queues it, if it was waiting for rules that are now done. */
void request_start_if_ready(struct sched *sched, struct request *request);

/* `visit` may end the request that it is given. */
void request_visit_all(struct sched *sched, void (*visit)(struct sched *, struct request *));

struct request *request_find(const struct sched *sched, uint64_t attempt);

/* Each frees the request. `kind` is the session event that says why, and nothing else is sent. */
void request_end(struct sched *sched, struct request *request, enum event_kind kind,
                 const char *reason);
void request_fail(struct sched *sched, struct request *request, const struct tenon_error *err);

void request_end_for_drain(struct sched *sched, struct request *request);

/* Ends those whose deadline, or the drain's, has passed. */
void request_end_overdue(struct sched *sched);

/* Feeds its stop matcher afresh, with output that is known to hold no whole stop string. */
void request_rematch_stops(const struct sched *sched, struct sequence *sequence);

/* An output with the request's own fields filled in. */
struct output request_output(const struct request *request, enum output_kind kind,
                             uint32_t position);

/* Emits a session event. n_tokens, unless it is 0, says how many it concerns. */
void request_tell(const struct sched *sched, const struct request *request, enum event_kind kind,
                  const char *reason, uint32_t n_tokens);

#endif
