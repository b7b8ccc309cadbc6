#include "bench/calibrate.h"

#include "base/clock.h"
#include "bench/rehearsal.h"
#include "model/summary.h"

#include <tenon/picks.h>

#include <math.h>
#include <stdlib.h>
#include <sys/param.h>

/* A shape is timed in each round, so that a slow moment does not fall on one alone, until it has
 * had its share of time. */
#define SHAPE_BUDGET_NS (200 * NS_PER_MS)

enum {
    N_ROUNDS = 9,
    MIN_ROUNDS = 2,
    MAX_CURVE_POINTS = 20,
    MAX_SHAPES = 2 * MAX_CURVE_POINTS + 2,
    DEEP_POSITION = 2048,
    DEEP_STREAMS = 4,
    DEEP_ROWS = 64,
};

/* A batch of sequences that are all alike. */
struct shape {
    uint32_t n_sequences;
    uint32_t n_rows; /* in each, as are the next two */
    uint32_t n_wanted;
    uint32_t position;

    uint64_t times_ns[N_ROUNDS];
    uint32_t n_times;
    uint64_t spent_ns;
};

struct calibration {
    struct rehearsal rehearsal;
    uint32_t page_tokens;

    struct shape shapes[MAX_SHAPES];
    uint32_t n_shapes;
    const struct shape *prefills; /* 1, 2, 4... rows of one sequence */
    const struct shape *decodes;  /* 1, 2, 4... streams */
    const struct shape *deep_decode;
    const struct shape *deep_prefill;

    uint32_t n_pages;                /* of the full group: the most that a shape takes */
    const struct tenon_pick **picks; /* [max_sequences], or NULL if the host picks */
};

static uint32_t pages_for(const struct calibration *calibration, const struct shape *shape)
{
    return howmany(shape->position + shape->n_rows, calibration->page_tokens);
}

static struct shape *add_shape(struct calibration *calibration, struct shape shape)
{
    ASSERT(calibration->n_shapes < MAX_SHAPES);
    calibration->n_pages =
        MAX(calibration->n_pages, shape.n_sequences * pages_for(calibration, &shape));
    calibration->shapes[calibration->n_shapes] = shape;
    return &calibration->shapes[calibration->n_shapes++];
}

static uint32_t next_count(uint32_t count, uint32_t most)
{
    return count < most ? MIN(2 * count, most) : 0;
}

static void choose_shapes(struct calibration *calibration)
{
    const struct tenon_limits *limits = &calibration->rehearsal.setup.limits;
    uint32_t n_pages = calibration->rehearsal.setup.n_pages[0];
    uint32_t most_rows = MIN(limits->max_rows, limits->max_context);
    uint32_t most_streams = MIN(MIN(calibration->rehearsal.setup.n_seats, most_rows), n_pages);

    calibration->prefills = calibration->shapes;
    for (uint32_t n = 1; n > 0; n = next_count(n, most_rows))
        add_shape(calibration, (struct shape){.n_sequences = 1, .n_rows = n});

    calibration->decodes = calibration->shapes + calibration->n_shapes;
    for (uint32_t n = 1; n > 0; n = next_count(n, most_streams))
        add_shape(calibration, (struct shape){.n_sequences = n, .n_rows = 1, .n_wanted = 1});

    uint32_t n_rows = MIN(DEEP_ROWS, MAX(most_rows / 2, 1));
    uint32_t position = MIN(DEEP_POSITION, limits->max_context - n_rows);
    struct shape decode = {.n_rows = 1, .n_wanted = 1, .position = position};

    decode.n_sequences = n_pages / pages_for(calibration, &decode);
    decode.n_sequences = MIN(MIN(decode.n_sequences, most_streams), DEEP_STREAMS);
    calibration->deep_decode = add_shape(calibration, decode);
    calibration->deep_prefill = add_shape(
        calibration, (struct shape){.n_sequences = 1, .n_rows = n_rows, .position = position});
}

/* Where the device can, it picks, as it would in serving. */
static bool ask_for_picks(struct calibration *calibration)
{
    static const struct tenon_pick greedy = {TENON_PICK_SIZE, TENON_PICK_DRAW, .top_p = 1};
    const struct setup *setup = &calibration->rehearsal.setup;
    uint32_t n_sequences = setup->limits.max_sequences;

    if (!backend_feature(&setup->backend, TENON_PICKS_ID))
        return true;

    calibration->picks = calloc(n_sequences, sizeof *calibration->picks);
    for (uint32_t i = 0; calibration->picks && i < n_sequences; i++)
        calibration->picks[i] = &greedy;
    calibration->rehearsal.batch.picks = calibration->picks;
    return calibration->picks != NULL;
}

static int run_shape(struct calibration *calibration, const struct shape *shape,
                     struct tenon_error *err)
{
    struct rehearsal_shape batch = {shape->n_sequences, shape->n_rows, shape->n_wanted,
                                    shape->position};

    return rehearsal_run(&calibration->rehearsal, batch, err);
}

