#include "sched/edit.h"

#include "base/error.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

bool edit_init(struct edit *edit, uint32_t n_vocab)
{
    *edit = (struct edit){
        .n_vocab = n_vocab,
        .row = calloc(n_vocab, sizeof *edit->row),
        .allowed = calloc(TENON_MASK_WORDS(n_vocab), sizeof *edit->allowed),
        .biased = calloc(n_vocab, sizeof *edit->biased),
        .biases = calloc(n_vocab, sizeof *edit->biases),
        .places = calloc(n_vocab, sizeof *edit->places),
    };
    return edit->row && edit->allowed && edit->biased && edit->biases && edit->places;
}

void edit_clear(struct edit *edit)
{
    free(edit->row);
    free(edit->allowed);
    free(edit->biased);
    free(edit->biases);
    free(edit->places);
    *edit = (struct edit){0};
}

void edit_begin(struct edit *edit, const float *raw)
{
    edit->raw = raw;
    edit->has_row = edit->has_mask = false;
    edit->n_biases = 0;
}

void edit_bias(struct edit *edit, uint32_t token, float bias)
{
    uint32_t place = edit->places[token];

    if (place < edit->n_biases && edit->biased[place] == token) {
        edit->biases[place] += bias;
        return;
    }

    edit->places[token] = edit->n_biases;
    edit->biased[edit->n_biases] = token;
    edit->biases[edit->n_biases++] = bias;
}

void edit_mask(struct edit *edit, const uint32_t *allowed)
{
    uint32_t n_words = TENON_MASK_WORDS(edit->n_vocab);

    if (edit->has_mask) {
        for (uint32_t i = 0; i < n_words; i++)
            edit->allowed[i] &= allowed[i];
    } else {
        memcpy(edit->allowed, allowed, n_words * sizeof *allowed);
    }
    edit->has_mask = true;
}

void edit_force(struct edit *edit, uint32_t token)
{
    edit_begin(edit, edit->raw);
    memset(edit->allowed, 0, TENON_MASK_WORDS(edit->n_vocab) * sizeof *edit->allowed);
    mask_put(edit->allowed, token, true);
    edit->has_mask = true;
}

static void apply_mask(float *row, const uint32_t *allowed, uint32_t n_vocab)
{
    for (uint32_t first = 0; first < n_vocab; first += 32) {
        uint32_t n = MIN(32, n_vocab - first);
        uint32_t banned = ~allowed[first / 32] & UINT32_MAX >> (32 - n);

        /* Most words allow all of their tokens, or none. */
        if (banned == UINT32_MAX) {
            for (uint32_t i = 0; i < 32; i++)
                (row + first)[i] = -INFINITY;
        } else {
            for (; banned != 0; banned &= banned - 1)
                row[first + __builtin_ctz(banned)] = -INFINITY;
        }
    }
}

float *edit_row(struct edit *edit)
{
    ASSERT(edit->raw);
    if (!edit->has_row)
        memcpy(edit->row, edit->raw, edit->n_vocab * sizeof *edit->row);

    for (uint32_t i = 0; i < edit->n_biases; i++)
        edit->row[edit->biased[i]] += edit->biases[i];
    if (edit->has_mask)
        apply_mask(edit->row, edit->allowed, edit->n_vocab);

    edit_begin(edit, edit->raw);
    edit->has_row = true;
    return edit->row;
}

const float *edit_result(struct edit *edit)
{
    return edit->has_row || edit->has_mask || edit->n_biases > 0 ? edit_row(edit) : edit->raw;
}

static uint32_t count_allowed(const struct edit *edit)
{
    uint32_t count = 0;

    if (!edit->has_mask)
        return edit->n_vocab;

    for (uint32_t first = 0; first < edit->n_vocab; first += 32)
        count += (uint32_t)__builtin_popcount(edit->allowed[first / 32]
                                              << (32 - MIN(32, edit->n_vocab - first)));
    return count;
}

bool edit_bans_all(struct edit *edit)
{
    uint32_t n_banned = 0;

    if (edit->has_row) {
        const float *row = edit_result(edit);

        while (n_banned < edit->n_vocab && row[n_banned] == -INFINITY)
            n_banned++;
        return n_banned == edit->n_vocab;
    }

    for (uint32_t i = 0; i < edit->n_biases; i++)
        n_banned += edit->biases[i] == -INFINITY &&
                    (!edit->has_mask || mask_has(edit->allowed, edit->biased[i]));

    if (n_banned == 0)
        return edit->has_mask && mask_is_empty(edit->allowed, edit->n_vocab);
    return n_banned == count_allowed(edit);
}

bool mask_is_empty(const uint32_t *mask, uint32_t n_vocab)
{
    for (uint32_t i = 0; i < n_vocab / 32; i++) {
        if (mask[i] != 0)
            return false;
    }
    return n_vocab % 32 == 0 || mask[n_vocab / 32] << (32 - n_vocab % 32) == 0;
}
