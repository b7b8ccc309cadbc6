/* The target frames: what a later stage reads from a link, over a socket pair.
 *
 * The part "hello" is the greeting. The parts "batch" and "adapter" then go as frames with the
 * right tags, and "wire" follows them as it is, so nothing in it may be taken for a frame.
 */
#include "fuzz.h"

#include "engine/link.h"
#include "engine/stages/parcel.h"

#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_PART_BYTES = 16 << 10, TIMEOUT_MS = 1000 };
enum { PAGE_TOKENS = 4, WINDOW = 6, N_PAGES = 50, N_SLOTS = 8, SITE = 1, WIDTH = 2 };

static const struct setup setup = {.groups = {.window = WINDOW, .is_recurrent = true}};
static const struct tenon_limits limits = {
    .max_rows = 16,
    .max_wanted_rows = 8,
    .max_sequences = 4,
    .max_context = 40,
    .n_adapter_slots = 2,
    .n_pages = (const uint32_t[]){N_PAGES, N_PAGES, N_SLOTS},
};

static void check_sequence(const struct tenon_sequence *sequence)
{
    ASSERT(sequence->n_rows > 0 && sequence->n_wanted <= sequence->n_rows);
    ASSERT(sequence->read_slot <= N_SLOTS && sequence->adapter_slot <= limits.n_adapter_slots);
    ASSERT((uint64_t)sequence->position + sequence->n_rows <= limits.max_context);

    for (uint32_t at = 0; at < sequence->position + sequence->n_rows; at++) {
        ASSERT(sequence->pages[0][at / PAGE_TOKENS] < N_PAGES);
        ASSERT(at + WINDOW <= sequence->position || sequence->pages[1][at / PAGE_TOKENS] < N_PAGES);
    }
    for (uint32_t row = 0; sequence->write_slots && row < sequence->n_rows; row++)
        ASSERT(sequence->write_slots[row] <= N_SLOTS);
}

static bool read_batch(struct words words)
{
    struct parcel parcel = {0};
    struct parcel copy = {0};
    struct tokens written = {0};

    ASSERT(parcel_init(&parcel, &setup, &limits, PAGE_TOKENS) &&
           parcel_init(&copy, &setup, &limits, PAGE_TOKENS));

    bool is_taken = parcel_read(&parcel, words);
    if (is_taken) {
        ASSERT(parcel.batch.n_rows <= limits.max_rows);
        for (uint32_t i = 0; i < parcel.batch.n_sequences; i++)
            check_sequence(parcel.batch.sequences[i]);

        parcel_cut(&copy, &parcel.batch, 0, parcel.batch.n_rows);
        ASSERT(parcel_write(&copy, &written) && written.len == words.len);
    }

    tokens_free(&written);
    parcel_clear(&parcel);
    parcel_clear(&copy);
    return is_taken;
}

static bool read_adapter(struct words words)
{
    const struct tenon_op op = {
        .kind = TENON_OP_LINEAR,
        .n_inputs = 1,
        .inputs = (const struct tenon_operand *[]){&(struct tenon_operand){.width = WIDTH}},
        .attributes = &(struct tenon_linear){.size = TENON_LINEAR_SIZE, .adapter_site = SITE},
    };
    const struct tenon_program program = {.n_ops = 1, .ops = (const struct tenon_op *[]){&op}};
    struct arena arena = {0};
    struct tokens written = {0};
    const struct tenon_adapter *adapter = parcel_read_adapter(words, &program, &arena);

    if (adapter) {
        ASSERT(parcel_write_adapter(adapter, &program, 0, 1, &written) && written.len == words.len);
        ASSERT(words.len == 0 || memcmp(written.ids, words.next, words.len * 4) == 0);
    }

    tokens_free(&written);
    arena_free(&arena);
    return adapter != NULL;
}

static void send_as_it_is(int fd, struct bytes part)
{
    size_t len = MIN(part.len, MAX_PART_BYTES);

    ASSERT(len == 0 || write(fd, part.data, len) == (ssize_t)len);
}

/* The caller's end borrows the key, which an input could not guess. */
static bool pass_frame(struct link *link, int caller_fd, struct bytes part,
                       bool (*read_words)(struct words words))
{
    struct link caller = *link;
    struct buf frame = {0};

    if (part.len == 0 || part.len > MAX_PART_BYTES)
        return true;

    caller.fd = caller_fd;
    caller.is_caller = true;
    ASSERT(link_send(&caller, part.data, part.len));
    ASSERT(link_receive_some(link, &frame, MAX_PART_BYTES) && frame.len == part.len);

    bool is_taken = read_words((struct words){(const void *)frame.data, frame.len / 4});
    buf_free(&frame);
    return is_taken;
}

bool fuzz_frames(const struct input *input)
{
    enum { HELLO_BYTES = 32 };
    struct bytes hello = input_find(input, "hello");
    struct buf frame = {0};
    struct link link;
    int ends[2];

    ASSERT(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0);
    ASSERT(link_init(&link, "tenon-fuzzing 1", ends[0], TIMEOUT_MS));

    send_as_it_is(ends[1], (struct bytes){hello.data, MIN(hello.len, HELLO_BYTES)});
    if (hello.len < HELLO_BYTES)
        shutdown(ends[1], SHUT_WR);

    bool is_taken = link_answer(&link, "secret");
    if (is_taken) {
        is_taken &= pass_frame(&link, ends[1], input_find(input, "batch"), read_batch);
        is_taken &= pass_frame(&link, ends[1], input_find(input, "adapter"), read_adapter);

        send_as_it_is(ends[1], input_find(input, "wire"));
        shutdown(ends[1], SHUT_WR);
        ASSERT(!link_receive_some(&link, &frame, MAX_PART_BYTES));
    }
    ASSERT(link_has_failed(&link) && link.error.message[0]);

    buf_free(&frame);
    link_clear(&link);
    close(ends[1]);
    return is_taken;
}
