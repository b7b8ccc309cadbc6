/* ast.h: a parsed template. */
#ifndef TEXT_JINJA_AST_H
#define TEXT_JINJA_AST_H

#include "text/jinja/operators.h"

/* Each kind lists the members that it uses. A ? marks one that may be NULL. */
enum node_kind {
    NODE_CONSTANT,    /* value */
    NODE_NAME,        /* symbol, value: its spelling; as a parameter, right?: the default */
    NODE_LIST,        /* items */
    NODE_TUPLE,       /* items */
    NODE_DICT,        /* items: key, value, key, value... */
    NODE_ATTRIBUTE,   /* left.value */
    NODE_ITEM,        /* left[right] */
    NODE_SLICE,       /* left[items]: start, stop and step */
    NODE_CALL,        /* left(items) */
    NODE_FILTER,      /* left? | value(items), builtin?; no left stands for a block's text */
    NODE_TEST,        /* left is value(items), builtin? */
    NODE_KEYWORD,     /* value=left, among arguments */
    NODE_SPREAD,      /* *left */
    NODE_SPREAD_DICT, /* **left */
    NODE_UNARY,       /* op left */
    NODE_NOT,         /* not left */
    NODE_BINARY,      /* left op right */
    NODE_AND,         /* left and right */
    NODE_OR,          /* left or right */
    NODE_COMPARE,     /* left, items: each a NODE_UNARY with a comparison as its op */
    NODE_CONDITIONAL, /* left if condition else right? */

    NODE_PRINT,      /* left */
    NODE_IF,         /* items: each a NODE_BRANCH */
    NODE_BRANCH,     /* condition?, body */
    NODE_FOR,        /* for left in right if condition?, is_recursive, body, otherwise? */
    NODE_SET,        /* left = right */
    NODE_BLOCK_TEXT, /* an expression: the text of body, through the filters in right? */
    NODE_WITH,       /* items: each a NODE_SET; body */
    NODE_MACRO,      /* an expression: value(items), body, the takes_ flags */
    NODE_BREAK,
    NODE_CONTINUE,
    NODE_BODY, /* items: statements; hidden? */
};

/* Symbols number the names in a template. These come first. */
enum { SYMBOL_LOOP, SYMBOL_CALLER, SYMBOL_VARARGS, SYMBOL_KWARGS, N_FIXED_SYMBOLS };

struct node {
    struct object object;
    enum node_kind kind;
    uint32_t line;
    struct node *next; /* in the parent's items */

    struct node *left;
    struct node *right;
    struct node *condition;
    struct node *items;
    struct node *body;
    struct node *otherwise;
    struct node *hidden; /* names that are undefined as a scope begins; see check.c */

    struct value value;
    const struct builtin *builtin;
    uint32_t symbol;
    enum op op;

    bool is_recursive;
    bool takes_caller;
    bool takes_varargs;
    bool takes_kwargs;
};

struct ast {
    struct node *body;
    struct value symbols;  /* a dict whose keys are the names, in the order of their symbols */
    struct value literals; /* a dict whose keys are the string literals */
};

/* The nodes live in the vm's pool, which must not be drained. */
void ast_parse(struct vm *vm, const char *source, size_t len, struct ast *out);

/* Refuses what Jinja2 refuses to compile, and fills in what depends on scopes. */
void ast_check(struct vm *vm, struct ast *ast);

#endif
