/* types.h: weight types, and the panels that they are kept in.
 *
 * A panel is 16 rows of a matrix (16 output channels), interleaved so that a vector load takes the
 * same columns of several channels. It is a run of blocks along the columns. A float type's block
 * is one column. A quantized type's is one of the structs below, in units of 32 columns.
 */
#ifndef CPU_TYPES_H
#define CPU_TYPES_H

#include "common/common.h"

#define PANEL_CHANNELS 16
#define UNIT_COLUMNS 32
#define UNIT_GROUPS 8 /* of 4 columns */
#define K_UNITS 8     /* in the block of a K type */

/* How a kernel wants its activations. The two integer codings hold the same numbers. */
enum coding {
    CODING_FLOAT,
    CODING_WORDS, /* struct word_unit */
    CODING_BYTES, /* struct byte_unit */
    N_CODINGS,
};

/* x = scale * q. Kernels multiply q by unsigned codes, and a sum that starts at `less_z`, which is
 * -z times the sum of q, takes z off every code. */
struct byte_unit {
    int8_t q[UNIT_COLUMNS];
    union {
        struct {
            int32_t less_32[2]; /* [half of the unit] */
            int32_t less_8;
            int32_t less_128;
        } whole;

        /* AVX2 sums in two int16 lanes: lane 0 has columns 0, 1, 4, 5... and lane 1 the others. */
        struct {
            int16_t less_32[2][2]; /* [half of the unit][lane] */
            int16_t less_16[2];
            int16_t less_8[2];
        } paired;
    };
    float scale;
    float sum; /* scale * the sum of q */
};

/* Fills in all but q, given the sums of its two halves. */
static inline void byte_unit_finish(struct byte_unit *unit, float scale, int32_t front,
                                    int32_t back)
{
    unit->whole.less_32[0] = -32 * front;
    unit->whole.less_32[1] = -32 * back;
    unit->whole.less_8 = -8 * (front + back);
    unit->whole.less_128 = -128 * (front + back);
    unit->scale = scale;
    unit->sum = scale * (float)(front + back);
}

/* For Q8_0 in a set that multiplies it in 16 bits. Each group's columns are in the order 0, 2,
 * 1, 3.
 */
struct word_unit {
    int16_t q[UNIT_COLUMNS];
    int32_t less_128;
    float scale;
};

/* In the structs below, a word holds 4 adjacent columns of one channel, a byte each. A group is
 * those 4 columns of all channels, and a side is channels 0 to 7, or 8 to 15. */

/* [group][channel % 8]: bits 0 to 3 of the codes; side 0 in the low nibbles, side 1 in the high. */
struct nibbles {
    uint32_t words[8][8];
};

/* [side][channel % 8]: bit 4 of the codes; group g is in bit g of each byte. */
struct fifth_bits {
    uint32_t words[2][8];
};

/* [group / 4][side][channel % 8]: bits 4 and 5; group g is at bit 2 * (g % 4) of each byte. */
struct top_bits {
    uint32_t words[2][2][8];
};

/* Each `d` and `d_min` is an F16. */

/* w = d * (code - 128) */
struct panel_q8_0 {
    uint16_t d[PANEL_CHANNELS];
    uint32_t words[UNIT_GROUPS][PANEL_CHANNELS];
};

/* w = d * (code - 8) */
struct panel_q4_0 {
    uint16_t d[PANEL_CHANNELS];
    struct nibbles low;
};

/* w = d * (code - 16) */
struct panel_q5_0 {
    uint16_t d[PANEL_CHANNELS];
    struct nibbles low;
    struct fifth_bits high;
};

/* w = d * scale * code - d_min * min */
struct k_factors {
    uint16_t d[PANEL_CHANNELS];
    uint16_t d_min[PANEL_CHANNELS];
    uint8_t scales[K_UNITS][PANEL_CHANNELS];
    uint8_t mins[K_UNITS][PANEL_CHANNELS];
};

struct panel_q4_k {
    struct k_factors factors;
    struct nibbles low[K_UNITS];
};

struct panel_q5_k {
    struct k_factors factors;
    struct {
        struct nibbles low;
        struct fifth_bits high;
    } units[K_UNITS];
};

/* w = d * scale * (code - 32), with a scale for each half of a unit */
struct panel_q6_k {
    uint16_t d[PANEL_CHANNELS];
    int8_t scales[K_UNITS][2][PANEL_CHANNELS];
    struct {
        struct nibbles low;
        struct top_bits high;
    } units[K_UNITS];
};

/* One channel's share of a unit, of any quantized type: w = scale * value - min. */
struct weight_unit {
    int16_t values[UNIT_COLUMNS];
    float scale;
    float min;
};

/* Dense, so that each instruction set can have a table of kernels. */
enum type_index {
    TYPE_F32,
    TYPE_F16,
    TYPE_BF16,
    TYPE_Q8_0,
    TYPE_Q4_0,
    TYPE_Q5_0,
    TYPE_Q4_K,
    TYPE_Q5_K,
    TYPE_Q6_K,
    N_TYPES,
};

struct weight_type {
    const char *name;
    enum tenon_type stored_as;
    enum coding coding; /* unless the kernels widen it */
    uint32_t block_columns;
    uint32_t stored_bytes; /* of one row's block in a file */
    uint32_t block_bytes;  /* of a panel's block */
    bool has_min;

    /* Quantized types only. pack() adds one stored block to a panel's block that began as zeros. */
    void (*pack)(void *block, uint32_t channel, const uint8_t *stored);
    void (*unpack)(const void *block, uint32_t channel, uint32_t unit, struct weight_unit *out);
};

extern const struct weight_type weight_types[N_TYPES];

/* NULL if the type is not one of ours. */
const struct weight_type *type_find(uint32_t stored_as);

static inline size_t type_panel_bytes(const struct weight_type *type, size_t n_columns)
{
    return n_columns / type->block_columns * type->block_bytes;
}

/* Fills a zeroed panel from up to 16 stored rows. */
void type_pack_panel(const struct weight_type *type, uint8_t *panel, const uint8_t *rows,
                     size_t n_rows, size_t n_columns);

void type_decode_channel(const struct weight_type *type, const uint8_t *panel, uint32_t channel,
                         size_t n_columns, float *out);

/* The size of n_columns of activations: whole units, unless they are floats. */
size_t coding_bytes(enum coding coding, size_t n_columns);

#endif
