#include "text/jinja/unicode.h"

#include "text/jinja/str.h"

#include <string.h>
#include <utf8proc.h>

enum {
    CAPITAL_I_WITH_DOT = 0x130,
    COMBINING_DOT = 0x307,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    MAX_FOLDED_CHARS = 4,
};

static bool in_categories(int32_t c, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(c);

    return category >= first && category <= last;
}

bool unicode_is_among(int32_t c, const char *ascii_set)
{
    return c > 0 && c < 0x80 && strchr(ascii_set, c);
}

bool unicode_is_space(int32_t c)
{
    if (c < 0x80)
        return (c >= '\t' && c <= '\r') || (c >= 0x1C && c <= ' ');
    return c == 0x85 || in_categories(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool unicode_is_line_break(int32_t c)
{
    return (c >= '\n' && c <= '\r') || (c >= 0x1C && c <= 0x1E) || c == 0x85 || c == 0x2028 ||
           c == 0x2029;
}

bool unicode_is_printable(int32_t c)
{
    return c == ' ' || in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool unicode_is_alpha(int32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool unicode_is_decimal(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_ND;
}

/* utf8proc has no numeric types, so this adds only the raised, lowered and circled digits. */
bool unicode_is_digit(int32_t c)
{
    int form = utf8proc_get_property(c)->decomp_type;

    return unicode_is_decimal(c) || (c >= 0x2460 && c <= 0x2468) ||
           (utf8proc_category(c) == UTF8PROC_CATEGORY_NO &&
            (form == UTF8PROC_DECOMP_TYPE_SUPER || form == UTF8PROC_DECOMP_TYPE_SUB));
}

bool unicode_is_numeric(int32_t c)
{
    return in_categories(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool unicode_is_alnum(int32_t c)
{
    return unicode_is_alpha(c) || unicode_is_numeric(c);
}

bool unicode_is_word(int32_t c)
{
    return c == '_' || unicode_is_alnum(c);
}

static bool is_title(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_LT;
}

static bool is_lower(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_LL ||
           (!is_title(c) && utf8proc_toupper(c) != c);
}

static bool is_upper(int32_t c)
{
    return utf8proc_category(c) == UTF8PROC_CATEGORY_LU ||
           (!is_title(c) && utf8proc_tolower(c) != c);
}

static bool is_cased(int32_t c)
{
    return is_lower(c) || is_upper(c) || is_title(c);
}

static bool is_case_ignorable(int32_t c)
{
    utf8proc_category_t category = utf8proc_category(c);

    return c == '\'' || c == '.' || c == ':' || c == 0xB7 || c == 0x2018 || c == 0x2019 ||
           category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
           category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
           category == UTF8PROC_CATEGORY_SK;
}

/* Whether the sigma between these offsets ends a word. */
static bool is_final(struct value string, size_t before, size_t after)
{
    int32_t c = '.';

    while (before > 0 && is_case_ignorable(c))
        c = str_previous(string, &before);
    if (!is_cased(c))
        return false;

    c = '.';
    while (after < string.len && is_case_ignorable(c))
        c = str_next(string, &after);
    return !is_cased(c);
}

/* The case for one character: lower, upper, title or fold. */
static enum casing pick_case(enum casing casing, int32_t c, bool is_first, bool after_cased)
{
    switch (casing) {
    case CASE_CAPITALIZE:
        return is_first ? CASE_TITLE : CASE_LOWER;
    case CASE_TITLE:
        return after_cased ? CASE_LOWER : CASE_TITLE;
    case CASE_SWAP:
        return is_lower(c) ? CASE_UPPER : CASE_LOWER;
    default:
        return casing;
    }
}

/* Letters whose capital is several letters, like ß and ﬁ, are those that fold to several. */
static void append_expanded(struct vm *vm, struct value *out, int32_t c, enum casing casing,
                            enum origin origin)
{
    int32_t folded[MAX_FOLDED_CHARS];
    utf8proc_ssize_t len =
        utf8proc_decompose_char(c, folded, MAX_FOLDED_CHARS, UTF8PROC_CASEFOLD, NULL);

    ASSERT(len >= 0 && len <= MAX_FOLDED_CHARS);
    if (casing != CASE_FOLD && (len == 1 || is_upper(c))) {
        c = casing == CASE_TITLE ? utf8proc_totitle(c) : utf8proc_toupper(c);
        str_append_char(vm, out, c, origin);
        return;
    }

    for (utf8proc_ssize_t i = 0; i < len; i++) {
        bool raised = casing == CASE_UPPER || (casing == CASE_TITLE && i == 0);

        str_append_char(vm, out, raised ? utf8proc_toupper(folded[i]) : folded[i], origin);
    }
}

struct value unicode_change_case(struct vm *vm, struct value string, enum casing casing)
{
    struct value out = STR_EMPTY;
    bool after_cased = false;

    out.is_markup = string.is_markup;
    for (size_t offset = 0; offset < string.len;) {
        size_t start = offset;
        enum origin origin = str_origins(string)[start];
        int32_t c = str_next(string, &offset);
        enum casing wanted = pick_case(casing, c, start == 0, after_cased);

        if (wanted != CASE_LOWER)
            append_expanded(vm, &out, c, wanted, origin);
        else if (c == CAPITAL_SIGMA && is_final(string, start, offset))
            str_append_char(vm, &out, FINAL_SIGMA, origin);
        else
            str_append_char(vm, &out, utf8proc_tolower(c), origin);

        if (wanted == CASE_LOWER && c == CAPITAL_I_WITH_DOT)
            str_append_char(vm, &out, COMBINING_DOT, origin);
        after_cased = casing == CASE_TITLE && is_cased(c);
    }
    return out;
}

bool unicode_has_case(struct vm *vm, struct value string, enum casing casing)
{
    bool any_cased = false;
    bool after_cased = false;

    vm_step(vm, string.len);
    for (size_t offset = 0; offset < string.len;) {
        int32_t c = str_next(string, &offset);
        enum casing wanted = pick_case(casing, c, false, after_cased);

        after_cased = is_cased(c);
        any_cased |= after_cased;
        if (after_cased && is_lower(c) != (wanted == CASE_LOWER))
            return false;
        if (wanted == CASE_UPPER && is_title(c))
            return false;
    }
    return any_cased;
}
