#include "common.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void describe_error(struct tenon_error *err, int32_t status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(err->message, sizeof err->message, format, args);
    va_end(args);
    err->status = status;
}

bool stack_push(struct stack *stack, const void *items, uint32_t count, size_t item_bytes)
{
    uint64_t needed = (uint64_t)stack->len + count;

    if (count == 0)
        return true;

    if (needed > stack->capacity) {
        uint64_t capacity = needed + needed / 2 + 16;
        void *grown = capacity <= UINT32_MAX ? realloc(stack->items, capacity * item_bytes) : NULL;

        if (!grown)
            return false;
        stack->items = grown;
        stack->capacity = (uint32_t)capacity;
    }

    memcpy((char *)stack->items + stack->len * item_bytes, items, count * item_bytes);
    stack->len += count;
    return true;
}

bool stack_copy(struct stack *copy, const struct stack *stack, size_t item_bytes)
{
    *copy = (struct stack){0};
    return stack_push(copy, stack->items, stack->len, item_bytes);
}

void stack_clear(struct stack *stack)
{
    free(stack->items);
    *stack = (struct stack){0};
}

static const struct tenon_processor *offered;

static const void *extension(const char *id)
{
    return strcmp(id, TENON_PROCESSOR_ID) == 0 ? offered : NULL;
}

const struct tenon_plugin *offer_processor(const char *name, const struct tenon_processor *table)
{
    static const char *const features[] = {TENON_PROCESSOR_ID, NULL};
    static const char *const required[] = {TENON_SETTINGS_ID, NULL};
    static struct tenon_plugin plugin = {
        .size = TENON_PLUGIN_SIZE,
        .abi = TENON_ABI_MAJOR,
        .kind = TENON_KIND_LOGIT_PROCESSOR,
        .version = PACKAGE_VERSION,
        .features = features,
        .required_host_features = required,
        .extension = extension,
    };

    plugin.name = name;
    offered = table;
    return &plugin;
}
