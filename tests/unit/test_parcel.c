/* A batch that is cut into parts and sent down a chain of stages computes what it would whole. */
#include "engine/stages/parcel.h"
#include "engine/stages/stage.h"
#include "random.h"
#include "unit.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_SEQUENCES = 4, MAX_EACH = 12, MAX_ROWS = MAX_SEQUENCES * MAX_EACH };
enum { PAGE_TOKENS = 4, WINDOW = 6, CONTEXT = 40, N_PAGES = 50, N_SLOTS = 60 };

static const struct setup setup = {.groups = {.window = WINDOW, .is_recurrent = true}};
static const struct tenon_limits limits = {
    .max_rows = MAX_ROWS,
    .max_wanted_rows = MAX_ROWS,
    .max_sequences = MAX_SEQUENCES,
    .max_context = CONTEXT,
    .n_pages = (const uint32_t[]){N_PAGES, N_PAGES, N_SLOTS},
};

struct sample {
    struct tenon_batch batch;
    struct tenon_sequence sequences[MAX_SEQUENCES];
    const struct tenon_sequence *list[MAX_SEQUENCES];
    const uint32_t *tables[MAX_SEQUENCES][MAX_CACHE_GROUPS];
    uint32_t pages[MAX_SEQUENCES][2][CONTEXT / PAGE_TOKENS];
    uint32_t write_slots[MAX_SEQUENCES][MAX_EACH];
    uint32_t tokens[MAX_ROWS];
};

/* A row's result is a hash of all that it may depend on. */
struct device {
    uint64_t slots[N_SLOTS + 1];
    uint64_t results[MAX_ROWS];
    uint64_t n_results;
};

/* Sequence i reads no slot or slot i + 1, which one of its rows may write too. */
static void draw_sample(struct sample *sample, uint64_t *seed)
{
    uint32_t last_slot = MAX_SEQUENCES;

    *sample = (struct sample){.batch = {.tokens = sample->tokens, .sequences = sample->list}};
    sample->batch.n_sequences = 1 + random_below(seed, MAX_SEQUENCES);

    for (uint32_t i = 0; i < sample->batch.n_sequences; i++) {
        struct tenon_sequence *sequence = &sample->sequences[i];

        sequence->n_rows = 1 + random_below(seed, MAX_EACH);
        sequence->n_wanted = random_below(seed, sequence->n_rows + 1);
        sequence->position = random_below(seed, CONTEXT - MAX_EACH);
        sequence->pages = sample->tables[i];
        sequence->read_slot = random_below(seed, 4) ? i + 1 : 0;
        sequence->write_slots = random_below(seed, 4) ? sample->write_slots[i] : NULL;

        for (uint32_t row = 0; row < sequence->n_rows; row++)
            sample->write_slots[i][row] = random_below(seed, 4) ? 0 : ++last_slot;
        sample->write_slots[i][random_below(seed, MAX_EACH)] = i + 1;

        for (uint32_t group = 0; group < 2; group++) {
            sample->tables[i][group] = sample->pages[i][group];
            for (uint32_t k = 0; k < CONTEXT / PAGE_TOKENS; k++)
                sample->pages[i][group][k] = random_below(seed, N_PAGES);
        }
        sample->list[i] = sequence;
        sample->batch.n_rows += sequence->n_rows;
    }
}

static void compute(struct device *device, const struct tenon_batch *batch)
{
    bool is_written[N_SLOTS + 1] = {false};

    for (uint32_t i = 0; i < batch->n_sequences; i++) {
        const struct tenon_sequence *sequence = batch->sequences[i];
        uint64_t state = device->slots[sequence->read_slot];

        for (uint32_t row = 0; row < sequence->n_rows; row++) {
            uint32_t page = (sequence->position + row) / PAGE_TOKENS;
            uint32_t slot = sequence->write_slots ? sequence->write_slots[row] : 0;
            uint32_t inputs[] = {sequence->position + row, sequence->pages[0][page],
                                 sequence->pages[1][page],
                                 row + sequence->n_wanted >= sequence->n_rows};

            state = digest_chain((struct digest){state, state}, inputs, sizeof inputs).low;
            device->results[device->n_results++] = state;
            if (slot > 0) {
                assert_false(is_written[slot]);
                is_written[slot] = true;
                device->slots[slot] = state;
            }
        }
    }
}

static bool deliver(const struct parcel *sent, struct parcel *received, struct tokens *words)
{
    words->len = 0;
    assert_true(parcel_write(sent, words));
    return parcel_read(received, (struct words){words->ids, words->len});
}

