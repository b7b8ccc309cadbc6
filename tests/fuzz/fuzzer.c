/* libFuzzer's way in. TENON_FUZZ_TARGET names the target, and TENON_FUZZ_WORDS may name a file of
 * words for the mutator, one on each line. */
#include "fuzz.h"
#include "mutate.h"

#include <stdio.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max_len, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t len, const uint8_t *other,
                                 size_t other_len, uint8_t *out, size_t max_len, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t len, size_t max_len);

static const struct target *target = targets;
static struct mutator mutator = {.mutate_bytes = LLVMFuzzerMutate};

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    const char *name = getenv("TENON_FUZZ_TARGET");
    const char *words = getenv("TENON_FUZZ_WORDS");

    (void)argc, (void)argv;
    while (target->name && !(name && strcmp(target->name, name) == 0))
        target++;
    if (!target->name) {
        fputs("TENON_FUZZ_TARGET must name a folder of tests/fuzz/corpus\n", stderr);
        exit(2);
    }

    if (words)
        mutate_read_words(&mutator, words);

    /* A plugin has to be loaded by now, for its coverage to count. */
    target_run(target, "", 0);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t len)
{
    target_run(target, data, len);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t len, size_t max_len, unsigned seed)
{
    mutator.seed = seed;
    return mutate_input(&mutator, (struct bytes){(const char *)data, len}, NULL, data, max_len);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *data, size_t len, const uint8_t *other,
                                 size_t other_len, uint8_t *out, size_t max_len, unsigned seed)
{
    mutator.seed = seed;
    return mutate_input(&mutator, (struct bytes){(const char *)data, len},
                        &(struct bytes){(const char *)other, other_len}, out, max_len);
}
