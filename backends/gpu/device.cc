/* device.cc: all that the vendor's compiler sees. The include path decides whose vendor.h it is. */
#include <vendor.h>

#include "kernels/attend.h"
#include "kernels/deltas.h"
#include "kernels/experts.h"
#include "kernels/linear.h"
#include "kernels/picks.h"
#include "kernels/recurrent.h"
#include "kernels/repack.h"
#include "kernels/rows.h"
#include "runtime.h"

#include <stdio.h>

const char *gpu_backend_name(void)
{
    return VENDOR_NAME;
}

int gpu_uses_tensor_cores(void)
{
    return HAS_TENSOR_CORES;
}

int gpu_toolkit_version(void)
{
    return VENDOR_VERSION;
}

const char *gpu_status_text(int status)
{
    return API(GetErrorString)((API(Error_t))status);
}

int gpu_is_out_of_memory(int status)
{
    return status == API(ErrorMemoryAllocation);
}

int gpu_count_cards(int *count)
{
    *count = 0;
    return API(GetDeviceCount)(count);
}

int gpu_use_card(int index)
{
    return API(SetDevice)(index);
}

int gpu_describe_card(int index, gpu_card *card)
{
    Properties properties;
    API(FuncAttributes) attributes;
    size_t free_bytes;
    size_t total_bytes;
    int status;

    if ((status = API(GetDeviceProperties)(&properties, index)))
        return status;

    snprintf(card->name, sizeof card->name, "%s", properties.name);
    name_architecture(properties, card->architecture, sizeof card->architecture);
    card->n_processors = properties.multiProcessorCount;

    if ((status = API(FuncGetAttributes)(&attributes, (const void *)pick_rows)) ||
        (status = API(MemGetInfo)(&free_bytes, &total_bytes)))
        return status;

    card->free_bytes = free_bytes;
    return 0;
}

int gpu_memory_new(void **memory, size_t n_bytes)
{
    return API(Malloc)(memory, n_bytes);
}

void gpu_memory_free(void *memory)
{
    if (memory)
        (void)API(Free)(memory);
}

int gpu_pinned_new(void **memory, size_t n_bytes)
{
    return API_PINNED_NEW(memory, n_bytes);
}

void gpu_pinned_free(void *memory)
{
    if (memory)
        (void)API_PINNED_FREE(memory);
}

int gpu_stream_new(gpu_stream **stream)
{
    return API(StreamCreateWithFlags)((API(Stream_t) *)stream, API(StreamNonBlocking));
}

void gpu_stream_free(gpu_stream *stream)
{
    if (stream)
        (void)API(StreamDestroy)((API(Stream_t))stream);
}

int gpu_stream_wait(gpu_stream *stream)
{
    return API(StreamSynchronize)((API(Stream_t))stream);
}

int gpu_copy(gpu_stream *stream, void *to, const void *from, size_t n_bytes)
{
    if (n_bytes == 0)
        return 0;
    return API(MemcpyAsync)(to, from, n_bytes, API(MemcpyDefault), (API(Stream_t))stream);
}

int gpu_event_new(gpu_event **event)
{
    return API(EventCreateWithFlags)((API(Event_t) *)event, API(EventDisableTiming));
}

void gpu_event_free(gpu_event *event)
{
    if (event)
        (void)API(EventDestroy)((API(Event_t))event);
}

int gpu_event_record(gpu_event *event, gpu_stream *stream)
{
    return API(EventRecord)((API(Event_t))event, (API(Stream_t))stream);
}

int gpu_event_wait(gpu_event *event)
{
    return API(EventSynchronize)((API(Event_t))event);
}

int gpu_graph_begin(gpu_stream *stream)
{
    return API(StreamBeginCapture)((API(Stream_t))stream, API(StreamCaptureModeThreadLocal));
}

int gpu_graph_end(gpu_stream *stream, gpu_graph **graph)
{
    API(Graph_t) recorded;
    int status = API(StreamEndCapture)((API(Stream_t))stream, &recorded);

    if (status != 0)
        return status;

    status = API(GraphInstantiateWithFlags)((API(GraphExec_t) *)graph, recorded, 0);
    (void)API(GraphDestroy)(recorded);
    return status;
}

void gpu_graph_free(gpu_graph *graph)
{
    if (graph)
        (void)API(GraphExecDestroy)((API(GraphExec_t))graph);
}

int gpu_graph_launch(gpu_graph *graph, gpu_stream *stream)
{
    return API(GraphLaunch)((API(GraphExec_t))graph, (API(Stream_t))stream);
}

int gpu_launch_status(void)
{
    return API(GetLastError)();
}
