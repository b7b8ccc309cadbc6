#include "speed.h"

#include "model.h"
#include "peer.h"
#include "verify/backend/rig.h"

#include <tenon/picks.h>

#include <math.h>
#include <stdio.h>
#include <time.h>

#define N_SHAPES 3

struct workout {
    struct shape shapes[N_SHAPES];
    size_t copy_bytes;
    uint32_t prompt_rows;
    uint32_t n_steps; /* of decoding, after the prompt */
    uint32_t n_rounds;
};

/* The first shape is timed in every type that a large matrix comes in, and beside the peer. The
 * others add one kind of op each. */
static const char *const shape_names[N_SHAPES] = {"dense", "hybrid", "experts"};

static const struct workout full = {
    {
        {32, 4096, 32, 8, 128, 14336, .n_tokens = 128256},
        {16, 4096, 16, 4, 256, 12288, 65536, .n_state_heads = 32, .state_width = 128},
        {12, 2048, 32, 4, 128, 768, 32768, .n_experts = 128, .n_chosen = 8},
    },
    1 << 30,
    1024,
    128,
    5,
};

static const struct workout tiny = {
    {
        {1, 256, 2, 1, 128, 256, .n_tokens = 64},
        {1, 256, 1, 1, 256, 256, 64, .n_state_heads = 8, .state_width = 32},
        {2, 256, 2, 1, 128, 256, 64, .n_experts = 2, .n_chosen = 1},
    },
    1 << 20,
    8,
    3,
    1,
};

static const struct workout *workout;
static struct gpu_stream *stream;

static void must(int status)
{
    if (status != 0)
        trial_fail("the GPU failed: %s", gpu_status_text(status));
}

/* Of the fastest round, after one to warm up. */
static double seconds_of(void (*run)(const void *), const void *context)
{
    double best = INFINITY;

    run(context);
    for (uint32_t i = 0; i < workout->n_rounds; i++) {
        struct timespec start;
        struct timespec end;

        clock_gettime(CLOCK_MONOTONIC, &start);
        run(context);
        clock_gettime(CLOCK_MONOTONIC, &end);
        best = fmin(best, (end.tv_sec - start.tv_sec) + 1e-9 * (end.tv_nsec - start.tv_nsec));
    }
    return best;
}

/* Random F16s, because a card that works on zeros draws less power and runs faster. */
static void *random_memory(size_t n_bytes)
{
    uint64_t random = 1;
    void *pinned;
    void *memory;

    must(gpu_pinned_new(&pinned, n_bytes));
    must(gpu_memory_new(&memory, n_bytes));
    sketch_fill(&sketch_types[1], pinned, n_bytes / 2, 0.1, &random);

    must(gpu_copy(stream, memory, pinned, n_bytes));
    must(gpu_stream_wait(stream));
    gpu_pinned_free(pinned);
    return memory;
}

static void copy_halves(const void *memory)
{
    size_t half = workout->copy_bytes / 2;

    for (uint32_t i = 0; i < workout->n_steps; i++)
        must(gpu_copy(stream, (uint8_t *)memory + half, memory, half));
    must(gpu_stream_wait(stream));
}

/* Bytes read and bytes written, in a second. */
static double measure_copies(void)
{
    void *memory = random_memory(workout->copy_bytes);
    double seconds = seconds_of(copy_halves, memory);

    gpu_memory_free(memory);
    return (double)workout->copy_bytes * workout->n_steps / seconds;
}

struct operands {
    void *out;
    void *x;
    void *weights[N_PRODUCTS];
};

static bool multiply(const struct operands *operands, enum product product)
{
    struct size size = model_product_size(workout->shapes, product);

    return peer_multiply(stream, operands->out, operands->x, operands->weights[product],
                         workout->prompt_rows, size.n_channels, size.n_columns);
}

static void multiply_layers(const void *operands)
{
    for (uint32_t i = 0; i < workout->shapes[0].n_layers * N_PRODUCTS; i++)
        trial_expect(multiply(operands, i % N_PRODUCTS));
    must(gpu_stream_wait(stream));
}

/* Prompt tokens in a second, if the layers' products were all the work. 0 with no peer. */
static double measure_peer(void)
{
    size_t n_bytes = sizeof(uint16_t) * workout->prompt_rows * workout->shapes[0].hidden_width;
    struct operands operands = {random_memory(n_bytes), random_memory(n_bytes), {NULL}};
    double rate = 0;

    for (enum product i = 0; i < N_PRODUCTS; i++) {
        struct size size = model_product_size(workout->shapes, i);

        operands.weights[i] = random_memory(sizeof(uint16_t) * size.n_channels * size.n_columns);
    }
    if (multiply(&operands, QUERY))
        rate = workout->prompt_rows / seconds_of(multiply_layers, &operands);

    for (enum product i = 0; i < N_PRODUCTS; i++)
        gpu_memory_free(operands.weights[i]);
    gpu_memory_free(operands.out);
    gpu_memory_free(operands.x);
    return rate;
}

/* The prompt's batch, and then one for each step. */
struct session {
    struct tenon_instance *instance;
    struct solo **solos;
};

