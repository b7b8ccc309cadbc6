/* locate.c: from places in a text to places among its ids.
 *
 * The ids spell the normalized text but for spaces, which tokenizers add, drop and mark. So both
 * sides are measured in characters that are neither spaces nor their marks, called ink here.
 */
#include "text/tokenizer/parts.h"

/* The bytes are judged one by one, since a token may hold part of a character. */
static size_t count_ink(const char *bytes, size_t len)
{
    size_t ink = 0;

    for (size_t i = 0; i < len; i++) {
        unsigned char byte = (unsigned char)bytes[i];

        ink += byte > ' ' && (byte & 0xC0) != 0x80 && bytes[i] != SPACE_MARK[0];
    }
    return ink;
}

struct walk {
    const struct tokenizer *tokenizer;
    const uint32_t *ids;
    size_t n_ids;
    size_t n_passed;
    size_t ink;      /* of those passed */
    size_t position; /* after the last of them that has any */
};

static void pass_ink(struct walk *walk, size_t ink)
{
    for (; walk->n_passed < walk->n_ids; walk->n_passed++) {
        size_t len;
        const char *bytes = tokenizer_bytes(walk->tokenizer, walk->ids[walk->n_passed], &len);
        size_t more = count_ink(bytes, len);

        if (walk->ink + more > ink)
            break;
        walk->ink += more;
        if (more > 0)
            walk->position = walk->n_passed + 1;
    }
}

int tokenizer_locate(const struct tokenizer *tokenizer, const char *text, const uint32_t *ids,
                     size_t n_ids, size_t *places, size_t n_places, struct tenon_error *err)
{
    struct walk walk = {.tokenizer = tokenizer, .ids = ids, .n_ids = n_ids};
    struct normalizer_scratch scratch = {0};
    struct matcher *matcher = matcher_new();
    int status = matcher ? TENON_OK : fail_memory(err);
    size_t offset = 0;
    size_t ink = 0;

    for (size_t i = 0; i < n_places && status == TENON_OK; i++) {
        struct passage piece = {.text = text + offset, .len = places[i] - offset};

        offset = places[i];
        status = normalizer_run(&tokenizer->normalizer, &scratch, matcher, &piece, err);
        if (status != TENON_OK)
            break;

        ink += count_ink(piece.text, piece.len);
        pass_ink(&walk, ink);
        places[i] = walk.position;
    }

    normalizer_scratch_free(&scratch);
    matcher_free(matcher);
    return status;
}
