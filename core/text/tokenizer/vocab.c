#include "text/tokenizer/vocab.h"

#include "base/array.h"
#include "base/clock.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum { MIN_SLOTS = 1024, MARK_LEN = sizeof SPACE_MARK - 1 };

struct vocab_slot {
    uint32_t hash; /* 0 in an empty slot */
    uint32_t id;
};

void vocab_free(struct vocab *vocab)
{
    free(vocab->tokens);
    free(vocab->slots);
    arena_free(&vocab->arena);
}

static uint32_t hash_piece(const struct vocab *vocab, const char *piece, size_t len)
{
    return (uint32_t)XXH3_64bits_withSeed(piece, len, vocab->seed) | UINT32_C(1) << 31;
}

/* The slot that holds the piece, or the empty one where it belongs. */
static struct vocab_slot *find_slot(const struct vocab *vocab, uint32_t hash, const char *piece,
                                    size_t len)
{
    for (size_t i = hash;; i++) {
        struct vocab_slot *slot = &vocab->slots[i & (vocab->n_slots - 1)];

        if (slot->hash == 0)
            return slot;
        if (slot->hash != hash)
            continue;

        const struct vocab_token *token = &vocab->tokens[slot->id];
        if (token->piece_len == len && memcmp(token->piece, piece, len) == 0)
            return slot;
    }
}

uint32_t vocab_find(const struct vocab *vocab, const char *piece, size_t len)
{
    if (vocab->n_slots == 0 || len > VOCAB_MAX_PIECE_BYTES)
        return TOKEN_NONE;

    const struct vocab_slot *slot = find_slot(vocab, hash_piece(vocab, piece, len), piece, len);
    return slot->hash != 0 ? slot->id : TOKEN_NONE;
}

static bool grow_slots(struct vocab *vocab)
{
    size_t n_slots = vocab->n_slots > 0 ? vocab->n_slots * 2 : MIN_SLOTS;
    struct vocab_slot *slots = calloc(n_slots, sizeof *slots);

    if (!slots)
        return false;

    /* A file cannot be built to collide under a seed that it does not know. */
    if (vocab->n_slots == 0)
        vocab->seed = clock_now_ns();

    for (size_t i = 0; i < vocab->n_slots; i++) {
        size_t at = vocab->slots[i].hash;

        if (at == 0)
            continue;
        while (slots[at & (n_slots - 1)].hash != 0)
            at++;
        slots[at & (n_slots - 1)] = vocab->slots[i];
    }

    free(vocab->slots);
    vocab->slots = slots;
    vocab->n_slots = n_slots;
    return true;
}

int vocab_add(struct vocab *vocab, uint32_t id, const char *piece, size_t len,
              struct tenon_error *err)
{
    if (id >= VOCAB_MAX_TOKENS)
        return fail(err, TENON_ELIMIT, "token id %u is past the limit of %d tokens", id,
                    VOCAB_MAX_TOKENS);
    if (len > VOCAB_MAX_PIECE_BYTES)
        return fail(err, TENON_ELIMIT, "token %u has %zu bytes, and the limit is %d", id, len,
                    VOCAB_MAX_PIECE_BYTES);

    if (!array_reserve(vocab->tokens, vocab->capacity, (size_t)id + 1))
        return fail_memory(err);
    while (vocab->n_tokens <= id)
        vocab->tokens[vocab->n_tokens++] = (struct vocab_token){0};

    struct vocab_token *token = &vocab->tokens[id];
    if (token->piece)
        return fail(err, TENON_EINVAL, "token id %u is given to both \"%.80s\" and \"%.*s\"", id,
                    token->piece, len < 80 ? (int)len : 80, piece);

    if (vocab->n_pieces >= vocab->n_slots / 2 && !grow_slots(vocab))
        return fail_memory(err);
    if (!(token->piece = arena_copy(&vocab->arena, piece, len)))
        return fail_memory(err);
    token->piece_len = (uint16_t)len;

    uint32_t hash = hash_piece(vocab, piece, len);
    struct vocab_slot *slot = find_slot(vocab, hash, piece, len);
    if (slot->hash == 0) {
        *slot = (struct vocab_slot){.hash = hash, .id = id};
        vocab->n_pieces++;
    }
    return TENON_OK;
}

bool vocab_is_tag(const struct vocab_token *token)
{
    if (token->piece_len <= 2)
        return false;

    char first = token->piece[0];
    char last = token->piece[token->piece_len - 1];
    return (first == '<' && last == '>') || (first == '[' && last == ']');
}

