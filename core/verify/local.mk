libcore_a_SOURCES += \
	core/verify/drafter.c core/verify/drafter.h \
	core/verify/grammar.c \
	core/verify/planner.c core/verify/planner.h \
	core/verify/processor.c \
	core/verify/sample.c core/verify/sample.h \
	core/verify/subject.c core/verify/subject.h \
	core/verify/trials.c core/verify/trials.h \
	core/verify/verify.c core/verify/verify.h \
	core/verify/walk.c core/verify/walk.h

TEST_PLUGINS += test-plugins/odd/odd_processor.so
test_plugins_odd_odd_processor_so_SOURCES = tests/abi/odd_processor.c tests/abi/odd_strategy.h
test_plugins_odd_odd_processor_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
test_plugins_odd_odd_processor_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_odd_odd_processor_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_odd_odd_processor_so_LDADD =

TEST_PLUGINS += test-plugins/odd/odd_grammar.so
test_plugins_odd_odd_grammar_so_SOURCES = tests/abi/odd_grammar.c tests/abi/odd_strategy.h
test_plugins_odd_odd_grammar_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
test_plugins_odd_odd_grammar_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_odd_odd_grammar_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_odd_odd_grammar_so_LDADD =

TEST_PLUGINS += test-plugins/odd/odd_drafter.so
test_plugins_odd_odd_drafter_so_SOURCES = tests/abi/odd_drafter.c tests/abi/odd_strategy.h
test_plugins_odd_odd_drafter_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
test_plugins_odd_odd_drafter_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_odd_odd_drafter_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_odd_odd_drafter_so_LDADD =
