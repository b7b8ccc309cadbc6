/* normalizer.h: rewrites text before it is split into words. A zeroed normalizer does nothing. */
#ifndef TEXT_TOKENIZER_NORMALIZER_H
#define TEXT_TOKENIZER_NORMALIZER_H

#include "base/buf.h"
#include "text/tokenizer/passage.h"
#include "text/tokenizer/pattern.h"

enum { NORMALIZER_MAX_STEPS = 8, NORMALIZER_MAX_TEXT_BYTES = 16 };

enum normalizer_kind { NORMALIZER_NFC, NORMALIZER_PREPEND, NORMALIZER_REPLACE };

struct normalizer_step {
    enum normalizer_kind kind;
    struct pattern *pattern;                  /* what to replace */
    char text[NORMALIZER_MAX_TEXT_BYTES + 1]; /* what to prepend, or to put in its place */
};

struct normalizer {
    struct normalizer_step steps[NORMALIZER_MAX_STEPS];
    size_t n_steps;
};

/* Text and origins, as in a passage. */
struct normalized {
    struct buf text;
    struct buf origins;
};

/* One thread's working memory: steps write to each output in turn. A zeroed one is ready. */
struct normalizer_scratch {
    struct normalized outputs[2];
};

void normalizer_free(struct normalizer *normalizer);
void normalizer_scratch_free(struct normalizer_scratch *scratch);

/* Takes the pattern, even if it fails. */
int normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind,
                   struct pattern *pattern, const char *text, struct tenon_error *err);

/* Points the passage at its normal form, which lasts until scratch is used again. Bytes that
 * replace others get the least trusted origin among those. */
int normalizer_run(const struct normalizer *normalizer, struct normalizer_scratch *scratch,
                   struct matcher *matcher, struct passage *passage, struct tenon_error *err);

#endif
