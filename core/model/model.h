/* model.h: a model's files, and the program that computes it. */
#ifndef MODEL_MODEL_H
#define MODEL_MODEL_H

#include "base/digest.h"
#include "base/error.h"
#include "base/tokens.h"

#include <tenon/program.h>

struct model;
struct program;

struct model_info {
    const char *architecture;
    uint32_t n_vocab; /* the width of the logits */
    uint32_t n_layers;
    uint32_t width; /* of the residual stream */
    uint32_t max_context;
    uint64_t n_parameters;
    bool is_gguf;

    /* From generation_config.json or GGUF keys. What they leave out is neutral: 1, 1, 0 and 0. */
    float temperature;
    float top_p;
    float min_p;
    uint32_t top_k;
    struct tokens end_tokens;
};

/* path is a GGUF file or a Hugging Face folder. Reads and checks the headers, but no weights. A
 * model that is not supported is refused by name. */
int model_open(const char *path, struct model **out, struct tenon_error *err);
void model_free(struct model *model);

const struct model_info *model_info(const struct model *model);

/* Layers count from 0. */
struct layer_list {
    const uint32_t *layers;
    size_t count;
};

struct program_options {
    /* TENON_TYPE_Q8_0 or TENON_TYPE_Q4_0 quantizes floating-point matrices as they are read.
     * TENON_TYPE_F32 leaves them as they are stored. */
    enum tenon_type quantize_to;

    bool digest_weights; /* for program_weights_digest() */

    /* Each adds an output after the logits, in this order: the residual stream after that layer,
     * for all rows. No bit of the logits changes. A tap on the last layer makes it compute all
     * rows. */
    struct layer_list taps;

    /* These pass their input on, take no room in the cache, and their weights are not read. Other
     * layers keep their numbers and their adapter sites. */
    struct layer_list skipped;

    /* Layers with a sliding window keep their keys in a windowed group, not in the full one. */
    bool frees_behind_windows;

    /* Optional. Called as weights are read, from any thread and from several at once. */
    void (*on_progress)(void *context, uint64_t read_bytes, uint64_t total_bytes);
    void *context;
};

/* Finds every tensor and checks its shape. The program's first output is the wanted rows' logits,
 * and its cache groups are a full one, even if no op uses it, then a windowed one and a recurrent
 * one if it needs them. The model must outlive the program. */
int model_program(struct model *model, const struct program_options *options, struct program **out,
                  struct tenon_error *err);
void program_free(struct program *program);

const struct tenon_program *program_abi(const struct program *program);

/* [n_vocab, width] each, and one tensor if they are tied. They live as long as the program, and
 * another program may point to them. Reading them again counts toward this one's progress and
 * digest.
 */
const struct tenon_tensor *program_token_table(const struct program *program);
const struct tenon_tensor *program_head(const struct program *program);

/* Reads every weight once and keeps none, for the digest's sake. */
int program_read_weights(const struct program *program, struct tenon_error *err);

/* A name for the content of the weights, as the backend has read them, in whatever order. */
struct digest program_weights_digest(const struct program *program);

#endif
