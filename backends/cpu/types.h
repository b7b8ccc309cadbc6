/* types.h: weight types, and the panels that they are kept in.
 *
 * A panel is 16 rows of a matrix (16 output channels), interleaved so that a vector load takes the
 * same columns of several channels. It is a run of blocks along the columns. A float type's block
 * is one column. A quantized type's is made of units of 32 columns, as kernels/shapes.h describes.
 */
#ifndef CPU_TYPES_H
#define CPU_TYPES_H

#include "common/common.h"

#define PANEL_CHANNELS 16
#define UNIT_COLUMNS 32
#define UNIT_GROUPS 8 /* of 4 columns */
#define K_UNITS 8     /* in the block of a K type */

#define EACH_BYTE(byte) (0x01010101U * (byte))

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
    float sum;          /* scale * the sum of q */
    float half_sums[2]; /* likewise */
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
    unit->half_sums[0] = scale * (float)front;
    unit->half_sums[1] = scale * (float)back;
}

/* For a set that multiplies weights of 8 bits in 16. Each group's columns are in the order 0, 2,
 * 1, 3. */
struct word_unit {
    int16_t q[UNIT_COLUMNS];
    int32_t less_128;
    int32_t less_128_and_pairs; /* also less the sum of each even column times the next */
    float scale;
};

/* One channel's share of a unit, of any quantized type: w = scale * value - min. */
struct weight_unit {
    int16_t values[UNIT_COLUMNS];
    float scale;
    float mins[2]; /* [half of the unit] */
};

/* Dense, so that each instruction set can have a table of kernels. */
enum type_index {
    TYPE_F32,
    TYPE_F16,
    TYPE_BF16,
    TYPE_Q8_0,
    TYPE_Q4_0,
    TYPE_Q5_0,
    TYPE_Q4_1,
    TYPE_Q5_1,
    TYPE_Q2_K,
    TYPE_Q3_K,
    TYPE_Q4_K,
    TYPE_Q5_K,
    TYPE_Q6_K,
    TYPE_IQ4_NL,
    TYPE_IQ4_XS,
    TYPE_MXFP4,
    N_TYPES,
};

struct weight_type {
    enum tenon_type stored_as;
    enum coding coding; /* see kernels_coding() */
    uint32_t block_columns;
    uint32_t stored_bytes; /* of one row's block in a file */
    uint32_t block_bytes;  /* of a panel's block */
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

/* For a quantized type. `index` counts units from the start of the panel. */
void type_unpack(const struct weight_type *type, const uint8_t *panel, uint32_t channel,
                 size_t index, struct weight_unit *out);

void type_decode_channel(const struct weight_type *type, const uint8_t *panel, uint32_t channel,
                         size_t n_columns, float *out);

/* The size of n_columns of activations: whole units, unless they are floats. */
size_t coding_bytes(enum coding coding, size_t n_columns);

#endif
