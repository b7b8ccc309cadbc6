/* attend.c: stores keys and values in their pages, and attends over them.
 *
 * Each query attends to each block of 128 positions by itself, and the results are merged in order
 * of position. So it makes no difference which queries go together, or whether threads share out
 * the blocks and leave the merging for afterwards, as they do when there are few queries.
 */
#include "common/check.h"
#include "instance.h"

#include <math.h>
#include <string.h>

#define SPAN_QUERIES ((size_t)8 * TILE_QUERIES)
#define STORE_TASK_ROWS ((size_t)2 * PAGE_TOKENS)
#define MIN_SHARED_STORES 8 /* fewer heads are not worth handing to another thread */

/* Blocks are shared out if threads would otherwise have fewer tasks than this each. */
#define TASKS_PER_THREAD 4

/* Heads with less to read than this share a task, in which each can prefetch for the next. */
#define TASK_BYTES ((size_t)512 << 10)

/* The room for unmerged blocks: this many rows at the full context, but no more bytes than this. */
#define SPLIT_ROWS 4
#define MAX_SPLIT_BYTES ((size_t)64 << 20)

/* Queries of one sequence that read the same KV head. Each KV head has the same spans. A sequence's
 * query number i belongs to its row i / group, where `group` query heads share a KV head. */
struct span {
    const struct tenon_sequence *sequence;
    size_t first_row;      /* the sequence's, among the step's rows */
    size_t first_position; /* of that row */
    size_t first_query;
    size_t n_queries;
    size_t first_block;
    size_t n_blocks;
    size_t first_partial; /* if split: of [KV head][block][query] */
};

struct attend {
    const struct tenon_instance *instance;
    const struct step *step;
    const struct tenon_attend *op;
    size_t group;
    size_t value_width; /* padded */
    struct span *spans;
    size_t n_spans;
    size_t n_tasks;  /* if blocks are not shared out */
    size_t n_pieces; /* that a span's blocks are split into */
    void *partials;
};

/* One span and KV head, in a thread's scratch. */
struct work {
    const struct attend *job;
    const struct span *span;
    size_t kv_head;
    const uint8_t *next_pages[BLOCK_PAGES]; /* what the thread reads after the span's last block */
    void *totals;
    void *partials; /* of one tile */
    float *queries;
    size_t first[SPAN_QUERIES]; /* the positions that each query sees */
    size_t end[SPAN_QUERIES];
};

size_t attend_thread_bytes(const struct step *step)
{
    return (SPAN_QUERIES + TILE_QUERIES) * partial_bytes(step->attend.head.value_width) +
           SPAN_QUERIES * step->attend.op.key_width * sizeof(float);
}

static size_t span_list_bytes(const struct tenon_instance *instance, const struct step *step)
{
    size_t group = step->attend.op.n_heads / step->attend.op.n_kv_heads;
    size_t n_spans = instance->bounds.max_sequences +
                     instance->bounds.max_rows[step->rows] * group / SPAN_QUERIES;

    return round_up(n_spans * sizeof(struct span), CACHE_LINE_BYTES);
}

size_t attend_shared_bytes(const struct tenon_instance *instance, const struct step *step)
{
    size_t n_partials = divide_up(instance->bounds.max_context, BLOCK_TOKENS) *
                        step->attend.op.n_heads * SPLIT_ROWS;

    return span_list_bytes(instance, step) +
           smaller(n_partials * partial_bytes(step->attend.head.value_width), MAX_SPLIT_BYTES);
}

static uint8_t *head_in_page(const struct attend *job, const struct tenon_sequence *sequence,
                             size_t index, size_t kv_head)
{
    return pages_head(job->instance, &job->step->attend,
                      sequence->pages[job->op->cache_group][index], kv_head);
}

static void store_head(const struct attend *job, size_t row, size_t kv_head)
{
    const struct kernels *kernels = job->instance->kernels;
    const struct row *place = &job->instance->rows[row];
    size_t key_width = job->op->key_width;
    size_t value_width = job->op->value_width;
    size_t slot = place->position % PAGE_TOKENS;
    const float *key = view_row(&job->step->in[1], row) + kv_head * key_width;
    const float *value = view_row(&job->step->in[2], row) + kv_head * value_width;
    uint8_t *head = head_in_page(job, place->sequence, place->position / PAGE_TOKENS, kv_head);
    float rotated[MAX_HEAD_WIDTH];

    if (job->step->attend.k_rope.angles) {
        rope_head(kernels, &job->step->attend.k_rope, row, key, rotated);
        key = rotated;
    }

    head_store_key(kernels, &job->step->attend.head, head, slot, key);
    head_store_value(kernels, &job->step->attend.head, head, slot, value, value_width);
}

