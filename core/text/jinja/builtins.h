/* builtins.h: filters, tests, methods and global functions, which all take arguments alike. */
#ifndef TEXT_JINJA_BUILTINS_H
#define TEXT_JINJA_BUILTINS_H

#include "text/jinja/value.h"

enum { BUILTIN_MAX_PARAMETERS = 4 };

/* As the template wrote them. */
struct arguments {
    struct value positional; /* a list */
    struct value keywords;   /* a dict, or VALUE_ABSENT */
};

/* The same, matched to a builtin's parameters. */
struct call {
    struct value self; /* what is filtered or tested, or whose method this is */
    struct value args[BUILTIN_MAX_PARAMETERS]; /* VALUE_ABSENT where not given */
    struct value rest;                         /* a list, with takes_rest */
    struct value keywords;                     /* as in arguments, with takes_keywords */
    int variant;
};

struct builtin {
    const char *name;

    /* NULL for a method that would change its object. The sandbox makes those undefined. */
    struct value (*run)(struct vm *vm, const struct call *call);

    const char *parameters[BUILTIN_MAX_PARAMETERS];
    uint8_t n_required;
    bool takes_rest;
    bool takes_keywords; /* all of them: its parameters are positional only */
    int variant;         /* tells apart the builtins that share a function */
};

/* Each ends with a zeroed entry. */
extern const struct builtin scalar_filters[];
extern const struct builtin text_filters[];
extern const struct builtin layout_filters[];
extern const struct builtin list_filters[];
extern const struct builtin value_tests[];
extern const struct builtin global_functions[];
extern const struct builtin text_methods[];
extern const struct builtin list_methods[];
extern const struct builtin dict_methods[];
extern const struct builtin loop_methods[];
extern const struct builtin cycler_methods[];

/* Each returns NULL if there is none of that name. */
const struct builtin *builtin_find(const struct builtin *table, struct value name);
const struct builtin *builtin_find_filter(struct value name);
const struct builtin *builtin_find_test(struct value name);
const struct builtin *builtin_find_method(struct value object, struct value name);

/* For a name that is no test, or else no filter. */
_Noreturn void builtin_raise_unknown(struct vm *vm, struct value name, bool is_test);

struct value builtin_call(struct vm *vm, const struct builtin *builtin, struct value self,
                          const struct arguments *arguments);

/* What several builtins share. */
void builtin_set_attribute(struct vm *vm, struct value namespace, struct value name,
                           struct value value);
struct value builtin_split_lines(struct vm *vm, struct value string, bool keep_ends);
struct value builtin_join(struct vm *vm, struct value separator, struct value items);

/* align is one of < > ^. */
struct value builtin_pad(struct vm *vm, struct value string, int64_t width, struct value fill,
                         int align);

#endif
