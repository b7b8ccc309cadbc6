#include "sets.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_avx2(void)
{
    unsigned int eax;
    unsigned int ebx;
    unsigned int ecx;
    unsigned int edx;

    /* The builtin also checks that the kernel saves the wide registers. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __get_cpuid(1, &eax, &ebx, &ecx, &edx) && (ecx & bit_F16C);
}

static bool has_avx512(void)
{
    return has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni");
}
#endif

#ifdef __aarch64__
#include <sys/auxv.h>

static bool has_dot_product(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}
#endif

static bool always(void)
{
    return true;
}

const struct kernel_set kernel_sets[] = {
#ifdef __x86_64__
    {"avx512", has_avx512, &kernels_avx512},  {"avx2", has_avx2, &kernels_avx2},
#endif
#ifdef __aarch64__
    {"neon", has_dot_product, &kernels_neon},
#endif
    {"portable", always, &kernels_portable},  {0},
};
