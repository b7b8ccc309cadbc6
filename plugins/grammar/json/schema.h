/* schema.h: compiles JSON Schema. */
#ifndef GRAMMAR_SCHEMA_H
#define GRAMMAR_SCHEMA_H

#include "grammar/json/shape.h"

/* It serves within one work_run(). A zeroed one can be cleared. */
void schema_init(struct schema *schema, struct syntax *syntax, uint32_t max_indent);
void schema_clear(struct schema *schema);

/* References lead into `root` if it is not NULL. The documents must outlive the schema. */
uint32_t schema_read(struct schema *schema, const json_t *document, const json_t *root,
                     bool is_lenient);

/* The node for the JSON texts of a term's values. It is whole only after schema_finish(). */
uint32_t schema_node(struct schema *schema, uint32_t term);
void schema_finish(struct schema *schema);

/* Each is for what follows the opening bracket and its white space. */
uint32_t array_node(struct schema *schema, const struct shape *shape);
uint32_t object_node(struct schema *schema, const struct shape *shape);

/* For what follows a string's opening quote. */
uint32_t string_node(struct schema *schema, uint32_t strings);

uint32_t schema_literal(struct schema *schema, const char *text);

#endif