TEST(parts_give_the_same_rows_and_leave_the_same_slots)
{
    struct parcel sent = {0};
    struct parcel received = {0};
    struct tokens words = {0};
    struct sample sample;
    uint64_t seed = 1;
    uint32_t n_moved_cuts = 0;

    assert_true(parcel_init(&sent, &setup, &limits, PAGE_TOKENS));
    assert_true(parcel_init(&received, &setup, &limits, PAGE_TOKENS));

    for (int round = 0; round < 2000; round++) {
        struct device whole = {.slots = {0, 11, 22, 33, 44}};
        struct device in_parts = whole;

        draw_sample(&sample, &seed);
        compute(&whole, &sample.batch);

        for (uint32_t first = 0, end; first < sample.batch.n_rows; first = end) {
            uint32_t wished = first + 1 + random_below(&seed, MAX_EACH);

            wished = MIN(wished, sample.batch.n_rows);
            end = parcel_find_cut(&sent, &sample.batch, wished);
            n_moved_cuts += end != wished;

            parcel_cut(&sent, &sample.batch, first, end);
            assert_true(deliver(&sent, &received, &words));
            compute(&in_parts, &received.batch);
        }
        assert_memory_equal(&in_parts, &whole, sizeof whole);
    }

    assert_true(n_moved_cuts > 100);
    tokens_free(&words);
    parcel_clear(&sent);
    parcel_clear(&received);
}

TEST(a_page_or_slot_outside_its_pool_is_refused_unless_it_is_behind_the_window)
{
    uint32_t full[] = {0, 1, 2};
    uint32_t windowed[] = {0, 1, 2};
    uint32_t write_slot = 1;
    struct tenon_sequence sequence = {
        .n_rows = 1,
        .position = PAGE_TOKENS + WINDOW - 1,
        .pages = (const uint32_t *[]){full, windowed, NULL},
        .write_slots = &write_slot,
    };
    const struct {
        uint32_t *field;
        uint32_t most;
    } bounds[] = {
        {&full[0], N_PAGES - 1},
        {&windowed[1], N_PAGES - 1},
        {&write_slot, N_SLOTS},
        {&sequence.read_slot, N_SLOTS},
    };
    struct parcel sent = {0};
    struct parcel received = {0};
    struct tokens words = {0};

    assert_true(parcel_init(&sent, &setup, &limits, PAGE_TOKENS));
    assert_true(parcel_init(&received, &setup, &limits, PAGE_TOKENS));
    sent.batch.n_sequences = 1;
    windowed[0] = UINT32_MAX;

    for (size_t i = 0; i < 2 * sizeof bounds / sizeof *bounds; i++) {
        bool is_within = i % 2;

        *bounds[i / 2].field = bounds[i / 2].most + !is_within;
        sent.sequences[0] = sequence;
        assert_int_equal(deliver(&sent, &received, &words), is_within);
    }

    while (--words.len > 0)
        assert_false(parcel_read(&received, (struct words){words.ids, words.len}));

    tokens_free(&words);
    parcel_clear(&sent);
    parcel_clear(&received);
}

static void an_offer_with_no_room_or_other_layers_is_unsound(void **state)
{
    const struct stage_offer sound = {
        .layers = {2, 3},
        .max_rows = 1,
        .max_wanted_rows = 1,
        .max_sequences = 1,
        .max_context = STAGE_PAGE_TOKENS,
        .page_bytes = {64, 64},
        .n_pages = {1, 1},
    };
    struct stage_offer offer;
    uint32_t *const counts[] = {&offer.layers.first,    &offer.layers.end,    &offer.max_rows,
                                &offer.max_wanted_rows, &offer.max_sequences, &offer.max_context,
                                &offer.n_pages[0],      &offer.n_pages[1]};

    (void)state;
    assert_true(stage_offer_is_sound(&sound, 2));
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++) {
        offer = sound;
        --*counts[i];
        if (counts[i] == &offer.max_context)
            offer.max_context += 2;
        assert_false(stage_offer_is_sound(&offer, 2));
    }

    offer = sound;
    offer.page_bytes[0] = UINT64_MAX;
    assert_false(stage_offer_is_sound(&offer, 2));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(parts_give_the_same_rows_and_leave_the_same_slots),
        cmocka_unit_test(a_page_or_slot_outside_its_pool_is_refused_unless_it_is_behind_the_window),
        cmocka_unit_test(an_offer_with_no_room_or_other_layers_is_unsound),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
