#include "verify/subject.h"

#include <string.h>
#include <sys/param.h>

enum {
    FILLING = 0xA5,
    FENCE_BYTES = 256,
    LATER_BYTES = sizeof((struct subject *)0)->shown_vocabulary.later,
    N_STYLES = 3,
    N_FEW_WORDS = 7,
};

static uint32_t known_table_size(uint32_t kind)
{
    if (kind == TENON_KIND_LOGIT_PROCESSOR)
        return TENON_PROCESSOR_SIZE;
    return kind == TENON_KIND_GRAMMAR ? TENON_GRAMMAR_SIZE : TENON_DRAFTER_SIZE;
}

int subject_init(struct subject *subject, struct library *library,
                 const struct verify_options *options, struct tenon_error *err)
{
    uint32_t size = *(const uint32_t *)library->interface;
    size_t n_fields = 0;

    *subject = (struct subject){
        .library = library,
        .options = options,
        .vocabulary = options->vocabulary,
        .fields = verify_fields(library),
    };
    memcpy(&subject->processor, library->interface,
           MIN(size, known_table_size(library->plugin->kind)));

    while (subject->fields[n_fields])
        n_fields++;
    if (n_fields > MAX_STRATEGY_FIELDS)
        return finding(err, "it takes %zu request fields, and the most is %d", n_fields,
                       MAX_STRATEGY_FIELDS);
    return subject_open(subject, err);
}

/* The three tables open alike. */
_Static_assert(offsetof(struct tenon_processor, close) == offsetof(struct tenon_grammar, close) &&
                   offsetof(struct tenon_processor, close) == offsetof(struct tenon_drafter, close),
               "open() and close() are called through the processor's table");

static void subject_close(struct subject *subject)
{
    if (subject->shown_vocabulary.known.size > 0)
        subject->processor.close(subject->strategy);
    subject->shown_vocabulary.known.size = 0;
}

void subject_clear(struct subject *subject)
{
    subject_close(subject);
    arena_free(&subject->arena);
}

int subject_open(struct subject *subject, struct tenon_error *err)
{
    struct tenon_vocabulary *shown = &subject->shown_vocabulary.known;
    const struct verify_target *target = &subject->options->target;

    subject_close(subject);
    if (target->self && target->before_open(target->self, err) != TENON_OK)
        return error_status(err);

    *shown = *subject->vocabulary;
    shown->size += subject->is_later_host ? LATER_BYTES : 0;

    int status = SUBJECT_CALL(
        subject, err, processor.open(&subject->library->host.abi, shown, &subject->strategy, err));
    if (status == TENON_OK)
        return target->self ? target->after_open(target->self, err) : TENON_OK;

    shown->size = 0;
    return error_wrap(err, "open() failed");
}

void *parcel_pack(struct parcel *parcel, const struct subject *subject, const void *sized)
{
    parcel->known_size = *(const uint32_t *)sized;
    parcel->size = parcel->known_size + (subject->is_later_host ? LATER_BYTES : 0);
    parcel->filling = subject->is_later_host ? 0 : FILLING;
    ASSERT(parcel->size < sizeof parcel->bytes);

    memset(parcel->bytes, parcel->filling, sizeof parcel->bytes);
    memcpy(parcel->bytes, sized, parcel->known_size);
    memcpy(parcel->bytes, &parcel->size, sizeof parcel->size);
    return parcel->bytes;
}

int parcel_check(const struct parcel *parcel, const char *function, const char *type,
                 struct tenon_error *err)
{
    if (memcmp(parcel->bytes, &parcel->size, sizeof parcel->size) != 0)
        return finding(err, "%s changed the size of its struct %s: set its fields one by one",
                       function, type);

    for (size_t i = parcel->known_size; i < sizeof parcel->bytes; i++) {
        if (parcel->bytes[i] != parcel->filling)
            return finding(err, "%s wrote past the last field of its struct %s", function, type);
    }
    return TENON_OK;
}

void *fenced_new(struct subject *subject, size_t n_items)
{
    size_t n_bytes = n_items * sizeof(uint32_t) + 2 * FENCE_BYTES;
    uint8_t *bytes = arena_alloc(&subject->arena, n_bytes, 1);

    return bytes ? (uint8_t *)memset(bytes, FILLING, n_bytes) + FENCE_BYTES : NULL;
}

bool fenced_is_intact(const void *items, size_t n_items)
{
    const uint8_t *before = (const uint8_t *)items - FENCE_BYTES;
    const uint8_t *after = (const uint8_t *)items + n_items * sizeof(uint32_t);

    for (size_t i = 0; i < FENCE_BYTES; i++) {
        if (before[i] != FILLING || after[i] != FILLING)
            return false;
    }
    return true;
}

uint32_t scramble(uint64_t seed, uint64_t index, uint32_t below)
{
    uint64_t mixed = (seed + 1) * UINT64_C(0x9E3779B97F4A7C15) + index;

    for (int round = 0; round < 3; round++)
        mixed = (mixed ^ mixed >> 29) * UINT64_C(0xBF58476D1CE4E5B9);
    return (uint32_t)((mixed >> 32) * below >> 32);
}

const struct tenon_request *subject_request(const struct subject *subject,
                                            const struct trial *trial, uint32_t seed,
                                            uint32_t *prompt, struct parcel *parcel)
{
    struct tenon_request request = {
        .size = TENON_REQUEST_SIZE,
        .n_prompt = seed % 4 == 3 ? 1 : N_PROMPT,
        .prompt = prompt,
        .values = trial->values,
        .max_tokens = 2 * MAX_OUTPUT,
        .in_thinking = subject->vocabulary->think_start != TENON_NO_TOKEN && seed % 2 == 0,
    };

    for (uint32_t i = 0; i < N_PROMPT; i++)
        prompt[i] = subject_babble(subject, seed, MAX_OUTPUT + i);
    return parcel_pack(parcel, subject, &request);
}

/* One of a few tokens, the first of which ends a sentence. */
static uint32_t few_words(const struct tenon_vocabulary *vocabulary, uint32_t seed, uint32_t index)
{
    uint32_t word = scramble(seed, index, N_FEW_WORDS);
    uint32_t token = scramble(seed + 1000, word, vocabulary->n_tokens);

    for (uint32_t n = 0; word == 0 && n < vocabulary->n_tokens; n++) {
        if (vocabulary->flags[token] & TENON_TOKEN_SENTENCE_END)
            break;
        token = (token + 1) % vocabulary->n_tokens;
    }
    return token;
}

uint32_t subject_babble(const struct subject *subject, uint32_t seed, uint32_t position)
{
    const struct tenon_vocabulary *vocabulary = subject->vocabulary;
    uint32_t style = seed % N_STYLES;

    if (style == 2 && position >= 10)
        return few_words(vocabulary, seed, position % (3 + seed % 5));

    if (vocabulary->think_start != TENON_NO_TOKEN && scramble(seed + 2000, position, 40) == 0)
        return scramble(seed, position, 2) ? vocabulary->think_start : vocabulary->think_end;

    return style == 1 ? few_words(vocabulary, seed, position)
                      : scramble(seed, position, vocabulary->n_tokens);
}
