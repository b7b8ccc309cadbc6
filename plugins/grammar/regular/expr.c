/* expr.c: makes expressions, in a form so regular that each has finitely many derivatives. */
#include "grammar/regular/expr.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static uint32_t clamp(uint64_t length)
{
    return length < UNBOUNDED ? (uint32_t)length : UNBOUNDED;
}

/* Whether it says nothing but a length. */
static bool is_span(const struct expr *expr)
{
    return expr->kind == KIND_REPEAT && expr->a == EXPR_ANY;
}

static bool divides(const struct expr *multiple)
{
    uint64_t remainder = multiple->b;

    for (uint32_t i = 0; i < (multiple->c & ~PAST_POINT); i++)
        remainder = remainder * 10 % multiple->a;
    return remainder == 0;
}

static void measure_pair(struct expr *expr, const struct expr *a, const struct expr *b)
{
    if (expr->kind == KIND_CONCAT) {
        expr->min_len = clamp((uint64_t)a->min_len + b->min_len);
        expr->max_len = clamp((uint64_t)a->max_len + b->max_len);
        expr->is_exact = a->is_exact && b->is_exact;
    } else if (expr->kind == KIND_OR) {
        expr->min_len = lesser(a->min_len, b->min_len);
        expr->max_len = greater(a->max_len, b->max_len);
        expr->is_exact = (a->is_exact && a->min_len == expr->min_len) ||
                         (b->is_exact && b->min_len == expr->min_len);
    } else {
        expr->min_len = greater(a->min_len, b->min_len);
        expr->max_len = lesser(a->max_len, b->max_len);
        expr->is_exact =
            is_span(a) && b->is_exact && b->min_len >= a->min_len && b->min_len <= a->max_len;
    }
}

static void measure(const struct exprs *pool, struct expr *expr)
{
    switch (expr->kind) {
    case KIND_NONE:
        expr->min_len = UNBOUNDED;
        expr->life = LIFE_DEAD;
        break;
    case KIND_EMPTY:
        break;
    case KIND_SET:
        expr->min_len = expr->max_len = 1;
        expr->is_exact = true;
        break;
    case KIND_REPEAT:
        expr->min_len = clamp((uint64_t)expr_at(pool, expr->a)->min_len * expr->b);
        expr->max_len = clamp((uint64_t)expr_at(pool, expr->a)->max_len * expr->c);
        expr->is_exact = expr_at(pool, expr->a)->is_exact;
        break;
    case KIND_NOT:
        expr->min_len = expr_at(pool, expr->a)->is_nullable;
        expr->max_len = UNBOUNDED;
        break;
    case KIND_MULTIPLE:
        expr->min_len = !divides(expr);
        expr->max_len = UNBOUNDED;
        break;
    default:
        measure_pair(expr, expr_at(pool, expr->a), expr_at(pool, expr->b));
    }

    expr->is_nullable = expr->min_len == 0;
    expr->is_exact |= expr->is_nullable;
    if (expr->is_exact)
        expr->life = LIFE_LIVE;
}

static uint32_t make(struct exprs *pool, enum expr_kind kind, uint32_t a, uint32_t b, uint32_t c)
{
    uint32_t n_before = pool->table.len;
    uint32_t id = table_intern(pool->work, &pool->table, kind, a, b, c);

    if (id == n_before)
        measure(pool, expr_at(pool, id));
    return id;
}

void exprs_init(struct exprs *pool, struct work *work)
{
    *pool = (struct exprs){.work = work, .table = TABLE_OF(struct expr)};

    make(pool, KIND_NONE, 0, 0, 0);
    make(pool, KIND_EMPTY, 0, 0, 0);
    make(pool, KIND_SET, 0, LAST_CODE_POINT, EXPR_NONE);
    make(pool, KIND_REPEAT, EXPR_ANY, 0, UNBOUNDED);
}

void exprs_clear(struct exprs *pool)
{
    table_clear(&pool->table);
    free(pool->edges.at);
    free(pool->stack.at);
    free(pool->visited.at);
    free(pool->frontier.at);
    free(pool->queue.at);
}

