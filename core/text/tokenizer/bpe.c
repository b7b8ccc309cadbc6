#include "text/tokenizer/bpe.h"

#include "base/array.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#define NO_SYMBOL UINT32_MAX
#define NO_RANK UINT32_MAX

enum {
    MAX_MERGES = 1 << 24,
    SHORT_WORD_SYMBOLS = 24, /* up to here, looking at every pair is faster than a heap */
    SHOWN_BYTES = 80,
};

struct bpe_merge {
    uint32_t left;
    uint32_t right;
    uint32_t rank; /* from 1; 0 in an empty slot */
    uint32_t id;
};

/* A run of the word's bytes, in a linked list whose head is symbol 0. */
struct bpe_symbol {
    uint32_t id; /* or TOKEN_NONE */
    uint32_t start;
    uint32_t end;
    uint32_t previous;
    uint32_t next;

    /* For joining with the next symbol. The lowest rank goes first, and of equals the leftmost. */
    uint32_t rank;
    uint32_t joined_id;
};

void bpe_free(struct bpe *bpe)
{
    free(bpe->merges);
    free(bpe->ranks);
}

void bpe_scratch_free(struct bpe_scratch *scratch)
{
    free(scratch->symbols);
    free(scratch->heap);
}

/* The slot that holds the pair, or the empty one where it belongs. */
static struct bpe_merge *find_merge(const struct bpe *bpe, uint32_t left, uint32_t right)
{
    uint64_t hash = (((uint64_t)left << 32 | right) ^ bpe->vocab->seed) * 0x9E3779B97F4A7C15u;

    hash = (hash ^ hash >> 32) * 0x9E3779B97F4A7C15u;
    for (size_t i = hash >> 32;; i++) {
        struct bpe_merge *merge = &bpe->merges[i & (bpe->n_slots - 1)];

        if (merge->rank == 0 || (merge->left == left && merge->right == right))
            return merge;
    }
}

int bpe_reserve_merges(struct bpe *bpe, size_t n_merges, struct tenon_error *err)
{
    if (n_merges > MAX_MERGES)
        return fail(err, TENON_ELIMIT, "there are %zu merges, and the limit is %d", n_merges,
                    MAX_MERGES);

    bpe->n_slots = 2;
    while (bpe->n_slots < 2 * n_merges)
        bpe->n_slots *= 2;

    bpe->merges = calloc(bpe->n_slots, sizeof *bpe->merges);
    return bpe->merges ? TENON_OK : fail_memory(err);
}

static int shown(size_t len)
{
    return len < SHOWN_BYTES ? (int)len : SHOWN_BYTES;
}

static int find_part(const struct bpe *bpe, const char *piece, size_t len, uint32_t *id,
                     struct tenon_error *err)
{
    if ((*id = vocab_find(bpe->vocab, piece, len)) == TOKEN_NONE)
        return fail(err, TENON_EINVAL, "merge %u needs \"%.*s\", which is not in the vocabulary",
                    bpe->n_merges, shown(len), piece);
    return TENON_OK;
}

int bpe_add_merge(struct bpe *bpe, const char *left, size_t left_len, const char *right,
                  size_t right_len, struct tenon_error *err)
{
    char joined[2 * VOCAB_MAX_PIECE_BYTES];
    struct bpe_merge merge = {.rank = bpe->n_merges + 1};
    int status;

    ASSERT(bpe->n_merges < bpe->n_slots / 2);

    if ((status = find_part(bpe, left, left_len, &merge.left, err)) != TENON_OK ||
        (status = find_part(bpe, right, right_len, &merge.right, err)) != TENON_OK)
        return status;

    /* Both are pieces, so they fit. */
    memcpy(joined, left, left_len);
    memcpy(joined + left_len, right, right_len);
    if ((status = find_part(bpe, joined, left_len + right_len, &merge.id, err)) != TENON_OK)
        return status;

    if (!bpe->vocab->tokens[merge.id].guarded)
        *find_merge(bpe, merge.left, merge.right) = merge;
    bpe->n_merges++;
    return TENON_OK;
}

int bpe_add_merge_line(struct bpe *bpe, const char *line, size_t len, struct tenon_error *err)
{
    const char *space = len > 0 ? memchr(line + 1, ' ', len - 1) : NULL;

    if (!space)
        return fail(err, TENON_EINVAL, "merge %u, \"%.*s\", is not two tokens", bpe->n_merges,
                    shown(len), line);

    size_t left_len = (size_t)(space - line);
    return bpe_add_merge(bpe, line, left_len, space + 1, len - left_len - 1, err);
}

