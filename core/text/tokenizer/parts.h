/* parts.h: what a tokenizer is made of, for the code that loads one and the code that runs it.
 *
 * Text passes through the parts in the order of their fields.
 */
#ifndef TEXT_TOKENIZER_PARTS_H
#define TEXT_TOKENIZER_PARTS_H

#include "text/tokenizer.h"
#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/splitter.h"
#include "text/tokenizer/vocab.h"

struct tokenizer {
    struct added_set raw_added;
    struct normalizer normalizer;
    struct added_set normalized_added;
    struct splitter splitter;
    struct bpe bpe;

    struct vocab vocab;
    struct tokenizer_info info;
    struct arena arena; /* the templates */
};

/* Each fills an empty tokenizer, which tokenizer_open() then finishes. */
int tokenizer_load_folder(struct tokenizer *tokenizer, const char *folder, struct tenon_error *err);
int tokenizer_load_gguf(struct tokenizer *tokenizer, const char *path, struct tenon_error *err);

/* Makes a token of the vocabulary an added one, in one of the two sets, and decides where it may
 * match. Do this before adding merges. */
int tokenizer_add_token(struct tokenizer *tokenizer, struct added_set *set,
                        struct added_token token, bool special, struct tenon_error *err);

/* Points a template of the info at a copy of text, unless that is empty. */
int tokenizer_set_template(struct tokenizer *tokenizer, const char **template, const char *text,
                           struct tenon_error *err);

/* Does nothing for TOKEN_NONE. */
int tokenizer_add_end_token(struct tokenizer *tokenizer, uint32_t id, struct tenon_error *err);

#endif