static void store_rows(void *context, size_t task, uint32_t thread)
{
    const struct attend *job = context;
    size_t first = task / job->op->n_kv_heads * STORE_TASK_ROWS;
    size_t end = smaller(first + STORE_TASK_ROWS, job->instance->n_rows[TENON_ROWS_ALL]);

    (void)thread;
    for (size_t row = first; row < end; row++)
        store_head(job, row, task % job->op->n_kv_heads);
}

static void store_all(struct attend *job)
{
    size_t n_rows = job->instance->n_rows[TENON_ROWS_ALL];
    size_t n_tasks = divide_up(n_rows, STORE_TASK_ROWS) * job->op->n_kv_heads;

    if (n_rows * job->op->n_kv_heads >= MIN_SHARED_STORES) {
        pool_run(job->instance->pool, n_tasks, store_rows, job);
        return;
    }
    for (size_t task = 0; task < n_tasks; task++)
        store_rows(job, task, 0);
}

static size_t first_seen(const struct attend *job, const struct span *span, size_t query)
{
    size_t n_through = span->first_position + query / job->group + 1;

    return job->op->window ? n_through - smaller(n_through, job->op->window) : 0;
}

static size_t end_seen(const struct attend *job, const struct span *span, size_t query)
{
    if (job->op->bidirectional)
        return (size_t)span->sequence->position + span->sequence->n_rows;
    return span->first_position + query / job->group + 1;
}

static void work_init(struct work *work, const struct attend *job, size_t index, uint32_t thread)
{
    work->job = job;
    work->span = &job->spans[index / job->op->n_kv_heads];
    work->kv_head = index % job->op->n_kv_heads;
    memset(work->next_pages, 0, sizeof(work->next_pages));
    work->totals = thread_scratch(job->instance, thread);
    work->partials = partial_at(work->totals, job->value_width, SPAN_QUERIES);
    work->queries = (float *)partial_at(work->partials, job->value_width, TILE_QUERIES);

    for (size_t i = 0; i < work->span->n_queries; i++) {
        work->first[i] = first_seen(job, work->span, work->span->first_query + i);
        work->end[i] = end_seen(job, work->span, work->span->first_query + i);
    }
}

static size_t row_of(const struct work *work, size_t i)
{
    return work->span->first_row + (work->span->first_query + i) / work->job->group;
}

static size_t head_of(const struct work *work, size_t i)
{
    return work->kv_head * work->job->group + (work->span->first_query + i) % work->job->group;
}

static void gather_queries(const struct work *work)
{
    const struct attend *job = work->job;
    const struct step *step = job->step;
    const struct kernels *kernels = job->instance->kernels;
    size_t width = job->op->key_width;

    for (size_t i = 0; i < work->span->n_queries; i++) {
        size_t row = row_of(work, i);
        const float *query = view_row(&step->in[0], row) + head_of(work, i) * width;
        float *out = work->queries + i * width;

        if (step->attend.q_rope.angles) {
            rope_head(kernels, &step->attend.q_rope, batch_row(job->instance, step->rows, row),
                      query, out);
            query = out;
        }
        kernels->scale(out, query, job->op->scale, width);
    }
}

/* Looks up only the pages that the span sees: the others may be gone, or not there yet. */
static void find_pages(const struct attend *job, const struct span *span, size_t kv_head,
                       size_t block, const uint8_t **pages)
{
    size_t last_query = span->first_query + span->n_queries - 1;
    size_t first = first_seen(job, span, span->first_query) / PAGE_TOKENS;
    size_t end = divide_up(end_seen(job, span, last_query), PAGE_TOKENS);

    for (size_t i = 0; i < BLOCK_PAGES; i++) {
        size_t index = block * BLOCK_PAGES + i;

        pages[i] = index >= first && index < end ? head_in_page(job, span->sequence, index, kv_head)
                                                 : NULL;
    }
}

/* For a task's first block. The kernel prefetches each later one during the one before. */
static void prefetch_keys(const struct work *work, size_t block)
{
    const uint8_t *pages[BLOCK_PAGES];

    find_pages(work->job, work->span, work->kv_head, block, pages);
    for (size_t i = 0; i < BLOCK_PAGES; i++) {
        size_t n_bytes = pages[i] ? work->job->step->attend.head.value_scales : 0;

        for (size_t offset = 0; offset < n_bytes; offset += CACHE_LINE_BYTES)
            prefetch(pages[i] + offset);
    }
}

