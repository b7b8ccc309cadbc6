#include "head.h"

#include "common/check.h"
#include "kernels/kernels.h"

#include <string.h>

/* Rounds as activations are rounded. Puts the scales in their slot, and returns the codes in
 * `codes`, with zeros up to a whole unit. */
static void quantize(const struct kernels *kernels, const float *x, size_t width, int8_t *codes,
                     uint16_t *scales, size_t slot)
{
    size_t n_units = divide_up(width, UNIT_COLUMNS);
    struct byte_unit units[MAX_HEAD_WIDTH / UNIT_COLUMNS];
    float floats[MAX_HEAD_WIDTH];
    uint16_t halves[MAX_HEAD_WIDTH / UNIT_COLUMNS];

    if (width % UNIT_COLUMNS != 0) {
        memset(floats, 0, n_units * UNIT_COLUMNS * sizeof(float));
        x = memcpy(floats, x, width * sizeof(float));
    }
    kernels->encode[CODING_BYTES](units, x, n_units * UNIT_COLUMNS);

    for (size_t i = 0; i < n_units; i++) {
        memcpy(codes + i * UNIT_COLUMNS, units[i].q, UNIT_COLUMNS);
        floats[i] = units[i].scale;
    }

    kernels->to_halves(halves, floats, n_units);
    for (size_t i = 0; i < n_units; i++)
        scales[i * PAGE_TOKENS + slot] = halves[i];
}

void head_store_key(const struct kernels *kernels, const struct head_layout *layout, uint8_t *head,
                    size_t slot, const float *key)
{
    size_t width = layout->key_width;

    if (layout->type == TENON_KV_F16) {
        uint16_t *keys = (uint16_t *)(head + layout->keys);
        uint16_t halves[MAX_HEAD_WIDTH];

        kernels->to_halves(halves, key, width);
        for (size_t i = 0; i < width; i++)
            keys[i * PAGE_TOKENS + slot] = halves[i];
    } else {
        int8_t *keys = (int8_t *)(head + layout->keys);
        int8_t codes[MAX_HEAD_WIDTH];

        quantize(kernels, key, width, codes, (uint16_t *)head, slot);
        for (size_t i = 0; i < width; i++)
            keys[i * PAGE_TOKENS + slot] = codes[i];
    }
}

void head_store_value(const struct kernels *kernels, const struct head_layout *layout,
                      uint8_t *head, size_t slot, const float *value, size_t width)
{
    if (layout->type == TENON_KV_F16) {
        uint16_t *stored = (uint16_t *)(head + layout->values) + slot * layout->value_width;

        kernels->to_halves(stored, value, width);
        for (size_t i = width; i < layout->value_width; i++)
            stored[i] = 0;
    } else {
        int8_t codes[MAX_HEAD_WIDTH];

        quantize(kernels, value, width, codes, (uint16_t *)(head + layout->value_scales), slot);
        memcpy(head + layout->values + slot * layout->value_width, codes, layout->value_width);
    }
}
