plugin_PROGRAMS += tenon-plugins/grammar.so
tenon_plugins_grammar_so_SOURCES = \
	plugins/grammar/compiler.c plugins/grammar/compiler.h \
	plugins/grammar/gbnf.c plugins/grammar/gbnf.h \
	plugins/grammar/json/arrays.c \
	plugins/grammar/json/cases.c plugins/grammar/json/cases.h \
	plugins/grammar/json/formats.c plugins/grammar/json/formats.h \
	plugins/grammar/json/keywords.c plugins/grammar/json/keywords.h \
	plugins/grammar/json/keywords_nested.c \
	plugins/grammar/json/keywords_value.c \
	plugins/grammar/json/numbers.c plugins/grammar/json/numbers.h \
	plugins/grammar/json/objects.c \
	plugins/grammar/json/places.c plugins/grammar/json/places.h \
	plugins/grammar/json/proofs.c plugins/grammar/json/proofs.h \
	plugins/grammar/json/scalars.c plugins/grammar/json/scalars.h \
	plugins/grammar/json/schema.c plugins/grammar/json/schema.h \
	plugins/grammar/json/shape.c plugins/grammar/json/shape.h \
	plugins/grammar/json/terms.c plugins/grammar/json/terms.h \
	plugins/grammar/match/cursor.c plugins/grammar/match/cursor.h \
	plugins/grammar/match/forced.c plugins/grammar/match/forced.h \
	plugins/grammar/match/machine.c plugins/grammar/match/machine.h \
	plugins/grammar/match/mask.c plugins/grammar/match/mask.h \
	plugins/grammar/match/slices.c plugins/grammar/match/slices.h \
	plugins/grammar/plugin.c \
	plugins/grammar/regular/branches.c plugins/grammar/regular/branches.h \
	plugins/grammar/regular/charset.c plugins/grammar/regular/charset.h \
	plugins/grammar/regular/derive.c \
	plugins/grammar/regular/expr.c plugins/grammar/regular/expr.h \
	plugins/grammar/regular/regex.c plugins/grammar/regular/regex.h \
	plugins/grammar/rules.c plugins/grammar/rules.h \
	plugins/grammar/scan.c plugins/grammar/scan.h \
	plugins/grammar/state.c \
	plugins/grammar/structure.c \
	plugins/grammar/syntax.c plugins/grammar/syntax.h \
	plugins/grammar/table.c plugins/grammar/table.h \
	plugins/grammar/work.c plugins/grammar/work.h

# Of the core's libraries, it uses only jansson and utf8proc.
tenon_plugins_grammar_so_CPPFLAGS = $(STRATEGY_CPPFLAGS) $(CORE_CFLAGS)
tenon_plugins_grammar_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_grammar_so_LDFLAGS = $(PLUGIN_LINK_FLAGS) -Wl,--as-needed
tenon_plugins_grammar_so_LDADD = libplugin.a $(CORE_LIBS) -lm

UNIT_TESTS += tests/unit/test_grammar
