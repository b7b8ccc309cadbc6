/* vm.h: the values, memory, caps and errors of one compilation or one rendering.
 *
 * Errors do not return: vm_raise() jumps back to vm_protect(). That is safe because all memory
 * belongs to the vm, so nothing below vm_protect() may call malloc.
 *
 * Objects are counted. A new one is held by the pool, which the evaluator drains after each
 * statement, so code that only computes a result never retains or releases. What must outlive the
 * statement goes through vm_store(). Cycles last until vm_free().
 */
#ifndef TEXT_JINJA_VM_H
#define TEXT_JINJA_VM_H

#include "base/error.h"
#include "text/span.h"

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>

#define VM_MAX_MEMORY_BYTES ((size_t)512 << 20)
#define VM_MAX_TEXT_BYTES ((size_t)64 << 20) /* any one string, and so the output */

enum {
    VM_MAX_DEPTH = 2000, /* statements, expressions and data, nested in each other */
    VM_BYTES_PER_STEP = 64,
};

enum value_type {
    VALUE_ABSENT, /* no value, such as an argument that was not given; templates never see it */
    VALUE_NONE,
    VALUE_BOOL,
    VALUE_INT,
    VALUE_FLOAT,

    /* The rest point to an object, which is NULL for some empty values. */
    VALUE_UNDEFINED, /* a string: the name that was missing */
    VALUE_STRING,
    VALUE_LIST,
    VALUE_TUPLE,
    VALUE_KEYS, /* a dict's three views, stored as lists */
    VALUE_VALUES,
    VALUE_ITEMS,
    VALUE_RANGE,
    VALUE_GENERATOR,
    VALUE_DICT,
    VALUE_NAMESPACE,
    VALUE_FUNCTION,
    VALUE_LOOP,
    VALUE_CYCLER,
    VALUE_INTERNAL,
};

struct value {
    uint8_t type;
    uint8_t origin; /* of a scalar; a string has one for each byte */
    bool is_markup; /* a string from |safe or |e, which escapes what is added to it */
    bool is_group;  /* a tuple from |groupby, whose two items have names */

    /* Strings and lists are windows on a store that they may share. */
    uint32_t start;
    uint32_t len;

    union {
        int64_t integer; /* or a bool */
        double real;
        struct object *object;
    };
};

/* The first member of everything that is allocated. */
struct object {
    struct object *previous;
    struct object *next;
    struct value *held; /* the values in this object, which are released with it */
    uint32_t n_held;
    uint32_t n_refs; /* 0 once frozen */
    size_t n_bytes;
};

struct vm {
    struct object *objects;
    size_t n_bytes;

    struct object **pool;
    size_t pool_len;
    size_t pool_capacity;

    uint64_t n_steps;
    uint64_t max_steps;
    uint32_t depth;
    uint32_t line; /* of the template, for errors; or 0 */

    jmp_buf on_error;
    struct tenon_error *err;
};

/* Calls run, and returns the status of what it raised. */
int vm_protect(struct vm *vm, void (*run)(struct vm *, void *), void *context,
               struct tenon_error *err);
void vm_free(struct vm *vm);

/* Makes every object read-only, so that other vms can share them without counting. */
void vm_freeze(struct vm *vm);

_Noreturn void vm_raise_as(struct vm *vm, int status, const char *format, ...) PRINTF_LIKE(3);
#define vm_raise(vm, ...) vm_raise_as((vm), TENON_EINVAL, __VA_ARGS__)

/* An object of `size` zeroed bytes, then `extra` bytes that are not zeroed. */
void *vm_new(struct vm *vm, size_t size, size_t extra);

void vm_retain(struct value value);

/* Puts value in a slot that holds a reference, and releases what was there. */
void vm_store(struct vm *vm, struct value *slot, struct value value);

/* Keeps value alive to the end of this statement, even if its slot is overwritten. */
struct value vm_keep(struct vm *vm, struct value value);

/* Releases what joined the pool since its length was pool_len. */
void vm_drain(struct vm *vm, size_t pool_len);

_Noreturn void vm_raise_steps(struct vm *vm);

/* Work that grows with the data must be counted here. */
static inline void vm_step(struct vm *vm, uint64_t n_steps)
{
    vm->n_steps += n_steps;
    if (vm->n_steps > vm->max_steps)
        vm_raise_steps(vm);
}

static inline void vm_step_bytes(struct vm *vm, size_t n_bytes)
{
    vm_step(vm, 1 + n_bytes / VM_BYTES_PER_STEP);
}

/* Every recursion passes through this pair. */
static inline void vm_enter(struct vm *vm)
{
    vm_step(vm, 1);
    if (++vm->depth > VM_MAX_DEPTH)
        vm_raise_as(vm, TENON_ELIMIT, "calls or data nest more than %d deep", VM_MAX_DEPTH);
}

static inline void vm_leave(struct vm *vm)
{
    vm->depth--;
}

#endif
