#include "stage.h"

#include "common/check.h"

#include <math.h>
#include <string.h>

#define ALIGNMENT 8

/* A sequence with no more queries than this to a KV head has its segments shared out, for as long
 * as there are spare shares. */
#define SPLIT_QUERIES 64
#define MAX_SPARE_SHARES 4096
#define SPLIT_ROWS 4

struct stage {
    const struct plan *plan;
    const struct tenon_batch *batch;
    uint8_t *host;
    size_t length;
};

size_t schedule_max_shares(const struct bounds *bounds, uint32_t rows_kind)
{
    size_t n_rows = bounds->max_rows[rows_kind];
    size_t n_split = smaller(n_rows, SPLIT_ROWS * bounds->max_sequences);

    return n_rows + smaller(n_split * (divide_up(bounds->max_context, SEGMENT_TOKENS) - 1),
                            MAX_SPARE_SHARES);
}

static size_t room(size_t count, size_t size)
{
    return round_up(count * size, ALIGNMENT);
}

size_t stage_max_bytes(const struct plan *plan)
{
    const struct bounds *bounds = plan->bounds;
    size_t n_rows = bounds->max_rows[TENON_ROWS_ALL];
    size_t n_wanted = bounds->max_rows[TENON_ROWS_WANTED];
    size_t n_pages = bounds->n_groups * divide_up(bounds->max_context, PAGE_TOKENS);
    size_t total = room(1, sizeof(struct batch)) + room(n_rows, sizeof(struct batch_row)) +
                   room(n_wanted, sizeof(uint32_t)) +
                   room(bounds->max_sequences, sizeof(struct batch_sequence)) +
                   bounds->max_sequences * room(n_pages, sizeof(uint32_t)) +
                   room(plan->n_shapes, sizeof(struct attend_schedule));

    for (const struct attend_shape *at = plan->shapes; at < plan->shapes + plan->n_shapes; at++) {
        size_t n_tasks = schedule_max_shares(bounds, at->rows) * divide_up(at->group, TILE_QUERIES);

        total += room(n_rows + 1, sizeof(uint32_t)) + room(n_tasks, sizeof(struct attend_task));
    }

    size_t pick_bytes = sizeof(struct batch_pick) + (size_t)2 * ALIGNMENT +
                        room(TENON_MASK_WORDS(plan->picks.width), sizeof(uint32_t));

    return total + n_wanted * pick_bytes + plan->picks.width * (sizeof(uint32_t) + sizeof(float));
}

/* Returns the room, and sets the pointer at `field` to where the device will have it. */
static void *take(struct stage *stage, void *field, size_t count, size_t size)
{
    uint8_t *on_device = (uint8_t *)stage->plan->batch + stage->length;
    void *here = stage->host + stage->length;

    memcpy(field, &on_device, sizeof(on_device));
    stage->length += room(count, size);
    return here;
}

static void put(struct stage *stage, void *field, const void *from, size_t count, size_t size)
{
    if (from && count > 0)
        memcpy(take(stage, field, count, size), from, count * size);
}

static struct batch_row stage_sequence(struct stage *stage, const struct tenon_sequence *sequence)
{
    const struct bounds *bounds = stage->plan->bounds;
    struct batch_row row = {
        .position = sequence->position,
        .adapter_slot = sequence->adapter_slot,
        .n_pages = count_of(sequence->position + sequence->n_rows, PAGE_TOKENS),
    };
    uint32_t *tables = take(stage, &row.pages, bounds->n_groups * row.n_pages, sizeof(*tables));

    for (size_t group = 0; group < bounds->n_groups; group++) {
        if (bounds->groups[group].reach > 0)
            memcpy(tables + group * row.n_pages, sequence->pages[group],
                   row.n_pages * sizeof(*tables));
    }
    return row;
}

