/* order.h: where GGUF puts the rows and columns of a matrix, in the few that it reorders. */
#ifndef MODEL_ADAPTER_ORDER_H
#define MODEL_ADAPTER_ORDER_H

#include "model/arch/arch.h"

/* Each takes an index into the module's matrix as safetensors has it. */
size_t order_gguf_row(const struct model_layout *layout, const char *module, size_t row);
size_t order_gguf_column(const struct model_layout *layout, const char *module, size_t column);

#endif
