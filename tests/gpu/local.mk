if HAVE_EMULATOR
TEST_PLUGINS += test-plugins/gpu/emulated.so
UNIT_TESTS += tests/unit/test_gpu_backend tests/unit/test_gpu_conformance
endif

test_plugins_gpu_emulated_so_SOURCES = \
	backends/gpu/device.cc \
	tests/gpu/emulator/emulator.h \
	tests/gpu/emulator/halves.c \
	tests/gpu/emulator/memory.c \
	tests/gpu/emulator/runtime.c \
	tests/gpu/emulator/threads.c \
	tests/gpu/emulator/vendor.h
test_plugins_gpu_emulated_so_CPPFLAGS = $(BACKEND_CPPFLAGS) -I$(srcdir)/tests/gpu/emulator
test_plugins_gpu_emulated_so_CFLAGS = $(PLUGIN_CFLAGS)
test_plugins_gpu_emulated_so_CXXFLAGS = -std=c++17 -ffp-contract=off -fno-strict-aliasing \
	-fno-exceptions -fPIC -fvisibility=hidden -Wall -Wextra $(CHECK_CFLAGS)
test_plugins_gpu_emulated_so_LDFLAGS = $(GPU_LINK_FLAGS)
test_plugins_gpu_emulated_so_LDADD = $(GPU_ARCHIVES) -lm

tests_unit_test_gpu_backend_SOURCES = tests/unit/test_gpu_backend.c $(BACKEND_TEST_SOURCES)
tests_unit_test_gpu_conformance_SOURCES = tests/unit/test_gpu_conformance.c $(BACKEND_TEST_SOURCES)