static void stage_rows(struct stage *stage, struct batch *out, enum previous previous)
{
    const struct tenon_batch *batch = stage->batch;
    struct batch_row *rows = take(stage, &out->rows, batch->n_rows, sizeof(*rows));
    uint32_t *wanted = take(stage, &out->wanted, out->n_rows[TENON_ROWS_WANTED], sizeof(*wanted));
    struct batch_sequence *sequences =
        take(stage, &out->sequences, batch->n_sequences, sizeof(*sequences));
    bool has_tokens = stage->plan->bounds->n_tokens != SIZE_MAX;
    uint32_t index = 0;

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];
        struct batch_row row = stage_sequence(stage, sequence);

        row.sequence = i;
        sequences[i] = (struct batch_sequence){index, sequence->n_rows, sequence->read_slot, 0};

        for (uint32_t j = 0; j < sequence->n_rows; j++, row.position++) {
            row.write_slot = sequence->write_slots ? sequence->write_slots[j] : 0;
            if (row.write_slot != 0 && row.write_slot == sequence->read_slot)
                sequences[i].n_rows_kept = j + 1;

            row.token = has_tokens ? batch->tokens[index] : 0;
            if (row.token >= TENON_PICKED_TOKEN && previous == PREVIOUS_HAS_NO_PICKS)
                row.token = 0;
            if (sequence->n_rows - j <= sequence->n_wanted)
                *wanted++ = index;
            rows[index++] = row;
        }
    }
}

/* Sets the segments that the task's queries see between them. */
static void find_segments(const struct attend_shape *shape, struct attend_task *task)
{
    uint32_t first = task->position + task->first_query / shape->group;
    uint32_t last = task->position + (task->first_query + task->n_queries - 1) / shape->group;

    first -= shape->window ? smaller(first, shape->window - 1) : first;
    task->first_segment = first / SEGMENT_TOKENS;
    task->end_segment = count_of(shape->bidirectional ? task->end : last + 1, SEGMENT_TOKENS);
}

/* Appends a sequence's tasks. In a prompt the last queries have most to do, so they go first. */
static struct attend_task *add_tasks(const struct attend_shape *shape, struct attend_task whole,
                                     uint32_t n_shares, struct attend_task *next)
{
    for (uint32_t share = 0; share < n_shares; share++) {
        for (uint32_t tile = count_of(whole.n_queries, TILE_QUERIES); tile-- > 0; next++) {
            *next = whole;
            next->first_query = tile * TILE_QUERIES;
            next->n_queries = smaller(TILE_QUERIES, whole.n_queries - next->first_query);
            next->share = share;

            if (n_shares == 1) {
                find_segments(shape, next);
            } else {
                next->first_segment += share;
                next->end_segment = next->first_segment + 1;
            }
        }
    }
    return next;
}

static void stage_schedule(struct stage *stage, const struct attend_shape *shape, size_t n_rows,
                           struct attend_schedule *out)
{
    uint32_t *first_shares = take(stage, &out->first_shares, n_rows + 1, sizeof(*first_shares));
    struct attend_task *tasks = take(stage, &out->tasks, 0, sizeof(*tasks));
    struct attend_task *next = tasks;
    size_t n_spare = schedule_max_shares(stage->plan->bounds, shape->rows) - n_rows;
    uint32_t row = 0;

    first_shares[0] = 0;
    for (uint32_t i = 0; i < stage->batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = stage->batch->sequences[i];
        uint32_t n = shape->rows == TENON_ROWS_ALL ? sequence->n_rows : sequence->n_wanted;
        uint32_t end = sequence->position + sequence->n_rows;
        struct attend_task whole = {row, 0, n * shape->group, end - n, end, 0, 0, 0};

        if (n == 0)
            continue;

        find_segments(shape, &whole);

        size_t n_shares = whole.end_segment - whole.first_segment;
        if (whole.n_queries > SPLIT_QUERIES || n * (n_shares - 1) > n_spare)
            n_shares = 1;

        n_spare -= n * (n_shares - 1);
        next = add_tasks(shape, whole, n_shares, next);
        for (; n > 0; n--, row++)
            first_shares[row + 1] = first_shares[row] + n_shares;
    }

    out->n_tasks = next - tasks;
    stage->length += room(out->n_tasks, sizeof(*tasks));
}

