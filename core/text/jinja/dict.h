/* dict.h: tables that keep the order of insertion, for dicts and namespaces. */
#ifndef TEXT_JINJA_DICT_H
#define TEXT_JINJA_DICT_H

#include "text/jinja/vm.h"

struct value dict_new(struct vm *vm);

/* These four read a VALUE_ABSENT dict as an empty one. A missing key gives VALUE_ABSENT. */
size_t dict_len(struct value dict);
struct value dict_get(struct vm *vm, struct value dict, struct value key);
struct value dict_key_at(struct value dict, size_t index);
struct value dict_value_at(struct value dict, size_t index);

void dict_set(struct vm *vm, struct value dict, struct value key, struct value value);

/* type is VALUE_KEYS, VALUE_VALUES or VALUE_ITEMS. */
struct value dict_view(struct vm *vm, struct value dict, enum value_type type);

#endif
