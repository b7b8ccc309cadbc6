/* bulk.h: model.vocab and model.merges of a tokenizer.json, read in place.
 *
 * They are nearly all of the file. As jansson values they are slow to build and many times its
 * size, and jansson refuses a key that holds U+0000, as some vocabularies' do.
 */
#ifndef TEXT_TOKENIZER_BULK_H
#define TEXT_TOKENIZER_BULK_H

#include "base/json.h"
#include "text/tokenizer/bpe.h"

/* A zeroed one is empty. */
struct bulk {
    struct buf file;

    /* Where each opens in the file, or NULL if it is absent or of another type. */
    const char *vocab;
    const char *merges;
    size_t max_merges;
};

void bulk_free(struct bulk *bulk);

/* Gives the file as JSON in which those two are empty. An error names the file. */
int bulk_read_file(struct bulk *bulk, const char *path, json_t **root, struct tenon_error *err);

int bulk_read_vocab(const struct bulk *bulk, struct vocab *vocab, struct tenon_error *err);
int bulk_read_merges(const struct bulk *bulk, struct bpe *bpe, struct tenon_error *err);

#endif
