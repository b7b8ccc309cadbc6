/* runtime.c: streams, events and graphs. Nothing runs until it is waited for, and then only as far
 * as the wait needs: a copy reads its source at that moment. With `eager` all runs at once, which
 * is the other extreme of what a card may do. */
#include "emulator.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define N_CARDS 2
#define MAX_GRID_SIDE 65535
#define MAX_KERNELS 128

/* Linux keeps heaps, libraries and stacks above this. */
#define LOWEST_POINTER ((uintptr_t)0x5000 << 32)

/* A count that is followed by padding can look like a pointer, if the padding once held half of
 * one. */
#define MAX_COUNT (1U << 24)

struct command {
    struct command *next;
    enum { LAUNCH, COPY, GRAPH } kind;
    struct emu_launch launch; /* it owns the arguments */
    struct emu_queue *graph;
    void *to;
    const void *from;
    size_t n_bytes;
};

/* A stream or a graph. */
struct emu_queue {
    struct command *first;
    struct command *last;
    uint64_t n_added;
    uint64_t n_done;
    struct emu_queue *capture;
};

struct emu_event {
    struct emu_queue *stream;
    uint64_t n_commands;
};

struct emu_settings emu_settings;
struct emu_counts emu_counts;

static bool is_tracing;
static bool is_eager;
static unsigned long waits_until_loss;
static unsigned long allocations_until_denial;
static int sticky_status;
static int last_status;

void emu_abort(const char *format, ...)
{
    va_list arguments;

    fputs("the emulated GPU: ", stderr);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

static void *zeroed(size_t n_bytes)
{
    void *memory = malloc(n_bytes);

    if (!memory)
        emu_abort("the host is out of memory");
    return memset(memory, 0, n_bytes);
}

static unsigned long number_after(const char *words, const char *key)
{
    const char *found = strstr(words, key);

    return found ? strtoul(found + strlen(key), NULL, 10) : 0;
}

/* A device is opened with this, so it reads the settings. */
int emuGetDeviceCount(int *count)
{
    const char *words = getenv("TENON_EMULATE");

    words = words ? words : "";
    emu_settings = (struct emu_settings){strstr(words, "warp64") ? 64 : 32,
                                         strstr(words, "reverse"), strstr(words, "shuffles")};
    waits_until_loss = number_after(words, "lose=");
    allocations_until_denial = number_after(words, "deny=");
    is_tracing = strstr(words, "trace");
    is_eager = strstr(words, "eager");
    sticky_status = 0;

    *count = N_CARDS;
    return 0;
}

const char *emuGetErrorString(int status)
{
    return status == emuErrorLost ? "the emulated device was lost" : "out of memory";
}

int emuGetLastError(void)
{
    int status = sticky_status ? sticky_status : last_status;

    last_status = 0;
    return status;
}

int emuSetDevice(int index)
{
    if (index < 0 || index >= N_CARDS)
        emu_abort("there is no card %d", index);
    return 0;
}

int emuGetDeviceProperties(emuProperties *properties, int index)
{
    *properties = (emuProperties){"emulated", 1};
    return emuSetDevice(index);
}

int emuFuncGetAttributes(emuFuncAttributes *attributes, const void *kernel)
{
    *attributes = kernel != NULL;
    return 0;
}

int emuMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    *free_bytes = *total_bytes = emu_memory_left();
    return 0;
}

static int allocate(enum emu_place place, void **memory, size_t n_bytes)
{
    bool is_denied = allocations_until_denial > 0 && --allocations_until_denial == 0;

    if (sticky_status)
        return sticky_status;

    *memory = is_denied ? NULL : emu_memory_new(place, n_bytes);
    emu_counts.n_allocations += *memory != NULL;
    return *memory ? 0 : (last_status = emuErrorMemoryAllocation);
}

int emuMalloc(void **memory, size_t n_bytes)
{
    return allocate(EMU_ON_DEVICE, memory, n_bytes);
}

int emuMallocHost(void **memory, size_t n_bytes)
{
    return allocate(EMU_PINNED, memory, n_bytes);
}

/* A card would first wait for all work. Here, work that still needs the memory aborts. */
int emuFree(void *memory)
{
    emu_counts.n_frees++;
    emu_memory_free(EMU_ON_DEVICE, memory);
    return sticky_status;
}

int emuFreeHost(void *memory)
{
    emu_counts.n_frees++;
    emu_memory_free(EMU_PINNED, memory);
    return sticky_status;
}

/* Any word of the arguments that is an address in this process must be one on the device. */
static void check_pointers(const struct emu_launch *launch)
{
    uintptr_t page = sysconf(_SC_PAGESIZE);

    for (size_t i = 0; i < launch->args_bytes / sizeof(void *); i++) {
        uint8_t *word = ((uint8_t *const *)launch->args)[i];

        if ((uintptr_t)word >= LOWEST_POINTER && (uint32_t)(uintptr_t)word > MAX_COUNT &&
            emu_place_of(word, 0) != EMU_ON_DEVICE &&
            msync(word - (uintptr_t)word % page, page, MS_ASYNC) == 0)
            emu_abort("word %zu of a kernel's arguments is not live device memory", i);
    }
}

