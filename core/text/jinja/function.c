/* function.c: things that can be called, and how a macro takes its arguments. */
#include "text/jinja/eval.h"

/* A builtin and the value that it is a method of, or a macro and the scope that it was made in. */
struct function {
    struct object object;
    struct value bound;
    const struct builtin *builtin;
    const struct node *macro;
};

static struct value new_function(struct vm *vm, const struct builtin *builtin,
                                 const struct node *macro, struct value bound)
{
    struct function *function = vm_new(vm, sizeof *function, 0);

    function->object.held = &function->bound;
    function->object.n_held = 1;
    function->builtin = builtin;
    function->macro = macro;
    vm_store(vm, &function->bound, bound);
    return (struct value){.type = VALUE_FUNCTION, .object = &function->object};
}

struct value function_bind(struct vm *vm, const struct builtin *builtin, struct value self)
{
    return new_function(vm, builtin, NULL, self);
}

struct value function_close(struct vm *vm, const struct node *macro, struct value scope)
{
    return new_function(vm, NULL, macro, scope);
}

static bool is_keyword_parameter(struct vm *vm, const struct node *macro, size_t n_positional,
                                 struct value name)
{
    size_t i = 0;

    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        if (i++ >= n_positional && value_equal(vm, parameter->value, name))
            return true;
    }
    return false;
}

/* Binds `caller` and `kwargs`. */
static void bind_other_keywords(struct vm *vm, const struct node *macro, struct value scope,
                                const struct arguments *arguments)
{
    struct value kwargs = macro->takes_kwargs ? dict_new(vm) : ABSENT;

    if (macro->takes_caller)
        scope_set(vm, scope, SYMBOL_CALLER, value_undefined(str_from(vm, "caller")));
    if (macro->takes_kwargs)
        scope_set(vm, scope, SYMBOL_KWARGS, kwargs);

    for (size_t i = 0; i < dict_len(arguments->keywords); i++) {
        struct value name = dict_key_at(arguments->keywords, i);
        struct value value = dict_value_at(arguments->keywords, i);

        if (is_keyword_parameter(vm, macro, arguments->positional.len, name))
            continue;
        if (macro->takes_caller && str_is(name, "caller"))
            scope_set(vm, scope, SYMBOL_CALLER, value);
        else if (macro->takes_kwargs)
            dict_set(vm, kwargs, name, value);
        else
            vm_raise(vm, "the macro '%.*s' takes no keyword '%.*s' here", STR_FORMAT(macro->value),
                     STR_FORMAT(name));
    }
}

static void bind_parameters(struct vm *vm, const struct node *macro, struct value scope,
                            const struct arguments *arguments)
{
    struct value rest = list_as(vm, arguments->positional, VALUE_TUPLE);

    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        struct value value = dict_get(vm, arguments->keywords, parameter->value);

        if (rest.len > 0)
            value = list_shift(&rest);
        scope_set(vm, scope, parameter->symbol,
                  value.type == VALUE_ABSENT ? value_undefined(parameter->value) : value);
    }

    if (macro->takes_varargs)
        scope_set(vm, scope, SYMBOL_VARARGS, rest);
    else if (rest.len > 0)
        vm_raise(vm, "the macro '%.*s' is given too many arguments", STR_FORMAT(macro->value));
}

/* Defaults are evaluated at each call, and can read the other parameters. */
static void bind_defaults(struct vm *vm, const struct node *macro, struct value scope,
                          const struct arguments *arguments)
{
    size_t i = 0;

    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        if (i++ >= arguments->positional.len && parameter->right &&
            dict_get(vm, arguments->keywords, parameter->value).type == VALUE_ABSENT)
            scope_set(vm, scope, parameter->symbol, eval_expression(vm, parameter->right, scope));
    }
}

struct value function_call(struct vm *vm, struct value callee, const struct arguments *arguments)
{
    value_need_defined(vm, callee);
    if (callee.type == VALUE_LOOP)
        return loop_recurse(vm, callee, arguments);
    if (callee.type != VALUE_FUNCTION)
        vm_raise(vm, "%s cannot be called", value_type_name(callee));

    const struct function *function = (const struct function *)callee.object;
    if (function->builtin)
        return builtin_call(vm, function->builtin, function->bound, arguments);

    struct value scope = scope_new(vm, function->bound);
    struct value text = STR_EMPTY;

    bind_parameters(vm, function->macro, scope, arguments);
    bind_other_keywords(vm, function->macro, scope, arguments);
    bind_defaults(vm, function->macro, scope, arguments);
    eval_body(vm, function->macro->body, scope, &text);
    return eval_take_output(vm, &text);
}
