check_LIBRARIES = tests/faults/libinject.a
tests_faults_libinject_a_SOURCES = tests/faults/inject.c tests/faults/inject.h
tests_faults_libinject_a_CFLAGS = $(AM_CFLAGS) -fno-sanitize=all -fno-omit-frame-pointer

UNIT_TESTS += tests/faults/test_sweep
tests_faults_test_sweep_SOURCES = tests/faults/test_sweep.c tests/faults/sweep.c \
	tests/faults/sweep.h $(FUZZ_TARGETS)
tests_faults_test_sweep_LDFLAGS = $(FUZZ_WRAPS)
tests_faults_test_sweep_LDADD = tests/faults/libinject.a $(LDADD)

TEST_PLUGINS += tests/faults/preload.so
tests_faults_preload_so_SOURCES = tests/faults/preload.c tests/faults/inject.c
tests_faults_preload_so_CFLAGS = $(AM_CFLAGS) -fno-sanitize=all -fno-omit-frame-pointer -fPIC
tests_faults_preload_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tests_faults_preload_so_LDADD =
