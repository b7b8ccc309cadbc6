/* dump.h: the logit dump: a JSON line for each pick, written off the loop. Loop thread only. */
#ifndef ENGINE_DUMP_H
#define ENGINE_DUMP_H

#include "sched/message.h"

struct dump;
struct event_base;

/* Appends to the file. */
int dump_open(struct event_base *base, const char *path, const char *model, struct dump **out,
              struct tenon_error *err);
void dump_free(struct dump *dump);

void dump_write(struct dump *dump, const struct logit_dump *pick);

#endif
