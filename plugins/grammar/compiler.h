/* compiler.h: from a request's fields to a syntax. */
#ifndef GRAMMAR_COMPILER_H
#define GRAMMAR_COMPILER_H

#include "grammar/json/schema.h"
#include "grammar/match/slices.h"

enum { N_FIELDS = 11 };

extern const char *const compiler_fields[N_FIELDS + 1];

/* Zero it, then set the first three. */
struct compiler {
    struct syntax *syntax;
    const struct slices *slices;
    uint32_t max_indent;

    const char *field; /* the one being read, for a message */
    bool has_constraint;
    uint32_t root;
    struct schema schema;
    VECTOR(json_t *) documents;
};

#define REFUSE(compiler, ...) work_fail((compiler)->syntax->work, TENON_EINVAL, __VA_ARGS__)

/* Within work_run(). It finishes the syntax if it finds a constraint. Clear it either way. */
void compiler_run(struct compiler *compiler, const char *const *values);
void compiler_clear(struct compiler *compiler);

/* Each gives the node for a kind of constraint. */
uint32_t compile_regex(struct compiler *compiler, const json_t *pattern);
uint32_t compile_structure(struct compiler *compiler, const json_t *node);

#endif
