BACKEND_CPPFLAGS = $(PLUGIN_CPPFLAGS) -I$(srcdir)/backends

noinst_LIBRARIES += libbackend.a
libbackend_a_SOURCES = \
	backends/common/bounds.c backends/common/bounds.h \
	backends/common/check.c backends/common/check.h \
	backends/common/check_fields.h \
	backends/common/check_op.c backends/common/check_op.h \
	backends/common/common.c backends/common/common.h \
	backends/common/half.h \
	backends/common/stored.h
libbackend_a_CPPFLAGS = $(BACKEND_CPPFLAGS)
libbackend_a_CFLAGS = $(PLUGIN_CFLAGS)