static bool sees(const struct work *work, size_t i, size_t block)
{
    return work->first[i] < (block + 1) * BLOCK_TOKENS && work->end[i] > block * BLOCK_TOKENS;
}

/* Leaves the results in unmerged[query] if that is given, and otherwise merges them. */
static void attend_block(const struct work *work, size_t block, void *unmerged)
{
    const struct attend *job = work->job;
    const struct kernels *kernels = job->instance->kernels;
    size_t start = block * BLOCK_TOKENS;
    size_t width = job->value_width;
    bool is_last = block + 1 == work->span->first_block + work->span->n_blocks;
    size_t i = 0;
    struct attention a = {job->step->attend.head, .soft_cap = job->op->soft_cap};

    find_pages(job, work->span, work->kv_head, block, a.pages);

    while (i < work->span->n_queries && !sees(work, i, block))
        i++;

    while (i < work->span->n_queries && sees(work, i, block)) {
        size_t first_query = i;

        a.queries = work->queries + i * a.layout.key_width;
        a.partials = unmerged ? partial_at(unmerged, width, i) : work->partials;

        for (a.n_queries = 0;
             a.n_queries < TILE_QUERIES && i < work->span->n_queries && sees(work, i, block); i++) {
            a.first[a.n_queries] = larger(work->first[i], start) - start;
            a.end[a.n_queries++] = smaller(work->end[i] - start, BLOCK_TOKENS);
        }

        /* Any sooner, and the next block would push this one out of the nearest cache. */
        if (i == work->span->n_queries && is_last)
            memcpy(a.next_pages, work->next_pages, sizeof(a.next_pages));
        else if (i == work->span->n_queries)
            find_pages(job, work->span, work->kv_head, block + 1, a.next_pages);
        kernels->attend(&a);

        for (size_t q = 0; !unmerged && q < a.n_queries; q++)
            kernels->merge(partial_at(work->totals, width, first_query + q),
                           partial_at(a.partials, width, q), width);
    }
}

static void clear_totals(const struct work *work)
{
    size_t width = work->job->value_width;

    memset(work->totals, 0, work->span->n_queries * partial_bytes(width));
    for (size_t i = 0; i < work->span->n_queries; i++)
        partial_at(work->totals, width, i)->max = -INFINITY;
}

static void write_totals(const struct work *work)
{
    const struct attend *job = work->job;
    size_t width = job->op->value_width;

    for (size_t i = 0; i < work->span->n_queries; i++) {
        const struct partial *total = partial_at(work->totals, job->value_width, i);
        float *out = view_row(&job->step->out, row_of(work, i)) + head_of(work, i) * width;

        job->instance->kernels->scale(out, total->mixed, 1 / total->sum, width);
    }
}

/* Tasks go from the last span to the first, so that the longest start soonest. */
static void attend_whole(void *context, size_t task, uint32_t thread)
{
    const struct attend *job = context;
    size_t n_kv_heads = job->op->n_kv_heads;
    size_t from_start = job->n_tasks - 1 - task;
    size_t first = job->n_spans * n_kv_heads * from_start / job->n_tasks;
    size_t end = job->n_spans * n_kv_heads * (from_start + 1) / job->n_tasks;
    struct work work;

    for (size_t index = first; index < end; index++) {
        const struct span *next = &job->spans[(index + 1) / n_kv_heads];

        work_init(&work, job, index, thread);
        if (index == first)
            prefetch_keys(&work, work.span->first_block);
        if (index + 1 < end)
            find_pages(job, next, (index + 1) % n_kv_heads, next->first_block, work.next_pages);

        gather_queries(&work);
        clear_totals(&work);
        for (size_t i = 0; i < work.span->n_blocks; i++)
            attend_block(&work, work.span->first_block + i, NULL);
        write_totals(&work);
    }
}

static void *unmerged_block(const struct work *work, size_t i)
{
    const struct span *span = work->span;

    return partial_at(work->job->partials, work->job->value_width,
                      span->first_partial + (work->kv_head * span->n_blocks + i) * span->n_queries);
}

static void attend_piece(void *context, size_t task, uint32_t thread)
{
    const struct attend *job = context;
    size_t piece = task % job->n_pieces;
    struct work work;

    work_init(&work, job, task / job->n_pieces, thread);

    size_t first = work.span->n_blocks * piece / job->n_pieces;
    size_t end = work.span->n_blocks * (piece + 1) / job->n_pieces;

    if (first == end)
        return;

    prefetch_keys(&work, work.span->first_block + first);
    gather_queries(&work);
    for (size_t i = first; i < end; i++)
        attend_block(&work, work.span->first_block + i, unmerged_block(&work, i));
}