/* In the byte-level alphabet a byte that prints in Latin-1 is itself. The 68 others, in order, are
 * U+0100 and on. */
static unsigned byte_to_character(uint8_t byte)
{
    if (byte <= 0x20)
        return 0x100 + byte;
    if (byte >= 0x7F && byte <= 0xA0)
        return 0x121 + (byte - 0x7F);
    return byte == 0xAD ? 0x143 : byte;
}

/* The byte, or -1 for a character outside the alphabet. */
static int character_to_byte(unsigned character)
{
    if (character < 0x100)
        return byte_to_character((uint8_t)character) == character ? (int)character : -1;
    if (character <= 0x120)
        return (int)character - 0x100;
    if (character <= 0x142)
        return (int)character - 0x121 + 0x7F;
    return character == 0x143 ? 0xAD : -1;
}

void vocab_spell_bytes(struct buf *out, const char *bytes, size_t len)
{
    char *at = buf_extend(out, 2 * len);

    if (!at)
        return;

    for (size_t i = 0; i < len; i++) {
        unsigned character = byte_to_character((uint8_t)bytes[i]);

        if (character < 0x80) {
            *at++ = (char)character;
        } else {
            *at++ = (char)(0xC0 | character >> 6);
            *at++ = (char)(0x80 | (character & 0x3F));
        }
    }
    buf_truncate(out, (size_t)(at - out->data));
}

void vocab_spell_spaces(struct buf *out, const char *text, size_t len)
{
    const char *end = text + len;
    const char *space;

    while ((space = memchr(text, ' ', (size_t)(end - text)))) {
        buf_append(out, text, (size_t)(space - text));
        buf_append(out, SPACE_MARK, MARK_LEN);
        text = space + 1;
    }
    buf_append(out, text, (size_t)(end - text));
}

/* The readers below take a piece that ends in NUL. Each writes no more bytes than the piece has,
 * and returns how many, or 0 if the piece is not spelled its way. */

static size_t read_byte_level(const struct vocab_token *token, char *out)
{
    const uint8_t *piece = (const uint8_t *)token->piece;
    size_t len = 0;

    for (size_t i = 0; i < token->piece_len; i++) {
        unsigned character = piece[i];

        if (character >= 0x80) {
            if ((character & 0xE0) != 0xC0 || (piece[++i] & 0xC0) != 0x80)
                return 0;
            character = (character & 0x1F) << 6 | (piece[i] & 0x3F);
        }

        int byte = character_to_byte(character);
        if (byte < 0)
            return 0;
        out[len++] = (char)byte;
    }
    return len;
}

static size_t read_byte_piece(const struct vocab_token *token, char *out)
{
    const char *piece = token->piece;

    if (token->piece_len != strlen("<0x00>") || strncmp(piece, "<0x", 3) != 0 ||
        !isxdigit((uint8_t)piece[3]) || !isxdigit((uint8_t)piece[4]) || piece[5] != '>')
        return 0;

    out[0] = (char)strtol(piece + 3, NULL, 16);
    return 1;
}

static size_t read_space_marks(const struct vocab_token *token, char *out)
{
    size_t len = 0;

    for (size_t i = 0; i < token->piece_len;) {
        if (strncmp(token->piece + i, SPACE_MARK, MARK_LEN) == 0) {
            out[len++] = ' ';
            i += MARK_LEN;
        } else {
            out[len++] = token->piece[i++];
        }
    }
    return len;
}

static size_t read_piece(const struct vocab *vocab, const struct vocab_token *token, char *out)
{
    if (token->special)
        return 0;
    if (vocab->byte_level)
        return token->verbatim ? 0 : read_byte_level(token, out);
    if (vocab->byte_pieces && read_byte_piece(token, out) > 0)
        return 1;
    return vocab->space_marks ? read_space_marks(token, out) : 0;
}

int vocab_finish(struct vocab *vocab, struct tenon_error *err)
{
    char bytes[VOCAB_MAX_PIECE_BYTES];

    for (size_t id = 0; id < vocab->n_tokens; id++) {
        struct vocab_token *token = &vocab->tokens[id];
        size_t len = token->piece ? read_piece(vocab, token, bytes) : 0;

        /* Every spelling that differs from its bytes is longer than they are. */
        if (len == 0 || len == token->piece_len) {
            token->bytes = token->piece ? token->piece : "";
            token->bytes_len = token->piece_len;
            continue;
        }

        if (!(token->bytes = arena_copy(&vocab->arena, bytes, len)))
            return fail_memory(err);
        token->bytes_len = (uint16_t)len;
    }
    return TENON_OK;
}
