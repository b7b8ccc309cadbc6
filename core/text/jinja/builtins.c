#include "text/jinja/builtins.h"

#include "base/array.h"

const struct builtin *builtin_find(const struct builtin *table, struct value name)
{
    if (name.type != VALUE_STRING || name.len == 0)
        return NULL;

    /* Every `message.role` passes through here, so most names must be ruled out quickly. */
    char initial = str_bytes(name)[0];
    for (; table->name; table++) {
        if (table->name[0] == initial && str_is(name, table->name))
            return table;
    }
    return NULL;
}

const struct builtin *builtin_find_filter(struct value name)
{
    static const struct builtin *const tables[] = {scalar_filters, text_filters, list_filters,
                                                   layout_filters};
    const struct builtin *filter = NULL;

    for (size_t i = 0; i < COUNT(tables) && !filter; i++)
        filter = builtin_find(tables[i], name);
    return filter;
}

const struct builtin *builtin_find_test(struct value name)
{
    return builtin_find(value_tests, name);
}

const struct builtin *builtin_find_method(struct value object, struct value name)
{
    static const struct builtin *const tables[VALUE_INTERNAL + 1] = {
        [VALUE_STRING] = text_methods,   [VALUE_LIST] = list_methods, [VALUE_TUPLE] = list_methods,
        [VALUE_RANGE] = list_methods,    [VALUE_DICT] = dict_methods, [VALUE_LOOP] = loop_methods,
        [VALUE_CYCLER] = cycler_methods,
    };

    return tables[object.type] ? builtin_find(tables[object.type], name) : NULL;
}

void builtin_raise_unknown(struct vm *vm, struct value name, bool is_test)
{
    vm_raise(vm, "there is no %s named '%.*s'", is_test ? "test" : "filter", STR_FORMAT(name));
}

static void bind_keyword(struct vm *vm, const struct builtin *builtin, struct call *call,
                         struct value name, struct value value)
{
    for (size_t i = 0; i < BUILTIN_MAX_PARAMETERS && builtin->parameters[i]; i++) {
        if (str_is(name, builtin->parameters[i]) && call->args[i].type == VALUE_ABSENT) {
            call->args[i] = value;
            return;
        }
    }
    vm_raise(vm, "'%s' takes no keyword '%.*s' here", builtin->name, STR_FORMAT(name));
}

struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          const struct arguments *arguments)
{
    struct call call = {.self = self, .rest = arguments->positional, .variant = builtin->variant};

    for (size_t i = 0; i < BUILTIN_MAX_PARAMETERS && builtin->parameters[i] && call.rest.len; i++)
        call.args[i] = list_shift(&call.rest);
    if (call.rest.len > 0 && !builtin->takes_rest)
        vm_raise(vm, "'%s' is given too many arguments", builtin->name);

    if (builtin->takes_keywords)
        call.keywords = arguments->keywords;
    for (size_t i = 0; !builtin->takes_keywords && i < dict_len(arguments->keywords); i++)
        bind_keyword(vm, builtin, &call, dict_key_at(arguments->keywords, i),
                     dict_value_at(arguments->keywords, i));

    for (size_t i = 0; i < builtin->n_required; i++) {
        if (call.args[i].type == VALUE_ABSENT)
            vm_raise(vm, "'%s' needs the argument '%s'", builtin->name, builtin->parameters[i]);
    }

    vm_enter(vm);
    struct value result = builtin->run(vm, &call);
    vm_leave(vm);
    return result;
}
