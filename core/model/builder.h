/* builder.h: what an architecture writes its program with. Each call adds one op.
 *
 * After an error the calls do nothing, so an architecture checks none of them.
 */
#ifndef MODEL_BUILDER_H
#define MODEL_BUILDER_H

#include "model/binder.h"
#include "model/rope.h"

/* A program is its own builder until build_finish. */
struct program;
struct hparams;

struct value {
    uint32_t id;
    uint32_t width;
    enum tenon_rows rows;
    uint32_t first_column;
};

struct norm {
    enum tenon_norm_kind kind; /* a layer norm has a bias */
    float epsilon;
    float weight_offset;
};

struct attention {
    uint32_t n_heads;
    uint32_t n_kv_heads;
    float scale;
    uint32_t window;
    bool is_bidirectional;
};

struct experts {
    uint32_t n_experts;
    uint32_t n_chosen;
    uint32_t width;   /* inside one */
    bool over_chosen; /* the chosen ones' weights add up to 1 */
};

struct delta_net {
    uint32_t n_key_heads;
    uint32_t n_value_heads;
    uint32_t key_width; /* of one head */
    uint32_t value_width;
    uint32_t n_taps; /* of the convolution */
    enum tenon_head_order head_order;
};

/* A LINEAR op, as adapters know it. */
struct adapter_site {
    uint32_t id;
    struct module module;
    uint32_t input_width;
};

const struct adapter_site *program_adapter_sites(const struct program *program, size_t *count);

/* NULL when memory runs out. Later errors go to err, and build_finish returns their status. */
struct program *build_start(const struct checkpoint *checkpoint,
                            const struct program_options *options, struct tenon_error *err);
int build_finish(struct program *program, struct value logits);

/* Hidden states that each batch supplies, for all rows. Inputs are numbered in this order. */
struct value build_input(struct program *program, uint32_t width);

/* Makes a whole value an output. These follow the logits and the taps, in this order. */
void build_output(struct program *program, struct value x);

/* Numbers the ops and names the tensors that follow, for a program without build_layers. */
void build_set_layer(struct program *program, uint32_t layer);

/* A range of columns, which takes no op. */
struct value build_columns(struct value x, uint32_t first_column, uint32_t width);

/* Writes one layer. If it narrows, nothing reads its output but for the wanted rows, so the others
 * need only leave their keys and values. */
typedef struct value layer_builder(struct program *program, const struct hparams *hparams,
                                   struct value x, uint32_t layer, bool narrows);

/* Runs the residual stream through every layer, with the options' taps and skips, and gives its
 * wanted rows. */
struct value build_layers(struct program *program, const struct hparams *hparams, struct value x,
                          uint32_t n_layers, layer_builder *build_layer);

struct value build_embed_tokens(struct program *program, uint32_t n_tokens, uint32_t width,
                                bool tied, float scale);
struct value build_embed_positions(struct program *program, uint32_t n_positions, uint32_t width);
struct value build_head(struct program *program, struct value x, bool tied);

/* The same two with tensors of another program, which must outlive this one. */
struct value build_embed_borrowed(struct program *program, const struct tenon_tensor *table,
                                  float scale);
struct value build_head_borrowed(struct program *program, struct value x,
                                 const struct tenon_tensor *head);

/* Over each run of group_width columns. With no module, it has no weights. */
struct value build_norm(struct program *program, struct value x, const char *module,
                        struct norm norm, uint32_t group_width);

/* GGUF has no settings for biases, so there any bias that is stored is added. */
struct value build_linear(struct program *program, struct value x, const char *module,
                          uint32_t width, bool has_bias);

/* One of the n_parts projections, each of this width, that a module stores as one matrix. */
struct value build_linear_part(struct program *program, struct value x, const char *module,
                               uint32_t part, uint32_t n_parts, uint32_t width, bool has_bias);

/* As that, where each head has its rows of all the projections together. */
struct value build_linear_heads(struct program *program, struct value x, const char *module,
                                uint32_t part, uint32_t n_parts, uint32_t n_heads,
                                uint32_t head_width);

/* A narrow projection that steers others, and so is not quantized at load. */
struct value build_scores(struct program *program, struct value x, const char *module,
                          uint32_t width);

/* A rope is known by its address, so it must not change until build_finish. */
struct value build_rope(struct program *program, struct value x, const struct rope *rope);

struct value build_attend(struct program *program, struct value q, struct value k, struct value v,
                          struct attention attention);

struct value build_act(struct program *program, enum tenon_activation activation, struct value x);

/* activation(gate) * x, where x may have width 1. */
struct value build_gate(struct program *program, enum tenon_activation activation,
                        struct value gate, struct value x);

struct value build_add(struct program *program, struct value a, struct value b);

struct value build_concat(struct program *program, struct value a, struct value b);

struct value build_pick(struct program *program, struct value x);

/* Routes each row by the scores of "ffn_gate_inp", and adds up its chosen experts. */
struct value build_experts(struct program *program, struct value x, struct experts experts,
                           enum tenon_activation activation);

struct value build_conv1d(struct program *program, struct value x, const char *module,
                          uint32_t n_taps, enum tenon_activation activation);

/* The inputs are q, k, v, a and b, as in struct tenon_delta_rule. */
struct value build_delta_rule(struct program *program, const struct value inputs[5],
                              struct delta_net net);

#endif
