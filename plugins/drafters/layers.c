#include "layers.h"

#include <stdlib.h>
#include <string.h>

/* A list in the configuration arrives as JSON text. */
static const char BETWEEN[] = "[], \"";

static bool read_layer(const char **text, unsigned long *layer)
{
    char *end;

    if (**text < '0' || **text > '9')
        return false;

    *layer = strtoul(*text, &end, 10);
    *text = end;
    return *layer < LAYERS_MAX;
}

static uint32_t list_named(const bool named[LAYERS_MAX], uint32_t layers[LAYERS_MAX])
{
    uint32_t count = 0;

    for (uint32_t layer = 0; layer < LAYERS_MAX; layer++) {
        if (named[layer])
            layers[count++] = layer;
    }
    return count;
}

bool layers_parse(const char *text, uint32_t layers[LAYERS_MAX], uint32_t *count)
{
    bool named[LAYERS_MAX] = {0};

    while (*(text += strspn(text, BETWEEN))) {
        unsigned long first;

        if (!read_layer(&text, &first))
            return false;

        unsigned long last = first;
        if (*text == '-') {
            text++;
            if (!read_layer(&text, &last) || last < first)
                return false;
        }

        while (first <= last)
            named[first++] = true;
    }

    *count = list_named(named, layers);
    return true;
}

uint32_t layers_find_recurrent(const struct tenon_program *program, uint32_t layers[LAYERS_MAX])
{
    bool named[LAYERS_MAX] = {0};

    for (uint32_t i = 0; i < program->n_ops; i++) {
        const struct tenon_op *op = program->ops[i];

        if ((op->kind == TENON_OP_CONV1D || op->kind == TENON_OP_DELTA_RULE) &&
            op->layer < LAYERS_MAX)
            named[op->layer] = true;
    }
    return list_named(named, layers);
}
