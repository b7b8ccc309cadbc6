/* Every set of kernels that this CPU can run gives the portable set's bits, on seeded cases.
 *
 * It prints each set's name with a digest of all its results, which is the same on every machine.
 */
#include "common/half.h"
#include "cpu/kernels/shapes.h"
#include "cpu/sets.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_ROWS 26
#define MANY_ROWS 49 /* past every change of kernel */
#define MAX_PANELS 9
#define MAX_COLUMNS 1280
#define MAX_WIDTH 160
#define GUARD_FLOATS 16

struct trial {
    const struct kernels *kernels;
    uint32_t number;
    uint64_t random;
    uint64_t digest;
};

static uint32_t below(struct trial *t, uint32_t n)
{
    t->random = t->random * 6364136223846793005U + 1442695040888963407U;
    return (t->random >> 32) * n >> 32;
}

/* Exactly the size asked for, so that a sanitizer sees any access beyond it. All bits are set,
 * which is NaN in every float type. */
static void *allocate(size_t n_bytes)
{
    void *bytes = malloc(n_bytes);

    if (!bytes)
        abort();
    return memset(bytes, 0xff, n_bytes);
}

static float *random_floats(struct trial *t, size_t n, float magnitude)
{
    float *x = allocate(n * sizeof(float));

    for (size_t i = 0; i < n; i++)
        x[i] = ((float)below(t, 1 << 24) * 0x1p-23F - 1) * magnitude;
    return x;
}

/* Processors differ in which NaN they make. */
static void record(struct trial *t, const float *x, size_t n)
{
    for (size_t i = 0; i < n; i++)
        t->digest = (t->digest ^ (isnan(x[i]) ? 1 : float_bits(x[i]))) * 0x100000001b3U;
}

/* Clearing a bit of each F16 keeps it finite. An exponent is near the least, 1 or the greatest. */
static uint8_t *random_panels(struct trial *t, const struct weight_type *type, size_t n_bytes)
{
    static const uint8_t exponents[] = {0, 126, 126, 252};
    enum type_index index = type - weight_types;
    uint8_t *bytes = allocate(n_bytes);
    uint8_t exponent = exponents[below(t, COUNT_OF(exponents))];
    size_t d_bytes = type->coding == CODING_FLOAT ? type->block_bytes : scales_offset(index, 0, 0);

    for (size_t i = 0; i < n_bytes; i++) {
        if (i % type->block_bytes >= d_bytes)
            bytes[i] = below(t, 256);
        else if (shapes[index].scaling == SCALE_POWER)
            bytes[i] = exponent + below(t, 4);
        else
            bytes[i] = below(t, 256) & (i % 2 ? 0xbf : 0xff);
    }
    return bytes;
}

/* Now and then a unit is all zeros, too small to encode, or not finite. */
static float *random_activations(struct trial *t, size_t n)
{
    static const float odd[] = {0, 0x1p-110F, 0x1p-99F, INFINITY, NAN};
    float *x = random_floats(t, n, 3);

    if (n >= UNIT_COLUMNS && below(t, 3) == 0) {
        float *unit = x + below(t, n / UNIT_COLUMNS) * UNIT_COLUMNS;
        float factor = odd[below(t, COUNT_OF(odd))];

        for (size_t i = 0; i < UNIT_COLUMNS; i++)
            unit[i] *= factor;
    }
    return x;
}

/* Given the product's type and counts. It frees the panels and x. */
static void run_product(struct trial *t, struct product p, uint8_t *panels, float *x)
{
    enum coding coding = kernels_coding(t->kernels, p.type);

    p.row_bytes = coding_bytes(coding, p.n_columns);
    p.out_stride = p.n_panels * PANEL_CHANNELS + GUARD_FLOATS;

    uint8_t *rows = allocate(p.n_rows * p.row_bytes);

    if (coding == CODING_FLOAT)
        memcpy(rows, x, p.n_rows * p.row_bytes);
    else
        t->kernels->encode[coding](rows, x, p.n_rows * p.n_columns);

    p.panels = panels;
    p.rows = rows;
    p.out = random_floats(t, p.n_rows * p.out_stride, 1);
    t->kernels->multiply[p.type - weight_types](&p);
    record(t, p.out, p.n_rows * p.out_stride);

    free(p.out);
    free(rows);
    free(x);
    free(panels);
}

