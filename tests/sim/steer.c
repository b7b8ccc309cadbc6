#include "steer.h"

#include <stdlib.h>

enum { N_OPEN = 6 };

static uint64_t summary(const struct nudge *nudge)
{
    uint64_t sum = 1;

    for (uint32_t i = 0; i < nudge->n_notes; i++)
        sum = model_mix(sum, nudge->notes[i]);
    for (uint32_t i = 0; i < nudge->n_tokens; i++) {
        sum = model_mix(sum, nudge->tokens[i]);
        if (nudge->needs & TENON_NEEDS_LOGPROB)
            sum = model_mix(sum, (uint64_t)(nudge->logprobs[i] * -1000));
    }
    return sum;
}

float nudge_adjust(const struct nudge *nudge, float *logits, uint32_t *token)
{
    uint64_t sum = summary(nudge);

    if (nudge->needs & TENON_NEEDS_LOGITS)
        logits[sum / 100 % N_VOCAB] *= 1.5F;

    *token = sum % N_VOCAB;
    return 1.25F;
}

void nudge_judge(const struct nudge *nudge, struct tenon_verdict *verdict)
{
    uint64_t sum = summary(nudge);
    uint32_t n_tokens = 1 + sum / 1000 % N_OPEN;

    if (!(nudge->needs & TENON_NEEDS_VERDICTS))
        return;

    verdict->n_open = nudge->n_notes < MAX_NOTES ? N_OPEN - 1 : 0;
    if (sum % 97 == 0) {
        verdict->kind = TENON_STOP;
    } else if (sum % 9 == 0 && nudge->n_notes < MAX_NOTES) {
        verdict->kind = TENON_ROLL_BACK;
        verdict->n_tokens = n_tokens;
        verdict->note = sum;
    }
}

bool ladder_allows(uint32_t length, const uint32_t *tokens, uint32_t n_tokens, uint32_t token)
{
    uint32_t sum = token;

    for (uint32_t i = 0; i < n_tokens; i++)
        sum += tokens[i];
    return n_tokens < length && token > 0 && token < THINK_START && sum % 3 != 0;
}

bool ladder_can_stop(uint32_t length, uint32_t n_tokens)
{
    return n_tokens == length || n_tokens % 4 == 3;
}

int steer_field(const struct params *params, const char *name)
{
    const char *text = pairs_get(&params->fields, name);

    return text ? (int)strtol(text, NULL, 10) : -1;
}
