/* globals.c: the functions that every template can call. */
#include "base/clock.h"
#include "base/utf8.h"
#include "text/jinja/eval.h"
#include "text/jinja/print.h"

#include <string.h>
#include <time.h>

static struct value global_range(struct vm *vm, const struct call *call)
{
    int64_t bounds[] = {0, 0, 1};
    enum origin origin = ORIGIN_TEMPLATE;

    if (call->rest.len < 1 || call->rest.len > 3)
        vm_raise(vm, "range() takes one to three arguments");

    for (size_t i = 0; i < call->rest.len; i++) {
        struct value bound = list_at(call->rest, i);
        size_t place = call->rest.len == 1 ? 1 : i;

        bounds[place] = value_need_integer(vm, bound);

        /* The stop says only how many numbers there are. */
        if (place != 1 && bound.origin < origin)
            origin = bound.origin;
    }

    struct value range = list_range(vm, bounds[0], bounds[1], bounds[2]);
    range.origin = origin;
    return range;
}

void builtin_set_attribute(struct vm *vm, struct value namespace, struct value name,
                           struct value value)
{
    if (name.type == VALUE_STRING && name.len > 0 && str_bytes(name)[0] == '_')
        vm_raise(vm, "a namespace's attribute cannot begin with an underscore: '%.*s'",
                 STR_FORMAT(name));
    dict_set(vm, namespace, name, value);
}

/* dict() and namespace() */
static struct value global_dict(struct vm *vm, const struct call *call)
{
    struct value dict = dict_new(vm);
    struct value pairs = LIST_EMPTY;

    dict.type = call->variant;
    value_need_defined(vm, call->args[0]);
    if (call->args[0].type == VALUE_DICT)
        pairs = dict_view(vm, call->args[0], VALUE_ITEMS);
    else if (call->args[0].type != VALUE_ABSENT)
        list_extend(vm, &pairs, value_items(vm, call->args[0]));
    list_extend(vm, &pairs, dict_view(vm, call->keywords, VALUE_ITEMS));

    for (size_t i = 0; i < pairs.len; i++) {
        struct value pair = value_items(vm, list_at(pairs, i));

        if (pair.len != 2)
            vm_raise(vm, "a %s is made from pairs", value_type_name(dict));
        if (dict.type == VALUE_NAMESPACE)
            builtin_set_attribute(vm, dict, list_at(pair, 0), list_at(pair, 1));
        else
            dict_set(vm, dict, list_at(pair, 0), list_at(pair, 1));
    }
    return dict;
}

static struct value global_cycler(struct vm *vm, const struct call *call)
{
    if (call->rest.len == 0)
        vm_raise(vm, "cycler() needs something to cycle through");
    return list_cursor(vm, call->rest, VALUE_CYCLER);
}

static struct value cycler_next(struct vm *vm, const struct call *call)
{
    struct cursor *cursor = (struct cursor *)call->self.object;
    struct value item = list_at(cursor->items, cursor->position);

    (void)vm;
    cursor->position = (cursor->position + 1) % cursor->items.len;
    return item;
}

static struct value cycler_reset(struct vm *vm, const struct call *call)
{
    (void)vm;
    ((struct cursor *)call->self.object)->position = 0;
    return NONE;
}

const struct builtin cycler_methods[] = {
    {"next", .run = cycler_next},
    {"reset", .run = cycler_reset},
    {0},
};

static struct value joiner_next(struct vm *vm, const struct call *call)
{
    struct cursor *cursor = (struct cursor *)call->self.object;
    bool is_first = cursor->position == 0;

    (void)vm;
    cursor->position = 1;
    return is_first ? STR_EMPTY : cursor->items;
}

static struct value global_joiner(struct vm *vm, const struct call *call)
{
    static const struct builtin joiner = {"joiner", .run = joiner_next};
    struct value separator =
        call->args[0].type == VALUE_ABSENT ? str_from(vm, ", ") : call->args[0];

    return function_bind(vm, &joiner, list_cursor(vm, separator, VALUE_INTERNAL));
}

static struct value global_raise_exception(struct vm *vm, const struct call *call)
{
    struct value message = print_str(vm, call->args[0]);

    vm_raise(vm, "%.*s", STR_FORMAT(message));
}

/* One directive, from its % to its letter. Python's local time has microseconds and no zone. */
static void append_time_field(struct vm *vm, struct value *out, struct value directive,
                              const struct tm *now, uint64_t now_ms)
{
    enum origin origin = str_origins(directive)[0];
    char text[256];

    if (str_is(directive, "%f")) {
        str_printf(vm, out, origin, "%03u000", (unsigned)(now_ms % 1000));
    } else if (!str_is(directive, "%z") && !str_is(directive, "%Z")) {
        size_t len = strftime(text, sizeof text, str_terminated(vm, directive), now);

        vm_step(vm, len);
        str_append_bytes(vm, out, text, utf8_valid_len(text, len), origin);
    }
}

static struct value global_strftime_now(struct vm *vm, const struct call *call)
{
    struct value format = value_need_string(vm, call->args[0]);
    const char *bytes = str_terminated(vm, format);
    uint64_t now_ms = clock_unix_ms();
    time_t seconds = (time_t)(now_ms / 1000);
    struct value out = STR_EMPTY;
    struct tm now;

    if (!localtime_r(&seconds, &now))
        vm_raise_as(vm, TENON_EINTERNAL, "the local time is unknown");

    for (size_t at = 0; bytes[at];) {
        size_t start = at;

        if (bytes[at] != '%') {
            at += strcspn(bytes + at, "%");
            str_append(vm, &out, str_slice(format, start, at));
            continue;
        }

        at += 1 + strspn(bytes + at + 1, "-_^#0123456789EO");
        if (bytes[at])
            str_next(format, &at);
        append_time_field(vm, &out, str_slice(format, start, at), &now, now_ms);
    }
    return out;
}

const struct builtin global_functions[] = {
    {"cycler", global_cycler, .takes_rest = true},
    {"dict", global_dict, {"items"}, .takes_keywords = true, .variant = VALUE_DICT},
    {"joiner", global_joiner, {"sep"}, .n_required = 0},
    {"namespace", global_dict, {"items"}, .takes_keywords = true, .variant = VALUE_NAMESPACE},
    {"raise_exception", global_raise_exception, {"message"}, .n_required = 1},
    {"range", global_range, .takes_rest = true},
    {"strftime_now", global_strftime_now, {"format"}, .n_required = 1},
    {0},
};
