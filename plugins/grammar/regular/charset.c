#include "grammar/regular/charset.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum { MAX_RUNS = 8192, LAST_CASED = 0x1E943 };

/* Where the general category changes. Unicode 15 has about 3,300 such places. */
static uint32_t run_starts[MAX_RUNS + 1];
static uint32_t n_runs;
static pthread_once_t runs_once = PTHREAD_ONCE_INIT;

static void find_runs(void)
{
    int previous = -1;
    uint32_t c = 0;

    for (; c <= LAST_CODE_POINT && n_runs < MAX_RUNS; c++) {
        int category = utf8proc_category((int32_t)c);

        if (category != previous)
            run_starts[n_runs++] = c;
        previous = category;
    }
    run_starts[n_runs] = c;
}

void charset_add(struct work *work, charset *set, uint32_t first, uint32_t last)
{
    if (set->len > 0 && set->at[set->len - 1].last + 1 == first)
        set->at[set->len - 1].last = last;
    else
        PUSH_SCRAP(work, *set, {first, last});
}

void charset_add_all(struct work *work, charset *set, const charset *more)
{
    for (uint32_t i = 0; i < more->len; i++)
        charset_add(work, set, more->at[i].first, more->at[i].last);
}

bool charset_add_category(struct work *work, charset *set, const char *name, size_t len)
{
    bool is_known = false;

    if (len == 0 || len > 2)
        return false;

    pthread_once(&runs_once, find_runs);
    work_spend(work, n_runs / 2);

    for (uint32_t i = 0; i < n_runs; i++) {
        if (memcmp(utf8proc_category_string((int32_t)run_starts[i]), name, len) == 0) {
            charset_add(work, set, run_starts[i], run_starts[i + 1] - 1);
            is_known = true;
        }
    }
    return is_known;
}

static int compare_ranges(const void *a, const void *b)
{
    return (int)((const struct range *)a)->first - (int)((const struct range *)b)->first;
}

static void normalize(struct work *work, charset *set)
{
    uint32_t n = 0;

    work_spend(work, 2 * (int64_t)set->len);
    if (set->len > 1)
        qsort(set->at, set->len, sizeof *set->at, compare_ranges);

    for (uint32_t i = 0; i < set->len; i++) {
        if (n > 0 && set->at[i].first <= set->at[n - 1].last + 1)
            set->at[n - 1].last = greater(set->at[n - 1].last, set->at[i].last);
        else
            set->at[n++] = set->at[i];
    }
    set->len = n;
}

void charset_add_other_cases(struct work *work, charset *set)
{
    charset others = {0};

    for (uint32_t i = 0; i < set->len; i++) {
        struct range range = set->at[i];

        for (uint32_t c = range.first; c <= lesser(range.last, LAST_CASED); c++) {
            uint32_t cases[] = {utf8proc_tolower((int32_t)c), utf8proc_toupper((int32_t)c)};

            work_spend(work, 1);
            for (size_t k = 0; k < COUNT(cases); k++) {
                if ((cases[k] < range.first || cases[k] > range.last) &&
                    (cases[k] < 0x80) == (c < 0x80))
                    charset_add(work, &others, cases[k], cases[k]);
            }
        }
    }
    charset_add_all(work, set, &others);
}

void charset_invert(struct work *work, charset *set)
{
    charset inverse = {0};
    uint32_t first = 0;

    normalize(work, set);
    for (uint32_t i = 0; i < set->len; i++) {
        if (set->at[i].first > first)
            charset_add(work, &inverse, first, set->at[i].first - 1);
        first = set->at[i].last + 1;
    }

    if (first <= LAST_CODE_POINT)
        charset_add(work, &inverse, first, LAST_CODE_POINT);
    *set = inverse;
}

uint32_t charset_expr(struct exprs *pool, charset *set)
{
    normalize(pool->work, set);
    return expr_set(pool, set->at, set->len);
}
