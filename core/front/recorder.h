/* recorder.h: the daemon's traffic as a trace for `tenon replay`: lengths and keyed hashes, with no
 * text. Loop thread only; the hashing and the writing are done on another. */
#ifndef FRONT_RECORDER_H
#define FRONT_RECORDER_H

#include "config/config.h"
#include "sched/message.h"

struct event_base;
struct recorder;

/* Appends a line to the model's trace_file for a generation that has ended. *recorder is made when
 * it is first needed. A line that cannot be written is lost, with a warning. */
void recorder_add(struct recorder **recorder, struct event_base *base, const struct config *config,
                  const struct model_config *model, const struct submit *record, uint32_t n_output,
                  uint64_t took_ns);

/* Writes the lines that wait. */
void recorder_free(struct recorder *recorder);

#endif
