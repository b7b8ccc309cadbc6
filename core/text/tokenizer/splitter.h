/* splitter.h: the pre-tokenizer. It cuts text into words, and spells them as pieces are spelled.
 *
 * Each step takes the parts that the one before it made. A zeroed splitter yields one word.
 */
#ifndef TEXT_TOKENIZER_SPLITTER_H
#define TEXT_TOKENIZER_SPLITTER_H

#include "base/buf.h"
#include "text/tokenizer/passage.h"
#include "text/tokenizer/pattern.h"

/* How GPT-2 finds words, which the ByteLevel pre-tokenizer has built in. */
#define SPLITTER_GPT2_WORDS                                                                        \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum { SPLITTER_MAX_STEPS = 16 };

enum splitter_kind {
    SPLITTER_CUT,          /* at a pattern's matches */
    SPLITTER_PREFIX,       /* puts a prefix before a part that lacks it */
    SPLITTER_SPELL_SPACES, /* as SPACE_MARK */
    SPLITTER_SPELL_BYTES,  /* in the byte-level alphabet */
};

/* What becomes of a match. */
enum cut {
    CUT_ISOLATED,
    CUT_REMOVED,
    CUT_CONTIGUOUS,
    CUT_MERGED_WITH_PREVIOUS,
    CUT_MERGED_WITH_NEXT,
};

struct splitter_step {
    enum splitter_kind kind;

    struct pattern *pattern;
    enum cut cut;
    bool invert; /* what lies between matches counts as the matches */

    const char *prefix; /* static */
    bool first_only;    /* only at the start of the whole text */
};

struct splitter {
    struct splitter_step steps[SPLITTER_MAX_STEPS];
    size_t n_steps;
};

/* One thread's use of a splitter. Zero the outputs. */
struct splitter_run {
    const struct splitter *splitter;
    struct matcher *matcher;

    /* Words are never empty. A failure ends the run. */
    int (*on_word)(void *context, const char *word, size_t len, struct tenon_error *err);
    void *context;

    struct buf outputs[SPLITTER_MAX_STEPS];
};

void splitter_free(struct splitter *splitter);
void splitter_run_free(struct splitter_run *run);

/* Takes the step's pattern, even if it fails. */
int splitter_add(struct splitter *splitter, const struct splitter_step *step,
                 struct tenon_error *err);
int splitter_add_cut(struct splitter *splitter, const char *regex, enum cut cut,
                     struct tenon_error *err);

int splitter_split(struct splitter_run *run, const struct passage *passage,
                   struct tenon_error *err);

#endif
