/* floating.h: all the kernels that are written over lanes. Include a set's lanes first. */
#ifndef CPU_FLOATING_H
#define CPU_FLOATING_H

#include "attention.h"
#include "float_product.h"
#include "idle.h"
#include "recurrence.h"
#include "rows.h"

/* Their part of a struct kernels. */
#define FLOATING_KERNELS                                                                           \
    .multiply[TYPE_F32] = multiply_f32, .multiply[TYPE_F16] = multiply_f16,                        \
    .multiply[TYPE_BF16] = multiply_bf16, .normalize = row_normalize, .activate = row_activate,    \
    .scale = row_scale, .add = row_add, .rotate = row_rotate, .to_halves = row_to_halves,          \
    .exponentiate = row_exponentiate, .convolve = recurrence_convolve, .decay = recurrence_decay,  \
    .recall = recurrence_recall, .revise = recurrence_revise, .attend = attention_attend,          \
    .merge = attention_merge, .read = idle_read, .spin_floats = idle_spin_floats

#endif