void exprs_forget(struct exprs *pool, uint32_t n)
{
    table_truncate(&pool->table, n);
    pool->edges.len = 0;
    pool->mark = 0;

    for (uint32_t id = 0; id < n; id++) {
        struct expr *expr = expr_at(pool, id);

        expr->edges = expr->search_mark = expr->reach_mark = 0;
    }
}

uint32_t expr_set(struct exprs *pool, const struct range *sorted, uint32_t n_ranges)
{
    uint32_t set = EXPR_NONE;

    for (uint32_t i = n_ranges; i-- > 0;) {
        if (sorted[i].first < FIRST_SURROGATE || sorted[i].last > LAST_SURROGATE)
            set = make(pool, KIND_SET, sorted[i].first, sorted[i].last, set);
    }
    return set;
}

uint32_t expr_range(struct exprs *pool, uint32_t first, uint32_t last)
{
    return expr_set(pool, &(struct range){first, last}, first <= last);
}

uint32_t expr_literal(struct exprs *pool, const char *utf8, size_t len)
{
    const uint8_t *bytes = (const uint8_t *)utf8;
    uint32_t rest = EXPR_EMPTY;

    while (len > 0) {
        size_t start = len - 1;
        int32_t c = bytes[start];

        while (start > 0 && (bytes[start] & 0xC0) == 0x80)
            start--;
        if (c >= 0x80 && utf8proc_iterate(bytes + start, len - start, &c) != (ssize_t)(len - start))
            return EXPR_NONE;

        rest = expr_concat(pool, make(pool, KIND_SET, c, c, EXPR_NONE), rest);
        len = start;
    }
    return rest;
}

uint32_t expr_text(struct exprs *pool, const char *utf8)
{
    return expr_literal(pool, utf8, strlen(utf8));
}

uint32_t expr_concat(struct exprs *pool, uint32_t a, uint32_t b)
{
    if (a == EXPR_NONE || b == EXPR_NONE)
        return EXPR_NONE;
    if (a == EXPR_EMPTY || (b == EXPR_ALL && expr_at(pool, a)->is_nullable))
        return b;
    return b == EXPR_EMPTY ? a : make(pool, KIND_CONCAT, a, b, 0);
}

uint32_t expr_repeat(struct exprs *pool, uint32_t a, uint32_t min, uint32_t max)
{
    if (min > max)
        return EXPR_NONE;
    if (max == 0 || a == EXPR_EMPTY)
        return EXPR_EMPTY;
    if (a == EXPR_NONE)
        return min == 0 ? EXPR_EMPTY : EXPR_NONE;
    if (min == 1 && max == 1)
        return a;
    return make(pool, KIND_REPEAT, a, expr_at(pool, a)->is_nullable ? 0 : min, max);
}

uint32_t expr_not(struct exprs *pool, uint32_t a)
{
    if (a == EXPR_NONE || a == EXPR_ALL)
        return a == EXPR_NONE ? EXPR_ALL : EXPR_NONE;
    return expr_at(pool, a)->kind == KIND_NOT ? expr_at(pool, a)->a : make(pool, KIND_NOT, a, 0, 0);
}

uint32_t expr_multiple(struct exprs *pool, uint32_t divisor, uint32_t remainder, uint32_t decimals)
{
    return make(pool, KIND_MULTIPLE, divisor, remainder, decimals);
}

void expr_push_members(struct exprs *pool, enum expr_kind kind, uint32_t id)
{
    for (; expr_at(pool, id)->kind == kind; id = expr_at(pool, id)->b) {
        work_spend(pool->work, 1);
        PUSH(pool->work, pool->stack, expr_at(pool, id)->a);
    }
    PUSH(pool->work, pool->stack, id);
}

static int compare_ids(const void *a, const void *b)
{
    return (*(const uint32_t *)a > *(const uint32_t *)b) -
           (*(const uint32_t *)a < *(const uint32_t *)b);
}

