/* check.c: what Jinja2 decides when it compiles a template.
 *
 * The template, and each loop body, macro and block, has a scope. A name whose first mention in a
 * scope is an assignment outside any `if`, and that no outer scope mentions, belongs to that scope
 * from its start. So an inner scope that reads it early finds it undefined, even if the caller gave
 * a variable of that name. Those names are the body's `hidden`.
 */
#include "text/jinja/ast.h"
#include "text/jinja/builtins.h"
#include "text/jinja/scope.h"

struct frame {
    struct vm *vm;
    struct node *body;
    struct value names; /* a scope with every name mentioned here, within the outer frame's */
    struct frame *outer;
    struct node *macro; /* whose body this is, or NULL */
    bool in_loop;
};

static void check_inner_scopes(struct frame *frame, struct node *node, bool is_conditional);

static void mention(struct frame *frame, const struct node *name, bool hides)
{
    if (scope_get(frame->vm, frame->names, name->symbol).type != VALUE_ABSENT)
        return;
    scope_set(frame->vm, frame->names, name->symbol, NONE);

    if (hides) {
        struct node *hidden = vm_new(frame->vm, sizeof *hidden, 0);

        hidden->symbol = name->symbol;
        hidden->value = name->value;
        hidden->next = frame->body->hidden;
        frame->body->hidden = hidden;
    }
}

static void mention_targets(struct frame *frame, const struct node *target, bool hides)
{
    if (target->kind == NODE_NAME)
        mention(frame, target, hides);
    if (target->kind == NODE_ATTRIBUTE)
        mention(frame, target->left, false);
    for (const struct node *item = target->items; item; item = item->next)
        mention_targets(frame, item, hides);
}

/* Gathers the names of one scope, in order, and stays out of inner ones. */
static void gather(struct frame *frame, const struct node *node, bool is_conditional)
{
    if (!node || node->kind == NODE_MACRO || node->kind == NODE_BLOCK_TEXT)
        return;

    frame->vm->line = node->line;
    vm_enter(frame->vm);
    if (node->kind == NODE_NAME) {
        mention(frame, node, false);
    } else if (node->kind == NODE_SET || node->kind == NODE_FOR) {
        gather(frame, node->right, is_conditional);
        if (node->kind == NODE_SET)
            mention_targets(frame, node->left, !is_conditional);
    } else if (node->kind == NODE_WITH) {
        for (const struct node *set = node->items; set; set = set->next)
            gather(frame, set->right, is_conditional);
    } else {
        gather(frame, node->condition, is_conditional);
        gather(frame, node->left, is_conditional);
        gather(frame, node->right, is_conditional);
        gather(frame, node->body, true);
        for (const struct node *item = node->items; item; item = item->next)
            gather(frame, item, is_conditional);
    }
    vm_leave(frame->vm);
}

/* `owner` is the statement or macro that `body` belongs to. */
static void check_scope(struct frame *outer, struct node *owner, struct node *body)
{
    bool is_loop = owner->kind == NODE_FOR && body == owner->body;
    struct frame frame = {
        .vm = outer->vm,
        .body = body,
        .names = scope_new(outer->vm, outer->names),
        .outer = outer,
        .macro = owner->kind == NODE_MACRO ? owner : NULL,
        .in_loop = is_loop || (outer->in_loop && owner->kind != NODE_MACRO && !owner->is_recursive),
    };

    if (is_loop) {
        mention_targets(&frame, owner->left, false);
        scope_set(frame.vm, frame.names, SYMBOL_LOOP, NONE);
    }
    for (const struct node *item = owner->items; item; item = item->next) {
        mention_targets(&frame, frame.macro ? item : item->left, false);
        if (frame.macro)
            gather(&frame, item->right, false);
    }

    gather(&frame, body, false);
    check_inner_scopes(&frame, body, false);
}

static bool has_parameter(const struct node *macro, uint32_t symbol)
{
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next) {
        if (parameter->symbol == symbol)
            return true;
    }
    return false;
}

/* A macro takes a caller or extra arguments only if its body, at any depth, names them. */
static void note_special_name(const struct frame *frame, uint32_t symbol)
{
    for (; frame; frame = frame->outer) {
        if (frame->macro && !has_parameter(frame->macro, symbol)) {
            frame->macro->takes_caller |= symbol == SYMBOL_CALLER;
            frame->macro->takes_varargs |= symbol == SYMBOL_VARARGS;
            frame->macro->takes_kwargs |= symbol == SYMBOL_KWARGS;
        }
    }
}

static void check_node(struct frame *frame, const struct node *node, bool is_conditional)
{
    struct vm *vm = frame->vm;
    bool assigns = node->kind == NODE_FOR || (node->kind == NODE_SET && frame->in_loop);

    /* Under an `if`, an unknown name is an error only if it is reached. */
    if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin && !is_conditional)
        builtin_raise_unknown(vm, node->value, node->kind == NODE_TEST);

    if ((node->kind == NODE_BREAK || node->kind == NODE_CONTINUE) && !frame->in_loop)
        vm_raise(vm, "'%s' is outside a loop", node->kind == NODE_BREAK ? "break" : "continue");
    if (assigns && node->left->kind == NODE_NAME && node->left->symbol == SYMBOL_LOOP)
        vm_raise(vm, "'loop' cannot be assigned in a loop");

    if (node->kind == NODE_NAME && node->symbol < N_FIXED_SYMBOLS)
        note_special_name(frame, node->symbol);
}

static void check_inner_scopes(struct frame *frame, struct node *node, bool is_conditional)
{
    if (!node)
        return;

    frame->vm->line = node->line;
    vm_enter(frame->vm);
    check_node(frame, node, is_conditional);

    is_conditional |= node->kind == NODE_IF || node->kind == NODE_CONDITIONAL;
    check_inner_scopes(frame, node->left, is_conditional);
    check_inner_scopes(frame, node->right, is_conditional);
    check_inner_scopes(frame, node->condition, is_conditional);
    for (struct node *item = node->items; item; item = item->next)
        check_inner_scopes(frame, item, is_conditional);

    if (node->kind == NODE_BRANCH)
        check_inner_scopes(frame, node->body, true);
    else if (node->body)
        check_scope(frame, node, node->body);
    if (node->otherwise)
        check_scope(frame, node, node->otherwise);
    vm_leave(frame->vm);
}

void ast_check(struct vm *vm, struct ast *ast)
{
    struct frame frame = {.vm = vm, .body = ast->body, .names = scope_new(vm, ABSENT)};

    gather(&frame, ast->body, false);
    check_inner_scopes(&frame, ast->body, false);
}
