/* layers.h: a set of layers as an operator writes it: 7, "3, 8-12" or [3, 8-12]. */
#ifndef DRAFTERS_LAYERS_H
#define DRAFTERS_LAYERS_H

#include <stdbool.h>
#include <tenon/program.h>

enum { LAYERS_MAX = 1024 };

/* They come out in order, each once. False if the text is anything else. */
bool layers_parse(const char *text, uint32_t layers[LAYERS_MAX], uint32_t *count);

/* Those of a program's layers that have recurrent state, in order. Returns their count. */
uint32_t layers_find_recurrent(const struct tenon_program *program, uint32_t layers[LAYERS_MAX]);

#endif
