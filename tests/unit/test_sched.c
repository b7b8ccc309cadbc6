/* The real scheduler on a fake backend, whose logits are a hash of what the pages that it is given
 * really hold. A wrong page, position or row then gives a wrong token. */
#include "random.h"
#include "sched/sched.h"
#include "unit.h"

enum {
    N_VOCAB = 12,
    PAGE_TOKENS = 4,
    CONTEXT = 64,
    MAX_PAGES = 64,
    MAX_ROWS = 40,
    N_REQUESTS = 12
};

struct transcript {
    struct tokens output;
    uint64_t digest; /* of every output, logprobs included */
    enum finish finish;
};

struct rig {
    struct sched *sched;
    struct tenon_limits limits;
    uint32_t n_pages;
    uint32_t pages[MAX_PAGES][PAGE_TOKENS];
    struct transcript transcripts[N_REQUESTS];
};

static const struct vocabulary *letters(void)
{
    static uint32_t ends[N_VOCAB] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
    static uint32_t end_token = 0;
    static const struct vocabulary vocabulary = {
        .bytes = {.data = "abcdefghijk", .len = 11},
        .ends = {.ids = ends, .len = N_VOCAB},
        .end_tokens = {.ids = &end_token, .len = 1},
    };

    return &vocabulary;
}

static void record(void *context, const struct output *output)
{
    struct transcript *transcript = &((struct rig *)context)->transcripts[output->attempt];
    uint32_t bits;

    assert_int_equal(transcript->finish, FINISH_NONE);
    transcript->finish = output->finish;
    if (output->kind == OUTPUT_TOKEN)
        assert_true(tokens_push(&transcript->output, output->token.id));

    memcpy(&bits, &output->token.logprob, sizeof bits);
    transcript->digest =
        ((transcript->digest * 31 + output->position) * 31 + output->token.id) * 31 + bits;
}

static void rig_init(struct rig *rig, uint32_t n_pages, uint32_t rows, uint32_t wanted,
                     uint32_t running)
{
    struct tenon_error err = ERROR_INIT;
    struct sched_settings settings = {&rig->limits, PAGE_TOKENS, N_VOCAB, letters(), {record, rig}};

    *rig = (struct rig){.n_pages = n_pages};
    rig->limits = (struct tenon_limits){
        .max_rows = rows,
        .max_wanted_rows = wanted,
        .max_sequences = running,
        .max_context = CONTEXT,
        .n_pages = &rig->n_pages,
    };
    assert_ok(sched_new(&settings, &rig->sched, &err));
}

static void rig_clear(struct rig *rig)
{
    sched_free(rig->sched);
    for (int i = 0; i < N_REQUESTS; i++)
        tokens_free(&rig->transcripts[i].output);
}

static uint32_t *slot(struct rig *rig, const struct tenon_sequence *sequence, uint32_t position)
{
    uint32_t page = sequence->pages[0][position / PAGE_TOKENS];

    assert_true(page < rig->n_pages);
    return &rig->pages[page][position % PAGE_TOKENS];
}

/* Returns the batch's number of rows. */
static uint32_t step(struct rig *rig)
{
    const struct tenon_batch *batch = sched_plan(rig->sched);
    float logits[MAX_ROWS * N_VOCAB];
    uint32_t n_rows = 0;
    uint32_t n_wanted = 0;

    if (!batch)
        return 0;
    assert_true(batch->n_rows <= rig->limits.max_rows &&
                batch->n_sequences <= rig->limits.max_sequences);

    for (uint32_t s = 0; s < batch->n_sequences; s++) {
        const struct tenon_sequence *sequence = batch->sequences[s];

        for (uint32_t row = 0; row < sequence->n_rows; row++) {
            uint64_t hash = 0;

            *slot(rig, sequence, sequence->position + row) = batch->tokens[n_rows++];
            if (row < sequence->n_rows - sequence->n_wanted)
                continue;

            for (uint32_t position = 0; position <= sequence->position + row; position++)
                hash = hash * 1000003 + *slot(rig, sequence, position) + 1;
            for (int id = 0; id < N_VOCAB; id++)
                logits[n_wanted * N_VOCAB + id] =
                    (float)random_below(&hash, id ? 4000 : 2500) / 1000;
            assert_true(++n_wanted <= rig->limits.max_wanted_rows);
        }
    }

    assert_int_equal(n_rows, batch->n_rows);
    sched_commit(rig->sched, logits);
    return n_rows;
}

static void drain(struct rig *rig)
{
    for (int n = 0; step(rig) > 0; n++)
        assert_true(n < 100000);

    struct sched_counts counts = sched_counts(rig->sched);
    assert_int_equal(counts.n_waiting + counts.n_running, 0);
    assert_int_equal(counts.n_free_pages, rig->n_pages);
}

static struct submit plain_request(uint64_t attempt, uint32_t n_prompt, uint32_t max_tokens)
{
    struct submit submit = {.attempt = attempt, .arrival = attempt, .n_prompt = n_prompt};

    submit.params = (struct params){.max_tokens = max_tokens, .ignore_eos = true};
    for (uint32_t i = 0; i < n_prompt; i++)
        assert_true(tokens_push(&submit.tokens, (uint32_t)(attempt + i) % N_VOCAB));
    return submit;
}

static struct submit random_request(uint64_t seed, uint64_t attempt)
{
    seed = seed * N_REQUESTS + attempt;

    uint32_t n_prompt = 1 + random_below(&seed, 40);
    struct submit submit =
        plain_request(attempt, n_prompt, random_below(&seed, CONTEXT - n_prompt + 1));
    struct params *params = &submit.params;

    params->sampling = (struct sampling){.seed = seed, .top_p = 0.9F};
    params->sampling.temperature = (float)random_below(&seed, 2);
    params->priority = (enum priority)random_below(&seed, N_PRIORITIES);
    params->min_tokens = random_below(&seed, 8);
    params->ignore_eos = random_below(&seed, 2);
    params->logprobs = true;
    params->prompt_logprobs = random_below(&seed, 3) == 0;
    assert_true(stop_list_add(&params->stop_strings, "ab", 2 * (size_t)random_below(&seed, 2)));
    return submit;
}

static void take(struct rig *rig, struct submit submit)
{
    sched_take(rig->sched, &submit);
}

/* Returns the number of preemptions. */
static uint64_t check_random_traffic(uint64_t seed)
{
    uint64_t dice = seed;
    uint32_t n_pages = CONTEXT / PAGE_TOKENS + random_below(&dice, 12);
    uint32_t rows = 1 + random_below(&dice, MAX_ROWS);
    uint32_t wanted = 1 + random_below(&dice, rows);
    bool cancelled[N_REQUESTS] = {0};
    struct rig busy;
    struct rig solo;

    rig_init(&busy, n_pages, rows, wanted, 1 + random_below(&dice, 8));
    rig_init(&solo, MAX_PAGES, MAX_ROWS, MAX_ROWS, 1);

    for (uint32_t i = 0; i < N_REQUESTS; i++) {
        take(&solo, random_request(seed, i));
        drain(&solo);

        take(&busy, random_request(seed, i));
        for (uint32_t n = random_below(&dice, 6); n > 0; n--)
            step(&busy);

        uint32_t victim = random_below(&dice, 4 * N_REQUESTS);
        if (victim <= i && busy.transcripts[victim].finish == FINISH_NONE) {
            sched_cancel(busy.sched, victim);
            cancelled[victim] = true;
        }
    }
    drain(&busy);

    for (int i = 0; i < N_REQUESTS; i++) {
        assert_in_range(solo.transcripts[i].finish, FINISH_STOP_TOKEN, FINISH_LENGTH);
        assert_int_equal(busy.transcripts[i].finish,
                         cancelled[i] ? FINISH_NONE : solo.transcripts[i].finish);
        if (!cancelled[i] && busy.transcripts[i].digest != solo.transcripts[i].digest)
            fail_msg("seed %ju: request %d differs from its solo run", (uintmax_t)seed, i);
    }

    uint64_t n_preemptions = sched_counts(busy.sched).n_preemptions;
    rig_clear(&busy);
    rig_clear(&solo);
    return n_preemptions;
}

