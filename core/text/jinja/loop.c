/* loop.c: for loops, and the `loop` variable. */
#include "base/array.h"
#include "text/jinja/eval.h"

enum { SOURCE, ITEMS, SCOPE, LAST_CHANGED, N_PARTS };

/* A loop's condition is tested only as far ahead as is needed, since it may read a namespace that
 * the body changes. ITEMS are those of the first n_tested in SOURCE that passed. */
struct loop {
    struct object object;
    struct value parts[N_PARTS];
    const struct node *node;
    size_t n_tested;
    size_t index;
    size_t depth;
};

static struct loop *loop_of(struct value value)
{
    return (struct loop *)value.object;
}

static bool has_item(struct vm *vm, struct loop *loop, size_t index)
{
    size_t pool_len = vm->pool_len;

    while (index >= loop->parts[ITEMS].len && loop->n_tested < loop->parts[SOURCE].len) {
        struct value item = list_at(loop->parts[SOURCE], loop->n_tested++);
        struct value scope = scope_new(vm, loop->parts[SCOPE]);

        eval_assign(vm, loop->node->left, scope, item);
        if (value_is_true(eval_expression(vm, loop->node->condition, scope)))
            list_push_held(vm, &loop->parts[ITEMS], item);
        vm_drain(vm, pool_len);
    }
    return index < loop->parts[ITEMS].len;
}

static struct loop *new_loop(struct vm *vm, const struct node *node, struct value scope,
                             struct value iterable)
{
    struct loop *loop = vm_new(vm, sizeof *loop, 0);
    struct value items = value_items(vm, iterable);

    loop->object.held = loop->parts;
    loop->object.n_held = N_PARTS;
    loop->node = node;
    vm_store(vm, &loop->parts[SOURCE], node->condition ? items : LIST_EMPTY);
    vm_store(vm, &loop->parts[ITEMS], node->condition ? LIST_EMPTY : items);
    vm_store(vm, &loop->parts[SCOPE], scope);
    return loop;
}

static enum flow run(struct vm *vm, struct loop *loop, struct value *out)
{
    struct value self = {.type = VALUE_LOOP, .object = &loop->object};
    const struct node *node = loop->node;
    size_t pool_len = vm->pool_len;
    enum flow flow = FLOW_NEXT;

    /* In Jinja2, `else` runs unless some pass reached the end of the body. */
    bool any_complete = false;

    for (size_t i = 0; flow != FLOW_BREAK && has_item(vm, loop, i); i++) {
        struct value scope = scope_new(vm, loop->parts[SCOPE]);

        vm->line = node->line;
        loop->index = i;
        eval_assign(vm, node->left, scope, list_at(loop->parts[ITEMS], i));
        scope_set(vm, scope, SYMBOL_LOOP, self);

        flow = eval_body(vm, node->body, scope, out);
        any_complete |= flow == FLOW_NEXT;
        vm_drain(vm, pool_len);
    }

    if (any_complete || !node->otherwise)
        return FLOW_NEXT;
    return eval_body(vm, node->otherwise, scope_new(vm, loop->parts[SCOPE]), out);
}

enum flow loop_run(struct vm *vm, const struct node *node, struct value scope, struct value *out)
{
    return run(vm, new_loop(vm, node, scope, eval_expression(vm, node->right, scope)), out);
}

struct value loop_recurse(struct vm *vm, struct value loop, const struct arguments *arguments)
{
    const struct loop *outer = loop_of(loop);
    struct value text = STR_EMPTY;

    if (!outer->node->is_recursive)
        vm_raise(vm, "only a loop marked 'recursive' can be called");
    if (arguments->positional.len != 1 || dict_len(arguments->keywords) > 0)
        vm_raise(vm, "loop() takes one argument");

    struct loop *inner =
        new_loop(vm, outer->node, outer->parts[SCOPE], list_at(arguments->positional, 0));

    inner->depth = outer->depth + 1;
    run(vm, inner, &text);
    return eval_take_output(vm, &text);
}

/* The template did the counting, so a count can be part of a control token. */
static struct value count(size_t number)
{
    return (struct value){.type = VALUE_INT, .origin = ORIGIN_TEMPLATE, .integer = (int64_t)number};
}

static size_t length(struct vm *vm, struct loop *loop)
{
    has_item(vm, loop, SIZE_MAX);
    return loop->parts[ITEMS].len;
}

enum field {
    INDEX0,
    INDEX,
    FIRST,
    LAST,
    LENGTH,
    REVINDEX0,
    REVINDEX,
    PREVITEM,
    NEXTITEM,
    DEPTH0,
    DEPTH,
};

static struct value get_field(struct vm *vm, struct loop *loop, enum field field)
{
    size_t index = loop->index;

    switch (field) {
    case INDEX0:
    case INDEX:
        return count(index + (field == INDEX));
    case FIRST:
        return value_bool(index == 0);
    case LAST:
        return value_bool(!has_item(vm, loop, index + 1));
    case LENGTH:
        return count(length(vm, loop));
    case REVINDEX0:
    case REVINDEX:
        return count(length(vm, loop) - index - (field == REVINDEX0));
    case PREVITEM:
        return index > 0 ? list_at(loop->parts[ITEMS], index - 1) : ABSENT;
    case NEXTITEM:
        return has_item(vm, loop, index + 1) ? list_at(loop->parts[ITEMS], index + 1) : ABSENT;
    default:
        return count(loop->depth + (field == DEPTH));
    }
}

struct value loop_attribute(struct vm *vm, struct value loop, struct value name)
{
    static const char *const names[] = {
        [INDEX0] = "index0",     [INDEX] = "index",       [FIRST] = "first",
        [LAST] = "last",         [LENGTH] = "length",     [REVINDEX0] = "revindex0",
        [REVINDEX] = "revindex", [PREVITEM] = "previtem", [NEXTITEM] = "nextitem",
        [DEPTH0] = "depth0",     [DEPTH] = "depth",
    };

    for (enum field field = 0; field < COUNT(names); field++) {
        if (str_is(name, names[field]))
            return get_field(vm, loop_of(loop), field);
    }
    return ABSENT;
}

static struct value loop_cycle(struct vm *vm, const struct call *call)
{
    if (call->rest.len == 0)
        vm_raise(vm, "loop.cycle() needs something to cycle through");
    return list_at(call->rest, loop_of(call->self)->index % call->rest.len);
}

static struct value loop_changed(struct vm *vm, const struct call *call)
{
    struct value *last = &loop_of(call->self)->parts[LAST_CHANGED];
    bool changed = !value_equal(vm, *last, call->rest);

    vm_store(vm, last, call->rest);
    return value_bool(changed);
}

const struct builtin loop_methods[] = {
    {"changed", loop_changed, .takes_rest = true},
    {"cycle", loop_cycle, .takes_rest = true},
    {0},
};
