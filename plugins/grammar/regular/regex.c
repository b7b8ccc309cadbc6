#include "grammar/regular/regex.h"

#include "grammar/regular/branches.h"
#include "grammar/regular/charset.h"
#include "grammar/scan.h"

#include <ctype.h>
#include <string.h>

enum { MAX_GROUP_DEPTH = 200, MAX_UNROLLED = 16, NOT_A_CHARACTER = LAST_CODE_POINT + 1 };

struct modes {
    bool is_wide;
    bool ignores_case;
    bool dot_is_any;
};

struct reader {
    struct exprs *pool;
    struct work *work;
    const char *at;
    const char *end;
    const char *problem;
    struct modes modes;
    uint32_t depth;

    bool as_python;       /* how the class in hand is being read */
    bool has_shorthand;   /* it has one that Python reads as a superset */
    bool dialects_differ; /* it has to be read both ways */
};

static uint32_t refuse(struct reader *reader, const char *problem)
{
    if (!reader->problem)
        reader->problem = problem;
    reader->at = reader->end;
    return NOT_A_CHARACTER;
}

static bool take(struct reader *reader, const char *text)
{
    return read_text(&reader->at, reader->end, text);
}

static void add_spaces(struct reader *reader, charset *set)
{
    static const struct range shared[] = {
        {9, 13},          {32, 32},         {0xA0, 0xA0},     {0x1680, 0x1680}, {0x2000, 0x200A},
        {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F}, {0x3000, 0x3000},
    };

    for (size_t i = 0; i < COUNT(shared); i++)
        charset_add(reader->work, set, shared[i].first, shared[i].last);

    if (reader->as_python) {
        charset_add(reader->work, set, 0x1C, 0x1F);
        charset_add(reader->work, set, 0x85, 0x85);
    } else {
        charset_add(reader->work, set, 0xFEFF, 0xFEFF);
    }
    reader->dialects_differ = true;
}

static void add_alphanumerics(struct reader *reader, charset *set, bool only_digits)
{
    bool is_unicode = reader->as_python && !reader->modes.is_wide;

    reader->has_shorthand = true;
    charset_add(reader->work, set, '0', '9');
    if (is_unicode)
        charset_add_category(reader->work, set, "Nd", only_digits ? 2 : 1);
    if (only_digits)
        return;

    charset_add(reader->work, set, 'A', 'Z');
    charset_add(reader->work, set, '_', '_');
    charset_add(reader->work, set, 'a', 'z');
    if (is_unicode)
        charset_add_category(reader->work, set, "L", 1);
}

static void add_property(struct reader *reader, charset *set)
{
    const char *close =
        take(reader, "{") ? memchr(reader->at, '}', reader->end - reader->at) : NULL;

    if (close && charset_add_category(reader->work, set, reader->at, close - reader->at))
        reader->at = close + 1;
    else
        refuse(reader, "\\p takes only a general category, such as \\p{L} or \\p{Nd}");
}

static void add_shorthand(struct reader *reader, charset *set, int letter)
{
    charset members = {0};

    if (tolower(letter) == 's')
        add_spaces(reader, &members);
    else if (tolower(letter) == 'p')
        add_property(reader, &members);
    else
        add_alphanumerics(reader, &members, tolower(letter) == 'd');

    if (isupper(letter)) {
        charset_invert(reader->work, &members);
        reader->dialects_differ = true;
    }
    charset_add_all(reader->work, set, &members);
}

static uint32_t read_code(struct reader *reader, int letter)
{
    uint32_t n_digits = letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    bool is_braced = take(reader, "{");

    if (is_braced) {
        for (n_digits = 1; n_digits < 6 && reader->at + n_digits < reader->end; n_digits++) {
            if (reader->at[n_digits] == '}')
                break;
        }
    }

    uint32_t code = read_hex(&reader->at, reader->end, n_digits);
    if (code > LAST_CODE_POINT || (is_braced && !take(reader, "}")))
        return refuse(reader, "an escape has bad hexadecimal digits");

    const char *after = reader->at;
    if (code >> 10 == FIRST_SURROGATE >> 10 && take(reader, "\\u")) {
        uint32_t low = read_hex(&reader->at, reader->end, 4);

        if (low >> 10 == LAST_SURROGATE >> 10)
            return 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
    }
    reader->at = after;
    return code;
}

