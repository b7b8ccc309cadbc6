#include "grammar/json/scalars.h"

#include "grammar/json/formats.h"
#include "grammar/json/numbers.h"
#include "grammar/regular/regex.h"

static uint32_t texts_of(struct schema *schema, uint32_t term, enum type type);

static uint32_t texts_of_list(struct schema *schema, uint32_t term, enum type type)
{
    struct exprs *exprs = schema->exprs;
    id_vector operands = term_operands(schema, term);

    for (uint32_t i = 0; i < operands.len; i++)
        operands.at[i] = texts_of(schema, operands.at[i], type);
    return term_is_negated(term) ? expr_any_of(exprs, &operands) : expr_all_of(exprs, &operands);
}

static uint32_t mismatches(struct exprs *exprs, const json_t *pattern)
{
    uint32_t matches = EXPR_ALL;

    regex_parse(exprs, json_string_value(pattern), json_string_length(pattern),
                REGEX_SEARCH | REGEX_WIDE, &matches);
    return expr_not(exprs, matches);
}

static uint32_t texts_of_comparison(struct exprs *exprs, enum term_kind kind, bool holds,
                                    const json_t *number)
{
    if (kind != TERM_EQUAL)
        return (kind == TERM_AT_LEAST) == holds ? numbers_above(exprs, number, holds)
                                                : numbers_below(exprs, number, holds);
    if (holds)
        return numbers_equal(exprs, number);

    uint32_t below = numbers_below(exprs, number, false);
    return expr_or(exprs, below, numbers_above(exprs, number, false));
}

static uint32_t find_texts(struct schema *schema, uint32_t id, enum type type)
{
    struct exprs *exprs = schema->exprs;
    const struct term term = *term_at(schema, id);
    bool holds = !term_is_negated(id);

    switch (term.kind) {
    case TERM_BOTH:
        return texts_of_list(schema, id, type);
    case TERM_HEDGED:
    case TERM_RIVAL:
        return texts_of(schema, term.a ^ !holds, type);
    case TERM_STRINGS:
        return holds ? term.a : expr_not(exprs, term.a);
    case TERM_PATTERN:
        return holds ? term.b : mismatches(exprs, place_at(&schema->places, term.a)->json);
    case TERM_FORMAT:
        return holds ? format_strings(exprs, term.a) : format_misfits(exprs, term.a);
    case TERM_WHOLE:
        return holds ? numbers_whole(exprs) : numbers_fractional(exprs);
    case TERM_MULTIPLE:
        return numbers_multiple(exprs, term.a, term.b, holds);
    default:
        return texts_of_comparison(exprs, term.kind, holds,
                                   place_at(&schema->places, term.a)->json);
    }
}

static uint32_t texts_of(struct schema *schema, uint32_t term, enum type type)
{
    if (term_sure(schema, term) & type)
        return EXPR_ALL;
    if (!(term_may(schema, term) & type))
        return EXPR_NONE;

    struct memo *memo = schema_memo(schema, ASK_TEXTS, term, type);
    if (!memo->is_known) {
        work_descend(schema->work);
        uint32_t texts = find_texts(schema, term, type);
        work_ascend(schema->work);

        memo = schema_memo(schema, ASK_TEXTS, term, type);
        memo->value = texts;
        memo->is_known = true;
    }
    return memo->value;
}

uint32_t scalars_strings(struct schema *schema, uint32_t term)
{
    return texts_of(schema, term, TYPE_STRING);
}

uint32_t scalars_numbers(struct schema *schema, uint32_t term)
{
    uint32_t texts = texts_of(schema, term, TYPE_NUMBER);

    return texts == EXPR_ALL ? schema->any_number : texts;
}
