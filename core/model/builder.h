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

struct value {
    uint32_t id;
    uint32_t width;
    enum tenon_rows rows;
};

struct norm {
    enum tenon_norm_kind kind; /* a layer norm has a bias */
    float epsilon;
};

struct attention {
    uint32_t n_heads;
    uint32_t n_kv_heads;
    float scale;
    uint32_t window;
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

/* Writes one layer. If it narrows, nothing reads its output but for the wanted rows, so the others
 * need only leave their keys and values. */
struct hparams;
typedef struct value layer_builder(struct program *program, const struct hparams *hparams,
                                   struct value x, uint32_t layer, bool narrows);

/* Runs the residual stream through every layer, with the options' taps and skips, and gives its
 * wanted rows. */
struct value build_layers(struct program *program, const struct hparams *hparams, struct value x,
                          uint32_t n_layers, layer_builder *build_layer);

struct value build_embed_tokens(struct program *program, uint32_t n_tokens, uint32_t width,
                                bool tied);
struct value build_embed_positions(struct program *program, uint32_t n_positions, uint32_t width);
struct value build_head(struct program *program, struct value x, bool tied);

/* Over each run of group_width columns. */
struct value build_norm(struct program *program, struct value x, const char *module,
                        struct norm norm, uint32_t group_width);

/* GGUF has no settings for biases, so there any bias that is stored is added. */
struct value build_linear(struct program *program, struct value x, const char *module,
                          uint32_t width, bool has_bias);

/* One of the n_parts projections, each of this width, that a module stores as one matrix. */
struct value build_linear_part(struct program *program, struct value x, const char *module,
                               uint32_t part, uint32_t n_parts, uint32_t width, bool has_bias);

/* Every call of one program must give the same rope. */
struct value build_rope(struct program *program, struct value x, const struct rope *rope);

struct value build_attend(struct program *program, struct value q, struct value k, struct value v,
                          struct attention attention);

struct value build_act(struct program *program, enum tenon_activation activation, struct value x);

/* activation(gate) * x */
struct value build_gate(struct program *program, enum tenon_activation activation,
                        struct value gate, struct value x);

struct value build_add(struct program *program, struct value a, struct value b);

struct value build_pick(struct program *program, struct value x);

#endif
