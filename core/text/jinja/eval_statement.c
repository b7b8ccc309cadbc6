#include "text/jinja/eval.h"
#include "text/jinja/print.h"

static enum flow eval_statements(struct vm *vm, const struct node *body, struct value scope,
                                 struct value *out);

struct value eval_take_output(struct vm *vm, struct value *out)
{
    struct value text = vm_keep(vm, *out);

    vm_store(vm, out, STR_EMPTY);
    return text;
}

static void assign_attribute(struct vm *vm, const struct node *target, struct value scope,
                             struct value value)
{
    struct value namespace = eval_expression(vm, target->left, scope);

    if (namespace.type != VALUE_NAMESPACE)
        vm_raise(vm, "'%.*s' is not a namespace, so its attributes cannot be set",
                 STR_FORMAT(target->left->value));
    builtin_set_attribute(vm, namespace, target->value, value);
}

void eval_assign(struct vm *vm, const struct node *target, struct value scope, struct value value)
{
    size_t n_targets = 0;

    if (target->kind == NODE_NAME) {
        scope_set(vm, scope, target->symbol, value);
        return;
    }
    if (target->kind == NODE_ATTRIBUTE) {
        assign_attribute(vm, target, scope, value);
        return;
    }

    /* In `set a, b = a` the first assignment overwrites the only other reference. */
    struct value items = vm_keep(vm, value_items(vm, value));

    for (const struct node *item = target->items; item; item = item->next)
        n_targets++;
    if (items.len != n_targets)
        vm_raise(vm, "expected %zu values to unpack, not %zu", n_targets, (size_t)items.len);

    size_t i = 0;
    for (const struct node *item = target->items; item; item = item->next)
        eval_assign(vm, item, scope, list_at(items, i++));
}

/* The value to print or assign. A block's text is lost if the block breaks out of a loop. */
static enum flow eval_source(struct vm *vm, const struct node *node, struct value scope,
                             struct value *value)
{
    if (node->kind != NODE_BLOCK_TEXT) {
        *value = eval_expression(vm, node, scope);
        return FLOW_NEXT;
    }

    struct value inner = scope_new(vm, scope);
    struct value text = STR_EMPTY;
    enum flow flow = eval_body(vm, node->body, inner, &text);

    *value = eval_take_output(vm, &text);
    if (flow == FLOW_NEXT)
        *value = eval_filters(vm, node->right, inner, *value);
    return flow;
}

static enum flow eval_print(struct vm *vm, const struct node *node, struct value scope,
                            struct value *out)
{
    struct value value;
    enum flow flow = eval_source(vm, node->left, scope, &value);

    if (flow == FLOW_NEXT) {
        struct value text = *out;

        str_append(vm, &text, print_str(vm, value));
        vm_store(vm, out, text);
    }
    return flow;
}

static enum flow eval_set(struct vm *vm, const struct node *node, struct value scope)
{
    struct value value;
    enum flow flow = eval_source(vm, node->right, scope, &value);

    if (flow == FLOW_NEXT)
        eval_assign(vm, node->left, scope, value);
    return flow;
}

static enum flow eval_if(struct vm *vm, const struct node *node, struct value scope,
                         struct value *out)
{
    for (const struct node *branch = node->items; branch; branch = branch->next) {
        if (!branch->condition || value_is_true(eval_expression(vm, branch->condition, scope)))
            return eval_statements(vm, branch->body, scope, out);
    }
    return FLOW_NEXT;
}

static enum flow eval_with(struct vm *vm, const struct node *node, struct value scope,
                           struct value *out)
{
    struct value inner = scope_new(vm, scope);

    for (const struct node *set = node->items; set; set = set->next)
        eval_assign(vm, set->left, inner, eval_expression(vm, set->right, scope));
    return eval_body(vm, node->body, inner, out);
}

static enum flow eval_statement(struct vm *vm, const struct node *node, struct value scope,
                                struct value *out)
{
    switch (node->kind) {
    case NODE_PRINT:
        return eval_print(vm, node, scope, out);
    case NODE_SET:
        return eval_set(vm, node, scope);
    case NODE_IF:
        return eval_if(vm, node, scope, out);
    case NODE_FOR:
        return loop_run(vm, node, scope, out);
    case NODE_WITH:
        return eval_with(vm, node, scope, out);
    default:
        return node->kind == NODE_BREAK ? FLOW_BREAK : FLOW_CONTINUE;
    }
}

static enum flow eval_statements(struct vm *vm, const struct node *body, struct value scope,
                                 struct value *out)
{
    size_t pool_len = vm->pool_len;
    enum flow flow = FLOW_NEXT;

    vm_enter(vm);
    for (const struct node *node = body->items; node && flow == FLOW_NEXT; node = node->next) {
        vm->line = node->line;
        flow = eval_statement(vm, node, scope, out);
        vm_drain(vm, pool_len);
    }
    vm_leave(vm);
    return flow;
}

enum flow eval_body(struct vm *vm, const struct node *body, struct value scope, struct value *out)
{
    for (const struct node *name = body->hidden; name; name = name->next) {
        /* A macro's `caller`, `varargs` and `kwargs` are there already. */
        if (name->symbol >= N_FIXED_SYMBOLS)
            scope_set(vm, scope, name->symbol, value_undefined(name->value));
    }
    return eval_statements(vm, body, scope, out);
}
