/* emulator.h: a GPU, slow and strict, for running the real kernels and host code in tests.
 *
 * TENON_EMULATE is a list of words:
 *   warp64     lanes advance in wavefronts of 64, not 32
 *   reverse    blocks, warps and lanes run from last to first
 *   shuffles   mma() is the portable one, which HIP uses
 *   eager      work runs as it is queued, not when it is waited for
 *   lose=N     the device is lost at the Nth wait for an event
 *   deny=N     the Nth allocation fails
 *   trace      each kernel's first run prints its address in this library to stderr
 *
 * A misuse that a real card might get away with aborts the process.
 */
#ifndef EMULATOR_H
#define EMULATOR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct emu_index {
    uint32_t x, y, z;
};

struct emu_settings {
    uint32_t warp_lanes;
    bool is_reversed;
    bool uses_shuffles;
};

/* Calls the kernel with its one argument. */
struct emu_launch {
    void (*call)(void (*kernel)(void), const void *args);
    void (*kernel)(void);
    struct emu_index grid;
    uint32_t n_threads;
    const void *args;
    size_t args_bytes;
};

/* What the host code has asked for so far. Tests find it with dlsym(). */
struct emu_counts {
    uint64_t n_allocations;
    uint64_t n_frees;
    uint64_t n_waits;
    uint64_t n_launches; /* of kernels and of graphs, but not those that are being recorded */
    uint64_t bytes_to_host;
};

extern struct emu_settings emu_settings;
extern __attribute__((visibility("default"))) struct emu_counts emu_counts;

__attribute__((noreturn, format(printf, 1, 2))) void emu_abort(const char *format, ...);

/* threads.c: runs a grid, with a fiber for each thread of a block. */

extern struct emu_index emu_thread;
extern struct emu_index emu_block;
extern struct emu_index emu_block_size;
extern struct emu_index emu_grid_size;
extern uint64_t emu_block_serial;

void emu_run(const struct emu_launch *launch);
void emu_barrier(uint32_t line);
uint32_t emu_shuffle(uint32_t value, uint32_t lane, uint32_t width);
void emu_mma_step(float *c, const uint32_t *operands);
void emu_copy_begin(void *to, const void *from);
void emu_copy_end_group(void);
void emu_copy_wait(uint32_t n_groups_left);

/* halves.c */

uint32_t emu_fma_pairs(uint32_t a, uint32_t b, uint32_t c);
float emu_widen(uint16_t half);
uint16_t emu_narrow(float value);

/* mma.m16n8k16, from each lane's a0 to a3, b0 and b1. */
void emu_multiply(float *const c[32], const uint32_t *const operands[32]);

/* memory.c */

enum emu_place { EMU_ELSEWHERE, EMU_ON_DEVICE, EMU_PINNED };

void *emu_memory_new(enum emu_place place, size_t n_bytes);
void emu_memory_free(enum emu_place place, void *memory);
size_t emu_memory_left(void);
enum emu_place emu_place_of(const void *memory, size_t n_bytes);

/* Device memory can be touched only while it is open. */
void emu_memory_open(bool is_open);

/* runtime.c: the calls of the vendors' runtimes. Work waits in its stream until it is waited for.
 */

typedef int emuError_t;
typedef struct emu_queue *emuStream_t, *emuGraph_t, *emuGraphExec_t;
typedef struct emu_event *emuEvent_t;
typedef int emuFuncAttributes;

typedef struct {
    const char *name;
    int multiProcessorCount;
} emuProperties;

enum { emuErrorMemoryAllocation = 2, emuErrorLost = 719 };
enum { emuStreamNonBlocking, emuMemcpyDefault, emuEventDisableTiming };
enum { emuStreamCaptureModeThreadLocal };

void emuLaunch(emuStream_t stream, const struct emu_launch *launch);
const char *emuGetErrorString(int status);
int emuGetLastError(void);
int emuGetDeviceCount(int *count);
int emuSetDevice(int index);
int emuGetDeviceProperties(emuProperties *properties, int index);
int emuFuncGetAttributes(emuFuncAttributes *attributes, const void *kernel);
int emuMemGetInfo(size_t *free_bytes, size_t *total_bytes);
int emuMalloc(void **memory, size_t n_bytes);
int emuFree(void *memory);
int emuMallocHost(void **memory, size_t n_bytes);
int emuFreeHost(void *memory);
int emuStreamCreateWithFlags(emuStream_t *stream, int flags);
int emuStreamDestroy(emuStream_t stream);
int emuStreamSynchronize(emuStream_t stream);
int emuMemcpyAsync(void *to, const void *from, size_t n_bytes, int kind, emuStream_t stream);
int emuEventCreateWithFlags(emuEvent_t *event, int flags);
int emuEventDestroy(emuEvent_t event);
int emuEventRecord(emuEvent_t event, emuStream_t stream);
int emuEventSynchronize(emuEvent_t event);
int emuStreamBeginCapture(emuStream_t stream, int mode);
int emuStreamEndCapture(emuStream_t stream, emuGraph_t *graph);
int emuGraphInstantiateWithFlags(emuGraphExec_t *runnable, emuGraph_t graph, int flags);
int emuGraphDestroy(emuGraph_t graph);
int emuGraphExecDestroy(emuGraphExec_t graph);
int emuGraphLaunch(emuGraphExec_t graph, emuStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
