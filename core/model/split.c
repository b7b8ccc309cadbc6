#include "model/split.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ENDING "-00000-of-00000.gguf"

enum { N_DIGITS = 5, INDEX_AT = 1, COUNT_AT = 10, ENDING_LEN = sizeof ENDING - 1 };

/* The one part of one, unless the name ends as a part's does. */
static struct split parse_name(const char *name)
{
    const struct split whole = {.n_parts = 1};
    size_t len = strlen(name);

    if (len < ENDING_LEN)
        return whole;

    const char *ending = name + len - ENDING_LEN;
    for (size_t i = 0; i < ENDING_LEN; i++) {
        bool is_digit = ending[i] >= '0' && ending[i] <= '9';

        if (ENDING[i] == '0' ? !is_digit : strncasecmp(ending + i, &ENDING[i], 1) != 0)
            return whole;
    }

    uint32_t number = (uint32_t)strtoul(ending + INDEX_AT, NULL, 10);
    uint32_t count = (uint32_t)strtoul(ending + COUNT_AT, NULL, 10);

    if (number == 0 || number > count || count > SPLIT_MAX_PARTS)
        return whole;
    return (struct split){.index = number - 1, .n_parts = count};
}

uint32_t split_index(const char *name)
{
    return parse_name(name).index;
}

uint32_t split_count(const char *name)
{
    return parse_name(name).n_parts;
}

void split_rename(char *name, uint32_t index)
{
    char digits[16];

    ASSERT(index < split_count(name));
    snprintf(digits, sizeof digits, "%0*u", N_DIGITS, index + 1);
    if (split_count(name) > 1)
        memcpy(name + strlen(name) - ENDING_LEN + INDEX_AT, digits, N_DIGITS);
}

int split_read(const struct gguf *gguf, const char *path, struct split *out,
               struct tenon_error *err)
{
    struct split named = parse_name(path);
    int status;

    *out = (struct split){0};
    if ((status = gguf_get_u32(gguf, "split.no", &out->index, err)) != TENON_OK ||
        (status = gguf_get_u32(gguf, "split.count", &out->n_parts, err)) != TENON_OK ||
        (status = gguf_get_u32(gguf, "split.tensors.count", &out->n_tensors, err)) != TENON_OK)
        return status;

    /* Parts that were merged keep the keys, with a count of 0. */
    if (out->n_parts <= 1) {
        *out = (struct split){.n_parts = 1};
        return TENON_OK;
    }

    if (out->n_parts > SPLIT_MAX_PARTS)
        return fail(err, TENON_ELIMIT, "it is one of %u parts, past the limit of %d", out->n_parts,
                    SPLIT_MAX_PARTS);
    if (named.n_parts == 1)
        return fail(err, TENON_EINVAL,
                    "it is part %u of %u, and the others are found by name: its own must end in "
                    "-%05u-of-%05u.gguf",
                    out->index + 1, out->n_parts, out->index + 1, out->n_parts);
    if (named.index != out->index || named.n_parts != out->n_parts)
        return fail(err, TENON_EINVAL,
                    "it is named as part %u of %u, but holds part %u of %u: download it again",
                    named.index + 1, named.n_parts, out->index + 1, out->n_parts);
    return TENON_OK;
}
