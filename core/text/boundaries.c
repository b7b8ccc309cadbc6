/* A message has a boundary before its text, where an edit or a new chat parts, and after its
 * closing token. But the assistant's has none before its text: templates rewrite the start of old
 * answers, to drop their reasoning, and so the end of the message before must serve. */
#include "text/boundaries.h"

#include <stdlib.h>
#include <sys/param.h>

enum {
    MAX_CLOSING_TOKENS = 8, /* from a message's text to the token that closes it */
    MIN_GAP_TOKENS = 32,    /* an end that is nearer to the next start is not worth a snapshot */
};

/* Past the control token that follows the text, if one does before `limit`. */
static size_t pass_closing(const struct tokenizer *tokenizer, const struct tokens *ids, size_t end,
                           size_t limit)
{
    for (size_t at = end; at < MIN(limit, end + MAX_CLOSING_TOKENS); at++) {
        if (tokenizer_is_special(tokenizer, ids->ids[at]))
            return at + 1;
    }
    return end;
}

static bool add(struct tokens *out, size_t position)
{
    size_t last = out->len > 0 ? out->ids[out->len - 1] : 0;

    return position <= last || tokens_push(out, (uint32_t)position);
}

/* `places` has the start and the end of each stretch, among the ids. */
static bool choose(const struct tokenizer *tokenizer, const struct jinja_output *output,
                   const struct tokens *ids, const size_t *places, struct tokens *out)
{
    const struct jinja_stretch *stretches = output->stretches;

    for (size_t i = 0; i < output->n_stretches; i++) {
        bool is_last = i + 1 == output->n_stretches;
        size_t next = is_last ? ids->len : places[2 * i + 2];
        size_t end = pass_closing(tokenizer, ids, places[2 * i + 1], next);
        bool start_follows =
            !is_last && stretches[i + 1].origin != ORIGIN_ASSISTANT && next - end < MIN_GAP_TOKENS;

        if (stretches[i].origin != ORIGIN_ASSISTANT && !add(out, places[2 * i]))
            return false;
        if (!start_follows && !add(out, end))
            return false;
    }
    return true;
}

int boundaries_find(const struct tokenizer *tokenizer, const struct jinja_output *output,
                    const struct tokens *ids, struct tokens *out, struct tenon_error *err)
{
    size_t n_places = 2 * output->n_stretches;
    size_t *places = calloc(n_places + 1, sizeof *places);

    if (!places)
        return fail_memory(err);

    for (size_t i = 0; i < output->n_stretches; i++) {
        places[2 * i] = output->stretches[i].start;
        places[2 * i + 1] = output->stretches[i].end;
    }

    int status = tokenizer_locate(tokenizer, buf_text(&output->text), ids->ids, ids->len, places,
                                  n_places, err);
    if (status == TENON_OK && !choose(tokenizer, output, ids, places, out))
        status = fail_memory(err);

    free(places);
    return status;
}
