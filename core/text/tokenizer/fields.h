/* fields.h: typed members of the objects in tokenizer files.
 *
 * An absent or null member leaves the output as it was. An error names the member.
 */
#ifndef TEXT_TOKENIZER_FIELDS_H
#define TEXT_TOKENIZER_FIELDS_H

#include "base/json.h"

int field_get(const json_t *object, const char *key, json_type type, json_t **out,
              struct tenon_error *err);
int field_get_bool(const json_t *object, const char *key, bool *out, struct tenon_error *err);
int field_get_text(const json_t *object, const char *key, const char **out,
                   struct tenon_error *err);

/* Like field_get(), but the member must be there. */
int field_need(const json_t *object, const char *key, json_type type, json_t **out,
               struct tenon_error *err);

#endif
