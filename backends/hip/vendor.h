/* vendor.h: all that is particular to HIP, from ROCm 5.2 on. backends/cuda/vendor.h says what each
 * name means. A wavefront has 32 or 64 lanes, and is used as groups of 32. */
#ifndef HIP_VENDOR_H
#define HIP_VENDOR_H

#include <hip/hip_runtime.h>

#include <stdint.h>
#include <stdio.h>

#define VENDOR_NAME "hip"
#define VENDOR_VERSION HIP_VERSION
#define API(name) hip##name
#define API_PINNED_NEW(memory, n_bytes) hipHostMalloc(memory, n_bytes, hipHostMallocDefault)
#define API_PINNED_FREE hipHostFree

#define ANYWHERE static __host__ __device__ inline __attribute__((always_inline))
#define DEVICE __device__ inline __attribute__((always_inline))
#define KERNEL(max_threads) static __global__ __launch_bounds__(max_threads) void
#define ROOMY_KERNEL(max_threads, n_blocks) KERNEL(max_threads)
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("nounroll")
#define WHEN_KNOWN constexpr
#define ARGUMENT(type) const type

#define LAUNCH(kernel, grid, n_threads, stream, args)                                              \
    kernel<<<grid, n_threads, 0, (hipStream_t)(stream)>>>(args)

typedef hipDeviceProp_t Properties;
typedef _Float16 Pair __attribute__((ext_vector_type(2)));

static inline void name_architecture(const Properties &properties, char *name, size_t size)
{
    snprintf(name, size, "%.60s", properties.gcnArchName);
}

template <class T> DEVICE T &shared()
{
    __shared__ T value;

    return value;
}

DEVICE uint32_t shuffle(uint32_t value, uint32_t lane)
{
    return __shfl(value, (int)lane, 32);
}

/* The instruction takes a byte for each choice, and the high word first. */
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t nibbles)
{
    uint32_t spread = (nibbles | nibbles << 8) & 0x00ff00ff;

    return __builtin_amdgcn_perm(high, low, (spread | spread << 4) & 0x0f0f0f0f);
}

DEVICE float widen(uint16_t half)
{
    return (float)__builtin_bit_cast(_Float16, half);
}

DEVICE uint16_t narrow(float value)
{
    /* Or the compiler could merge this with the multiplication before it, and round only once. */
    asm("" : "+v"(value));
    return __builtin_bit_cast(uint16_t, (_Float16)value);
}

DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c)
{
    asm("v_pk_fma_f16 %0, %1, %2, %0" : "+v"(c) : "v"(a), "v"(b));
    return c;
}

DEVICE float dot_pairs(uint32_t a, uint32_t b, float sum)
{
    return __builtin_amdgcn_fdot2(__builtin_bit_cast(Pair, a), __builtin_bit_cast(Pair, b), sum,
                                  false);
}

DEVICE float fast_exp2(float x)
{
    return exp2f(x);
}

DEVICE uint4 load_streaming(const uint4 *from)
{
    return *from;
}

DEVICE void prefetch(const void *)
{
}

DEVICE void copy_begin(uint4 *to, const uint4 *from)
{
    *to = *from;
}

DEVICE void copy_end_group()
{
}

template <int N> DEVICE void copy_wait()
{
}

#define HAS_TENSOR_CORES false

/* Never called. */
__device__ void mma_step(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3,
                         uint32_t b0, uint32_t b1);

#endif
