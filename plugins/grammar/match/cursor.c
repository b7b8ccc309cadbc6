#include "grammar/match/cursor.h"

#include "grammar/scan.h"

#include <string.h>

enum phase {
    PHASE_BETWEEN,
    PHASE_TAIL_1, /* that many more bytes of UTF-8 */
    PHASE_TAIL_2,
    PHASE_TAIL_3,
    PHASE_ESCAPE,
    PHASE_HEX_4, /* that many more digits of \u */
    PHASE_HEX_3,
    PHASE_HEX_2,
    PHASE_HEX_1,
    PHASE_LOW_BACKSLASH, /* the second half of a surrogate pair */
    PHASE_LOW_U,
    PHASE_LOW_D,
    PHASE_LOW_3,
    PHASE_LOW_2,
    PHASE_LOW_1,
};

enum { PHASE_SHIFT = 2, VALUE_SHIFT = 6, FIRST_PAIRED = 0x10000, LAST_HIGH = 0xDBFF };

static const char escape_letters[] = "\"\\bfnrt/";
static const char escaped_characters[] = "\"\\\b\f\n\r\t/";

static enum spelling spelling_of(struct cursor cursor)
{
    return cursor.pending & 3;
}

static enum phase phase_of(struct cursor cursor)
{
    return cursor.pending >> PHASE_SHIFT & 15;
}

static unsigned wait_if(bool is_possible, struct cursor *cursor, enum phase phase, uint32_t value)
{
    cursor->pending = spelling_of(*cursor) | phase << PHASE_SHIFT | value << VALUE_SHIFT;
    return is_possible ? CURSOR_GOES_ON : 0;
}

static unsigned take_character(struct exprs *pool, struct cursor *cursor, uint32_t code_point)
{
    cursor->expr = expr_step(pool, cursor->expr, code_point);
    cursor->pending = spelling_of(*cursor);

    if (cursor->expr == EXPR_NONE)
        return 0;
    if (cursor->pending != SPELLING_RAW)
        return CURSOR_GOES_ON;
    return (cursor->expr != EXPR_EMPTY ? CURSOR_GOES_ON : 0) |
           (expr_at(pool, cursor->expr)->is_nullable ? CURSOR_CAN_END : 0);
}

/* `value` has all but the last n_left bytes of a character, which is `least` or more. */
static unsigned take_utf8(struct exprs *pool, struct cursor *cursor, uint32_t value,
                          uint32_t n_left, uint32_t least)
{
    uint32_t first = greater(value << 6 * n_left, least);
    uint32_t last = ((value + 1) << 6 * n_left) - 1;

    if (n_left == 0)
        return take_character(pool, cursor, value);
    return wait_if(expr_can_begin(pool, cursor->expr, first, last), cursor, n_left, value);
}

static uint32_t least_with_tail(uint32_t n_bytes)
{
    return n_bytes == 1 ? 0x80 : n_bytes == 2 ? 0x800 : FIRST_PAIRED;
}

/* Whether a \u whose first four digits are within a range can be allowed. */
static bool can_escape(struct exprs *pool, struct cursor cursor, uint32_t first, uint32_t last)
{
    if (first <= LAST_HIGH && last >= FIRST_SURROGATE) {
        uint32_t low = greater(first, FIRST_SURROGATE) - FIRST_SURROGATE;
        uint32_t high = lesser(last, LAST_HIGH) - FIRST_SURROGATE;

        if (expr_can_begin(pool, cursor.expr, FIRST_PAIRED + (low << 10),
                           FIRST_PAIRED + (high << 10) + 0x3FF))
            return true;
    }

    if (spelling_of(cursor) == SPELLING_QUOTED)
        return expr_can_begin(pool, cursor.expr, first, last);
    return expr_can_begin(pool, cursor.expr, first, lesser(last, 0x1F)) ||
           expr_can_begin(pool, cursor.expr, greater(first, 0x7F), last);
}

static unsigned step_between(struct exprs *pool, struct cursor *cursor, uint8_t byte)
{
    if (byte >= 0x80) {
        uint32_t n_left = byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : 1;

        if (byte < 0xC2 || byte > 0xF4)
            return 0;
        return take_utf8(pool, cursor, byte & 0x3F >> n_left, n_left, least_with_tail(n_left));
    }

    if (cursor->pending == SPELLING_RAW)
        return take_character(pool, cursor, byte);
    if (byte == '"')
        return expr_at(pool, cursor->expr)->is_nullable ? CURSOR_CAN_END : 0;
    if (byte != '\\')
        return byte < 0x20 ? 0 : take_character(pool, cursor, byte);

    return wait_if(can_escape(pool, *cursor, 0, 0xFFFF) ||
                       expr_can_begin(pool, cursor->expr, '"', '"') ||
                       expr_can_begin(pool, cursor->expr, '\\', '\\'),
                   cursor, PHASE_ESCAPE, 0);
}

