/* unicode.h: character classes and case, as Python defines them. */
#ifndef TEXT_JINJA_UNICODE_H
#define TEXT_JINJA_UNICODE_H

#include "text/jinja/vm.h"

enum casing { CASE_LOWER, CASE_UPPER, CASE_CAPITALIZE, CASE_TITLE, CASE_SWAP, CASE_FOLD };

bool unicode_is_among(int32_t c, const char *ascii_set);

bool unicode_is_space(int32_t c);
bool unicode_is_line_break(int32_t c);
bool unicode_is_printable(int32_t c);
bool unicode_is_alpha(int32_t c);
bool unicode_is_decimal(int32_t c);
bool unicode_is_digit(int32_t c);
bool unicode_is_numeric(int32_t c);
bool unicode_is_alnum(int32_t c);
bool unicode_is_word(int32_t c); /* \w */

struct value unicode_change_case(struct vm *vm, struct value string, enum casing casing);

/* islower() for CASE_LOWER, isupper() for CASE_UPPER and istitle() for CASE_TITLE. */
bool unicode_has_case(struct vm *vm, struct value string, enum casing casing);

#endif
