#include "grammar/match/mask.h"

#include <string.h>

enum {
    MIN_NODES_TO_KEEP = 200, /* a shorter walk costs about as much as a copy */
    MAX_KEPT_WORDS = 1 << 21,
};

#define MASK_MET_ONCE UINT32_MAX

struct walk {
    struct machine *machine;
    const struct trie_node *trie;
    uint32_t *allowed;
    uint32_t reach; /* tokens up to this long are allowed already */
    uint32_t n_nodes;
};

static void walk_children(struct walk *walk, const struct trie_node *parent, uint32_t state)
{
    struct machine *machine = walk->machine;

    if (!thread_at(machine, state)->has_row)
        machine_make_row(machine, state);

    const struct thread thread = *thread_at(machine, state);
    const struct trie_node *node = walk->trie + parent->children;
    const struct trie_node *end = node + parent->n_children;

    while (node < end && node->byte < thread.first_byte)
        node++;

    for (; node < end && node->byte - thread.first_byte < thread.n_bytes; node++) {
        uint32_t next = machine->rows.at[thread.row + node->byte - thread.first_byte];

        if (next == STATE_DEAD || node->longest <= walk->reach)
            continue;
        if (next == STATE_UNKNOWN &&
            (next = machine_step(machine, state, node->byte)) == STATE_DEAD)
            continue;

        walk->n_nodes++;
        if (node->token != TENON_NO_TOKEN)
            mask_allow(walk->allowed, node->token);
        if (node->n_children > 0)
            walk_children(walk, node, next);
    }
}

/* The state takes all of an alphabet's texts up to reach[i] long, and none longer than `limit`. */
struct reaches {
    uint32_t reach[N_REACHES];
    uint32_t limit;
};

static struct reaches reaches_of(struct machine *machine, uint32_t state)
{
    struct reaches found = {0};

    for (uint32_t id = state; id != STATE_DEAD; id = thread_at(machine, id)->others) {
        struct cursor cursor = thread_at(machine, id)->cursor;

        if (cursor.pending >= SPELLING_TOKEN) {
            found.limit = UNBOUNDED;
            continue;
        }

        /* No alphabet has the quote that would lead out of a string. */
        uint32_t limit = cursor.pending == SPELLING_RAW
                             ? UNBOUNDED
                             : expr_at(machine->exprs, cursor.expr)->max_len;
        found.limit = greater(found.limit, limit);
        if (expr_begins_one_way(machine->exprs, cursor.expr))
            continue;

        uint32_t widest = expr_reach(machine->exprs, cursor.expr, &slice_alphabets[N_REACHES - 1]);
        for (uint32_t i = 0; i < N_REACHES; i++) {
            uint32_t reach = widest >= lesser(limit, MAX_REACH)
                                 ? widest
                                 : expr_reach(machine->exprs, cursor.expr, &slice_alphabets[i]);

            found.reach[i] = greater(found.reach[i], reach);
        }
    }
    return found;
}

static void add_mask(uint32_t *restrict mask, const uint32_t *restrict more, size_t n_words)
{
    size_t at = 0;

    /* In blocks of a fixed size, which compilers turn into vectors at -O2. */
    for (; at + 8 <= n_words; at += 8) {
        for (size_t i = 0; i < 8; i++)
            mask[at + i] |= more[at + i];
    }
    for (; at < n_words; at++)
        mask[at] |= more[at];
}

/* Gives a measure of the work that it took. */
static uint32_t compute(struct machine *machine, const struct slices *slices, uint32_t state,
                        uint32_t *allowed)
{
    struct walk walk = {.machine = machine, .trie = slices->trie.at, .allowed = allowed};
    struct reaches reaches = reaches_of(machine, state);

    memset(allowed, 0, slices->n_words * sizeof *allowed);
    for (uint32_t slice = 0; slice < N_SLICES; slice++) {
        walk.reach = slice < N_REACHES ? reaches.reach[slice] : 0;
        if (walk.reach > 0)
            add_mask(allowed, slices_mask(slices, slice, walk.reach), slices->n_words);
        if (slice == N_REACHES || walk.reach < lesser(reaches.limit, MAX_REACH))
            walk_children(&walk, &walk.trie[slice], state);
    }

    for (uint32_t i = 0; i < slices->twins.len; i++) {
        struct twin twin = slices->twins.at[i];

        if (allowed[twin.in_trie / 32] >> twin.in_trie % 32 & 1)
            mask_allow(allowed, twin.token);
    }

    for (uint32_t id = state; id != STATE_DEAD; id = thread_at(machine, id)->others) {
        if (thread_at(machine, id)->cursor.pending == SPELLING_TOKEN)
            mask_allow(allowed, thread_at(machine, id)->cursor.expr);
    }
    return walk.n_nodes;
}

/* Each kept mask follows the id of its state. When the room is used up, they all go. */
static void keep(struct machine *machine, uint32_t state, const uint32_t *mask, uint32_t n_words)
{
    id_vector *masks = &machine->masks;

    if (masks->len + n_words >= MAX_KEPT_WORDS) {
        for (uint32_t at = 0; at < masks->len; at += n_words + 1)
            thread_at(machine, masks->at[at])->mask = 0;
        masks->len = 0;
    }

    RESERVE(machine->work, *masks, n_words + 1);
    masks->at[masks->len++] = state;
    thread_at(machine, state)->mask = masks->len;
    memcpy(masks->at + masks->len, mask, n_words * sizeof *mask);
    masks->len += n_words;
}

void mask_fill(struct machine *machine, const struct slices *slices, uint32_t state,
               uint32_t *allowed)
{
    uint32_t kept = thread_at(machine, state)->mask;

    if (kept != 0 && kept != MASK_MET_ONCE) {
        memcpy(allowed, machine->masks.at + kept, slices->n_words * sizeof *allowed);
        return;
    }

    /* Most states are met once, as those that count a string's length are. */
    uint32_t n_nodes = compute(machine, slices, state, allowed);
    if (n_nodes >= (kept == MASK_MET_ONCE ? MIN_NODES_TO_KEEP : 10 * MIN_NODES_TO_KEEP))
        keep(machine, state, allowed, slices->n_words);
    else
        thread_at(machine, state)->mask = MASK_MET_ONCE;
}

uint32_t mask_follow(struct machine *machine, const struct slices *slices, uint32_t state,
                     uint32_t token)
{
    if (token >= slices->vocabulary->n_tokens)
        return STATE_DEAD;

    uint32_t len;
    const uint8_t *bytes = slices_bytes(slices, token, &len);
    uint32_t next = len > 0 ? state : STATE_DEAD;

    for (uint32_t i = 0; i < len && next != STATE_DEAD; i++)
        next = machine_step(machine, next, bytes[i]);
    return machine_unite(machine, next, machine_step_token(machine, state, token));
}