static unsigned step_escape(struct exprs *pool, struct cursor *cursor, uint8_t byte)
{
    const char *letter = byte ? strchr(escape_letters, byte) : NULL;

    if (byte == 'u')
        return wait_if(can_escape(pool, *cursor, 0, 0xFFFF), cursor, PHASE_HEX_4, 0);
    if (!letter || (byte == '/' && spelling_of(*cursor) == SPELLING_FIXED))
        return 0;
    return take_character(pool, cursor, escaped_characters[letter - escape_letters]);
}

static unsigned step_hex(struct exprs *pool, struct cursor *cursor, uint32_t value)
{
    enum phase phase = phase_of(*cursor);
    uint32_t shift = 4 * (PHASE_HEX_1 - phase);

    if (!can_escape(pool, *cursor, value << shift, ((value + 1) << shift) - 1))
        return 0;
    if (phase != PHASE_HEX_1)
        return wait_if(true, cursor, phase + 1, value);
    if (value >= FIRST_SURROGATE && value <= LAST_HIGH)
        return wait_if(true, cursor, PHASE_LOW_BACKSLASH, value - FIRST_SURROGATE);
    return take_character(pool, cursor, value);
}

static unsigned step_low(struct exprs *pool, struct cursor *cursor, uint32_t value)
{
    enum phase phase = phase_of(*cursor);
    uint32_t shift = 4 * (PHASE_LOW_1 - phase);
    uint32_t first = FIRST_PAIRED + (value << shift);

    if (phase == PHASE_LOW_1)
        return take_character(pool, cursor, first);
    return wait_if(expr_can_begin(pool, cursor->expr, first, first + (1U << shift) - 1), cursor,
                   phase + 1, value);
}

unsigned cursor_step(struct exprs *pool, struct cursor *cursor, uint8_t byte)
{
    enum phase phase = phase_of(*cursor);
    uint32_t value = cursor->pending >> VALUE_SHIFT;

    if (phase == PHASE_BETWEEN)
        return step_between(pool, cursor, byte);

    if (phase <= PHASE_TAIL_3) {
        if ((byte & 0xC0) != 0x80)
            return 0;
        return take_utf8(pool, cursor, value << 6 | (byte & 0x3F), phase - 1,
                         least_with_tail(phase));
    }

    int digit = hex_value(byte);
    switch (phase) {
    case PHASE_ESCAPE:
        return step_escape(pool, cursor, byte);
    case PHASE_LOW_BACKSLASH:
        return wait_if(byte == '\\', cursor, phase + 1, value);
    case PHASE_LOW_U:
        return wait_if(byte == 'u', cursor, phase + 1, value);
    case PHASE_LOW_D:
        return wait_if(digit == 0xD, cursor, phase + 1, value);
    case PHASE_LOW_3:
        return digit < 0xC ? 0 : step_low(pool, cursor, value << 2 | (digit - 0xC));
    case PHASE_LOW_2:
    case PHASE_LOW_1:
        return digit < 0 ? 0 : step_low(pool, cursor, value << 4 | digit);
    default:
        return digit < 0 ? 0 : step_hex(pool, cursor, value << 4 | digit);
    }
}

static void add_bytes(struct byte_set *set, uint32_t first, uint32_t last)
{
    for (uint32_t word = first / 64; first <= last; word++) {
        uint32_t end = lesser(last, word * 64 + 63);

        set->words[word] |= (UINT64_MAX >> (63 - (end - first))) << first % 64;
        first = end + 1;
    }
}

void cursor_add_first_bytes(struct exprs *pool, struct cursor cursor, struct byte_set *set)
{
    enum phase phase = phase_of(cursor);
    bool is_quoted = spelling_of(cursor) != SPELLING_RAW;

    if (phase != PHASE_BETWEEN) {
        add_bytes(set, phase <= PHASE_TAIL_3 ? 0x80 : '"', phase <= PHASE_TAIL_3 ? 0xBF : 'u');
        return;
    }
    if (is_quoted && expr_at(pool, cursor.expr)->is_nullable)
        add_bytes(set, '"', '"');

    uint32_t first = 0;
    for (uint32_t i = expr_edges(pool, cursor.expr); first <= LAST_CODE_POINT; i++) {
        struct edge edge = pool->edges.at[i];

        if (edge.next != EXPR_NONE) {
            add_bytes(set, greater(first, is_quoted ? 0x20 : 0), lesser(edge.last, 0x7F));
            if (is_quoted && (cursor.pending == SPELLING_QUOTED || first <= '"' || edge.last > '~'))
                add_bytes(set, '\\', '\\');
            if (edge.last >= 0x80) {
                add_bytes(set, 0xC2, 0xF4);
                return;
            }
        }
        first = edge.last + 1;
    }
}
