/* common.h: what the standard logit processors share. */
#ifndef LOGITS_COMMON_H
#define LOGITS_COMMON_H

#include <tenon/processor.h>

#include <stdbool.h>

/* Taken from a logit in place of a ban. The token then has no weight at any temperature, yet can
 * still be picked where a grammar allows no other. */
#define DEMOTION 1e4f

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

void describe_error(struct tenon_error *err, int32_t status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Each fills err and yields the status. */
#define refuse(err, ...) (describe_error((err), TENON_EINVAL, __VA_ARGS__), TENON_EINVAL)
#define refuse_memory(err) (describe_error((err), TENON_ENOMEM, "out of memory"), TENON_ENOMEM)

/* A growing array of one type, which its user knows. A zeroed one is empty. */
struct stack {
    void *items;
    uint32_t len;
    uint32_t capacity;
};

/* False when memory runs out. */
bool stack_push(struct stack *stack, const void *items, uint32_t count, size_t item_bytes);

/* Overwrites *copy, which can be cleared either way. */
bool stack_copy(struct stack *copy, const struct stack *stack, size_t item_bytes);
void stack_clear(struct stack *stack);

static inline const char *token_bytes(const struct tenon_vocabulary *vocabulary, uint32_t token,
                                      uint32_t *len)
{
    *len = vocabulary->offsets[token + 1] - vocabulary->offsets[token];
    return vocabulary->bytes + vocabulary->offsets[token];
}

/* For tenon_plugin_entry(). It borrows both. */
const struct tenon_plugin *offer_processor(const char *name, const struct tenon_processor *table);

#endif