static void submit(const struct session *session, uint32_t index)
{
    trial_ok(trial.backend->submit(session->instance, &session->solos[index]->batch, &trial.err));
}

static void await_token(const struct session *session)
{
    trial_expect(rig_wait(session->instance)->picked[0]->token != TENON_NO_TOKEN);
}

static void prefill(const void *session)
{
    submit(session, 0);
    await_token(session);
}

/* As the scheduler does it: each step is launched before the last one's token is read. */
static void decode(const void *session)
{
    submit(session, 1);
    for (uint32_t step = 1; step <= workout->n_steps; step++) {
        if (step < workout->n_steps)
            submit(session, step + 1);
        await_token(session);
    }
}

/* In the first slot, from each batch to the next. */
static void keep_state(struct tenon_sequence *sequence)
{
    uint32_t *slots = trial_alloc(sequence->n_rows, sizeof(*slots));

    slots[sequence->n_rows - 1] = 1;
    sequence->write_slots = slots;
    sequence->read_slot = sequence->position > 0;
}

static struct session start_session(const struct sketch *s, const struct tenon_limits *limits)
{
    static const struct tenon_pick greedy = {TENON_PICK_SIZE, TENON_PICK_DRAW, .top_p = 1};
    static const struct tenon_pick *const picks[] = {&greedy};
    struct session session = {trial_load(&s->program, limits),
                              trial_alloc(workout->n_steps + 1, sizeof(struct solo *))};

    session.solos[0] = rig_solo(s, 0, workout->prompt_rows, 0);
    for (uint32_t step = 1; step <= workout->n_steps; step++) {
        session.solos[step] = rig_solo(s, workout->prompt_rows + step - 1, 1, 0);
        session.solos[step]->tokens[0] = TENON_PICKED_TOKEN;
    }

    for (uint32_t i = 0; i <= workout->n_steps; i++) {
        session.solos[i]->batch.picks = picks;
        if (s->program.n_cache_groups == SKETCH_GROUPS)
            keep_state(&session.solos[i]->sequence);
    }
    return session;
}

static void measure_model(size_t shape, const struct sketch_type *type, double copy_rate,
                          double peer_rate)
{
    struct sketch *s = model_new(&workout->shapes[shape], type->type);
    struct tenon_limits *limits = rig_limits(workout->prompt_rows + workout->n_steps);
    uint64_t page_bytes[SKETCH_GROUPS] = {0};
    struct tenon_memory memory = {TENON_MEMORY_SIZE, .page_bytes = page_bytes};

    limits->max_wanted_rows = 1;
    trial_ok(trial.backend->measure(trial.device, &s->program, limits, &memory, &trial.err));

    uint64_t n_bytes = memory.weight_bytes + memory.scratch_bytes;

    for (size_t i = 0; i < SKETCH_GROUPS; i++)
        n_bytes += limits->n_pages[i] * page_bytes[i];

    printf("%-9s%-8s", shape_names[shape], type->name);
    if (n_bytes > trial.info->free_bytes) {
        printf("  does not fit on this card\n");
        return;
    }

    struct session session = start_session(s, limits);
    double prefill_rate = workout->prompt_rows / seconds_of(prefill, &session);
    double decode_rate = workout->n_steps / seconds_of(decode, &session);

    /* A step both reads and writes the state. */
    double step_bytes =
        memory.weight_bytes - model_idle_bytes(s) + 2.0 * page_bytes[TENON_CACHE_RECURRENT];

    printf("%13.1f%11.2f%16.0f", decode_rate, decode_rate * step_bytes / copy_rate, prefill_rate);
    printf(peer_rate > 0 ? "%12.2f\n" : "           -\n", prefill_rate / peer_rate);
    fflush(stdout);
}

static bool is_timed(size_t shape, enum tenon_type type)
{
    if (shape == 0)
        return type != TENON_TYPE_F32 && type != TENON_TYPE_BF16;
    return type == TENON_TYPE_F16 || type == TENON_TYPE_Q4_K;
}

void speed_run(const struct conformance *options, bool is_tiny)
{
    workout = is_tiny ? &tiny : &full;
    trial_begin(options);
    trial_open(0);
    must(gpu_stream_new(&stream));

    double copy_rate = measure_copies();
    double peer_rate = measure_peer();

    printf("\n%s: %u tokens of prompt, then %u steps\n", trial.info->description,
           workout->prompt_rows, workout->n_steps);
    printf("copies read and write %.0f GB/s\n", copy_rate / 1e9);
    if (peer_rate > 0)
        printf("cuBLAS does the dense layers' products in F16 at %.0f tokens/s\n", peer_rate);
    printf("\nmodel    weights  decode tok/s  of copies   prefill tok/s   of cuBLAS\n");

    for (size_t shape = 0; shape < N_SHAPES; shape++) {
        for (size_t i = 0; i < COUNT_OF(sketch_types); i++) {
            if (!is_timed(shape, sketch_types[i].type))
                continue;

            trial_open(0);
            measure_model(shape, &sketch_types[i], copy_rate, shape == 0 ? peer_rate : 0);
            trial_release();
        }
    }
    gpu_stream_free(stream);
}