static void stage_picks(struct stage *stage, struct batch *out)
{
    size_t n_wanted = out->n_rows[TENON_ROWS_WANTED];
    struct batch_pick *picks = take(stage, &out->picks, n_wanted, sizeof(*picks));

    for (size_t i = 0; i < n_wanted; i++) {
        const struct tenon_pick *pick = stage->batch->picks[i];
        struct batch_pick *to = &picks[i];

        *to = (struct batch_pick){
            .random = pick->random,
            .work = pick->work,
            .scale = pick->scale,
            .top_p = pick->top_p,
            .top_k = pick->top_k,
            .min_weight = pick->min_weight,
            .n_biases = pick->n_biases,
            .token = pick->work & TENON_PICK_SCORE ? pick->token : TENON_NO_TOKEN,
            .n_top = pick->n_top,
        };
        if (!(pick->work & TENON_PICK_DRAW))
            continue;

        put(stage, &to->allowed, pick->allowed, TENON_MASK_WORDS(stage->plan->picks.width),
            sizeof(uint32_t));
        put(stage, &to->biased, pick->biased, pick->n_biases, sizeof(uint32_t));
        put(stage, &to->biases, pick->biases, pick->n_biases, sizeof(float));
    }
}

size_t stage_batch(const struct plan *plan, const struct tenon_batch *batch, const size_t n_rows[2],
                   enum previous previous, uint8_t *out)
{
    struct stage stage = {plan, batch, out, room(1, sizeof(struct batch))};
    struct batch *header = (struct batch *)out;

    *header = (struct batch){.n_rows = {n_rows[0], n_rows[1]}, .n_sequences = batch->n_sequences};
    stage_rows(&stage, header, previous);

    struct attend_schedule *schedules =
        take(&stage, &header->schedules, plan->n_shapes, sizeof(*schedules));

    for (size_t i = 0; i < plan->n_shapes; i++)
        stage_schedule(&stage, &plan->shapes[i], n_rows[plan->shapes[i].rows], &schedules[i]);
    if (batch->picks)
        stage_picks(&stage, header);
    return stage.length;
}

static int check_draw(const struct tenon_pick *pick, uint32_t width, size_t *n_biases,
                      struct tenon_error *err)
{
    if (!(pick->scale >= 0) || !isfinite(pick->scale) || isnan(pick->top_p))
        return fail(err, TENON_EINVAL, "its scale is %g, and its top_p %g", pick->scale,
                    pick->top_p);
    if (pick->min_weight > UINT32_C(1) << 30)
        return fail(err, TENON_EINVAL, "min_weight is %u, which is past 2^30", pick->min_weight);
    if ((*n_biases += pick->n_biases) > width)
        return fail(err, TENON_ELIMIT, "the batch has more than %u biases", width);
    if (pick->n_biases > 0 && (!pick->biased || !pick->biases))
        return fail(err, TENON_EINVAL, "its biases are missing");

    for (uint32_t i = 0; i < pick->n_biases; i++) {
        if (pick->biased[i] >= width)
            return fail(err, TENON_EINVAL, "biased token %u is past the vocabulary of %u",
                        pick->biased[i], width);
    }
    return TENON_OK;
}

static int check_pick(const struct tenon_pick *pick, uint32_t width, size_t *n_biases,
                      struct tenon_error *err)
{
    int status = CHECK_STRUCT(pick, tenon_pick, n_top, err);

    if (status != TENON_OK)
        return status;
    if (pick->work & ~(TENON_PICK_DRAW | TENON_PICK_SCORE | TENON_PICK_ROW))
        return fail(err, TENON_EUNSUPPORTED, "this backend does not know work %u", pick->work);
    if (pick->n_top > TENON_MAX_TOP)
        return fail(err, TENON_ELIMIT, "n_top is %u, but the limit is %d", pick->n_top,
                    TENON_MAX_TOP);

    if (pick->work & TENON_PICK_DRAW)
        return check_draw(pick, width, n_biases, err);
    if ((pick->work & TENON_PICK_SCORE) && pick->token >= width)
        return fail(err, TENON_EINVAL, "token %u is past the vocabulary of %u", pick->token, width);
    return TENON_OK;
}

int stage_check_picks(const struct plan *plan, const struct tenon_batch *batch, size_t n_wanted,
                      struct tenon_error *err)
{
    size_t n_biases = 0;

    if (!batch->picks)
        return TENON_OK;
    if (plan->picks.width == 0)
        return fail(err, TENON_EINVAL, "picks need a first output that has only the wanted rows");

    for (size_t i = 0; i < n_wanted; i++) {
        int status = check_pick(batch->picks[i], plan->picks.width, &n_biases, err);

        if (status != TENON_OK) {
            error_wrap(err, "pick %zu", i);
            return status;
        }
    }
    return TENON_OK;
}
