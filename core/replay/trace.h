/* trace.h: a file of requests in Mooncake's format, read in the order of their timestamps.
 *
 * It holds in memory only as many requests as are out of order in the file.
 */
#ifndef REPLAY_TRACE_H
#define REPLAY_TRACE_H

#include "base/error.h"
#include "base/heap.h"

struct trace;

struct trace_entry {
    struct heap_node in_order;
    double at_ms; /* since the earliest of the trace */
    uint32_t n_input;
    uint32_t n_output;
    size_t n_blocks;
    uint64_t blocks[]; /* each names the prompt up to the end of one block */
};

/* Checks every line, and names the first that is bad. The path "-" is standard input. */
int trace_open(const char *path, struct trace **out, struct tenon_error *err);
void trace_free(struct trace *trace);

uint64_t trace_n_requests(const struct trace *trace);
double trace_span_ms(const struct trace *trace);

/* The caller frees the entry, which is NULL after the last. Ties are in the file's order. */
int trace_next(struct trace *trace, struct trace_entry **out, struct tenon_error *err);

#endif
