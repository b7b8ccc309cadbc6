#include "text/jinja/eval.h"

static struct value eval_list(struct vm *vm, const struct node *node, struct value scope)
{
    struct value list = {.type = node->kind == NODE_TUPLE ? VALUE_TUPLE : VALUE_LIST};

    for (const struct node *item = node->items; item; item = item->next)
        list_push(vm, &list, eval_expression(vm, item, scope));
    return list;
}

static struct value eval_dict(struct vm *vm, const struct node *node, struct value scope)
{
    struct value items = eval_list(vm, node, scope);
    struct value dict = dict_new(vm);

    for (size_t i = 0; i < items.len; i += 2)
        dict_set(vm, dict, list_at(items, i), list_at(items, i + 1));
    return dict;
}

static void add_keyword(struct vm *vm, struct arguments *arguments, struct value name,
                        struct value value)
{
    if (arguments->keywords.type == VALUE_ABSENT)
        arguments->keywords = dict_new(vm);
    if (value_contains(vm, arguments->keywords, value_need_string(vm, name)))
        vm_raise(vm, "the argument '%.*s' is given twice", STR_FORMAT(name));
    dict_set(vm, arguments->keywords, name, value);
}

static struct arguments eval_arguments(struct vm *vm, const struct node *call, struct value scope)
{
    struct arguments arguments = {.positional = LIST_EMPTY};

    for (const struct node *item = call->items; item; item = item->next) {
        if (item->kind == NODE_KEYWORD) {
            add_keyword(vm, &arguments, item->value, eval_expression(vm, item->left, scope));
        } else if (item->kind == NODE_SPREAD) {
            struct value more = eval_expression(vm, item->left, scope);

            list_extend(vm, &arguments.positional, value_items(vm, more));
        } else if (item->kind == NODE_SPREAD_DICT) {
            struct value more = eval_expression(vm, item->left, scope);

            if (more.type != VALUE_DICT)
                vm_raise(vm, "** needs a dict, not %s", value_type_name(more));
            for (size_t i = 0; i < dict_len(more); i++)
                add_keyword(vm, &arguments, dict_key_at(more, i), dict_value_at(more, i));
        } else {
            list_push(vm, &arguments.positional, eval_expression(vm, item, scope));
        }
    }

    vm->line = call->line;
    return arguments;
}

/* A call, a filter or a test. */
static struct value eval_call(struct vm *vm, const struct node *node, struct value scope,
                              struct value left)
{
    struct arguments arguments = eval_arguments(vm, node, scope);

    if (node->kind == NODE_CALL)
        return function_call(vm, left, &arguments);
    if (!node->builtin)
        builtin_raise_unknown(vm, node->value, node->kind == NODE_TEST);
    return builtin_call(vm, node->builtin, left, &arguments);
}

struct value eval_filters(struct vm *vm, const struct node *filters, struct value scope,
                          struct value text)
{
    if (!filters)
        return text;

    vm_enter(vm);
    text = eval_filters(vm, filters->left, scope, text);
    vm_leave(vm);
    return eval_call(vm, filters, scope, text);
}

static struct value eval_comparison(struct vm *vm, const struct node *node, struct value scope,
                                    struct value left)
{
    for (const struct node *link = node->items; link; link = link->next) {
        struct value right = eval_expression(vm, link->left, scope);

        if (!operator_binary(vm, link->op, left, right).integer)
            return value_bool(false);
        left = right;
    }
    return value_bool(true);
}

/* The kinds that begin by evaluating node->left. */
static struct value eval_operation(struct vm *vm, const struct node *node, struct value scope)
{
    struct value left = eval_expression(vm, node->left, scope);
    struct value right;

    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return operator_attribute(vm, left, node->value);
    case NODE_ITEM:
        return operator_item(vm, left, eval_expression(vm, node->right, scope));
    case NODE_SLICE:
        right = eval_list(vm, node, scope);
        return operator_slice(vm, left, list_at(right, 0), list_at(right, 1), list_at(right, 2));
    case NODE_UNARY:
        return operator_unary(vm, node->op, left);
    case NODE_NOT:
        return value_bool(!value_is_true(left));
    case NODE_BINARY:
        return operator_binary(vm, node->op, left, eval_expression(vm, node->right, scope));
    case NODE_AND:
        return value_is_true(left) ? eval_expression(vm, node->right, scope) : left;
    case NODE_OR:
        return value_is_true(left) ? left : eval_expression(vm, node->right, scope);
    case NODE_COMPARE:
        return eval_comparison(vm, node, scope, left);
    default:
        return eval_call(vm, node, scope, left);
    }
}

static struct value eval_node(struct vm *vm, const struct node *node, struct value scope)
{
    struct value value;

    switch (node->kind) {
    case NODE_CONSTANT:
        return node->value;
    case NODE_NAME:
        value = scope_get(vm, scope, node->symbol);
        return value.type == VALUE_ABSENT ? value_undefined(node->value) : value;
    case NODE_LIST:
    case NODE_TUPLE:
        return eval_list(vm, node, scope);
    case NODE_DICT:
        return eval_dict(vm, node, scope);
    case NODE_MACRO:
        return function_close(vm, node, scope);
    case NODE_CONDITIONAL:
        if (value_is_true(eval_expression(vm, node->condition, scope)))
            return eval_expression(vm, node->left, scope);
        return node->right ? eval_expression(vm, node->right, scope) : value_undefined(ABSENT);
    default:
        return eval_operation(vm, node, scope);
    }
}

struct value eval_expression(struct vm *vm, const struct node *node, struct value scope)
{
    /* When this returns, errors are again those of the enclosing node. */
    uint32_t outer_line = vm->line;

    vm->line = node->line;
    vm_enter(vm);
    struct value value = eval_node(vm, node, scope);
    vm_leave(vm);

    vm->line = outer_line;
    return value;
}
