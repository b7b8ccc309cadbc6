libcore_a_SOURCES += \
	core/text/chat.c core/text/chat.h \
	core/text/conversation.c core/text/conversation.h \
	core/text/jinja/access.c \
	core/text/jinja/ast.h \
	core/text/jinja/builtins.c core/text/jinja/builtins.h \
	core/text/jinja/check.c \
	core/text/jinja/dict.c core/text/jinja/dict.h \
	core/text/jinja/eval.h \
	core/text/jinja/eval_expression.c \
	core/text/jinja/eval_statement.c \
	core/text/jinja/filters_layout.c \
	core/text/jinja/filters_list.c \
	core/text/jinja/filters_scalar.c \
	core/text/jinja/filters_text.c \
	core/text/jinja/function.c \
	core/text/jinja/globals.c \
	core/text/jinja/jinja.c core/text/jinja/jinja.h \
	core/text/jinja/lexer.c core/text/jinja/lexer.h \
	core/text/jinja/list.c core/text/jinja/list.h \
	core/text/jinja/loop.c \
	core/text/jinja/methods.c \
	core/text/jinja/methods_text.c \
	core/text/jinja/operators.c core/text/jinja/operators.h \
	core/text/jinja/parse_expression.c \
	core/text/jinja/parse_statement.c \
	core/text/jinja/parser.c core/text/jinja/parser.h \
	core/text/jinja/print.c core/text/jinja/print.h \
	core/text/jinja/print_format.c \
	core/text/jinja/print_json.c \
	core/text/jinja/scope.c core/text/jinja/scope.h \
	core/text/jinja/str.c core/text/jinja/str.h \
	core/text/jinja/tests.c \
	core/text/jinja/unicode.c core/text/jinja/unicode.h \
	core/text/jinja/value.c core/text/jinja/value.h \
	core/text/jinja/vm.c core/text/jinja/vm.h

UNIT_TESTS += tests/unit/test_chat tests/unit/test_jinja
tests_unit_test_chat_LDFLAGS = -Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc
