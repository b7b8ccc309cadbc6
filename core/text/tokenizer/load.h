/* load.h: the stages of reading a Hugging Face folder. Their errors do not name the file. */
#ifndef TEXT_TOKENIZER_LOAD_H
#define TEXT_TOKENIZER_LOAD_H

#include "text/tokenizer/bulk.h"
#include "text/tokenizer/parts.h"

enum steps { STEPS_NORMALIZER, STEPS_PRE_TOKENIZER, STEPS_POST_PROCESSOR, STEPS_DECODER };

/* Several files describe added tokens, and a later description replaces an earlier one. */
struct added_list {
    const json_t **by_id; /* borrowed: an object or a string, or NULL */
    size_t len;
    size_t capacity;
};

/* Each takes the whole of tokenizer.json. */
int load_pieces(struct tokenizer *tokenizer, const json_t *root, const struct bulk *bulk,
                struct tenon_error *err);
int load_steps(struct tokenizer *tokenizer, const json_t *root, enum steps steps,
               struct tenon_error *err);

/* Lists an object with "content" and flags, and puts the token in the vocabulary if it is new. */
int load_list_added(struct tokenizer *tokenizer, struct added_list *list, json_int_t id,
                    const json_t *description, struct tenon_error *err);

/* Lists a token of the vocabulary that a setting such as eos_token names, unless it is listed. */
int load_list_named(struct added_list *list, uint32_t id, const json_t *name,
                    struct tenon_error *err);

/* Adds what was listed. It needs the normalizer, and comes before the merges. */
int load_added(struct tokenizer *tokenizer, const struct added_list *list, struct tenon_error *err);

#endif
