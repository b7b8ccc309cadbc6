/* derive.c: an expression's edges, and the searches that follow them. */
#include "grammar/regular/expr.h"

enum { MAX_REACH_STATES = 600 };

/* Adds to the edges that begin at index `start`. */
static void add_edge(struct exprs *pool, uint32_t start, uint32_t last, uint32_t next)
{
    work_spend(pool->work, 1);
    if (pool->edges.len > start && pool->edges.at[pool->edges.len - 1].next == next)
        pool->edges.at[pool->edges.len - 1].last = last;
    else
        PUSH(pool->work, pool->edges, {last, next});
}

static uint32_t derive_set(struct exprs *pool, uint32_t id)
{
    uint32_t start = pool->edges.len;
    uint32_t covered = 0;

    for (; expr_at(pool, id)->kind == KIND_SET; id = expr_at(pool, id)->c) {
        const struct expr *set = expr_at(pool, id);

        if (set->a > covered)
            add_edge(pool, start, set->a - 1, EXPR_NONE);
        add_edge(pool, start, set->b, EXPR_EMPTY);
        covered = set->b + 1;
    }

    if (covered <= LAST_CODE_POINT)
        add_edge(pool, start, LAST_CODE_POINT, EXPR_NONE);
    return start;
}

/* The syntax of a number is left to whatever this is intersected with. */
static uint32_t derive_multiple(struct exprs *pool, uint32_t id)
{
    const struct expr from = *expr_at(pool, id);
    uint32_t start = pool->edges.len;

    add_edge(pool, start, '-' - 1, EXPR_NONE);
    add_edge(pool, start, '-', id);
    add_edge(pool, start, '.', expr_multiple(pool, from.a, from.b, from.c | PAST_POINT));
    add_edge(pool, start, '0' - 1, EXPR_NONE);

    for (uint32_t digit = 0; digit <= 9; digit++) {
        uint32_t next = digit == 0 ? id : EXPR_NONE;

        if (from.c != PAST_POINT) {
            next = expr_multiple(pool, from.a, (from.b * 10 + digit) % from.a,
                                 from.c & PAST_POINT ? from.c - 1 : from.c);
        }
        add_edge(pool, start, '0' + digit, next);
    }

    add_edge(pool, start, LAST_CODE_POINT, EXPR_NONE);
    return start;
}

/* Pops the derivatives of its operands, down to `base`, and gives its own. */
static uint32_t combine(struct exprs *pool, const struct expr *from, uint32_t base)
{
    uint32_t first = pool->stack.at[base];

    switch (from->kind) {
    case KIND_CONCAT:
        pool->stack.at[base] = expr_concat(pool, first, from->b);
        return expr_join(pool, KIND_OR, base);
    case KIND_REPEAT:
        pool->stack.len = base;
        if (first == EXPR_NONE)
            return EXPR_NONE;
        return expr_concat(
            pool, first,
            expr_repeat(pool, from->a, bound_after(from->b, 1), bound_after(from->c, 1)));
    case KIND_NOT:
        pool->stack.len = base;
        return expr_not(pool, first);
    default:
        return expr_join(pool, from->kind, base);
    }
}

/* Sweeps the edges of all operands together, with a cursor for each on the stack. */
static uint32_t derive_compound(struct exprs *pool, uint32_t id)
{
    const struct expr from = *expr_at(pool, id);
    uint32_t base = pool->stack.len;

    if (from.kind == KIND_OR || from.kind == KIND_AND)
        expr_push_members(pool, from.kind, id);
    else
        PUSH(pool->work, pool->stack, from.a);
    if (from.kind == KIND_CONCAT && expr_at(pool, from.a)->is_nullable)
        PUSH(pool->work, pool->stack, from.b);

    uint32_t top = pool->stack.len;
    for (uint32_t i = base; i < top; i++) {
        uint32_t cursor = expr_edges(pool, pool->stack.at[i]);

        pool->stack.at[i] = cursor;
    }

    uint32_t start = pool->edges.len;
    for (uint32_t last = 0; last < LAST_CODE_POINT;) {
        work_spend(pool->work, 1 + (top - base) / 4);

        last = LAST_CODE_POINT;
        for (uint32_t i = base; i < top; i++)
            last = lesser(last, pool->edges.at[pool->stack.at[i]].last);

        for (uint32_t i = base; i < top; i++) {
            struct edge edge = pool->edges.at[pool->stack.at[i]];

            PUSH(pool->work, pool->stack, edge.next);
            pool->stack.at[i] += edge.last == last;
        }
        add_edge(pool, start, last, combine(pool, &from, top));
    }

    pool->stack.len = base;
    return start;
}

