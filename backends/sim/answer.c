#include "answer.h"

#include <math.h>
#include <stdlib.h>

#define LOGIT_STEP 0x1p24F

bool answers_init(struct answers *answers, uint32_t n_vocab, uint32_t max_wanted_rows)
{
    *answers = (struct answers){
        .n_vocab = n_vocab,
        .favourites = calloc(max_wanted_rows, sizeof *answers->favourites),
        .rows = calloc(max_wanted_rows, sizeof *answers->rows),
        .list = calloc(max_wanted_rows, sizeof *answers->list),
        .logits = calloc(max_wanted_rows, n_vocab * sizeof *answers->logits),
    };
    answers->result = (struct tenon_result){
        .size = TENON_RESULT_SIZE,
        .outputs = &answers->output,
        .picked = answers->list,
    };

    for (uint32_t i = 0; answers->rows && answers->list && i < max_wanted_rows; i++)
        answers->list[i] = &answers->rows[i].abi;
    return answers->favourites && answers->rows && answers->list && answers->logits;
}

void answers_clear(struct answers *answers)
{
    free(answers->favourites);
    free(answers->rows);
    free(answers->list);
    free(answers->logits);
}

static uint32_t find_favourite(const struct answers *answers, uint32_t token, uint32_t position)
{
    if (token >= TENON_PICKED_TOKEN) {
        uint32_t row = token - TENON_PICKED_TOKEN;

        token = row < answers->n_rows ? answers->rows[row].abi.token : 0;
        token = token == TENON_NO_TOKEN ? 0 : token;
    }

    uint64_t mixed = (((uint64_t)position << 32 | token) + 1) * UINT64_C(0x9E3779B97F4A7C15);

    mixed = (mixed ^ mixed >> 32) * UINT64_C(0xD6E8FEB86659FD93);
    return (uint32_t)((mixed >> 32) * answers->n_vocab >> 32);
}

static float logit_of(const struct answers *answers, uint32_t favourite, uint32_t token)
{
    uint32_t rank = token >= favourite ? token - favourite : token + answers->n_vocab - favourite;

    return 0 - LOGIT_STEP * (float)rank;
}

static float *write_row(const struct answers *answers, uint32_t index)
{
    float *row = answers->logits + (size_t)index * answers->n_vocab;

    for (uint32_t token = 0; token < answers->n_vocab; token++)
        row[token] = logit_of(answers, answers->favourites[index], token);
    return row;
}

static uint32_t draw(const struct answers *answers, uint32_t index, const struct tenon_pick *pick)
{
    if (!pick->allowed && pick->n_biases == 0)
        return answers->favourites[index];

    float *row = write_row(answers, index);
    uint32_t best = TENON_NO_TOKEN;
    float max = -INFINITY;

    for (uint32_t i = 0; i < pick->n_biases; i++)
        row[pick->biased[i]] += pick->biases[i];

    for (uint32_t token = 0; token < answers->n_vocab; token++) {
        if (pick->allowed && !(pick->allowed[token / 32] >> token % 32 & 1))
            continue;
        if (!(row[token] < INFINITY))
            return TENON_NO_TOKEN;
        if (row[token] > max)
            max = row[best = token];
    }
    return best;
}

static void score(const struct answers *answers, uint32_t index, const struct tenon_pick *pick)
{
    struct answer_row *row = &answers->rows[index];
    uint32_t favourite = answers->favourites[index];

    row->abi.logit = logit_of(answers, favourite, row->abi.token);
    row->abi.total = UINT64_C(1) << 40;
    row->abi.top = row->top;
    row->abi.top_logits = row->top_logits;

    for (uint32_t i = 0; i < pick->n_top && i < TENON_MAX_TOP; i++) {
        row->top[i] = (favourite + i) % answers->n_vocab;
        row->top_logits[i] = logit_of(answers, favourite, row->top[i]);
    }
}

static void answer_pick(const struct answers *answers, uint32_t index,
                        const struct tenon_pick *pick)
{
    struct tenon_picked *picked = &answers->rows[index].abi;

    picked->size = TENON_PICKED_SIZE;
    picked->token = pick->work & TENON_PICK_DRAW ? draw(answers, index, pick) : pick->token;
    if (pick->work & TENON_PICK_SCORE)
        score(answers, index, pick);
    if (pick->work & TENON_PICK_ROW)
        picked->row = write_row(answers, index);
}

void answers_give(struct answers *answers, const struct tenon_batch *batch)
{
    const struct tenon_pick *const *picks =
        TENON_HAS(batch, struct tenon_batch, picks) ? batch->picks : NULL;
    const uint32_t *tokens = batch->tokens;
    uint32_t n_wanted = 0;

    /* All of these first, since they may refer to the picks that are about to be replaced. */
    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];

        for (uint32_t row = sequence->n_rows - sequence->n_wanted; row < sequence->n_rows; row++)
            answers->favourites[n_wanted++] =
                find_favourite(answers, tokens[row], sequence->position + row);
        tokens += sequence->n_rows;
    }

    for (uint32_t i = 0; i < n_wanted; i++) {
        if (picks)
            answer_pick(answers, i, picks[i]);
        else
            write_row(answers, i);
    }

    answers->n_rows = picks ? n_wanted : 0;
    answers->output = picks ? NULL : answers->logits;
}
