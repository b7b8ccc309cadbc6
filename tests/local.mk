TEST_PLUGINS += test-plugins/scripted.so
test_plugins_scripted_so_SOURCES = tests/abi/scripted.c
test_plugins_scripted_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
test_plugins_scripted_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_scripted_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_scripted_so_LDADD =

TEST_PLUGINS += test-plugins/odd/odd.so
test_plugins_odd_odd_so_SOURCES = tests/abi/odd.c
test_plugins_odd_odd_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
test_plugins_odd_odd_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_odd_odd_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_odd_odd_so_LDADD =

UNIT_TESTS += tests/unit/test_abi
