#include "verify/sample.h"

#include "base/array.h"

#include <string.h>

/* Their count leaves the last word of a mask part full. */
static const char *const PIECES[] = {
    "",       "",     "<think>", "</think>", " the",  " a",       " and",      " of",   " is",
    " cat",   " dog", " sat",    " on",      " mat",  "The",      "Step",      "ing",   "ed",
    "yes",    "no",   "name",    "true",     "false", "null",     "12",        "2024",  " 7",
    ".\n",    "\n\n", "  ",      "```",      "```\n", "{\"",      "\":",       "\",\"", "\"}",
    "\": \"", "[]",   "},",      "é",        "。",    "\xe4\xb8", " \xf0\x9f",
};
_Static_assert(COUNT(PIECES) % 32 != 0, "a mask must have spare bits");

static bool add_token(struct vocabulary *vocabulary, const char *bytes, size_t len)
{
    buf_append(&vocabulary->bytes, bytes, len);
    return tokens_push(&vocabulary->ends, (uint32_t)vocabulary->bytes.len);
}

int sample_vocabulary(struct vocabulary *vocabulary, struct tenon_error *err)
{
    *vocabulary =
        (struct vocabulary){.think_start = SAMPLE_THINK_START, .think_end = SAMPLE_THINK_END};
    bool ok = tokens_push(&vocabulary->end_tokens, SAMPLE_END);

    for (int byte = 0; ok && byte <= UINT8_MAX; byte++)
        ok = add_token(vocabulary, &(char){(char)byte}, 1);
    for (size_t i = 0; ok && i < COUNT(PIECES); i++)
        ok = add_token(vocabulary, PIECES[i], strlen(PIECES[i]));

    return ok && !vocabulary->bytes.failed ? TENON_OK : fail_memory(err);
}