int bpe_reserve_scores(struct bpe *bpe, struct tenon_error *err)
{
    bpe->ranks = calloc(bpe->vocab->n_tokens + 1, sizeof *bpe->ranks);
    return bpe->ranks ? TENON_OK : fail_memory(err);
}

void bpe_set_score(struct bpe *bpe, uint32_t id, float score)
{
    uint32_t bits;

    /* The bits of a negative float already rise as it falls. Those of the rest are turned over. */
    memcpy(&bits, &score, sizeof bits);
    bpe->ranks[id] = score < 0 ? bits : ~bits & INT32_MAX;
}

static uint32_t find_unguarded(const struct bpe *bpe, const char *piece, size_t len)
{
    uint32_t id = vocab_find(bpe->vocab, piece, len);

    return id != TOKEN_NONE && bpe->vocab->tokens[id].guarded ? TOKEN_NONE : id;
}

/* A character of the byte-level alphabet has no other spelling, so it cannot be guarded. */
static uint32_t find_character(const struct bpe *bpe, const char *text, size_t len)
{
    return bpe->vocab->byte_level ? vocab_find(bpe->vocab, text, len)
                                  : find_unguarded(bpe, text, len);
}

void bpe_finish(struct bpe *bpe)
{
    char piece[8];

    for (int32_t character = 0; character < BPE_DIRECT_CHARACTERS; character++) {
        size_t len = (size_t)utf8proc_encode_char(character, (uint8_t *)piece);

        bpe->character_ids[character] = find_character(bpe, piece, len);
    }

    for (unsigned byte = 0; byte < COUNT(bpe->byte_ids); byte++) {
        size_t len = (size_t)snprintf(piece, sizeof piece, "<0x%02X>", byte);

        bpe->byte_ids[byte] =
            bpe->vocab->byte_pieces ? vocab_find(bpe->vocab, piece, len) : TOKEN_NONE;
    }
}

/* Makes a symbol of each character. */
static void split_characters(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word,
                             uint32_t len)
{
    const uint8_t *bytes = (const uint8_t *)word;
    bool drops_unknown = bpe->unknown == TOKEN_NONE && !bpe->vocab->byte_pieces && !bpe->ranks;
    uint32_t n = 0;

    for (uint32_t at = 0, width; at < len; at += width) {
        uint8_t lead = bytes[at];
        uint32_t id;

        width = lead < 0x80 ? 1 : lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
        if (width == 1)
            id = bpe->character_ids[lead];
        else if (lead < (0xC0 | BPE_DIRECT_CHARACTERS >> 6))
            id = bpe->character_ids[(lead & 0x1F) << 6 | (bytes[at + 1] & 0x3F)];
        else
            id = find_character(bpe, word + at, width);

        /* The neighbours of a dropped character may join. */
        if (id == TOKEN_NONE && drops_unknown)
            continue;

        scratch->symbols[n] = (struct bpe_symbol){
            .id = id,
            .start = at,
            .end = at + width,
            .previous = n > 0 ? n - 1 : NO_SYMBOL,
            .next = n + 1,
        };
        n++;
    }

    if (n > 0)
        scratch->symbols[n - 1].next = NO_SYMBOL;
    scratch->n_symbols = n;
}

static void rank_pair(const struct bpe *bpe, struct bpe_symbol *symbols, uint32_t at,
                      const char *word)
{
    struct bpe_symbol *left = &symbols[at];

    left->rank = NO_RANK;
    if (left->next == NO_SYMBOL)
        return;

    const struct bpe_symbol *right = &symbols[left->next];
    if (bpe->ranks) {
        left->joined_id = find_unguarded(bpe, word + left->start, right->end - left->start);
        if (left->joined_id != TOKEN_NONE)
            left->rank = bpe->ranks[left->joined_id];
        return;
    }

    const struct bpe_merge *merge = find_merge(bpe, left->id, right->id);
    if (merge->rank != 0) {
        left->rank = merge->rank;
        left->joined_id = merge->id;
    }
}

/* Joins a symbol with the next, and ranks the two pairs that this changes. */
static void join(const struct bpe *bpe, struct bpe_symbol *symbols, uint32_t at, const char *word)
{
    struct bpe_symbol *left = &symbols[at];
    struct bpe_symbol *right = &symbols[left->next];

    left->id = left->joined_id;
    left->end = right->end;
    left->next = right->next;
    right->rank = NO_RANK;
    if (left->next != NO_SYMBOL)
        symbols[left->next].previous = at;

    rank_pair(bpe, symbols, at, word);
    if (left->previous != NO_SYMBOL)
        rank_pair(bpe, symbols, left->previous, word);
}

