/* vendor.h: the emulator, as a third vendor. backends/cuda/vendor.h says what each name means. */
#ifndef EMULATOR_VENDOR_H
#define EMULATOR_VENDOR_H

#include "emulator.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#define VENDOR_NAME "emulated"
#define VENDOR_VERSION 1
#define API(name) emu##name
#define API_PINNED_NEW emuMallocHost
#define API_PINNED_FREE emuFreeHost

#define ANYWHERE static inline
#define DEVICE inline
#define KERNEL(max_threads) static void
#define ROOMY_KERNEL(max_threads, n_blocks) static void
#define UNROLL
#define KEEP_LOOP
#define WHEN_KNOWN
#define ARGUMENT(type) const type &
#define LAUNCH(kernel, grid, n_threads, stream, args) launch(kernel, grid, n_threads, stream, args)

#define HAS_TENSOR_CORES (!emu_settings.uses_shuffles)

#define threadIdx emu_thread
#define blockIdx emu_block
#define blockDim emu_block_size
#define gridDim emu_grid_size

/* NOLINTBEGIN(bugprone-reserved-identifier): the vendors' names */
#define __syncthreads() emu_barrier(__LINE__)

inline uint32_t __float_as_uint(float value)
{
    return __builtin_bit_cast(uint32_t, value);
}

inline float __uint_as_float(uint32_t bits)
{
    return __builtin_bit_cast(float, bits);
}
/* NOLINTEND(bugprone-reserved-identifier) */

/* UBSan checks the alignments, as a card does. */
struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct alignas(8) uint2 {
    uint32_t x, y;
};

struct alignas(8) float2 {
    float x, y;
};

struct alignas(16) float4 {
    float x, y, z, w;
};

struct dim3 : emu_index {
    explicit dim3(uint32_t width, uint32_t height = 1, uint32_t depth = 1)
        : emu_index{width, height, depth}
    {
    }
};

inline uint4 make_uint4(uint32_t x, uint32_t y, uint32_t z, uint32_t w)
{
    return {x, y, z, w};
}

inline float2 make_float2(float x, float y)
{
    return {x, y};
}

inline float4 make_float4(float x, float y, float z, float w)
{
    return {x, y, z, w};
}

template <class T> T atomicAdd(T *to, T amount)
{
    return (*to += amount) - amount;
}

template <class Args>
void launch(void (*kernel)(const Args &), dim3 grid, uint32_t n_threads, void *stream,
            const Args &args)
{
    auto call = [](void (*erased)(void), const void *copy) {
        ((void (*)(const Args &))erased)(*(const Args *)copy);
    };
    emu_launch launch = {call, (void (*)(void))kernel, grid, n_threads, &args, sizeof(args)};

    emuLaunch((emuStream_t)stream, &launch);
}

typedef emuProperties Properties;

inline void name_architecture(const Properties &, char *name, size_t size)
{
    snprintf(name, size, "warp %u%s%s", emu_settings.warp_lanes,
             emu_settings.is_reversed ? ", reverse" : "",
             emu_settings.uses_shuffles ? ", shuffles" : "");
}

/* Each block finds it full of NaN. */
template <class T> static T &shared()
{
    static T value;
    static uint64_t serial;

    if (serial != emu_block_serial) {
        serial = emu_block_serial;
        memset(&value, 0xff, sizeof(value));
    }
    return value;
}

inline uint32_t shuffle(uint32_t value, uint32_t lane)
{
    return emu_shuffle(value, lane, 32);
}

inline uint32_t permute(uint32_t low, uint32_t high, uint32_t nibbles)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    uint32_t chosen = 0;

    for (uint32_t i = 0; i < 4; i++)
        chosen |= (uint32_t)(bytes >> 8 * (nibbles >> 4 * i & 15) & 0xff) << 8 * i;
    return chosen;
}

#define widen emu_widen
#define narrow emu_narrow
#define fma_pairs emu_fma_pairs
#define fast_exp2 exp2f
#define copy_begin emu_copy_begin
#define copy_end_group emu_copy_end_group

inline float dot_pairs(uint32_t a, uint32_t b, float sum)
{
    return sum + widen(a) * widen(b) + widen(a >> 16) * widen(b >> 16);
}

inline uint4 load_streaming(const uint4 *from)
{
    return *from;
}

inline void prefetch(const void *from)
{
    (void)*(const volatile char *)from;
}

template <int N> void copy_wait()
{
    emu_copy_wait(N);
}

inline void mma_step(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                     uint32_t b1)
{
    const uint32_t operands[] = {a0, a1, a2, a3, b0, b1};

    emu_mma_step(c, operands);
}

#endif
