/* Times the scheduler alone, with a long queue: `planning BATCH QUEUED slots|pages`.
 *
 * The last word says what keeps the queue waiting. It prints the mean batch size, and the mean and
 * the 99th percentile of the nanoseconds that a step spends in planning and committing. The
 * vocabulary is tiny, so that picking counts for nothing.
 */
#include "../unit/random.h"
#include "base/clock.h"
#include "sched/sched.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    N_VOCAB = 4,
    PAGE_TOKENS = 16,
    N_SHARED = 1024, /* tokens of each prompt that are the same in all */
    N_OWN = 256,
    MAX_OUTPUT = 256,
    MAX_ROWS = 2048,
    N_STEPS = 20000,
    STEP_NS = 10000000,
};

static void ignore_output(void *context, const struct output *output)
{
    (void)context;
    ASSERT(output->finish != FINISH_ERROR);
}

static void ignore_notice(void *context, const struct notice *notice)
{
    (void)context, (void)notice;
}

static uint64_t never_swap(void *context, const struct group_page *pages, uint32_t n_pages)
{
    (void)context, (void)pages, (void)n_pages;
    return UINT64_MAX;
}

static bool has_nothing(void *context, uint32_t group, const struct kv_name *name)
{
    (void)context, (void)group, (void)name;
    return false;
}

static void submit_one(struct sched *sched, uint64_t number)
{
    struct submit submit = {.attempt = number, .arrival = number, .n_prompt = N_SHARED + N_OWN};
    uint64_t dice = number;

    submit.params.max_tokens = 1 + random_below(&dice, MAX_OUTPUT);
    submit.params.deadline_ns = UINT64_MAX - 1;
    for (uint32_t i = 0; i < submit.n_prompt; i++)
        ASSERT(tokens_push(&submit.tokens, i < N_SHARED ? 0 : random_below(&dice, N_VOCAB)));
    sched_take(sched, &submit);
}

static int compare_times(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void run(struct sched *sched, uint32_t n_queued)
{
    static const float logits[MAX_ROWS * N_VOCAB];
    const struct tenon_result result = {.outputs = (const float *[]){logits}};
    static uint64_t times_ns[N_STEPS];
    uint64_t n_submitted = 0;
    double total_ns = 0;
    double n_sequences = 0;

    for (uint64_t step = 0; step < N_STEPS; step++) {
        while (sched_counts(sched).n_requests - sched_counts(sched).n_running < n_queued)
            submit_one(sched, ++n_submitted);

        uint64_t start_ns = clock_now_ns();
        const struct tenon_batch *batch = sched_plan(sched, step * STEP_NS);
        ASSERT(batch);
        n_sequences += batch->n_sequences;
        sched_commit(sched, &result, (step + 1) * STEP_NS);

        times_ns[step] = clock_now_ns() - start_ns;
        total_ns += (double)times_ns[step];
    }

    qsort(times_ns, N_STEPS, sizeof *times_ns, compare_times);
    printf("%.1f %.0f %ju\n", n_sequences / N_STEPS, total_ns / N_STEPS,
           (uintmax_t)times_ns[N_STEPS - N_STEPS / 100]);
}

int main(int argc, char **argv)
{
    static const struct vocabulary vocabulary;
    static const struct strategies strategies;
    static const struct page_store store = {.swap_cost_ns = never_swap, .has = has_nothing};
    uint32_t batch = argc == 4 ? (uint32_t)strtoul(argv[1], NULL, 10) : 0;
    uint32_t n_queued = argc == 4 ? (uint32_t)strtoul(argv[2], NULL, 10) : 0;

    if (batch == 0 || batch > MAX_ROWS / 4 || n_queued == 0) {
        fputs("usage: planning BATCH QUEUED slots|pages\n", stderr);
        return 2;
    }

    bool short_of_pages = strcmp(argv[3], "pages") == 0;
    uint32_t n_own_tokens = short_of_pages ? N_OWN + MAX_OUTPUT * 3 / 4 : 2 * (N_OWN + MAX_OUTPUT);
    uint32_t n_pages = (N_SHARED + MAX_OUTPUT / 4 + batch * n_own_tokens) / PAGE_TOKENS;
    struct tenon_limits limits = {
        .max_rows = MAX_ROWS,
        .max_wanted_rows = MAX_ROWS,
        .max_sequences = short_of_pages ? 4 * batch : batch,
        .max_context = N_SHARED + N_OWN + MAX_OUTPUT,
        .n_pages = &n_pages,
    };
    struct sched_settings settings = {
        .limits = &limits,
        .page_tokens = PAGE_TOKENS,
        .n_vocab = N_VOCAB,
        .doubling_position = 1500,
        .policy = {.queue = n_queued,
                   .watermark_tokens = MAX_OUTPUT,
                   .stream_gap_ms = 100,
                   .resume_safe_ms = 1000,
                   .draft_control = true,
                   .prefix_cache = true},
        .vocabulary = &vocabulary,
        .store = &store,
        .strategies = &strategies,
        .sink = {.output = ignore_output, .notice = ignore_notice},
    };
    struct tenon_error err = ERROR_INIT;
    struct sched *sched;

    ASSERT(sched_new(&settings, &sched, &err) == TENON_OK);
    run(sched, n_queued);
    sched_free(sched);
    return 0;
}
