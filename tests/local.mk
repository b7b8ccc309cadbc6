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

TEST_PLUGINS += test-plugins/odd/troubled.so
test_plugins_odd_troubled_so_SOURCES = tests/abi/troubled.c
test_plugins_odd_troubled_so_CPPFLAGS = $(PLUGIN_CPPFLAGS)
test_plugins_odd_troubled_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_odd_troubled_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
test_plugins_odd_troubled_so_LDADD =

# Static assertions alone: compiling them against the live headers is the test.
check_LIBRARIES += tests/abi/libpins.a
tests_abi_libpins_a_SOURCES = tests/abi/1.0/pins.c

EXTRA_DIST += tests/abi/freeze.py tests/abi/1.0/SHA256SUMS tests/abi/1.0/plugins \
	tests/abi/1.0/tenon tests/formats

RIG = tests/sim/device.c tests/sim/device.h tests/sim/model.c tests/sim/model.h \
	tests/sim/plugins.c tests/sim/plugins.h tests/sim/rig.c tests/sim/rig.h \
	tests/sim/peer.c tests/sim/peer.h tests/sim/steer.c tests/sim/steer.h

UNIT_TESTS += tests/sim/test_drafts tests/sim/test_handoff tests/sim/test_policy tests/sim/test_tails \
	tests/sim/test_traffic
tests_sim_test_drafts_SOURCES = tests/sim/test_drafts.c $(RIG)
tests_sim_test_handoff_SOURCES = tests/sim/test_handoff.c $(RIG)
tests_sim_test_policy_SOURCES = tests/sim/test_policy.c $(RIG)
tests_sim_test_tails_SOURCES = tests/sim/test_tails.c $(RIG)
tests_sim_test_traffic_SOURCES = tests/sim/test_traffic.c $(RIG)

BENCHMARKS += tests/bench/planning

# Not the whole folder, which would take in what is built there.
EXTRA_DIST += $(srcdir)/tests/bench/*.py $(srcdir)/tests/soak/*.py
