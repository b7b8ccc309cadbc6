#include "engine/stages/parcel.h"

#include "model/slice.h"

#include <string.h>
#include <sys/param.h>

/* A batch is its sequences, each these words, its page tables and any slots that it writes. */
enum { N_ROWS, N_WANTED, POSITION, ADAPTER_SLOT, READ_SLOT, WRITES_SLOTS, SEQUENCE_WORDS };

/* An adapter is its deltas, each these words and then its two matrices. */
enum { SITE, FIRST_COLUMN, WIDTH, RANK, SCALE, DELTA_WORDS };

const uint32_t *words_take(struct words *words, size_t n)
{
    if (n > words->len)
        return NULL;

    words->next += n;
    words->len -= n;
    return words->next - n;
}

bool parcel_init(struct parcel *parcel, const struct setup *setup,
                 const struct tenon_limits *limits, uint32_t page_tokens)
{
    struct arena *arena = &parcel->arena;
    const struct tenon_sequence **list = arena_alloc(arena, limits->max_sequences, sizeof *list);

    parcel->setup = setup;
    parcel->limits = limits;
    parcel->n_tables = groups_count(setup->groups) - setup->groups.is_recurrent;
    parcel->page_tokens = page_tokens;
    parcel->sequences = arena_alloc(arena, limits->max_sequences, sizeof *parcel->sequences);
    parcel->tables = arena_alloc(arena, limits->max_sequences, sizeof *parcel->tables);
    parcel->write_slots = arena_alloc(arena, limits->max_rows, sizeof *parcel->write_slots);
    parcel->batch = (struct tenon_batch){
        .size = TENON_BATCH_SIZE,
        .tokens = arena_alloc(arena, limits->max_rows, sizeof *parcel->batch.tokens),
        .sequences = list,
    };

    if (!list || !parcel->sequences || !parcel->tables || !parcel->write_slots ||
        !parcel->batch.tokens)
        return false;
    for (uint32_t i = 0; i < limits->max_sequences; i++)
        list[i] = &parcel->sequences[i];
    return true;
}

void parcel_clear(struct parcel *parcel)
{
    arena_free(&parcel->arena);
}

/* The slot that takes the state over a cut before that row: the next to be written, from the row
 * before on. So none is touched that is not about to be overwritten. 0 if there is none. */
static uint32_t carrying_slot(const struct tenon_sequence *sequence, uint32_t row)
{
    for (uint32_t i = row - 1; sequence->write_slots && i < sequence->n_rows; i++) {
        if (sequence->write_slots[i] > 0)
            return sequence->write_slots[i];
    }
    return 0;
}

uint32_t parcel_find_cut(const struct parcel *parcel, const struct tenon_batch *whole, uint32_t row)
{
    uint32_t start = 0;

    for (uint32_t i = 0; parcel->setup->groups.is_recurrent && start < row; i++) {
        const struct tenon_sequence *sequence = whole->sequences[i];

        if (row < start + sequence->n_rows && carrying_slot(sequence, row - start) == 0)
            return start + sequence->n_rows;
        start += sequence->n_rows;
    }
    return row;
}

/* Leaves the piece with its sequence's rows from `from` to before `to`. */
static void cut_sequence(struct tenon_sequence *piece, uint32_t from, uint32_t to,
                         uint32_t *write_slots)
{
    const struct tenon_sequence whole = *piece;

    piece->position += from;
    piece->n_rows = to - from;
    piece->n_wanted = to - MIN(to, MAX(from, whole.n_rows - whole.n_wanted));
    if (!whole.write_slots)
        return;

    piece->write_slots = memcpy(write_slots, whole.write_slots + from, piece->n_rows * sizeof from);
    write_slots[piece->n_rows - 1] = carrying_slot(&whole, to);
    if (from > 0)
        piece->read_slot = carrying_slot(&whole, from);
}