static void try_product(struct trial *t)
{
    const struct weight_type *type = &weight_types[t->number % N_TYPES];
    struct product p = {.type = type, .n_rows = 1 + t->number / N_TYPES % MAX_ROWS};
    uint32_t max_blocks = type->coding == CODING_FLOAT ? 70 : MAX_COLUMNS / type->block_columns;

    if (p.n_rows == MAX_ROWS)
        p.n_rows = MANY_ROWS + below(t, 4);
    p.n_panels = 1 + below(t, MAX_PANELS);
    p.n_columns = type->block_columns * (1 + below(t, max_blocks));
    p.panel_bytes = type_panel_bytes(type, p.n_columns);

    uint8_t *panels = random_panels(t, type, p.n_panels * p.panel_bytes);

    run_product(t, p, panels, random_activations(t, p.n_rows * p.n_columns));
}

static const uint8_t extreme_rows[] = {2, 4, 9, MANY_ROWS};

/* Every bound on an integer sum. A panel has one byte throughout its codes, and one throughout its
 * integer factors. They give each type's least and greatest of both, and a row is all 127 or all
 * -127. */
static void try_extremes(struct trial *t)
{
    static const uint8_t fills[] = {0x00, 0x7f, 0x80, 0xff};
    enum type_index type = TYPE_Q8_0 + t->number / COUNT_OF(extreme_rows);
    struct product p = {
        .type = &weight_types[type],
        .panel_bytes = block_bytes(type),
        .n_panels = COUNT_OF(fills) * COUNT_OF(fills),
        .n_columns = weight_types[type].block_columns,
        .n_rows = extreme_rows[t->number % COUNT_OF(extreme_rows)],
    };
    uint8_t *panels = random_panels(t, p.type, p.n_panels * p.panel_bytes);
    float *x = allocate(p.n_rows * p.n_columns * sizeof(float));
    size_t factors = scales_offset(type, 0, 0);
    size_t codes = codes_offset(type, 0);

    if (p.panel_bytes != p.type->block_bytes)
        abort();

    for (size_t i = 0; i < p.n_panels; i++) {
        uint8_t *block = panels + i * p.panel_bytes;

        if (shapes[type].scaling == SCALE_POWER)
            memset(block, 128, factors);
        memset(block + factors, fills[i / COUNT_OF(fills)], codes - factors);
        memset(block + codes, fills[i % COUNT_OF(fills)], p.panel_bytes - codes);
    }

    for (size_t i = 0; i < p.n_rows * p.n_columns; i++)
        x[i] = i / p.n_columns % 2 ? 1 : -1;
    run_product(t, p, panels, x);
}

static void try_rows(struct trial *t)
{
    const struct kernels *k = t->kernels;
    size_t n = 1 + t->number % MAX_WIDTH;
    float *x = random_floats(t, n, below(t, 2) ? 2 : 120);
    float *a = random_floats(t, n, 1);
    float *b = random_floats(t, n, 1);
    float *out = random_floats(t, n + GUARD_FLOATS, 1);
    uint16_t halves[MAX_WIDTH];

    if (below(t, 8) == 0)
        x[below(t, n)] = NAN;

    for (uint32_t kind = TENON_NORM_RMS; kind <= TENON_NORM_L2; kind++) {
        k->normalize(out, x, &(struct norm){kind, n, 1e-5F, 0.5F, a, t->number % 2 ? b : NULL});
        record(t, out, n);
    }
    for (uint32_t activation = 0; activation <= TENON_ACT_RELU; activation++) {
        k->activate(out, x, t->number % 3 ? a : NULL, n, activation);
        record(t, out, n);
    }
    for (uint32_t pairing = 0; pairing < 2; pairing++) {
        k->rotate(out, x, a, b, n / 2 * 2, pairing);
        record(t, out, n);
    }

    k->add(out, a, 0.3F, x, n);
    k->scale(out, out, below(t, 2) ? 1e-6F : 3e3F, n);
    k->to_halves(halves, out, n);
    record(t, out, n + GUARD_FLOATS);

    for (size_t i = 0; i < n; i++)
        record(t, &(float){half_to_float(halves[i])}, 1);

    free(out);
    free(b);
    free(a);
    free(x);
}