uint32_t expr_edges(struct exprs *pool, uint32_t id)
{
    if (expr_at(pool, id)->edges == 0) {
        uint32_t kind = expr_at(pool, id)->kind;

        work_descend(pool->work);
        uint32_t start = kind <= KIND_SET        ? derive_set(pool, id)
                         : kind == KIND_MULTIPLE ? derive_multiple(pool, id)
                                                 : derive_compound(pool, id);
        work_ascend(pool->work);

        expr_at(pool, id)->edges = start + 1;
    }
    return expr_at(pool, id)->edges - 1;
}

static bool holds_a_character(uint32_t first, uint32_t last)
{
    return first < FIRST_SURROGATE || last > LAST_SURROGATE;
}

/* Queues what follows `id`. True, instead, as soon as one of those is known to be live. */
static bool search_from(struct exprs *pool, uint32_t id, uint32_t mark, uint32_t distance)
{
    uint32_t first = 0;

    for (uint32_t i = expr_edges(pool, id); first <= LAST_CODE_POINT; i++) {
        struct edge edge = pool->edges.at[i];
        struct expr *next = expr_at(pool, edge.next);
        bool is_usable = holds_a_character(first, edge.last);

        work_spend(pool->work, 1);
        first = edge.last + 1;
        if (!is_usable || next->life == LIFE_DEAD || next->search_mark == mark)
            continue;
        if (next->life == LIFE_LIVE)
            return true;

        next->search_mark = mark;
        next->search_parent = id;
        PUSH(pool->work, pool->visited, edge.next);
        heap_push(pool->work, &pool->queue, distance + 2 * lesser(next->min_len, 1U << 28),
                  edge.next);
    }
    return false;
}

/* Looks first where a text might end soonest. Each try weighs a little against those after it, or
 * a loop under a large count would be followed to the end of the count. */
static void search(struct exprs *pool, uint32_t start)
{
    uint32_t mark = ++pool->mark;

    pool->queue.len = pool->visited.len = 0;
    expr_at(pool, start)->search_mark = mark;
    expr_at(pool, start)->search_parent = EXPR_NONE;
    PUSH(pool->work, pool->visited, start);
    heap_push(pool->work, &pool->queue, 0, start);

    for (uint32_t n_tried = 0; pool->queue.len > 0; n_tried++) {
        uint32_t id = heap_pop(&pool->queue);

        if (search_from(pool, id, mark, n_tried)) {
            for (; id != EXPR_NONE; id = expr_at(pool, id)->search_parent)
                expr_at(pool, id)->life = LIFE_LIVE;
            return;
        }
    }

    for (uint32_t i = 0; i < pool->visited.len; i++)
        expr_at(pool, pool->visited.at[i])->life = LIFE_DEAD;
}

static bool excludes_finitely_many(const struct exprs *pool, const struct expr *expr)
{
    return expr->kind == KIND_NOT && expr_at(pool, expr->a)->max_len != UNBOUNDED;
}

bool expr_is_live(struct exprs *pool, uint32_t id)
{
    if (expr_at(pool, id)->life == LIFE_UNKNOWN) {
        if (excludes_finitely_many(pool, expr_at(pool, id)))
            return true;
        search(pool, id);
    }
    return expr_at(pool, id)->life == LIFE_LIVE;
}

static uint32_t edge_of(struct exprs *pool, uint32_t id, uint32_t code_point)
{
    uint32_t start = expr_edges(pool, id);
    uint32_t i = start;

    while (pool->edges.at[i].last < code_point)
        i++;
    work_spend(pool->work, (i - start) / 32);
    return i;
}