/* Reads a character, or adds a shorthand such as \d to the set and gives NOT_A_CHARACTER. */
static uint32_t read_member(struct reader *reader, charset *set)
{
    static const char letters[] = "abtnvfr";

    if (!take(reader, "\\"))
        return read_character(&reader->at, reader->end);
    if (reader->at == reader->end)
        return refuse(reader, "it ends in a backslash");

    uint32_t c = read_character(&reader->at, reader->end);
    if (c >= 0x80 || !isalnum((int)c))
        return c;
    if (strchr(letters, (int)c))
        return '\a' + (uint32_t)(strchr(letters, (int)c) - letters);
    if (strchr("xuU", (int)c))
        return read_code(reader, (int)c);
    if (c == '0' && (reader->at == reader->end || !isdigit((uint8_t)*reader->at)))
        return 0;
    if (c == 'c' && reader->at < reader->end && isalpha((uint8_t)*reader->at))
        return *reader->at++ & 0x1F;
    if (isdigit((int)c) || c == 'k')
        return refuse(reader, "back-references and octal escapes are not supported");
    if (!strchr("dDwWsSpP", (int)c))
        return refuse(reader, "it has an unknown escape");

    add_shorthand(reader, set, (int)c);
    return NOT_A_CHARACTER;
}

static void read_range(struct reader *reader, charset *set, bool is_in_brackets)
{
    charset plain = {0};
    uint32_t first = read_member(reader, set);
    uint32_t last = first;

    if (first == NOT_A_CHARACTER)
        return;

    if (is_in_brackets && reader->end - reader->at > 1 && reader->at[1] != ']' &&
        take(reader, "-")) {
        last = read_member(reader, set);
        if (last == NOT_A_CHARACTER) {
            charset_add(reader->work, set, '-', '-');
            last = first;
        }
    }
    if (last < first) {
        refuse(reader, "a range of characters is out of order");
        return;
    }

    charset_add(reader->work, reader->modes.ignores_case ? &plain : set, first, last);
    charset_add_other_cases(reader->work, &plain);
    charset_add_all(reader->work, set, &plain);
}

static charset read_class_once(struct reader *reader)
{
    charset set = {0};
    bool is_negated = false;

    if (take(reader, ".")) {
        /* JavaScript's line ends include all of Python's. */
        is_negated = true;
        if (!reader->modes.dot_is_any)
            charset_add(reader->work, &set, '\n', '\n');
        if (!reader->modes.dot_is_any && !reader->modes.is_wide) {
            charset_add(reader->work, &set, '\r', '\r');
            charset_add(reader->work, &set, 0x2028, 0x2029);
        }
    } else if (take(reader, "[")) {
        is_negated = take(reader, "^");
        do {
            if (reader->at == reader->end)
                refuse(reader, "a [ is not closed");
            else
                read_range(reader, &set, true);
        } while (!reader->problem && !take(reader, "]"));
    } else {
        read_range(reader, &set, false);
    }

    if (is_negated)
        charset_invert(reader->work, &set);
    reader->dialects_differ |= reader->has_shorthand && is_negated;
    return set;
}

/* Python takes these for cases of i, k and s, and JavaScript does not. */
static void settle_odd_cases(struct reader *reader, charset *set)
{
    if (!reader->modes.is_wide)
        charset_invert(reader->work, set);
    charset_add(reader->work, set, 0x130, 0x131);
    charset_add(reader->work, set, 0x17F, 0x17F);
    charset_add(reader->work, set, 0x212A, 0x212A);
    if (!reader->modes.is_wide)
        charset_invert(reader->work, set);
}

static uint32_t read_class(struct reader *reader)
{
    const char *start = reader->at;

    reader->as_python = reader->has_shorthand = reader->dialects_differ = false;
    charset set = read_class_once(reader);

    if (reader->dialects_differ && !reader->problem) {
        reader->at = start;
        reader->as_python = true;
        charset other = read_class_once(reader);

        if (!reader->modes.is_wide) {
            charset_invert(reader->work, &set);
            charset_invert(reader->work, &other);
        }
        charset_add_all(reader->work, &set, &other);
        if (!reader->modes.is_wide)
            charset_invert(reader->work, &set);
    }

    if (reader->modes.ignores_case)
        settle_odd_cases(reader, &set);

    /* They agree on ASCII, and Unicode's letters would make a set of hundreds of ranges. */
    if (reader->modes.is_wide && reader->has_shorthand)
        charset_add(reader->work, &set, 0x80, LAST_CODE_POINT);
    return charset_expr(reader->pool, &set);
}

static const struct branch *read_branches(struct reader *reader);

