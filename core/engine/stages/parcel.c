#include "engine/stages/parcel.h"

#include "model/slice.h"

#include <string.h>
#include <sys/param.h>

/* A batch is its sequences, each these words and then its page table. */
enum { N_ROWS, N_WANTED, POSITION, ADAPTER_SLOT, SEQUENCE_WORDS };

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

bool parcel_init(struct parcel *parcel, const struct tenon_limits *limits, uint32_t page_tokens)
{
    struct arena *arena = &parcel->arena;
    const struct tenon_sequence **list = arena_alloc(arena, limits->max_sequences, sizeof *list);

    parcel->limits = limits;
    parcel->page_tokens = page_tokens;
    parcel->sequences = arena_alloc(arena, limits->max_sequences, sizeof *parcel->sequences);
    parcel->tables = arena_alloc(arena, limits->max_sequences, sizeof *parcel->tables);
    parcel->batch = (struct tenon_batch){
        .size = TENON_BATCH_SIZE,
        .tokens = arena_alloc(arena, limits->max_rows, sizeof *parcel->batch.tokens),
        .sequences = list,
    };

    if (!list || !parcel->sequences || !parcel->tables || !parcel->batch.tokens)
        return false;
    for (uint32_t i = 0; i < limits->max_sequences; i++)
        list[i] = &parcel->sequences[i];
    return true;
}

void parcel_clear(struct parcel *parcel)
{
    arena_free(&parcel->arena);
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
        struct tenon_sequence piece = *whole->sequences[i];
        uint32_t first_wanted = start + piece.n_rows - piece.n_wanted;
        uint32_t from = MAX(start, first_row);
        uint32_t to = MIN(start + piece.n_rows, end_row);

        if (from >= to)
            continue;

        piece.position += from - start;
        piece.n_rows = to - from;
        piece.n_wanted = to - MIN(to, MAX(from, first_wanted));
        parcel->sequences[batch->n_sequences++] = piece;
    }
}

static size_t table_len(const struct parcel *parcel, const struct tenon_sequence *sequence)
{
    return howmany((size_t)sequence->position + sequence->n_rows, parcel->page_tokens);
}

bool parcel_write(const struct parcel *parcel, struct tokens *out)
{
    for (uint32_t i = 0; i < parcel->batch.n_sequences; i++) {
        const struct tenon_sequence *sequence = &parcel->sequences[i];
        uint32_t head[SEQUENCE_WORDS] = {sequence->n_rows, sequence->n_wanted, sequence->position,
                                         sequence->adapter_slot};

        if (!tokens_append(out, head, SEQUENCE_WORDS) ||
            !tokens_append(out, sequence->pages[0], table_len(parcel, sequence)))
            return false;
    }
    return true;
}

static bool read_sequence(struct parcel *parcel, struct words *words, uint32_t index)
{
    const struct tenon_limits *limits = parcel->limits;
    const uint32_t *head = words_take(words, SEQUENCE_WORDS);
    struct tenon_sequence *sequence = &parcel->sequences[index];

    if (!head || head[N_ROWS] == 0 || head[N_WANTED] > head[N_ROWS] ||
        (uint64_t)head[POSITION] + head[N_ROWS] > limits->max_context ||
        head[ADAPTER_SLOT] > limits->n_adapter_slots)
        return false;

    *sequence = (struct tenon_sequence){
        .size = TENON_SEQUENCE_SIZE,
        .n_rows = head[N_ROWS],
        .n_wanted = head[N_WANTED],
        .position = head[POSITION],
        .pages = &parcel->tables[index],
        .adapter_slot = head[ADAPTER_SLOT],
    };

    const uint32_t *table = parcel->tables[index] = words_take(words, table_len(parcel, sequence));
    for (size_t i = 0; table && i < table_len(parcel, sequence); i++) {
        if (table[i] >= limits->n_pages[0])
            return false;
    }
    return table != NULL;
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
