plugin_PROGRAMS += tenon-plugins/cpu.so

tenon_plugins_cpu_so_SOURCES = \
	backends/cpu/adapter.c backends/cpu/adapter.h \
	backends/cpu/attend.c \
	backends/cpu/batch.c \
	backends/cpu/crew.c backends/cpu/crew.h \
	backends/cpu/experts.c \
	backends/cpu/head.c backends/cpu/head.h \
	backends/cpu/instance.c backends/cpu/instance.h \
	backends/cpu/kernels/attention.h \
	backends/cpu/kernels/factors.h \
	backends/cpu/kernels/float_product.h \
	backends/cpu/kernels/floating.h \
	backends/cpu/kernels/functions.h \
	backends/cpu/kernels/idle.h \
	backends/cpu/kernels/kernels.h \
	backends/cpu/kernels/lanes_portable.h \
	backends/cpu/kernels/portable.c \
	backends/cpu/kernels/recurrence.h \
	backends/cpu/kernels/rows.h \
	backends/cpu/kernels/shapes.h \
	backends/cpu/kernels/specialize.h \
	backends/cpu/linear.c \
	backends/cpu/lora.c \
	backends/cpu/machine.c backends/cpu/machine.h \
	backends/cpu/pack.c backends/cpu/pack.h \
	backends/cpu/pages.c \
	backends/cpu/peaks.c \
	backends/cpu/placement.c \
	backends/cpu/plan.c backends/cpu/plan.h \
	backends/cpu/planner.h \
	backends/cpu/plugin.c \
	backends/cpu/pool.c backends/cpu/pool.h \
	backends/cpu/recurrent.c \
	backends/cpu/region.c backends/cpu/region.h \
	backends/cpu/rope.c \
	backends/cpu/rowwise.c \
	backends/cpu/sets.c backends/cpu/sets.h \
	backends/cpu/types.c backends/cpu/types.h \
	backends/cpu/weights.c backends/cpu/weights.h
tenon_plugins_cpu_so_CPPFLAGS = $(BACKEND_CPPFLAGS)
tenon_plugins_cpu_so_CFLAGS = $(PLUGIN_CFLAGS)
tenon_plugins_cpu_so_LDFLAGS = $(PLUGIN_LINK_FLAGS)
tenon_plugins_cpu_so_LDADD = $(CPU_KERNEL_SETS) libbackend.a -lm

# Each set is a library of its own, so that no other file is compiled with its instructions.
CPU_KERNEL_SETS =

if X86_64
noinst_LIBRARIES += libcpu_avx2.a
libcpu_avx2_a_SOURCES = \
	backends/cpu/kernels/avx2.c \
	backends/cpu/kernels/avx2_few_rows.c \
	backends/cpu/kernels/avx2_many_rows.c \
	backends/cpu/kernels/avx2_quantized.h \
	backends/cpu/kernels/avx2_tile.h \
	backends/cpu/kernels/avx2_unpack.h \
	backends/cpu/kernels/lanes_avx2.h
libcpu_avx2_a_CPPFLAGS = $(BACKEND_CPPFLAGS)
libcpu_avx2_a_CFLAGS = $(PLUGIN_CFLAGS) -mavx2 -mfma -mf16c

noinst_LIBRARIES += libcpu_avx512.a
libcpu_avx512_a_SOURCES = \
	backends/cpu/kernels/avx512.c \
	backends/cpu/kernels/avx512_quantized.c backends/cpu/kernels/avx512_quantized.h \
	backends/cpu/kernels/avx512_unpack.h \
	backends/cpu/kernels/lanes_avx512.h
libcpu_avx512_a_CPPFLAGS = $(BACKEND_CPPFLAGS)
libcpu_avx512_a_CFLAGS = $(PLUGIN_CFLAGS) -mfma -mavx512f -mavx512bw -mavx512vl -mavx512vnni

CPU_KERNEL_SETS += libcpu_avx2.a libcpu_avx512.a
endif

if AARCH64
noinst_LIBRARIES += libcpu_neon.a
libcpu_neon_a_SOURCES = \
	backends/cpu/kernels/lanes_neon.h \
	backends/cpu/kernels/neon.c \
	backends/cpu/kernels/neon_quantized.c backends/cpu/kernels/neon_quantized.h
libcpu_neon_a_CPPFLAGS = $(BACKEND_CPPFLAGS)
libcpu_neon_a_CFLAGS = $(PLUGIN_CFLAGS) -march=armv8.2-a+dotprod

CPU_KERNEL_SETS += libcpu_neon.a
endif

UNIT_TESTS += tests/unit/test_cpu_backend tests/unit/test_cpu_conformance
tests_unit_test_cpu_backend_SOURCES = tests/unit/test_cpu_backend.c $(BACKEND_TEST_SOURCES)
tests_unit_test_cpu_conformance_SOURCES = tests/unit/test_cpu_conformance.c $(BACKEND_TEST_SOURCES)

UNIT_TESTS += tests/unit/test_cpu_crew
tests_unit_test_cpu_crew_SOURCES = tests/unit/test_cpu_crew.c backends/cpu/crew.c
tests_unit_test_cpu_crew_CPPFLAGS = $(BACKEND_CPPFLAGS) $(CMOCKA_CFLAGS)
tests_unit_test_cpu_crew_LDADD = $(CMOCKA_LIBS)

UNIT_TESTS += tests/unit/test_cpu_machine
tests_unit_test_cpu_machine_SOURCES = tests/unit/test_cpu_machine.c backends/cpu/machine.c
tests_unit_test_cpu_machine_CPPFLAGS = $(BACKEND_CPPFLAGS) $(CMOCKA_CFLAGS) \
	-Dfopen=made_up_fopen -Dsched_getaffinity=made_up_getaffinity
tests_unit_test_cpu_machine_LDADD = libbackend.a $(CMOCKA_LIBS)

# It calls the kernels directly, and needs only libc, so that it also runs under an emulator.
UNIT_TESTS += tests/unit/cpu_agree
tests_unit_cpu_agree_SOURCES = tests/unit/cpu/agree.c tests/unit/cpu/emulated_avx512.h \
	backends/cpu/kernels/portable.c backends/cpu/head.c backends/cpu/pack.c \
	backends/cpu/sets.c backends/cpu/types.c
tests_unit_cpu_agree_CPPFLAGS = $(BACKEND_CPPFLAGS)
tests_unit_cpu_agree_LDADD = $(CPU_KERNEL_SETS) -lm