static void merge_short(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word)
{
    struct bpe_symbol *symbols = scratch->symbols;

    for (;;) {
        uint32_t best = 0;

        for (uint32_t i = 1; i < scratch->n_symbols; i++) {
            if (symbols[i].rank < symbols[best].rank)
                best = i;
        }
        if (symbols[best].rank == NO_RANK)
            return;
        join(bpe, symbols, best, word);
    }
}

/* A key in the heap is a rank and then a symbol's index. */
static void heap_push(struct bpe_scratch *scratch, uint32_t symbol)
{
    if (symbol == NO_SYMBOL || scratch->symbols[symbol].rank == NO_RANK)
        return;

    uint64_t key = (uint64_t)scratch->symbols[symbol].rank << 32 | symbol;
    size_t at = scratch->heap_len++;

    for (; at > 0 && scratch->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        scratch->heap[at] = scratch->heap[(at - 1) / 2];
    scratch->heap[at] = key;
}

static uint64_t heap_pop(struct bpe_scratch *scratch)
{
    uint64_t *heap = scratch->heap;
    uint64_t least = heap[0];
    size_t len = --scratch->heap_len;
    uint64_t key = heap[len];
    size_t at = 0;

    for (size_t child = 1; child < len; child = 2 * at + 1) {
        child += child + 1 < len && heap[child + 1] < heap[child];
        if (key <= heap[child])
            break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = key;
    return least;
}

static bool merge_long(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word)
{
    /* There are fewer joins than symbols, and each takes one key and adds two at most. */
    if (!array_reserve(scratch->heap, scratch->heap_capacity, 2 * scratch->n_symbols))
        return false;

    for (uint32_t i = 0; i < scratch->n_symbols; i++)
        heap_push(scratch, i);

    while (scratch->heap_len > 0) {
        uint64_t key = heap_pop(scratch);
        uint32_t at = (uint32_t)key;

        /* The pair may have changed since it was pushed. */
        if (scratch->symbols[at].rank != key >> 32)
            continue;

        join(bpe, scratch->symbols, at, word);
        heap_push(scratch, at);
        heap_push(scratch, scratch->symbols[at].previous);
    }
    return true;
}

static bool has_byte_pieces(const struct bpe *bpe, const struct bpe_symbol *symbol,
                            const char *word)
{
    for (uint32_t i = symbol->start; i < symbol->end; i++) {
        if (bpe->byte_ids[(uint8_t)word[i]] == TOKEN_NONE)
            return false;
    }
    return true;
}

/* out has room for a token for each byte of the word. */
static void emit(const struct bpe *bpe, const struct bpe_symbol *symbols, const char *word,
                 struct tokens *out)
{
    bool after_unknown = false;

    for (uint32_t at = 0; at != NO_SYMBOL; at = symbols[at].next) {
        const struct bpe_symbol *symbol = &symbols[at];
        bool unknown = symbol->id == TOKEN_NONE && !has_byte_pieces(bpe, symbol, word);

        if (symbol->id != TOKEN_NONE) {
            out->ids[out->len++] = symbol->id;
        } else if (!unknown) {
            for (uint32_t i = symbol->start; i < symbol->end; i++)
                out->ids[out->len++] = bpe->byte_ids[(uint8_t)word[i]];
        } else if (bpe->unknown != TOKEN_NONE && !(after_unknown && bpe->fuse_unknown)) {
            out->ids[out->len++] = bpe->unknown;
        }
        after_unknown = unknown;
    }
}

int bpe_encode(const struct bpe *bpe, struct bpe_scratch *scratch, const char *word, size_t len,
               struct tokens *out, struct tenon_error *err)
{
    uint32_t whole = bpe->ignore_merges ? find_unguarded(bpe, word, len) : TOKEN_NONE;

    if (whole != TOKEN_NONE)
        return tokens_push(out, whole) ? TENON_OK : fail_memory(err);

    if (len > bpe->max_word_bytes)
        return fail(err, TENON_ELIMIT,
                    "the text has more than %zu MiB in a row that the tokenizer takes for one word",
                    bpe->max_word_bytes >> 20);
    if (!array_reserve(scratch->symbols, scratch->symbols_capacity, len) ||
        !array_reserve(out->ids, out->capacity, out->len + len))
        return fail_memory(err);

    split_characters(bpe, scratch, word, (uint32_t)len);
    if (scratch->n_symbols == 0)
        return TENON_OK;

    for (uint32_t i = 0; i < scratch->n_symbols; i++)
        rank_pair(bpe, scratch->symbols, i, word);

    if (scratch->n_symbols <= SHORT_WORD_SYMBOLS)
        merge_short(bpe, scratch, word);
    else if (!merge_long(bpe, scratch, word))
        return fail_memory(err);

    emit(bpe, scratch->symbols, word, out);
    return TENON_OK;
}
