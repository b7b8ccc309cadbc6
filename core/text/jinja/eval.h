/* eval.h: running a parsed template. */
#ifndef TEXT_JINJA_EVAL_H
#define TEXT_JINJA_EVAL_H

#include "text/jinja/ast.h"
#include "text/jinja/builtins.h"
#include "text/jinja/scope.h"

/* How a statement ended. */
enum flow { FLOW_NEXT, FLOW_BREAK, FLOW_CONTINUE };

struct value eval_expression(struct vm *vm, const struct node *node, struct value scope);

/* Passes a block's text through a chain of filters, or none. */
struct value eval_filters(struct vm *vm, const struct node *filters, struct value scope,
                          struct value text);

/* Runs a body in a new scope that the caller made. `out` is a slot that holds a string. */
enum flow eval_body(struct vm *vm, const struct node *body, struct value scope, struct value *out);

/* Empties such a slot, and returns its string. */
struct value eval_take_output(struct vm *vm, struct value *out);

void eval_assign(struct vm *vm, const struct node *target, struct value scope, struct value value);

/* loop.c */
enum flow loop_run(struct vm *vm, const struct node *node, struct value scope, struct value *out);
struct value loop_attribute(struct vm *vm, struct value loop, struct value name);
struct value loop_recurse(struct vm *vm, struct value loop, const struct arguments *arguments);

/* function.c */
struct value function_bind(struct vm *vm, const struct builtin *builtin, struct value self);
struct value function_close(struct vm *vm, const struct node *macro, struct value scope);
struct value function_call(struct vm *vm, struct value callee, const struct arguments *arguments);

#endif
