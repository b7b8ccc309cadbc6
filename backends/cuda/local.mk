if HAVE_CUDA
plugin_PROGRAMS += tenon-plugins/cuda.so
tenon_plugins_cuda_so_SOURCES =
tenon_plugins_cuda_so_LDFLAGS = $(GPU_LINK_FLAGS)
tenon_plugins_cuda_so_LDADD = backends/cuda/device.o $(GPU_ARCHIVES) $(CUDA_LIBS) -lm
endif

# The PTX and the compiler's report stay in kept/, where tests read them.
backends/cuda/device.o: $(DEVICE_FILES) $(pkginclude_HEADERS) backends/cuda/vendor.h
	$(AM_V_at)rm -rf backends/cuda/kept && $(MKDIR_P) backends/cuda/kept
	$(AM_V_GEN)$(NVCC) -x cu $(DEVICE_FLAGS) -I$(srcdir)/backends/cuda --fmad=false \
		-Xcompiler -fPIC,-fvisibility=hidden $(CUDA_TARGETS) $(NVCCFLAGS) \
		--keep --keep-dir backends/cuda/kept --resource-usage \
		-c $(srcdir)/backends/gpu/device.cc -o $@ 2>backends/cuda/kept/report || \
		{ cat backends/cuda/kept/report >&2; exit 1; }

CLEANFILES += backends/cuda/device.o backends/cuda/kept/*