/* Reads what follows "(?". False for flags that stand alone, as in (?i). */
static bool read_group_kind(struct reader *reader, struct part *part)
{
    if (take(reader, "=")) {
        part->kind = PART_AHEAD;
    } else if (take(reader, "!")) {
        part->kind = PART_NOT_AHEAD;
        reader->modes.is_wide = !reader->modes.is_wide;
    } else if (take(reader, "<=") || take(reader, "<!")) {
        refuse(reader, "look-behind is not supported");
    } else if (take(reader, "<") || take(reader, "P<")) {
        while (reader->at < reader->end && !take(reader, ">"))
            reader->at++;
    } else {
        while (!reader->problem && !take(reader, ":")) {
            if (take(reader, ")"))
                return false;

            if (take(reader, "i"))
                reader->modes.ignores_case = true;
            else if (take(reader, "s"))
                reader->modes.dot_is_any = true;
            else
                refuse(reader, "it has a kind of group or a flag that is not supported");
        }
    }
    return true;
}

static void read_group(struct reader *reader, struct part *part)
{
    struct modes outer = reader->modes;

    part->kind = PART_GROUP;
    if (take(reader, "?") && !read_group_kind(reader, part)) {
        part->kind = PART_PLAIN;
        part->expr = EXPR_EMPTY;
        return;
    }

    if (++reader->depth > MAX_GROUP_DEPTH)
        refuse(reader, "its groups nest more than 200 deep");
    part->branches = read_branches(reader);
    reader->depth--;
    reader->modes = outer;
    if (!take(reader, ")"))
        refuse(reader, "a ( is not closed");

    if (part->kind == PART_GROUP && branches_are_plain(part->branches)) {
        part->kind = PART_PLAIN;
        part->expr = branches_expr(reader->pool, part->branches, false);
    }
}

static void read_repetition(struct reader *reader, struct part *part)
{
    uint32_t min;
    uint32_t max;

    if (!read_quantifier(&reader->at, reader->end, &min, &max))
        return;

    /* Laziness changes which match is found, not whether there is one. */
    take(reader, "?");

    if (min > max)
        refuse(reader, "the counts of a repetition are out of order");
    else if (part->kind == PART_PLAIN)
        part->expr = expr_repeat(reader->pool, part->expr, min, max);
    else if (part->kind != PART_GROUP || max > MAX_UNROLLED)
        refuse(reader, "an anchor or a look-ahead within a long repetition is not supported");

    part->min = min;
    part->max = max;
}

static struct part *read_part(struct reader *reader)
{
    struct part *part = work_scrap(reader->work, sizeof *part);
    uint32_t unused;

    part->min = part->max = 1;
    if (take(reader, "^") || take(reader, "\\A")) {
        part->kind = PART_START;
    } else if (take(reader, "$") || take(reader, "\\Z") || take(reader, "\\z")) {
        part->kind = PART_END;
        part->expr =
            expr_repeat(reader->pool, expr_text(reader->pool, "\n"), 0, reader->modes.is_wide);
    } else if (take(reader, "\\b") || take(reader, "\\B")) {
        refuse(reader, "word boundaries are not supported");
    } else if (read_quantifier(&reader->at, reader->end, &unused, &unused)) {
        refuse(reader, "a repetition has nothing to repeat, or is possessive");
    } else if (take(reader, "(")) {
        read_group(reader, part);
    } else {
        part->expr = read_class(reader);
    }

    read_repetition(reader, part);
    return part;
}

static const struct branch *read_branches(struct reader *reader)
{
    const struct branch *branches = NULL;

    do {
        struct branch *branch = work_scrap(reader->work, sizeof *branch);

        while (reader->at < reader->end && *reader->at != '|' && *reader->at != ')') {
            struct part *part = read_part(reader);

            part->before = branch->last;
            branch->last = part;
        }
        branch->next = branches;
        branches = branch;
    } while (take(reader, "|"));

    return branches;
}

const char *regex_parse(struct exprs *pool, const char *pattern, size_t len, unsigned flags,
                        uint32_t *expr)
{
    struct reader reader = {.pool = pool, .work = pool->work, .at = pattern, .end = pattern + len};

    reader.modes.is_wide = flags & REGEX_WIDE;
    const struct branch *branches = read_branches(&reader);

    if (reader.at < reader.end)
        refuse(&reader, "a ) closes nothing");
    if (reader.problem)
        return reader.problem;

    *expr = branches_expr(pool, branches, flags & REGEX_SEARCH);
    return NULL;
}

uint32_t regex_builtin(struct exprs *pool, const char *pattern, unsigned flags)
{
    uint32_t expr = EXPR_NONE;
    const char *problem = regex_parse(pool, pattern, strlen(pattern), flags, &expr);

    if (problem)
        work_fail(pool->work, TENON_EINTERNAL, "the built-in pattern %s: %s", pattern, problem);
    return expr;
}
