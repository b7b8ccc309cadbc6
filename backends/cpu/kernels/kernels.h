/* kernels.h: the arithmetic, as one table for each instruction set. All give the same bits.
 *
 * Floating-point kernels are written once, over vectors of 8 or 16 lanes (floating.h lists them),
 * and each set supplies the lanes. Integer sums are exact, so for quantized types each set goes its
 * own way, and portable.c defines the result.
 */
#ifndef CPU_KERNELS_H
#define CPU_KERNELS_H

#include "../head.h"
#include "../types.h"

#define BLOCK_PAGES 8
#define BLOCK_TOKENS (BLOCK_PAGES * PAGE_TOKENS)
#define TILE_QUERIES 6
#define FEW_QUERIES 3 /* up to here, attention waits for memory */

/* Kernels take rows in tiles of 4 or 6, so runs of this many waste nothing. */
#define PRODUCT_ROW_MULTIPLE 12

/* out[row][panel * 16 + channel] = the sum over columns, in their order, of weight * activation. */
struct product {
    const struct weight_type *type;
    const uint8_t *panels;
    size_t panel_bytes;
    size_t n_panels;
    size_t n_columns;

    const uint8_t *rows; /* activations, in the type's coding */
    size_t row_bytes;
    size_t n_rows;

    float *out;
    size_t out_stride;
};

struct norm {
    enum tenon_norm_kind kind;
    size_t width;
    float epsilon;
    float weight_offset;
    const float *weight; /* each may be NULL */
    const float *bias;
};

/* One query's attention over some keys. Attention over more keys is a merge of these. */
struct partial {
    float max;         /* of the scores */
    float sum;         /* of exp(score - max) */
    float padding[14]; /* to a cache line */
    float mixed[];     /* [value_width]: the sum of exp(score - max) * value */
};

static inline size_t partial_bytes(size_t value_width)
{
    return sizeof(struct partial) + value_width * sizeof(float);
}

static inline struct partial *partial_at(void *partials, size_t value_width, size_t index)
{
    return (struct partial *)((uint8_t *)partials + index * partial_bytes(value_width));
}

/* A few queries against one KV head's block of positions. */
struct attention {
    struct head_layout layout;
    float soft_cap;

    const uint8_t *pages[BLOCK_PAGES]; /* those that no query sees are not read */

    /* For prefetching: the block that comes next, with NULL where there is no page. */
    const uint8_t *next_pages[BLOCK_PAGES];

    size_t n_queries;
    const float *queries; /* [n_queries][key_width], already scaled */

    /* Query i sees the block's positions from first[i] up to end[i], which is at least one. Neither
     * list ever falls. */
    uint32_t first[TILE_QUERIES];
    uint32_t end[TILE_QUERIES];

    void *partials; /* [n_queries] */
};

/* The delta rule's state is cut into strips, [key_width][STRIP_COLUMNS], that fit the nearest
 * cache. */
#define STRIP_COLUMNS 32

/* One row's step of the delta rule, on one strip. */
struct revision {
    const float *from;
    float *to; /* may be the same */
    size_t key_width;
    size_t n_columns; /* of the value and the output; the strip's others stay 0 */

    const float *query;
    const float *key;
    const float *next_key;
    const float *value;
    float decay;
    float strength;
    float scale;

    float *recalled; /* [STRIP_COLUMNS]: key * from, and afterwards next_key * to */
    float *out;
    const float *ahead; /* half a strip to prefetch */
};

typedef void product_kernel(const struct product *product);

/* Where a kernel has an `out` and an `x`, they may be the same. */
struct kernels {
    product_kernel *multiply[N_TYPES];

    /* n is a multiple of 32. There is none for CODING_FLOAT, and only a set that multiplies weights
     * of 8 bits in 16 has one for CODING_WORDS. */
    void (*encode[N_CODINGS])(void *out, const float *x, size_t n);

    void (*normalize)(float *out, const float *x, const struct norm *norm);

    /* out = activation(x) * m, where m may be NULL. */
    void (*activate)(float *out, const float *x, const float *m, size_t n,
                     enum tenon_activation activation);

    void (*scale)(float *out, const float *x, float factor, size_t n);

    /* out = a + factor * x */
    void (*add)(float *out, const float *a, float factor, const float *x, size_t n);

    /* out[i] = x[i] * cosines[i] + partner(x, i) * sines[i], for an even n. out is not x. */
    void (*rotate)(float *out, const float *x, const float *cosines, const float *sines, size_t n,
                   enum tenon_rope_pairing pairing);

    /* Clamps to F16's range, but keeps a NaN. May write zeros after the last, up to a multiple of
     * 16. */
    void (*to_halves)(uint16_t *out, const float *x, size_t n);

    /* out = exp(x - max). Returns their sum. */
    float (*exponentiate)(float *out, const float *x, float max, size_t n);

    /* out[i] = the sum over t of rows[t][i] * column t of channel i, in F32 panels. */
    void (*convolve)(float *out, const float *const *rows, const float *panels, size_t n_taps,
                     size_t n);

    /* out = exp(rate * softplus(x + bias)) */
    void (*decay)(float *out, const float *x, float rate, float bias, size_t n);

    /* recalled = key * strip, with the bits that revise() gives. It too prefetches half a strip. */
    void (*recall)(float *recalled, const float *strip, const float *key, size_t key_width,
                   const float *ahead);
    void (*revise)(const struct revision *revision);

    void (*attend)(const struct attention *attention);
    void (*merge)(struct partial *total, const struct partial *next, size_t value_width);

    /* For finding the machine's limits. The last two return how many operations they did, and the
     * portable set lacks the last. */
    void (*read)(const uint8_t *from, size_t n_bytes, size_t n_streams);
    uint64_t (*spin_floats)(size_t n_rounds);
    uint64_t (*spin_integers)(size_t n_rounds);
};

/* Into the second cache. Asking for the nearest ties up the few slots that loads need, and can
 * halve the rate. */
static inline void prefetch(const void *address)
{
    __builtin_prefetch(address, 0, 2);
}

static inline enum coding kernels_coding(const struct kernels *kernels,
                                         const struct weight_type *type)
{
    return type->coding == CODING_WORDS && !kernels->encode[CODING_WORDS] ? CODING_BYTES
                                                                          : type->coding;
}

/* Blocks of activations with less than this in them count as zeros: 1 / scale must be finite. */
#define SMALLEST_ENCODED 0x1p-100F

extern const struct kernels kernels_portable;

/* Each exists only on its architecture, and may be used only after a check of the CPU. */
extern const struct kernels kernels_avx2;
extern const struct kernels kernels_avx512;
extern const struct kernels kernels_neon;

#endif