static int time_shapes(struct calibration *calibration, struct tenon_error *err)
{
    for (uint32_t round = 0; round < N_ROUNDS; round++) {
        for (uint32_t i = 0; i < calibration->n_shapes; i++) {
            struct shape *shape = &calibration->shapes[i];

            if (round >= MIN_ROUNDS && shape->spent_ns >= SHAPE_BUDGET_NS)
                continue;

            uint64_t start_ns = clock_now_ns();
            int status = run_shape(calibration, shape, err);

            if (status != TENON_OK)
                return status;
            shape->spent_ns += shape->times_ns[shape->n_times++] = clock_now_ns() - start_ns;
        }
    }
    return TENON_OK;
}

static double median_ns(const struct shape *shape)
{
    struct shape copy = *shape;

    return (double)rehearsal_median_ns(copy.times_ns, copy.n_times);
}

static uint32_t rows_of(const struct shape *shape)
{
    return shape->n_sequences * shape->n_rows;
}

/* Between two shapes of a run that reaches n_rows. */
static double interpolate_ns(const struct shape *shape, uint32_t n_rows)
{
    while (rows_of(shape) < n_rows)
        shape++;
    if (rows_of(shape) == n_rows)
        return median_ns(shape);

    double share = (double)(rows_of(shape) - n_rows) / (rows_of(shape) - rows_of(shape - 1));
    return share * median_ns(shape - 1) + (1 - share) * median_ns(shape);
}

/* With a base, only what the shapes take beyond it. NULL when memory runs out. */
static json_t *curve_new(const struct shape *shape, const struct shape *end,
                         const struct shape *base)
{
    json_t *curve = json_array();

    for (; shape < end; shape++) {
        double ns = median_ns(shape) - (base ? interpolate_ns(base, rows_of(shape)) : 0);

        if (json_array_append_new(
                curve, json_pack("[if]", rows_of(shape), round(fmax(ns, 0) / 100) / 10)) != 0) {
            json_decref(curve);
            return NULL;
        }
    }
    return curve;
}

static json_t *profile_new(const struct calibration *calibration, const struct buf *description)
{
    const struct setup *setup = &calibration->rehearsal.setup;
    const struct shape *decode = calibration->deep_decode;
    const struct shape *prefill = calibration->deep_prefill;
    double read_ns = (median_ns(decode) - interpolate_ns(calibration->decodes, rows_of(decode))) /
                     (decode->n_sequences * decode->position);
    double key_ns = (median_ns(prefill) - interpolate_ns(calibration->prefills, rows_of(prefill))) /
                    prefill->position;

    read_ns = fmax(read_ns, 0);
    return json_pack(
        "{si so sb si sI sI sf si si so so sf sf}", "tenon_profile", 1, "description",
        jsonx_string(buf_text(description), description->len), "measured", true, "context",
        setup->limits.max_context, "kv_tokens",
        (json_int_t)MIN((uint64_t)setup->n_pages[0] * calibration->page_tokens, 1 << 30),
        "kv_bytes_per_token",
        (json_int_t)MAX(howmany(setup->page_bytes[0], calibration->page_tokens), 1),
        "doubling_position", fmax(summary_doubling_position(program_abi(setup->program)), 1),
        "page_tokens", calibration->page_tokens, "best_rows", setup->backend.info->best_rows,
        "rows_us", curve_new(calibration->prefills, calibration->decodes, NULL), "wanted_rows_us",
        curve_new(calibration->decodes, decode, calibration->prefills), "read_ns", read_ns,
        "pair_ns", fmax(key_ns - read_ns, 0) / MAX(prefill->n_rows - 1, 1));
}

static int write_profile(const struct calibration *calibration, const char *model_name,
                         const char *path, struct tenon_error *err)
{
    struct buf description = {0};
    int status = TENON_OK;

    buf_printf(&description, "%s on %s", model_name,
               calibration->rehearsal.setup.backend.info->description);

    json_t *profile = profile_new(calibration, &description);
    if (!profile)
        status = fail_memory(err);
    else if (json_dump_file(profile, path, JSON_INDENT(1) | JSON_REAL_PRECISION(9)) != 0)
        status = fail_errno(err, "cannot write %s", path);

    json_decref(profile);
    buf_free(&description);
    return status;
}

static int measure(struct calibration *calibration, struct tenon_error *err)
{
    const struct setup *setup = &calibration->rehearsal.setup;

    calibration->page_tokens = setup->backend.info->page_tokens;
    choose_shapes(calibration);
    if (!ask_for_picks(calibration))
        return fail_memory(err);

    int status = rehearsal_fill(&calibration->rehearsal, setup->limits.max_sequences,
                                calibration->n_pages * calibration->page_tokens, err);
    return status != TENON_OK ? status : time_shapes(calibration, err);
}

int calibrate_write(struct engine_settings settings, const struct vocabulary *vocabulary,
                    const char *path, struct tenon_error *err)
{
    struct calibration calibration = {0};
    int status = rehearsal_init(&calibration.rehearsal, &settings, vocabulary, err);

    if (status == TENON_OK)
        status = measure(&calibration, err);
    if (status == TENON_OK)
        status = write_profile(&calibration, settings.name, path, err);

    rehearsal_clear(&calibration.rehearsal);
    free(calibration.picks);
    return status;
}
