/* head.h: where one KV head's keys and values lie in a page.
 *
 * Keys are [key_width][16 tokens], and values [16 tokens][value_width]. In F16 that is all. In Q8_0
 * they are signed bytes, and each has its F16 scales before it, as [unit of 32 columns][16 tokens].
 */
#ifndef CPU_HEAD_H
#define CPU_HEAD_H

#include "types.h"

#define PAGE_TOKENS 16
#define VALUE_ALIGNMENT 16 /* a stored value is padded with zeros to a multiple of this width */

/* Offsets and sizes are in bytes. The keys' scales, if any, are at 0. */
struct head_layout {
    enum tenon_kv_type type;
    size_t key_width;
    size_t value_width; /* padded */
    size_t keys;
    size_t value_scales;
    size_t values;
    size_t n_bytes;
};

static inline size_t kv_element_bytes(enum tenon_kv_type type)
{
    return type == TENON_KV_F16 ? sizeof(uint16_t) : sizeof(int8_t);
}

static inline struct head_layout head_layout_of(enum tenon_kv_type type, size_t key_width,
                                                size_t value_width)
{
    struct head_layout head = {type, key_width,
                               .value_width = round_up(value_width, VALUE_ALIGNMENT)};
    size_t column_bytes = PAGE_TOKENS * kv_element_bytes(type);
    size_t scale_bytes = type == TENON_KV_F16 ? 0 : PAGE_TOKENS * sizeof(uint16_t);

    head.keys = divide_up(key_width, UNIT_COLUMNS) * scale_bytes;
    head.value_scales = head.keys + key_width * column_bytes;
    head.values = head.value_scales + divide_up(value_width, UNIT_COLUMNS) * scale_bytes;
    head.n_bytes = head.values + head.value_width * column_bytes;
    return head;
}

struct kernels;

/* Each writes one token's slot. `width` is the value's before padding. */
void head_store_key(const struct kernels *kernels, const struct head_layout *layout, uint8_t *head,
                    size_t slot, const float *key);
void head_store_value(const struct kernels *kernels, const struct head_layout *layout,
                      uint8_t *head, size_t slot, const float *value, size_t width);

#endif
