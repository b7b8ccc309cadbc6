/* scope.h: variables, by the symbols that the parser gave their names. */
#ifndef TEXT_JINJA_SCOPE_H
#define TEXT_JINJA_SCOPE_H

#include "text/jinja/vm.h"

/* A scope falls back on an outer one, unless that is VALUE_ABSENT. */
struct value scope_new(struct vm *vm, struct value outer);

/* VALUE_ABSENT if no scope has it. */
struct value scope_get(struct vm *vm, struct value scope, uint32_t symbol);
void scope_set(struct vm *vm, struct value scope, uint32_t symbol, struct value value);

#endif