static void merge_pieces(void *context, size_t task, uint32_t thread)
{
    const struct attend *job = context;
    size_t width = job->value_width;
    struct work work;

    work_init(&work, job, task, thread);
    clear_totals(&work);

    for (size_t i = 0; i < work.span->n_blocks; i++) {
        for (size_t q = 0; q < work.span->n_queries; q++) {
            if (sees(&work, q, work.span->first_block + i))
                job->instance->kernels->merge(partial_at(work.totals, width, q),
                                              partial_at(unmerged_block(&work, i), width, q),
                                              width);
        }
    }
    write_totals(&work);
}

/* Returns how many partials it would take to leave every block unmerged. */
static size_t list_spans(struct attend *job)
{
    const struct tenon_batch *batch = job->instance->batch;
    size_t n_partials = 0;
    size_t first_row = 0;

    for (size_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];
        size_t n_rows = job->step->rows == TENON_ROWS_ALL ? sequence->n_rows : sequence->n_wanted;

        for (size_t query = 0; query < n_rows * job->group; query += SPAN_QUERIES) {
            struct span *span = &job->spans[job->n_spans++];

            *span = (struct span){
                .sequence = sequence,
                .first_row = first_row,
                .first_position = (size_t)sequence->position + sequence->n_rows - n_rows,
                .first_query = query,
                .n_queries = smaller(SPAN_QUERIES, n_rows * job->group - query),
                .first_partial = n_partials,
            };
            span->first_block = first_seen(job, span, query) / BLOCK_TOKENS;
            span->n_blocks =
                divide_up(end_seen(job, span, query + span->n_queries - 1), BLOCK_TOKENS) -
                span->first_block;

            n_partials += job->op->n_kv_heads * span->n_blocks * span->n_queries;
        }
        first_row += n_rows;
    }
    return n_partials;
}

/* 1 unless splitting evens out the threads' work. */
static size_t count_pieces(const struct attend *job)
{
    size_t n_threads = pool_threads(job->instance->pool);
    size_t n_tasks = job->n_spans * job->op->n_kv_heads;
    size_t most_blocks = 0;

    if (n_threads == 1 || n_tasks == 0 || n_tasks >= TASKS_PER_THREAD * n_threads ||
        (job->n_spans == 1 && n_tasks % n_threads == 0))
        return 1;

    for (size_t i = 0; i < job->n_spans; i++)
        most_blocks = larger(most_blocks, job->spans[i].n_blocks);

    /* A piece of less than two blocks is not worth the extra step. */
    return larger(1, smaller(most_blocks / 2, n_threads));
}

/* No more than there are heads in all spans. The heaviest span decides, so that a long sequence
 * among short ones is not left to one thread. */
static size_t count_tasks(const struct attend *job)
{
    size_t n_heads = job->n_spans * job->op->n_kv_heads;
    size_t most_pages = 0;

    for (size_t i = 0; i < job->n_spans; i++) {
        const struct span *span = &job->spans[i];
        size_t n_seen = end_seen(job, span, span->first_query + span->n_queries - 1) -
                        first_seen(job, span, span->first_query);

        most_pages = larger(most_pages, divide_up(n_seen, PAGE_TOKENS) *
                                            divide_up(span->n_queries, FEW_QUERIES));
    }

    size_t n_shares = divide_up(n_heads * most_pages * job->step->attend.head.n_bytes, TASK_BYTES);
    return smaller(round_up(n_shares, pool_threads(job->instance->pool)), n_heads);
}

void attend_run(const struct tenon_instance *instance, const struct step *step)
{
    size_t list_bytes = span_list_bytes(instance, step);
    struct attend job = {
        .instance = instance,
        .step = step,
        .op = &step->attend.op,
        .group = step->attend.op.n_heads / step->attend.op.n_kv_heads,
        .value_width = step->attend.head.value_width,
        .spans = shared_scratch(instance),
        .partials = (uint8_t *)shared_scratch(instance) + list_bytes,
    };
    size_t room = (instance->shared_bytes - list_bytes) / partial_bytes(job.value_width);

    store_all(&job);

    job.n_pieces = list_spans(&job) <= room ? count_pieces(&job) : 1;
    size_t n_tasks = job.n_spans * job.op->n_kv_heads;

    if (job.n_pieces == 1) {
        job.n_tasks = count_tasks(&job);
        pool_run(instance->pool, job.n_tasks, attend_whole, &job);
    } else {
        pool_run(instance->pool, n_tasks * job.n_pieces, attend_piece, &job);
        pool_run(instance->pool, n_tasks, merge_pieces, &job);
    }
}
