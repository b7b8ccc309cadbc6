if HAVE_HIP
plugin_PROGRAMS += tenon-plugins/hip.so
tenon_plugins_hip_so_SOURCES =
tenon_plugins_hip_so_LDFLAGS = $(GPU_LINK_FLAGS)
tenon_plugins_hip_so_LDADD = backends/hip/device.o $(GPU_ARCHIVES) $(HIP_LIBS) -lm
endif

# The assembly stays in kept/, where tests read it.
backends/hip/device.o: $(DEVICE_FILES) $(pkginclude_HEADERS) backends/hip/vendor.h
	$(AM_V_at)rm -rf backends/hip/kept && $(MKDIR_P) backends/hip/kept
	$(AM_V_GEN)$(HIPCC) -x hip $(DEVICE_FLAGS) -I$(srcdir)/backends/hip -ffp-contract=off \
		-fPIC -fvisibility=hidden $(HIP_TARGETS) $(HIPCCFLAGS) \
		-save-temps=obj -c $(srcdir)/backends/gpu/device.cc -o backends/hip/kept/device.o
	$(AM_V_at)mv backends/hip/kept/device.o $@

CLEANFILES += backends/hip/device.o backends/hip/kept/*