/* Only the slots that some query sees are written, and only their pages exist. */
static void fill_pages(struct trial *t, struct attention *a, uint8_t **pages, size_t value_width)
{
    for (size_t position = a->first[0]; position < a->end[a->n_queries - 1]; position++) {
        size_t page = position / PAGE_TOKENS;
        float *key = random_floats(t, a->layout.key_width, 2);
        float *value = random_floats(t, value_width, 2);

        if (!pages[page])
            a->pages[page] = pages[page] = allocate(a->layout.n_bytes);

        head_store_key(t->kernels, &a->layout, pages[page], position % PAGE_TOKENS, key);
        head_store_value(t->kernels, &a->layout, pages[page], position % PAGE_TOKENS, value,
                         value_width);
        free(value);
        free(key);
    }
}

static void try_attention(struct trial *t)
{
    size_t key_width = 1 + below(t, MAX_WIDTH);
    size_t value_width = 1 + below(t, MAX_WIDTH);
    uint8_t *pages[BLOCK_PAGES] = {0};
    struct attention a = {
        .layout = head_layout_of(t->number / TILE_QUERIES % 2, key_width, value_width),
        .soft_cap = below(t, 4) ? 0 : 5,
        .n_queries = 1 + t->number % TILE_QUERIES,
    };
    size_t width = a.layout.value_width;

    a.first[0] = below(t, 2) ? 0 : below(t, BLOCK_TOKENS);
    a.end[0] = a.first[0] + 1 + below(t, BLOCK_TOKENS - a.first[0]);
    for (size_t q = 1; q < a.n_queries; q++) {
        a.end[q] = smaller(a.end[q - 1] + below(t, 3), BLOCK_TOKENS);
        a.first[q] = smaller(a.first[q - 1] + below(t, 2), a.end[q] - 1);
    }
    fill_pages(t, &a, pages, value_width);

    float *queries = random_floats(t, a.n_queries * key_width, below(t, 4) ? 0.3F : 9);
    struct partial *total = allocate(a.n_queries * partial_bytes(width));

    a.queries = queries;
    a.partials = total;
    t->kernels->attend(&a);

    for (size_t q = 0; q < a.n_queries; q++) {
        if (q > 0)
            t->kernels->merge(total, partial_at(total, width, q), width);

        /* Slots that were never written hold NaN, and none may get through. */
        if (isnan(total->sum + total->mixed[0] + total->mixed[width - 1]))
            abort();
        record(t, (float[]){total->max, total->sum}, 2);
        record(t, total->mixed, width);
    }

    for (size_t i = 0; i < BLOCK_PAGES; i++)
        free(pages[i]);
    free(total);
    free(queries);
}

static void try_gates_and_taps(struct trial *t)
{
    size_t n = 1 + t->number % MAX_WIDTH;
    size_t n_taps = 1 + below(t, 6);
    float *x = random_floats(t, n_taps * n, below(t, 2) ? 2 : 120);
    float *panels = random_floats(t, n_taps * round_up(n, PANEL_CHANNELS), 1);
    float *out = random_floats(t, n + GUARD_FLOATS, 1);
    const float *rows[6];

    if (below(t, 8) == 0)
        x[below(t, n)] = below(t, 2) ? NAN : -INFINITY;
    for (size_t i = 0; i < n_taps; i++)
        rows[i] = x + i * n;

    t->kernels->convolve(out, rows, panels, n_taps, n);
    record(t, out, n);
    t->kernels->decay(out, x, 3 * panels[0], panels[1], n);
    record(t, out, n);
    record(t, &(float){t->kernels->exponentiate(out, x, 50, n)}, 1);
    record(t, out, n + GUARD_FLOATS);

    free(out);
    free(panels);
    free(x);
}

