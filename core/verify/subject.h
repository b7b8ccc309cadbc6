/* subject.h: a strategy under test, and the requests that it is tried with. */
#ifndef VERIFY_SUBJECT_H
#define VERIFY_SUBJECT_H

#include "loader/strategy.h"
#include "verify/verify.h"

enum { MAX_TRIALS = 32, N_PROMPT = 24, MAX_OUTPUT = 160 };

/* A request that the plugin acts on. */
struct trial {
    const char *text;
    const char *values[MAX_STRATEGY_FIELDS];
};

struct subject {
    struct library *library;
    const struct verify_options *options;
    const struct tenon_vocabulary *vocabulary;
    const char *const *fields;
    struct arena arena;

    /* A copy of the plugin's, where functions that it is too old to have are NULL. */
    union {
        struct tenon_processor processor;
        struct tenon_grammar grammar;
        struct tenon_drafter drafter;
    };
    struct tenon_strategy *strategy;

    struct trial trials[MAX_TRIALS];
    uint32_t n_trials;

    bool is_later_host; /* structs are handed over larger, as a later release would */
    struct {
        struct tenon_vocabulary known;
        uint64_t later[4];
    } shown_vocabulary;
};

#define finding(err, ...) fail((err), TENON_EINTERNAL, __VA_ARGS__)

/* Evaluates to the checked status of a call into the plugin, such as processor.adjust(...). */
#define SUBJECT_CALL(subject, err, call)                                                           \
    (call_begin((subject)->library->path, (err)), call_end((subject)->call, (err)))

/* Clear it either way. */
int subject_init(struct subject *subject, struct library *library,
                 const struct verify_options *options, struct tenon_error *err);
void subject_clear(struct subject *subject);

/* Closes the strategy, if it is open, and opens it anew. */
int subject_open(struct subject *subject, struct tenon_error *err);

/* Room for a struct that the plugin is handed, with a tail that it must leave alone. */
struct parcel {
    _Alignas(8) uint8_t bytes[192];
    uint32_t known_size;
    uint32_t size;
    uint8_t filling;
};

/* Returns the parcel's copy of a struct that opens with its size. */
void *parcel_pack(struct parcel *parcel, const struct subject *subject, const void *sized);
int parcel_check(const struct parcel *parcel, const char *function, const char *type,
                 struct tenon_error *err);

/* An array of 32-bit items, with a few more on each side to show writes outside it. Free it with
 * the subject's arena. */
void *fenced_new(struct subject *subject, size_t n_items);
bool fenced_is_intact(const void *items, size_t n_items);

/* The same number for the same two. */
uint32_t scramble(uint64_t seed, uint64_t index, uint32_t below);

/* Fills the prompt, which is [N_PROMPT], and packs the request. */
const struct tenon_request *subject_request(const struct subject *subject,
                                            const struct trial *trial, uint32_t seed,
                                            uint32_t *prompt, struct parcel *parcel);

/* What a model might say at a position. By the seed it is noise, a few words, or a loop. */
uint32_t subject_babble(const struct subject *subject, uint32_t seed, uint32_t position);

#endif
