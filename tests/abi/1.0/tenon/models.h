/* models.h: a host feature that runs a plugin's own models on the engine's backend.
 *
 * A model is another checkpoint, the target with layers left out, a draft head of a published
 * layout, or a program that the plugin wrote. Each has KV pages of its own, and all of it is in the
 * memory plan.
 *
 * Models are opened during the plugin's open(), which reads no weights. They are loaded after the
 * target, so they can run from the first begin() on. Every function is for the engine's main
 * thread, and blocks only if it says so. The host refuses a struct that sets a field it does not
 * know.
 */
#ifndef TENON_MODELS_H
#define TENON_MODELS_H

#include <tenon/program.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENON_MODELS_ID "tenon.models/1"

/* Both are the host's. A track is what a model has stored of one sequence. */
struct tenon_model;
struct tenon_track;

/* The model that is being served. It stays valid until the plugin has been closed. */
struct tenon_target {
    uint32_t size;
    uint32_t n_layers;

    /* A plugin's program may point to these two, and to any other tensor of the target's. */
    const struct tenon_tensor *embedding; /* [vocabulary, width] */
    const struct tenon_tensor *head;      /* likewise; the same tensor if they are tied */
    const struct tenon_program *program;
};
#define TENON_TARGET_SIZE TENON_SIZE(struct tenon_target, program)

/* Draft heads use the target's embedding and head, and take two inputs. A row is either one of the
 * target's, with its hidden states side by side in the first input and zeros in the second, or one
 * of the head's own, with zeros in the first. */
enum tenon_head {
    TENON_HEAD_NONE = 0,

    /* A checkpoint's multi-token head. A row's token is the one that followed its hidden state, and
     * its logits are for the token after that. The second output is the wanted rows' own hidden
     * states, which are the second input of the rows that go on from them. */
    TENON_HEAD_MTP = 1,

    /* A DFlash draft model. Its own rows are a block, which ends its part and has a second input of
     * 1: the newest token, then mask tokens, whose logits are for their own positions. */
    TENON_HEAD_DFLASH = 2,
};

/* With neither a source nor a program, the model is the target. */
struct tenon_model_spec {
    uint32_t size;
    uint32_t n_skipped;
    const uint32_t *skipped; /* [n_skipped] layers to leave out, from 0; not for a program */

    /* A GGUF file, a folder, or a hub name that is in the cache. It must have the target's
     * vocabulary. */
    const char *source;

    /* It must stay valid, with all that it points to, until the model is closed. It may have up to
     * three cache groups. */
    const struct tenon_program *program;

    /* 0 leaves these to the host. */
    uint32_t max_rows;        /* in one call of run() */
    uint32_t max_wanted_rows; /* likewise; the host's choice is one for each running sequence */
    uint32_t kv_tokens;       /* the host's choice is as many as the target has */

    uint32_t head; /* enum tenon_head: that head of the source, or of the target */

    /* For a model with recurrent layers, whose state is large and cannot be cut back. */
    uint32_t n_kept_runs; /* a track keeps its state after this many runs, up to 64; 0 means 1 */
    uint32_t max_tracks;  /* that hold anything at once; 0 is one for each running sequence */
};
#define TENON_MODEL_SPEC_SIZE TENON_SIZE(struct tenon_model_spec, max_tracks)

/* The host's, and valid until the model is closed. */
struct tenon_model_info {
    uint32_t size;
    uint32_t max_rows; /* these three are for one call of run() */
    uint32_t max_wanted_rows;
    uint32_t max_parts;
    uint32_t max_context; /* positions in one track; it may be lower once the model is loaded */

    /* For a draft head. */
    uint32_t n_taps;
    const uint32_t *taps;     /* [n_taps]: the target's layers whose hidden states it takes */
    uint32_t input_widths[2]; /* the first is n_taps times the target's width */
    uint32_t block_tokens;    /* DFlash: the block that it was trained for, and its mask token */
    uint32_t mask_token;
};
#define TENON_MODEL_INFO_SIZE TENON_SIZE(struct tenon_model_info, mask_token)

/* One track's share of a run. Its rows follow those of the part before it, and replace whatever the
 * track held from `position` on. */
struct tenon_part {
    uint32_t size;
    uint32_t position; /* one that rewind() allows */
    struct tenon_track *track;
    uint32_t n_rows;   /* at least 1, and within what was reserved */
    uint32_t n_wanted; /* the last n_wanted of its rows are wanted; may be 0 */
};
#define TENON_PART_SIZE TENON_SIZE(struct tenon_part, n_wanted)

struct tenon_run {
    uint32_t size;
    uint32_t n_parts;
    const struct tenon_part *const *parts; /* each of a different track */
    const uint32_t *tokens;     /* one for each row; NULL if the program looks up no tokens */
    const float *const *inputs; /* one for each of the program's: [rows, width] with no gaps */

    /* Both or neither: [wanted rows]. The first output is taken as logits, and the host writes each
     * row's likeliest token and its probability, or TENON_NO_TOKEN and 0. The logits themselves may
     * then stay on the device, and the first output be NULL. */
    uint32_t *best;
    float *chances;

    /* Set by the host, and valid until the model's next run: [rows, width] for each output. */
    const float *const *outputs;
};
#define TENON_RUN_SIZE TENON_SIZE(struct tenon_run, outputs)

struct tenon_models {
    uint32_t size;
    uint32_t reserved;

    /* These three are only for the plugin's open(), and may block. They give TENON_EUNAVAILABLE
     * where there is no target. */
    int32_t (*target)(const struct tenon_host *host, const struct tenon_target **target,
                      struct tenon_error *err);

    /* A vector or a matrix by the name that its files give it, for a program to point to. A NULL
     * source is the target's. It is quantized as the target is, and lives as long. */
    int32_t (*tensor)(const struct tenon_host *host, const char *source, const char *name,
                      const struct tenon_tensor **tensor, struct tenon_error *err);

    int32_t (*open)(const struct tenon_host *host, const struct tenon_model_spec *spec,
                    struct tenon_model **model, struct tenon_error *err);

    /* After its tracks have been freed. Like free_track(), it accepts NULL. */
    void (*close)(struct tenon_model *model);

    const struct tenon_model_info *(*describe)(struct tenon_model *model);

    /* An empty track, which holds no pages yet. */
    int32_t (*new_track)(struct tenon_model *model, struct tenon_track **track,
                         struct tenon_error *err);
    void (*free_track)(struct tenon_track *track);

    /* Makes room for n_positions in all, and sets *n_held to how many the track holds. That may
     * have fallen to 0, since a track that has long been idle gives its pages to one that lacks
     * them: so call this in each propose() that runs the track. TENON_EBUSY if there is no room for
     * now, and TENON_ELIMIT past max_context. */
    int32_t (*reserve)(struct tenon_track *track, uint32_t n_positions, uint32_t *n_held,
                       struct tenon_error *err);

    /* Computes one batch, and blocks until it is done, which is allowed in propose() and observe().
     * If the backend fails, each track holds only what lay before its part. */
    int32_t (*run)(struct tenon_model *model, struct tenon_run *run, struct tenon_error *err);

    /* The last position, up to this one, at which a part of the track may start. That is any that
     * it holds, but with recurrent layers only 0 and the ends of its kept runs. Changes nothing. */
    uint32_t (*rewind)(const struct tenon_track *track, uint32_t position);
};
#define TENON_MODELS_SIZE TENON_SIZE(struct tenon_models, rewind)

#ifdef __cplusplus
}
#endif

#endif
