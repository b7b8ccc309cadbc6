DRAFTER_COMMON = plugins/drafters/common.c plugins/drafters/common.h
DRAFTER_BATCH = $(DRAFTER_COMMON) plugins/drafters/batch.c plugins/drafters/batch.h
DRAFTER_HEAD = $(DRAFTER_BATCH) plugins/drafters/head.c plugins/drafters/head.h

plugin_PROGRAMS += tenon-plugins/lookup.so
tenon_plugins_lookup_so_SOURCES = $(DRAFTER_COMMON) \
	plugins/drafters/lookup.c \
	plugins/drafters/ngrams.c plugins/drafters/ngrams.h \
	plugins/drafters/store.c plugins/drafters/store.h
tenon_plugins_lookup_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_lookup_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_lookup_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_lookup_so_LDADD = libplugin.a

plugin_PROGRAMS += tenon-plugins/model.so
tenon_plugins_model_so_SOURCES = $(DRAFTER_BATCH) \
	plugins/drafters/layers.c plugins/drafters/layers.h \
	plugins/drafters/model.c
tenon_plugins_model_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_model_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_model_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_model_so_LDADD = libplugin.a

plugin_PROGRAMS += tenon-plugins/mtp.so
tenon_plugins_mtp_so_SOURCES = $(DRAFTER_HEAD) plugins/drafters/mtp.c
tenon_plugins_mtp_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_mtp_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_mtp_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_mtp_so_LDADD = libplugin.a

plugin_PROGRAMS += tenon-plugins/dflash.so
tenon_plugins_dflash_so_SOURCES = $(DRAFTER_HEAD) plugins/drafters/dflash.c
tenon_plugins_dflash_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
tenon_plugins_dflash_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_dflash_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_dflash_so_LDADD = libplugin.a

TEST_PLUGINS += test-plugins/garbage.so
test_plugins_garbage_so_SOURCES = tests/abi/garbage.c $(DRAFTER_COMMON)
test_plugins_garbage_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
test_plugins_garbage_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_garbage_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_garbage_so_LDADD = libplugin.a

TEST_PLUGINS += test-plugins/spy.so
test_plugins_spy_so_SOURCES = tests/abi/spy.c $(DRAFTER_COMMON)
test_plugins_spy_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
test_plugins_spy_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_spy_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_spy_so_LDADD = libplugin.a -ldl

TEST_PLUGINS += test-plugins/tapper.so
test_plugins_tapper_so_SOURCES = tests/abi/tapper.c plugins/drafters/layers.c $(DRAFTER_COMMON)
test_plugins_tapper_so_CPPFLAGS = $(STRATEGY_CPPFLAGS)
test_plugins_tapper_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_tapper_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_tapper_so_LDADD = libplugin.a

UNIT_TESTS += tests/unit/test_lookup
tests_unit_test_lookup_SOURCES = tests/unit/test_lookup.c $(tenon_plugins_lookup_so_SOURCES)
tests_unit_test_lookup_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/plugins
tests_unit_test_lookup_LDADD = libplugin.a $(LDADD)
