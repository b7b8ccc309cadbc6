#include "grammar/match/slices.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_TOKEN_BYTES = 1024 };

/* None has a character that JSON escapes, and the last holds all the others. It leaves out the
 * line ends that a pattern's dot does. */
const struct alphabet slice_alphabets[N_REACHES] = {
    {0, 1, {{'0', '9'}}},
    {1, 1, {{'a', 'z'}}},
    {2, 2, {{'A', 'Z'}, {'a', 'z'}}},
    {3, 3, {{' ', ' '}, {'A', 'Z'}, {'a', 'z'}}},
    {4, 3, {{' ', '!'}, {'#', '['}, {']', '~'}}},
    {5, 5, {{' ', '!'}, {'#', '['}, {']', 0x2027}, {0x202A, 0xD7FF}, {0xE000, LAST_CODE_POINT}}},
};

const uint8_t *slices_bytes(const struct slices *slices, uint32_t token, uint32_t *len)
{
    const struct tenon_vocabulary *vocabulary = slices->vocabulary;

    *len = vocabulary->offsets[token + 1] - vocabulary->offsets[token];
    if (*len > MAX_TOKEN_BYTES || vocabulary->flags[token] & TENON_TOKEN_END)
        *len = 0;
    return (const uint8_t *)vocabulary->bytes + vocabulary->offsets[token];
}

/* A character that is cut short counts as one that it could become. Gives -1 if there is none. */
static int32_t next_character(const struct spelled_token *token, uint32_t *at)
{
    static const uint8_t fillers[] = {0x80, 0xBF};
    uint32_t len = lesser(token->len - *at, 4);
    int32_t code_point;

    for (size_t i = 0; i < COUNT(fillers); i++) {
        uint8_t padded[4];

        memset(padded, fillers[i], sizeof padded);
        memcpy(padded, token->bytes + *at, len);

        ssize_t n = utf8proc_iterate(padded, sizeof padded, &code_point);
        if (n > 0) {
            *at += n;
            return code_point;
        }
    }
    return -1;
}

static unsigned alphabets_with(uint32_t code_point)
{
    unsigned set = 0;

    for (uint32_t i = 0; i < N_REACHES; i++) {
        for (uint32_t r = 0; r < slice_alphabets[i].n_ranges; r++) {
            struct range range = slice_alphabets[i].ranges[r];

            set |= (unsigned)(code_point >= range.first && code_point <= range.last) << i;
        }
    }
    return set;
}

static void classify(struct spelled_token *token)
{
    unsigned alphabets = ~0U;
    uint32_t n = 0;

    for (uint32_t at = 0; at < token->len && alphabets; n++)
        alphabets &= alphabets_with((uint32_t)next_character(token, &at));

    token->slice = alphabets && n <= MAX_REACH ? __builtin_ctz(alphabets) : N_REACHES;
    token->n_characters = lesser(n, MAX_REACH);
}

static int compare_tokens(const void *left, const void *right)
{
    const struct spelled_token *a = left;
    const struct spelled_token *b = right;

    if (a->slice != b->slice)
        return a->slice - b->slice;

    int order = memcmp(a->bytes, b->bytes, lesser(a->len, b->len));
    if (order != 0 || a->len != b->len)
        return order != 0 ? order : (int)a->len - (int)b->len;

    /* Of twins, the earlier is a fallback for a lone byte, which a tokenizer would not use. */
    return a->id < b->id ? 1 : -1;
}

struct builder {
    struct work work;
    struct slices *slices;
};

/* Fills in a node from the sorted tokens that share its `depth` bytes. */
static void build_node(struct builder *builder, uint32_t index, uint32_t from, uint32_t to,
                       uint32_t depth)
{
    struct slices *slices = builder->slices;
    const struct spelled_token *tokens = slices->sorted.at;
    struct trie_node node = slices->trie.at[index];

    for (uint32_t i = from; i < to; i++)
        node.longest = greater(node.longest, tokens[i].n_characters);

    for (; from < to && tokens[from].len == depth; from++) {
        if (node.token == TENON_NO_TOKEN)
            node.token = tokens[from].id;
        else
            PUSH(&builder->work, slices->twins, {tokens[from].id, node.token});
    }

    node.children = slices->trie.len;
    for (uint32_t i = from; i < to; i++) {
        if (i == from || tokens[i].bytes[depth] != tokens[i - 1].bytes[depth])
            PUSH(&builder->work, slices->trie,
                 {.byte = tokens[i].bytes[depth], .token = TENON_NO_TOKEN});
    }
    node.n_children = slices->trie.len - node.children;
    slices->trie.at[index] = node;

    for (uint32_t child = node.children; from < to; child++) {
        uint32_t end = from + 1;

        while (end < to && tokens[end].bytes[depth] == tokens[from].bytes[depth])
            end++;
        build_node(builder, child, from, end, depth + 1);
        from = end;
    }
}

static void build(void *context)
{
    struct builder *builder = context;
    struct slices *slices = builder->slices;
    size_t mask_bytes = sizeof *slices->masks * N_REACHES * MAX_REACH * slices->n_words;

    slices->masks = memset(work_resize(&builder->work, NULL, mask_bytes), 0, mask_bytes);

    for (uint32_t id = 0; id < slices->vocabulary->n_tokens; id++) {
        struct spelled_token token = {.id = id};

        token.bytes = slices_bytes(slices, id, &token.len);
        if (token.len == 0)
            continue;

        classify(&token);
        for (uint32_t n = token.n_characters; token.slice < N_REACHES && n <= MAX_REACH; n++)
            mask_allow(slices_mask(slices, token.slice, n), id);
        PUSH(&builder->work, slices->sorted, token);
    }
    if (slices->sorted.len > 1)
        qsort(slices->sorted.at, slices->sorted.len, sizeof *slices->sorted.at, compare_tokens);

    for (uint32_t slice = 0; slice < N_SLICES; slice++)
        PUSH(&builder->work, slices->trie, {.token = TENON_NO_TOKEN});

    for (uint32_t slice = 0, to = 0; slice < N_SLICES; slice++) {
        uint32_t from = to;

        while (to < slices->sorted.len && slices->sorted.at[to].slice == slice)
            to++;
        build_node(builder, slice, from, to, 0);
    }
}

int32_t slices_init(struct slices *slices, const struct tenon_vocabulary *vocabulary,
                    struct tenon_error *err)
{
    struct builder builder = {.slices = slices};

    *slices = (struct slices){
        .vocabulary = vocabulary,
        .n_words = TENON_MASK_WORDS(vocabulary->n_tokens),
    };
    int32_t status = work_run(&builder.work, INT64_MAX, build, &builder, err);

    free(slices->sorted.at);
    memset(&slices->sorted, 0, sizeof slices->sorted);
    return status;
}

void slices_clear(struct slices *slices)
{
    free(slices->trie.at);
    free(slices->twins.at);
    free(slices->masks);
}

uint32_t slices_find(const struct slices *slices, const uint8_t *bytes, uint32_t len)
{
    struct spelled_token token = {.bytes = bytes, .len = len};

    classify(&token);
    const struct trie_node *node = &slices->trie.at[token.slice];

    for (uint32_t i = 0; i < len; i++) {
        const struct trie_node *child = slices->trie.at + node->children;
        const struct trie_node *end = child + node->n_children;

        while (child < end && child->byte < bytes[i])
            child++;
        if (child == end || child->byte != bytes[i])
            return TENON_NO_TOKEN;
        node = child;
    }
    return node->token;
}
