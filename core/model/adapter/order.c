#include "model/adapter/order.h"

#include <string.h>

/* Row i of a head's first half lies at 2i, and that of its second at 2i + 1. */
static size_t interleave_halves(size_t index, size_t head_width)
{
    size_t within = index % head_width;
    size_t half = head_width / 2;

    return index - within + within % half * 2 + within / half;
}

/* From TENON_HEADS_GROUPED to TENON_HEADS_TILED. */
static size_t tile_value_heads(const struct delta_net *net, size_t index, size_t head_width)
{
    size_t n_per_key_head = net->n_value_heads / net->n_key_heads;
    size_t head = index / head_width;
    size_t tiled = head % n_per_key_head * net->n_key_heads + head / n_per_key_head;

    return tiled * head_width + index % head_width;
}

size_t order_gguf_row(const struct model_layout *layout, const char *module, size_t row)
{
    const struct delta_net *net = &layout->hparams->delta_net;
    size_t first_value = 2 * (size_t)net->n_key_heads * net->key_width;

    if (layout->architecture->interleaved_in_gguf &&
        (strcmp(module, "attn_q") == 0 || strcmp(module, "attn_k") == 0))
        return interleave_halves(row, layout->hparams->head_width);
    if (net->n_value_heads == 0)
        return row;

    if (strcmp(module, "attn_qkv") == 0 && row >= first_value)
        return first_value + tile_value_heads(net, row - first_value, net->value_width);
    if (strcmp(module, "attn_gate") == 0)
        return tile_value_heads(net, row, net->value_width);
    if (strcmp(module, "ssm_alpha") == 0 || strcmp(module, "ssm_beta") == 0)
        return tile_value_heads(net, row, 1);
    return row;
}

size_t order_gguf_column(const struct model_layout *layout, const char *module, size_t column)
{
    const struct delta_net *net = &layout->hparams->delta_net;

    return strcmp(module, "ssm_out") == 0 ? tile_value_heads(net, column, net->value_width)
                                          : column;
}
