/* keywords.h: reads schemas into terms. */
#ifndef GRAMMAR_KEYWORDS_H
#define GRAMMAR_KEYWORDS_H

#include "grammar/json/terms.h"

uint32_t keywords_read(struct schema *schema, uint32_t place);

/* The term itself, or what a TERM_SCHEMA stands for. Only a statement about items or members holds
 * one of those, which is what lets a schema lead back to itself. */
uint32_t term_resolve(struct schema *schema, uint32_t term);

/* For the files that read keywords. Each function takes the place of the keyword's value, and
 * `variant` tells apart the keywords that share it. */
typedef uint32_t keyword_reader(struct schema *schema, uint32_t place, uint32_t variant);

enum { BOUND_UPPER = 1, BOUND_EXCLUSIVE = 2, BOUND_OF_ITEMS = 4, BOUND_OF_MEMBERS = 8 };

keyword_reader read_type, read_const, read_enum, read_size, read_pattern, read_format, read_bound,
    read_multiple;
keyword_reader read_items, read_later_items, read_contains, read_unique, read_properties,
    read_pattern_properties, read_other_properties, read_property_names, read_required,
    read_dependencies, read_unevaluated;

static inline const json_t *keyword_value(const struct schema *schema, uint32_t place)
{
    return place_at(&schema->places, place)->json;
}

/* Another keyword of the same schema, or NO_PLACE. */
uint32_t keyword_beside(struct schema *schema, uint32_t place, const char *name);

/* Each fails the work, or in a lenient schema gives a term that forbids nothing. */
uint32_t keyword_malformed(struct schema *schema, uint32_t place, const char *problem);
uint32_t keyword_unsupported(struct schema *schema, uint32_t place, const char *problem);

/* That the value is an object with this name. */
uint32_t term_has_name(struct schema *schema, uint32_t name);

#endif