TEST(every_request_gets_its_solo_output_under_pressure)
{
    uint64_t n_preemptions = 0;

    for (uint64_t seed = 0; seed < 1000; seed++)
        n_preemptions += check_random_traffic(seed);
    assert_true(n_preemptions > 500);
}

TEST(a_stream_keeps_its_row_while_a_prompt_is_prefilled)
{
    struct rig rig;

    rig_init(&rig, MAX_PAGES, 8, 8, 4);
    take(&rig, plain_request(1, 2, 20));
    assert_int_equal(step(&rig), 2);

    take(&rig, plain_request(0, 35, 1));
    for (size_t n = 2; n <= 6; n++) {
        assert_int_equal(step(&rig), 8);
        assert_int_equal(rig.transcripts[1].output.len, n);
    }
    assert_int_equal(rig.transcripts[0].finish, FINISH_LENGTH);
    rig_clear(&rig);
}

TEST(a_higher_class_is_admitted_first)
{
    struct submit urgent = plain_request(2, 3, 1);
    struct rig rig;

    rig_init(&rig, MAX_PAGES, 8, 8, 1);
    urgent.params.priority = PRIORITY_HIGH;
    take(&rig, plain_request(1, 2, 1));
    take(&rig, plain_request(0, 1, 1));
    take(&rig, urgent);

    assert_int_equal(step(&rig), 3);
    assert_int_equal(step(&rig), 1);
    assert_int_equal(step(&rig), 2);
    rig_clear(&rig);
}

TEST(a_record_goes_on_where_it_was_left)
{
    struct rig rig;

    rig_init(&rig, MAX_PAGES, 8, 8, 1);
    struct submit whole = plain_request(0, 5, 20);
    struct submit resumed = plain_request(0, 5, 20);
    const struct tokens *output = &rig.transcripts[0].output;

    whole.params.sampling = resumed.params.sampling = (struct sampling){9, 0, 0, 1, 1, 0};
    take(&rig, whole);
    drain(&rig);

    resumed.attempt = 1;
    assert_true(tokens_append(&resumed.tokens, output->ids, 7));
    take(&rig, resumed);
    drain(&rig);

    assert_int_equal(rig.transcripts[1].output.len, 13);
    assert_memory_equal(rig.transcripts[1].output.ids, output->ids + 7, 13 * sizeof(uint32_t));
    rig_clear(&rig);
}

TEST(a_bad_submit_or_a_failed_step_ends_only_its_own_requests)
{
    struct tenon_error err = ERROR_INIT;
    struct submit past_vocabulary = plain_request(2, 1, 1);
    struct rig rig;

    rig_init(&rig, MAX_PAGES, 8, 8, 1);
    past_vocabulary.tokens.ids[0] = N_VOCAB;
    take(&rig, plain_request(0, 0, 1));
    take(&rig, plain_request(1, 2, CONTEXT));
    take(&rig, past_vocabulary);
    take(&rig, plain_request(3, 2, 2));
    take(&rig, plain_request(4, 2, 2));

    assert_non_null(sched_plan(rig.sched));
    error_set(&err, TENON_EINTERNAL, "it broke");
    sched_abort(rig.sched, &err);
    drain(&rig);

    for (int i = 0; i < 5; i++)
        assert_int_equal(rig.transcripts[i].finish, i < 4 ? FINISH_ERROR : FINISH_LENGTH);
    rig_clear(&rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_gets_its_solo_output_under_pressure),
        cmocka_unit_test(a_stream_keeps_its_row_while_a_prompt_is_prefilled),
        cmocka_unit_test(a_higher_class_is_admitted_first),
        cmocka_unit_test(a_record_goes_on_where_it_was_left),
        cmocka_unit_test(a_bad_submit_or_a_failed_step_ends_only_its_own_requests),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
