#include "text/tokenizer/splitter.h"

#include "base/array.h"
#include "text/tokenizer/vocab.h"

#include <string.h>

/* A CUT step on its way through a passage, which it sees as matches and the gaps between them. */
struct cutter {
    struct splitter_run *run;
    size_t step;
    const struct passage *passage;

    /* The part being gathered, and whether its last stretch was a match. */
    size_t start;
    size_t end;
    bool after_match;
};

/* Whether two neighbouring stretches stay together: [cut][the first matches][the second does]. */
static const bool joins[][2][2] = {
    [CUT_CONTIGUOUS] = {{true, false}, {false, true}},
    [CUT_MERGED_WITH_PREVIOUS] = {{false, true}, {false, false}},
    [CUT_MERGED_WITH_NEXT] = {{false, false}, {true, false}},
};

void splitter_free(struct splitter *splitter)
{
    for (size_t i = 0; i < splitter->n_steps; i++)
        pattern_free(splitter->steps[i].pattern);
}

void splitter_run_free(struct splitter_run *run)
{
    for (size_t i = 0; i < COUNT(run->outputs); i++)
        buf_free(&run->outputs[i]);
}

int splitter_add(struct splitter *splitter, const struct splitter_step *step,
                 struct tenon_error *err)
{
    if (splitter->n_steps == SPLITTER_MAX_STEPS) {
        pattern_free(step->pattern);
        return fail(err, TENON_ELIMIT, "the pre-tokenizer has more than %d steps",
                    SPLITTER_MAX_STEPS);
    }

    splitter->steps[splitter->n_steps++] = *step;
    return TENON_OK;
}

int splitter_add_cut(struct splitter *splitter, const char *regex, enum cut cut,
                     struct tenon_error *err)
{
    struct splitter_step step = {.kind = SPLITTER_CUT, .cut = cut};
    int status = pattern_new(regex, strlen(regex), false, &step.pattern, err);

    return status == TENON_OK ? splitter_add(splitter, &step, err) : status;
}

/* Recurses once for each step. */
static int run_from(struct splitter_run *run, size_t index, const struct passage *passage,
                    struct tenon_error *err);

static int pass_on(struct cutter *cutter, struct tenon_error *err)
{
    struct passage part = passage_slice(cutter->passage, cutter->start, cutter->end);

    cutter->start = cutter->end;
    return run_from(cutter->run, cutter->step + 1, &part, err);
}

/* Takes the stretch from the end of the last one up to `end`. */
static int take_stretch(struct cutter *cutter, size_t end, bool is_match, struct tenon_error *err)
{
    const struct splitter_step *step = &cutter->run->splitter->steps[cutter->step];
    int status = TENON_OK;

    is_match = is_match != step->invert;
    if (!joins[step->cut][cutter->after_match][is_match])
        status = pass_on(cutter, err);

    cutter->end = end;
    cutter->after_match = is_match;
    if (is_match && step->cut == CUT_REMOVED)
        cutter->start = end;
    return status;
}

static int cut(struct splitter_run *run, size_t index, const struct passage *passage,
               struct tenon_error *err)
{
    struct cutter cutter = {.run = run, .step = index, .passage = passage};
    struct pattern_search search = {
        .pattern = run->splitter->steps[index].pattern,
        .text = passage->text,
        .len = passage->len,
    };
    int status;

    while ((status = pattern_next(&search, run->matcher, err)) == TENON_OK) {
        size_t gap_end = search.found ? search.start : passage->len;

        if (gap_end > cutter.end &&
            (status = take_stretch(&cutter, gap_end, false, err)) != TENON_OK)
            break;
        if (!search.found)
            return pass_on(&cutter, err);
        if ((status = take_stretch(&cutter, search.end, true, err)) != TENON_OK)
            break;
    }
    return status;
}

static bool needs_prefix(const struct splitter_step *step, const struct passage *passage)
{
    size_t len = strlen(step->prefix);

    if (step->first_only && !passage->first)
        return false;
    return passage->len < len || memcmp(passage->text, step->prefix, len) != 0;
}

static void rewrite(const struct splitter_step *step, const struct passage *passage,
                    struct buf *out)
{
    buf_truncate(out, 0);

    if (step->kind == SPLITTER_SPELL_BYTES) {
        vocab_spell_bytes(out, passage->text, passage->len);
    } else if (step->kind == SPLITTER_SPELL_SPACES) {
        vocab_spell_spaces(out, passage->text, passage->len);
    } else {
        if (needs_prefix(step, passage))
            buf_append_text(out, step->prefix);
        buf_append(out, passage->text, passage->len);
    }
}

static int run_from(struct splitter_run *run, size_t index, const struct passage *passage,
                    struct tenon_error *err)
{
    if (passage->len == 0)
        return TENON_OK;
    if (index == run->splitter->n_steps)
        return run->on_word(run->context, passage->text, passage->len, err);
    if (run->splitter->steps[index].kind == SPLITTER_CUT)
        return cut(run, index, passage, err);

    struct buf *out = &run->outputs[index];
    rewrite(&run->splitter->steps[index], passage, out);
    if (out->failed)
        return fail_memory(err);

    struct passage rewritten = {.text = out->data, .len = out->len, .first = passage->first};
    return run_from(run, index + 1, &rewritten, err);
}

int splitter_split(struct splitter_run *run, const struct passage *passage, struct tenon_error *err)
{
    return run_from(run, 0, passage, err);
}