void parcel_cut(struct parcel *parcel, const struct tenon_batch *whole, uint32_t first_row,
                uint32_t end_row)
{
    struct tenon_batch *batch = &parcel->batch;
    uint32_t start = 0;

    batch->n_rows = end_row - first_row;
    batch->n_sequences = 0;
    batch->tokens = whole->tokens + first_row;

    for (uint32_t i = 0; i < whole->n_sequences; start += whole->sequences[i++]->n_rows) {
        uint32_t from = MAX(start, first_row);
        uint32_t to = MIN(start + whole->sequences[i]->n_rows, end_row);

        if (from >= to)
            continue;

        struct tenon_sequence *piece = &parcel->sequences[batch->n_sequences++];

        *piece = *whole->sequences[i];
        cut_sequence(piece, from - start, to - start, parcel->write_slots + (from - first_row));
    }
}

static size_t table_len(const struct parcel *parcel, const struct tenon_sequence *sequence)
{
    return howmany((size_t)sequence->position + sequence->n_rows, parcel->page_tokens);
}

static bool write_sequence(const struct parcel *parcel, const struct tenon_sequence *sequence,
                           struct tokens *out)
{
    uint32_t head[SEQUENCE_WORDS] = {
        [N_ROWS] = sequence->n_rows,       [N_WANTED] = sequence->n_wanted,
        [POSITION] = sequence->position,   [ADAPTER_SLOT] = sequence->adapter_slot,
        [READ_SLOT] = sequence->read_slot, [WRITES_SLOTS] = sequence->write_slots != NULL,
    };
    bool ok = tokens_append(out, head, SEQUENCE_WORDS);

    for (uint32_t group = 0; ok && group < parcel->n_tables; group++)
        ok = tokens_append(out, sequence->pages[group], table_len(parcel, sequence));
    return ok &&
           (!sequence->write_slots || tokens_append(out, sequence->write_slots, sequence->n_rows));
}

bool parcel_write(const struct parcel *parcel, struct tokens *out)
{
    for (uint32_t i = 0; i < parcel->batch.n_sequences; i++) {
        if (!write_sequence(parcel, &parcel->sequences[i], out))
            return false;
    }
    return true;
}

/* The next `len` words, or NULL unless those from `first` on are all below `bound`. */
static const uint32_t *take_numbers(struct words *words, size_t len, size_t first, uint32_t bound)
{
    const uint32_t *numbers = words_take(words, len);

    for (size_t i = first; numbers && i < len; i++) {
        if (numbers[i] >= bound)
            return NULL;
    }
    return numbers;
}

static bool read_sequence(struct parcel *parcel, struct words *words, uint32_t index)
{
    const struct tenon_limits *limits = parcel->limits;
    const uint32_t *head = words_take(words, SEQUENCE_WORDS);
    struct tenon_sequence *sequence = &parcel->sequences[index];
    uint32_t n_slots = parcel->setup->groups.is_recurrent ? limits->n_pages[parcel->n_tables] : 0;

    if (!head || head[N_ROWS] == 0 || head[N_WANTED] > head[N_ROWS] ||
        (uint64_t)head[POSITION] + head[N_ROWS] > limits->max_context ||
        head[ADAPTER_SLOT] > limits->n_adapter_slots || head[READ_SLOT] > n_slots)
        return false;

    *sequence = (struct tenon_sequence){
        .size = TENON_SEQUENCE_SIZE,
        .n_rows = head[N_ROWS],
        .n_wanted = head[N_WANTED],
        .position = head[POSITION],
        .pages = parcel->tables[index],
        .read_slot = head[READ_SLOT],
        .adapter_slot = head[ADAPTER_SLOT],
    };

    for (uint32_t group = 0; group < parcel->n_tables; group++) {
        uint32_t first =
            setup_first_page(parcel->setup, group, sequence->position, parcel->page_tokens);

        parcel->tables[index][group] =
            take_numbers(words, table_len(parcel, sequence), first, limits->n_pages[group]);
        if (!parcel->tables[index][group])
            return false;
    }

    if (head[WRITES_SLOTS])
        sequence->write_slots = take_numbers(words, sequence->n_rows, 0, n_slots + 1);
    return !head[WRITES_SLOTS] || sequence->write_slots;
}

