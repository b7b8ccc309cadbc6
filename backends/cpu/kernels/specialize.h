/* specialize.h: for the vector sets, turns a tile's constant sizes into registers. */
#ifndef CPU_SPECIALIZE_H
#define CPU_SPECIALIZE_H

/* Unrolled tiles take a sanitizer minutes to compile, and it learns nothing more from them. Given a
 * count, Clang would unroll before inlining, when the sizes are not yet constants. */
#if defined(__SANITIZE_ADDRESS__) || !defined(__OPTIMIZE__)
#define SPECIALIZED static inline
#define UNROLLED
#elif defined(__clang__)
#define SPECIALIZED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("clang loop unroll(full)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define SPECIALIZED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 32")
#endif

#endif
