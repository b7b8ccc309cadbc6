/* request.h: a request's life in the scheduler, from its submit to its one end. */
#ifndef SCHED_REQUEST_H
#define SCHED_REQUEST_H

#include "sched/state.h"

/* Queues it. Takes the submit's params if it succeeds. */
int request_add(struct sched *sched, struct submit *submit, struct tenon_error *err);

struct request *request_find(const struct sched *sched, uint64_t attempt);

/* Each frees the request. `kind` is the session event that says why, and nothing else is sent. */
void request_end(struct sched *sched, struct request *request, enum event_kind kind,
                 const char *reason);
void request_fail(struct sched *sched, struct request *request, const struct tenon_error *err);

/* Where it has got to, such as "in prefill", for errors. */
const char *request_state(const struct request *request);

/* An output with the request's own fields filled in. */
struct output request_output(const struct request *request, enum output_kind kind,
                             uint32_t position);

/* Emits a session event. n_tokens, unless it is 0, says how many it concerns. */
void request_tell(const struct sched *sched, const struct request *request, enum event_kind kind,
                  const char *reason, uint32_t n_tokens);

#endif