bool parcel_read(struct parcel *parcel, struct words words)
{
    const struct tenon_limits *limits = parcel->limits;
    uint64_t n_rows = 0;
    uint64_t n_wanted = 0;
    uint32_t n = 0;

    for (; words.len > 0; n++) {
        if (n == limits->max_sequences || !read_sequence(parcel, &words, n))
            return false;
        n_rows += parcel->sequences[n].n_rows;
        n_wanted += parcel->sequences[n].n_wanted;
    }

    parcel->batch.n_sequences = n;
    parcel->batch.n_rows = (uint32_t)n_rows;
    return n > 0 && n_rows <= limits->max_rows && n_wanted <= limits->max_wanted_rows;
}

static bool append_floats(struct tokens *out, const float *floats, size_t len)
{
    return tokens_append(out, (const void *)floats, len);
}

bool parcel_write_adapter(const struct tenon_adapter *adapter, const struct tenon_program *whole,
                          uint32_t first_layer, uint32_t end_layer, struct tokens *out)
{
    for (uint32_t i = 0; i < adapter->n_deltas; i++) {
        const struct tenon_delta *delta = adapter->deltas[i];
        const struct tenon_op *op = slice_find_site(whole, delta->site);
        uint32_t head[DELTA_WORDS] = {delta->site, delta->first_column, delta->width, delta->rank};

        memcpy(&head[SCALE], &delta->scale, sizeof delta->scale);
        if (op->layer >= first_layer && op->layer < end_layer &&
            (!tokens_append(out, head, DELTA_WORDS) ||
             !append_floats(out, delta->down, (size_t)delta->rank * op->inputs[0]->width) ||
             !append_floats(out, delta->up, (size_t)delta->rank * delta->width)))
            return false;
    }
    return true;
}

static bool read_delta(struct words *words, const struct tenon_program *program,
                       struct tenon_delta *delta)
{
    const uint32_t *head = words_take(words, DELTA_WORDS);
    const struct tenon_op *op = head ? slice_find_site(program, head[SITE]) : NULL;

    if (!op)
        return false;

    *delta = (struct tenon_delta){
        .size = TENON_DELTA_SIZE,
        .site = head[SITE],
        .first_column = head[FIRST_COLUMN],
        .width = head[WIDTH],
        .rank = head[RANK],
    };
    memcpy(&delta->scale, &head[SCALE], sizeof delta->scale);
    delta->down = (const void *)words_take(words, (size_t)delta->rank * op->inputs[0]->width);
    delta->up = (const void *)words_take(words, (size_t)delta->rank * delta->width);
    return delta->down && delta->up;
}

const struct tenon_adapter *
parcel_read_adapter(struct words words, const struct tenon_program *program, struct arena *arena)
{
    struct tenon_delta skipped;
    uint32_t n_deltas = 0;

    for (struct words rest = words; rest.len > 0; n_deltas++) {
        if (!read_delta(&rest, program, &skipped))
            return NULL;
    }

    struct tenon_delta *deltas = arena_alloc(arena, n_deltas, sizeof *deltas);
    const struct tenon_delta **list = arena_alloc(arena, n_deltas, sizeof *list);
    if (!deltas || !list)
        return NULL;

    for (uint32_t i = 0; i < n_deltas; i++) {
        read_delta(&words, program, &deltas[i]);
        list[i] = &deltas[i];
    }
    return arena_copy(arena, &(struct tenon_adapter){TENON_ADAPTER_SIZE, n_deltas, list},
                      sizeof(struct tenon_adapter));
}