/* Lengths meet in one span, at the head of the list, and only if they still say something. */
static uint32_t within_span(struct exprs *pool, uint32_t id, uint32_t min, uint32_t max)
{
    const struct expr *expr = expr_at(pool, id);

    if (id == EXPR_ALL)
        return expr_repeat(pool, EXPR_ANY, min, max);
    if (greater(min, expr->min_len) > lesser(max, expr->max_len))
        return EXPR_NONE;
    if (min <= expr->min_len && max >= expr->max_len)
        return id;

    uint32_t span = make(pool, KIND_REPEAT, EXPR_ANY, min, max);
    return make(pool, KIND_AND, span, id, 0);
}

static uint32_t chain(struct exprs *pool, enum expr_kind kind, uint32_t *members, uint32_t n)
{
    uint32_t neutral = kind == KIND_OR ? EXPR_NONE : EXPR_ALL;
    uint32_t list = neutral;
    uint32_t min = 0;
    uint32_t max = UNBOUNDED;

    if (n > 1)
        qsort(members, n, sizeof *members, compare_ids);

    for (uint32_t i = 0; i < n; i++) {
        const struct expr *member = expr_at(pool, members[i]);

        if (kind == KIND_AND && is_span(member)) {
            min = greater(min, member->b);
            max = lesser(max, member->c);
        } else if (i == 0 || members[i] != members[i - 1]) {
            list = list == neutral ? members[i] : make(pool, kind, members[i], list, 0);
        }
    }

    if (kind == KIND_OR)
        return list;

    list = within_span(pool, list, min, max);
    if (list != EXPR_NONE && expr_at(pool, list)->max_len == 0)
        return expr_at(pool, list)->is_nullable ? EXPR_EMPTY : EXPR_NONE;
    return list;
}

uint32_t expr_join(struct exprs *pool, enum expr_kind kind, uint32_t base)
{
    uint32_t neutral = kind == KIND_OR ? EXPR_NONE : EXPR_ALL;
    uint32_t absorbing = kind == KIND_OR ? EXPR_ALL : EXPR_NONE;
    uint32_t top = base;

    for (uint32_t i = base; i < pool->stack.len; i++) {
        if (pool->stack.at[i] == absorbing) {
            pool->stack.len = base;
            return absorbing;
        }
        if (pool->stack.at[i] != neutral)
            pool->stack.at[top++] = pool->stack.at[i];
    }

    uint32_t joined = top > base ? pool->stack.at[base] : neutral;
    if (top - base > 1) {
        pool->stack.len = top;
        for (uint32_t i = base; i < top; i++)
            expr_push_members(pool, kind, pool->stack.at[i]);
        joined = chain(pool, kind, pool->stack.at + top, pool->stack.len - top);
    }

    pool->stack.len = base;
    return joined;
}

static uint32_t join_pair(struct exprs *pool, enum expr_kind kind, uint32_t a, uint32_t b)
{
    PUSH(pool->work, pool->stack, a);
    PUSH(pool->work, pool->stack, b);
    return expr_join(pool, kind, pool->stack.len - 2);
}

uint32_t expr_or(struct exprs *pool, uint32_t a, uint32_t b)
{
    return join_pair(pool, KIND_OR, a, b);
}

uint32_t expr_and(struct exprs *pool, uint32_t a, uint32_t b)
{
    return join_pair(pool, KIND_AND, a, b);
}

static uint32_t join_list(struct exprs *pool, enum expr_kind kind, const id_vector *list)
{
    for (uint32_t i = 0; i < list->len; i++)
        PUSH(pool->work, pool->stack, list->at[i]);
    return expr_join(pool, kind, pool->stack.len - list->len);
}

uint32_t expr_any_of(struct exprs *pool, const id_vector *options)
{
    return join_list(pool, KIND_OR, options);
}

uint32_t expr_all_of(struct exprs *pool, const id_vector *parts)
{
    return join_list(pool, KIND_AND, parts);
}
