/* vendor.h: all that is particular to CUDA. It needs sm_80 or later. */
#ifndef CUDA_VENDOR_H
#define CUDA_VENDOR_H

#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <stdint.h>
#include <stdio.h>

#define VENDOR_NAME "cuda"
#define VENDOR_VERSION CUDART_VERSION
#define API(name) cuda##name
#define API_PINNED_NEW(memory, n_bytes) cudaMallocHost(memory, n_bytes)
#define API_PINNED_FREE cudaFreeHost

#define ANYWHERE static __host__ __device__ __forceinline__
#define DEVICE __device__ __forceinline__
#define KERNEL(max_threads) static __global__ __launch_bounds__(max_threads) void
#define UNROLL _Pragma("unroll")
#define KEEP_LOOP _Pragma("unroll 1")

/* For a condition that only the emulator decides at run time. */
#define WHEN_KNOWN constexpr

/* It may take all the registers that leave room for that many blocks on a processor. Code for older
 * cards needs more of them. */
#define ROOMY_KERNEL(max_threads, n_blocks)                                                        \
    static __global__ __launch_bounds__(max_threads, n_blocks - FEWER_BLOCKS) void

#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 900
#define FEWER_BLOCKS 1
#else
#define FEWER_BLOCKS 0
#endif

/* A kernel's argument, which may be indexed without being copied. */
#define ARGUMENT(type) const __grid_constant__ type

#define LAUNCH(kernel, grid, n_threads, stream, args)                                              \
    kernel<<<grid, n_threads, 0, (cudaStream_t)(stream)>>>(args)

typedef cudaDeviceProp Properties;

static void name_architecture(const Properties &properties, char *name, size_t size)
{
    snprintf(name, size, "sm_%d%d", properties.major, properties.minor);
}

/* A block has one of each type. */
template <class T> DEVICE T &shared()
{
    __shared__ T value;

    return value;
}

/* From a lane of the caller's group of 32, all of which call this. */
DEVICE uint32_t shuffle(uint32_t value, uint32_t lane)
{
    return __shfl_sync(~0U, value, lane);
}

/* Byte i of the result is the one of these eight that nibble i names. No nibble is past 7. */
DEVICE uint32_t permute(uint32_t low, uint32_t high, uint32_t nibbles)
{
    return __byte_perm(low, high, nibbles);
}

DEVICE float widen(uint16_t half)
{
    return __half2float(__ushort_as_half(half));
}

DEVICE uint16_t narrow(float value)
{
    return __half_as_ushort(__float2half_rn(value));
}

/* These two take words of two F16s. */
DEVICE uint32_t fma_pairs(uint32_t a, uint32_t b, uint32_t c)
{
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
    return c;
}

DEVICE float dot_pairs(uint32_t a, uint32_t b, float sum)
{
    return fmaf(widen(a >> 16), widen(b >> 16), fmaf(widen(a), widen(b), sum));
}

DEVICE float fast_exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* For memory that is read once, and should not push activations out of the nearest cache. */
DEVICE uint4 load_streaming(const uint4 *from)
{
    uint4 v;

    asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
        : "l"(from));
    return v;
}

DEVICE void prefetch(const void *from)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

/* To shared memory. A thread's copies are done once at most N of its later groups are pending. */
DEVICE void copy_begin(uint4 *to, const uint4 *from)
{
    uint32_t address = (uint32_t)__cvta_generic_to_shared(to);

    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from) : "memory");
}

DEVICE void copy_end_group()
{
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int N> DEVICE void copy_wait()
{
    asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory");
}

/* Define this as false to put the portable mma() in its place, and so compare the two on a card. */
#ifndef HAS_TENSOR_CORES
#define HAS_TENSOR_CORES true
#endif

DEVICE void mma_step(float (&c)[4], uint32_t a0, uint32_t a1, uint32_t a2, uint32_t a3, uint32_t b0,
                     uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
                 : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1));
}

#endif