uint32_t expr_step(struct exprs *pool, uint32_t id, uint32_t code_point)
{
    uint32_t i = edge_of(pool, id, code_point);
    uint32_t next = pool->edges.at[i].next;

    return expr_is_live(pool, next) ? next : EXPR_NONE;
}

bool expr_can_begin(struct exprs *pool, uint32_t id, uint32_t first, uint32_t last)
{
    last = lesser(last, LAST_CODE_POINT);
    if (first > last)
        return false;

    for (uint32_t i = edge_of(pool, id, first); first <= last; i++) {
        struct edge edge = pool->edges.at[i];

        if (holds_a_character(first, lesser(last, edge.last)) && expr_is_live(pool, edge.next))
            return true;
        first = edge.last + 1;
    }
    return false;
}

bool expr_holds(struct exprs *pool, uint32_t id, uint32_t literal)
{
    while (literal != EXPR_EMPTY && id != EXPR_NONE && id != EXPR_ALL) {
        const struct expr *text = expr_at(pool, literal);
        bool is_last = text->kind != KIND_CONCAT;
        uint32_t code_point = is_last ? text->a : expr_at(pool, text->a)->a;

        literal = is_last ? EXPR_EMPTY : text->b;
        uint32_t i = edge_of(pool, id, code_point);

        work_spend(pool->work, 1);
        id = pool->edges.at[i].next;
    }
    return expr_at(pool, id)->is_nullable;
}

/* Adds what follows `id` to the frontier. False if some character of the alphabet cannot follow. */
static bool spread(struct exprs *pool, uint32_t id, const struct alphabet *alphabet, uint32_t mark)
{
    uint32_t i = expr_edges(pool, id);

    for (uint32_t r = 0; r < alphabet->n_ranges; r++) {
        for (;; i++) {
            struct edge edge = pool->edges.at[i];

            if (edge.last < alphabet->ranges[r].first)
                continue;
            if (!expr_is_live(pool, edge.next))
                return false;

            work_spend(pool->work, 1);
            if (expr_at(pool, edge.next)->reach_mark != mark) {
                expr_at(pool, edge.next)->reach_mark = mark;
                PUSH(pool->work, pool->frontier, edge.next);
            }
            if (edge.last >= alphabet->ranges[r].last)
                break;
        }
    }
    return true;
}

static bool reaches_far(const struct exprs *pool, uint32_t id, const struct alphabet *alphabet)
{
    const struct expr *expr = expr_at(pool, id);

    return expr->reaches[alphabet->index] > MAX_REACH || excludes_finitely_many(pool, expr);
}

/* The distance to the nearest state that lacks a character, breadth first. */
static uint32_t find_reach(struct exprs *pool, uint32_t id, const struct alphabet *alphabet)
{
    const struct expr *expr = expr_at(pool, id);
    uint32_t mark = ++pool->mark;
    uint32_t at = 0;

    if (expr->kind == KIND_REPEAT && expr->a == EXPR_ANY)
        return lesser(expr->c, MAX_REACH);

    pool->frontier.len = 0;
    expr_at(pool, id)->reach_mark = mark;
    PUSH(pool->work, pool->frontier, id);

    for (uint32_t distance = 0; distance < MAX_REACH; distance++) {
        for (uint32_t end = pool->frontier.len; at < end; at++) {
            id = pool->frontier.at[at];
            if (reaches_far(pool, id, alphabet))
                continue;
            if (at > MAX_REACH_STATES || !spread(pool, id, alphabet, mark))
                return distance;
        }
    }
    return MAX_REACH;
}

uint32_t expr_reach(struct exprs *pool, uint32_t id, const struct alphabet *alphabet)
{
    if (expr_at(pool, id)->reaches[alphabet->index] == 0) {
        uint32_t reach = find_reach(pool, id, alphabet);

        expr_at(pool, id)->reaches[alphabet->index] = reach + 1;
    }
    return expr_at(pool, id)->reaches[alphabet->index] - 1;
}
