/* forced.c: JSON's white space is never forced, and stopping at it would cut every run short. So
 * where it is the only choice, the guess is that the text goes on spaced as it was before. */
#include "grammar/match/forced.h"

#include <string.h>

enum { MAX_EARLIER_BYTES = 256, MAX_FORCED_BYTES = 256, MAX_SPELLED_BYTES = 32, NO_BYTE = 256 };

struct text {
    uint8_t bytes[MAX_EARLIER_BYTES + MAX_FORCED_BYTES];
    uint32_t len;
};

static bool is_space(uint32_t byte)
{
    return byte == ' ' || byte == '\n' || byte == '\t' || byte == '\r';
}

/* The one byte other than white space that can come next, or else the one byte of white space. */
static uint32_t only_byte(struct machine *machine, uint32_t state, bool *can_space)
{
    uint32_t solid = NO_BYTE;
    uint32_t space = NO_BYTE;
    uint32_t n_spaces = 0;

    if (!thread_at(machine, state)->has_row)
        machine_make_row(machine, state);

    uint32_t first = thread_at(machine, state)->first_byte;
    uint32_t end = first + thread_at(machine, state)->n_bytes;

    for (uint32_t byte = first; byte < end; byte++) {
        if (machine_step(machine, state, byte) == STATE_DEAD)
            continue;
        if (!is_space(byte) && solid != NO_BYTE)
            return NO_BYTE;

        n_spaces += is_space(byte);
        *(is_space(byte) ? &space : &solid) = byte;
    }

    *can_space = solid != NO_BYTE && n_spaces > 0;
    return solid == NO_BYTE && n_spaces == 1 ? space : solid;
}

/* What followed the last time that the text had its present ending: a mark, and any space. */
static uint32_t as_before(const struct text *text, uint32_t solid)
{
    uint32_t n = 1;

    if (solid == ':' || solid == ',')
        return solid;

    while (n < text->len && is_space(text->bytes[text->len - n]))
        n++;
    for (uint32_t end = text->len; end-- > n;) {
        uint32_t next = text->bytes[end];

        if (memcmp(text->bytes + end - n, text->bytes + text->len - n, n) == 0)
            return is_space(next) ? next : solid;
    }
    return NO_BYTE;
}

static void recall(const struct slices *slices, const id_vector *earlier, struct text *text)
{
    uint32_t from = earlier->len;
    uint32_t len;

    for (uint32_t total = 0; from > 0; from--) {
        slices_bytes(slices, earlier->at[from - 1], &len);
        if ((total += len + 1) > MAX_EARLIER_BYTES)
            break;
    }

    for (text->len = 0; from < earlier->len; from++) {
        const uint8_t *bytes = slices_bytes(slices, earlier->at[from], &len);

        memcpy(text->bytes + text->len, bytes, len);
        text->len += len;
    }
}

/* The token that the state names, if it names just one. */
static uint32_t only_token(const struct machine *machine, uint32_t state)
{
    const struct thread *thread = thread_at(machine, state);

    return thread->cursor.pending == SPELLING_TOKEN && thread->others == STATE_DEAD
               ? thread->cursor.expr
               : TENON_NO_TOKEN;
}

static uint32_t extend(struct machine *machine, uint32_t state, struct text *text)
{
    while (text->len < sizeof text->bytes && !machine_can_stop(machine, state)) {
        bool can_space = false;
        uint32_t byte = only_byte(machine, state, &can_space);

        if (byte != NO_BYTE && can_space)
            byte = as_before(text, byte);
        if (byte == NO_BYTE || machine_step(machine, state, byte) == STATE_DEAD)
            break;

        state = machine_step(machine, state, byte);
        text->bytes[text->len++] = byte;
    }
    return state;
}

uint32_t forced_find(struct machine *machine, const struct slices *slices, uint32_t state,
                     const id_vector *earlier, uint32_t *tokens, uint32_t max_tokens)
{
    struct text text;
    uint32_t n_tokens = 0;
    bool can_space;

    /* Most states have a choice, and are done with here. */
    if (only_token(machine, state) == TENON_NO_TOKEN &&
        only_byte(machine, state, &can_space) == NO_BYTE)
        return 0;

    recall(slices, earlier, &text);
    uint32_t at = text.len;
    state = extend(machine, state, &text);

    /* The longest token each time, which is mostly what a tokenizer does. */
    for (uint32_t len; at < text.len && n_tokens < max_tokens; at += len) {
        uint32_t token = TENON_NO_TOKEN;

        for (len = lesser(text.len - at, MAX_SPELLED_BYTES); len > 0; len--) {
            if ((token = slices_find(slices, text.bytes + at, len)) != TENON_NO_TOKEN)
                break;
        }
        if (len == 0)
            return n_tokens;
        tokens[n_tokens++] = token;
    }

    if (n_tokens < max_tokens && only_token(machine, state) != TENON_NO_TOKEN)
        tokens[n_tokens++] = only_token(machine, state);
    return n_tokens;
}
