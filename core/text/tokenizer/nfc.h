/* nfc.h: Unicode's normal form C, one run of text at a time. All text is valid UTF-8. */
#ifndef TEXT_TOKENIZER_NFC_H
#define TEXT_TOKENIZER_NFC_H

#include "base/buf.h"

/* A zeroed one is ready. */
struct nfc {
    struct buf text; /* the last result */

    int32_t *characters;
    size_t n_characters;
    size_t capacity;

    uint64_t *keys;
    size_t keys_capacity;
};

void nfc_free(struct nfc *nfc);

/* Finds the next run that may change. Runs compose apart from each other and from what is between.
 */
bool nfc_find_run(const char *text, size_t len, size_t from, size_t *start, size_t *end);

/* Sets nfc->text to the normal form of a run. False when memory runs out. */
bool nfc_compose(struct nfc *nfc, const char *run, size_t len);

#endif
