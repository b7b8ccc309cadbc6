/* Damaged headers and failed allocations. The sanitizers do much of the checking. */
#include "hybrid_files.h"

#include "model/model.h"

enum { N_MUTATIONS = 3000 };

static struct tenon_error err = ERROR_INIT;
static uint64_t random_state;

/* The linker sends the core's allocations here. The one that finds this at 0 fails. */
static long allocations_to_failure = -1;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker fixes these names
void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *old, size_t size);

void *__wrap_malloc(size_t size)
{
    return allocations_to_failure-- == 0 ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return allocations_to_failure-- == 0 ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return allocations_to_failure-- == 0 ? NULL : __real_realloc(old, size);
}
// NOLINTEND(bugprone-reserved-identifier)

static size_t random_below(size_t limit)
{
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (size_t)(random_state >> 33) % limit;
}

static void note_progress(void *context, uint64_t read_bytes, uint64_t total_bytes)
{
    *(uint64_t *)context = total_bytes - read_bytes;
}

/* Does what a backend would. A failure must come with a message. */
static int load(const char *path)
{
    uint64_t unread_bytes = 1;
    struct program_options options = {
        .quantize_to = TENON_TYPE_Q8_0, .on_progress = note_progress, .context = &unread_bytes};
    struct model *model = NULL;
    struct program *program = NULL;

    err.message[0] = '\0';
    int status = model_open(path, &model, &err);
    if (status == TENON_OK)
        status = model_program(model, &options, &program, &err);
    if (status == TENON_OK)
        status = program_read_weights(program, &err);

    program_free(program);
    model_free(model);
    assert_true(status == TENON_OK ? unread_bytes == 0 : err.message[0] != '\0');
    return status;
}

static void check_every_cut(const char *model_path, const char *path, struct buf *file,
                            size_t header_len)
{
    assert_ok(load(model_path));

    for (size_t len = file->len - 1; len > 0; len -= len > header_len + 999 ? 997 : 1) {
        assert_int_equal(truncate(path, (off_t)len), 0);
        assert_fails(load(model_path), TENON_EINVAL,
                     len < 4 && path == model_path ? "not a GGUF" : "cut short");
    }
    buf_free(file);
}

TEST(a_gguf_cut_anywhere_is_refused)
{
    struct buf file = {0};

    check_every_cut(paths.gguf, paths.gguf, &file, make_llama_gguf(&file, 3));
}

TEST(a_safetensors_file_cut_anywhere_is_refused)
{
    struct buf file = {0};

    check_every_cut(paths.folder, paths.safetensors, &file, make_gpt2_safetensors(&file));
}

static void mutate(char *header, size_t len)
{
    static const uint64_t edges[] = {0, 1, 9, 255, INT32_MAX, UINT32_MAX, 1ull << 62, UINT64_MAX};
    static const char symbols[] = "0123456789-.e,[]{}\"";
    size_t at = random_below(len - sizeof edges[0]);

    switch (random_below(4)) {
    case 0:
        header[at] = (char)(header[at] ^ 1 << random_below(8));
        break;
    case 1:
        memcpy(header + at, &edges[random_below(COUNT(edges))], 4u << random_below(2));
        break;
    case 2:
        memmove(header + at, header + random_below(len - 8), 1 + random_below(8));
        break;
    default:
        /* Changing a digit often keeps JSON valid, which reaches the checks behind the parser. */
        while (at < len - 1 && (header[at] < '0' || header[at] > '9'))
            at++;
        header[at] = symbols[random_below(sizeof symbols - 1)];
    }
}

static void check_mutations(const char *model_path, const char *path, struct buf *file,
                            size_t header_len)
{
    char header[4096];
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    int n_refused = 0;

    assert_in_range(header_len, 16, sizeof header);
    random_state = header_len;
    for (int i = 0; i < N_MUTATIONS; i++) {
        memcpy(header, buf_text(file), header_len);
        for (size_t n = random_below(2) + 1; n > 0; n--)
            mutate(header, header_len);
        assert_int_equal(pwrite(fd, header, header_len, 0), header_len);

        int status = load(model_path);
        assert_int_not_equal(status, TENON_ENOMEM);
        n_refused += status != TENON_OK;
    }

    assert_in_range(n_refused, N_MUTATIONS / 2, N_MUTATIONS - 1);
    close(fd);
    buf_free(file);
}

TEST(a_mutated_gguf_header_loads_or_is_refused)
{
    struct buf file = {0};

    check_mutations(paths.gguf, paths.gguf, &file, make_llama_gguf(&file, 3));
}

TEST(a_mutated_safetensors_header_loads_or_is_refused)
{
    struct buf file = {0};

    check_mutations(paths.folder, paths.safetensors, &file, make_gpt2_safetensors(&file));
}

TEST(a_mutated_config_loads_or_is_refused)
{
    struct buf file = {0};

    buf_append_text(&file, GPT2_CONFIG);
    check_mutations(paths.folder, paths.config, &file, file.len);
}

TEST(a_mutated_hybrid_config_loads_or_is_refused)
{
    struct buf file = {0};

    write_hybrid();
    buf_append_text(&file, HYBRID_CONFIG);
    check_mutations(paths.folder, paths.config, &file, file.len);
}

static void check_failed_allocations(const char *path)
{
    long n = 0;

    for (;; n++) {
        allocations_to_failure = n;
        int status = load(path);
        bool one_failed = allocations_to_failure < 0;
        allocations_to_failure = -1;

        assert_int_equal(status, one_failed ? TENON_ENOMEM : TENON_OK);
        if (!one_failed)
            break;
    }
    assert_true(n > 20);
}

TEST(every_failed_allocation_is_reported)
{
    check_failed_allocations(paths.gguf);
    check_failed_allocations(paths.folder);
    write_hybrid();
    check_failed_allocations(paths.folder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(a_gguf_cut_anywhere_is_refused),
        MODEL_TEST(a_safetensors_file_cut_anywhere_is_refused),
        MODEL_TEST(a_mutated_gguf_header_loads_or_is_refused),
        MODEL_TEST(a_mutated_safetensors_header_loads_or_is_refused),
        MODEL_TEST(a_mutated_config_loads_or_is_refused),
        MODEL_TEST(a_mutated_hybrid_config_loads_or_is_refused),
        MODEL_TEST(every_failed_allocation_is_reported),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
