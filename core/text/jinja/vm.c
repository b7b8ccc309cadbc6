#include "text/jinja/vm.h"

#include "base/array.h"
#include "base/utf8.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS_PER_ALLOCATION = 2 };

int vm_protect(struct vm *vm, void (*run)(struct vm *, void *), void *context,
               struct tenon_error *err)
{
    vm->err = err;
    if (setjmp(vm->on_error) != 0)
        return error_status(vm->err);

    run(vm, context);
    return TENON_OK;
}

void vm_free(struct vm *vm)
{
    while (vm->objects) {
        struct object *next = vm->objects->next;

        free(vm->objects);
        vm->objects = next;
    }
    free(vm->pool);
}

void vm_freeze(struct vm *vm)
{
    for (struct object *object = vm->objects; object; object = object->next)
        object->n_refs = 0;
}

void vm_raise_as(struct vm *vm, int status, const char *format, ...)
{
    char text[800]; /* leaves room for the callers' context */
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    /* A long message may have been cut inside a character. */
    text[utf8_valid_len(text, strlen(text))] = '\0';

    if (vm->line > 0)
        error_set(vm->err, status, "line %" PRIu32 ": %s", vm->line, text);
    else
        error_set(vm->err, status, "%s", text);
    longjmp(vm->on_error, 1);
}

void vm_raise_steps(struct vm *vm)
{
    vm_raise_as(vm, TENON_ELIMIT, "the template takes more than %" PRIu64 " steps", vm->max_steps);
}

static void reserve_pool(struct vm *vm)
{
    if (!array_reserve(vm->pool, vm->pool_capacity, vm->pool_len + 1))
        vm_raise_as(vm, TENON_ENOMEM, "out of memory");
}

void *vm_new(struct vm *vm, size_t size, size_t extra)
{
    if (extra > VM_MAX_MEMORY_BYTES || vm->n_bytes + size + extra > VM_MAX_MEMORY_BYTES)
        vm_raise_as(vm, TENON_ELIMIT, "the template needs more than %zu MiB of memory",
                    VM_MAX_MEMORY_BYTES >> 20);
    vm_step(vm, STEPS_PER_ALLOCATION);
    reserve_pool(vm);

    struct object *object = malloc(size + extra);
    if (!object)
        vm_raise_as(vm, TENON_ENOMEM, "out of memory");

    memset(object, 0, size);
    object->n_refs = 1;
    object->n_bytes = size + extra;
    object->next = vm->objects;
    if (vm->objects)
        vm->objects->previous = object;

    vm->objects = object;
    vm->n_bytes += object->n_bytes;
    vm->pool[vm->pool_len++] = object;
    return object;
}

static struct object *counted_object(struct value value)
{
    if (value.type < VALUE_UNDEFINED || !value.object || value.object->n_refs == 0)
        return NULL;
    return value.object;
}

void vm_retain(struct value value)
{
    struct object *object = counted_object(value);

    if (object)
        object->n_refs++;
}

/* Drops one reference. With the last, moves the object to the list of the dead. */
static void unref(struct vm *vm, struct object *object, struct object **dead)
{
    if (!object || --object->n_refs > 0)
        return;

    if (object->previous)
        object->previous->next = object->next;
    else
        vm->objects = object->next;
    if (object->next)
        object->next->previous = object->previous;

    object->next = *dead;
    *dead = object;
}

/* Without recursion, because a loop can nest lists to any depth. */
static void release(struct vm *vm, struct object *object)
{
    struct object *dead = NULL;

    unref(vm, object, &dead);
    while (dead) {
        object = dead;
        dead = object->next;

        for (uint32_t i = 0; i < object->n_held; i++)
            unref(vm, counted_object(object->held[i]), &dead);
        vm->n_bytes -= object->n_bytes;
        free(object);
    }
}

void vm_store(struct vm *vm, struct value *slot, struct value value)
{
    struct object *old = counted_object(*slot);

    vm_retain(value);
    *slot = value;
    release(vm, old);
}

struct value vm_keep(struct vm *vm, struct value value)
{
    struct object *object = counted_object(value);

    if (object) {
        reserve_pool(vm);
        object->n_refs++;
        vm->pool[vm->pool_len++] = object;
    }
    return value;
}

void vm_drain(struct vm *vm, size_t pool_len)
{
    while (vm->pool_len > pool_len)
        release(vm, vm->pool[--vm->pool_len]);
}
