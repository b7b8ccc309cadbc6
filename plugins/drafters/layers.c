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

    *count = 0;
    for (uint32_t layer = 0; layer < LAYERS_MAX; layer++) {
        if (named[layer])
            layers[(*count)++] = layer;
    }
    return true;
}
