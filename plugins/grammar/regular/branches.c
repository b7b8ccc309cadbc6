#include "grammar/regular/branches.h"

/* What the rest of the text must be, from its start and from any later place. */
struct rest {
    uint32_t from_start;
    uint32_t from_later;
};

static struct rest before_branches(struct exprs *pool, const struct branch *branch,
                                   struct rest rest);

static struct rest before_plain(struct exprs *pool, uint32_t expr, struct rest rest)
{
    uint32_t later = expr_concat(pool, expr, rest.from_later);

    if (rest.from_start == rest.from_later || !expr_at(pool, expr)->is_nullable)
        return (struct rest){later, later};

    uint32_t some = expr_and(pool, expr, expr_repeat(pool, EXPR_ANY, 1, UNBOUNDED));
    return (struct rest){expr_or(pool, rest.from_start, expr_concat(pool, some, rest.from_later)),
                         later};
}

static struct rest both(struct exprs *pool, struct rest a, struct rest b)
{
    return (struct rest){expr_and(pool, a.from_start, b.from_start),
                         expr_and(pool, a.from_later, b.from_later)};
}

static struct rest before_group(struct exprs *pool, const struct part *group, struct rest rest)
{
    struct rest all = rest;

    for (uint32_t n = group->max; n > 0; n--) {
        all = before_branches(pool, group->branches, all);
        if (n > group->min) {
            all.from_start = expr_or(pool, all.from_start, rest.from_start);
            all.from_later = expr_or(pool, all.from_later, rest.from_later);
        }
    }
    return all;
}

/* Going from right to left, an assertion is only a condition on the rest of the text. */
static struct rest before_part(struct exprs *pool, const struct part *part, struct rest rest)
{
    struct rest ahead = {EXPR_ALL, EXPR_ALL};

    switch (part->kind) {
    case PART_PLAIN:
        return before_plain(pool, part->expr, rest);
    case PART_START:
        return (struct rest){rest.from_start, EXPR_NONE};
    case PART_END:
        return both(pool, rest, (struct rest){part->expr, part->expr});
    case PART_AHEAD:
        return both(pool, rest, before_branches(pool, part->branches, ahead));
    case PART_NOT_AHEAD:
        ahead = before_branches(pool, part->branches, ahead);
        return both(
            pool, rest,
            (struct rest){expr_not(pool, ahead.from_start), expr_not(pool, ahead.from_later)});
    default:
        return before_group(pool, part, rest);
    }
}

static struct rest before_branches(struct exprs *pool, const struct branch *branch,
                                   struct rest rest)
{
    id_vector starts = {0};
    id_vector laters = {0};

    for (; branch; branch = branch->next) {
        struct rest one = rest;

        for (const struct part *part = branch->last; part; part = part->before) {
            work_spend(pool->work, 1);
            one = before_part(pool, part, one);
        }
        PUSH_SCRAP(pool->work, starts, one.from_start);
        PUSH_SCRAP(pool->work, laters, one.from_later);
    }
    return (struct rest){expr_any_of(pool, &starts), expr_any_of(pool, &laters)};
}

bool branches_are_plain(const struct branch *branch)
{
    for (; branch; branch = branch->next) {
        for (const struct part *part = branch->last; part; part = part->before) {
            if (part->kind != PART_PLAIN)
                return false;
        }
    }
    return true;
}

uint32_t branches_expr(struct exprs *pool, const struct branch *branches, bool is_search)
{
    uint32_t after = is_search ? EXPR_ALL : EXPR_EMPTY;
    struct rest whole = before_branches(pool, branches, (struct rest){after, after});

    return is_search ? before_plain(pool, EXPR_ALL, whole).from_start : whole.from_start;
}