static void trace(void (*kernel)(void))
{
    static void (*seen[MAX_KERNELS])(void);
    Dl_info library;
    size_t i = 0;

    while (i < MAX_KERNELS - 1 && seen[i] && seen[i] != kernel)
        i++;
    if (seen[i] == kernel || !dladdr((void *)kernel, &library))
        return;

    seen[i] = kernel;
    fprintf(stderr, "kernel at %tx\n", (char *)kernel - (char *)library.dli_fbase);
}

static void run_plain(const struct command *command)
{
    if (command->kind == LAUNCH) {
        check_pointers(&command->launch);
        emu_run(&command->launch);
        if (is_tracing)
            trace(command->launch.kernel);
        return;
    }

    enum emu_place to = emu_place_of(command->to, command->n_bytes);
    enum emu_place from = emu_place_of(command->from, command->n_bytes);

    if (to == EMU_ELSEWHERE || from == EMU_ELSEWHERE || (to == EMU_PINNED && from == EMU_PINNED))
        emu_abort("a copy is not between device memory and device or pinned memory");

    memcpy(command->to, command->from, command->n_bytes);
    emu_counts.bytes_to_host += to == EMU_PINNED ? command->n_bytes : 0;
}

static void drop_first(struct emu_queue *queue)
{
    struct command *command = queue->first;

    queue->first = command->next;
    queue->n_done++;
    free((void *)command->launch.args);
    free(command);
}

static void run_until(struct emu_queue *stream, uint64_t n_commands)
{
    emu_memory_open(true);
    for (; !sticky_status && stream->first && stream->n_done < n_commands; drop_first(stream)) {
        if (stream->first->kind != GRAPH) {
            run_plain(stream->first);
            continue;
        }
        for (const struct command *at = stream->first->graph->first; at; at = at->next)
            run_plain(at);
    }
    emu_memory_open(false);
}

static int wait_until(struct emu_queue *stream, uint64_t n_commands)
{
    if (stream->capture)
        emu_abort("a stream is waited for while it is being recorded");

    emu_counts.n_waits++;
    run_until(stream, n_commands);
    return sticky_status;
}

static int add(struct emu_queue *stream, struct command command)
{
    struct emu_queue *queue = stream->capture ? stream->capture : stream;
    struct command *copy = zeroed(sizeof(*copy));

    *copy = command;
    *(queue->first ? &queue->last->next : &queue->first) = copy;
    queue->last = copy;
    queue->n_added++;
    emu_counts.n_launches += queue == stream && command.kind != COPY;

    if (is_eager && queue == stream)
        run_until(stream, stream->n_added);
    return sticky_status;
}

void emuLaunch(emuStream_t stream, const struct emu_launch *launch)
{
    struct command command = {.kind = LAUNCH, .launch = *launch};
    struct emu_index grid = launch->grid;

    if (grid.x == 0 || grid.y == 0 || grid.z == 0 || grid.y > MAX_GRID_SIDE ||
        grid.z > MAX_GRID_SIDE || launch->n_threads == 0 || launch->n_threads > 1024 ||
        launch->n_threads % 32 != 0)
        emu_abort("a launch has %u x %u x %u blocks of %u threads", grid.x, grid.y, grid.z,
                  launch->n_threads);

    command.launch.args = memcpy(zeroed(launch->args_bytes), launch->args, launch->args_bytes);
    add(stream, command);
}

int emuMemcpyAsync(void *to, const void *from, size_t n_bytes, int kind, emuStream_t stream)
{
    (void)kind;
    return add(stream, (struct command){.kind = COPY, .to = to, .from = from, .n_bytes = n_bytes});
}

int emuStreamCreateWithFlags(emuStream_t *stream, int flags)
{
    (void)flags;
    *stream = zeroed(sizeof(**stream));
    return 0;
}

int emuStreamDestroy(emuStream_t stream)
{
    while (stream->first)
        drop_first(stream);
    free(stream);
    return 0;
}

int emuStreamSynchronize(emuStream_t stream)
{
    return wait_until(stream, stream->n_added);
}

int emuEventCreateWithFlags(emuEvent_t *event, int flags)
{
    (void)flags;
    *event = zeroed(sizeof(**event));
    return 0;
}

int emuEventDestroy(emuEvent_t event)
{
    free(event);
    return 0;
}

int emuEventRecord(emuEvent_t event, emuStream_t stream)
{
    *event = (struct emu_event){stream, stream->n_added};
    return sticky_status;
}

int emuEventSynchronize(emuEvent_t event)
{
    if (waits_until_loss > 0 && --waits_until_loss == 0)
        sticky_status = emuErrorLost;
    return wait_until(event->stream, event->n_commands);
}

int emuStreamBeginCapture(emuStream_t stream, int mode)
{
    return emuStreamCreateWithFlags(&stream->capture, mode);
}

int emuStreamEndCapture(emuStream_t stream, emuGraph_t *graph)
{
    *graph = stream->capture;
    stream->capture = NULL;
    return 0;
}

int emuGraphInstantiateWithFlags(emuGraphExec_t *runnable, emuGraph_t graph, int flags)
{
    emuStreamCreateWithFlags(runnable, flags);
    **runnable = *graph;
    graph->first = NULL;
    return 0;
}

int emuGraphDestroy(emuGraph_t graph)
{
    return emuStreamDestroy(graph);
}

int emuGraphExecDestroy(emuGraphExec_t graph)
{
    return emuStreamDestroy(graph);
}

int emuGraphLaunch(emuGraphExec_t graph, emuStream_t stream)
{
    return add(stream, (struct command){.kind = GRAPH, .graph = graph});
}
