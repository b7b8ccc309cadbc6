#include "grammar/syntax.h"

#define BEING_RANKED UINT32_MAX

static uint32_t make(struct syntax *syntax, enum node_kind kind, uint32_t a, uint32_t b, uint32_t c)
{
    return table_intern(syntax->work, &syntax->nodes, kind, a, b, c);
}

void syntax_init(struct syntax *syntax, struct exprs *exprs)
{
    *syntax = (struct syntax){.work = exprs->work, .exprs = exprs, .nodes = TABLE_OF(struct node)};

    make(syntax, NODE_TEXT, EXPR_NONE, SPELLING_RAW, 0);
    make(syntax, NODE_TEXT, EXPR_EMPTY, SPELLING_RAW, 0);
}

void syntax_clear(struct syntax *syntax)
{
    table_clear(&syntax->nodes);
}

uint32_t node_text(struct syntax *syntax, uint32_t expr, enum spelling spelling)
{
    return expr_is_live(syntax->exprs, expr) ? make(syntax, NODE_TEXT, expr, spelling, 0)
                                             : NODE_NONE;
}

uint32_t node_token(struct syntax *syntax, uint32_t token)
{
    return make(syntax, NODE_TOKEN, token, 0, 0);
}

/* Such nodes fuse into one expression, which is cheaper to follow than a stack. */
static bool is_raw(const struct syntax *syntax, uint32_t id)
{
    const struct node *node = node_at(syntax, id);

    return node->kind == NODE_TEXT && node->b == SPELLING_RAW &&
           expr_at(syntax->exprs, node->a)->is_exact;
}

uint32_t node_sequence(struct syntax *syntax, uint32_t a, uint32_t b)
{
    if (a == NODE_NONE || b == NODE_NONE)
        return NODE_NONE;
    if (a == NODE_EMPTY || b == NODE_EMPTY)
        return a == NODE_EMPTY ? b : a;
    if (!is_raw(syntax, a) || !is_raw(syntax, b))
        return make(syntax, NODE_SEQUENCE, a, b, 0);

    uint32_t expr = expr_concat(syntax->exprs, node_at(syntax, a)->a, node_at(syntax, b)->a);
    return node_text(syntax, expr, SPELLING_RAW);
}

uint32_t node_choice(struct syntax *syntax, uint32_t a, uint32_t b)
{
    if (a == NODE_NONE || b == NODE_NONE || a == b)
        return a == NODE_NONE ? b : a;
    return make(syntax, NODE_CHOICE, a, b, 0);
}

uint32_t node_repeat(struct syntax *syntax, uint32_t a, uint32_t min, uint32_t max)
{
    if (min > max || (a == NODE_NONE && min > 0))
        return NODE_NONE;
    if (max == 0 || a == NODE_NONE)
        return NODE_EMPTY;
    if (!is_raw(syntax, a))
        return make(syntax, NODE_REPEAT, a, min, max);

    return node_text(syntax, expr_repeat(syntax->exprs, node_at(syntax, a)->a, min, max),
                     SPELLING_RAW);
}

uint32_t node_all_of(struct syntax *syntax, const id_vector *parts)
{
    uint32_t rest = NODE_EMPTY;

    for (uint32_t i = parts->len; i-- > 0;)
        rest = node_sequence(syntax, parts->at[i], rest);
    return rest;
}

uint32_t node_any_of(struct syntax *syntax, const id_vector *options)
{
    id_vector texts = {0};
    uint32_t others = NODE_NONE;

    for (uint32_t i = 0; i < options->len; i++) {
        if (is_raw(syntax, options->at[i]))
            PUSH_SCRAP(syntax->work, texts, node_at(syntax, options->at[i])->a);
        else
            others = node_choice(syntax, options->at[i], others);
    }

    uint32_t text = node_text(syntax, expr_any_of(syntax->exprs, &texts), SPELLING_RAW);
    return node_choice(syntax, text, others);
}

uint32_t node_rule(struct syntax *syntax)
{
    return make(syntax, NODE_RULE, syntax->nodes.len, 0, 0);
}

void node_define(struct syntax *syntax, uint32_t rule, uint32_t body)
{
    node_at(syntax, rule)->body = body;
}

