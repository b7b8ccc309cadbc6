if HAVE_EMULATOR
TEST_PLUGINS += test-plugins/gpu/emulated.so tests/gpu/check_emulated
UNIT_TESTS += tests/unit/test_gpu_backend tests/unit/test_gpu_conformance
endif

EXTRA_LIBRARIES += libemulated.a
CLEANFILES += libemulated.a
libemulated_a_SOURCES = \
	backends/gpu/device.cc \
	tests/gpu/emulator/emulator.h \
	tests/gpu/emulator/halves.c \
	tests/gpu/emulator/memory.c \
	tests/gpu/emulator/runtime.c \
	tests/gpu/emulator/threads.c \
	tests/gpu/emulator/vendor.h
libemulated_a_CPPFLAGS = $(BACKEND_CPPFLAGS) -I$(srcdir)/tests/gpu/emulator
libemulated_a_CFLAGS = $(PLUGIN_CFLAGS)
libemulated_a_CXXFLAGS = -std=c++17 -ffp-contract=off -fno-strict-aliasing -fno-exceptions \
	-fno-threadsafe-statics -fPIC -fvisibility=hidden -Wall -Wextra $(CHECK_CFLAGS)

test_plugins_gpu_emulated_so_SOURCES =
test_plugins_gpu_emulated_so_LDFLAGS = $(GPU_LINK_FLAGS)
test_plugins_gpu_emulated_so_LDADD = $(GPU_ARCHIVES) libemulated.a -lstdc++ -lm

tests_unit_test_gpu_backend_SOURCES = tests/unit/test_gpu_backend.c $(BACKEND_TEST_SOURCES)
tests_unit_test_gpu_conformance_SOURCES = tests/unit/test_gpu_conformance.c $(BACKEND_TEST_SOURCES)

# The program that contrib/check-gpu builds for a card.
tests_gpu_check_emulated_SOURCES = \
	tests/gpu/check/main.c \
	tests/gpu/check/model.c tests/gpu/check/model.h \
	tests/gpu/check/peer.cc tests/gpu/check/peer.h \
	tests/gpu/check/speed.c tests/gpu/check/speed.h \
	$(BACKEND_TEST_SOURCES)
tests_gpu_check_emulated_CPPFLAGS = $(BACKEND_CPPFLAGS) -I$(srcdir)/core
tests_gpu_check_emulated_CXXFLAGS = $(CHECK_CFLAGS)
tests_gpu_check_emulated_LDADD = $(GPU_ARCHIVES) libemulated.a libcore.a -lm

EXTRA_DIST += contrib/check-gpu
