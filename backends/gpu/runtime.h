/* runtime.h: the vendor's runtime, for C. A call that returns an int returns the vendor's status,
 * which is 0 for success. */
#ifndef GPU_RUNTIME_H
#define GPU_RUNTIME_H

#include <tenon/plugin.h>

#ifdef __cplusplus
extern "C" {
#endif

struct gpu_stream;
struct gpu_event;
struct gpu_graph;

struct gpu_card {
    char name[256];
    char architecture[64];
    uint32_t n_processors;
    uint64_t free_bytes;
};

const char *gpu_backend_name(void);
int gpu_toolkit_version(void);
int gpu_uses_tensor_cores(void);
const char *gpu_status_text(int status);
int gpu_is_out_of_memory(int status);

int gpu_count_cards(int *count);
int gpu_use_card(int index);

/* Of the card in use. It fails if this build has no kernels for that card. */
int gpu_describe_card(int index, struct gpu_card *card);

/* The destructors take NULL. Freeing memory waits for all work. */
int gpu_memory_new(void **memory, size_t n_bytes);
void gpu_memory_free(void *memory);
int gpu_pinned_new(void **memory, size_t n_bytes);
void gpu_pinned_free(void *memory);

int gpu_stream_new(struct gpu_stream **stream);
void gpu_stream_free(struct gpu_stream *stream);
int gpu_stream_wait(struct gpu_stream *stream);

/* In the stream's order. The host's side of a copy is pinned. */
int gpu_copy(struct gpu_stream *stream, void *to, const void *from, size_t n_bytes);

int gpu_event_new(struct gpu_event **event);
void gpu_event_free(struct gpu_event *event);
int gpu_event_record(struct gpu_event *event, struct gpu_stream *stream);
int gpu_event_wait(struct gpu_event *event);

/* Launches between these two are recorded, and not run. */
int gpu_graph_begin(struct gpu_stream *stream);
int gpu_graph_end(struct gpu_stream *stream, struct gpu_graph **graph);
void gpu_graph_free(struct gpu_graph *graph);
int gpu_graph_launch(struct gpu_graph *graph, struct gpu_stream *stream);

/* The latest failure on this thread, which it clears. */
int gpu_launch_status(void);

#ifdef __cplusplus
}
#endif

#endif