/* Gives the number of its children. */
static uint32_t children_of(const struct node *node, uint32_t children[2])
{
    children[0] = node->kind == NODE_RULE ? node->body : node->a;
    children[1] = node->b;

    if (node->kind == NODE_TEXT || node->kind == NODE_TOKEN)
        return 0;
    return node->kind == NODE_SEQUENCE || node->kind == NODE_CHOICE ? 2 : 1;
}

/* True if more is now known of the node. */
static bool update(const struct syntax *syntax, struct node *node)
{
    uint32_t children[2];
    uint32_t n = children_of(node, children);
    const struct node *a = node_at(syntax, n > 0 ? children[0] : NODE_NONE);
    const struct node *b = n > 1 ? node_at(syntax, children[1]) : a;
    int before = node->is_live + node->is_nullable;

    if (node->kind == NODE_TEXT) {
        node->is_live = node->a != EXPR_NONE;
        node->is_nullable = node->b == SPELLING_RAW && expr_at(syntax->exprs, node->a)->is_nullable;
    } else if (node->kind == NODE_TOKEN) {
        node->is_live = true;
    } else if (node->kind == NODE_REPEAT && node->b == 0) {
        node->is_live = node->is_nullable = true;
    } else if (node->kind == NODE_CHOICE) {
        node->is_live = a->is_live || b->is_live;
        node->is_nullable = a->is_nullable || b->is_nullable;
    } else {
        node->is_live = a->is_live && b->is_live;
        node->is_nullable = a->is_nullable && b->is_nullable;
    }
    return node->is_live + node->is_nullable > before;
}

/* Passes what is known from children to parents, until nothing changes. */
static void find_live_nodes(struct syntax *syntax)
{
    uint32_t n_nodes = syntax->nodes.len;
    id_vector changed = {0};

    /* A use is 2 x parent + which child. Node 0 has no children, so 0 ends a list. */
    uint32_t *first_use = work_scrap(syntax->work, n_nodes * sizeof *first_use);
    uint32_t *next_use = work_scrap(syntax->work, n_nodes * sizeof *next_use * 2);

    for (uint32_t id = 0; id < n_nodes; id++) {
        uint32_t children[2];

        for (uint32_t i = children_of(node_at(syntax, id), children); i-- > 0;) {
            next_use[2 * id + i] = first_use[children[i]];
            first_use[children[i]] = 2 * id + i;
        }
        if (update(syntax, node_at(syntax, id)))
            PUSH_SCRAP(syntax->work, changed, id);
    }

    while (changed.len > 0) {
        for (uint32_t use = first_use[changed.at[--changed.len]]; use; use = next_use[use]) {
            if (update(syntax, node_at(syntax, use / 2)))
                PUSH_SCRAP(syntax->work, changed, use / 2);
        }
    }
}

/* Ranks the node, or else gives a child that has to be ranked first. */
static uint32_t try_ranking(struct syntax *syntax, struct node *node)
{
    uint32_t children[2];
    uint32_t n = children_of(node, children);
    uint32_t rank = 1;

    if (node->kind == NODE_SEQUENCE && !node_at(syntax, node->a)->is_nullable)
        n = 1;

    for (uint32_t i = 0; i < n; i++) {
        const struct node *child = node_at(syntax, children[i]);

        if (child->rank == BEING_RANKED)
            work_fail(syntax->work, TENON_EUNSUPPORTED,
                      "left recursion is supported only where a rule begins with its own name");
        if (child->is_live && child->rank == 0)
            return children[i];
        rank = greater(rank, child->rank + 1);
    }

    node->rank = rank;
    return NODE_NONE;
}

static void rank_nodes(struct syntax *syntax)
{
    id_vector path = {0};

    for (uint32_t id = 0; id < syntax->nodes.len; id++) {
        if (node_at(syntax, id)->is_live && node_at(syntax, id)->rank == 0)
            PUSH_SCRAP(syntax->work, path, id);

        while (path.len > 0) {
            struct node *node = node_at(syntax, path.at[path.len - 1]);

            node->rank = BEING_RANKED;
            uint32_t child = try_ranking(syntax, node);

            if (child == NODE_NONE)
                path.len--;
            else
                PUSH_SCRAP(syntax->work, path, child);
        }
    }
}

void syntax_finish(struct syntax *syntax, uint32_t root)
{
    find_live_nodes(syntax);
    if (!node_at(syntax, root)->is_live)
        work_fail(syntax->work, TENON_EINVAL, "no text can satisfy it");

    rank_nodes(syntax);
    syntax->root = root;
}
