#include "text/jinja/scope.h"

#include "text/jinja/value.h"

/* Each pass of a loop makes a scope, and few have many variables. So the first ones are kept in the
 * scope itself, and only the rest in a dict. */
enum { N_INLINE = 16 };
enum { OUTER, REST, FIRST_INLINE };

struct scope {
    struct object object;
    uint32_t n_inline;
    uint32_t symbols[N_INLINE];
    struct value parts[]; /* OUTER, REST, then a value for each of the symbols */
};

struct value scope_new(struct vm *vm, struct value outer)
{
    struct scope *scope =
        vm_new(vm, sizeof *scope, (FIRST_INLINE + N_INLINE) * sizeof(struct value));

    vm_retain(outer);
    scope->parts[OUTER] = outer;
    scope->parts[REST] = ABSENT;
    scope->object.held = scope->parts;
    scope->object.n_held = FIRST_INLINE;
    return (struct value){.type = VALUE_INTERNAL, .object = &scope->object};
}

static struct value *find_inline(struct scope *scope, uint32_t symbol)
{
    for (uint32_t i = 0; i < scope->n_inline; i++) {
        if (scope->symbols[i] == symbol)
            return &scope->parts[FIRST_INLINE + i];
    }
    return NULL;
}

struct value scope_get(struct vm *vm, struct value scope, uint32_t symbol)
{
    for (struct scope *at = (struct scope *)scope.object; at;
         at = (struct scope *)at->parts[OUTER].object) {
        const struct value *slot = find_inline(at, symbol);

        if (slot)
            return *slot;
        if (at->parts[REST].type == VALUE_ABSENT)
            continue;

        struct value value = dict_get(vm, at->parts[REST], value_int(symbol));
        if (value.type != VALUE_ABSENT)
            return value;
    }
    return ABSENT;
}

void scope_set(struct vm *vm, struct value scope, uint32_t symbol, struct value value)
{
    struct scope *at = (struct scope *)scope.object;
    struct value *slot = find_inline(at, symbol);

    vm_step(vm, 1);
    if (slot) {
        vm_store(vm, slot, value);
    } else if (at->n_inline < N_INLINE) {
        vm_retain(value);
        at->symbols[at->n_inline++] = symbol;
        at->parts[at->object.n_held++] = value;
    } else {
        if (at->parts[REST].type == VALUE_ABSENT)
            vm_store(vm, &at->parts[REST], dict_new(vm));
        dict_set(vm, at->parts[REST], value_int(symbol), value);
    }
}
