#include "text/tokenizer/normalizer.h"

#include "base/array.h"
#include "text/tokenizer/nfc.h"

#include <string.h>

/* NFC and space marks each triple a text at most. Steps that feed on each other are stopped. */
enum { MAX_GROWTH = 16, MAX_EXTRA_BYTES = 1024 };

void normalizer_free(struct normalizer *normalizer)
{
    for (size_t i = 0; i < normalizer->n_steps; i++)
        pattern_free(normalizer->steps[i].pattern);
}

void normalizer_scratch_free(struct normalizer_scratch *scratch)
{
    for (size_t i = 0; i < COUNT(scratch->outputs); i++) {
        buf_free(&scratch->outputs[i].text);
        buf_free(&scratch->outputs[i].origins);
    }
}

int normalizer_add(struct normalizer *normalizer, enum normalizer_kind kind,
                   struct pattern *pattern, const char *text, struct tenon_error *err)
{
    size_t len = strlen(text);

    if (normalizer->n_steps == NORMALIZER_MAX_STEPS) {
        pattern_free(pattern);
        return fail(err, TENON_ELIMIT, "the normalizer has more than %d steps",
                    NORMALIZER_MAX_STEPS);
    }

    struct normalizer_step *step = &normalizer->steps[normalizer->n_steps++];
    *step = (struct normalizer_step){.kind = kind, .pattern = pattern};

    if (len > NORMALIZER_MAX_TEXT_BYTES)
        return fail(err, TENON_ELIMIT, "the normalizer inserts %zu bytes, and the limit is %d", len,
                    NORMALIZER_MAX_TEXT_BYTES);
    memcpy(step->text, text, len + 1);
    return TENON_OK;
}

static void keep(struct normalized *out, const struct passage *in, size_t start, size_t end)
{
    buf_append(&out->text, in->text + start, end - start);
    if (in->origins)
        buf_append(&out->origins, in->origins + start, end - start);
}

/* Puts text in place of a range. An insertion takes the origin of the byte beside it. */
static void substitute(struct normalized *out, const struct passage *in, size_t start, size_t end,
                       const char *text, size_t len)
{
    buf_append(&out->text, text, len);
    if (!in->origins || len == 0)
        return;

    enum origin least = passage_origin(in, start < in->len ? start : in->len - 1);
    for (size_t i = start; i < end; i++) {
        if (passage_origin(in, i) < least)
            least = passage_origin(in, i);
    }

    char *origins = buf_extend(&out->origins, len);
    if (origins)
        memset(origins, (int)least, len);
}

/* The same, but what the two have in common at either end keeps its origins. */
static void substitute_changes(struct normalized *out, const struct passage *in, size_t start,
                               size_t end, const struct buf *with)
{
    size_t most = with->len < end - start ? with->len : end - start;
    size_t head = 0;
    size_t tail = 0;

    while (head < most && in->text[start + head] == with->data[head])
        head++;
    while (head + tail < most && in->text[end - 1 - tail] == with->data[with->len - 1 - tail])
        tail++;

    keep(out, in, start, start + head);
    substitute(out, in, start + head, end - tail, with->data + head, with->len - head - tail);
    keep(out, in, end - tail, end);
}

static int compose(const struct passage *in, struct normalized *out, struct tenon_error *err)
{
    struct nfc nfc = {0};
    size_t done = 0;
    size_t start;
    size_t end;
    int status = TENON_OK;

    while (nfc_find_run(in->text, in->len, done, &start, &end)) {
        if (!nfc_compose(&nfc, in->text + start, end - start)) {
            status = fail_memory(err);
            break;
        }
        keep(out, in, done, start);
        substitute_changes(out, in, start, end, &nfc.text);
        done = end;
    }

    keep(out, in, done, in->len);
    nfc_free(&nfc);
    return status;
}

static int replace(const struct normalizer_step *step, struct matcher *matcher,
                   const struct passage *in, struct normalized *out, struct tenon_error *err)
{
    struct pattern_search search = {.pattern = step->pattern, .text = in->text, .len = in->len};
    size_t text_len = strlen(step->text);
    size_t done = 0;
    int status;

    while ((status = pattern_next(&search, matcher, err)) == TENON_OK && search.found) {
        keep(out, in, done, search.start);
        substitute(out, in, search.start, search.end, step->text, text_len);
        done = search.end;
    }

    keep(out, in, done, in->len);
    return status;
}

static int run_step(const struct normalizer_step *step, struct matcher *matcher,
                    const struct passage *in, struct normalized *out, struct tenon_error *err)
{
    if (step->kind == NORMALIZER_NFC)
        return compose(in, out, err);
    if (step->kind == NORMALIZER_REPLACE)
        return replace(step, matcher, in, out, err);

    substitute(out, in, 0, 0, step->text, strlen(step->text));
    keep(out, in, 0, in->len);
    return TENON_OK;
}

int normalizer_run(const struct normalizer *normalizer, struct normalizer_scratch *scratch,
                   struct matcher *matcher, struct passage *passage, struct tenon_error *err)
{
    size_t max_len = passage->len * MAX_GROWTH + MAX_EXTRA_BYTES;

    for (size_t i = 0; i < normalizer->n_steps && passage->len > 0; i++) {
        struct normalized *out = &scratch->outputs[i % COUNT(scratch->outputs)];

        buf_truncate(&out->text, 0);
        buf_truncate(&out->origins, 0);

        int status = run_step(&normalizer->steps[i], matcher, passage, out, err);
        if (status != TENON_OK)
            return status;
        if (out->text.failed || out->origins.failed)
            return fail_memory(err);
        if (out->text.len > max_len)
            return fail(err, TENON_ELIMIT, "the normalizer makes the text over %d times as long",
                        MAX_GROWTH);

        passage->text = buf_text(&out->text);
        passage->len = out->text.len;
        if (passage->origins)
            passage->origins = buf_text(&out->origins);
    }
    return TENON_OK;
}
