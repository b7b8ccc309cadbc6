# The host code is the same objects for every vendor, and is built only if one of them is.
EXTRA_LIBRARIES = libgpu.a
CLEANFILES += libgpu.a
libgpu_a_SOURCES = \
	backends/gpu/adapters.c \
	backends/gpu/flight.c \
	backends/gpu/instance.c backends/gpu/instance.h \
	backends/gpu/pages.c \
	backends/gpu/placement.c \
	backends/gpu/plan.c backends/gpu/plan.h \
	backends/gpu/plan_experts.c \
	backends/gpu/plan_recurrent.c \
	backends/gpu/planner.h \
	backends/gpu/plugin.c \
	backends/gpu/stage.c backends/gpu/stage.h \
	backends/gpu/steps.c \
	backends/gpu/weights.c
libgpu_a_CPPFLAGS = $(BACKEND_CPPFLAGS)
libgpu_a_CFLAGS = $(PLUGIN_CFLAGS)

GPU_LINK_FLAGS = $(PLUGIN_LINK_FLAGS) -Wl,-u,tenon_plugin_entry
GPU_ARCHIVES = libgpu.a libbackend.a

DEVICE_FILES = \
	backends/gpu/device.cc \
	backends/gpu/kernels/attend.h \
	backends/gpu/kernels/deltas.h \
	backends/gpu/kernels/experts.h \
	backends/gpu/kernels/lanes.h \
	backends/gpu/kernels/linear.h \
	backends/gpu/kernels/picks.h \
	backends/gpu/kernels/recurrent.h \
	backends/gpu/kernels/repack.h \
	backends/gpu/kernels/rope.h \
	backends/gpu/kernels/route.h \
	backends/gpu/kernels/rows.h \
	backends/gpu/kernels/share.h \
	backends/gpu/launch.h \
	backends/gpu/layout.h \
	backends/gpu/runtime.h
DEVICE_FLAGS = -O2 -std=c++17 -I$(srcdir)/core/include
EXTRA_DIST += $(DEVICE_FILES) backends/cuda/vendor.h backends/hip/vendor.h

include backends/cuda/local.mk
include backends/hip/local.mk
include tests/gpu/local.mk
