/* machine.h: a parser that turns into a table of byte transitions as it is used.
 *
 * A state is a set of threads, each a cursor in some text with the set of stacks that say what
 * follows it. Sets are sorted, shared lists, so an ambiguous grammar does not multiply them, equal
 * states have equal ids, and going back is remembering a number.
 */
#ifndef GRAMMAR_MACHINE_H
#define GRAMMAR_MACHINE_H

#include "grammar/match/cursor.h"

#define STATE_DEAD 0
#define STATE_UNKNOWN UINT32_MAX

/* The first thread of a state, and through `others` the rest. */
struct thread {
    struct cursor cursor; /* EXPR_NONE in raw spelling stands for the end of the whole text */
    uint32_t stacks;
    uint32_t others;

    /* The state's transitions, for n_bytes from first_byte on. Other bytes lead nowhere. */
    uint32_t row;
    uint16_t n_bytes;
    uint8_t first_byte;
    bool has_row;

    uint32_t mask; /* where its mask is kept, if it is */
};

/* A member of either kind of set: two words of its own, and the stacks below it. */
struct entry {
    uint32_t a, b;
    uint32_t stacks;
};

struct machine {
    struct work *work;
    struct exprs *exprs;
    struct syntax *syntax;

    struct table threads;
    struct table frames;
    struct table unions;
    id_vector rows;
    id_vector masks;

    VECTOR(struct entry) entries;
    id_vector returns;
    id_heap calls;
    uint32_t mark;
};

void machine_init(struct machine *machine, struct syntax *syntax);
void machine_clear(struct machine *machine);

/* Tidies up after a call that failed midway. */
void machine_recover(struct machine *machine);

size_t machine_bytes(const struct machine *machine);

/* Valid until the next state is made. */
static inline struct thread *thread_at(const struct machine *machine, uint32_t state)
{
    return (struct thread *)machine->threads.items + state;
}

uint32_t machine_start(struct machine *machine);
bool machine_can_stop(const struct machine *machine, uint32_t state);

void machine_make_row(struct machine *machine, uint32_t state);
uint32_t machine_step(struct machine *machine, uint32_t state, uint8_t byte);

/* For a token that the grammar names by its id. Any of its bytes are not looked at. */
uint32_t machine_step_token(struct machine *machine, uint32_t state, uint32_t token);

uint32_t machine_unite(struct machine *machine, uint32_t state, uint32_t other);

#endif