static void try_delta_rule(struct trial *t)
{
    size_t key_width = 1 + below(t, MAX_WIDTH);
    size_t n_columns = 1 + t->number % STRIP_COLUMNS;
    float *strips = random_floats(t, 2 * key_width * STRIP_COLUMNS, 1);
    float *keys = random_floats(t, 3 * key_width, 0.2F);
    float *value = random_floats(t, n_columns, 2);
    float recalled[2][STRIP_COLUMNS];
    struct revision r = {
        .from = strips,
        .to = strips + below(t, 2) * key_width * STRIP_COLUMNS,
        .key_width = key_width,
        .n_columns = n_columns,
        .query = keys,
        .key = keys + key_width,
        .next_key = keys + 2 * key_width,
        .value = value,
        .decay = 0.9F,
        .strength = 0.7F,
        .scale = 0.3F,
        .recalled = recalled[0],
        .ahead = strips,
    };

    r.out = random_floats(t, n_columns + GUARD_FLOATS, 1);
    t->kernels->recall(recalled[0], r.from, r.key, key_width, strips);
    t->kernels->revise(&r);
    t->kernels->recall(recalled[1], r.to, r.next_key, key_width, strips);

    record(t, recalled[0], STRIP_COLUMNS);
    record(t, recalled[1], STRIP_COLUMNS);
    record(t, strips, 2 * key_width * STRIP_COLUMNS);
    record(t, r.out, n_columns + GUARD_FLOATS);

    free(r.out);
    free(value);
    free(keys);
    free(strips);
}

static const struct kind {
    const char *name;
    void (*run)(struct trial *t);
    uint32_t n_cases;
} kinds[] = {
    {"product", try_product, 2 * N_TYPES *MAX_ROWS},
    {"extremes", try_extremes, (N_TYPES - TYPE_Q8_0) * COUNT_OF(extreme_rows)},
    {"rows", try_rows, 2 * MAX_WIDTH},
    {"attention", try_attention, 300},
    {"gates and taps", try_gates_and_taps, 2 * MAX_WIDTH},
    {"delta rule", try_delta_rule, 2 * STRIP_COLUMNS},
};

static uint64_t digest_of(const struct kernels *kernels, const struct kind *kind, uint32_t number)
{
    struct trial t = {kernels, number, .random = 0x9e3779b97f4a7c15U * (number + 1)};

    kind->run(&t);
    return t.digest;
}

int main(void)
{
    int status = EXIT_SUCCESS;
    uint64_t totals[8] = {0};

    for (const struct kind *kind = kinds; kind < kinds + COUNT_OF(kinds); kind++) {
        for (uint32_t number = 0; number < kind->n_cases; number++) {
            uint64_t expected = digest_of(&kernels_portable, kind, number);

            for (size_t i = 0; kernel_sets[i].name; i++) {
                const struct kernel_set *set = &kernel_sets[i];
                uint64_t digest = expected;

                if (set->kernels != &kernels_portable && set->can_run())
                    digest = digest_of(set->kernels, kind, number);
                if (digest != expected) {
                    fprintf(stderr, "%s differs in %s case %u\n", set->name, kind->name, number);
                    status = EXIT_FAILURE;
                }
                totals[i] = totals[i] * 31 + digest;
            }
        }
    }

    for (size_t i = 0; kernel_sets[i].name; i++) {
        if (kernel_sets[i].can_run())
            printf("%s %016llx\n", kernel_sets[i].name, (unsigned long long)totals[i]);
    }
    return status;
}
