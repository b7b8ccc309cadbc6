/* sampling_fields.h: the fields that mean the same in every wire format. Any thread. */
#ifndef FRONT_API_SAMPLING_FIELDS_H
#define FRONT_API_SAMPLING_FIELDS_H

#include "front/api/call.h"
#include "sched/params.h"

/* Reads temperature, top_p, top_k, min_p, seed, min_tokens, ignore_eos, stop_token_ids and
 * priority, and the fields that plugins take. A well-known one that none takes is refused. */
void sampling_fields_read(const struct call *call, const struct field *body, struct params *params);

/* Whether one of the model's plugins takes this field. */
bool sampling_fields_is_taken(const struct served_text *text, const char *name);

/* Gives plugins a field, which came of the request's `key`. A NULL value means that memory ran out.
 */
void sampling_fields_pass(struct params *params, const char *name, const json_t *value,
                          const char *key, struct problem *problem);

/* Each choice has a copy of the plugins' fields, so there is a limit on them all. */
void sampling_fields_check_copies(const struct params *params, size_t n_choices,
                                  struct problem *problem);

/* A string, or a list of them. */
void sampling_fields_read_stop(struct field field, struct stop_list *out);

/* A count of tokens, of which any number past the context is as good as another. */
uint32_t sampling_fields_read_count(struct field field, uint32_t min, uint32_t fallback);

/* A field that cannot be honoured, and its one value that asks for nothing: JSON, or NULL. */
struct unsupported_field {
    const char *key;
    const char *neutral;
};

/* An empty string, list or object is neutral too. */
void sampling_fields_refuse(const struct field *body, const struct unsupported_field *fields,
                            size_t n_fields);

/* n is the number of choices, which is the number of beams too. */
void sampling_fields_read_beams(const struct field *body, uint32_t n, struct params *params);

#endif
